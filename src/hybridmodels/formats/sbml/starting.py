"""Events at time 0 and before it.

A `when` that holds at time 0 does not fire. So an event that SBML fires then, or that the changes
after a pre-equilibration set off, is worked into the values from which the run starts.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from typing import NamedTuple

from hybridmodels.equations import ModelError
from hybridmodels.expressions import (
    COMPARISONS,
    Call,
    Expr,
    Name,
    is_call,
    names,
    nodes,
    reduce_tree,
    written_size,
)
from hybridmodels.expressions.builders import ONE, ZERO, add, call
from hybridmodels.formats.extra import unsupported

from .events import When
from .operations import INFINITY, TIME, choose, holds, instant, is_set, root_if_linear
from .symbols import Symbols

_MOST_ROUNDS = 1000
_LONG = 30  # nodes; a longer value gets a name before the next round copies it


def fired(
    symbols: Symbols,
    statements: Sequence[When],
    values: Mapping[str, Expr],
    held: Callable[[When], Expr],
) -> dict[str, Expr]:
    """The `values` of states at time 0, once the statements have fired and set each other off.

    `held` gives the truth of a trigger just before, which is 1 for one that is not to be looked at.
    """
    values, undecided = dict(values), 0

    def at(expr: Expr, values: Mapping[str, Expr]) -> Expr:
        return symbols.explicit(symbols.with_values(expr, {**values, TIME.name: ZERO}))

    due = [(each, truth) for each in statements if (truth := held(each)) != ONE]
    for _ in range(_MOST_ROUNDS):
        before, firing = dict(values), []
        for each, truth in due:
            fires = _decided(symbols, choose(truth, ZERO, at(each.trigger, before)))
            if fires != ZERO:
                firing.append((each, fires))
                for state, value in each.values.items():
                    values[state] = choose(fires, at(value, before), values.get(state, Name(state)))
        due = []
        for each in statements:
            changed = (other.values for other, _ in firing if other is not each)
            if any(not symbols.reads(each.trigger).isdisjoint(states) for states in changed):
                due.append((each, at(each.trigger, before)))
        # Where fitted values decide, a chain is followed until each could have had its turn.
        undecided += any(fires != ONE for _, fires in firing)
        if not due or undecided == len(statements):
            return values
        for state, value in values.items():
            if value is not before.get(state) and written_size(value) > _LONG:
                values[state] = Name(name := symbols.network.fresh(f"{state}_start"))
                symbols.constants[name] = value
    raise ModelError(f"{symbols.network.source}: its events never stop firing at time 0.")


def _decided(symbols: Symbols, truth: Expr) -> Expr:
    """Without the conditions that the numbers in the file settle."""

    def visit(node: Expr, args: list[Expr]) -> Expr:
        if is_call(node, "if"):
            if args[1] == args[2]:
                return args[1]
            if (test := symbols.number(args[0])) is not None:
                return args[1] if test else args[2]
        return Call(node.op, tuple(args)) if isinstance(node, Call) else node

    return reduce_tree(truth, visit)


class Clock(NamedTuple):
    """Time during a pre-equilibration, in which statements that read `t` do not fire.

    It is a state, which stops once no trigger waits for it, so that a steady state can be reached.
    """

    name: str
    running: str
    """A constant that is 1 during the pre-equilibration, and 0 after it."""
    rate: Expr
    statements: list[When]
    """A copy of each timed one, which goes by this clock."""

    @staticmethod
    def of(symbols: Symbols, timed: Sequence[When]) -> "Clock":
        name, running = map(symbols.network.fresh, ("clock", "settling"))
        copies, times = [], []
        for each in timed:
            reads_time = TIME.name in symbols.reads(*each.values.values())
            if reads_time and not symbols.reads(each.trigger).isdisjoint(symbols.states):
                what = "a steady state, with an event on a state that assigns the time,"
                raise unsupported(symbols.network.source, what, "Simulate a long period instead.")
            time = instant(each.trigger)
            trigger = each.trigger if time is None else holds(">=", TIME, time)
            trigger = symbols.with_values(trigger, {TIME.name: Name(name)})
            for node in nodes(trigger):
                if is_call(node, *COMPARISONS) and name in names(node):
                    times.append(_finite_time(symbols, node, name))
            values = {
                n: symbols.with_values(x, {TIME.name: Name(name)}) for n, x in each.values.items()
            }
            copies.append(When(choose(is_set(Name(running)), trigger, ZERO), values))
        end = add(reduce(lambda a, b: call("max", a, b), dict.fromkeys(times or [ZERO])), ONE)
        return Clock(
            name, running, choose(holds("<", Name(name), end), Name(running), ZERO), copies
        )


def _finite_time(symbols: Symbols, comparison: Call, clock: str) -> Expr:
    """When the two sides meet; 0 if they never do."""
    time = root_if_linear(call("-", *comparison.args), clock)
    if time is None:
        what = "a steady state, with a trigger that is not linear in time,"
        raise unsupported(symbols.network.source, what, "Write the trigger as time >= T.")
    return _decided(symbols, choose(holds("<", time, INFINITY), time, ZERO))
