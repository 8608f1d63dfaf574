"""Each column's own deviation and degrees of freedom, against textbook formulas."""

import numpy as np
import optax
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx
from scipy import optimize, stats

import hybridmodels as hm

ANY = "in [-inf, inf]"
MEANS = hm.Model.parse(f"A = a\nB = b\nfit a = 1 {ANY}, b = 1 {ANY}\ngap = a - b")
CHAIN = hm.Model.parse("A -> B : k1 * A\nB -> : k2 * B\nA(0) = 1\nfit k1, k2")
DECAY = hm.Model.parse("A = a * exp(-k * t)\nfit a = 1, k = 0.5")


def padded(values, count):
    return np.append(values, np.full(count - len(values), np.nan))


def two_samples(count, seed):
    rng = np.random.default_rng(seed)
    a, b = rng.normal(3, 0.1, 12), rng.normal(1, 0.1, count)
    return a, b, hm.fit(MEANS, {"time": range(12), "A": a, "B": padded(b, 12)}, starts=1)


def t_interval(x):
    return stats.t.interval(0.95, len(x) - 1, x.mean(), stats.sem(x))


@settings(max_examples=15)
@given(st.integers(2, 12), st.integers(0, 1000))
def test_two_means_get_students_intervals_and_their_gap_gets_welchs(count, seed):
    a, b, fit = two_samples(count, seed)
    found = fit.uncertainty
    assert found.degrees_of_freedom_by_quantity == approx({"A": 11, "B": count - 1})
    assert found.parameters["a"].ci95 == approx(t_interval(a), rel=1e-5)
    assert found.parameters["b"].ci95 == approx(t_interval(b), rel=1e-5, abs=1e-5)
    welch = stats.ttest_ind(a, b, equal_var=False).confidence_interval()
    assert found.derived["gap"].ci95 == approx(tuple(welch), rel=1e-5, abs=1e-5)


@pytest.mark.parametrize("count", [3, 8])
def test_profiles_bands_and_resamples_use_the_columns_own_freedom(count):
    a, b, fit = two_samples(count, 0)
    profiles = fit.profile().profiles
    assert profiles["a"].ci95 == approx(t_interval(a), rel=1e-4)
    assert profiles["b"].ci95 == approx(t_interval(b), rel=1e-3)
    assert np.ravel(fit.band("B", times=[1])[1:]) == approx(t_interval(b))
    resampled = fit.bootstrap(300).uncertainty.parameters["b"]
    assert np.ptp(resampled.ci95) == approx(np.ptp(t_interval(b)), rel=0.15)


def test_a_common_mean_gets_meiers_variance():
    rng, model = np.random.default_rng(1), hm.Model.parse("A = m\nB = m\nfit m = 1")
    a, b = rng.normal(1, 0.1, 60), rng.normal(1, 0.05, 12)
    found = hm.fit(model, {"time": range(60), "A": a, "B": padded(b, 60)}).uncertainty
    weights = np.array([stats.sem(a), stats.sem(b)]) ** -2
    shares = weights / weights.sum()
    variance = (1 + 4 * np.sum(shares * (1 - shares) / [59, 11])) / weights.sum()
    assert found.parameters["m"].se == approx(variance**0.5, rel=0.02)


def test_constants_per_experiment_count_against_their_own_column():
    rng, run = np.random.default_rng(0), np.repeat(np.arange(3), 4)
    a, b = rng.normal(3, 0.1, 12), rng.normal(1 + run, 0.2)
    model = hm.Model.parse(f"A = a\nB = b\nfit a {ANY}, b {ANY} per experiment\ngap = a - b")
    found = hm.fit(model, {"experiment": run, "time": [0, 1, 2, 3] * 3, "A": a, "B": b}).uncertainty
    parts = np.array([a.var(ddof=1) / 12, b.reshape(3, 4).var(axis=1, ddof=1).mean() / 4])
    dof = parts.sum() ** 2 / np.sum(parts**2 / [11, 9])
    expected = stats.t.interval(0.95, dof, a.mean() - b[4:8].mean(), parts.sum() ** 0.5)
    assert found.derived["gap[1]"].ci95 == approx(expected, rel=1e-5)


