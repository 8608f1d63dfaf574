import math
import sys

import libsbml
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import hybridmodels as hm
from hybridmodels.equations import parse, parse_expression
from hybridmodels.expressions import Name, fold
from hybridmodels.formats.sbml.contents import read_contents
from hybridmodels.formats.sbml.document import Formulas
from hybridmodels.formats.sbml.importing import SbmlImporter, read_sbml_system

TIMES = [0, 0.5, 1.3, 2.2, 4.1]
DECAY = {"A": ("c", 1)}, {"k": 1}, [({"A": 1}, {}, "k * A")]


def agree(model, path, runner, selections, **options):
    ours = hm.simulate(model, times=TIMES, **options)
    theirs = runner(path, TIMES, list(selections.values()))
    for name, expected in zip(selections, theirs.T):
        np.testing.assert_allclose(ours[name], expected, rtol=2e-6, atol=1e-9, err_msg=name)


def test_compartments_amounts_functions_rules_and_events(sbml, runner):
    path = sbml(
        {
            "A": ("cell", 3, "amount"), "B": ("nucleus", 0.5), "N": ("nucleus", 2, "substance"),
            "F": ("cell", 0.7, "boundary"), "G": ("bud", 1.5), "H": ("bud", 0.4, "boundary"),
        },
        {"k": 0.9, "K": 0, "u": 0, "t": 0.3, "lambda_": 0.2, "total": 0, "T": 2, "first": 0},
        [
            ({"A": 2, "F": 1}, {"B": 1}, "cell * mm(k * u, K, A) * F"),
            ({"B": 1}, {"N": 0.5}, "k * B", {"k": 0.25}),
            ({"N": 1}, {"G": 1}, "lambda_ * N * H"),
        ],
        compartments={"cell": 2, "nucleus": 0.4, "bud": 1.2},
        functions={"mm": "lambda(v, K, x, v * half(x, K))", "half": "lambda(K, x, K / (x + K))"},
        rules={"u": "piecewise(1, time < 1 || time > 3, 0.2 + t)", "total": "R1 + N + G"},
        rates={"t": "-0.1 * t * first", "bud": "0.3 * bud"},
        starts={"K": "2 * k", "first": "total + A", "B": "A / 4"},
        events=[("time >= T", {"A": "A + B", "B": "A", "lambda_": "1"}), ("1 < time", {"G": "2"})],
    )  # fmt: skip
    model = hm.read_sbml(path)
    selections = {n: f"[{n}]" for n in "ABGH"} | {n: n for n in ("N", "total", "bud")}
    agree(model, path, runner, selections | {"t_": "t"})
    assert parse(str(model)) == model.equations


def test_level_2_with_samples_at_the_times_of_events(sbml):
    events = [("time >= 2", {"A": "5"}), ("time > 3", {"A": "A + 1"}), ("time >= 0", {"A": "9"})]
    found = hm.simulate(sbml(*DECAY, events=events, level=(2, 4)), times=[0, 2, 3, 4])
    # In Level 2 a trigger that holds from the start never fires.
    np.testing.assert_allclose(found["A"], [1, 5, 5 / np.e, (5 / np.e + 1) / np.e], rtol=1e-6)


def test_an_event_at_time_0_changes_the_start(sbml):
    system = read_sbml_system(sbml(*DECAY, events=[("time >= 0", {"A": "A + 2 * k"})]))
    assert fold(system.initial["A"], system.fixed) == 3
    assert [fold(event.condition, {"t": 0}) for event in system.events] == [1]  # so never again


def in_turn(model):
    for event in model.getListOfEvents():
        event.setUseValuesFromTriggerTime(False)


@pytest.mark.parametrize(
    ("first", "second", "edit", "met", "apart"),
    [
        ("5", "7", None, 7, 7),
        ("A + 1", "A + 2", None, 3, 4),
        ("A + 1", "A + 2", in_turn, 4, 4),
        ("5", "2 * A", in_turn, 10, 10),
    ],
)
def test_events_whose_times_may_meet_overwrite_each_other(sbml, first, second, edit, met, apart):
    """Where they meet, SBML allows either order, but no mixture of the two."""
    events = [("time > 1", {"A": first}), ("time > T", {"A": second})]
    path = sbml({"A": ("c", 1)}, {"T": 9}, events=events, edit=edit)
    model = hm.Model.parse("\n".join(SbmlImporter(read_contents(path), given={"T"}).lines()))
    for time, expected in ((1, met), (2, apart)):
        assert hm.simulate(model, times=[3], set={"T": time})["A"] == pytest.approx(expected)


