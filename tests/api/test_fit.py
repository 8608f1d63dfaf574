import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx
from scipy.integrate import solve_ivp
from scipy.optimize import least_squares

import hybridmodels as hm
from hybridmodels.inference.problem import Problem

T = np.linspace(0.5, 6, 8)


def decay(predictors, ts, covariates, y0, solver):
    return solver.solve(lambda t, y, args: -predictors["k"]() * y, ts, y0)


def model_of(simulate_fn=decay, k=1.0, **options):
    options = {"y0": lambda p, c: [c["start"]]} | options
    return hm.Model({"k": hm.Parameter(k, (0, None))}, simulate_fn, ("A",), **options)


def runs(seed=0, k=0.4, noise=0.01):
    rng = np.random.default_rng(seed)
    return [
        hm.Experiment(T, {"A": a * np.exp(-k * T) + rng.normal(0, noise, 8)}, {"start": a}, f"r{a}")
        for a in (1, 2, 3, 4)
    ]


def least_squares_k(experiments):
    def residuals(k):
        parts = [
            e.covariates["start"] * np.exp(-k * e.time) - e.measurements["A"] for e in experiments
        ]
        return np.concatenate(parts)

    return least_squares(residuals, 0.5, xtol=1e-14, ftol=1e-14, gtol=1e-14).x[0]


DECAY = model_of()


def test_refitting_data_of_the_same_shape_compiles_nothing():
    hm.fit(DECAY, runs())
    events = []

    def listen(name, seconds, **details):
        events.append(name)

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        fit = hm.fit(DECAY.with_predictors({"k": hm.Parameter(3.0, (0, None))}), runs(1, 0.7))
        # One trace of the user's functions shows that they have not changed.
        assert events == ["/jax/core/compile/jaxpr_trace_duration"]
        events.clear()
        jax.jit(lambda x: x + 1)(1.0)
        assert events  # the listener does hear compilations
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)
    assert fit.parameters["k"] == approx(least_squares_k(runs(1, 0.7)), rel=1e-6)


def test_a_data_frame_gives_the_same_fit():
    parts = [
        {"experiment": e.name, "time": T, **e.measurements, "start": float(e.covariates["start"])}
        for e in runs()
    ]
    frame = pd.concat(map(pd.DataFrame, parts)).sample(frac=1, random_state=0)
    assert hm.fit(DECAY, frame).parameters["k"] == approx(least_squares_k(runs()), rel=1e-6)


def closed_form(predictors, ts, covariates, y0, solver):
    return y0 * jnp.exp(-predictors["k"]() * ts[:, None])


def test_buckets_do_not_change_the_answer():
    rng = np.random.default_rng(0)
    times = [np.sort(rng.uniform(0, 6, n)).round(2) for n in (3000, 3, 4, 5, 2, 7)]
    data = [
        hm.Experiment(t, {"A": np.exp(-0.4 * t) + rng.normal(0, 0.05, len(t))}, {"start": 1.0})
        for t in times
    ]
    fit = hm.fit(model_of(closed_form), data)
    assert len(fit.buckets) == 2
    assert fit.parameters["k"] == approx(least_squares_k(data), rel=1e-7)


def test_the_users_own_diffeqsolve_whose_errors_count_as_failures():
    def own(predictors, ts, covariates, y0, solver):
        return diffrax.diffeqsolve(
            diffrax.ODETerm(lambda t, y, args: -predictors["k"]() * y), diffrax.Tsit5(),
            0.0, ts[-1], None, y0, saveat=diffrax.SaveAt(ts=ts), max_steps=100,
            stepsize_controller=diffrax.PIDController(1e-9, 1e-9),
        ).ys  # fmt: skip

    fit = hm.fit(model_of(own), runs(), starts=[{"k": 1e5}, {"k": 1.0}])
    assert fit.parameters["k"] == approx(least_squares_k(runs()), rel=1e-6)
    assert fit.search.failed_starts == 1


def test_held_out_experiments_are_scored_apart():
    fit = hm.fit(DECAY, runs(), holdout="r4")
    k, left_out = least_squares_k(runs()[:3]), runs()[3].measurements["A"]
    assert fit.parameters["k"] == approx(k, rel=1e-6)
    assert fit.held_out.sum_of_squares == approx(
        np.sum((4 * np.exp(-k * T) - left_out) ** 2), rel=1e-4
    )


def test_constants_per_experiment():
    model = hm.Model.parse("A -> : k * A\nA(0) = a\nfit k, a per experiment")
    measured = np.array([e.measurements["A"] for e in runs()])
    expected = least_squares(
        lambda x: (x[1:, None] * np.exp(-x[0] * T) - measured).ravel(), np.ones(5), xtol=1e-14
    ).x
    fit = hm.fit(model, runs())
    assert list(fit.parameters) == ["k", "a[r1]", "a[r2]", "a[r3]", "a[r4]"]
    assert list(fit.parameters.values()) == approx(expected, rel=1e-5)
    assert fit.predict(times=[0])["A"] == approx(expected[1:], rel=1e-5)


