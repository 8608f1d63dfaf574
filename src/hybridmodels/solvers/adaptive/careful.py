"""The rule of `accuracy` where its assumptions fail, or where rounding keeps it from being met.

A careful solve keeps a record of its errors, and checks them against the finished solution. Where
they were too large for the scale that a state really had, it solves again with that scale.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from . import accuracy
from .accuracy import FOLLOWED, FULL, LEAP, SEED, SLACK, TINY

_ONSET = 1e-3  # of the time scale: how long a rising state is taken to keep rising
_ROUNDING = 1e-12  # of the states: what cancellation in a rate may add up to
_FOLLOWING, _LOST, _BACK = 0.0, 1.0, 2.0


class Assumptions(NamedTuple):
    """What one pass takes for granted about each state."""

    least: Array
    most: Array
    """A limit on the size that a rising state is credited with; infinite in the first pass."""
    followed: Array
    """As `accuracy.FOLLOWED`, or 0 for a state that has been lost and has grown back."""
    rounding: Array
    """An error up to this that no shorter step reduces is put down to rounding at once."""

    @staticmethod
    def first(start: Array, least: Array) -> "Assumptions":
        rounding = _ROUNDING * jnp.where(start > 0, start, least / SEED)
        return Assumptions(
            least, jnp.full_like(least, jnp.inf), jnp.full_like(least, FOLLOWED), rounding
        )


class ErrorHistory(NamedTuple):
    """For each state."""

    worst: Array  # the largest error of a step that was taken
    rounding: Array  # the error that rounding forces on a step
    rejected: Array  # the error per unit of time, if the last step was rejected
    lost: Array  # whether it has been below its floor, and whether it has grown back from there

    @staticmethod
    def empty(y: Array) -> "ErrorHistory":
        zero = jnp.zeros(y.shape)
        return ErrorHistory(zero, zero, zero + jnp.inf, zero + _FOLLOWING)


class ErrorBounds(NamedTuple):
    allowed: Array
    plain: Array  # the first term of the rule alone
    floor: Array


def tolerance(
    assumed: Assumptions, record: ErrorHistory, peak: Array, y0: Array, y1: Array, error: Array,
    *, steps_in_timescale: Array, stalled: Array, rtol: Any, atol: Any,
) -> ErrorBounds:  # fmt: skip
    """All of `y0`, `y1` and `error` are magnitudes.

    A state that runs out in finite time cannot be followed to any depth: time has `stalled` then.
    """
    size, scale = jnp.maximum(y0, y1), jnp.maximum(peak, assumed.least)
    floor = accuracy.floor_at(
        scale, jnp.where((peak < assumed.least) | stalled, FOLLOWED, assumed.followed)
    )
    plain, faint = accuracy.terms(size, scale, floor, rtol)
    faint = jnp.where((assumed.followed == 0) & (size > floor), rtol * size, faint)

    def headed(since: Array) -> Array:
        """A state that sets off abruptly is judged by where its rate is about to take it."""
        rise = jnp.maximum(y1, error) - since
        return rtol * jnp.minimum(_ONSET * steps_in_timescale * rise, assumed.most)

    plain, faint = jnp.maximum(plain, headed(peak)), jnp.maximum(faint, headed(y0))
    allowed = atol + jnp.maximum(jnp.minimum(plain, faint), record.rounding)
    return ErrorBounds(allowed, atol + plain, jnp.maximum(floor, record.rounding))


def after_step(
    assumed: Assumptions, record: ErrorHistory, peak: Array, limits: ErrorBounds,
    y0: Array, y1: Array, error: Array, *, h: Array, taken: Array, crawling: Array,
) -> ErrorHistory:  # fmt: skip
    size, error, floor = jnp.abs(y1), jnp.abs(error), limits.floor
    back = (record.lost == _LOST) & (size > 100 * LEAP * floor)
    lost = jnp.where(back, _BACK, record.lost)
    lost = jnp.where(size > 100 * LEAP * jnp.maximum(jnp.abs(y0), floor), _FOLLOWING, lost)
    lost = jnp.where((size < 100 * floor) & (peak > 100 * LEAP * floor), _LOST, lost)

    # Truncation error is a small part of the change, and falls as h^5. Rounding error is neither.
    failed = ~taken & (error > limits.allowed)
    rounding = failed & (error > 1e-3 * jnp.abs(y1 - y0)) & (error > 0.5 * h * record.rejected)
    small = error < jnp.maximum(limits.plain, assumed.rounding)
    return ErrorHistory(
        jnp.where(taken, jnp.maximum(record.worst, error), record.worst),
        jnp.where(rounding & (small | crawling), 10 * error, record.rounding),
        jnp.where(failed, error / h, jnp.inf),
        jnp.where(taken & (record.lost != _BACK), lost, record.lost),
    )


def too_coarse(
    assumed: Assumptions, record: ErrorHistory, peak: Array, rtol: Any, atol: Any
) -> Array:
    """For each state, whether some step's error was too large for the scale that it really had.

    One that is all rounding error has no scale. It passes if it is negligible beside the others,
    and has made the solve crawl even when judged by its own size.
    """
    judged_again = assumed.most < jnp.inf
    negligible = judged_again * jnp.minimum(record.rounding, _ROUNDING * peak.max())
    return record.worst > SLACK * (atol + rtol * peak + TINY) + negligible


def regrew(record: ErrorHistory, atol: Any) -> Array:
    """For each state. With an `atol`, the user has said what does not matter."""
    return (record.lost == _BACK) & (atol == 0)


def revised(
    assumed: Assumptions, record: ErrorHistory, peak: Array, rtol: Any, atol: Any
) -> Assumptions:
    """The scales that a pass has found, in place of the assumptions that it proved wrong."""
    wrong = too_coarse(assumed, record, peak, rtol, atol)
    return assumed._replace(
        least=jnp.where(wrong, jnp.minimum(assumed.least, peak), assumed.least),
        most=jnp.where(wrong, FULL * peak, assumed.most),
        rounding=jnp.where(wrong, 0.0, assumed.rounding),
        followed=jnp.where(regrew(record, atol), 0.0, assumed.followed),
    )
