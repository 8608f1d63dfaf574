"""Forward selection with a wide beam, for columns that have no constants to tune."""

from collections.abc import Callable, Iterator

import numpy as np


def best_subsets(
    columns: np.ndarray,
    target: np.ndarray,
    costs: np.ndarray,
    misfit: Callable[[np.ndarray], np.ndarray],
    signed: bool,
    width: int,
) -> Iterator[np.ndarray]:
    """Yield the best subsets of one column, then of two, and so on, as rows of indices.

    The columns have length 1. The beam is wide enough for terms that help only in pairs.
    """
    chosen, spent = np.empty((1, 0), int), np.zeros(1)
    squares, pull = np.array([target @ target]), (columns @ target)[None]
    room, inside = np.ones_like(pull), np.empty((1, 0, len(columns)))
    marks = np.random.default_rng(0).integers(2**56, size=len(columns))  # their sum names a set
    while True:
        usable = (room > 1e-10) & (signed | (pull > 0))
        left = np.maximum(squares[:, None] - pull**2 / np.maximum(room, 1e-10), 0)
        scores = np.where(usable, misfit(left) + spent[:, None] + costs, np.inf).ravel()
        best = np.argpartition(scores, min(4 * width, len(scores) - 1))[: 4 * width]
        best = best[np.argsort(scores[best])]
        parent, new = np.divmod(best[np.isfinite(scores[best])], len(columns))
        first = np.sort(np.unique(marks[chosen].sum(1)[parent] + marks[new], return_index=True)[1])
        parent, new = parent[first[:width]], new[first[:width]]
        if not len(new):
            return
        distinct, back = np.unique(new, return_inverse=True)
        overlap = (columns[distinct] @ columns.T)[back]
        overlap -= np.einsum("bk,bkl->bl", inside[parent, :, new], inside[parent])
        length = np.sqrt(room[parent, new])[:, None]
        overlap /= length
        chosen, spent = np.column_stack([chosen[parent], new]), spent[parent] + costs[new]
        squares, pull = (
            left[parent, new],
            pull[parent] - pull[parent, new][:, None] / length * overlap,
        )
        room = room[parent] - overlap**2
        inside = np.concatenate([inside[parent], overlap[:, None]], axis=1)
        yield chosen
