"""The work behind `Fit.profile` and `Fit.band`: check what is asked for, and compute it."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from hybridmodels.data import read_data
from hybridmodels.equations import did_you_mean
from hybridmodels.inference.constants import constant_places
from hybridmodels.inference.problem import Problem
from hybridmodels.models import Model
from hybridmodels.reporting.progress import progress_bar
from hybridmodels.simulation.columns import read_columns
from hybridmodels.simulation.trajectories import samples_at
from hybridmodels.solvers import SolveError
from hybridmodels.uncertainty.bands import Band, BandKind, trajectory_band
from hybridmodels.uncertainty.covariance import Covariance
from hybridmodels.uncertainty.freedom import LEAST_DOF
from hybridmodels.uncertainty.interval_warnings import proposal
from hybridmodels.uncertainty.intervals import intervals
from hybridmodels.uncertainty.profiles import Profile, profiles

from .prediction import table_to_solve

_MOST_PROFILES = 100  # beyond this many constants, those of single experiments must be named
_MOST_LISTED = 12


def require_known_noise(covariance: Covariance) -> Covariance:
    """The covariance as it is, unless the fit has left no degrees of freedom for the noise."""
    if covariance.dof < LEAST_DOF:
        raise SolveError(
            "There are no more measurements than fitted numbers, so the noise is unknown. "
            "Measure more, or state the noise, as in normal(0.1)."
        )
    return covariance


def profiles_of(
    covariance: Covariance, names: str | Iterable[str] | None, progress: bool | None
) -> dict[str, Profile]:
    """The profile likelihoods of the constants in `names`; by default of all with a useful one."""
    problem, estimates = covariance.problem, intervals(covariance)
    places = {
        label: i
        for label, i in constant_places(problem).items()
        if problem.searched.free[i]
        and i not in problem.unknowns.noise_sds
        and estimates.dof[label] >= LEAST_DOF
    }
    if names is not None:
        places = _named_places(problem, places, [names] if isinstance(names, str) else list(names))
    else:
        if len(places) > _MOST_PROFILES:
            places = {n: i for n, i in places.items() if i < problem.unknowns.shared_size}
        # The profile of a constant that a network can stand in for shows only the penalty.
        places = {n: i for n, i in places.items() if n not in estimates.confounded}
    with progress_bar(progress) as tell:
        return profiles(covariance, places, tell)


def _named_places(problem: Problem, places: Mapping[str, int], names: list[str]) -> dict[str, int]:
    """Those of `places` that are named, by label (`k[run1]`) or as in the model (`k`)."""
    declared = problem.unknowns.declared
    known = {*places, *(declared[label] for label in places)}
    if wrong := [name for name in names if name not in known]:
        raise ValueError(
            f"{wrong[0]!r} has no profile. {did_you_mean(wrong[0], known)}"
            f"Choose from {', '.join(list(places)[:_MOST_LISTED])}."
        )
    return {n: i for n, i in places.items() if n in names or declared[n] in names}


def band_kind(covariance: Covariance, level: float, interval: str) -> BandKind:
    """The user's choice of band, checked."""
    if not 0 < level < 1:
        raise ValueError(f"level must lie between 0 and 1, as 0.95 does; got {level}.")
    if interval not in ("curve", "run"):
        raise ValueError(f"There is no interval for a {interval!r}. Choose curve or run.")
    if interval == "run" and covariance.sandwich and not covariance.variances:
        raise ValueError(
            "The runs differ, but the model does not say how, so a new one cannot be bounded. "
            f"{proposal(covariance.problem, covariance.sandwich.suspect)}"
        )
    if interval == "run" and not covariance.variances:
        raise ValueError(
            "The model does not say how runs differ, so a new one cannot be bounded. Add a line "
            "such as 'random k', or ask for the interval of the curve."
        )
    return BandKind(level, interval == "run")


def quantity_band(
    covariance: Covariance, model: Model, name: str, data: Any, times: Any, kind: BandKind
) -> Band:
    """The band of a quantity of the fitted `model`, at the rows that `Fit.predict` gives."""
    problem = covariance.problem
    table = problem.data if data is None else read_data(data, timeless=problem.model.timeless)
    if problem.population:  # as in `predict`, times alone ask for a typical run
        table = table_to_solve(model, data, problem.columns, times, {})
    problem.check_code_unchanged()
    columns = read_columns(problem.model, problem.values, table, problem.solver)
    if name not in columns.dependencies.quantities:
        raise ValueError(
            f"The model gives no {name!r}. {did_you_mean(name, columns.dependencies.quantities)}"
            "For a learned rate, pass its inputs."
        )
    if times is None:
        found = trajectory_band(covariance, columns, [name], samples_at(table, None), kind, model)
        return Band(*(x[:, 0] for x in found))
    distinct, as_asked = np.unique(times, return_inverse=True)
    samples = samples_at(table, distinct.astype(float))
    found = trajectory_band(covariance, columns, [name], samples, kind, model)
    return Band(*(x.reshape(len(table), -1)[:, as_asked].ravel() for x in found))
