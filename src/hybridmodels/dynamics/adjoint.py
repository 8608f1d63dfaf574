"""A solve that reverse mode can cross.

Going backwards there are no sensitivities to judge a step by, and a NaN in a step that was
rejected would spoil the gradient. So the steps are chosen by a solve that is never differentiated,
which carries the sensitivity to one generic change of all constants and starts. Derivatives come
from taking each accepted step again.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import equinox as eqx
import equinox.internal as eqxi
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from .flow import Flow, Place, Regime, arrive
from .sensitivities import push_forward
from .status import Status
from .stepping import LoopState, Move, Settings, attempt, cross

_CHECKPOINTS = 64


class _Carry(NamedTuple):
    ys: Any
    place: Place  # with derivatives; one attempt behind the rest
    stop: Array
    move: Move
    y1: Array
    ahead: LoopState
    probe: Any  # the tangents of `ahead`
    going: Array


def run_for_reverse(
    flow_with: Callable[[Sequence[Any]], Flow], constants: Sequence[Any],
    method: Any, settings: Settings, start: LoopState,
) -> tuple[Array, LoopState]:  # fmt: skip
    flow, still, plain = (
        flow_with(constants),
        lax.stop_gradient(constants),
        lax.stop_gradient(settings),
    )
    # A network's biases already move all that its matrices do, at a fraction of the cost.
    probed = [
        i for i, x in enumerate(constants)
        if isinstance(x, jax.core.Tracer) and eqx.is_inexact_array(x) and x.ndim < 2  # pyright: ignore[reportAttributeAccessIssue]
    ]  # fmt: skip
    changes = [_generic_change(still[i], i) for i in probed]

    def choose(now: LoopState, probe: Any) -> tuple[LoopState, Any, Move, Array]:
        def step(moving: Any, own: list[Array]) -> Any:
            changed = dict(enumerate(still)) | dict(zip(probed, own))
            after, move, y1 = attempt(
                flow_with([*changed.values()]), method, plain, _with(now, moving)
            )
            return _moving(after), (after, move, y1)

        at = _moving(now), [still[i] for i in probed]
        _, probe, (after, move, y1) = push_forward(step, at, (probe, changes))
        return lax.stop_gradient((after, probe, move, y1))

    def retake(now: _Carry) -> tuple[Place, Array]:
        (t, y, _), move, target = now.place, now.move, settings.stops[now.stop]
        length = jnp.where(move.arrives, target - t, move.h)
        t1 = jnp.where(move.arrives, target, t + move.h)
        y, term = flow.settled(t, y, now.stop, move.regime), flow.term(t, now.stop, move.regime)
        y1 = method.step(term, jnp.zeros(()), length, y, None, start.method_state, True)[0]
        y1 = _value_of(now.y1, y1)
        if move.crossed is not None:
            y1 += cross(flow, (t, y), (t1, y1), now.stop, move.regime, move.crossed)[0]
        there = arrive(flow, now.place, t1, y1, now.stop, move.arrives)
        return jax.tree.map(_value_of, now.ahead.place, there), y1

    def advance(now: _Carry) -> _Carry:
        last = now._replace(ys=None)
        place, y1 = lax.cond(now.move.taken, retake, lambda same: (same.place, same.y1), last)
        # A row that is written twice would count twice in the gradient.
        ys = now.ys.at[now.stop].set(y1, pred=now.move.taken & now.move.arrives)
        going = now.ahead.status == Status.RUNNING
        after, probe, move, y1 = choose(*lax.stop_gradient((now.ahead, now.probe)))
        after = jax.tree.map(lambda new, old: jnp.where(going, new, old), after, now.ahead)
        return _Carry(ys, place, now.ahead.stop, move, y1, after, probe, going)

    ahead = lax.stop_gradient(start)
    y0, change = ahead.place.y, _generic_change(ahead.place.y, len(constants), 0.0)
    probe = jax.tree.map(lambda x: jnp.zeros((1, *x.shape)), _moving(ahead))
    probe = (probe[0]._replace(y=change, undosed=flow.jump and change), *probe[1:])
    count = int(flow.slides.sum())
    regime = Regime(jnp.zeros((count, count)), jnp.zeros(len(flow.kinds)))
    nothing = Move(
        jnp.array(False), jnp.zeros(()), jnp.array(False),
        regime if settings.assumed and flow.has_regimes else None,
        jnp.zeros(len(flow.kinds), bool) if flow.has_switches else None,
    )  # fmt: skip
    empty = jnp.zeros((len(settings.stops), len(y0)))
    first = _Carry(empty, start.place, start.stop, nothing, y0, ahead, probe, jnp.array(True))
    last = eqxi.while_loop(
        lambda now: now.going, advance, first,
        kind="checkpointed", checkpoints=_CHECKPOINTS, buffers=lambda now: now.ys,
    )  # fmt: skip
    return last.ys, lax.stop_gradient(last.ahead)


def _generic_change(x: Array, seed: int, at_zero: float = 1.0) -> Array:
    """One direction, by uneven shares of each value so that no effects cancel."""
    shares = np.random.default_rng(seed).uniform(0.5, 1, (1, *x.shape))
    return jnp.where(x == 0, at_zero, x) * shares


def _moving(now: LoopState) -> tuple[Place, Any]:
    """The parts of the progress that have tangents."""
    return now.place, eqx.filter(now.method_state, eqx.is_inexact_array)


def _with(now: LoopState, moving: tuple[Place, Any]) -> LoopState:
    state = eqx.combine(moving[1], now.method_state)
    return now._replace(place=moving[0], method_state=state)


@jax.custom_jvp
def _value_of(known: Array, again: Array) -> Array:
    """`known`, with the derivatives of `again`, which is then worked out only for those."""
    return known


_value_of.defjvp(lambda primals, tangents: (primals[0], tangents[1]))
