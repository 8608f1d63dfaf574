"""Kinetic rates, rates that vanish with an input, declared trends, and gates."""

from dataclasses import replace

import equinox as eqx
import numpy as np
import pytest

import hybridmodels as hm
from hybridmodels.expressions import Name
from hybridmodels.predictors.kinetic import z_at
from hybridmodels.proofs.arithmetic.derivatives import derivative
from hybridmodels.proofs.arithmetic.enclosures import enclose
from hybridmodels.proofs.arithmetic.floats import float_function
from hybridmodels.proofs.arithmetic.interval import Interval
from hybridmodels.proofs.arithmetic.kinetic_functions import kinetic_outputs
from hybridmodels.proofs.arithmetic.learned_functions import PredictorOutput

# Two amounts, a temperature, a positive condition and a signed one.
RANGES = {"A": (0, 3), "B": (0.01, 2), "T": (20, 60), "pH": (5, 8), "v": (-1, 2)}


def shaken(rng, spread, keys=tuple(RANGES), bounds=(0, None), trends=None, **options):
    """A kinetic rate whose weights are moved at random, by about `spread`."""
    trends = trends or {}
    inner = hm.KineticPredictor(
        len(keys),
        increasing=[key for key in trends if trends[key] > 0],
        decreasing=[key for key in trends if trends[key] < 0],
    )
    ranges = [RANGES[key] for key in keys]
    rate = hm.BoundedPredictor(inner, keys, ranges, hm.BoundScaler(bounds), **options)
    weights = rate.inner.weights + spread * rng.normal(size=rate.inner.weights.shape)
    return eqx.tree_at(lambda r: r.inner.weights, rate, weights)


def z_of(rate, points):
    inner, basis = rate.inner, rate.inner.basis
    return np.array(
        [z_at(inner.trends, basis, inner.weights[0], basis.coordinate(x)) for x in points]
    )


def scattered(rng, count):
    """Points inside the ranges, near their lower ends, and far outside them."""
    low, high = np.array(list(RANGES.values())).T
    size = count, len(low)
    shares = rng.choice([1, 1, 1, -1], size) * 10 ** rng.uniform(-4, 1.5, size)
    return low + (high - low) * np.where(rng.random(size) < 0.5, shares, rng.random(size))


@pytest.mark.parametrize("seed", range(12))
def test_a_declared_trend_holds_for_wild_weights(seed):
    rng = np.random.default_rng(seed)
    trends = dict(zip(RANGES, rng.choice([-1, 0, 1], 5, p=[0.4, 0.2, 0.4])))
    bounds = (0, None) if seed % 3 else (None, None)
    rate = shaken(rng, 10 ** rng.uniform(-2, 1.5), bounds=bounds, trends=trends)
    if seed % 2:  # then only the pairs and the saturation can break a trend
        own = slice(
            1, 1 + len(RANGES) * (rate.inner.basis.values.shape[2] - rate.inner.basis.paired)
        )
        rate.inner.weights[0, own] = 0
    for i, sign in enumerate(trends.values()):
        for others in scattered(rng, 2 if sign else 0):
            points = np.tile(others, (40, 1))
            points[:, i] = np.sort([-1e3, *scattered(rng, 38)[:, i], 1e3])
            z = z_of(rate, points)
            assert np.all(sign * np.diff(z) >= -1e-10 * (1 + np.abs(z[1:])))


@pytest.mark.parametrize("seed", range(6))
def test_splines_and_their_slopes_are_enclosed(seed):
    rng = np.random.default_rng(seed)
    trends = {"A": 1, "T": -1} if seed % 2 else {}
    rate = shaken(rng, 1.0, bounds=(0, None) if seed % 3 else (None, None), trends=trends)
    [tree] = kinetic_outputs(rate.inner, list(map(Name, RANGES)))
    lo = scattered(rng, 30)
    hi = lo + (0.01 + np.abs(lo)) * 10 ** rng.uniform(-5, 1, (len(lo), 1))
    box = {key: Interval(lo[:, i], hi[:, i]) for i, key in enumerate(RANGES)}
    points = lo + (hi - lo) * rng.random(lo.shape)
    z, value = z_of(rate, points), enclose(tree, box.get)
    assert [float_function([tree], list(RANGES), {})(x)[0] for x in points] == pytest.approx(z)
    assert np.all((value.lo <= z) & (z <= value.hi))
    for i, key in enumerate(RANGES):
        moved = points.copy()
        moved[:, i] = np.where(points[:, i] > (lo + hi)[:, i] / 2, lo[:, i], hi[:, i])
        step, slope = (moved - points)[:, i], enclose(derivative(tree, key), box.get)
        secant, rounding = (z_of(rate, moved) - z) / step, 1e-12 * (10 + np.abs(z)) / np.abs(step)
        assert np.all((slope.lo - rounding <= secant) & (secant <= slope.hi + rounding))


