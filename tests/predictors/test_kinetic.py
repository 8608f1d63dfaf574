import equinox as eqx
import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

import hybridmodels as hm
from hybridmodels.predictors.kinetic import by_term
from hybridmodels.predictors.readout import dependences

RANGES = {"S": (0, 10), "P": (0, 4), "T": (20, 40)}


def rate(bounds=(0, None), inner=None, **options):
    inner = inner or hm.KineticPredictor(3)
    scaler = hm.BoundScaler(bounds)
    return hm.BoundedPredictor(inner, [*RANGES], [*RANGES.values()], scaler, **options)


def with_weights(predictor, weights):
    return eqx.tree_at(lambda p: p.inner.weights, predictor, np.reshape(weights, (1, -1)))


def test_its_trend_is_a_power_law_times_arrhenius_also_far_from_the_data():
    plain = rate(vanishes_with="S")
    weights = np.array(plain.inner.weights[0])
    half_range = (1 / 293.15 - 1 / 313.15) / 2
    by_term(weights, plain.inner.basis).own[2, 0] = 6e4 / 8.314462618 * half_range
    s, celsius = np.array([1e-9, 0.5, 5, 300]), np.array([-20, 25, 30, 120])
    found = with_weights(plain, weights)({"S": s, "P": 1.0, "T": celsius})
    law = s * np.exp(-6e4 / 8.314462618 / (celsius + 273.15))
    assert np.asarray(found / found[2]) == approx(law / law[2], rel=1e-9)
    read = dependences(with_weights(plain, weights))
    assert [each.kind for each in read.values()] == ["order", "none", "activation energy"]
    assert read["S"][1:5] + read["T"][1:5] == approx(4 * (1,) + 4 * (6e4,))


SHAPED = {
    bounds: rate(bounds, hm.KineticPredictor(3, increasing=("S", "T"), decreasing="P"))
    for bounds in [(0, None), (None, None)]
}


@given(st.integers(0, 2**32), st.sampled_from([0.03, 0.3, 1]), st.sampled_from([*SHAPED]))
def test_a_declared_trend_holds_whatever_the_weights(seed, size, bounds):
    rng, predictor = np.random.default_rng(seed), SHAPED[bounds]
    predictor = with_weights(predictor, rng.normal(0, size, predictor.inner.weights.shape))
    for key, sign in {"S": 1, "P": -1, "T": 1}.items():
        inputs = {k: np.full(200, rng.uniform(0, 3 * high)) for k, (_, high) in RANGES.items()}
        inputs[key] = np.sort(5 * RANGES[key][1] * rng.random(200) ** 3)
        found = np.asarray(predictor(inputs))
        assert (sign * np.diff(found) >= -1e-11 * np.abs(found[1:])).all()


def test_wrapping_it_again_changes_nothing_and_a_reading_below_zero_does_no_harm():
    def wrapped(inner):
        scaler = hm.BoundScaler((0, None))
        return hm.BoundedPredictor(inner, "S", (-0.5, 2), scaler, vanishes_with="S")

    first, inputs = wrapped(hm.KineticPredictor(1)), {"S": np.array([0, 0.5, 4])}
    found = np.asarray(wrapped(first.inner)(inputs))
    assert found == approx(np.asarray(first(inputs))) and found == approx(
        inputs["S"] * found[1] * 2
    )


def test_its_derivatives_agree_with_differences():
    plain, rng = rate(vanishes_with="S"), np.random.default_rng(0)
    start = np.append([2.0, 1.0, 33.0], rng.normal(0, 0.2, plain.inner.weights.size))

    @jax.jit
    def value(x):
        changed = eqx.tree_at(lambda p: p.inner.weights, plain, x[None, 3:])
        return changed(dict(zip(RANGES, x[:3])))

    direction = rng.normal(size=len(start))
    expected = (value(start + 1e-6 * direction) - value(start - 1e-6 * direction)) / 2e-6
    assert float(jax.jit(jax.grad(value))(start) @ direction) == approx(float(expected), rel=1e-6)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: rate(inner=hm.KineticPredictor(3, increasing="X")), "no input 'X'.*S, P, T"),
        (lambda: rate(inner=hm.KineticPredictor(3, increasing="S", decreasing=0)), "both"),
        (
            lambda: rate(inner=hm.KineticPredictor(3, decreasing="S"), vanishes_with="S"),
            "cannot decrease",
        ),
        (
            lambda: rate([(0, None), (None, None)], hm.KineticPredictor(3, 2)),
            "all positive or all signed",
        ),
        (lambda: rate((1, 2), vanishes_with="S"), "lower bound of 0"),
        (lambda: rate((0, 2), near=lambda inputs: 1.0), "formula sets the range"),
        (lambda: rate(inner=hm.MLPPredictor(3), near=lambda inputs: 1.0), "KineticPredictor"),
    ],
)
def test_refusals(make, message):
    with pytest.raises(ValueError, match=message):
        make()
