"""Accept a model in every form that the public functions take, paths included."""

import os
from pathlib import Path
from typing import Any

from hybridmodels.formats import PETAB_SUFFIXES, SBML_SUFFIXES, is_saved_fit
from hybridmodels.models import Model, read_model

from .importing import read_petab, read_sbml


def opened(subject: Any) -> Any:
    """A path becomes the model, fit or PEtab problem in that file. Anything else stays."""
    if not isinstance(subject, str | os.PathLike):
        return subject
    if isinstance(subject, str) and any(sign in subject for sign in ("\n", "->", ">>", "' =")):
        raise ValueError("This looks like model text, not a path. Pass hm.Model.parse(text).")
    suffix = Path(subject).suffix.lower()
    if suffix in PETAB_SUFFIXES:
        return read_petab(subject)
    if suffix in SBML_SUFFIXES:
        return read_sbml(subject)
    if is_saved_fit(Path(subject)):
        from .loading import load  # slow to import

        return load(subject)
    return read_model(subject)


def as_model(model: Any) -> Model:
    """A `Model`, a path, or what has a model: a circuit, an iteration, a fit or a candidate."""
    model = opened(model)
    model = getattr(model, "model", model)
    if isinstance(model, str):
        return Model.parse(model, "the candidate")
    if not isinstance(model, Model):
        raise ValueError(
            f"The model is a {type(model).__name__}. Pass an hm.Model, or the path of a model file."
        )
    return model
