"""Multiple shooting. The data come from closed forms or from SciPy."""

from itertools import count

import numpy as np
import pytest
from scipy.integrate import odeint
from typer.testing import CliRunner

import hybridmodels as hm
from hybridmodels.cli import app
from hybridmodels.inference.point import solved
from hybridmodels.inference.problem import Problem
from hybridmodels.optimizers.shooting import Intervals, cut

SPRING = "x'' = -k * x - c * x'\nx(0) = 1\nfit k = 10, c = 0.01 in [0, 0.1]"
TIMES = np.linspace(0, 60, 240)  # nineteen periods


def spring():
    path = odeint(lambda y, t: [y[1], -4 * y[0] - 0.02 * y[1]], [1, 0], TIMES, rtol=1e-10)
    return {"time": TIMES, "x": np.random.default_rng(0).normal(path[:, 0], 0.03)}


def test_a_long_oscillation_that_single_shooting_misses():
    model = hm.Model.parse(SPRING)
    few = {"starts": 1, "steps": 100}  # too few steps for growing windows
    assert hm.fit(model, spring(), **few).metrics["x"]["r2"] < 0.1
    fit = hm.fit(model, spring(), **few, shooting=24)
    assert fit.converged and fit.parameters["k"] == pytest.approx(4, rel=1e-3)
    assert fit.parameters["c"] == pytest.approx(0.02, rel=0.05)


def test_the_command(tmp_path):
    (tmp_path / "m.model").write_text(SPRING)
    table = np.transpose([*spring().values()])
    np.savetxt(tmp_path / "d.csv", table, delimiter=",", header="time,x", comments="")
    files = [str(tmp_path / name) for name in ("m.model", "d.csv")]
    result = CliRunner().invoke(app, ["fit", *files, "--starts", "1", "--shooting", "24"])
    assert result.exit_code == 0 and "Lack of fit" not in result.stdout


def test_intervals_keep_doses_inputs_time_and_the_constants_of_each_experiment():
    model = hm.Model.parse(
        "A' = -k * A + g * u + sin(t)\nA(0) = 2\nadd 0.5 * A to A at 1.2, 4\n"
        "fit k = 0.7\nfit g = 1.5 per experiment"
    )
    times = np.arange(7.0)
    data = [hm.Experiment(times, {"A": np.cos(times + e)}, {"u": times * e}) for e in (1, 2)]
    problem = Problem.build(model, hm.read_data(data))
    rows, starts = np.array([2, 4, 10]), np.array([[1.0], [3.0], [5.0]])
    shooting = cut(problem, Intervals(rows, starts, np.ones(1), np.full(1, -np.inf)))

    def expected(k, g1, g2, *starts):
        values = []
        for slope, restarts in ((g1, {2: starts[0], 4: starts[1]}), (2 * g2, {3: starts[2]})):
            y, stops = 2.0, sorted([*times, 1.2])
            for t, later in zip(stops, [*stops[1:], 7]):
                y = restarts.get(t, y)
                values += [y] * (t in times)
                y = odeint(
                    lambda y, t, slope=slope: -k * y + slope * t + np.sin(t),
                    y * (1.5 if t in (1.2, 4) else 1),
                    [t, later],
                    rtol=1e-12,
                    atol=1e-12,
                )[-1, 0]
        return np.array(values)

    def loss(x):
        """With sigma at its best, up to a constant."""
        return 7 * np.log(np.mean((expected(*x) - problem.observations.observed) ** 2))

    x = np.array([0.7, 1.5, 1.5, 1, 3, 5])
    point = solved(shooting.evaluate(shooting.unknowns.start))
    assert point.mean == pytest.approx(expected(*x), rel=1e-6)
    gradient = [(loss(x + h) - loss(x - h)) / 2e-4 for h in 1e-4 * np.eye(6)]
    assert point.gradient[shooting.searched.free] == pytest.approx(gradient, rel=1e-4)


def test_models_that_cannot_be_cut_are_refused():
    table = {"time": np.arange(9.0), "y": np.exp(-np.arange(9.0))}
    with pytest.raises(ValueError, match="no states"):
        hm.fit(hm.Model.parse("y = exp(-k * t)\nfit k"), table, shooting=2)
    closed = hm.Model({"k": hm.Parameter(1.0)}, lambda p, ts, *_: 1 / (1 + p["k"]() * ts), "y")
    with pytest.raises(ValueError, match="solve in intervals"):
        hm.fit(closed, table, shooting=2)


def test_ctrl_c_gives_the_best_so_far(monkeypatch):
    evaluate, calls = Problem.evaluate, count()

    def interrupted(*args, **options):
        if next(calls) == 8:
            raise KeyboardInterrupt
        return evaluate(*args, **options)

    monkeypatch.setattr(Problem, "evaluate", interrupted)
    fit = hm.fit(hm.Model.parse(SPRING), spring(), starts=1, shooting=24)
    assert fit.status == "interrupted" and np.isfinite(fit.log_likelihood)


def test_a_row_of_inputs_may_lie_between_the_steps_of_a_recurrence():
    t = np.r_[0, 0.5, 1:13]
    table = {"time": t, "A": np.where(t == 0.5, np.nan, 0.7**t), "u": t}
    model = hm.Model.parse("A' = -k * A\nB' = A * u\nA(0) = 1\nfit k = 0.1")
    fit = hm.fit(model, table, starts=1, calculus="discrete", dt=1, shooting=3)
    assert fit.parameters["k"] == pytest.approx(0.3)
