"""A run sampled on a mesh that grows where it is asked to: finer, or further in time."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .curves import Curve, basis

_PIECES = 12  # at least, from the start to the end, and in each extension
_SPLIT = 4  # the parts of a piece that is refined
_MOST_PIECES = 4000  # beyond those that events make
_NARROWEST, _NARROWEST_AT_ZERO = 1e-9, 1e-13  # of the time, and of the first span
_BESIDE = 4e-11  # of the span: how far from an event it is sampled. Closer counts as the same time
_ABRUPT = 2e-5  # of the time since an event: a piece this narrow has closed in on a jump or a kink


class Firings(NamedTuple):
    """The events that only a solve can find."""

    until: Callable[[float], np.ndarray]
    """Their times up to an end, each with its derivatives."""
    uncertainty: float
    """Of each time: how far another solve may put it. Samples keep that far away."""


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
        firings: Firings | None = None,
    ) -> None:
        """`sample` takes `1 + capacity * points` sorted times, so that it compiles once."""
        self._sample, self._shares, self._capacity = sample, basis(points).points, capacity
        events = events[np.isfinite(events[:, 0]) & (events[:, 0] >= 0)]
        self._events = events[np.argsort(events[:, 0], kind="stable")]
        self._most, self._span = _MOST_PIECES + len(events), float(end[0])
        self._firings, self._fired = firings, np.zeros(0)
        origin = np.zeros((1, len(end)))
        self.edges, self.is_event = origin, np.array([True])
        self.table, self.starts_with_event = np.zeros(0), bool((events[:, 0] == 0).any())
        self.extend(end)

    @property
    def end(self) -> float:
        return float(self.edges[-1, 0])

    def extend(self, end: np.ndarray) -> None:
        """Go on to a later time. After a failed solve the mesh is as it was."""
        first, slack = self.edges[-1], _NARROWEST * end[0]
        if self._firings:
            self._add_firings(self._firings.until(end[0]), first[0], slack)
        times = self._events[:, 0]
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

    def _add_firings(self, found: np.ndarray, start: float, slack: float) -> None:
        """Make events of those after the `start` that are none yet."""
        self.starts_with_event |= bool((found[:, 0] <= slack).any())
        known = np.append(self._events[:, 0], np.inf)
        is_new = known[np.searchsorted(known, found[:, 0] - slack)] > found[:, 0] + slack
        found = found[is_new & (found[:, 0] > start)]
        events = np.vstack([self._events, found])
        self._events = events[np.argsort(events[:, 0], kind="stable")]
        self._fired, self._most = np.append(self._fired, found[:, 0]), self._most + len(found)

    @property
    def is_firing(self) -> np.ndarray:
        """For each edge, whether it is one of the `Firings`."""
        return np.isin(self.edges[:, 0], self._fired)

    def exactly_at(self, time: float) -> np.ndarray:
        """The outputs that a sample at this time shows."""
        return self._sample(np.full(1 + self._capacity * len(self._shares), time))[0]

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
        ends = np.stack([edges[pieces], edges[pieces + 1]])
        clear = np.isin(ends, self._fired) * (self._firings.uncertainty if self._firings else 0.0)
        clear = np.minimum(clear * ends, 1e-2 * (ends[1] - ends[0]))
        left, right = ends[0] + clear[0], ends[1] - clear[1]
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
        table = found[0] if len(found) == 1 and not clear.any() else np.concatenate(found)
        for i in np.flatnonzero(clear.any(axis=0)):  # from the part that was sampled to the whole
            wanted = (np.ptp(ends[:, i]) * self._shares - clear[0, i]) / (right[i] - left[i])
            table[i] = basis(len(wanted)).continued(table[i], wanted)
        return table


def _divided(edges: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """With each piece in so many equal parts; and which edges were there before."""
    piece = np.arange(len(counts)).repeat(counts)
    share = (np.arange(len(piece)) - (np.cumsum(counts) - counts)[piece]) / counts[piece]
    inner = edges[piece] + share[:, None] * (edges[piece + 1] - edges[piece])
    return np.vstack([inner, edges[-1]]), np.append(share == 0, True)
