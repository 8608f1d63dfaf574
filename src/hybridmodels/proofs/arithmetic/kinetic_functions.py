"""A `KineticPredictor` as one operator on the places of its inputs among their knots.

Between two knots, a function whose second derivative is at most M in size stays within M h^2 / 8 of
its chord over a length h. So a spline is enclosed by its values at the ends of an interval and at
the knots inside, widened by that much. So is its slope.
"""

from collections.abc import Sequence
from functools import partial
from hashlib import blake2b
from typing import Any

import numpy as np

from hybridmodels.expressions import Call, Expr, Num
from hybridmodels.expressions.builders import ZERO, add, call, div, sub
from hybridmodels.predictors import KineticPredictor
from hybridmodels.predictors.basis import B_SPLINES, COLDEST, KNOTS, Basis, splines
from hybridmodels.predictors.kinetic import by_term, own_splines

from . import interval
from .custom import CustomOperator
from .interval import Interval, point

_FIRST, _LAST = 1.0, KNOTS - 2.0  # beyond these knots, a spline is a straight line
_ROUNDING = 2.0**-36
"""Of the terms that make up a coefficient. Their sums over all knots lose under 2^-40 of them."""


class _Pieces:
    """Continuous functions that are polynomials of at most the third degree between knots."""

    def __init__(self, powers: np.ndarray, error: np.ndarray) -> None:
        """`powers` [inputs, cells, shapes, 4] has the coefficients of 1, s, s^2 and s^3.

        `error` [inputs, shapes] bounds what rounding does to a value.
        """
        self.powers, self.error = powers, error
        self.inputs = np.arange(len(powers))
        at_starts, square, cube = powers[..., 0], powers[..., 2], powers[..., 3]
        bend = np.maximum(np.abs(2 * square), np.abs(2 * square + 6 * cube))
        # Entry [input, i, j] is for the cells i to j, or for the knots between those.
        cells = np.arange(powers.shape[1])
        later = (cells > cells[:, None])[..., None]
        from_here = (cells >= cells[:, None])[..., None]
        self.least = np.minimum.accumulate(np.where(later, at_starts[:, None], np.inf), axis=2)
        self.most = np.maximum.accumulate(np.where(later, at_starts[:, None], -np.inf), axis=2)
        self.bend = np.maximum.accumulate(np.where(from_here, bend[:, None], 0.0), axis=2)

    def _at(self, t: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The cell of each place t [..., inputs], and the values there [..., inputs, shapes]."""
        cell = np.minimum(np.nan_to_num(t, nan=_FIRST), _LAST - 1).astype(int) - 1
        s = (t - (cell + 1))[..., None]
        a, b, c, d = np.moveaxis(self.powers[self.inputs, cell], -1, 0)
        return cell, a + s * (b + s * (c + s * d))

    def over(self, t: Interval) -> Interval:
        """The ranges [..., inputs, shapes] over the part of t [..., inputs] among the knots."""
        lo, hi = np.clip(t.lo, _FIRST, _LAST), np.clip(t.hi, _FIRST, _LAST)
        (first, at_lo), (last, at_hi) = self._at(lo), self._at(hi)
        cells = self.inputs, first, last
        margin = self.bend[cells] * np.minimum(hi - lo, 1.0)[..., None] ** 2 / 8 + self.error
        least = np.minimum(np.minimum(at_lo, at_hi), self.least[cells])
        most = np.maximum(np.maximum(at_lo, at_hi), self.most[cells])
        return Interval(least - margin, most + margin)


class _Output:
    """One output z of a kinetic predictor, as `z_at` has it, in floats and on intervals."""

    def __init__(self, predictor: KineticPredictor, position: int) -> None:
        self.basis = basis = predictor.basis
        self.trends, weights = predictor.trends, np.asarray(predictor.weights, float)[position]
        self.weights = by_term(weights, basis)
        values = np.asarray(basis.values)
        own = own_splines(self.trends, basis, self.weights)
        self.table = np.concatenate([own[..., None], values[..., -basis.paired :]], axis=-1)
        """As (inputs, knots, shapes): each f_i, and then the shapes that are paired."""
        powers = np.lib.stride_tricks.sliding_window_view(self.table, 4, axis=1) @ B_SPLINES.T
        error = _ROUNDING * self._sizes()
        self.values = _Pieces(powers, error)
        self.slopes = _Pieces(np.roll(powers * np.arange(4), -1, axis=-1), error)
        ends = (point(np.full(len(own), end)) for end in (_FIRST, _LAST))
        self.end_slopes = [self.slopes.over(end)[..., 0] for end in ends]
        self.competing = list(basis.competing)
        content = weights, values, basis.first, basis.spacing, basis.highest
        digest = repr([self.trends, self.competing, *(np.asarray(x).tobytes() for x in content)])
        self.name = "kinetic" + blake2b(digest.encode()).hexdigest()

    def _sizes(self) -> np.ndarray:
        """For each spline [inputs, shapes], the most that the terms of a coefficient add up to."""
        basis, w = self.basis, self.weights
        largest = np.abs(np.asarray(basis.values)).max(axis=1)
        own, paired = largest[:, : -basis.paired], largest[:, -basis.paired :]
        size = 1 + (own * np.abs(w.own)).sum() + np.abs(w.saturation[:1]).sum() * basis.spacing
        for (i, j), products in zip(basis.pairs, w.pairs):
            size = size + paired[i] @ np.abs(products) @ paired[j]
        return np.column_stack([size, paired])

    def number(self, *places: float) -> float:
        basis, w, t = self.basis, self.weights, np.array(places)
        with np.errstate(all="ignore"):
            shapes = splines(self.table, t)
            z = w.level + shapes[:, 0].sum()
            for (i, j), products in zip(basis.pairs, w.pairs):
                z += shapes[i, 1:] @ products @ shapes[j, 1:]
            if self.competing:
                amounts = (basis.first + basis.spacing * t - basis.highest)[self.competing]
                here, middle = np.exp(w.saturation[1:] + amounts), np.exp(w.saturation[1:]) / 2
                z -= w.saturation[0] * np.log((1 + here.sum()) / (1 + middle.sum()))
        return float(z)

    def enclose(self, *places: Interval) -> Interval:
        """The range of z."""
        t, w = _stacked(places), self.weights
        shapes = self.values.over(t)
        own = shapes[..., 0]
        if np.any(t.lo < _FIRST) or np.any(t.hi > _LAST):
            below = interval.minimum(t - point(_FIRST), interval.ZERO)
            above = interval.maximum(t - point(_LAST), interval.ZERO)
            own = own + self.end_slopes[0] * below + self.end_slopes[1] * above
        z = point(w.level) + _total(own)
        if self.basis.pairs:
            left, right = (shapes[..., list(side), 1:] for side in zip(*self.basis.pairs))
            z = z + _total(_bilinear(left, w.pairs, right))
        if self.competing:
            middle = interval.ONE + _total(interval.exp(point(w.saturation[1:]))) * point(0.5)
            ratio = (interval.ONE + _total(self._occupied(t))) / middle
            z = z - point(w.saturation[0]) * interval.log(ratio)
        return z

    def enclose_slope(self, along: int, *places: Interval) -> Interval:
        """The range of the derivative of z by the place of one input."""
        t, w = _stacked(places), self.weights
        slopes = self.slopes.over(t)[..., along, :]
        slope = slopes[..., 0]
        # With the pairs in their order, the other inputs come in theirs.
        others = [i for i in range(len(places)) if i != along]
        if others:
            pairs = [(pair, x) for pair, x in zip(self.basis.pairs, w.pairs) if along in pair]
            products = np.array([x if pair[0] == along else x.T for pair, x in pairs])
            shapes = self.values.over(t)[..., others, 1:]
            slope = slope + _total(_bilinear(slopes[..., None, 1:], products, shapes))
        if along in self.competing:
            # a / (1 + a + rest), with a written once so that its range is exact.
            occupied, own = self._occupied(t), self.competing.index(along)
            rest = _total(occupied[..., np.arange(len(self.competing)) != own])
            share = interval.ONE / (interval.ONE + (interval.ONE + rest) / occupied[..., own])
            slope = slope - point(w.saturation[0]) * point(self.basis.spacing[along]) * share
        trend = self.trends[along]  # which `own_splines` makes hold
        return slope.clip(0.0 if trend > 0 else -np.inf, 0.0 if trend < 0 else np.inf)

    def _occupied(self, t: Interval) -> Interval:
        """Each K_i x_i of the shared saturation."""
        basis = self.basis
        u = point(basis.first) - point(basis.highest) + point(basis.spacing) * t
        return interval.exp(u[..., self.competing] + point(self.weights.saturation[1:]))

    def operator(self) -> CustomOperator:
        def slope(args: Sequence[Expr], i: int) -> Expr:
            enclose = partial(self.enclose_slope, i)
            return Call(CustomOperator.enclosed_by(f"{self.name} {i}", enclose), tuple(args))

        return CustomOperator.make(self.name, self.number, self.enclose, slope)


def _stacked(items: Sequence[Interval]) -> Interval:
    lo = np.stack(np.broadcast_arrays(*(x.lo for x in items)), -1)
    return Interval(lo, np.stack(np.broadcast_arrays(*(x.hi for x in items)), -1))


def _total(x: Interval) -> Interval:
    """The sum over the last axis."""
    return sum((x[..., i] for i in range(1, x.lo.shape[-1])), x[..., 0])


def _bilinear(left: Interval, matrices: Any, right: Interval) -> Interval:
    """left' M right for each of the `matrices`, with finite sides [..., matrices, shapes]."""
    return (left[..., None, :] @ (point(matrices) @ right[..., None]))[..., 0, 0]


def _place(x: Expr, basis: Basis, i: int) -> Expr:
    """Where input i lies among its knots, as `Basis.coordinate` and `Basis.in_knots` have it."""
    offset, u = Num(float(basis.offset[i])), x
    if basis.coordinates[i] == "log":
        u = call("log", add(call("max", x, ZERO), offset))
    elif basis.coordinates[i] == "reciprocal":
        u = call("/", -1, call("max", add(x, offset), COLDEST))
    return div(sub(u, Num(float(basis.first[i]))), Num(float(basis.spacing[i])))


def kinetic_outputs(predictor: KineticPredictor, inputs: Sequence[Expr]) -> list[Expr]:
    """A tree for each output, before it is mapped into its bounds."""
    places = tuple(_place(x, predictor.basis, i) for i, x in enumerate(inputs))
    return [Call(_Output(predictor, i).operator(), places) for i in range(predictor.out_size)]
