"""`hm.read_sbml` and `hm.read_petab`."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from hybridmodels.data import Dataset, read_data
from hybridmodels.data.dataset import listing
from hybridmodels.equations import Distribution
from hybridmodels.models import Model
from hybridmodels.predictors import Parameter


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
