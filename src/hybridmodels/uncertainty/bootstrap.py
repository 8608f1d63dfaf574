"""Refit resampled data. Only arrays change, so nothing is compiled."""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from hybridmodels.inference.constants import constant_places
from hybridmodels.inference.derived import DerivedValues
from hybridmodels.inference.likelihood import FAMILIES
from hybridmodels.inference.point import Failure, Point
from hybridmodels.inference.problem import Problem
from hybridmodels.optimizers.descent import descend, threads_for
from hybridmodels.optimizers.levenberg_marquardt import CONVERGED
from hybridmodels.optimizers.refinement import Progress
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
    unknowns: np.ndarray | None = None
    """A row for each of those resamples. A fit that an earlier release saved has none."""

    @property
    def resamples(self) -> int:
        """How many were drawn."""
        return len(next(iter(self.values.values()), ())) + self.failed

    def refits(self, covariance: Covariance) -> np.ndarray:
        """The `unknowns`; or without them the fit's own, with the constants of each resample."""
        if self.unknowns is not None:
            return self.unknowns
        found = np.tile(covariance.point.x, (self.resamples - self.failed, 1))
        for label, i in constant_places(covariance.problem).items():
            found[:, i] = self.values.get(label, found[:, i])
        return found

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
    derived: DerivedValues,
    count: int,
    by: str,
    seed: int,
    progress: Progress = lambda what, done, total: None,
) -> Bootstrap:
    """Intervals from `count` refits to resamples of the "residuals" or "experiments"."""
    problem = covariance.problem
    places, results = constant_places(problem), []
    with threads_for(problem):
        job = partial(_refit, covariance, *covariance.for_refits(covariance.is_weighted), by, seed)
        for result in share_out(job, range(count)):
            results.append(result)
            progress("resamples", len(results), count)
    kept = [result for result in results if result is not None]
    if len(kept) < max(count / 2, 2):
        raise SolveError(
            f"Only {len(kept)} of {count} resamples could be fitted, which is too few for an "
            "interval. See that the fit has converged, or use profiles."
        )
    unknowns, numbers = np.array(kept), list(map(derived.numbers, kept))
    values = {name: unknowns[:, i] for name, i in places.items()}
    values |= {label: np.array([own[label] for own in numbers]) for label in derived.at_fit}
    estimates = _estimates(covariance, by, derived, values)
    return Bootstrap(by, values, estimates, count - len(kept), unknowns)


def widening(covariance: Covariance, by: str, dof: np.ndarray | float, level: float) -> np.ndarray:
    """How many times too near the median plain percentiles lie: about Student's t over the normal.

    `dof` are those of the estimate, and count for resamples of residuals.
    """
    if by == "experiments":
        dof = np.full(np.shape(dof), measured_runs(covariance) - 1)
    return _bessel(covariance, by) * t_quantile(dof, level) / t_quantile(np.inf, level)


def _bessel(covariance: Covariance, by: str) -> float:
    runs = measured_runs(covariance)
    return (runs / (runs - 1)) ** 0.5 if by == "experiments" else 1.0


def _estimates(
    covariance: Covariance, by: str, derived: DerivedValues, values: dict[str, np.ndarray]
) -> dict[str, Estimate]:
    """Standard errors and percentile intervals from `values`, the refitted values of each label.

    `by` is what was resampled. The intervals are widened for few degrees of freedom. Noise
    parameters get none.
    """
    problem, places = covariance.problem, constant_places(covariance.problem)
    is_noise = noise_parameters(problem, covariance.point)
    # Refits of the noise are biased low.
    skipped = {label for label, i in places.items() if is_noise[i] or not problem.space.free[i]}
    fitted = {label: float(covariance.point.x[i]) for label, i in places.items()}
    fitted |= {label: each.value for label, each in derived.at_fit.items()}
    if by == "experiments":
        dof = dict.fromkeys(fitted, np.inf)
        # What belongs to one experiment or label is missing from some resamples.
        own = {e.name for e in problem.unknowns.local_entries if e.per_experiment or e.per}
        skipped |= {label for label in places if problem.unknowns.declared[label] in own}
        skipped |= {
            n
            for n, each in derived.at_fit.items()
            if each.experiment is not None and each.reads & own
        }
    else:
        dof = intervals(covariance, derived.at_fit).dof
    estimates = {}
    for label, drawn in values.items():
        if label in skipped or not (dof[label] >= LEAST_DOF and np.isfinite(drawn).all()):
            continue
        ends = percentiles(drawn, 0.95, widening(covariance, by, dof[label], 0.95))
        if label in places:
            i = places[label]
            ends = np.clip(ends, problem.space.lower[i], problem.space.upper[i])
        lower, upper = ends.tolist()
        se = _bessel(covariance, by) * float(drawn.std(ddof=1))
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


def _refit(
    covariance: Covariance,
    problem: Problem,
    best: Point,
    by: str,
    seed: int,
    number: int,
) -> np.ndarray | None:
    """Draw resample `number`, and fit it from `best`. None if that does not converge."""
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
    if problem.prior_term is not None:  # or what rests on a prior would never move
        resample = replace(resample, prior_term=problem.prior_term.resampled(rng))
    found = descend(resample, start, best.prediction.tolerances, tolerance=_REFIT_TOLERANCE)
    if found.point is None or found.status != CONVERGED:
        return None
    return found.point.x


@np.errstate(all="ignore")
def percentiles(drawn: np.ndarray, level: float, factor: np.ndarray) -> np.ndarray:
    """The central `level` along the first axis, `factor` times as far from the median."""
    tail = (1 - level) / 2
    low, middle, high = np.quantile(drawn, [tail, 0.5, 1 - tail], axis=0, method="weibull")
    ends = np.array([low, high])
    plain = np.maximum(
        middle + factor * (ends - middle), np.where(drawn.min(axis=0) >= 0, 0, -np.inf)
    )
    by_factors = (low > _CLEAR_OF_ZERO * middle) & (middle > 0)
    return np.where(by_factors, middle * (ends / middle) ** factor, plain)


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
