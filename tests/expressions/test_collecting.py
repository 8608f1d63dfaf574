import pytest
from hypothesis import given
from hypothesis import strategies as st

from hybridmodels.equations import parse_expression
from hybridmodels.expressions import Call, Name, Num, fold, to_text
from hybridmodels.expressions.collecting import collect

TREES = st.recursive(
    st.sampled_from([Name("x"), Name("y"), Num(0.1), Num(-3), Num(1), Num(0)]),
    lambda inner: (
        st.builds(Call, st.sampled_from("+-*"), st.tuples(inner, inner))
        | st.builds(Call, st.sampled_from(["neg", "sin"]), st.tuples(inner))
        | st.builds(Call, st.just("/"), st.tuples(inner, st.sampled_from([Num(4), Name("y")])))
    ),
    max_leaves=12,
)


@given(TREES)
def test_the_value_is_kept(tree):
    point = {"x": 0.7, "y": -1.3}
    assert fold(collect(tree), point) == pytest.approx(fold(tree, point), abs=1e-9)


@pytest.mark.parametrize(
    ("text", "collected"),
    [
        ("(0.97 * C - C) / 0.1", "-0.3 * C"),
        ("2.5 * x * (1 - x) - x", "1.5 * x - 2.5 * x^2"),
        ("x + 0.3 * ((sqrt(x) - x) / 0.3)", "sqrt(x)"),
        ("if(1 < 2, x - x, y)", "if(1 < 2, 0, y)"),
    ],
)
def test_like_terms_are_joined(text, collected):
    assert to_text(collect(parse_expression(text))) == collected
