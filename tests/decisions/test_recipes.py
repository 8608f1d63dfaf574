import json
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
from pytest import approx
from scipy import stats
from scipy.optimize import brentq
from typer.testing import CliRunner

import hybridmodels as hm
from hybridmodels.cli import app

BENCHMARKS = Path(__file__).parents[2] / "benchmarks"
CHAIN = hm.Model.parse("A -> B : 2 * A\nB -> C : B\nA(0) = 1")


@pytest.mark.parametrize(
    ("name", "stages", "optimum"),
    [("BATCH", 10, 0.6100704), ("PROTEIN", 15, 32.2866462), ("PATH", 20, 0.1703579)],
)
def test_textbook_optima(monkeypatch, name, stages, optimum):
    """The optima are those of CasADi with IPOPT, and SciPy runs our recipe."""
    monkeypatch.setattr(sys, "path", [str(BENCHMARKS), *sys.path])
    known = runpy.run_path(str(BENCHMARKS / "recipes.py"))
    case = known[name]
    states = known["resimulated"](case, known["ours"](case, stages)())
    assert abs(case.goal(states[-1])) == approx(optimum, rel=1e-5)


def test_the_best_time_to_stop_and_a_limit_along_the_way():
    free = hm.optimize(CHAIN, maximize="B", vary={"until": (0.1, 5)})
    assert (free.until, free.objective["value"]) == approx((np.log(2), 0.5), rel=1e-4)
    ranges = {"until": (0.1, 5), "A(0)": (0.5, 9)}
    limited = hm.optimize(CHAIN, maximize="B + C", vary=ranges, subject_to="B <= 1")
    assert limited.is_optimal and limited.inputs == approx({"until": 5, "A(0)": 2}, rel=1e-5)


def test_limits_that_cannot_be_met_give_the_nearest_miss():
    ranges, claim = {"until": (0.1, 5)}, "value_at(B, until) >= 0.9"
    recipe = hm.optimize(CHAIN, minimize="C", vary=ranges, subject_to=claim)
    assert recipe.status == "infeasible"
    assert recipe.constraints[0]["margin"] == approx(-0.4, rel=1e-4)


def test_a_root_of_an_input_does_not_hold_it_at_zero():
    model = hm.Model.parse("A' = sqrt(u) - A\ncost' = u")
    recipe = hm.optimize(model, maximize="A - cost", until=3, vary={"u": (0, 1)}, stages={"u": 3})
    assert recipe.inputs["u"] == approx((np.diff(np.exp(np.arange(-3, 1))) / 2) ** 2, rel=0.01)


@pytest.fixture(scope="module")
def ovens():
    times, rng, runs = np.array([0, 0.5, 1, 2, 4.0]), np.random.default_rng(0), []
    for kelvin in (305, 320, 335):
        exact = 1 - np.exp(-0.5 * np.exp(-5e3 * (1 / kelvin - 1 / 320)) * times)
        steps = np.append(kelvin, np.full(4, np.nan))
        steps[-1] = kelvin + 1  # a held input that varies is 0 before the start
        runs.append(hm.Experiment(times, {"B": rng.normal(exact, 0.02)}, {"T": steps}))
    text = "A -> B : arrhenius(k, Ea, T, 320) * A\nA(0) = 1\nfit k = 1, Ea = 4e4\nhold T"
    return hm.fit(hm.Model.parse(text), runs)


def test_a_confidence_puts_the_bound_of_the_interval_on_the_limit(ovens):
    question = {"maximize": "T", "until": 1, "vary": {"T": (290, 350)}, "subject_to": "B <= 0.3"}
    bold, sure = hm.optimize(ovens, **question), hm.optimize(ovens, **question, confidence=0.95)
    assert bold.constraints[0]["probability"] == approx(0.5, abs=0.02)
    assert sure.constraints[0]["probability"] == approx(0.95, abs=0.01)
    upper = ovens.interval("value_at(B, 1)", set=sure.inputs, level=0.9).upper
    assert upper == approx(0.3, abs=1e-3)


def test_a_confidence_for_a_straight_line_is_students(line):
    fit, x, best, variance = line

    def bound(t):
        spread = np.sqrt(variance * np.array([1, t]) @ np.linalg.inv(x.T @ x) @ [1, t])
        return best @ [1, t] + stats.t.ppf(0.9, 8) * spread - 8

    question = {"maximize": "y", "vary": {"until": (1, 30)}, "subject_to": "y <= 8"}
    assert hm.optimize(fit, **question, confidence=0.9).until == approx(brentq(bound, 1, 30), 3e-3)


