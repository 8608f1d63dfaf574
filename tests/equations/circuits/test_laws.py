"""Random circuits, against the laws of traced monoidal categories and a direct interpreter."""

import math
from itertools import count

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hybridmodels.equations import ModelError, parse
from hybridmodels.equations.assembly import split_lines
from hybridmodels.equations.circuits import (
    Atom,
    Parallel,
    Sequence,
    Trace,
    parallel,
    read_circuit,
    sequence,
    to_text,
)
from hybridmodels.equations.circuits.atoms import identity, route
from hybridmodels.equations.circuits.lowering import lower
from hybridmodels.expressions import Name, Num, fold

WIRES = st.integers(0, 2)
MEANINGS = {
    "add": lambda a, b: a + b,
    "subtract": lambda a, b: a - b,
    "multiply": lambda a, b: a * b,
    "negate": lambda a: -a,
    "sin": math.sin,
}


class Maker:
    """Draws circuits of a given type, whose registers all have different names."""

    def __init__(self, data):
        self.draw, self.numbers = data.draw, count()

    def wires(self, n):
        return [self.draw(WIRES) for _ in range(n)]

    def register(self):
        return Atom("register", (f"x{next(self.numbers)}", None))

    def atom(self):
        number = Num(self.draw(st.sampled_from([-2, 0.5, 3])))
        others = [Atom("scale", (number,)), Atom("const", (number,)), Atom("var", (Name("k"),))]
        return self.draw(st.sampled_from([*map(Atom, MEANINGS), *others, self.register()]))

    def wiring(self, m, n):
        if not m:
            return sequence(Atom("var", (Name("k"),)), route(1, [0] * n))
        return route(m, [self.draw(st.integers(0, m - 1)) for _ in range(n)])

    def __call__(self, m, n, depth=2):
        form = self.draw(st.integers(0, 3)) if depth else 0
        if form == 1:
            middle = self.draw(st.integers(1, 3))
            return sequence(self(m, middle, depth - 1), self(middle, n, depth - 1))
        if form == 2:
            a, b = self.draw(st.integers(0, m)), self.draw(st.integers(0, n))
            return parallel(self(a, b, depth - 1), self(m - a, n - b, depth - 1))
        if form == 3:
            wires = self.draw(st.integers(1, 2))
            return Trace(self.guarded(m, n, wires, depth - 1), wires)
        row = parallel(self.atom(), self.atom())
        return sequence(self.wiring(m, row.inputs), row, self.wiring(2, n))

    def guarded(self, m, n, wires, depth=1):
        """Of the type m + wires -> n + wires, with a register before each of the last outputs."""
        last = parallel(identity(n), *(self.register() for _ in range(wires)))
        return sequence(self(m + wires, n + wires, depth), last)


def closed(term):
    sources = parallel(*(Atom("var", (Name(f"u{i}"),)) for i in range(term.inputs)))
    names = parallel(*(Atom("name", (f"y{i}",)) for i in range(term.outputs)))
    return Sequence((sources, term, names))


def meaning(term):
    """The type, and the equation of each register and output."""
    found = lower(split_lines("", "a test")[0], closed(term), set())
    return term.inputs, term.outputs, {statement for _, statement in found}


def then(*parts):
    return Sequence(parts)  # brackets are kept, unlike in `sequence`


def beside(*parts):
    return Parallel(parts)


def crossing(m, n):
    return route(m + n, [*range(m, m + n), *range(m)])


@given(st.data())
def test_sequence_and_parallel_form_a_symmetric_monoidal_category(data):
    make = Maker(data)
    a, b, c, d, e, z = make.wires(6)
    f, g, h, k = make(a, b, 1), make(b, c, 1), make(c, d, 1), make(d, e, 1)
    for left, right in [
        (then(then(f, g), h), then(f, then(g, h))),
        (then(identity(a), f, identity(b)), f),
        (beside(beside(f, g), h), beside(f, beside(g, h))),
        (beside(identity(0), f, identity(0)), f),
        (beside(then(f, g), then(h, k)), then(beside(f, h), beside(g, k))),
        (then(beside(f, h), crossing(b, d)), then(crossing(a, c), beside(h, f))),
        (then(crossing(a, z), crossing(z, a)), identity(a + z)),
    ]:
        assert meaning(left) == meaning(right)


