"""Accept models, data and counts in every form that the public functions take."""

import os
from numbers import Integral
from typing import Any

from hybridmodels.dynamics import Model, read_model


def as_model(model: Any) -> Model:
    """A `Model`, or the path of a file in the model language."""
    if isinstance(model, str) and any(sign in model for sign in ("\n", "->", "' =")):
        raise ValueError("This looks like model text, not a path. Pass hm.Model.parse(text).")
    if isinstance(model, str | os.PathLike):
        return read_model(model)
    if not isinstance(model, Model):
        raise ValueError(
            f"The model is a {type(model).__name__}. Pass an hm.Model, or the path of a model file."
        )
    return model


def check_count(name: str, value: Any, least: int) -> None:
    if value is not None and not (isinstance(value, Integral) and int(value) >= least):
        raise ValueError(f"{name} must be a whole number, {least} or more; got {value!r}.")
