"""Check with intervals that the steps of a solver have passed over nothing.

A solver judges its error from the rates at a few points, so it can jump a pole or a window, and
two solves can agree on that. Its estimate holds where the rates are smooth on the scale of the
step. Sums and products always are. Any other operation is *resolved* in a step if its arguments
keep to one branch, and move by less than the scale on which it bends. Where it is not, it may take
any value in its enclosure, and the state is uncertain by `step * width(rate)`.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from hybridmodels.expressions import COMPARISONS, Call, Expr, Num, names, nodes
from hybridmodels.proofs.arithmetic.custom import SATURATION
from hybridmodels.proofs.arithmetic.enclosures import enclose_all
from hybridmodels.proofs.arithmetic.interval import Interval, point, select
from hybridmodels.proofs.dynamics import Dynamics

_PLAIN_POWERS = tuple(map(Num, range(5)))  # as in mass action; higher ones can shape a narrow peak
_ROUNDING = 2.0**-50  # of a time. A step that ends on a switch does not reach beyond it.


class Resolution:
    """Checks the steps of a solve of these `rates`, at these values of the constants."""

    def __init__(
        self, dynamics: Dynamics, rates: Sequence[Expr], values: Mapping[str, float]
    ) -> None:
        """Find the `watched` operations: those that are not polynomial in time or the states."""
        self.states, self.rates, self.values = dynamics.system.states, rates, values
        moving = {"t", *self.states}
        self.watched: list[Call] = [
            node
            for node in nodes(*rates)
            if isinstance(node, Call)
            and not moving.isdisjoint(names(*_nonpolynomial_arguments(node)))
        ]
        self.has_switches = any(node.op in COMPARISONS for node in self.watched)

    @np.errstate(all="ignore")
    def uncertainty(self, times: np.ndarray, ends: np.ndarray, middles: np.ndarray) -> np.ndarray:
        """How far each state may be off after each step [steps, states], if it skipped a feature.

        `times` [steps + 1] and `ends` [steps + 1, states] are the solver's points, and `middles`
        [steps, states] the states halfway. The result is 0 for a step over which every operation is
        smooth, else the step's length times the width of the rate's range, and NaN at a pole.
        """
        found = np.zeros(middles.shape)
        # A parabola lies in the hull of its ends and of the point where their tangents meet.
        hull = np.array([ends[:-1], ends[1:], 2 * middles - (ends[:-1] + ends[1:]) / 2])
        centre = (times[:-1] + times[1:]) / 2
        first = np.minimum(np.nextafter(times[:-1] * (1 + _ROUNDING), np.inf), centre)
        last = np.maximum(times[1:] * (1 - _ROUNDING), centre)
        watched_and_arguments = [part for node in self.watched for part in (node, *node.args)]
        box = self._box(Interval(first, last), Interval(hull.min(0), hull.max(0)))
        ranges = dict(
            zip(watched_and_arguments, enclose_all(watched_and_arguments, box.__getitem__))
        )
        resolved: dict[Expr, Any] = {
            node: _is_resolved(node, ranges[node], [ranges[arg] for arg in node.args])
            for node in self.watched
        }
        if all(flags.all() for flags in resolved.values()):
            return found

        def widen(node: Expr, value: Interval) -> Interval:
            return select(resolved[node], value, ranges[node]) if node in resolved else value

        box = self._box(point(centre), point(middles))
        for i, rate in enumerate(enclose_all(self.rates, box.__getitem__, adjust=widen)):
            found[:, i] = np.diff(times) * (rate.hi - rate.lo)
        # Elsewhere the width is only that of rounding.
        return np.where(np.all([*resolved.values()], axis=0)[:, None], 0.0, found)

    def _box(self, t: Interval, y: Interval) -> dict[str, Interval]:
        box = {name: point(x) for name, x in self.values.items()}
        return box | {state: y[:, i] for i, state in enumerate(self.states)} | {"t": t}


def _nonpolynomial_arguments(node: Call) -> Sequence[Expr]:
    """The arguments in which an operation is no low polynomial, so may have a kink or a pole."""
    if node.op in ("+", "-", "*", "neg", "if"):
        return ()
    if node.op == "^" and node.args[1] in _PLAIN_POWERS:
        return ()
    return node.args[1:] if node.op == "/" else node.args


def _is_resolved(node: Call, value: Interval, args: Sequence[Interval]) -> Any:
    """For each step, whether this operation is smooth enough for the solver's error estimate.

    `value` and `args` are the ranges [steps] of the operation and its arguments. A switch must keep
    to one branch, and any other argument must move by less than the scale on which the operation
    bends.
    """
    if node.op in COMPARISONS:
        return value.lo == value.hi
    if node.op in ("abs", "min", "max"):
        gap = args[0] if node.op == "abs" else args[0] - args[1]
        return (gap.lo >= 0) | (gap.hi <= 0)
    if node.op in ("/", "log"):
        return _within_twofold(args[-1])
    if node.op == SATURATION:
        return _within_twofold(point(1.0) + args[0])
    if node.op == "^":
        return _within_twofold(args[0]) & _within_twofold(value)
    # The others, and the scaled inputs and outputs of networks, bend on a scale of 1.
    spans = args if node.op == "exp" else [*args, value]
    return np.all(np.broadcast_arrays(*(x.hi - x.lo <= 1 for x in spans)), axis=0)


def _within_twofold(x: Interval) -> Any:
    """Whether it moves by no more than its distance from 0."""
    size = abs(x)
    return (size.lo > 0) & (size.hi <= 2 * size.lo)
