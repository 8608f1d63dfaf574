"""Events, against closed forms."""

import jax.numpy as jnp
import numpy as np
import pytest

import hybridmodels as hm


def simulate(text, times, data=None, **options):
    return hm.simulate(hm.Model.parse(text), data, times=times, **options)


def test_the_time_of_an_event_moves_with_the_constants_in_both_modes(solved):
    """A top-up, a cascade from it, a compound condition, and a clock at a sample."""
    text = """
    S' = -k * S
    S(0) = 1
    n' = 0
    last' = 0
    x' = 1
    when S < c then S = a, n = n + 1
    when n > 1.5 then last = t
    when S < 1 and (t > 2 or n > 5) or t >= T then x = S * x
    fit k = 1, c = 0.5, a = 3, T = 9
    """
    t = np.array([0.5, 1.0, 2.2, 2.6])

    def exact(k, c, a, T):
        first, period = jnp.log(1 / c) / k, jnp.log(a / c) / k
        n = jnp.floor((t - first) / period) + 1
        S = jnp.where(n > 0, a * jnp.exp(-k * (t - first - (n - 1) * period)), jnp.exp(-k * t))
        x = jnp.where(t > 2, 2 * a * jnp.exp(-k * (2 - first)) + t - 2, t)
        return jnp.stack([S, n, (n > 1) * (first + period), x], axis=1)

    solved(text, t, reverse=True).agrees_with(exact)


def test_events_that_coincide_keep_their_own_derivatives(solved):
    text = """
    x' = -a * x
    y' = -b * y
    u' = 1
    v' = 1
    x(0) = 1
    y(0) = 1
    when x < 0.5 then x = 1
    when y < 0.5 then y = 2
    when t >= T then u = 0
    when t >= U then v = 0
    fit a = 1, b = 1, T = 0.9, U = 0.9
    """
    t = np.array([0.9, 1.2])

    def exact(a, b, T, U):
        return jnp.stack([2 * jnp.exp(-a * t), 4 * jnp.exp(-b * t), t - T, t - U], axis=1)

    solved(text, t).agrees_with(exact)


@pytest.mark.slow
def test_an_event_where_the_solution_starts_to_slide_fires_once(solved):
    text = (
        "S' = f - if(S > 0, k, 0)\nS(0) = 1\nw' = 0\nwhen S <= 0 then w = w + t\nfit f = 0.3, k = 1"
    )
    t = np.array([1.0, 2.0, 5.0])

    def exact(f, k):
        return jnp.stack([jnp.maximum(1 - (k - f) * t, 0), (t > 1.5) / (k - f)], axis=1)

    solved(text, t).agrees_with(exact)


def test_what_fires_at_one_moment_and_what_it_sets():
    found = simulate(
        """
        a' = 0
        b' = 0
        c' = 0
        d' = 0
        e' = 0
        f' = 0
        g' = 0
        big' = -big
        a(0) = 1
        b(0) = 2
        big(0) = 1e18
        T = 0.1 * 3
        when t >= T then a = b, c = 1, big = 0.1
        when T <= t then b = a, c = t
        when t > T then d = a
        when t > 0 then e = e + 1
        when t >= 0 or a > 0 then e = 100
        add 1 to f at 0, 1, 2
        add -1 to f at 1
        add -2 to f at 1.5
        when f > 0.5 then g = g + 1
        when f > 1.5 then g = 100
        """,
        [0, 0.1 * 3, 1.7, 3],
    )
    expected = {
        "a": [1, 2, 2, 2],
        "b": [2, 1, 1, 1],
        "c": [0, *[0.1 * 3] * 3],
        "d": [0, 0, 2, 2],
        "e": [0, 1, 1, 1],
        "g": [0, 1, 1, 1],
    }
    assert {name: found[name].tolist() for name in expected} == expected
    assert found["big"][1] == 0.1
    assert found["big"][3] == pytest.approx(0.1 * np.exp(-2.7), rel=1e-7)


