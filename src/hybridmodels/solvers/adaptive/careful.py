"""The rule of `accuracy` where its assumptions fail, or where rounding keeps it from being met.

A careful solve keeps a record of its errors, and checks them against the finished solution. Where
they were too large for the scale that a state really had, it solves again with that scale.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from . import accuracy
from .accuracy import CLEAR, FOLLOWED, FULL_ACCURACY, LEAP, SLACK, TINY, TRACE_LEVEL

_ONSET = 1e-3  # of the time scale: how long a rising state is taken to keep rising
_ROUNDING = 1e-12  # of the states: what cancellation in a rate may add up to
_FOLLOWING, _LOST, _BACK = 0.0, 1.0, 2.0  # the values of `ErrorHistory.lost`


class Assumptions(NamedTuple):
    """What one pass takes for granted about each state."""

    least_scale: Array
    most_scale: Array
    """A limit on the size that a rising state is credited with; infinite in the first pass."""
    followed: Array
    """As `accuracy.FOLLOWED`, or 0 for a state that has been lost and has grown back."""
    rounding: Array
    """An error up to this that no shorter step reduces is put down to rounding at once."""

    @staticmethod
    def first(start: Array, least_scale: Array) -> "Assumptions":
        rounding = _ROUNDING * jnp.where(start > 0, start, least_scale / TRACE_LEVEL)
        return Assumptions(
            least_scale,
            jnp.full_like(least_scale, jnp.inf),
            jnp.full_like(least_scale, FOLLOWED),
            rounding,
        )


class ErrorHistory(NamedTuple):
    """What a careful solve remembers of each state."""

    worst: Array  # the largest error of a step that was taken
    rounding: Array  # the error that rounding forces on a step, before any damping
    rejected: Array  # the error per unit of time, if the last step was rejected
    lost: Array  # whether it has been below its floor, and whether it has grown back from there

    @staticmethod
    def empty(y: Array) -> "ErrorHistory":
        zero = jnp.zeros(y.shape)
        return ErrorHistory(zero, zero, zero + jnp.inf, zero + _FOLLOWING)


class ErrorBounds(NamedTuple):
    """For each state, in one step."""

    allowed: Array
    mixed: Array  # the first term of the rule alone
    floor: Array  # the size below which it is not followed
    excused: Array | bool = False  # whether rounding, and not the rule, sets what is allowed


def error_bounds(
    assumed: Assumptions,
    history: ErrorHistory,
    peak: Array,
    y0: Array,
    y1: Array,
    error: Array,
    *,
    damping: Array | float,
    steps_in_timescale: Array,
    crawling: Array,
    stalled: Array,
    rtol: Array | float,
    atol: accuracy.Atol,
) -> ErrorBounds:
    """The errors that a step may make. All of `y0`, `y1` and `error` are magnitudes.

    A state that runs out in finite time cannot be followed to any depth: time has `stalled` then.
    """
    size, scale = jnp.maximum(y0, y1), jnp.maximum(peak, assumed.least_scale)
    floor = accuracy.floor_at(
        scale, jnp.where((peak < assumed.least_scale) | stalled, FOLLOWED, assumed.followed)
    )
    mixed, relative = accuracy.terms(size, scale, floor, rtol)
    relative = jnp.where((assumed.followed == 0) & (size > floor), rtol * size, relative)

    # An error hints at a rise that the step has missed. If the solve is `crawling`, none has come,
    # and an error that excused itself could hold a state in place for ever.
    reach = jnp.where(crawling, y1, jnp.maximum(y1, error))

    def headed(since: Array) -> Array:
        """A state that sets off abruptly is judged by where its rate is about to take it."""
        rise = reach - since
        return rtol * jnp.minimum(_ONSET * steps_in_timescale * rise, assumed.most_scale)

    mixed, relative = jnp.maximum(mixed, headed(peak)), jnp.maximum(relative, headed(y0))
    # A state that underflows is put back at TINY, so a smaller error is lost anyway. To resolve it
    # would be to follow the same decay anew in every step.
    relative = jnp.maximum(relative, TINY * accuracy.underflows(y0, y1))
    by_rule, by_rounding = jnp.minimum(mixed, relative), damping * history.rounding
    return ErrorBounds(
        allowed=atol + jnp.maximum(by_rule, by_rounding),
        mixed=atol + mixed,
        floor=jnp.maximum(floor, history.rounding),
        excused=by_rounding >= atol + by_rule,
    )


def onset_tolerance(assumed: Assumptions, peak: Array, rtol: Array | float) -> Array:
    """The error allowed to a state on its way up to the scale that an earlier pass found; else 0.

    A root has to be straight over that range, or such an error throws its base to the flat side.
    """
    rising = (assumed.most_scale < jnp.inf) & (peak < assumed.most_scale)
    return jnp.where(rising, rtol * assumed.most_scale, 0.0)


def after_step(
    assumed: Assumptions,
    history: ErrorHistory,
    peak: Array,
    bounds: ErrorBounds,
    y0: Array,
    y1: Array,
    error: Array,
    *,
    h: Array,
    damping: Array | float,
    taken: Array,
    crawling: Array,
    stalled: Array,
    straddles: Array | bool,
) -> ErrorHistory:
    """The history with one more attempted step, from `y0` to `y1`.

    The error of a step that `straddles` a switch, or the vertical start of a root, looks like
    rounding, and is not.
    """
    size, error, floor = jnp.abs(y1), jnp.abs(error), bounds.floor
    back = (history.lost == _LOST) & (size > CLEAR * LEAP * floor)
    lost = jnp.where(back, _BACK, history.lost)
    # A state that leaps up is being refilled, so what it had lost does not matter.
    lost = jnp.where(size > CLEAR * LEAP * jnp.maximum(jnp.abs(y0), floor), _FOLLOWING, lost)
    lost = jnp.where((size < CLEAR * floor) & (peak > CLEAR * LEAP * floor), _LOST, lost)

    # Truncation error is a small part of the change, and falls as h^5. Rounding error is neither.
    # Once time has `stalled`, steps shrink until the states that drive a rate no longer move.
    failed = ~(taken | straddles) & (error > bounds.allowed)
    # A stiff step that starts where a rate is all but vertical has a tiny error, whatever its
    # length, and yet moves a whole flux wrongly. Only the undamped error tells that from rounding.
    undamped = error / (damping + TINY)
    lasting = undamped > 0.5 * h * history.rejected
    rounding = failed & (stalled | (lasting & (error > 1e-3 * jnp.abs(y1 - y0))))
    small = undamped < jnp.maximum(bounds.mixed, assumed.rounding)
    # A step that crosses a kink as closely as time can resolve is taken whatever its error. What
    # that has beyond the tolerance is not the fault of a scale, and no other pass would lessen it.
    tolerated = jnp.minimum(error, bounds.mixed)
    counted = jnp.where(bounds.excused, jnp.clip(history.rounding, error, undamped), tolerated)
    return ErrorHistory(
        jnp.where(taken, jnp.maximum(history.worst, counted), history.worst),
        jnp.where(rounding & (small | crawling), 10 * undamped, history.rounding),
        jnp.where(failed, undamped / h, jnp.inf),
        jnp.where(taken & (history.lost != _BACK), lost, history.lost),
    )


def too_coarse(
    assumed: Assumptions,
    history: ErrorHistory,
    peak: Array,
    rtol: Array | float,
    atol: accuracy.Atol,
) -> Array:
    """For each state, whether some step's error was too large for the scale that it really had.

    One that is all rounding error has no scale. It passes if it is negligible beside the others,
    and has made the solve crawl even when judged by its own size.
    """
    judged_again = assumed.most_scale < jnp.inf
    negligible = judged_again * jnp.minimum(history.rounding, _ROUNDING * peak.max())
    return history.worst > SLACK * (atol + rtol * peak + TINY) + negligible


def regrew(history: ErrorHistory, atol: accuracy.Atol) -> Array:
    """Which states grew back from below their floor. An `atol` says that this does not matter."""
    return (history.lost == _BACK) & (atol == 0)


def revised(
    assumed: Assumptions,
    history: ErrorHistory,
    peak: Array,
    rtol: Array | float,
    atol: accuracy.Atol,
) -> Assumptions:
    """The scales that a pass has found, in place of the assumptions that it proved wrong."""
    wrong = too_coarse(assumed, history, peak, rtol, atol)
    return assumed._replace(
        least_scale=jnp.where(wrong, jnp.minimum(assumed.least_scale, peak), assumed.least_scale),
        most_scale=jnp.where(wrong, FULL_ACCURACY * peak, assumed.most_scale),
        rounding=jnp.where(wrong, 0.0, assumed.rounding),
        followed=jnp.where(regrew(history, atol), 0.0, assumed.followed),
    )
