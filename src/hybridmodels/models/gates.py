"""Stop a reaction with a learned rate as a reactant runs out, where the rate cannot see to that.

Such are a rate that does not read the reactant, and one whose bounds keep it from 0. With r the
rate and w the gate width of each species y, the reaction runs at

    max(r, 0) * prod(tanh(y / w) over reactants)  +  min(r, 0) * prod(tanh(y / w) over products).

A width of 0 stands for no gate. The summary of a fit names the species that have one.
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


def is_gated(system: System, reaction: Reaction, predictors: Mapping[str, Any]) -> bool:
    return _KEY in predictors and is_learned(system, reaction)


def is_learned(system: System, reaction: Reaction) -> bool:
    return not system.depends(reaction.rate).isdisjoint(system.learned)


def with_gate_widths(
    system: System, predictors: Mapping[str, Any], widths: Mapping[str, float]
) -> dict[str, Any]:
    """The predictors with these gate widths added, frozen. Other states get no gate.

    The width is the amount below which a reactant slows down a reaction with a learned rate.
    """
    if not widths:
        return without_gate_widths(predictors)
    return {**predictors, _KEY: freeze(np.array([widths.get(s, 0.0) for s in system.states]))}


def without_gate_widths(predictors: Mapping[str, Any]) -> dict[str, Any]:
    return {name: predictor for name, predictor in predictors.items() if name != _KEY}


def only_gate_widths(predictors: Mapping[str, Any]) -> dict[str, Any]:
    return {name: predictor for name, predictor in predictors.items() if name == _KEY}


def gate_widths(system: System, predictors: Mapping[str, Any]) -> dict[str, float]:
    """Of the states that have a gate."""
    widths = np.asarray(unfrozen(predictors.get(_KEY, ())))
    return {state: width for state, width in zip(system.states, widths.tolist()) if width}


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
            absent = widths[i] == 0
            gate = jnp.tanh(jnp.maximum(y[i], 0.0) / (widths[i] + absent))
            share = share * jnp.where(absent, 1.0, gate)
        return share

    with jax.named_scope(SMOOTH):
        forward = jnp.maximum(rate, 0.0)
        return forward * supply(reaction.reactants) + (rate - forward) * supply(reaction.products)
