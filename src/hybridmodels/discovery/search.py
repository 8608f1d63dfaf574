"""The search: linearise about the best fit so far, screen, refit the finalists, and repeat."""

import math
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Protocol

import numpy as np

from .ranking import Trial
from .regression import Regression, Response, finite, with_coefficients
from .screening import Screen, Terms
from .space import Space
from .terms import Direction, Formula, Term, structure_of, tunable

ROUNDS, FINALISTS, CARRIED = 5, 14, 12


class Task(Protocol):
    """What is to be explained. Stages lead from an easy form of the fit to the real one."""

    space: Space
    stages: int

    def linearise(self, trial: Trial | None, stage: int) -> Response: ...

    def refit(self, formula: Formula, near: Trial | None, stage: int, rival: float) -> Trial | None: ...


class Budget:
    """The only way in which the speed of the machine can change a result."""

    def __init__(self, seconds: float) -> None:
        if not seconds > 0:
            raise ValueError(f"The time budget must be a positive number of seconds, not {seconds}.")
        self.seconds, self._began, self.ran_out = seconds, time.monotonic(), False

    def spent(self, share: float = 1.0) -> bool:
        over = time.monotonic() - self._began > share * self.seconds
        self.ran_out |= over
        return over


class Search:
    """`admit` says which fits may lead the search, and be returned."""

    def __init__(
        self, task: Task, budget: Budget, admit: Callable[[Trial], bool] = lambda trial: True
    ) -> None:
        self.task, self.space, self.budget, self.admit = task, task.space, budget, admit
        self.stage = 0
        self.trials: dict[Any, Trial] = {}
        self.in_pieces: list[Trial] = []
        self._attempts: Counter[Any] = Counter()

    def run(self, suggestions: Iterable[Formula] = ()) -> list[Trial]:
        """Fits of the last stage, best first. `suggestions` compete with what is found."""
        with np.errstate(all="ignore"):
            for formula in suggestions:
                self._refit(formula, None)
            self._round(None)
            self._improve(0.7 if self.task.stages > 1 else 1.0)
            if self.task.stages > 1:
                self.in_pieces = self.ranked()
                self._lengthen()
                self._improve(1.0)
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

    def _lengthen(self) -> None:
        """Carry the best fits, and the best of each size, through to the last stage."""
        by_size = {len(t.formula.constants): t for t in reversed(self.in_pieces[: 4 * CARRIED])}
        carried = {id(t): t for t in (*self.in_pieces[:CARRIED], *by_size.values())}
        self.trials, self.stage = {}, self.task.stages - 1
        self._attempts.clear()
        for trial in carried.values():
            if self.trials and self.budget.spent():
                break
            for stage in range(1, self.stage):
                trial = self.task.refit(trial.formula, trial, stage, -math.inf) or trial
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
        trial = self.task.refit(formula, near, self.stage, rival)
        if trial and math.isfinite(trial.length) and (old is None or trial.length < old.length):
            self.trials[key] = trial

    def _round(self, leader: Trial | None) -> None:
        response = self.task.linearise(leader, self.stage)
        grids = [finite(family.at(response.points, family.grid)) for family in self.space.families]
        groups = self.space.groups()
        held = _by_group(leader.formula.terms if leader else (), groups)
        shortlists = []
        for i, group in enumerate(groups):
            if leader and self.budget.spent():
                return
            kept = [term for j, terms in enumerate(held) if j != i for term in terms]
            regression = Regression(self.space, response, group, kept)
            found = Screen(regression, group, grids).search([held[i]])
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
                refit([*current[:i], terms, *current[i + 1 :]], hope)
        if len(groups) > 1:
            for trial in self.ranked()[:6]:
                for formula in _tied(trial) if self.space.ties else ():
                    self._refit(formula, trial, trial.length - 3)


def _finalists(found: list[tuple[float, Terms]]) -> list[tuple[float, Terms]]:
    """The best few, and the best of each smaller size, in case the screen is too trusting."""
    best, size = found[0][0], len(found[0][1])
    chosen = [i for i, (score, _) in enumerate(found[:FINALISTS]) if i < 4 or score < best + 10]
    kinds = {(len(terms), bool(tunable(terms))): i for i, (_, terms) in reversed(list(enumerate(found)))}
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
            direction = sum(n * np.array(parts.pop(i)[0].direction) for i, n in shares.items())
            sign = np.sign(direction[np.flatnonzero(direction)[0]]) if direction.any() else 1
            term = terms[first]._replace(direction=tuple((sign * direction).tolist()))
            parts[first] = term, float(sign * coefficients[first])
        return Formula(*zip(*parts.values()))

    if merges:
        yield merged(merges)
    if len(merges) > 1:
        yield from (merged([shares]) for shares in merges)
