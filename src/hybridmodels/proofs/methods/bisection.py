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
        related = set(names(expr))
        self.facts = [f for f, _ in region.facts if not related.isdisjoint(names(f.expr))]
        if len(names(expr, *(fact.expr for fact in self.facts))) > 3 * _MOST_SIDES:
            self.facts = []
        used = names(expr, *(fact.expr for fact in self.facts))
        spans = {name: region.interval(name) for name in used}
        self.names = [n for n, s in spans.items() if s.hi > np.nextafter(s.lo, np.inf)]
        self.expr, self.region, self.spans = expr, region, spans
        endless = sum(bool(np.isinf(span.hi - span.lo)) for span in spans.values())
        few = len(self.names) <= _MOST_SIDES and endless <= _MOST_ENDLESS
        self.slopes = [derivative(expr, name) for name in self.names if few]
        self.lo = np.array([[spans[name].lo for name in self.names]])
        self.hi = np.array([[spans[name].hi for name in self.names]])
        own = len(nodes(expr, *(fact.expr for fact in self.facts)))
        self.cost = len(nodes(*self.slopes)) + 3 * own if few else np.inf

    def _over(self, expressions: list[Expr], lo: np.ndarray, hi: np.ndarray) -> list[Interval]:
        """The range of each expression over each box, from the rows of their corners."""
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
        slopes, spans = rest[: len(self.slopes)], rest[len(self.slopes) :]
        at_middle, *sides = self._over([self.expr, *facts], middle, middle)
        may_meet, feasible = np.ones(len(lo), bool), np.ones(len(lo), bool)
        for fact, span, side in zip(self.facts, spans, sides):
            may_meet &= ~((span.hi < 0) | ((span.lo > 0) & (fact.relation == "==")))
            feasible &= (side.lo > 0) & (fact.relation != "==")
        # Wherever a slope has one sign, the best c is at the end where f is lowest.
        anchor = middle.copy()
        for i, slope in enumerate(slopes):
            end = np.where(slope.lo >= 0, lo[:, i], np.where(slope.hi <= 0, hi[:, i], np.inf))
            anchor[:, i] = np.where(np.isfinite(end), end, middle[:, i])
        [mean] = self._over([self.expr], anchor, anchor)
        variation = np.zeros_like(lo)
        for i, slope in enumerate(slopes):
            mean = mean + slope * (Interval(lo[:, i], hi[:, i]) - point(anchor[:, i]))
            variation[:, i] = abs(slope).hi * (hi[:, i] - lo[:, i])
        value = value.clip(np.where(mean.defined, mean.lo, -np.inf), np.inf)
        return _Findings(value, middle, at_middle, may_meet, feasible, variation)

    def split(self, found: _Findings, keep: np.ndarray, turn: int) -> bool:
        """Halve the boxes to `keep`, and drop the others. False if they have no side to cut.

        The cut is mostly across the side with the most variation, and else across each in turn.
        """
        lo, hi = self.lo[keep], self.hi[keep]
        middle, weights = found.middle[keep], found.variation[keep]
        if not self.names:
            return False
        rows, count = np.arange(len(lo)), len(self.names)
        telling = np.isfinite(weights).all(1) & (weights.max(1) > 0)
        by_turn = bool(self.facts) and turn % 2 == 1
        own_turn = (turn // 2 if self.facts else turn) % count
        side = np.where(telling & (not by_turn), weights.argmax(1), own_turn)
        left, right = hi.copy(), lo.copy()
        left[rows, side] = right[rows, side] = middle[rows, side]
        self.lo, self.hi = np.concatenate([lo, right]), np.concatenate([left, hi])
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
    """Whether `expr` is defined and at least 0, or above it, throughout the region."""
    with np.errstate(all="ignore"):
        boxes = _Boxes(expr, region)
        for turn in boxes.turns(effort):
            found = boxes.examine()
            value = found.value
            wrong = (found.at_middle.hi < 0) & found.middle_in_region
            if wrong.any():
                worst = np.where(wrong, found.at_middle.hi, np.inf).argmin()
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
    """A lower bound of `expr`, within `tolerance` of its least value if the effort allows.

    The tolerance is relative. The bound is NaN if `expr` may be undefined.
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
