"""Ordinary models that are hard on a solver, under default settings, against closed forms."""

import math

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from pytest import approx
from scipy.integrate import quad, solve_ivp
from scipy.special import lambertw
from scipy.stats import poisson

import hybridmodels as hm
from hybridmodels.inference.problem import Problem


def parse(text):
    return hm.Model.parse(text.replace(";", "\n"))


def solve(text, times, data=None):
    return hm.simulate(parse(text), data, times=times)


def slopes(text, times, name):
    """The values of one state, and their derivatives by each constant."""
    problem = Problem.build(parse(text), hm.read_data({"time": times, name: np.ones(len(times))}))
    table = problem.predict(problem.unknowns.start).mean
    return table[:, 0], {
        p: table[:, 1 + problem.unknowns.index[p]] for p in problem.model.predictors
    }


def chain(steps):
    return ";".join(f"X{i} -> X{i + 1} : 2 * X{i}" for i in range(steps))


@pytest.mark.parametrize(
    ("steps", "start", "size", "age"),
    [(7, "X0(0) = 1", 1, 5), (40, "X0(0) = 1e-12", 1e-12, 5), (12, "add 1e20 to X0 at 2", 1e20, 3)],
)
def test_a_long_chain_from_an_empty_start(steps, start, size, age):
    found = solve(f"{chain(steps)};{start}", [5])
    amounts = [found[f"X{i}"][0] / size for i in range(steps)]
    np.testing.assert_allclose(amounts, poisson.pmf(range(steps), 2 * age), rtol=1e-5)


def test_an_empty_state_in_far_smaller_units_keeps_its_digits():
    text = "A' = -A;A(0) = 1e20;B' = 1e-32 * A * sin(9 * t) - 30 * B"
    exact = 1e-12 * np.imag((np.exp(-2 + 18j) - np.exp(-60)) / (29 + 9j))
    assert solve(text, [2])["B"][0] / exact == approx(1, rel=1e-6)


def test_a_half_order_step_that_is_hardly_fed():
    """X6 stays near the square of its feed over 1e6, where its own rate is all but vertical."""
    found = solve(f"{chain(6)};X6 -> P : 1e6 * sqrt(X6);X0(0) = 1", [3])
    assert found["P"][0] == approx(poisson.sf(5, 6), rel=1e-6)
    assert found["X6"][0] / (2 * poisson.pmf(5, 6) / 1e6) ** 2 == approx(1, rel=1e-3)


def test_a_low_order_step_that_is_hardly_fed_has_its_true_size():
    """X rests where it is consumed as fast as it is fed, which is at 1e-43 to 1e-78."""
    b, k = np.array([1e5, 3.5e8, 1e8]), np.array([1e3, 140, 2e7])
    data = {"experiment": [1, 2, 3], "b": b, "k": k, "time": [1.0, 1.0, 1.0]}
    found = solve("A -> B : A;B -> C : b * B;B -> X : B;X -> P : k * X^0.2;A(0) = 1", [1], data)
    np.testing.assert_allclose(np.ravel(found["X"]), (math.exp(-1) / (b * k)) ** 5, rtol=1e-5)


@pytest.mark.parametrize(
    "text",
    [
        "S -> P : S / (1e-6 + S);S(0) = 100",
        "S -> P : S / (1e-18 + S);S(0) = 100",
        "S -> P : S^2 / (1e-12 + S^2);S(0) = 100",
        "S -> P : 1 / (1 + 1e-4 / S);S(0) = 100",
        "P' = S / (1e-7 + S);S = 100 - P",
    ],
)
def test_no_step_crosses_a_pole(text):
    found = solve(text, [50, 1000])
    assert found["S"] == approx([50, 0], abs=1e-4) and found["P"] == approx([50, 100], abs=1e-4)


@pytest.mark.parametrize("seed", range(6))
def test_a_small_michaelis_constant_is_fitted(seed):
    t = np.linspace(10, 200, 14)
    z = np.log(2000) + (100 - t) / 0.05  # S = K W(exp(z))
    exact = 0.05 * np.where(z > 600, z - np.log(np.abs(z)), lambertw(np.exp(z.clip(max=600))).real)
    data = {"time": t, "S": exact + np.random.default_rng(seed).normal(0, 1, 14)}
    fit = hm.fit(parse("S -> P : V * S / (K + S);S(0) = 100;fit V, K"), data)
    assert fit.converged and fit.sum_of_squares <= np.sum((data["S"] - exact) ** 2)
    assert fit.predict(times=[1000])["P"] == approx([100])


