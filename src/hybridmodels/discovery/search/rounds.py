"""The search: linearise about the best fit so far, screen, refit the finalists, and repeat."""

import math
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import NamedTuple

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
from hybridmodels.inference.autocorrelation import independent_share
from hybridmodels.runtime.deadline import OutOfTime

from .budget import Budget
from .jobs import RefitJob, Refits, SearchTask
from .ranking import FAR_BEHIND, TIE, FormulaFit, tempered
from .regression import Regression, Response, Scored, finite, with_coefficients
from .screening import Screen
from .simplification import with_shared_coefficients, without_a_term

# How much is tried. These trade time against the chance of missing a formula.
_ROUNDS = 5
_FINALISTS, _SURE_FINALISTS = 14, 4  # of a screen: at most, and whatever their scores
_CARRIED, _CARRIED_SIMPLER = 12, 4  # from one stage to the next
_FINISHED, _PRUNED, _MERGED = 4, 3, 6  # the best fits that are fitted fully, pruned and merged
_ATTEMPTS = 3  # at one structure
_MOST_JUDGED = 30  # fits, in looking for one that is admitted

# Margins in nats.
_PROGRESS = 1.0  # a round that gains less is the last
_SECOND_CHANCE = 5.0  # a structure is fitted again if it promises to gain this
_FINALIST_MARGIN, _CARRIED_MARGIN = 10.0, 15.0  # behind the best

# Shares of the budget.
_FIRST_STAGE = 0.7  # where there are several
_PRELIMINARY = 0.7  # the rest is for fitting its finalists to all the data
_LAST_START = 0.85  # a fit to a large table that began later would overrun the budget

_INDEPENDENT = 0.7  # residuals that are worth less than this change the order of formulas

Propose = Callable[[Response, Regression, Sequence[Direction]], Scored]


class _Request(NamedTuple):
    """A formula to refit from the fit `near`, and the length that the screen expects of it."""

    formula: Formula
    near: FormulaFit | None = None
    expected: float = -math.inf


