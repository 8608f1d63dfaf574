"""An adaptive solve of a vector field: trace it, find its guards, choose a method, integrate."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from hybridmodels.predictors.bounded import SMOOTH
from hybridmodels.runtime.devices import side_by_side
from hybridmodels.runtime.unstable import ClosedJaxpr, is_in_scope, with_invariants_hoisted
from hybridmodels.solvers.context import SolveContext
from hybridmodels.solvers.events import AlgebraicStates, Events
from hybridmodels.solvers.methods import LoopedTsit5, Method, Rodas5P, Tsit5
from hybridmodels.solvers.schedule import (
    Schedule,
    Stops,
    VectorField,
    flat_rates,
    merge,
    varying_inputs,
)
from hybridmodels.solvers.status import MANY_STATES, SolveOutcome, Status, Variant

from .clocks import with_clocks
from .dynamics import Dynamics
from .extending import with_algebraic, with_events, with_new_inputs
from .guards import GuardKind, Guards, find_guards
from .integration import integrate
from .structured import sparse_method


def solve_adaptively(
    f: VectorField,
    ts: Array,
    y0: Array,
    context: SolveContext,
    variant: Variant | None,
    *,
    method: Any,
    atol: float | tuple[float, ...],
    events: Events | None = None,
    algebraic: AlgebraicStates | None = None,
) -> tuple[Array, SolveOutcome]:
    """The states at `ts`, all NaN after a failure.

    Without a `variant`, the method "auto" tries the fast one and falls back on the robust one
    inside the compiled program. Any other method takes the robust one at once.
    """
    schedule = context.schedule
    stops, timetable = merge(ts, schedule), None
    if events:
        stops, timetable = with_clocks(stops, events.clocks)

    def rates(t: Array, y: Array, varying: Array) -> Array:
        return flat_rates(f, t, y.reshape(y0.shape), schedule.named(varying))

    shapes = (), (y0.size,), (len(schedule.varying),)
    traced = jax.make_jaxpr(rates)(*(jax.ShapeDtypeStruct(shape, float) for shape in shapes))
    guards = find_guards(traced)
    problem = partial(_dynamics, traced, guards, schedule, stops), traced.consts
    if algebraic:
        problem = with_algebraic(*problem, algebraic, schedule, stops, y0)
    if events and timetable:
        problem = with_events(*problem, events, timetable, context, stops, y0)
    learned = any(is_in_scope(equation, SMOOTH) for equation in traced.jaxpr.eqns)

    def solve(variant: Variant, skip: Array | bool = False) -> tuple[Array, SolveOutcome]:
        carefully = Variant.CAREFUL in variant
        large = (
            learned
            or bool(algebraic)
            or y0.size >= MANY_STATES
            or (carefully and guards is not None)
        )
        detect_stiffness = method == "auto" and Variant.STIFF not in variant
        dynamics_with, constants = problem
        chosen = _choose_method(method, Variant.STIFF in variant, large)
        if isinstance(chosen, Rodas5P) and not (algebraic or side_by_side()):
            sparse = sparse_method(f, dynamics_with, constants, schedule, stops, y0.size, variant)
            dynamics_with, constants, chosen = sparse or (dynamics_with, constants, chosen)
        return integrate(
            dynamics_with,
            constants,
            stops.times,
            y0.ravel(),
            chosen,
            rtol=context.rtol,
            atol=np.asarray(atol),
            max_steps=context.max_steps,
            reverse=context.reverse,
            carefully=carefully,
            lenient=context.lenient,
            skip=skip,
            detect_stiffness=detect_stiffness,
        )

    if variant is None and method == "auto":
        ys, outcome = solve(Variant.FAST)
        failed = outcome.status != Status.SOLVED
        second = solve(Variant.ALL, skip=~failed)
        ys, outcome = jax.tree.map(partial(jnp.where, failed), second, (ys, outcome))
    else:
        ys, outcome = solve(Variant.ALL if variant is None else variant)
    ys = ys[stops.samples]
    if algebraic and schedule.varying:
        ys, outcome = with_new_inputs(problem[0](problem[1]), schedule, stops, ys, outcome)
    # A product, so that the derivatives of a failure are NaN as well.
    ys = ys * jnp.where(outcome.status == Status.SOLVED, 1.0, jnp.nan)
    return ys.reshape(len(ts), *y0.shape), outcome


def _choose_method(setting: Any, stiff: bool, large: bool) -> Method:
    """The method that `Solver.method` stands for, in a system that has proved `stiff` or not.

    A field is `large` if it takes long to compile.
    """
    if not isinstance(setting, str):
        from hybridmodels.solvers.diffrax_methods import FromDiffrax  # slow to import

        return FromDiffrax(setting)
    if setting == "auto":
        setting = "stiff" if stiff else "explicit"
    return {"explicit": LoopedTsit5 if large else Tsit5, "stiff": Rodas5P}[setting]()


def _dynamics(
    traced: ClosedJaxpr,
    guards: Guards | None,
    schedule: Schedule,
    stops: Stops,
    constants: Sequence[Array],
) -> Dynamics:
    """What the loop integrates, with these values for the arrays that the field closed over."""

    def by_stop(function: Callable[..., Any]) -> Callable[..., Any]:
        """From a function of `(constants, t, y, varying inputs)`, one of `(t, y, stop)`."""

        def call(t: Array, y: Array, stop: Array, *more: Array) -> Any:
            return function(constants, t, y, varying_inputs(schedule, stops, t, stop), *more)

        return jax.jit(call)  # traced once, however many stages call it

    def dose(t: Array, y: Array, stop: Array) -> Array:
        assert schedule.doses and stops.statement is not None and stops.cell is not None
        inputs = schedule.inputs(t)
        return schedule.doses.increment(t, y, inputs, stops.statement[stop], stops.cell[stop])

    rates = with_invariants_hoisted(traced, constants)
    field = by_stop(lambda _, *arguments: rates(*arguments)[0])
    jump = None if schedule.doses is None else dose
    if guards is None:
        return Dynamics(field, jump, stops.breaks)
    forced = by_stop(guards.forced)
    return Dynamics(
        field=forced if GuardKind.ROOT in guards.kinds else field,
        jump=jump,
        breaks=stops.breaks,
        guards=by_stop(guards.values),
        kinds=guards.kinds,
        slides=guards.slides,
        forced=forced,
    )
