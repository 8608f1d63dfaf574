"""What to report of random effects: their deviations, correlations, shrinkage and values.

With g groups, the estimate v of a variance is taken to be that of a balanced study: v + c has a
scaled chi-square distribution with the g - p degrees of freedom that the constants leave, where c
is what noise adds to the scatter of the groups. Its standard error gives c. So the interval also
holds where v is 0.
"""

from typing import Any, NamedTuple

import numpy as np

from hybridmodels.inference.population import Population

from .covariance import Covariance, t_quantile
from .mixed_covariance import Variances

_MOST_CORRELATION = 1 - 1e-9  # Fisher's z is infinite at 1


class RandomEffectEstimate(NamedTuple):
    sd: float
    """Of the effects on their `scale`, by maximum likelihood."""
    se: float | None
    ci95: tuple[float | None, float | None]
    shrinkage: float | None
    """1 - (sd of the fitted effects) / sd. Near 1, the data say little of single runs."""
    values: dict[str, float]
    """The constant in each experiment."""
    effects: dict[str, float]
    """By experiment, or by the label of each group."""
    per: str
    scale: str

    def to_dict(self) -> dict[str, Any]:
        return self._asdict() | {"ci95": list(self.ci95)}


class Correlation(NamedTuple):
    value: float | None
    """None if one of the two does not vary."""
    ci95: tuple[float | None, float | None] = (None, None)


def random_effects(
    population: Population, x: np.ndarray, names: tuple[str, ...], covariance: Covariance | None
) -> dict[str, RandomEffectEstimate]:
    """By the name of each term. `names` are those of the experiments."""
    root, ties, found = population.root(x), population.ties, {}
    for i, (term, fitted) in enumerate(zip(population.terms, population.fitted(x))):
        j = population.random[population.blocks.adds_to[i].argmax()]
        sd, effects = float(np.linalg.norm(root[i])), np.array(fitted.values)
        values, se, ends = x[ties.local_at[:, j]], None, (None, None)
        if term.name != term.constant:  # one of several, which shows what its groups alone do
            values = ties.scales[j].shifted(x[ties.typical_at[:, j]], effects[term.group])
        if ties.scales[j].is_at_an_end(x[ties.typical_at[:, j]]).all():
            sd, ends = 0.0, (0.0, None)  # no effect can move it from there, so any sd would do
        elif covariance is not None and covariance.variances is not None:
            measured = np.unique(term.group[covariance.problem.observations.experiment])
            se, ends = _interval(covariance.variances, i, len(measured), sd)
            effects = effects[measured]
        has_spread = sd > 0 and len(effects) > 1
        found[term.name] = RandomEffectEstimate(
            sd=sd,
            se=se,
            ci95=ends,
            shrinkage=float(np.clip(1 - effects.std(ddof=1) / sd, 0, 1)) if has_spread else None,
            values=dict(zip(names, values.tolist())),
            effects=dict(zip(fitted.labels, fitted.values)),
            per=term.effect.per,
            scale=ties.scales[j].name,
        )
    return found


def _interval(
    variances: Variances, i: int, groups: int, sd: float
) -> tuple[float | None, tuple[float, float]]:
    """The standard error and 95% interval of the sd of term `i`."""
    from scipy.special import chdtri

    variance, error = variances.matrix[i, i], np.sqrt(variances.covariance[i, i])
    dof = max(groups * (1 - variances.taken[i]), 1.0)
    whole = max(error * np.sqrt(dof / 2), variance)
    ends = whole * dof / chdtri(dof, [0.025, 0.975]) - (whole - variance)
    lower, upper = np.sqrt(np.maximum(ends, 0)).tolist()
    return float(error / 2 / np.sqrt(variance)) if sd and variance else None, (
        min(lower, sd),
        upper,
    )


def correlations(
    population: Population, x: np.ndarray, covariance: Covariance | None
) -> dict[tuple[str, str], Correlation]:
    """Of each pair of correlated terms, with an interval on the scale of Fisher's z."""
    root, count, found = population.root(x), len(population.terms), {}
    matrix, variances = root @ root.T, covariance and covariance.variances
    for k, (i, j) in enumerate(population.pairs.T.tolist()):
        pair, size = (
            (population.terms[j].name, population.terms[i].name),
            matrix[i, i] * matrix[j, j],
        )
        if not size > 0:
            found[pair] = Correlation(None)
            continue
        value = float(np.clip(matrix[i, j] / np.sqrt(size), -1, 1))
        found[pair] = Correlation(value)
        if variances:
            found[pair] = Correlation(value, _correlation_ends(variances, [i, j, count + k], value))
    return found


def _correlation_ends(
    variances: Variances, entries: list[int], value: float
) -> tuple[float, float]:
    """`entries` are those of the two variances and the covariance."""
    first, second, both = variances.matrix[*variances.entries[:, entries]]
    if not first * second > 0:
        return -1.0, 1.0
    r = np.clip(both / np.sqrt(first * second), -_MOST_CORRELATION, _MOST_CORRELATION)
    gradient = np.array([-r / first / 2, -r / second / 2, (first * second) ** -0.5])
    own = variances.covariance[np.ix_(entries, entries)]
    dof = 2 * min(first**2 / own[0, 0], second**2 / own[1, 1])
    reach = t_quantile(max(dof, 2)) * np.sqrt(max(gradient @ own @ gradient, 0)) / (1 - r**2)
    lower, upper = np.tanh(np.arctanh(r) + np.array([-reach, reach])).tolist()
    return min(lower, value), max(upper, value)


def correlation_tables(
    population: Population, x: np.ndarray, covariance: Covariance | None
) -> dict[str, dict[str, dict[str, Any]]]:
    """The `correlations` and their intervals as symmetric tables, under the keys of the JSON."""
    values, ends = {}, {}
    for pair, (value, ci95) in correlations(population, x, covariance).items():
        for first, second in (pair, pair[::-1]):
            values.setdefault(first, {first: 1.0})[second] = value
            ends.setdefault(first, {})[second] = list(ci95)
    return {"random_correlations": values, "random_correlations_ci95": ends}