def test_an_instant_before_time_0_never_comes(sbml):
    system = read_sbml_system(sbml(*DECAY, events=[("time == -1", {"A": "9"})]))
    assert fold(system.initial["A"], system.fixed) == 1
    assert [fold(event.condition, {"t": 0}) for event in system.events] == [1]  # so never fires


def test_a_conversion_factor_scales_the_rate(sbml):
    path = sbml(DECAY[0], {"k": 1, "f": 3}, DECAY[2], edit=lambda m: m.setConversionFactor("f"))
    system = read_sbml_system(path)
    assert fold(system.rates["A"], system.fixed | {"A": 2}) == -6


def test_a_rate_law_can_be_swapped_for_learn(sbml):
    path = sbml({"S": ("c", 1), "P": ("c", 0)}, {"k": 1}, [({"S": 1}, {"P": 1}, "c * k * S")])
    text = str(hm.read_sbml(path))
    assert "S -> P : k * S  # R1" in text
    assert [*parse(text.replace("k * S", "r") + "learn r(S)").learned] == ["r"]


FORMULAS = [
    "root(3, x) + sqrt(y) + log(2, x) + log10(y) + ln(x) + exponentiale^y + pi",
    "sinh(x) + cosh(y) * tanh(x) - sec(x) + csc(y) + cot(x) + coth(y) + sech(x) + csch(y)",
    "min(x, y, 1) - max(x, -y) + abs(x - y) + 1.25e-7 * x",
    "piecewise(1, x < y && y < 2, 2, xor(x > 1, y > 1), 3, !(x != y), 4)",
    "floor(3 * x) - ceiling(-y * x) + factorial(floor(4 * x)) + root(3, x)",
    "arcsin(x / 4) + arccos(y / 3) + arctan(x - y) + arccot(x) + arcsec(x + 1) + arccsc(y + 1)",
    "arcsinh(y - x) + arccosh(x + 1) + arctanh(y / 3) + arcsech(x / 4) + arccoth(x + 1)",
    "piecewise(x, lt(0.6, x, y) || x == 2, -y) + (x >= y)",
]


@pytest.mark.parametrize("formula", FORMULAS)
@given(x=st.sampled_from([0.5, 1.0, 2.0]) | st.floats(0.1, 3), y=st.sampled_from([0.5, 1.0, 2.0]))
def test_formulas_have_the_values_that_libsbml_gives(formula, x, y):
    document = libsbml.SBMLDocument(3, 2)
    model = document.createModel()
    for name, value in (("x", x), ("y", y)):
        each = model.createParameter()
        each.setId(name), each.setValue(value), each.setConstant(True)
    node = libsbml.parseL3Formula(formula.replace("log(2, x)", "ln(x) / ln(2)"))
    libsbml.SBMLTransforms.clearComponentValues(model)
    expected = libsbml.SBMLTransforms.evaluateASTNode(node, model)
    tree = Formulas(model, "m").tree(libsbml.parseL3Formula(formula), "m")
    assert fold(tree, {"x": x, "y": y}) == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize(
    ("formula", "value"),
    [
        ("root(3, -4 * x)", -2),
        ("root(x + 3, -32)", -2),
        ("quotient(-7, x) + rem(-7, x) + rem(7.5, -x)", -3 - 1 + 1.5),
        ("factorial(x - 2) + factorial(7 * x)", 1 + math.factorial(14)),
        ("factorial(50 * x)", math.factorial(100)),
        ("arcsinh(-1e9 * x) + arccsch(-x)", math.asinh(-2e9) + math.asinh(-0.5)),
        ("arcsin(x)", math.nan),
    ],
)
def test_formulas_at_the_edges(formula, value):
    tree = Formulas(None, "m").tree(libsbml.parseL3Formula(formula), "m")
    assert fold(tree, {"x": 2}) == pytest.approx(value, rel=1e-12, nan_ok=True)


def setting(create, formula):
    return lambda model: create(model).setMath(libsbml.parseL3Formula(formula))