def alone(table):
    """k1 and its error from A, and then k2 and its error from B."""
    b = table.dropna()
    [k1], [[first]] = optimize.curve_fit(lambda t, k: np.exp(-k * t), table.time, table.A)

    def middle(t, k2):
        return k1 / (k2 - k1) * (np.exp(-k1 * t) - np.exp(-k2 * t))

    [k2], [[second]] = optimize.curve_fit(middle, b.time, b.B, [0.3])
    return k1, first**0.5, k2, second**0.5


@pytest.mark.filterwarnings("ignore:Covariance of the parameters")
@pytest.mark.parametrize("count", [4, 3, 1])
def test_few_noisy_values_beside_many_precise_ones(cases, count):
    table = pd.read_csv(cases / "few_values.csv")
    table.loc[table.B.dropna().index[count:], "B"] = np.nan
    k1, first, k2, second = alone(table)
    fit = hm.fit(CHAIN, table)
    found = fit.uncertainty.parameters
    assert fit.converged and not fit.lack_of_fit
    assert found["k1"].ci95 == approx(stats.t.interval(0.95, 39, k1, first), abs=0.02 * first)
    assert found["k2"].value == approx(k2, rel=1e-3)
    if count > 1:
        assert found["k2"].se == approx(second, rel=0.01)
        assert np.ptp(found["k2"].ci95) > 2 * stats.t.ppf(0.975, count - 1) * second
    else:
        assert found["k2"].se is None and fit.metrics["B"]["spread"] is None
        assert any("of B" in warning and "for k2" in warning for warning in fit.warnings)


@pytest.mark.parametrize("optimizer", [None, optax.adam(1e-2)])
def test_one_value_is_not_fitted_exactly_at_the_others_expense(optimizer):
    a = 1 + 0.05 * (-1.0) ** np.arange(6)
    model = hm.Model.parse("A = m\nB = m\nfit m = 1.05")
    fit = hm.fit(model, {"time": range(6), "A": a, "B": padded([1.1], 6)}, optimizer=optimizer)
    assert fit.parameters["m"] == approx(1, abs=0.05 * stats.sem(a))


def test_a_short_column_is_covered_as_often_as_claimed():
    model = hm.Model.parse("A = exp(-k * t)\nB = b * exp(-k * t)\nfit k = 0.5, b = 2")
    rng, t, hits = np.random.default_rng(0), np.arange(1, 21) / 4, []
    for _ in range(200):
        b = padded(rng.normal(2 * np.exp(-0.5 * t[:3]), 0.05), 20)
        data = {"time": t, "A": rng.normal(np.exp(-0.5 * t), 0.002), "B": b}
        lower, upper = hm.fit(model, data, starts=1).uncertainty.parameters["b"].ci95
        hits.append(lower < 2 < upper)
    assert 0.92 <= np.mean(hits) <= 0.98


@pytest.mark.parametrize("start", ["A(0) = 1", "A(0) = a\nfit a"])
def test_two_values_and_six_below_a_limit_give_no_interval(cases, start):
    fit = hm.fit(hm.Model.parse(f"A -> : k * A\n{start}\nfit k"), cases / "mostly_censored.csv")
    k = fit.uncertainty.parameters["k"]
    assert k.value == approx(-np.log(0.3), rel=1e-6)
    assert (k.se, k.ci95, fit.uncertainty.degrees_of_freedom) == (None, (None, None), 0)
    assert any("below a limit do not count" in warning for warning in fit.warnings)


