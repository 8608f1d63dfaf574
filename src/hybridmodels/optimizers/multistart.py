"""Find the best optimum: descents from several starts, then a finer one from the best."""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain
from threading import Event
from typing import NamedTuple

import numpy as np

from hybridmodels.inference.arrowhead import LARGE
from hybridmodels.inference.problem import Failure, Point, Problem
from hybridmodels.runtime import devices
from hybridmodels.runtime.workers import run_all, serial_algebra, share_out
from hybridmodels.simulation.program import Tolerances
from hybridmodels.solvers import SolveError
from hybridmodels.solvers.status import Variant

from .evidence import better_penalty, first_penalty
from .horizon import beginnings, explains_little
from .levenberg_marquardt import CONVERGED, INTERRUPTED, Descent, minimise_together
from .starts import scatter

STEPS = 500
COARSE = 1e-5  # the solver's tolerance while starts are compared
_ROUGH = 0.01  # and the gain under which their descents end
SAME = 0.05  # optima whose log-likelihoods differ by less count as one
_ROUND, _MOST, _AGREEING = 8, 64, 4
_GROUP, _GROUP_NUMBERS = 50, 20_000_000  # the most starts in lock-step, and numbers in their tables
_LIGHT = 20_000  # updates of a state or a derivative; so few take no longer than Python's share

Start = tuple[np.ndarray, Tolerances]
Progress = Callable[[str, int, int | None], None]
"""Told what is being counted, how far that has come, and the total where there is one."""


class Found(NamedTuple):
    point: Point
    status: str
    path: list[tuple[float, np.ndarray]]
    optima: list[tuple[float, np.ndarray]]
    """Where each start that did not fail ended, best first."""
    starts: int
    failed_starts: int
    failed_solves: int
    penalty: float


def descend(
    problem: Problem,
    start: np.ndarray,
    tolerances: Tolerances | None = None,
    *,
    steps: int = STEPS,
    tolerance: float = 0.0,
    watch: Callable[[Point | Failure], None] = lambda point: None,
) -> Descent[Point]:
    """One Levenberg-Marquardt descent. `watch` sees every evaluation."""
    item = start, tolerances or problem.program.tolerances
    return _descend_together(problem, [item], 1, steps, tolerance, watch)[0]


def _descend_together(
    problem: Problem, items: Sequence[Start], width: int, steps: int, tolerance: float,
    watch: Callable[[Point | Failure], None],
) -> list[Descent[Point]]:  # fmt: skip
    starts, tolerances_of = map(list, zip(*items))

    def noted(i: int, point: Point | Failure) -> Point | None:
        watch(point)
        if isinstance(point, Failure):
            return None
        # A step into a region that is vastly harder to solve is not worth finishing.
        (rtol, _, variant), taken = point.prediction.tolerances, point.prediction.steps
        tolerances_of[i] = Tolerances(
            rtol, min(problem.program.solver.max_steps, 2000 + 20 * taken), variant
        )
        return point

    def evaluate(asked: Mapping[int, np.ndarray]) -> list[Point | None]:
        if width == 1:
            return [noted(0, problem.evaluate(asked[0], tolerances_of[0]))]
        points = problem.evaluate_together(
            [*asked.values()], [tolerances_of[i] for i in asked], width
        )
        return list(map(noted, asked, points))

    # Weights have no digits that anyone reads, and creep on long after the fit has settled.
    least, radius = (0.1, 0.03) if _learns(problem) else (1e-13, 1.5)
    with threads_for(problem):
        return minimise_together(
            evaluate, starts, problem.searched,
            steps=steps, tolerance=max(tolerance, least), radius=radius,
        )  # fmt: skip


def _learns(problem: Problem) -> bool:
    return bool((problem.unknowns.network & problem.space.free).any())


