"""Fits as functions, users' own modules, and several models together."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from pytest import approx

import hybridmodels as hm

TIMES = np.array([0.5, 1, 2, 3, 5.0])
DECAY = hm.Model.parse("A' = F - k * A\nA(0) = 1\nfit k")


def test_a_fit_is_a_function_under_jit_grad_and_vmap():
    f = hm.fit(DECAY, hm.Experiment(TIMES, {"A": np.exp(-TIMES / 2)}, {"F": 0})).function()
    assert f([2, 1])["A"] == approx(np.exp([-1, -0.5]))

    def end(feed):
        return f(jnp.array([2.0]), {"F": (jnp.array([0, 2.0]), feed * jnp.array([0, 2.0]))})["A"][0]

    # Under F = c t, A(2) = exp(-1) (1 + 4 c).
    slopes = jax.jit(jax.vmap(jax.grad(end)))(jnp.array([0.0, 1.0]))
    assert slopes == approx(np.full(2, 4 / np.e), rel=1e-6)


class Line(eqx.Module):
    p: jax.Array

    def __call__(self, x):
        return self.p[0] + self.p[1] * x


def test_a_module_of_the_users_has_a_band(line):
    model = hm.Model({"f": Line(jnp.ones(2))}, lambda p, ts, *_: p["f"](ts), ["y"])
    ours = hm.fit(model, line[0].data).band("f", {"x": np.array([2.0, 20])})
    assert np.array(ours) == approx(np.array(line[0].band("y", times=[2, 20])), rel=1e-6)


def test_models_that_are_fitted_together_share_constants_and_keep_their_doses(tmp_path):
    dosed = hm.Model.parse(
        "A' = -k * A\nB' = y * k * A\nadd 2 to A at 1\nfit k, y\nsum = area(A, 0, inf)"
    )
    after = 2 * np.exp((1 - TIMES) / 2) * (TIMES > 1)
    first = hm.Experiment(TIMES, {"A": 2 - np.exp(-TIMES / 2)}, {"F": 1})
    second = hm.Experiment(TIMES, {"A": after, "B": 0.3 * (2 - after) * (TIMES > 1)})
    both = hm.fit([(DECAY, first), (dosed, second)])
    assert both.parameters == approx({"k": 0.5, "y": 0.3}, rel=1e-6)
    assert both.metrics.keys() == {"A[1]", "A[2]", "B"}
    assert both.derived == approx({"sum": 4}, rel=1e-5)
    both.save(tmp_path / "both.hmfit")
    functions = {name: getattr(both.model, name) for name in ("simulate_fn", "observe", "y0")}
    assert hm.load(tmp_path / "both.hmfit", **functions).derived == approx(both.derived)
    again = hm.simulate(dosed.with_predictors(both.predictors), times=TIMES)
    assert again["A"] == approx(after, rel=1e-6)


def test_a_rate_is_learned_from_two_reactors():
    batch = hm.Model.parse("A' = -r\nA(0) = 1\nlearn r(A)")
    fed = hm.Model.parse("A' = 2 - r\nA(0) = 2\nlearn r(A)")
    noise = np.random.default_rng(0).normal(0, 0.003, (2, 5))
    runs = np.array([np.exp(-TIMES / 2), 4 - 2 * np.exp(-TIMES / 2)]) + noise
    both = hm.fit([(m, hm.Experiment(TIMES, {"A": x})) for m, x in zip((batch, fed), runs)])
    assert both.predictors["r"]({"A": np.array([0.5, 3])}) == approx([0.25, 1.5], rel=0.03)


@pytest.mark.parametrize(
    ("other", "message"),
    [
        ("A' = -k * A\nfit k in [1, 2]", "not declared alike"),
        ("A' = -k * F\nF' = 1\nfit k", "different kinds"),
    ],
)
def test_models_that_clash_are_refused(other, message):
    first, second = (hm.Experiment(TIMES, {"A": TIMES}, x) for x in ({"F": 1}, {}))
    with pytest.raises(ValueError, match=message):
        hm.fit([(DECAY, first), (hm.Model.parse(other), second)])
