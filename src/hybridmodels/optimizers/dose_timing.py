"""Refuse a sample that has the time of a dose, but was plainly taken after it."""

import numpy as np

from hybridmodels.data import DataError
from hybridmodels.inference.point import Failure, Prediction
from hybridmodels.inference.problem import Problem

from .descent import descend

_MOMENT = 1e-10  # of the longest run: time enough for a dose, and for nothing else
_JUMP = 1e-4  # of a quantity's size; nothing but a dose moves it so far in that moment
_SUSPECT, _AFTER = 0.25, 0.6  # shares of the jump that a sample shows, with it fitted and without
_CLEAR, _CONFIDENCE = 5.0, 0.995  # it lies so many deviations off, or Student's quantile if more


def check_samples_at_doses(
    problem: Problem, x: np.ndarray, known: Prediction | None = None
) -> None:
    """The model takes such a sample before the dose. See whether the other rows bear that out."""
    if not problem.model.doses or problem.solver.dt is not None:
        return
    observations = problem.observations
    if (sides := _before_and_after(problem, x, known or problem.predict(x))) is None:
        return
    shown = _shown(problem, *sides)
    suspect = shown > _SUSPECT
    on_log_scale = observations.where_family(lambda family: family.log_scale)
    wrong = (shown > 0) & on_log_scale & (sides[0] <= 0)  # no fit could mend that
    if not wrong.any() and suspect.any() and not suspect.all():
        wrong, sides = _judged_without(problem, x, suspect) or (wrong, sides)
    if wrong.any():
        i, others = int(wrong.argmax()), int(wrong.sum()) - 1
        name, row = list(problem.noise)[observations.quantity[i]], int(observations.row[i])
        value, time = observations.observed[i], problem.data.time[row]
        more = f" The same holds for {others} more." if others else ""
        raise DataError(
            f"{problem.data.source}, {problem.data.place(row)}: {name!r} is {value:g} "
            f"at the time of a dose, so it counts as taken before that dose, when the model gives "
            f"{sides[0][i]:.4g}. It looks taken after it. Move the sample to a row of its own with "
            f"a slightly later time than {time:g}, or leave it out. If it "
            f"shows a level that was there before, give the model that start.{more}"
        )


def _before_and_after(
    problem: Problem, x: np.ndarray, before: Prediction | Failure
) -> tuple[np.ndarray, np.ndarray] | None:
    """Each cell's prediction at its time, and a moment later."""
    if isinstance(before, Failure):
        return None
    moment = _MOMENT * (np.abs(problem.data.time).max() or 1.0)
    after = problem.delayed(moment).predict(x, before.tolerances)
    return None if isinstance(after, Failure) else (before.mean[:, 0], after.mean[:, 0])


def _shown(problem: Problem, before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """How much of a dose's jump each reading shows: 0 before it, 1 after it; 0 without a jump."""
    observations, jump = problem.observations, after - before
    sizes = np.sqrt(
        np.bincount(observations.quantity, observations.observed**2)
        / np.bincount(observations.quantity)
    )
    jumps = (np.abs(jump) > _JUMP * sizes[observations.quantity]) & observations.readings
    return np.divide(observations.observed - before, jump, out=np.zeros(len(jump)), where=jumps)


def _judged_without(
    problem: Problem, x: np.ndarray, suspect: np.ndarray
) -> tuple[np.ndarray, tuple[np.ndarray, np.ndarray]] | None:
    """Which suspects a fit of the other values puts after their dose, and its two predictions."""
    from scipy.special import stdtrit

    observations = problem.observations
    point = descend(problem.reweighted(~suspect), x).point
    if point is None or (sides := _before_and_after(problem, point.x, point.prediction)) is None:
        return None
    count = int((observations.readings & ~suspect).sum())
    dof = max(count - int((problem.searched.free & ~problem.unknowns.network).sum()), 1)
    weight = observations.derivatives(point.mean, point.sigma, expected=True).mean_weight
    weight = weight * dof / max(count, 1)  # maximum likelihood underestimates the noise
    distance = np.abs(observations.observed - sides[0]) * np.sqrt(weight)
    clear = distance > max(_CLEAR, stdtrit(dof, _CONFIDENCE))
    return suspect & clear & (_shown(problem, *sides) > _AFTER), sides
