import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.linalg import expm

import hybridmodels as hm

DECAY = hm.Model.parse("C' = -k * C\nC(0) = 1\nfit k = 1")


def discrete(model, data=None, dt=0.1, **options):
    return hm.simulate(model, data, calculus="discrete", dt=dt, **options)


@jax.jit
def at_two_steps(matrix):
    solvers = (hm.Solver(calculus="discrete", dt=dt) for dt in (2e-3, 1e-3))
    return [s.solve(lambda t, y, _: matrix @ y, jnp.ones(1), jnp.ones(2))[0] for s in solvers]


@given(st.lists(st.floats(-2, 2), min_size=4, max_size=4))
def test_linear_systems_converge_at_first_order(entries):
    """The error of forward differences at t = 1 is -dt / 2 * A^2 * y(1), to leading order."""
    matrix = np.reshape(entries, (2, 2))
    exact = expm(matrix) @ np.ones(2)
    leading = -0.5 * matrix @ matrix @ exact
    for dt, found in zip((2e-3, 1e-3), at_two_steps(matrix)):
        assert (found - exact) / dt == pytest.approx(leading, rel=0.02, abs=0.05)


def test_a_dosed_and_driven_model_converges_to_its_ode_at_first_order():
    model = hm.Model.parse("2 A -> B : A^2 * u\n-> A : sin(t)\nA(0) = 1\nadd B + 1 to A at 1")
    data = [hm.Experiment([0, 0.5, 2], {"u": [1, 2, 0.5]})]
    exact = hm.simulate(model, data)["B"][-1]
    coarse, fine = (discrete(model, data, dt)["B"][-1] - exact for dt in (1e-3, 1e-4))
    assert coarse / fine == pytest.approx(10, rel=0.01)


def test_doses_inputs_and_switches_fall_on_the_right_step():
    """3 * 0.3 is less than 0.9 in floats, and a sample at a dose is taken before it."""
    model = hm.Model.parse("""
        a' = if(t >= 0.9, 1, 0)
        b' = feed
        c' = ramp
        d' = -d
        hold feed
        add dose to d
        add d to d at 0.9
    """)
    nan = np.nan
    columns = {"feed": [nan, 1, 5, 7], "ramp": [0, nan, nan, 1], "dose": [1, 2, nan, nan]}
    found = discrete(
        model, [hm.Experiment([0, 0.9, 1.1, 1.5], columns)], 0.3, times=[0.9, 1.2, 1.5]
    )
    assert found["a"] == pytest.approx([0, 0.3, 0.6])
    assert found["b"] == pytest.approx([0, 0.3, 1.8])
    assert found["c"] == pytest.approx(0.3 * np.cumsum([0.6, 0.6, 0.8]))
    assert found["d"] == pytest.approx([0.343, 2.686 * 0.7, 2.686 * 0.49])


def test_both_modes_of_differentiation():
    def end(k):
        solver = hm.Solver(calculus="discrete", dt=0.1)
        return solver.solve(lambda t, y, _: -k * y, jnp.ones(1), 1.0)[0]

    slopes = jax.jit(lambda k: (jax.grad(end)(k), jax.jacfwd(end)(k)))(0.3)
    assert slopes == pytest.approx([-(0.97**9)] * 2)


@pytest.mark.parametrize(
    ("lines", "options", "message"),
    [
        ("", {"times": [0.25]}, r"sample at t = 0.25.* such as 0.2 and 0.3"),
        ("add 1 to C at 0.55", {}, "dose at t = 0.55"),
        ("add 1 to C at T\nfit T = 0.5", {}, "depends on the fitted 'T'"),
        ("", {"dt": None}, "needs a step"),
        ("", {"dt": -1}, "positive number"),
        ("", {"dt": 1e-12}, "more than 100,000,000"),
        ("", {"paths": 5}, "all paths are the same"),
        ("", {"system_size": 5}, "only the calculus 'sde'"),
        ("", {"calculus": "ode"}, "chooses its own steps"),
        ("", {"calculus": "euler"}, "no calculus 'euler'"),
    ],
)
def test_what_has_no_meaning_is_refused(lines, options, message):
    options = {"times": [1], "calculus": "discrete", "dt": 0.1} | options
    with pytest.raises(ValueError, match=message):
        hm.simulate(hm.Model.parse(f"C' = -C\n{lines}"), **options)


def test_failures_are_never_results():
    with pytest.raises(hm.SolveError, match="smaller dt"):
        discrete(DECAY, times=[100], set={"k": 1000})
    model = hm.Model.parse("C' = -C\nadd 1 to C at lag")
    with pytest.raises(hm.SolveError, match=r"t = 0\.55: a sample or a dose"):
        discrete(model, times=[1], set={"lag": 0.55})
