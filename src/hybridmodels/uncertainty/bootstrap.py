"""Refit resampled data. Only arrays change, so nothing is compiled."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from hybridmodels.inference.constants import constant_places, derived_numbers, derived_values
from hybridmodels.inference.likelihood import FAMILIES
from hybridmodels.inference.point import Failure, Point
from hybridmodels.inference.problem import Problem
from hybridmodels.optimizers.descent import descend, threads_for
from hybridmodels.optimizers.levenberg_marquardt import CONVERGED
from hybridmodels.optimizers.multistart import Progress
from hybridmodels.runtime.workers import share_out
from hybridmodels.solvers import SolveError

from .covariance import Covariance, t_quantile
from .freedom import LEAST_DOF
from .information import noise_parameters
from .intervals import Estimate, intervals
from .metrics import residuals
from .mixed_covariance import covariance_root
from .new_data import with_new_effects
from .short_columns import FEW_VALUES

KINDS = ("residuals", "experiments")
_FEWEST_EXPERIMENTS = 3
_REFIT_TOLERANCE = 1e-5  # the gain in log-likelihood under which a refit ends
_CLEAR_OF_ZERO = 0.1  # of the median; with its lower end above that, an interval widens by factors


class Bootstrap(NamedTuple):
    by: str
    values: dict[str, np.ndarray]
    """Each constant and derived value, in every resample that could be fitted."""
    estimates: dict[str, Estimate]
    failed: int

    @property
    def resamples(self) -> int:
        """How many were drawn."""
        return len(next(iter(self.values.values()), ())) + self.failed

    def to_dict(self) -> dict[str, Any]:
        return {"by": self.by, "resamples": self.resamples, "failed": self.failed}


def check_resampling(covariance: Covariance, by: str) -> None:
    """Refuse an unknown kind of bootstrap, or one by experiments where there are too few."""
    if by not in KINDS:
        raise ValueError(f"There is no bootstrap by {by!r}. Choose {' or '.join(KINDS)}.")
    if by == "experiments" and measured_runs(covariance) < _FEWEST_EXPERIMENTS:
        raise ValueError(
            f"Resampling experiments needs {_FEWEST_EXPERIMENTS} or more that share no random "
            "effect. Resample residuals."
        )


def bootstrap(
    covariance: Covariance,
    count: int,
    by: str,
    seed: int,
    progress: Progress = lambda what, done, total: None,
) -> Bootstrap:
    """Intervals from `count` refits to resamples of the "residuals" or "experiments"."""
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
    fitted = _by_label(problem, places, best.x)
    values = {name: np.array([result[name] for result in kept]) for name in fitted}
    return Bootstrap(by, values, _estimates(covariance, by, fitted, values), count - len(kept))


def _estimates(
    covariance: Covariance, by: str, fitted: dict[str, float], values: dict[str, np.ndarray]
) -> dict[str, Estimate]:
    """Standard errors and percentile intervals from `values`, the refitted values of each label.

    `fitted` has the values of the fit itself, and `by` is what was resampled. The intervals are
    widened for few degrees of freedom. Noise parameters get none.
    """
    problem, places = covariance.problem, constant_places(covariance.problem)
    is_noise = noise_parameters(problem, covariance.point)
    # Refits of the noise are biased low.
    skipped = {label for label, i in places.items() if is_noise[i] or not problem.space.free[i]}
    if by == "experiments":
        runs = measured_runs(covariance)
        dof, bessel = dict.fromkeys(fitted, runs - 1), (runs / (runs - 1)) ** 0.5
        # What belongs to one experiment or label is missing from some resamples.
        own = {e.name for e in problem.unknowns.local_entries if e.per_experiment or e.per}
        skipped |= {label for label in places if problem.unknowns.declared[label] in own}
        derived = derived_values(problem, covariance.point.x)
        skipped |= {label for label, each in derived.items() if each.experiment is not None}
    else:
        dof, bessel = intervals(covariance).dof, 1.0
    estimates = {}
    for label, drawn in values.items():
        if label in skipped or not (dof[label] >= LEAST_DOF and np.isfinite(drawn).all()):
            continue
        ends = _widened(drawn, float(bessel * t_quantile(dof[label]) / t_quantile(np.inf)))
        if label in places:
            i = places[label]
            ends = np.clip(ends, problem.space.lower[i], problem.space.upper[i])
        lower, upper = ends.tolist()
        se = bessel * float(drawn.std(ddof=1))
        estimates[label] = Estimate(
            fitted[label], se, (lower, upper), identifiable=True, method="bootstrap"
        )
    return estimates


def measured_runs(covariance: Covariance) -> int:
    """How many there are to draw from."""
    return len(np.unique(_runs(covariance)[covariance.problem.observations.experiment]))


def _runs(covariance: Covariance) -> np.ndarray:
    """A number for each experiment. Those that share an effect or a deviation are drawn as one."""
    problem = covariance.problem
    if covariance.sandwich:
        return covariance.sandwich.group
    return problem.mixed.blocks.of_experiment if problem.mixed else np.arange(len(problem.data))


def _by_label(problem: Problem, places: dict[str, int], x: np.ndarray) -> dict[str, float]:
    """The constants at `places`, and the derived values."""
    return {name: float(x[i]) for name, i in places.items()} | derived_numbers(problem, x)


def _refit(
    covariance: Covariance,
    problem: Problem,
    best: Point,
    places: dict[str, int],
    by: str,
    seed: int,
    number: int,
) -> dict[str, float] | None:
    """Draw resample `number`, and fit it from `best`. None if that does not converge.

    The result has the refitted constants, whose indices are `places`, and the derived values.
    """
    rng = np.random.default_rng([seed, number])
    start = best.x
    if by == "experiments":
        resample = _with_experiments(problem, _runs(covariance), rng)
    elif covariance.variances is None:
        resample = _with_residuals(problem, covariance, rng)
    else:
        new = with_new_effects(problem, best, covariance_root(covariance.variances.matrix), rng)
        if isinstance(new, Failure):
            return None
        resample, start = _with_residuals(problem, covariance._replace(point=new), rng), new.x
    found = descend(resample, start, best.prediction.tolerances, tolerance=_REFIT_TOLERANCE)
    if found.point is None or found.status != CONVERGED:
        return None
    return _by_label(problem, places, found.point.x)


def _widened(drawn: np.ndarray, factor: float) -> np.ndarray:
    """The 2.5% and 97.5% points, moved `factor` times as far from the median.

    Plain percentiles cover too seldom, by about the ratio of Student's t to the normal quantile.
    """
    low, middle, high = np.quantile(drawn, [0.025, 0.5, 0.975], method="weibull")
    ends = np.array([low, high])
    if low > _CLEAR_OF_ZERO * middle > 0:
        return middle * (ends / middle) ** factor
    return np.maximum(middle + factor * (ends - middle), 0 if drawn.min() >= 0 else -np.inf)


def _with_residuals(problem: Problem, covariance: Covariance, rng: np.random.Generator) -> Problem:
    """New data: the fit plus each quantity's own residuals, drawn with replacement.

    Counts, short columns, given noise and columns with values below a limit draw from the noise
    model instead, as do all beside random effects, which shrink them. Exact values stay.
    """
    point, observations = covariance.point, problem.observations
    sigma = point.sigma * covariance.inflation**0.5
    observed = observations.draw(point.mean, sigma, rng)
    nowhere = np.zeros(len(observed), bool)
    exact = nowhere if observations.exact is None else observations.exact
    was = np.zeros(len(observed)) if observations.side is None else observations.side
    observed[exact] = observations.observed[exact]
    below, above, errors = nowhere.copy(), nowhere.copy(), residuals(problem, point)
    for q, noise in enumerate(problem.noise.values()):
        family, is_estimated = FAMILIES[noise.family], covariance.freedom.group[q] >= 0
        own = np.flatnonzero((observations.quantity == q) & ~exact)
        if was[own].any():  # a row without a limit of its own gets the column's outermost
            stated, ends = observations.observed[own], zip((1, -1), observations.limits(q))
            lower, upper = (np.where(was[own] == side, stated, end) for side, end in ends)
            below[own], above[own] = observed[own] < lower, observed[own] > upper
            observed[own] = np.clip(observed[own], lower, upper)
        elif family.has_scale and is_estimated and not problem.mixed and len(own) >= FEW_VALUES:
            pool = errors[own] / point.sigma[own]
            drawn = rng.choice(pool - pool.mean(), len(own)) * sigma[own]
            mean = point.mean[own]
            observed[own] = mean * np.exp(drawn) if family.log_scale else mean + drawn
    if observations.censored is None:
        return problem.with_observations(observed=observed)
    return problem.with_observations(observed=observed, censored=below | above, is_above=above)


def _with_experiments(problem: Problem, runs: np.ndarray, rng: np.random.Generator) -> Problem:
    """Draw `runs` with replacement, by weighting each experiment with how often its was drawn."""
    experiment = problem.observations.experiment
    measured = np.unique(runs[experiment])
    times_drawn = np.bincount(rng.choice(measured, len(measured)), minlength=len(runs))[runs]
    if problem.mixed:
        first = np.unique(problem.mixed.blocks.of_experiment, return_index=True)[1]
        return problem.with_counts(times_drawn[first])
    return problem.reweighted(times_drawn[experiment])
