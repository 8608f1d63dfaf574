"""The statements `when` and `solve`: how they are read, written and refused."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hybridmodels.equations import ModelError, parse
from hybridmodels.expressions import fold

MODEL = """
S -> P : k * S * H
solve H: H + Na = S + Kw / H
V' = 0
x'' = -x
when S < 0.5 and (t >= T or V > 2) then S = S + 10, V = V + 1
when -x > 0 then x' = -x'
H(0) = 1e-7
Kw = 1e-14
fit k
"""


def test_the_statements_are_read_and_written_back():
    system = parse(MODEL)
    assert system.states == ("S", "P", "H", "V", "x", "x'")
    assert system.algebraic_states == ("H",)
    assert [event.targets for event in system.events] == [("S", "V"), ("x'",)]
    assert system.inputs == ("Na", "T")
    assert parse(system.to_text()) == system
    assert "when S < 0.5 and (t >= T or V > 2) then S = S + 10, V = V + 1" in system.odes()
    assert "solve H: H + Na = S + Kw / H" in system.odes()
    assert "dH/dt" not in system.odes()


CONDITIONS = st.recursive(
    st.sampled_from(["a > 0", "b <= 0", "(c) >= 1", "(a + b) * 1 < 2"]),
    lambda inner: (
        st.builds("{} {} {}".format, inner, st.sampled_from(["and", "or"]), inner)
        | inner.map("({})".format)
    ),
    max_leaves=6,
)


@settings(max_examples=60, deadline=None, derandomize=True)
@given(CONDITIONS, st.tuples(*[st.sampled_from([0.0, 1.0])] * 3))
def test_and_and_or_mean_what_they_do_in_python(condition, values):
    system, known = parse(f"x' = 1\nwhen {condition} then x = 0"), dict(zip("abc", values))
    assert fold(system.events[0].condition, known) == eval(condition, dict(known))
    assert parse(system.to_text()) == system


@pytest.mark.parametrize(
    "text",
    [
        "when' = then\nwhen(0) = 1",
        "when + solve -> then",
        "when = 2 * then\nsolve = or + and",
        "when' = 1\nwhen when > then then when = 0",
        "solve solve: solve = when",
    ],
)
def test_the_keywords_are_ordinary_names(text):
    system = parse(text)
    assert parse(system.to_text()) == system


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ("when x > 1 then k = 2\nfit k", "write k' = 0"),
        ("when x > 1 then x = 0, x = 1", "twice"),
        ("when x > 1", "full form is: when"),
        ("when x then x = 0", "full form is: when"),
        ("when x > 1: x = 0", "full form is: when"),
        ("when peak(x) > 1 then x = 0", "sums up a run"),
        ("solve z = x", "full form is: solve"),
        ("solve z: x = 1", "does not read 'z'"),
        ("solve x: x = 1", "already a state"),
        ("solve z: z = x\nz -> y", "Keep it in the rate"),
        ("solve z: z = x\nwhen x > 1 then z = 0", "no event can set it"),
        ("solve z: z = x\nadd 1 to z at 2", "takes no dose"),
        ("solve z: z = x\nx(0) = z(0)", "only a first guess"),
    ],
)
def test_refusals(lines, message):
    with pytest.raises(ModelError, match=message):
        parse("x' = 1\n" + lines)
