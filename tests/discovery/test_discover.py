"""Whole searches. The data come from closed forms or from SciPy."""

import json

import numpy as np
import pytest
import sympy
from scipy.integrate import odeint
from typer.testing import CliRunner

import hybridmodels as hm
from hybridmodels.cli import app
from hybridmodels.discovery.tasks import formula_model
from hybridmodels.equations import parse, parse_expression
from hybridmodels.expressions import fold

LONG = 3000  # seconds, so that a busy machine changes nothing


def discover(data, **options):
    return hm.discover(data, budget=LONG, **options)


def runs(field, names, starts, times, noise=0.0):
    rng = np.random.default_rng(1)
    paths = (odeint(lambda y, t: field(*y), y0, times, rtol=1e-11, atol=1e-16) for y0 in starts)
    noisy = (path * rng.normal(1, noise, path.shape) for path in paths)
    return [hm.Experiment(times, dict(zip(names, path.T))) for path in noisy]


def forms_of(candidate):
    return candidate.sympy(numbers=False)


def values_of(candidate):
    return [constant.value for constant in candidate.constants.values()]


def schemes(found, rank=0):
    return [line.split(" :")[0] for line in found.to_dict()["candidates"][rank]["reactions"]]


@pytest.mark.parametrize(
    ("amount", "time", "expected"), [(1e-3, 1, [0.002, 5]), (1, 1 / 60, [0.12, 0.3])]
)
def test_the_reactions_do_not_depend_on_the_units(amount, time, expected):
    """Fault 20: once in M and seconds, and once in mM and minutes."""
    k1, k2 = 0.002 / time, 0.005 / amount / time
    data = runs(
        lambda a, b, c: [-k1 * a, k1 * a - 2 * k2 * b**2, k2 * b**2],
        "ABC", [(a * amount, 0, 0) for a in (0.5, 1, 2)], np.linspace(0, 2000 * time, 40),
    )  # fmt: skip
    found = discover(data, reactions=True)
    assert schemes(found) == ["A -> B", "2 B -> C"]
    assert values_of(found.best) == pytest.approx(expected, rel=1e-4)
    rates = found.best.sympy()
    assert abs((rates["A"] + rates["B"] + 2 * rates["C"]).subs({"A": 1, "B": 1})) < 1e-12
    assert f"A -> B : {expected[0]} * A" in str(found)
    assert not found.best.tied


def test_small_terms_of_a_general_system_are_kept_and_printed():
    data = runs(
        lambda a, b, c: [-2e-6 * a, 2e-6 * a - 1e-2 * b**2, 5e-3 * b**2],
        "ABC", [(a, 0, 0) for a in (5e-4, 1e-3, 2e-3)], np.linspace(0, 2e6, 40),
    )  # fmt: skip
    text = str(discover(data))
    for line in ("A' = -2e-6 * A", "B' = 2e-6 * A - 2 * 0.005 * B^2", "C' = 0.005 * B^2"):
        assert f"  {line}\n" in text


def test_names_that_sympy_owns_stay_names():
    """Fault 5, through discovery."""
    times = np.linspace(0, 8, 25)
    data = [
        hm.Experiment(times, {"S": np.exp(-e * times / 4)}, {"E": e, "lambda": other})
        for e, other in ((1, 3), (2, 1), (3, 4), (5, 2))
    ]
    best = discover(data).best
    e, s, k = map(sympy.Symbol, "ESk")
    assert forms_of(best) == {"S": -k * e * s}
    assert float(best.sympy()["S"].subs({e: 2, s: 1})) == pytest.approx(-0.5, rel=1e-5)
    assert best.latex() == {"S": r"\dot{S} = - 0.25 E S"}


