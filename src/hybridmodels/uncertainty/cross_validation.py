"""How well a fit predicts experiments that it has not seen.

Refits give that exactly. The linearised estimate takes one Gauss-Newton step. Let Z have the
whitened derivatives of all observations, in coordinates where the information and the prior add up
to the unit matrix, so that Z Z' is the hat matrix. Let r be the whitened residuals, and
Z_e = U S V' the rows of one experiment. Leaving those out

    moves the unknowns by     -(I - Z_e' Z_e)^-1 Z_e' r_e  =  -V S / (1 - S^2) U' r_e,
    and leaves the covariance  (I - Z_e' Z_e)^-1           =  I + V S^2 / (1 - S^2) V'.

The experiment's own constants are eliminated from Z, and so are fitted to it again.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from hybridmodels.data.dataset import listing
from hybridmodels.inference.likelihood import FAMILIES, Counts, LocationScale
from hybridmodels.inference.observations import Observations
from hybridmodels.inference.point import Point
from hybridmodels.inference.problem import Problem
from hybridmodels.inference.swings import centred, means
from hybridmodels.optimizers.descent import learns, threads_for
from hybridmodels.solvers import SolveError

from .covariance import Covariance, t_quantile
from .freedom import LEAST_DOF
from .information import Information
from .metrics import limit_counts, r_squared
from .new_measurements import upper_point

REFITS, LINEARISED = "refits", "linearised"

_FEWEST_UNASKED = 3  # experiments
_TAIL = 0.025  # to each side of a prediction interval
_LEAST_LEFT = 1e-9  # of the information in any direction; less is rounding
_MOST_LOG_SHIFT = 50.0  # keeps a wild linear prediction of a positive value finite
_ALONE = "The other experiments say too little about it for a linear estimate."


@dataclass(frozen=True, eq=False, repr=False)
class CrossValidation:
    """Each observation as it is predicted without its experiment."""

    problem: Problem
    method: str
    predicted: np.ndarray
    """At `problem.observations`; NaN where there is no prediction."""
    inside: np.ndarray
    """1 if the value lies in its 95% prediction interval, 0 if not, and NaN if it has none."""
    folds: int
    failed: Mapping[str, str] = field(default_factory=dict)
    """The experiments that have no prediction, each with the reason."""
    unconverged: Sequence[str] = ()
    """Those that are predicted by a refit that has not converged."""

    @property
    def n_observations(self) -> int:
        """How many were predicted."""
        return int(self._is_predicted.sum())

    @property
    def sum_of_squares(self) -> float | None:
        """As that of a fit, over the observations that were predicted. None if there are none."""
        return float(self._squares().sum()) if self.n_observations else None

    @property
    def coverage(self) -> float | None:
        """The share of measurements inside their 95% prediction interval, noise included."""
        return _share(self.inside)

    @property
    def metrics(self) -> dict[str, dict[str, Any]]:
        """For each measured quantity: `n`, `below_limit`, `r2`, `rmse` and `coverage`."""
        observations, found = self.problem.observations, {}
        for q, name in enumerate(self.problem.noise):
            own = (observations.quantity == q) & self._is_predicted
            values = own & self._is_value
            observed, mean = observations.observed[values], self.predicted[values]
            found[name] = {
                "n": int(own.sum()),
                **limit_counts(observations, own),
                "r2": r_squared(observed, mean),
                "rmse": float(np.mean((observed - mean) ** 2)) ** 0.5 if len(mean) else None,
                "coverage": _share(self.inside[own]),
            }
        return found

    @property
    def experiments(self) -> dict[str, dict[str, Any]]:
        """The `sum_of_squares` and `n_observations` of each experiment that was predicted."""
        experiment, names = self.problem.observations.experiment, self.problem.data.names
        squares = np.bincount(experiment, self._squares()).tolist()
        counts = np.bincount(experiment[self._is_predicted]).tolist()
        return {
            name: {"sum_of_squares": total, "n_observations": count}
            for name, total, count in zip(names, squares, counts)
            if count
        }

    @property
    def warnings(self) -> list[str]:
        found = []
        if self.failed:
            found.append(
                f"Cross-validation could not predict {listing(list(self.failed))}, so its figures "
                f"leave out what may be the worst. {next(iter(self.failed.values()))}"
            )
        if self.unconverged:
            found.append(
                f"In cross-validation, refits without {listing(list(self.unconverged))} have not "
                "converged. They are scored where they stopped."
            )
        return found

    def to_dict(self) -> dict[str, Any]:
        return {
            "method": self.method,
            "folds": self.folds,
            "sum_of_squares": self.sum_of_squares,
            "n_observations": self.n_observations,
            "metrics": self.metrics,
            "coverage": self.coverage,
            "experiments": self.experiments,
            "failed": dict(self.failed),
            "unconverged": list(self.unconverged),
        }

    def __repr__(self) -> str:
        return f"<CrossValidation: {self.method}, sum of squares {self.sum_of_squares}>"

    @property
    def _is_predicted(self) -> np.ndarray:
        return ~np.isnan(self.predicted)

    @property
    def _is_value(self) -> np.ndarray:
        """Which are more than a detection limit."""
        below = self.problem.observations.censored
        return np.ones(len(self.predicted), bool) if below is None else ~below

    @np.errstate(all="ignore")  # a value below its limit may have a mean of 0
    def _squares(self) -> np.ndarray:
        residuals = self.problem.observations.residuals(self.predicted)
        return np.where(self._is_predicted & self._is_value, residuals**2, 0.0)


def _share(inside: np.ndarray) -> float | None:
    judged = inside[~np.isnan(inside)]
    return float(judged.mean()) if len(judged) else None


def unasked_estimate(
    problem: Problem, covariance: Callable[[], Covariance]
) -> CrossValidation | None:
    """The linearised estimate, for a fit that has a learned rate, enough runs and a covariance."""
    if not learns(problem) or len(np.unique(problem.observations.experiment)) < _FEWEST_UNASKED:
        return None
    try:
        return linearised(covariance())
    except SolveError:
        return None


def linearised(covariance: Covariance) -> CrossValidation:
    """Leave out each experiment of the linearised model, under the fit's prior and noise."""
    problem, point, inflation = covariance.problem, covariance.point, covariance.inflation
    observations = problem.observations
    # Predictions follow the weights of the fit, and their errors the corrected ones of intervals.
    corrected = Information(problem, point, inflation, covariance.information, covariance.factor)
    with threads_for(problem):
        shift = _shifts(covariance.fitted.off_bounds())
        variance = _variances(corrected)
        followed = (corrected.hat_rows()[:, len(corrected.factor.shared) :] ** 2).sum(axis=1)
    if learns(problem):
        shift[_is_far(observations, shift)] = np.nan
    with np.errstate(all="ignore"):
        log_shift = np.clip(shift / point.mean, -_MOST_LOG_SHIFT, _MOST_LOG_SHIFT)
    by_factors = observations.where_family(lambda family: family.positive_mean) & (point.mean > 0)
    predicted = np.where(by_factors, point.mean * np.exp(log_shift), point.mean + shift)
    error = np.sqrt(variance) * np.where(by_factors, np.exp(log_shift), 1.0)
    sigma = point.sigma * np.sqrt(inflation)
    inside = _inside(
        observations, predicted, error, sigma, followed, _dof(covariance, observations)
    )
    failed = np.unique(observations.experiment[np.isnan(predicted)])
    reasons = {problem.data.names[e]: _ALONE for e in failed}
    folds = len(np.unique(observations.experiment))
    return CrossValidation(problem, LINEARISED, predicted, inside, folds, reasons)