def test_inputs_fire_events_by_jumping_and_by_rising():
    table = {"time": [0, 0.7, 2, 3, 4], "u": [1, 0, 1, 1, 0], "v": [0.1, 0.3, 0.9, 0.1, 0.1]}
    text = "n' = 0\nx' = 0\nhold u\nwhen u > 0.5 then n = n + t\nwhen v > 0.3 then x = x + t"
    found = simulate(text, None, table)
    assert found["n"].tolist() == [0, 0, 0, 2, 2]
    np.testing.assert_allclose(found["x"], [0, 0, 0.7, 0.7, 0.7], rtol=1e-11)


def test_events_that_never_stop_fail_with_the_time_and_the_cause():
    model = hm.Model.parse(
        """
        h'' = -10
        h(0) = 1
        x' = 0
        when h < 0 then h' = -e * h'
        when t >= T then x = sign / (T - 0.2)
        when x > 0 then x = -1
        when x < 0 then x = 1
        """
    )
    for e in (0.1, 0.9):
        rest = np.sqrt(0.2) * (1 + e) / (1 - e)
        with pytest.raises(hm.SolveError, match=f"at t = {rest:.6g}: .*Zeno"):
            hm.simulate(model, times=[10], set={"e": e, "T": 20, "sign": 1})
    with pytest.raises(hm.SolveError, match=r"at t = 0\.3: .*cascade"):
        hm.simulate(model, times=[10], set={"e": 1, "T": 0.3, "sign": 1})
    with pytest.raises(hm.SolveError, match=r"at t = 0\.2: an event sets .*not a number"):
        hm.simulate(model, times=[10], set={"e": 1, "T": 0.2, "sign": 1})


def test_only_events_without_time_fire_while_a_model_equilibrates():
    text = """
    x' = level - x
    level' = 0
    level(0) = 2
    when x > 1 then level = 5
    when t >= 1 then level = 0
    equilibrate
    """
    np.testing.assert_allclose(simulate(text, [0, 2])["x"], [5, 5 / np.e], rtol=1e-6)


def test_a_python_model_has_the_same_events():
    def simulate_fn(predictors, ts, covariates, y0, solver):
        return solver.solve(lambda t, y, args: -predictors["k"]() * y, ts, y0)

    model = hm.Model(
        {"k": hm.Parameter(1.0)},
        simulate_fn,
        ["S"],
        [1.0],
        observe=lambda predictors, t, y, covariates: {"twice": 2 * y[0]},
        events=["when twice < limit and t < 1 then S = S + k", "when t >= 2 then S = 7"],
    )
    found = hm.simulate(model, times=[1.5, 2], set={"limit": 1})["S"]
    np.testing.assert_allclose(found, [3 * np.exp(-1.5), 7], rtol=1e-7)


def test_the_values_of_an_event_see_its_condition_hold():
    text = """
    a' = 0
    b' = 0
    late = if(t > 1, 10, 0)
    when t > 1 then a = late
    when t >= 1 then b = 1 + late
    """
    found = simulate(text, [2])
    assert (found["a"][0], found["b"][0]) == (10, 1)


def test_an_event_that_could_read_the_time_before_it_starts_is_refused():
    with pytest.raises(hm.ModelError, match="and t > 0"):
        simulate("S' = 1 - S\nlast' = 0\nwhen S > 0.5 then last = t\nequilibrate", [1])


def test_a_fit_gets_past_samples_on_the_wrong_side_of_a_top_up():
    t, first, period = np.arange(1, 40) / 2, np.log(5) / 0.3, np.log(3.5) / 0.3
    exact = np.where(t < first, 10 * np.exp(-0.3 * t), 7 * np.exp(-0.3 * ((t - first) % period)))
    data = {"time": t, "S": np.random.default_rng(0).normal(exact, 0.05)}
    text = "S' = -k * S\nS(0) = 10\nwhen S < L then S = S + 5\nfit k = 0.29, L = 1.9"
    fit = hm.fit(hm.Model.parse(text), data, starts=1)
    assert fit.converged and fit.parameters == pytest.approx({"k": 0.3, "L": 2}, rel=0.02)
    plain = hm.Model.parse("U' = -k * U\nU(0) = 1\nfit k = 0.29")
    with pytest.raises(ValueError, match="Shooting"):
        hm.fit([(fit.model, data), (plain, {"time": t, "U": np.exp(-0.3 * t)})], shooting=3)