def test_a_reversible_law_with_a_shared_denominator_is_listed_and_ties_get_an_experiment():
    def field(a, b):
        rate = (7 * a - 3 * b) / (4 * a + 2 * b + 6)
        return [-rate, rate]

    rng, times = np.random.default_rng(100), np.linspace(0, 10, 30)
    data = [
        hm.Experiment(times, {x: y + rng.normal(0, 0.2, 30) for x, y in run.measurements.items()})
        for run in runs(field, "AB", [(2, 0), (10, 0), (2, 2), (10, 2), (10, 1)], times)
    ]
    found = discover(data, reactions=True)
    law = "-k1 * A / (1 + b_A * A + b_B * B) + k2 * B / (1 + b_A * A + b_B * B)"
    listed = found.to_dict()["candidates"]
    assert law in [each["expressions"]["A"] for each in listed[:5]]
    lengths = [each["description_length"] for each in listed]
    assert lengths == sorted(lengths)
    assert [each["tied"] for each in listed] == [length < lengths[0] + 3 for length in lengths]
    advice = found.separations[0]
    assert advice["between"] == [0, 1] and set(advice["settings"]) == {"A(0)", "B(0)"}
    # The laws differ in how B inhibits, and no run had much B beside little A.
    assert advice["settings"]["B(0)"] > 3 and advice["distance"] > 2


@pytest.mark.slow
def test_an_oscillation_with_gaps_and_irregular_times_gives_a_model_that_fit_accepts():
    times = np.sort(np.append(0, np.random.default_rng(2).uniform(0, 15, 110)))
    (run,) = runs(
        lambda x, y: [x - 0.5 * x * y, 0.3 * x * y - 1.2 * y], "xy", [(2, 1)], times, 0.02
    )
    table = {"time": times + 1900} | {name: np.array(x) for name, x in run.measurements.items()}
    table["x"][1::4], table["y"][40:55] = np.nan, np.nan
    best = discover(table).best
    k1, k2, k3, k4, x, y = sympy.symbols("k1:5 x y")
    assert forms_of(best) == {"x": k1 * x - k3 * x * y, "y": -k2 * y + k4 * x * y}
    for constant, truth in zip(best.constants.values(), (1, 1.2, 0.5, 0.3)):
        assert abs(constant.value - truth) < 3.5 * constant.se < 0.05 * truth
    again = hm.fit(hm.Model.parse(best.model), table, steps=0)
    assert again.sum_of_squares == pytest.approx(best.sum_of_squares, rel=0.02)


def test_an_input_that_varies_drives_the_system():
    times = np.linspace(0, 20, 120)
    drive = 1 + np.sin(times) * np.cos(0.37 * times)
    path = odeint(lambda x, t: 2 * np.interp(t, times, drive) - 0.7 * x**2, 0.2, times, hmax=0.05)
    noisy = path[:, 0] + np.random.default_rng(0).normal(0, 0.01, 120)
    best = discover({"time": times, "x": noisy, "u": drive}, inputs=["u"]).best
    k1, k2, u, x = sympy.symbols("k1 k2 u x")
    assert forms_of(best) == {"x": k1 * u - k2 * x**2}
    assert values_of(best) == pytest.approx([2, 0.7], rel=0.03)


def test_soil_respiration_is_a_product_of_two_laws():
    rng, times = np.random.default_rng(0), np.linspace(0, 10, 8)
    data = []
    for heat in (5, 15, 25):
        for wet in (0.05, 0.1, 0.2, 0.4, 0.7, 1):
            rate = 0.4 * 2 ** ((heat - 15) / 10) * wet**0.7 / (0.3 + wet**0.7)
            carbon = 10 * np.exp(-rate * times) * rng.normal(1, 0.005, 8)
            data.append(hm.Experiment(times, {"C": carbon}, {"T": heat, "M": wet}))
    constants = discover(data).best.constants
    truth = {"k": 0.4, "Q10": 2, "K_M": 0.3 ** (1 / 0.7), "n_M": 0.7}
    assert {name: c.value for name, c in constants.items()} == pytest.approx(truth, rel=0.05)


def decay(seed=0):
    times = np.linspace(0, 5, 40)
    noise = np.random.default_rng(seed).normal(0, 0.01, 40)
    return {"time": times, "x": 3 * np.exp(-0.8 * times) + noise}


def test_nothing_is_compiled_for_a_candidate_and_a_search_repeats_exactly():
    first = discover(decay()).to_dict()
    compiled = len(formula_model._COMPILED.programs)
    assert discover(decay(1)).to_dict() != first == discover(decay()).to_dict()
    assert len(formula_model._COMPILED.programs) == compiled


