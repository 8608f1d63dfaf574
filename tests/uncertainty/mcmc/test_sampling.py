import json
from dataclasses import replace

import blackjax
import diffrax
import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import stats

import hybridmodels as hm
from hybridmodels.uncertainty.mcmc.diagnostics import marginal


def sample(text, **columns):
    return hm.sample(hm.Model.parse(text), pd.DataFrame(columns))


def assert_matches(found, mean, sd):
    """Within four Monte Carlo errors."""
    assert found.mean == approx(mean, abs=4 * sd / np.sqrt(found.ess_bulk))
    assert found.sd == approx(sd, rel=0.12)


def moments(grid, log_density):
    weights = np.exp(log_density - log_density.max())
    mean = np.average(grid, weights=weights)
    return mean, np.sqrt(np.average((grid - mean) ** 2, weights=weights))


@pytest.fixture(scope="module")
def priors():
    """The one measurement, at time 0, says nothing."""
    return sample(
        """y = 1 + t * (u + n + cut + l + e + g + b + below + free)
        noise y = normal(1)
        fit u, n in [-inf, inf], cut, l, e, g, b, below in [-inf, 1], free = 2
        prior u = uniform(0.1, 10)
        prior n = normal(-3, 2)
        prior cut, below = normal(0.5, 1)
        prior l = lognormal(1, 0.3)
        prior e = exponential(4)
        prior g = gamma(3, 2)
        prior b = beta(2, 5)""",
        time=[0.0], y=[1.0],
    )  # fmt: skip


@pytest.mark.parametrize(
    ("name", "truth"),
    [
        ("u", stats.uniform(0.1, 9.9)),
        ("n", stats.norm(-3, 2)),
        ("cut", stats.truncnorm(-0.5, np.inf, 0.5)),
        ("below", stats.truncnorm(-np.inf, 0.5, 0.5)),
        ("l", stats.lognorm(0.3, scale=np.e)),
        ("e", stats.expon(scale=0.25)),
        ("g", stats.gamma(3, scale=0.5)),
        ("b", stats.beta(2, 5)),
    ],
)
def test_without_information_the_posterior_is_the_prior(priors, name, truth):
    assert_matches(priors.summary[name], truth.mean(), truth.std())
    assert np.mean(priors[name] < truth.ppf(0.091)) == approx(0.091, abs=0.025)


def test_a_default_prior_is_stated_and_is_the_one_used(priors):
    assert priors.to_dict()["priors"]["free"] == {"prior": "lognormal(log(2), 3)", "default": True}
    assert_matches(marginal(np.log(priors["free"])), np.log(2), 3)
    assert any("do not identify free" in warning for warning in priors.warnings)


def test_a_fit_ignores_priors(fit):
    text = "y = c\nfit c\nprior c = lognormal(0, 0.1)\nnoise y = normal(1)"
    assert fit(text, time=[0], y=[3.0]).parameters["c"] == approx(3)


@pytest.mark.parametrize(("name", "source"), [("lynx_hare", "published"), ("flu_1978", "checked")])
def test_reference_posteriors(reference, name, source):
    folder = reference / "data" / name
    known = json.loads((folder / "reference.json").read_text())[source]["posterior"]
    for seed in range(3):
        found = hm.sample(folder / "mechanism.model", folder / "data.csv", seed=seed)
        # The SIR model misses the tail of the outbreak, and the posterior says so.
        assert found.converged and len(found.warnings) == len(found.missed) == (name == "flu_1978")
        for key, each in found.summary.items():
            assert each.mean == approx(known[key]["mean"], abs=0.15 * known[key]["sd"])
            assert each.sd == approx(known[key]["sd"], rel=0.15)


def test_blank_cells_in_any_order_under_both_kinds_of_noise():
    text = "Z -> B : k * Z\nZ(0) = 1\nfit k\nnoise Z = normal(0.02)\nnoise B = lognormal(0.03)"
    found = sample(text, B=[0.864665, None, 0.632121], t=[4, 1, 2], Z=[None, 0.606531, 0.367879])
    k = np.linspace(0.3, 0.7, 2001)
    z = stats.norm.logpdf([[0.606531], [0.367879]], np.exp(-np.outer([1, 2], k)), 0.02)
    b = stats.norm.logpdf(
        np.log([[0.864665], [0.632121]]), np.log(1 - np.exp(-np.outer([4, 2], k))), 0.03
    )
    assert_matches(
        found.summary["k"], *moments(k, (z + b).sum(0) + stats.lognorm.logpdf(k, 3, scale=0.5))
    )
    assert found.divergences == 0


