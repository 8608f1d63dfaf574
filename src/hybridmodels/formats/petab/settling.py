"""Whether an observable has settled at the end of a long run, which stands for time inf."""

from collections.abc import Iterable

from hybridmodels.expressions import Expr, Name, Num, nodes
from hybridmodels.expressions.builders import ONE, ZERO, add, call, mul, sub
from hybridmodels.formats.sbml.network import SbmlContents, SbmlEvent
from hybridmodels.formats.sbml.operations import (
    INFINITY,
    TIME,
    UNDEFINED,
    choose,
    holds,
    is_set,
    time_of,
)

_MARK = "_unsettled"
# What a steady value may change in the last third of the run, as shares of its size.
_SETTLED = Num(1e-4)  # if it slows down
# If it does not, a slow process has only begun. Rounding in fast reactions drifts almost as much.
_DRIFT = Num(1e-6)
_ROUNDING = 1e-14  # of its measurements
_SLOWED = Num(0.9)  # of the change in the third before


def if_settled(name: str, formula: Expr, size: float, late: float, network: SbmlContents) -> Expr:
    """The formula, made undefined at the time `late` if it has not settled by then.

    `size` is that of its measurements. The definition `NAME_unsettled` is 1 where that is so.
    """
    size, thirds = size or 1e-6, [Num(late / 3), Num(2 * late / 3)]
    switches = (time_of(node) for each in (formula, *network.formulas()) for node in nodes(each))
    reasons = [
        choose(holds(">", time, thirds[0]), holds("<", time, INFINITY), ZERO)
        for time in dict.fromkeys(filter(None, switches))
        if time not in (*thirds, Num(late))
    ]
    earlier = [Name(network.fresh(f"{name}_earlier_{i}")) for i in (1, 2)]
    for value, time in zip(earlier, thirds):
        network.values[value.name] = ZERO
        trigger = holds(">=", TIME, time)
        network.events.append(
            SbmlEvent(network.source, trigger, {value.name: formula}, is_period=True)
        )
    before, last = sub(earlier[1], earlier[0]), sub(formula, earlier[1])
    change, own = call("abs", last), call("abs", formula)
    keeps_pace = holds(">", mul(last, before), mul(_SLOWED, before, before))
    is_visible = holds(">", change, add(mul(_DRIFT, own), Num(_ROUNDING * size)))
    reasons += [
        holds(">", change, mul(_SETTLED, add(own, Num(size)))),
        choose(is_visible, keeps_pace, ZERO),
    ]
    unsettled = choose(is_set(add(*reasons)), ONE, ZERO)
    flag = network.fresh(name + _MARK)
    network.rules[flag] = choose(holds(">=", TIME, Num(late)), unsettled, ZERO)
    return choose(is_set(Name(flag)), UNDEFINED, formula)


def unsettled_flags(definitions: Iterable[str]) -> dict[str, str]:
    """By observable, the one of these definitions that is 1 where it has not settled."""
    stems = {name: name.rstrip("_") for name in definitions}
    flags = {stem.removesuffix(_MARK): name for name, stem in stems.items() if stem.endswith(_MARK)}
    return {observable: flag for observable, flag in flags.items() if observable in stems}