TIMED = [("time > 1", {"A": "1"})]
DOUBLING = {f"f{i}": f"lambda(x, f{i - 1}(x) + f{i - 1}(x))" for i in range(1, 40)}


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"rules": {"k": "delay(A, 1)"}}, "function 'delay' is not supported"),
        ({"rules": {"k": "A"}, "starts": {"A": "rateOf(k)"}}, "the rateOf 'k'"),
        ({"rules": {"k": "q"}}, "'q' is no compartment"),
        ({"rules": {"k": "2 * k"}}, "by itself"),
        ({"rates": {"A": "1"}}, "both a rule and a reaction"),
        ({"functions": {"f": "lambda(x, f(x))"}, "rules": {"k": "f(1)"}}, "calls itself"),
        ({"functions": {"f0": "lambda(x, x)"} | DOUBLING, "rules": {"k": "f39(1)"}}, "terms"),
        ({"events": TIMED, "edit": setting(lambda m: m.getEvent(0).createDelay(), "1")}, "delay"),
        ({"algebraic": {"A": "k - 1"}}, "do not determine one variable each"),
        ({"algebraic": {"k": "k^3 + k - 1"}, "starts": {"A": "k"}}, "a start that depends on 'k'"),
        ({"events": [("A > 0", {"A": "-1"}), ("A < 0", {"A": "1"})]}, "never stop firing"),
        ({"edit": lambda m: m.getReaction(0).setFast(True), "level": (3, 1)}, "fast reaction"),
        ({"edit": lambda m: m.getReaction(0).unsetKineticLaw()}, "no kinetic law"),
        ({"edit": lambda m: m.getParameter(0).unsetValue()}, "'k' has no value"),
    ],
)
def test_refusals_name_their_cause(sbml, options, words):
    with pytest.raises(hm.ModelError, match=words):
        read_sbml_system(sbml(*DECAY, **options))


QUAL = 'xmlns:qual="http://www.sbml.org/sbml/level3/version1/qual/version1" qual:required="true"'


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("<sbml ", '<!DOCTYPE sbml [<!ENTITY a "aaaa"><!ENTITY b "&a;&a;">]><sbml ', "DOCTYPE"),
        ("<sbml ", '<!DOCTYPE sbml [<!ENTITY a SYSTEM "other.txt">]><sbml ', "DOCTYPE"),
        ("<ci> k </ci>", "<apply><minus/>" * 5000 + "<cn>1</cn>" + "</apply>" * 5000, "deeper"),
        ("<ci> k </ci>", "<cn>1</cn>" * 30_000, "terms"),
        ("<sbml ", f"<sbml {QUAL} ", "package 'qual'"),
        ("</sbml>", "", "not XML"),
        ('id="k"', 'id="k&#10;fit x"', "not valid"),
    ],
    ids=range(7),
)
def test_doubtful_xml_is_refused(sbml, old, new, words):
    path = sbml(*DECAY, level=(3, 1))
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(hm.ModelError, match=words):
        read_sbml_system(path)


def test_a_missing_extra_is_named(sbml, monkeypatch):
    path = sbml(*DECAY)
    monkeypatch.setitem(sys.modules, "libsbml", None)
    with pytest.raises(ValueError, match=r"hybridmodels\[petab\]"):
        hm.read_sbml(path)


EXPORTED = """
2 A + E -> 1/3 B + E : arrhenius(k, 5e4, T, 300) * A^2 * E * if(t < 1, 1, 0.5)
B <-> C : λ * B - volume * C * sqrt(A)
x'' = -x - 0.1 * x' + log10(1 + B) + max(sin(pi * t), 0)
total = A + log(1 + C)
A(0) = 2 * k
E(0) = 1
x(0) = A(0) / 2
volume = 0.1
add 1 to A at 1, 2
add 0.5 * B to A at late
late = 2
fit k = 0.7, λ = 0.4
"""


def test_an_exported_model_is_valid_and_simulates_the_same(tmp_path, runner):
    model, path = hm.Model.parse(EXPORTED), tmp_path / "out.xml"
    hm.write_sbml(model, path, {"T": 310})
    document = libsbml.readSBMLFromFile(str(path))
    document.checkConsistency()
    assert not document.getNumErrors(libsbml.LIBSBML_SEV_ERROR)
    selections = {n: f"[{n}]" for n in "ABC"} | {"x": "x", "x'": "x_dot", "total": "total"}
    agree(model, path, runner, selections, set={"T": 310})
    again = read_sbml_system(path)
    assert again.definitions["total"] == parse_expression("A + log(1 + C)")
    assert again.rates["x"] == Name("x_dot") and len(again.events) == 2


