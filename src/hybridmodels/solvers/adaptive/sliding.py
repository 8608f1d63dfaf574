"""Follow a switch that both of its sides push the solution into, as a thermostat does.

The solution then slides along the switch g = 0 with Filippov's field, the mixture

    f = f_below + share * (f_above - f_below),    with the share for which dg/dt = 0.

It leaves where the share would pass 0 or 1. Several switches may slide at once, each with its own
share. A. F. Filippov, Differential Equations with Discontinuous Righthand Sides (1988).
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from hybridmodels.solvers.methods import inverse


class Switches(NamedTuple):
    """Between two stops. In `flips`, row j marks the switches that slide as one with switch j.

    Its entries are 1, or -1 for the same condition written the other way round, and else 0.
    """

    gaps: Callable[[Array, Array], Array]  # (t, y) -> g
    forced: Callable[[Array, Array, Array], Array]  # (t, y, sides) -> dy/dt

    def _sides(self, t: Array, y: Array, flips: Array) -> tuple[Array, Array, Array, Array]:
        """f_below and its dg/dt; then, in a row for each switch, what flipping it adds to both."""
        below = -flips.sum(axis=0)

        def on(sides: Array) -> tuple[Array, Array]:
            f = self.forced(t, y, sides)
            return f, jax.jvp(self.gaps, (t, y), (jnp.ones(()), f))[1]

        fields, speeds = jax.vmap(on)(jnp.concatenate([below[None], below + 2 * flips]))
        return fields[0], speeds[0], fields[1:] - fields[0], speeds[1:] - speeds[0]

    def field(self, t: Array, y: Array, flips: Array) -> Array:
        """Filippov's field."""
        below, speed, changes, effects = self._sides(t, y, flips)
        # Within a step another switch may take its effect away, as when the fuel runs out.
        share = _cancel(speed, effects, flips) + ((effects.diagonal() >= 0) & (speed > 0))
        return below + jnp.where(share < 0, 0.0, jnp.where(share > 1, 1.0, share)) @ changes

    def project(self, t: Array, y: Array, flips: Array) -> Array:
        """Back onto the switches, along f_above - f_below, which keeps what the model conserves.

        Its derivative is the jump in the sensitivities on meeting them.
        """
        _, _, changes, effects = lax.stop_gradient(self._sides(t, y, flips))
        return y + _cancel(self.gaps(t, y), effects, flips) @ changes

    def sliding(
        self, t: Array, y: Array, tolerance: Array, event_tolerance: Array, rate: Array
    ) -> Array:
        """`flips` for the switches that `y` is on, to within its tolerance, and cannot leave."""
        gaps, normals = self.gaps(t, y), jax.jacfwd(self.gaps, 1)(t, y) * tolerance
        speed = jax.jvp(self.gaps, (t, y), (jnp.ones(()), rate))[1]
        near = jnp.abs(gaps) <= 10 * jnp.abs(normals).sum(axis=1) + 4 * event_tolerance * jnp.abs(
            speed
        )

        def among_near() -> Array:
            # Switches with parallel normals are one condition, which the first of them leads.
            unit = normals / jnp.abs(normals).max(axis=1, keepdims=True)
            unit /= jnp.linalg.norm(unit, axis=1, keepdims=True)
            cosine = unit @ unit.T
            same = (jnp.abs(cosine) > 1 - 1e-12) & near & near[:, None]
            leads = ~jnp.tril(same, -1).any(axis=1)
            flips = jnp.where(same & leads[:, None], jnp.sign(cosine), 0.0)
            _, speed, _, effects = self._sides(t, y, flips)
            # It slides if flipping it turns the solution back, and some mixture holds it there.
            flips *= (effects.diagonal() < 0)[:, None]
            share = _cancel(speed, effects, flips)
            return flips * ((share >= 0) & (share <= 1))[:, None]

        return lax.cond(near.any(), among_near, lambda: jnp.zeros((len(gaps), len(gaps))))


def _cancel(excess: Array, effects: Array, flips: Array) -> Array:
    """The shares with `excess + share @ effects = 0` on the switches that slide; else 0."""
    slides = (flips.diagonal() != 0) & (effects.diagonal() < 0)
    matrix = jnp.where(slides & slides[:, None], effects, np.eye(len(excess)))
    return -jnp.where(slides, excess, 0.0) @ inverse(matrix)