def test_zero_over_zero_is_no_pole():
    text = "V' = a;V(0) = -5;y' = V / (1 - exp(-V));fit a = 1"
    value, by = slopes(text, [10], "y")
    area = quad(lambda v: v / -math.expm1(-v), -5, 5, points=[0])[0]
    assert value == approx([area], rel=1e-7)
    assert by["a"] == approx([50 / -math.expm1(-5) - area], rel=1e-5)


RAMP = "T' = 1;T(0) = 300;"


@pytest.mark.parametrize(
    ("text", "end", "exact"),
    [
        (RAMP + "y' = -0.1 * max(0, 1 - ((T - 340) / 5)^2) * y;y(0) = 1", 100, math.exp(-2 / 3)),
        (RAMP + "y' = exp(-((T - 371) / 0.01)^2)", 100, 0.01 * math.sqrt(math.pi)),
        (RAMP + "y' = max(0, T - 340) * max(0, 342 - T)", 100, 4 / 3),
        ("y' = if(abs(T - 350) < 1, 1, 0)", 100, 2),
        ("y' = sqrt(1 - (10 * (T - 333))^2)", 100, math.pi / 20),
        ("y' = sin(pi * t / 24)^100", 240, 240 * math.comb(100, 50) / 2**100),
        ("y' = cos(t)^10000", 3.5 * math.pi, 3.5 * math.pi * (math.comb(10000, 5000) / 2**10000)),
        ("x' = 1 - t;y' = if(x > 0.4999, 1, 0)", 50, 2 * math.sqrt(2e-4)),
    ],
)
def test_no_step_jumps_a_window(text, end, exact):
    data = None if "T'" in text or "T" not in text else {"time": [0, 100], "T": [300, 400]}
    assert solve(text, [end], data)["y"] == approx([exact], rel=1e-6)


def test_the_gradient_across_a_window_with_vertical_edges():
    """The area under a half ellipse is inversely proportional to the speed of the ramp."""
    u = "((T - 349) / 0.15)^2"
    text = f"T' = v;T(0) = 300;y' = if({u} < 1, sqrt(abs(1 - {u})), 0);fit v = 2"
    assert slopes(text, [40.0], "y")[1]["v"] == approx([-0.15 * math.pi / 8], rel=1e-3)


def test_the_time_of_a_dose_does_not_move_a_window_with_vertical_edges():
    u = "((t - 5) / 0.01)^2"
    text = f"y' = if({u} < 1, sqrt(abs(1 - {u})), 0) / 0.01;A' = -A;add 1 to A at lag;fit lag = 3"
    found, by = slopes(text, [7.0], "y")
    assert found == approx([math.pi / 2], rel=1e-5)
    assert by["lag"] == approx([0], abs=2e-4)


def test_a_half_order_step_after_a_tiny_dose_into_an_empty_system():
    found = solve("A -> B : 1e-4 * A;B -> C : 1e-9 * sqrt(B);add 1e-11 to A at 1e5", [1.3e5])
    scaled = solve_ivp(
        lambda t, b: 1e-4 * np.exp(-1e-4 * t) - 1e-9 / 1e-11**0.5 * np.abs(b) ** 0.5,
        (0, 3e4), [0.0], "LSODA", rtol=1e-10, atol=1e-16,
    )  # fmt: skip
    assert found["B"][0] / 1e-11 == approx(scaled.y[0, -1], rel=1e-5)


def test_a_window_with_vertical_edges_beside_a_stiff_decay():
    """In the first steps inside it, T changes by less than its last digit."""
    u = "((T - c) / 0.116)^2"
    text = f"T' = 17000;T(0) = 300;y' = 3e12 * if({u} < 1, sqrt(abs(1 - {u})), 0)"
    centres = np.linspace(360, 380, 40)
    data = {"experiment": centres, "c": centres, "time": 0.005 + 0 * centres}
    found = solve(text + ";A' = -3e8 * A;A(0) = 1e-8", [0.005], data)
    assert found["y"] == approx(3e12 * 0.116 * math.pi / 2 / 17000, rel=1e-5)


def test_the_sensitivity_through_a_removable_pole_in_a_stiff_system():
    """y is the integral of g(V) dV / v from -65 to 25, so its derivative has a closed form."""
    text = "V' = v;V(0) = -65;y' = (V + 40) / (1 - exp(-(V + 40) / 10));fit v = 9"
    found, by = slopes(text + ";A' = -1e6 * (A - V)", [10.0], "y")
    assert by["v"] == approx((10 * 65 / -math.expm1(-6.5) - found) / 9, rel=1e-5)


