import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import hybridmodels as hm
from hybridmodels.solvers.fixed_step import brownian

PATHS = 20_000
BOTH = hm.Model.parse("""
    x' = theta * (2 - x)
    diffusion x = 0.5
    g' = 0.3 * g
    diffusion g = 0.4 * g
    g(0) = 1
    fit theta = 1.5
""")


def paths(model, data=None, count=PATHS, dt=0.002, **options):
    found = hm.simulate(model, data, calculus="sde", dt=dt, paths=count, **options)
    return {name: x.reshape(count, -1) for name, x in found.columns.items()}


def assert_mean(values, expected):
    """Within four standard errors, and the bias of the step."""
    error = 4 * values.std(axis=0) / np.sqrt(len(values)) + 0.003 * np.abs(expected)
    assert np.all(np.abs(values.mean(axis=0) - expected) <= error)


def assert_moments(values, mean, variance):
    assert_mean(values, mean)
    assert_mean((values - mean) ** 2, variance)


def test_ornstein_uhlenbeck_and_geometric_brownian_moments():
    t = np.array([2, 0.3337, 1])  # in any order, and off the steps
    found = paths(BOTH, times=t)
    x, g = found["x"], found["g"]
    mean, variance = 2 * (1 - np.exp(-1.5 * t)), 0.25 / 3 * (1 - np.exp(-3 * t))
    assert_moments(x, mean, variance)
    assert_mean((x - mean)[:, 0] * (x - mean)[:, 2], variance[2] * np.exp(-1.5))
    assert_moments(g, np.exp(0.3 * t), np.exp(0.6 * t) * np.expm1(0.16 * t))
    assert_moments(np.log(g), (0.3 - 0.08) * t, 0.16 * t)  # Ito's drift, not Stratonovich's
    assert_mean((x - mean) * g, 0 * t)


def test_a_path_depends_on_its_seed_and_number_alone():
    many, few = (paths(BOTH, count=n, times=[0.1, 0.2, 0.3], seed=3)["x"] for n in (700, 300))
    other = paths(BOTH, count=300, times=[0.1, 0.2, 0.3], seed=4)["x"]
    assert np.array_equal(many[:300], few)
    assert len(np.unique(np.concatenate([many, other]))) == 3000


def test_langevin_noise_has_the_moments_of_the_master_equation():
    """Each of 2 * 500 molecules turns by itself, so their count is binomial."""
    model = hm.Model.parse("A -> 2 B : 0.7 * A\nA(0) = 2")
    found, p = paths(model, times=[1], system_size=500), np.exp(-0.7)
    assert_moments(found["A"], 2 * p, 2 * p * (1 - p) / 500)
    assert np.allclose(2 * found["A"] + found["B"], 4)
    assert paths(model, count=300, times=[30], system_size=5)["A"].min() > -0.1


def test_doses_and_inputs_in_several_experiments():
    model = hm.Model.parse("x' = u\ndiffusion x = s\nhold u\nadd dose to x")
    runs = [
        hm.Experiment([0, 0.55, 1], {"u": [1, 3, 3], "s": [s] * 3, "dose": [np.nan, 10, np.nan]})
        for s in (1, 2)
    ]
    x = paths(model, runs, dt=0.1)["x"]
    assert_moments(x, [0, 0.55, 11.9] * 2, [0, 0.55, 1, 0, 2.2, 4])
    assert_mean((x[:, 2] - 11.9) * (x[:, 5] - 11.9), 0)


def test_a_python_model_with_shared_noise():
    def simulate_fn(predictors, ts, covariates, y0, solver):
        noise = jnp.array([[1.0, 0.0], [covariates["rho"], 0.8]])
        return solver.solve(lambda t, y, _: 0 * y, ts, y0, diffusion=lambda t, y, _: noise)

    found = paths(hm.Model({}, simulate_fn, ("a", "b")), dt=0.5, times=[1], set={"rho": 0.6})
    assert_moments(found["b"], 0, 1)
    assert_mean(found["a"] * found["b"], 0.6)


def test_paths_are_differentiable():
    """For geometric Brownian motion, d E[g(1)^2] / ds = 2 s exp(s^2)."""

    def square(s, seed):
        solver = hm.Solver(calculus="sde", dt=0.01, seed=seed)
        return solver.solve(lambda t, y, _: 0 * y, jnp.ones(1), 1.0, lambda t, y, _: s * y)[0] ** 2

    slopes = jax.jit(jax.vmap(jax.grad(square), (None, 0)))(0.4, np.arange(PATHS))
    assert_mean(np.asarray(slopes), 0.8 * np.exp(0.16))


def test_the_generator():
    state, expected = 1234567, []
    for _ in range(3):  # SplitMix64 as it is usually written
        z = state = (state + 0x9E3779B97F4A7C15) % 2**64
        z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        z = (z ^ z >> 27) * 0x94D049BB133111EB % 2**64
        expected.append(z ^ z >> 31)
    assert jax.jit(brownian.output)(1234567, np.arange(3)).tolist() == expected

    m = np.unique(np.geomspace(1, 2**31, 100_000).astype(np.uint64) - 1)
    for sign in (0, 1):
        found = jax.jit(brownian.normal)((m + np.uint64(sign << 31)) << np.uint64(32))
        assert np.abs(found - (-1) ** sign * stats.norm.isf((m + 0.5) / 2**32)).max() < 1e-5


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("A -> B : A", {}, "no noise.*diffusion A.*system_size"),
        ("x' = -x", {"system_size": 9}, "has none"),
        ("A <-> B : A - B", {"system_size": 9}, "'A <-> B : A - B' has a net rate"),
        ("A -> B : 2 * v\nv = (A - B) / (1 + A)", {"system_size": 9}, "net rate"),
        ("A -> B : A", {"system_size": 9, "paths": 10**9}, "fewer paths or times"),
        ("A -> B : A", {"system_size": 9, "paths": 10**6, "dt": 1e-7}, "raise dt"),
        ("A -> B : A", {"system_size": 9, "paths": 0}, "whole number"),
    ],
)
def test_what_has_no_meaning_is_refused(text, options, message):
    with pytest.raises(ValueError, match=message):
        hm.simulate(hm.Model.parse(text), times=[1], calculus="sde", **{"dt": 0.1} | options)


def test_a_fit_is_refused():
    data = [hm.Experiment([1, 2], {"x": [1, 2]})]
    for options in ({"calculus": "sde"}, {"solver": hm.Solver(calculus="sde", dt=0.1)}):
        with pytest.raises(ValueError, match="Fit under 'ode' or 'discrete'"):
            hm.fit(BOTH, data, **options)


def test_a_failed_path_fails_the_simulation():
    with pytest.raises(hm.SolveError, match="smaller dt"):
        paths(BOTH, count=300, times=[1, 2, 3], set={"theta": 1e4})
