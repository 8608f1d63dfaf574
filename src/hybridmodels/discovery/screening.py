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
from .terms import Direction, Factor, Family, Term, structure_of, tunable

WIDTHS = (3, 2, 2)  # of the beam, for formulas with no, one and more inner constants
PASSES = 3
Terms = tuple[Term, ...]


class _Run(NamedTuple):
    """Columns that differ only in their place on a grid, of which one will be chosen."""

    size: int
    cost: float
    inner: int
    terms: Callable[[int], Terms]
    count: int = 1  # of those terms


class _Library:
    def __init__(self, columns: Sequence[np.ndarray], runs: Sequence[_Run]) -> None:
        self.runs = runs
        if runs:
            matrix = np.vstack(columns)
            matrix *= 1 / (np.sqrt(np.einsum("ij,ij->i", matrix, matrix)) + 1e-300)[:, None]
            self.columns = matrix
            self.starts = np.cumsum([0, *(run.size for run in runs)])
            self.costs = np.array([run.cost + PER_CONSTANT * run.inner for run in runs])
            inner = np.minimum([run.inner for run in runs], 2)
            self.kinds = [np.flatnonzero(inner == n) for n in np.unique(inner)]


def _times_factor(terms: Terms, family: Family, row: int) -> Terms:
    factor = Factor(family, tuple(family.grid[row].tolist()))
    return tuple(Term(t.direction, t.powers, (*t.factors, factor)) for t in terms)