def test_roots_of_what_falls_below_0_are_exported_as_0(tmp_path, runner):
    model = hm.Model.parse(
        "C' = -(C - 1)^1.5 + 0.5\nA' = -sqrt(A)\nA(0) = 1\nx' = (t - 1)^n + (t - 1)^m\n"
        "n = 2.5\nm = 3"
    )
    hm.write_sbml(model, path := tmp_path / "out.xml")
    agree(model, path, runner, {n: n for n in "CAx"})


@pytest.mark.parametrize("third", ["", "when x > 4 then y = 1"])
def test_events_of_one_moment_are_exported_to_act_together(tmp_path, runner, third):
    text = "x' = 0\ny' = 0\nx(0) = 1\nwhen t >= 1 then x = 5, y = x\nwhen t >= 1 then x = x + 1\n"
    hm.write_sbml(hm.Model.parse(text.replace("y = x", "y = x + 6") + third), tmp_path / "out.xml")
    assert runner(tmp_path / "out.xml", [0, 2], ["x", "y"])[1].tolist() == [2, 7]


def test_a_fit_is_exported_with_its_values(tmp_path, runner):
    model = hm.Model.parse("A -> : k * A\nA(0) = 1\nfit k = 1\nnoise A = normal(0.1)")
    times = np.arange(1.0, 5)
    hm.write_sbml(hm.fit(model, {"time": times, "A": np.exp(-0.3 * times)}), tmp_path / "fit.xml")
    assert runner(tmp_path / "fit.xml", [0, 2], ["[A]"])[1] == pytest.approx(np.exp(-0.6), 1e-6)


def test_a_recurrence_is_not_exported_as_a_differential_equation(tmp_path):
    model, data = hm.Model.parse("A' = -k * A\nA(0) = 1\nfit k = 1"), {"time": [1, 2], "A": [1, 2]}
    with pytest.raises(ValueError, match="discrete"):
        hm.write_sbml(hm.fit(model, data, steps=0, calculus="discrete", dt=0.5), tmp_path / "a.xml")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("A -> B : r\nlearn r(A)", "learned function 'r'"),
        ("A -> B : k * A", "one value for 'k'"),
        ("A -> B", "one value for 'k_1'"),
        ("A' = -A\nadd dose to A", "column 'dose'"),
        ("A' = -A\ndiffusion A = 1", "diffusion"),
        ("A' = 1 - A\nequilibrate", "equilibrate"),
    ],
)
def test_what_sbml_cannot_hold_is_refused(tmp_path, text, words):
    with pytest.raises(hm.ModelError, match=words):
        hm.write_sbml(hm.Model.parse(text), tmp_path / "out.xml")
    assert not (tmp_path / "out.xml").exists()


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        ("when t > 1 then A = A / 2", 7),
        ("when t >= 1 then A = A / 2", 12),
        ("when A > 12 then A = A - 1; when t > 1 then A = A / 2", 6.5),
        ("when t > 1 and A < 12 then A = 0; add if(t > 1, 5, 1) to A at 1", 15),
        ("when t - 1 > 0 then A = A / 2; when t <= 1 and A > 12 then A = A - 1", 6.5),
        ("when t > 2 then A = A / 2; when t >= 2 then A = A + 2", 8),
    ],
)
def test_doses_and_events_of_one_time_are_exported_in_order(tmp_path, runner, lines, expected):
    text = "A' = 0; A(0) = 4; add 10 to A at 1; " + lines
    hm.write_sbml(hm.Model.parse(text.replace("; ", "\n")), path := tmp_path / "out.xml")
    for times in ([0, 3], [0, 1, 2, 3]):  # a sample makes libRoadRunner tell > from >=
        assert runner(path, times, ["A"])[-1] == expected
    if "A > 12 then A = A - 1; " in lines:
        assert hm.simulate(path, times=[1, 3])["A"].tolist() == [4, expected]


def test_a_solve_line_is_exported_with_the_root_that_it_takes(tmp_path):
    model = hm.Model.parse("x' = 0\nx(0) = a\nsolve z: z^2 - z = x")
    hm.write_sbml(model, path := tmp_path / "out.xml", {"a": 2})
    assert fold(read_sbml_system(path).initial["z"]) == pytest.approx(2)  # and not -1
