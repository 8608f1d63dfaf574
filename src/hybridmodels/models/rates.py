"""A model's learned rates as they are integrated: with the formula, for one that is `near` one."""

from collections.abc import Mapping
from copy import copy
from typing import Any

import equinox as eqx
import jax.numpy as jnp
from jax import Array

from hybridmodels.equations import System
from hybridmodels.equations.declarations import CORRECTION
from hybridmodels.expressions import Expr, Name, is_call, names
from hybridmodels.expressions.evaluate import evaluate
from hybridmodels.predictors import BoundedPredictor, Parameter, learned_predictors, unfrozen


class _Formula(eqx.Module):
    """An expression of a text model, as a function of a dict of inputs."""

    constants: dict[str, Any]
    expr: Expr = eqx.field(static=True)
    definitions: tuple[tuple[str, Expr], ...] = eqx.field(static=True)

    def __call__(self, inputs: Mapping[str, Any]) -> Array:
        return jnp.asarray(
            evaluate(self.expr, {**inputs, **self.constants}, dict(self.definitions))
        )


def corrected_formulas(system: System) -> dict[str, Expr]:
    """The formula of each rate that is `near` one, by the rate's name."""
    found = {}
    for name, function in system.learned.items():
        whole = system.definitions.get(rate := name.removesuffix(CORRECTION))
        if function.corrects and whole and is_call(whole, "*") and whole.args[1] == Name(name):
            found[rate] = whole.args[0]
    return found


def learned_rates(system: System | None, predictors: Any) -> dict[str, BoundedPredictor]:
    """Each bounded predictor by name, after the whole rate if it is a correction to a formula.

    That is left out where the formula reads more than the rate's inputs and shared constants.
    """
    found = dict(learned_predictors(predictors))
    whole = {}
    for rate, expr in corrected_formulas(system).items() if system else ():
        assert system is not None
        correction = found.get(rate + CORRECTION)
        formula = correction and _as_function(system, expr, correction.input_keys, predictors)
        if correction and formula:
            whole[rate] = copy(correction)
            object.__setattr__(whole[rate], "near", formula)
    return whole | found


def _as_function(
    system: System, expr: Expr, inputs: tuple[str, ...], predictors: Mapping[str, Any]
) -> _Formula | None:
    constants, definitions, waiting = {}, {}, list(names(expr))
    while waiting:
        name = waiting.pop()
        if name in inputs or name in definitions:
            continue
        constant = unfrozen(predictors.get(name))
        if name in system.definitions:
            definitions[name] = system.definitions[name]
            waiting += names(definitions[name])
        elif isinstance(constant, Parameter) and not system.constants[name].varies:
            constants[name] = constant.value
        else:
            return None
    return _Formula(constants, expr, tuple(definitions.items()))
