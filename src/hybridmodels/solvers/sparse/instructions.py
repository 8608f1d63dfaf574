"""Sparse linear algebra as a table of instructions, which one small loop carries out.

Each sets one row of a workspace to a short sum of products:

    row[target] = factor[scale] * sum_k factor[weight_k] * row[source_k]

Written out, a sparse factorisation takes minutes to compile. This loop takes a moment, whatever the
table. A row may be a vector, such as the sensitivities of one state, and then costs little more.
"""

from collections import defaultdict
from collections.abc import Sequence
from itertools import chain
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

WIDTH = 4
ZERO, ONE = 0, 1  # the places of these among the factors; the first row is 0 as well

Product = tuple[int, int]
"""The places of a factor and of a row."""


class Places:
    """Hands out the places in an array, after those that are `taken`."""

    def __init__(self, taken: int) -> None:
        self.count = taken

    def new(self, *shape: int) -> Any:
        """Nested lists of this shape, or one place."""
        size = int(np.prod(shape))
        self.count += size
        return np.arange(self.count - size, self.count).reshape(shape).tolist()


class Instructions:
    """With `own_factors`, the rows are numbers and are the factors as well."""

    def __init__(self, own_factors: bool = False) -> None:
        self.sums: list[tuple[int, Sequence[Product], int]] = []
        """Each target, with its products and its scale."""
        self._table: list[list[int]] = []
        self._own_factors = own_factors

    def add(
        self, target: int, products: Sequence[Product], scale: int = ONE, inverts: bool = False
    ) -> None:
        """Only the first of the `products` may read the `target`.

        If it `inverts`, the result x is stored as -1 / x.
        """
        self.sums.append((target, products, scale))
        rest = list(products)
        while len(rest) > WIDTH:
            self._table.append([target, ONE, False, *chain(*rest[:WIDTH])])
            rest[:WIDTH] = [(ONE, target)]
        rest += [(ZERO, 0)] * (WIDTH - len(rest))
        self._table.append([target, scale, inverts, *chain(*rest)])

    def table(self) -> np.ndarray:
        """Unsigned, since XLA checks the range of every index, and that then takes half as long."""
        table = np.array(self._table, np.uint32).reshape(-1, 3 + 2 * WIDTH)
        return table[np.argsort(self._levels(), kind="stable")]

    def _levels(self) -> list[int]:
        """Instructions of one level do not wait for each other, so a processor overlaps them."""
        written: dict[int, int] = defaultdict(int)
        used: dict[int, int] = defaultdict(int)
        levels = []
        for target, scale, _, *pairs in self._table:
            read = [scale, *pairs] if self._own_factors else pairs[1::2]
            level = 1 + max(used[target], *(written[row] for row in read))
            for row in read:
                used[row] = max(used[row], level)
            written[target] = used[target] = level
            levels.append(level)
        return levels


def carry_out(table: np.ndarray, rows: Array, factors: Array | None = None) -> Array:
    """The rows afterwards. Without `factors` they are numbers, and are their own factors."""
    if not len(table):
        return rows
    entries = jnp.asarray(table)

    def at(array: Array, index: Array) -> Array:
        return lax.dynamic_index_in_dim(array, index, 0, False, allow_negative_indices=False)

    def one(i: Array, rows: Array) -> Array:
        target, scale, inverts, *pairs = at(entries, i)
        own = rows if factors is None else factors
        first, *others = (at(own, a) * at(rows, b) for a, b in zip(pairs[::2], pairs[1::2]))
        result = at(own, scale) * sum(others, first)
        if factors is None:
            result = jnp.where(inverts != 0, -1 / result, result)
        return lax.dynamic_update_index_in_dim(
            rows, result, target, 0, allow_negative_indices=False
        )

    return lax.fori_loop(np.uint32(0), np.uint32(len(table)), one, rows)


def workspace(rows: int, *given: Any) -> Array:
    """So many rows: those that are `given`, and then zeros."""
    padding = jnp.zeros((rows - sum(map(len, given)), *given[-1].shape[1:]))
    return jnp.concatenate([*given, padding])
