"""Rank fits of rival models by information criteria, if their likelihoods can be compared.

The weight of a model is exp(-(AIC - least AIC) / 2), as a share of that of all (Burnham and
Anderson, Model Selection and Multimodel Inference, 2002).
"""

from collections.abc import Mapping
from itertools import combinations

import numpy as np

from hybridmodels.data.dataset import listing
from hybridmodels.inference.likelihood import FAMILIES
from hybridmodels.inference.point import Point
from hybridmodels.inference.problem import Problem

TIED = 2.0  # in AIC: a model within this of the best has substantial support


def _cells(problem: Problem) -> tuple[np.ndarray, list[str]]:
    """The order of the observations by column and row; and the columns."""
    columns = [problem.columns.measured[name] for name in problem.noise]
    rank = np.argsort(np.argsort(columns))[problem.observations.quantity]
    return np.lexsort((problem.observations.row, rank)), sorted(columns)


def _counted(problem: Problem) -> set[str]:
    families = ((name, FAMILIES[noise.family]) for name, noise in problem.noise.items())
    return {problem.columns.measured[name] for name, each in families if not each.has_scale}


def check_comparable(problems: Mapping[str, Problem]) -> None:
    """Refuse models whose likelihoods are those of other measurements, or of another kind."""
    for (a, one), (b, other) in combinations(problems.items(), 2):
        (_, ours), (_, theirs) = _cells(one), _cells(other)
        if ours != theirs:
            raise ValueError(
                f"{a} is fitted to {listing(ours)}, and {b} to {listing(theirs)}, so their "
                "likelihoods do not compare. Define the same quantities in both, or set a column "
                f"aside, as in --column unused={sorted({*ours} ^ {*theirs} or ours)[0]}."
            )
        if columns := sorted(_counted(one) ^ _counted(other)):
            raise ValueError(
                f"Only one of {a} and {b} takes {listing(columns)} as counts. A probability does "
                "not compare with a density, so give both the same kind of noise."
            )


def unshared_terms(fits: Mapping[str, tuple[Problem, Point]]) -> tuple[dict[str, float], int]:
    """What each loss owes to the values that only some of the fits take as exact; and their number.

    Such a value has a density under one model and none under another, so all must do without it.
    """
    orders = {name: _cells(problem)[0] for name, (problem, _) in fits.items()}
    exact = {}
    for name, (problem, point) in fits.items():
        own = problem.observations.exact
        exact[name] = (np.zeros(len(point.mean), bool) if own is None else own)[orders[name]]
    differ = np.ptp(np.array([*exact.values()], int), axis=0) > 0
    found = dict.fromkeys(fits, 0.0)
    for name, (problem, point) in fits.items() if differ.any() else ():
        if problem.mixed and (differ & ~exact[name]).any():
            row = int(problem.observations.row[orders[name][differ.argmax()]])
            raise ValueError(
                f"{problem.data.where(row)} is exact under one model and noisy under {name}, so "
                "their likelihoods do not compare. Remove such rows, or give all models one noise."
            )
        with np.errstate(all="ignore"):
            terms = problem.observations.terms(point.mean, point.sigma)
        found[name] = float(terms[orders[name]][differ].sum())
    return found, int(differ.sum())


def weights(aic: np.ndarray) -> np.ndarray:
    relative = np.exp(-(aic - aic.min()) / 2)
    return relative / relative.sum()
