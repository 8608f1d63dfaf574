"""The search: linearise about the best fit so far, screen, refit the finalists, and repeat."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from hybridmodels.discovery.library.design_matrix import Libraries
from hybridmodels.discovery.library.terms import (
    Direction,
    Formula,
    Term,
    Terms,
    structure_of,
    tunable,
)
from hybridmodels.runtime.deadline import OutOfTime

from .budget import Budget
from .jobs import Job, Refits, Task
from .ranking import Trial, independent_share, tempered
from .regression import Regression, Response, finite, with_coefficients
from .screening import Screen

ROUNDS, FINALISTS, CARRIED = 5, 14, 12
_PILOT_SHARE = 0.7  # of the budget; the rest is for fitting its finalists to all the data
_LAST_START = 0.85  # of the budget; a fit to a large table that began later would overrun it
_Scored = list[tuple[float, Terms]]


class _Wish(NamedTuple):
    """A structure gets a second chance if it now promises a length `hope` that it missed."""

    formula: Formula
    near: Trial | None = None
    hope: float = -math.inf


class Search:
    """`admit` says which fits may lead the search, and be returned.

    Formulas come from `propose`, if there is one, and unless `screen` is off from the screen.
    Refits go out in batches that do not depend on the number of workers, and are taken in order.
    """

    def __init__(
        self,
        task: Task,
        budget: Budget,
        admit: Callable[[Trial], bool] = lambda trial: True,
        propose: Callable[[Response, Regression, Sequence[Direction]], _Scored] | None = None,
        screen: bool = True,
    ) -> None:
        self.task, self.space, self.budget, self._admit = task, task.space, budget, admit
        self.stage, self.share, self._base = 0, 1.0, 0.0
        self.trials: dict[Any, Trial] = {}
        self.in_pieces: list[Trial] = []
        self.unjudged: set[Formula] = set()
        self._costly = False  # whether only formulas that promise to lead are worth a refit
        self._attempts: Counter[Any] = Counter()
        self._refits, self._propose, self._screens = Refits(task), propose, screen

    @np.errstate(all="ignore")
    def run(self, pilot: "Search | None" = None) -> list[Trial]:
        """Fits of the last stage, best first.

        A `pilot` searches the same space on a part of the data, and this search goes on from there.
        """
        with self.budget.until_interrupted():
            if pilot:
                self._adopt(pilot)
            if not self.trials:
                self._round(None)
            if not self.trials:
                self._try([_Wish(Formula())])
            self._improve(0.7 if self.task.stages > 1 else 1.0)
        if self.task.stages > 1:
            self.in_pieces = self.ranked()
            with self.budget.until_interrupted():
                self._lengthen()
                self._improve(1.0)
        with self.budget.until_interrupted():
            self._temper()
        return self.ranked()

    def admit(self, trial: Trial) -> bool:
        """A fit whose proofs run out of time is not admitted."""
        try:
            with self.budget.proving():
                return trial.formula not in self.unjudged and self._admit(trial)
        except OutOfTime:
            self.unjudged.add(trial.formula)
            return False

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

    def fit(self, formula: Formula) -> Trial | None:
        """A fit that can be compared with the others."""
        return next(self._fits([Job(formula, None, self.stage, math.inf)]))

    def finish(self, trials: Sequence[Trial]) -> list[Trial]:
        """The same fits, with none given up early, as far as the budget allows."""
        fits = self._fits([Job(t.formula, t, self.stage, math.inf) for t in trials])
        finished = []
        for trial in trials:
            again = None if self.budget.spent() else next(fits)
            better = again and again.length < trial.length and self.admit(again)
            finished.append(again if again and better else trial)
        return finished

    def fall_back(self) -> list[Trial]:
        """Return to the fits of the first stage."""
        self.stage, self.share = 0, 1.0
        return self.in_pieces

    def _adopt(self, pilot: "Search") -> None:
        self.budget.usable = _PILOT_SHARE
        found = pilot.run()
        self.budget.usable = _LAST_START
        self.unjudged |= pilot.unjudged
        if not (leader := pilot.leader or next(iter(pilot.in_pieces), None)):
            return
        # In chaos, only the fits in pieces are any good.
        best = [leader, *pilot.in_pieces[:1]]
        self._keep([self._job(trial.formula, None) for trial in best])
        self._simplify(_pruned, 1)
        if near := self.leader:
            self._keep([self._job(near.formula, near)])
        # What only adds terms to the leader can wait for a round on all the data to ask for it.
        needed = {term.shape for term in leader.formula.terms}
        others = [t for t in found if not needed < {term.shape for term in t.formula.terms}]
        self._try(_Wish(trial.formula, near, math.inf) for trial in _carried(others))
        self._costly = bool(self.trials)

    def _lengthen(self) -> None:
        """Carry the fits through to the last stage."""
        carried = _carried(self.in_pieces)
        self.trials, self.stage = {}, self.task.stages - 1
        self._attempts.clear()
        through = tuple(range(1, self.stage))
        # The first goes ahead, so that the others have a rival.
        for batch in (carried[:1], carried[1:]):
            self._attempts.update(structure_of(t.formula.terms) for t in batch)
            self._keep([self._job(t.formula, t)._replace(through=through) for t in batch])

    def _job(self, formula: Formula, near: Trial | None) -> Job:
        rival = min((trial.length for trial in self.trials.values()), default=math.inf)
        # Guesses from the smoothed data get a few steps each. Only the best are worth more.
        rival = rival if near else -math.inf
        return Job(formula, near, self.stage, rival if self.share > 0.7 else math.inf)

    def _fits(self, jobs: Sequence[Job]) -> Iterator[Trial | None]:
        for trial in self._refits(jobs):
            usable = trial and math.isfinite(trial.length)
            yield tempered(trial, self.share, self._base) if trial and usable else None

    def _keep(self, jobs: Sequence[Job], at_least: int = 0) -> None:
        """Once there is a fit to return, the budget drops what is left of the batch."""
        fits = self._fits(jobs)
        for done in range(len(jobs)):
            if done >= at_least and self.trials and self.budget.spent():
                break
            if trial := next(fits):
                old = self.trials.setdefault(key := structure_of(trial.formula.terms), trial)
                self.trials[key] = min(old, trial, key=lambda each: each.length)
            self.budget.count()

    def _try(self, wishes: Iterable[_Wish]) -> None:
        """A structure that comes twice waits for the outcome of its first fit."""
        jobs, later = {}, []
        leader = self.leader if self._costly else None
        for wish in wishes:
            if leader and wish.hope >= leader.length - 1:
                continue
            old = self.trials.get(key := structure_of(wish.formula.terms))
            if key in jobs:
                later.append(wish)
            elif self._attempts[key] < 3 and (old is None or wish.hope <= old.length - 5):
                jobs[key] = self._job(wish.formula, wish.near)
        self._attempts.update(jobs.keys())
        self._keep(list(jobs.values()))
        if later:
            self._try(later)

    def _round(self, leader: Trial | None) -> None:
        self._look(leader)
        if not leader:
            best = self.ranked()[:4]
            self._keep([self._job(t.formula, t) for t in best[:1]], at_least=1)
            self._keep([self._job(t.formula, t) for t in best[1:]])
        self._simplify(_pruned, 3)
        if len(self.space.groups()) > 1 and self.space.ties:
            self._simplify(_tied, 6)

    def _simplify(self, simpler: Callable[[Trial], Iterable[Formula]], count: int) -> None:
        best = self.ranked()[:count]
        self._try([_Wish(formula, t, t.length - 3) for t in best for formula in simpler(t)])

    def _look(self, leader: Trial | None) -> None:
        response = self.task.linearise(leader, self.stage)._replace(share=self.share)
        families = self.space.families if self._screens else []
        grids = [finite(family.at(response.points, family.grid)) for family in families]
        groups = self.space.groups()
        held = _by_group(leader.formula.terms if leader else (), groups)
        shortlists = []
        for i, group in enumerate(groups):
            if leader and self.budget.spent():
                return
            kept = [term for j, terms in enumerate(held) if j != i for term in terms]
            regression = Regression(self.space, response, group, kept)
            found = self._propose(response, regression, group) if self._propose else []
            if self._screens:
                screen = Screen(Libraries(regression, group, grids), self.budget.spent)
                found = screen.search(held[i], *(terms for _, terms in found[:FINALISTS]))
            found = found or [(0.0, held[i])]
            now = regression.solve(held[i]) if leader else None
            offset = leader.length - regression.score(now) if leader and now else -math.inf
            shortlists.append([(score + offset, terms) for score, terms in _finalists(found)])

        def wish(chosen: Sequence[Terms], hope: float) -> _Wish:
            terms = tuple(term for terms in chosen for term in terms)
            return _Wish(with_coefficients(response, terms), leader, hope)

        current = [shortlist[0][1] for shortlist in shortlists]
        self._try([wish(current, min(shortlist[0][0] for shortlist in shortlists))])
        for i, shortlist in enumerate(shortlists):
            if best := self.leader:
                current = _by_group(best.formula.terms, groups)
            self._try(
                wish([*current[:i], terms, *current[i + 1 :]], hope)
                for hope, terms in shortlist
                # Far behind, only simpler formulas are of interest.
                if not best or hope < best.length + 25 or len(terms) < len(current[i])
            )


def _carried(ranked: Sequence[Trial]) -> list[Trial]:
    """The best fits, and the best of the simpler ones."""
    carried = [t for t in ranked[:CARRIED] if t.length < ranked[0].length + 15]
    for trial in ranked:
        if len(carried) < CARRIED + 4 and trial.complexity < min(t.complexity for t in carried):
            carried.append(trial)
    return carried


def _finalists(found: _Scored) -> _Scored:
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
