"""Branch and bound: cut a region into boxes until intervals settle each one."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from hybridmodels.expressions import Expr, names, nodes
from hybridmodels.proofs.arithmetic.derivatives import derivative
from hybridmodels.proofs.arithmetic.enclosures import enclose_all
from hybridmodels.proofs.arithmetic.interval import HUGE, Interval, point
from hybridmodels.proofs.arithmetic.regions import Region
from hybridmodels.runtime.deadline import check_time

_MOST_SIDES, _MOST_ENDLESS = 8, 3  # beyond these, cutting boxes is hopeless
_MOST_TURNS = 200
_BOXES_AT_ONE_COST = 50  # NumPy takes about as long for this many as for one
_WIDE = 100  # the ratio of its ends above which a side is halved geometrically
_OUTWARDS = 16  # the factor by which each cut of an endless side moves out


class Bisection(NamedTuple):
    shown: bool
    against: dict[str, float] | None = None  # a point at which the inequality fails


class _Findings(NamedTuple):
    """What intervals say of the expression, with an entry for each box."""

    value: Interval
    middle: np.ndarray
    at_middle: Interval
    may_meet_region: np.ndarray
    middle_in_region: np.ndarray
    variation: np.ndarray  # along each side, |slope| * width


class _Boxes:
    """Boxes that cover what is not yet settled, a row for each."""

    def __init__(self, expr: Expr, region: Region) -> None:
        """Start from one box, the ranges in `region`, with corners `lo` and `hi` [boxes, names].

        Its sides are the names of `expr`, and of the facts about those, that have more than one
        value. `cost` estimates the interval operations in one round, and is infinite if there are
        too many sides to try.
        """
        related = set(names(expr))
        self.facts = [f for f, _ in region.facts if not related.isdisjoint(names(f.expr))]
        if len(names(expr, *(fact.expr for fact in self.facts))) > 3 * _MOST_SIDES:
            self.facts = []
        used = names(expr, *(fact.expr for fact in self.facts))
        spans = {name: region.interval(name) for name in used}
        self.names = [n for n, s in spans.items() if s.hi > np.nextafter(s.lo, np.inf)]
        self.expr, self.region, self.spans = expr, region, spans
        unbounded_sides = sum(bool(np.isinf(span.hi - span.lo)) for span in spans.values())
        tractable = len(self.names) <= _MOST_SIDES and unbounded_sides <= _MOST_ENDLESS
        self.slopes = [derivative(expr, name) for name in self.names if tractable]
        self.lo = np.array([[spans[name].lo for name in self.names]])
        self.hi = np.array([[spans[name].hi for name in self.names]])
        node_count = len(nodes(expr, *(fact.expr for fact in self.facts)))
        self.cost = len(nodes(*self.slopes)) + 3 * node_count if tractable else np.inf

    def _over(self, expressions: list[Expr], lo: np.ndarray, hi: np.ndarray) -> list[Interval]:
        """The range [boxes] of each expression, from the corners `lo`, `hi` [boxes, names]."""
        box = self.spans | {
            name: Interval(lo[:, i], hi[:, i], self.spans[name].nonzero)
            for i, name in enumerate(self.names)
        }
        found = enclose_all(expressions, box.__getitem__, self.region.nearby)
        return [Interval(x.lo + np.zeros(len(lo)), x.hi, x.nonzero) for x in found]

    def examine(self) -> _Findings:
        """Enclose the expression directly, and raise its lower end by the mean value form.

        That form is f(box) within f(c) + grad f(box) . (box - c), for any point c of the box.
        """
        facts, lo, hi = [fact.expr for fact in self.facts], self.lo, self.hi
        middle = _middle(lo, hi)
        value, *rest = self._over([self.expr, *self.slopes, *facts], lo, hi)
        slopes, fact_ranges = rest[: len(self.slopes)], rest[len(self.slopes) :]
        at_middle, *facts_at_middle = self._over([self.expr, *facts], middle, middle)
        may_meet, feasible = np.ones(len(lo), bool), np.ones(len(lo), bool)
        for fact, span, side in zip(self.facts, fact_ranges, facts_at_middle):
            may_meet &= ~((span.hi < 0) | ((span.lo > 0) & (fact.relation == "==")))
            feasible &= (side.lo > 0) & (fact.relation != "==")
        # Wherever a slope has one sign, the best c is at the end where f is lowest.
        anchor = middle.copy()
        for i, slope in enumerate(slopes):
            end = np.where(slope.lo >= 0, lo[:, i], np.where(slope.hi <= 0, hi[:, i], np.inf))
            anchor[:, i] = np.where(np.isfinite(end), end, middle[:, i])
        [mean_value_form] = self._over([self.expr], anchor, anchor)
        variation = np.zeros_like(lo)
        for i, slope in enumerate(slopes):
            mean_value_form = mean_value_form + slope * (
                Interval(lo[:, i], hi[:, i]) - point(anchor[:, i])
            )
            variation[:, i] = abs(slope).hi * (hi[:, i] - lo[:, i])
        value = value.clip(np.where(mean_value_form.defined, mean_value_form.lo, -np.inf), np.inf)
        return _Findings(value, middle, at_middle, may_meet, feasible, variation)

    def split(self, found: _Findings, keep: np.ndarray, turn: int) -> bool:
        """Halve the boxes in the mask `keep`, and drop the rest. False if no side can be cut.

        The cut is across the side along which the expression varies most. The sides take turns
        instead, by the round `turn`, where that is unknown, and in every other round if there are
        facts, since those may depend on other sides.
        """
        lo, hi = self.lo[keep], self.hi[keep]
        middle, variation = found.middle[keep], found.variation[keep]
        if not self.names:
            return False
        rows, count = np.arange(len(lo)), len(self.names)
        informative = np.isfinite(variation).all(1) & (variation.max(1) > 0)
        take_turns = bool(self.facts) and turn % 2 == 1
        next_in_turn = (turn // 2 if self.facts else turn) % count
        side = np.where(informative & (not take_turns), variation.argmax(1), next_in_turn)
        lower_half_hi, upper_half_lo = hi.copy(), lo.copy()
        lower_half_hi[rows, side] = upper_half_lo[rows, side] = middle[rows, side]
        self.lo, self.hi = np.concatenate([lo, upper_half_lo]), np.concatenate([lower_half_hi, hi])
        return True

    def turns(self, effort: int) -> Iterator[int]:
        """Count the rounds of cutting until `effort` operations on intervals are spent."""
        spent = 0
        for turn in range(_MOST_TURNS):
            spent += self.cost * (1 + len(self.lo) // _BOXES_AT_ONE_COST)
            if spent > effort:
                return
            check_time()
            yield turn


def _middle(lo: np.ndarray, hi: np.ndarray) -> np.ndarray:
    """Where to cut each side: geometric across many decades, and ever further out if endless."""
    wide = (lo * hi > 0) & (np.maximum(lo / hi, hi / lo) > _WIDE)
    middle = np.where(
        wide, np.sign(lo) * np.sqrt(np.abs(lo)) * np.sqrt(np.abs(hi)), lo / 2 + hi / 2
    )
    middle = np.where(np.isinf(hi), np.where(lo < 0, 0, 1 + _OUTWARDS * lo), middle)
    middle = np.where(np.isinf(lo), np.where(hi > 0, 0, _OUTWARDS * hi - 1), middle)
    return np.clip(np.clip(middle, -HUGE, HUGE), lo, hi)


def bisect(expr: Expr, region: Region, strict: bool, effort: int) -> Bisection:
    """Prove by branch and bound that `expr` is defined and >= 0 (> 0 if `strict`) on the region.

    If it meets a point where `expr` is negative, it returns that. It gives up after about `effort`
    operations on intervals.
    """
    with np.errstate(all="ignore"):
        boxes = _Boxes(expr, region)
        for turn in boxes.turns(effort):
            found = boxes.examine()
            value = found.value
            violated = (found.at_middle.hi < 0) & found.middle_in_region
            if violated.any():
                worst = np.where(violated, found.at_middle.hi, np.inf).argmin()
                return Bisection(False, dict(zip(boxes.names, map(float, found.middle[worst]))))
            keep = found.may_meet_region & ~value.above_zero(strict)
            if not keep.any():
                return Bisection(True)
            # After six cuts of each side, a box still fails that the facts cannot rule out.
            hopeless = turn > 6 * len(boxes.names) + 6 and (value.hi[keep] < 0).any()
            if hopeless or not boxes.split(found, keep, turn):
                break
    return Bisection(False)


def lowest(expr: Expr, region: Region, tolerance: float, effort: int) -> float:
    """A rigorous lower bound of `expr` on the region, by branch and bound; NaN if undefined.

    It is within the relative `tolerance` of the minimum, if `effort` operations on intervals
    suffice.
    """
    with np.errstate(all="ignore"):
        boxes = _Boxes(expr, region)
        best = np.inf  # the least value met at a point
        settled = np.inf  # the lower bound over the boxes that were dropped
        bound = np.nan
        for turn in boxes.turns(effort):
            found = boxes.examine()
            value, inside = found.value, found.may_meet_region
            best = np.fmin.reduce(found.at_middle.hi[found.middle_in_region], initial=best)
            keep = inside & ~(value.lo >= best - tolerance * abs(best))
            settled = value.lo[inside & ~keep].min(initial=settled)
            bound = value.lo[keep].min(initial=settled)
            if not keep.any() or not boxes.split(found, keep, turn):
                break
    return float(bound)
