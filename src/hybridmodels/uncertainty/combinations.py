"""Name what the data do fix, among constants that they cannot separate.

The directions in which the correlation matrix of those constants is nearly singular are the
gradients of well-determined functions. Each is read as a sum or as a product of powers.
"""

from itertools import compress
from typing import NamedTuple

import numpy as np

from hybridmodels.inference.point import Failure

from .covariance import Covariance

_MOST = 30  # constants to look through
_LEVEL = 0.5  # a rise of the loss that stays within one standard error
_LARGEST_WEIGHT = 4  # as in stoichiometry; any larger number is near some multiple of a half
_WELL_DETERMINED = 0.05  # the standard error of a direction, in units of those of the constants
_LEAST_PIVOT, _LEAST_ENTRY = 0.05, 0.02  # in those directions; anything smaller is noise
_LEAST_POWER = 1e-3  # of the largest in a product; a factor with less is 1 for any likely value
_NEAR_HALF = 0.03  # relative; weights that are all so near multiples of a half are rounded to them
_LONG_STEP = 0.4  # the largest relative change in the step that tells a sum from a product


class Combination(NamedTuple):
    """A sum or a product of powers, in the model language."""

    constants: tuple[str, ...]
    expression: str
    value: float
    se: float
    exact: bool
    """False if it holds only near the fitted values."""


def combinations(covariance: Covariance, places: dict[str, int]) -> list[Combination]:
    """The sums or products that the data do fix, of constants that are not identifiable alone.

    `places` has the index of each such constant among the unknowns, by name.
    """
    names, index = list(places)[:_MOST], np.array(list(places.values())[:_MOST], int)
    if len(names) < 2:
        return []
    factor, x = covariance.factor, covariance.point.x[index]
    rows = factor.side_by_side(*factor.of_unknowns(index))
    se = np.linalg.norm(rows, axis=1)
    # Short axes of their correlation matrix are the gradients of what is well determined.
    directions, lengths, _ = np.linalg.svd(rows / se[:, None], full_matrices=False)
    gradients = _echelon(directions[:, lengths < _WELL_DETERMINED].T) / se
    found = []
    for group in _linked_rows(gradients != 0):
        members = gradients[group].any(axis=0)
        rises = _rises(covariance, index[members], gradients[group][:, members])
        for gradient in gradients[group]:
            at = np.flatnonzero(gradient)
            own_names = tuple(names[i] for i in at)
            found.append(_combination(own_names, x[at], rows[at], gradient[at], rises))
    return [each for each in found if each is not None]


class _Rises(NamedTuple):
    """How much the loss rises on a long step that keeps sums, and on one that keeps products."""

    as_sum: float
    as_product: float
    measured: bool = True
    """False if a constant is 0, so that no relative step could be taken."""


def _combination(
    names: tuple[str, ...], x: np.ndarray, rows: np.ndarray, gradient: np.ndarray, rises: _Rises
) -> Combination | None:
    """The sum or product of the constants `x` that has this gradient, if it is worth showing.

    `rows @ rows.T` is their covariance. It is a product of powers if the loss `rises` less on a
    step that keeps products than on one that keeps sums.
    """
    is_product = rises.as_product < rises.as_sum
    weights = gradient * (x if is_product else 1)
    matters = np.abs(weights) >= _LEAST_POWER * np.abs(weights).max()
    if is_product and not matters.all():
        names = tuple(compress(names, matters))
        return _combination(names, x[matters], rows[matters], gradient[matters], rises)
    weights /= weights[0]
    halves = np.round(2 * weights) / 2
    is_round = bool(np.allclose(weights, halves, rtol=_NEAR_HALF, atol=0))
    weights = halves if is_round else np.array([float(f"{w:.3g}") for w in weights])
    value = float(np.prod(x**weights) if is_product else weights @ x)
    derivatives = gradient / gradient[0] * (value / x[0] if is_product else 1)
    se = float(np.linalg.norm(derivatives @ rows))
    # Near the fit, every product is also some sum. Show only sums that hold further off.
    is_simple = is_round and np.abs(weights).max() <= _LARGEST_WEIGHT
    holds = rises.measured and rises.as_sum < _LEVEL and (weights * x).min() > se
    if not (len(x) > 1 and se < abs(value) and (is_product or is_simple or holds)):
        return None
    exact = is_round and min(rises.as_sum, rises.as_product) < _LEVEL
    return Combination(names, _text(names, weights, is_product), value, se, exact)


def _echelon(rows: np.ndarray) -> np.ndarray:
    """The reduced row echelon form, by Gauss-Jordan: the same span in rows with few entries."""
    rows, done = rows.copy(), 0
    for column in rows.T:
        if done < len(rows) and np.abs(column[done:]).max() > _LEAST_PIVOT:
            best = done + np.abs(column[done:]).argmax()
            rows[[done, best]] = rows[[best, done]]
            pivot = rows[done] / column[done]
            rows -= np.outer(column, pivot)
            rows[done], done = pivot, done + 1
    return np.where(np.abs(rows) > _LEAST_ENTRY, rows, 0.0)[:done]


def _linked_rows(support: np.ndarray) -> np.ndarray:
    """Group the rows of a boolean matrix that share columns, directly or through other rows.

    Each row of the result is the mask of one such connected component.
    """
    linked = np.linalg.matrix_power((support @ support.T).astype(float), max(len(support), 1)) > 0
    return np.unique(linked, axis=0)[::-1]


def _rises(covariance: Covariance, index: np.ndarray, gradients: np.ndarray) -> _Rises:
    """How the loss rises on a long step at right angles to `gradients`: additive, and by factors.

    The step moves the unknowns at `index`, and the loss stays level if it keeps what the data fix.
    Derivatives cannot tell `k1 + k2` from `k1 * k2` where the two constants are equal.
    """
    problem, point = covariance.problem, covariance.point
    x, lower, upper = (v[index] for v in (point.x, problem.space.lower, problem.space.upper))
    if not x.all():
        return _Rises(0.0, np.inf, measured=False)
    step = np.linalg.svd(gradients * x).Vh[-1]  # in relative changes
    step *= _LONG_STEP / np.abs(step).max()

    def rise(values: np.ndarray) -> float:
        """The loss's rise with these values at `index`; infinite out of bounds or if unsolved."""
        moved = point.x.copy()
        moved[index] = values
        if not ((values >= lower) & (values <= upper)).all():
            return np.inf
        found = problem.evaluate(moved, point.prediction.tolerances)
        return np.inf if isinstance(found, Failure) else found.value - point.value

    as_sum = min(rise(x * (1 + step)), rise(x * (1 - step)))
    if not (x > 0).all():
        return _Rises(as_sum, np.inf)
    return _Rises(as_sum, min(rise(x * np.exp(step)), rise(x * np.exp(-step))))


def _text(names: tuple[str, ...], weights: np.ndarray, is_product: bool) -> str:
    """A product of powers, as `a * b^2`, or a sum, as `a - 2 * b`. The first weight is 1."""
    text = names[0]
    for name, weight in zip(names[1:], weights[1:]):
        size = abs(weight)
        if is_product:
            sign, term = "/" if weight < 0 else "*", f"{name}^{size:g}"
        else:
            sign, term = "-" if weight < 0 else "+", f"{size:g} * {name}"
        text += f" {sign} {name if size == 1 else term}"
    return text
