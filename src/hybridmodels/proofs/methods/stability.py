"""Steady states: found in floats, then proved to exist, to be stable or not, and to attract."""

import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from hybridmodels.expressions import Expr, names
from hybridmodels.proofs.arithmetic.derivatives import derivative
from hybridmodels.proofs.arithmetic.enclosures import enclose_all
from hybridmodels.proofs.arithmetic.floats import FloatFunction
from hybridmodels.proofs.arithmetic.interval import Interval, between, point
from hybridmodels.proofs.arithmetic.linear import echelon
from hybridmodels.proofs.arithmetic.regions import Region
from hybridmodels.proofs.dynamics import Dynamics

# Guesses in floats. The interval checks that follow do not rest on them.
_ROOT_RADII = 1e-13, 1e-10  # of the boxes that Krawczyk's test tries, relative to the state
_WIDEST_ROOT = 1e-6  # of a state's size: a wider box does not locate the steady state
_UNSTABLE_SHIFT = 0.37  # of the growth rate; no simple fraction, which eigenvalues might match
_ROOM = 1.01  # a factor that leaves room for rounding
_SETTLED = 1e-9  # the residual at a root, relative to that a small step away
_SAME_STATE = 1e-4  # of a state's size


def stack(items: Sequence[Interval], shape: tuple[int, ...] = ()) -> Interval:
    """Join intervals along a new last axis, each broadcast to `shape`."""
    lo = [np.broadcast_to(x.lo, shape) for x in items]
    hi = [np.broadcast_to(x.hi, shape) for x in items]
    return Interval(np.stack(lo, -1), np.stack(hi, -1))


def around(centre: Any, radius: Any) -> Interval:
    return point(centre) + Interval(-radius, radius)


def _exactly(matrix: Sequence[Sequence[Fraction]], shape: tuple[int, int]) -> Interval:
    """The tightest interval matrix around a matrix of fractions."""
    items = [between(c, c) for row in matrix for c in row]
    lo, hi = [x.lo for x in items], [x.hi for x in items]
    return Interval(np.reshape(lo, shape), np.reshape(hi, shape))


def _transposed(a: Interval) -> Interval:
    return Interval(a.lo.T, a.hi.T)


class VectorField:
    """The rates and their slopes over boxes of states, whose last axis runs over the states."""

    def __init__(self, dynamics: Dynamics) -> None:
        """Differentiate the rates: `slopes[i, j]` is rate i by state j, with time as the last j."""
        self.dynamics, self.states = dynamics, dynamics.system.states
        self.rates = list(dynamics.field.values())
        place = {name: j for j, name in enumerate((*self.states, "t"))}
        self.slopes = {
            (i, place[name]): derivative(rate, name)
            for i, rate in enumerate(self.rates)
            for name in names(rate)
            if name in place
        }
        self.timed = any(j == len(self.states) for _, j in self.slopes)

    def over(
        self, expressions: Iterable[Expr], space: Region, x: Interval, t: Interval | None = None
    ) -> list[Interval]:
        """The range of each expression at the states x and the times t, and over `space`."""
        box = {name: x[..., j] for j, name in enumerate(self.states)} | {"t": t}
        return enclose_all(list(expressions), lambda name: box.get(name) or space.interval(name))

    def value(self, space: Region, x: Interval, t: Interval | None = None) -> Interval:
        return stack(self.over(self.rates, space, x, t), x.lo.shape[:-1])

    def jacobian(self, space: Region, x: Interval, t: Interval | None = None) -> Interval:
        """The range of the Jacobian [..., states, states + 1], whose last column is by time.

        It is over the boxes of states x [..., states], the times t, and the constants in `space`.
        """
        lo, hi = np.zeros((2, *x.lo.shape, len(self.states) + 1))
        for (i, j), found in zip(self.slopes, self.over(self.slopes.values(), space, x, t)):
            lo[..., i, j], hi[..., i, j] = found.lo, found.hi
        return Interval(lo, hi)


