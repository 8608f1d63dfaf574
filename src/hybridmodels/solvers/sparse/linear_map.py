"""A linear map that is given as instructions, for many vectors at once and in either direction."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property

import jax.numpy as jnp
from jax import Array, lax

from .instructions import ONE, Instructions, Product, carry_out, workspace

_LANES = 8  # floats in the widest vector instruction
_CACHED = 60_000  # floats of the workspace, which stay in a core's own cache
_FEWEST = 32  # vectors at a time; with fewer the loop itself takes as long as they do


class LinearMap:
    """The workspace has `rows` rows: a zero, then the `given` ones, and the `results` last."""

    def __init__(self, instructions: Instructions, rows: int, given: int, results: int) -> None:
        self._instructions, self._table = instructions, instructions.table()
        self.rows, self.given, self.results = rows, given, results

    def __call__(self, factors: Array, given: Array) -> Array:
        """Each column of `given` is a vector. JAX's own batches would take one number at a time."""

        def on(part: Array) -> Array:
            rows = workspace(self.rows, jnp.zeros((1, *part.shape[1:])), part)
            return carry_out(self._table, rows, factors)[self.rows - self.results :]

        count = given.shape[1]
        if count == 1:
            return on(given[:, 0])[:, None]
        parts = -(-count // max(_CACHED // self.rows, _FEWEST))
        width = -(-count // (parts * _LANES)) * _LANES
        padded = jnp.pad(given, ((0, 0), (0, parts * width - count)))
        if parts == 1:
            return on(padded)[:, :count]
        found = lax.map(on, padded.reshape(-1, parts, width).swapaxes(0, 1))
        return found.swapaxes(0, 1).reshape(self.results, -1)[:, :count]

    @cached_property
    def transposed(self) -> "LinearMap":
        """Its adjoint, with the same factors: each sum collects from the sums that read it."""
        sums = self._instructions.sums
        readers: dict[int, list[Product]] = defaultdict(list)
        first = self.rows - self.results
        for i in range(self.results):
            readers[first + i].append((ONE, 1 + i))
        found, count = Instructions(), 1 + self.results

        def collect(products: Sequence[Product], scale: int = ONE) -> int:
            nonlocal count
            found.add(count, products, scale)
            count += 1
            return count - 1

        for target, products, scale in reversed(sums):
            own = readers.pop(target, [])
            if own:
                is_copy = len(own) == 1 and own[0][0] == scale == ONE
                row = own[0][1] if is_copy else collect(own, scale)
                for factor, source in products:
                    readers[source].append((factor, row))
        for row in range(1, 1 + self.given):
            collect(readers[row])
        return LinearMap(found, count, self.results, self.given)