@pytest.mark.parametrize("is_kinetic", [True, False])
def test_the_tree_of_a_rate_that_vanishes_is_that_rate(is_kinetic):
    rate = shaken(np.random.default_rng(0), 0.1, ("A", "T"), (0, 5), vanishes_with="A")
    if not is_kinetic:
        ranges, scaler = [(0, 3), (20, 60)], hm.BoundScaler((0, 5))
        rate = hm.BoundedPredictor(hm.MLPPredictor(2), ("A", "T"), ranges, scaler, vanishes_with=0)
    amounts = np.array([-1, 0, 1e-4, 0.01, 1, 30])
    tree, expected = PredictorOutput(rate).tree({}), np.asarray(rate({"A": amounts, "T": 30.0}))
    assert [float_function([tree], "A", {"T": 30})([x])[0] for x in amounts] == pytest.approx(
        expected
    )
    found = enclose(tree, {"A": Interval(amounts, amounts), "T": Interval(30.0, 30.0)}.get)
    assert np.allclose([found.lo, found.hi], expected, rtol=1e-7, atol=0)


def verdicts(model, *claims):
    model = hm.Model.parse(model) if isinstance(model, str) else model
    return [claim.verdict for claim in hm.verify(model, claims).claims]


@pytest.mark.parametrize(
    ("text", "claim", "expected"),
    [
        ("A' = -r\nlearn r(A)", "A >= 0", "proved"),
        ("A -> B : r\nlearn r(A) as mlp", "0 <= A <= 1", "proved"),
        ("A -> B : r\nlearn r(B)", "A >= 0", "proved"),  # by a gate
        ("A' = -r\nlearn r(A) in [0.1, 1]", "A >= 0", "refuted"),
        ("A' = -r\nlearn r(A) decreasing in A", "A >= 0", "refuted"),
        ("A' = -r\nlearn r(A) near 2", "A >= 0", "refuted"),
        ("A' = -r\nlearn r(A) near 2 * A", "A >= 0", "proved"),
        ("A -> : r * A\nlearn r(A) in [1, 2]", "A <= exp(-t)", "proved"),  # a gate would break it
        ("A' = -r\nlearn r(A, T) increasing in A decreasing in T", "r increasing in A", "proved"),
        (
            "A' = -r\nlearn r(A, T) increasing in A decreasing in T",
            "-2*r increasing in T",
            "proved",
        ),
        ("A' = -r\nlearn r(A, T) increasing in A", "r decreasing in A", "unknown"),
        ("A' = -r\nlearn r(A, T) increasing in A", "r increasing in T", "unknown"),
        ("A' = -r\nu = -T\nlearn r(u) increasing in u", "r decreasing in T", "proved"),
        ("A' = -r\nu = -T\nlearn r(u) increasing in u", "r increasing in T", "unknown"),
    ],
)
def test_before_a_fit_the_rate_is_one_that_a_fit_would_build(text, claim, expected):
    assert verdicts(text + "\nA(0) = 1", claim) == [expected]


def test_a_fed_batch_keeps_its_amounts_positive():
    text = """
        X' = mu * X - F / V * X
        S' = -2 * mu * X + F / V * (100 - S)
        V' = F
        X(0) = 0.5
        S(0) = 10
        V(0) = 1
        fit F
        learn mu(S)
    """
    assert verdicts(text, "X >= 0", "S >= 0") == ["proved", "proved"]


def test_a_stand_in_vanishes_as_the_fitted_rate_would():
    model = hm.Model.parse("A + B -> C : r\nA(0) = 1\nB(0) = 2\nlearn r(A)")
    witness = hm.verify(model, "C <= 0.5")[0].witness
    table = hm.simulate(hm.Model.parse(witness["model"]), times=[witness["time"], 50])
    assert table["C"] == pytest.approx([witness["left"], 1], rel=1e-4)


def test_a_fitted_model_has_only_its_own_gates():
    model = hm.Model.parse("A -> B : r\nA(0) = 1\nlearn r(A) increasing in A")
    rate = hm.freeze(shaken(np.random.default_rng(1), 0.0, ("A",), trends={"A": -1}))
    gated = model.with_predictors({"r": rate})
    claims = "A >= 0", "r decreasing in A"
    assert verdicts(gated, *claims) == ["proved", "proved"]
    assert verdicts(replace(gated, predictors={"r": rate}), *claims) == ["refuted", "proved"]


def test_the_text_does_not_vouch_for_a_predictor_made_elsewhere():
    model = hm.Model.parse("A' = -r\nA(0) = 1\nlearn r(A) increasing in A")
    rng = np.random.default_rng(0)
    falling = shaken(rng, 0.1, ("A",), trends={"A": -1})
    made = model.with_predictors({"r": hm.freeze(falling)})
    assert verdicts(made, "r increasing in A", "A >= 0") == ["refuted", "refuted"]
    near = shaken(rng, 0.0, ("A",), near=lambda x: -x["A"])
    for rate in (near, hm.freeze(near)):
        found = verdicts(
            model.with_predictors({"r": rate}), "r >= 0", "r <= 0", "r increasing in A"
        )
        assert found == ["unknown"] * 3
