"""Best-subset search: a beam for each number of terms, moved by adding, dropping and swapping.

All the columns of a library are scored against one fit by a single matrix product. Only the most
promising become formulas, and have their inner constants tuned.
"""

import heapq
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from hybridmodels.discovery.library.design_matrix import ColumnGroup, Libraries, Library
from hybridmodels.discovery.library.terms import Term, Terms, opposite, structure_of, tunable

from .regression import Solution
from .subsets import best_subsets

WIDTHS = (3, 2, 2)  # of the beam, for formulas with no, one and more inner constants
_PASSES, _POLISHED = 3, 6


class _Opening(NamedTuple):
    """A fit with some terms taken out. The rows of `lost` span what goes with them."""

    rest: Terms
    lost: np.ndarray


def _open(fit: Solution, taken: Sequence[int]) -> _Opening:
    rest = tuple(term for i, term in enumerate(fit.terms) if i not in taken)
    if not taken:
        return _Opening(rest, np.empty((0, len(fit.basis))))
    left = tunable(rest)
    gone = [*taken, *(j for j, f in enumerate(fit.owners, len(fit.terms)) if f not in left)]
    lost = fit.inverse()[gone]
    lost /= np.linalg.norm(lost, axis=1)[:, None]
    return _Opening(rest, lost if len(gone) == 1 else np.linalg.qr(lost.T)[0].T)


def _with_fewer_factors(term: Term) -> list[Term]:
    single = [(factor,) for factor in term.factors if len(term.factors) > 1]
    return [term._replace(factors=factors) for factors in ((), *single)]


