"""A run sampled on a mesh that grows where it is asked to: finer, or further in time."""

from collections.abc import Callable

import numpy as np

from .curves import Curve, basis

_PIECES = 12  # at least, from the start to the end, and in each extension
_SPLIT = 4  # the parts of a piece that is refined
_MOST_PIECES = 4000  # beyond those that events make
_NARROWEST, _NARROWEST_AT_ZERO = 1e-9, 1e-13  # of the time, and of the first span
_BESIDE = 4e-11  # of the span: how far from an event it is sampled. Closer counts as the same time
_ABRUPT = 2e-5  # of the time since an event: a piece this narrow has closed in on a jump or a kink


class Mesh:
    """`table` is `(pieces, points, outputs, 1 + directions)`, and `start` has the outputs at 0.

    The start and each event are edges, and are sampled just before and just after. Other edges move
    with the events around them.
    """

    def __init__(
        self,
        sample: Callable[[np.ndarray], np.ndarray],
        events: np.ndarray,
        end: np.ndarray,
        points: int,
        capacity: int,
    ) -> None:
        """`sample` takes `1 + capacity * points` sorted times, so that it compiles once."""
        self._sample, self._shares, self._capacity = sample, basis(points).points, capacity
        events = events[np.isfinite(events[:, 0]) & (events[:, 0] >= 0)]
        self._events = events[np.argsort(events[:, 0], kind="stable")]
        self._most, self._span = _MOST_PIECES + len(events), float(end[0])
        origin = np.zeros((1, len(end)))
        self.edges, self.is_event = origin, np.array([True])
        self.table, self.starts_with_event = np.zeros(0), bool((events[:, 0] == 0).any())
        self.extend(end)

    @property
    def end(self) -> float:
        return float(self.edges[-1, 0])

    def extend(self, end: np.ndarray) -> None:
        """Go on to a later time. After a failed solve the mesh is as it was."""
        first, times = self.edges[-1], self._events[:, 0]
        slack = _NARROWEST * end[0]
        inside = self._events[(times > first[0] + slack) & (times < end[0] - slack)]
        inside = inside[np.diff(inside[:, 0], prepend=-np.inf) > slack]
        known = np.vstack([first, inside, end])
        counts = np.ceil(_PIECES * np.diff(known[:, 0]) / (end[0] - first[0]) - 1e-6)
        edges, is_old = _divided(known, np.maximum(counts, 1).astype(int))
        is_event = is_old.copy()
        is_event[[0, -1]] = self.is_event[-1], (np.abs(times - end[0]) <= slack).any()
        new = self._solved(edges[:, 0], is_event, np.arange(len(edges) - 1))
        self.table = np.concatenate([self.table, new]) if self.table.size else new
        self.edges = np.vstack([self.edges, edges[1:]])
        self.is_event = np.append(self.is_event, is_event[1:])

    def refine(self, wanted: np.ndarray) -> bool:
        """Split the pieces of this mask, if they are wide enough. Whether any was."""
        times = self.edges[:, 0]
        wanted = wanted & (
            np.diff(times) > _NARROWEST * times[1:] + _NARROWEST_AT_ZERO * self._span
        )
        if not wanted.any() or len(self.table) + _SPLIT * wanted.sum() > self._most:
            return False
        counts = np.where(wanted, _SPLIT, 1)
        edges, is_old = _divided(self.edges, counts)
        is_event = np.zeros(len(edges), bool)
        is_event[is_old] = self.is_event
        table, new = self.table.repeat(counts, axis=0), np.flatnonzero(wanted.repeat(counts))
        table[new] = self._solved(edges[:, 0], is_event, new)
        self.edges, self.is_event, self.table = edges, is_event, table
        return True

    def curve(self, samples: np.ndarray) -> Curve:
        """From values at the points of all pieces, or from one for all."""
        shape = *self.table.shape[:2], self.table.shape[-1]
        return Curve(self.edges, samples if samples.ndim > 1 else np.broadcast_to(samples, shape))

    def are_abrupt(self, pieces: slice) -> bool:
        """Whether one of them has closed in on a jump or a kink that is no event."""
        times = self.edges[:, 0]
        since = times[1:] - np.maximum.accumulate(times * self.is_event)[:-1]
        is_inside = ~self.is_event[1:]
        return bool(((np.diff(times) < _ABRUPT * since) & is_inside)[pieces].any())

    def _solved(self, edges: np.ndarray, is_event: np.ndarray, pieces: np.ndarray) -> np.ndarray:
        """The rows of `table` for these pieces."""
        left, right = edges[pieces], edges[pieces + 1]
        times = left[:, None] + (right - left)[:, None] * self._shares
        beside = np.minimum(_BESIDE * right[-1], 1e-2 * (right - left))
        times[:, 0], times[:, -1] = (
            left + beside * is_event[pieces],
            right - beside * is_event[pieces + 1],
        )
        found = []
        for first in range(0, len(times), self._capacity):
            own = times[first : first + self._capacity]
            ts = np.full(1 + self._capacity * len(self._shares), own[-1, -1])
            ts[0], ts[1 : 1 + own.size] = 0.0, own.ravel()
            table = self._sample(ts)
            self.start = table[0]
            found.append(table[1 : 1 + own.size].reshape(*own.shape, *table.shape[1:]))
        return found[0] if len(found) == 1 else np.concatenate(found)


def _divided(edges: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """With each piece in so many equal parts; and which edges were there before."""
    piece = np.arange(len(counts)).repeat(counts)
    share = (np.arange(len(piece)) - (np.cumsum(counts) - counts)[piece]) / counts[piece]
    inner = edges[piece] + share[:, None] * (edges[piece + 1] - edges[piece])
    return np.vstack([inner, edges[-1]]), np.append(share == 0, True)
