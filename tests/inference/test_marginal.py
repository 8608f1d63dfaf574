"""The likelihood with random effects integrated out, against dense formulas and quadrature."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, stats

import hybridmodels as hm
from hybridmodels.inference.blocks import Blocks
from hybridmodels.inference.problem import Problem
from hybridmodels.predictors.effects import EffectScale

TIMES = np.array([0.5, 1, 2, 4, 6.0])


def at(problem, variances, **values):
    x = problem.unknowns.start.copy()
    x[problem.population.places] = variances
    for name, value in values.items():
        x[problem.unknowns.index[name]] = value
    return x


def test_nested_crossed_and_correlated_effects_of_a_line_have_the_normal_likelihood():
    rng = np.random.default_rng(0)
    run = np.arange(12).repeat(5)
    batch, day, time = run // 3, run % 3, np.tile(TIMES, 12)
    y = rng.normal(1 + time, 1.0)
    model = hm.Model.parse(
        "y = a + b*t\nfit a = 1 in [-inf, inf], b = 0.9 in [-inf, inf]\n"
        "random a, b correlated\nrandom a per batch\nrandom b per day"
    )
    table = {"experiment": run, "time": time, "y": y, "batch": batch, "day": day}
    problem = Problem.build(model, hm.read_data(table))
    variances = {"a per batch": 0.5, "a": 0.3, "b per day": 0.0, "b": 0.1}
    in_order = [variances[term.name] for term in problem.population.terms]
    point = problem.evaluate(at(problem, [*in_order, 0.4], sigma_y=0.8))

    z = np.column_stack([np.ones(60), time])
    omega = np.array([[0.3, 0.4 * 0.3], [0.4 * 0.3, 0.1 + 0.4**2 * 0.3]])
    covariance = z @ omega @ z.T * (run[:, None] == run) + 0.5 * (batch[:, None] == batch)
    law = stats.multivariate_normal(1 + 0.9 * time, covariance + 0.8**2 * np.eye(60))
    assert point.log_likelihood == pytest.approx(law.logpdf(y), abs=1e-6)


LAWS = {
    "normal(s)": lambda mean: stats.norm(mean, 0.1),
    "normal(s * y)": lambda mean: stats.norm(mean, 0.1 * mean),
    "lognormal(s)": lambda mean: stats.lognorm(0.1, scale=mean),
    "laplace(s)": lambda mean: stats.laplace(mean, 0.1),
    "poisson": lambda mean: stats.poisson(mean),
    "negbinomial(s)": lambda mean: stats.nbinom(10, 10 / (10 + mean)),
}


@pytest.mark.parametrize(
    ("noise", "limit"), [*((noise, 0) for noise in LAWS), ("normal(s * y)", 8), ("lognormal(s)", 8)]
)
def test_every_noise_model_agrees_with_quadrature_and_has_its_gradient(noise, limit):
    rng, law = np.random.default_rng(1), LAWS[noise]

    def curve(effect):
        return 50 * np.exp(-0.3 * np.exp(effect) * TIMES)

    runs = [law(curve(0.3 * effect)).rvs(random_state=rng) for effect in rng.normal(size=6)]
    cells = [[f"<{limit}" if y < limit else y for y in run] for run in runs]
    text = f"y = 50*exp(-k*t)\nfit k = 0.3\nrandom k\nnoise y = {noise}"
    model = hm.Model.parse(text + "\nfit s = 0.1" * ("(" in noise))
    problem = Problem.build(model, hm.read_data([hm.Experiment(TIMES, {"y": y}) for y in cells]))
    point = problem.evaluate(at(problem, 0.09))
    assert (problem.observations.censored is not None) == bool(limit)

    effects, total = np.linspace(-1.5, 1.5, 12001), 0.0
    each = law(curve(effects[:, None]))
    for y in runs:
        density = each.logpmf(y) if hasattr(each.dist, "logpmf") else each.logpdf(y)
        terms = np.where(y < limit, each.logcdf(limit), density).sum(axis=1)
        total += np.log(
            integrate.trapezoid(np.exp(terms) * stats.norm.pdf(effects, 0, 0.3), effects)
        )
    # Fisher's information is further from the curvature under these two.
    assert point.log_likelihood == pytest.approx(
        total, abs={"laplace(s)": 1.0, "negbinomial(s)": 0.3}.get(noise, 0.1)
    )

    point = problem.evaluate(point.x)
    for i in range(problem.unknowns.shared_size):
        step = 1e-4 * point.x * (np.arange(len(point.x)) == i)
        up, down = (problem.evaluate(point.x + sign * step).value for sign in (1, -1))
        assert point.gradient[i] * step[i] == pytest.approx((up - down) / 2, abs=1e-6)


@given(st.lists(st.tuples(st.integers(0, 4), st.integers(0, 4)), min_size=1, max_size=12))
def test_blocks_give_the_covariance_of_the_whole(labels):
    groups = [np.unique(column, return_inverse=True)[1] for column in np.transpose(labels)]
    blocks = Blocks.of(groups, ["batch", "day"], np.array([0, 0]))
    whole = sum(v * (codes[:, None] == codes) for v, codes in zip((2.0, 3.0), groups))
    for i, unit in enumerate(np.eye(len(labels))):
        pulled = blocks.tiled(np.diag([2.0, 3.0])) @ blocks.gathered(unit[:, None, None])
        assert blocks.spread(pulled).ravel() == pytest.approx(whole[i])


@given(
    st.sampled_from([(0, np.inf), (0, 1), (-2, 3), (-np.inf, np.inf), (1e-3, 10)]), st.floats(-3, 3)
)
def test_an_effect_is_a_shift_on_its_scale(bounds, effect):
    scale, typical = EffectScale.of(bounds, None), np.array(0.3)
    value = scale.shifted(typical, effect)
    assert scale.forward(value) - scale.forward(typical) == pytest.approx(effect, abs=1e-9)
    slope = (scale.shifted(value, 1e-6) - scale.shifted(value, -1e-6)) / 2e-6
    assert scale.slope(value) == pytest.approx(slope, rel=1e-6)
