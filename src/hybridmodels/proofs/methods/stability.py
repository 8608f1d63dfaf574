"""Steady states: found in floats, then proved to exist, to be stable or not, and to attract."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from hybridmodels.expressions import names
from hybridmodels.proofs.arithmetic.derivatives import derivative
from hybridmodels.proofs.arithmetic.enclosures import enclose_all
from hybridmodels.proofs.arithmetic.interval import Interval, between, point
from hybridmodels.proofs.arithmetic.linear import echelon
from hybridmodels.proofs.arithmetic.regions import Region
from hybridmodels.proofs.dynamics import Dynamics


def stack(items: Sequence[Interval], shape: tuple[int, ...] = ()) -> Interval:
    """Along a new last axis."""
    lo, hi = ([np.broadcast_to(getattr(x, end), shape) for x in items] for end in ("lo", "hi"))
    return Interval(np.stack(lo, -1), np.stack(hi, -1))


def around(centre: Any, radius: Any) -> Interval:
    return point(centre) + Interval(-radius, radius)


def _exactly(matrix: Sequence[Sequence[Fraction]], shape: tuple[int, int]) -> Interval:
    items = [between(c, c) for row in matrix for c in row]
    return Interval(*(np.reshape([getattr(x, end) for x in items], shape) for end in ("lo", "hi")))


def _transposed(a: Interval) -> Interval:
    return Interval(a.lo.T, a.hi.T)


class VectorField:
    """The rates and their slopes over boxes of states, whose last axis runs over the states."""

    def __init__(self, dynamics: Dynamics) -> None:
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

    def over(self, expressions: Any, space: Region, x: Interval, t: Any = None) -> list[Interval]:
        box = {name: x[..., j] for j, name in enumerate(self.states)} | {"t": t}
        return enclose_all(expressions, lambda name: box.get(name) or space.interval(name))

    def value(self, space: Region, x: Interval, t: Any = None) -> Interval:
        return stack(self.over(self.rates, space, x, t), x.lo.shape[:-1])

    def jacobian(self, space: Region, x: Interval, t: Any = None) -> Interval:
        """The last column is for time."""
        lo, hi = np.zeros((2, *x.lo.shape, len(self.states) + 1))
        for (i, j), found in zip(self.slopes, self.over(self.slopes.values(), space, x, t)):
            lo[..., i, j], hi[..., i, j] = found.lo, found.hi
        return Interval(lo, hi)


class ReducedSystem:
    """The equations without the states that conservation laws settle, which would blur stability.

    The laws keep the totals that they have at `anchor`.
    """

    def __init__(
        self,
        field: VectorField,
        laws: Sequence[Mapping[str, Fraction]],
        space: Region,
        anchor: Interval,
    ) -> None:
        self.field, self.space, count = field, space, len(field.states)
        place = {name: j for j, name in enumerate(field.states)}
        # Solve for the last states, since the first are the ones that run out.
        rows = echelon({-place[name]: c for name, c in law.items()} for law in laws)
        self.free = [j for j in range(count) if -j not in rows]
        slopes = [
            [
                Fraction(-rows[-i].get(-j, 0), rows[-i][-i]) if -i in rows else Fraction(i == j)
                for j in self.free
            ]
            for i in range(count)
        ]
        self.spread = _exactly(slopes, (count, len(self.free)))
        offset = anchor - self.spread @ anchor[self.free]
        settled = np.array([-i in rows for i in range(count)])
        self.offset = Interval(offset.lo * settled, offset.hi * settled)
        dt = field.dynamics.step if field.dynamics.calculus == "discrete" else None
        self.dt = dt and space.enclose(dt)

    def whole(self, z: Interval) -> Interval:
        return self.offset + self.spread @ z

    def value(self, z: Interval) -> Interval:
        return self.field.value(self.space, self.whole(z))[self.free]

    def jacobian(self, z: Interval) -> Interval:
        return self.field.jacobian(self.space, self.whole(z))[self.free, :-1] @ self.spread

    def _motion(self, z: Interval) -> Interval:
        """The Jacobian of the rates, or under `discrete` of one step."""
        a = self.jacobian(z)
        return a if self.dt is None else point(np.eye(len(self.free))) + self.dt * a

    def _growth(self, a: np.ndarray) -> float:
        """Above 0 if the linearised motion is unstable."""
        values = np.linalg.eigvals(a)
        return float(values.real.max() if self.dt is None else np.abs(values).max() - 1)

    def _lyapunov(self, a: Interval, shift: float) -> np.ndarray | None:
        """A symmetric P for which z'Pz grows more slowly than at the rate `shift`, for all of a."""
        from scipy.linalg import matrix_balance, solve_continuous_lyapunov, solve_discrete_lyapunov

        balanced, (scale, _) = matrix_balance(a.ball()[0], permute=False, separate=True)
        unit = np.eye(len(scale))
        if self.dt is None:
            p = solve_continuous_lyapunov((balanced - shift * unit).T, -unit)
            a = a - point(shift * unit)
        else:
            p = solve_discrete_lyapunov(balanced.T / (1 + shift), unit)
            a = a / (point(1.0) + point(shift))
        p = point((p + p.T) / 2 / np.outer(scale, scale))
        loss = -(_transposed(a) @ p + p @ a) if self.dt is None else p - _transposed(a) @ p @ a
        return p.lo if (p.lo == p.lo.T).all() and _is_positive_definite(loss) else None

    def enclose_root(self, z: np.ndarray, size: np.ndarray) -> Interval | None:
        """A box near z with exactly one steady state in it, by Krawczyk's test."""
        inverse = point(np.linalg.inv(self.jacobian(point(z)).ball()[0]))
        step = inverse @ self.value(point(z))
        for share in (1e-13, 1e-10):
            radius = 4 * abs(step).hi + share * (np.abs(z) + 1e-3 * size)
            box = around(z, radius)
            rest = point(np.eye(len(z))) - inverse @ self.jacobian(box)
            image = point(z) - step + rest @ (box - point(z))
            if ((image.lo > box.lo) & (image.hi < box.hi) & (radius < 1e-6 * size)).all():
                return box
        return None

    def is_stable(self, box: Interval) -> bool | None:
        """By Lyapunov's inertia theorem, for every Jacobian in the box."""
        a = self._motion(box)
        growth = self._growth(a.ball()[0])
        if (p := self._lyapunov(a, max(0.37 * growth, 0.0))) is None:
            return None
        if growth < 0:
            return _is_positive_definite(point(p)) or None
        v = point(np.linalg.eigh(p)[1][:, 0])
        return False if (v @ (point(p) @ v)).hi < 0 else None

    def trap(self, box: Interval, centre: np.ndarray) -> Interval | None:
        """A box that no solution from `box` ever leaves: it holds an ellipsoid that shrinks."""
        a = self._motion(point(centre))
        margin = -self._growth(a.ball()[0]) / 4
        if not margin > 0 or (p := self._lyapunov(a, -2 * margin)) is None:
            return None
        weights, gap = point(p), box[self.free] - point(centre)
        push = self.value(point(centre)) * (self.dt or point(1.0))
        # The norm obeys u' <= -margin * u + push, so it cannot pass push / margin.
        level = (push @ (weights @ push) / (point(margin) * point(margin))).hi
        level = 1.01 * max(level, (gap @ (weights @ gap)).hi)
        radius = np.sqrt(1.01 * level * np.diag(np.linalg.inv(p)))
        inside = point(level) / (point(radius) * point(radius))
        a = self._motion(outer := around(centre, radius))
        if self.dt is None:
            loss = -(_transposed(a) @ weights + weights @ a) - point(2 * margin) * weights
        else:
            keep = point(1.0) - point(margin)
            loss = keep * keep * weights - _transposed(a) @ weights @ a
        sides = inside.hi * np.eye(len(p))
        fits = all(_is_positive_definite(weights - point(np.diag(side))) for side in sides)
        return self.whole(outer) if fits and _is_positive_definite(loss) else None


