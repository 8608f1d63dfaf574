"""`hm.read_sbml` and `hm.read_petab`."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from hybridmodels.data import Dataset
from hybridmodels.equations import Distribution
from hybridmodels.inference.objective_priors import ObjectivePrior
from hybridmodels.models import Model
from hybridmodels.predictors import Parameter


@dataclass(frozen=True, eq=False)
class PetabProblem:
    """What `fit` and `sample` take in place of a model and its data."""

    model: Model
    data: Dataset
    start_priors: Mapping[str, Distribution]
    """From which random starts are drawn."""
    objective_priors: Mapping[str, ObjectivePrior]
    """Which a fit applies."""
    outside: Mapping[str, float]
    """The nominal values that are outside their bounds. `model` has the nearest bound instead."""

    def at_nominal_values(self) -> Model:
        """The model with those values as they are, and without their bounds."""
        unbounded = {name: Parameter(value) for name, value in self.outside.items()}
        return self.model.with_predictors(self.model.predictors | unbounded)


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
        {name: each.objective for name, each in estimated.items() if each.objective},
        {name: each.outside for name, each in estimated.items() if each.outside is not None},
    )


def read_sbml(path: str | os.PathLike[str]) -> Model:
    """A model from an SBML file. It prints as model text, which can be edited and parsed again."""
    from hybridmodels.formats.sbml.importing import read_sbml_system

    return Model.from_equations(read_sbml_system(Path(path)))
