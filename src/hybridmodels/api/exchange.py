"""`hm.read_sbml`, `hm.write_sbml` and `hm.read_petab`."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from hybridmodels.data import Dataset, read_data
from hybridmodels.data.dataset import listing
from hybridmodels.equations import Distribution, did_you_mean
from hybridmodels.expressions import Num
from hybridmodels.models import Model
from hybridmodels.predictors import Parameter, unfrozen


@dataclass(frozen=True, eq=False)
class PetabProblem:
    """What `fit` and `sample` take in place of a model and its data."""

    model: Model
    data: Dataset
    start_priors: Mapping[str, Distribution]
    """From which random starts are drawn."""
    stated_priors: tuple[str, ...]
    """The parameters that the problem gives an objective prior."""

    def table_to_fit(self, other: Any = None) -> Dataset:
        """Its data or `other`, with a note on the priors that a fit leaves out."""
        data = self.data if other is None else read_data(other)
        note = (
            f"The objective priors of {listing(self.stated_priors)} are not part of this fit, "
            "which is maximum likelihood. They are used by sample."
        )
        return replace(data, notes=(*data.notes, note)) if self.stated_priors else data


def read_petab(path: str | os.PathLike[str]) -> PetabProblem:
    """A PEtab problem, from its YAML file. `print(problem.model)` shows it as model text."""
    from hybridmodels.formats.petab.translation import lower_problem

    system, data, estimated = lower_problem(Path(path))
    constants = {
        name: Parameter(c.start, (c.lower, c.upper), warp=estimated[name].warp)
        for name, c in system.constants.items()
    }
    return PetabProblem(
        Model.from_equations(system).with_predictors(constants),
        data,
        {name: each.starts for name, each in estimated.items() if each.starts},
        tuple(name for name, each in estimated.items() if each.stated),
    )


def read_sbml(path: str | os.PathLike[str]) -> Model:
    """A model from an SBML file. It prints as model text, which can be edited and parsed again."""
    from hybridmodels.formats.sbml.importing import read_sbml_system

    return Model.from_equations(read_sbml_system(Path(path)))


def write_sbml(
    model: Any, path: str | os.PathLike[str], values: Mapping[str, float] | None = None
) -> None:
    """Write a text model, a fit or a candidate of `explain` or `discover` as SBML.

    `values` sets constants by name. Inputs need one, and so do constants that have a value for
    each experiment, or no value yet.
    """
    from hybridmodels.formats.sbml.exporting import sbml_text

    from .arguments import as_model, as_solver, opened

    if as_solver(model := opened(model), None).calculus == "discrete":
        raise ValueError(
            "SBML describes differential equations, and this has the calculus 'discrete'. "
            "Fit it under the calculus 'ode', and write that."
        )
    model = as_model(model)
    system = model.equations
    if system is None:
        raise ValueError("A Python model has no equations to write as SBML. Write it as text.")
    given = {name: float(value) for name, value in (values or {}).items()}
    known = [*system.constants, *system.inputs, *system.fixed]
    for name in given.keys() - known:
        raise ValueError(
            f"{name!r} cannot be set: it is no constant or input of the model. "
            f"{did_you_mean(name, known)}Those are {', '.join(known) or 'none'}."
        )
    predictors = unfrozen(model.predictors)
    own = {name: np.ravel(predictors[name]()) for name in system.constants}
    numbers = {name: float(value[0]) for name, value in own.items() if value.size == 1}
    fixed = {name: Num(value) for name, value in given.items() if name in system.fixed}
    text = sbml_text(replace(system, definitions=system.definitions | fixed), numbers | given)
    Path(path).write_text(text, encoding="utf-8")
