"""Tests of whether the residuals of one quantity are only noise.

- A trend: the F test for adding terms to the model, linearised at the fit. They are polynomials in
  the rank of time or in the predicted value (Ramsey's RESET), the one or two decaying exponentials
  that explain most, or an offset for each experiment.
- Runs: the products of neighbouring residuals, summed and scaled by their own root sum of squares.
- Replicates: the F test of lack of fit against pure error.
- Stated noise: the chi-square test.

Plain noise is often assumed of readings whose noise grows with their size. That is no lack of fit,
so where relative noise describes the residuals better, the F tests start from that.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

_TIME_DEGREES, _VALUE_DEGREES = (1, 2, 4), (2, 3)
_RATES = 16  # of exponentials, from a fifth of a decay in all to two before the second sample
_TRIES = 3, 10  # so alike are they that the best one, and the best two, count as so many tests
_ROUNDING = 1e-10
_MOST_OFFSETS = 30  # beyond so many experiments, runs show their offsets as well
_FOLLOWED = 0.3  # leverage; a pattern that the fit follows less is left in the residuals
_RELATIVE_FLOOR = 0.1  # of the values' size, below which relative noise is taken to level off
_EXCESS = 1.5  # times the stated variance; a deviation is seldom known to better than a fifth


class Sample(NamedTuple):
    """Residuals in order of experiment and time, scaled so that they should be standard normal."""

    score: np.ndarray
    predicted: np.ndarray
    time: np.ndarray
    experiment: np.ndarray


class Evidence(NamedTuple):
    test: str
    p_value: float
    ratio: float = np.nan
    """Of the residuals to the noise that they were held against."""


def runs(sample: Sample) -> list[Evidence]:
    from scipy.special import ndtr

    products = (sample.score[1:] * sample.score[:-1])[np.diff(sample.experiment) == 0]
    if not (scale := np.sqrt(products @ products)) > 0:
        return []
    return [Evidence("runs", float(ndtr(-products.sum() / scale)))]


def against_stated_noise(score: np.ndarray, dof: float) -> list[Evidence]:
    from scipy.special import chdtrc

    squares, dof = float(score @ score), max(dof, 1.0)
    p_value = float(chdtrc(dof, squares)) if squares > _EXCESS * dof else 1.0
    return [Evidence("stated noise", p_value, (squares / dof) ** 0.5)]


def f_tests(sample: Sample, followed: np.ndarray, spent: float, plain: bool) -> list[Evidence]:
    """For a trend, and against replicates.

    `followed` has the rows Z of the hat matrix Z Z'. `spent` is any further freedom that the fit
    took from these residuals. `plain` says that their noise was taken to have one size.
    """
    leverages, axes = np.linalg.eigh(followed.T @ followed)
    basis = followed @ axes[:, leverages > _FOLLOWED]
    dof = len(basis) - basis.shape[1] - leverages[leverages <= _FOLLOWED].sum() - spent
    patterns, replicates = list(_patterns(sample)), _replicates(sample)
    weights = [np.ones(len(basis))]
    if plain and sample.predicted.any():
        size = np.sqrt(np.mean(sample.predicted**2))
        logarithm = -np.log(np.hypot(sample.predicted, _RELATIVE_FLOOR * size))
        relative = np.exp(logarithm - logarithm.mean())  # so that the sums of squares compare
        if _deviance(sample.score, relative, basis) < _deviance(sample.score, weights[0], basis):
            weights.append(relative)
    totals, each = zip(
        *(_extensions(sample.score, w, basis, patterns, replicates) for w in weights)
    )
    found = []
    for same in zip(*each):
        name, terms, _, tries = same[0]
        if tries > 1 and dof < 2 * terms + 1:  # free rates could then match any residuals
            continue
        terms, left = dof - terms if name == "replicates" else terms, min(x.left for x in same)
        found += _f_test(name, terms, totals[-1], left, dof, tries)
    return found


def _deviance(score: np.ndarray, weight: np.ndarray, basis: np.ndarray) -> float:
    """The restricted deviance of the linearised model, for weights whose product is 1."""
    q, r = np.linalg.qr(basis * weight[:, None])
    left = score * weight - q @ (score * weight @ q)
    with np.errstate(all="ignore"):
        return (len(q) - len(r)) * np.log(left @ left) + np.log(r.diagonal() ** 2).sum()


class _Extension(NamedTuple):
    """The linearised model with further terms, and the sum of squares that it leaves."""

    name: str
    terms: float  # for replicates, the degrees of freedom of pure error
    left: float
    tries: float = 1.0  # how many independent extensions it is the best of


_Pattern = tuple[str, np.ndarray, tuple[int, ...]]
"""A test's name, its columns, and the last column of each nested set; no sets for the best two."""


