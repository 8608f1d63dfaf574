"""The search: linearise about the best fit so far, screen, refit the finalists, and repeat."""

import math
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from hybridmodels.fitting.marquardt import INTERRUPTED
from hybridmodels.fitting.search import Progress

from .library import Libraries
from .ranking import Trial, independent_share, tempered
from .regression import Regression, Response, finite, with_coefficients
from .screening import Screen
from .space import Space
from .terms import Direction, Formula, Term, Terms, structure_of, tunable

SECONDS = 45.0
ROUNDS, FINALISTS, CARRIED = 5, 14, 12


class Task(Protocol):
    """What is to be explained. Stages lead from an easy form of the fit to the real one."""

    space: Space
    stages: int
    series: np.ndarray  # for each residual, the run of measurements that it is in

    def linearise(self, trial: Trial | None, stage: int) -> Response: ...

    def refit(
        self, formula: Formula, near: Trial | None, stage: int, rival: float
    ) -> Trial | None: ...


@dataclass
class Budget:
    """Its seconds are the only way in which the speed of the machine can change a result."""

    seconds: float = SECONDS
    fits: int | None = None
    progress: Progress = lambda what, done, total: None
    began: float = field(default_factory=time.monotonic)
    done: int = 0
    cut_by: str | None = None

    def __post_init__(self) -> None:
        if not self.seconds > 0:
            raise ValueError(
                f"The budget must be a positive number of seconds, not {self.seconds}."
            )

    def started(self, progress: Progress) -> "Budget":
        return Budget(self.seconds, self.fits, progress)

    def count(self) -> None:
        self.done += 1
        self.progress("formulas", self.done, self.fits)

    def spent(self, share: float = 1.0) -> bool:
        if self.cut_by != INTERRUPTED:
            if self.fits is not None and self.done >= share * self.fits:
                self.cut_by = f"stopped at its limit of {self.fits} formulas"
            elif time.monotonic() - self.began > share * self.seconds:
                self.cut_by = f"stopped at its budget of {self.seconds:g} s"
            else:
                return False
        return True

    @contextmanager
    def until_interrupted(self) -> Iterator[None]:
        try:
            yield
        except KeyboardInterrupt:
            if self.cut_by == INTERRUPTED or not self.done:
                raise
            self.cut_by = INTERRUPTED