def test_only_accepted_candidates_are_returned():
    def is_curved(system):
        values = {name: c.start for name, c in system.constants.items()}
        one, two = (fold(system.rates["x"], values | {"x": x}) for x in (1, 2))
        return abs(two - 2 * one) > 1e-6

    found = discover(decay(), accept=is_curved)
    assert found.candidates and all(is_curved(parse(each.model)) for each in found.candidates)
    refused = discover(decay(), accept=lambda system: False)
    assert refused.best is None and refused.warnings


@pytest.mark.parametrize("limit", [{"budget": 1e-3}, {"steps": 1}])
def test_a_search_that_is_cut_short_says_so_and_gives_what_it_has(limit):
    found = hm.discover(decay(), **limit)
    assert found.best is not None and "The search was stopped" in found.warnings[0]


@pytest.mark.parametrize("options", [{}, {"reactions": True}, {"order": 0}, {"order": 2}])
@pytest.mark.parametrize(("level", "noise"), [(0, 1), (5, 0.1), (5, 0), (0, 0)])
def test_noise_and_constants_give_nothing(level, noise, options):
    values = np.random.default_rng(3).normal(level, noise, 60)
    found = discover({"time": np.arange(60.0), "x": values}, **options)
    assert found.to_dict()["candidates"] == [] and "Nothing found" in str(found)


def test_a_relation_without_time():
    rng = np.random.default_rng(0)
    s, heat = rng.uniform(0, 5, 60), rng.uniform(280, 320, 60)
    rate = 2 * np.exp(5e4 / 8.314462618 * (1 / 300 - 1 / heat)) * s / (0.5 + s)
    best = discover({"S": s, "T": heat, "v": rate * rng.normal(1, 0.01, 60)}, order=0).best
    found = {name: constant.value for name, constant in best.constants.items()}
    assert found == pytest.approx({"k": 2, "Ea": 5e4, "K_S": 0.5}, rel=0.03)
    assert set(parse(best.model).inputs) == {"S", "T"}


def test_a_form_of_the_users_own():
    x = np.linspace(0, 400, 60)
    table = {"x": x, "y": 3 * np.tanh(x / 120)}
    best = discover(table, order=0, forms=["tanh(x / width)"]).best
    assert {n: c.value for n, c in best.constants.items()} == pytest.approx(
        {"k": 3, "width": 120}, rel=1e-4
    )


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({}, {"method": "guess"}, "no method 'guess'"),
        ({}, {"order": 3}, "order must be"),
        ({}, {"order": 2, "reactions": True}, "1 for reactions"),
        ({}, {"budget": 0}, "positive number of seconds"),
        ({}, {"inputs": ["u"]}, "no column 'u'"),
        ({}, {"model": "m.model", "reactions": True}, "its own reactions"),
        ({"cell count": np.arange(40.0)}, {}, "Rename it"),
        ({"time": np.zeros(40)}, {}, "two different times"),
        ({f"y{i}": np.arange(40.0) for i in range(6)}, {}, "7 varying columns"),
    ],
)
def test_refusals(change, options, message):
    with pytest.raises(ValueError, match=message):
        hm.discover(decay() | change, **options)


def test_the_command(tmp_path):
    table, out = tmp_path / "decay.csv", tmp_path / "out"
    np.savetxt(
        table, np.transpose([*decay().values()]), delimiter=",", header="time,x", comments=""
    )
    options = ["--json", "--budget", str(LONG), "--out", str(out)]
    result = CliRunner().invoke(app, ["discover", str(table), *options], catch_exceptions=False)
    best = json.loads(result.stdout)["candidates"][0]
    assert fold(parse_expression(best["equations"]["x"]), {"x": 1}) == pytest.approx(-0.8, rel=0.01)
    assert (out / "candidate_1.model").read_text() == best["model"]
    assert (out / "complexity.png").stat().st_size > 10_000
    assert CliRunner().invoke(app, ["discover", str(table), "--method", "guess"]).exit_code == 2
