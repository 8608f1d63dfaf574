"""A fit applies the objective priors of a PEtab problem."""

import math

import numpy as np
import optax
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, stats

import hybridmodels as hm
from hybridmodels.inference.objective_priors import ObjectivePrior, PriorTerm, log_kernel, merged

STATELESS = {"species": {}, "reactions": (), "parameters": {"k1": 1}}
OBSERVABLES = "observableId|observableFormula|noiseFormula"
FORMAT_1 = (
    "parameterId|parameterScale|lowerBound|upperBound|nominalValue|estimate"
    "|objectivePriorType|objectivePriorParameters"
)
VALUES = [1.2, 0.7, 1.9, 1.4]
MEASURED = "observableId|simulationConditionId|time|measurement\n" + "\n".join(
    f"a|c0|{t}|{value}" for t, value in enumerate(VALUES)
)


def mode(log_density, start):
    options = {"xatol": 1e-9, "fatol": 1e-12, "maxiter": 10_000}
    return optimize.minimize(
        lambda x: -log_density(*x), start, method="Nelder-Mead", options=options
    )


def test_a_normal_prior_counts_as_one_more_measurement(petab, tmp_path):
    path = petab(
        STATELESS,
        parameters=f"{FORMAT_1}\nk1|lin|-9|9|0|1|normal|3;0.25",
        observables=f"{OBSERVABLES}\na|k1|0.5",
        measurements=MEASURED,
    )
    fit = hm.fit(path, starts=1, profile=True)
    value, se = (1.3 + 3) / 2, 32**-0.5  # the data and the prior each have the precision 16
    found, estimate = fit.to_dict(), fit.uncertainty.parameters["k1"]
    assert (estimate.value, estimate.se) == pytest.approx((value, se), rel=1e-5)
    assert estimate.ci95 == pytest.approx((value - 1.96 * se, value + 1.96 * se), rel=1e-3)
    assert fit.log_likelihood == pytest.approx(stats.norm.logpdf(VALUES, value, 0.5).sum())
    assert found["log_prior"] == pytest.approx(stats.norm.logpdf(value, 3, 0.25))
    assert found["log_posterior"] == pytest.approx(-fit.point.value)
    assert found["aic"] == pytest.approx(2 * 0.5 - 2 * fit.log_likelihood)
    assert "log prior" in str(fit) and "ignores the prior" not in str(fit)
    assert fit.bootstrap(200).resampled.estimates["k1"].se == pytest.approx(se, rel=0.15)

    fit.save(tmp_path / "fit.hmfit")
    again = hm.fit(hm.load(tmp_path / "fit.hmfit"), starts=1, optimizer=optax.adam(0.01))
    assert again.parameters["k1"] == pytest.approx(value, rel=1e-3)
    problem = hm.read_petab(path)
    assert hm.fit(problem.model, problem.data, starts=1).parameters["k1"] == pytest.approx(1.3)


def test_a_joint_fit_applies_the_priors_of_its_parts(petab):
    path = petab(
        STATELESS,
        parameters=f"{FORMAT_1}\nk1|lin|-9|9|0|1|normal|3;0.25",
        observables=f"{OBSERVABLES}\na|k1|0.5",
        measurements=MEASURED,
    )
    other = hm.Model.parse("b = q\nfit q\nnoise b = normal(1)"), {"time": [0, 1], "b": [1, 2]}
    fit = hm.fit([other, (path, None)], starts=1)
    assert fit.parameters == pytest.approx({"q": 1.5, "k1": (1.3 + 3) / 2}, rel=1e-5)


def test_a_shared_constant_has_one_prior():
    flat, one, other = (
        {"k": ObjectivePrior(family, (a, 9))}
        for family, a in (("uniform", 0), ("normal", 1), ("normal", 2))
    )
    assert merged([flat, one, None, one, flat]) == one
    with pytest.raises(ValueError, match="different priors for 'k'"):
        merged([one, other])


