"""The measured observables of a problem, and the table that holds their values."""

import math
import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from hybridmodels.data import DataError, Dataset
from hybridmodels.data.dataset import read_only
from hybridmodels.equations import Distribution
from hybridmodels.expressions import Expr, Name, Num, names, substitute
from hybridmodels.expressions.builders import call
from hybridmodels.formats.extra import unsupported
from hybridmodels.formats.sbml.contents import SbmlContents
from hybridmodels.formats.sbml.operations import own_name

from .infix import read_formula
from .tables import TableRow, Tables, as_number, is_identifier

MAX_QUANTITIES, MAX_CELLS = 500, 25_000_000
_KINDS = ("observable", "noise")

Check = Callable[[Expr, str], Expr]
"""Given an expression and its place, refuses the names in it that nothing defines."""


class Measurement(NamedTuple):
    row: TableRow
    experiment: int
    time: float


@dataclass
class Observable:
    """An observable with one choice of overrides. Only numbers in its noise may differ by row."""

    name: str
    formula: Expr
    noise: Distribution
    measurements: list[Measurement]
    columns: dict[str, list[float]] = field(default_factory=dict)
    """The measurements, and the numbers of its noise, with an entry for each measurement."""


def read_observables(
    tables: Tables, measurements: Sequence[Measurement], network: SbmlContents, check: Check
) -> list[Observable]:
    """One `Observable` for each group of measurements with the same id and overrides.

    Overrides are the values for its placeholders; numbers in the noise may differ within a group.
    The names are reserved in `network`, and `check` refuses undefined names in a formula.
    """
    groups: dict[str, dict[tuple, list[Measurement]]] = {name: {} for name in tables.observables}
    for measurement in measurements:
        row = measurement.row
        name = row.identifier("observableId")
        if name not in groups:
            raise row.error("observableId", "The observables table has no such id. Add it there.")
        noise = tuple(None if isinstance(x, Num) else x for x in _overrides(row, "noise"))
        groups[name].setdefault((_overrides(row, "observable"), noise), []).append(measurement)
    count = sum(map(len, groups.values()))
    if count > MAX_QUANTITIES:
        what = f"a problem with {count:,} combinations of an observable and its overrides"
        raise unsupported(measurements[0].row.source, what, f"The limit is {MAX_QUANTITIES}.")
    for name, row in tables.observables.items():
        if own_name(name) in network.taken:
            raise row.error("observableId", "The model or a parameter has that id. Rename it.")
        network.taken.add(own_name(name))
    return [
        _observable(tables.observables[name], group, network, check, i if len(variants) > 1 else 0)
        for name, variants in groups.items()
        for i, group in enumerate(variants.values(), 1)
    ]


def _overrides(row: TableRow, kind: str) -> tuple[Expr, ...]:
    """The values that a measurement gives the placeholders of its observable, or of its noise."""
    column = f"{kind}Parameters"
    if column not in row.cells:
        return ()
    found: list[Expr] = []
    for part in map(str.strip, row.cells[column].split(";")):
        value = as_number(part)
        if value is None and not is_identifier(part):
            raise row.error(column, "Give numbers or parameter ids, with ; between them.")
        found.append(Name(own_name(part)) if value is None else Num(value))
    return tuple(found)