@pytest.mark.parametrize("noise", ["", "\nnoise A = lognormal(s)\nfit s"])
def test_values_far_below_a_limit_add_nothing(noise):
    model = hm.Model.parse("A = a * exp(-k * t)\nfit a = 1, k = 0.5" + noise)
    time, values = [0, 1, 2, 3, *range(12, 20)], [1.01, 0.59, 0.38, 0.22]
    found = hm.fit(model, {"time": time, "A": [*values, *["<0.15"] * 8]}).uncertainty
    scale = np.log if noise else np.asarray
    best, covariance = optimize.curve_fit(
        lambda t, a, k: scale(a * np.exp(-k * t)), time[:4], scale(values), [1, 0.5]
    )
    assert found.degrees_of_freedom == approx(2, abs=1e-4)
    k, se = found.parameters["k"], covariance[1, 1] ** 0.5
    assert (k.value, k.se) == approx((best[1], se), rel=1e-4)
    assert np.ptp(np.log(k.ci95)) == approx(2 * stats.t.ppf(0.975, 2) * se / best[1], rel=1e-3)


def test_one_spare_value_that_fits_by_rounding_shows_no_noise():
    fit = hm.fit(DECAY, {"time": [0, 1, 2], "A": [1, 0.5, 0.25]})
    assert fit.parameters["k"] == approx(np.log(2))
    assert fit.uncertainty.parameters["k"].se is None


@pytest.mark.parametrize(
    ("runs", "each", "noise"), [(40, 2, "sigma"), (30, 3, "sigma"), (40, 2, "sigma * size")]
)
def test_a_deviation_lies_inside_its_interval_and_is_one_figure_everywhere(runs, each, noise):
    y = np.random.default_rng(0).normal(5, 0.1, (runs, each))
    model = hm.Model.parse(f"y = c\nfit c = 5 per experiment, sigma\nnoise y = normal({noise})")
    table = {"experiment": np.repeat(range(runs), each), "time": [*range(each)] * runs}
    fit = hm.fit(model, table | {"y": y.ravel(), "size": np.ones(y.size)}, starts=1)
    pooled, dof = y.var(axis=1, ddof=1).mean() ** 0.5, runs * (each - 1)
    sigma = fit.uncertainty.parameters["sigma"]
    assert [sigma.value, fit.parameters["sigma"], fit.metrics["y"]["spread"]] == approx(
        [pooled] * 3, rel=1e-4
    )
    ends = pooled * np.sqrt(dof / stats.chi2.ppf([0.975, 0.025], dof))
    assert sigma.ci95 == approx(ends, rel=1e-4)


@pytest.mark.parametrize(
    "values",
    [
        [0.0198, 0.1465, 0.2848, 0.4408, 0.9669],
        [-0.0032, 0.1242, 0.2004, 0.5011, 0.9539],
        [-0.0013, 0.0411, -0.0493, 0.0301, -0.0926],
    ],
)
def test_constants_of_unlike_units_are_not_added(values):
    text = "g -> A : ka * g\nA -> : CL / V * A\ng(0) = 100\nC = F * A / V\nfit ka, CL, V, F"
    found = hm.fit(hm.Model.parse(text), {"time": [0, 1, 2, 4, 8], "C": values}).uncertainty
    assert found.parameters["V"].identifiable is False
    assert [c.expression for c in found.combinations if {"+", "-"} & {*c.expression.split()}] == []


@pytest.mark.parametrize("term", ["c", "c * t", "c * exp(-t / 10)"])
def test_a_constant_on_its_bound_is_covered(term):
    model = hm.Model.parse(f"A = exp(-k * t) + {term}\nfit k = 0.5, c = 0")
    rng, t, hits = np.random.default_rng(0), np.arange(1.0, 9), []
    for _ in range(100):
        fit = hm.fit(model, {"time": t, "A": rng.normal(np.exp(-0.5 * t), 0.02)}, starts=1)
        lower, upper = fit.uncertainty.parameters["c"].ci95
        hits.append(lower == 0 and upper > 0)
    assert np.mean(hits) >= 0.92