class Search:
    """`admit` says which fits may lead the search, and be returned."""

    def __init__(
        self, task: Task, budget: Budget, admit: Callable[[Trial], bool] = lambda trial: True
    ) -> None:
        self.task, self.space, self.budget, self.admit = task, task.space, budget, admit
        self.stage, self.share, self._base = 0, 1.0, 0.0
        self.trials: dict[Any, Trial] = {}
        self.in_pieces: list[Trial] = []
        self._attempts: Counter[Any] = Counter()
        self._screens = True

    @np.errstate(all="ignore")
    def run(self, suggestions: Iterable[Formula] = (), *, screen: bool = True) -> list[Trial]:
        """Fits of the last stage, best first. `suggestions` compete with what is found.

        Without `screen` nothing else is looked for: the best of them are only polished and pruned.
        """
        self._screens = screen
        with self.budget.until_interrupted():
            for formula in suggestions:
                self._refit(formula, None)
            self._round(None)
            if not self.trials:
                self._refit(Formula(), None)
            self._improve(0.7 if self.task.stages > 1 else 1.0)
        if self.task.stages > 1:
            self.in_pieces = self.ranked()
            with self.budget.until_interrupted():
                self._lengthen()
                self._improve(1.0)
        with self.budget.until_interrupted():
            self._temper()
        return self.ranked()

    def ranked(self) -> list[Trial]:
        return sorted(self.trials.values(), key=lambda trial: trial.length)

    @property
    def leader(self) -> Trial | None:
        ranked = self.ranked()
        return next(filter(self.admit, ranked[:30]), ranked[0] if ranked else None)

    def _improve(self, share: float) -> None:
        for _ in range(ROUNDS):
            if (before := self.leader) is None or self.budget.spent(share):
                break
            self._round(before)
            after = self.leader or before
            if after.length > before.length - 1:
                break

    def _temper(self) -> None:
        """If the residuals of the best fit drift, count them for less, and look again."""
        if not (best := self.leader):
            return
        self.share, self._base = independent_share(best.residuals, self.task.series), best.misfit
        self.trials = {key: tempered(t, self.share, self._base) for key, t in self.trials.items()}
        if self.share < 0.7 and not self.budget.spent():
            self._round(self.leader)

    def fit(self, formula: Formula, near: Trial | None, rival: float) -> Trial | None:
        """A fit that can be compared with the others. It may stop short if `rival` is far ahead."""
        trial = self.task.refit(formula, near, self.stage, rival if self.share > 0.7 else math.inf)
        return (
            tempered(trial, self.share, self._base)
            if trial and math.isfinite(trial.length)
            else None
        )

    def finish(self, trial: Trial) -> Trial:
        again = None if self.budget.spent() else self.fit(trial.formula, trial, math.inf)
        return again if again and again.length < trial.length and self.admit(again) else trial

    def fall_back(self) -> list[Trial]:
        """Return to the fits of the first stage."""
        self.stage, self.share = 0, 1.0
        return self.in_pieces

    def _lengthen(self) -> None:
        """Carry the best fits, and the best of the simpler ones, through to the last stage."""
        best = self.in_pieces[:1]
        carried = [t for t in self.in_pieces[:CARRIED] if t.length < best[0].length + 15]
        for trial in self.in_pieces:
            if len(carried) < CARRIED + 4 and trial.complexity < min(t.complexity for t in carried):
                carried.append(trial)
        self.trials, self.stage = {}, self.task.stages - 1
        self._attempts.clear()
        for trial in carried:
            if self.trials and self.budget.spent():
                break
            for stage in range(1, self.stage):
                trial = self.task.refit(trial.formula, trial, stage, trial.length + 100) or trial
            self._refit(trial.formula, trial)

    def _refit(self, formula: Formula, near: Trial | None, hope: float = -math.inf) -> None:
        """A structure gets a second chance if it now promises a length `hope` that it missed."""
        key = structure_of(formula.terms)
        old = self.trials.get(key)
        if self._attempts[key] >= 3 or (old is not None and hope > old.length - 5):
            return
        if self.trials and self.budget.spent():
            return
        self._attempts[key] += 1
        rival = min((trial.length for trial in self.trials.values()), default=math.inf)
        # Guesses from the smoothed data get a few steps each. Only the best are worth more.
        self._keep(self.fit(formula, near, rival if near else -math.inf))

    def _keep(self, trial: Trial | None) -> None:
        self.budget.count()
        if trial is not None:
            old = self.trials.setdefault(key := structure_of(trial.formula.terms), trial)
            self.trials[key] = min(old, trial, key=lambda each: each.length)

    def _round(self, leader: Trial | None) -> None:
        if self._screens:
            self._screen(leader)
        for trial in self.ranked()[: 0 if leader else 4]:
            self._keep(self.fit(trial.formula, trial, self.ranked()[0].length))
        for trial in self.ranked()[:3]:
            for formula in _pruned(trial):
                self._refit(formula, trial, trial.length - 3)
        if len(self.space.groups()) > 1 and self.space.ties:
            for trial in self.ranked()[:6]:
                for formula in _tied(trial):
                    self._refit(formula, trial, trial.length - 3)

    def _screen(self, leader: Trial | None) -> None:
        response = self.task.linearise(leader, self.stage)._replace(share=self.share)
        grids = [finite(family.at(response.points, family.grid)) for family in self.space.families]
        groups = self.space.groups()
        held = _by_group(leader.formula.terms if leader else (), groups)
        shortlists = []
        for i, group in enumerate(groups):
            if leader and self.budget.spent():
                return
            kept = [term for j, terms in enumerate(held) if j != i for term in terms]
            regression = Regression(self.space, response, group, kept)
            found = Screen(Libraries(regression, group, grids), self.budget.spent).search(held[i])
            now = regression.solve(held[i]) if leader else None
            offset = leader.length - regression.score(now) if leader and now else -math.inf
            shortlists.append([(score + offset, terms) for score, terms in _finalists(found)])

        def refit(chosen: Sequence[Terms], hope: float) -> None:
            terms = tuple(term for terms in chosen for term in terms)
            self._refit(with_coefficients(response, terms), leader, hope)

        current = [shortlist[0][1] for shortlist in shortlists]
        refit(current, min(shortlist[0][0] for shortlist in shortlists))
        for i, shortlist in enumerate(shortlists):
            if best := self.leader:
                current = _by_group(best.formula.terms, groups)
            for hope, terms in shortlist:
                # Far behind, only simpler formulas are of interest.
                if not best or hope < best.length + 25 or len(terms) < len(current[i]):
                    refit([*current[:i], terms, *current[i + 1 :]], hope)


