"""Split the rates of a text model into terms, and sort those by their form.

`k1 * A * B / V` and `C * k2 * D` have one form, a constant times two states, so a single operation
on arrays works out both.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from enum import IntEnum
from functools import cache, lru_cache
from typing import NamedTuple

from hybridmodels.equations import System
from hybridmodels.expressions import Call, Expr, Name, Num, is_call, reduce_tree, written_size
from hybridmodels.expressions.arithmetic import apply
from hybridmodels.expressions.builders import ONE, ZERO, call
from hybridmodels.expressions.operators import COMPARISONS

_LONGEST = 200  # nodes of a term with its definitions written out; a longer one is kept whole


class Reads(IntEnum):
    """The most changeable thing that an expression reads."""

    NUMBERS = 0
    INPUTS = 1  # that keep one value in an experiment
    FITTED = 2
    TIME = 3  # or an input that varies, or a learned rate of those
    STATES = 4
    HIDDEN = 5  # states, through a learned rate or under an `if`, which guards its branches


class Slot(NamedTuple):
    """A leaf of a form, with what stands there in each of the form's terms."""

    reads: Reads  # FITTED stands for any constant
    leaves: tuple[Expr, ...]


class Group(NamedTuple):
    """Terms of one form. A term that is kept `whole` is its own form, and its slots are states."""

    form: Expr
    slots: list[Slot]
    changes: list[dict[int, float]]
    """For each term, its coefficient in the rate of each state."""
    whole: bool = False


class Sorted(NamedTuple):
    groups: list[Group]
    constants: dict[Expr, Reads]
    """The leaves that never change in an experiment."""


def slot_name(place: int) -> str:
    return f"slot{place}"


@lru_cache(maxsize=16)
def sorted_terms(system: System, constant_inputs: frozenset[str]) -> Sorted:
    sorter = _Sorter(system, constant_inputs)
    alike: dict[tuple[Expr, tuple[Reads, ...]], list] = defaultdict(list)
    groups = []
    for term, change in _terms(system).items():
        written = sorter.written_out(term)
        if sorter.reads(written) == Reads.HIDDEN or written_size(written) > _LONGEST:
            read = system.depends(term)
            slots = [Slot(Reads.STATES, (Name(x),)) for x in system.states if x in read]
            groups.append(Group(term, slots, [change], whole=True))
            continue
        if sorter.is_switched_off(written):
            continue
        form, leaves = form_of(sorter.tidied(written), sorter.is_leaf)
        kinds = tuple(max(sorter.reads(leaf), Reads.FITTED) for leaf in leaves)
        alike[form, kinds].append((leaves, change))
    for (form, kinds), members in alike.items():
        leaves, changes = zip(*members)
        groups.append(Group(form, list(map(Slot, kinds, zip(*leaves))), list(changes)))
    slots = (slot for group in groups for slot in group.slots if slot.reads == Reads.FITTED)
    return Sorted(groups, {x: sorter.reads(x) for slot in slots for x in slot.leaves})


def form_of(expr: Expr, is_leaf: Callable[[Expr], bool]) -> tuple[Expr, list[Expr]]:
    """The expression with numbered slots for its leaves, and those leaves.

    Any other name has one slot, however often it occurs. Literal exponents stay, since a whole one
    is worked out by multiplying.
    """
    leaves: list[Expr] = []

    def form(node: Expr) -> Expr:
        if isinstance(node, Call) and not is_leaf(node):
            if node.op == "^" and isinstance(node.args[1], Num):
                return call("^", form(node.args[0]), node.args[1])
            return Call(node.op, tuple(map(form, node.args)))
        if is_leaf(node) or node not in leaves:
            leaves.append(node)
        return Name(slot_name(len(leaves) - 1 if is_leaf(node) else leaves.index(node)))

    return form(expr), leaves


def _terms(system: System) -> dict[Expr, dict[int, float]]:
    """Each distinct term of the rates, and its coefficient in the rate of each state."""
    found: dict[Expr, dict[int, float]] = defaultdict(lambda: defaultdict(float))
    for i, state in enumerate(system.states):
        waiting = [(system.rates[state], 1.0)]
        while waiting:
            expr, factor = waiting.pop()
            op, args = (expr.op, [*expr.args]) if isinstance(expr, Call) else ("", [])
            if op in ("+", "-", "neg"):
                waiting += [(arg, factor) for arg in args[:-1]]
                waiting.append((args[-1], factor if op == "+" else -factor))
            elif op == "*" and isinstance(args[0], Num):
                waiting.append((args[1], factor * args[0].value))
            else:
                found[expr][i] += factor
    return {term: {i: x for i, x in change.items() if x} for term, change in found.items()}


