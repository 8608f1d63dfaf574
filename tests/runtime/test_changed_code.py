"""Users' code changes between calls. Every model here is a decay, with y(1) = exp(-rate)."""

import sys
from dataclasses import replace

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import hybridmodels as hm
from hybridmodels.inference.problem import Problem
from hybridmodels.runtime.shipping import pack, unpack

FACTOR, TABLE, COLUMN = 1.0, np.ones(2000), "a"
TIMES = np.arange(1.0, 5)
DATA = {"time": TIMES, "y": np.exp(-0.6 * TIMES) + 1e-5 * np.array([1, -1, 1, -1])}


@pytest.fixture
def change(monkeypatch):
    return lambda name, value: monkeypatch.setattr(sys.modules[__name__], name, value)


def helper(k):
    return k


@jax.jit
def jitted(k):
    return FACTOR * k


def scanned(k, _):
    return FACTOR * k, None


def decay(rate):
    def simulate_fn(predictors, ts, covariates, y0, solver):
        return jnp.exp(-rate(predictors["k"]()) * ts)

    return hm.Model({"k": hm.Parameter(0.5, (0.01, 10))}, simulate_fn, "y", 1.0)


def rate_of(model, data=None):
    return -np.log(hm.simulate(model, data, times=[1.0])["y"][0])


def test_a_refit_sees_a_changed_global_and_the_old_fit_keeps_its_own(change):
    def simulate_fn(predictors, ts, covariates, y0, solver):
        return solver.solve(lambda t, y, args: -FACTOR * predictors["k"]() * y, ts, y0)

    model = hm.Model({"k": hm.Parameter(0.5, (0.01, 10))}, simulate_fn, "y", 1.0)
    old = hm.fit(model, DATA, starts=1)
    change("FACTOR", 2.0)
    new = hm.fit(model, DATA, starts=1)
    assert [old.parameters["k"], new.parameters["k"]] == pytest.approx([0.6, 0.3], rel=1e-3)
    errors = [fit.to_dict()["parameters"]["k"]["se"] for fit in (old, new)]
    assert errors[0] == pytest.approx(2 * errors[1], rel=1e-2)
    with pytest.raises(hm.SolveError, match="has changed since"):
        old.band("y")

    change("FACTOR", 1.0)
    before = set(model.compiled.programs)
    assert hm.fit(old.model, DATA, starts=1).parameters["k"] == pytest.approx(0.6, rel=1e-3)
    assert set(model.compiled.programs) == before


@pytest.mark.parametrize(
    "rate",
    [
        jitted,
        lambda k: jax.lax.scan(scanned, k, length=1)[0],
        lambda k: k * (jnp.asarray(TABLE) * k)[1000] / k,
        lambda k: helper(k),
    ],
    ids=["jit", "scan", "array", "helper"],
)
def test_a_change_is_seen_wherever_it_is(rate, change):
    change("TABLE", np.ones(2000))
    model = decay(rate)
    assert rate_of(model) == pytest.approx(0.5)
    change("FACTOR", 3.0)
    change("helper", lambda k: 3 * k)
    TABLE[1000] = 3.0
    assert rate_of(model) == pytest.approx(1.5)


def test_a_callback_is_never_taken_for_the_same(change):
    def rate(k):
        factor = FACTOR
        return jax.pure_callback(lambda x: factor * x, jax.ShapeDtypeStruct((), float), k)

    model = decay(rate)
    assert rate_of(model) == pytest.approx(0.5)
    change("FACTOR", 3.0)
    assert rate_of(model) == pytest.approx(1.5)


@pytest.mark.parametrize("mode", ["forward", "reverse"])
def test_a_changed_derivative_rule_is_seen(mode, change):
    if mode == "forward":
        same = jax.custom_jvp(lambda k: k)
        same.defjvps(lambda dk, value, k: FACTOR * dk)
    else:
        same = jax.custom_vjp(lambda k: k)
        same.defvjp(lambda k: (k, None), lambda _, g: (FACTOR * g,))
    model = decay(same)
    for factor in (1.0, 2.0):
        change("FACTOR", factor)
        problem = Problem.build(model, hm.read_data(DATA))
        slopes = problem.predict(problem.unknowns.start).mean[:, 1]
        assert slopes == pytest.approx(-factor * TIMES * np.exp(-0.5 * TIMES))


def test_a_change_of_the_column_that_is_read(change):
    model = replace(decay(helper), simulate_fn=lambda p, ts, c, y0, s: jnp.exp(-c[COLUMN] * ts))
    data = {"time": [0.0], "a": [1.0], "b": [2.0]}
    assert rate_of(model, data) == pytest.approx(1)
    change("COLUMN", "b")
    assert rate_of(model, data) == pytest.approx(2)


def test_training_sees_a_change_of_the_model_and_of_the_loss(change):
    model, adam, scale = decay(lambda k: FACTOR * k), optax.adam(0.02), [1.0]

    def loss(predicted, observed):
        return (scale[0] * jnp.log(predicted) - jnp.log(observed)) ** 2

    for factor, scale[0] in [(1.0, 1.0), (2.0, 1.0), (2.0, 2.0)]:
        change("FACTOR", factor)
        fit = hm.fit(model, DATA, optimizer=adam, loss=loss, steps=400)
        assert fit.parameters["k"] == pytest.approx(0.6 / factor / scale[0], rel=1e-2)


def test_a_worker_takes_the_closure_that_was_sent_last():
    factor = [1.0]
    model = decay(lambda k: factor[0] * k)
    first = unpack(pack(model))
    assert rate_of(first) == pytest.approx(0.5)
    factor[0] = 3.0
    second = unpack(pack(model))
    assert second.compiled is first.compiled
    assert rate_of(second) == pytest.approx(1.5)


class Share(eqx.Module):
    w: jax.Array

    def __call__(self, x):
        return FACTOR * self.w


def test_a_module_of_ones_own_in_an_iteration_and_by_itself(change):
    share = hm.BoundedPredictor(Share(np.array(0.25)), "x", (0, 1), hm.BoundScaler((None, None)))
    loop = hm.iterate(lambda x, f=share: f({"x": x}) * x, 1.0, 2)
    for factor in (1.0, 2.0):
        change("FACTOR", factor)
        assert share({"x": 0.5}) == pytest.approx(0.25 * factor)
        assert hm.simulate(loop)["x"][-1] == pytest.approx((0.25 * factor) ** 2)
