"""The expression tree.

A sum of n terms is n levels deep, so nothing here recurses. Code that consumes a tree should
go through `walk` or `reduce_tree` for the same reason. A node may be the argument of several
others: `walk` then meets it each time, and the other functions once.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeGuard, TypeVar

T = TypeVar("T")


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
    """An operator, by its key in `OPERATORS`, with its arguments."""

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
        """The usual dataclass text, built without recursion so that deep trees print too."""

        def show(node: Expr, args: list[str]) -> str:
            if not isinstance(node, Call):
                return repr(node)
            return f"Call({node.op!r}, ({', '.join(args)}{',' if len(args) == 1 else ''}))"

        return reduce_tree(self, show)

    def __reduce__(self) -> tuple[Any, ...]:
        return _unflatten, (_flatten(self),)


Expr = Num | Name | Call


def is_call(expr: Expr, *ops: str) -> TypeGuard[Call]:
    """Whether the root of `expr` is one of these operators."""
    return isinstance(expr, Call) and expr.op in ops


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
    return reduce_trees([expr], visit)[0]


def reduce_trees(expressions: Iterable[Expr], visit: Callable[[Any, list[T]], T]) -> list[T]:
    """`reduce_tree` for several roots, with one visit to a node that they share."""
    roots = list(expressions)
    done: dict[int, T] = {}
    stack = roots[::-1]
    while stack:
        node = stack[-1]
        args = node.args if isinstance(node, Call) else ()
        waiting = [arg for arg in args if id(arg) not in done]
        if waiting:
            stack.extend(reversed(waiting))
            continue
        stack.pop()
        if id(node) not in done:
            done[id(node)] = visit(node, [done[id(arg)] for arg in args])
    return [done[id(root)] for root in roots]


def nodes(*expressions: Expr) -> list[Expr]:
    """Every node once, each after its arguments."""
    found: list[Expr] = []
    reduce_trees(expressions, lambda node, _: found.append(node))
    return found


def names(*expressions: Expr) -> tuple[str, ...]:
    """The names in the expressions, once each, in reading order."""
    found: dict[str, None] = {}
    seen: set[int] = set()
    stack = list(reversed(expressions))
    while stack:
        node = stack.pop()
        if isinstance(node, Name):
            found[node.name] = None
        elif isinstance(node, Call) and id(node) not in seen:
            seen.add(id(node))
            stack.extend(reversed(node.args))
    return tuple(found)


def written_size(expr: Expr) -> int:
    """The number of nodes, with a shared one counted at each use."""
    return reduce_tree(expr, lambda _, sizes: 1 + sum(sizes))


def substitute(expr: Expr, mapping: Mapping[str, Expr | float]) -> Expr:
    """Replace names by expressions or numbers, all at once."""

    def visit(node: Expr, args: list[Expr]) -> Expr:
        if isinstance(node, Name):
            new = mapping.get(node.name, node)
            return new if isinstance(new, Expr) else Num(new)
        return Call(node.op, tuple(args)) if isinstance(node, Call) else node

    return reduce_tree(expr, visit)


def _flatten(expr: Expr) -> list[Num | Name | tuple[str, int]]:
    """The tree in prefix notation, which can be compared and pickled without recursion."""
    return [(node.op, len(node.args)) if isinstance(node, Call) else node for node in walk(expr)]


def _unflatten(items: list[Num | Name | tuple[str, int]]) -> Expr:
    """The tree that `_flatten` made these items of."""
    stack: list[Expr] = []
    for item in reversed(items):
        if isinstance(item, tuple):
            item = Call(item[0], tuple(stack.pop() for _ in range(item[1])))
        stack.append(item)
    return stack[0]
