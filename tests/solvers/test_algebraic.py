"""Algebraic states, against closed forms and bisection."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.optimize import brentq

import hybridmodels as hm
from hybridmodels.inference.problem import Problem
from hybridmodels.solvers.roots import find_root


def protons(excess, Kw):
    """The positive root of H - Kw / H = excess, without cancellation."""
    larger = jnp.abs(excess) / 2 + jnp.sqrt(excess**2 / 4 + Kw)
    return jnp.where(excess > 0, larger, Kw / larger)


def test_a_titration_with_a_dose_and_an_event_has_exact_gradients_in_both_modes(solved):
    text = """
    Na' = r
    solve H: H + Na = A + 1e-14 / H
    add 0.02 to Na at 3
    when H < 1e-9 then Na = 0.01
    fit r = 0.01, A = 0.1
    """
    t = np.array([0, 2, 7.9, 7.99999, 8.0005, 9])

    def exact(r, A):
        fires = (A - 0.02 + 1e-5 - 1e-9) / r
        Na = jnp.where(t > fires, 0.01 + r * (t - fires), r * t + 0.02 * (t > 3))
        return jnp.stack([Na, protons(A - Na, 1e-14)], axis=1)

    solved(text, t, reverse=True).agrees_with(exact)


def test_coupled_equations_follow_ph_from_0_to_14_in_any_units():
    model = hm.Model.parse(
        """
        Na' = unit
        solve H: H + Na = unit + B + OH
        solve OH: H * OH = 1e-14 * unit^2
        solve B: H * B = 1e-5 * unit * HB
        solve HB: HB + B = 0.1 * unit
        Na(0) = first * unit
        """
    )
    t = np.array([0, 0.5, 1, 1.05, 1.1, 1.1001, 2.1])

    def balance(pH, Na):
        return 10**-pH + Na - 1 - 0.1 / (1 + 10 ** (5 - pH)) - 10 ** (pH - 14)

    for unit, first in ((1, 0), (1e-9, 0), (6e23, 0), (1e3, 1.1), (1, 2)):
        found = hm.simulate(model, times=t, set={"unit": unit, "first": first})["H"] / unit
        expected = [brentq(balance, -1, 15, (first + x,), xtol=1e-13) for x in t]
        np.testing.assert_allclose(-np.log10(found), expected, atol=1e-8)


def test_a_guess_chooses_the_root_which_is_followed_until_it_ends():
    """z^3 - 3 z = x has the roots 2 cos((acos(x / 2) + 2 pi n) / 3), and folds at x = 2."""
    model = hm.Model.parse("x' = 1\nx(0) = x0\nsolve z: z^3 - 3 * z = x\nz(0) = guess")
    t = np.array([0, 1, 2.9])
    for n, guess in enumerate((3, -3, 0)):
        found = hm.simulate(model, times=t, set={"guess": guess, "x0": -1})["z"]
        expected = 2 * np.cos((np.arccos((t - 1) / 2) + 2 * np.pi * n) / 3)
        np.testing.assert_allclose(found, expected, atol=1e-10)
    with pytest.raises(hm.SolveError, match=r"at t = 3: .*has no root"):
        hm.simulate(model, times=[4], set={"guess": -3, "x0": -1})


def test_a_fast_equilibrium_in_python_from_an_empty_start():
    def simulate_fn(predictors, ts, covariates, y0, solver):
        return solver.solve(lambda t, y, args: jnp.array([1.0, 0.0]), ts, y0)

    equation = "solve C: K * C = (A - C) * (1 - C)"
    model = hm.Model({}, simulate_fn, ["A", "C"], algebraic=equation, doses="add 5 to A at 2.5")
    A = np.array([0, 0.5, 1, 2, 8])
    for K in (1, 1e-8):
        found = hm.simulate(model, times=[0, 0.5, 1, 2, 3], set={"K": K})["C"]
        expected = 2 * A / (A + 1 + K + np.sqrt((A - 1) ** 2 + K * (2 * A + 2 + K)))
        np.testing.assert_allclose(found, expected, rtol=1e-10)
    with pytest.raises(hm.SolveError, match=r"at t = 0: .*has no root"):
        hm.simulate(model, times=[1], set={"K": -2, "A(0)": 1})


def test_a_double_root_at_zero_is_left_and_found_again():
    model = hm.Model.parse("x' = 0\nsolve z: z^2 = x\nadd 4 to x at 1\nwhen t >= 2 then x = 0")
    np.testing.assert_allclose(hm.simulate(model, times=[0, 1.5, 4])["z"], [0, 2, 0], rtol=1e-14)


def test_the_positive_root_of_a_charge_balance_is_found_from_no_guess():
    """Phosphate, at random concentrations and in random units."""

    def terms(H, acid, base, unit):
        steps = jnp.cumprod(jnp.array([1, 7e-3 * unit / H, 6e-8 * unit / H, 4e-13 * unit / H]))
        charge = acid * unit * (steps @ np.arange(4)) / steps.sum()
        return jnp.array([H, base * unit, -charge, -1e-14 * unit**2 / H])

    def root(*case):
        def equations(z):
            own = terms(z[0], *case)
            return jnp.array([[own.sum()], [jnp.abs(own).sum()]])

        none = jnp.zeros(1)
        found = find_root(equations, none, none > 0, wanted=True, widely=True, negligible=none)
        return found.z[0], found.found, terms(found.z[0], *case)

    cases = 10 ** np.random.default_rng(0).uniform([-8, -8, -12], [0, 0, 24], (300, 3))
    H, found, parts = jax.jit(jax.vmap(root))(*cases.T)
    assert found.all() and (H > 0).all()
    assert (np.abs(parts.sum(axis=1)) < 1e-14 * np.abs(parts).sum(axis=1)).all()


def test_a_root_turns_with_its_branch_at_an_equivalence_point():
    """Tight binding, where the other root goes straight on. Two sites turn within one step."""
    model = hm.Model.parse(
        """
        L' = 1
        solve C: (L - C) * (2 - C) = K * C
        solve D: (L - D) * (2.1 - D) = K * D
        add -5 to L at 5.5
        """
    )
    t, L = [1, 3, 5, 6, 9], np.array([1, 3, 5, 1, 4])
    for K, rtol in ((1e-5, 1e-4), (1e-9, 1e-8), (1e-14, 1e-8)):
        found = hm.simulate(model, times=t, set={"K": K}, solver=hm.Solver(rtol=rtol))
        for name, sites in (("C", 2), ("D", 2.1)):
            b = L + sites + K
            np.testing.assert_allclose(found[name], (b - np.sqrt(b**2 - 4 * L * sites)) / 2, 1e-9)


def test_constants_of_solve_and_when_lines_start_in_the_units_of_the_data():
    model = hm.Model.parse(
        "S' = -z * 1e-6\nS(0) = 1e-6\nsolve z: z = S / (K + S)\nwhen S < c then S = a\nfit K, c, a"
    )
    data = hm.read_data({"time": [0.5, 1, 2], "S": [8e-7, 6e-7, 3e-7]})
    unknowns = Problem.build(model, data).unknowns
    for name in ("K", "c", "a"):
        assert 1e-8 < unknowns.start[unknowns.index[name]] < 1e-4


def test_competing_sites_keep_their_branch_where_the_determinant_cannot_tell():
    model = hm.Model.parse(
        """
        L' = 1
        solve C: (L - C - D) * (2 - C) = 1e-8 * C
        solve D: (L - C - D) * (1 - D) = 1e-8 * D
        add -5 to L at 5.5
        add 7 to L at 6.5
        """
    )
    found, bound = hm.simulate(model, times=[1, 5, 6, 7]), np.array([1, 3, 1, 3])
    np.testing.assert_allclose([found["C"], found["D"]], [2 * bound / 3, bound / 3], 1e-6)
    text = """
        solve C: (L - C - D) * (1.9 - C) = 5e-9 * C
        solve D: (L - C - D) * (0.3 - D) = 1e-3 * D
        L' = 0
        L(0) = 1.3
    """
    free = brentq(lambda x: x + 1.9 * x / (5e-9 + x) + 0.3 * x / (1e-3 + x) - 1.3, 0, 1, xtol=1e-20)
    found = hm.simulate(hm.Model.parse(text), times=[1])
    assert found["C"] == pytest.approx([1.9 * free / (5e-9 + free)])
