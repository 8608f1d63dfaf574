import random

import pytest
from hypothesis import given, reject, settings
from hypothesis import strategies as st
from lark import Token

from hybridmodels.equations import ModelError, parse, read_system
from hybridmodels.equations import circuits as c
from hybridmodels.equations.assembly import split_lines
from hybridmodels.equations.circuits.atoms import OPERATIONS
from hybridmodels.expressions import Call, Name, Num, fold, to_text

STATES = ["x", "v", "add"]


def trees(names):
    def branches(inner):
        def calls(op, *args):
            return st.builds(Call, st.just(op), st.tuples(*args))

        test = st.sampled_from(["<", ">="]).flatmap(lambda op: calls(op, inner, inner))
        ops = st.sampled_from([*OPERATIONS.values()][:6]) | st.sampled_from([*OPERATIONS.values()])
        plain = ops.flatmap(lambda op: calls(op[0], *[inner] * op[1]))
        return plain | calls("if", test, inner, inner)

    numbers = st.sampled_from([Num(300), Num(-0.5), Num(1e-7), Call("pi")])
    leaves = st.sampled_from(names).map(Name)
    return st.recursive(leaves | leaves | numbers, branches, max_leaves=6).map(to_text)


KNOWN = [*STATES, "A", "B", "x'", "k", "u", "t"]
FIRST, LATER = trees(KNOWN), trees([*KNOWN, "d", "r"])


def through_a_circuit(system):
    term, statements = c.from_system(system)
    return parse("\n".join([c.to_text(term), *statements]))


@settings(max_examples=100)
@given(FIRST, st.lists(LATER, min_size=5, max_size=5))
def test_equations_come_back_from_their_circuit(definition, rates):
    text = """
        x'' = {} + r
        v' = {}
        2 A + 1/3 B -> : {}
        A <-> 0.5 B : {}
        add' = k * ({})
        d = {}
        learn r(d, x) in [-1, 2] as polynomial(1, 2)
        fit k = 2
        A(0) = k
        add 1 to B at 2
    """.format(*rates, definition)
    try:
        system = parse(text)
    except ModelError:  # such as log(-0.5), or arrhenius at -0.5 K
        reject()
    assert through_a_circuit(system) == system


def test_reference_models_come_back_from_their_circuits(reference):
    systems = [read_system(path) for path in reference.glob("data/*/*.model")]
    assert systems and [through_a_circuit(system) for system in systems] == systems


def test_a_long_sum_comes_back():
    system = parse("x' = " + " - ".join(f"{i} * x" for i in range(400)))
    assert through_a_circuit(system) == system


@pytest.mark.parametrize(
    "text",
    [
        "id(0)",
        "add",
        "route(3: 3, 1, 1)",
        "route(2:)",
        "const(-1e-7) @ const(pi) @ var(t) @ scale(-k)",
        "register(x, x_0) @ register(x', -2)",
        "network(2 A + 1/2 B -> C, -> A, C <-> 0.5 B, B ->)",
        "learn(r, 2, [-inf, 3], polynomial(2, 3)) >> name(trace)",
        "select(<=) @ arrhenius >> swap >> discard @ split",
    ],
)
def test_every_form_prints_as_it_was_written(text):
    assert str(c.read_circuit(split_lines(text, "m"))[0][1]) == text


def test_parts_renaming_comments_and_several_lines():
    system = parse("""
        tank = trace(   # a first-order lag
            subtract >> scale(k)

            >> register(a) >> split
        )
        a(0) = 1
        var(feed) >> tank
            >> tank[a = b, k = k2] >>
            scale(2)
        fit k, k2
    """)
    assert system.odes() == "da/dt = k * (feed - a)\ndb/dt = k2 * (a - b)"
    assert to_text(system.definitions["output"]) == "2 * b"


def test_the_words_of_atoms_are_ordinary_names_in_equations():
    system = parse("scale' = -power * exp(id)\nscale(0) = 1\nname = scale\nvar -> trace")
    assert system.states == ("scale", "var", "trace")


def test_shared_wires_do_not_multiply_and_chains_do_not_recurse():
    system = parse("var(u)" + " >> split >> add" * 80 + " >> negate" * 2000)
    values = {"u": 1.0}
    for name, expr in parse(system.to_text()).definitions.items():
        values[name] = fold(expr, values)
    assert values["output"] == 2.0**80


@pytest.mark.parametrize(
    ("text", "line", "caret", "message"),
    [
        ("var(a) >> exp\n>> add", 2, 0, r"1 output of 'exp' \(1 -> 1\) cannot feed the 2 inputs"),
        ("var(a) >> (split >> exp)", 1, 17, "2 outputs of 'split'"),
        ("var(u) >> trace(add >> split)", 1, 10, "from output 2 back to input 2 .* no register"),
        ("trace(register(x) @ exp >> id(2), 2)", 1, 0, "output 2 back to input 2"),
        ("trace(var(u))", 1, 0, "cannot feed back 1 wire"),
        ("register(x) >> exp >> register(x)", 1, 19, "both named 'x'"),
        ("var(u) >> regster", 1, 10, "Did you mean 'register'"),
        ("var(u) >> scale(2 * k)", 1, 18, r"Write scale\(k\)"),
        ("var(u) >> exp(x)", 1, 13, "take their inputs from wires"),
        ("var(u) >> (exp", 1, 14, "ends too early"),
        ("var(u) >> route(1: 2)", 1, 19, "out of range"),
        ("x(0) = 1\nregister(x)", 2, 0, "no open inputs"),
        ("p = var(u) >> exp", 1, 0, "parts, but no circuit"),
        ("p = var(u) >> exp\np[w = v]", 2, 2, "has no 'w'"),
        ("var(a) >> exp\nvar(b) >> exp", 2, 0, "already has the model's circuit"),
        ("var(y) >> exp >> name(y)", 1, 4, "circular"),
    ],
)
def test_refusals_name_the_place(text, line, caret, message):
    with pytest.raises(ModelError, match=f"(?s)^m, line {line}: .*{message}") as caught:
        parse(text, "m")
    assert str(caught.value).split("\n")[2].index("^") == 4 + caret


def test_runaway_sizes_are_refused():
    doubling = "".join(f"p{i + 1} = p{i} >> p{i}\n" for i in range(40))
    for text in (f"p0 = exp >> log\n{doubling}p40", "trace(" * 500 + "id" + ", 0)" * 500):
        with pytest.raises(ModelError, match="more than 200,000 atoms or 150 levels"):
            parse(text)
    with pytest.raises(ModelError, match="inputs and outputs in all"):
        parse("id(20000)" + " >> id(20000)" * 100)


def test_the_interactive_parser_guides_a_generator():
    """Any accepted token may follow, and the text of a finished sequence parses."""
    words = {t.name: t.pattern.value for t in c.parser().terminals}
    words |= dict(NAME="x", COUNT="1", NUMBER="2.5", COEFFICIENT="2", ARROW="->", COMPARISON="<")
    rng = random.Random(0)
    for _ in range(25):
        state, tokens = c.parser().parse_interactive(), []
        while "$END" not in (allowed := state.accepts()) or len(tokens) < 6:
            kind = "RPAR" if "RPAR" in allowed else rng.choice(sorted(allowed - {"$END"}))
            state.feed_token(token := Token(kind, words[kind]))
            tokens.append(token)
        assert c.parser().parse(" ".join(tokens)) == state.feed_eof()