def _patterns(sample: Sample) -> Iterator[_Pattern]:
    times, rank = np.unique(sample.time, return_inverse=True)
    for name, along, degrees in (
        ("trend in time", rank, _TIME_DEGREES if len(times) > 1 else (0,)),
        ("trend with the predicted value", sample.predicted, _VALUE_DEGREES),
    ):
        unit = 2 * (along - along.min()) / (np.ptp(along) or 1.0) - 1
        yield name, np.polynomial.legendre.legvander(unit, degrees[-1]), degrees
    if len(times) > 2:
        rates = np.geomspace(0.2 / np.ptp(times), 2 / (times[1] - times[0]), _RATES)
        yield "trend in time", np.exp(-np.outer(sample.time - times[0], np.append(0, rates))), ()
    experiments = np.unique(sample.experiment)
    if 1 < len(experiments) <= _MOST_OFFSETS:
        offsets = 1.0 * (sample.experiment[:, None] == experiments)
        yield "experiments", offsets, (len(experiments) - 1,)


def _replicates(sample: Sample) -> np.ndarray | None:
    """A number that replicates share: within an experiment, or else across like experiments."""
    for keys in ([sample.experiment], []):
        table = np.array([*keys, sample.time, sample.predicted])
        order = np.lexsort(table)
        new = np.append(True, np.diff(table[:, order]).any(axis=0))
        if not new.all():
            return (new.cumsum() - 1)[np.argsort(order)]
    return None


def _extensions(
    score: np.ndarray,
    weight: np.ndarray,
    basis: np.ndarray,
    patterns: list[_Pattern],
    replicates: np.ndarray | None,
) -> tuple[float, list[_Extension]]:
    """The weighted sum of squares of the linearised model, and all its extensions."""
    basis, score = np.linalg.qr(basis * weight[:, None]).Q, score * weight
    left = score - basis @ (score @ basis)
    total, found = float(left @ left), []
    for name, columns, ends in patterns:
        columns = columns * weight[:, None]
        columns = columns / np.maximum(np.linalg.norm(columns, axis=0), 1e-300)
        columns -= basis @ (basis.T @ columns)
        gram, along = columns.T @ columns, left @ columns
        if ends:
            terms, explained = _nested(gram, along)
            found += [_Extension(name, terms[end], total - explained[end]) for end in ends]
        else:
            one, two = _best_of(gram, along)
            found += [_Extension(name, 1, total - one, _TRIES[0])]
            found += [_Extension(name, 2, total - two, _TRIES[1])]
    if replicates is not None:
        sizes = np.bincount(replicates)
        scatter = score - (np.bincount(replicates, score) / sizes)[replicates]
        pure = float(scatter @ scatter)
        # Replicates that agree to the last digit were copied or rounded, and show no noise.
        found.append(_Extension("replicates", len(score) - len(sizes), pure if pure > 0 else total))
    return total, found


def _nested(gram: np.ndarray, along: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rank of the first columns and the sum of squares that they explain, by elimination."""
    gram, along, explained = gram.copy(), along.copy(), np.zeros(len(along))
    new = np.zeros(len(along), bool)
    for j, row in enumerate(gram):
        if row[j] > _ROUNDING:
            new[j], explained[j] = True, along[j] ** 2 / row[j]
            along -= row * along[j] / row[j]
            gram -= np.outer(row, row / row[j])
    return new.cumsum(), explained.cumsum()


def _best_of(gram: np.ndarray, along: np.ndarray) -> tuple[float, float]:
    """The greatest sums of squares that one column explains, and that two do."""
    own = gram.diagonal()
    one = along**2 / np.maximum(own, _ROUNDING)
    cross = np.outer(own, along**2)
    determinant = np.maximum(np.outer(own, own) - gram**2, _ROUNDING)
    two = (cross + cross.T - 2 * gram * np.outer(along, along)) / determinant
    return float(one.max()), float(max(one.max(), two.max()))


def _f_test(
    name: str, terms: float, total: float, left: float, dof: float, tries: float
) -> list[Evidence]:
    from scipy.special import fdtrc

    if terms < 0.5 or dof - terms < 0.5 or not total > 0:
        return []
    ratio = max(total - left, 0.0) / terms / (max(left, _ROUNDING * total) / (dof - terms))
    return [Evidence(name, min(tries * float(fdtrc(terms, dof - terms, ratio)), 1.0), ratio**0.5)]
