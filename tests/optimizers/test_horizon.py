"""Growing windows. The data come from closed forms or from SciPy."""

import numpy as np
import pytest
from scipy.integrate import odeint

import hybridmodels as hm
from hybridmodels.inference.point import solved
from hybridmodels.inference.problem import Problem
from hybridmodels.inference.subsets import restricted
from hybridmodels.optimizers import multistart
from hybridmodels.optimizers.horizon import Oscillations

TIMES = np.linspace(0, 60, 241)
SPRING = hm.Model.parse("x'' = -k * x\nx(0) = 1\nfit k = 10")


def noisy(values, sd=0.05):
    return np.random.default_rng(0).normal(values, sd)


@pytest.mark.parametrize("interactions", ["fit a, b, c, d", "learn b(y)\nfit a, c, d"])
def test_twelve_periods_are_fitted_without_starting_values(interactions):
    def field(state, t):
        x, y = state
        return 1.3 * x - 0.9 * x * y, 0.8 * x * y - 1.8 * y

    x, y = noisy(odeint(field, [0.4425, 4.628], TIMES, rtol=1e-10).T, 0.1)
    text = "x' = a*x - b*x*y\ny' = c*x*y - d*y\nx(0) = 0.4425\ny(0) = 4.628\n"
    fit = hm.fit(hm.Model.parse(text + interactions), {"time": TIMES, "x": x, "y": y})
    assert fit.converged and max(each["rmse"] for each in fit.metrics.values()) < 0.11
    assert fit.parameters["d"] == pytest.approx(1.8, rel=0.05)


def test_a_start_of_the_user_is_tried_again():
    fit = hm.fit(SPRING, {"time": TIMES, "x": noisy(np.cos(2 * TIMES))}, starts=[{"k": 9}])
    assert fit.parameters["k"] == pytest.approx(4, rel=1e-3) and fit.search.starts == 1


@pytest.mark.parametrize("values", [np.cos(10**0.5 * TIMES), np.exp(-TIMES / 20)])
def test_no_window_is_tried_for_a_good_start_or_for_data_that_only_fall(values, monkeypatch):
    monkeypatch.setattr(multistart, "through_windows", lambda *_: pytest.fail("tried"))
    assert hm.fit(SPRING, {"time": TIMES, "x": noisy(values, 0.005)}, starts=1).converged


@pytest.mark.parametrize(
    ("values", "are_clear"),
    [
        (np.cos(TIMES), True),
        (np.cos(TIMES) + TIMES, True),
        (np.exp(-TIMES / 10) * np.cos(TIMES), True),
        (0 * TIMES, False),
        (np.exp(-TIMES / 200), False),
        (TIMES * np.exp(-TIMES / 5), False),
    ],
)
def test_noise_is_no_clear_oscillation(values, are_clear):
    problem = Problem.build(SPRING, hm.read_data({"time": TIMES, "x": noisy(values)}))
    found = Oscillations.of(problem)
    assert (found is not None and found.are_clear) == are_clear


def test_a_window_is_not_solved_beyond_its_end():
    model = hm.Model.parse("x' = k * x^2\nx(0) = 1\nfit k = 0.1")  # infinite at t = 10
    problem = Problem.build(model, hm.read_data({"time": TIMES, "x": 1 + TIMES}))
    point = solved(restricted(problem, TIMES <= 5).evaluate(problem.unknowns.start))
    assert point.mean == pytest.approx(1 / (1 - 0.1 * TIMES[:21]))