class ReducedSystem:
    """The equations without the states that conservation laws settle, which would blur stability.

    All states are x = offset + basis @ z, where z are the `free` ones. The laws keep the totals
    that they have at `anchor`.
    """

    def __init__(
        self,
        field: VectorField,
        laws: Sequence[Mapping[str, Fraction]],
        space: Region,
        anchor: Interval,
    ) -> None:
        """Solve each conservation law, given as weights by state, for one state.

        `anchor` [states] fixes the laws' totals, and `space` has the ranges of the constants.
        """
        self.field, self.space, count = field, space, len(field.states)
        place = {name: j for j, name in enumerate(field.states)}
        # Solve for the last states, since the first are the ones that run out. The columns are
        # numbered -j because `echelon` takes the lowest as its pivot.
        rows = echelon({-place[name]: c for name, c in law.items()} for law in laws)
        self.free = [j for j in range(count) if -j not in rows]
        slopes = [
            [
                Fraction(-rows[-i].get(-j, 0), rows[-i][-i]) if -i in rows else Fraction(i == j)
                for j in self.free
            ]
            for i in range(count)
        ]
        self.basis = _exactly(slopes, (count, len(self.free)))
        offset = anchor - self.basis @ anchor[self.free]
        dependent = np.array([-i in rows for i in range(count)])
        self.offset = Interval(offset.lo * dependent, offset.hi * dependent)
        discrete = field.dynamics.calculus == "discrete"
        self.dt = space.enclose(field.dynamics.step) if discrete else None

    def whole(self, z: Interval) -> Interval:
        """All the states, from the free ones."""
        return self.offset + self.basis @ z

    def value(self, z: Interval) -> Interval:
        return self.field.value(self.space, self.whole(z))[self.free]

    def jacobian(self, z: Interval) -> Interval:
        return self.field.jacobian(self.space, self.whole(z))[self.free, :-1] @ self.basis

    def _linearised(self, z: Interval) -> Interval:
        """The Jacobian of the rates, or under `discrete` of one step."""
        a = self.jacobian(z)
        return a if self.dt is None else point(np.eye(len(self.free))) + self.dt * a

    def _growth(self, a: np.ndarray) -> float:
        """The growth rate of the fastest mode of `a`, which is above 0 if it is unstable."""
        values = np.linalg.eigvals(a)
        return float(values.real.max() if self.dt is None else np.abs(values).max() - 1)

    def _lyapunov(self, a: Interval, shift: float) -> np.ndarray | None:
        """A symmetric P for which z'Pz grows more slowly than at the rate `shift`, or None.

        That holds for every Jacobian in the interval matrix a. With A = a - shift, it solves
        `A'P + PA = -I` in floats, and checks with intervals that the left side is negative
        definite. For discrete steps, `A = a / (1 + shift)` and the left side is `A'PA - P`.
        """
        from scipy.linalg import matrix_balance, solve_continuous_lyapunov, solve_discrete_lyapunov

        balanced, (scale, _) = matrix_balance(a.ball()[0], permute=False, separate=True)
        identity = np.eye(len(scale))
        if self.dt is None:
            p = solve_continuous_lyapunov((balanced - shift * identity).T, -identity)
            a = a - point(shift * identity)
        else:
            p = solve_discrete_lyapunov(balanced.T / (1 + shift), identity)
            a = a / (point(1.0) + point(shift))
        p = point((p + p.T) / 2 / np.outer(scale, scale))
        decrease = -(_transposed(a) @ p + p @ a) if self.dt is None else p - _transposed(a) @ p @ a
        return p.lo if (p.lo == p.lo.T).all() and _is_positive_definite(decrease) else None

    def enclose_root(self, z: np.ndarray, size: np.ndarray) -> Interval | None:
        """A box near z with exactly one steady state in it, by Krawczyk's test, or None.

        z is an approximate root and `size` the typical magnitudes, both [free states]. With Y near
        the inverse Jacobian, `z - Y f(z) + (I - Y J(box)) (box - z)` must lie inside the box.
        """
        inverse = point(np.linalg.inv(self.jacobian(point(z)).ball()[0]))
        newton_step = inverse @ self.value(point(z))
        for share in _ROOT_RADII:
            radius = 4 * abs(newton_step).hi + share * (np.abs(z) + 1e-3 * size)
            box = around(z, radius)
            contraction = point(np.eye(len(z))) - inverse @ self.jacobian(box)
            image = point(z) - newton_step + contraction @ (box - point(z))
            if ((image.lo > box.lo) & (image.hi < box.hi) & (radius < _WIDEST_ROOT * size)).all():
                return box
        return None

    def is_stable(self, box: Interval) -> bool | None:
        """Whether every Jacobian in the box is stable, or every one unstable; None if undecided.

        By Lyapunov's inertia theorem, it is stable if the P of `_lyapunov` is positive definite,
        and unstable if z'Pz < 0 for some z.
        """
        a = self._linearised(box)
        growth = self._growth(a.ball()[0])
        p = self._lyapunov(a, max(_UNSTABLE_SHIFT * growth, 0.0))
        if p is None:
            return None
        if growth < 0:
            return _is_positive_definite(point(p)) or None
        v = point(np.linalg.eigh(p)[1][:, 0])
        return False if (v @ (point(p) @ v)).hi < 0 else None

    def trap(self, box: Interval, centre: np.ndarray) -> Interval | None:
        """A box [states] that no solution from `box` [states] ever leaves, or None if unproved.

        `centre` [free states] is near a stable steady state. With a Lyapunov matrix P, it finds an
        ellipsoid `(z - centre)' P (z - centre) <= level` that holds `box`, checks with intervals
        that the flow contracts in that norm all over it, and returns a box around it.
        """
        a = self._linearised(point(centre))
        margin = -self._growth(a.ball()[0]) / 4
        p = self._lyapunov(a, -2 * margin) if margin > 0 else None
        if p is None:
            return None
        weights, displacement = point(p), box[self.free] - point(centre)
        residual = self.value(point(centre)) * (self.dt or point(1.0))
        # The norm obeys u' <= -margin * u + |residual|, so it cannot pass |residual| / margin.
        level = (residual @ (weights @ residual) / (point(margin) * point(margin))).hi
        level = _ROOM * max(level, (displacement @ (weights @ displacement)).hi)
        radius = np.sqrt(_ROOM * level * np.diag(np.linalg.inv(p)))
        inside = point(level) / (point(radius) * point(radius))
        outer = around(centre, radius)
        a = self._linearised(outer)
        if self.dt is None:
            decrease = -(_transposed(a) @ weights + weights @ a) - point(2 * margin) * weights
        else:
            contraction = point(1.0) - point(margin)
            decrease = contraction * contraction * weights - _transposed(a) @ weights @ a
        # The ellipsoid fits in the box if P - level / radius_i^2 e_i e_i' is positive definite.
        sides = inside.hi * np.eye(len(p))
        fits = all(_is_positive_definite(weights - point(np.diag(side))) for side in sides)
        return self.whole(outer) if fits and _is_positive_definite(decrease) else None


