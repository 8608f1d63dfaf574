"""The expression tree.

A sum of n terms is n levels deep, so nothing here recurses. Code that consumes a tree should
go through `walk` or `reduce_tree` for the same reason.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

T = TypeVar("T")

COMPARISONS = ("<", "<=", ">", ">=")
# Each function with its number of arguments.
FUNCTIONS = {
    **dict.fromkeys(("exp", "log", "log10", "sqrt", "sin", "cos", "tan", "tanh", "abs"), 1),
    **{"min": 2, "max": 2, "if": 3, "arrhenius": 4},
}


@dataclass(frozen=True, slots=True)
class Num:
    value: float

    def __post_init__(self) -> None:
        object.__setattr__(self, "value", float(self.value))


@dataclass(frozen=True, slots=True)
class Name:
    name: str


@dataclass(frozen=True, eq=False, repr=False)
class Call:
    """An operator (`+ - * / ^ neg`), a comparison, `pi` or a function, with its arguments."""

    op: str
    args: tuple[Expr, ...] = ()
    _hash: int = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "args", tuple(self.args))
        object.__setattr__(self, "_hash", hash((self.op, self.args)))

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Call) or self._hash != other._hash:
            return False
        return self is other or _flatten(self) == _flatten(other)

    def __repr__(self) -> str:
        def show(node: Expr, args: list[str]) -> str:
            if not isinstance(node, Call):
                return repr(node)
            return f"Call({node.op!r}, ({', '.join(args)}{',' if len(args) == 1 else ''}))"

        return reduce_tree(self, show)

    def __reduce__(self) -> tuple[Any, ...]:
        return _unflatten, (_flatten(self),)


Expr = Num | Name | Call


def walk(expr: Expr) -> Iterator[Expr]:
    """Yield every node, each before its arguments, from left to right."""
    stack = [expr]
    while stack:
        node = stack.pop()
        yield node
        if isinstance(node, Call):
            stack.extend(reversed(node.args))


def reduce_tree(expr: Expr, visit: Callable[[Any, list[T]], T]) -> T:
    """Compute `visit(node, results for its arguments)` from the leaves up to the root."""
    done: dict[int, T] = {}
    stack = [expr]
    while stack:
        node = stack[-1]
        args = node.args if isinstance(node, Call) else ()
        if waiting := [arg for arg in args if id(arg) not in done]:
            stack.extend(reversed(waiting))
        elif id(stack.pop()) not in done:
            done[id(node)] = visit(node, [done[id(arg)] for arg in args])
    return done[id(expr)]


def names(expr: Expr) -> tuple[str, ...]:
    """The names in an expression, once each, in reading order."""
    return tuple(dict.fromkeys(node.name for node in walk(expr) if isinstance(node, Name)))


def substitute(expr: Expr, mapping: Mapping[str, Expr | float]) -> Expr:
    """Replace names by expressions or numbers, all at once."""

    def visit(node: Expr, args: list[Expr]) -> Expr:
        if isinstance(node, Name):
            new = mapping.get(node.name, node)
            return new if isinstance(new, Expr) else Num(new)
        return Call(node.op, tuple(args)) if isinstance(node, Call) else node

    return reduce_tree(expr, visit)


def _flatten(expr: Expr) -> list[Num | Name | tuple[str, int]]:
    return [(node.op, len(node.args)) if isinstance(node, Call) else node for node in walk(expr)]


def _unflatten(items: list[Num | Name | tuple[str, int]]) -> Expr:
    stack: list[Expr] = []
    for item in reversed(items):
        if isinstance(item, tuple):
            item = Call(item[0], tuple(stack.pop() for _ in range(item[1])))
        stack.append(item)
    return stack[0]
