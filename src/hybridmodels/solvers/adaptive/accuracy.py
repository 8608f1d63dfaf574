"""How large the error of a step may be.

The rule is relative, so that units do not matter. With `y` the size of a state in the step, and
`scale` the largest size that it has had:

    allowed = atol + min(rtol * max(y, 1e-4 * scale),  loose_rtol * max(y, 1e-30 * scale))

The first term is the usual mixed tolerance, with a floor that follows the state's own scale. The
second makes a state far below its scale keep half the digits, `loose_rtol = sqrt(rtol) / 10`,
since it may be compared on a log scale or grow back.

The rule rests on two assumptions, and a solve that breaks one is repeated by `careful`:

- A state that starts empty will reach 1e-8 of the smallest start, which is its scale until then.
  It needs one: after n steps of a chain it rises as t^n, and relative to that no first step is
  accurate.
- A state that has fallen below 1e-30 of its scale will not grow back by itself.
"""

from typing import Any

import jax.numpy as jnp
from jax import Array

Atol = Any
"""One number or one for each state. As a NumPy array it decides while tracing what is checked."""

FULL_ACCURACY = 1e-4  # of its scale: down to here a state has all the digits of rtol
FOLLOWED = 1e-30  # and down to here half. Each further decade would cost steps in every decay
TINY = 1e-290  # below this, the error of a step would underflow
SLACK = 10  # how many times too large an error may have been, without calling for another solve
LEAP = 1e4  # a state that gains this factor in one step is being refilled, not growing by itself
TRACE_LEVEL = 1e-8  # low enough for trace species. Each decade lower costs steps in every chain
CLEAR = 100  # times its floor: a state of this size is clear of the errors allowed below the floor


def initial_scale(start: Array, reached: Array) -> Array:
    """The scale of each state at first: its `start`, or else a trace of the smallest start.

    Where all of the `start` is 0, the sizes that are soon `reached` stand in for it.
    """
    known = jnp.where(start.max() > 0, start, reached)
    smallest = jnp.where(known > 0, known, jnp.inf).min()
    return jnp.where(start > 0, start, TRACE_LEVEL * jnp.where(smallest < jnp.inf, smallest, 1.0))


def loose_rtol(rtol: Array | float) -> Array:
    return jnp.maximum(0.1 * jnp.sqrt(rtol), rtol)


def terms(size: Array, scale: Array, floor: Array, rtol: Array | float) -> tuple[Array, Array]:
    """The two terms of the rule: the mixed tolerance, and the loose relative one."""
    return rtol * jnp.maximum(size, FULL_ACCURACY * scale), loose_rtol(rtol) * jnp.maximum(
        size, floor
    )


def floor_at(scale: Array, followed: Array | float = FOLLOWED) -> Array:
    """The size below which a state is not followed."""
    return followed * scale + 10 * TINY


def creeps_back(y0: Array, y1: Array, peak: Array, floor: Array) -> Array:
    """Whether a state that once had a size grows out of its floor in this step, without a leap."""
    level = CLEAR * floor
    return (y0 < level) & (y1 >= level) & (y1 < LEAP * level) & (peak > LEAP * level)


def stayed_too_small(peak: Array, least_scale: Array) -> Array:
    """Whether a state was judged by a scale that it never came near."""
    return (peak > 0) & (SLACK * peak < FULL_ACCURACY * least_scale)


def underflows(y0: Array, y1: Array) -> Array:
    """Whether a step takes a decaying state below `TINY`."""
    return (jnp.abs(y1) < TINY) & (jnp.abs(y0) < 1e-200) & (y0 != 0)


def above_underflow(y0: Array, y1: Array) -> Array:
    """What to add to `y1` so that a decay never ends in an exact 0, which could not grow back."""
    return jnp.where(underflows(y0, y1), TINY - y1, 0.0)