def _finalists(found: list[tuple[float, Terms]]) -> list[tuple[float, Terms]]:
    """The best few, and the best of each smaller size, in case the screen is too trusting."""
    best, size = found[0][0], len(found[0][1])
    chosen = [i for i, (score, _) in enumerate(found[:FINALISTS]) if i < 4 or score < best + 10]
    kinds = {
        (len(terms), bool(tunable(terms))): i for i, (_, terms) in reversed(list(enumerate(found)))
    }
    chosen += [i for (count, _), i in kinds.items() if size - 3 <= count <= size + 1 and count]
    return [found[i] for i in sorted(set(chosen))]


def _by_group(terms: Iterable[Term], groups: Sequence[Sequence[Direction]]) -> list[Terms]:
    """A term that several groups share becomes a term of each."""
    if len(groups) == 1:
        return [tuple(terms)]
    return [
        tuple(term._replace(direction=group[0]) for term in terms if term.direction[i])
        for i, group in enumerate(groups)
    ]


def _pruned(trial: Trial) -> Iterator[Formula]:
    """The formula without each term that the data hardly need."""
    terms, coefficients = trial.formula
    for i, (coefficient, variance) in enumerate(zip(coefficients, np.diag(trial.covariance))):
        if coefficient**2 < 16 * variance:
            yield Formula(terms[:i] + terms[i + 1 :], coefficients[:i] + coefficients[i + 1 :])


def _tied(trial: Trial) -> Iterator[Formula]:
    """The formula with one coefficient for a term that leaves one equation and enters another."""
    terms, coefficients = trial.formula
    errors = np.sqrt(np.diag(trial.covariance))
    alike = defaultdict(list)
    for i in np.argsort(np.abs(coefficients)):
        alike[terms[i].shape].append(i)
    merges = []
    for indices in alike.values():
        while indices:
            first, *others = indices
            shares = {first: 1}
            for i in others:
                share = round(coefficients[i] / coefficients[first])
                gap = abs(coefficients[i] - share * coefficients[first])
                if abs(share) <= 2 and gap < 3 * (errors[i] + abs(share) * errors[first]):
                    shares[i] = share
            indices = [i for i in others if i not in shares]
            if len(shares) > 1:
                merges.append(shares)

    def merged(merges: list[dict[int, int]]) -> Formula:
        parts = dict(enumerate(zip(terms, coefficients)))
        for shares in merges:
            first = next(iter(shares))
            direction = np.dot([*shares.values()], [parts.pop(i)[0].direction for i in shares])
            sign = np.sign(direction[np.flatnonzero(direction)[0]]) if direction.any() else 1
            term = terms[first]._replace(direction=tuple((sign * direction).tolist()))
            parts[first] = term, float(sign * coefficients[first])
        return Formula(*zip(*parts.values()))

    if merges:
        yield merged(merges)
    if len(merges) > 1:
        yield from (merged([shares]) for shares in merges)
