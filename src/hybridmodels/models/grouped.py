"""The rates of a text model, with all terms of one form evaluated as one array.

Written out one by one, a hundred reactions and their derivatives take a minute to compile.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from hybridmodels.equations import System
from hybridmodels.expressions import Expr, Name, is_call, written_size
from hybridmodels.solvers.sparse.network import Block, Columns, Network, Structure

from .alike import columns, of_form, stacked
from .forms import Group, Reads, sorted_terms

_FEW = 16  # terms; so few run faster written out

Values = Callable[[Sequence[Expr], Any, Any, Mapping[str, Any], bool], list[Array]]
"""Evaluates expressions at a time, states by position, and inputs; for reverse mode or not."""


class _Layout(NamedTuple):
    groups: list[Group]
    network: Network
    constants: list[list[Expr]]
    """The parts of `Structure.constants`."""
    states: dict[Expr, int]


@lru_cache(maxsize=16)
def _layout(system: System, constant_inputs: frozenset[str]) -> _Layout:
    groups, constants = sorted_terms(system, constant_inputs)
    kinds = Reads.FITTED, Reads.INPUTS, Reads.NUMBERS
    parts = [[x for x, reads in constants.items() if reads == kind] for kind in kinds]
    places = {x: i for i, x in enumerate(x for part in parts for x in part)}
    states: dict[Expr, int] = {Name(name): i for i, name in enumerate(system.states)}

    def block(group: Group) -> Block:
        def indices(reads: Reads, places: dict[Expr, int]) -> list[np.ndarray]:
            own = (slot.leaves for slot in group.slots if slot.reads == reads)
            return [np.array([places[leaf] for leaf in leaves], np.int32) for leaves in own]

        of_states, of_constants = indices(Reads.STATES, states), indices(Reads.FITTED, places)
        reads_more = group.whole or any(slot.reads == Reads.TIME for slot in group.slots)
        is_product = is_call(group.form, "*") and written_size(group.form) == 3
        is_linear = not reads_more and is_product and len(of_states) == len(of_constants) == 1
        return Block(len(group.changes), of_states, of_constants, reads_more, is_linear)

    changes = [change for group in groups for change in group.changes]
    network = Network(len(states), list(map(block, groups)), changes)
    return _Layout(groups, network, parts, states)


class GroupedField:
    """`inputs` are those that keep one value."""

    def __init__(self, system: System, values: Values, inputs: Mapping[str, Any]) -> None:
        self._system, self._values, self._inputs = system, values, inputs
        self._layout = _layout(system, frozenset(inputs))

    @property
    def pays(self) -> bool:
        """Whether the system is large and uniform enough to gain by `field`."""
        return len(self._layout.network.changes) >= max(_FEW, 2 * len(self._layout.groups))

    def field(self, reverse: bool) -> Callable[[Array, Array, Any], Array]:
        network = self._layout.network
        # Constants are gathered once, outside the solver's loop.
        constants = network.constants_of(jnp.concatenate(self._constants(reverse)))

        def field(t: Array, y: Array, inputs: Mapping[str, Any]) -> Array:
            terms = self._terms(t, inputs, network.states_of(y), constants, reverse)
            return network.summed(jnp.concatenate(terms))

        return field

    def structure(self, reverse: bool) -> Structure:
        return Structure(self._layout.network, self._constants(reverse), self._terms)

    def _constants(self, reverse: bool) -> list[Array]:
        def values(wanted: Sequence[Expr]) -> list[Array]:
            return self._values(wanted, 0.0, None, self._inputs, reverse)

        definitions = self._system.definitions
        return [stacked(part, values, definitions, reverse) for part in self._layout.constants]

    def _terms(
        self, t: Any, inputs: Any, states: Columns, constants: Columns, reverse: bool = True
    ) -> list[Array]:
        groups = self._layout.groups
        timed = [x for g in groups for s in g.slots if s.reads == Reads.TIME for x in s.leaves]
        of_time = columns(timed, lambda wanted: self._values(wanted, t, None, inputs, reverse))

        def terms(group: Group, states: list[Array], constants: list[Array]) -> Array:
            if group.whole:
                places = (self._layout.states[slot.leaves[0]] for slot in group.slots)
                y = {place: column[0] for place, column in zip(places, states)}
                return self._values([group.form], t, y, inputs, reverse)[0].reshape(1)
            given = {Reads.STATES: iter(states), Reads.FITTED: iter(constants)}
            slots = [
                next(given[slot.reads]) if slot.reads in given else of_time(slot.leaves)
                for slot in group.slots
            ]
            hiding = [i for i, slot in enumerate(group.slots) if slot.reads == Reads.TIME]
            return of_form(group.form, slots, len(group.changes), hiding, reverse)

        return list(map(terms, groups, states, constants))