@pytest.mark.parametrize("rate", ["0.2 * B^0.3", "0.2 * sqrt(B)", "0.2 * B / (1e-14 + B)"])
def test_an_abrupt_feed_into_a_rate_that_is_vertical_at_zero(rate):
    """A stiff step from B = 0 would pass the whole feed on to C at once.

    D makes the system stiff, and the faint E calls for the careful solver.
    """
    text = f"A -> B : A / (1e-3 + A);B -> C : {rate};add 5 to A at 3;D' = 1e7 * (C - D)"
    model, code = parse(text + ";E' = 1e-20 * A"), rate.replace("^", "**")

    def field(t, y):
        feed = y[0] / (1e-3 + y[0])
        return [-feed, feed - eval(code, {"sqrt": math.sqrt, "B": max(y[1], 0.0)})]

    expected = solve_ivp(field, (0, 1), [5, 1e-13], rtol=1e-11, atol=1e-14).y[1, -1]
    assert hm.simulate(model, times=[4])["B"][0] == approx(expected, rel=1e-6)


@pytest.mark.parametrize(
    "feed", ["A -> X : 1e5 * A;add 1 to A at 4", "A -> X : if(t > 4, 1e7, 0) * A;A(0) = 1"]
)
def test_a_sudden_feed_does_not_leak_through_an_empty_root(feed):
    """The faint E calls for the careful solver. At most 1e-4 of what is fed belongs in P."""
    text = f"{feed};X -> P : 1e-3 * sqrt(X);X -> Q : 30 * X;E' = 1e-20 * A"
    rate = 1e5 if "add" in feed else 1e7

    def field(t, y):
        root = 1e-3 * math.sqrt(max(y[0], 0))
        return [rate * math.exp(-rate * t) - root - 30 * y[0], root]

    expected = solve_ivp(field, (0, 0.25), [0, 0], "LSODA", rtol=1e-11, atol=1e-16).y[1, -1]
    assert solve(text, [4.25])["P"] == approx([expected], rel=1e-5)


def test_the_gradient_by_the_start_of_a_feed_into_an_emptied_root():
    """X runs out at t = 1 / 0.7. A later feed only shifts its rise, so dX/dc = -dX/dt."""
    text = "X' = if(t > c, 3, 0) - X^0.3;X(0) = 1;D' = 1e7 * (X - D);fit c = 4"
    problem = Problem.build(parse(text), hm.read_data({"time": [6.0], "X": [1.0]}))
    for c in np.linspace(3, 5, 12):
        rise = solve_ivp(lambda t, x: 3 - np.abs(x) ** 0.3, (c, 6), [0.0], rtol=1e-11, atol=1e-14)
        x = rise.y[0, -1]
        assert problem.predict(np.array([c])).mean[0] == approx([x, x**0.3 - 3], rel=1e-4)


def test_the_start_of_a_root_is_not_taken_for_rounding():
    """Errors excused as such would throw X across 0 for ever, once it is hardly fed.

    All ends in P or W, and P gets at most the share of A that goes to X.
    """
    text = "A -> X : a * A;A -> W : b * A;X -> B : k * X^0.3;X -> A : r * X;A(0) = 1"
    text += ";B -> P : B / (1e-8 + B);B -> X : 0.11 * B^1.5"
    a, b, k, r = 10 ** np.random.default_rng(0).uniform([-1, 4, -1, 2], [3, 6, 3, 4], (40, 4)).T
    data = {"experiment": range(40), "a": a, "b": b, "k": k, "r": r, "time": [10.0] * 40}
    found = solve(text, [10], data)
    assert found["P"] + found["W"] == approx(1, rel=1e-7)
    assert (found["P"] < 1.00001 * a / (a + b)).all()


def test_a_switch_to_a_far_slower_fall_is_crossed_by_the_stiff_method():
    """The faint E calls for the careful solver."""
    text = "A' = -9.32 * A - 3.63 * if(A > c, 1, 0);A(0) = 1;E' = 1e-20 * A;D' = 1e7 * (A - D)"
    levels, offset = np.linspace(0.01, 0.05, 30), 3.63 / 9.32
    found = solve(text, [0.5], {"experiment": levels, "c": levels, "time": 0.5 + 0 * levels})
    expected = levels * (1 + offset) / (levels + offset) * math.exp(-9.32 * 0.5)
    assert found["A"] == approx(expected, rel=1e-6)


