"""A vector field as a sum of terms that each read a few states: f = N r(t, y, c)."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from hybridmodels.solvers.schedule import Rate, VectorField

_SUMMANDS = 8  # added up in one pass; a state with more takes further passes

Columns = list[list[Array]]
"""For each block, the values at its `states`, or at its `constants`."""


class Block(NamedTuple):
    """Terms of one form, which are worked out as one array."""

    size: int
    states: list[np.ndarray]
    """For each place in the form where a state stands, which one that is in each term."""
    constants: list[np.ndarray]
    """The same for the vector of constants."""
    reads_more: bool
    """Whether it reads anything else, such as time, an input or a learned rate."""
    is_linear: bool
    """Whether it is one state times one constant."""


@dataclass(frozen=True, eq=False)
class Network:
    """What each term reads and what it changes. Terms are counted block by block."""

    states: int
    blocks: Sequence[Block]
    changes: Sequence[dict[int, float]]
    """The columns of N: for each term, its coefficient in the rate of each state."""

    @cached_property
    def of_states(self) -> np.ndarray:
        """A pair (term, state) for each entry of the blocks' `states`, in their order."""
        return self._pairs([block.states for block in self.blocks])

    @cached_property
    def of_constants(self) -> np.ndarray:
        return self._pairs([block.constants for block in self.blocks])

    def _pairs(self, columns: list[list[np.ndarray]]) -> np.ndarray:
        firsts = np.cumsum([0, *(block.size for block in self.blocks)])
        pairs = [
            np.column_stack([first + np.arange(len(column)), column])
            for first, own in zip(firsts, columns)
            for column in own
        ]
        return np.concatenate([np.zeros((0, 2), int), *pairs])

    def for_each_term(self, of_blocks: Any) -> np.ndarray:
        return np.repeat(of_blocks, [block.size for block in self.blocks])

    def states_of(self, y: Array) -> Columns:
        return [[take(y, index) for index in block.states] for block in self.blocks]

    def constants_of(self, c: Array) -> Columns:
        return [[take(c, index) for index in block.constants] for block in self.blocks]

    def columns(self, y: Array, c: Sequence[Array]) -> tuple[Columns, Columns]:
        """From the states, and the parts of the constants."""
        return self.states_of(y), self.constants_of(jnp.concatenate(c))

    def summed(self, terms: Array) -> Array:
        """N r."""
        for index, weights in self._passes:
            padded = jnp.append(terms, 0.0)
            terms = sum(take(padded, i) * w for i, w in zip(index, weights))  # pyright: ignore[reportAssignmentType]
        return terms

    @cached_property
    def _passes(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """Indices and weights, with a column for each sum. Short ones are padded with a zero."""
        sums: dict[int, list[tuple[int, float]]] = defaultdict(list)
        for term, change in enumerate(self.changes):
            for state, coefficient in change.items():
                sums[state].append((term, coefficient))
        waiting, count, passes = [sums[i] for i in range(self.states)], len(self.changes), []
        while True:
            longest = max(1, *map(len, waiting))
            width = longest if longest <= 2 * _SUMMANDS else _SUMMANDS
            parts: list[list[tuple[int, float]]] = []
            for i, pairs in enumerate(waiting):
                own = [pairs[j : j + width] for j in range(0, len(pairs) or 1, width)]
                waiting[i] = [(len(parts) + j, 1.0) for j in range(len(own))]
                parts += own
            table = np.array([pairs + [(count, 0.0)] * (width - len(pairs)) for pairs in parts]).T
            passes.append((table[0].astype(int), table[1]))
            count = len(parts)
            if count == self.states:
                return passes


def take(values: Array, index: np.ndarray) -> Array:
    return values.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)


class Structure(NamedTuple):
    network: Network
    constants: list[Array]
    """The parts of c. Those that are likeliest to have derivatives come first."""
    terms: Callable[[Any, Any, Columns, Columns], list[Array]]
    """(t, inputs, states, constants) -> r by blocks. Reverse mode gives all partials at once."""


class SparseField(NamedTuple):
    """A `VectorField` that can show its structure, which only the stiff method asks for."""

    plain: VectorField
    structure: Callable[[], Structure]

    def __call__(self, t: Array, y: Array, inputs: Any) -> Array:
        return self.plain(t, y, inputs)


def going_on(f: VectorField, t: Array, inputs: Any) -> VectorField:
    """The field with time counted from `t`, and with these inputs whatever it is given."""

    def plain(since: Array, y: Array, _: Any) -> Array:
        return f(t + since, y, inputs)

    if not isinstance(f, SparseField):
        return plain

    def structure() -> Structure:
        own = f.structure()
        return own._replace(terms=lambda since, _, *columns: own.terms(t + since, inputs, *columns))

    return SparseField(plain, structure)


class SparseRate(NamedTuple):
    """A `Rate` that shows its terms."""

    rate: Rate
    terms: Callable[[Any, Columns, Columns], list[Array]]
    """(the time since the start of the step, states, constants) -> r."""
    constants: list[Array]

    def __call__(self, since: Array | float, y: Array) -> Array:
        return self.rate(since, y)
