"""Levenberg-Marquardt descents of a `Problem`: one at a time, or several in lock-step."""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple

import numpy as np

from hybridmodels.inference.arrowhead import LARGE
from hybridmodels.inference.point import Failure, Point
from hybridmodels.inference.problem import Problem
from hybridmodels.runtime import devices
from hybridmodels.runtime.workers import serial_algebra
from hybridmodels.simulation.program import Tolerances
from hybridmodels.solvers.status import Variant

from .levenberg_marquardt import (
    FAILED,
    RADIUS,
    STEP_LIMIT,
    STEPS,
    TOLERANCE,
    Descent,
    minimise_together,
)

COARSE = 1e-5  # the solver's tolerance while starts are compared
PUT_OFF = "put off: its start needs the careful solver"  # the status after `Tolerances.hasty`

# Weights have no digits that anyone reads, and creep on long after the fit has settled.
_NETWORK_TOLERANCE, _NETWORK_RADIUS = 0.05, 0.75
_MOST_REFUSED = 4  # steps in weights that are shortened rather than given to another solver
# A trial that needs over so many solver steps, plus so many times the last, is not worth finishing.
SOLVER_STEPS, SOLVER_STEP_FACTOR = 2000, 20
_DEAR = 500  # states times constants
_THREADED = 5000  # entries of the Jacobian, below which BLAS starts no threads

_GROUP, _GROUP_NUMBERS = 50, 20_000_000  # the most starts in lock-step, and numbers in their tables
_FEWEST = 8  # starts, with which lock-step pays
_LIGHT = 20_000  # updates of a state or a sensitivity; so few take no longer than Python's share
_STIFF_COST = 10  # of a stiff step, in explicit ones

Watch = Callable[[Point | Failure], None]
"""Sees every evaluation, and may raise to end the descent."""


class Start(NamedTuple):
    x: np.ndarray
    tolerances: Tolerances


def unwatched(point: Point | Failure) -> None:
    pass


def descend(
    problem: Problem,
    start: np.ndarray,
    tolerances: Tolerances | None = None,
    *,
    steps: int = STEPS,
    tolerance: float = 0.0,
    watch: Watch = unwatched,
    known: Point | None = None,
) -> Descent[Point]:
    """One descent. `tolerances` are the solver's; `tolerance` is the gain under which it ends.

    `known` is the objective at the start, if it has been evaluated already.
    """
    if not steps and known is None and has_dear_derivatives(problem):
        watch(point := problem.evaluate(start, tolerances, derivatives=False))
        if isinstance(point, Failure):
            return Descent(None, math.inf, FAILED, [], 1)
        return Descent(point, point.value, STEP_LIMIT, [(point.value, point.x)], 0)
    starts = [Start(start, tolerances or problem.tolerances)]
    return descend_together(problem, starts, 1, steps, tolerance, watch, known)[0]


def descend_together(
    problem: Problem,
    starts: Sequence[Start],
    width: int,
    steps: int,
    tolerance: float,
    watch: Watch,
    known: Point | None = None,
) -> list[Descent[Point]]:
    """Independent descents, whose evaluations share one call for up to `width` starts."""
    tolerances = [start.tolerances for start in starts]
    put_off: set[int] = set()

    def noted(i: int, point: Point | Failure) -> Point | None:
        if isinstance(point, Failure) and point.doubtful and tolerances[i].hasty:
            put_off.add(i)
            return None
        watch(point)
        if isinstance(point, Failure):
            return None
        limit = SOLVER_STEPS + SOLVER_STEP_FACTOR * point.prediction.steps
        first = starts[i].tolerances  # a rough descent stays within the limit of its start
        limit = min(first.max_steps if first.lenient else problem.solver.max_steps, limit)
        tolerances[i] = point.prediction.tolerances._replace(max_steps=limit)  # no longer hasty
        return point

    refused = 0

    def alone(x: np.ndarray) -> Point | None:
        """A long step in weights often makes a model stiff, and is seldom worth that solver."""
        nonlocal refused
        if x is starts[0].x:
            return noted(0, known or problem.evaluate(x, tolerances[0]))
        if not learning or refused >= _MOST_REFUSED:
            return noted(0, problem.evaluate(x, tolerances[0]))
        point = problem.with_variants(tolerances[0].variant).evaluate(x, tolerances[0])
        refused += isinstance(point, Failure)
        return None if isinstance(point, Failure) else noted(0, point)

    def evaluate(asked: Mapping[int, np.ndarray]) -> list[Point | None]:
        if width == 1:
            return [alone(asked[0])]
        own = [tolerances[i] for i in asked]
        return list(map(noted, asked, problem.evaluate_together([*asked.values()], own, width)))

    learning = learns(problem)
    with threads_for(problem):
        descents = minimise_together(
            evaluate,
            [start.x for start in starts],
            problem.searched,
            steps=steps,
            tolerance=max(tolerance, _NETWORK_TOLERANCE if learning else TOLERANCE),
            radius=_NETWORK_RADIUS if learning else RADIUS,
        )
    descents[0] = descents[0]._replace(failed_solves=descents[0].failed_solves - refused)
    for i in put_off:
        descents[i] = descents[i]._replace(status=PUT_OFF)
    return descents


def lock_step_width(problem: Problem, starts: Sequence[Start]) -> int:
    """How many starts go in lock-step. Workers have no say in it, so they change no result."""
    if problem.unknowns.ties:
        return 1
    columns = 1 + problem.unknowns.model_size + len(problem.unknowns.local_entries)
    numbers = len(problem.observations.observed) * columns
    # On a CPU, lock-step saves Python's time alone, and leaves fewer jobs to share among the cores.
    if not devices.side_by_side():
        many_small = len(starts) >= _FEWEST and numbers <= _LIGHT and not learns(problem)
        if not (many_small and _solves_quickly(problem, starts[0], columns)):
            return 1
    most = min(_GROUP, max(_GROUP_NUMBERS // (numbers + columns**2), 1))
    return math.ceil(len(starts) / math.ceil(len(starts) / most))


def _solves_quickly(problem: Problem, start: Start, columns: int) -> bool:
    """Whether a solve takes no longer than the Python around it."""
    first = problem.predict(*start)
    if isinstance(first, Failure):
        return False
    if not (first.steps or problem.model.equations):  # the user's own solver, whose cost is unknown
        return False
    updates = len(problem.data) * first.steps * len(problem.model.states) * columns
    return updates * (_STIFF_COST if Variant.STIFF in first.tolerances.variant else 1) <= _LIGHT


def has_dear_derivatives(problem: Problem) -> bool:
    """Whether they cost many times the values, so that a mere score does without them."""
    sensitivities = len(problem.model.states) * np.count_nonzero(
        ~problem.unknowns.network[: problem.unknowns.model_size]
    )
    return int(sensitivities) > _DEAR and problem.population is None


def learns(problem: Problem) -> bool:
    """Whether weights of networks are free."""
    return problem.has_latent and bool((problem.unknowns.network & problem.space.free).any())


def threads_for(problem: Problem) -> AbstractContextManager[None]:
    """Keeps BLAS to one thread. A small problem is spared the cost of asking for that."""
    size = problem.unknowns.shared_size
    if size >= LARGE:
        import scipy.linalg  # noqa: F401  (its BLAS must be loaded before it can be limited)
    elif size * len(problem.observations.observed) <= _THREADED:
        return nullcontext()
    return serial_algebra()
