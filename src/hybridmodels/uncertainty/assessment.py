"""All that is said about uncertainty with every fit."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from hybridmodels.inference.constants import constant_places
from hybridmodels.inference.derived import DerivedValues
from hybridmodels.optimizers.levenberg_marquardt import CONVERGED

from . import interval_warnings
from .bootstrap import Bootstrap
from .combinations import Combination, combinations
from .covariance import Covariance, t_quantile
from .information import noise_parameters
from .intervals import Estimate, WaldIntervals, intervals
from .noise_sds import noise_bias, noise_sds
from .profiles import Profile, profiles, work
from .value_profiles import of_derived

_MOST_CORRELATED = 50  # beyond this many constants, those of single experiments are left out
_WIDE = 0.45  # an interval that reaches this share of the value to each side is checked
_WORK = 500_000  # what one evaluation for each such check may cost, as `profiles.work` counts it
_EVALUATIONS = 100  # times that in all; a profile that needs more than its share is dropped
_DIFFERENT = 1.4  # a profile replaces a Wald interval if a side differs by more than this factor
_NARROW, _NOT_ALIKE = 0.03, 1.02  # as `_WIDE` and `_DIFFERENT`, for derived values
_MOST_VALUES, _WORK_FOR_VALUES = 24, 2_000_000  # and as `_WORK`


class Uncertainty(NamedTuple):
    parameters: dict[str, Estimate]
    derived: dict[str, Estimate]
    warnings: list[str]
    combinations: tuple[Combination, ...] = ()
    """What the data fix of the constants that are not identifiable."""
    correlations: dict[str, dict[str, float]] | None = None
    degrees_of_freedom: float | None = None
    """None if the noise is given, so that nothing is rescaled."""
    aic: float | None = None
    bic: float | None = None
    degrees_of_freedom_by_quantity: Mapping[str, float] = {}
    """Of each quantity whose noise is estimated."""
    runs_differ: str | None = None
    """If they do, and the model does not let them: the constant that explains most of it."""

    def to_dict(self) -> dict[str, Any]:
        return {
            "parameters": {name: e.to_dict() for name, e in self.parameters.items()},
            "derived": {name: e.to_dict() for name, e in self.derived.items()},
            "combinations": [
                c._asdict() | {"constants": list(c.constants)} for c in self.combinations
            ],
            "correlations": self.correlations,
            "degrees_of_freedom": self.degrees_of_freedom,
            "degrees_of_freedom_by_quantity": dict(self.degrees_of_freedom_by_quantity),
            "runs_differ": self.runs_differ,
            "aic": self.aic,
            "bic": self.bic,
        }


def without_errors(
    parameters: dict[str, float], derived: dict[str, float], why: str
) -> Uncertainty:
    """The bare values, with a warning, for a fit that has no covariance."""
    return Uncertainty(
        {name: Estimate(value) for name, value in parameters.items()},
        {name: Estimate(value) for name, value in derived.items()},
        [why] if parameters else [],
    )


def assess(
    covariance: Covariance,
    status: str,
    optima: Sequence[tuple[float, np.ndarray]],
    profiled: Mapping[str, Profile],
    resampled: Bootstrap | None,
    values: DerivedValues,
) -> Uncertainty:
    """The intervals, correlations, information criteria and warnings of a fit.

    An interval comes from a profile if there is one, else from resamples, and else is Wald's.
    `status` is how the search ended, and `optima` has each start's loss and unknowns, best first.
    """
    wald, places = intervals(covariance, values.at_fit), constant_places(covariance.problem)
    checked = {}
    if status == CONVERGED:
        unprofiled = {n: each for n, each in wald.parameters.items() if n not in profiled}
        profiled = {**_automatic_profiles(covariance, unprofiled, wald.dof), **profiled}
        known = {*profiled, *(resampled.estimates if resampled else ())}
        checked = _of_doubtful_values(covariance, values, wald, known)
        profiled |= {n: x for n, x in checked.items() if _disagree(wald.derived[n], x, _NOT_ALIKE)}
    parameters, derived = _best_estimates(covariance, wald, profiled, resampled, values)
    unidentifiable = {
        name: i
        for name, i in places.items()
        if parameters[name].identifiable is False and name not in wald.confounded
    }
    determined = tuple(combinations(covariance, unidentifiable))
    warnings = [
        *interval_warnings.about_runs(covariance),
        *interval_warnings.about_resamples(covariance, resampled),
        *interval_warnings.about_profiles(profiled),
        *interval_warnings.about_identifiability(
            {name: parameters[name] for name in unidentifiable}, determined, wald.confounded
        ),
        *interval_warnings.about_rivals(covariance, parameters, optima),
        *interval_warnings.about_unknown_noise(covariance, wald.dof),
        *interval_warnings.about_derived(
            values, derived, [n for n, x in checked.items() if not x.failed]
        ),
    ]
    with_errors = {name: i for name, i in places.items() if parameters[name].se}
    aic, bic = _information_criteria(covariance)
    return Uncertainty(
        parameters=parameters,
        derived=derived,
        warnings=warnings,
        combinations=determined,
        correlations=_correlations(covariance, with_errors),
        degrees_of_freedom=None if covariance.dof == np.inf else float(covariance.dof),
        aic=aic,
        bic=bic,
        degrees_of_freedom_by_quantity=covariance.dof_by_quantity,
        runs_differ=covariance.sandwich and covariance.sandwich.suspect.name,
    )


def _best_estimates(
    covariance: Covariance,
    wald: WaldIntervals,
    profiled: Mapping[str, Profile],
    resampled: Bootstrap | None,
    values: DerivedValues,
) -> tuple[dict[str, Estimate], dict[str, Estimate]]:
    """The estimates of constants and of derived values: by profile, else bootstrap, else Wald's."""
    parameters, derived = dict(wald.parameters), dict(wald.derived)
    if resampled is not None:
        for part in (parameters, derived):
            part |= {n: resampled.estimates.get(n, e) for n, e in part.items() if e.identifiable}
    parameters |= {n: _profiled(e, profiled[n]) for n, e in parameters.items() if n in profiled}
    declared = covariance.problem.unknowns.declared
    unbounded = {declared[n] for n, e in parameters.items() if n in profiled and not e.identifiable}
    if unbounded and resampled is None:
        derived = intervals(covariance, values.at_fit, unbounded).derived
    derived |= {n: _profiled(wald.derived[n], profiled[n]) for n in derived if n in profiled}
    return parameters, derived


