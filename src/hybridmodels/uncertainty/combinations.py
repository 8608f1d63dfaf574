"""Name what the data do fix, among constants that they cannot separate."""

from typing import NamedTuple

import numpy as np

from hybridmodels.inference.problem import Failure

from .covariance import Covariance

_MOST = 30  # constants to look through
_LEVEL = 0.5  # a rise of the loss that stays within one standard error
_LARGEST_WEIGHT = 4  # as in stoichiometry; any larger number is near some multiple of a half


class Combination(NamedTuple):
    """A sum or a product of powers, in the model language."""

    constants: tuple[str, ...]
    expression: str
    value: float
    se: float
    exact: bool
    """False if it holds only near the fitted values."""


def combinations(covariance: Covariance, loose: dict[str, int]) -> list[Combination]:
    """`loose` says where the constants are that are not identifiable."""
    names, index = list(loose)[:_MOST], np.array(list(loose.values())[:_MOST], int)
    if len(names) < 2:
        return []
    root, x = covariance.factor, covariance.point.x[index]
    rows = root.side_by_side(*root.of_unknowns(index))
    se = np.linalg.norm(rows, axis=1)
    directions, lengths, _ = np.linalg.svd(rows / se[:, None], full_matrices=False)
    fixed = _echelon(directions[:, lengths < 0.05].T) / se
    found = []
    for group in _groups(fixed != 0):
        own = fixed[group]
        members = own.any(axis=0)
        as_sum, as_product = _rises(covariance, index[members], own[:, members])
        product = as_product < as_sum
        for gradient in own:
            at = np.flatnonzero(gradient)
            weights = gradient[at] * (x[at] if product else 1)
            weights /= weights[0]
            near = np.round(2 * weights) / 2
            tidy = bool(np.allclose(weights, near, rtol=0.03, atol=0))
            exact = tidy and min(as_sum, as_product) < _LEVEL
            weights = near if tidy else np.array([float(f"{w:.3g}") for w in weights])
            value = float(np.prod(x[at] ** weights) if product else weights @ x[at])
            slope = gradient[at] / gradient[at[0]] * (value / x[at[0]] if product else 1)
            error = float(np.linalg.norm(slope @ rows[at]))
            # Near the fit, every product is also some sum. Show only sums that hold further off.
            simple = tidy and np.abs(weights).max() <= _LARGEST_WEIGHT
            holds = as_sum < _LEVEL and x[members].all() and (weights * x[at]).min() > error
            if len(at) > 1 and error < abs(value) and (product or simple or holds):
                parts = tuple(names[i] for i in at)
                found.append(
                    Combination(parts, _text(parts, weights, product), value, error, exact)
                )
    return found


def _echelon(rows: np.ndarray) -> np.ndarray:
    """The same span in rows with few entries."""
    rows, done = rows.copy(), 0
    for column in rows.T:
        if done < len(rows) and np.abs(column[done:]).max() > 0.05:
            best = done + np.abs(column[done:]).argmax()
            rows[[done, best]] = rows[[best, done]]
            pivot = rows[done] / column[done]
            rows -= np.outer(column, pivot)
            rows[done], done = pivot, done + 1
    return np.where(np.abs(rows) > 0.02, rows, 0.0)[:done]


def _groups(support: np.ndarray) -> np.ndarray:
    """Masks of the rows that are linked by shared columns."""
    linked = np.linalg.matrix_power((support @ support.T).astype(float), max(len(support), 1)) > 0
    return np.unique(linked, axis=0)[::-1]


def _rises(covariance: Covariance, index: np.ndarray, fixed: np.ndarray) -> tuple[float, float]:
    """How much the loss rises on a long step that keeps sums, and on one that keeps products.

    Derivatives cannot tell `k1 + k2` from `k1 * k2` where the two constants are equal.
    """
    problem, point = covariance.problem, covariance.point
    x, lower, upper = (v[index] for v in (point.x, problem.space.lower, problem.space.upper))
    if not x.all():
        return 0.0, np.inf
    step = np.linalg.svd(fixed * x)[2][-1]
    step *= 0.4 / np.abs(step).max()

    def rise(values: np.ndarray) -> float:
        moved = point.x.copy()
        moved[index] = values
        inside = ((values >= lower) & (values <= upper)).all()
        found = problem.evaluate(moved, point.prediction.tolerances) if inside else None
        return np.inf if found is None or isinstance(found, Failure) else found.value - point.value

    return (
        min(rise(x * (1 + step)), rise(x * (1 - step))),
        min(rise(x * np.exp(step)), rise(x * np.exp(-step))) if (x > 0).all() else np.inf,
    )


def _text(names: tuple[str, ...], weights: np.ndarray, product: bool) -> str:
    text = names[0]
    for name, weight in zip(names[1:], weights[1:]):
        size = abs(weight)
        term = name if size == 1 else f"{name}^{size:g}" if product else f"{size:g} * {name}"
        text += f" {('*/' if product else '+-')[int(weight < 0)]} {term}"
    return text
