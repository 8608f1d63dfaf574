"""Best-subset search: a beam for each number of terms, moved by adding, dropping and swapping.

All the columns of a library are scored against one fit by a single matrix product. Only the most
promising become formulas, and have their inner constants tuned.
"""

import heapq
import itertools
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from hybridmodels.discovery.library.design_matrix import ColumnGroup, Libraries, Library
from hybridmodels.discovery.library.terms import Term, Terms, opposite, structure_of, tunable

from .ranking import TIE
from .regression import Scored, Solution
from .subsets import best_subsets

# How much is tried. These trade time against the chance of missing a formula.
_WIDTHS = (3, 2, 2)  # of the beam, for formulas of each kind: with no, one and more inner constants
_PASSES, _POLISHED = 3, 6
_ATTEMPTS = 3  # at tuning one structure
_FEW = 5  # of the best, where there is no beam
_WIDEST_SUBSETS, _SUBSET_WORK = 150, 60_000  # the beam of plain sums: its width, and times columns

# Margins in nats.
_SECOND_CHANCE = 2.0  # a structure is tuned again from a start that promises to gain this
_BEAM_MARGIN = 12.0  # behind the best smaller formula, beyond which only a beam's first is expanded
_POLISH_MARGIN = 5.0  # behind the best


class _Opening(NamedTuple):
    """A solution with some terms taken out."""

    rest: Terms
    lost: np.ndarray
    """Orthonormal rows, in the solution's basis, that span what goes with those terms."""


class _Neighbour(NamedTuple):
    """A formula that waits to be tuned: `rest`, plus a group's terms at a `row` of its grid."""

    score: float
    number: int  # breaks ties
    rest: Terms
    group: ColumnGroup | None
    row: int


class _Scores(NamedTuple):
    """What each group of a library would score in an opening."""

    values: np.ndarray
    row: Callable[[int], int]
    """Where on a group's grid it scores that."""


def _open(fit: Solution, taken: Sequence[int]) -> _Opening:
    """Take out the terms at these places, and the constants that only they have."""
    rest = tuple(term for i, term in enumerate(fit.terms) if i not in taken)
    if not taken:
        return _Opening(rest, np.empty((0, len(fit.basis))))
    left = tunable(rest)
    gone = [*taken, *(j for j, f in enumerate(fit.owners, len(fit.terms)) if f not in left)]
    lost = fit.inverse()[gone]  # each row of R^-1 is orthogonal to all other columns
    lost /= np.linalg.norm(lost, axis=1)[:, None]
    return _Opening(rest, lost if len(gone) == 1 else np.linalg.qr(lost.T)[0].T)


def _kind(inner: int) -> int:
    """Which beam a formula with so many inner constants is in."""
    return min(inner, len(_WIDTHS) - 1)


def _best_row(gains: np.ndarray, starts: np.ndarray, group: int) -> int:
    return int(gains[starts[group] : starts[group + 1]].argmax())


def _with_fewer_factors(term: Term) -> list[Term]:
    single = [(factor,) for factor in term.factors if len(term.factors) > 1]
    return [term._replace(factors=factors) for factors in ((), *single)]


