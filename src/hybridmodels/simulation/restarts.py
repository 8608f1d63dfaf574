"""Set all states anew at some sample times, as multiple shooting needs.

A restart is given as a dose of `new state - state`. So time runs on through the experiment, and its
other doses, its inputs and any rate that reads `t` stay as they are.

No sample depends on any restart but the last before it. One direction of differentiation for each
state, which moves all restarts at once, therefore gives every sample's sensitivity to its own.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from hybridmodels.solvers.schedule import Doses

_RESTART = -2  # in the place of the number of a dose statement


class Restarts(NamedTuple):
    """In a `Batch`, the first axis runs over experiments."""

    times: Any  # (slots,); infinite in the slots that are not used
    slot: Any  # for each of `Batch.ts`, the slot that restarts there, or -1
    states: Any = None  # (slots, states); filled in by the program, from its arguments

    def filled(self, states: Array, shift: Array) -> "Restarts":
        """With these states, all of which take the derivatives of `shift` but not its value."""
        states = states.reshape(len(self.times), -1)
        return self._replace(states=states + (shift - lax.stop_gradient(shift)))

    def among(self, doses: Doses | None) -> Doses:
        """These and the experiment's own doses, which at one time come after a restart."""

        def increment(
            t: Array, y: Array, inputs: dict[str, Array], statement: Array, cell: Array
        ) -> Array:
            is_restart = statement == _RESTART
            slot = jnp.where(is_restart, cell, 0).astype(jnp.int32)
            jump = jnp.where(is_restart, self.states[slot] - y, 0.0)
            if doses is None:
                return jump
            now = self.times == t
            y = jnp.where(now.any(), self.states[now.argmax()], y)
            return jump + doses.increment(t, y, inputs, statement, cell)

        count = len(self.times)
        times, statements, cells = self.times, np.full(count, _RESTART), np.arange(float(count))
        if doses is not None:
            times = jnp.concatenate([times, doses.times])
            statements = np.concatenate([statements, doses.statements])
            cells = jnp.concatenate([cells, doses.cells])
        return Doses(times, statements, jnp.asarray(cells), increment)

    def shown_in(self, ys: Array) -> Array:
        """The solver samples before a dose, but a sample at a restart is to show the new states."""
        return jnp.where(self.slot[:, None] >= 0, self.states[self.slot], ys)
