"""Decide what each column of a table means to a model."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from hybridmodels.data import DataError, Dataset
from hybridmodels.data.dataset import flag, listing
from hybridmodels.equations import did_you_mean
from hybridmodels.expressions import names
from hybridmodels.models.dependencies import Dependencies, match
from hybridmodels.models.model import Model
from hybridmodels.models.tracing import find_dependencies
from hybridmodels.models.values import Values
from hybridmodels.solvers.solver import Solver

from .misreadings import (
    check_amount_as_input,
    check_conditions,
    check_doses,
    check_periods,
    check_runs,
    ends_a_period,
)

_NO_SAMPLE = "MDV"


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
        return _column_for(name, self.data, self.names)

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
                f"'{name} = ...', or estimate it with 'fit {name}'. If it has another header, "
                f"write {flag(name, 'HEADER')}."
            )
        for side, masks in (("below", data.below), ("above", data.above)):
            if column in masks:
                raise DataError(
                    f"{data.where(int(masks[column].argmax()))}: the input {column!r} is given "
                    f"as {side} a limit. An input needs a number; give your best value."
                )
        is_dose = column in data.dosing.values() or any(x.column == name for x in self.model.doses)
        return cells(data, column) if is_dose else data.with_replicates(cells(data, column))

    def unused(self, inputs: Iterable[str]) -> list[str]:
        """The columns that are neither measured nor among these inputs."""
        used = {*self.measured.values(), *map(self.find, inputs), *self.data.named_by, _NO_SAMPLE}
        used |= {"LLOQ"} if self.data.below else set()
        if self.data.dosing.get("AMT") in used:
            used |= {*self.data.dosing.values()}
        return [c for c in (*self.data.columns, *self.data.unreadable) if c not in used]


def _column_for(name: str, data: Dataset, known: frozenset[str]) -> str | None:
    """As `match`. A header's brackets are no unit if the model has them: `A(ads)` or `[S]`."""
    present = [*data.columns, *data.unreadable]
    spelled = {own: c for c, unit in data.units.items() if (own := f"{c}({unit})") in known}
    if name in spelled and name not in present:
        return spelled[name]
    if name[0] + name[-1] == "[]" and name[1:-1] not in known and name not in present:
        name = name[1:-1]
    return match(name, [c for c in present if c not in spelled.values()], known)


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
        # A number that has a noise model is measured, like any other definition.
        constants = [*system.constants, *(n for n in system.fixed if n not in system.noise)]
        names = frozenset([*dependencies.quantities, *constants, *system.inputs])
    else:
        inputs = filter(dependencies.is_input, dependencies.solving)
        names = frozenset([*dependencies.quantities, *inputs])
        # A predictor may share its name with a covariate that the user's functions read.
        covariates = dependencies.solving.intersection(dependencies.offered)
        constants = [e.name for e in (*values.shared, *values.local) if e.name not in covariates]
    folded, found, known = {column.casefold() for column in present}, {}, names | {*constants}
    for name in (*constants, *dependencies.quantities):
        if name.casefold() in folded or name.endswith((")", "]")):
            column = _column_for(name, data, known)
            if column:
                found[name] = column
    for name in constants:
        if name in found:
            raise DataError(
                f"{data.source} has a column {found[name]!r}, but {name!r} is a constant of the "
                "model. To use the column as an input, remove the constant's own line or "
                "predictor; otherwise rename or remove the column."
            )
    samples = data if _NO_SAMPLE in names else _without_placeholders(data, found)
    columns = Columns(samples, dependencies, found, names, model, {})
    if data.splits or model.doses or data.dosing or any(map(ends_a_period, present)):
        _check_runs_and_doses(columns)
    check_conditions(model, data, {n: c for n, c in found.items() if c in data.conditions})
    return columns


def _without_placeholders(data: Dataset, measured: dict[str, str]) -> Dataset:
    """In NONMEM's layout without a column DV, the measurements of the observation rows alone."""
    if _NO_SAMPLE not in data.columns:
        return data
    is_sample = data.columns[_NO_SAMPLE] != 1
    own = data.columns.keys() & measured.values()
    kept = {name: np.where(is_sample, data.columns[name], np.nan) for name in own}
    for name, values in kept.items() if "CMT" in data.dosing else ():
        if len(np.unique(data.columns[data.dosing["CMT"]][~np.isnan(values)])) > 1:
            raise DataError(
                f"{data.source}: {name!r} holds observations in several compartments. Read it with "
                f"{flag('DV', name)}, which gives a quantity for each, such as DV2."
            )
    return replace(data, columns=data.columns | kept)


def _check_runs_and_doses(columns: Columns) -> None:
    data, model, dependencies = columns.data, columns.model, columns.dependencies

    def found(names: Iterable[str | None]) -> list[str]:
        own = (columns.find(name) for name in names if name)
        return [column for column in own if column and column in data.columns]

    stated = [arg for each in model.noise.values() for arg in getattr(each, "args", ())]
    read = [*columns.names, *dependencies.offered, *(x for arg in stated for x in names(arg))]
    solving = filter(dependencies.is_input, dependencies.solving if model.states else ())
    dosed = found(dose.column for dose in model.doses)
    solving = found(solving)
    if data.dosing.get("AMT") in {*solving} - {*dosed}:
        check_amount_as_input(data)
    check_runs(data, found(read), solving, dosed)
    unread = columns.unused(read)
    check_doses(data, dosed, found(columns.measured), unread)
    check_periods(data, solving, unread)


def require_measurements(columns: Columns) -> None:
    data = columns.data
    if not any(np.isfinite(cells(data, c)).any() for c in columns.measured.values()):
        raise DataError(
            f"{data.source} has no measurements of this model: its columns are "
            f"{listing([*data.columns, *data.unreadable]) or 'none'}, and the model gives "
            f"{listing(columns.dependencies.quantities)}. Name a filled column after one of those, "
            "or read it under that name with --column NAME=HEADER."
        )
    check_conditions(columns.model, data, columns.measured)
    for column in columns.measured.values():
        data.check_not_merged(column, "measurement")
