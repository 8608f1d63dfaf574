"""The noise of a text model: its `diffusion` lines, and the chemical Langevin terms."""

import math
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array

from hybridmodels.equations import System
from hybridmodels.expressions import Call, Name
from hybridmodels.expressions.evaluate import evaluate
from hybridmodels.simulation.calculi import Source, check_noise

from . import from_text

_ROOT = Call("sqrt", (Call("abs", (Name("rate"),)),))  # whose slope at 0 is finite


def stochastic_terms(
    system: System, predictors: Any, system_size: float | None
) -> tuple[Callable[..., Array], Callable[..., list[Source]]]:
    """The drift and the sources of noise."""
    check_noise(system, system_size)
    field = from_text.vector_field(system, predictors)
    position = {name: i for i, name in enumerate(system.states)}
    reactions = system.reactions if system_size else ()
    species = {position[name] for r in reactions for name in r.reactants | r.products}

    def present(y: Array) -> Array:
        """Langevin noise carries amounts below zero, where a rate such as A^2 would run away."""
        # Not `maximum`: an amount that starts at 0 would get half of its derivative.
        return jnp.stack([jnp.where(x < 0, 0.0, x) if i in species else x for i, x in enumerate(y)])

    def sources(t: Array, y: Array, inputs: Any) -> list[Source]:
        y, laws = present(y), [r.rate for r in reactions]
        found = from_text.evaluate(
            system, [*laws, *system.diffusion.values()], predictors, t, y, inputs
        )
        noise = [
            Source(x, {position[s]: 1.0}) for s, x in zip(system.diffusion, found[len(laws) :])
        ]
        for reaction, rate in zip(reactions, found):
            if from_text.is_gated(system, reaction):
                rate = from_text.gate(system, reaction, rate, y, predictors[from_text.GATES])
            scale = 1 / math.sqrt(system_size or 1)
            shares = {position[name]: float(n) * scale for name, n in reaction.change.items()}
            noise.append(Source(evaluate(_ROOT, {"rate": rate}), shares))
        return noise

    return lambda t, y, inputs: field(t, present(y), inputs), sources