def _is_far(observations: Observations, shift: np.ndarray) -> np.ndarray:
    """Which belong to an experiment that moves by more than the data vary, in root mean square.

    No learned rate is linear in its weights over such a distance.
    """
    quantity = observations.quantity
    variance = means(centred(observations.observed, quantity) ** 2, quantity)
    return means(shift**2 / np.where(variance > 0, variance, np.inf), observations.experiment) > 1


def _whitened(information: Information) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The error rows of the predictions, in the shared columns; then Z and r.

    The last two have a second axis: the mean, and then sigma if an expression gives it.
    """
    problem, point, factor = information.problem, information.point, information.factor
    observations, size = problem.observations, len(factor.shared)
    weight = observations.weight / information.inflation
    each = observations.derivatives(point.mean, point.sigma, expected=True)
    parts = [(point.prediction.mean, weight * each.by_mean, weight * each.mean_weight)]
    if (given := point.prediction.sigma) is not None:
        by_expression = observations.noise_sd == len(problem.unknowns.noise_sds)
        weight = weight * (by_expression & (point.sigma == given[:, 0]))  # and not floored
        parts.append((given, weight * each.by_sigma, weight * each.sigma_weight))
    is_determined = ~factor.flat[0, :size]
    rows, z, r = [], [], []
    for table, gradient, precision in parts:
        rows.append(factor.rows(table[:, 1:], observations.experiment)[:, :size] * is_determined)
        root = np.sqrt(precision)
        z.append(rows[-1] * root[:, None])
        r.append(-gradient / np.where(root > 0, root, np.inf))
    return rows[0], np.stack(z, axis=1), np.stack(r, axis=1)


def _by_length(experiment: np.ndarray) -> Iterator[np.ndarray]:
    """Tables of the observations' indices, with a row for each experiment of one length."""
    _, first, lengths = np.unique(experiment, return_index=True, return_counts=True)
    for length in np.unique(lengths):
        yield first[lengths == length, None] + np.arange(length)


