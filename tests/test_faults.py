"""Faults that users of other tools have reported, each with its right answer under defaults.

The values are closed forms, or come from SciPy.
"""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from pytest import approx

import hybridmodels as hm
from hybridmodels.inference.problem import Problem

DECAY = "A -> : k * A\nA(0) = 1\nfit k"


def fit(text, **columns):
    return hm.fit(hm.Model.parse(text), columns)


def solve(text, times, data=None, **options):
    return hm.simulate(hm.Model.parse(text), data, times=times, **options)


def gradient(text, quantity, times, method="auto"):
    """Values, and derivatives by name, as the fitter sees them."""
    data = hm.read_data({"time": times, quantity: np.ones(len(times))})
    problem = Problem.build(hm.Model.parse(text), data, hm.Solver(method))
    table = problem.predict(problem.unknowns.start).mean
    names = problem.model.equations.constants
    return table[:, 0], {name: table[:, 1 + problem.unknowns.index[name]] for name in names}


def test_first_sample_is_not_at_zero():
    found = fit(DECAY, time=[2, 4, 6, 8], A=[0.548812, 0.301194, 0.165299, 0.090718])
    assert found.converged
    assert found.parameters["k"] == approx(0.3, rel=1e-5)
    assert found.predict(times=[8])["A"] == approx([0.090718], rel=1e-5)


def test_replicates():
    found = fit(DECAY, time=[0, 0, 1, 1, 1, 2], A=[1.02, 0.98, 0.7, 0.6, 0.5, 0.3])
    assert found.n_observations == 6
    assert found.parameters["k"] == approx(0.537836, abs=1e-6)
    assert found.sum_of_squares == approx(0.0232536, abs=1e-7)


@pytest.mark.parametrize("noise", ["", "fit s\nnoise all = lognormal(s)"])
@pytest.mark.parametrize("flip", [1, -1])
def test_blank_cells_and_column_order(tmp_path, noise, flip):
    header = ["B", "t", "Z", "pH"]
    rows = [
        ["0.864665", "4", "", "7"],
        ["", "1", "0.606531", "7"],
        ["0.632121", "2", "0.367879", "7"],
    ]
    path = tmp_path / "runs.csv"
    path.write_text("\n".join(",".join(row[::flip]) for row in [header, *rows[::flip]]))
    found = hm.fit(hm.Model.parse(f"Z -> B : k * Z\nZ(0) = 1\nfit k\n{noise}"), path)
    assert (found.n_observations, found.status) == (4, "converged")
    assert found.parameters["k"] == approx(0.5, rel=1e-5)
    assert any("'pH'" in warning for warning in found.warnings)


def test_values_below_a_limit():
    text = "A -> : k * A\nA(0) = 10\nfit k\nnoise A = normal(0.5)"
    found = fit(text, time=[1, 2, 3, 4, 5, 6], A=[6.3, 3.5, 2.4, "<2", "<2", "<2"])
    assert found.parameters["k"] == approx(0.49553, abs=1e-5)
    assert found.n_observations == 6


@pytest.mark.parametrize(
    "names", [("lambda", "E", "N", "gamma"), ("beta", "Q", "RR", "deg"), ("O", "I0", "C", "S0")]
)
def test_names_that_others_own(tmp_path, names):
    a, e, n, g = names
    text = (
        f"S -> I : {a}*{e}*S/{n}\nI -> : {g}*I\n{e} = 2\n{n} = 4\nfit {a} = 1\n{g} = 0.25\nS(0) = 1"
    )
    hm.fit(hm.Model.parse(text), {"time": [2], "S": [0.4]}, steps=0).save(tmp_path / "fit.hmfit")
    found = hm.load(tmp_path / "fit.hmfit").predict(times=[2])
    assert (found["S"][0], found["I"][0]) == approx((0.367879, 0.477302), abs=1e-6)


@pytest.mark.parametrize("left", ["2 A", "A + A"])
def test_factor_of_two(left):
    text = f"{left} -> B\nfit k_1 = 0.5\nA(0) = 1"
    found = solve(text, [2])
    assert (found["A"][0], found["B"][0]) == approx((1 / 3, 1 / 3))
    assert "-2" in hm.Model.parse(text).odes().replace(" ", "")