class Screen:
    """The search for the terms of one group. It is cut short once `stop` says so."""

    def __init__(self, libraries: Libraries, stop: Callable[[], bool]) -> None:
        self.libraries, self.base, self.stop = libraries, libraries.base(), stop
        self.regression, self.space = libraries.regression, libraries.space
        self._waiting: dict[tuple[int, int], list[Any]] = defaultdict(list)
        self._beams: dict[tuple[int, int], list[tuple[float, Solution]]] = defaultdict(list)
        self._tried: dict[Any, tuple[float, int]] = {}
        self._expanded: dict[int, Solution] = {}
        self._polished: list[Solution] = []
        self._order = itertools.count()

    def search(self, *known: Terms) -> list[tuple[float, Terms]]:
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
            if size >= 2 and (beyond > 1 or (beyond == 1 and self._best([size]) > score + 3)):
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

    def _best(self, sizes: Any) -> float:
        beams = [self._beams[key] for key in itertools.product(sizes, range(len(WIDTHS)))]
        return min((beam[0][0] for beam in beams if beam), default=np.inf)

    def _plain_sums(self) -> Iterator[Terms]:
        """The best few of each size among sums of terms that have no grid."""
        base, regression = self.base, self.regression
        if plain := [i for i, run in enumerate(base.column_groups) if run.size == 1]:
            subsets = best_subsets(
                base.columns[base.starts[plain]], regression.target, base.costs[plain],
                regression.misfit, self.space.signed, min(150, 60_000 // len(plain) + 20),
            )  # fmt: skip
            for rows in itertools.islice(subsets, self.space.most_terms):
                for row in rows[:5]:
                    yield tuple(base.column_groups[plain[i]].terms(0)[0] for i in row)

    def _try(self, terms: Terms, hope: float = np.inf) -> bool:
        """Tuning can stall, so a structure is tried again from a start that promises more."""
        structure, inner = structure_of(terms), self.regression.inner(terms)
        before, tries = self._tried.get((structure, inner), (np.inf, 0))
        settled = tries and (hope > before - 2 or tries > 2 or not inner)
        if settled or len(structure[0]) < len(terms):
            return False
        fit = self.regression.tune(terms)
        score = np.inf if fit is None else self.regression.score(fit)
        self._tried[structure, inner] = min(score, before), tries + 1
        if fit is not None and score < before:
            beam = self._beams[len(terms), min(inner, 2)]
            beam[:] = [*(entry for entry in beam if entry[0] != before), (score, fit)]
            beam.sort(key=lambda entry: entry[0])
        return True

    def _settle(self, size: int, passes: int) -> bool:
        """Work on formulas of one size until the best have all been expanded."""
        count = len(self._expanded)
        for _ in range(passes):
            for kind in range(len(WIDTHS)):
                self._take_waiting(size, kind)
            smaller = self._best(range(size))
            chosen = [
                (fit, rank == 0 or (rank, kind) == (1, 0))
                for kind, width in enumerate(WIDTHS)
                for rank, (score, fit) in enumerate(self._beams[size, kind][:width])
                if rank == 0 or score < smaller + 12
            ]
            for fit, grow in chosen:
                if id(fit) not in self._expanded:
                    self._expanded[id(fit)] = fit
                    self._expand(fit, grow)
        return len(self._expanded) > count

    def _take_waiting(self, size: int, kind: int) -> None:
        waiting, beam = self._waiting[size, kind], self._beams[size, kind]
        tries, most = 0, WIDTHS[kind] + 2
        while waiting and tries < most:
            # A grid makes a formula look worse than it is, so the first always gets a chance.
            if len(beam) >= most and waiting[0][0] > beam[most - 1][0] and (kind == 0 or tries):
                break
            hope, _, rest, run, row = heapq.heappop(waiting)
            tries += self._try((*rest, *(run.terms(row) if run else ())), hope)

    def _expand(self, fit: Solution, grow: bool) -> None:
        """Queue a fit's neighbours. To `grow` is also to change its terms, factor by factor."""
        terms, libraries = fit.terms, self.libraries
        swaps = [_open(fit, [i]) for i in range(len(terms))]
        moves = swaps + [_open(fit, [])] * (len(terms) < self.space.most_terms)
        projection = fit.basis @ self.regression.target
        for rest, lost in swaps:
            misfit = self.regression.misfit(fit.squares + np.sum((lost @ projection) ** 2))
            self._queue(
                float(misfit) + self.regression.cost(rest), rest, self.regression.inner(rest)
            )
        self._offer(fit, self.base, moves, 3)
        if not grow:
            return
        self._offer(fit, libraries.sharing(terms), moves, 2)
        lines = defaultdict(list)
        for i, (term, swap) in enumerate(zip(terms, swaps)):
            self._offer(fit, libraries.variants(term), [swap], 2)
            for stem in dict.fromkeys([*_with_fewer_factors(term), term]):
                self._offer(fit, libraries.multiples((stem,)), [swap], 2)
            lines[max(term.direction, opposite(term.direction))].append(i)
        # A factor common to a whole rate law, such as the denominator of a reversible one.
        for chosen in lines.values():
            if 2 <= len(chosen) <= 3:
                stems = tuple(terms[i]._replace(factors=()) for i in chosen)
                library = libraries.multiples(stems, fit.coefficients[chosen])
                opening, reversible = _open(fit, chosen), len({s.direction for s in stems}) > 1
                self._offer(fit, library, [opening], 2)
                # The grid moves both ways at once, and so fits too badly to be judged by.
                for scores, place in self._scores(fit, library, [opening] * reversible):
                    for i in scores.argsort()[:5].tolist():
                        self._try((*opening.rest, *library.column_groups[i].terms(place(i))))

    def _scores(
        self, fit: Solution, library: Library, openings: Sequence[_Opening]
    ) -> Iterator[tuple[np.ndarray, Callable[[int], int]]]:
        """For each opening, what each run would score in it, and at which place on its grid."""
        if not library.column_groups:
            return
        left = fit.residuals - (fit.basis @ fit.residuals) @ fit.basis
        products = np.vstack([fit.basis, left]) @ library.columns.T
        inside, pull, starts = products[:-1], products[-1], library.starts
        outside = 1 - np.einsum("ij,ij->j", inside, inside)
        projection = fit.basis @ self.regression.target
        for rest, lost in openings:
            freed, missing = lost @ inside, lost @ projection
            towards, room = pull + missing @ freed, outside + np.einsum("ij,ij->j", freed, freed)
            gain = (towards if self.space.signed else np.maximum(towards, 0)) ** 2
            gain = np.where(room > 1e-12, gain / room, 0.0)
            squares = left @ left + missing @ missing - np.maximum.reduceat(gain, starts[:-1])
            scores = self.regression.misfit(np.maximum(squares, 0)) + library.costs
            yield (
                scores + self.regression.cost(rest),
                lambda i, gain=gain: int(gain[starts[i] : starts[i + 1]].argmax()),
            )

    def _offer(self, fit: Solution, library: Library, openings: list[_Opening], count: int) -> None:
        """Queue the best `count` columns of each kind, for each opening."""
        for (rest, _), (scores, place) in zip(openings, self._scores(fit, library, openings)):
            inner = self.regression.inner(rest)
            for kind in library.kinds:
                for i in kind[scores[kind].argsort()[:count]].tolist():
                    if scores[i] < np.inf:
                        self._queue(
                            float(scores[i]), rest, inner, library.column_groups[i], place(i)
                        )

    def _queue(
        self, score: float, rest: Terms, inner: int, run: ColumnGroup | None = None, row: int = 0
    ) -> None:
        """`inner` counts the constants that `rest` has to tune."""
        size, inner = (len(rest) + run.width, inner + run.inner) if run else (len(rest), inner)
        entry = score, next(self._order), rest, run, row
        heapq.heappush(self._waiting[size, min(inner, 2)], entry)

    def _polish(self) -> None:
        """With precise data, no point of a grid looks good. So tune simpler factors outright."""
        done = self._polished
        while len(done) < _POLISHED and not self.stop():
            (best, leader), *_ = ranked = self._ranked()
            near = [fit for score, fit in ranked[:2] if score < best + 5 and fit.owners]
            near = [fit for fit in near if not any(fit is other for other in done)]
            if not near or not leader.owners:
                break
            done.append(fit := near[0])
            for i, term in enumerate(fit.terms):
                if self.regression.inner([term]):
                    for terms in self._simpler(fit, term, _open(fit, [i])):
                        self._try(terms, -np.inf)

    def _simpler(self, fit: Solution, term: Term, opening: _Opening) -> Iterator[Terms]:
        """The term with a factor left out, or replaced by one in the same variables."""
        places = {place for factor in term.factors for place in factor.family.places}
        yield opening.rest
        for bare in _with_fewer_factors(term):
            for stem in (bare, *self.libraries.shifts(bare, sorted(places) * (not bare.factors))):
                if all(factor.family.fits(stem.powers) for factor in stem.factors):
                    yield (*opening.rest, stem)
                library = self.libraries.multiples((stem,))
                for scores, place in self._scores(fit, library, [opening]):
                    options = (
                        new
                        for i in scores.argsort().tolist()
                        if library.column_groups[i].inner <= self.regression.inner([term])
                        and places.issuperset(
                            (new := library.column_groups[i].terms(place(i)))[0]
                            .factors[-1]
                            .family.places
                        )
                    )
                    yield from (
                        (*opening.rest, *new)
                        for new in itertools.islice(options, 5 if stem is bare else 2)
                    )