def test_the_command_writes_a_recipe_that_simulate_reads(ovens, tmp_path):
    ovens.save(saved := tmp_path / "fit.hmfit")
    options = "--minimize area(T) --vary T=300:340 --stages T=3 --until 2 --json --out"
    claim = ["--subject-to", "value_at(B, until) >= 0.7"]
    done = CliRunner().invoke(
        app, ["optimize", str(saved), *claim, *options.split(), str(tmp_path)]
    )
    assert done.exit_code == 0 and json.loads(done.stdout)["status"] == "optimal"
    assert hm.simulate(saved, tmp_path / "recipe.csv")["B"][-1] == approx(0.7, abs=1e-5)
    assert (tmp_path / "recipe.png").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"vary": {}}, "nothing to vary"),
        ({"maximize": "Q"}, "does not have"),
        ({"confidence": 0.95}, "Only a fit"),
        ({"stages": {"A(0)": 3}}, "cannot have stages"),
        ({"subject_to": "A == 1"}, "Say when"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(ValueError, match=message):
        hm.optimize(CHAIN, **{"maximize": "B", "until": 1, "vary": {"A(0)": (1, 2)}} | options)


@pytest.fixture(scope="module")
def subjects():
    times, rng = np.array([1, 2, 4, 6, 9.0]), np.random.default_rng(0)
    rates = rng.lognormal(np.log(0.2), 0.35, 12)
    runs = [hm.Experiment(times, {"A": rng.normal(100 * np.exp(-k * times), 0.5)}) for k in rates]
    return hm.fit(hm.Model.parse("A' = -k * A\nA(0) = 100\nfit k = 0.1\nrandom k"), runs), rates


def test_a_confidence_holds_for_new_runs_with_random_effects(subjects):
    fit, rates = subjects
    question = {"minimize": "until", "vary": {"until": (1, 100)}, "confidence": 0.95}
    recipe = hm.optimize(fit, **question, subject_to="value_at(A, until) <= 5")
    logs = np.log(rates)  # the textbook bound for one more draw
    slowest = np.exp(logs.mean() - stats.t.ppf(0.95, 11) * logs.std(ddof=1) * np.sqrt(13 / 12))
    assert recipe.until == approx(np.log(20) / slowest, rel=0.06)


def test_a_named_run_has_its_own_half_life(subjects):
    fit, rates = subjects
    value, lower, upper = fit.interval("time_when(A < 50)", experiment="3", level=0.999)
    assert 0.95 * value < lower < np.log(2) / rates[2] < upper < 1.05 * value


@pytest.mark.slow
def test_a_learned_rate_is_kept_near_its_data():
    truth, times = hm.Model.parse("S -> P : 2 * S / (3 + S)\nS(0) = S0"), np.arange(1.0, 7)
    rng, runs = np.random.default_rng(0), []
    for start in (5, 12):
        exact = hm.simulate(truth, times=times, set={"S0": start})["S"]
        runs.append(hm.Experiment(times, {"S": rng.normal(exact, 0.05)}, {"S0": start}))
    fit = hm.fit(hm.Model.parse("S -> P : r * S\nS(0) = S0\nlearn r(S)"), runs)
    recipe = hm.optimize(fit, maximize="P", until=5, vary={"S0": (1, 100)})
    assert 12 < recipe.inputs["S0"] < 15.1 < recipe.next_experiment["inputs"]["S0"]
    tried = hm.simulate(truth, times=[5], set=recipe.inputs)["P"][0]
    assert recipe.objective["value"] == approx(tried, rel=0.05)


def test_doses_have_a_total_and_a_window_may_pass_the_end():
    model, ranges = hm.Model.parse("C' = -C\nadd dose to C"), {"dose": (0, 9)}
    question = {"maximize": "C", "until": 2, "vary": ranges, "stages": {"dose": 2}}
    found = hm.optimize(model, **question, subject_to="area(dose) <= 12").inputs
    assert found["dose"] == approx([3, 9], rel=1e-5)
    late = "C <= 1 for t in [0, 50]"
    found = hm.optimize(CHAIN, maximize="B", until=1, vary={"A(0)": (0, 9)}, subject_to=late)
    assert found.inputs["A(0)"] == approx(1, rel=1e-5)


def test_a_late_held_input_and_a_dose_among_zeros_are_varied_as_meant():
    model = hm.Model.parse("A' = F - A\nadd D to A\nhold F")
    like = {"time": [1, 2, 3], "F": [1, 1, 1], "D": [5, 0, 0]}
    recipe = hm.optimize(model, like, maximize="A", vary={"F": (0, 2), "D": (0, 9)})
    expected = 2 * (1 - np.exp(-3)) + 9 * np.exp(-2)
    assert recipe.objective["value"] == approx(expected)
    assert hm.simulate(model, recipe.table)["A"][-1] == approx(expected)


def test_probabilities_do_not_depend_on_units(ovens):
    question = {"maximize": "1e15 * B", "until": 1, "vary": {"T": (290, 350)}}
    unsure = hm.optimize(ovens, **question, subject_to="B <= 0.3")
    certain = hm.optimize(ovens, **question, subject_to="area(T^2) <= 1e5")
    assert unsure.constraints[0]["probability"] == approx(0.5, abs=0.02)
    assert certain.constraints[0]["probability"] == 1


@pytest.mark.parametrize("most", [1, 2])
def test_a_limit_that_rules_out_most_of_the_range(most):
    """Nearly every recipe drives A to all but 0, and breaks the limit."""
    model = hm.Model.parse("A -> : exp(8 * F) / 1000 * A\nA(0) = 1\nhold F")
    options = {"until": 60, "vary": {"F": (0, most)}, "stages": {"F": 3}}
    found = hm.optimize(model, minimize="A", subject_to="F <= 0.5", **options)
    assert found.is_optimal
    assert found.objective["value"] == approx(np.exp(-0.06 * np.exp(4)), rel=1e-3)
