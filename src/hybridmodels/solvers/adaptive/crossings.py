"""Judge a step by its guards: it may not pass a zero of one, or a pulse, without resolving it.

Each guard is evaluated at the start, the middle and the end of the step, and is taken to follow
the parabola through those values.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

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


class Removable(NamedTuple):
    """What tells 0/0 from a pole. Without it, no step crosses a zero of a denominator."""

    usual: Array  # the step that the error allows
    still: Array  # whether this one moves no state by more than its tolerance


class GuardCheck(NamedTuple):
    blocked: Array
    """Whether the step must be rejected whatever its error."""
    reach: Array
    """The length to try then."""
    stride: Any
    """The longest step that ramps and angles allow here."""
    crosses: Array | None
    """Whether it crosses a switch or a kink; None if the field has none."""
    switched: Array
    """For each guard, whether it is a switch that the step crosses."""
    unresolved: Any
    """Whether no shorter step would move the states enough to cross it."""
    at_root: Any
    """Whether the base of a root is within its tolerance of 0, where its slope is infinite."""


def judge(
    kinds: np.ndarray, at: Callable[[Any, Array], tuple[Array, Array]],
    path: tuple[Array, Array, Array], tolerance: Array, ignored: Any,
    h: Array, instant: Array, rtol: Any, removable: Removable | None,
) -> GuardCheck:  # fmt: skip
    """`at(share of the step, y)` gives the guards and their companions.

    `path` has the states at the start, the middle and the end. `instant` is the event tolerance.
    """

    def of(*chosen: GuardKind) -> np.ndarray:
        return np.isin(kinds, chosen)

    (y0, _, y1), points = path, [*zip((0.0, 0.5, 1.0), path)]
    lenient, located = of(GuardKind.KINK, GuardKind.POWER), of(GuardKind.SWITCH, GuardKind.KINK)
    if (lenient | located).any():
        points.append((0.0, nudged(y0, 10 * tolerance)))
    if removable:
        points.append((1.0, jnp.where(jnp.sign(y0) * jnp.sign(y1) < 0, 0.0, y1)))
    shares, states = zip(*points)
    values, companions = jax.vmap(at)(np.array(shares), jnp.stack(states))
    (a, b, c), companion, last_companion = values[:3], companions[0], companions[2]
    bend = 4 * b - 2 * a - 2 * c
    offset = (c - a) / jnp.where(bend == 0, 1e-300, 2 * bend)
    vertex = jnp.clip(0.5 + offset, 0, 1)
    turn = a + vertex * (c - a + bend * (1 - vertex))
    low = jnp.minimum(jnp.minimum(a, c), turn)
    high = jnp.maximum(jnp.maximum(a, c), turn)
    nearest, farthest = jnp.maximum(jnp.maximum(low, -high), 0), jnp.maximum(high, -low)

    watched = jnp.isfinite(bend) & ~ignored
    short, unresolved = h <= 2 * instant, np.zeros(len(kinds), bool)
    at_root = False
    if (lenient | located).any():
        uncertainty = jnp.abs(values[3] - a)
        watched &= ~lenient | (farthest > uncertainty)  # what hovers within it is no feature
        # A state that is slow for its size takes longer than an instant to change its last digit.
        unresolved = located & (high - low <= _LAST_DIGITS / rtol * uncertainty)
        at_root = (of(GuardKind.ROOT) & (a != c) & (jnp.abs(a) < uncertainty)).any()

    # A guard that starts at exactly 0 may leave it at any time, which matters only to a switch.
    crossed = (jnp.sign(a) != jnp.sign(c)) & ((a != 0) | of(GuardKind.SWITCH))
    crossed &= watched & of(GuardKind.SWITCH, GuardKind.KINK, GuardKind.POLE)
    share = jnp.where(crossed, jnp.where(a == 0, 0.1, a / (a - c)), 2.0)

    # Between its ends a guard may come only twice as near to 0, and a power only e times as high.
    width = _RAMP_WIDTH * of(GuardKind.RAMP)
    nearer = jnp.minimum(jnp.abs(a), jnp.abs(c)) + width
    dips = 2 * (nearest + width) < nearer
    if located.any():
        # The parabola misplaces a turn a little, which could hide a graze close to one end.
        grazes = (jnp.abs(offset) < 0.65) & (nearer < -0.02 * bend * jnp.sign(a))
        dips |= located & (grazes | ((a == 0) & (low < 0) & (high > 0)))
    dips &= ~of(GuardKind.PHASE, GuardKind.POWER, GuardKind.ROOT)
    if of(GuardKind.POWER).any():
        ends = jnp.maximum(jnp.abs(a), jnp.abs(c))
        dips |= of(GuardKind.POWER) & (companion * (farthest - ends) > ends)
    dips &= watched & ~crossed

    # A guard such as log(t) has no value at first. Steps close in on where it gets one.
    appears = ~jnp.isfinite(a) & jnp.isfinite(c) & ~of(GuardKind.ROOT)
    blocked = (crossed | dips | appears) & ~short & ~unresolved
    reach = jnp.maximum(jnp.where(share < 0.99, share, 0.9) * h - instant / 2, instant)
    reach = jnp.where(crossed, reach, jnp.clip(vertex, 0.1, 0.7) * h)
    reach = jnp.where(appears, jnp.where(jnp.isfinite(b), 0.01, 0.5) * h, reach)
    stride = jnp.inf
    if (pole := of(GuardKind.POLE)).any():
        harmless = np.zeros(len(kinds), bool)
        if removable:
            # In 0/0 the quotient goes smoothly on. In S / (K + S) it only seems to, from afar.
            smooth = jnp.abs(last_companion - companion) <= _REMOVABLE * jnp.abs(companion)
            close = crossed & smooth & (h <= _REMOVABLE * removable.usual)
            # However small K is, that denominator still has its sign where S reaches 0.
            at_zero = values[-1]
            beyond_zero = (at_zero != c) & (jnp.sign(at_zero) == jnp.sign(a))
            harmless = ((short & removable.still) | close) & ~beyond_zero
        blocked = jnp.where(pole & ~appears, (crossed | dips) & ~harmless, blocked)
        reach = jnp.where(pole & crossed, jnp.clip(0.9 * share, 0.01, 0.9) * h, reach)

    if (paced := of(GuardKind.RAMP, GuardKind.PHASE)).any():
        room = jnp.where(nearest < _SATURATED, _RAMP_STRIDE * (nearest + _RAMP_WIDTH), jnp.inf)
        pace = jnp.where(paced & watched, high - low, 0.0)
        pace /= jnp.where(of(GuardKind.PHASE), _PHASE_STRIDE, room)
        longest = instant + 0.8 * h / jnp.minimum(pace, 8)
        stride = _least(jnp.where(pace > 0, longest, jnp.inf))
        hasty = (pace > 1) & ~short
        blocked, reach = blocked | hasty, jnp.where(hasty, longest, reach)

    reach = _least(jnp.where(blocked, reach, jnp.inf))
    crosses = _least(jnp.where(located, share, 2.0)) < 2 if located.any() else None
    switched, unresolved = crossed & of(GuardKind.SWITCH), (crossed & unresolved).any()
    return GuardCheck(reach < jnp.inf, reach, stride, crosses, switched, unresolved, at_root)


def nudged(y: Array, tolerance: Array) -> Array:
    """Each state moved by 1 to 3 times its tolerance, so unevenly that no two moves cancel."""
    index = np.arange(len(y))
    return y + (-1.0) ** index * (2 + np.cos(2.4 * index)) * tolerance


def _least(x: Array) -> Array:
    """XLA drops a reduction of one number, and then works that number out anew for each use."""
    return jnp.append(x, np.inf).min()
