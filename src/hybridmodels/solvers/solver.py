"""The solver that a `simulate_fn` is given."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import get_opaque_trace_state, jaxpr_as_fun
from jax.flatten_util import ravel_pytree

from hybridmodels.simulation.calculi import check_settings

from .adaptive.guards import Kind, find_guards
from .fixed_step.grid import snap
from .schedule import Schedule, merge
from .sensitivities import jacobian
from .status import Outcome, SolveError, Status, Variant, describe

VectorField = Callable[[Array, Array, dict[str, Array]], Any]


@dataclass
class Run:
    """What the fitter sets for one experiment, and what it learns about the solves."""

    schedule: Schedule
    rtol: Any
    max_steps: Any
    variant: Variant | None = None  # None decides inside the compiled program, which compiles two
    reverse: bool = False
    trace: Any = field(default_factory=get_opaque_trace_state)
    outcomes: list[Outcome] = field(default_factory=list)
    rest: Any = None  # the last steady state, as a `steady.SteadyState`


@dataclass(frozen=True)
class Solver:
    """Solves ODEs from time 0, with the doses, switches and varying inputs of the experiment.

    `method` is `"explicit"`, `"stiff"` or an adaptive Diffrax solver; `"auto"` changes from the
    first to the second where a system proves stiff. The error of each state is held to `rtol`
    times that state's own size, so units do not matter and `atol` is seldom needed.

    The `calculus` `"discrete"` takes forward differences of step `dt` instead. `"sde"` adds noise
    in Ito's sense, drawn from `seed`, in steps of at most `dt`; `system_size` is the number of
    molecules in one unit of a species, and gives reactions their Langevin noise.
    """

    method: Any = "auto"
    rtol: float = 1e-8
    atol: float | tuple[float, ...] = 0.0
    max_steps: int = 200_000
    calculus: str = field(default="ode", kw_only=True)
    dt: float | None = field(default=None, kw_only=True)
    system_size: float | None = field(default=None, kw_only=True)
    seed: Any = field(default=0, kw_only=True)
    run: Run | None = field(default=None, compare=False, repr=False, kw_only=True)

    def __post_init__(self) -> None:
        if self.method not in ("auto", "explicit", "stiff") and not hasattr(self.method, "step"):
            raise ValueError(
                f"There is no method {self.method!r}. Use 'auto', 'explicit', 'stiff' or a Diffrax "
                "solver such as diffrax.Dopri8()."
            )
        if not (1e-14 <= self.rtol <= 0.1 and np.min(self.atol) >= 0 and self.max_steps > 0):
            raise ValueError(
                "A Solver needs rtol between 1e-14 and 0.1, atol of 0 or more, and max_steps of 1 "
                "or more."
            )
        if np.ndim(self.atol):
            object.__setattr__(self, "atol", tuple(map(float, np.ravel(self.atol))))
        check_settings(self.calculus, self.dt, self.system_size)
        for name in ("dt", "system_size"):
            object.__setattr__(self, name, getattr(self, name) and float(getattr(self, name)))

    def snap(self, times: np.ndarray) -> np.ndarray:
        """Times that have values: under the discrete calculus, the last step up to each."""
        return snap(times, self.dt) if self.calculus == "discrete" and self.dt else times

    def inputs(self, t: Any) -> dict[str, Array]:
        """The experiment's inputs at one time. A vector field gets the same as its `args`."""
        return self.run.schedule.inputs(t) if self.run else {}

    def solve(
        self, f: VectorField, ts: Any, y0: Any, diffusion: VectorField | None = None
    ) -> Array:
        """The solution of `dy/dt = f(t, y, args)` with `y(0) = y0`, one row for each of `ts`.

        Under the calculus `"sde"` it is one path, with the noise `diffusion(t, y, args) * dW`: a
        value for each state, or a matrix with a column for each independent source.
        A failure raises `SolveError`. Under `jax.jit`, where it cannot, every value is NaN.
        """
        ts, y0 = jnp.asarray(ts, float), jnp.asarray(y0, float)
        if ts.ndim != 1 or not ts.size:
            raise ValueError(f"ts has shape {ts.shape}. Give a flat array of at least one time.")
        if self.calculus == "sde" and diffusion is None:
            raise ValueError(
                "The sde calculus needs noise. Give it as solver.solve(f, ts, y0, diffusion=g)."
            )
        if self.calculus == "ode":
            solve = partial(self._solve, f, ts, y0)
        else:
            from .fixed_step.euler import march  # imports Diffrax

            def solve(run: Run, variant: Variant | None) -> tuple[Array, Outcome]:
                return march(self, f, diffusion if self.calculus == "sde" else None, ts, y0, run)

        if self.run is not None:
            # From inside the user's own vmap or scan no status can be handed out, only NaN.
            direct = self.run.trace == get_opaque_trace_state()
            ys, outcome = solve(self.run, self.run.variant if direct else None)
            self.run.outcomes.append(outcome if direct else Outcome(Status.SOLVED, 0.0, 0))
            return ys
        run = Run(Schedule({}), self.rtol, self.max_steps)
        constants = jax.make_jaxpr(lambda t, y: f(t, y, {}))(ts[0], y0).consts
        if self.calculus == "ode" and not _is_traced(constants, ts[0], y0):
            ys, outcome = solve(run, Variant.FAST)  # and the rest is compiled only if need be
            if outcome.status == Status.SOLVED:
                return ys
        ys, outcome = _in_either_mode(lambda: solve(run, None))
        if not _is_traced(outcome) and outcome.status != Status.SOLVED:
            raise SolveError(f"The solve failed {describe(outcome)}.")
        return ys

    def _solve(
        self, f: VectorField, ts: Array, y0: Array, run: Run, variant: Variant | None
    ) -> tuple[Array, Outcome]:
        # Importing Diffrax takes a fifth of a second, and a cached program does without it.
        from .adaptive.flow import Flow
        from .adaptive.integration import integrate
        from .methods import Explicit, Rosenbrock

        schedule, stops = run.schedule, merge(ts, run.schedule)

        def slope(t: Array, y: Array, varying: Array) -> Array:
            dy = jnp.asarray(f(t, y.reshape(y0.shape), schedule.named(varying)), float)
            if dy.size != y0.size:
                raise ValueError(
                    f"The vector field returns shape {dy.shape}, but y0 has shape {y0.shape}. "
                    "Return one rate for each state."
                )
            return dy.ravel()

        def at_stop(function: Callable[..., Any], constants: Sequence[Any]) -> Callable[..., Any]:
            def call(t: Array, y: Array, stop: Array, *more: Array) -> Any:
                piece = stops.piece[stop] if schedule.varying else stop
                return function(constants, t, y, schedule.varying_at(t, piece), *more)

            return jax.jit(call)  # traced once, however many stages call it

        def jump(t: Array, y: Array, stop: Array) -> Array:
            assert schedule.doses is not None
            return schedule.doses.increment(
                t, y, schedule.inputs(t), stops.kind[stop], stops.cell[stop]
            )

        shapes = [
            jax.ShapeDtypeStruct(s, float) for s in ((), (y0.size,), (len(schedule.varying),))
        ]
        traced = jax.make_jaxpr(slope)(*shapes)
        guards = find_guards(traced)

        def field(constants: Sequence[Any], *arguments: Array) -> Array:
            return jaxpr_as_fun(traced.replace(consts=constants))(*arguments)[0]

        def flow_with(constants: Sequence[Any]) -> Flow:
            flow = Flow(at_stop(field, constants), schedule.doses and jump, stops.breaks)
            if guards is None:
                return flow
            forced = at_stop(guards.forced, constants)
            return flow._replace(
                field=forced if Kind.ROOT in guards.kinds else flow.field, forced=forced,
                guards=at_stop(guards.values, constants), kinds=guards.kinds, slides=guards.slides,
            )  # fmt: skip

        def go(variant: Variant, skip: Any = False) -> tuple[Array, Outcome]:
            method, carefully = self.method, Variant.CAREFUL in variant
            hand_over = method == "auto" and Variant.STIFF not in variant
            if isinstance(method, str):
                method = Explicit() if hand_over or method == "explicit" else Rosenbrock()
            return integrate(
                flow_with, traced.consts, stops.times, y0.ravel(), method,
                rtol=run.rtol, atol=np.asarray(self.atol), max_steps=run.max_steps,
                reverse=run.reverse, carefully=carefully, skip=skip, hand_over=hand_over,
            )  # fmt: skip

        if variant is None and self.method == "auto":
            ys, outcome = go(Variant.FAST)
            again = outcome.status != Status.SOLVED
            second = go(Variant.ROBUST, skip=~again)
            ys, outcome = jax.tree.map(partial(jnp.where, again), second, (ys, outcome))
        else:
            ys, outcome = go(Variant.ROBUST if variant is None else variant)
        # A product, so that the derivatives of a failure are NaN as well.
        ys = ys[stops.samples] * jnp.where(outcome.status == Status.SOLVED, 1.0, jnp.nan)
        return ys.reshape(len(ts), *y0.shape), outcome


def _is_traced(*values: Any) -> bool:
    return any(isinstance(x, jax.core.Tracer) for x in jax.tree.leaves(values))  # pyright: ignore[reportAttributeAccessIssue]


def _in_either_mode(solve: Callable[[], tuple[Array, Outcome]]) -> tuple[Array, Outcome]:
    """Let `jax.grad` and `jax.jacfwd` both cross the loop, by way of its whole Jacobian."""
    pure, captured = jax.closure_convert(solve)
    flat, unflatten = ravel_pytree(captured)

    def value(x: Array) -> tuple[Array, Array]:
        ys, outcome = pure(*unflatten(x))
        return ys, jnp.array(outcome, float)

    def derivative(primals: tuple[Array], tangents: tuple[Array]) -> Any:
        ys, outcome = wrapped(*primals)
        _, slopes, _ = jacobian(value, *primals)
        return (ys, outcome), (slopes @ tangents[0], jnp.zeros_like(outcome))

    wrapped = jax.custom_jvp(value)
    wrapped.defjvp(derivative)
    ys, outcome = wrapped(flat)
    return ys, Outcome(*jax.lax.stop_gradient(outcome))
