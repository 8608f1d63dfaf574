"""Best-subset search: a beam for each number of terms, moved by adding, dropping and swapping.

All the columns of a library are scored against one fit by a single matrix product. Only the most
promising become formulas, and have their inner constants tuned.
"""

import heapq
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import lapack

from .regression import PER_CONSTANT, Regression, Solution, finite
from .space import MAX_DEGREE, MAX_FACTORS, REUSE, shifted
from .subsets import best_subsets
from .terms import Direction, Factor, Family, Term, monomial, structure_of, tunable

WIDTHS = (3, 2, 2)  # of the beam, for formulas with no, one and more inner constants
PASSES = 3
Terms = tuple[Term, ...]


class _Run(NamedTuple):
    """Columns that differ only in their place on a grid, of which one will be chosen."""

    size: int
    cost: float
    inner: int
    terms: Callable[[int], Terms]


class _Library:
    def __init__(self, columns: Sequence[np.ndarray], runs: Sequence[_Run]) -> None:
        self.runs = runs
        if runs:
            matrix = np.vstack(columns)
            self.columns = matrix / (np.sqrt(np.einsum("ij,ij->i", matrix, matrix)) + 1e-300)[:, None]
            self.starts = np.cumsum([0, *(run.size for run in runs)])
            self.costs = np.array([run.cost + PER_CONSTANT * run.inner for run in runs])
            inner = np.minimum([run.inner for run in runs], 2)
            self.kinds = [np.flatnonzero(inner == n) for n in np.unique(inner)]


def _times_factor(terms: Terms, family: Family, row: int) -> Terms:
    factor = Factor(family, tuple(family.grid[row].tolist()))
    return tuple(Term(t.direction, t.powers, (*t.factors, factor)) for t in terms)


def _inner(terms: Sequence[Term]) -> int:
    return sum(len(factor.coordinates) for factor in tunable(terms))


