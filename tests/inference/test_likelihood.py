import jax.numpy as jnp
import numpy as np
import optax
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from scipy import optimize, stats

import hybridmodels as hm
from hybridmodels.equations import NOISE
from hybridmodels.inference.likelihood import FAMILIES, SMOOTH_STAND_INS
from hybridmodels.inference.traced import TracedObjective, arrays_of

LAWS = {
    "normal": lambda m, s: stats.norm(m, s),
    "lognormal": lambda m, s: stats.lognorm(s, scale=m),
    "laplace": lambda m, s: stats.laplace(m, s),
    "loglaplace": lambda m, s: stats.loglaplace(1 / s, scale=m),
    "poisson": lambda m, s: stats.poisson(m),
    "negbinomial": lambda m, s: stats.nbinom(1 / s, 1 / (1 + s * m)),
}


def log_likelihood(family, y, mean, sigma, below=False):
    law = LAWS[family](mean, sigma)
    exact = law.logpmf(y) if family in ("poisson", "negbinomial") else law.logpdf(y)
    return np.where(below, law.logcdf(y), exact)


def test_every_family_of_the_language_has_a_likelihood_and_an_oracle():
    assert FAMILIES.keys() - SMOOTH_STAND_INS.values() == NOISE.keys() == LAWS.keys()


@pytest.mark.parametrize("family", LAWS)
def test_draws_follow_the_law(family):
    law, same = LAWS[family](6.0, 0.4), np.ones(20_000)
    draws = FAMILIES[family].draw(6 * same, 0.4 * same, np.random.default_rng(0))
    limits = law.ppf([0.1, 0.5, 0.9])
    assert (draws[:, None] <= limits).mean(axis=0) == approx(law.cdf(limits), abs=0.012)


@pytest.mark.parametrize("family", LAWS)
@given(st.integers(1, 12), st.floats(0.5, 12), st.floats(0.5, 3), st.booleans())
def test_values_match_scipy_and_derivatives_match_differences(family, y, mean, sigma, below):
    below = np.array([below and family not in ("poisson", "negbinomial")])

    def value(m, s):
        return FAMILIES[family].negative_log_likelihood(
            np.array([float(y)]), np.array([m]), np.array([s]), below
        )[0]

    rounding = 1.1e-3 if family.endswith("laplace") else 1e-9
    assert -value(mean, sigma) == approx(
        log_likelihood(family, y, mean, sigma, below)[0], abs=rounding
    )
    found, h = (
        FAMILIES[family].derivatives(*(np.array([float(v)]) for v in (y, mean, sigma)), below),
        1e-6,
    )
    by_mean = (value(mean + h, sigma) - value(mean - h, sigma)) / (2 * h)
    by_sigma = (value(mean, sigma + h) - value(mean, sigma - h)) / (2 * h)
    assert (found.by_mean[0], found.by_sigma[0]) == approx((by_mean, by_sigma), abs=1e-5)


@pytest.mark.parametrize(
    ("family", "sigma", "limit"),
    [
        ("normal", "s", 8),
        ("normal", "s * A", 0),
        ("lognormal", "s", 8),
        ("laplace", "s", 0),
        ("negbinomial", "s", 0),
        ("poisson", "", 0),
    ],
)
def test_a_fit_finds_the_maximum_that_scipy_finds(family, sigma, limit):
    t = np.linspace(0.2, 6, 40)

    def parts(a, k, s=0.0):
        mean = a * np.exp(-k * t)
        return mean, s * mean if "A" in sigma else s

    s = 3.0 if sigma == "s" and family in ("normal", "laplace") else 0.2
    y = LAWS[family](*parts(100, 0.5, s)).rvs(random_state=np.random.default_rng(1)).astype(float)
    below, y = y < limit if limit else np.zeros(40, bool), np.maximum(y, limit or -np.inf)
    best = optimize.minimize(
        lambda z: -log_likelihood(family, y, *parts(*np.exp(z)), below).sum(),
        np.log([100, 0.5, s][: 2 + bool(sigma)]),
        method="Nelder-Mead",
        options={"xatol": 1e-9, "fatol": 1e-11},
    )
    noise = f"{family}({sigma})\nfit s" if sigma else family
    model = hm.Model.parse(f"A = a * exp(-k * t)\nfit a, k\nnoise A = {noise}")
    fit = hm.fit(model, {"time": t, "A": [f"<{v}" if b else v for v, b in zip(y, below)]})
    tolerance = 2e-3 if family == "laplace" else 2e-5
    assert fit.converged
    assert list(fit.parameters.values()) == approx(np.exp(best.x), rel=tolerance)
    assert fit.log_likelihood == approx(-best.fun, abs=10 * tolerance)


