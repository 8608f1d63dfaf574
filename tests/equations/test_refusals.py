import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hybridmodels.equations import ModelError, parse

# Each follows the line "A -> B : k * A". The message must hold the words on the right.
REFUSALS = {
    "C => D": "arrow of a reaction as ->",
    "C <=> D": "A <-> B",
    "C -> D -> E": "one reaction a line",
    "C = D : k": "needs an arrow",
    "C -> D, k": "colon before the rate",
    "C -> D : k C": "Write * between factors",
    "C -> D : k * [C]": "bare name",
    "C -> D :": "ends too early",
    "0 C -> D": "coefficient of 'C' is 0",
    "->": "no species",
    "y = 2A": "Write * between factors",
    "y = k(A + B)": "k * (...)",
    "y = A²": "A^2",
    "y = 0,5": "decimal point",
    "y = 1; z = 2": "one statement a line",
    "y = (A + B": "opens 1 round brackets and closes 0",
    "y = ln(A)": "log(x)",
    "y = Exp(A)": "Did you mean 'exp'",
    "y = exp(A, B)": "takes 1 argument, not 2",
    "y = if(A, 1, 0)": "if(a > b, x, y)",
    "y = if(1 < t < 2, 1, 0)": "Nest",
    "y = 1e999": "too large",
    "y = 1 / 0": "division by 0",
    "y = A * time": "time is t",
    "y = dA/dt": "derivative cannot be used",
    "y = A'": "derivative cannot be used",
    "y = 1 - A / A(0)": "A(0) = A_0",
    "y = z\nz = 2 * y": "y -> z -> y",
    "y = r\nlearn r(y)": "circular",
    "y = 1\ny = 2": "already defined, on line 2",
    "t = 1": "'t' is time",
    "A = 1": "A(0) = ...",
    "A' = 1": "reactions or an equation, not both",
    "x''' = 1": "first or second order",
    "A(1) = 1": "A(0) = ...",
    "a(0) = 1": "Did you mean 'A'",
    "A'(0) = 1": "second order",
    "A(0) = 1\nA(0) = 2": "line 2 already gives the start",
    "A(0) = 1 - B": "write B(0)",
    "A(0) = B(0)\nB(0) = A(0)": "circular",
    "C -> D : k_1 * C\nD -> E": "gets the constant k_1",
    "Fit k": "The full form is: fit",
    "fit k q": "The full form is: fit",
    "fit k, k": "already fitted",
    "fit A": "A(0) = A_0",
    "k = 1\nfit k": "fit k = START",
    "fit K": "nothing uses it",
    "fit k in [2, 1]": "in [1, 2]",
    "fit k in [1, 1]": "k = 1",
    "fit k = 3 in [0, 1]": "outside its range",
    "fit k = -1": "in [-inf, inf]",
    "fit k = A": "must be numbers",
    "learn r(A)": "nothing uses it",
    "learn k(A, A)": "same input twice",
    "learn k(A) as spline(3)": "polynomial(2, 3)",
    "noise C = normal(1)": "not a state or a definition",
    "noise A = normal(0, 1)": "normal(sd)",
    "noise A = normal(0)": "above 0",
    "noise A = gauss(1)": "Choose from normal",
    "prior k = normal(0, 1)": "fit k",
    "fit k\nprior k = uniform(2, 1)": "range is empty",
    "fit k\nprior k = normal(A, 1)": "cannot depend on 'A'",
    "hold feed": "not an input",
    "diffusion x = 1": "x' = 0",
    "add 1 to C at 1": "not a state",
    "add 1 to A": "no times",
    "add dose * weight to A": "several columns",
    "add 1 to A at B": "cannot depend on 'B'",
    "add 1 to A at -1": "starts at time 0",
    "y = arrhenius(k, 5e4, T, 25)": "25 + 273.15",
    "y = arrhenius(k, 5e4, T, 300)\nT = 37": "T + 273.15",
}


@pytest.mark.parametrize("text", REFUSALS)
def test_refusal_names_the_place_and_the_cure(text):
    with pytest.raises(ModelError, match=r"^m\.model, line [23]: ") as error:
        parse(f"A -> B : k * A\n{text}", "m.model")
    assert REFUSALS[text] in str(error.value)


def test_the_caret_points_at_the_cause():
    with pytest.raises(ModelError) as error:
        parse("# decay\r\nA -> B : k * expo(A)\r\n")
    assert str(error.value).splitlines()[:3] == [
        "the model, line 2: unknown function 'expo'",
        "    A -> B : k * expo(A)",
        "                 ^",
    ]


def test_celsius_converted_to_kelvin_is_accepted():
    assert parse("T = -20\nk = arrhenius(2, 5e4, T + 273.15, 253.15)").fixed["k"] == pytest.approx(
        2
    )


LIMITS = {
    "no reactions": "# nothing yet",
    "longer than 1,000,000": "# text\n" * 150_000,
    "longer than 100,000": "y = " + "x + " * 30_000 + "x",
    "deeper than 100": "y = " + "(" * 101 + "x" + ")" * 101,
    "more than 2,000 states": "\n".join(f"x{i}' = 1" for i in range(2001)),
}


@pytest.mark.parametrize("words", LIMITS)
def test_limits(words):
    with pytest.raises(ModelError, match=words) as error:
        parse(LIMITS[words])
    assert len(str(error.value)) < 400


HEADS = ["", "A ->", "x' =", "y =", "A(0) =", "fit", "learn", "noise", "prior", "add", "hold"]
WORDS = ["A", "k", "x'", "t", "A(0)", "inf", "0", "2", "in [0, 1]", "to A", "at", "poisson", "exp"]
LINES = st.builds(
    lambda head, words: " ".join([head, *words]),
    st.sampled_from(HEADS),
    st.lists(st.sampled_from([*WORDS, *"+-*/^(),:=<"]) | st.text(max_size=2), max_size=5),
)


@settings(max_examples=400)
@given(LINES)
def test_any_text_is_a_model_or_a_model_error(line):
    try:
        system = parse(f"A -> B : k * A\n{line}")
    except ModelError as error:
        assert "^" in str(error)
    else:
        assert parse(system.to_text()) == system