def threads_for(problem: Problem) -> AbstractContextManager[None]:
    """BLAS starts no threads for a small problem, so that one is spared the cost of asking."""
    size = problem.unknowns.shared_size
    if size >= LARGE:
        import scipy.linalg  # noqa: F401
    return (
        serial_algebra()
        if size * len(problem.cells.observed) > 5000 or size >= LARGE
        else nullcontext()
    )


def _joined(first: Descent[Point], second: Descent[Point]) -> Descent[Point]:
    failures = first.failed_solves + second.failed_solves
    return second._replace(path=first.path[:-1] + second.path, failed_solves=failures)


def _coarse(
    problem: Problem,
    steps: int,
    gradual: bool,
    item: Start,
    watch: Callable[[Point | Failure], None] = lambda point: None,
) -> Descent[Point]:
    start, tolerances = item
    for part in beginnings(problem) if gradual else ():
        early = descend(part, start, tolerances, steps=min(steps, 40), tolerance=0.1).point
        start = start if early is None else early.x
    return _slim(descend(problem, start, tolerances, steps=steps, tolerance=_ROUGH, watch=watch))


def _coarse_together(
    problem: Problem,
    steps: int,
    width: int,
    items: Sequence[Start],
    watch: Callable[[Point | Failure], None] = lambda point: None,
) -> list[Descent[Point]]:
    return list(map(_slim, _descend_together(problem, items, width, steps, _ROUGH, watch)))


