"""The one objective: its transforms, its block matrix, and its NumPy and JAX forms."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from scipy import stats

import hybridmodels as hm
from hybridmodels.inference.arrowhead import Arrowhead
from hybridmodels.inference.posterior import LogPosterior
from hybridmodels.inference.problem import Problem
from hybridmodels.inference.traced import TracedObjective, arrays_of
from hybridmodels.inference.transforms import ParameterSpace
from hybridmodels.uncertainty.mcmc.default_priors import stated_priors

SEEDS = st.integers(0, 10_000)
INF = np.inf
SPACE = ParameterSpace(
    lower=np.array([-INF, 0, 0, -INF, 1, 1e-3]),
    upper=np.array([INF, INF, INF, 4, 3, 1e3]),
    free=np.ones(6, bool),
    log=np.array([False, True, False, False, False, True]),
    scale=np.full(6, 2.0),
)
INSIDE = np.full(6, 2.0)


@pytest.mark.parametrize("transform", [SPACE.around(INSIDE), SPACE.unconstrained(INSIDE)])
@given(SEEDS)
def test_a_transform_has_its_inverse_and_its_derivative(transform, seed):
    u, h = np.random.default_rng(seed).uniform(-4, 4, 6), 1e-5
    assert transform.inverse(transform(u)) == approx(u, abs=1e-9)
    by_differences = (transform(u + h) - transform(u - h)) / (2 * h)
    assert transform.scale * np.exp(transform.log_derivative(u)) == approx(by_differences, rel=1e-6)
    assert np.asarray(transform(u, jnp)) == approx(transform(u))


@given(SEEDS)
def test_steps_stay_within_the_bounds_and_reach_them(seed):
    u, steps = np.random.default_rng(seed).normal(0, 20, 6), SPACE.around(INSIDE)
    for x in (SPACE.move(steps, u), SPACE.unconstrained(INSIDE)(u)):
        assert ((SPACE.lower <= x) & (x <= SPACE.upper)).all()
    assert (SPACE.move(steps, 0 * u) == INSIDE).all()
    assert list(SPACE.move(steps, np.full(6, -50.0))[[1, 2, 4, 5]]) == [0, 0, 1, 1e-3]


@given(SEEDS, st.integers(1, 4), st.integers(1, 3), st.integers(1, 4))
def test_an_arrowhead_matrix_solves_as_the_dense_one(seed, shared, local, experiments):
    rng, size = np.random.default_rng(seed), shared + local * experiments
    dense, places = np.eye(size), shared + np.arange(size - shared).reshape(experiments, local)
    for own in places:
        index = np.append(np.arange(shared), own)
        rows = rng.normal(size=(5, len(index)))
        dense[np.ix_(index, index)] += rows.T @ rows
    blocks = np.array([dense[np.ix_(own, own)] for own in places])
    matrix, x = Arrowhead(dense[:shared, :shared], dense[places, :shared], blocks), rng.random(size)
    assert matrix.times(x) == approx(dense @ x)
    assert matrix.inverse()(x) == approx(np.linalg.solve(dense, x))
    complement, _ = matrix.schur_complement(np.linalg.cholesky(np.linalg.inv(blocks)))
    assert np.linalg.inv(complement) == approx(np.linalg.inv(dense)[:shared, :shared])


TEXT = """
A = a * exp(-k * t)
B = A + r
C = 20 * A
D = A + 1
learn r(t) in [0, 2]
fit k = 0.5, s = 0.1, d = 0.2, e = 0.3, a = 2 per experiment
noise A = normal(e)
noise B = normal(s * B)
noise C = poisson
noise D = lognormal(d)
prior k = lognormal(0, 1)
prior a = normal(2, 3)
prior s = exponential(2)
prior d = gamma(2, 5)
prior e = uniform(0, 3)
"""
TIME, RUN = np.tile(np.arange(4.0), 2), np.repeat([0, 1], 4)
A = np.array([2.1, 1.0, 0.6, 0.5, 1.2, 0.7, 0.5, 0.5])
BELOW = A == 0.5


@pytest.fixture(scope="module")
def problem():
    """Every kind of term and of noise, with nothing profiled out."""
    table = {"experiment": RUN, "time": TIME, "B": A + 1, "C": np.round(20 * A), "D": A + 1.1}
    table["A"] = [f"<{a}" if below else a for a, below in zip(A, BELOW)]
    problem = Problem.build(hm.Model.parse(TEXT), hm.read_data(table)).with_penalty(3.0)
    return problem.holding(problem.unknowns.noise_sds)


def near_the_start(problem, seed):
    rng = np.random.default_rng(seed)
    return problem.unknowns.start * rng.uniform(0.8, 1.2, len(problem.unknowns))


def test_the_objective_is_the_sum_of_its_terms(problem):
    x, index = near_the_start(problem, 0), problem.unknowns.index
    k, s, d, e = (x[index[name]] for name in "ksde")
    a = x[problem.unknowns.places["a"]][RUN] * np.exp(-k * TIME)
    b = a + np.asarray(problem.model_at(x).predictors["r"]({"t": TIME}))
    data = np.where(BELOW, stats.norm.logcdf(A, a, e), stats.norm.logpdf(A, a, e)).sum()
    data += stats.norm.logpdf(A + 1, b, s * b).sum()
    data += stats.poisson.logpmf(np.round(20 * A), 20 * a).sum()
    data += stats.lognorm.logpdf(A + 1.1, d, scale=a + 1).sum()
    shift = (x - problem.unknowns.start)[problem.unknowns.network]
    shift /= problem.model.predictors["r"].inner.prior.sd
    point = problem.evaluate(x)
    assert (point.log_likelihood, point.value) == approx((data, 1.5 * shift @ shift - data))


def test_every_method_sees_the_same_objective(problem):
    """Levenberg-Marquardt sees `evaluate`; Optax and NUTS see the traced forms."""
    transform = problem.space.unconstrained(problem.unknowns.start)
    posterior = LogPosterior(problem, stated_priors(problem), transform)
    objective, arrays = TracedObjective(problem, reverse=True), arrays_of(problem)

    @jax.jit
    def traced(u):
        alone = jax.value_and_grad(lambda x: objective(x, arrays)[0])(transform(u, jnp))
        with_priors = jax.value_and_grad(posterior.traced, has_aux=True)
        (value, _), gradient = with_priors(u, posterior.arrays, objective, arrays)
        return alone, (value, gradient)

    for seed in range(5):
        u = transform.inverse(near_the_start(problem, seed))
        points = problem.evaluate(transform(u)), posterior.evaluate(u)
        for (value, gradient), point in zip(traced(u), points):
            assert float(value) == approx(point.value)
            assert np.asarray(gradient) == approx(point.gradient, rel=1e-5, abs=1e-6)
