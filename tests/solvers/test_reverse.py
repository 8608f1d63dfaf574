"""Derivatives taken backwards through the solver, against closed forms."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.integrate import solve_ivp

import hybridmodels as hm
from hybridmodels.inference.problem import Problem
from hybridmodels.inference.traced import TracedObjective, arrays_of
from hybridmodels.runtime import devices
from hybridmodels.solvers.status import Variant

TIMES = np.array([1.0, 3.0, 6.0])  # many steps apart


@pytest.mark.parametrize(
    ("variant", "side_by_side"), [(Variant.FAST, True), (Variant.STIFF, False)]
)
def test_the_gradient_that_optax_gets_is_exact(variant, side_by_side, monkeypatch):
    monkeypatch.setattr(devices, "side_by_side", lambda: side_by_side)
    t, a, measured = np.tile(TIMES, 2), np.repeat([2.0, 5.0], 3), np.linspace(1, 0.1, 6)
    model = hm.Model.parse("A' = -k * A\nA(0) = a\nfit k = 0.4\nnoise A = normal(0.1)")
    problem = Problem.build(model, hm.read_data({"experiment": a, "t": t, "a": a, "A": measured}))
    traced, mean = TracedObjective(problem, variant, reverse=True), a * np.exp(-0.4 * t)
    gradient = jax.jit(jax.grad(lambda x: traced(x, arrays_of(problem))[0]))
    np.testing.assert_allclose(
        gradient(np.array([0.4])), (measured - mean) @ (t * mean) / 0.01, 1e-6
    )


def test_a_solve_of_any_number_of_steps_has_an_exact_gradient():
    """From one segment of the tape to dozens, which are recorded again from checkpoints."""
    model = hm.Model.parse(
        "x' = v\nv' = -w^2 * x\nx(0) = a\nadd d to x at 0.5\nfit w = 1, a = 2, d = 0.7\n"
        "noise x = normal(1)"
    )
    w, a, d = values = np.array([1.0, 2.0, 0.7])

    def bound(t):
        return Problem.build(model, hm.read_data({"time": t, "x": np.zeros(2)}))

    traced = TracedObjective(problem := bound([1.0, 2.0]), reverse=True)
    gradient = jax.jit(jax.grad(lambda x, arrays: traced(x, arrays)[0]))
    order = [problem.unknowns.index[name] for name in "wad"]
    for end in (3, 30, 100, 700):
        t = np.array([0.4 * end, end])
        by_a, by_d = np.cos(w * t), np.cos(w * (t - 0.5))
        by_w = -a * t * np.sin(w * t) - d * (t - 0.5) * np.sin(w * (t - 0.5))
        found = gradient(values[np.argsort(order)], arrays_of(bound(t)))[np.array(order)]
        np.testing.assert_allclose(found, [by_w, by_a, by_d] @ (a * by_a + d * by_d), 1e-4)


@pytest.mark.slow
def test_a_maximum_whose_argument_is_worked_out_twice():
    """The area under a half ellipse, which the careful solver differentiates through `hypot`."""
    u = "((T - c) / 1.25)^2"
    model = hm.Model.parse(
        f"T' = v\ny' = if({u} < 1, sqrt(abs(1 - {u})), 0)\nT(0) = 300\nfit v = 239, c = 360.54"
    )
    problem = Problem.build(model, hm.read_data({"time": [0.3], "y": [1]}), hm.Solver("explicit"))
    traced, arrays = TracedObjective(problem, Variant.CAREFUL, reverse=True), arrays_of(problem)
    gradient = jax.jit(jax.grad(lambda x: traced.outputs(x, arrays, arrays.buckets[0])[0].sum()))
    by_v = gradient(problem.unknowns.start)[problem.unknowns.index["v"]]
    assert by_v == pytest.approx(-1.25 * np.pi / 2 / 239**2, rel=2e-3)


@pytest.mark.parametrize(
    ("text", "exact"),
    [
        ("y' = exp(-(log(t / K) / 0.1)^2)", 0.1 * np.pi**0.5 * np.exp(0.0025)),
        ("S' = 1\ny' = 1 / (1 + K / S)", 5 / 7 - np.log(3.5)),
        ("y = exp(-K / t)", -np.exp(-0.4) / 5),
    ],
)
def test_a_gradient_passes_a_part_that_is_infinite_at_the_start(text, exact):
    model = hm.Model.parse(text + "\nfit K = 2")
    problem = Problem.build(model, hm.read_data({"time": [0, 5], "y": [1, 1]}))
    traced, arrays = TracedObjective(problem, reverse=True), arrays_of(problem)
    gradient = jax.jit(jax.grad(lambda x: traced.outputs(x, arrays, arrays.buckets[0])[0].sum()))
    assert gradient(problem.unknowns.start)[0] == pytest.approx(exact, rel=1e-5)


class Sum(eqx.Module):
    """600 weights, of which only the sum matters."""

    weights: np.ndarray = eqx.field(default_factory=lambda: np.full((20, 30), 0.4 / 600))


def by_solver(k, ts, solver):
    return solver.solve(lambda t, y, args: -k * y, ts, [1.0])


def by_own_loop(k, ts, solver):
    """Which reverse mode cannot cross."""
    y = jax.lax.while_loop(lambda y: y[0] == 1, lambda y: y * jnp.exp(-k * ts), jnp.ones(3))
    return y[:, None]


def with_an_unused_nan(k, ts, solver):
    return jnp.where(k > 0, jnp.exp(-k * ts), jnp.sqrt(-k))[:, None]


@pytest.mark.parametrize("solve", [by_solver, by_own_loop, with_an_unused_nan])
def test_the_jacobian_by_many_weights_is_exact(solve):
    def simulate_fn(predictors, ts, covariates, y0, solver):
        return solve(predictors["k"].weights.sum(), ts, solver)

    model = hm.Model({"k": Sum()}, simulate_fn, ("A",))
    problem = Problem.build(model, hm.read_data({"time": TIMES, "A": np.ones(3)}))
    assert all(modes == ["reverse"] for modes in problem.program._modes.values())
    table, exact = problem.predict(problem.unknowns.start).mean, np.exp(-0.4 * TIMES)
    np.testing.assert_allclose(table, np.column_stack([exact, *[-TIMES * exact] * 600]), 1e-6)


@pytest.mark.slow
def test_segments_meet_where_rounding_decides_the_steps():
    """A root runs empty, and a pulse refills it. The slopes are differences of SciPy's solution."""
    model = hm.Model.parse(
        "X' = -k*X^0.5 + if(cos(w*t) < -0.99, 1, 0)\nY' = k*X^0.5 - 8.56*Y/(0.00319 + Y)\n"
        "X(0) = 1\nfit k = 1, w = 4\nnoise X = normal(1)"
    )

    def exact(k, w):
        width = 2 * np.arccos(0.99) / w
        fed = solve_ivp(
            lambda t, x: 1 - k * np.sqrt(abs(x)), (0, width), [0.0], rtol=1e-11, atol=1e-16
        )
        return (fed.y[0, -1] ** 0.5 - k * (4.0705 - 5 * np.pi / w - width / 2) / 2) ** 2

    problem = Problem.build(model, hm.read_data({"time": [0.64, 1.58, 4.0705], "X": [1, 1, 1]}))
    traced, arrays = TracedObjective(problem, Variant.ROBUST, reverse=True), arrays_of(problem)
    gradient = jax.jit(
        jax.grad(lambda x: traced.outputs(x, arrays, arrays.buckets[0])[0][0, -1, 0])
    )
    for x in np.outer(np.linspace(1, 1.004, 5), [0.94, 3.93]):
        slopes = [(exact(*x + step) - exact(*x - step)) / 2e-4 for step in 1e-4 * np.eye(2)]
        np.testing.assert_allclose(gradient(x), slopes, rtol=1e-3)