class FormulaSearch:
    """`admit` says which fits may lead the search, and be returned.

    Terms that `is_hopeless` knows cannot be admitted are not worth a refit.

    Formulas come from `propose`, if there is one, and unless `screen` is off from the screen.
    Refits go out in batches that do not depend on the number of workers, and are taken in order.
    """

    def __init__(
        self,
        task: SearchTask,
        budget: Budget,
        admit: Callable[[FormulaFit], bool] = lambda fit: True,
        propose: Propose | None = None,
        screen: bool = True,
        is_hopeless: Callable[[Terms], bool] = lambda terms: False,
    ) -> None:
        self.task, self.space, self.budget = task, task.space, budget
        self.stage = 0
        self.share = 1.0
        """What a residual is worth beside an independent one."""
        self.first_stage: list[FormulaFit] = []
        """Its fits, best first, if the task has later stages."""
        self.unjudged: set[Formula] = set()
        """Those that `admit` had no time for."""
        self._admit, self._propose, self._screens = admit, propose, screen
        self._is_hopeless = is_hopeless
        self._refits = Refits(task)
        self._best: dict[Hashable, FormulaFit] = {}  # of each structure
        self._attempts: Counter[Hashable] = Counter()
        self._base = 0.0  # as in `tempered`
        self._only_leaders = False  # whether only formulas that promise to lead are worth a refit

    @np.errstate(all="ignore")
    def run(
        self, preliminary: "FormulaSearch | None" = None, guess: Formula | None = None
    ) -> list[FormulaFit]:
        """Fits of the last stage, best first.

        A `preliminary` search has the same space and a part of the data. This one goes on from it.
        A `guess` is fitted before all that the first screen finds.
        """
        with self.budget.until_interrupted():
            if preliminary:
                self._adopt(preliminary, guess)
            if not self._best:
                self._try([_Request(guess)] if guess else [])
                self._round(None)
            if not self._best:
                self._try([_Request(Formula())])
            self._improve(_FIRST_STAGE if self.task.stages > 1 else 1.0)
        if self.task.stages > 1:
            self.first_stage = self.ranked()
            with self.budget.until_interrupted():
                self._carry_to_last_stage()
                self._improve(1.0)
        with self.budget.until_interrupted():
            self._temper()
        return self.ranked()

    def admit(self, fit: FormulaFit) -> bool:
        """A fit whose proofs run out of time is not admitted."""
        try:
            with self.budget.proving():
                return fit.formula not in self.unjudged and self._admit(fit)
        except OutOfTime:
            self.unjudged.add(fit.formula)
            return False

    def ranked(self) -> list[FormulaFit]:
        return sorted(self._best.values(), key=lambda fit: fit.length)

    @property
    def leader(self) -> FormulaFit | None:
        """The best fit that is admitted, or else the best."""
        ranked = self.ranked()
        return next(filter(self.admit, ranked[:_MOST_JUDGED]), ranked[0] if ranked else None)

    def fit(self, formula: Formula) -> FormulaFit | None:
        """A fit that can be compared with the others."""
        return next(self._run([RefitJob(formula, None, self.stage, math.inf)]))

    def finish(self, fits: Sequence[FormulaFit]) -> list[FormulaFit]:
        """The same fits, with none given up early, as far as the budget allows."""
        refits = self._run([RefitJob(fit.formula, fit, self.stage, math.inf) for fit in fits])
        finished = []
        for fit in fits:
            again = None if self.budget.spent() else next(refits)
            is_better = again and again.length < fit.length and self.admit(again)
            finished.append(again if again and is_better else fit)
        return finished

    def fall_back(self) -> list[FormulaFit]:
        """Return to the fits of the first stage."""
        self.stage, self.share = 0, 1.0
        return self.first_stage

    def _improve(self, budget_share: float) -> None:
        """Run rounds until the leader stays."""
        for _ in range(_ROUNDS):
            before = self.leader
            if before is None or self.budget.spent(budget_share):
                break
            self._round(before)
            after = self.leader or before
            if after.length > before.length - _PROGRESS:
                break

    def _temper(self) -> None:
        """If the residuals of the best fit drift, count them for less, and look again."""
        leader = self.leader
        if leader is None:
            return
        self.share = independent_share(leader.residuals, self.task.series)
        self._base = leader.neg_log_likelihood
        self._best = {key: tempered(fit, self.share, self._base) for key, fit in self._best.items()}
        if self.share < _INDEPENDENT and not self.budget.spent():
            self._round(self.leader)

    def _adopt(self, preliminary: "FormulaSearch", guess: Formula | None) -> None:
        """Run the preliminary search, and refit its best formulas to all the data."""
        self.budget.usable = _PRELIMINARY
        found = preliminary.run(guess=guess)
        self.budget.usable = _LAST_START
        self.unjudged |= preliminary.unjudged
        in_intervals = preliminary.first_stage[:1]  # in chaos, only these are any good
        leader = preliminary.leader or next(iter(in_intervals), None)
        if leader is None:
            return
        self._keep([self._job(fit.formula, None) for fit in (leader, *in_intervals)])
        self._simplify(without_a_term, 1)
        near = self.leader
        if near:
            self._keep([self._job(near.formula, near)])
        # What only adds terms to the leader can wait for a round on all the data to ask for it.
        needed = {term.shape for term in leader.formula.terms}
        others = [fit for fit in found if not needed < {term.shape for term in fit.formula.terms}]
        self._try(_Request(fit.formula, near, math.inf) for fit in _worth_carrying(others))
        self._only_leaders = bool(self._best)

    def _carry_to_last_stage(self) -> None:
        carried = _worth_carrying(self.first_stage)
        self._best, self.stage = {}, self.task.stages - 1
        self._attempts.clear()
        through = tuple(range(1, self.stage))
        # The first goes ahead, so that the others have a rival.
        for batch in (carried[:1], carried[1:]):
            self._attempts.update(structure_of(fit.formula.terms) for fit in batch)
            self._keep([self._job(fit.formula, fit)._replace(through=through) for fit in batch])

    def _job(self, formula: Formula, near: FormulaFit | None) -> RefitJob:
        if self.share <= _INDEPENDENT:  # a job's lengths are not tempered, so it can have no rival
            rival = math.inf
        elif near is None:  # guesses from the smoothed data get a few steps each
            rival = -math.inf
        else:
            rival = min((fit.length for fit in self._best.values()), default=math.inf)
        return RefitJob(formula, near, self.stage, rival)

    def _run(self, jobs: Sequence[RefitJob]) -> Iterator[FormulaFit | None]:
        """The tempered fit of each job, or None where it fails."""
        for fit in self._refits(jobs):
            is_usable = fit and math.isfinite(fit.length)
            yield tempered(fit, self.share, self._base) if fit and is_usable else None

    def _keep(self, jobs: Sequence[RefitJob], at_least: int = 0) -> None:
        """Run jobs, and keep the best fit of each structure.

        Once there is a fit to return, the budget drops what is left of the batch.
        """
        fits = self._run(jobs)
        for done in range(len(jobs)):
            if done >= at_least and self._best and self.budget.spent():
                break
            fit = next(fits)
            if fit:
                key = structure_of(fit.formula.terms)
                self._best[key] = min(self._best.get(key, fit), fit, key=lambda each: each.length)
            self.budget.count()

    def _try(self, requests: Iterable[_Request]) -> None:
        """Refit those that are new, or promise more than before.

        A structure that comes twice waits for the outcome of its first fit.
        """
        jobs, later = {}, []
        leader = self.leader if self._only_leaders else None
        for request in requests:
            if leader and request.expected >= leader.length - _PROGRESS:
                continue
            key = structure_of(request.formula.terms)
            old = self._best.get(key)
            is_promising = old is None or request.expected <= old.length - _SECOND_CHANCE
            if key in jobs:
                later.append(request)
            elif is_promising and self._attempts[key] < _ATTEMPTS:
                jobs[key] = self._job(request.formula, request.near)
        self._attempts.update(jobs.keys())
        self._keep(list(jobs.values()))
        if later:
            self._try(later)

    def _round(self, leader: FormulaFit | None) -> None:
        """Screen about the leader, or about the smoothed data; refit; and try simpler formulas."""
        response = self.task.linearise(leader, self.stage)._replace(share=self.share)
        shortlists = self._screen(response, leader)
        if shortlists:
            self._refit_shortlists(response, leader, shortlists)
        if not leader:
            best = self.ranked()[:_FINISHED]
            self._keep([self._job(fit.formula, fit) for fit in best[:1]], at_least=1)
            self._keep([self._job(fit.formula, fit) for fit in best[1:]])
        self._simplify(without_a_term, _PRUNED)
        if len(self.space.groups()) > 1 and self.space.ties:
            self._simplify(with_shared_coefficients, _MERGED)

    def _simplify(self, simpler: Callable[[FormulaFit], Iterable[Formula]], count: int) -> None:
        best = self.ranked()[:count]
        self._try([_Request(each, fit, fit.length - TIE) for fit in best for each in simpler(fit)])

    def _screen(self, response: Response, leader: FormulaFit | None) -> list[Scored] | None:
        """For each group of directions, its finalists with the lengths that they should have.

        The leader's terms of the other groups stay. None if the budget runs out.
        """
        families = self.space.families if self._screens else []
        grids = [finite(family.at(response.points, family.grid)) for family in families]
        groups = self.space.groups()
        held = _by_group(leader.formula.terms if leader else (), groups)
        shortlists = []
        for i, group in enumerate(groups):
            if leader and self.budget.spent():
                return None
            kept = [term for j, terms in enumerate(held) if j != i for term in terms]
            regression = Regression(self.space, response, group, kept)
            found = self._propose(response, regression, group) if self._propose else []
            if self._screens:
                screen = Screen(Libraries(regression, group, grids), self.budget.spent)
                found = screen.search(held[i], *(terms for _, terms in found[:_FINALISTS]))
            found = [entry for entry in found if not self._is_hopeless(entry[1])]
            found = found or [(0.0, held[i])]
            now = regression.solve(held[i]) if leader else None
            offset = leader.length - regression.score(now) if leader and now else -math.inf
            shortlists.append([(score + offset, terms) for score, terms in _finalists(found)])
        return shortlists

    def _refit_shortlists(
        self, response: Response, leader: FormulaFit | None, shortlists: Sequence[Scored]
    ) -> None:
        """The first of every group together. Then each finalist, with the best of the others."""

        def request(chosen: Sequence[Terms], expected: float) -> _Request:
            terms = tuple(term for terms in chosen for term in terms)
            return _Request(with_coefficients(response, terms), leader, expected)

        current = [shortlist[0][1] for shortlist in shortlists]
        self._try([request(current, min(shortlist[0][0] for shortlist in shortlists))])
        for i, shortlist in enumerate(shortlists):
            best = self.leader
            if best:
                current = _by_group(best.formula.terms, self.space.groups())
            self._try(
                request([*current[:i], terms, *current[i + 1 :]], expected)
                for expected, terms in shortlist
                if not best or expected < best.length + FAR_BEHIND or len(terms) < len(current[i])
            )