def two_temperatures(header, values, rates=(0.01, 0.0192426)):
    t = np.tile([20.0, 50, 100], 2)
    return {
        "experiment": np.repeat(["a", "b"], 3), "time": t, header: np.repeat(values, 3),
        "A": np.exp(-np.repeat(rates, 3) * t),
    }  # fmt: skip


ARRHENIUS = "A -> : arrhenius(k, Ea, {}, 298.15) * A\nA(0) = 1\nfit k, Ea"


@pytest.mark.parametrize(
    ("argument", "header", "values"),
    [
        ("T", "T", (298.15, 308.15)),
        ("T + 273.15", "T [°C]", (25, 35)),
        ("T + 273.15", "T", (25, 35)),
    ],
)
def test_kelvin(argument, header, values):
    found = fit(ARRHENIUS.format(argument), **two_temperatures(header, values))
    assert found.parameters["Ea"] == approx(5e4, rel=1e-3)


def test_celsius_at_and_below_zero():
    rates = 0.01 * np.exp(-5e4 / 8.314462618 * (1 / np.array([273.15, 253.15]) - 1 / 298.15))
    found = fit(ARRHENIUS.format("T + 273.15"), **two_temperatures("T", (0, -20), rates))
    assert found.parameters["Ea"] == approx(5e4, rel=1e-4)


@pytest.mark.parametrize(
    ("argument", "header", "values", "cure"),
    [
        ("T", "T", (25, 35), r"\+ 273.15"),
        ("T", "T (°C)", (250, 350), r"\+ 273.15"),
        ("T + 273.15", "T [K]", (298.15, 308.15), "Remove the addition"),
    ],
)
def test_celsius_is_refused(argument, header, values, cure):
    with pytest.raises(hm.DataError, match=cure):
        fit(ARRHENIUS.format(argument), **two_temperatures(header, values))


def test_constants_of_very_different_size():
    t, temperature = np.tile([30.0, 100, 300, 1000], 4), np.repeat([320.0, 330, 340, 350], 4)
    measured = np.exp(-1e13 * np.exp(-1e5 / (8.314462618 * temperature)) * t)
    text = "A -> : k0 * exp(-Ea / (8.314462618 * T)) * A\nA(0) = 1\nfit k0 = 1e10, Ea = 8e4"
    found = fit(text, experiment=temperature.astype(str), time=t, T=temperature, A=measured)
    assert found.converged
    assert found.parameters == approx({"k0": 1e13, "Ea": 1e5}, rel=1e-3)


@pytest.mark.parametrize("unit", [1e-9, 1.0])
def test_tiny_concentrations(unit):
    t = np.array([1.0, 3, 9, 30, 100])
    found = fit("A' = -k * A^2\nA(0) = a\nfit k", time=t, A=unit / (1 + t), a=np.full(5, unit))
    assert found.parameters["k"] * unit == approx(1, rel=1e-6)
    assert found.predict(times=[1, 9])["A"] / unit == approx([0.5, 0.1], rel=1e-6)


@pytest.mark.parametrize("method", ["auto", "stiff"])
def test_zero_raised_to_a_fitted_power(method):
    text = "A' = {}\nP' = k * A^n\nfit k = 1, n = 0.5"
    value, by = gradient(text.format(1), "P", [2], method)
    assert (value[0], by["k"][0], by["n"][0]) == approx((1.885618, 1.885618, 0.049932), abs=1e-6)
    value, by = gradient(text.format(0), "P", [2], method)
    assert (value[0], by["k"][0], by["n"][0]) == (0, 0, 0)


def test_a_reactant_runs_out():
    text = "A -> B : k * sqrt(A)\nA(0) = 1\nfit k = 1"
    value, by = gradient(text, "A", [1, 3, 5])
    assert value == approx([0.25, 0, 0], abs=1e-7)
    assert by["k"] == approx([-0.5, 0, 0], abs=1e-4)
    found = solve(text, [1, 3, 5])
    assert found["A"] + found["B"] == approx(1, abs=1e-12)


