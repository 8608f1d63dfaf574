"""Events, algebraic rules, computed stoichiometry, missing formulas and submodels."""

import importlib
from pathlib import Path

import libsbml
import numpy as np
import pytest
from scipy.optimize import brentq

import hybridmodels as hm
from hybridmodels.expressions import fold
from hybridmodels.formats.sbml.contents import read_contents
from hybridmodels.formats.sbml.importing import SbmlImporter, read_sbml_system

DECAY = {"A": ("c", 1)}, {"k": 1}, [({"A": 1}, {}, "k * A")]


def starts(path):
    system = read_sbml_system(path)
    return {state: fold(value, system.fixed) for state, value in system.initial.items()}


@pytest.mark.parametrize("seed", [2, 8, 12])
def test_random_models_agree_with_libroadrunner(monkeypatch, tmp_path, seed):
    monkeypatch.syspath_prepend(Path(__file__).parents[3] / "benchmarks")
    study = importlib.import_module("random_sbml")
    assert max(study.errors(seed, tmp_path)) < study.TOLERANCE


def test_events_set_values_exactly_and_read_them_at_their_own_time(sbml):
    path = sbml(
        {"A": ("c", 0), "H": ("c", 1e18)},
        {"dose": 0, "s": 0.7, "y": 0, "n": 0, "due": 1},
        rules={"dose": "piecewise(1, time < 1, 10)"},
        rates={"y": "piecewise(1, s == 0.1, 0)"},
        events=[
            ("time >= 1", {"A": "A + dose", "s": "0.1", "H": "1"}),
            ("time == 2 && A > 1", {"A": "A + 5"}),
            ("time >= due", {"n": "n + 1", "due": "due + 1"}),
        ],
    )
    found = hm.simulate(path, times=[1.5, 3.5])
    expected = {"A": [10, 15], "H": [1, 1], "y": [0.5, 2.5], "n": [1, 3]}
    for name, values in expected.items():
        np.testing.assert_allclose(found[name], values, rtol=1e-7, err_msg=name)


def test_events_at_time_0_set_each_other_off(sbml):
    events = [
        ("A > 0.5", {"A": "5"}),
        ("A > 0.2", {"k": "100"}, {"initial": True}),
        ("A > 2", {"k": "k + A"}, {"initial": True}),
    ]
    assert starts(sbml(*DECAY, events=events)) == {"A": 5, "k": 6}


def test_events_at_time_0_follow_fitted_starts(sbml):
    events = [(f"A < {limit}", {"A": "A + 2"}) for limit in (1, 0, -1, -2)]
    events += [("A > 2", {"k": "7"}, {"initial": True})]
    path = sbml(DECAY[0], {"k": 1, "a": 1}, DECAY[2], starts={"A": "a"}, events=events)
    system = hm.Model.parse("\n".join(SbmlImporter(read_contents(path), {"a"}).lines())).equations
    for a, expected in ((0.5, [2.5, 7]), (1.5, [1.5, 1]), (3, [3, 1])):
        values = {"a": a}
        for name, expr in system.definitions.items():
            values[name] = fold(expr, values)
        assert [fold(system.initial[name], values) for name in "Ak"] == expected


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ({"priority": "1"}, {"priority": "2"}, 2),
        ({"priority": "1", "in_turn": True}, {"priority": "2"}, 4),
        ({"priority": "1", "persistent": False}, {"priority": "2"}, 3),
        ({"priority": "5 * A"}, {"priority": "2", "in_turn": True}, 6),
    ],
)
def test_events_of_one_moment_take_turns(sbml, first, second, expected):
    events = [("A < 1.5", {"A": "A + 1"}, first), ("A < 1.5", {"A": "3 * A"}, second)]
    assert starts(sbml(*DECAY, events=events))["A"] == expected


def test_a_linear_algebraic_rule_becomes_a_formula(sbml):
    path = sbml(
        DECAY[0] | {"B": ("c", 9)},
        {"k": 1, "total": 0, "x": 0, "p": 0},
        DECAY[2],
        rules={"total": "A + 2 * B"},
        algebraic={"B": "total - 5", "x": "-x / 4 + B"},
        starts={"p": "x"},
        rates={"p": "0"},
    )
    assert not read_sbml_system(path).algebraic and starts(path)["p"] == 8


def test_coupled_algebraic_rules_are_solved(sbml):
    algebraic = {"x": "x^3 + y - 2 * A", "y": "y - x * A"}
    path = sbml(DECAY[0], {"k": 1, "x": 1, "y": 1}, DECAY[2], algebraic=algebraic)
    expected = [brentq(lambda x, a: x**3 + x * a - 2 * a, 0, 2, (a,)) for a in np.exp([0, -2])]
    np.testing.assert_allclose(hm.simulate(path, times=[0, 2])["x"], expected, rtol=1e-6)


