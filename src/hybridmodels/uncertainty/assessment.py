"""All that is said about uncertainty with every fit."""

from typing import Any, NamedTuple

import numpy as np

from hybridmodels.fitting import findings

from .combinations import Combination, combinations
from .covariance import Covariance, of_noise
from .intervals import Estimate, intervals

_MOST_CORRELATED = 50  # beyond this many constants, those of single experiments are left out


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

    def to_dict(self) -> dict[str, Any]:
        return {
            "parameters": {name: e.to_dict() for name, e in self.parameters.items()},
            "derived": {name: e.to_dict() for name, e in self.derived.items()},
            "combinations": [
                c._asdict() | {"constants": list(c.constants)} for c in self.combinations
            ],
            "correlations": self.correlations,
            "degrees_of_freedom": self.degrees_of_freedom,
            "aic": self.aic,
            "bic": self.bic,
        }


def unknown(parameters: dict[str, float], derived: dict[str, float], why: str) -> Uncertainty:
    values = ({name: Estimate(v) for name, v in part.items()} for part in (parameters, derived))
    return Uncertainty(next(values), next(values), [why] if parameters else [])


def assess(covariance: Covariance) -> Uncertainty:
    problem, point = covariance.problem, covariance.point
    parameters, derived, absorbed = intervals(covariance)
    places = findings.constants(problem)
    loose = {
        n: i for n, i in places.items() if parameters[n].identifiable is False and n not in absorbed
    }
    fixed = tuple(combinations(covariance, loose))
    warnings = _about_loose(list(loose), fixed, absorbed)
    if covariance.dof < 0.5:
        warnings.append(
            "There are no more measurements than fitted numbers, so the noise is unknown and "
            "there are no standard errors. Measure more, or state the noise, as in normal(0.1)."
        )
    count = covariance.used + int(of_noise(problem, point).sum())
    return Uncertainty(
        parameters, derived, warnings, fixed,
        _correlations(covariance, {n: i for n, i in places.items() if parameters[n].se}),
        None if covariance.dof == np.inf else float(covariance.dof),
        float(2 * count - 2 * point.log_likelihood),
        float(np.log(len(problem.cells.observed)) * count - 2 * point.log_likelihood),
    )  # fmt: skip


def _correlations(covariance: Covariance, places: dict[str, int]) -> dict[str, dict[str, float]]:
    root = covariance.root
    if len(places) > _MOST_CORRELATED:
        places = {name: i for name, i in places.items() if i < len(root.shared)}
    if not places:
        return {}
    rows = root.side_by_side(*root.of_unknowns(np.array(list(places.values()))))
    rows /= np.linalg.norm(rows, axis=1, keepdims=True)
    matrix = np.clip(rows @ rows.T, -1, 1).tolist()
    return {name: dict(zip(places, row)) for name, row in zip(places, matrix)}


def named(names: Any) -> str:
    """`a, b and c`, cut short if there are many."""
    names = list(names)
    names = names if len(names) <= 8 else [*names[:7], f"{len(names) - 7} more"]
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def _about_loose(
    loose: list[str], fixed: tuple[Combination, ...], absorbed: list[str]
) -> list[str]:
    def subject(names: Any) -> str:
        return f"{named(names)} {'is' if len(names) == 1 else 'are'} not identifiable"

    found = [
        f"{subject(c.constants)} alone: the data fix only {c.expression} = {c.value:.6g} "
        f"± {c.se:.2g}{'' if c.exact else ', near the fitted values'}. Give one of them a value, "
        "or measure something that tells them apart."
        for c in fixed[:4]
    ]
    if rest := [name for name in loose if all(name not in c.constants for c in fixed[:4])]:
        found.append(
            f"{subject(rest)}: very different values fit these data as well. Give a value from "
            "elsewhere, or measure under other conditions."
        )
    if absorbed:
        found.append(
            f"{subject(absorbed)}: a learned function can take over the effect. Give a value from "
            "elsewhere, or give that function fewer inputs."
        )
    return found
