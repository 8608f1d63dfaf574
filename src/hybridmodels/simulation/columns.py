"""Decide what each column of a table means to a model."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from hybridmodels.data import DataError, Dataset
from hybridmodels.data.dataset import listing
from hybridmodels.equations import did_you_mean
from hybridmodels.models.dependencies import Dependencies, match
from hybridmodels.models.model import Model
from hybridmodels.models.tracing import find_dependencies
from hybridmodels.models.values import Values
from hybridmodels.solvers.solver import Solver


class Columns(NamedTuple):
    """A table, seen from a model."""

    data: Dataset
    dependencies: Dependencies
    measured: dict[str, str]
    """The column of each measured quantity."""
    names: frozenset[str]
    """All the names that the model knows."""
    model: Model
    inputs: dict[str, Any]
    """Those that `read_input` has read so far."""

    @property
    def fingerprint(self) -> dict[str, str]:
        """For checkpoints. The numbers reach results only through what is built from them."""
        return self.measured

    def find(self, name: str) -> str | None:
        """The column for a name of the model, if the table has one."""
        return match(name, [*self.data.columns, *self.data.unreadable], self.names)

    def input(self, name: str) -> np.ndarray:
        """The cells of an input column."""
        data, column = self.data, self.find(name)
        if column is None:
            system = self.model.equations
            place = system.locate(name) if system else "The model"
            have = [*data.columns, *self.names - {name}]
            raise DataError(
                f"{place} uses {name!r}, which the model does not define and {data.source} has no "
                f"column for. {did_you_mean(name, have)}Add the column, give it a value with "
                f"'{name} = ...', or estimate it with 'fit {name}'."
            )
        if column in data.below:
            raise DataError(
                f"{data.where(int(data.below[column].argmax()))}: the input {column!r} is given "
                "as below a limit. An input needs a number; give your best value."
            )
        return cells(data, column)

    def unused(self, inputs: Iterable[str]) -> list[str]:
        """The columns that are neither measured nor among these inputs."""
        used = {*self.measured.values(), *map(self.find, inputs)}
        return [c for c in (*self.data.columns, *self.data.unreadable) if c not in used]


def cells(data: Dataset, column: str) -> np.ndarray:
    if column in data.unreadable:
        raise DataError(data.unreadable[column])
    return data.columns[column]


def read_columns(
    model: Model, values: Values, data: Dataset, solver: Solver | None = None
) -> Columns:
    """Match the columns of `data` with the names of `model`.

    `solver` is what the model will be solved with, whose settings users' functions may read.
    """
    present = [*data.columns, *data.unreadable]
    dependencies = find_dependencies(model, values, present, solver)
    system = model.equations
    if system:
        constants = [*system.constants, *system.fixed]
        names = frozenset([*dependencies.quantities, *constants, *system.inputs])
    else:
        inputs = filter(dependencies.is_input, dependencies.solving)
        names = frozenset([*dependencies.quantities, *inputs])
        # A predictor may share its name with a covariate that the user's functions read.
        covariates = dependencies.solving.intersection(dependencies.offered)
        constants = [e.name for e in (*values.shared, *values.local) if e.name not in covariates]
    folded = {column.casefold() for column in present}
    found = {}
    for name in (*constants, *dependencies.quantities):
        if name.casefold() in folded:
            column = match(name, present, names | {*constants})
            if column:
                found[name] = column
    for name in constants:
        if name in found:
            raise DataError(
                f"{data.source} has a column {found[name]!r}, but {name!r} is a constant of the "
                "model. To use the column as an input, remove the constant's own line or "
                "predictor; otherwise rename or remove the column."
            )
    return Columns(data, dependencies, found, names, model, {})


def require_measurements(columns: Columns) -> None:
    data = columns.data
    if not any(np.isfinite(cells(data, c)).any() for c in columns.measured.values()):
        raise DataError(
            f"{data.source} has no measurements of this model: its columns are "
            f"{listing([*data.columns, *data.unreadable]) or 'none'}, and the model gives "
            f"{listing(columns.dependencies.quantities)}. Name a filled column after one of those."
        )