class Screen:
    """The search for the terms of one group. It is cut short once `stop` says so."""

    def __init__(self, libraries: Libraries, stop: Callable[[], bool]) -> None:
        self.libraries, self.base, self.stop = libraries, libraries.base(), stop
        self.regression, self.space = libraries.regression, libraries.space
        # Both by the number of terms and the kind.
        self._waiting: dict[tuple[int, int], list[_Neighbour]] = defaultdict(list)
        self._beams: dict[tuple[int, int], list[tuple[float, Solution]]] = defaultdict(list)
        self._tried: dict[Hashable, tuple[float, int]] = {}  # the best score, and the attempts
        self._expanded: dict[int, Solution] = {}
        self._polished: list[Solution] = []
        self._numbers = itertools.count()

    def search(self, *known: Terms) -> Scored:
        """Formulas with their scores, best first. `known` are good places to start."""
        for terms in ((), *known, *self._plain_sums()):
            self._try(terms)
        for size in range(self.space.most_terms + 1):
            if self.stop():
                break
            if self._settle(size, _PASSES) and size > 2:
                self._settle(size - 1, 1)
            score, fit = self._ranked()[0]
            beyond = size - len(fit.terms)
            if size >= 2 and (beyond > 1 or (beyond == 1 and self._best([size]) > score + TIE)):
                break
        # Better factors may have made terms idle, and fewer terms may call for other factors.
        for _ in range(_PASSES + 1):
            self._polish()
            size = len(self._ranked()[0][1].terms)
            if self.stop() or not any([self._settle(n, 2) for n in (size, size - 1) if n > 0]):
                break
        return [(score, fit.terms) for score, fit in self._ranked()]

    def _ranked(self) -> list[tuple[float, Solution]]:
        return sorted(itertools.chain(*self._beams.values()), key=lambda entry: entry[0])

    def _best(self, sizes: Iterable[int]) -> float:
        """The best score of any formula with one of these numbers of terms."""
        beams = [self._beams[key] for key in itertools.product(sizes, range(len(_WIDTHS)))]
        return min((beam[0][0] for beam in beams if beam), default=np.inf)

    def _plain_sums(self) -> Iterator[Terms]:
        """The best few of each size among sums of terms that have no grid."""
        base, regression = self.base, self.regression
        plain = [i for i, group in enumerate(base.column_groups) if group.size == 1]
        if not plain:
            return
        subsets = best_subsets(
            base.columns[base.starts[plain]],
            regression.target,
            base.costs[plain],
            regression.neg_log_likelihood,
            self.space.signed,
            width=min(_WIDEST_SUBSETS, _SUBSET_WORK // len(plain) + 20),
        )
        for rows in itertools.islice(subsets, self.space.most_terms):
            for row in rows[:_FEW]:
                yield tuple(base.column_groups[plain[i]].terms(0)[0] for i in row)

    def _try(self, terms: Terms, expected: float = np.inf) -> bool:
        """Tune a formula and put it in its beam, unless that has been done. True if it was tuned.

        Tuning can stall, so a structure is tried again if the `expected` score is clearly better.
        """
        structure, inner = structure_of(terms), self.regression.inner(terms)
        before, attempts = self._tried.get((structure, inner), (np.inf, 0))
        may_improve = inner and attempts < _ATTEMPTS and not expected > before - _SECOND_CHANCE
        if attempts and not may_improve:
            return False
        if len({(term.direction, term.shape) for term in terms}) < len(terms):
            return False
        fit = self.regression.tune(terms)
        score = np.inf if fit is None else self.regression.score(fit)
        self._tried[structure, inner] = min(score, before), attempts + 1
        if fit is not None and score < before:
            beam = self._beams[len(terms), _kind(inner)]
            beam[:] = [*(entry for entry in beam if entry[0] != before), (score, fit)]
            beam.sort(key=lambda entry: entry[0])
        return True

    def _settle(self, size: int, passes: int) -> bool:
        """Tune and expand the best formulas of one size. True if any was new."""
        count = len(self._expanded)
        for _ in range(passes):
            for kind in range(len(_WIDTHS)):
                self._take_waiting(size, kind)
            smaller = self._best(range(size))
            chosen = [
                (fit, rank == 0 or (rank, kind) == (1, 0))
                for kind, width in enumerate(_WIDTHS)
                for rank, (score, fit) in enumerate(self._beams[size, kind][:width])
                if rank == 0 or score < smaller + _BEAM_MARGIN
            ]
            for fit, thoroughly in chosen:
                if id(fit) not in self._expanded:
                    self._expanded[id(fit)] = fit
                    self._expand(fit, thoroughly)
        return len(self._expanded) > count

    def _take_waiting(self, size: int, kind: int) -> None:
        """Tune the neighbours that promise to enter a beam, and a few more than it is wide."""
        waiting, beam = self._waiting[size, kind], self._beams[size, kind]
        tuned, most = 0, _WIDTHS[kind] + 2
        while waiting and tuned < most:
            is_behind = len(beam) >= most and waiting[0].score > beam[most - 1][0]
            # A grid makes a formula look worse than it is, so the first always gets a chance.
            if is_behind and (kind == 0 or tuned):
                break
            score, _, rest, group, row = heapq.heappop(waiting)
            tuned += self._try((*rest, *(group.terms(row) if group else ())), score)

    def _expand(self, fit: Solution, thoroughly: bool) -> None:
        """Queue the formulas with one term fewer, one more, or one swapped.

        `thoroughly`, also those in which a term has a factor or a power changed.
        """
        terms, libraries, regression = fit.terms, self.libraries, self.regression
        swaps = [_open(fit, [i]) for i in range(len(terms))]
        moves = [*swaps, _open(fit, [])] if len(terms) < self.space.most_terms else swaps
        projection = fit.basis @ regression.target
        for rest, lost in swaps:
            value = regression.neg_log_likelihood(fit.squares + np.sum((lost @ projection) ** 2))
            self._queue(float(value) + regression.cost(rest), rest, regression.inner(rest))
        self._offer(fit, self.base, moves, 3)
        if not thoroughly:
            return
        self._offer(fit, libraries.sharing(terms), moves, 2)
        lines = defaultdict(list)
        for i, (term, swap) in enumerate(zip(terms, swaps)):
            self._offer(fit, libraries.variants(term), [swap], 2)
            for stem in dict.fromkeys([*_with_fewer_factors(term), term]):
                self._offer(fit, libraries.multiples((stem,)), [swap], 2)
            lines[max(term.direction, opposite(term.direction))].append(i)
        for chosen in lines.values():
            if 2 <= len(chosen) <= 3:
                self._offer_common_factors(fit, chosen)

    def _offer_common_factors(self, fit: Solution, chosen: Sequence[int]) -> None:
        """Queue these terms with a common factor, such as the denominator of a reversible law."""
        stems = tuple(fit.terms[i]._replace(factors=()) for i in chosen)
        library = self.libraries.multiples(stems, fit.coefficients[chosen])
        opening = _open(fit, chosen)
        self._offer(fit, library, [opening], 2)
        if len({stem.direction for stem in stems}) == 1:
            return
        # The grid moves both ways at once, and so fits too badly to be judged by.
        for scores in self._scores(fit, library, [opening]):
            for i in scores.values.argsort()[:_FEW].tolist():
                self._try((*opening.rest, *library.column_groups[i].terms(scores.row(i))))

    def _scores(
        self, fit: Solution, library: Library, openings: Sequence[_Opening]
    ) -> Iterator[_Scores]:
        """For each opening. An empty library gives none.

        A column c lowers the opening's sum of squares by (c'r)^2 / |c_out|^2, where r is its
        residual and c_out the part of c outside its span.
        """
        if not library.column_groups:
            return
        residuals = fit.residuals - (fit.basis @ fit.residuals) @ fit.basis
        products = np.concatenate([fit.basis, residuals[None]]) @ library.columns.T
        inside, starts = products[:-1], library.starts
        outside_fit = 1 - np.einsum("ij,ij->j", inside, inside)
        projection = fit.basis @ self.regression.target
        for rest, lost in openings:
            freed, missing = lost @ inside, lost @ projection
            correlations = products[-1] + missing @ freed
            if not self.space.signed:
                correlations = np.maximum(correlations, 0)
            outside = outside_fit + np.einsum("ij,ij->j", freed, freed)
            gains = np.where(outside > 1e-12, correlations**2 / outside, 0.0)
            squares = residuals @ residuals + missing @ missing
            squares = np.maximum(squares - np.maximum.reduceat(gains, starts[:-1]), 0)
            values = self.regression.neg_log_likelihood(squares) + library.costs
            yield _Scores(values + self.regression.cost(rest), partial(_best_row, gains, starts))

    def _offer(self, fit: Solution, library: Library, openings: list[_Opening], count: int) -> None:
        """Queue the best `count` columns of each kind, for each opening."""
        for (rest, _), (values, row) in zip(openings, self._scores(fit, library, openings)):
            inner = self.regression.inner(rest)
            for kind in library.kinds:
                for i in kind[values[kind].argsort()[:count]].tolist():
                    if values[i] < np.inf:
                        self._queue(float(values[i]), rest, inner, library.column_groups[i], row(i))

    def _queue(
        self, score: float, rest: Terms, inner: int, group: ColumnGroup | None = None, row: int = 0
    ) -> None:
        """Let a `_Neighbour` wait. `inner` counts the constants that `rest` has to tune."""
        size = len(rest)
        if group:
            size, inner = size + group.width, inner + group.inner
        neighbour = _Neighbour(score, next(self._numbers), rest, group, row)
        heapq.heappush(self._waiting[size, _kind(inner)], neighbour)

    def _polish(self) -> None:
        """With precise data, no point of a grid looks good. So tune simpler factors outright."""
        done = self._polished
        while len(done) < _POLISHED and not self.stop():
            ranked = self._ranked()
            best, leader = ranked[0]
            near = [fit for score, fit in ranked[:2] if score < best + _POLISH_MARGIN]
            near = [fit for fit in near if fit.owners and not any(fit is old for old in done)]
            if not near or not leader.owners:
                break
            fit = near[0]
            done.append(fit)
            for i, term in enumerate(fit.terms):
                if self.regression.inner([term]):
                    for terms in self._simpler(fit, term, _open(fit, [i])):
                        self._try(terms, -np.inf)

    def _simpler(self, fit: Solution, term: Term, opening: _Opening) -> Iterator[Terms]:
        """The formula without the term, or with a factor of it left out or replaced."""
        places = sorted({place for factor in term.factors for place in factor.family.places})
        yield opening.rest
        for bare in _with_fewer_factors(term):
            shifted = [] if bare.factors else self.libraries.shifts(bare, places)
            for stem in (bare, *shifted):
                if all(factor.family.fits(stem.powers) for factor in stem.factors):
                    yield (*opening.rest, stem)
                options = self._replacements(fit, term, stem, opening)
                for new in itertools.islice(options, _FEW if stem is bare else 2):
                    yield (*opening.rest, *new)

    def _replacements(
        self, fit: Solution, term: Term, stem: Term, opening: _Opening
    ) -> Iterator[Terms]:
        """The stem times each factor that has no other variables, nor more constants, than `term`.

        The most promising come first.
        """
        places = {place for factor in term.factors for place in factor.family.places}
        library, inner = self.libraries.multiples((stem,)), self.regression.inner([term])
        for scores in self._scores(fit, library, [opening]):
            for i in scores.values.argsort().tolist():
                if library.column_groups[i].inner <= inner:
                    new = library.column_groups[i].terms(scores.row(i))
                    if places.issuperset(new[0].factors[-1].family.places):
                        yield new