def test_proposals_that_blow_up_are_rejected_and_the_chain_goes_on():
    time, measured = np.array([[0.5], [1], [1.5]]), np.array([[4 / 3], [2], [4]])
    text = "A' = k * A^2\nA(0) = 1\nfit k = 1\nprior k = uniform(0, 2)\nnoise A = normal(3)"
    found = sample(text, time=time[:, 0], A=measured[:, 0])
    k = np.linspace(0, 0.666, 2001)
    assert found["k"].max() < 2 / 3 and found.divergences > 0
    assert_matches(
        found.summary["k"], *moments(k, stats.norm.logpdf(measured, 1 / (1 - k * time), 3).sum(0))
    )


def test_a_prior_may_pool_the_constants_of_experiments():
    y = np.array([1.0, 2.0, 4.0, 5.0])
    found = sample(
        "y = a\nfit a = 0 in [-inf, inf] per experiment, mu = 0 in [-inf, inf]\n"
        "prior a = normal(mu, 2)\nprior mu = normal(0, 10)\nnoise y = normal(1)",
        experiment=list("pqrs"), time=0.0, y=y,
    )  # fmt: skip
    variance = 1 / (4 / 5 + 1 / 100)
    mean = variance * y.sum() / 5
    assert_matches(found.summary["mu"], mean, np.sqrt(variance))
    assert_matches(found.summary["a[s]"], 0.8 * 5 + 0.2 * mean, np.sqrt(0.8 + 0.04 * variance))


def test_a_rival_mode_is_reported_with_its_share():
    text = "y = c^2\nfit c in [-5, 5]\nprior c = normal(0.25, 1)\nnoise y = normal(0.05)"
    found = sample(text, time=[0.0], y=[4.0])
    assert found.summary["c"].mean == approx(2, abs=0.01)
    assert [mode["share"] for mode in found.to_dict()["modes"]] == approx([0.731, 0.269], abs=0.01)
    assert any("rival mode" in warning and "c = -2" in warning for warning in found.warnings)


def test_a_model_that_calls_diffrax_itself():
    def simulate_fn(p, ts, covariates, y0, solver):
        term = diffrax.ODETerm(lambda t, y, k: -k * y)
        saveat = diffrax.SaveAt(ts=ts)
        return diffrax.diffeqsolve(term, diffrax.Euler(), 0, 1, 0.5, y0, p["k"](), saveat=saveat).ys

    constants, prior = {"k": hm.Parameter(0.5, (0, 1))}, {"k": "uniform(0, 1)"}
    model = hm.Model(constants, simulate_fn, ("A",), (1.0,), noise=0.02, priors=prior)
    found = hm.sample(model, pd.DataFrame({"time": [1.0], "A": [0.6]}), chains=1, warmup=100)
    k = np.linspace(0, 1, 2001)
    assert_matches(found.summary["k"], *moments(k, stats.norm.logpdf(0.6, (1 - k / 2) ** 2, 0.02)))


def test_chains_that_disagree_are_not_converged(priors):
    apart = replace(priors, x=priors.x + np.arange(4)[:, None, None])
    assert not apart.converged and "disagree" in apart.warnings[0]


@pytest.mark.parametrize(("memory", "offset"), [(0.0, 0.0), (0.8, 0.0), (0.5, 0.5)])
def test_diagnostics_agree_with_blackjax(memory, offset):
    x = np.random.default_rng(0).normal(size=(4, 1000))
    for i in range(1, 1000):
        x[:, i] += memory * x[:, i - 1]
    x[0] += offset
    found = marginal(x)
    assert found.rhat == approx(float(blackjax.rhat(x)), abs=1e-3)
    assert found.ess_bulk == approx(float(blackjax.ess_bulk(x)), rel=0.05)
    assert found.ess_tail == approx(float(blackjax.ess_tail(x)), rel=0.05)


def test_the_draws_convert_to_arviz(priors):
    converted = priors.to_arviz()
    assert converted.posterior["u"].dims == ("chain", "draw")
    assert (converted.posterior["u"].to_numpy() == priors["u"]).all()
    assert (converted.sample_stats["diverging"].to_numpy() == priors.divergent).all()


@pytest.mark.parametrize(
    ("lines", "options", "message"),
    [
        ("fit c", {"draws": 3}, "draws must be"),
        ("fit c", {"draws": 10**9}, "memory"),
        ("fit c", {"target_accept": 1}, "between 0 and 1"),
        ("fit c\nprior c = uniform(-2, -1)", {}, "outside its range"),
        ("fit c, m\nprior c = normal(m, 1)", {}, "prior of its own"),
        ("fit c, m\nprior c = gamma(m, 1)", {}, "only a normal"),
        ("c = t\nnoise y = normal(1)", {}, "nothing to sample"),
    ],
)
def test_refusals(lines, options, message):
    with pytest.raises(ValueError, match=message):
        hm.sample(hm.Model.parse(f"y = c\n{lines}"), pd.DataFrame({"t": [0], "y": [1]}), **options)
