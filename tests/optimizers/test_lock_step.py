"""Starts that are evaluated together, and tables that are scored in parts."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.optimize import curve_fit

import hybridmodels as hm
from hybridmodels.inference import observations
from hybridmodels.inference.point import Failure
from hybridmodels.inference.problem import Problem
from hybridmodels.optimizers import descent, multistart
from hybridmodels.runtime import workers

EVERY_NOISE = """
A = a * exp(-k * t)
B = A + c
C = 20 * A
D = 2 * A
E = A + 1
fit k = 0.5, c = 1, s = 0.1, a = 2 per experiment
noise B = normal(s * B)
noise C = poisson
noise D = laplace(d)
noise E = lognormal(e)
fit d, e
"""
TIMES = np.linspace(0, 4, 9)


@pytest.fixture(scope="module")
def mixed():
    rng, t = np.random.default_rng(0), np.tile(TIMES, 3)
    a = np.repeat([1.0, 2, 3], len(TIMES)) * np.exp(-0.7 * t)
    data = {"experiment": np.repeat([1, 2, 3], len(TIMES)), "time": t, "C": rng.poisson(20 * a)}
    data |= {name: rng.normal(x, 0.05) for name, x in {"B": a + 1, "D": 2 * a, "E": a + 1}.items()}
    data["A"] = ["<0.2" if x < 0.2 else x for x in rng.normal(a, 0.05)]
    data["D"][::4] = np.nan
    return Problem.build(hm.Model.parse(EVERY_NOISE), hm.read_data(data))


def assert_alike(one, other):
    for name in ("x", "value", "sigma", "resolution"):
        np.testing.assert_allclose(getattr(one, name), getattr(other, name), 1e-9)
    for mine, theirs in zip(
        [one.gradient, *one.gauss_newton], [other.gradient, *other.gauss_newton]
    ):
        np.testing.assert_allclose(mine, theirs, 1e-8, 1e-7)


def test_starts_together_score_as_each_alone_and_one_may_fail(mixed):
    xs = mixed.unknowns.start * np.random.default_rng(1).uniform(0.5, 2, (4, len(mixed.unknowns)))
    xs[1, mixed.unknowns.index["c"]] = -5  # which makes a spread negative
    points = mixed.evaluate_together(xs, [mixed.tolerances] * 4, 4)
    assert isinstance(points[1], Failure) and points[1].reason() == mixed.evaluate(xs[1]).reason()
    for i in (0, 2, 3):
        assert_alike(points[i], mixed.evaluate(xs[i]))


@pytest.mark.parametrize("size", [1, 7, 50])
def test_the_size_of_the_parts_changes_no_score(mixed, size, monkeypatch):
    whole = mixed.evaluate(mixed.unknowns.start)
    monkeypatch.setattr(observations, "_CHUNK", size)
    assert len(mixed.observations.in_chunks()) > 2
    assert_alike(replace(mixed).evaluate(mixed.unknowns.start), whole)


@pytest.fixture(scope="module")
def decay():
    measured = np.random.default_rng(0).normal(3 * np.exp(-0.7 * TIMES), 0.05)
    model = hm.Model.parse("A' = -k * A\nA(0) = a\nfit k, a")
    return model, {"time": TIMES, "A": measured}


def test_a_stiff_start_and_a_failing_one_leave_the_others_alone(decay):
    problem = Problem.build(decay[0], hm.read_data(decay[1]))
    xs = [np.array([3, k, 1.0]) for k in (0.7, 1e7, np.nan, 2)]
    points = problem.evaluate_together(xs, [problem.tolerances] * 4, 4)
    assert isinstance(points.pop(2), Failure)
    assert [point.prediction.tolerances.variant for point in points] == [False, True, False]
    for k, point in zip((0.7, 1e7, 2), points):
        np.testing.assert_allclose(point.mean, 3 * np.exp(-k * TIMES), 1e-6, 1e-9)


def test_many_starts_end_alike_with_any_workers_and_after_a_checkpoint(
    decay, monkeypatch, tmp_path
):
    def optima(**options):
        found = hm.fit(*decay, starts=101, **options).search.optima
        return [(value, *x) for value, x in found]

    groups, together = [], multistart.descend_together

    def counted(problem, items, *rest):
        groups.extend([len(items)] * (len(items) > 1))
        return together(problem, items, *rest)

    monkeypatch.setattr(multistart, "descend_together", counted)
    monkeypatch.setattr(workers, "cores", lambda: 1)
    first = optima()
    assert groups == [34, 34, 33]
    best = curve_fit(lambda t, a, k: a * np.exp(-k * t), TIMES, decay[1]["A"])[0]
    np.testing.assert_allclose(first[0][1:3], best, 1e-3)

    monkeypatch.setattr(workers, "cores", lambda: 3)
    assert optima(checkpoint=tmp_path) == first
    groups.clear()
    assert optima(checkpoint=tmp_path) == first and not groups

    monkeypatch.setattr(descent, "_GROUP", 1000)  # each start alone
    np.testing.assert_allclose(np.array(optima())[:, 0], np.array(first)[:, 0], atol=1e-6)