def _opposite(direction: Direction) -> Direction:
    return tuple(-n for n in direction)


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
        self._tried: dict[Any, tuple[float, int]] = {}
        self._expanded: dict[int, Solution] = {}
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
            if (
                size >= 2
                and best == min(scores) < scores[-1]
                and (best < scores[-2] or best < scores[-1] - 3)
            ):
                break
        self._polish()
        found = [(score, fit.terms) for beam in self._beams.values() for score, fit in beam]
        return sorted(found, key=lambda pair: pair[0])

    def _polish(self) -> None:
        """Tune the best fit's neighbours outright, since a grid can hide a simpler factor."""
        done = np.inf
        for _ in range(4):
            score, fit = min((beam[0] for beam in self._beams.values() if beam), key=lambda e: e[0])
            if score > done - 1 or not fit.owners:
                break
            done = score
            self._waiting.clear()
            self._expand(fit, grow=True, add=False)
            for hope, _, rest, run, row in sorted(itertools.chain(*self._waiting.values()))[:40]:
                self._try((*rest, *(run.terms(row) if run else ())), hope)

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
                    hope, _, rest, run, row = heapq.heappop(waiting)
                    tries += self._try((*rest, *(run.terms(row) if run else ())), hope)
            # Beside the best of each kind, only those that smaller formulas do not far outdo.
            limit = 12 + min((s for n in range(size) for s, _ in self._of_size(n)), default=np.inf)
            # Inner constants have to earn about as much as further plain terms would.
            plain = (
                min((s for s, _ in self._beams[size + 1, 0]), default=np.inf)
                if size > 2
                else np.inf
            )
            chosen = [
                (fit, rank == 0 or (rank == 1 and kind == 0))
                for kind, width in enumerate(WIDTHS)
                for rank, (score, fit) in enumerate(self._beams[size, kind][:width])
                if id(fit) not in self._expanded
                and (rank == 0 or score < limit)
                and (kind == 0 or score < plain + 10)
            ]
            for fit, grow in chosen:
                self._expanded[id(fit)] = fit
                self._expand(fit, grow)
            busy |= bool(chosen)
        return busy

    def _try(self, terms: Terms, hope: float = np.inf) -> bool:
        """Tuning can stall, so a structure is tried again from a start that promises more."""
        key = structure_of(terms), len(self.regression.free(terms))
        before, tries = self._tried.get(key, (np.inf, 0))
        if len(key[0][0]) < len(terms) or (
            tries and (hope > before - 2 or tries > 2 or not key[1])
        ):
            return False
        fit = self.regression.tune(terms)
        score = np.inf if fit is None else self.regression.score(fit)
        self._tried[key] = min(score, before), tries + 1
        if fit is not None and score < before:
            beam = self._beams[len(terms), min(len(fit.owners), 2)]
            beam[:] = sorted(
                [*(e for e in beam if e[0] != before), (score, fit)], key=lambda e: e[0]
            )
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

    def _expand(self, fit: Solution, grow: bool, add: bool = True) -> None:
        """Queue the neighbours of a fit: with terms dropped, added or swapped, and changed."""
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
            self._queue(self._estimate(fit, rest, swaps[-1][1]), rest, self.regression.inner(rest))
        if add:
            self._offer(fit, self.base, moves + swaps, 3)
        if not grow:
            return
        if add and any(term.factors for term in terms):
            self._offer(fit, self._sharing(terms), moves + swaps, 2)
        for term, swap in zip(terms, swaps):
            self._offer(fit, self._variants(term), [swap], 2)
            stems = {(), term.factors[:1], term.factors[1:]} if term.factors else [()]
            for factors in sorted(stems, key=lambda fs: [f.family.index for f in fs]):
                self._offer(fit, self._multiples((term._replace(factors=factors),)), [swap], 2)
        # A factor common to a whole rate law, such as the denominator of a reversible one.
        lines = defaultdict(list)
        for i, term in enumerate(terms):
            lines[max(term.direction, _opposite(term.direction))].append(i)
        for chosen in lines.values():
            if 2 <= len(chosen) <= 3:
                stems = tuple(terms[i]._replace(factors=()) for i in chosen)
                rest = tuple(term for i, term in enumerate(terms) if i not in chosen)
                lost = np.linalg.qr(inverse[chosen].T)[0].T
                self._offer(
                    fit, self._multiples(stems, fit.coefficients[chosen]), [(rest, lost)], 2
                )

    def _estimate(self, fit: Solution, rest: Terms, lost: np.ndarray) -> float:
        squares = fit.squares + np.sum((lost @ (fit.basis @ self.regression.target)) ** 2)
        return float(self.regression.misfit(squares)) + self.regression.cost(rest)

    def _queue(
        self, score: float, rest: Terms, inner: int, run: _Run | None = None, row: int = 0
    ) -> None:
        """`inner` counts the constants that `rest` has to tune."""
        size, inner = len(rest) + (run.count if run else 0), inner + (run.inner if run else 0)
        heapq.heappush(
            self._waiting[size, min(inner, 2)], (score, next(self._order), rest, run, row)
        )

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
            squares = (
                left @ left + missing @ missing - np.maximum.reduceat(gain, library.starts[:-1])
            )
            scores = self.regression.misfit(np.maximum(squares, 0)) + library.costs
            cost, inner = self.regression.cost(rest), self.regression.inner(rest)
            for kind in library.kinds:
                for i in kind[scores[kind].argsort()[:count]].tolist():
                    run, first = library.runs[i], library.starts[i]
                    row = int(gain[first : first + run.size].argmax()) if run.size > 1 else 0
                    if (score := float(scores[i]) + cost) < np.inf:
                        self._queue(score, rest, inner, run, row)

    def _single(
        self, stems: Sequence[Term], price: Callable[[Term], float], tuned: bool = False
    ) -> tuple[list[np.ndarray], list[_Run]]:
        """A column for each stem in each direction that it may take, or along its own line."""
        columns, runs = [], []
        for stem in stems:
            places = [place for factor in stem.factors for place in factor.family.places]
            directions = self.space.directions(stem.powers, self.group)
            if stem.direction:
                directions = [
                    d for d in (stem.direction, _opposite(stem.direction)) if d in directions
                ]
            directions = [d for d in directions if not places or self.space.allows(d, places)]
            if directions and all(self.space.fits(f.family, stem.powers) for f in stem.factors):
                columns.append(self.regression.spread(finite(stem.at(self.points)), directions))
                inner = self.regression.inner([stem]) * tuned
                for direction in directions:
                    term = Term(direction, stem.powers, stem.factors)
                    runs.append(_Run(1, price(term) + PER_CONSTANT, inner, lambda _, t=term: (t,)))
        return columns, runs

    def _stems(self, terms: Sequence[Term]) -> list[Term]:
        """Each factor of these terms, times each simple monomial."""
        factors = dict.fromkeys((term.direction, f) for term in terms for f in term.factors)
        simple = [p for p in self.space.monomials if sum(map(abs, p)) <= 2 and min(p) >= 0]
        return [Term(direction, powers, (f,)) for direction, f in factors for powers in simple]

    def _base_library(self) -> _Library:
        kept = self.regression.kept
        stems = [Term((), powers) for powers in self.space.monomials]
        stems += [term._replace(direction=()) for term in (*kept, *self._stems(kept))]
        spent = self.space.cost(kept)
        columns, runs = self._single(
            list(dict.fromkeys(stems)), lambda term: self.space.cost((*kept, term)) - spent
        )
        for powers in self.space.monomials if len(self.group) == 1 else ():
            if min(powers, default=0) >= 0 and self.space.directions(powers, self.group):
                families = [f for f in self.space.families if sum(powers) <= f.form.partners]
                self._add_grids(columns, runs, (Term(self.group[0], powers),), families, [1.0])
        return _Library(columns, runs)

    def _sharing(self, terms: Terms) -> _Library:
        """Further terms with the factors that these have."""
        return _Library(*self._single(self._stems(terms), self._rough_price))

    def _rough_price(self, term: Term) -> float:
        space = self.space
        return space.monomial_cost(term.powers) + space.direction_cost(*term[:2]) + REUSE

    def _variants(self, term: Term) -> _Library:
        """The term with one power changed, without a factor, or in another direction."""
        steps = [shifted(term.powers, i, n) for i in range(len(term.powers)) for n in (1, -1)]
        stems = [
            term._replace(direction=()),
            *(term._replace(powers=p) for p in steps if min(p) >= 0 and sum(p) <= MAX_DEGREE),
        ]
        stems += [
            term._replace(factors=(factor,))
            for factor in term.factors[: 2 * (len(term.factors) > 1)]
        ]
        if term not in self._grown:
            self._grown[term] = _Library(
                *self._single(stems, lambda t: self.space.cost([t]), tuned=True)
            )
        return self._grown[term]

    def _multiples(self, stems: Terms, weights: Any = (1.0,)) -> _Library:
        """The stems, together, times each further factor."""
        rough = tuple(round(u * 4) for stem in stems for f in stem.factors for u in f.coordinates)
        key = (
            structure_of(stems),
            rough,
            tuple(np.round(4 * np.log(np.abs(np.divide(weights, weights[0]))))),
        )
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
        taken = {
            place
            for factor in stems[0].factors
            if factor.coordinates
            for place in factor.family.places
        }
        present = [factor.family for factor in stems[0].factors]
        families = [
            family
            for family in families
            if all(self.space.fits(family, stem.powers) for stem in stems)
            and self.space.allows(direction, family.places)
            and not (family.form.alone and family in present)
            and not (family.constants and taken.issuperset(family.places))
        ]
        if not families:
            return
        signs = [1 if stem.direction == direction else -1 for stem in stems]
        values = finite(
            sum(s * w * stem.at(self.points) for s, w, stem in zip(signs, weights, stems))
        )
        grids = np.vstack([self.grids[family.index] for family in families])
        columns.append(grids @ (self.regression.operator(direction) * values).T)
        cost = self.space.cost(stems) + REUSE * (len(stems) - 1) + PER_CONSTANT * len(stems)
        for family in families:
            inner = self.regression.inner(stems) + len(family.constants)
            make = partial(_times_factor, stems, family)
            runs.append(_Run(len(family.grid), cost + family.cost, inner, make, len(stems)))
