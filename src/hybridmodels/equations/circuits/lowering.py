"""From a circuit to the statements of a model."""

import math
from collections import Counter
from collections.abc import Iterator
from itertools import chain, count, islice
from typing import NamedTuple

from hybridmodels.equations.declarations import Distribution, Form
from hybridmodels.equations.errors import Line
from hybridmodels.equations.syntax_tree import (
    DefinitionStatement,
    EquationStatement,
    LearnEntry,
    LearnStatement,
    ReactionStatement,
    StartStatement,
    Statement,
)
from hybridmodels.expressions import Call, Expr, Name, Num

from .atoms import OPERATIONS, Atom
from .combinators import Sequence, Term, Trace

# A wire gets a name of its own where writing it out would repeat or nest too much.
_REPEATED, _NESTED = 200, 40


class _Value(NamedTuple):
    """The expression on a wire, with its number of nodes and its depth of brackets."""

    expr: Expr
    size: int = 1
    nesting: int = 0


class _Netlist:
    """Atoms on numbered wires. Routes and traces leave nothing but the numbering."""

    def __init__(self, term: Term) -> None:
        """Flatten a circuit without inputs into `atoms`: (atom, input wires, output wires)."""
        self.atoms: list[tuple[Atom, list[int], list[int]]] = []
        self._numbers = count()
        self._joined: dict[int, int] = {}  # for a wire that a trace feeds, the one that feeds it
        self.outputs = [self._source(wire) for wire in self._place(term, [])]
        for _, inputs, _ in self.atoms:
            inputs[:] = map(self._source, inputs)

    def _source(self, wire: int) -> int:
        """The wire at an atom's output that feeds this one, through any traces."""
        while wire in self._joined:
            wire = self._joined[wire]
        return wire

    def _place(self, term: Term, wires: list[int]) -> list[int]:
        """Lay out a term with these input wires, and return its output wires."""
        if isinstance(term, Atom):
            if term.kind == "route":
                return [wires[source] for source in term.args[1]]
            outputs = list(islice(self._numbers, term.outputs))
            self.atoms.append((term, list(wires), outputs))
            return outputs
        if isinstance(term, Trace):
            fed = list(islice(self._numbers, term.wires))
            outputs = self._place(term.body, wires + fed)
            self._joined.update(zip(fed, outputs[term.outputs :]))
            return outputs[: term.outputs]
        if isinstance(term, Sequence):
            for part in term.parts:
                wires = self._place(part, wires)
            return wires
        waiting, outputs = iter(wires), []
        for part in term.parts:
            outputs += self._place(part, list(islice(waiting, part.inputs)))
        return outputs


