"""Every operator has its rules, and all back ends give it the same meaning."""

import itertools
import math
import random
from pathlib import Path

import jax
import numpy as np
import pytest

from hybridmodels.discovery.library.interpreter import lower, run
from hybridmodels.equations import parse_expression
from hybridmodels.expressions import (
    COMPARISONS,
    FUNCTIONS,
    OPERATORS,
    Call,
    Name,
    Num,
    fold,
    is_call,
    nodes,
    to_text,
)
from hybridmodels.expressions.evaluate import evaluate
from hybridmodels.expressions.vectorising import vectorise
from hybridmodels.formats.sbml.document import Formulas
from hybridmodels.formats.sbml.exporting import mathml
from hybridmodels.models.decompiling import decompile
from hybridmodels.proofs.arithmetic.derivatives import derivative
from hybridmodels.proofs.arithmetic.enclosures import INTERVAL_RULES, enclose
from hybridmodels.proofs.arithmetic.floats import float_function
from hybridmodels.proofs.arithmetic.interval import Interval, point
from hybridmodels.proofs.arithmetic.rewriting import write_out
from hybridmodels.reporting.symbolic import to_sympy

jax.config.update("jax_enable_x64", True)

X, Y = Name("x"), Name("y")
POINTS = np.array(list(itertools.product([-2.0, -0.5, 0.0, 0.75, 2.0, 3.0], repeat=2)))
COLUMNS = {"x": POINTS[:, 0], "y": POINTS[:, 1]}
VALUED = [op for op in OPERATORS if op not in COMPARISONS]
SPECIAL_CASES = {
    "numpy": ["pi"],
    "lax": ["pi", "if"],
    "sympy": ["pi", "if", "-", "/", "neg"],
    "mathml": ["if"],
    "derivative": ["pi", *COMPARISONS],
    "intervals": ["if", *COMPARISONS],
}
"""What each back end handles in its own code."""


@pytest.mark.parametrize("op", [op for op, entry in OPERATORS.items() if not entry.definition])
def test_a_primitive_has_every_rule(op):
    rules = vars(OPERATORS[op]) | {"intervals": INTERVAL_RULES.get(op)}
    wanted = [kind for kind in ("floats", *SPECIAL_CASES) if op not in SPECIAL_CASES.get(kind, ())]
    missing = [kind for kind in wanted if rules[kind] is None]
    assert not missing, (
        f"{op!r} needs a definition, or else {missing}: see expressions/operators.py, and for "
        "intervals proofs/arithmetic/enclosures.py"
    )


def test_every_function_is_documented():
    text = (Path(__file__).parents[2] / "docs" / "language.md").read_text()
    assert [name for name in FUNCTIONS if name not in text] == []


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("(-2)^2", 4),
        ("(-2)^-1", -0.5),
        ("(-2)^0.5 + (-2)^-0.5 + sqrt(-2)", 0),
        ("0^0", 1),
        ("log10(1000)", 3),
        ("arrhenius(2, 5e4, 320, 300)", 2 * math.exp(5e4 / 8.31446261815324 * 20 / 300 / 320)),
    ],
)
def test_floats_match_closed_forms(text, value):
    assert fold(parse_expression(text)) == pytest.approx(value, rel=1e-14, abs=0)


def random_tree(rng, depth, op=None):
    if depth == 0:
        return rng.choice([X, X, Y, Y, Num(0), Num(2), Num(0.5), Num(-3)])
    op = op or rng.choice([*VALUED, *"+-*/^^"])
    args = [random_tree(rng, rng.randrange(depth)) for _ in OPERATORS[op].arguments]
    if op == "if":
        args[0] = Call(rng.choice(COMPARISONS), (args[0], random_tree(rng, 0)))
    return Call(op, tuple(args))


def on_x_and_y(op):
    if op in COMPARISONS:
        return Call("if", (Call(op, (X, Y)), X, Num(5)))
    return Call(op, tuple(itertools.islice(itertools.cycle([X, Y]), OPERATORS[op].arity)))


TREES = [on_x_and_y(op) for op in OPERATORS if op != "if"]
TREES += [random_tree(random.Random(seed), 3, op) for seed, op in enumerate(VALUED * 3)]


def in_floats(tree, points=POINTS):
    return np.array([fold(tree, {"x": x, "y": y}) for x, y in points.tolist()])