class Screen:
    """The search for the terms of one group. `grids` has each family's values on its grid."""

    def __init__(
        self, regression: Regression, group: Sequence[Direction], grids: Sequence[np.ndarray]
    ) -> None:
        self.regression, self.group, self.grids = regression, group, grids
        self.space, self.points = regression.space, regression.points
        self.base = self._base_library()
        self._grown: dict[Any, _Library] = {}
        self._waiting: dict[tuple[int, int], list[Any]] = defaultdict(list)
        self._beams: dict[tuple[int, int], list[tuple[float, Solution]]] = defaultdict(list)
        self._tried: set[Any] = set()
        self._expanded: set[int] = set()
        self._order = itertools.count()

    def search(self, known: Sequence[Terms] = ()) -> list[tuple[float, Terms]]:
        """Formulas with their scores, best first. `known` ones are good places to start."""
        for terms in (*known, *self._plain_sums()):
            self._try(terms)
        self._try(())
        scores = []
        for size in range(self.space.most_terms + 1):
            if self._settle(size) and size > 2:
                self._settle(size - 1, passes=1)
            scores.append(min((s for s, _ in self._of_size(size)), default=np.inf))
            best = min(s for beam in self._beams.values() for s, _ in beam)
            if size >= 2 and best == min(scores) < scores[-1] and (best < scores[-2] or best < scores[-1] - 3):
                break
        found = [(score, fit.terms) for beam in self._beams.values() for score, fit in beam]
        return sorted(found, key=lambda pair: pair[0])

    def _of_size(self, size: int) -> list[tuple[float, Solution]]:
        return [entry for kind in range(len(WIDTHS)) for entry in self._beams[size, kind]]

    def _settle(self, size: int, passes: int = PASSES) -> bool:
        """Work on formulas of one size until the best have all been expanded."""
        busy = False
        for _ in range(passes):
            for kind, width in enumerate(WIDTHS):
                waiting, beam, tries = self._waiting[size, kind], self._beams[size, kind], 0
                while waiting and tries < width + 2:
                    # A grid makes a formula look worse than it is, so the first few get a chance.
                    hopeless = len(beam) >= width + 2 and waiting[0][0] > beam[width + 1][0]
                    if hopeless and (kind == 0 or tries):
                        break
                    _, _, rest, run, row = heapq.heappop(waiting)
                    tries += self._try((*rest, *(run.terms(row) if run else ())))
            # Beside the best of each kind, only those that smaller formulas do not far outdo.
            limit = 12 + min((s for n in range(size) for s, _ in self._of_size(n)), default=np.inf)
            chosen = [
                (fit, rank == 0 or (rank == 1 and kind == 0))
                for kind, width in enumerate(WIDTHS)
                for rank, (score, fit) in enumerate(self._beams[size, kind][:width])
                if id(fit) not in self._expanded and (rank == 0 or score < limit)
            ]
            for fit, grow in chosen:
                self._expanded.add(id(fit))
                self._expand(fit, grow)
            busy |= bool(chosen)
        return busy

    def _try(self, terms: Terms) -> bool:
        key = structure_of(terms), len(self.regression.free(terms))
        if key in self._tried or len(key[0][0]) < len(terms):
            return False
        self._tried.add(key)
        fit = self.regression.tune(terms)
        if fit is not None and np.isfinite(score := self.regression.score(fit)):
            beam = self._beams[len(terms), min(len(fit.owners), 2)]
            beam.append((score, fit))
            beam.sort(key=lambda pair: pair[0])
        return True

    def _plain_sums(self) -> Iterator[Terms]:
        """The best few of each size among sums of terms without inner constants."""
        base, regression = self.base, self.regression
        plain = [i for i, run in enumerate(base.runs) if not run.inner]
        if not plain:
            return
        subsets = best_subsets(
            base.columns[base.starts[plain]], regression.target, base.costs[plain],
            regression.misfit, self.space.signed, min(150, 60_000 // len(plain) + 20),
        )  # fmt: skip
        for rows in itertools.islice(subsets, self.space.most_terms):
            for row in rows[:5]:
                yield tuple(base.runs[plain[i]].terms(0)[0] for i in row)

    def _expand(self, fit: Solution, grow: bool) -> None:
        """Queue the neighbours of a fit."""
        terms, nothing = fit.terms, np.empty((0, len(fit.basis)))
        inverse = lapack.dtrtri(fit.triangle)[0] if terms else nothing
        moves = [(terms, nothing)] * (len(terms) < self.space.most_terms)
        swaps = []
        for i in range(len(terms)):
            rest = terms[:i] + terms[i + 1 :]
            left = tunable(rest)
            gone = [i, *(len(terms) + j for j, f in enumerate(fit.owners) if f not in left)]
            # These rows span what the fit loses with the term.
            lost = inverse[gone] / np.linalg.norm(inverse[gone], axis=1)[:, None]
            swaps.append((rest, lost if len(gone) == 1 else np.linalg.qr(lost.T)[0].T))
            self._queue(-np.inf if grow else self._estimate(fit, rest, swaps[-1][1]), rest)
        self._offer(fit, self.base, moves + swaps, 3)
        if any(term.factors for term in terms):
            self._offer(fit, self._sharing(terms), moves + swaps, 2)
        if not grow:
            return
        for term, swap in zip(terms, swaps):
            self._offer(fit, self._variants(term), [swap], 2)
            stems = {(), term.factors[:1], term.factors[1:]} if term.factors else [()]
            for factors in sorted(stems, key=lambda fs: [f.family.index for f in fs]):
                self._offer(fit, self._multiples((term._replace(factors=factors),)), [swap], 2)
        # A factor common to a whole rate law, such as the denominator of a reversible one.
        lines = defaultdict(list)
        for i, term in enumerate(terms):
            lines[max(term.direction, tuple(-n for n in term.direction))].append(i)
        for chosen in lines.values():
            if 2 <= len(chosen) <= 3:
                stems = tuple(terms[i]._replace(factors=()) for i in chosen)
                rest = tuple(term for i, term in enumerate(terms) if i not in chosen)
                lost = np.linalg.qr(inverse[chosen].T)[0].T
                self._offer(fit, self._multiples(stems, fit.coefficients[chosen]), [(rest, lost)], 2)

    def _estimate(self, fit: Solution, rest: Terms, lost: np.ndarray) -> float:
        squares = fit.squares + np.sum((lost @ (fit.basis @ self.regression.target)) ** 2)
        return float(self.regression.misfit(squares)) + self.regression.cost(rest)

    def _queue(self, score: float, rest: Terms, run: _Run | None = None, row: int = 0) -> None:
        size = len(rest) + (len(run.terms(row)) if run else 0)
        inner = sum(len(f.coordinates) for f in self.regression.free(rest)) + (run.inner if run else 0)
        entry = score, next(self._order), rest, run, row
        heapq.heappush(self._waiting[size, min(inner, 2)], entry)

    def _offer(
        self, fit: Solution, library: _Library, moves: list[tuple[Terms, np.ndarray]], count: int
    ) -> None:
        """Queue the best columns of each kind, for each way of making room for one."""
        if not library.runs:
            return
        left = fit.residuals - (fit.basis @ fit.residuals) @ fit.basis
        products = np.vstack([fit.basis, left]) @ library.columns.T
        inside, pull = products[:-1], products[-1]
        outside = 1 - np.einsum("ij,ij->j", inside, inside)
        projection = fit.basis @ self.regression.target
        for rest, lost in moves:
            freed, missing = lost @ inside, lost @ projection
            towards, room = pull + missing @ freed, outside + np.einsum("ij,ij->j", freed, freed)
            gain = (towards if self.space.signed else np.maximum(towards, 0)) ** 2
            gain = np.where(room > 1e-12, gain / room, 0.0)
            squares = left @ left + missing @ missing - np.maximum.reduceat(gain, library.starts[:-1])
            scores = self.regression.misfit(np.maximum(squares, 0)) + library.costs
            scores += self.regression.cost(rest)
            for kind in library.kinds:
                for i in kind[np.argsort(scores[kind])[:count]].tolist():
                    row = int(gain[library.starts[i] : library.starts[i + 1]].argmax())
                    if np.isfinite(scores[i]):
                        self._queue(float(scores[i]), rest, library.runs[i], row)

    def _single(
        self, stems: Sequence[Term], price: Callable[[Term], float], tuned: bool = False
    ) -> tuple[list[np.ndarray], list[_Run]]:
        """A column for each stem in each direction that it may take."""
        columns, runs = [], []
        for stem in stems:
            places = [place for factor in stem.factors for place in factor.family.places]
            directions = self.space.directions(stem.powers, self.group)
            directions = [d for d in directions if not places or self.space.allows(d, places)]
            if directions and all(self.space.fits(f.family, stem.powers) for f in stem.factors):
                columns.append(self.regression.spread(finite(stem.at(self.points)), directions))
                inner = sum(len(f.coordinates) for f in self.regression.free([stem])) * tuned
                for direction in directions:
                    term = stem._replace(direction=direction)
                    runs.append(_Run(1, price(term) + PER_CONSTANT, inner, lambda _, t=term: (t,)))
        return columns, runs

    def _price(self, beside: Sequence[Term]) -> Callable[[Term], float]:
        """What a term adds to the cost of the structure."""
        others = (*self.regression.kept, *beside)
        cost = self.space.cost(others)
        return lambda term: self.space.cost((*others, term)) - cost

    def _stems(self, terms: Sequence[Term]) -> list[Term]:
        """Each factor of these terms, times each simple monomial."""
        factors = dict.fromkeys(factor for term in terms for factor in term.factors)
        simple = [p for p in self.space.monomials if sum(map(abs, p)) <= 2 and min(p) >= 0]
        return [Term((), powers, (factor,)) for factor in factors for powers in simple]

    def _base_library(self) -> _Library:
        kept = self.regression.kept
        stems = [Term((), powers) for powers in self.space.monomials]
        stems += [term._replace(direction=()) for term in kept] + self._stems(kept)
        columns, runs = self._single(list(dict.fromkeys(stems)), self._price(()))
        for powers in self.space.monomials if len(self.group) == 1 else ():
            if min(powers, default=0) >= 0 and self.space.directions(powers, self.group):
                families = [f for f in self.space.families if sum(powers) <= f.form.partners]
                self._add_grids(columns, runs, (Term(self.group[0], powers),), families, [1.0])
        return _Library(columns, runs)

    def _sharing(self, terms: Terms) -> _Library:
        price = self._price(terms) if len(self.group) == 1 else self._rough_price
        return _Library(*self._single(self._stems(terms), price))

    def _rough_price(self, term: Term) -> float:
        space = self.space
        return space.monomial_cost(term.powers) + space.direction_cost(*term[:2]) + REUSE

    def _variants(self, term: Term) -> _Library:
        """The term with one power changed, without a factor, or in another direction."""
        steps = [shifted(term.powers, i, n) for i in range(len(term.powers)) for n in (1, -1)]
        stems = [term, *(term._replace(powers=p) for p in steps if min(p) >= 0 and sum(p) <= MAX_DEGREE)]
        stems += [term._replace(factors=(factor,)) for factor in term.factors[: 2 * (len(term.factors) > 1)]]
        return _Library(*self._single(stems, self._price(()), tuned=True))

    def _multiples(self, stems: Terms, weights: Any = (1.0,)) -> _Library:
        """The stems, together, times each further factor."""
        rough = tuple(round(u * 4) for stem in stems for f in stem.factors for u in f.coordinates)
        key = structure_of(stems), rough, tuple(np.round(4 * np.log(np.abs(np.divide(weights, weights[0])))))
        if key not in self._grown:
            columns, runs = [], []
            if len(stems[0].factors) < MAX_FACTORS:
                self._add_grids(columns, runs, stems, self.space.families, weights)
            self._grown[key] = _Library(columns, runs)
        return self._grown[key]

    def _add_grids(
        self,
        columns: list[np.ndarray],
        runs: list[_Run],
        stems: Terms,
        families: Sequence[Family],
        weights: Any,
    ) -> None:
        direction = stems[0].direction
        taken = {place for factor in stems[0].factors if factor.coordinates for place in factor.family.places}
        families = [
            family
            for family in families
            if all(self.space.fits(family, stem.powers) for stem in stems)
            and self.space.allows(direction, family.places)
            and not (family.constants and taken.issuperset(family.places))
        ]
        if not families:
            return
        signs = [1 if stem.direction == direction else -1 for stem in stems]
        values = finite(sum(s * w * stem.at(self.points) for s, w, stem in zip(signs, weights, stems)))
        grids = np.vstack([self.grids[family.index] for family in families])
        columns.append(grids @ (self.regression.operator(direction) * values).T)
        cost = self.space.cost(stems) + REUSE * (len(stems) - 1) + PER_CONSTANT * len(stems)
        for family in families:
            inner = _inner(stems) + len(family.constants)
            make = partial(_times_factor, stems, family)
            runs.append(_Run(len(family.grid), cost + family.cost, inner, make))