def _shifts(fitted: Information) -> np.ndarray:
    """How far each prediction moves when its experiment is left out; NaN if it is then open."""
    rows, z, r = _whitened(fitted)
    problem, size = fitted.problem, rows.shape[1]
    # A descent ends short of its optimum, and leaving out would magnify the step that remains.
    of_prior = problem.latent.gradient(fitted.point.x)[:size] @ fitted.factor.shared
    r = r - z @ (np.tensordot(r, z, 2) - of_prior)
    shift = np.empty(len(rows))
    for own in _by_length(problem.observations.experiment):
        u, s, vt = np.linalg.svd(z[own].reshape(len(own), -1, size), full_matrices=False)
        left = np.where(1 - s**2 > _LEAST_LEFT, 1 - s**2, np.nan)
        along = (r[own].reshape(len(own), 1, -1) @ u) * (s / left)[:, None]
        shift[own] = -np.vecdot(rows[own], along @ vt)
    return shift


def _variances(information: Information) -> np.ndarray:
    """That of each prediction, from the other experiments alone."""
    rows, z, _ = _whitened(information)
    variance = np.vecdot(rows, rows)
    for own in _by_length(information.problem.observations.experiment):
        _, s, vt = np.linalg.svd(z[own].reshape(len(own), -1, z.shape[-1]), full_matrices=False)
        growth = s**2 / np.maximum(1 - s**2, _LEAST_LEFT)
        variance[own] += np.vecdot((rows[own] @ vt.mT) ** 2, growth[:, None])
    return variance


def inside_intervals(covariance: Covariance, left_out: Problem, point: Point) -> np.ndarray:
    """`CrossValidation.inside` for experiments that the fit with this `covariance` has not seen.

    In `left_out` only their own constants are free, and `point` is its optimum, with derivatives.
    """
    observations, factor = left_out.observations, covariance.factor
    size, experiment = len(factor.shared), observations.experiment
    seen, count = covariance.problem.observations.quantity, len(left_out.noise)
    totals = np.bincount(seen, covariance.inflation, count)
    inflation = np.maximum(totals / np.maximum(np.bincount(seen, minlength=count), 1), 1.0)
    rows = factor.rows(point.prediction.mean[:, 1:], experiment)
    followed, scatter = np.zeros(len(rows)), np.zeros(len(rows))
    if covariance.problem.mixed:  # that of the effects, which the fit does not know
        scatter = np.linalg.norm(rows[:, size:], axis=1)
    rows = rows[:, :size]
    if left_out.unknowns.local_entries:  # they take up a part of the error, and of the noise
        own = Information.at(left_out, point, np.ones(len(rows)))
        moves = own.factor.rows(point.prediction.mean[:, 1:], experiment)[:, size:]
        hat = own.hat_rows()[:, size:]
        each = observations.derivatives(point.mean, point.sigma, expected=True)
        whitened = rows * np.sqrt(each.mean_weight)[:, None]
        for index in _by_length(experiment):
            rows[index] -= moves[index] @ (hat[index].mT @ whitened[index])
        followed = np.vecdot(hat, hat)
    sigma = point.sigma * np.sqrt(inflation[observations.quantity])
    error = np.hypot(np.linalg.norm(rows, axis=1), scatter)
    return _inside(observations, point.mean, error, sigma, followed, _dof(covariance, observations))


def _dof(covariance: Covariance, observations: Observations) -> np.ndarray:
    """The degrees of freedom of the noise of each observation; infinite where it is given."""
    freedom = covariance.freedom
    return np.append(freedom.residual, np.inf)[freedom.group[observations.quantity]]


@np.errstate(all="ignore")
def _inside(
    observations: Observations,
    mean: np.ndarray,
    error: np.ndarray,
    sigma: np.ndarray,
    followed: np.ndarray,
    dof: np.ndarray,
) -> np.ndarray:
    """`CrossValidation.inside`, for predictions `mean` with the standard errors `error`.

    `followed` is the share of each value's noise that the experiment's own constants have fitted.
    A value beyond a limit is inside if the interval reaches beyond that.
    """
    normal, inside = float(t_quantile(np.inf)), np.zeros(len(mean))
    for name, own in observations.families:
        family, observed = FAMILIES[name], observations.observed[own]
        if isinstance(family, LocationScale):
            noise = upper_point(family, normal) * sigma[own] * np.sqrt(1 - followed[own])
            spread = normal * error[own] / (mean[own] if family.log_scale else 1.0)
            reach = np.hypot(noise, np.nan_to_num(spread)) * t_quantile(dof[own]) / normal
            residual = family.residual(observed, mean[own])
            side = 0 if observations.side is None else observations.side[own]
            inside[own] = ((residual >= -reach) | (side < 0)) & ((residual <= reach) | (side > 0))
        else:
            assert isinstance(family, Counts)
            # The miss is scaled down to what the noise alone would have to explain.
            precision = family.derivatives(observed, mean[own], sigma[own], None, True).mean_weight
            ratio = np.sqrt(1 - followed[own] + precision * error[own] ** 2)
            nearer = observed + (mean[own] - observed) / np.maximum(ratio, 1.0)
            inside[own] = np.maximum(*family.tails(observed, nearer, sigma[own])) <= 1 - _TAIL
    is_judged = ~np.isnan(mean) & (dof >= LEAST_DOF) & (followed < 1 - _LEAST_LEFT**0.5)
    if observations.exact is not None:
        is_judged &= ~observations.exact
    return np.where(is_judged, inside, np.nan)