class _Sorter:
    def __init__(self, system: System, constant_inputs: Collection[str]) -> None:
        self._names = dict.fromkeys(constant_inputs, Reads.INPUTS)
        self._names |= dict.fromkeys(system.constants, Reads.FITTED)
        self._names |= dict.fromkeys(system.states, Reads.STATES)
        for name in system.learned:
            on_states = not system.depends(Name(name)).isdisjoint(system.states)
            self._names[name] = Reads.HIDDEN if on_states else Reads.TIME
        self.reads = cache(self._reads)
        self._definitions = system.definitions
        self._written = cache(self._written_name)

    def _reads(self, expr: Expr) -> Reads:
        def visit(node: Expr, args: list[Reads]) -> Reads:
            if isinstance(node, Name):
                return self._names.get(node.name, Reads.TIME)
            most = max(args, default=Reads.NUMBERS)
            return Reads.HIDDEN if is_call(node, "if") and most >= Reads.STATES else most

        return reduce_tree(expr, visit)

    def _written_name(self, name: str) -> Expr:
        if name not in self._definitions:
            return Name(name)
        written = self.written_out(self._definitions[name])
        self._names[name] = self.reads(written)
        if self._names[name] == Reads.STATES and written_size(written) > _LONGEST:
            self._names[name] = Reads.HIDDEN
        is_written = self._names[name] == Reads.STATES or isinstance(written, Num)
        return written if is_written else Name(name)

    def written_out(self, expr: Expr) -> Expr:
        """With the definitions that read states put in, and with numbers worked out."""

        def visit(node: Expr, args: list[Expr]) -> Expr:
            if not isinstance(node, Call):
                return self._written(node.name) if isinstance(node, Name) else node
            numbers = [arg.value for arg in args if isinstance(arg, Num)]
            if len(numbers) == len(args) and node.op not in COMPARISONS:
                return Num(apply(node.op, numbers))
            return Call(node.op, tuple(args))

        return reduce_tree(expr, visit)

    def is_switched_off(self, term: Expr) -> bool:
        """Whether it is a product of names and numbers with a 0 among them."""
        factors = _factors(term)
        is_plain = all(op == "*" and not isinstance(x, Call) for op, x in factors)
        return is_plain and ("*", ZERO) in factors

    def is_leaf(self, expr: Expr) -> bool:
        return self.reads(expr) < Reads.STATES

    def tidied(self, expr: Expr) -> Expr:
        """With each product as one constant, times what follows time, times what reads states."""
        if not is_call(expr, "*", "/", "neg") or self.reads(expr) <= Reads.FITTED:
            if isinstance(expr, Call) and not self.is_leaf(expr):
                return Call(expr.op, tuple(map(self.tidied, expr.args)))
            return expr
        parts: dict[Reads, list[tuple[str, Expr]]] = defaultdict(list)
        for op, factor in _factors(expr):
            parts[max(self.reads(factor), Reads.FITTED)].append((op, factor))
        moving = [(op, self.tidied(x)) for op, x in parts[Reads.STATES]]
        moving.sort(key=lambda pair: (pair[0], isinstance(pair[1], Call)))
        timed = [("*", _product(parts[Reads.TIME]))] if parts[Reads.TIME] else []
        return _product([*timed, *moving], _product(parts[Reads.FITTED]))


def _factors(product: Expr) -> list[tuple[str, Expr]]:
    """Each with `*` or `/`. A denominator stays in one piece."""
    if is_call(product, "neg"):
        return [("*", Num(-1)), *_factors(product.args[0])]
    if is_call(product, "*"):
        return [factor for arg in product.args for factor in _factors(arg)]
    if is_call(product, "/"):
        return [*_factors(product.args[0]), ("/", product.args[1])]
    return [("*", product)]


def _product(factors: Iterable[tuple[str, Expr]], first: Expr | None = None) -> Expr:
    for op, factor in factors:
        first = factor if first is None and op == "*" else call(op, first or ONE, factor)
    return first or ONE
