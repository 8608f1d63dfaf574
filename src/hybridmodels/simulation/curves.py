"""A function of time as a polynomial on each piece of a mesh, with its derivatives.

Each piece is sampled at Chebyshev's points, ends included (Trefethen, Approximation Theory and
Approximation Practice, 2013). A value, a maximum, an integral and a root are then sums over those
samples, so the same weights give their derivatives from the sensitivities.

Every array has a last axis as in `expressions.tangents`. Sensitivities are those at a fixed time.
"""

from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.polynomial import chebyshev

_LOOKS = np.linspace(0, 1, 33)  # where a piece is searched for its maximum, or for a root
_NEWTON_STEPS = 4


class Basis(NamedTuple):
    """On [0, 1]. Each matrix acts on the samples of a piece."""

    points: np.ndarray
    coefficients: np.ndarray  # of Chebyshev's polynomials
    derivative: np.ndarray  # at the points
    integral: np.ndarray  # Clenshaw and Curtis's weights
    looks: np.ndarray  # the values at `_LOOKS`

    def weights(self, shares: np.ndarray) -> np.ndarray:
        """Those that give the value at each of these shares of a piece."""
        angles = np.arccos(np.minimum(np.maximum(2 * shares - 1, -1), 1))
        return np.cos(angles[..., None] * np.arange(len(self.points))) @ self.coefficients

    def continued(self, samples: np.ndarray, shares: np.ndarray) -> np.ndarray:
        """From the samples of a piece, along their first axis: its values a little beyond it."""
        weights = chebyshev.chebvander(2 * shares - 1, len(self.points) - 1) @ self.coefficients
        return samples[0] + np.tensordot(weights, samples - samples[0], 1)  # a constant stays exact


@cache
def basis(count: int) -> Basis:
    x = -np.cos(np.linspace(0, np.pi, count))
    coefficients = np.linalg.inv(chebyshev.chebvander(x, count - 1))
    return Basis(
        (x + 1) / 2,
        coefficients,
        2 * chebyshev.chebvander(x, count - 2) @ chebyshev.chebder(coefficients),
        chebyshev.chebint(coefficients, lbnd=-1).sum(axis=0) / 2,
        chebyshev.chebvander(2 * _LOOKS - 1, count - 1) @ coefficients,
    )


