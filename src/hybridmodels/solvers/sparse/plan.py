"""The linear algebra of a Rosenbrock step on one network, as tables of instructions.

All factors lie in one array. It starts with numbers, then has the partial derivatives of the terms
at the start of the step, and then what the factorisation works out.
"""

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from hybridmodels.solvers.methods import RODAS

from .elimination import Entry, Factors, Pivot, pivots
from .instructions import ONE, Instructions, Places, Product
from .linear_map import LinearMap
from .network import Network

_MOST_WORK = 3_000_000  # multiplications; the tables of more take long to write
_DENSE_SHARE = 0.1  # of the work on a full matrix, from which LAPACK is quicker
_FEW = 60  # states; for so few it never is


class Flux(NamedTuple):
    """Terms that change the same states in the same proportions, as a reaction's two ways do."""

    change: dict[int, float]
    terms: list[int]


@lru_cache(maxsize=16)
def plan_for(network: Network) -> "Plan | None":
    """None if the factors would not be sparse."""
    n = network.states
    entries = ((i, j) for term, j in network.of_states.tolist() for i in network.changes[term])
    most = min(_MOST_WORK, np.inf if n <= _FEW else _DENSE_SHARE * n**3 / 3)
    order = pivots(n, entries, most)
    return None if order is None else Plan(network, order)


