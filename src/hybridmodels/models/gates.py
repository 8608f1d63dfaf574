"""Stop a reaction with a learned rate as its reactants run out, since a network would not.

With r the learned rate and w the gate width of each species y, the reaction runs at

    max(r, 0) * prod(tanh(y / w) over reactants)  +  min(r, 0) * prod(tanh(y / w) over products).
"""

from collections.abc import Iterable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from hybridmodels.equations import Reaction, System
from hybridmodels.predictors import freeze, unfrozen
from hybridmodels.predictors.bounded import SMOOTH

WIDTH = 1e-3  # the share of its usual amount at which a reactant starts to limit a learned rate

# The widths are frozen predictors, so that other data need no new compilation. Saved fits hold them
# under this key, which no name in a model can equal.
_KEY = "gate widths"


def is_gated(system: System, reaction: Reaction) -> bool:
    return not system.depends(reaction.rate).isdisjoint(system.learned)


def with_gate_widths(
    system: System, predictors: Mapping[str, Any], widths: Mapping[str, float]
) -> dict[str, Any]:
    """The predictors with each state's gate width added, frozen, if any reaction is gated.

    The width is the amount below which a reactant slows down a reaction with a learned rate.
    """
    if not any(is_gated(system, reaction) for reaction in system.reactions):
        return dict(predictors)
    return {**predictors, _KEY: freeze(np.array([widths[state] for state in system.states]))}


def without_gate_widths(predictors: Mapping[str, Any]) -> dict[str, Any]:
    return {name: predictor for name, predictor in predictors.items() if name != _KEY}


def gate_widths(system: System, predictors: Mapping[str, Any]) -> dict[str, float]:
    """By state; empty if the predictors have none."""
    widths = np.asarray(unfrozen(predictors.get(_KEY, ())))
    return dict(zip(system.states, widths.tolist()))


def gated_rate(
    system: System, reaction: Reaction, rate: Array, y: Array, predictors: Mapping[str, Any]
) -> Array:
    """The rate at which `reaction` runs at the states `y`, if its rate law gives `rate`.

    Each direction is multiplied by tanh(amount / width) of every species that it consumes, so that
    a learned rate cannot drive an amount below 0. The widths are kept among the `predictors`.
    """
    widths = predictors[_KEY]

    def supply(species: Iterable[str]) -> Array | float:
        share = 1.0
        for i in map(system.states.index, species):
            share = share * jnp.tanh(jnp.maximum(y[i], 0.0) / widths[i])
        return share

    with jax.named_scope(SMOOTH):
        forward = jnp.maximum(rate, 0.0)
        return forward * supply(reaction.reactants) + (rate - forward) * supply(reaction.products)