class Curve(NamedTuple):
    edges: np.ndarray
    """`(pieces + 1, 1 + directions)`. Those at which the function may jump move as that does."""
    samples: np.ndarray
    """`(pieces, points, 1 + directions)`."""

    @property
    def basis(self) -> Basis:
        return basis(self.samples.shape[1])

    @property
    def widths(self) -> np.ndarray:
        return self.edges[1:, 0] - self.edges[:-1, 0]

    @property
    def errors(self) -> np.ndarray:
        """Of each polynomial, judged by its last two coefficients."""
        return np.abs(self.samples[..., 0] @ self.basis.coefficients[-2:].T).sum(axis=1)

    @property
    def sizes(self) -> np.ndarray:
        return np.abs(self.samples[..., 0]).max(axis=1)

    def piece_at(self, time: float) -> int:
        """At an edge, the one that ends there."""
        return max(min(int(np.searchsorted(self.edges[:, 0], time)), len(self.samples)) - 1, 0)

    def _share(self, piece: int, time: float) -> np.ndarray:
        left, right = self.edges[piece : piece + 2, 0]
        return np.asarray((time - left) / (right - left))

    def _with_slope(self, pieces: np.ndarray, shares: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The function at a share of each of these pieces, and its slope in time."""
        weights, samples = self.basis.weights(shares), self.samples[pieces]
        slopes = np.vecdot(weights @ self.basis.derivative, samples[..., 0]) / self.widths[pieces]
        return (weights[..., None, :] @ samples)[..., 0, :], slopes

    def at(self, time: np.ndarray) -> np.ndarray:
        """The value just before a time, which may itself move."""
        piece = self.piece_at(time[0])
        found, slope = self._with_slope(np.asarray(piece), self._share(piece, time[0]))
        found[1:] += slope * time[1:]
        return found

    def along_edges(self, pieces: np.ndarray, shares: np.ndarray) -> np.ndarray:
        """The value at a share of each of these pieces, as that moves with the edges."""
        found, slopes = self._with_slope(pieces, shares)
        left, right = self.edges[pieces, 1:], self.edges[pieces + 1, 1:]
        found[..., 1:] += slopes[..., None] * (left + shares[..., None] * (right - left))
        return found

    def between(self, start: np.ndarray, end: np.ndarray) -> tuple["Curve", slice]:
        """The part from one time to a later one, and the pieces that it lies in."""
        last = self.piece_at(end[0])
        first = min(int(np.searchsorted(self.edges[:, 0], start[0], "right")) - 1, last)
        edges, samples = self.edges[first : last + 2].copy(), self.samples[first : last + 1].copy()
        edges[0], edges[-1] = start, end
        for i in {0, last - first}:
            low, high = (self._share(first + i, time) for time in edges[i : i + 2, 0])
            samples[i] = self.basis.weights(low + (high - low) * self.basis.points) @ samples[i]
        return Curve(edges, samples), slice(first, last + 1)

    def integral(self) -> np.ndarray:
        """By Leibniz's rule, each edge that moves adds the jump of the function there."""
        found = self.widths @ (self.basis.integral @ self.samples)
        left, right = self.samples[:, 0, 0], self.samples[:, -1, 0]
        found[1:] += right @ self.edges[1:, 1:] - left @ self.edges[:-1, 1:]
        return found

    def tops(self, skipped: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
        """The greatest value on each piece, and the share at which it lies.

        `skipped` is `(pieces, 2)`, and says which ends are not to count.
        """
        looks = self.samples[..., 0] @ self.basis.looks.T
        counted, rows = looks, np.arange(len(looks))
        if skipped is not None:
            counted = looks.copy()
            counted[:, [0, -1]] = np.where(skipped, -np.inf, looks[:, [0, -1]])
        best = counted.argmax(axis=1)
        middle = np.minimum(np.maximum(best, 1), len(_LOOKS) - 2)
        before, there, after = (looks[rows, middle + i] for i in (-1, 0, 1))
        bend = before - 2 * there + after
        vertex = middle + (before - after) / np.where(bend < 0, 2 * bend, np.inf)
        is_near = (bend < 0) & (np.abs(vertex - best) < 1) & (np.abs(vertex - middle) < 1)
        shares = np.where(is_near, vertex, best) / (len(_LOOKS) - 1)
        return np.vecdot(self.basis.weights(shares), self.samples[..., 0]), shares

    def root(self, piece: int, top: float) -> np.ndarray:
        """Where the function first rises through 0, in a piece that is highest at the share `top`.

        By the implicit function theorem, that time moves by -sensitivity / slope.
        """
        values, index = self.samples[piece, :, 0], np.asarray(piece)
        shares = top * _LOOKS
        looks = self.basis.weights(shares) @ values
        i = int((looks >= 0).argmax()) if looks.max() >= 0 else len(looks) - 1
        low, high = shares[max(i - 1, 0)], shares[i]
        share = np.asarray(low + (high - low) * looks[i - 1] / ((looks[i - 1] - looks[i]) or 1.0))
        found, slope = np.zeros(0), np.ones(())
        for _ in range(_NEWTON_STEPS):
            share = np.minimum(np.maximum(share, low), high)
            found, slope = self._with_slope(index, share)
            if not slope > 0:
                return self.edges[piece] + share * (self.edges[piece + 1] - self.edges[piece])
            step = found[0] / slope / self.widths[piece]
            if abs(step) < 1e-12 or low == high:
                break
            share = share - step
        found = -found / slope
        found[0] = self.edges[piece, 0] + np.clip(share, low, high) * self.widths[piece]
        return found
