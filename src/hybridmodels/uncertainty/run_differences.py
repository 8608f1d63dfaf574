"""Whether runs differ in a way that the model does not allow, and in which constant.

In each run, the residuals are regressed on the derivatives by one constant. An F test holds what
that explains against what it leaves. There each residual counts as its derivative's square does, so
that noise of uneven size does not pass for a difference between runs.
"""

from contextlib import suppress
from typing import NamedTuple

import numpy as np

from hybridmodels.data import DataError
from hybridmodels.data.labels import read_labels
from hybridmodels.equations.declarations import EXPERIMENT
from hybridmodels.inference.autocorrelation import whitened
from hybridmodels.inference.kinetic_rates import levels_by_rate
from hybridmodels.inference.linear_mixed import sum_by_experiment
from hybridmodels.inference.problem import Problem
from hybridmodels.inference.ties import number_groups

from .information import Information, noise_parameters

LEVEL = 1e-3
"""The chance that runs are found to differ where they do not."""

FEWEST_GROUPS = 4
"""With fewer, hardly any degrees of freedom would be left for errors."""

_ONE_READING = 0.95  # a run in which one reading has this share of the say cannot show a pattern
_RESOLVED = 1e4  # times the solver's error: smaller residuals may be no more than that


class Suspect(NamedTuple):
    """What explains most of the residuals, if each run may have its own."""

    name: str
    """A constant, or a learned rate."""
    share: float
    """Of the sum of squared residuals."""
    per: str
    """A column whose groups plainly share those differences, or else "experiment"."""
    group: np.ndarray
    """Of each experiment."""


def find_suspect(information: Information) -> Suspect | None:
    """None unless the residuals plainly move together within runs."""
    from scipy.special import fdtrc

    problem, point = information.problem, information.point
    observations, count = problem.observations, len(problem.data)
    if count < FEWEST_GROUPS:
        return None
    residuals, weights = whitened(problem, point)
    if (np.abs(residuals) <= _RESOLVED * problem.solver.rtol * np.abs(point.mean) * weights).all():
        return None
    names, columns = _candidates(information)
    is_used = observations.weight * (1.0 if observations.exact is None else ~observations.exact)
    x = point.prediction.mean[:, columns] * (weights * np.sqrt(is_used))[:, None]
    r, run = (residuals * np.sqrt(is_used))[:, None], observations.experiment
    squares, products = (sum_by_experiment(x * other, run, count) for other in (x, r))
    with np.errstate(all="ignore"):
        shares, slopes = np.nan_to_num(x**2 / squares[run]), np.nan_to_num(products / squares)
        concentration = sum_by_experiment(shares**2, run, count)
        is_tested = (squares > 0) & (concentration < _ONE_READING)
        left = sum_by_experiment(shares * (r - x * slopes[run]) ** 2, run, count)
        left = np.sum(left / (1 - concentration), axis=0, where=is_tested)
        explained, runs = np.sum(products * slopes, axis=0, where=is_tested), is_tested.sum(axis=0)
        dof = runs**2 / np.sum(concentration / (1 - concentration), axis=0, where=is_tested)
        p_values = fdtrc(runs, dof, explained / left)
    is_plain = (p_values < LEVEL / max(len(names), 1)) & (runs >= FEWEST_GROUPS)
    if not is_plain.any():
        return None
    best = int((explained * is_plain).argmax())
    scores = np.where(is_tested, products / np.sqrt(squares + 1e-300), np.nan)[:, best]
    return Suspect(names[best], float(explained[best] / np.sum(r**2)), *_grouping(problem, scores))


def _grouping(problem: Problem, scores: np.ndarray) -> tuple[str, np.ndarray]:
    """The unused column whose labels most plainly sort the runs' `scores`, by analysis of variance.

    Without one, each experiment is its own group.
    """
    from scipy.special import fdtrc

    data, is_known = problem.data, ~np.isnan(scores)
    columns, y = problem.columns.unused(problem.inputs()), scores[is_known]
    found = [(LEVEL / max(len(columns), 1), EXPERIMENT, np.arange(len(data)))]
    for column in columns:
        with suppress(DataError):  # it does not have one label in each experiment
            group = number_groups(read_labels(data, column))[2]
            own = np.unique(group[is_known], return_inverse=True)[1]
            means, count = (np.bincount(own, y) / np.bincount(own))[own], own.max() + 1
            if 1 < count < len(y) and (within := np.var(y - means)) > 0:
                ratio = np.var(means) / (count - 1) / (within / (len(y) - count))
                found.append((float(fdtrc(count - 1, len(y) - count, ratio)), column, group))
    return min(found, key=lambda each: each[0])[1:]


def _candidates(information: Information) -> tuple[list[str], list[int]]:
    """The names of what might differ between runs, and their columns in a prediction's table."""
    problem, unknowns = information.problem, information.problem.unknowns
    is_constant = problem.space.free & ~noise_parameters(problem, information.point)
    found = {
        n: 1 + i
        for n, i in unknowns.index.items()
        if i < unknowns.model_size and is_constant[i] and n in unknowns.places
    }
    if ties := unknowns.ties:
        found |= {e.name: 1 + unknowns.model_size + j for e, j in zip(ties.entries, ties.columns)}
    found |= {name: 1 + i for name, i in levels_by_rate(problem).items()}
    return list(found), list(found.values())