def is_well_conditioned(tree):
    """For each point, whether every part is finite, and rounding decides none of them."""
    found = np.ones(len(POINTS), bool)
    for node in nodes(tree, write_out(tree, {})):
        found &= np.abs(in_floats(node)) < 1e6
    span = enclose(write_out(tree, {}), lambda name: point(COLUMNS[name]))
    return found & ~(span.hi - span.lo > 1e-9)


def by_numpy(tree):
    with np.errstate(all="ignore"):
        return vectorise(tree, "xy")(POINTS.T)


def by_jax(tree):
    return evaluate(tree, COLUMNS)


def by_the_interpreter(tree):
    if any(is_call(node, "if") for node in nodes(tree)):
        return None
    program = lower([tree], "xy", 64)
    return [run(program, xy)[0].item() for xy in POINTS]


def by_the_floats_of_proofs(tree):
    function = float_function([write_out(tree, {})], "xy", {})
    return [function(xy)[0] for xy in POINTS]


def through_text(tree):
    return in_floats(parse_expression(to_text(tree)))


def through_a_trace(tree):
    """Without the guards of `evaluate`, which a function of the user's would not have."""

    def apply(op, args):
        if not args:
            return fold(Call(op))
        if op == "if":
            return jax.numpy.where(*args)
        entry = OPERATORS[op]
        if entry.lax is None:
            return entry.by_definition(args, apply, float)
        return getattr(jax.lax, entry.lax)(*args)

    def value(node, x, y):
        if isinstance(node, Call):
            return apply(node.op, [value(arg, x, y) for arg in node.args])
        return fold(node) if isinstance(node, Num) else {"x": x, "y": y}[node.name]

    return in_floats(*decompile(lambda x, y: [value(tree, x, y)], [X, Y]))


def through_sbml(tree):
    libsbml = pytest.importorskip("libsbml")
    read = libsbml.readMathMLFromString(mathml(tree, {"x": "x", "y": "y"}))
    return in_floats(Formulas(None, "a test").tree(read, "a test"))


BACK_ENDS = by_numpy, by_jax, by_the_interpreter, by_the_floats_of_proofs
BACK_ENDS += through_text, through_a_trace, through_sbml


@pytest.fixture(scope="module")
def cases():
    """Each tree with its values in floats, and the points at which those can be compared."""
    found = [(tree, in_floats(tree), is_well_conditioned(tree)) for tree in TREES]
    assert np.mean([usable for _, _, usable in found]) > 0.7
    return found


@pytest.mark.parametrize("back_end", BACK_ENDS)
def test_back_ends_agree(back_end, cases):
    for tree, expected, usable in cases:
        found = back_end(tree)
        if found is not None:
            found = np.broadcast_to(found, expected.shape)
            np.testing.assert_allclose(
                found[usable], expected[usable], 1e-9, 1e-9, False, to_text(tree)
            )


def test_sympy_agrees_where_no_power_is_complex(cases):
    for tree, expected, usable in cases:
        bases = [in_floats(node.args[0]) for node in nodes(tree) if is_call(node, "^", "sqrt")]
        real = np.all([usable, *(base >= 0 for base in bases)], axis=0)
        for i in np.flatnonzero(real)[::9]:
            found = to_sympy(tree).subs(dict(zip("xy", POINTS[i])))
            assert float(found) == pytest.approx(expected[i], 1e-9, 1e-9), to_text(tree)


def test_intervals_enclose(cases):
    for tree, expected, usable in cases:
        box = {name: Interval(values - 0.1, values + 0.3) for name, values in COLUMNS.items()}
        span = enclose(write_out(tree, {}), box.get)
        outside = (expected < span.lo - 1e-9) | (expected > span.hi + 1e-9)
        assert not (outside & usable).any(), to_text(tree)


def test_symbolic_derivatives_match_differences(cases):
    """By the mean value theorem, a secant lies in the range of the derivative along it."""
    step = 1e-5
    for (tree, here, usable), (name, move) in itertools.product(cases, zip("xy", np.eye(2))):
        ends = POINTS + step * move
        box = {x: Interval(POINTS[:, i], ends[:, i]) for i, x in enumerate("xy")}
        written = write_out(tree, {})
        span = enclose(derivative(written, name), box.get)
        with np.errstate(all="ignore"):
            secant = (in_floats(tree, ends) - here) / step
            slack = 1e-8 * (1 + np.abs(here) + np.abs(secant))
            outside = (secant < span.lo - slack) | (secant > span.hi + slack)
        assert not (outside & usable & enclose(written, box.get).defined).any(), to_text(tree)
