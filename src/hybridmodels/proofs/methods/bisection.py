"""Branch and bound: cut a region into boxes until intervals settle each one."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from hybridmodels.expressions import Expr, names, nodes
from hybridmodels.proofs.arithmetic.derivatives import derivative
from hybridmodels.proofs.arithmetic.enclosures import enclose_all
from hybridmodels.proofs.arithmetic.interval import Interval, point
from hybridmodels.proofs.arithmetic.regions import Region
from hybridmodels.runtime.deadline import check_time

_MOST_SIDES, _MOST_ENDLESS = 8, 3  # beyond these, cutting boxes is hopeless


class Bisection(NamedTuple):
    shown: bool
    against: dict[str, float] | None = None  # a point at which the inequality fails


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
        box = self.spans | {
            name: Interval(lo[:, i], hi[:, i], self.spans[name].nonzero)
            for i, name in enumerate(self.names)
        }
        found = enclose_all(expressions, box.__getitem__, self.region.nearby)
        return [Interval(x.lo + np.zeros(len(lo)), x.hi, x.nonzero) for x in found]

    def examine(self) -> tuple[Interval, Interval, np.ndarray]:
        """Each box's range, the value at its middle, and whether it may meet the region."""
        facts, lo, hi = [fact.expr for fact in self.facts], self.lo, self.hi
        self.middle = middle = _middle(lo, hi)
        value, *rest = self._over([self.expr, *self.slopes, *facts], lo, hi)
        centre, *sides = self._over([self.expr, *facts], middle, middle)
        inside, self.feasible = np.ones(len(lo), bool), np.ones(len(lo), bool)
        for fact, span, side in zip(self.facts, rest[len(self.names) :], sides):
            inside &= ~((span.hi < 0) | ((span.lo > 0) & (fact.relation == "==")))
            self.feasible &= (side.lo > 0) & (fact.relation != "==")
        # The mean value theorem, from the end that is lowest wherever the slope has one sign.
        slopes, anchor = rest[: len(self.names)], middle.copy()
        for i, slope in enumerate(slopes):
            end = np.where(slope.lo >= 0, lo[:, i], np.where(slope.hi <= 0, hi[:, i], np.inf))
            anchor[:, i] = np.where(np.isfinite(end), end, middle[:, i])
        [mean], self.weights = self._over([self.expr], anchor, anchor), np.zeros_like(lo)
        for i, slope in enumerate(slopes):
            mean = mean + slope * (Interval(lo[:, i], hi[:, i]) - point(anchor[:, i]))
            self.weights[:, i] = abs(slope).hi * (hi[:, i] - lo[:, i])
        return value.clip(np.where(mean.defined, mean.lo, -np.inf), np.inf), centre, inside

    def split(self, keep: np.ndarray, turn: int) -> bool:
        """Halve these boxes: mostly across the side that matters most, else each side in turn."""
        lo, hi, middle, weights = (x[keep] for x in (self.lo, self.hi, self.middle, self.weights))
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
        """`effort` counts operations on intervals, and 50 boxes as one."""
        spent = 0
        for turn in range(200):
            spent += self.cost * (1 + len(self.lo) // 50)
            if spent > effort:
                return
            check_time()
            yield turn


def _middle(lo: np.ndarray, hi: np.ndarray) -> np.ndarray:
    """Geometric across many decades, and further and further out towards infinity."""
    wide = (lo * hi > 0) & (np.maximum(lo / hi, hi / lo) > 100)
    middle = np.where(
        wide, np.sign(lo) * np.sqrt(np.abs(lo)) * np.sqrt(np.abs(hi)), lo / 2 + hi / 2
    )
    middle = np.where(np.isinf(hi), np.where(lo < 0, 0, 1 + 16 * lo), middle)
    middle = np.where(np.isinf(lo), np.where(hi > 0, 0, 16 * hi - 1), middle)
    return np.clip(np.clip(middle, -1e300, 1e300), lo, hi)


def bisect(expr: Expr, region: Region, strict: bool, effort: int) -> Bisection:
    """Whether `expr` is defined and at least 0, or above it, throughout the region."""
    with np.errstate(all="ignore"):
        boxes = _Boxes(expr, region)
        for turn in boxes.turns(effort):
            value, centre, inside = boxes.examine()
            if (wrong := (centre.hi < 0) & boxes.feasible).any():
                worst = np.where(wrong, centre.hi, np.inf).argmin()
                return Bisection(False, dict(zip(boxes.names, map(float, boxes.middle[worst]))))
            keep = inside & ~value.above_zero(strict)
            if not keep.any():
                return Bisection(True)
            hopeless = turn > 6 * len(boxes.names) + 6 and (value.hi[keep] < 0).any()
            if hopeless or not boxes.split(keep, turn):
                break
    return Bisection(False)


def lowest(expr: Expr, region: Region, tolerance: float, effort: int) -> float:
    """A lower bound, within this share of the least value if the effort allows; else NaN."""
    with np.errstate(all="ignore"):
        boxes, best, settled, bound = _Boxes(expr, region), np.inf, np.inf, np.nan
        for turn in boxes.turns(effort):
            value, centre, inside = boxes.examine()
            best = np.fmin.reduce(centre.hi[boxes.feasible], initial=best)
            keep = inside & ~(value.lo >= best - tolerance * abs(best))
            settled = value.lo[inside & ~keep].min(initial=settled)
            bound = value.lo[keep].min(initial=settled)
            if not keep.any() or not boxes.split(keep, turn):
                break
    return float(bound)
