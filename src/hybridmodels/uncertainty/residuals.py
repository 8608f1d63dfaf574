"""A fit's residuals, on a scale on which they are standard normal under any noise model."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from hybridmodels.fitting.likelihood import SCALE_FAMILIES, misfit, residual
from hybridmodels.fitting.noise import noise_groups
from hybridmodels.fitting.problem import Point, Problem
from hybridmodels.fitting.search import threads_for

from .covariance import Covariance
from .lack_of_fit import Miss, Quantity, misses
from .residual_tests import Sample

_CLEARLY_ABOVE = 2.0  # deviations; a value below a limit is tested if the model lies so far above
_SOLVER_ERROR = 100  # times its tolerance, over a whole run


def misses_of_fit(problem: Problem, point: Point, covariance: Covariance | None) -> list[Miss]:
    resolution = _SOLVER_ERROR * problem.program.solver.rtol
    with threads_for(problem):
        return misses(quantities(problem, point, covariance), resolution)


def quantities(problem: Problem, point: Point, covariance: Covariance | None) -> Iterator[Quantity]:
    cells, data = problem.cells, problem.data
    groups = noise_groups(problem.columns, problem.noise, problem.unknowns.index)
    used = covariance.freedom.used if covariance else 0.0
    for q, (name, noise) in enumerate(problem.noise.items()):
        own = cells.quantity == q
        own = np.flatnonzero(own if cells.exact is None else own & ~cells.exact)
        below = None if cells.below is None else cells.below[own]
        score = _scores(
            noise.family, cells.observed[own], point.mean[own], point.spread[own], below
        )
        if not (kept := np.isfinite(score)).all():
            own, score = own[kept], score[kept]
        rows = cells.row[own]
        stated = groups[q] < 0
        yield Quantity(
            name,
            Sample(score, point.mean[own], data.time[rows], cells.experiment[own]),
            cells.observed[own],
            partial(_where, problem, rows),
            covariance and partial(_followed, covariance, own),
            local=len(problem.unknowns.local_entries),
            # The fit may have taken all that it used from another column, or from this one.
            stated_dof=len(own) - used * (len(problem.noise) == 1) if stated else None,
            plain=noise.deviation is not None and noise.family != "lognormal",
        )


def _where(problem: Problem, rows: np.ndarray, i: int) -> str:
    return problem.data.place(int(rows[i]))


def _followed(covariance: Covariance, own: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    fitted, index = covariance.fitted, own[chosen]
    rows = fitted.root.side_by_side(fitted.rows(index), fitted.problem.cells.experiment[index])
    return rows[:, rows.any(axis=0)]


@np.errstate(all="ignore")
def _scores(
    family: str,
    observed: np.ndarray,
    mean: np.ndarray,
    spread: np.ndarray,
    below: np.ndarray | None,
) -> np.ndarray:
    """Deviance residuals of counts, and otherwise normal quantiles. NaN where there is none."""
    from scipy.special import log_ndtr, ndtri_exp

    if family not in SCALE_FAMILIES:
        fitted, best = (misfit(family, observed, m, spread, None) for m in (mean, observed))
        return np.sign(observed - mean) * np.sqrt(2 * np.maximum(fitted - best, 0))

    def normal(values: np.ndarray | float) -> np.ndarray:
        z = residual(family, values, mean) / spread
        return -np.sign(z) * ndtri_exp(-np.abs(z) - np.log(2)) if family == "laplace" else z

    score = normal(observed)
    if below is None or not below.any():
        return score
    # Near a limit only the high readings are seen, so take the quantile among those above it.
    above = -ndtri_exp(log_ndtr(-score) - log_ndtr(-normal(observed[below].min())))
    above = np.fmin(score, np.fmax(above, -_CLEARLY_ABOVE))
    return np.where(below, np.where(score < -_CLEARLY_ABOVE, score, np.nan), above)
