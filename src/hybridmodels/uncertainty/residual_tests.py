"""Tests of whether the residuals of one quantity are only noise.

- A trend: the F test for adding terms to the model, linearised at the fit. They are polynomials in
  the rank of time or in the predicted value (Ramsey's RESET), the one or two decaying exponentials
  that explain most, or an offset for each experiment.
- Runs: the products of neighbouring residuals, summed and scaled by their own root sum of squares.
- Replicates: the F test of lack of fit against pure error.
- Stated noise: the chi-square test.

Plain noise is often assumed of readings whose noise grows with their size. That is no lack of fit,
so where relative noise describes the residuals better, the F tests start from that. Its
deviation is proportional to sqrt(predicted^2 + floor^2), with the floor that is likeliest.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

_TIME_DEGREES, _VALUE_DEGREES = (1, 2, 4), (2, 3)
# The rates of 16 exponentials: how far each is from the slowest to the fastest, on a log scale.
_RATES = np.linspace(0, 1, 16)
_SLOWEST, _FASTEST = 0.2, 2.0  # decays over all of the time, and before the second sample
_TRIES = 3, 10  # so alike are they that the best one, and the best two, count as so many tests
_ROUNDING = 1e-10
_RIDGE = 1e-13  # above the error of a product of unit columns, and far below `_ROUNDING`
_MOST_OFFSETS = 30  # beyond so many experiments, runs show their offsets as well
_FOLLOWED = 0.3  # leverage; a pattern that the fit follows less is left in the residuals
# Shares of the values' size below which relative noise may level off, half a decade apart. Further
# down, a fit under plain noise is too far off, in proportion, for its linearisation to hold.
_FLOORS = np.array([0.3, 0.1, 0.03, 0.01, 0.003])
_EXCESS = 1.5  # times the stated variance; a deviation is seldom known to better than a fifth


class Residuals(NamedTuple):
    """Residuals in order of experiment and time, scaled so that they should be standard normal."""

    score: np.ndarray
    predicted: np.ndarray
    time: np.ndarray
    experiment: np.ndarray

    def take(self, index: np.ndarray | slice) -> "Residuals":
        return Residuals(*(x[index] for x in self))


class Evidence(NamedTuple):
    test: str
    p_value: float
    ratio: float = np.nan
    """Of the residuals to the noise that they were held against."""


def runs(sample: Residuals) -> list[Evidence]:
    from scipy.special import ndtr

    score, experiment = sample.score, sample.experiment
    products = (score[1:] * score[:-1])[experiment[1:] == experiment[:-1]]
    if not (scale := np.sqrt(products @ products)) > 0:
        return []
    return [Evidence("runs", float(ndtr(-products.sum() / scale)))]


def against_stated_noise(score: np.ndarray, dof: float) -> list[Evidence]:
    from scipy.special import chdtrc

    squares, dof = float(score @ score), max(dof, 1.0)
    p_value = float(chdtrc(dof, squares)) if squares > _EXCESS * dof else 1.0
    return [Evidence("stated noise", p_value, (squares / dof) ** 0.5)]


def f_tests(sample: Residuals, followed: np.ndarray, spent: float, plain: bool) -> list[Evidence]:
    """For a trend, and against replicates.

    `followed` has the rows Z of the hat matrix Z Z'. `spent` is any further freedom that the fit
    took from these residuals. `plain` says that their noise was taken to have one size.
    """
    leverages, axes = np.linalg.eigh(followed.T @ followed)
    basis = followed @ axes[:, leverages > _FOLLOWED]
    dof = len(basis) - basis.shape[1] - leverages[leverages <= _FOLLOWED].sum() - spent
    floor = _likeliest_floor(sample, basis) if plain else None
    if floor is not None and floor.is_lowest:
        # Readings under it have less noise than their weight says, and would pass for freedom.
        above = np.abs(sample.predicted) > floor.value
        sample, basis, dof = sample.take(above), basis[above], dof - np.count_nonzero(~above)
    weights = [np.ones(len(basis))]
    if floor is not None:
        weights.append(_relative_weights(sample.predicted, floor.value))
    patterns, replicates = list(_patterns(sample)), _replicates(sample)
    totals, each = zip(
        *(_extensions(sample.score, w, basis, patterns, replicates) for w in weights)
    )
    found = []
    for same in zip(*each):
        name, terms, _, tries = same[0]
        if tries > 1 and dof < 2 * terms + 1:  # free rates could then match any residuals
            continue
        terms, left = dof - terms if name == "replicates" else terms, min(x.left for x in same)
        found += _f_test(name, terms, totals[-1], left, float(dof), tries)
    return found


class _Floor(NamedTuple):
    value: float
    is_lowest: bool


def _relative_weights(predicted: np.ndarray, floor: np.ndarray | float) -> np.ndarray:
    """Inverse deviations whose product is 1, so that sums of squares compare."""
    logarithm = -0.5 * np.log(predicted**2 + floor**2)
    return np.exp(logarithm - logarithm.sum(axis=-1, keepdims=True) / len(predicted))


def _likeliest_floor(sample: Residuals, basis: np.ndarray) -> _Floor | None:
    """None if plain noise is likelier than relative noise with any floor.

    The restricted deviance of n values with the weighted basis X of p columns is
    (n - p) log(sum of squares) + log det X'X (Harville 1974). Bordering X with the residuals
    multiplies that determinant by the sum of squares.
    """
    count, size = len(basis), np.sqrt(sample.predicted @ sample.predicted / len(basis))
    if not size > 0:
        return None
    floors, weights = size * _FLOORS, np.ones((1 + len(_FLOORS), count))
    weights[1:] = _relative_weights(sample.predicted, floors[:, None])
    rows = np.vstack([basis.T, sample.score])
    gram = (rows * weights[:, None] ** 2) @ rows.T
    bordered, inner = (np.linalg.slogdet(x).logabsdet for x in (gram, gram[:, :-1, :-1]))
    with np.errstate(invalid="ignore"):
        best = ((count - basis.shape[1]) * (bordered - inner) + inner).argmin()
    return _Floor(float(floors[best - 1]), bool(best == len(floors))) if best else None


class _Extension(NamedTuple):
    """The linearised model with further terms, and the sum of squares that it leaves."""

    name: str
    terms: float  # for replicates, the degrees of freedom of pure error
    left: float
    tries: float = 1.0  # how many independent extensions it is the best of


_Pattern = tuple[str, np.ndarray, tuple[int, ...]]
"""A test's name, its terms as rows, and the last of each nested set; no sets for the best two."""


