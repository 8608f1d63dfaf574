"""Values for the constants and inputs, at which to look for a failure of a claim."""

from collections.abc import Collection, Iterator, Mapping

import numpy as np

from hybridmodels.expressions.polynomials import decimal
from hybridmodels.proofs.arithmetic.regions import INF, Range, Region
from hybridmodels.proofs.claims import exact_range
from hybridmodels.proofs.dynamics import Dynamics

from .signs import DIRECT, prove

_MOST_POINTS = 24
_MOST_DRAWS = 20 * _MOST_POINTS  # since the assumptions may reject most
_DECADES = 2  # on either side of the usual value, where a range has no end
_AT_AN_END = 0.2  # the probability of each end of a range, where claims often fail first
_WIDTH = 1e-3  # for a gate or a vanishing rate that no fit has settled: narrow beside 1


def trial_points(
    dynamics: Dynamics, space: Region, skip: Collection[str]
) -> Iterator[dict[str, float]]:
    """Points of `space`, without the names to `skip`: the usual values first, then random ones."""
    rng = np.random.default_rng(0)
    spans = {name: span for name, span in space.ranges.items() if name not in skip}
    starts = {name: constant.start for name, constant in dynamics.system.constants.items()}
    seen: list[dict[str, float]] = []
    for attempt in range(_MOST_DRAWS):
        values = {name: _usual(span, starts.get(name)) for name, span in spans.items()}
        if attempt > 0:
            values = {name: _draw(spans[name], usual, rng) for name, usual in values.items()}
        for name in dynamics.widths & values.keys():
            if not spans[name].is_point:
                values[name] = _WIDTH
        for name, initial in dynamics.initial_of.items():  # here, inputs are constant
            if initial in values:
                values[initial] = values.get(name, 0.0)
        if values not in seen and admits(space, values):
            seen.append(values)
            yield values
        if len(seen) == _MOST_POINTS or all(span.is_point for span in spans.values()):
            return


def admits(space: Region, values: Mapping[str, float]) -> bool:
    """Whether the point is proved to lie in the region."""
    for name, value in values.items():
        span, exact = space.ranges.get(name, Range()), decimal(value)
        if not span.lo <= exact <= span.hi or (span.nonzero and exact == 0):
            return False
    return all(prove(fact, at(values), DIRECT) for fact, _ in space.facts)


def at(values: Mapping[str, float]) -> Region:
    """The region that is this one point."""
    ranges = {name: exact_range(value, value) for name, value in values.items()}
    return Region(ranges, {name: span.lo for name, span in ranges.items()})


def _usual(span: Range, start: float | None) -> float:
    """The stated start, or the middle of the range, or else a value of it that is near 1."""
    lo, hi = float(span.lo), float(span.hi)
    if start is not None and lo <= start <= hi:
        return start
    if span.finite:
        return (lo + hi) / 2
    return min(max(1.0, lo + abs(lo)), hi - abs(hi) / 2)


def _draw(span: Range, usual: float, rng: np.random.Generator) -> float:
    """A random value in `span`: sometimes one of its ends, else a number of three digits.

    That is uniform over a finite range, and otherwise log-uniform in size around `usual`.
    """
    lo, hi = float(span.lo), float(span.hi)
    if lo == hi:
        return usual
    size = (abs(usual) or 1.0) * 10 ** rng.uniform(-_DECADES, _DECADES)
    signs = [1, -1] if lo < 0 else [1]
    value = rng.uniform(lo, hi) if span.finite else size * rng.choice(signs)
    ends = [end for end in (lo, hi) if abs(end) < INF and (end or not span.nonzero)]
    if ends and rng.random() < _AT_AN_END * len(ends):
        return float(rng.choice(ends))
    return min(max(float(f"{value:.3g}"), lo), hi)
