import copy
import math
import pickle

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hybridmodels.equations import Distribution, ModelError, parse_distribution, parse_expression
from hybridmodels.expressions import (
    COMPARISONS,
    FUNCTIONS,
    Call,
    Name,
    Num,
    fold,
    names,
    substitute,
    to_text,
    walk,
)

ARITY = {**dict.fromkeys("+-*/^", 2), "neg": 1, **{f: n for f, n in FUNCTIONS.items() if f != "if"}}


def branches(inner):
    def calls(op, *args):
        return st.builds(Call, st.just(op), st.tuples(*args))

    test = st.sampled_from(COMPARISONS).flatmap(lambda op: calls(op, inner, inner))
    ops = st.sampled_from([*"+-*/^", "neg"]) | st.sampled_from(list(ARITY))
    return ops.flatmap(lambda op: calls(op, *[inner] * ARITY[op])) | calls("if", test, inner, inner)


LEAVES = (
    st.builds(Num, st.floats(allow_nan=False))
    | st.builds(Name, st.sampled_from(["x", "x'", "E", "e", "t", "in", "exp", "lambda", "μ"]))
    | st.just(Call("pi", ()))
)
TREES = st.recursive(LEAVES, branches, max_leaves=12)


@settings(max_examples=300)
@given(TREES)
def test_text_parses_back_to_the_same_tree(tree):
    back = parse_expression(to_text(tree))
    assert back == tree
    assert hash(back) == hash(tree)


@given(TREES, st.floats())
def test_folding_never_raises(tree, value):
    assert isinstance(fold(tree, dict.fromkeys(names(tree), value)), float)


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("-2^2", -4),
        ("(-2)^3", -8),
        ("2^3^2", 512),
        ("2**-1 * 4", 2),
        ("8 / 4 / 2", 1),
        ("8 - 4 - 2", 2),
        ("1. + .5 + 1E+1 - -1", 12.5),
        ("3 \u2212 2 \u00d7 4", -5),
        ("max(1, 5, 3) + min(2, 4)", 7),
        ("log(exp(2)) + log10(1000) + cos(pi)", 4),
        ("if(1 >= 1, 3, log(-1))", 3),
        ("1 / 0", math.inf),
        ("10^400", math.inf),
        ("arrhenius(0.01, 5e4, 308.15, 298.15)", 0.0192426),
    ],
)
def test_values(text, value):
    assert fold(parse_expression(text)) == pytest.approx(value, rel=3e-6)


@pytest.mark.parametrize(
    "text", ["a - (b - c)", "a * b / c", "-x^2", "(-x)^2", "x^-1.5", "1e-9 * (a + 2)", "a + b <= 1"]
)
def test_no_spare_brackets(text):
    assert to_text(parse_expression(text)) == text


def test_rounding_keeps_small_terms():
    assert to_text(parse_expression("1.23456e-12*x + 98765.4"), 3) == "1.23e-12 * x + 98800"


def test_names_and_substitution():
    tree = parse_expression("b * a + b")
    assert names(tree) == ("b", "a")
    assert fold(tree, {"a": 1}) is None
    assert to_text(substitute(tree, {"a": Name("b"), "b": 2})) == "2 * b + 2"


def test_a_long_sum_needs_no_recursion():
    text = " + ".join(f"{i} * x" for i in range(3000))
    tree = parse_expression(text)
    assert to_text(tree) == text
    assert fold(substitute(tree, {"x": 2})) == 2999 * 3000
    assert sum(isinstance(node, Name) for node in walk(tree)) == repr(tree).count("'x'") == 3000
    assert pickle.loads(pickle.dumps(tree)) == copy.deepcopy(tree) == tree


def test_distributions():
    assert parse_distribution("poisson") == Distribution("poisson", ())
    assert parse_distribution("normal(0.05 * A)").args == (parse_expression("0.05*A"),)
    assert parse_distribution("gamma(2, 1)").args == (Num(2), Num(1))
    with pytest.raises(ModelError, match="Did you mean 'lognormal'"):
        parse_distribution("log_normal(1)")