def test_each_column_gets_its_own_deviation():
    rng, t = np.random.default_rng(0), np.linspace(0, 1, 400)
    a, b = 1 + rng.normal(0, 0.01, 400), 50 + rng.normal(0, 5, 400)
    c = np.full(400, np.nan)
    c[:3] = 699.0, 700.0, 704.0
    model = hm.Model.parse("A = a\nB = b\nC = c\nfit a, b, c")
    sigmas = {
        n: m["spread"] for n, m in hm.fit(model, {"t": t, "A": a, "B": b, "C": c}).metrics.items()
    }
    assert (sigmas["A"], sigmas["B"]) == approx((a.std(), b.std()), rel=0.01)
    assert sigmas["C"] == approx(c[:3].std())


def test_stated_errors_weigh_their_rows():
    model = hm.Model.parse("A = a\nfit a\nnoise A = normal(sd)")
    data = {"time": [1, 1, 2], "A": [1.0, 2.0, 4.0], "sd": [1.0, 0.5, 2.0]}
    assert hm.fit(model, data).parameters["a"] == approx((1 + 8 + 1) / 5.25)
    with pytest.raises(hm.DataError, match="'sd' is empty"):
        hm.fit(model, data | {"sd": [1.0, None, 2.0]})


@pytest.mark.parametrize(
    ("family", "ranges"),
    [
        ("normal", [(0.5, 1), (0.05, 0.1)]),
        ("normal", [(0.001, 0.01), (0.001, 0.02)]),
        ("lognormal", [(0.01, 0.1), (2, 3)]),
    ],
)
def test_every_method_keeps_deviations_within_their_bounds(family, ranges):
    t = np.linspace(0.2, 4, 12)
    a, b = np.exp(-0.5 * t), np.exp(-0.8 * t)
    model = hm.Model.parse(
        f"A = exp(-k * t)\nB = exp(-k * t)\nnoise A = {family}(sa)\nnoise B = {family}(sb)\n"
        f"fit k = 0.6, sa in {list(ranges[0])}, sb in {list(ranges[1])}"
    )

    def loss(x):
        pairs = zip((a, b), x[1:])
        return -sum(log_likelihood(family, y, np.exp(-x[0] * t), s).sum() for y, s in pairs)

    best = optimize.differential_evolution(loss, [(0.4, 0.9), *ranges], seed=0, popsize=4, tol=1e-6)
    for optimizer in (None, optax.adam(1e-2)):
        fit = hm.fit(model, {"time": t, "A": a, "B": b}, optimizer=optimizer)
        assert list(fit.parameters.values()) == approx(best.x, rel=1e-3)
        assert fit.log_likelihood == approx(-best.fun, abs=1e-3)


@pytest.mark.parametrize("profiled", [False, True])
def test_the_compiled_likelihood_is_the_same_one(profiled):
    """That of Optax and of the sampler, with exact values, a bound and a spread that varies."""
    text = "A = 1 - exp(-k * t)\nB = k * t\nfit k, sa in [0.2, 1], cv\n"
    model = hm.Model.parse(text + "noise A = normal(sa)\nnoise B = normal(cv * B)")
    t, a, b = np.arange(4.0), np.array([0, 0.4, 0.6, 0.8]), np.array([0, 0.6, 0.9, 1.6])
    fit = hm.fit(model, {"time": t, "A": a, "B": b})
    k, sa, cv = fit.x[[fit.problem.unknowns.index[name] for name in ("k", "sa", "cv")]]
    expected = stats.norm.logpdf(a, 1 - np.exp(-k * t), sa)[1:].sum()
    expected += stats.norm.logpdf(b[1:], k * t[1:], cv * k * t[1:]).sum()
    objective = TracedObjective(fit.problem, profiled=profiled)
    value, _ = objective(jnp.asarray(fit.x), arrays_of(fit.problem))
    assert [-float(value), fit.log_likelihood] == approx([expected, expected])