def _width(problem: Problem, items: Sequence[Start]) -> int:
    """How many starts go in lock-step. Workers have no say in it, so they change no result."""
    derivatives = 1 + problem.unknowns.model_size + len(problem.unknowns.local_entries)
    numbers = len(problem.cells.observed) * derivatives
    if not devices.side_by_side():
        # Lock-step saves Python's time alone, and leaves fewer jobs to share among the cores.
        if len(items) <= _GROUP or numbers > _LIGHT or _learns(problem):
            return 1
        if isinstance(first := problem.predict(*items[0]), Failure):
            return 1
        updates = len(problem.data) * first.steps * len(problem.model.states) * derivatives
        uncounted = not (first.steps or problem.model.equations)  # the user's own solver
        if uncounted or updates * (10 if Variant.STIFF in first.tolerances.variant else 1) > _LIGHT:
            return 1
    most = min(_GROUP, max(_GROUP_NUMBERS // (numbers + derivatives**2), 1))
    return math.ceil(len(items) / math.ceil(len(items) / most))


def _slim(found: Descent[Point]) -> Descent[Point]:
    """Jacobians are large, and there may be thousands of starts."""
    if found.point is None:
        return found
    prediction = found.point.prediction._replace(mean=np.zeros((0, 1)), sigma=None)
    sigma = found.point.sigma.copy()  # a view would keep its whole group's
    point = found.point._replace(prediction=prediction, gauss_newton=None, sigma=sigma)
    return found._replace(point=point)


@dataclass
class _Search:
    problem: Problem
    steps: int
    progress: Progress
    descents: list[Descent[Point]] = field(default_factory=list)
    best: Point | None = None
    failure: Failure | None = None
    stop: Event = field(default_factory=Event)
    evaluations: int = 0
    used: int = 0
    first: Start | None = None

    def watch(self, point: Point | Failure) -> None:
        if self.stop.is_set():
            raise KeyboardInterrupt  # ends a worker's descent
        if isinstance(point, Failure):
            self.failure = self.failure or point
        elif self.best is None or point.value < self.best.value:
            self.best = point

    def catch_up(self) -> None:
        """Starts that ran on a cluster or in an earlier run were not watched."""
        if not (ranked := self.ranked()):
            if self.first and self.failure is None and self.descents:
                self.watch(self.problem.evaluate(*self.first))
        elif self.best is None or ranked[0].value < self.best.value:
            self.watch(self.problem.evaluate(ranked[0].x, ranked[0].prediction.tolerances))

    def finely(
        self, start: np.ndarray, tolerances: Tolerances | None = None, share: float = 1.0
    ) -> Descent[Point]:
        """Descend with a share of the steps that are left."""

        def watch(point: Point | Failure) -> None:
            self.watch(point)
            self.evaluations += 1
            self.progress("steps", self.evaluations, None)

        steps, before = int(share * max(self.steps - self.used, 0)), self.evaluations
        found = descend(self.problem, start, tolerances, steps=steps, watch=watch)
        self.used += self.evaluations - before - 1
        return found

    def finish(self, start: np.ndarray, tune: bool) -> Descent[Point]:
        """Descend at the solver's full accuracy. Networks go most of the way more coarsely."""
        if not (self.steps and _learns(self.problem)):
            return self.finely(start)
        rough = self.finely(start, self.tolerances(True))
        if rough.point is None:
            return rough
        if tune and rough.status == CONVERGED:
            rough = self.loosened(rough, rough.point)
        assert rough.point is not None
        return _joined(rough, self.finely(rough.point.x))

    def finish_best(self, tune: bool) -> Descent[Point] | None:
        """Of optima that fit equally well, such as mirror images, the user's start decides."""

        def finished(point: Point) -> Descent[Point]:
            self.used, rough = 0, next(d for d in self.descents if d.point is point)
            return _joined(rough._replace(failed_solves=0), self.finish(point.x, tune))

        best = next((found for found in map(finished, self.ranked()) if found.point), None)
        own, space = self.descents[0].point, self.problem.searched
        if best and best.point and own and not _learns(self.problem):
            distance = np.abs(own.x - best.point.x) * space.free
            if own.value < best.point.value + SAME and (distance > 0.2 * space.unit(own.x)).any():
                other, tie = finished(own), best.point.value + 1e-6 + best.point.resolution
                if other.point and other.point.value < tie:
                    return other
        return best

    def loosened(self, descent: Descent[Point], point: Point) -> Descent[Point]:
        """Go on under a weaker penalty, if the data call for one and that too converges."""
        kept = self.problem, self.best
        with threads_for(self.problem):
            penalty = better_penalty(self.problem, point)
        if penalty is not None:
            self.problem = replace(self.problem, penalty=penalty)
            self.best = point._replace(value=np.inf)  # the objective has changed
            further = self.finely(point.x, self.tolerances(True), share=0.3)
            if further.status == CONVERGED:
                return _joined(descent, further)
        self.problem, self.best = kept
        return descent

    def tolerances(self, own_start: bool) -> Tolerances:
        full = self.problem.program.tolerances
        limit = full.max_steps if own_start else min(full.max_steps, 5000)
        return Tolerances(max(full.rtol, COARSE), limit)

    def coarsely(
        self, starts: Sequence[np.ndarray], own: int, total: int | None, gradual: bool = False
    ) -> None:
        """The first `own` of the starts are the user's."""
        problem, steps = self.problem, min(self.steps, 150)
        items = [(start, self.tolerances(i < own)) for i, start in enumerate(starts)]
        self.first = self.first or items[0]
        if gradual or (width := _width(problem, items)) == 1:
            results = share_out(partial(_coarse, problem, steps, gradual), items, watch=self.watch)
        else:
            groups = [items[i : i + width] for i in range(0, len(items), width)]
            job = partial(_coarse_together, problem, steps, width)
            results = chain.from_iterable(share_out(job, groups, watch=self.watch))
        for found in results:
            self.descents.append(found)
            self.progress("starts", len(self.descents), total)

    def promising(self, count: int, rng: np.random.Generator) -> list[np.ndarray]:
        """Where constants were guessed, most of the range is flat: take the best of many."""
        if not (self.problem.unknowns.guessed.any() or self.problem.start_priors):
            return list(scatter(self.problem, count, rng))

        def value(x: np.ndarray) -> float:
            point = self.problem.evaluate(x, self.tolerances(False)._replace(rtol=1e-3))
            return np.inf if isinstance(point, Failure) else point.value

        candidates = scatter(self.problem, 6 * count, rng)
        return list(candidates[np.argsort(list(run_all(value, candidates)), kind="stable")[:count]])

    def until_agreed(self, rng: np.random.Generator) -> None:
        """Add rounds of starts until several have ended in the best optimum."""
        problem = self.problem
        large = len(problem.cells.observed) * problem.unknowns.shared_size > 200_000
        size, most, agreeing, same = _ROUND, _MOST, _AGREEING, SAME
        if large or _learns(problem):
            size, most, agreeing = (2, 8, 2) if large else (4, 12, 3)
            same = 1.0 if _learns(problem) else SAME
        # Over ranges of many decades, a poor optimum can draw far more starts than the best.
        wary = most - 3 * size if problem.start_priors else 0
        most *= 4 if wary > 0 else 1
        self.coarsely([problem.unknowns.start, *self.promising(size - 1, rng)], 1, None)
        while len(self.descents) < most:
            values = [point.value for point in self.ranked()]
            early = len(self.descents) < wary
            needed = max(len(self.descents) // 2, size) + 1 if early else agreeing
            if sum(value < values[0] + same for value in values) >= needed:
                break
            self.coarsely(self.promising(size, rng), 0, None)
        if problem.model.states and (ranked := self.ranked()):
            best = problem.evaluate(ranked[0].x, ranked[0].prediction.tolerances)
            if isinstance(best, Point) and explains_little(problem, best):
                starts = [problem.unknowns.start, *scatter(problem, size - 1, rng)]
                self.coarsely(starts, 1, None, gradual=True)

    def ranked(self) -> list[Point]:
        return sorted((d.point for d in self.descents if d.point), key=lambda point: point.value)


def search(
    problem: Problem,
    starts: int | Sequence[np.ndarray] | None = None,
    *,
    steps: int = STEPS,
    seed: int = 0,
    tune: bool = False,
    progress: Progress = lambda what, done, total: None,
) -> Found:
    """`starts` is a number, the starts themselves, or None for as many as prove necessary.

    With `tune`, the penalty on network weights is chosen from the data.
    """
    if tune and _learns(problem):
        problem = replace(problem, penalty=first_penalty(problem))
    unknowns, run = problem.unknowns, _Search(problem, steps, progress)
    # A network that the user built and bounded is trusted to start somewhere sensible.
    trusted = _learns(problem) and not (unknowns.guessed.any() or problem.model.equations)
    if starts is None and (trusted or not steps):
        starts = 1
    own = 1 if isinstance(starts, int) else len(starts or ())
    if isinstance(starts, int):
        more = scatter(problem, starts - 1, np.random.default_rng(seed)) if starts > 1 else ()
        starts = [unknowns.start, *more]
    try:
        if starts is not None and len(starts) == 1:
            run.descents.append(final := run.finish(starts[0], tune))
        else:
            if starts is None:
                run.until_agreed(np.random.default_rng(seed))
            else:
                run.coarsely(starts, own, len(starts))
            final = run.finish_best(tune)
    except KeyboardInterrupt:
        try:
            run.catch_up()
        finally:
            run.stop.set()
        if run.best is None:
            raise
        final = Descent(run.best, INTERRUPTED, [(run.best.value, run.best.x)], 0)
    count = max(len(run.descents), 1)
    if final is None or final.point is None:
        run.catch_up()
        assert run.failure is not None
        tried = f"All {count} starts failed." if count > 1 else "The starting values do not work."
        raise SolveError(f"{tried} {run.failure.reason()}")
    failed_starts = sum(descent.point is None for descent in run.descents)
    failed_solves = sum(d.failed_solves for d in run.descents if d is not final)
    return Found(
        final.point, final.status, final.path, [(p.value, p.x) for p in run.ranked()],
        count, failed_starts, failed_solves + final.failed_solves, run.problem.penalty,
    )  # fmt: skip