def test_a_learned_rate_consumes_nothing_that_is_not_there():
    t = np.linspace(0, 1.5, 12)
    model = hm.Model.parse("A -> B : r\nlearn r(A)\nA(0) = 1")
    found = hm.fit(model, {"time": t, "A": 1 - 0.5 * t + 0.002 * (-1) ** np.arange(12)}, starts=1)
    later = found.predict(times=[1, 50])
    assert later["A"] == approx([0.5, 0], abs=5e-3)
    assert later["A"].min() > -1e-9
    assert later["B"][1] == approx(1, abs=1e-9)
    assert found.predict(times=[1, 50], set={"A(0)": 0})["B"] == approx(0, abs=0)


@pytest.mark.parametrize(
    ("line", "data"),
    [
        ("u = if(t > 50, if(t < 50.01, 1000, 0), 0)", None),
        ("u = if(abs(t - 50.005) < 0.005, 1000, 0)", None),
        ("hold u", {"time": [50, 50.01], "u": [1000, 0]}),
    ],
)
def test_a_short_pulse_is_not_skipped(line, data):
    assert solve(f"A' = -0.1 * A + u\n{line}", [60], data)["A"] == approx([3.680634], abs=1e-6)


@pytest.mark.parametrize(
    ("line", "data"),
    [
        ("add 10 to A at 10", None),
        ("add 5 to A at 10, 10", None),
        ("add dose to A", {"time": [10, 12], "dose": [10, None]}),
        ("add dose to A", {"time": [10, 10], "dose": [5, 5]}),
    ],
)
def test_a_dose_is_not_moved(line, data):
    found = solve(f"A' = -0.1 * A\n{line}", [5, 10, 12], data)
    assert found["A"] == approx([0, 0, 8.187308], abs=1e-6)


@pytest.mark.parametrize("method", ["auto", "stiff"])
@pytest.mark.parametrize("times", [[5], [2, 5]])
def test_gradient_of_a_switching_time(method, times):
    text = "A' = if(t < T, -k * A, 0)\nA(0) = 1\nfit k = 0.4, T = 2"
    value, by = gradient(text, "A", times, method)
    assert (value[-1], by["k"][-1], by["T"][-1]) == approx(
        (0.449329, -0.898658, -0.179732), abs=1e-6
    )


@pytest.mark.parametrize("differentiate", [jax.grad, jax.jacfwd])
@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit])
def test_gradient_of_a_switching_time_in_python(differentiate, wrap):
    @wrap
    def rate(t, y, p):
        return jnp.where(t < p[1], -p[0] * y, 0.0)

    def end(p):
        return hm.Solver("explicit").solve(lambda t, y, _: rate(t, y, p), [5.0], [1.0])[0, 0]

    found = jax.jit(differentiate(end))(np.array([0.4, 2.0]))
    assert np.asarray(found) == approx([-0.898658, -0.179732], abs=1e-6)


def test_stiff_chemistry():
    text = "A -> B\n2 B -> B + C\nB + C -> A + C\nfit k_1 = 0.04, k_2 = 3e7, k_3 = 1e4\nA(0) = 1"
    found = solve(text, [40, 4e4])
    table = np.array([found[name] for name in "ABC"]).T
    assert table[0] == approx([0.7158271, 9.185535e-6, 0.2841637], rel=1e-6)
    assert table[1] == approx([0.03898338, 1.621768e-7, 0.9610165], rel=1e-6)
    assert table.sum(axis=1) == approx(1, abs=1e-12)
    assert np.isfinite(list(gradient(text, "A", [40, 4e4])[1].values())).all()


def test_a_failed_solve_is_no_result():
    model = hm.Model.parse("A' = k * A^2\nA(0) = 1\nfit k = 1")
    data = {"time": [0.5, 1, 1.5], "A": [4 / 3, 2, 4]}
    found = hm.fit(model, data, starts=[{"k": 0.1}, {"k": 1}, {"k": 2}])
    assert found.parameters["k"] == approx(0.5, rel=1e-6)
    assert found.to_dict()["failed_starts"] == 2
    assert hm.fit(model, data).parameters["k"] == approx(0.5, rel=1e-6)
    with pytest.raises(hm.SolveError, match=r"at t = 2\b.*without bound"):
        found.predict(times=[3])
    with pytest.raises(hm.SolveError, match=r"starting values do not work.*at t = 1\b"):
        hm.fit(model, data, starts=1)