def _is_positive_definite(s: Interval) -> bool:
    """Whether every symmetric matrix in `s` is shown to be positive definite.

    The Cholesky factor of its midpoint brings it near the identity, for Gershgorin's discs.
    """
    try:
        basis = point(np.linalg.inv(np.linalg.cholesky(s.ball()[0])))
    except np.linalg.LinAlgError:
        return False
    rest = abs(basis @ s @ _transposed(basis) - point(np.eye(len(s.lo))))
    return bool(((rest @ point(np.ones(len(s.lo)))).hi < 1).all())


def steady_states(
    reduced: ReducedSystem, slope: FloatFunction, guesses: Sequence[np.ndarray], size: np.ndarray
) -> Iterator[tuple[np.ndarray, bool, bool | None]]:
    """Find roots from the guesses, and yield (states, proved to exist, stable) for each new one.

    `slope` gives the rates in floats. The guesses and `size`, the typical magnitudes, are [states].
    Stability is None where it is undecided.
    """
    from scipy.optimize import root

    free, found = reduced.free, []
    offset, basis = reduced.offset.ball()[0], reduced.basis.ball()[0]

    def residual(u: np.ndarray) -> np.ndarray:
        return slope(offset + basis @ (u * size[free]))[free] / size[free]

    for guess in guesses if free else ():
        with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
            result = root(residual, (guess / size)[free], tol=1e-13, options={"maxfev": 400})
            residual_nearby = np.abs(residual(result.x + 1e-3 * (1 + np.abs(result.x)))).max()
            z = np.where(np.abs(result.x) < 1e-14, 0.0, result.x) * size[free]
            x = offset + basis @ z
            x = np.where(np.abs(x) < 1e-12 * size, 0.0, x)
            converged = np.abs(result.fun).max() <= _SETTLED * residual_nearby < np.inf
            if not converged or any(
                np.allclose(x / size, y / size, rtol=_SAME_STATE, atol=_SAME_STATE) for y in found
            ):
                continue
            found.append(x)
            try:
                box = reduced.enclose_root(z, np.maximum(size[free], np.abs(z)))
                stable = box and reduced.is_stable(box)
            except ValueError:  # a singular or undefined Jacobian
                box = stable = None
        yield x, box is not None, stable