def test_python_models_get_doses_inputs_and_noise_models():
    def fed(predictors, ts, covariates, y0, solver):
        return solver.solve(lambda t, y, args: args["feed"] - predictors["k"]() * y, ts, y0)

    t = np.array([0.0, 1, 2, 3, 4])
    exact = 3 * np.exp(-0.4 * t) * (t > 0) + 2 / 0.4 * (1 - np.exp(-0.4 * np.maximum(t - 2, 0)))
    data = {"time": t, "dose": [3, *[None] * 4], "feed": [None, None, 2, None, None]}
    model = hm.Model(
        {"k": hm.Parameter(1.0, (0, None)), "s": hm.Parameter(1.0, (0, None))}, fed, ("A",),
        doses="add dose to A", hold="feed", noise="lognormal(s)",
    )  # fmt: skip
    fit = hm.fit(model, data | {"A": np.where(t > 0, exact, np.nan)})
    assert fit.parameters["k"] == approx(0.4, rel=1e-6)
    assert fit.metrics["A"]["noise"] == "lognormal"


class Own(eqx.Module):
    log_k: jax.Array
    offset: jax.Array


@pytest.mark.parametrize("options", [{}, {"optimizer": optax.lbfgs(), "steps": 60}])
def test_own_modules_frozen_parts_and_quantities_that_are_undefined_where_unmeasured(options):
    def simulate_fn(p, ts, covariates, y0, solver):
        return solver.solve(lambda t, y, args: jnp.exp(p.log_k) * y[0] * jnp.array([-1, 1]), ts, y0)

    model = hm.Model(
        Own(jnp.zeros(()), hm.freeze(jnp.array(0.25))), simulate_fn, ("A", "B"), (1.0, 0.0),
        observe=lambda p, t, y, c: {"ratio": y[0] / y[1] + p.offset}, noise=0.01,
    )  # fmt: skip
    t = np.array([0.0, 1, 2])
    data = {"time": t, "A": np.exp(-0.4 * t), "ratio": [None, None, 1 / np.expm1(0.8) + 0.25]}
    fit = hm.fit(model, data, **options)
    assert fit.converged
    assert fit.parameters == approx({"log_k": np.log(0.4)}, rel=1e-5)
    assert fit.predictors.offset == 0.25


def test_optax_with_a_schedule_and_mini_batches():
    optimizer = optax.adam(optax.cosine_decay_schedule(0.1, 400))
    fit = hm.fit(DECAY, runs(), optimizer=optimizer, batch_size=2, steps=400)
    assert fit.parameters["k"] == approx(least_squares_k(runs()), rel=1e-3)
    assert fit.history["k"][0] == 1.0 and len(fit.history["loss"]) > 10


def test_a_custom_loss():
    model = hm.Model.parse("A = a\nfit a = 1")
    data = {"time": np.arange(5), "A": [1.0, 2, 3, 4, 100]}
    fit = hm.fit(model, data, loss=lambda predicted, observed: jnp.abs(predicted - observed))
    assert fit.parameters["a"] == approx(3, rel=1e-2)  # the median


def test_mini_batches_draw_evenly_on_the_experiments_that_were_measured():
    table = {"experiment": range(6), "time": np.ones(6), "A": [0.5, 1.5, *[None] * 4]}
    fit = hm.fit(hm.Model.parse("A = k * t\nfit k = 2\nnoise A = normal(1)"), table, batch_size=1)
    assert fit.parameters["k"] == pytest.approx(1, abs=0.02)


def test_a_large_network_is_trained_by_optax_unasked():
    def simulate_fn(p, ts, covariates, y0, solver):
        return y0 * jnp.exp(-p({"start": covariates["start"]}) * ts[:, None])

    rate = hm.BoundedPredictor(
        hm.MLPPredictor(1, 1, 64), ("start",), (1, 4), hm.BoundScaler((0, 2))
    )
    fit = hm.fit(hm.Model(rate, simulate_fn, ("A",), lambda p, c: [c["start"]]), runs())
    assert not fit.point.gauss_newton.shared.size
    assert float(fit.predictors({"start": 2.5})) == approx(0.4, rel=0.02)


def test_ctrl_c_returns_the_best_fit_so_far(monkeypatch):
    evaluate, values = Problem.evaluate, []

    def impatient(*args, **options):
        if len(values) == 3:
            raise KeyboardInterrupt
        point = evaluate(*args, **options)
        values.append(point.value)
        return point

    monkeypatch.setattr(Problem, "evaluate", impatient)
    fit = hm.fit(DECAY, runs(), starts=1)
    assert (fit.status, -fit.log_likelihood) == ("interrupted", min(values))


def test_no_steps_evaluate_the_start():
    fit = hm.fit(DECAY, runs(), steps=0)
    assert (fit.parameters, fit.converged) == ({"k": 1.0}, False)


SATURATING = hm.Model.parse("S -> P : V * S / (K + S)\nP -> : d * P^2\nS(0) = S_0\nfit V, K, d")


