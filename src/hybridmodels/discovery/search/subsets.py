"""Forward selection with a wide beam, for columns that have no constants to tune.

Adding a column c to a subset lowers the sum of squares by (c'r)^2 / |c_out|^2, where r is the
subset's residual and c_out the part of c outside its span. Both are updated by Gram-Schmidt.
"""

from collections.abc import Callable, Iterator

import numpy as np

_DEPENDENT = 1e-10  # a column with a smaller squared length outside a subset adds nothing to it
_SPARE = 4  # times the width: so many are looked at, since a set comes up in several orders


def best_subsets(
    columns: np.ndarray,
    target: np.ndarray,
    costs: np.ndarray,
    neg_log_likelihood: Callable[[np.ndarray], np.ndarray],
    signed: bool,
    width: int,
) -> Iterator[np.ndarray]:
    """Yield the best subsets of one column, then of two, and so on, as rows of indices.

    The columns have length 1. The beam is wide enough for terms that help only in pairs.
    """
    # Each of these has a row for each subset in the beam.
    chosen, spent, squares = np.empty((1, 0), int), np.zeros(1), np.array([target @ target])
    correlations = (columns @ target)[None]  # c'r
    outside = np.ones_like(correlations)  # |c_out|^2
    inside = np.empty((1, 0, len(columns)))  # every column, in the subset's orthonormal basis
    marks = np.random.default_rng(0).integers(2**56, size=len(columns))  # their sum names a set
    while True:
        usable = (outside > _DEPENDENT) & (signed | (correlations > 0))
        left = np.maximum(squares[:, None] - correlations**2 / np.maximum(outside, _DEPENDENT), 0)
        scores = np.where(usable, neg_log_likelihood(left) + spent[:, None] + costs, np.inf).ravel()
        best = np.argpartition(scores, min(_SPARE * width, len(scores) - 1))[: _SPARE * width]
        best = best[np.argsort(scores[best])]
        parent, new = np.divmod(best[np.isfinite(scores[best])], len(columns))
        first = np.sort(np.unique(marks[chosen].sum(1)[parent] + marks[new], return_index=True)[1])
        parent, new = parent[first[:width]], new[first[:width]]
        if not len(new):
            return

        # Every column's coordinate along the new basis vector of each subset.
        distinct, back = np.unique(new, return_inverse=True)
        along = (columns[distinct] @ columns.T)[back]
        along -= np.einsum("bk,bkl->bl", inside[parent, :, new], inside[parent])
        length = np.sqrt(outside[parent, new])[:, None]
        along /= length
        chosen = np.column_stack([chosen[parent], new])
        spent, squares = spent[parent] + costs[new], left[parent, new]
        correlations = correlations[parent] - correlations[parent, new][:, None] / length * along
        outside = outside[parent] - along**2
        inside = np.concatenate([inside[parent], along[:, None]], axis=1)
        yield chosen