class Plan:
    def __init__(self, network: Network, order: Sequence[Pivot]) -> None:
        self.network = network
        self.fluxes, self.weights = _fluxes(network.changes)
        """The tables take each term times its weight."""
        wanted = [x for flux in self.fluxes for x in flux.change.values()]
        wanted += [-1.0, *RODAS.a.ravel().tolist(), *(RODAS.gamma * RODAS.c).ravel().tolist()]
        self.numbers = np.array(list(dict.fromkeys([0.0, 1.0, *wanted])))
        self._place_of = {x: i for i, x in enumerate(self.numbers.tolist())}
        places = Places(len(self.numbers))
        self._partials = places.new(len(network.of_states))
        self._factors = Factors(order, places)
        self.size = places.count

    @cached_property
    def factorisation(self) -> np.ndarray:
        """From gamma h dr/dy."""
        n = self.network.states
        sums: dict[Entry, list[Product]] = defaultdict(list)
        for i in range(n):
            sums[i, i].append((self._place_of[-1.0], ONE))
        flux_of = {term: flux for flux in self.fluxes for term in flux.terms}
        for place, (term, j) in zip(self._partials, self.network.of_states.tolist()):
            for i, coefficient in flux_of[term].change.items():
                sums[i, j].append((self._place_of[coefficient], place))
        return self._factors.factorise(sums).table()

    @cached_property
    def reciprocal_pivots(self) -> np.ndarray:
        return np.array([self._factors.at[i, i] for i in range(self.network.states)])

    @cached_property
    def inverse_diagonal(self) -> tuple[np.ndarray, int, np.ndarray]:
        """Instructions, the length of the factors with what they add, and the diagonal's places."""
        found, places = Instructions(own_factors=True), Places(self.size)
        diagonal = self._factors.invert_diagonal(found, places)
        return found.table(), places.count, np.array(diagonal)

    @cached_property
    def stage(self) -> LinearMap:
        """W k = N r + b, from r and b."""
        found, rows = Instructions(), Places(1)
        n = self.network.states
        terms, right = rows.new(len(self.network.changes)), rows.new(n)
        fluxes, k = rows.new(len(self.fluxes)), rows.new(n)
        self._solve(found, [[(ONE, x)] for x in terms], [[(ONE, x)] for x in right], fluxes, k)
        return LinearMap(found, rows.count, len(terms) + n, n)

    @lru_cache(maxsize=4)  # noqa: B019
    def tangents(self, of_constants: int, of_length: bool, of_the_rest: bool) -> LinearMap:
        """The sensitivities of y1 and of the last stage, by the formula in `rosenbrock`.

        Given are those of y0, of so many constants, of h if it has any, and of the terms that
        read more in each stage. The factors go on with those in `rosenbrock.Slopes`.
        """
        network, found = self.network, Instructions()
        n, stages, count = network.states, len(RODAS.nodes), len(network.changes)
        reads_more = network.for_each_term([block.reads_more for block in network.blocks])
        is_linear = network.for_each_term([block.is_linear for block in network.blocks])
        rows, factors = Places(1), Places(self.size)
        y0, constants = rows.new(n), rows.new(of_constants)
        h = rows.new(int(of_length))
        rest = rows.new(stages, int(reads_more.sum()) * of_the_rest)
        given = rows.count - 1
        fluxes, ks, y = rows.new(len(self.fluxes)), rows.new(stages - 1, n), rows.new(n)
        ks.append(rows.new(n))

        def by_stage(count: int) -> list[list[int]]:
            return np.reshape(factors.new(count * stages), (count, stages)).T.tolist()

        by_states, mixed = (by_stage(len(network.of_states)) for _ in range(2))
        by_constants = by_stage(len(network.of_constants))
        by_length = by_stage(count * of_length)

        def combine(row: np.ndarray, j: int) -> list[Product]:
            return [(self._place_of[x], k[j]) for x, k in zip(row.tolist(), ks) if x]

        for i in range(stages):
            step = RODAS.a[i] - RODAS.a[i - 1]
            for j in range(n if i else 0):
                if np.count_nonzero(step) == 1 and i > 1:  # the last stages only add one k
                    found.add(y[j], [(ONE, y[j]), *combine(step, j)])
                else:
                    found.add(y[j], [(ONE, y0[j]), *combine(RODAS.a[i], j)])
            of_terms: list[list[Product]] = [[] for _ in range(count)]
            for pair, (term, j) in enumerate(network.of_states.tolist()):
                of_terms[term].append((by_states[i][pair], y[j] if i else y0[j]))
                if not is_linear[term]:
                    of_terms[term].append((mixed[i][pair], y0[j]))
            for pair, (term, j) in enumerate(network.of_constants.tolist()):
                if j < of_constants:
                    of_terms[term].append((by_constants[i][pair], constants[j]))
            for term, factor in enumerate(by_length[i]):
                of_terms[term].append((factor, h[0]))
            for term, row in zip(np.flatnonzero(reads_more), rest[i]):
                of_terms[term].append((ONE, row))
            earlier = [combine(RODAS.gamma * RODAS.c[i], j) for j in range(n)]
            self._solve(found, of_terms, earlier, fluxes, ks[i])
        for j in range(n):
            found.add(y[j], [(ONE, y[j]), (ONE, ks[-1][j])])
        return LinearMap(found, rows.count, given, 2 * n)

    def _solve(
        self,
        into: Instructions,
        of_terms: Sequence[list[Product]],
        right: list[list[Product]],
        fluxes: Sequence[int],
        k: Sequence[int],
    ) -> None:
        """W k = N r + `right`, with each term r a sum. `fluxes` are rows to work in."""
        for flux, row in zip(self.fluxes, fluxes):
            products = [product for term in flux.terms for product in of_terms[term]]
            if len(products) == 1 and products[0][0] == ONE:
                row = products[0][1]
            elif products:
                into.add(row, products)
            for state, coefficient in flux.change.items() if products else ():
                right[state].append((self._place_of[coefficient], row))
        self._factors.solve(into, right, k)


def _fluxes(changes: Sequence[dict[int, float]]) -> tuple[list[Flux], np.ndarray]:
    """With the weight of each term in its flux.

    A flux is summed up before it is shared out, so that rounding keeps what the model conserves.
    """
    found: dict[tuple[tuple[int, float], ...], list[int]] = defaultdict(list)
    weights = np.ones(len(changes))
    for term, change in enumerate(changes):
        pairs = sorted(change.items())
        if pairs:
            weights[term] = pairs[0][1] if len(pairs) == 1 else np.sign(pairs[0][1])
        found[tuple((i, x / weights[term].item()) for i, x in pairs)].append(term)
    return [Flux(dict(change), terms) for change, terms in found.items()], weights
