"""Doses and `when` statements as SBML's events, which keep their order at one time T.

Here `when t >= T` comes first, then the doses, and last `when t > T`, each with all that it sets
off. A simulator of SBML may see all of them triggered at once. So priorities put each `when` ahead
of the doses, and a last event raises a flag, for which `t > T` waits.
"""

from collections import Counter
from collections.abc import Iterator, Mapping
from functools import cache
from itertools import permutations

from hybridmodels.equations import Event, System
from hybridmodels.expressions import (
    COMPARISONS,
    Call,
    Expr,
    Name,
    Num,
    fold,
    is_call,
    names,
    nodes,
    reduce_tree,
    substitute,
)
from hybridmodels.expressions.builders import ONE, ZERO, add, call, sub

from .network import SbmlEvent
from .operations import TIME, check_size, choose, is_set, time_of

_PASSING, _DOSING, _FIRING = range(3)  # priorities, of which the highest goes first


class ExportedEvents:
    """The `events`, each with a name as its place, and the `flags` that they use.

    A flag starts at 0. The space in front of its name keeps it apart from any name of the model.
    """

    def __init__(self, system: System, values: Mapping[str, float]) -> None:
        """`values` has a number for each fitted constant and input."""
        self.system, self.known = system, dict(values)
        self.flags: list[str] = []
        for name, expr in system.definitions.items():
            if (value := fold(expr, self.known)) is not None:
                self.known[name] = value
        self.timed = cache(self._timed)
        doses = self._doses()
        comparisons = [
            node
            for event in system.events
            for node in nodes(self._with_time_shown(event.condition))
            if is_call(node, *COMPARISONS) and self._reads_time(node)
        ]
        # The times at which something has to come before `t > T`.
        early = {
            time: time_of(x)
            for x in filter(_is_early, comparisons)
            if (time := self._time(x) or 0) > 0
        }
        breaks = early | {time: written for time, (written, _) in doses.items()}
        late = {self._time(x) for x in comparisons if not _is_early(x)}
        self.passed = {
            time: (written, self._flag("passed"))
            for time, written in breaks.items()
            if written and (time in late or None in late)
        }
        """By time: its formula, and the flag that is set once its doses have been given."""
        times = set(map(self._time, comparisons))
        is_ordered = bool(self.passed or (doses and None in times) or times & doses.keys())
        self.events = [
            _after(f"dose_{i}", time, totals, _DOSING if is_ordered else None)
            for i, (time, totals) in enumerate(doses.values(), 1)
        ]
        self.events += self._together() if self._has_chains() else self._apart(is_ordered)
        self.events += [
            _after(f"passing_{i}", time, {flag.name: ONE}, _PASSING)
            for i, (time, flag) in enumerate(self.passed.values(), 1)
        ]

    def _flag(self, stem: str) -> Name:
        count = sum(flag.startswith(f" {stem}") for flag in self.flags)
        self.flags.append(f" {stem}_{count + 1}")
        return Name(self.flags[-1])

    def _time(self, comparison: Expr) -> float | None:
        """T, if this compares the time with a fixed T."""
        time = time_of(comparison)
        return None if time is None else fold(time, self.known)

    def _reads_time(self, comparison: Call) -> bool:
        """Whether it does so itself, and not only by the comparisons inside it."""

        def visit(node: Expr, args: list[bool]) -> bool:
            return node == TIME or (any(args) and not is_call(node, *COMPARISONS))

        return any(reduce_tree(side, visit) for side in comparison.args)

    def _timed(self, name: str) -> Expr:
        """The formula of a definition that reads the time. Any other name stands for itself."""
        formula = self.system.definitions.get(name)
        if formula is None or TIME.name not in self.system.depends(formula):
            return Name(name)
        return self._with_time_shown(formula)

    def _with_time_shown(self, expr: Expr) -> Expr:
        shown = substitute(expr, {name: self.timed(name) for name in names(expr)})
        return check_size(shown, self.system.source)

    def _doses(self) -> dict[float | None, tuple[Expr, dict[str, Expr]]]:
        """By time: its formula and the new values, since separate events would overwrite them."""
        due: dict[float | None, tuple[Expr, dict[str, Expr]]] = {}
        for dose in self.system.doses:
            for time in dose.times:
                _, totals = due.setdefault(fold(time, self.known), (time, {}))
                # The event comes just after its time, but the amount is that at the time itself.
                amount = substitute(self._with_time_shown(dose.amount), {TIME.name: time})
                totals[dose.state] = call("+", totals.get(dose.state, Name(dose.state)), amount)
        return due

    def _trigger(self, event: Event) -> Expr:
        """Its condition, for which time stands still at T until the doses of T have been given."""
        overrun = (
            choose(is_set(flag), ZERO, call("max", sub(TIME, time), ZERO))
            for time, flag in self.passed.values()
        )
        held = sub(TIME, add(*overrun))

        def visit(node: Expr, args: list[tuple[Expr, Expr]]) -> tuple[Expr, Expr]:
            """With the comparisons rewritten; and also with the time outside them held."""
            if not isinstance(node, Call):
                return node, held if node == TIME else node
            plain, waiting = (Call(node.op, tuple(x[i] for x in args)) for i in (0, 1))
            if node.op not in COMPARISONS:
                return plain, waiting
            if _is_early(node):
                return plain, plain
            if (time := self._time(node)) is None:
                return waiting, waiting
            if time in self.passed:
                plain = call(">" if _turns_true(node) else "<", self.passed[time][1], 0.5)
            return plain, plain

        shown = self._with_time_shown(event.condition)
        found, _ = reduce_tree(shown, visit)
        return event.condition if found == shown else found

    def _has_chains(self) -> bool:
        """Whether one may set off another, while a third of the same moment has yet to act."""
        events = self.system.events
        times = [self._time(event.condition) for event in events]
        reads = [self.system.depends(event.condition) for event in events]
        return any(
            k not in (i, j) and not read.isdisjoint(events[i].targets)
            for i, j in permutations(range(len(events)), 2)
            if times[i] == times[j] or None in (times[i], times[j])
            for k, read in enumerate(reads)
        )

    def _apart(self, is_ordered: bool) -> Iterator[SbmlEvent]:
        """An event for each `when`. Of those that set one state, the later line comes last."""
        events = self.system.events
        setters = Counter(state for each in events for state in each.targets)
        for i, each in enumerate(events, 1):
            is_ranked = is_ordered or any(setters[state] > 1 for state in each.targets)
            priority = Num(_FIRING + len(events) - i) if is_ranked else None
            values = dict(each.assignments)
            yield SbmlEvent(f"event_{i}", self._trigger(each), values, priority=priority)

    def _together(self) -> Iterator[SbmlEvent]:
        """Let each `when` only raise a flag, and one last event do the work of all that did.

        SBML looks at the triggers after each event, and would else fire one halfway through.
        """
        flags, values = [], {}
        for i, each in enumerate(self.system.events, 1):
            flags.append(flag := self._flag("fired"))
            trigger, first = self._trigger(each), Num(_FIRING + 1)
            yield SbmlEvent(f"event_{i}", trigger, {flag.name: ONE}, priority=first)
            for state, value in each.assignments:
                values[state] = choose(is_set(flag), value, values.get(state, Name(state)))
        values |= {flag.name: ZERO for flag in flags}
        trigger = call(">", add(*flags), 0.5)
        yield SbmlEvent("events", trigger, values, in_turn=True, priority=Num(_FIRING))


def _after(name: str, time: Expr, values: dict[str, Expr], priority: int | None) -> SbmlEvent:
    """An event just after this time. With a priority, it reads what those before it have set."""
    event = SbmlEvent(name, call(">", TIME, time), values, at_start=True)
    return event if priority is None else event._replace(in_turn=True, priority=Num(priority))


def _turns_true(comparison: Call) -> bool:
    """Whether this comparison of the time with T is false before T, and true after it."""
    return (comparison.op[0] == ">") == (comparison.args[0] == TIME)


def _is_early(comparison: Call) -> bool:
    """Whether it is `t >= T` or `t < T`, which have their new truth at T itself."""
    return time_of(comparison) is not None and _turns_true(comparison) == ("=" in comparison.op)