def test_rates_of_change_and_reactions_can_be_read_at_the_start(sbml):
    path = sbml(
        {"A": ("c", 3)},
        {"k": 2, "p": 0, "q": 0},
        [({"A": "n"}, {}, "k")],
        compartments={"c": 4},
        functions={"slope": "lambda(x, rateOf(x))"},
        rates={"c": "0.5", "p": "0", "q": "0"},
        starts={"p": "R1", "q": "slope(A) + rateOf(k)", "n": "2.5"},
    )
    assert (starts(path)["p"], starts(path)["q"]) == (2, (-2.5 * 2 - 3 * 0.5) / 4)


def test_elements_without_formulas_have_no_effect(sbml):
    def edit(model):
        model.createInitialAssignment().setSymbol("A")
        model.createAssignmentRule().setVariable("k")
        model.createAlgebraicRule(), model.createConstraint()
        model.getReaction(1).getKineticLaw().setMath(None)
        model.getEvent(0).getTrigger().setMath(None)
        model.getEvent(1).createDelay(), model.getEvent(1).createPriority()
        model.getParameter("unused").unsetValue()

    events = [("time > 1", {"A": "2"}), ("time > 1", {"A": "3"})]
    path = sbml(DECAY[0], {"k": 1, "unused": 1}, DECAY[2] * 2, events=events, edit=edit)
    system = read_sbml_system(path)
    assert fold(system.rates["A"], system.fixed | {"A": 2}) == -2
    assert [fold(value) for event in system.events for _, value in event.assignments] == [3]


def test_a_constraint_becomes_a_quantity_that_is_1_while_it_holds(sbml):
    rule = read_sbml_system(sbml(*DECAY, constraints=["A > 0.5"])).definitions["constraint_1"]
    assert [fold(rule, {"A": a}) for a in (1, 0.1)] == [1, 0]


def test_level_1(sbml):
    document = libsbml.readSBML(str(path := sbml(*DECAY, level=(2, 4))))
    assert document.setLevelAndVersion(1, 2, False)
    path.write_text(libsbml.writeSBMLToString(document))
    system = read_sbml_system(path)
    assert fold(system.rates["A"], system.fixed | {"A": 2}) == -2


def test_submodels_come_from_files_beside_the_model(sbml, tmp_path, monkeypatch):
    (tmp_path / "parts").mkdir()
    sbml(DECAY[0], {"k": 5}, DECAY[2], name="parts/inner.xml")
    sbml(*DECAY, submodels={"deep": ("inner.xml", {"A": "A"})}, name="parts/outer.xml")
    sbml(DECAY[0], {"k": 100}, DECAY[2], name="inner.xml")  # where libSBML would look first
    monkeypatch.chdir(tmp_path)
    system = read_sbml_system(sbml(DECAY[0], submodels={"part": ("parts/outer.xml", {"A": "A"})}))
    assert system.states == ("A",) and fold(system.rates["A"], system.fixed | {"A": 1}) == -6


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("https://example.invalid/part.xml", "Nothing is downloaded"),
        ("../part.xml", "beside this one"),
        ("doctype.xml", "DOCTYPE"),
        ("model.xml", "part of itself"),
        ("empty.xml", "cannot be joined"),
    ],
)
def test_doubtful_submodels_are_refused(sbml, tmp_path, source, words):
    text = sbml(name="empty.xml").read_text()
    (tmp_path / "doctype.xml").write_text(text.replace("<sbml ", "<!DOCTYPE sbml><sbml "))
    with pytest.raises(hm.ModelError, match=words):
        read_sbml_system(sbml(DECAY[0], submodels={"part": (source, {"A": "A"})}))


def test_triggers_see_each_turn_and_an_instant_that_is_moved_to_the_past_never_comes(sbml):
    events = [
        ("time >= 2", {"x": "5"}),
        ("time >= 2", {"x": "0"}),
        ("x > 4", {"q": "1"}),
        ("time >= 2.5", {"T": "1"}),
        ("time == T", {"n": "n + 1", "T": "T + 1"}),
    ]
    path = sbml(parameters={"x": 0, "q": 0, "T": 0.3, "n": 0}, events=events)
    found = hm.simulate(path, times=[4])
    assert [found[name][0] for name in "xqn"] == [0, 1, 3]  # n counts 0.3, 1.3 and 2.3
