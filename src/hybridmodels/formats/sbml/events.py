"""Timed events as doses: `x = value` becomes `add value - x to x`."""

from collections.abc import Iterator
from functools import cache, reduce
from itertools import combinations

from hybridmodels.expressions import Expr, Name, Num, fold, is_call, names, to_text
from hybridmodels.expressions.builders import ONE, ZERO, call
from hybridmodels.formats.extra import unsupported

from .contents import Event
from .operations import check_size
from .symbols import Symbols

# A sample at the time of a dose is taken before it, but one at `time >= T` follows the event.
_JUST_BEFORE = call("-", ONE, Num(1e-12))


def _increase(state: str, value: Expr) -> Expr:
    """What has to be added to a state to give it this value."""
    if is_call(value, "+") and Name(state) in value.args:
        first, second = value.args
        return second if first == Name(state) else first
    return call("-", value, Name(state))


class Events:
    """Turns the events of a model into doses. `constants` has the values that never change."""

    def __init__(self, symbols: Symbols, constants: dict[str, Expr]) -> None:
        self.symbols, self.constants, self.events = symbols, constants, symbols.network.events
        self.number, self.reads = cache(self._number), cache(self._reads)

    def _number(self, expr: Expr) -> float | None:
        """The value of an expression, if numbers and `constants` settle it."""
        known = {n: self.number(self.constants[n]) for n in names(expr) if n in self.constants}
        return fold(expr, {n: x for n, x in known.items() if x is not None})

    def _reads(self, expr: Expr) -> set[str]:
        """The names that an expression reads, directly or through rules."""
        rules = self.symbols.rules
        return set(names(expr)).union(*(self.reads(rules[n]) for n in names(expr) if n in rules))

    def doses(self, starts: dict[str, Expr]) -> Iterator[str]:
        """The `add` statements for the events. One that fires at time 0 changes `starts`.

        An assignment `x = value` adds `value - x`, or nothing if another event overwrites it at
        that time.
        """
        for event in self.events:
            if moving := [name for name in names(event.time) if self.symbols.moves(name)]:
                what = f"an event whose time depends on the changing {moving[0]!r}"
                raise unsupported(event.place, what, "Give its time by constants.")
        gaps = self._gaps()
        for i, event in enumerate(self.events):
            for name, value in event.assignments.items():
                state, value = self.symbols.stored(name, value)
                amount = _increase(state, value)
                if time_gaps := gaps.get((i, name)):
                    apart = call(">", reduce(lambda a, b: call("min", a, b), time_gaps), ZERO)
                    amount = check_size(call("if", apart, amount, ZERO), event.place)
                yield from self._dose(event, state, value, amount, starts)

    def _gaps(self) -> dict[tuple[int, str], list[Expr]]:
        """By (index of event, target): |time difference| to each event that may overwrite it.

        Doses at one time add, whereas events overwrite each other, so the first has to be dropped
        where a difference is 0. The differences are expressions, since conditions and fitted values
        can bring two events together. Clashes that cannot be translated are refused.
        """
        gaps: dict[tuple[int, str], list[Expr]] = {}
        times = [self.number(event.time) for event in self.events]
        for (i, a), (j, b) in combinations(enumerate(self.events), 2):
            if times[i] != times[j] and None not in (times[i], times[j]):
                continue
            shared = [name for name in a.assignments if name in b.assignments]
            if shared and (a.time == b.time or None not in (times[i], times[j])):
                what = f"a second event that sets {shared[0]!r} at the same time"
                raise unsupported(b.place, what, "Join the two in one event.")
            if a.inclusive != b.inclusive:
                continue
            # SBML leaves their order open, so one that would see the other's work goes first.
            first = j if self._sees(b, a) else i
            if self._sees(a, b) and self._sees(b, a):
                if self._only_adds(a, b) and self._only_adds(b, a):
                    continue
                what = "a pair of events that may meet, and that each read what the other sets,"
                raise unsupported(b.place, what, "Set useValuesFromTriggerTime to true.")
            for name in shared:
                gaps.setdefault((first, name), []).append(call("abs", call("-", a.time, b.time)))
        return gaps

    def _sees(self, event: Event, other: Event) -> bool:
        """Whether `event` would read what `other` has set, if that came first at the same time."""
        read = set().union(*map(self.reads, event.assignments.values()))
        return event.in_turn and not read.isdisjoint(other.assignments)

    def _only_adds(self, event: Event, other: Event) -> bool:
        """Whether all that `event` does is to add amounts that `other` does not change."""
        amounts = (_increase(*pair) for pair in event.assignments.items())
        return all(self.reads(amount).isdisjoint(other.assignments) for amount in amounts)

    def _dose(
        self, event: Event, state: str, value: Expr, amount: Expr, starts: dict[str, Expr]
    ) -> Iterator[str]:
        """Yield the statement that adds `amount` to `state`, so that an event sets it to `value`.

        An event that fires at time 0 changes `starts` in place instead. If its time is not a known
        number, both are written, under conditions on that time.
        """
        time, known_time, value_at_start = (
            event.time,
            self.number(event.time),
            self.symbols.at_start(value),
        )
        is_after_start = call(">" if event.inclusive else ">=", time, ZERO)
        if known_time is None:
            if event.at_start:
                does_not_fire_at_start = (
                    is_after_start if event.lasting else call(">", call("abs", time), ZERO)
                )
                starts[state] = call("if", does_not_fire_at_start, starts[state], value_at_start)
            time, amount = call("max", time, ZERO), call("if", is_after_start, amount, ZERO)
        elif known_time < 0 or (known_time == 0 and event.inclusive):
            if event.at_start and (event.lasting or known_time == 0):
                starts[state] = value_at_start
            return
        time = call("*", time, _JUST_BEFORE) if event.inclusive else time
        yield f"add {to_text(amount)} to {state} at {to_text(time)}"
