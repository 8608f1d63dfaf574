"""Predictors that were made in Python, in the place of a text model's `fit` and `learn`."""

import math
from collections.abc import Mapping
from copy import copy
from dataclasses import replace
from typing import Any

import numpy as np

from hybridmodels.equations import Constant, Learned
from hybridmodels.equations.declarations import Form, Variation
from hybridmodels.equations.writing import constant_text, random_text
from hybridmodels.predictors import BoundedPredictor, Frozen, Parameter, freeze, unfrozen

from .depletion import with_needed_gates
from .model import Model


def fit_statement(name: str, parameter: Parameter) -> str:
    """The `fit` line of the model language that declares this parameter, and any `random` ones."""
    if np.ndim(parameter.value):
        raise ValueError(f"{name!r} holds several values. Use a Parameter for each.")
    start = None if math.isnan(parameter.value) else float(parameter.value)
    random = tuple(Variation(effect.per) for effect in parameter.random)
    kind = parameter.per_experiment, parameter.per, random
    constant = Constant(name, start, *parameter.bounds, *kind)
    return "\n".join([constant_text(constant), *random_text([constant])])


def as_learned(name: str, predictor: Any) -> Learned:
    """The `learn` statement that declares a function with this predictor's inputs and bounds."""
    inner = unfrozen(predictor)
    if not isinstance(inner, BoundedPredictor):
        raise ValueError(
            f"{name!r} is a {type(inner).__name__}. Give an hm.Parameter, or an "
            "hm.BoundedPredictor, which can wrap any network."
        )
    if getattr(inner.inner, "out_size", 1) != 1 or inner.output_keys:
        raise ValueError(f"{name!r} must have one output and no output_keys. Use one for each.")
    if inner.near is not None:
        raise ValueError(f"{name!r} is near a Python function. Write 'near' in the model's text.")
    trends = inner.inner.trends if inner.is_kinetic and any(inner.inner.trends) else ()
    lower, upper = map(float, inner.out_scaler.bounds[0])
    return Learned(name, inner.input_keys, lower, upper, Form(trends=trends))


def supply(model: Model, given: Mapping[str, Any], widths: Mapping[str, float] = {}) -> Model:
    """A text model with the predictors `given` in place of its constants and learned functions.

    Once every learned function has one, the species get the gates that they need. `widths` has
    those that are known.
    """
    system = model.equations
    assert system is not None
    predictors = model.predictors | {n: x for n, x in given.items() if n in system.constants}
    for name in (name for name in system.learned if name in given):
        predictors[name] = _with_keys(given[name], system.learned[name].inputs)
    if system.learned and predictors.keys() >= system.learned.keys():
        predictors = with_needed_gates(system, predictors, widths)
    return replace(model, predictors=predictors)


def _with_keys(predictor: Any, keys: tuple[str, ...]) -> Any:
    """The same bounded predictor, with its inputs renamed to `keys`. A frozen one stays so."""
    if isinstance(predictor, Frozen):
        return freeze(_with_keys(predictor.inner, keys))
    renamed = copy(predictor)
    object.__setattr__(renamed, "input_keys", keys)
    return renamed