def _profiled(estimate: Estimate, profile: Profile) -> Estimate:
    estimate = estimate._replace(ci95=profile.ci95, method="profile")
    is_open = None in profile.ci95 and not profile.failed
    return estimate._replace(se=None, identifiable=False) if is_open else estimate


def _information_criteria(covariance: Covariance) -> tuple[float, float]:
    """AIC = 2 k - 2 log L and BIC = k log n - 2 log L, for k effective parameters and n values."""
    problem, point = covariance.problem, covariance.point
    exact = problem.observations.exact
    n = len(point.mean) - (0 if exact is None else exact.sum())
    k = covariance.freedom.model + int(noise_parameters(problem, point).sum())
    deviance = -2 * point.log_likelihood
    return float(2 * k + deviance), float(np.log(max(n, 1)) * k + deviance)


def _automatic_profiles(
    covariance: Covariance, parameters: Mapping[str, Estimate], dof: Mapping[str, float]
) -> dict[str, Profile]:
    """Profile the wide Wald intervals where that is cheap, and keep the profiles that disagree.

    `parameters` has the Wald estimates, and `dof` their degrees of freedom. The profile of a noise
    parameter is kept whenever it has both ends, with the upper one raised for bias.
    """
    problem, places = covariance.problem, constant_places(covariance.problem)
    sds, wide = noise_sds(covariance), {}
    quantiles = dict(zip(dof, t_quantile(list(dof.values())).tolist()))
    for name, estimate in parameters.items():
        is_wide = estimate.se and quantiles[name] * estimate.se > _WIDE * estimate.value
        if is_wide and problem.space.log[places[name]] and places[name] not in sds:
            wide[name] = places[name]
    cost = work(problem, covariance.point.prediction) * len(wide)
    if not wide or cost > _WORK or problem.has_latent:
        return {}

    found = profiles(covariance, wide, budget=_EVALUATIONS * _WORK / len(wide))
    kept = {name: each for name, each in found.items() if _disagree(parameters[name], each)}
    is_noise = noise_parameters(problem, covariance.point)
    for name, profile in found.items():
        lower, upper = profile.ci95
        if is_noise[wide[name]] and lower is not None and upper is not None:
            upper *= noise_bias(covariance)  # the fit underestimates each part of the noise
            upper = min(upper, float(problem.space.upper[wide[name]]))
            kept[name] = profile._replace(ci95=(lower, upper))
    return kept


def _of_doubtful_values(
    covariance: Covariance, values: DerivedValues, wald: WaldIntervals, known: Collection[str]
) -> dict[str, Profile]:
    """The profiles of derived values, but for the `known`. These are checked far more readily.

    People decide by them, and a value such as a shelf life is often extrapolated.
    """
    problem, reach = covariance.problem, {}
    for label, each in wald.derived.items():
        if each.se and each.value and label not in known:
            reach[label] = float(t_quantile(wald.dof[label])) * each.se / abs(each.value)
    cost = work(problem, covariance.point.prediction)
    room = 0 if problem.has_latent else min(_MOST_VALUES, _WORK_FOR_VALUES // cost)
    doubtful = [n for n in sorted(reach, key=reach.__getitem__, reverse=True) if reach[n] > _NARROW]
    return of_derived(covariance, values, doubtful[:room], _EVALUATIONS * 10 * cost)


def _disagree(wald: Estimate, profile: Profile, factor: float = _DIFFERENT) -> bool:
    """Whether a profile interval is open, or differs clearly from Wald's on either side."""
    if None in profile.ci95:
        return not profile.failed
    wald_reach = np.abs(np.array(wald.ci95) - wald.value)
    profile_reach = np.abs(np.array(profile.ci95) - wald.value)
    return bool(
        ((wald_reach > factor * profile_reach) | (profile_reach > factor * wald_reach)).any()
    )


def _correlations(covariance: Covariance, places: dict[str, int]) -> dict[str, dict[str, float]]:
    """The correlation matrix of the constants at `places`, by their labels."""
    factor = covariance.factor
    if len(places) > _MOST_CORRELATED:
        places = {name: i for name, i in places.items() if i < len(factor.shared)}
    if not places:
        return {}
    rows = factor.side_by_side(*factor.of_unknowns(np.array(list(places.values()))))
    rows /= np.linalg.norm(rows, axis=1, keepdims=True)
    matrix = np.clip(rows @ rows.T, -1, 1).tolist()
    return {name: dict(zip(places, row)) for name, row in zip(places, matrix)}
