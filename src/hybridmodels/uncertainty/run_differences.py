"""Whether runs differ in a way that the model does not allow, and in which constant.

In each run, the residuals are regressed on the derivatives by one constant. An F test holds what
that explains against what it leaves. There each residual counts as its derivative's square does, so
that noise of uneven size does not pass for a difference between runs. What a run's own constants
could follow is first taken out of both.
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
from hybridmodels.inference.population import FEWEST_GROUPS
from hybridmodels.inference.problem import Problem
from hybridmodels.inference.ties import number_groups

from .information import Information, noise_parameters

LEVEL = 1e-3
"""The chance that runs are found to differ where they do not."""

# That test has little power where a few readings have most of the say. So a milder level will do if
# the ordinary F test, which takes the noise model to be right, leaves no doubt at all.
_UNDER_EVEN_NOISE, _THEN = 1e-7, 0.05

_LEAST_KEPT = 0.05  # of the noise; a run whose slope follows more of it cannot show a pattern
_APART = 1e-6  # of a derivative's squares: with less left, a run's own constants do the same
_RESOLVED = 1e4  # times the solver's error: smaller residuals may be no more than that


class Suspect(NamedTuple):
    """What explains most of the residuals, if each run may have its own."""

    name: str
    """A constant, or a learned rate."""
    share: float | None
    """Of the sum of squared residuals. None if it has effects already, but groups share those."""
    per: str
    """A column whose groups plainly share those differences, or else "experiment"."""
    group: np.ndarray
    """Of each experiment."""
    follows: str | None = None
    """An input that the differences plainly go with."""


def find_suspect(information: Information) -> Suspect | None:
    """None unless the residuals plainly move together within runs, or effects within groups."""
    problem, point = information.problem, information.point
    if len(problem.data) < FEWEST_GROUPS:
        return None
    residuals, weights = whitened(problem, point)
    if (np.abs(residuals) <= _RESOLVED * problem.solver.rtol * np.abs(point.mean) * weights).all():
        return None
    return _in_residuals(information, residuals, weights) or _in_effects(problem, point.x)


def _in_residuals(
    information: Information, residuals: np.ndarray, weights: np.ndarray
) -> Suspect | None:
    from scipy.special import fdtrc

    problem, table = information.problem, information.point.prediction.mean
    observations, count = problem.observations, len(problem.data)
    names, columns = _candidates(information)
    is_used = observations.weight * (1.0 if observations.exact is None else ~observations.exact)
    run, scale = observations.experiment, (weights * np.sqrt(is_used))[:, None]
    own = _own_directions(problem, table[:, 1 + problem.unknowns.model_size :] * scale)
    x, r = table[:, columns] * scale, (residuals * np.sqrt(is_used))[:, None]
    whole = sum_by_experiment(x**2, run, count)
    for direction in own.T[..., None]:
        x, r = (y - direction * sum_by_experiment(direction * y, run, count)[run] for y in (x, r))
    squares, products = (sum_by_experiment(x * other, run, count) for other in (x, r))
    with np.errstate(all="ignore"):
        shares, slopes = np.nan_to_num(x**2 / squares[run]), np.nan_to_num(products / squares)
        concentration = sum_by_experiment(shares**2, run, count)
        kept = 1 - concentration - sum_by_experiment((shares.T * np.vecdot(own, own)).T, run, count)
        is_tested = (squares > _APART * whole) & (kept > _LEAST_KEPT)
        left = sum_by_experiment(shares * (r - x * slopes[run]) ** 2, run, count)
        left = np.sum(left / kept, axis=0, where=is_tested)
        explained, runs = np.sum(products * slopes, axis=0, where=is_tested), is_tested.sum(axis=0)
        dof = runs**2 / np.sum(concentration / kept, axis=0, where=is_tested)
        p_values = fdtrc(runs, dof, explained / left)
        freedom = np.count_nonzero(is_used) - np.sum(own**2) - runs
        ratio = explained / runs / ((np.sum(r**2) - explained) / freedom)
        levels = np.where(fdtrc(runs, freedom, ratio) < _UNDER_EVEN_NOISE, _THEN, LEVEL)
    is_plain = (p_values < levels / max(len(names), 1)) & (runs >= FEWEST_GROUPS)
    if not is_plain.any():
        return None
    best = int((explained * is_plain).argmax())
    scores = np.where(is_tested, products / np.sqrt(squares + 1e-300), np.nan)[:, best]
    share = float(explained[best] / np.sum(r**2))
    return Suspect(names[best], share, *_grouping(problem, scores), _trend(problem, scores))


def _own_directions(problem: Problem, by_local: np.ndarray) -> np.ndarray:
    """Orthonormal columns in each run, which span the derivatives by its own values."""
    unknowns, run, count = problem.unknowns, problem.observations.experiment, len(problem.data)
    is_own = unknowns.split(problem.space.free)[1].copy()
    if ties := unknowns.ties:
        is_alone = np.bincount(ties.typical_at.ravel())[ties.typical_at] == 1
        has_effect = [any(e.per == EXPERIMENT for e in entry.random) for entry in ties.entries]
        is_own[:, ties.columns] = is_alone | has_effect
    found = by_local * is_own[run]
    for j, column in enumerate(found.T):  # Gram and Schmidt's method, in place
        whole = np.bincount(run, column**2, count)
        for earlier in found.T[:j]:
            column -= earlier * np.bincount(run, earlier * column, count)[run]
        squares = np.bincount(run, column**2, count)
        column /= np.sqrt(np.where(squares > _APART * whole, squares, np.inf))[run]
    return found


def _in_effects(problem: Problem, x: np.ndarray) -> Suspect | None:
    """A random constant whose effects plainly go by the labels of an unused column."""
    population = problem.mixed
    if population is None:
        return None
    is_measured = np.bincount(problem.observations.experiment, minlength=len(problem.data)) > 0
    for term, effect in zip(population.terms, population.fitted(x)):
        if effect.per == EXPERIMENT:
            per, group = _grouping(problem, np.where(is_measured, effect.values, np.nan))
            if per != EXPERIMENT:
                return Suspect(term.constant, None, per, group)
    return None


def _trend(problem: Problem, scores: np.ndarray) -> str | None:
    """The input whose mean in each run explains most of the runs' `scores`, if it plainly does."""
    from scipy.special import fdtrc

    is_known, found = ~np.isnan(scores), {}
    for name in problem.columns.inputs.keys() & problem.inputs(of_noise=False):
        each = problem.columns.inputs[name]
        means = np.add.reduceat(each.cells[each.rows], each.offsets[:-1]) / np.diff(each.offsets)
        if np.ptp(means[is_known]) > 0:
            found[name] = np.corrcoef(means[is_known], scores[is_known])[0, 1] ** 2
    best, dof = max(found, key=found.__getitem__, default=None), is_known.sum() - 2
    if best is None:
        return None
    ratio = dof * found[best] / max(1 - found[best], 1e-300)
    return best if found[best] > 0.5 and fdtrc(1, dof, ratio) < 0.05 / len(found) else None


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
