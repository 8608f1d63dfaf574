"""The work behind `Fit.profile`, `Fit.band` and `Fit.interval`."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Literal

import numpy as np

from hybridmodels.equations import did_you_mean
from hybridmodels.inference.constants import constant_places
from hybridmodels.inference.derived import DerivedValues, declared_names
from hybridmodels.inference.forecast import ForecastEndpoints
from hybridmodels.reporting.progress import progress_bar
from hybridmodels.solvers import SolveError
from hybridmodels.uncertainty.bands import Band, BandKind
from hybridmodels.uncertainty.bootstrap import Bootstrap, percentiles, widening
from hybridmodels.uncertainty.covariance import Covariance
from hybridmodels.uncertainty.freedom import LEAST_DOF
from hybridmodels.uncertainty.interval_warnings import proposal
from hybridmodels.uncertainty.intervals import intervals
from hybridmodels.uncertainty.new_runs import factor_for
from hybridmodels.uncertainty.profiles import Profile, profiles
from hybridmodels.uncertainty.value_profiles import Function, of_derived, value_profiles

from .forecasting import NO_EFFECTS, check_band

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
    covariance: Covariance,
    derived: DerivedValues,
    names: str | Iterable[str] | None,
    progress: bool | None,
) -> dict[str, Profile]:
    """The profile likelihoods of the constants and derived values in `names`; or of all useful."""
    problem, estimates = covariance.problem, intervals(covariance, derived.at_fit)
    places = {
        label: i
        for label, i in constant_places(problem).items()
        if problem.searched.free[i] and i not in problem.unknowns.noise_sds
    }
    values = [
        n for n, each in derived.at_fit.items() if np.isfinite([each.value, *each.gradient]).all()
    ]
    labels = [label for label in (*places, *values) if estimates.dof[label] >= LEAST_DOF]
    if names is not None:
        declared = declared_names(problem, derived.at_fit)
        labels = _named(declared, labels, [names] if isinstance(names, str) else list(names))
    else:
        if len(labels) > _MOST_PROFILES:
            shared = {n for n, i in places.items() if i < problem.unknowns.shared_size}
            shared |= {n for n, each in derived.at_fit.items() if each.experiment is None}
            labels = [label for label in labels if label in shared]
        # The profile of a constant that a network can stand in for shows only the penalty.
        labels = [label for label in labels if label not in estimates.confounded]
    with progress_bar(progress) as tell:
        found = profiles(covariance, {n: places[n] for n in labels if n in places}, tell)
    return found | of_derived(covariance, derived, [n for n in labels if n not in places])


def _named(declared: Mapping[str, str], labels: list[str], names: list[str]) -> list[str]:
    """Those of the `labels` that are named, as such (`k[run1]`) or as in the model (`k`)."""
    known = {*labels, *(declared[label] for label in labels)}
    if wrong := [name for name in names if name not in known]:
        raise ValueError(
            f"{wrong[0]!r} has no profile. {did_you_mean(wrong[0], known)}"
            f"Choose from {', '.join(labels[:_MOST_LISTED])}."
        )
    return [label for label in labels if label in names or declared[label] in names]


def band_kind(
    covariance: Covariance,
    level: float,
    interval: str,
    method: Bootstrap | Literal["profile", "curvature"],
) -> BandKind:
    """The user's choice of band, checked."""
    kind = BandKind(level, check_band(level, interval), method)
    if interval != "curve" and covariance.sandwich and not covariance.variances:
        raise ValueError(
            "The runs differ, but the model does not say how, so a new one cannot be bounded. "
            f"{proposal(covariance.problem, covariance.sandwich.suspect)}"
        )
    if interval == "run" and not covariance.variances:
        raise ValueError(NO_EFFECTS)
    return kind


def interval_of(
    covariance: Covariance,
    endpoints: ForecastEndpoints,
    index: int,
    level: float,
    resampled: Bootstrap | None,
) -> Band:
    """That of a number in the experiment `index`: from any resamples, and else by its profile.

    A learned rate gets a linear interval, as its bands do. An open end is infinite.
    """
    forecast = endpoints.forecast
    experiment = int(forecast.fitted[index])
    if forecast.effects == "all":
        return _of_one_run(covariance, endpoints, index, level)

    def function(x: np.ndarray) -> np.ndarray:
        return endpoints(x, [index])[0, 0]

    at_fit, own = function(covariance.point.x), np.array([experiment])
    if not np.isfinite(at_fit).all():
        return Band(at_fit[0], *np.full(2, np.nan))
    rows = covariance.factor.rows(at_fit[None, 1:], own)
    errors = covariance.errors(rows, own)
    reach = np.where(covariance.factor.is_open(rows, own), np.inf, errors.reach(level))[0]
    ends = at_fit[0] + np.array([-reach, reach])

    def at(x: np.ndarray) -> np.ndarray | None:
        with suppress(SolveError):
            return function(x)

    if resampled is not None:
        drawn = np.array(
            [np.nan if own is None else own[0] for own in map(at, resampled.refits(covariance))]
        )
        if np.isfinite(drawn).all():
            found = percentiles(
                drawn, level, widening(covariance, resampled.by, errors.dof[0], level)
            )
            return Band(at_fit[0], *found)
    if errors.known[0] and not covariance.problem.has_latent:
        [(profile, _)] = value_profiles(covariance, [Function(at, experiment)], level)
        ends = [limit if x is None else x for x, limit in zip(profile.ci95, (-np.inf, np.inf))]
    return Band(at_fit[0], *np.array(ends))


def _of_one_run(
    covariance: Covariance, endpoints: ForecastEndpoints, index: int, level: float
) -> Band:
    """Under its own random effects, to first order."""
    forecast, own = endpoints.forecast, np.array([index])
    [[found]] = endpoints.with_sensitivities(forecast.x, [index])
    if not np.isfinite(found).all():
        return Band(found[0], *np.full(2, np.nan))
    rows = factor_for(covariance, forecast).rows(found[None, 1:] * forecast.moves, own)
    [reach] = covariance.errors(rows, forecast.fitted[own]).reach(level)
    return Band(*(found[0] + np.array([0, -reach, reach])))
