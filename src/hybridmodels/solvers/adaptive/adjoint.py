"""A solve that reverse mode can cross: the discrete adjoint of its accepted steps.

Going backwards there are no sensitivities to judge a step by, and a NaN in a step that was
rejected would spoil the gradient. So the steps are chosen by a solve that is never differentiated,
which carries the sensitivity to one generic change of all constants and starts. It writes them on
a tape, and the backward pass takes each of them again, from the last to the first.

The tape holds one segment of the solve. Earlier segments are recorded again from checkpoints.
Those are made by the very loop that goes on from them: another copy of it may round otherwise, and
its segments would then not meet.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from hybridmodels.runtime.unstable import is_traced
from hybridmodels.solvers.methods import Method
from hybridmodels.solvers.sensitivities import push_forward
from hybridmodels.solvers.status import Status

from . import crossings
from .derivatives import value_of
from .dynamics import Dynamics, Position
from .settling import StepRecord, on_the_root, settle
from .stepping import LoopSettings, LoopState, attempt, event_tolerance_at

_SEGMENT = 256  # accepted steps; most solves have fewer, and are then never repeated
_LARGE, _LONG_SEGMENT = 50, 4096  # so many states need more steps, and each is dear
# The segments whose starts are kept: 0, 1, 2, 4, 6, 9, ... They reach the default `max_steps`, and
# a solve of n segments is repeated about sqrt(n) / 3 times.
_CHECKPOINTS = np.arange(1, 58) ** 2 // 4
_LAST = 2**40  # stands for the number of the last segment, while that is unknown
_DISTURBANCE = 1e-15  # of a state: a few units in its last place
# Of a scale. Added up over all steps, it stays far below the error that a state at 0 is allowed.
_DISTURBANCE_AT_ZERO = 1e-50


class _Probed(NamedTuple):
    """The state of a solve, and its tangents along the generic change."""

    state: LoopState
    tangents: Any


class _TapeEntry(NamedTuple):
    start: Position
    stop: Array
    record: StepRecord
    y1: Array


class _Tape(NamedTuple):
    steps: _TapeEntry  # each array has a first axis as long as a segment
    length: Array


def run_for_reverse(
    dynamics_with: Callable[[Sequence[Any]], Dynamics],
    constants: Sequence[Any],
    method: Method,
    settings: LoopSettings,
    start: LoopState,
) -> tuple[Array, LoopState]:
    """The states at the stops, with reverse derivatives; and the loop's last state, without.

    `choose` takes the steps with nothing differentiated in reverse. It also controls the error of
    one probe, the sensitivity to a fixed random change of all constants, so that the steps suit
    the gradient. The backward pass then differentiates `retake` of each accepted step.
    """
    dynamics = dynamics_with(constants)
    held, held_settings = lax.stop_gradient((constants, settings))
    # Matrices are not probed: a change of a network's biases stirs the same units far more cheaply.
    probed = [
        i
        for i, x in enumerate(constants)
        if is_traced(x) and eqx.is_inexact_array(x) and x.ndim < 2
    ]
    changes = [_generic_change(held[i], i) for i in probed]

    def choose(now: _Probed) -> tuple[_Probed, _TapeEntry]:
        """Attempt a step, judged by the sensitivities to the generic change as well."""

        def step(moving: Any, own: list[Array]) -> Any:
            changed = dict(enumerate(held)) | dict(zip(probed, own))
            state = _with_moving(now.state, moving)
            after, record, y1 = attempt(
                dynamics_with([*changed.values()]), method, held_settings, state
            )
            return _moving(after), (after, record, y1)

        at = _moving(now.state), [held[i] for i in probed]
        _, tangents, (after, record, y1) = push_forward(
            step, at, (_disturbed(now, held_settings), changes)
        )
        return _Probed(after, tangents), _TapeEntry(now.state.position, now.state.stop, record, y1)

    def retake(position: Position, step: _TapeEntry) -> tuple[Position, Array]:
        """Take an accepted step again, as a function of its start and of the constants."""
        t, y = position.t, position.y
        stop, record = step.stop, step.record
        target = settings.stops[stop]
        length = jnp.where(record.arrives, target - t, record.h)
        t1 = jnp.where(record.arrives, target, t + record.h)
        y = dynamics.projected(t, y, stop, record.regime)
        rate = dynamics.rate_from(t, stop, record.regime)
        y1 = method.step(rate, length, y, start.method_state, True).y1
        y1 = value_of(step.y1, y1)
        if record.crossed is not None:
            short = crossings.is_short(record.h, event_tolerance_at(t, settings, dynamics))
            y1 += dynamics.cross((t, y), (t1, y1), stop, record.regime, record.crossed, short)[0]
        y1 = on_the_root(dynamics, t1, y1, stop)
        return settle(dynamics, position, t1, y1, stop, record)[0], y1

    first = _with_probe(lax.stop_gradient(start), dynamics, seed=len(constants))
    chooser: Any = eqx.filter_closure_convert(choose, first)
    retaker = eqx.filter_closure_convert(retake, start.position, _zeros(chooser.out_struct[1]))
    arrays, code = eqx.partition(chooser, eqx.is_array)
    chooser = eqx.combine(lax.stop_gradient(arrays), code)
    ys, last = _solve((retaker, start.position), chooser, first, len(settings.stops))
    return ys, lax.stop_gradient(last)


@eqx.filter_custom_vjp
def _solve(
    differentiated: tuple[Any, Position], choose: Any, first: _Probed, stops: int
) -> tuple[Array, LoopState]:
    """The solve, whose derivatives are those of `differentiated`.

    That holds `retake`, with all that it closes over, and the starting position.
    """
    return _forward(None, differentiated, choose, first, stops)[0]


def _forward(
    perturbed: Any, differentiated: Any, choose: Any, first: _Probed, stops: int
) -> tuple[tuple[Array, LoopState], Any]:
    """Solve, and keep the tape of the last segment and the count of segments."""

    def segment(carry: Any) -> Any:
        now, ys, tape, number = carry
        return *_record(choose, now, ys, tape), number + 1

    ys, none = jnp.zeros((stops, len(first.state.position.y))), jnp.zeros((), int)
    length = _SEGMENT if ys.shape[1] < _LARGE else _LONG_SEGMENT
    tape = _Tape(_zeros(choose.out_struct[1], length), none)
    last, ys, tape, segments = lax.while_loop(
        lambda carry: _is_running(carry[0]), segment, (first, ys, tape, none)
    )
    return (ys, last.state), (tape, segments)


def _backward(
    kept: Any,
    cotangents: Any,
    perturbed: Any,
    differentiated: Any,
    choose: Any,
    first: _Probed,
    stops: int,
) -> Any:
    """Carry the adjoints back through every accepted step, from the last segment to the first."""
    last_tape, segments = kept
    retake, position = differentiated
    varied, fixed = eqx.partition(retake, perturbed[0])
    of_ys = cotangents[0]

    def recorded_again(
        number: Array, tape: _Tape, checkpoints: _Probed
    ) -> tuple[_Tape, _Probed, Array]:
        """The tape of this segment, or of the last one if there are fewer; and its number.

        That is from the last checkpoint before it, or for `_LAST` from the start, which sets the
        checkpoints. Below 0 there is none.
        """

        def advance(carry: tuple[_Probed, _Tape, _Probed, Array]) -> Any:
            now, tape, checkpoints, i = carry
            is_kept = jnp.asarray(_CHECKPOINTS)[_slot(i)] == i
            checkpoints = _put(checkpoints, jnp.where(is_kept, _slot(i), len(_CHECKPOINTS)), now)
            now, _, tape = _record(choose, now, None, tape)
            return now, tape, checkpoints, i + 1

        slot = jnp.where(number == _LAST, 0, _slot(number))
        start = _get(checkpoints, slot), tape, checkpoints, jnp.asarray(_CHECKPOINTS)[slot]
        _, tape, checkpoints, end = lax.while_loop(
            lambda carry: _is_running(carry[0]) & (carry[3] <= number), advance, start
        )
        return tape, checkpoints, jnp.minimum(number, end - 1)

    def segment(carry: Any) -> Any:
        adjoints, tape, checkpoints, number = carry

        def step_back(i: Array, adjoints: tuple[Any, Position]) -> tuple[Any, Position]:
            total, of_position = adjoints
            step = _get(tape.steps, tape.length - 1 - i)
            _, pull_back = jax.vjp(
                lambda own, start: eqx.combine(own, fixed)(start, step), varied, step.start
            )
            of_y1 = jnp.where(step.record.reaches_stop, of_ys[step.stop], 0.0)
            share, of_position = pull_back((of_position, of_y1))
            return jax.tree.map(jnp.add, total, share), of_position

        adjoints = lax.fori_loop(0, tape.length, step_back, adjoints)
        return adjoints, *recorded_again(number - 1, tape, checkpoints)

    adjoints = _zeros((varied, position))
    if of_ys is not None:
        # The last checkpoint takes what is not kept.
        checkpoints = _put(_zeros(first, len(_CHECKPOINTS) + 1), jnp.zeros((), int), first)
        is_whole = segments <= 1
        tape = last_tape._replace(length=last_tape.length * is_whole)
        start = adjoints, tape, checkpoints, jnp.where(is_whole, 0, _LAST + 1)
        adjoints, *_ = lax.while_loop(lambda carry: carry[3] >= 0, segment, start)
    return adjoints[0], eqx.filter(adjoints[1], perturbed[1])


_solve.def_fwd(_forward)
_solve.def_bwd(_backward)


def _record(choose: Any, now: _Probed, ys: Any, tape: _Tape) -> tuple[_Probed, Any, _Tape]:
    """Go on for one segment, and write it over `tape`."""

    def advance(carry: tuple[_Probed, Any, _Tape]) -> tuple[_Probed, Any, _Tape]:
        now, ys, tape = carry
        after, step = choose(now)
        tape = _Tape(_put(tape.steps, tape.length, step), tape.length + step.record.taken)
        return after, None if ys is None else _put(ys, step.stop, step.y1), tape

    def goes_on(carry: tuple[_Probed, Any, _Tape]) -> Array:
        return _is_running(carry[0]) & (carry[2].length < len(tape.steps.stop))

    return lax.while_loop(goes_on, advance, (now, ys, tape._replace(length=0 * tape.length)))


def _is_running(now: _Probed) -> Array:
    return now.state.status == Status.RUNNING


def _slot(segment: Array) -> Array:
    """The index of the last checkpoint up to this segment."""
    return (segment >= _CHECKPOINTS[1:]).sum()


def _zeros(like: Any, *leading: int) -> Any:
    return jax.tree.map(lambda x: jnp.zeros((*leading, *x.shape), x.dtype), like)


def _put(stacked: Any, index: Array, entry: Any) -> Any:
    def put(rows: Array, row: Array) -> Array:
        return lax.dynamic_update_index_in_dim(rows, row, index, 0, allow_negative_indices=False)

    return jax.tree.map(put, stacked, entry)


def _get(stacked: Any, index: Array) -> Any:
    return jax.tree.map(lambda rows: lax.dynamic_index_in_dim(rows, index, 0, False), stacked)


def _with_probe(start: LoopState, dynamics: Dynamics, seed: int) -> _Probed:
    """The state at time 0, with a generic change of the starting values as its tangent."""
    change = _generic_change(start.position.y, seed, at_zero=0.0)
    position, method_state = _zeros(_moving(start), 1)
    return _Probed(
        start, (position._replace(y=change, undosed=dynamics.jump and change), method_state)
    )


def _disturbed(now: _Probed, settings: LoopSettings) -> Any:
    """The tangents, with rounding noise added afresh so that an unstable step shows.

    A solution and its tangent can rest exactly, and then no step has an error however long it is.
    The adjoint of such steps would still grow without bound.
    """
    position, method_state = now.tangents
    # By the smallest scale, since the noise of one state flows into the others.
    at_zero = _DISTURBANCE_AT_ZERO * settings.least_scale.min()
    size = _DISTURBANCE * jnp.abs(now.state.position.y) + at_zero
    return position._replace(y=crossings.nudged(position.y[0], size)[None]), method_state


def _generic_change(x: Array, seed: int, at_zero: float = 1.0) -> Array:
    """One direction, by uneven shares of each value so that no effects cancel."""
    shares = np.random.default_rng(seed).uniform(0.5, 1, (1, *x.shape))
    return jnp.where(x == 0, at_zero, x) * shares


def _moving(now: LoopState) -> tuple[Position, Any]:
    """The parts of the loop's state that have tangents."""
    return now.position, eqx.filter(now.method_state, eqx.is_inexact_array)


def _with_moving(now: LoopState, moving: tuple[Position, Any]) -> LoopState:
    """`now`, with other values for the parts that `_moving` gives."""
    state = eqx.combine(moving[1], now.method_state)
    return now._replace(position=moving[0], method_state=state)
