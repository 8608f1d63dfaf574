"""All that is said about uncertainty with every fit."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from hybridmodels.inference.constants import constant_places
from hybridmodels.optimizers.levenberg_marquardt import CONVERGED
from hybridmodels.optimizers.multistart import SAME

from .bootstrap import Bootstrap
from .combinations import Combination, combinations
from .covariance import Covariance, t_quantile
from .freedom import LEAST_DOF
from .information import noise_parameters
from .intervals import Estimate, intervals
from .noise_sds import noise_bias, noise_sds
from .profiles import Profile, profiles, threshold, work

_MOST_CORRELATED = 50  # beyond this many constants, those of single experiments are left out
_WIDE = 0.45  # an interval that reaches this share of the value to each side is checked
_WORK = 500_000  # what one evaluation for each such check may cost, as `profiles.work` counts it
_EVALUATIONS = 100  # times that in all; a profile that needs more than its share is dropped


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
            "aic": self.aic,
            "bic": self.bic,
        }


def unknown(parameters: dict[str, float], derived: dict[str, float], why: str) -> Uncertainty:
    values = ({name: Estimate(v) for name, v in part.items()} for part in (parameters, derived))
    return Uncertainty(next(values), next(values), [why] if parameters else [])


def assess(
    covariance: Covariance,
    status: str,
    optima: Sequence[tuple[float, np.ndarray]],
    profiled: Mapping[str, Profile],
    resampled: Bootstrap | None,
) -> Uncertainty:
    """An interval comes from a profile if there is one, else from resamples, else the curvature."""
    problem, point = covariance.problem, covariance.point
    parameters, derived, confounded, dof = intervals(covariance)
    places, warnings = constant_places(problem), []
    if status == CONVERGED:
        unasked = {n: e for n, e in parameters.items() if n not in profiled}
        profiled = {**_doubts(covariance, unasked, dof), **profiled}
    if resampled is not None:
        for part in (parameters, derived):
            part |= {n: resampled.estimates.get(n, e) for n, e in part.items() if e.identifiable}
        warnings += _about_resamples(covariance, resampled)
    for name, profile in profiled.items():
        parameters[name] = parameters[name]._replace(ci95=profile.ci95, method="profile")
        if None in profile.ci95 and not profile.failed:
            parameters[name] = parameters[name]._replace(se=None, identifiable=False)
    declared = problem.unknowns.declared
    if vague := {declared[n] for n in profiled if parameters[n].identifiable is False}:
        derived = intervals(covariance, vague).derived if resampled is None else derived
    warnings += _about_profiles(profiled)

    loose = {
        n: i
        for n, i in places.items()
        if parameters[n].identifiable is False and n not in confounded
    }
    fixed = tuple(combinations(covariance, loose))
    warnings += _about_loose({name: parameters[name] for name in loose}, fixed, confounded)
    warnings += _about_rivals(covariance, parameters, optima)
    warnings += _about_unknown_noise(covariance, [n for n in dof if dof[n] < LEAST_DOF])
    exact = problem.observations.exact
    values = len(problem.observations.observed) - (0 if exact is None else exact.sum())
    count = covariance.freedom.used + int(noise_parameters(problem, point).sum())
    return Uncertainty(
        parameters, derived, warnings, fixed,
        _correlations(covariance, {n: i for n, i in places.items() if parameters[n].se}),
        None if covariance.dof == np.inf else float(covariance.dof),
        float(2 * count - 2 * point.log_likelihood),
        float(np.log(max(values, 1)) * count - 2 * point.log_likelihood),
        covariance.dof_by_quantity,
    )  # fmt: skip


def _doubts(
    covariance: Covariance, parameters: Mapping[str, Estimate], dof: Mapping[str, float]
) -> dict[str, Profile]:
    """Profile the wide intervals where that is cheap, and keep the profiles that disagree."""
    problem, places = covariance.problem, constant_places(covariance.problem)
    scales, noise = noise_sds(covariance), noise_parameters(problem, covariance.point)
    reach = dict(zip(dof, t_quantile(list(dof.values())).tolist()))
    wide = {
        name: i
        for name, e in parameters.items()
        if problem.space.log[i := places[name]] and i not in scales
        if e.se and reach[name] * e.se > _WIDE * e.value
    }
    prediction = covariance.point.prediction
    if not wide or work(problem, prediction) * len(wide) > _WORK or problem.has_latent:
        return {}

    def differs(estimate: Estimate, profile: Profile) -> bool:
        if None in profile.ci95:
            return not profile.failed
        old, new = (np.abs(np.array(x.ci95) - estimate.value) for x in (estimate, profile))
        return bool(((old > 1.4 * new) | (new > 1.4 * old)).any())

    found = profiles(covariance, wide, budget=_EVALUATIONS * _WORK / len(wide))
    kept = {n: p for n, p in found.items() if differs(parameters[n], p)}
    for name, (lower, upper) in ((n, p.ci95) for n, p in found.items() if noise[wide[n]]):
        if upper is not None and lower is not None:  # the fit underestimates each part of the noise
            upper = min(upper * noise_bias(covariance), float(problem.space.upper[wide[name]]))
            kept[name] = found[name]._replace(ci95=(lower, upper))
    return kept


def _correlations(covariance: Covariance, places: dict[str, int]) -> dict[str, dict[str, float]]:
    root = covariance.factor
    if len(places) > _MOST_CORRELATED:
        places = {name: i for name, i in places.items() if i < len(root.shared)}
    if not places:
        return {}
    rows = root.side_by_side(*root.of_unknowns(np.array(list(places.values()))))
    rows /= np.linalg.norm(rows, axis=1, keepdims=True)
    matrix = np.clip(rows @ rows.T, -1, 1).tolist()
    return {name: dict(zip(places, row)) for name, row in zip(places, matrix)}


def named(names: Iterable[str]) -> str:
    """`a, b and c`, cut short if there are many."""
    names = list(names)
    names = names if len(names) <= 8 else [*names[:7], f"{len(names) - 7} more"]
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def _about_unknown_noise(covariance: Covariance, without_errors: list[str]) -> list[str]:
    if not (unknown := [n for n, dof in covariance.dof_by_quantity.items() if dof < LEAST_DOF]):
        return []
    observations, errors = covariance.problem.observations, "there are no standard errors"
    if covariance.dof >= LEAST_DOF:
        errors += f" for {named(without_errors)}" if without_errors else " for what follows from it"
    uncounted = " Values that are exact or below a limit do not count." * (
        not observations.readings.all()
    )
    return [
        f"There are no more measurements of {named(unknown)} than fitted numbers, so the noise is "
        f"unknown, {errors}, and the log-likelihood and AIC say nothing.{uncounted} Measure more, "
        "or state the noise, as in normal(0.1)."
    ]


def _about_loose(
    loose: Mapping[str, Estimate], fixed: tuple[Combination, ...], confounded: list[str]
) -> list[str]:
    def subject(names: Any) -> str:
        return f"{named(names)} {'is' if len(names) == 1 else 'are'} not identifiable"

    found = [
        f"{subject(c.constants)} alone: the data fix only {c.expression} = {c.value:.6g} "
        f"± {c.se:.2g}{'' if c.exact else ', near the fitted values'}. Give one of them a value, "
        "or measure something that tells them apart."
        for c in fixed[:4]
    ]
    rest = [name for name in loose if all(name not in c.constants for c in fixed[:4])]
    for name in [name for name in rest if loose[name].ci95.count(None) == 1][:4]:
        lower, upper = loose[name].ci95
        if lower != 0:
            side = f"above {lower:.4g}" if upper is None else f"below {upper:.4g}"
            found.append(f"{subject([name])}: the data say only that it lies {side}.")
            rest.remove(name)
    if rest:
        found.append(
            f"{subject(rest)}: very different values fit these data as well. Give a value from "
            "elsewhere, or measure under other conditions."
        )
    if confounded:
        found.append(
            f"{subject(confounded)}: a learned function can take over the effect. Give a value from "
            "elsewhere, or give that function fewer inputs."
        )
    return found


def _about_rivals(
    covariance: Covariance,
    parameters: Mapping[str, Estimate],
    optima: Sequence[tuple[float, np.ndarray]],
) -> list[str]:
    """Intervals are local, and cannot see an optimum elsewhere that fits as well."""
    if len(optima) < 2 or covariance.problem.has_latent:
        return []
    places, freedom = constant_places(covariance.problem), covariance.freedom
    limit = threshold(freedom.total, 1 + freedom.used / max(freedom.total, LEAST_DOF)) / 2
    # The other starts were followed only roughly.
    blur = 0.05 * covariance.problem.space.unit(optima[0][1])
    for value, x in optima[1:]:
        if value > optima[0][0] + limit:
            break
        apart = [
            f"{name} = {x[places[name]]:.4g}"
            for name, e in parameters.items()
            if e.se and abs(x[places[name]] - e.value) > max(3 * e.se, blur[places[name]])
            if places[name] not in covariance.problem.unknowns.noise_sds
            if not (e.ci95[0] or -np.inf) <= x[places[name]] <= (e.ci95[1] or np.inf)
        ]
        if apart:
            return [
                f"Another optimum fits about as well, with {named(apart)}. The intervals describe "
                "only the one shown. Narrow the ranges to the one that is physically right."
            ]
    return []


def _about_profiles(profiled: Mapping[str, Profile]) -> list[str]:
    found = []
    if failed := [name for name, profile in profiled.items() if profile.failed]:
        found.append(
            f"The profile of {named(failed)} could not be followed to its end, which is left open. "
            "The model may have no solution further out."
        )
    for name, profile in profiled.items():
        if profile.rise.min() < -10 * SAME:
            value = profile.values[profile.rise.argmin()]
            return [*found, f"A profile found a better fit near {name} = {value:.6g}. Start there."]
    return found


def _about_resamples(covariance: Covariance, resampled: Bootstrap) -> list[str]:
    found, count = [], len(covariance.problem.data)
    if resampled.failed:
        found.append(
            f"{resampled.failed} resamples could not be fitted and were left out, so the "
            "bootstrap's intervals may be too narrow."
        )
    if resampled.to_dict()["resamples"] < 100:
        found.append("Intervals from under 100 resamples are rough, and tend to be too narrow.")
    if resampled.by == "experiments" and count < 8:
        found.append(f"Intervals from resampling only {count} experiments are rough.")
    return found