def _worth_carrying(ranked: Sequence[FormulaFit]) -> list[FormulaFit]:
    """The best fits, and the best of the simpler ones."""
    carried = [fit for fit in ranked[:_CARRIED] if fit.length < ranked[0].length + _CARRIED_MARGIN]
    for fit in ranked:
        is_simpler = fit.complexity < min(other.complexity for other in carried)
        if is_simpler and len(carried) < _CARRIED + _CARRIED_SIMPLER:
            carried.append(fit)
    return carried


def _finalists(found: Scored) -> Scored:
    """The best few, and the best of each nearby size, in case the screen is too trusting."""
    best, size = found[0][0], len(found[0][1])
    chosen = {
        i
        for i, (score, _) in enumerate(found[:_FINALISTS])
        if i < _SURE_FINALISTS or score < best + _FINALIST_MARGIN
    }
    first_of_kind: dict[tuple[int, bool], int] = {}
    for i, (_, terms) in enumerate(found):
        if terms and size - 3 <= len(terms) <= size + 1:
            first_of_kind.setdefault((len(terms), bool(tunable(terms))), i)
    return [found[i] for i in sorted(chosen.union(first_of_kind.values()))]


def _by_group(terms: Iterable[Term], groups: Sequence[Sequence[Direction]]) -> list[Terms]:
    """The terms of each group. A term that several groups share becomes a term of each."""
    if len(groups) == 1:
        return [tuple(terms)]
    return [
        tuple(term._replace(direction=group[0]) for term in terms if term.direction[i])
        for i, group in enumerate(groups)
    ]