def _patterns(sample: Residuals) -> Iterator[_Pattern]:
    times = _distinct(np.sort(sample.time))
    rank, degrees = times.searchsorted(sample.time), _TIME_DEGREES if len(times) > 1 else (0,)
    yield "trend in time", _powers(rank, degrees[-1]), degrees
    powers = _powers(sample.predicted, _VALUE_DEGREES[-1])
    yield "trend with the predicted value", powers, _VALUE_DEGREES
    if len(times) > 2:
        slowest, fastest = _SLOWEST / (times[-1] - times[0]), _FASTEST / (times[1] - times[0])
        rates = np.concatenate([[0], slowest * (fastest / slowest) ** _RATES])
        yield "trend in time", np.exp(rates[:, None] * (times[0] - times))[:, rank], ()
    experiments = _distinct(sample.experiment)
    if 1 < len(experiments) <= _MOST_OFFSETS:
        yield "experiments", experiments[:, None] == sample.experiment, (len(experiments) - 1,)


def _distinct(ordered: np.ndarray) -> np.ndarray:
    return ordered[np.concatenate([[True], ordered[1:] != ordered[:-1]])]


def _powers(values: np.ndarray, degree: int) -> np.ndarray:
    """From 0 to `degree`, of the values mapped onto [-1, 1]."""
    least = values.min()
    unit = (values - least) * (2 / (values.max() - least or 1.0)) - 1
    powers = np.ones((degree + 1, len(values)))
    for j in range(degree):
        powers[j + 1] = powers[j] * unit
    return powers


def _replicates(sample: Residuals) -> np.ndarray | None:
    """A number that replicates share: within an experiment, or else across like experiments."""
    order = np.lexsort((sample.experiment, sample.time, sample.predicted))
    _, predicted, time, experiment = sample.take(order)
    apart = (predicted[1:] != predicted[:-1]) | (time[1:] != time[:-1])
    if apart.all():
        return None
    within = apart | (experiment[1:] != experiment[:-1])
    numbers = np.zeros(len(order), int)
    numbers[order[1:]] = (apart if within.all() else within).cumsum()
    return numbers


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
    rows = np.concatenate([terms for _, terms, _ in patterns]) * weight
    rows /= np.sqrt(np.maximum(np.vecdot(rows, rows), 1e-300))[:, None]
    rows -= rows @ basis @ basis.T
    total, gram, along = float(left @ left), rows @ rows.T, rows @ left
    found, own = [], slice(0)
    for name, terms, ends in patterns:
        own = slice(own.stop, own.stop + len(terms))
        if ends:
            rank, explained = _nested(gram[own, own], along[own])
            found += [_Extension(name, rank[end], total - explained[end]) for end in ends]
        else:
            one, two = _best_of(gram[own, own], along[own])
            found += [_Extension(name, 1, total - one, _TRIES[0])]
            found += [_Extension(name, 2, total - two, _TRIES[1])]
    if replicates is not None:
        sizes = np.bincount(replicates)
        scatter = score - (np.bincount(replicates, score) / sizes)[replicates]
        pure = float(scatter @ scatter)
        # Replicates that agree to the last digit were copied or rounded, and show no noise.
        found.append(_Extension("replicates", len(score) - len(sizes), pure if pure > 0 else total))
    return total, found


def _nested(gram: np.ndarray, along: np.ndarray) -> tuple[list[int], list[float]]:
    """The rank of the first terms and the sum of squares that they explain.

    Cholesky's factor makes each term orthogonal to those before it, and its diagonal is the length
    that remains. The ridge lets it pass a term of which nothing remains.
    """
    factor = np.linalg.cholesky(gram + _RIDGE * np.eye(len(gram)))
    new = factor.diagonal() ** 2 > _ROUNDING
    explained = new * np.linalg.solve(factor, along) ** 2
    return new.cumsum().tolist(), explained.cumsum().tolist()


def _best_of(gram: np.ndarray, along: np.ndarray) -> tuple[float, float]:
    """The greatest sums of squares that one term explains, and that two do."""
    own, squares = gram.diagonal(), along**2
    one = float((squares / np.maximum(own, _ROUNDING)).max())
    cross = own[:, None] * squares - gram * along[:, None] * along
    two = (cross + cross.T) / np.maximum(own[:, None] * own - gram**2, _ROUNDING)
    return one, max(one, float(two.max()))


def _f_test(
    name: str, terms: float, total: float, left: float, dof: float, tries: float
) -> list[Evidence]:
    from scipy.special import fdtrc

    if terms < 0.5 or dof - terms < 0.5 or not total > 0:
        return []
    ratio = max(total - left, 0.0) / terms / (max(left, _ROUNDING * total) / (dof - terms))
    return [Evidence(name, min(tries * float(fdtrc(terms, dof - terms, ratio)), 1.0), ratio**0.5)]
