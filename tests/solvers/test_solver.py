import diffrax
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from pytest import approx
from scipy.integrate import solve_ivp
from scipy.linalg import expm, expm_frechet

import hybridmodels as hm
from hybridmodels.solvers.methods import Tsit5, inverse


def forced(t, y, args, xp=jnp):
    return xp.array([y[1] + xp.sin(3 * t), -(y[0] ** 3) * xp.exp(-t)])


def test_the_explicit_method_takes_the_steps_of_diffraxs_tsit5():
    term, y0, theirs = diffrax.ODETerm(forced), jnp.array([1, 0.5]), diffrax.Tsit5()
    expected = theirs.step(term, 0.0, 0.5, y0, None, theirs.init(term, 0.0, 0.5, y0, None), False)
    step = Tsit5().step(lambda t, y: forced(t, y, None), 0.5, y0, None, True)
    assert np.array([step.y1, step.error]) == approx(np.array(expected[:2]), rel=0, abs=1e-15)


def test_the_stiff_method_is_of_fifth_order_with_time_dependence():
    exact = solve_ivp(forced, (0, 1), [1, 0.5], "DOP853", args=(None, np), rtol=1e-13, atol=1e-14)

    @jax.jit
    def end(h):
        term, y0 = diffrax.ODETerm(forced), np.array([1, 0.5])
        return diffrax.diffeqsolve(term, hm.Rosenbrock(), 0.0, 1.0, h, y0).ys[0]

    errors = [np.abs(end(np.float64(1 / n)) - exact.y[:, -1]).max() for n in (8, 16, 32)]
    assert (np.log2(errors[:-1]) - np.log2(errors[1:]) > 4.7).all()


def test_rosenbrock_is_l_stable():
    @jax.jit
    def growth(z):  # of one step on y' = z y, as a real system
        matrix = jnp.array([[z.real, -z.imag], [z.imag, z.real]])
        term = diffrax.ODETerm(lambda t, y, args: matrix @ y)
        y1 = hm.Rosenbrock().step(term, 0.0, 1.0, jnp.array([1.0, 0.0]), None, None, False)[0]
        return jnp.hypot(*y1)

    assert all(growth(1j * y) <= 1 + 1e-9 for y in np.geomspace(1e-2, 1e6, 40))
    assert growth(np.complex128(-1e10)) < 1e-8


def test_the_linear_solve_pivots():
    matrix = np.array([[0.0, 2, 1], [1e-20, 1, 0], [3, 0, 1]])
    assert np.asarray(jax.jit(inverse)(matrix)) == approx(np.linalg.inv(matrix))


@pytest.mark.parametrize("method", ["auto", diffrax.Dopri8(), diffrax.Bosh3()])
def test_states_of_very_different_size(method):
    ts, y0 = np.array([0.0, 1.0, 1.0, 4.0]), np.array([1e-12, 1e9])
    ys = hm.Solver(method).solve(lambda t, y, args: -np.array([2.0, 0.1]) * y, ts, y0)
    assert np.asarray(ys) / y0 == approx(np.exp(-np.outer(ts, [2.0, 0.1])), rel=1e-5)


def test_a_failure_raises_or_is_nan():
    def solve(ts):
        return hm.Solver("explicit").solve(lambda t, y, args: y * y, ts, [1.0])

    with pytest.raises(hm.SolveError, match="at t = 1:"):
        solve([0.5, 2.0])
    compiled = jax.jit(solve)
    assert np.isnan(compiled(np.array([0.5, 2.0]))).all()
    assert np.isnan(compiled(np.array([0.5, 0.2]))).all()


def test_a_switch_on_a_state():
    text = "A' = if(A > 0.5, -k, -2 * k * A)\nA(0) = 1\nk = 0.25"
    found = hm.simulate(hm.Model.parse(text), times=[1, 4])
    assert found["A"] == approx([0.75, 0.5 * np.exp(-1)], rel=1e-7)


def test_a_condition_that_rests_on_its_threshold():
    text = "A' = if(max(t - 1, 0) > 0, 1, 0)"
    assert hm.simulate(hm.Model.parse(text), times=[3])["A"] == approx([2], rel=1e-7)


def test_inputs_are_linear_or_held():
    model = hm.Model.parse("A' = u\nB' = v\nhold v\nseen = u + v")
    data = {"time": [1, 2, 3], "u": [2, None, 6], "v": [None, 5, 1]}
    found = hm.simulate(model, data, times=[4, 0.5, 2])
    assert found["A"] == approx([2 + 8 + 6, 1, 2 + 3])
    assert found["B"] == approx([6, 0, 0], abs=1e-12)
    assert found["seen"] == approx([7, 2, 9])


def test_doses_at_one_time_see_the_values_before():
    text = "A' = 0\nB' = 0\nA(0) = 4\nadd -A / 2 to A at 1\nadd A / 2 to B at 1\nadd 1 to B at 0"
    found = hm.simulate(hm.Model.parse(text), times=[0, 1, 2])
    assert (list(found["A"]), list(found["B"])) == ([4, 4, 2], [0, 1, 3])


