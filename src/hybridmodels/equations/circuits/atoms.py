"""The smallest circuits."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from hybridmodels.equations.declarations import Form
from hybridmodels.equations.errors import Line
from hybridmodels.equations.syntax_tree import Side
from hybridmodels.expressions import FUNCTIONS, Expr, Name, substitute
from hybridmodels.expressions.printing import number_text, to_text

OPERATIONS = {
    "add": ("+", 2),
    "subtract": ("-", 2),
    "multiply": ("*", 2),
    "divide": ("/", 2),
    "power": ("^", 2),
    "negate": ("neg", 1),
    **{name: (name, count) for name, count in FUNCTIONS.items() if name != "if"},
}
"""Atoms with one output: the operation that each stands for, and its number of inputs."""
ROUTES = {"id": (1, (0,)), "swap": (2, (1, 0)), "split": (1, (0, 0)), "discard": (1, ())}
"""Atoms that only move wires: the number of inputs, and the input behind each output."""

Scheme = tuple[Side, Side, bool]  # reactants, products, and whether it runs both ways


@dataclass(frozen=True)
class Atom:
    """`kind` is a key of `OPERATIONS`, or one of these with its `args`.

    `route(inputs, sources)`, `const(value)`, `var(Name)`, `scale(factor)`, `select(comparison)`,
    `name(name)`, `register(name, start or None)`, `network(*schemes)`,
    `learn(name, inputs, lower, upper, form)`.
    """

    kind: str
    args: tuple[Any, ...] = ()
    line: Line | None = field(default=None, compare=False, repr=False)

    size, depth = 1, 0

    @cached_property
    def owns(self) -> tuple[str, ...]:
        """The names that it gives: its states, or the name of its output."""
        if self.kind == "network":
            sides = (side for scheme in self.args for side in scheme[:2])
            return tuple(dict.fromkeys(name for side in sides for _, name in side))
        return self.args[:1] if self.kind in ("name", "register", "learn") else ()

    @property
    def inputs(self) -> int:
        """The number of its input wires. A network has one for each reaction's rate."""
        if self.kind in OPERATIONS:
            return OPERATIONS[self.kind][1]
        if self.kind == "route":
            return self.args[0]
        if self.kind == "learn":
            return self.args[1]
        return {"const": 0, "var": 0, "select": 4, "network": len(self.args)}.get(self.kind, 1)

    @property
    def outputs(self) -> int:
        return len(self.args[1]) if self.kind == "route" else len(self.owns) or 1

    @property
    def ends(self) -> int:
        """The number of its inputs and outputs together."""
        return self.inputs + self.outputs

    @property
    def stores(self) -> bool:
        """Whether it holds states, so that a loop through it is no algebraic loop."""
        return self.kind in ("register", "network")

    @property
    def through(self) -> tuple[int, ...]:
        """For each output, a bit for every input that reaches it with no register between."""
        if self.kind == "route":
            return tuple(1 << source for source in self.args[1])
        return (0 if self.stores else (1 << self.inputs) - 1,) * self.outputs

    def renamed(self, new: Mapping[str, str]) -> "Atom":
        """The same atom with `new` names for the old ones, as states and in its values."""

        def side(species: Side) -> Side:
            return tuple((count, new.get(name, name)) for count, name in species)

        def renamed(arg: Any) -> Any:
            """One of the atom's arguments, which may be a reaction, an expression or a name."""
            if self.kind == "network":
                return side(arg[0]), side(arg[1]), arg[2]
            if isinstance(arg, Expr):
                return substitute(arg, {old: Name(name) for old, name in new.items()})
            return new.get(arg, arg) if isinstance(arg, str) else arg

        return Atom(self.kind, tuple(map(renamed, self.args)), self.line)

    def __str__(self) -> str:
        kind, args = self.kind, self.args
        if kind == "route":
            return _route_text(*args)
        if kind == "network":
            shown = map(scheme_text, args)
        elif kind == "learn":
            shown = _learn_texts(*args)
        else:
            shown = (a if isinstance(a, str) else to_text(a) for a in args if a is not None)
        return f"{kind}({', '.join(shown)})" if args else kind


def route(inputs: int, sources: Any) -> Atom:
    """The atom that gives each output the input at its place in `sources`, counted from 0."""
    return Atom("route", (inputs, tuple(sources)))


def identity(wires: int) -> Atom:
    return route(wires, range(wires))


def scheme_text(scheme: Scheme) -> str:
    left, right = (" + ".join(f"{n or ''} {s}".strip() for n, s in side) for side in scheme[:2])
    return f"{left} {'<->' if scheme[2] else '->'} {right}".strip()


def _route_text(inputs: int, sources: tuple[int, ...]) -> str:
    """A rewiring as text: by its own word if it has one, such as `swap`, else `route(2: 1, 1)`."""
    for word, known in ROUTES.items():
        if known == (inputs, sources):
            return word
    if sources == tuple(range(inputs)):
        return f"id({inputs})"
    return f"route({inputs}:{','.join(f' {source + 1}' for source in sources)})"


def _learn_texts(name: str, inputs: int, lower: float, upper: float, form: Form) -> list[str]:
    """The arguments of a `learn` atom as text, without those that have their defaults."""
    shown = [name, str(inputs)]
    if (lower, upper) != (0, math.inf):
        shown.append(f"[{number_text(lower)}, {number_text(upper)}]")
    if form.exponents:
        shown.append(f"polynomial({', '.join(map(number_text, form.exponents))})")
    elif form.trends:
        shown.append(f"monotone({', '.join(map(str, form.trends))})")
    elif form.kind != "kinetic":
        shown.append(form.kind)
    return shown
