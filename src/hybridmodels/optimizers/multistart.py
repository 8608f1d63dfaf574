"""Find the best optimum: descents from several starts, then a finer one from the best."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial, reduce
from itertools import chain
from operator import or_
from typing import NamedTuple

import numpy as np

from hybridmodels.inference.kinetic_rates import with_loose_trends
from hybridmodels.inference.latent import LatentNormal
from hybridmodels.inference.point import Failure, Point
from hybridmodels.inference.problem import Problem
from hybridmodels.inference.transforms import ParameterSpace
from hybridmodels.predictors import learned_predictors
from hybridmodels.runtime import devices
from hybridmodels.runtime.workers import run_all, share_out
from hybridmodels.simulation.program import Tolerances
from hybridmodels.solvers import SolveError
from hybridmodels.solvers.status import MANY_STATES, Variant

from .descent import (
    PUT_OFF,
    Start,
    Watch,
    descend,
    descend_together,
    learns,
    lock_step_width,
    unwatched,
)
from .horizon import Oscillations, explains_little, through_windows
from .levenberg_marquardt import FAILED, INTERRUPTED, STEPS, Descent
from .misplaced_events import without_outliers
from .refinement import Progress, Refiner, joined
from .starts import hops, scatter

SAME = 0.05  # optima whose log-likelihoods differ by less count as one
_ROUGH = 0.01  # the gain under which a descent from one of several starts ends
_ROUGH_STEPS = 150  # and its most steps
_RANDOM_SOLVER_STEPS = 5000  # a random start that needs more is hardly a good one
_CANDIDATES, _CANDIDATE_RTOL = 6, 1e-3  # random points evaluated for each start, and how roughly
_LARGE = 200_000  # entries of the Jacobian, beyond which each start is dear
_MOST_PUT_OFF = 0.25  # of the starts; if more need the careful solver, the optimum may well too
_WINDOW_ROUNDS, _WINDOW_STARTS = 4, 8  # the most rounds in growing windows, and listed starts
_MANY_STARTS = 16  # random ones, from which a search with a set number of them may hop
_HOP_ROUNDS = 60  # the most in a search
_PATIENCE = 1.5  # hops without a gain that end it, for each start that it may take

Optimiser = Callable[[Problem, np.ndarray], Descent[Point]]
"""Another method than Levenberg-Marquardt. It raises `SolveError` where a start fails."""


class Found(NamedTuple):
    point: Point
    status: str
    path: list[tuple[float, np.ndarray]]
    optima: list[tuple[float, np.ndarray]]
    """Where each start that did not fail ended, best first."""
    starts: int
    failed_starts: int
    failed_solves: int
    latent: LatentNormal
    """With the precisions that the search ended on."""
    space: ParameterSpace | None = None
    """If the search has found scales, or constants to hold."""

    def settings_in(self, problem: Problem) -> Problem:
        """The problem with those two."""
        problem = problem.with_latent(self.latent)
        if self.space is None:
            return problem
        return problem.with_space(scale=self.space.scale, free=problem.space.free & self.space.free)


class _Rounds(NamedTuple):
    """How starts are added until they agree."""

    size: int
    most: int
    agreeing: int
    same: float
    """The gap in the objective within which two starts agree."""

    @staticmethod
    def of(problem: Problem) -> "_Rounds":
        same = 1.0 if learns(problem) else SAME
        if len(problem.observations.observed) * problem.unknowns.shared_size > _LARGE:
            return _Rounds(size=2, most=8, agreeing=2, same=same)
        if learns(problem):  # the prior leaves few optima
            return _Rounds(size=2, most=12, agreeing=2, same=same)
        return _Rounds(size=8, most=64, agreeing=4, same=same)


def search(
    problem: Problem,
    starts: int | Sequence[np.ndarray] | None = None,
    *,
    steps: int = STEPS,
    seed: int = 0,
    tune: bool = False,
    windows: bool = True,
    optimiser: Optimiser | None = None,
    progress: Progress = lambda what, done, total: None,
) -> Found:
    """`starts` is a number, the starts themselves, or None for as many as prove necessary.

    With `tune`, the prior on weights is chosen from the data. Another `optimiser` gets
    one start by default, and takes each start all the way. With `windows`, starts that miss an
    oscillation are tried again on its early samples first, unless `steps` are few.
    """
    if tune and problem.latent.is_estimated:
        problem = problem.with_latent(with_loose_trends(problem))
    unknowns, rng = problem.unknowns, np.random.default_rng(seed)
    # A network that the user built and bounded is trusted to start somewhere sensible.
    trusted = learns(problem) and not (unknowns.guessed.any() or problem.model.equations)
    rates = learned_predictors(problem.model.predictors)
    trusted = trusted and not any(rate.is_kinetic for _, rate in rates)
    if starts is None and (trusted or optimiser or not steps):
        starts = 1
    own = 1 if isinstance(starts, int) else len(starts or ())
    if isinstance(starts, int):
        starts = [unknowns.start, *(scatter(problem, starts - 1, rng) if starts > 1 else ())]
    tries_windows = windows and optimiser is None and steps >= _ROUGH_STEPS
    oscillations = Oscillations.of(problem) if tries_windows else None
    run = _Multistart(problem, steps, tune, progress, oscillations)
    try:
        final = run.from_starts(starts, own, optimiser, rng)
        if run.was_too_lenient(final):
            run = _Multistart(problem, steps, tune, progress, oscillations, lenient=False)
            final = run.from_starts(starts, own, optimiser, rng)
        if tries_windows and problem.columns.dependencies.has_events:
            final = run.past_misplaced_events(final)
    except KeyboardInterrupt:
        final = run.interrupted()
        if final is None:
            raise
    return run.result(final)


def _rough_descent(
    problem: Problem,
    steps: int,
    gradual: Oscillations | None,
    start: Start,
    watch: Watch = unwatched,
) -> Descent[Point]:
    """With `gradual`, it first goes through growing windows of those oscillations."""
    x, tolerances = start
    if gradual is not None:
        x = through_windows(problem, gradual, start)
    return _slim(descend(problem, x, tolerances, steps=steps, tolerance=_ROUGH, watch=watch))


def _rough_descents(
    problem: Problem, steps: int, width: int, starts: Sequence[Start], watch: Watch = unwatched
) -> list[Descent[Point]]:
    return list(map(_slim, descend_together(problem, starts, width, steps, _ROUGH, watch)))


def _slim(descent: Descent[Point]) -> Descent[Point]:
    """There may be thousands of starts."""
    return descent._replace(point=descent.point and descent.point.without_derivatives())


@dataclass
class _Multistart(Refiner):
    """The descents so far."""

    oscillations: Oscillations | None
    lenient: bool = True
    """As in `Tolerances`, for the rough descents."""
    descents: list[Descent[Point]] = field(default_factory=list)
    hops: int = 0
    first_start: Start | None = None
    gradual: Oscillations | None = None
    """The oscillations, while every start goes through growing windows."""
    put_off: list[np.ndarray] = field(default_factory=list)
    """Random starts that need the careful solver, which takes longer to compile than a search."""

    @property
    def oscillates_clearly(self) -> bool:
        return self.oscillations is not None and self.oscillations.are_clear

    def from_starts(
        self,
        starts: Sequence[np.ndarray] | None,
        own: int,
        optimiser: Optimiser | None,
        rng: np.random.Generator,
    ) -> Descent[Point] | None:
        """The final descent. The first `own` of the starts are the user's."""
        if starts is None:
            self.until_agreed(rng)
        elif optimiser is not None:
            return self.each_with(optimiser, starts)
        elif len(starts) == 1 and not self.oscillates_clearly:
            self.descents.append(self.refine(starts[0]))
            return self.descents[0]
        else:
            self.roughly(starts, own, len(starts))
            if self.misses_oscillation():
                self.again_in_windows(starts[:_WINDOW_STARTS], own)
            if len(starts) - own >= _MANY_STARTS:
                self._hop_if_in_doubt(rng)
        return self.refine_best()

    def past_misplaced_events(self, final: Descent[Point] | None) -> Descent[Point] | None:
        """A better descent, if events that come too early or late have trapped this one."""
        while final is not None and final.point is not None:
            if (start := without_outliers(self.problem, final.point)) is None:
                break
            self.used_steps = 0
            other = self.descend(start)
            if not other.value < final.value - SAME:
                break
            trapped = self.ranked()[0]
            self.descents = [other if each is trapped else each for each in self.descents]
            final = other
        return final

    def was_too_lenient(self, final: Descent[Point] | None) -> bool:
        """Whether the optimum needs the careful solver, and the starts were compared without it."""
        rough = next((descent.point for descent in self.ranked()), None)
        if final is None or final.point is None or rough is None:
            return False
        # A large stiff model gets that solver unasked, so there only the value can tell.
        if len(self.problem.model.states) >= MANY_STATES and final.value < rough.value + SAME:
            return False
        needed, used = final.point.prediction.tolerances, rough.prediction.tolerances
        return used.lenient and Variant.CAREFUL in needed.variant & ~used.variant

    def ranked(self) -> list[Descent[Point]]:
        """The descents that did not fail, best first."""
        return sorted((d for d in self.descents if d.point), key=lambda descent: descent.value)

    def result(self, final: Descent[Point] | None) -> Found:
        count = max(len(self.descents), 1)
        if final is None or final.point is None:
            self._catch_up()
            assert self.failure is not None
            tried = (
                f"All {count} starts failed." if count > 1 else "The starting values do not work."
            )
            raise SolveError(f"{tried} {self.failure.reason()}")
        others = (descent for descent in self.descents if descent is not final)
        return Found(
            point=final.point,
            status=final.status,
            path=final.path,
            optima=[(d.value, d.point.x) for d in self.ranked() if d.point],
            starts=count,
            failed_starts=sum(descent.point is None for descent in self.descents),
            failed_solves=final.failed_solves + sum(descent.failed_solves for descent in others),
            latent=self.problem.latent,
        )

    def interrupted(self) -> Descent[Point] | None:
        """Stop the workers, and give the best so far; None if there is none."""
        try:
            self._catch_up()
        finally:
            self.stop.set()
        if self.best is None:
            return None
        for descent in self.descents:
            if descent.point is self.best:  # it ran to its end
                return descent._replace(status=INTERRUPTED, failed_solves=0)
        return Descent(self.best, self.best.value, INTERRUPTED, [(self.best.value, self.best.x)], 0)

    def each_with(self, optimiser: Optimiser, starts: Sequence[np.ndarray]) -> Descent[Point]:
        """The best of one whole descent from each start."""
        errors: list[SolveError] = []

        def attempt(start: np.ndarray) -> Descent[Point]:
            try:
                return optimiser(self.problem, start)
            except SolveError as error:
                errors.append(error)
                return Descent(None, np.inf, FAILED, [], 0)

        for descent in run_all(attempt, starts):
            self.descents.append(descent)
        if not self.ranked():
            raise errors[0]
        return self.ranked()[0]

    def until_agreed(self, rng: np.random.Generator) -> None:
        """Add rounds of starts until several have ended in the best optimum."""
        problem, rounds = self.problem, _Rounds.of(self.problem)
        self._add_round([problem.unknowns.start, *self._promising(rounds.size - 1, rng)], own=1)
        most = rounds.most + self._add_rounds_in_windows(rounds, rng)
        while len(self.descents) < most:
            if self._agree(rounds):
                break
            self._add_round(self._promising(rounds.size, rng), own=0)
            if self._agreeing(rounds) < rounds.agreeing:
                self._hop(1, rng)
        else:
            self._take_up_put_off()
        if self.put_off and self._explains_little():
            self._take_up_put_off()
        self._hop_if_in_doubt(rng)

    def _agreeing(self, rounds: _Rounds) -> int:
        values = [descent.value for descent in self.ranked()]
        return sum(value < values[0] + rounds.same for value in values)

    def _agree(self, rounds: _Rounds) -> bool:
        """Over ranges of many decades, a poor optimum can draw far more starts than the best.

        So there it takes a majority to stop early.
        """
        count = len(self.descents)
        if self.problem.start_priors and count < rounds.most - 3 * rounds.size:
            return self._agreeing(rounds) > max(count // 2, rounds.size)
        return self._agreeing(rounds) >= rounds.agreeing

    def _hop_if_in_doubt(self, rng: np.random.Generator) -> None:
        rounds = _Rounds.of(self.problem)
        enough = len(self.descents) // 4 + 1 if self.problem.start_priors else rounds.agreeing
        if self._agreeing(rounds) < enough:
            self._hop(round(_PATIENCE * rounds.most / rounds.size), rng)

    def _hop(self, patience: int, rng: np.random.Generator) -> None:
        """Basin hopping: descend from near the best optima, until so many rounds gain nothing.

        A better end takes the place of the descent that it set out from. One that comes back to the
        same optimum is no second witness for it.
        """
        is_brief = self.steps < _ROUGH_STEPS
        if self.problem.has_latent or self.gradual or is_brief or not self.ranked():
            return
        rounds, idle = _Rounds.of(self.problem), 0
        while idle < patience and self.hops < _HOP_ROUNDS * rounds.size:
            best = self.ranked()[0].value
            chosen = self._good_descents(rounds.size, rng)
            optima = [point for i in chosen if (point := self.descents[i].point)]
            hasty = not any(Variant.CAREFUL in x.prediction.tolerances.variant for x in optima)
            places = hops(self.problem, np.array([point.x for point in optima]), rng)
            for i, descent in zip(chosen, self._descents_from([*places], 0, hasty)):
                if descent.value < self.descents[i].value - SAME:
                    self.descents[i] = descent
                self.hops += 1
                self.progress("hops", self.hops, None)
            idle = 0 if self.ranked()[0].value < best - rounds.same else idle + 1

    def _good_descents(self, count: int, rng: np.random.Generator) -> list[int]:
        """Places in `descents`: half the time of the best, a quarter of the next, and so on."""
        order = np.argsort([descent.value for descent in self.descents], kind="stable")
        ranks = np.minimum(rng.geometric(0.5, count), len(self.ranked())) - 1
        return order[ranks].tolist()

    def _add_rounds_in_windows(self, rounds: _Rounds, rng: np.random.Generator) -> int:
        """Add rounds while an oscillation is missed, and give the number of starts added."""
        are_clear = self.oscillates_clearly
        # Others would seldom come to agree with one lucky start.
        if not self.misses_oscillation(rank=rounds.agreeing - 1 if are_clear else 0):
            return 0
        before = len(self.descents)
        self.again_in_windows([self.problem.unknowns.start], own=1)
        for _ in range(_WINDOW_ROUNDS if are_clear else 1):
            self._add_round(self._promising(rounds.size, rng), own=0)
            if not self.misses_oscillation():
                break
        else:
            self.gradual = None  # windows have not helped
        return len(self.descents) - before

    def misses_oscillation(self, rank: int = 0) -> bool:
        """Whether the data oscillate, and the start of this rank does not follow them."""
        if self.oscillations is None:
            return False
        mean = self._predictions(rank)
        return mean is None or self.oscillations.are_missed(self.problem, mean)

    def again_in_windows(self, places: Sequence[np.ndarray], own: int) -> None:
        """Repeat the first descents, which began at `places`. Each keeps its better end."""
        self.gradual = self.oscillations
        for i, descent in enumerate(self._descents_from(places, own)):
            if descent.value < self.descents[i].value:
                self.descents[i] = descent
            self.progress("starts in growing windows", i + 1, len(places))

    def _add_round(self, places: Sequence[np.ndarray], own: int) -> None:
        """Descend from each place, but put off the odd one that alone needs the careful solver."""
        self.roughly(places, own, None, hasty=True)
        variants = [d.point.prediction.tolerances.variant for d in self.descents if d.point]
        are_many = len(self.put_off) > _MOST_PUT_OFF * (len(self.put_off) + len(variants))
        if are_many or any(Variant.CAREFUL in variant for variant in variants):
            self._take_up_put_off()

    def _take_up_put_off(self) -> None:
        places, self.put_off = self.put_off, []
        if places:
            self.roughly(places, 0, None)

    def _predictions(self, rank: int) -> np.ndarray | None:
        """Where the descent of this rank ended, or the last; None if all have failed."""
        ends = [descent.point for descent in self.ranked() if descent.point]
        if not ends:
            return None
        end = ends[min(rank, len(ends) - 1)]
        if self.best is not None and end.value < self.best.value + SAME:  # that was kept whole
            return self.best.mean
        point = self.problem.evaluate(end.x, end.prediction.tolerances)
        return point.mean if isinstance(point, Point) else None

    def _explains_little(self) -> bool:
        mean = self._predictions(0)
        return mean is None or explains_little(self.problem, mean)

    def roughly(
        self, places: Sequence[np.ndarray], own: int, total: int | None, hasty: bool = False
    ) -> None:
        """Add a rough descent from each place. The first `own` of them are the user's.

        With `hasty`, any other that needs the careful solver at once is added to `put_off` instead.
        """
        for i, descent in enumerate(self._descents_from(places, own, hasty)):
            if descent.status == PUT_OFF:
                self.put_off.append(places[i])
                continue
            self.descents.append(descent)
            self.progress("starts", len(self.descents), total)

    def _descents_from(
        self, places: Sequence[np.ndarray], own: int, hasty: bool = False
    ) -> Iterator[Descent[Point]]:
        problem, steps = self.problem, min(self.steps, _ROUGH_STEPS)
        users = self.coarse()._replace(lenient=self.lenient)
        random = self._for_random_starts()._replace(hasty=hasty)
        starts = [Start(x, users if i < own else random) for i, x in enumerate(places)]
        self.first_start = self.first_start or starts[0]
        width = 1 if self.gradual else lock_step_width(problem, starts)
        if width == 1:
            job = partial(_rough_descent, problem, steps, self.gradual)
            return share_out(job, starts, watch=self.watch)
        groups = [starts[i : i + width] for i in range(0, len(starts), width)]
        job = partial(_rough_descents, problem, steps, width)
        return chain.from_iterable(share_out(job, groups, watch=self.watch))

    def refine_best(self) -> Descent[Point] | None:
        """Of optima that fit equally well, such as mirror images, the user's start decides."""

        def refined(rough: Descent[Point]) -> Descent[Point]:
            assert rough.point is not None
            self.used_steps = 0
            return joined(rough._replace(failed_solves=0), self.refine(rough.point.x))

        best = next((descent for descent in map(refined, self.ranked()) if descent.point), None)
        own, space = self.descents[0], self.problem.searched
        if best is None or best.point is None or own.point is None or learns(self.problem):
            return best
        distance = np.abs(own.point.x - best.point.x) * space.free
        if own.value < best.value + SAME and (distance > 0.2 * space.unit(own.point.x)).any():
            other = refined(own)
            if other.point and other.value < best.value + 1e-6 + best.point.resolution:
                return other
        return best

    def _for_random_starts(self) -> Tolerances:
        best = next((descent.point for descent in self.ranked()), None)
        most = max(_RANDOM_SOLVER_STEPS, 2 * best.prediction.steps if best else 0)
        most = min(self.problem.solver.max_steps, most)
        return self.coarse()._replace(max_steps=most, lenient=self.lenient)

    def _promising(self, count: int, rng: np.random.Generator) -> list[np.ndarray]:
        """Random starts. Around guesses most of the range is flat, so take the best of many."""
        problem = self.problem
        if self.gradual is not None:
            problem = self.gradual.window(problem) or problem
        if not (problem.unknowns.guessed.any() or problem.start_priors or learns(problem)):
            return list(scatter(problem, count, rng))
        if learns(problem):  # no other solver is compiled for a mere candidate
            solved_with = (d.point.prediction.tolerances.variant for d in self.descents if d.point)
            problem = problem.with_variants(reduce(or_, solved_with, Variant.FAST))
        tolerances = self._for_random_starts()._replace(rtol=_CANDIDATE_RTOL)

        def value(x: np.ndarray) -> float:
            point = problem.predict(x, tolerances)  # with derivatives, to need no other program
            if not isinstance(point, Failure):
                point = problem.score(x, point if problem.mixed else point.values_only())
            return np.inf if isinstance(point, Failure) else point.value

        candidates = scatter(self.problem, _CANDIDATES * count, rng)
        width = lock_step_width(problem, [Start(x, tolerances) for x in candidates])
        if width == 1 or devices.side_by_side():  # where another width is another program
            values = list(run_all(value, candidates))
        else:
            groups = ([*candidates[i : i + width]] for i in range(0, len(candidates), width))
            points = (problem.evaluate_together(x, [tolerances] * len(x), width) for x in groups)
            values = [getattr(point, "value", np.inf) for point in chain.from_iterable(points)]
        return list(candidates[np.argsort(values, kind="stable")[:count]])

    def _catch_up(self) -> None:
        """Set `best` or `failure` from the starts that ran on a cluster or in an earlier run."""
        ranked = self.ranked()
        if not ranked:
            if self.first_start and self.failure is None and self.descents:
                self.watch(self.problem.evaluate(*self.first_start))
            return
        point = ranked[0].point
        assert point is not None
        if point.mean.size:  # it was kept whole
            self.watch(point)
        elif self.best is None or point.value < self.best.value:
            self.watch(self.problem.evaluate(point.x, point.prediction.tolerances))
