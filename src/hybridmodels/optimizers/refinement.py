"""The last descent of a search: at full accuracy, and under priors that the data choose."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, field
from threading import Event

import numpy as np

from hybridmodels.inference.autocorrelation import worth_of_data
from hybridmodels.inference.kinetic_rates import corrections
from hybridmodels.inference.latent import LatentNormal
from hybridmodels.inference.point import Failure, Point, solved
from hybridmodels.inference.problem import Problem
from hybridmodels.inference.run_effects import run_effects
from hybridmodels.simulation.program import Tolerances

from .descent import COARSE, descend, learns, threads_for
from .evidence import determined_weights, reweighed, without_idle_corrections
from .levenberg_marquardt import Descent

_PRIOR_ROUNDS, _PRIOR_STEPS = 12, 15  # the most priors tried, and the most steps under each
_SPARE_RUNS = 2  # beyond the effective weights; scatter would hardly leave so many without error
_DEPENDENT = 0.5  # the worth of an observation below which the prior is chosen again
_PRIOR_SETTLED = 0.1  # the gain under a new prior that is not worth another round

Progress = Callable[[str, int, int | None], None]
"""Told what is being counted, how far that has come, and the total where there is one."""


def joined(first: Descent[Point], second: Descent[Point]) -> Descent[Point]:
    """One descent, from two of which the second began where the first ended."""
    failures = first.failed_solves + second.failed_solves
    return second._replace(path=first.path[:-1] + second.path, failed_solves=failures)


@dataclass
class Refiner:
    """Descents in this thread. `best` is the best point of any evaluation, for Ctrl-C to return."""

    problem: Problem
    steps: int
    tune: bool
    progress: Progress
    _: KW_ONLY
    best: Point | None = None
    failure: Failure | None = None
    stop: Event = field(default_factory=Event)
    evaluations: int = 0
    used_steps: int = 0

    def watch(self, point: Point | Failure) -> None:
        if self.stop.is_set():
            raise KeyboardInterrupt  # ends a worker's descent
        if isinstance(point, Failure):
            self.failure = self.failure or point
        elif self.best is None or point.value < self.best.value:
            self.best = point

    def refine(self, start: np.ndarray) -> Descent[Point]:
        """Descend at the solver's full accuracy. Weights go most of the way more coarsely."""
        if not (self.steps and learns(self.problem)):
            return self.descend(start)
        tunes = self.tune and self.problem.latent.is_estimated
        rough = self.descend(start, self.coarse(), 4 * _PRIOR_STEPS if tunes else None)
        if rough.point is not None and tunes:
            rough = self._under_better_priors(rough)
        if rough.point is None:
            return rough
        return joined(rough, self.descend(rough.point.x))

    def _under_better_priors(self, first: Descent[Point]) -> Descent[Point]:
        """Go on under priors that the evidence sets.

        If even then the residuals move together, start over, and count the data for less.
        What no rate can explain, such as an error in one run, would else call for a wild one.
        But a strong bend can pass for scatter between runs. So a fit that allows none comes first,
        and stands if it leaves only noise, with clearly fewer weights than one for each run.
        """
        before = self.problem
        descent = self._until_settled(first, worth=1.0)
        assert descent.point is not None
        if self.used_steps >= self.steps:
            return descent
        if (worth := worth_of_data(self.problem, descent.point)) < _DEPENDENT:
            self.problem, most = before, len(before.data) - _SPARE_RUNS
            if run_effects(before, descent.point) and not corrections(before):
                bent = self._until_settled(first, 1.0, scatter=False)
                assert bent.point is not None
                is_noise = worth_of_data(self.problem, bent.point) >= _DEPENDENT
                if is_noise and determined_weights(self.problem, bent.point) < most:
                    return bent
                self.problem = before
            descent = self._until_settled(first, worth)
        else:
            worth = 1.0
        assert descent.point is not None
        with threads_for(self.problem):
            latent = without_idle_corrections(self.problem, descent.point, worth)
        return descent if latent is self.problem.latent else self._under(latent, descent)

    def _until_settled(
        self, descent: Descent[Point], worth: float, scatter: bool = True
    ) -> Descent[Point]:
        """Set the prior and descend, in turn, until neither moves the other."""
        for _ in range(_PRIOR_ROUNDS):
            assert descent.point is not None
            with threads_for(self.problem):
                latent = reweighed(self.problem, descent.point, worth, scatter)
            last = len(descent.path) - 1
            descent = self._under(latent, descent)
            if descent.path[last][0] - descent.value < _PRIOR_SETTLED:
                break
        return descent

    def _under(self, latent: LatentNormal, descent: Descent[Point]) -> Descent[Point]:
        """Go on with a descent under another prior. Its losses so far are shifted to match."""
        assert descent.point is not None
        self.problem = self.problem.with_latent(latent)
        self.best = point = solved(self.problem.score(descent.point.x, descent.point.prediction))
        path = [(value + point.value - descent.value, x) for value, x in descent.path]
        further = self.descend(point.x, point.prediction.tolerances, _PRIOR_STEPS, known=point)
        return joined(descent._replace(path=path), further)

    def descend(
        self,
        start: np.ndarray,
        tolerances: Tolerances | None = None,
        most: int | None = None,
        known: Point | None = None,
    ) -> Descent[Point]:
        """Descend in this thread, with at `most` so many of the steps that are left."""

        def watch(point: Point | Failure) -> None:
            self.watch(point)
            self.evaluations += 1
            self.progress("steps", self.evaluations, None)

        steps, before = max(self.steps - self.used_steps, 0), self.evaluations
        steps = min(steps, most or steps)
        descent = descend(self.problem, start, tolerances, steps=steps, watch=watch, known=known)
        self.used_steps += self.evaluations - before - 1
        return descent

    def coarse(self) -> Tolerances:
        """The solver's tolerances for rough descents."""
        own = self.problem.tolerances
        return own._replace(rtol=max(own.rtol, COARSE))
