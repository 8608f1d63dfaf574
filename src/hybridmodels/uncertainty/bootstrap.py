"""Refit resampled data. Only arrays change, so nothing is compiled."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from hybridmodels.inference.constants import constant_places, derived_numbers, derived_values
from hybridmodels.inference.likelihood import FAMILIES
from hybridmodels.inference.problem import Point, Problem
from hybridmodels.optimizers.descent import descend, threads_for
from hybridmodels.optimizers.levenberg_marquardt import CONVERGED
from hybridmodels.optimizers.multistart import Progress
from hybridmodels.runtime.workers import share_out
from hybridmodels.solvers import SolveError

from . import metrics
from .covariance import Covariance, t_quantile
from .freedom import LEAST_DOF
from .information import noise_parameters
from .intervals import Estimate, intervals
from .short_columns import FEW_VALUES

KINDS = ("residuals", "experiments")
_FEWEST_EXPERIMENTS = 3


class Bootstrap(NamedTuple):
    by: str
    values: dict[str, np.ndarray]
    """Each constant and derived value, in every resample that could be fitted."""
    estimates: dict[str, Estimate]
    failed: int

    def to_dict(self) -> dict[str, Any]:
        kept = len(next(iter(self.values.values()), ()))
        return {"by": self.by, "resamples": kept + self.failed, "failed": self.failed}


def check_resampling(problem: Problem, by: str) -> None:
    if by not in KINDS:
        raise ValueError(f"There is no bootstrap by {by!r}. Choose {' or '.join(KINDS)}.")
    if (
        by == "experiments"
        and len(np.unique(problem.observations.experiment)) < _FEWEST_EXPERIMENTS
    ):
        raise ValueError(
            f"Resampling experiments needs {_FEWEST_EXPERIMENTS} or more. Resample residuals."
        )


def bootstrap(
    covariance: Covariance,
    count: int,
    by: str,
    seed: int,
    progress: Progress = lambda what, done, total: None,
) -> Bootstrap:
    problem, best = covariance.problem, covariance.point
    places, results = constant_places(problem), []
    with threads_for(problem):
        job = partial(_refit, covariance, *covariance.for_refits(), places, by, seed)
        for result in share_out(job, range(count)):
            results.append(result)
            progress("resamples", len(results), count)
    kept = [result for result in results if result is not None]
    if len(kept) < max(count / 2, 2):
        raise SolveError(
            f"Only {len(kept)} of {count} resamples could be fitted, which is too few for an "
            "interval. See that the fit has converged, or use profiles."
        )

    dof, stretch = intervals(covariance).dof, 1.0
    # Resamples of noise constants are biased low, and the constants of one experiment never vary.
    skipped = {
        name
        for name, noise in zip(places, noise_parameters(problem, best)[[*places.values()]])
        if noise
    }
    fitted = _named(problem, places, best.x)
    if by == "experiments":
        runs = len(np.unique(problem.observations.experiment))
        dof, stretch = dict.fromkeys(fitted, runs - 1), (runs / (runs - 1)) ** 0.5
        skipped |= {label for label, i in places.items() if i >= problem.unknowns.shared_size}
        derived = derived_values(problem, best.x)
        skipped |= {label for label, each in derived.items() if each.experiment is not None}
    values = {name: np.array([result[name] for result in kept]) for name in fitted}
    estimates = {}
    for name, drawn in values.items():
        if name not in skipped and dof[name] >= LEAST_DOF and np.isfinite(drawn).all():
            ends = _widened(drawn, stretch * t_quantile(dof[name]) / t_quantile(np.inf))
            if (i := places.get(name)) is not None:
                ends = np.clip(ends, problem.space.lower[i], problem.space.upper[i])
            se = stretch * float(drawn.std(ddof=1))
            estimates[name] = Estimate(fitted[name], se, (*ends.tolist(),), True, "bootstrap")
    return Bootstrap(by, values, estimates, count - len(kept))


def _named(problem: Problem, places: dict[str, int], x: np.ndarray) -> dict[str, float]:
    return {name: float(x[i]) for name, i in places.items()} | derived_numbers(problem, x)


def _refit(
    covariance: Covariance, problem: Problem, best: Point, places: dict[str, int], by: str,
    seed: int, number: int,
) -> dict[str, float] | None:  # fmt: skip
    resample = _with_residuals if by == "residuals" else _with_experiments
    other = resample(problem, covariance, np.random.default_rng([seed, number]))
    found = descend(other, best.x, best.prediction.tolerances, tolerance=1e-5)
    converged = found.status == CONVERGED
    return _named(problem, places, found.point.x) if found.point and converged else None


def _widened(drawn: np.ndarray, factor: float) -> np.ndarray:
    """Percentiles, moved apart as Student's t is from the normal: plain ones cover too seldom."""
    low, middle, high = np.quantile(drawn, [0.025, 0.5, 0.975], method="weibull")
    ends = np.array([low, high])
    if low > 0.1 * middle > 0:
        return middle * (ends / middle) ** factor
    return np.maximum(middle + factor * (ends - middle), 0 if drawn.min() >= 0 else -np.inf)


def _with_residuals(problem: Problem, covariance: Covariance, rng: np.random.Generator) -> Problem:
    """Shuffle each quantity's own residuals, where they are all that is known of the noise.

    Counts, given deviations and columns with values below a limit draw from the noise model.
    """
    point = covariance.point
    observations, inflation = problem.observations, covariance.inflation**0.5
    observed = observations.draw(point.mean, point.sigma * inflation, rng)
    below = None if observations.below is None else np.zeros(len(observed), bool)
    errors, estimated = metrics.residuals(problem, point), covariance.freedom.group >= 0
    exact = np.zeros(len(observed), bool) if observations.exact is None else observations.exact
    observed[exact] = observations.observed[exact]
    for q, noise in enumerate(problem.noise.values()):
        own = np.flatnonzero((observations.quantity == q) & ~exact)
        if below is not None and observations.below is not None and observations.below[own].any():
            limit = np.where(observations.below[own], observations.observed[own], np.inf)
            limit = np.where(observations.below[own], limit, limit.min())
            below[own], observed[own] = observed[own] < limit, np.maximum(observed[own], limit)
        elif FAMILIES[noise.family].has_scale and estimated[q] and len(own) >= FEW_VALUES:
            pool = errors[own] / point.sigma[own]
            new = rng.choice(pool - pool.mean(), len(own)) * (point.sigma * inflation)[own]
            mean = point.mean[own]
            observed[own] = mean * np.exp(new) if FAMILIES[noise.family].log_scale else mean + new
    return problem.with_observations(observed=observed, below=below)


def _with_experiments(problem: Problem, _: Covariance, rng: np.random.Generator) -> Problem:
    """Draw experiments with replacement."""
    observations = problem.observations
    measured = np.unique(observations.experiment)
    times = np.bincount(rng.choice(measured, len(measured)), minlength=measured[-1] + 1)
    return problem.reweighted(times[observations.experiment])