def _is_positive_definite(s: Interval) -> bool:
    """Every symmetric matrix in it. A change of basis brings it near 1, for Gershgorin's discs."""
    try:
        basis = point(np.linalg.inv(np.linalg.cholesky(s.ball()[0])))
    except np.linalg.LinAlgError:
        return False
    rest = abs(basis @ s @ _transposed(basis) - point(np.eye(len(s.lo))))
    return bool(((rest @ point(np.ones(len(s.lo)))).hi < 1).all())


def steady_states(
    reduced: ReducedSystem, slope: Any, guesses: Sequence[np.ndarray], size: np.ndarray
) -> Iterator[tuple[np.ndarray, bool, bool | None]]:
    """Each one that is found, whether it is proved to exist, and whether it is stable."""
    from scipy.optimize import root

    free, found = reduced.free, []
    offset, spread = reduced.offset.ball()[0], reduced.spread.ball()[0]

    def residual(u: np.ndarray) -> np.ndarray:
        return slope(offset + spread @ (u * size[free]))[free] / size[free]

    for guess in guesses if free else ():
        with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
            result = root(residual, (guess / size)[free], tol=1e-13, options={"maxfev": 400})
            nudged = np.abs(residual(result.x + 1e-3 * (1 + np.abs(result.x)))).max()
            z = np.where(np.abs(result.x) < 1e-14, 0.0, result.x) * size[free]
            x = offset + spread @ z
            x = np.where(np.abs(x) < 1e-12 * size, 0.0, x)
            settled = np.abs(result.fun).max() <= 1e-9 * nudged < np.inf
            if not settled or any(np.allclose(x / size, y / size, 1e-4, 1e-4) for y in found):
                continue
            found.append(x)
            try:
                box = reduced.enclose_root(z, np.maximum(size[free], np.abs(z)))
                stable = box and reduced.is_stable(box)
            except ValueError:  # a singular or undefined Jacobian
                box = stable = None
        yield x, box is not None, stable