def _observable(
    observable: TableRow,
    measurements: list[Measurement],
    network: SbmlContents,
    check: Check,
    variant: int,
) -> Observable:
    """The `Observable` for a row of the observables table and one group of its measurements.

    Placeholders such as `noiseParameter1_ID` get the measurements' values, and become a column of
    the data where those differ. `variant` numbers the group in the name, or is 0 if it is the only
    one.
    """
    identifier, first = observable.identifier("observableId"), measurements[0].row
    name = network.fresh(f"{identifier}_{variant}") if variant else own_name(identifier)
    formulas = []
    for column in ("observableFormula", "noiseFormula"):
        if column not in observable.cells:
            raise observable.error(column, "Give a formula.")
        formulas.append(read_formula(observable.cells[column], observable.place))
    columns = {name: [measurement.row.number("measurement") for measurement in measurements]}
    for measurement, value in zip(measurements, columns[name]):
        if math.isinf(value):
            raise measurement.row.error("measurement", "Give a finite number.")
    filled: dict[str, Expr] = {}
    for kind in _KINDS:
        pattern = re.compile(rf"{kind}Parameter[0-9]+_{identifier}")
        used = {n for formula in formulas for n in names(formula) if pattern.fullmatch(n)}
        keys = [f"{kind}Parameter{i + 1}_{identifier}" for i in range(len(used))]
        if used != set(keys):
            raise observable.error(
                f"{kind}Formula", "Number its placeholders from 1, without gaps."
            )
        given = [_overrides(measurement.row, kind) for measurement in measurements]
        if len(given[0]) != len(keys):
            cure = f"{identifier!r} has {len(keys)} such placeholders; give a value for each."
            raise first.error(f"{kind}Parameters", cure)
        for i, (key, values) in enumerate(zip(keys, zip(*given)), 1):
            filled[key] = check(values[0], first.place)
            if len(set(values)) > 1:
                column_name = network.fresh(f"{name}_noise{i if len(keys) > 1 else ''}")
                filled[key] = Name(column_name)
                columns[column_name] = [number.value for number in values]
    formula = check(substitute(formulas[0], filled), observable.place)
    sigma = check(
        substitute(formulas[1], filled | {own_name(identifier): Name(name)}), observable.place
    )
    return Observable(name, formula, _noise(observable, sigma), measurements, columns)


def _noise(observable: TableRow, sigma: Expr) -> Distribution:
    """The noise model of an observable, whose `sigma` is on the scale of its transformation."""
    family = observable.choice("noiseDistribution", "normal", "laplace")
    scale = observable.choice("observableTransformation", "lin", "log", "log10")
    if scale == "lin":
        return Distribution(family, (sigma,))
    if family == "laplace":
        what = f"laplace noise under the transformation {scale}"
        raise unsupported(observable.place, what, "Use normal noise, or the transformation lin.")
    sigma = call("*", call("log", Num(10)), sigma) if scale == "log10" else sigma
    return Distribution("lognormal", (sigma,))


def as_dataset(
    observables: Sequence[Observable], experiments: Sequence[str], inputs: dict[str, list[float]]
) -> Dataset:
    """The table of all measurements, with the `inputs` of each experiment.

    Measurements of one experiment and time share a row, and replicates get further ones.
    """
    keys, source_rows = [], {}
    for quantity in observables:
        replicates = Counter()
        row_keys = []
        keys.append(row_keys)
        for row, experiment, time in quantity.measurements:
            replicates[experiment, time] += 1
            key = experiment, time, replicates[experiment, time]
            row_keys.append(key)
            source_rows.setdefault(key, row)
    position = {key: i for i, key in enumerate(sorted(source_rows))}
    experiment, time, _ = np.array(list(position)).T
    offsets = np.searchsorted(experiment, np.arange(len(experiments) + 1))
    sources = dict.fromkeys(row.source for row in source_rows.values())
    if len(position) * (len(inputs) + sum(len(q.columns) for q in observables)) > MAX_CELLS:
        raise DataError(f"{', '.join(sources)}: as a table, this has over {MAX_CELLS:,} cells.")
    columns = {}
    for quantity, row_keys in zip(observables, keys):
        for name, values in quantity.columns.items():
            columns[name] = np.full(len(position), np.nan)
            columns[name][[position[key] for key in row_keys]] = values
            if name != quantity.name:  # an input needs a value in every experiment, even if unread
                empty = np.isnan(np.fmax.reduceat(columns[name], offsets[:-1]))
                columns[name][offsets[:-1][empty]] = values[0]
    columns |= {name: np.repeat(values, np.diff(offsets)) for name, values in inputs.items()}
    lines = [source_rows[key].line for key in position] if len(sources) == 1 else []
    return Dataset(
        tuple(experiments),
        read_only(offsets),
        read_only(time.copy()),
        {name: read_only(values) for name, values in columns.items()},
        source=", ".join(sources),
        lines=np.array(lines, np.int64),
    )
