"""Refuse a sample that has the time of a dose, but was plainly taken after it."""

from dataclasses import replace

import numpy as np

from hybridmodels.data import DataError
from hybridmodels.inference.likelihood import derivatives
from hybridmodels.inference.problem import Failure, Prediction, Problem
from hybridmodels.inference.sigmas import each_family

from .multistart import descend

_MOMENT = 1e-10  # of the longest run: time enough for a dose, and for nothing else
_JUMP = 1e-4  # of a quantity's size; nothing but a dose moves it so far in that moment
_SUSPECT, _AFTER = 0.25, 0.6  # shares of the jump that a sample shows, with it fitted and without
_CLEAR, _CONFIDENCE = 5.0, 0.995  # it lies so many deviations off, or Student's quantile if more


def check_samples_at_doses(
    problem: Problem, x: np.ndarray, known: Prediction | None = None
) -> None:
    """The model takes such a sample before the dose. See whether the other rows bear that out."""
    if not problem.model.doses or problem.program.solver.dt is not None:
        return
    cells = problem.cells
    if (sides := _before_and_after(problem, x, known or problem.predict(x))) is None:
        return
    shown = _shown(problem, *sides)
    suspect = shown > _SUSPECT
    lognormal = np.array([noise.family == "lognormal" for noise in problem.noise.values()])
    wrong = (shown > 0) & lognormal[cells.quantity] & (sides[0] <= 0)  # no fit could mend that
    if not wrong.any() and suspect.any() and not suspect.all():
        wrong, sides = _judged_without(problem, x, suspect) or (wrong, sides)
    if wrong.any():
        i, others = int(wrong.argmax()), int(wrong.sum()) - 1
        name, row = list(problem.noise)[cells.quantity[i]], int(cells.row[i])
        raise DataError(
            f"{problem.data.source}, {problem.data.place(row)}: {name!r} is {cells.observed[i]:g} "
            f"at the time of a dose, so it counts as taken before that dose, when the model gives "
            f"{sides[0][i]:.4g}. It looks taken after it. Move the sample to a row of its own with "
            f"a slightly later time than {problem.data.time[row]:g}, or leave it out. If it "
            "shows a level that was there before, give the model that start."
            + f" The same holds for {others} more."
            * bool(others)
        )


def _before_and_after(
    problem: Problem, x: np.ndarray, before: Prediction | Failure
) -> tuple[np.ndarray, np.ndarray] | None:
    """Each cell's prediction at its time, and a moment later."""
    moment, program = _MOMENT * (np.abs(problem.data.time).max() or 1.0), problem.program
    buckets = [b._replace(batch=b.batch._replace(ts=b.batch.ts + moment)) for b in program.buckets]
    if isinstance(before, Failure):
        return None
    after = replace(problem, program=replace(program, buckets=buckets)).predict(
        x, before.tolerances
    )
    return None if isinstance(after, Failure) else (before.mean[:, 0], after.mean[:, 0])


def _shown(problem: Problem, before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """How much of a dose's jump each reading shows: 0 before it, 1 after it; 0 without a jump."""
    cells, jump = problem.cells, after - before
    sizes = np.sqrt(np.bincount(cells.quantity, cells.observed**2) / np.bincount(cells.quantity))
    jumps = (np.abs(jump) > _JUMP * sizes[cells.quantity]) & cells.readings
    return np.divide(cells.observed - before, jump, out=np.zeros(len(jump)), where=jumps)


def _judged_without(
    problem: Problem, x: np.ndarray, suspect: np.ndarray
) -> tuple[np.ndarray, tuple[np.ndarray, np.ndarray]] | None:
    """Which suspects a fit of the other values puts after their dose, and its two predictions."""
    from scipy.special import stdtrit

    cells = problem.cells
    others = replace(problem, cells=cells._replace(weight=cells.weight * ~suspect))
    point = descend(others, x).point
    if point is None or (sides := _before_and_after(problem, point.x, point.prediction)) is None:
        return None
    count = int((cells.readings & ~suspect).sum())
    dof = max(count - int((problem.searched.free & ~problem.unknowns.network).sum()), 1)
    weight = each_family(derivatives, cells, point.mean, point.sigma, True)[2] * dof / max(count, 1)
    distance = np.abs(cells.observed - sides[0]) * np.sqrt(weight)
    clear = distance > max(_CLEAR, stdtrit(dof, _CONFIDENCE))
    return suspect & clear & (_shown(problem, *sides) > _AFTER), sides
