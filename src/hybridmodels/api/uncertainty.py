"""`fit.profile`, `fit.bootstrap` and `fit.band`."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from hybridmodels.data import read_data
from hybridmodels.equations import did_you_mean
from hybridmodels.inference.constants import constant_places
from hybridmodels.reporting.progress import progress_bar
from hybridmodels.simulation.batches import Samples
from hybridmodels.simulation.columns import read_columns
from hybridmodels.simulation.trajectories import samples_at
from hybridmodels.solvers import SolveError
from hybridmodels.uncertainty.bands import Band, rate_band, trajectory_band
from hybridmodels.uncertainty.bootstrap import bootstrap, check_resampling
from hybridmodels.uncertainty.covariance import Covariance
from hybridmodels.uncertainty.freedom import LEAST_DOF
from hybridmodels.uncertainty.intervals import intervals
from hybridmodels.uncertainty.profiles import profiles

from .arguments import check_count
from .result import Fit

_MOST_PROFILES = 100  # beyond this many constants, those of single experiments must be named


def _covariance(fit: Fit) -> Covariance:
    if fit.covariance.dof < LEAST_DOF:
        raise SolveError(
            "There are no more measurements than fitted numbers, so the noise is unknown. "
            "Measure more, or state the noise, as in normal(0.1)."
        )
    return fit.covariance


def with_profiles(fit: Fit, names: str | Iterable[str] | None, progress: bool | None) -> Fit:
    problem, covariance = fit.problem, _covariance(fit)
    places = {n: i for n, i in constant_places(problem).items() if problem.searched.free[i]}
    _, _, confounded, dof = intervals(covariance)  # profiles of `confounded` show only the penalty
    places = {name: i for name, i in places.items() if dof[name] >= LEAST_DOF}
    if names is None:
        few, shared = len(places) <= _MOST_PROFILES, problem.unknowns.shared_size
        places = {n: i for n, i in places.items() if n not in confounded and (few or i < shared)}
    else:
        names = [names] if isinstance(names, str) else list(names)
        declared = problem.unknowns.declared
        known = {*places, *(declared[label] for label in places)}
        if wrong := [name for name in names if name not in known]:
            raise ValueError(
                f"{wrong[0]!r} has no profile. {did_you_mean(wrong[0], known)}"
                f"Choose from {', '.join(list(places)[:12])}."
            )
        places = {n: i for n, i in places.items() if n in names or declared[n] in names}
    with progress_bar(progress) as tell:
        return replace(fit, profiles={**fit.profiles, **profiles(covariance, places, tell)})


def with_bootstrap(fit: Fit, count: int, by: str, seed: int, progress: bool | None) -> Fit:
    check_count("count", count, 2)
    check_count("seed", seed, 0)
    check_resampling(fit.problem, by)
    with progress_bar(progress) as tell:
        return replace(fit, resampled=bootstrap(_covariance(fit), count, by, seed, tell))


def band(fit: Fit, name: str, inputs: Mapping[str, Any] | None, data: Any, times: Any) -> Band:
    if inputs is not None:
        return rate_band(_covariance(fit), name, inputs)
    problem = fit.problem
    table = fit.data if data is None else read_data(data, timeless=problem.model.timeless)
    problem.check_code_unchanged()
    columns = read_columns(problem.model, problem.values, table, fit.solver)
    if name not in columns.dependencies.quantities:
        raise ValueError(
            f"The model gives no {name!r}. {did_you_mean(name, columns.dependencies.quantities)}"
            "For a learned rate, pass its inputs."
        )
    times, back = (None, None) if times is None else np.unique(times, return_inverse=True)
    samples = samples_at(table, None if times is None else times.astype(float))
    found = trajectory_band(_covariance(fit), columns, [name], samples)
    if back is None:
        return Band(*(x[:, 0] for x in found))
    return Band(*(x.reshape(len(table), -1)[:, back].ravel() for x in found))


def _has_bands(fit: Fit) -> bool:
    return fit.uncertainty.aic is not None and fit.covariance.dof >= LEAST_DOF


def trajectory_bands(fit: Fit) -> Any:
    """For the plot of trajectories. Held-out experiments with constants of their own get none."""

    def ends(part: Fit, quantities: Sequence[str], samples: Samples) -> Any:
        if not _has_bands(fit) or (part is not fit and fit.problem.unknowns.local_entries):
            return None
        found = trajectory_band(fit.covariance, part.problem.columns, quantities, samples)
        return tuple(np.where(np.isfinite(end), end, np.nan) for end in found[1:])

    return ends


def rate_bands(fit: Fit) -> Any:
    """For the plot of learned rates."""

    def ends(name: str, inputs: Mapping[str, np.ndarray]) -> Any:
        if not _has_bands(fit):
            return None
        return tuple(
            end.reshape(len(end), -1) for end in rate_band(fit.covariance, name, inputs)[1:]
        )

    return ends
