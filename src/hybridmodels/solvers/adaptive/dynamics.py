"""What is integrated, and how a step moves it: the part of a solve that has derivatives."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from hybridmodels.solvers.schedule import Rate, give_dose
from hybridmodels.solvers.sparse.network import SparseRate, Structure

from .algebraic import Algebraic
from .firing import Events
from .guards import GuardKind, Roots
from .sliding import Switches

_TAKE_OFF = 10  # times its size: a base that rises so far in one step leaves its slope behind
_UNSTABLE = 100  # times the first Euler step: a second as long comes from another state's overshoot


class Regime(NamedTuple):
    """What a careful solve changes in the field for the length of a step."""

    flips: Array  # the switches that slide, as in `Switches`
    roots: Roots | None  # None if there are none
    sides: Array  # the side that each switch of `flips` is held on: -1, 1, or 0 for neither


class Dynamics(NamedTuple):
    """The vector field, its jumps at stops, and its guards.

    Each function takes `(t, y, stop)`, where `stop` counts the stops that have been reached.
    """

    field: Callable[..., Array]
    jump: Callable[..., Array] | None = None
    """What is added to the state at a stop."""
    breaks: Array | None = None
    """For each stop, whether the state or the field may jump there."""
    guards: Callable[..., tuple[Array, Array]] | None = None
    kinds: np.ndarray = np.zeros(0, int)
    slides: np.ndarray = np.zeros(0, bool)
    forced: Callable[..., Array] | None = None
    """These four are as in `Guards`."""
    events: Events | None = None
    algebraic: Algebraic | None = None
    structure: Structure | None = None
    """For the sparse method. Its `terms` take `(t, stop, states, constants)`."""

    @property
    def has_switches(self) -> bool:
        return bool((self.kinds == GuardKind.SWITCH).any())

    @property
    def has_regimes(self) -> bool:
        return bool(self.slides.any() or GuardKind.ROOT in self.kinds)

    @property
    def lacks_regimes(self) -> bool:
        """Whether the field may need a `Regime`, which the sparse method cannot follow."""
        return self.structure is not None and self.has_regimes

    def switches(self, stop: Array, roots: Roots | None, held: Array | float = 0.0) -> Switches:
        """The switches along which the solution may slide, on the way to the next stop."""
        guards, forced, index = self.guards, self.forced, np.flatnonzero(self.slides)
        assert guards and forced
        free = jnp.zeros(len(self.kinds))

        def on_sides(t: Array, y: Array, sides: Array) -> Array:
            sides = jnp.where(sides == 0, held, sides)
            return forced(t, y, stop, free.at[index].set(sides), roots)

        return Switches(lambda t, y: guards(t, y, stop)[0][index], on_sides)

    def roots(
        self, t: Array, y: Array, stop: Array, h: Array, bases: Array, widths: Array
    ) -> Roots:
        """For a step of length `h`: a root whose base takes off in it has no slope at its start.

        That slope is all but infinite, and says nothing about the step. The stiff method would hold
        the base down by it, pass the whole feed on, and damp the error that should show this.
        Two Euler steps tell such a base from one that its root really holds down.
        """
        guards = self.guards
        assert guards

        def euler(y: Array, _: None) -> tuple[Array, Array]:
            y += h * self.field(t + h, y, stop)  # at the end, to see a feed that is switched on
            return y, guards(t + h, y, stop)[0]

        _, (first, second) = lax.scan(euler, y, length=2)
        size, rise, further = jnp.abs(bases) + widths, first - bases, second - first
        takes_off = (rise > _TAKE_OFF * size) & (further > 0) & (further < _UNSTABLE * rise)
        takes_off &= self.kinds == GuardKind.ROOT
        return Roots(widths, jnp.where(takes_off, bases + size, -jnp.inf))

    def rate(self, t: Array, y: Array, stop: Array, regime: Regime | None) -> Array:
        """dy/dt: the field, with the changes of the `regime` if there is one."""
        if regime is None:
            return self.field(t, y, stop)
        switches = self.switches(stop, regime.roots, regime.sides)
        free = jnp.zeros(len(regime.flips))
        if not len(free):
            return switches.forced(t, y, free)
        return lax.cond(
            regime.flips.any(),
            lambda: switches.field(t, y, regime.flips),
            lambda: switches.forced(t, y, free),
        )

    def projected(self, t: Array, y: Array, stop: Array, regime: Regime | None) -> Array:
        """The state, exactly on the switches that slide."""
        if regime is None or not len(regime.flips):
            return y
        project = self.switches(stop, regime.roots).project
        return lax.cond(regime.flips.any(), lambda: project(t, y, regime.flips), lambda: y)

    def rate_from(self, t: Array, stop: Array, regime: Regime | None) -> Rate:
        """`rate` with time counted from `t`, so that a step may be below the rounding of `t`."""
        rate = self.rate if regime is None else jax.jit(self.rate)  # traced once for all stages

        def plain(since: Array | float, y: Array) -> Array:
            return rate(t + since, y, stop, regime)

        if self.structure is None:
            return plain
        _, constants, terms = self.structure
        return SparseRate(plain, lambda since, *own: terms(t + since, stop, *own), constants)

    def cross(
        self,
        start: tuple[Array, Array],
        end: tuple[Array, Array],
        stop: Array,
        regime: Regime | None,
        crossed: Array,
        short: Array,
    ) -> tuple[Array, Array]:
        """What crossing these switches adds to the state, and whether it would cross back.

        `start` and `end` are the `(t, y)` of a step, which is `short` if it is about as long as
        the event tolerance. One that crosses nothing costs nothing here.
        """
        if self.events and self.events.guards.sum() == (self.kinds == GuardKind.SWITCH).sum():
            return jnp.zeros_like(end[1]), jnp.array(False)  # none of them is in the field
        if regime is not None:
            regime = regime._replace(sides=0 * regime.sides)  # to see the rate on both
        return lax.cond(
            crossed.any(),
            lambda: self._saltation(start, end, stop, regime, crossed, short),
            lambda: (jnp.zeros_like(end[1]), jnp.array(False)),
        )

    def _saltation(
        self,
        start: tuple[Array, Array],
        end: tuple[Array, Array],
        stop: Array,
        regime: Regime | None,
        crossed: Array,
        short: Array,
    ) -> tuple[Array, Array]:
        """`cross`, for a step that does cross a switch g = 0.

        If g changes by dg, the switch comes later by dt = -dg / (the speed of g), which shifts the
        state by (rate before - rate after) * dt. The shift has the value 0, and carries only that
        derivative: the jump in the sensitivities.
        """

        def gaps(t: Array, y: Array) -> Array:
            assert self.guards
            return self.guards(t, y, stop)[0]

        def motion(t: Array, y: Array) -> tuple[Array, Array]:
            """dy/dt and dg/dt."""
            rate = self.rate(t, y, stop, regime)
            return rate, jax.jvp(gaps, (t, y), (jnp.ones(()), rate))[1]

        both = lax.stop_gradient(jax.tree.map(lambda *x: jnp.stack(x), start, end))
        rates, speeds = lax.stop_gradient(lax.map(lambda x: motion(*x), both))
        before, after = rates
        speed, speed_after = speeds
        gap, h = gaps(*start), lax.stop_gradient(end[0] - start[0])
        # A guard that has not come there at its own speed was only thrown by another switch.
        moving = crossed & (jnp.abs(speed) > 0) & (jnp.abs(gap) <= 10 * h * jnp.abs(speed))
        late = jnp.where(moving, lax.stop_gradient(gap) - gap, 0.0) / jnp.where(moving, speed, 1.0)
        mean_late = late.sum() / jnp.maximum(moving.sum(), 1)
        shift = jnp.where(moving.any(), before - after, 0.0) * mean_late
        if (self.kinds == GuardKind.SWITCH).sum() > 1:
            held = lax.stop_gradient((*end, stop, -jnp.sign(speed) * moving))
            later = ((late - mean_late) * moving)[:, None]
            shift += lax.cond(
                moving.sum() > 1,
                # Not by `@`: a library's product would keep the whole solve out of one kernel.
                lambda: (later * self._own_jumps(*held)).sum(axis=0),
                lambda: jnp.zeros_like(shift),
            )
        # The rates at both ends hold all that happens within a short step. Its own derivative would
        # count that again, by sqrt(h) where a rate starts vertically; so only its length counts.
        mean_rate = lax.stop_gradient(end[1] - start[1]) / jnp.where(h > 0, h, 1.0)
        within = end[1] - (start[1] + mean_rate * (end[0] - start[0]))
        shift += jnp.where(moving.any() & short & (h > 0), lax.stop_gradient(within) - within, 0.0)
        turns_back = moving & self.slides & (jnp.sign(speed) * jnp.sign(speed_after) < 0)
        return shift, turns_back.any()

    def _own_jumps(self, t: Array, y: Array, stop: Array, old_sides: Array) -> Array:
        """Where switches coincide, a row for each: how the rate differs if it alone is late."""
        forced, index = self.forced, jnp.arange(len(old_sides))
        assert forced

        def holding(i: Array) -> Array:
            return forced(t, y, stop, jnp.where(index == i, old_sides, 0.0))

        rates = lax.stop_gradient(lax.map(holding, jnp.append(index, -1)))
        return jnp.nan_to_num(rates[:-1] - rates[-1])


class Position(NamedTuple):
    t: Array
    y: Array
    undosed: Array | None  # y before any of the doses at time t; None if there are no doses


def arrive(
    dynamics: Dynamics, now: Position, t1: Array, y1: Array, stop: Array, arrived: Array
) -> Position:
    """The position after a step to `(t1, y1)`, with the dose that is due if it has `arrived`."""
    jump = dynamics.jump
    if jump is None or now.undosed is None:
        return Position(t1, y1, None)
    dosed, undosed = give_dose(y1, now.undosed, t1 > now.t, lambda y: jump(t1, y, stop))
    return Position(t1, jnp.where(arrived, dosed, y1), undosed)


DynamicsWith = Callable[[Sequence[Array]], Dynamics]
"""From the arrays that a vector field closes over."""
