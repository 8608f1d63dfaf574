"""Tests of whether the residuals of one quantity are only noise.

- A trend: the F test for adding terms to the model, linearised at the fit. They are polynomials in
  the rank of time or in the predicted value (Ramsey's RESET), the one or two decaying exponentials
  that explain most, or an offset for each experiment.
- Runs: the products of neighbouring residuals, summed and scaled by their own root sum of squares.
- Replicates: the F test of lack of fit against pure error.
- Stated noise: the chi-square test.

Constant variance is often assumed of readings whose noise grows with their size. That is no lack of
fit, so where relative noise describes the residuals better, the F tests start from that. Its sd is
proportional to sqrt(predicted^2 + floor^2), with the floor that is likeliest.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

_TIME_DEGREES, _VALUE_DEGREES = (1, 2, 4), (2, 3)
# The rates of 16 exponentials: how far each is from the slowest to the fastest, on a log scale.
_RATES = np.linspace(0, 1, 16)
_SLOWEST, _FASTEST = 0.2, 2.0  # decays over all of the time, and before the second sample
# So alike are they that the best one, and the best two, count as so many independent tests.
_TRIES_FOR_ONE, _TRIES_FOR_TWO = 3, 10
_REPLICATES = "replicates"
_ROUNDING = 1e-10  # of a sum of squares
_RIDGE = 1e-13  # above the error of a product of unit columns, and far below `_ROUNDING`
_MOST_OFFSETS = 30  # beyond so many experiments, runs show their offsets as well
_LEAST_LEVERAGE = 0.3  # a direction that the fit follows less is left in the residuals
_LEAST_DOF = 0.5  # on either side of an F ratio
# Shares of the values' size below which relative noise may level off, half a decade apart. Further
# down, a fit under constant variance is too far off, in proportion, for its linearisation.
_FLOORS = np.array([0.3, 0.1, 0.03, 0.01, 0.003])
_EXCESS = 1.5  # times the stated variance; a noise sd is seldom known to better than a fifth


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
    """A one-sided test for positive autocorrelation of the residuals within experiments.

    The statistic sum(p) / sqrt(sum(p^2)), over products p of neighbours, is about standard normal.
    The list is empty if there are no such products.
    """
    from scipy.special import ndtr

    score, experiment = sample.score, sample.experiment
    products = (score[1:] * score[:-1])[experiment[1:] == experiment[:-1]]
    scale = np.sqrt(products @ products)
    if not scale > 0:
        return []
    return [Evidence("runs", float(ndtr(-products.sum() / scale)))]


def against_stated_noise(score: np.ndarray, dof: float) -> list[Evidence]:
    """The chi-square test of the sum of squares, which forgives a small excess."""
    from scipy.special import chdtrc

    squares, dof = float(score @ score), max(dof, 1.0)
    p_value = float(chdtrc(dof, squares)) if squares > _EXCESS * dof else 1.0
    return [Evidence("stated noise", p_value, (squares / dof) ** 0.5)]


def f_tests(
    sample: Residuals, hat_rows: np.ndarray, spent: float, constant_variance: bool
) -> list[Evidence]:
    """F tests of the residuals for lack of fit: for trends, and against the scatter of replicates.

    `hat_rows` is Z of the hat matrix Z Z'. `spent` is any further freedom that the fit took from
    these residuals. `constant_variance` says that the fit took their noise to have one size.
    """
    leverages, axes = np.linalg.eigh(hat_rows.T @ hat_rows)
    basis = hat_rows @ axes[:, leverages > _LEAST_LEVERAGE]  # the directions that the fit follows
    dof = len(basis) - basis.shape[1] - leverages[leverages <= _LEAST_LEVERAGE].sum() - spent
    floor = _likeliest_floor(sample, basis) if constant_variance else None
    if floor is not None and floor.is_lowest:
        # Readings under it have less noise than their weight says, and would pass for freedom.
        above = np.abs(sample.predicted) > floor.value
        sample, basis = sample.take(above), basis[above]
        dof -= np.count_nonzero(~above)
    patterns, replicates = list(_patterns(sample)), _replicates(sample)
    total, extensions = _extensions(sample.score, np.ones(len(basis)), basis, patterns, replicates)
    if floor is not None:  # the null model has relative noise, and each extension the better kind
        weight = _relative_weights(sample.predicted, floor.value)
        total, relative = _extensions(sample.score, weight, basis, patterns, replicates)
        extensions = [
            one._replace(sum_of_squares=min(one.sum_of_squares, other.sum_of_squares))
            for one, other in zip(extensions, relative)
        ]
    return [evidence for each in extensions for evidence in _f_test(each, total, float(dof))]


class _Floor(NamedTuple):
    """Of relative noise, and whether it is the lowest that was tried."""

    value: float
    is_lowest: bool


def _relative_weights(predicted: np.ndarray, floor: np.ndarray | float) -> np.ndarray:
    """Weights 1 / sqrt(predicted^2 + floor^2), scaled to a product of 1 so that fits compare."""
    logarithm = -0.5 * np.log(predicted**2 + floor**2)
    return np.exp(logarithm - logarithm.sum(axis=-1, keepdims=True) / len(predicted))


def _likeliest_floor(sample: Residuals, basis: np.ndarray) -> _Floor | None:
    """The floor of the noise model sd ~ sqrt(predicted^2 + floor^2) that best suits the residuals.

    None if constant variance is likelier. `basis` spans the linearised model, a column to a term.
    The restricted deviance of n values with the weighted basis X of p columns is (n - p) log(sum of
    squares) + log det X'X (Harville 1974). Bordering X with the residuals multiplies that
    determinant by the sum of squares.
    """
    count, size = len(basis), np.sqrt(sample.predicted @ sample.predicted / len(basis))
    if not size > 0:
        return None
    floors, weights = size * _FLOORS, np.ones((1 + len(_FLOORS), count))
    weights[1:] = _relative_weights(sample.predicted, floors[:, None])
    # Row 0 of the weights stays 1, for constant variance.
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
    sum_of_squares: float
    tries: float = 1.0  # how many independent extensions it is the best of


class _Pattern(NamedTuple):
    """Terms that a test adds to the model."""

    name: str
    terms: np.ndarray  # a row for each
    nested: tuple[int, ...]  # the last term of each set to try; without any, the best one and two


def _patterns(sample: Residuals) -> Iterator[_Pattern]:
    """The sets of terms that F tests add to the model, to see whether they explain residuals.

    They are polynomials in time and in the prediction, exponentials, and offsets of experiments.
    """
    times = _distinct(np.sort(sample.time))
    rank = times.searchsorted(sample.time)
    degrees = _TIME_DEGREES if len(times) > 1 else (0,)
    yield _Pattern("trend in time", _powers(rank, degrees[-1]), degrees)
    powers = _powers(sample.predicted, _VALUE_DEGREES[-1])
    yield _Pattern("trend with the predicted value", powers, _VALUE_DEGREES)
    if len(times) > 2:
        slowest, fastest = _SLOWEST / (times[-1] - times[0]), _FASTEST / (times[1] - times[0])
        rates = np.concatenate([[0], slowest * (fastest / slowest) ** _RATES])
        yield _Pattern("trend in time", np.exp(rates[:, None] * (times[0] - times))[:, rank], ())
    experiments = _distinct(sample.experiment)
    if 1 < len(experiments) <= _MOST_OFFSETS:
        offsets = experiments[:, None] == sample.experiment
        yield _Pattern("experiments", offsets, (len(experiments) - 1,))


def _distinct(ordered: np.ndarray) -> np.ndarray:
    return ordered[np.concatenate([[True], ordered[1:] != ordered[:-1]])]


def _powers(values: np.ndarray, degree: int) -> np.ndarray:
    """The powers 0 to `degree`, a row each, of the values mapped onto [-1, 1]."""
    least = values.min()
    unit = (values - least) * (2 / (values.max() - least or 1.0)) - 1
    powers = np.ones((degree + 1, len(values)))
    for j in range(degree):
        powers[j + 1] = powers[j] * unit
    return powers


def _replicates(sample: Residuals) -> np.ndarray | None:
    """A group number for each reading, which replicates share; None if there are none.

    Replicates have the same time and prediction. They are sought within each experiment, and across
    experiments only if there are none within. Readings that agree exactly, as those scaled to a
    common start do, show no noise and are not taken for replicates.
    """
    order = np.lexsort((sample.experiment, sample.time, sample.predicted))
    score, predicted, time, experiment = sample.take(order)
    starts_group = (predicted[1:] != predicted[:-1]) | (time[1:] != time[:-1])
    group = starts_group.cumsum()
    starts_group |= np.bincount(group, ~starts_group & (score[1:] != score[:-1]))[group] == 0
    if starts_group.all():
        return None
    starts_group_within = starts_group | (experiment[1:] != experiment[:-1])
    numbers = np.zeros(len(order), int)
    numbers[order[1:]] = (
        starts_group if starts_group_within.all() else starts_group_within
    ).cumsum()
    return numbers


def _extensions(
    score: np.ndarray,
    weight: np.ndarray,
    basis: np.ndarray,
    patterns: list[_Pattern],
    replicates: np.ndarray | None,
) -> tuple[float, list[_Extension]]:
    """The residual sum of squares of the linearised model, and what is left with further terms.

    The residuals `score` are regressed, under `weight`, on the columns of `basis`; then also on
    each of the `patterns`; and last on the means of the groups that `replicates` numbers.
    """
    basis, score = np.linalg.qr(basis * weight[:, None]).Q, score * weight
    residual = score - basis @ (score @ basis)
    rows = np.concatenate([pattern.terms for pattern in patterns]) * weight
    rows /= np.sqrt(np.maximum(np.vecdot(rows, rows), 1e-300))[:, None]
    rows -= rows @ basis @ basis.T  # only what the model cannot do already
    total, gram, along = float(residual @ residual), rows @ rows.T, rows @ residual
    found, own = [], slice(0)
    for name, terms, ends in patterns:
        own = slice(own.stop, own.stop + len(terms))
        if ends:
            rank, explained = _nested(gram[own, own], along[own])
            found += [_Extension(name, rank[end], total - explained[end]) for end in ends]
        else:
            one, two = _best_of(gram[own, own], along[own])
            found += [_Extension(name, 1, total - one, _TRIES_FOR_ONE)]
            found += [_Extension(name, 2, total - two, _TRIES_FOR_TWO)]
    if replicates is not None:
        sizes = np.bincount(replicates)
        scatter = score - (np.bincount(replicates, score) / sizes)[replicates]
        pure = float(scatter @ scatter)
        # Replicates that agree to the last digit were copied or rounded, and show no noise.
        found.append(_Extension(_REPLICATES, len(score) - len(sizes), pure if pure > 0 else total))
    return total, found


def _nested(gram: np.ndarray, along: np.ndarray) -> tuple[list[int], list[float]]:
    """For each k, the rank of the first k terms and the sum of squares that they explain.

    `gram` has the products of the terms with each other, and `along` those with the residuals.
    Cholesky's factor makes each term orthogonal to those before it, and its diagonal is the length
    that remains. The ridge lets it pass a term of which nothing remains.
    """
    factor = np.linalg.cholesky(gram + _RIDGE * np.eye(len(gram)))
    new = factor.diagonal() ** 2 > _ROUNDING
    explained = new * np.linalg.solve(factor, along) ** 2
    return new.cumsum().tolist(), explained.cumsum().tolist()


def _best_of(gram: np.ndarray, along: np.ndarray) -> tuple[float, float]:
    """The greatest sums of squares that one term explains, and that two do: b' G^-1 b.

    G is `gram`, the products of the terms, and b is `along`, their products with the residuals.
    """
    own, squares = gram.diagonal(), along**2
    one = float((squares / np.maximum(own, _ROUNDING)).max())
    cross = own[:, None] * squares - gram * along[:, None] * along
    two = (cross + cross.T) / np.maximum(own[:, None] * own - gram**2, _ROUNDING)
    return one, max(one, float(two.max()))


def _f_test(extension: _Extension, total: float, dof: float) -> list[Evidence]:
    """F = ((total - S) / q) / (S / (dof - q)), where q more terms leave the sum of squares S.

    Nothing is given if there is too little freedom for the test.
    """
    from scipy.special import fdtrc

    name, terms, remaining, tries = extension
    if tries > 1 and dof < 2 * terms + 1:  # free rates could then match any residuals
        return []
    if name == _REPLICATES:
        terms = dof - terms
    if terms < _LEAST_DOF or dof - terms < _LEAST_DOF or not total > 0:
        return []
    f_ratio = (
        max(total - remaining, 0.0) / terms / (max(remaining, _ROUNDING * total) / (dof - terms))
    )
    p_value = min(tries * float(fdtrc(terms, dof - terms, f_ratio)), 1.0)
    return [Evidence(name, p_value, f_ratio**0.5)]
