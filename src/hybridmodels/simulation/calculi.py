"""What each calculus needs, and what has no meaning under it."""

import math
from collections.abc import Sequence
from numbers import Real
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from hybridmodels.equations import Reaction, System
from hybridmodels.equations.writing import reaction_text
from hybridmodels.expressions import Call, Expr, Name, fold
from hybridmodels.solvers.fixed_step.grid import is_off

if TYPE_CHECKING:
    from hybridmodels.models.model import Model
    from hybridmodels.solvers.solver import Solver

    from .batches import Bucket

CALCULI = ("ode", "sde", "discrete")
MAX_STEPS = 100_000_000


class Source(NamedTuple):
    """One Brownian motion W. State `i` gains `shares[i] * amplitude * dW`."""

    amplitude: Any
    shares: dict[int, Any]


def check_settings(calculus: str, dt: Any, system_size: Any) -> None:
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


def check_fittable(calculus: str | None) -> None:
    if calculus == "sde":
        raise ValueError(
            "A fit compares the data with one solution, and the sde calculus has a different one "
            "for each path. Fit under 'ode' or 'discrete', then simulate the fit under 'sde'."
        )


def check_noise(system: System, system_size: float | None) -> None:
    if system_size is None and not system.diffusion:
        state = next(iter(system.states), "x")
        more = ", or give system_size (--system-size) for the noise of its reactions"
        raise ValueError(
            f"{system.source} has no noise for the sde calculus. Add a line such as "
            f"'diffusion {state} = 0.1'{more * bool(system.reactions)}."
        )
    if system_size is None:
        return
    if not system.reactions:
        raise ValueError(
            f"system_size (--system-size) sets the noise of reactions, and {system.source} has "
            "none. Leave it out, and state the noise in 'diffusion' lines."
        )
    for reaction in system.reactions:
        if _is_net(system, reaction):
            raise ValueError(
                f"{system.source}: '{reaction_text(reaction)}' has a net rate, but its noise "
                "depends on the rates in both directions. Write two one-way reactions."
            )


def _is_net(system: System, reaction: Reaction) -> bool:
    """Written with `<->`, or with a difference as a factor by which the products run it back."""

    def factors(expr: Expr) -> Sequence[Expr]:
        if isinstance(expr, Name):
            return [system.definitions[expr.name]] if expr.name in system.definitions else []
        return expr.args[: {"*": 2, "/": 1}.get(expr.op, 0)] if isinstance(expr, Call) else []

    made = {name for name, change in reaction.change.items() if change > 0}
    waiting, seen = [reaction.rate], set()
    while waiting:
        if (expr := waiting.pop()) not in seen:
            seen.add(expr)
            waiting += factors(expr)
            if isinstance(expr, Call) and expr.op == "-":
                forward, back = map(system.depends, expr.args)
                if made & back and forward & set(reaction.reactants):
                    return True
    return reaction.reversible


def check_times(solver: "Solver", model: "Model", buckets: Sequence["Bucket"]) -> None:
    """Refuse, before anything is compiled, the times that fixed steps cannot reach."""
    dt, system = solver.dt, model.equations
    if dt is None or not model.states or not buckets:
        return
    end = max(bucket.batch.ts.max() for bucket in buckets)
    if end / dt > MAX_STEPS:
        raise ValueError(
            f"Reaching t = {end:g} in steps of {dt:g} takes more than {MAX_STEPS:,} of them. "
            "Raise dt (--dt)."
        )
    if solver.calculus != "discrete":
        return
    doses = [table[..., 0].ravel() for bucket in buckets for table in bucket.batch.doses]
    for time in (time for dose in model.doses for time in dose.times):
        doses.append(np.array([fold(time, system.fixed if system else {}) or 0.0]))
        if system and (fitted := system.depends(time) & system.constants.keys()):
            raise ValueError(
                f"{system.locate(min(fitted))}: the time of a dose depends on the fitted "
                f"{min(fitted)!r}, but under the discrete calculus it can only be a whole number "
                "of steps. Fix that time, or use the calculus 'ode'."
            )
    samples = [bucket.batch.ts.ravel() for bucket in buckets]
    for what, times in (("sample", samples), ("dose", [x[x < end] for x in doses])):
        times = np.concatenate([np.zeros(0), *times])
        if (stray := times[is_off(times, dt)]).size:
            below = math.floor(stray.min() / dt)
            raise ValueError(
                f"There is a {what} at t = {stray.min():.10g}, but the discrete calculus has "
                f"values only at multiples of dt = {dt:g}, such as {below * dt:.10g} and "
                f"{(below + 1) * dt:.10g}. Choose a dt (--dt) that divides every time, or move it."
            )
