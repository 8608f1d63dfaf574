"""The sparse stiff method: its linear algebra against NumPy, and its solutions against SciPy."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx
from scipy.integrate import solve_ivp
from scipy.linalg import expm

import hybridmodels as hm
from hybridmodels.inference.problem import Problem
from hybridmodels.optimizers import multistart
from hybridmodels.runtime.unstable import apply_linear
from hybridmodels.solvers.sparse.elimination import pivots
from hybridmodels.solvers.sparse.instructions import carry_out, workspace
from hybridmodels.solvers.sparse.network import Block, Network
from hybridmodels.solvers.sparse.plan import plan_for
from hybridmodels.solvers.sparse.rosenbrock import SparseRodas5P


@pytest.fixture
def sparse_steps(monkeypatch):
    """Grows whenever a sparse step is traced."""
    traced, step = [], SparseRodas5P.step
    monkeypatch.setattr(SparseRodas5P, "step", lambda *given: traced.append(1) or step(*given))
    return traced


@settings(max_examples=3)
@given(st.integers(0, 10_000))
def test_the_tables_solve_transpose_and_invert_as_numpy_does(seed):
    rng, n, terms = np.random.default_rng(seed), 12, 25
    reads = rng.integers(0, n, terms)
    changes = [{int(j): -1.0, int(j + rng.integers(1, n)) % n: 0.5} for j in reads]
    network = Network(n, [Block(terms, [reads], [], False, True)], changes)
    plan, slopes = plan_for(network), 10 ** rng.uniform(-3, 3, terms)
    stoichiometry = np.array([[change.get(i, 0) for change in changes] for i in range(n)])
    inverse = np.linalg.inv(np.eye(n) - (stoichiometry * slopes) @ np.eye(n)[reads])
    whole = inverse @ np.hstack([stoichiometry / plan.weights, np.eye(n)])

    given = workspace(plan.size, plan.numbers, slopes * plan.weights)
    factors = carry_out(plan.factorisation, given)
    for mode in (jax.jacfwd, jax.jacrev):
        found = jax.jit(mode(lambda x: apply_linear(plan.stage, factors, x)))(np.zeros(terms + n))
        assert np.asarray(found) == approx(whole, abs=1e-10)
    table, size, diagonal = plan.inverse_diagonal
    found = carry_out(table, jnp.pad(factors, (0, size - len(factors))))[diagonal]
    assert np.asarray(found) == approx(np.diag(inverse))


def test_a_hub_is_eliminated_last_and_a_full_matrix_not_at_all():
    star = [pair for i in range(1, 50) for pair in ((0, i), (i, 0))]
    assert sum(len(pivot.below) + len(pivot.beside) for pivot in pivots(50, star, 100)) == len(star)
    assert pivots(50, np.ndindex(50, 50), 10_000) is None


def chain(count):
    """Reversible steps with rate constants from 1 to 1e6, and their matrix."""
    rates = 10.0 ** (np.arange(count - 1) % 7)
    steps = [f"x{i} <-> x{i + 1} : {k} * (x{i} - x{i + 1})" for i, k in enumerate(rates)]
    difference = np.diff(np.eye(count), axis=0)
    return "\n".join(steps), -difference.T @ (rates[:, None] * difference)


def test_values_and_both_gradients_across_a_dose_and_an_event(solved, sparse_steps):
    steps, matrix = chain(22)
    text = f"""{steps}
        x21 -> : k * x21
        c' = -k * c
        c(0) = 1
        x0(0) = start
        add 2 to x3 at late
        when c < 0.5 then x10 = 0
        fit k = 0.3, start = 1.5, late = 0.7"""
    times = np.array([1.0, 3.0, 6.0])

    def exact(k, start, late):
        def flow(t, y):
            own = jnp.asarray(matrix).at[21, 21].add(-k)
            return jax.scipy.linalg.expm(own * t, max_squarings=30) @ y

        dosed, event = flow(late, start * np.eye(22)[0]).at[3].add(2), jnp.log(2) / k
        reset = flow(event - late, dosed).at[10].set(0)
        ys = jnp.stack([flow(1 - late, dosed), flow(3 - event, reset), flow(6 - event, reset)])
        return jnp.column_stack([ys, jnp.exp(-k * times)])

    solved(text, times, reverse=True).agrees_with(exact, rtol=1e-5)
    assert sparse_steps


def test_nonlinear_rates_that_read_time_and_an_input(sparse_steps):
    steps, matrix = chain(10)
    text = f"""{steps}
        x2 + x7 -> x4 : k * x2 * x7 * u
        x9 -> : k * exp(-t / K) * x9 / (K + x9)
        x0(0) = 3
        fit k = 0.8, K = 0.4
        noise x9 = normal(1)"""
    times = np.array([0.0, 0.5, 2.0, 5.0])
    data = hm.read_data({"time": times, "u": 1 + times, "x9": [np.nan, 1, 1, 1]})
    problem = Problem.build(hm.Model.parse(text), data)
    found = problem.predict(problem.unknowns.start).mean

    def expected(k, half):
        def rates(t, y):
            dy = matrix @ y
            dy[[2, 7, 4]] += np.array([-1, -1, 1]) * k * y[2] * y[7] * (1 + t)
            dy[9] -= k * np.exp(-t / half) * y[9] / (half + y[9])
            return dy

        start = 3 * np.eye(10)[0]
        return solve_ivp(rates, (0, 5), start, "LSODA", times[1:], rtol=1e-11, atol=1e-14).y[9]

    by_k = (expected(0.801, 0.4) - expected(0.799, 0.4)) / 0.002
    by_half = (expected(0.8, 0.401) - expected(0.8, 0.399)) / 0.002
    assert found[:, 0] == approx(expected(0.8, 0.4), rel=1e-6)
    columns = [1 + problem.unknowns.index[name] for name in ("k", "K")]
    assert found[:, columns] == approx(np.column_stack([by_k, by_half]), rel=1e-3)
    assert sparse_steps


def test_a_large_system_still_slides_along_a_switch():
    steps, matrix = chain(20)
    model = hm.Model.parse(f"{steps}\nx0(0) = 1\n-> S : 0.3\nS -> P : if(S > 0, 1, 0)\nS(0) = 2")
    found = hm.simulate(model, times=[1, 5, 10])
    assert found["P"] == approx([1, 3.5, 5])
    assert found["x19"] == approx([expm(matrix * t)[19, 0] for t in (1, 5, 10)], rel=1e-6)


def test_a_sine_that_is_switched_off_costs_no_steps():
    ramp = "if(t < 0.001, sin(500 * pi * t), 1)"
    model = hm.Model.parse(f"x' = k * {ramp}\nfit k = 1\nnoise x = normal(1)")
    problem = Problem.build(model, hm.read_data({"time": [1000], "x": [1]}))
    found = problem.predict(problem.unknowns.start)
    assert found.mean[0] == approx(1000 - 0.001 + 1 / (500 * np.pi), rel=1e-9)
    assert found.steps < 200


def test_a_large_model_is_scored_without_derivatives_unless_they_are_asked_for():
    steps = [f"x{i} -> x{i + 1} : k{i} * x{i}\nfit k{i} = 1" for i in range(24)]
    model = hm.Model.parse("\n".join([*steps, "x0(0) = 1", "noise x1 = normal(0.1)"]))
    times = np.array([0.5, 1, 2, 4])
    fit = hm.fit(model, {"time": times, "x1": times * np.exp(-times) + 0.1}, steps=0)
    assert fit.log_likelihood == approx(-4 * (0.5 + np.log(0.1 * np.sqrt(2 * np.pi))))
    assert "only scored" in " ".join(fit.to_dict()["warnings"])
    assert not any(flavour.mode for _, flavour in fit.problem.program._executables)
    fit.profile("k0")
    assert any(flavour.mode for _, flavour in fit.problem.program._executables)


def test_wide_ranges_spare_a_large_model_the_explicit_method_and_a_second_search(monkeypatch):
    steps = [f"x{i} -> x{i + 1} : k * x{i}" for i in range(20)]
    model = hm.Model.parse("\n".join([*steps, "x0(0) = 1", "fit k = 0.7 in [1e-3, 1e3]"]))
    times, searches, search = np.array([1.0, 2, 3]), [], multistart._Multistart.from_starts
    monkeypatch.setattr(
        multistart._Multistart, "from_starts", lambda *x: searches.append(1) or search(*x)
    )
    problem = Problem.build(model, hm.read_data({"time": times, "x1": times * np.exp(-times)}))
    assert multistart.search(problem, 2).point.x[0] == approx(1, rel=1e-5) and len(searches) == 1
    assert all(flavour.variant for _, flavour in problem.program._executables)


@pytest.mark.slow
def test_a_huge_stiff_model_with_few_samples_is_differentiated_backwards():
    rates, times = 10.0 ** (np.arange(103) % 5 + 2), np.array([1.0, 3.0])
    lines = [f"x{i} <-> x{i + 1} : k{i} * (x{i} - x{i + 1})" for i in range(len(rates))]
    lines += [f"fit k{i} = {k}" for i, k in enumerate(rates)]
    lines += ["x0(0) = 1", "fit e = 0.1", "noise x20 = normal(e^2 + 0.1)"]
    model = hm.Model.parse("\n".join(lines))
    problem = Problem.build(model, hm.read_data({"time": times, "x20": times}))
    found, index = problem.predict(problem.unknowns.start), problem.unknowns.index
    links, nudge = np.diff(np.eye(len(rates) + 1), axis=0), 0.1 * np.eye(len(rates))[5]

    def exact(k):
        return np.array([expm(-links.T @ (k[:, None] * links) * t)[20, 0] for t in times])

    assert any(flavour.mode == "reverse" for _, flavour in problem.program._executables)
    assert found.mean[:, 0] == approx(exact(rates), rel=1e-6)
    slope = (exact(rates + nudge) - exact(rates - nudge)) / 0.2
    assert found.mean[:, 1 + index["k5"]] == approx(slope, rel=1e-3)
    assert found.sigma[:, 1 + index["e"]] == approx(0.2)
