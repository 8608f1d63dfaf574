"""A GPU's way of batching, run on the CPU beside the CPU's own."""

import jax
import numpy as np
import pytest

import hybridmodels as hm
from hybridmodels.inference.problem import Problem
from hybridmodels.optimizers.multistart import search
from hybridmodels.runtime import devices

MODEL = """
A' = -k * speed * A + burst * A^2
A(0) = a
add 1 to A at 1.5
fit k = 0.4, a = 2 per experiment
"""
TIMES, SPEEDS, AMOUNTS = np.linspace(0.4, 4, 10), (1.0, 0.3, 5.0), (1.0, 2.0, 3.0)


def exact(k, amounts):
    rate, a = k * np.array(SPEEDS)[:, None], np.array(amounts)[:, None]
    return (a * np.exp(-rate * TIMES) + (TIMES > 1.5) * np.exp(-rate * (TIMES - 1.5))).ravel()


def table(burst=(0.0, 0.0, 0.0)):
    each = {"experiment": "abc", "speed": SPEEDS, "burst": burst}
    columns = {name: np.repeat([*values], len(TIMES)) for name, values in each.items()}
    measured = np.random.default_rng(0).normal(exact(0.7, AMOUNTS), 0.01)
    return hm.read_data(columns | {"time": np.tile(TIMES, 3), "A": measured})


@pytest.fixture(scope="module")
def model():
    return hm.Model.parse(MODEL)


@pytest.fixture
def both(monkeypatch, model):
    def run(work, data=None, model=model):
        found = []
        for way in (False, True):
            monkeypatch.setattr(devices, "side_by_side", lambda way=way: way)
            found.append(work(Problem.build(model, data or table())))
        return found

    return run


def test_a_cpu_takes_experiments_in_turn_and_other_devices_side_by_side(monkeypatch):
    for backend, loops in (("cpu", True), ("gpu", False)):
        monkeypatch.setattr(jax, "default_backend", lambda backend=backend: backend)
        program = jax.make_jaxpr(lambda x: devices.over_experiments(jax.lax.sin, x))(np.ones(3))
        assert ("scan" in str(program), devices.lanes(8)) == (loops, 1 if loops else 8)


def test_predictions_and_derivatives_are_equal(both):
    one, other = both(lambda problem: problem.predict(problem.unknowns.start).mean)
    np.testing.assert_allclose(other[:, 0], exact(0.4, [2, 2, 2]), 1e-6)
    np.testing.assert_allclose(other, one, 1e-9)


def test_the_same_experiment_fails(both):
    reasons = both(lambda p: p.predict(p.unknowns.start).reason(), table(burst=(0.0, 1.0, 0.0)))
    assert reasons[0] == reasons[1] and "experiment 'b'" in reasons[1]


def test_every_start_ends_in_the_same_place(both):
    one, other = both(lambda problem: search(problem, 5))
    assert other.point.x[0] == pytest.approx(0.7, 0.02) and len(other.optima) == 5
    for (_, x), (_, y) in zip(one.optima, other.optima, strict=True):
        np.testing.assert_allclose(x, y, 1e-6)


def test_a_bucket_that_takes_several_calls_gives_the_same(model, monkeypatch):
    def predicted(data):
        problem = Problem.build(model, data)
        return problem.predict(problem.unknowns.start * [1, 1, 0.5, 1, 1.5])

    whole = predicted(table())
    monkeypatch.setattr(devices, "per_call", lambda experiments, numbers: 2)
    sliced = predicted(table())
    np.testing.assert_allclose(sliced.mean[:, 0], exact(0.4, [1, 2, 3]), 1e-6)
    np.testing.assert_allclose(sliced.mean, whole.mean, 1e-12)
    assert sliced.steps == whole.steps
    assert "experiment 'c'" in predicted(table(burst=(0.0, 0.0, 9.0))).reason()