def test_a_thermostat_lets_go_when_the_loss_exceeds_its_power():
    """It slides along T = 330 until 40 (1 + 0.8 sin t) = 37.4, and then heats all the time."""
    text = "T' = 37.4 * if(330 > T, 1, 0) - (1 + 0.8 * sin(t)) * (T - 290);T(0) = 347"
    leaves = 2 * math.pi + math.asin((37.4 / 40 - 1) / 0.8)
    expected = solve_ivp(
        lambda t, y: 37.4 - (1 + 0.8 * math.sin(t)) * (y - 290), (leaves, 6.25), [330], rtol=1e-12
    )
    assert solve(text, [6.25])["T"] == approx([expected.y[0, -1]], abs=1e-3)


def test_a_staircase_in_python():
    ys = hm.Solver("explicit").solve(lambda t, y, args: jnp.floor(t) % 2, [101.5], [0.0])
    assert float(ys[0, 0]) == approx(50.5, rel=1e-9)


@pytest.mark.parametrize(
    ("text", "exact"),
    [
        ("R' = p - 2 * R;R(0) = 10;fit p = 20", lambda t: -np.expm1(-2 * t) / 2),
        ("R' = 1e5 * (1e20 * (1 + p) - R);R(0) = 1e20;fit p = 0 in [0, 1]", lambda t: 1e20 + 0 * t),
        (
            "R' = 20 * (1 + if(t > 30, p, 0)) - 2 * R;R(0) = 10;fit p = 1e-18 in [-1, 1]",
            lambda t: -10 * np.expm1(-2 * np.maximum(t - 30, 0)),
        ),
    ],
)
def test_the_sensitivity_of_a_state_at_rest(text, exact):
    t = np.array([1, 8, 31, 48.0])
    assert slopes(text, t, "R")[1]["p"] == approx(exact(t), rel=1e-5)


@pytest.mark.parametrize("differentiate", [jax.grad, jax.jacfwd])
def test_a_state_at_rest_under_jax(differentiate):
    def end(a):
        return hm.Solver("explicit").solve(lambda t, y, args: a - 2 * y, [48.0], [10.0])[0, 0]

    assert differentiate(end)(20.0) == approx(0.5, rel=1e-5)


AT_REST = {"time": [1, 2, 4, 8, 12, 24, 48], "R": [9.9, 10.05, 9.85, 9.95, 9.8, 10.02, 9.9]}


def test_an_effect_that_is_absent_has_an_honest_error():
    fit = hm.fit(parse("R' = 20 * (1 + E) - 2 * R;R(0) = 10;fit E in [0, 1]"), AT_REST)
    residuals, by_effect = (
        np.subtract(AT_REST["R"], 10),
        -10 * np.expm1(-2.0 * np.array(AT_REST["time"])),
    )
    estimate = fit.uncertainty.parameters["E"]
    assert estimate.value == 0
    assert estimate.se == approx(np.sqrt(residuals @ residuals / 6 / (by_effect @ by_effect)), 0.1)


def test_optax_leaves_a_state_of_rest_the_right_way():
    model = parse("R' = 20 * (1 + E) - 2 * R;R(0) = 10;fit E = 0 in [-1, 1];noise R = normal(1)")
    # One plain step is proportional to the gradient, and a unit of E is a fifth of its range.
    fit = hm.fit(model, AT_REST, optimizer=optax.sgd(0.01), steps=2)
    by_effect = -10 * np.expm1(-2.0 * np.array(AT_REST["time"]))
    gradient = np.mean(by_effect * np.subtract(10, AT_REST["R"]))
    assert fit.parameters["E"] == approx(-0.01 * 0.4**2 * gradient, rel=1e-4)


def test_sliding_along_a_switch():
    text = "-> S : feed;S -> P : if(S > 0, k, 0);S(0) = 2;fit feed = 0.3, k = 1"
    value, by = slopes(text, [1, 5, 10], "P")
    assert value == approx([1, 3.5, 5], rel=1e-7)
    assert by["feed"] == approx([0, 5, 10], abs=1e-6) and by["k"] == approx([1, 0, 0], abs=1e-6)