class _Lowering:
    """Reads the wires of a circuit as expressions, and its named atoms as statements."""

    def __init__(self, line: Line, term: Term, taken: set[str]) -> None:
        """Index the circuit's wires: how often each is read, its atom, and its name if it has one.

        `line` is where errors point, and `taken` has the names that a new definition must avoid.
        """
        self.line, self.taken, self.netlist = line, taken, _Netlist(term)
        atoms = self.netlist.atoms
        self.uses = Counter(chain(self.netlist.outputs, *(inputs for _, inputs, _ in atoms)))
        self.makers = {outputs[0]: (atom, inputs) for atom, inputs, outputs in atoms}
        self.values = {
            wire: _Value(Name(name))
            for atom, _, outputs in atoms
            for wire, name in zip(outputs, atom.owns)
        }
        self.defined: list[tuple[Line, Statement]] = []

    def _define(self, line: Line | None, stem: str, expr: Expr) -> str:
        """Add a definition of `expr` under a free name that starts with `stem`, and return it."""
        while stem in self.taken:
            stem += "_"
        self.taken.add(stem)
        self.defined.append((line or self.line, DefinitionStatement(stem, expr)))
        return stem

    def _expr(self, wire: int) -> Expr:
        """The expression that a wire carries, built from the atoms upstream of it.

        A part that nests deeply, or is large and read twice, becomes a definition `wire_N`. It
        keeps its own stack, since a chain of atoms can be longer than Python's.
        """
        stack = [wire]
        while stack:
            if stack[-1] in self.values:
                stack.pop()
                continue
            atom, inputs = self.makers[stack[-1]]
            if waiting := [other for other in inputs if other not in self.values]:
                stack += waiting
                continue
            value = _apply(atom, [self.values[other] for other in inputs])
            if value.nesting > _NESTED or (value.size > _REPEATED and self.uses[stack[-1]] > 1):
                stem = f"wire_{len(self.defined) + 1}"
                value = _Value(Name(self._define(atom.line, stem, value.expr)))
            self.values[stack.pop()] = value
        return self.values[wire].expr

    def statements(self) -> Iterator[tuple[Line, Statement]]:
        """The model's statements with their lines: the named atoms', then new definitions.

        Those include one for each output that has no name yet.
        """
        named = [(a, [*map(self._expr, wires)]) for a, wires, _ in self.netlist.atoms if a.owns]
        rates = {atom.owns[0]: args[0] for atom, args in named if atom.kind == "register"}
        for atom, args in named:
            for statement in self._of_atom(atom, args, rates):
                yield atom.line or self.line, statement
        outputs = [self._expr(wire) for wire in self.netlist.outputs]
        for i, expr in enumerate(outputs, 1):
            if not isinstance(expr, Name):
                self._define(None, "output" if len(outputs) == 1 else f"output_{i}", expr)
        yield from self.defined

    def _of_atom(self, atom: Atom, args: list[Expr], rates: dict[str, Expr]) -> Iterator[Statement]:
        """The statements for a `name`, `network`, `learn` or `register` atom with inputs `args`.

        `rates` has the expression that feeds each register, by its state.
        """
        name = atom.owns[0]
        if atom.kind == "name":
            yield DefinitionStatement(name, args[0])
        elif atom.kind == "network":
            for (reactants, products, reversible), rate in zip(atom.args, args):
                yield ReactionStatement(reactants, products, reversible, rate)
        elif atom.kind == "learn":
            keys: list[str] = []
            for i, arg in enumerate(args, 1):
                plain_name = arg.name if isinstance(arg, Name) and arg.name not in keys else None
                keys.append(plain_name or self._define(atom.line, f"{name}_input_{i}", arg))
            yield LearnStatement((_learn_entry(name, tuple(keys), *atom.args[2:]),))
        else:
            # The registers x and x' together are one equation of second order.
            if args[0] == Name(f"{name}'") and f"{name}'" in rates:
                yield EquationStatement(name, 2, rates[f"{name}'"])
            elif not name.endswith("'") or rates.get(name[:-1]) != Name(name):
                yield EquationStatement(name, 1, args[0])
            start = atom.args[1]
            if start is not None:
                yield StartStatement(name, start)


def _apply(atom: Atom, inputs: list[_Value]) -> _Value:
    """The expression that an arithmetic atom makes of its inputs, with its size and nesting."""
    args = tuple(value.expr for value in inputs)
    if atom.kind in ("const", "var"):
        return _Value(atom.args[0])
    if atom.kind == "scale":
        expr = Call("*", (atom.args[0], *args))
    elif atom.kind == "select":
        expr = Call("if", (Call(atom.args[0], args[:2]), *args[2:]))
    else:
        expr = Call(OPERATIONS[atom.kind][0], args)
    nestings = [value.nesting + 1 for value in inputs]
    if expr.op in ("+", "-"):  # a sum grows to the right without brackets
        nestings[0] -= 1
    return _Value(expr, 1 + sum(value.size for value in inputs), max(nestings))


def lower(line: Line, term: Term, taken: set[str]) -> Iterator[tuple[Line, Statement]]:
    """The statements that a closed circuit stands for. No wire gets a name that is `taken`."""
    if term.inputs:
        sources = " @ ".join(f"var(u{i + 1})" for i in range(min(term.inputs, 3)))
        raise line.error(
            f"the circuit has the type {term.inputs} -> {term.outputs}, but a model can have no "
            "open inputs",
            f"Feed each from a constant or a column of the table, as in {sources} >> ...",
        )
    return _Lowering(line, term, taken).statements()


def _learn_entry(
    name: str, keys: tuple[str, ...], lower: float, upper: float, form: Form
) -> LearnEntry:
    """What follows `learn` in a model's text, for the settings of a `learn` atom."""
    limits = None if (lower, upper) == (0, math.inf) else (Num(lower), Num(upper))
    if form.kind == "correction":
        return LearnEntry(name, keys, limits, near=Num(1))
    if form.kind != "kinetic":
        return LearnEntry(name, keys, limits, Distribution(form.kind, (*map(Num, form.exponents),)))
    increasing, decreasing = (
        tuple(key for key, trend in zip(keys, form.trends) if trend == sign) for sign in (1, -1)
    )
    return LearnEntry(name, keys, limits, increasing=increasing, decreasing=decreasing)
