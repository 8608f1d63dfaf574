"""Warnings about intervals: what is not identifiable, and where they cannot be trusted."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np

from hybridmodels.equations.declarations import CORRECTION, EXPERIMENT
from hybridmodels.inference.constants import constant_places
from hybridmodels.inference.derived import DerivedValues
from hybridmodels.inference.population import FEWEST_GROUPS
from hybridmodels.inference.problem import Problem
from hybridmodels.optimizers.multistart import SAME

from .bootstrap import Bootstrap, measured_runs
from .cautions import named
from .combinations import Combination
from .covariance import Covariance
from .freedom import LEAST_DOF
from .intervals import Estimate
from .profiles import Profile, threshold
from .run_differences import Suspect

_MOST_OF_A_KIND = 4  # warnings; further constants are named together
_CLEARLY_BETTER = 10 * SAME  # a fall of a profile that no rough refit would explain
# A rival optimum lies so many standard errors away, and further than the other starts can have
# been from their optima, in the units of a step.
_RIVAL_ERRORS, _RIVAL_STEPS = 3, 0.05
_FEW_RESAMPLES, _FEW_EXPERIMENTS = 100, 8
_UNSURE = 0.25  # of a derived value: a larger error is seldom symmetric


def about_unknown_noise(covariance: Covariance, dof: Mapping[str, float]) -> list[str]:
    """A warning if a quantity has no degrees of freedom left to estimate its noise from.

    `dof` has the degrees of freedom of each constant and derived value.
    """
    unknown = [name for name, own in covariance.dof_by_quantity.items() if own < LEAST_DOF]
    if not unknown:
        return []
    errors = "there are no standard errors"
    if covariance.dof >= LEAST_DOF:
        affected = [name for name, own in dof.items() if own < LEAST_DOF]
        errors += f" for {named(affected)}" if affected else " for what follows from it"
    uncounted = ""
    if not covariance.problem.observations.readings.all():
        uncounted = " Values that are exact or below a limit do not count."
    return [
        f"There are no more measurements of {named(unknown)} than fitted numbers, so the noise is "
        f"unknown, {errors}, and the log-likelihood and AIC say nothing.{uncounted} Measure more, "
        "or state the noise, as in normal(0.1)."
    ]


def about_runs(covariance: Covariance) -> list[str]:
    """A warning if the runs differ, although the model does not let them."""
    if covariance.sandwich is None:
        return []
    return [
        "The residuals move together within runs: the runs differ by more than the model explains. "
        "Intervals and bands are widened for that, but the log-likelihood and AIC are not. "
        + proposal(covariance.problem, covariance.sandwich.suspect)
    ]


def proposal(problem: Problem, suspect: Suspect) -> str:
    """What to add to the model, and how much that would explain."""
    name, per = suspect.name.removesuffix(CORRECTION), suspect.per
    is_constant, is_random = (
        suspect.name in problem.unknowns.places,
        suspect.group.max() + 1 >= FEWEST_GROUPS,
    )
    level = "" if per == EXPERIMENT else f" per {per}"
    line = f"{'random' if is_random else 'fit'} {name if is_constant else 'a'}{level}"
    if not problem.model.equations:
        argument = f"{'random' if is_random else 'per'}={per!r}" if level else "random=True"
        change = f"Giving {name if is_constant else f'a factor on {name}'} {argument}"
    elif is_constant:
        change = f"The line '{line}'"
    else:
        change = f"Using a * {name}, with " + "'fit a = 1' and " * bool(is_random) + f"'{line}',"
    if suspect.share is None:
        return f"{change} is wanted too: runs with one {per} have like effects on {name}."
    found = (
        f"{change} would explain the most: differences in {name} are {suspect.share:.0%} of the "
        "squared residuals."
    )
    if suspect.follows:
        found += f" But they go with {suspect.follows}, so first check the mechanism."
    return found


def about_identifiability(
    unidentifiable: Mapping[str, Estimate], fixed: Sequence[Combination], confounded: list[str]
) -> list[str]:
    """Warnings on constants that are not identifiable, with the most that is known of each.

    That is a combination that the data have `fixed`, or one end of an interval, or nothing. The
    `confounded` constants are those whose effect a learned function can take over.
    """

    def subject(names: Collection[str]) -> str:
        return f"{named(names)} {'is' if len(names) == 1 else 'are'} not identifiable"

    fixed = fixed[:_MOST_OF_A_KIND]
    found = [
        f"{subject(c.constants)} alone: the data fix only {c.expression} = {c.value:.6g} "
        f"± {c.se:.2g}{'' if c.exact else ', near the fitted values'}. Give one of them a value, "
        "or measure something that tells them apart."
        for c in fixed
    ]
    rest = [name for name in unidentifiable if all(name not in c.constants for c in fixed)]
    one_sided = [name for name in rest if unidentifiable[name].ci95.count(None) == 1]
    for name in one_sided[:_MOST_OF_A_KIND]:
        lower, upper = unidentifiable[name].ci95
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
            f"{subject(confounded)}: a learned function can take over the effect. Give a value "
            "from elsewhere, or give that function fewer inputs."
        )
    return found


def about_rivals(
    covariance: Covariance,
    parameters: Mapping[str, Estimate],
    optima: Sequence[tuple[float, np.ndarray]],
) -> list[str]:
    """A warning if another of the `optima`, best first, fits as well outside the intervals."""
    problem, freedom = covariance.problem, covariance.freedom
    if len(optima) < 2 or problem.has_latent:
        return []
    (least_loss, best), places = optima[0], constant_places(problem)
    inflation = 1 + freedom.model / max(freedom.total, LEAST_DOF)
    limit = least_loss + threshold(freedom.total, inflation) / 2
    resolution = _RIVAL_STEPS * problem.space.unit(best)

    def is_apart(estimate: Estimate, i: int, value: float) -> bool:
        """Whether `value`, of unknown `i` at another optimum, lies clearly outside the interval."""
        if not estimate.se or i in problem.unknowns.noise_sds:
            return False
        lower, upper = estimate.ci95
        is_far = abs(value - estimate.value) > max(_RIVAL_ERRORS * estimate.se, resolution[i])
        return is_far and not (lower or -np.inf) <= value <= (upper or np.inf)

    for loss, x in optima[1:]:
        if loss > limit:
            break
        apart = [f"{n} = {x[i]:.4g}" for n, i in places.items() if is_apart(parameters[n], i, x[i])]
        if apart:
            return [
                f"Another optimum fits about as well, with {named(apart)}. The intervals describe "
                "only the one shown. Narrow the ranges to the one that is physically right."
            ]
    return []


def about_profiles(profiled: Mapping[str, Profile]) -> list[str]:
    """Warnings for profiles that could not be followed, or that found a better fit."""
    found = []
    if failed := [name for name, profile in profiled.items() if profile.failed]:
        found.append(
            f"The profile of {named(failed)} could not be followed to its end, which is left open. "
            "The model may have no solution further out."
        )
    for name, profile in profiled.items():
        if profile.rise.min() < -_CLEARLY_BETTER:
            value = profile.values[profile.rise.argmin()]
            return [*found, f"A profile found a better fit near {name} = {value:.6g}. Start there."]
    return found


def about_resamples(covariance: Covariance, resampled: Bootstrap | None) -> list[str]:
    """Warnings for a bootstrap with failed refits, few resamples or few experiments."""
    if resampled is None:
        return []
    found, count = [], measured_runs(covariance)
    if resampled.failed:
        found.append(
            f"{resampled.failed} resamples could not be fitted and were left out, so the "
            "bootstrap's intervals may be too narrow."
        )
    if resampled.resamples < _FEW_RESAMPLES:
        found.append(
            f"Intervals from under {_FEW_RESAMPLES} resamples are rough, and tend to be too narrow."
        )
    if resampled.by == "residuals" and covariance.sandwich:
        found.append("Resampled residuals hide how the runs differ. Resample experiments instead.")
    if resampled.by == "experiments" and count < _FEW_EXPERIMENTS:
        what = "experiments" if count == len(covariance.problem.data) else "groups of experiments"
        found.append(f"Intervals from resampling only {count} {what} are rough.")
    return found


def about_derived(
    values: DerivedValues, estimates: Mapping[str, Estimate], checked: Collection[str]
) -> list[str]:
    """Warnings for derived values that do not exist, and for wide ones that were not profiled."""
    found, known = list(values.faults), values.at_fit
    if never := [label for label, each in known.items() if each.value == np.inf]:
        found.append(
            f"There is no time for {named(never)}: the condition is never met, in the run or far "
            "beyond it. With doses that never end, the search stops at 256 times the run's length."
        )
    undefined = [label for label, each in known.items() if np.isnan(each.value)]
    if undefined and not values.faults:
        found.append(
            f"{named(undefined)} has no value. Look for a division by zero, a time that is "
            "never reached, or an area or peak up to inf that does not settle."
        )
    rough = [
        label
        for label, each in estimates.items()
        if each.method == "curvature" and each.se and each.se > _UNSURE * abs(each.value) > 0
    ]
    if rough := [label for label in rough if label not in checked]:
        found.append(
            f"The interval of {named(rough)} is wide, and is only a linear estimate. Ask for its "
            "profile (--profile)."
        )
    return found