@pytest.mark.parametrize(
    ("cells", "log_prior"),
    [
        ("parameterScaleNormal|-0.5;0.2", lambda x: stats.norm.logpdf(np.log10(x), -0.5, 0.2)),
        ("parameterScaleLaplace|0.5;0.3", lambda x: stats.laplace.logpdf(np.log10(x), 0.5, 0.3)),
        ("logNormal|-0.5;0.4", lambda x: stats.lognorm.logpdf(x, 0.4, scale=math.exp(-0.5))),
        ("uniform|0.2;0.9", lambda x: stats.uniform.logpdf(x, 0.2, 0.7)),
    ],
)
def test_priors_of_format_1_are_densities_on_the_scale_that_they_name(petab, cells, log_prior):
    path = petab(
        STATELESS,
        parameters=f"{FORMAT_1}\nk1|log10|0.01|100|0.5|1|{cells}\nsd|log|0.01|100|1|1|normal|1;0.2",
        observables=f"{OBSERVABLES}\na|k1|sd",
        measurements=MEASURED,
    )

    def log_posterior(k1, sd):
        return (
            stats.norm.logpdf(VALUES, k1, sd).sum() + log_prior(k1) + stats.norm.logpdf(sd, 1, 0.2)
        )

    fit, best = hm.fit(path, starts=1), mode(log_posterior, [0.5, 1])
    assert fit.converged and [*fit.parameters.values()] == pytest.approx(best.x, rel=2e-3)
    assert fit.log_likelihood + fit.log_prior == pytest.approx(-best.fun, abs=1e-4)


def test_priors_of_format_2_are_truncated_and_alone_decide_what_nothing_measures(petab):
    laws = {
        "cauchy|3;5": stats.cauchy(3, 5),
        "chisquare|4": stats.chi2(4),
        "exponential|3": stats.expon(scale=3),
        "gamma|3;2": stats.gamma(3, scale=2),
        "rayleigh|3": stats.rayleigh(scale=3),
        "laplace|2;1": stats.laplace(2, 1),
        "log-laplace|1;0.5": stats.loglaplace(2, scale=math.e),
        "log-normal|1;0.5": stats.lognorm(0.5, scale=math.e),
        "log-uniform|1.5;20": stats.loguniform(1.5, 20),
    }
    modes = [3, 2, 1, 4, 3, 2, math.e, math.exp(0.75), 1.5]
    rows = [f"p{i}|1|8|5|true|{cells}" for i, cells in enumerate(laws)]
    header = (
        "parameterId|lowerBound|upperBound|nominalValue|estimate|priorDistribution|priorParameters"
    )
    path = petab(
        STATELESS,
        version=2,
        parameters="\n".join([header, "k1|0|4|1|true|-|-", *rows]),
        observables=f"{OBSERVABLES}\na|k1|1",
    )
    expected = sum(law.logpdf(5) - math.log(law.cdf(8) - law.cdf(1)) for law in laws.values())
    assert hm.fit(path, steps=0).log_prior == pytest.approx(expected - math.log(4))
    fit = hm.fit(path, starts=1)
    assert fit.converged and [*fit.parameters.values()] == pytest.approx([0.7, *modes], rel=5e-3)


FAMILIES = ["normal", "lognormal", "laplace", "loglaplace", "cauchy", "gamma", "loguniform"]


@given(st.sampled_from([*FAMILIES, "exponential", "rayleigh"]), st.floats(0.6, 2.9), st.booleans())
def test_the_term_is_the_density_with_its_own_slope(family, x, of_logarithm):
    args = (0.5, 3.0) if family in FAMILIES else (0.5,)
    prior = ObjectivePrior(family, args, of_logarithm and family.startswith("log"), 0.3)
    term, at = PriorTerm.of({"p": prior}, {"p": 0}), np.array([x])
    assert term.value(at) == pytest.approx(-prior.log_density(x), abs=1.1e-3)
    ends, law = np.array([x, 1.0]), prior.law()
    kernel = log_kernel(family, ends, args[0], args[-1], np)
    assert np.diff(kernel) == pytest.approx(np.diff(law.logpdf(ends)), abs=1e-9)
    slope = (term.value(at + 1e-7) - term.value(at - 1e-7)) / 2e-7
    assert term.derivatives(at)[0] == pytest.approx([slope], abs=1e-5)