def test_a_thermostat_that_is_overloaded_and_recovers():
    """The heater gives up to 2 against a loss of t until t = 3, and of 1 afterwards."""
    text = "T' = if(T < 50, 2, 0) - if(t < 3, t, 1);used' = if(50 > T, 2, 0);T(0) = 50"
    found = solve(text, [1, 3, 3.25, 6])
    assert found["T"] == approx([50, 49.5, 49.75, 50], rel=1e-7)
    assert found["used"] == approx([0.5, 4, 4.5, 7.5], rel=1e-6)


def test_two_switches_slide_at_once_until_a_dose():
    text = "-> A : 0.2;A -> B : if(A > 0, 1, 0);B -> C : if(B > 0, 0.5, 0);add 4 to A at 5"
    found = solve(text, [5, 7, 40])
    assert found["A"] == approx([0, 2.4, 0], abs=1e-8) and found["B"] == approx([0, 1, 0], abs=1e-8)
    assert found["C"] == approx([1, 2, 12], rel=1e-7)


@pytest.mark.parametrize(
    "text",
    [
        "x' = if(t < 100, -1, 1) * x;x(0) = 1",
        "x' = if(t < 100, -4, 4) * x;x(0) = 1;z' = 1e6 * (1 - z)",
        "x' = (t - 100) / 30 * x;x(0) = 1",
    ],
)
def test_a_state_comes_back_from_any_depth(text):
    assert solve(text, [200])["x"] == approx([1], rel=1e-5)


def test_a_fast_species_underflows_and_is_fed_again():
    found = solve("x -> y : 5e8 * x;-> x : exp(-((t - 5) / 0.07)^2);x(0) = 1", [10])
    assert found["y"] == approx([1 + 0.07 * math.sqrt(math.pi)], rel=1e-6)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("x' = 1 / (1 - t)", "at t = 1: a denominator"),
        ("x' = 1 + 1e-3 / (y - 2)^2;y' = 1", "at t = 2: a denominator"),
        ("x' = tan(t)", "at t = 1.5708: a denominator"),
        ("x' = x^2;x(0) = 1", "at t = 1: a state grows without bound"),
        ("x' = log(1 - t)", "at t = 1: a rate is infinite or not a number"),
        ("x' = if(t < 1.5, -1000, 1000) * x;x(0) = 1", "below what floating point can hold"),
    ],
)
def test_a_failure_names_its_cause(text, cause):
    with pytest.raises(hm.SolveError, match=cause):
        solve(text, [3])


def test_the_stiff_method_is_of_fourth_order_between_steps():
    term = diffrax.ODETerm(lambda t, y, args: jnp.cos(t) * y)

    @jax.jit
    def error(h):
        method = hm.Rosenbrock()
        info = method.step(term, 1.0, 1.0 + h, jnp.exp(jnp.sin(jnp.ones(1))), None, None, False)[2]
        between = method.interpolation_cls(t0=1.0, t1=1.0 + h, **info).evaluate(1.0 + 0.3 * h)
        return jnp.abs(between[0] - jnp.exp(jnp.sin(1.0 + 0.3 * h)))

    assert np.log2(error(0.05) / error(0.025)) > 4.6


def test_a_resting_state_whose_constant_is_far_from_its_natural_size():
    t = np.array([1, 8, 48.0])
    by = slopes("R' = 20 + p - 2 * R;R(0) = 10;fit p = 1e-7", t, "R")[1]
    assert by["p"] == approx(-np.expm1(-2 * t) / 2, rel=1e-2)


@pytest.mark.parametrize(
    ("text", "exact"),
    [
        ("y' = if(abs(log(t)) < 0.1, 1, 0)", 2 * math.sinh(0.1)),
        ("y' = exp(-(log(t) / 0.01)^2 / 2)", 0.01 * math.sqrt(2 * math.pi) * math.exp(5e-5)),
        ("H' = 1;y' = if(abs(log10(H)) < 0.2, 1, 0)", 10**0.2 - 10**-0.2),
    ],
)
def test_a_window_in_what_is_infinite_at_the_start(text, exact):
    assert solve(text, [1000])["y"] == approx([exact], rel=1e-6)


KNOTS, LEVELS = np.array([0, 39, 40, 41, 100.0]), jnp.array([0, 0, 1, 0, 0.0])


@pytest.mark.parametrize(
    ("rate", "exact"),
    [
        (lambda t, y: jnp.interp(t, KNOTS, LEVELS), 1),
        (lambda t, y: LEVELS[jnp.searchsorted(KNOTS, y[0])], 1),
        (lambda t, y: (jnp.arange(101) == 63)[t.astype(int)], 1),
        (lambda t, y: jnp.maximum(0, 1 - ((jnp.eye(2) @ y - 40) / 5) ** 2)[0], 20 / 3),
    ],
)
def test_windows_that_only_python_can_write(rate, exact):
    ys = hm.Solver().solve(lambda t, y, args: jnp.array([1.0, rate(t, y)]), [100.0], [0.0, 0.0])
    assert float(ys[0, 1]) == approx(exact, rel=1e-6)


