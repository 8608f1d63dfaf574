"""Set constants, starting amounts and inputs by name, for a simulation."""

import math
from collections.abc import Collection, Mapping
from dataclasses import replace
from itertools import accumulate
from typing import Any

import jax
import numpy as np

from hybridmodels.data import Dataset
from hybridmodels.equations import did_you_mean
from hybridmodels.expressions import Name, Num
from hybridmodels.models.dependencies import inputs_of, match
from hybridmodels.models.model import Model
from hybridmodels.models.values import Values, split
from hybridmodels.predictors import Parameter, unfrozen

from .columns import read_columns


def override_model(model: Model, values: Mapping[str, float]) -> tuple[Model, dict[str, float]]:
    """The changed model, and the values that are left over and must be inputs."""
    for name in (name for name, value in values.items() if isinstance(value, tuple | list)):
        raise ValueError(f"set takes one number for {name!r}. Give a course in time as a table.")
    left = {name: float(value) for name, value in values.items()}
    for name, value in left.items():
        if not math.isfinite(value):
            raise ValueError(f"{name} is set to {value}. Give a finite number.")

    def set_constant(path: Any, node: Any) -> Any:
        name = jax.tree_util.keystr(path, simple=True, separator=".")
        if name not in left or not (isinstance(node, Parameter) or np.ndim(node) == 0):
            return node
        # Bounds limit a fit; a simulation may go beyond them.
        return (
            Parameter(left.pop(name)) if isinstance(node, Parameter) else np.float64(left.pop(name))
        )

    if not left:
        return model, left
    predictors = jax.tree.map_with_path(
        set_constant, unfrozen(model.predictors), is_leaf=lambda node: isinstance(node, Parameter)
    )
    starts = {s: left.pop(f"{s}(0)") for s in model.states if f"{s}(0)" in left}
    system = model.equations
    if system:
        defined = {name: Num(left.pop(name)) for name in system.definitions if name in left}
        initial = system.initial | {state: Num(value) for state, value in starts.items()}
        if defined or starts:
            changed = replace(system, definitions=system.definitions | defined, initial=initial)
            fixed = system.fixed | {n: v.value for n, v in defined.items()}
            model = Model.from_equations(replace(changed, fixed=fixed))
    elif starts:
        model = replace(model, y0=_with_starts(model, starts))
    return replace(model, predictors=predictors), left


def _with_starts(model: Model, starts: dict[str, float]) -> Any:
    """The `y0` of a Python model, with these starting amounts in place of its own."""

    def y0(predictors: Any, covariates: Any) -> list[Any]:
        old: Any = model.y0(predictors, covariates) if callable(model.y0) else model.y0
        return [starts.get(state, value) for state, value in zip(model.states, old)]

    return y0


def places_of_constants(values: Values, names: Collection[str]) -> dict[str, int]:
    """Where the `names` that are single fitted numbers lie, among shared and local values."""
    sizes = [entry.value.size for entry in values.shared] + [1] * len(values.local)
    entries = zip((*values.shared, *values.local), accumulate(sizes, initial=0), sizes)
    return {
        entry.name: place for entry, place, size in entries if entry.name in names and size == 1
    }


def as_inputs(model: Model, names: Collection[str]) -> Model:
    """The model with the `names` that are fixed numbers, or starts as `A(0)`, as inputs."""
    system = model.equations
    starts = {state: f"{state}(0)" for state in model.states if f"{state}(0)" in names}
    if system is None:

        def y0(predictors: Any, covariates: Any) -> list[Any]:
            old: Any = model.y0(predictors, covariates) if callable(model.y0) else model.y0
            return [covariates[starts[s]] if s in starts else x for s, x in zip(model.states, old)]

        return replace(model, y0=y0) if starts else model
    numbers = [name for name in names if name in system.definitions]
    if not (numbers or starts):
        return model

    def stays(name: str) -> bool:
        return system.depends(Name(name)).isdisjoint(numbers)

    changed = replace(
        system,
        definitions={name: x for name, x in system.definitions.items() if name not in numbers},
        initial=system.initial | {state: Name(name) for state, name in starts.items()},
        inputs=(*system.inputs, *numbers, *starts.values()),
        fixed={name: x for name, x in system.fixed.items() if stays(name)},
        derived=tuple(filter(stays, system.derived)),
    )
    return replace(Model.from_equations(changed), predictors=model.predictors)


def override_inputs(model: Model, data: Dataset, values: Mapping[str, float]) -> Dataset:
    """`data` with each input set in every row, and each dose where it had one, or else at first."""
    if not values:
        return data
    dosed, columns = {dose.column for dose in model.doses}, dict(data.columns)
    for name, value in values.items():
        column = match(name, list(columns), model.states) or name
        old = columns.pop(column, None)
        column = column if column in data.dosing.values() else name
        columns[column] = np.full(len(data.time), value)
        if name in dosed:
            first = np.isin(np.arange(len(data.time)), data.offsets)
            columns[column][~first if old is None else _without_dose(data, old)] = np.nan
    data = replace(data, columns=columns)
    known = model.equations.inputs if model.equations else _python_inputs(model, data)
    for name in values.keys() - {*known, *dosed}:
        cure = f"For its starting amount, set '{name}(0)'. " if name in model.states else ""
        others = [*known, *model.constant_names]
        raise ValueError(
            f"{name!r} cannot be set: it is no constant or input of the model. "
            f"{cure or did_you_mean(name, others)}Those are {', '.join(others) or 'none'}."
        )
    return data


def _without_dose(data: Dataset, cells: np.ndarray) -> np.ndarray:
    """A 0 is no dose, unless its experiment has no other, as under a placebo."""
    has_doses = np.logical_or.reduceat(np.nan_to_num(cells) != 0, data.offsets[:-1])
    return np.isnan(cells) | ((cells == 0) & has_doses[data.experiment_of_rows()])


def _python_inputs(model: Model, data: Dataset) -> list[str]:
    dependencies = read_columns(model, split(model.predictors), data).dependencies
    return [
        *filter(dependencies.is_input, dependencies.solving),
        *inputs_of(dependencies, dependencies.quantities),
    ]
