"""Judge a step by its guards: it may not pass a zero of one, or a pulse, without resolving it.

Each guard is evaluated at the start, the middle and the end of the step, and is taken to follow
the parabola through those values.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .guards import GuardKind

_SATURATED = 40.0  # exp(-40) is lost in rounding, so beyond it a ramp is flat
_RAMP_WIDTH = 2.0  # about the distance from the real axis to the poles of tanh and the logistic
_RAMP_STRIDE = 3.0  # times the distance to those poles
_PHASE_STRIDE = 1.5  # radians; a parabola follows a sine that far to within 2%
_LAST_DIGITS = 2e-16  # of a state, for each of the 10 to 30 tolerances by which it is nudged
_REMOVABLE = 1e-6  # of the usual step. Closer to 0/0, rounding would spoil the derivatives
_NUDGE = 10  # tolerances by which the states are moved, to see how uncertain a guard is
_NEAR_ZERO = 1e-3  # of the largest size of a base in the step
_NOT_CROSSED = 2.0  # in place of the share of the step at which a guard is 0


class Removable(NamedTuple):
    """What tells 0/0 from a pole. Without it, no step crosses a zero of a denominator."""

    usual: Array  # the step that the error allows
    still: Array  # whether this one moves no state by more than its tolerance


class GuardCheck(NamedTuple):
    blocked: Array
    """Whether the step must be rejected whatever its error."""
    event_dt: Array
    """The length to try then."""
    longest_step: Array | float
    """The longest step that ramps and angles allow here."""
    crosses: Array | None
    """Whether it crosses a switch or a kink; None if the field has none."""
    switched: Array
    """For each guard, whether it is a switch that the step crosses."""
    unresolved: Array
    """Whether no shorter step would move the states enough to cross it."""
    at_root: Array | np.bool_ | bool
    """Whether the base of a root is within its tolerance of 0, where its slope is infinite."""
    is_vertical: Array | np.bool_ | bool
    """Whether the base of a power that really is below 1 comes from 0, or goes there."""


class _Parabola(NamedTuple):
    """The course of each guard over a step, with s from 0 to 1:

    g(s) = start + s * (end - start + bulge * (1 - s))
    """

    start: Array
    middle: Array
    end: Array
    bulge: Array
    offset: Array  # of its vertex from s = 1/2
    vertex: Array  # that s, kept within the step
    low: Array
    high: Array
    nearest: Array  # the least |g|
    farthest: Array  # the largest

    @staticmethod
    def through(start: Array, middle: Array, end: Array) -> "_Parabola":
        bulge = 4 * middle - 2 * start - 2 * end
        offset = (end - start) / jnp.where(bulge == 0, 1e-300, 2 * bulge)
        vertex = jnp.clip(0.5 + offset, 0, 1)
        turn = start + vertex * (end - start + bulge * (1 - vertex))
        low = jnp.minimum(jnp.minimum(start, end), turn)
        high = jnp.maximum(jnp.maximum(start, end), turn)
        nearest = jnp.maximum(jnp.maximum(low, -high), 0)
        farthest = jnp.maximum(high, -low)
        return _Parabola(start, middle, end, bulge, offset, vertex, low, high, nearest, farthest)


def is_short(h: Array, event_tolerance: Array) -> Array:
    """Whether a step is short enough to cross a zero of a guard."""
    return h <= 2 * event_tolerance


def judge(
    kinds: np.ndarray,
    guards_at: Callable[..., tuple[Array, Array]],
    path: tuple[Array, Array, Array],
    h: Array,
    *,
    tolerance: Array,
    rtol: Array | float,
    event_tolerance: Array,
    ignored: Array | np.ndarray,
    removable: Removable | None,
) -> GuardCheck:
    """Whether the guards allow a step of length `h`, and if not, what length to try.

    `guards_at(share of the step, y)` gives the guards and their companions. `path` has the states
    at the start, the middle and the end, and `tolerance` the error that each state is allowed.
    A step may cross a zero only if it is about as short as the `event_tolerance`.
    """

    def of(*chosen: GuardKind) -> np.ndarray:
        return np.isin(kinds, chosen)

    located = of(GuardKind.SWITCH, GuardKind.KINK)  # their zeros are closed in on, and crossed
    lenient = of(GuardKind.KINK, GuardKind.POWER)
    pole = of(GuardKind.POLE)
    paced = of(GuardKind.RAMP, GuardKind.PHASE)

    y0, middle, y1 = path
    points = [(0.0, y0), (0.5, middle), (1.0, y1)]
    if (lenient | located).any():
        points.append((0.0, nudged(y0, _NUDGE * tolerance)))
    if removable:  # the end, with each state that changed its sign put at 0
        points.append((1.0, jnp.where(jnp.sign(y0) * jnp.sign(y1) < 0, 0.0, y1)))
    shares, states = zip(*points)
    values, companions = jax.vmap(guards_at)(np.array(shares), jnp.stack(states))
    on_path = values[:3]
    companion, last_companion = companions[0], companions[2]
    g = _Parabola.through(*on_path)

    watched = jnp.isfinite(g.bulge) & ~ignored
    short = is_short(h, event_tolerance)
    unresolved = np.zeros(len(kinds), bool)
    at_root = np.zeros(len(kinds), bool)
    if (lenient | located).any():
        uncertainty = jnp.abs(values[3] - g.start)
        watched &= ~lenient | (g.farthest > uncertainty)  # what hovers within it is no feature
        # A state that is slow for its size keeps its last digit for longer than the tolerance.
        unresolved = located & (g.high - g.low <= _LAST_DIGITS / rtol * uncertainty)
        at_root = of(GuardKind.ROOT) & (g.start != g.end) & (jnp.abs(g.start) < uncertainty)

    # A guard that starts at exactly 0 may leave it at any time, which matters only to a switch.
    crossed = (jnp.sign(g.start) != jnp.sign(g.end)) & ((g.start != 0) | of(GuardKind.SWITCH))
    crossed &= watched & (located | pole)
    secant_zero = jnp.where(g.start == 0, 0.1, g.start / (g.start - g.end))
    share = jnp.where(crossed, secant_zero, _NOT_CROSSED)
    dips = _dips(kinds, located, g, companion)
    dips &= watched & ~crossed
    # A guard such as log(t) has no value at first. Steps close in on where it gets one.
    appears = ~jnp.isfinite(g.start) & jnp.isfinite(g.end) & ~of(GuardKind.ROOT)
    blocked = (crossed | dips | appears) & ~short & ~unresolved

    # Try next to end just before the zero, or at the bottom of the dip.
    before_zero = jnp.where(share < 0.99, share, 0.9) * h - event_tolerance / 2
    event_dt = jnp.maximum(before_zero, event_tolerance)
    event_dt = jnp.where(crossed, event_dt, jnp.clip(g.vertex, 0.1, 0.7) * h)
    event_dt = jnp.where(appears, jnp.where(jnp.isfinite(g.middle), 0.01, 0.5) * h, event_dt)

    if pole.any():  # no step is short enough to cross one, unless it is only 0/0
        harmless = np.zeros(len(kinds), bool)
        if removable:
            # In 0/0 the quotient goes smoothly on. In S / (K + S) it only seems to, from afar.
            smooth = jnp.abs(last_companion - companion) <= _REMOVABLE * jnp.abs(companion)
            close = crossed & smooth & (h <= _REMOVABLE * removable.usual)
            # However small K is, that denominator still has its sign where S reaches 0.
            at_zero = values[-1]
            beyond_zero = (at_zero != g.end) & (jnp.sign(at_zero) == jnp.sign(g.start))
            harmless = ((short & removable.still) | close) & ~beyond_zero
        blocked = jnp.where(pole & ~appears, (crossed | dips) & ~harmless, blocked)
        event_dt = jnp.where(pole & crossed, jnp.clip(0.9 * share, 0.01, 0.9) * h, event_dt)

    longest_step = jnp.inf
    if paced.any():  # `pace` is how far a guard moved, as a multiple of how far it may
        room = jnp.where(g.nearest < _SATURATED, _RAMP_STRIDE * (g.nearest + _RAMP_WIDTH), jnp.inf)
        is_idle = of(GuardKind.PHASE) & (companions[:3] == 0).all(axis=0)
        pace = jnp.where(paced & watched & ~is_idle, g.high - g.low, 0.0)
        pace /= jnp.where(of(GuardKind.PHASE), _PHASE_STRIDE, room)
        longest = event_tolerance + 0.8 * h / jnp.minimum(pace, 8)
        longest_step = _least(jnp.where(pace > 0, longest, jnp.inf))
        too_fast = (pace > 1) & ~short
        blocked = blocked | too_fast
        event_dt = jnp.where(too_fast, longest, event_dt)

    is_vertical = (
        of(GuardKind.ROOT) & (g.nearest <= _NEAR_ZERO * g.farthest) & (companion < 1)
    ).any()
    event_dt = _least(jnp.where(blocked, event_dt, jnp.inf))
    crosses = None
    if located.any():
        crosses = _least(jnp.where(located, share, _NOT_CROSSED)) < 2
    return GuardCheck(
        switched=crossed & of(GuardKind.SWITCH),
        unresolved=(crossed & unresolved).any(),
        blocked=event_dt < jnp.inf,
        event_dt=event_dt,
        longest_step=longest_step,
        crosses=crosses,
        at_root=at_root.any(),
        is_vertical=is_vertical,
    )


def _dips(kinds: np.ndarray, located: np.ndarray, g: _Parabola, exponent: Array) -> Array:
    """Which guards may hide a pulse or a pair of zeros between the ends of the step.

    There a guard may come only twice as near to 0 as at the ends, and a power with this `exponent`
    only e times as high.
    """
    width = _RAMP_WIDTH * (kinds == GuardKind.RAMP)
    nearer_end = jnp.minimum(jnp.abs(g.start), jnp.abs(g.end)) + width
    dips = 2 * (g.nearest + width) < nearer_end
    if located.any():
        # The parabola misplaces a turn a little, which could hide a graze close to one end.
        grazes = (jnp.abs(g.offset) < 0.65) & (nearer_end < -0.02 * g.bulge * jnp.sign(g.start))
        dips |= located & (grazes | ((g.start == 0) & (g.low < 0) & (g.high > 0)))
    dips &= ~np.isin(kinds, (GuardKind.PHASE, GuardKind.POWER, GuardKind.ROOT))
    power = kinds == GuardKind.POWER
    if power.any():
        higher_end = jnp.maximum(jnp.abs(g.start), jnp.abs(g.end))
        dips |= power & (exponent * (g.farthest - higher_end) > higher_end)
    return dips


def nudged(y: Array, tolerance: Array) -> Array:
    """Each state moved by 1 to 3 times its tolerance, so unevenly that no two moves cancel."""
    index = np.arange(len(y))
    return y + (-1.0) ** index * (2 + np.cos(2.4 * index)) * tolerance


def _least(x: Array) -> Array:
    """`x.min()`. XLA drops a reduction of one number, and then works it out anew for each use."""
    return jnp.append(x, np.inf).min()
