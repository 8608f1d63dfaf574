"""The solver that a `simulate_fn` is given."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from hybridmodels.runtime.settings import require_float64
from hybridmodels.runtime.unstable import is_traced

from .context import SolveContext
from .events import AlgebraicStates, Events
from .fixed_step.grid import snap
from .schedule import Schedule, VectorField
from .sensitivities import by_jacobian
from .status import SolveError, SolveOutcome, Status, Variant, describe

CALCULI = ("ode", "sde", "discrete")
METHODS = ("auto", "explicit", "stiff")  # which `adaptive/solve.py` resolves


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
    context: SolveContext | None = field(default=None, compare=False, repr=False, kw_only=True)
    # A model sets these two, and they hold in every solve by this solver and by its copies.
    events: Events | None = field(default=None, compare=False, repr=False, kw_only=True)
    algebraic: AlgebraicStates | None = field(default=None, compare=False, repr=False, kw_only=True)

    def __post_init__(self) -> None:
        if self.method not in METHODS and not hasattr(self.method, "step"):
            raise ValueError(
                f"There is no method {self.method!r}. Use 'auto', 'explicit', 'stiff' or a Diffrax "
                "solver such as diffrax.Dopri8()."
            )
        atol = np.asarray(self.atol)
        if not (1e-14 <= self.rtol <= 0.1 and atol.min() >= 0 and self.max_steps > 0):
            raise ValueError(
                "A Solver needs rtol between 1e-14 and 0.1, atol of 0 or more, and max_steps of 1 "
                "or more."
            )
        if atol.ndim:
            object.__setattr__(self, "atol", tuple(map(float, atol.ravel())))
        _check_calculus(self.calculus, self.dt, self.system_size)
        for name in ("dt", "system_size"):
            if getattr(self, name) is not None:
                object.__setattr__(self, name, float(getattr(self, name)))

    def snap(self, times: np.ndarray) -> np.ndarray:
        """Times that have values: under the discrete calculus, the last step up to each."""
        return snap(times, self.dt) if self.calculus == "discrete" and self.dt else times

    def inputs(self, t: Any) -> dict[str, Array]:
        """The experiment's inputs at one time. A vector field gets the same as its `args`."""
        return self.context.schedule.inputs(t) if self.context else {}

    def solve(
        self, f: VectorField, ts: Any, y0: Any, diffusion: VectorField | None = None
    ) -> Array:
        """The solution of `dy/dt = f(t, y, args)` with `y(0) = y0`, one row for each of `ts`.

        Under the calculus `"sde"` it is one path, with the noise `diffusion(t, y, args) * dW`: a
        value for each state, or a matrix with a column for each independent source.
        A failure raises `SolveError`. Under `jax.jit`, where it cannot, every value is NaN.
        """
        require_float64()
        ts, y0 = jnp.asarray(ts, float), jnp.asarray(y0, float)
        if ts.ndim != 1 or not ts.size:
            raise ValueError(f"ts has shape {ts.shape}. Give a flat array of at least one time.")
        if self.calculus == "sde" and diffusion is None:
            raise ValueError(
                "The sde calculus needs noise. Give it as solver.solve(f, ts, y0, diffusion=g)."
            )
        context = self.context
        if context is None:
            return self._solve_outside_a_program(f, diffusion, ts, y0)
        f = context.schedule.infusing(f)
        if context.can_report():
            ys, outcome = self._solve(f, diffusion, ts, y0, context, context.variant)
        else:  # a failure shows only as NaN, and no other variant can be asked for
            ys, _ = self._solve(f, diffusion, ts, y0, context, None)
            outcome = SolveOutcome(Status.SOLVED, 0.0, 0)
        context.report(outcome)
        return ys

    def _solve_outside_a_program(
        self, f: VectorField, diffusion: VectorField | None, ts: Array, y0: Array
    ) -> Array:
        """For a direct call by the user, who may differentiate it in either mode."""
        context = SolveContext(Schedule({}), self.rtol, self.max_steps)
        constants = jax.make_jaxpr(lambda t, y: f(t, y, {}))(ts[0], y0).consts
        if self.calculus == "ode" and not _any_traced(constants, ts[0], y0):
            ys, outcome = self._solve(f, diffusion, ts, y0, context, Variant.FAST)
            if outcome.status == Status.SOLVED:  # and no other variant need be compiled
                return ys
        ys, outcome = _in_either_mode(lambda: self._solve(f, diffusion, ts, y0, context, None))
        if not _any_traced(outcome) and outcome.status != Status.SOLVED:
            raise SolveError(f"The solve failed {describe(outcome)}.")
        return ys

    def _solve(
        self,
        f: VectorField,
        diffusion: VectorField | None,
        ts: Array,
        y0: Array,
        context: SolveContext,
        variant: Variant | None,
    ) -> tuple[Array, SolveOutcome]:
        """Run the loop of this calculus."""
        # Both are slow to import, and a cached program does without them.
        if self.calculus == "ode":
            from .adaptive.solve import solve_adaptively

            return solve_adaptively(
                f,
                ts,
                y0,
                context,
                variant,
                method=self.method,
                atol=self.atol,
                events=self.events,
                algebraic=self.algebraic,
            )
        from .fixed_step.euler import solve_in_fixed_steps

        assert self.dt is not None
        noise = diffusion if self.calculus == "sde" else None
        return solve_in_fixed_steps(f, noise, ts, y0, context, dt=self.dt, seed=self.seed)


def _check_calculus(calculus: str, dt: Any, system_size: Any) -> None:
    if calculus not in CALCULI:
        raise ValueError(f"There is no calculus {calculus!r}. Use 'ode', 'sde' or 'discrete'.")
    for name, value in (("dt", dt), ("system_size", system_size)):
        if value is not None and not (isinstance(value, Real) and 0 < float(value) < math.inf):
            raise ValueError(f"{name} must be a positive number; got {value!r}.")
    if calculus == "ode" and dt is not None:
        raise ValueError(
            "The ode calculus chooses its own steps, so dt (--dt) has no meaning. Leave it out, or "
            "choose the calculus 'discrete' or 'sde' (--calculus)."
        )
    if calculus != "ode" and dt is None:
        advice = "the time from one value to the next"
        if calculus == "sde":
            advice = "a hundredth of the fastest time scale or less"
        raise ValueError(f"The {calculus} calculus needs a step. Give dt (--dt): {advice}.")
    if calculus != "sde" and system_size is not None:
        raise ValueError(
            "system_size (--system-size) sets the noise of reactions, and only the calculus 'sde' "
            "has noise. Choose that (--calculus sde), or leave it out."
        )


def _any_traced(*values: Any) -> bool:
    return any(map(is_traced, jax.tree.leaves(values)))


def _in_either_mode(solve: Callable[[], tuple[Array, SolveOutcome]]) -> tuple[Array, SolveOutcome]:
    """Let `jax.grad` and `jax.jacfwd` both cross the loop."""
    pure, captured = jax.closure_convert(solve)
    shape = jax.eval_shape(pure, *captured)[0].shape

    def flat(*captured: Array) -> Array:
        ys, outcome = pure(*captured)
        return jnp.append(jax.lax.stop_gradient(jnp.array(outcome[:3], float)), ys)

    outcome, ys = jnp.split(by_jacobian(flat, *captured), [3])
    failed = jnp.where(outcome[0] == Status.SOLVED, 1.0, jnp.nan)  # so are its derivatives
    return ys.reshape(shape) * failed, SolveOutcome(*jax.lax.stop_gradient(outcome))