@given(st.data())
def test_tightening_and_superposing(data):
    make = Maker(data)
    a, b, c, d, u = make.wires(5)
    f, before, after = make.guarded(a, b, u), make(c, a, 1), make(b, d, 1)
    inside = then(beside(before, identity(u)), f, beside(after, identity(u)))
    assert meaning(Trace(inside, u)) == meaning(then(before, Trace(f, u), after))
    assert meaning(Trace(beside(before, f), u)) == meaning(beside(before, Trace(f, u)))


@given(st.data())
def test_sliding(data):
    make = Maker(data)
    a, b, u, v = make.wires(4)
    f, g = (
        make(a + u, b + v, 1),
        then(make(v, u, 1), parallel(*(make.register() for _ in range(u)))),
    )
    late, early = then(f, beside(identity(b), g)), then(beside(identity(a), g), f)
    assert meaning(Trace(late, u)) == meaning(Trace(early, v))


@given(st.data())
def test_vanishing_and_yanking(data):
    make = Maker(data)
    a, b, u, v = make.wires(4)
    f = make.guarded(a, b, u + v)
    assert meaning(Trace(f, 0)) == meaning(f)
    assert meaning(Trace(Trace(f, v), u)) == meaning(Trace(f, u + v))
    assert meaning(Trace(crossing(u, u), u)) == meaning(identity(u))


def run(term, wires, values, rates):
    """Push numbers through a circuit. A loop is run until it has settled, from NaN."""
    if isinstance(term, Sequence):
        for part in term.parts:
            wires = run(part, wires, values, rates)
        return wires
    if isinstance(term, Parallel):
        waiting = iter(wires)
        groups = [(part, [next(waiting) for _ in range(part.inputs)]) for part in term.parts]
        return [x for part, own in groups for x in run(part, own, values, rates)]
    if isinstance(term, Trace):
        return settle(term.body, term.wires, wires, values, rates)[: term.outputs]
    if term.kind == "route":
        return [wires[i] for i in term.args[1]]
    if term.kind == "register":
        rates[term.args[0]] = wires[0]
        return [values[term.args[0]]]
    if term.kind in MEANINGS:
        return [MEANINGS[term.kind](*wires)]
    return [fold(term.args[0], values) * math.prod(wires)]


def settle(body, loops, wires, values, rates):
    outputs = [math.nan] * loops
    for _ in range(loops + 1):
        outputs = run(body, wires + outputs[len(outputs) - loops :], values, rates)
    return outputs


def point(term):
    names = ["k", *term.owns, *(f"u{i}" for i in range(term.inputs))]
    return {name: math.cos(3 * i + 1) for i, name in enumerate(names)}


@given(st.data())
def test_the_equations_compute_what_the_wires_carry(data):
    make = Maker(data)
    term = make(data.draw(WIRES), 2, 3)
    values, rates = point(term), {}
    outputs = run(term, [values[f"u{i}"] for i in range(term.inputs)], values, rates)
    system = parse(to_text(closed(term)))
    for name, expr in system.definitions.items():
        values[name] = fold(expr, values)
    assert [values["y0"], values["y1"]] == pytest.approx(outputs)
    assert {x: fold(rate, values) for x, rate in system.rates.items()} == pytest.approx(rates)


@given(st.data())
def test_a_loop_is_refused_exactly_if_it_cannot_settle(data):
    make, loops = Maker(data), data.draw(st.integers(1, 3))
    body = make(1 + loops, loops)
    settles = not any(map(math.isnan, settle(body, loops, [1.0], point(body), {})))
    try:
        Trace(body, loops)
    except ModelError as error:
        assert not settles and "has no register" in str(error)
    else:
        assert settles


@given(st.data())
def test_printed_circuits_parse_back(data):
    make = Maker(data)
    term = make(*make.wires(2), 3)
    for text in (str(term), to_text(term)):
        (_, back), others = read_circuit(split_lines(text, "a test"))
        assert (back, others) == (term, [])