def test_a_large_count_may_be_rounded():
    ys = hm.Solver().solve(lambda t, y, args: -jnp.round(y), [1.0], [1e6])
    assert float(ys[0, 0]) == approx(1e6 / math.e, rel=1e-5)


def test_a_slow_state_crosses_its_threshold():
    text = "T' = 1e-6;T(0) = 350;y' = if(T > 350.000004, 1, 0);z' = -z;z(0) = 1"
    assert solve(text, [10])["y"] == approx([6], rel=1e-6)


def test_switches_that_coincide_keep_their_own_gradients():
    text = "x' = if(t > a, 1, 0) + if(t > b, 3, 0) + if(a < t, 10, 0);fit a = 2, b = 2"
    by = slopes(text, [5], "x")[1]
    assert (by["a"], by["b"]) == (approx([-11]), approx([-3]))


def test_sliding_ends_when_the_supply_runs_out():
    """C saturates at t = 2 log(4/3), by when 2 t of X is gone, and the rest goes at 0.5."""
    found = solve("X -> C : if(X > 0, if(C < 1, 2, 0), 0);C -> P : 0.5 * C;X(0) = 5", [5, 12])
    saturated = 2 * math.log(4 / 3)
    empty = saturated + (5 - 2 * saturated) / 0.5
    assert found["C"] == approx([1, math.exp(-0.5 * (12 - empty))], rel=1e-6)


@pytest.mark.parametrize("root", [jnp.sqrt, lambda y: jnp.maximum(y, 0) ** 0.5])
def test_a_half_order_in_python_is_fitted_through_depletion(root):
    def simulate(predictors, ts, covariates, y0, solver):
        return solver.solve(lambda t, y, args: -predictors["k"]() * root(y), ts, y0)

    model, t = hm.Model({"k": hm.Parameter(0.4, (0, None))}, simulate, ("A",), [1]), np.arange(1, 7)
    fit = hm.fit(model, {"time": t, "A": np.maximum(1 - 0.3 * t, 0) ** 2}, starts=1)
    assert fit.parameters["k"] == approx(0.6, rel=1e-5)


def test_a_failed_solve_has_no_derivative():
    def end(p):
        return hm.Solver("explicit").solve(lambda t, y, args: p * y * y, [2.0], [1.0])[0, 0]

    assert np.isnan(jax.jit(jax.value_and_grad(end))(1.0)).all()
    with pytest.raises(hm.SolveError, match="without bound"):
        jax.jacfwd(end)(1.0)


def test_a_second_derivative():
    def end(k):
        return hm.Solver("explicit").solve(lambda t, y, args: -k * y, [1.0], [1.0])[0, 0]

    assert jax.jit(jax.hessian(end))(0.5) == approx(math.exp(-0.5), rel=1e-6)


@pytest.mark.slow
def test_a_posterior_reaches_into_where_the_solution_slides():
    """Beyond k = 1 the last value stays at 10, so that it no longer pulls k back."""
    t, grid = np.arange(1, 11.0), np.linspace(0.9, 1.1, 4001)
    text = "-> S : k;S -> X : if(S > 10, 5, 0);fit k = 0.9 in [0, 3];noise S = normal(0.2)"
    density = np.exp(-((np.minimum(np.outer(grid, t), 10) - 0.995 * t) ** 2).sum(axis=1) / 0.08)
    posterior = hm.sample(parse(text), {"time": t, "S": 0.995 * t}, chains=2, draws=400, warmup=200)
    above = density[grid > 1].sum() / density.sum()
    assert (posterior["k"] > 1).mean() == approx(above, abs=0.1)


def test_a_fast_species_beside_a_state_in_huge_units():
    """After the doses, A is where its two flows balance: 67 B = 5e7 A / (64 + A)."""
    text = "B <-> A : 67 * B - 5e7 * A / (64 + A);add 127000 to B at 0.01, 0.02;N' = 0;N(0) = 2e14"
    found = solve(text, [0.017, 0.024])
    assert 5e7 * found["A"] / (64 + found["A"]) == approx(67 * found["B"], rel=1e-6)
