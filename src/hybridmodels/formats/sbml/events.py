"""SBML's events as `when` statements.

Statements that fire at one moment all read the values from before it. SBML's events take turns,
which matters only if they meet, and one reads what another sets or a third trigger reads what both
set. Those go through a queue: a state marks each as pending, and a second statement carries it out
when its turn has come.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from hybridmodels.equations import Event
from hybridmodels.equations.writing import event_text
from hybridmodels.expressions import Call, Expr, Name, Num, is_call, names
from hybridmodels.expressions.builders import ONE, ZERO, add, call, mul, sub

from .network import SbmlEvent
from .operations import TIME, UNDEFINED, choose, holds, instant, is_set, time_of
from .symbols import Symbols

_WINDOW = Num(1e-9)  # of T: how long `time == T` holds, which is more than a solver may overstep


class When(NamedTuple):
    trigger: Expr
    """1 where it holds, and else 0."""
    values: dict[str, Expr]
    """By state."""
    at_start: bool = False
    is_period: bool = False

    @property
    def expressions(self) -> tuple[Expr, ...]:
        return self.trigger, *self.values.values()

    def text(self) -> str:
        return event_text(Event(_comparison(self.trigger), tuple(self.values.items())))


def _comparison(trigger: Expr) -> Call:
    """The one comparison that turns true when the trigger does."""
    if (time := instant(trigger)) is not None:
        return call(">=", TIME, time)
    if is_call(trigger, "if") and isinstance(test := trigger.args[0], Call):
        if trigger.args[1:] == (ONE, ZERO):
            return test
        if trigger.args[1:] == (ZERO, ONE):
            return Call({"<": ">=", "<=": ">", ">": "<=", ">=": "<"}[test.op], test.args)
    return call(">", trigger, 0.5)


class TranslatedEvents:
    """The `statements` for a model's events, and the further `states` that those need."""

    def __init__(self, symbols: Symbols) -> None:
        self.symbols, self.network = symbols, symbols.network
        self.states: list[str] = []
        events = [self._with_known_start(self._with_window(each)) for each in self.network.events]
        self._watched = [(event, symbols.reads(event.trigger)) for event in events]
        waits = [any(self._waits(a, b) for b in events if b is not a) for a in events]
        direct = [event for event, is_queued in zip(events, waits) if not is_queued]
        direct.sort(key=lambda event: event.persistent)  # first those that another would cancel
        self.statements = [
            When(e.trigger, symbols.stored(e.assignments, e.is_period), e.at_start, e.is_period)
            for e in direct
        ]
        if any(waits):
            self.statements += self._queue([event for event, x in zip(events, waits) if x])

    def _with_window(self, event: SbmlEvent) -> SbmlEvent:
        """`time == T` is `t >= T` only for a fixed T. One that moves may jump to the past."""
        time = instant(event.trigger)
        if time is None or not any(map(self.symbols.moves, names(time))):
            return event
        is_near = holds("<=", TIME, add(time, mul(_WINDOW, call("abs", time))))
        return event._replace(trigger=choose(holds(">=", TIME, time), is_near, ZERO))

    def _with_known_start(self, event: SbmlEvent) -> SbmlEvent:
        """One that may fire at time 0 does so just after, if only the solver can tell whether."""
        reads = self.symbols.reads(event.trigger, *event.assignments.values())
        if not event.at_start or reads.isdisjoint(self.network.algebraic):
            return event
        trigger = choose(holds(">", TIME, ZERO), event.trigger, ZERO)
        return event._replace(trigger=trigger, at_start=False)

    def _time(self, event: SbmlEvent) -> float | None:
        """When it fires, if that is a known number."""
        time = time_of(_comparison(event.trigger))
        return None if time is None else self.symbols.number(time)

    def _waits(self, event: SbmlEvent, other: SbmlEvent) -> bool:
        """Whether the outcome of `event` may depend on `other` having had its turn."""
        times = [self._time(event), self._time(other)]
        if None not in times and times[0] != times[1] and not (event.at_start and other.at_start):
            return False

        def sees(reader: SbmlEvent, writer: SbmlEvent) -> bool:
            formulas = reader.trigger, reader.priority or ZERO, *reader.assignments.values()
            read = self.symbols.reads(*formulas, *map(Name, reader.assignments))
            return not read.isdisjoint(writer.assignments)

        if event.priority and (sees(event, other) or sees(other, event)):
            return True
        if not (event.is_period or other.is_period) and any(
            third is not event and third is not other
            for third, read in self._watched
            if not (read.isdisjoint(event.assignments) or read.isdisjoint(other.assignments))
        ):
            return True  # its trigger may hold between their turns
        read = [*event.assignments.values()] if event.in_turn else []
        read += [] if event.persistent or other.persistent else [event.trigger]
        return not self.symbols.reads(*read).isdisjoint(other.assignments)

    def _state(self, name: str) -> str:
        self.states.append(self.network.fresh(name))
        return self.states[-1]

    def _queue(self, events: Sequence[SbmlEvent]) -> Iterator[When]:
        """After each turn `busy` is set for one round, in which triggers are looked at again."""
        pending = [self._state(f"pending_{i}") for i, _ in enumerate(events, 1)]
        busy = self._state("busy")
        for i, (event, own) in enumerate(zip(events, pending)):
            # One state cannot hold an event that is pending twice, so that fails the solve.
            marks, values = {own: choose(is_set(Name(own)), UNDEFINED, ONE)}, {}
            for name, value in event.assignments.items():
                values[name] = value
                if not event.in_turn and self.symbols.number(value) is None:
                    marks[saved := self._state(f"{name}_next")] = value
                    values[name] = Name(saved)
            yield When(event.trigger, marks, event.at_start)
            margin = sub(Name(own), Name(busy))
            for j, other in enumerate(events):
                if j != i:
                    ahead = _is_ahead(other, event, is_earlier=j < i)
                    margin = sub(margin, choose(ahead, Name(pending[j]), ZERO))
            is_due = is_set(margin)
            if not event.persistent:
                yield When(choose(event.trigger, ZERO, ONE), {own: ZERO})
                is_due = choose(is_due, event.trigger, ZERO)
            yield When(is_due, self.symbols.stored(values) | {own: ZERO, busy: ONE})
        yield When(is_set(Name(busy)), {busy: ZERO})


def _is_ahead(other: SbmlEvent, event: SbmlEvent, is_earlier: bool) -> Expr:
    """Whether `other` has its turn first. Where SBML leaves that open, the earlier one has."""
    if other.priority and event.priority:
        return holds(">=" if is_earlier else ">", other.priority, event.priority)
    return ONE if other.priority or (is_earlier and not event.priority) else ZERO