def test_a_dose_time_is_fitted():
    t = np.array([0.5, 2, 3, 5])
    data = {"time": t, "A": np.where(t > 1.3, 10 * np.exp(-0.4 * (t - 1.3)), 0)}
    fit = hm.fit(hm.Model.parse("A -> : k * A\nadd 10 to A at lag\nfit k, lag = 1"), data)
    assert fit.parameters == approx({"k": 0.4, "lag": 1.3}, rel=1e-6)


@pytest.mark.parametrize(
    ("text", "data", "cure"),
    [
        ("A' = -k * A\nfit k", {"k": [1, 1]}, "is a constant of the model"),
        ("A' = -k * A * pH\nfit k", {"Ph_": [7, 7]}, "Did you mean 'Ph_'"),
        ("A' = -k * u\nfit k", {"u": [1, None], "experiment": ["a", "b"]}, "experiment 'b'"),
        ("A' = -k * u\nfit k", {"u": [1, 2], "time": [1, 1]}, "both 1 and 2"),
        ("A' = -k * u\nfit k", {"u": ["<1", 2]}, "needs a number"),
        ("A' = -k * A\nadd d to A\nfit k", {"d": [5, 5]}, "If it is the total"),
        ("A' = -k * A\nadd d to A\nfit k", {"time": [-1, 1], "d": [5, 0]}, "before time 0"),
        ("B' = -k * B\nfit k", {}, "no measurements of this model"),
        ("A' = -k\nfit k\nnoise A = lognormal(1)", {"A": [0, 1]}, "must be above 0"),
        ("A' = k\nfit k\nnoise A = poisson", {}, "must be a count"),
    ],
)
def test_tables_that_do_not_suit_the_model(text, data, cure):
    with pytest.raises(hm.DataError, match=cure):
        hm.fit(hm.Model.parse(text), {"time": [1, 2], "A": [0.5, 0.3]} | data)


def test_letter_case_matches_only_where_it_is_unique():
    data = {"time": [1, 2], "CONC": np.exp([-0.5, -1.0])}
    fit = hm.fit(hm.Model.parse("conc -> : k * conc\nconc(0) = 1\nfit k"), data)
    assert fit.parameters["k"] == approx(0.5)
    with pytest.raises(hm.DataError, match="unclear"):
        hm.fit(hm.Model.parse("conc -> Conc : k * conc\nfit k"), data)


@pytest.mark.parametrize(
    ("on", "share"),
    [
        (lambda t: jnp.cos(2 * np.pi * t) < -0.9999, np.arccos(0.9999) / np.pi),
        (lambda t: (t + 0.5) % 1 < 0.001, 0.001),
    ],
)
def test_no_periodic_pulse_is_stepped_over(on, share):
    ys = hm.Solver("explicit").solve(lambda t, y, args: jnp.where(on(t), 1.0, 0.0), [200.0], [0.0])
    assert float(ys[0, 0]) == approx(200 * share, rel=1e-5)


@pytest.mark.parametrize(
    ("pulse", "area"),
    [
        ("exp(-((t - 50) / 0.1)^2)", 0.1 * np.sqrt(np.pi)),
        ("max(0, 1 - 100 * (t - 50)^2)", 0.4 / 3),
        ("tanh(100 * (t - 50)) - tanh(100 * (t - 50.2))", 0.4),
    ],
)
def test_no_smooth_pulse_is_stepped_over(pulse, area):
    found = hm.simulate(hm.Model.parse(f"A' = {pulse}"), times=[100])
    assert found["A"] == approx([area], rel=1e-5)


def test_a_state_that_all_but_vanishes_and_grows_back():
    found = hm.simulate(hm.Model.parse("x' = if(t < 40, -1, 1) * x\nx(0) = 1"), times=[40, 80])
    assert found["x"] / [np.exp(-40), 1] == approx(1, rel=1e-3)


def test_a_state_that_is_rounding_noise_does_not_stop_the_solve():
    text = "A' = sin(t)\nB' = (A + 0.1) * 3 - 3 * A - 0.3 - 5 * B\nB(0) = 1"
    assert hm.simulate(hm.Model.parse(text), times=[200])["B"] == approx([0], abs=1e-11)


def test_a_stiff_system_of_forty_states_matches_its_matrix_exponential():
    rates = np.geomspace(0.1, 1e5, 40)
    matrix, y0 = np.diag(-rates) + np.diag(rates[:-1], -1), np.ones(40)

    def end(k):
        return hm.Solver("stiff").solve(lambda t, y, args: k * (matrix @ y), [2.0], y0)[0]

    found, slope = jax.jit(lambda k: jax.jvp(end, (k,), (1.0,)))(1.0)
    np.testing.assert_allclose(found, expm(2 * matrix) @ y0, 1e-6)
    np.testing.assert_allclose(slope, expm_frechet(2 * matrix, 2 * matrix)[1] @ y0, 1e-5, 1e-9)
