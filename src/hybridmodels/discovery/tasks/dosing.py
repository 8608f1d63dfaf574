"""Hold a dosed candidate, as the model that users get, against the whole table.

The search follows each run from its first sample. The model's text starts at time 0, and gives
every dose.
"""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from hybridmodels.data import Dataset
from hybridmodels.expressions import names
from hybridmodels.inference.point import Point
from hybridmodels.inference.problem import Problem
from hybridmodels.models import Model
from hybridmodels.optimizers.descent import descend
from hybridmodels.optimizers.dose_timing import check_samples_at_doses

from .statements import Statements


class EarlyDoses(NamedTuple):
    """A table in which some doses come before the first sample of their run."""

    table: Dataset
    constants: tuple[str, ...]
    """Those in the amounts, such as a volume, if the search sees no dose and so cannot fit them."""
    empty_states: tuple[str, ...]
    """The states that get those amounts. They start at 0, or a start could stand for the dose."""


def early_doses(
    data: Dataset, statements: Statements, runs: list[tuple[np.ndarray, float, float]]
) -> EarlyDoses | None:
    """`runs` are as `dose_times_by_run` gives them."""
    if not any((times < first).any() for times, first, _ in runs):
        return None
    if any(((first <= times) & (times < last)).any() for times, first, last in runs):
        return EarlyDoses(data, (), ())
    unseen = [
        (name, dose.state)
        for dose in statements.doses
        for name in names(dose.amount)
        if name in statements.constants
    ]
    constants, states = (tuple(dict.fromkeys(pair[i] for pair in unseen)) for i in (0, 1))
    return EarlyDoses(data, constants, states)


def fitted_from_zero(text: str, data: Dataset, constants: Collection[str]) -> dict[str, float]:
    """The best values of these constants, averaged over experiments, with the others held.

    Empty if the model cannot be solved from time 0.
    """
    problem = Problem.build(Model.parse(text), data)
    unknowns = problem.unknowns
    free = np.zeros(len(unknowns), bool)
    free[[*unknowns.noise_sds, *(i for name in constants for i in unknowns.places[name])]] = True
    point = _optimum(problem.with_space(free=free))
    if point is None:
        return {}
    return {name: float(point.x[unknowns.places[name]].mean()) for name in constants}


def check_dose_timing(text: str, data: Dataset) -> None:
    """Refuse, as a fit does, a sample at the time of a dose that was plainly taken after it."""
    problem = Problem.build(Model.parse(text), data)
    point = _optimum(problem)
    if point is not None:
        check_samples_at_doses(problem, point.x, point.prediction)


def _optimum(problem: Problem) -> Point | None:
    return descend(problem, problem.unknowns.start, steps=100, tolerance=1e-3).point