@settings(max_examples=10)
@given(st.floats(-9, 9), st.floats(-6, 6))
def test_the_answer_does_not_depend_on_the_units(amount, time):
    def field(t, y):
        return [-2 * y[0] / (3 + y[0]), 2 * y[0] / (3 + y[0]) - 0.1 * y[1] ** 2]

    c, s = 10**amount, 10**time
    exact = solve_ivp(field, (0, 6), [5, 0], t_eval=T, rtol=1e-11, atol=1e-12).y
    fit = hm.fit(
        SATURATING, hm.Experiment(T * s, {"S": exact[0] * c, "P": exact[1] * c}, {"S_0": 5 * c})
    )
    found = np.array(list(fit.parameters.values()))
    assert found / [c / s, c, 1 / (c * s)] == approx([2, 3, 0.1], rel=1e-5)


def test_a_fit_that_wanders_into_a_stiff_region():
    t = np.geomspace(1e-5, 10, 15)
    b = 1e5 / (1e5 - 0.5) * (np.exp(-0.5 * t) - np.exp(-1e5 * t))
    model = hm.Model.parse("A -> B : f * A\nB -> : k * B\nA(0) = 1\nfit f = 10, k = 1")
    fit = hm.fit(model, {"time": t, "B": b}, starts=1)
    assert fit.parameters == approx({"f": 1e5, "k": 0.5}, rel=1e-5)
    assert fit.point.prediction.tolerances.variant


def reads(name):
    return lambda p, ts, covariates, y0, solver: closed_form(
        p, ts, {}, y0 * covariates[name], solver
    )


@pytest.mark.parametrize(
    ("mistake", "cure"),
    [
        (lambda: hm.fit(model_of(reads("strat")), runs()), "Did you mean 'start'"),
        (lambda: hm.fit(model_of(lambda *a: closed_form(*a).T), runs()), r"\(len\(ts\), len"),
        (lambda: hm.fit(model_of(y0=lambda p, c: [1, 2]), runs()), "one value for each"),
        (lambda: model_of(y0=(1, 2)), "one number for each state"),
        (lambda: hm.fit(model_of(noise={"B": 0.1}), runs()), "noise model for 'B'"),
        (lambda: hm.fit(model_of(noise="normal(sd)"), runs()), "'sd'"),
        (lambda: hm.fit(model_of(closed_form, doses="add 1 to A at 1"), runs()), "solver.solve"),
        (lambda: hm.fit(DECAY, runs(), holdout="r9"), "Choose from"),
        (lambda: hm.fit(DECAY, runs(), starts=0), "1 or more"),
        (lambda: hm.fit(DECAY.with_predictors({"k": lambda: 1.0}), runs()), "nothing to fit"),
        (
            lambda: hm.fit(model_of(reads("u"), y0=[1]), {"t": T, "A": T, "u": T}),
            r"args\['u'\]",
        ),
    ],
)
def test_mistakes_name_their_cure(mistake, cure):
    with pytest.raises(ValueError, match=cure):
        mistake()


@pytest.mark.parametrize(("absorb", "remove"), [(1.2, 0.25), (0.25, 1.2)])
def test_the_start_decides_between_mirror_images(absorb, remove):
    text = "gut -> blood : a * gut\nblood -> : e * blood\ngut(0) = 1\nC = blood / V\nfit V = 1"
    measured = np.exp(-0.25 * T) - np.exp(-1.2 * T) + 1e-3 * (-1) ** np.arange(8)
    model = hm.Model.parse(f"{text}, a = {absorb}, e = {remove}")
    for seed in range(4):
        found = hm.fit(model, {"time": T, "C": measured}, seed=seed).parameters
        assert (found["a"], found["e"]) == approx((absorb, remove), rel=0.02)


def test_a_held_out_run_that_cannot_be_solved_does_not_lose_the_fit():
    model = hm.Model.parse("A' = k * A^2\nA(0) = a\nfit k")
    data = {"experiment": list("xxy"), "time": [0.5, 1, 1], "A": [4 / 3, 2, 9], "a": [1, 1, 5]}
    fit = hm.fit(model, data, holdout="y")
    assert (fit.parameters["k"], fit.held_out) == (approx(0.5), None)
    assert any("cannot predict what was held out" in warning for warning in fit.warnings)


def test_a_relation_needs_no_times_and_may_divide_by_a_blank():
    x = np.array([0, 0.1, 0.3, 1, 3, 10, 30])
    model = hm.Model.parse("y = V / (1 + (K / x)^n)\nfit V, K, n")
    fit = hm.fit(model, {"x": x, "y": 2 * x**2 / (1.5**2 + x**2)})
    assert fit.parameters == approx({"V": 2, "K": 1.5, "n": 2})
    assert fit.warnings == []


def test_a_learned_oscillator_is_not_flattened():
    t = np.linspace(0.2, 10, 50)
    data = {"time": t, "x": np.cos(t) + np.random.default_rng(0).normal(0, 0.01, 50)}
    fit = hm.fit(hm.Model.parse("x'' = r\nlearn r(x) in [-inf, inf]\nx(0) = 1"), data)
    assert np.asarray(fit.predictors["r"]({"x": [-0.5, 0.5]})) == approx([0.5, -0.5], abs=0.03)
