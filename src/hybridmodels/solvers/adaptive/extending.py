"""Add a model's events and algebraic states to the `Dynamics` of its vector field."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from hybridmodels.runtime import unstable
from hybridmodels.runtime.unstable import ClosedJaxpr
from hybridmodels.solvers.context import SolveContext
from hybridmodels.solvers.events import AlgebraicStates, Events, clock_input
from hybridmodels.solvers.schedule import Schedule, Stops, VectorField, varying_inputs
from hybridmodels.solvers.status import SolveOutcome, Status

from . import firing
from .algebraic import Algebraic
from .clocks import Timetable
from .dynamics import Dynamics, DynamicsWith
from .guards import ON_THE_SWITCH, GuardKind, Guards, find_guards

Inputs = Callable[[Array, Array], Array]
"""`(t, stop)` -> the last argument of a traced function."""

_SAME = 1e-14  # of an input: a smaller jump at a knot is rounding error


class _Traced(NamedTuple):
    """A function of `(t, y, inputs)`."""

    code: ClosedJaxpr
    guards: Guards | None

    def __call__(self, constants: Sequence[Array], t: Array, y: Array, inputs: Array) -> Array:
        return unstable.run_jaxpr(self.code, constants, t, y, inputs)[0]


def _trace(f: VectorField, schedule: Schedule, y0: Array, clocks: int, watched: bool) -> _Traced:
    """The inputs of the result are those that vary, and then so many clocks."""
    count = len(schedule.varying)

    def flat(t: Array, y: Array, inputs: Array) -> Array:
        passed = {clock_input(i): inputs[count + i] for i in range(clocks)}
        return jnp.asarray(f(t, y, schedule.named(inputs) | passed), float)

    shapes = [jax.ShapeDtypeStruct(shape, float) for shape in ((), (y0.size,), (count + clocks,))]
    code = jax.make_jaxpr(unstable.without_dead_code(jax.make_jaxpr(flat)(*shapes)))(*shapes)
    return _Traced(code, find_guards(code) if watched else None)


def _watching(
    dynamics: Dynamics,
    guards: Guards | None,
    constants: Sequence[Array],
    inputs: Inputs,
    kinks: Sequence[GuardKind],
    may_slide: bool,
) -> Dynamics:
    """With further guards after its own. Those of the kinds `kinks` count as kinks."""
    if guards is None:
        return dynamics
    own, field = dynamics.guards, dynamics.field

    def both(t: Array, y: Array, stop: Array) -> Any:
        added = guards.values(constants, t, y, inputs(t, stop))
        return tuple(map(jnp.append, own(t, y, stop), added)) if own else added

    kinds = np.where(np.isin(guards.kinds, kinks), GuardKind.KINK, guards.kinds)
    return dynamics._replace(
        guards=jax.jit(both),
        kinds=np.append(dynamics.kinds, kinds),
        slides=np.append(dynamics.slides, guards.slides & may_slide),
        forced=dynamics.forced or (lambda t, y, stop, *_: field(t, y, stop)),
    )


def with_algebraic(
    dynamics_with: DynamicsWith,
    constants: Sequence[Array],
    states: AlgebraicStates,
    schedule: Schedule,
    stops: Stops,
    y0: Array,
) -> tuple[DynamicsWith, Sequence[Array]]:
    """The first two arguments, with algebraic states."""
    equations = _trace(states.equations, schedule, y0, 0, False)
    inputs = partial(varying_inputs, schedule, stops)
    residuals = _trace(states.residuals, schedule, y0, 0, True)
    guards, first = residuals.guards, len(constants)

    def extended(constants: Sequence[Array]) -> Dynamics:
        own, watched = _split(constants[first:], [equations, residuals])

        def switches(t: Array, y: Array, stop: Array) -> Array:
            assert guards
            values, _ = guards.values(watched, t, y, inputs(t, stop))
            return values[np.flatnonzero(guards.kinds == GuardKind.SWITCH)]

        jumps = switches if guards and GuardKind.SWITCH in guards.kinds else None
        algebraic = Algebraic(states.positions, states.guessed, equations, own, inputs, jumps)
        plain = dynamics_with(constants[:first])
        dynamics = plain._replace(
            field=jax.jit(partial(algebraic.rate, plain.field)),
            forced=plain.forced and jax.jit(partial(algebraic.rate, plain.forced)),
            algebraic=algebraic,
        )
        return _watching(dynamics, guards, watched, inputs, [GuardKind.ROOT], may_slide=False)

    return extended, [*constants, *equations.code.consts, *residuals.code.consts]


def with_new_inputs(
    dynamics: Dynamics, schedule: Schedule, stops: Stops, ys: Array, outcome: SolveOutcome
) -> tuple[Array, SolveOutcome]:
    """The samples `ys`, with algebraic states that agree with the inputs in the same rows."""
    assert dynamics.algebraic
    ts, places = stops.times[stops.samples], jnp.arange(len(stops.times))[stops.samples]
    ys, found = dynamics.algebraic.at_samples(ts, ys, places, schedule)
    fails = (outcome.status == Status.SOLVED) & ~found.all()
    return ys, outcome._replace(
        status=jnp.where(fails, Status.NO_ROOT, outcome.status),
        time=jnp.where(fails, lax.stop_gradient(ts)[found.argmin()], outcome.time),
    )


def with_events(
    dynamics_with: DynamicsWith,
    constants: Sequence[Array],
    events: Events,
    timetable: Timetable,
    context: SolveContext,
    stops: Stops,
    y0: Array,
) -> tuple[DynamicsWith, Sequence[Array]]:
    """The first two arguments, with events."""
    schedule = context.schedule
    clocks, first = len(timetable.places), len(constants)
    tests = [_trace(f, schedule, y0, clocks, True) for f in events.conditions]
    values = [_trace(f, schedule, y0, clocks, False) for f in events.values]

    def inputs(t: Array, stop: Array) -> Array:
        """A line that ends where the next begins must not pass a threshold there twice."""
        own = varying_inputs(schedule, stops, t, stop)
        if schedule.pieces is not None:
            jump = schedule.varying_at(t, schedule.piece_at(t)) - own
            is_same = jnp.abs(jump) <= _SAME * jnp.abs(schedule.pieces[:, 1]).max(axis=0)
            own += lax.stop_gradient(jnp.where(is_same, jump, 0.0))
        return jnp.append(own, stop > timetable.places)

    def extended(constants: Sequence[Array]) -> Dynamics:
        dynamics = dynamics_with(constants[:first])
        own = _split(constants[first:], [*tests, *values])
        # A condition may be one along which the field slides. It can pass a pole.
        may_slide, kinks = bool(dynamics.slides.any()), [GuardKind.ROOT, GuardKind.POLE]
        edges = [len(dynamics.kinds)]
        for test, numbers in zip(tests, own):
            dynamics = _watching(dynamics, test.guards, numbers, inputs, kinks, may_slide)
            edges.append(len(dynamics.kinds))

        def conditions(t: Array, y: Array, stop: Array, sliding: Array | None) -> Array:
            found, at = [], (t, y, inputs(t, stop))
            for test, numbers, start, end in zip(tests, own, edges, edges[1:]):
                if sliding is None or test.guards is None:
                    found.append(test(numbers, *at))
                else:
                    sides = ON_THE_SWITCH * sliding[start:end]
                    found.append(test.guards.forced(numbers, *at, sides))
            return jnp.stack(found) != 0

        def setting(value: _Traced, numbers: Sequence[Array]) -> Callable[..., Array]:
            return lambda t, y, stop: value(numbers, t, y, inputs(t, stop))

        owners = np.searchsorted(edges, np.arange(edges[-1]), side="right") - 1
        switches = (owners == np.arange(len(tests))[:, None]) & (dynamics.kinds == GuardKind.SWITCH)
        setters = tuple(map(setting, values, own[len(tests) :]))
        return dynamics._replace(
            events=firing.Events(
                conditions,
                setters,
                events.targets,
                switches,
                events.clocks,
                timetable,
                context.logged,
            )
        )

    return extended, [*constants, *(x for each in (*tests, *values) for x in each.code.consts)]


def _split(constants: Sequence[Array], functions: Sequence[_Traced]) -> list[list[Array]]:
    """Those of each function."""
    remaining = iter(constants)
    return [list(islice(remaining, len(each.code.consts))) for each in functions]
