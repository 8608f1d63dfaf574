"""The noise of a text model: its `diffusion` lines, and the chemical Langevin terms."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
from jax import Array

from hybridmodels.equations import Reaction, System
from hybridmodels.equations.writing import reaction_text
from hybridmodels.expressions import Call, Expr, Name
from hybridmodels.expressions.evaluate import evaluate
from hybridmodels.solvers.fixed_step.brownian import NoiseSource

from . import vector_field
from .gates import gated_rate, is_gated

_ROOT = Call("sqrt", (Call("abs", (Name("rate"),)),))  # whose slope at 0 is finite


def stochastic_terms(
    system: System, predictors: Any, system_size: float | None
) -> tuple[Callable[..., Array], Callable[..., list[NoiseSource]]]:
    """Two functions of `(t, y, inputs)` for a model's SDE: its drift, and its sources of noise.

    A reaction of rate r that changes a species by n adds n * sqrt(|r| / system_size) * dW to it.
    """
    check_noise(system, system_size)
    field = vector_field.vector_field(system, predictors)
    position = {name: i for i, name in enumerate(system.states)}
    reactions = system.reactions if system_size else ()
    species = {position[name] for r in reactions for name in r.reactants | r.products}

    def nonnegative(y: Array) -> Array:
        """`y` with no species below 0, where noise may carry it and A^2 would run away."""
        # Not `maximum`: an amount that starts at 0 would get half of its derivative.
        return jnp.stack([jnp.where(x < 0, 0.0, x) if i in species else x for i, x in enumerate(y)])

    def sources(t: Array, y: Array, inputs: Any) -> list[NoiseSource]:
        """A Wiener process for each `diffusion` line and each reaction: its size and targets."""
        y, laws = nonnegative(y), [r.rate for r in reactions]
        found = vector_field.evaluate(
            system, [*laws, *system.diffusion.values()], predictors, t, y, inputs
        )
        noise = [
            NoiseSource(x, {position[s]: 1.0}) for s, x in zip(system.diffusion, found[len(laws) :])
        ]
        for reaction, rate in zip(reactions, found):
            if is_gated(system, reaction, predictors):
                rate = gated_rate(system, reaction, rate, y, predictors)
            scale = 1 / math.sqrt(system_size or 1)
            shares = {position[name]: float(n) * scale for name, n in reaction.change.items()}
            noise.append(NoiseSource(evaluate(_ROOT, {"rate": rate}), shares))
        return noise

    return lambda t, y, inputs: field(t, nonnegative(y), inputs), sources


def check_noise(system: System, system_size: float | None) -> None:
    """Raise unless the model has noise for the sde calculus, and can have it at this size."""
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
    """Whether a rate is net: written with `<->`, or with a factor such as `kf * A - kr * B`."""

    def factors(expr: Expr) -> Sequence[Expr]:
        """The parts that multiply in `expr`: factors, a numerator, or a name's definition."""
        if isinstance(expr, Name):
            return [system.definitions[expr.name]] if expr.name in system.definitions else []
        if not isinstance(expr, Call):
            return []
        return {"*": expr.args[:2], "/": expr.args[:1]}.get(expr.op, ())

    made = {name for name, change in reaction.change.items() if change > 0}
    waiting, seen = [reaction.rate], set()
    while waiting:
        expr = waiting.pop()
        if expr not in seen:
            seen.add(expr)
            waiting += factors(expr)
            if isinstance(expr, Call) and expr.op == "-":
                forward, back = map(system.depends, expr.args)
                if made & back and forward & set(reaction.reactants):
                    return True
    return reaction.reversible
