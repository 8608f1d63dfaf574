"""Gaussian elimination on W = I - gamma h J, with its pattern worked out once.

    W = (I - L) (D - U),    L strictly lower, U strictly upper, and D diagonal

The pivots lie on the diagonal, as in KPP (Sandu and others, Atmospheric Environment 31, 3151,
1997). That suits kinetics, and a step that it does not suit is rejected for its error and
shortened, which takes W towards I. Their order is Markowitz's, which keeps the factors sparse.
"""

import heapq
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from .instructions import ONE, Instructions, Places, Product

Entry = tuple[int, int]


class Pivot(NamedTuple):
    state: int
    below: list[int]
    """The rows of the entries of L in its column."""
    beside: list[int]
    """The columns of the entries of U in its row."""


def pivots(size: int, entries: Iterable[Entry], most_work: float) -> list[Pivot] | None:
    """In the order of elimination; None if that would take over `most_work` multiplications."""
    rows: list[set[int]] = [set() for _ in range(size)]
    columns: list[set[int]] = [set() for _ in range(size)]
    for i, j in entries:
        if i != j:
            rows[i].add(j)
            columns[j].add(i)

    def work(k: int) -> int:
        return len(rows[k]) * len(columns[k])

    waiting = sorted((work(k), k) for k in range(size))
    found: dict[int, Pivot] = {}
    while waiting:
        expected, k = heapq.heappop(waiting)
        if k in found or expected != work(k):
            continue
        if (most_work := most_work - expected) < 0:
            return None
        found[k] = Pivot(k, sorted(columns[k]), sorted(rows[k]))
        for i in columns[k]:
            rows[i] |= rows[k]
            rows[i] -= {i, k}
        for j in rows[k]:
            columns[j] |= columns[k]
            columns[j] -= {j, k}
        for neighbour in rows[k] | columns[k]:
            heapq.heappush(waiting, (work(neighbour), neighbour))
    return list(found.values())


class Factors:
    """Where the entries of L and U are kept, with those of 1 / D on the diagonal."""

    def __init__(self, order: Sequence[Pivot], places: Places) -> None:
        self.order = order
        self.at = {entry: places.new() for pivot in order for entry in _entries(pivot)}

    def factorise(self, sums: Mapping[Entry, Sequence[Product]]) -> Instructions:
        """`sums` has the products that add up to each entry of -W. Crout's method."""
        at, found = self.at, Instructions(own_factors=True)
        waiting = defaultdict(list, {entry: list(own) for entry, own in sums.items()})
        for k, below, beside in self.order:
            found.add(at[k, k], waiting.pop((k, k)), inverts=True)
            for j in beside:
                found.add(at[k, j], waiting.pop((k, j)))
            for i in below:
                found.add(at[i, k], waiting.pop((i, k)), scale=at[k, k])
                for j in beside:
                    waiting[i, j].append((at[i, k], at[k, j]))
        return found

    def solve(self, into: Instructions, right: Sequence[list[Product]], x: Sequence[int]) -> None:
        """Set the rows `x` so that W x is the sums in `right`."""
        forward = [list(products) for products in right]
        for k, below, beside in self.order:
            into.add(x[k], forward[k], ONE if below or beside else self.at[k, k])
            for i in below:
                forward[i].append((self.at[i, k], x[k]))
        for k, below, beside in reversed(self.order):
            if below or beside:
                known = [(self.at[k, j], x[j]) for j in beside]
                into.add(x[k], [(ONE, x[k]), *known], self.at[k, k])

    def invert_diagonal(self, into: Instructions, places: Places) -> list[int]:
        """The places of the diagonal of Z = W^-1, from only those entries that it needs.

        Takahashi's equations: (D - U) Z = (I - L)^-1 and Z (I - L) = (D - U)^-1.
        """
        at, z = self.at, {(j, i): places.new() for i, j in self.at}
        for k, below, beside in reversed(self.order):
            for j in beside:
                into.add(z[j, k], [(z[j, i], at[i, k]) for i in below])
            for i in (*below, k):
                products = [(at[k, j], z[j, i]) for j in beside] + [(ONE, ONE)] * (i == k)
                into.add(z[k, i], products, at[k, k])
        return [z[k, k] for k in range(len(self.order))]


def _entries(pivot: Pivot) -> list[Entry]:
    k, below, beside = pivot
    return [(k, k), *((k, j) for j in beside), *((i, k) for i in below)]
