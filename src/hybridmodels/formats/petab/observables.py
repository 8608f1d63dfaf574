"""The measured observables of a problem, and the table that holds their values."""

import math
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from hybridmodels.data import DataError, Dataset
from hybridmodels.data.dataset import read_only
from hybridmodels.equations import Distribution
from hybridmodels.expressions import Expr, Name, Num, names, substitute
from hybridmodels.expressions.builders import call
from hybridmodels.formats.extra import unsupported
from hybridmodels.formats.sbml.network import SbmlContents
from hybridmodels.formats.sbml.operations import (
    check_size,
    is_number,
    own_name,
)

from .infix import read_formula
from .protocols import Measurement
from .settling import if_settled
from .tables import TableRow, Tables, as_number

MAX_QUANTITIES, MAX_CELLS = 500, 25_000_000
_KINDS = ("observable", "noise")

Check = Callable[[Expr, str], Expr]
"""Given an expression and its place, refuses the names in it that nothing defines."""


@dataclass
class Observable:
    """An observable with one choice of overrides. Only numbers may differ by row."""

    name: str
    formula: Expr
    noise: Distribution
    measurements: list[Measurement]
    columns: dict[str, list[float]] = field(default_factory=dict)
    """The measurements, and the numbers that differ, with an entry for each measurement."""


def read_formulas(tables: Tables) -> dict[str, tuple[Expr, ...]]:
    """For each measured observable, its formula and that of its noise.

    Other observables in them are written out.
    """
    keys = {own_name(key): key for key in tables.observables}

    def read(path: tuple[str, ...], column: str) -> Expr:
        """A formula of the last observable on a `path`, in which each reads the next."""
        row = tables.observables[path[-1]]
        if column not in row.cells:
            raise row.error(column, "Give a formula.")
        found = read_formula(row.cells[column], row.place)
        for name in keys.keys() & names(found):
            if column == "noiseFormula" and keys[name] == path[-1]:
                continue
            if keys[name] in path[column == "noiseFormula" :]:
                raise row.error(column, f"That defines {keys[name]!r} by itself. Break the circle.")
            if name not in written:
                written[name] = read(
                    (*path[column == "noiseFormula" :], keys[name]), "observableFormula"
                )
            found = check_size(substitute(found, {name: written[name]}), row.place)
        return found

    written: dict[str, Expr] = {}
    measured = {row.identifier("observableId"): row for row in tables.measurements}
    for key in measured.keys() - tables.observables.keys():
        raise measured[key].error("observableId", "The observables table has no such id. Add it.")
    return {
        key: tuple(read((key,), f"{kind}Formula") for kind in _KINDS)
        for key in tables.observables
        if key in measured
    }


def read_observables(
    tables: Tables,
    formulas: Mapping[str, tuple[Expr, ...]],
    measurements: Sequence[Measurement],
    network: SbmlContents,
    check: Check,
) -> list[Observable]:
    """One `Observable` for each group of measurements with the same id and overrides.

    Overrides are the values for its placeholders. The names are taken in `network`, and `check`
    refuses undefined names in a formula.
    """
    for varying in (("noise",), _KINDS):  # a curve needs one value of each number in its formula
        groups = _groups(measurements, varying)
        if (count := sum(map(len, groups.values()))) <= MAX_QUANTITIES:
            break
    else:
        what = f"a problem with {count:,} combinations of an observable and its overrides"
        raise unsupported(measurements[0].row.source, what, f"The limit is {MAX_QUANTITIES}.")
    for key, row in tables.observables.items():
        if own_name(key) in network.taken:
            raise row.error("observableId", "The model or a parameter has that id. Rename it.")
        network.take(own_name(key))
    found = []
    for key, pair in formulas.items():
        for i, group in enumerate(groups[key].values(), 1):
            name = network.fresh(f"{key}_{i}") if len(groups[key]) > 1 else own_name(key)
            found.append(_observable(tables, name, pair, group, network, check))
    return found


def _groups(
    measurements: Sequence[Measurement], varying: Sequence[str]
) -> dict[str, dict[tuple, list[Measurement]]]:
    """By id, then by overrides. Numbers among those of the `varying` kinds may differ."""
    groups: dict[str, dict[tuple, list[Measurement]]] = {}
    for each in measurements:
        overrides = tuple(
            tuple(
                None if kind in varying and is_number(x) else x for x in _overrides(each.row, kind)
            )
            for kind in _KINDS
        )
        groups.setdefault(each.row.cells["observableId"], {}).setdefault(overrides, []).append(each)
    return groups


def _overrides(row: TableRow, kind: str) -> tuple[Expr, ...]:
    """The values that a measurement gives the placeholders of its observable, or of its noise."""
    text = row.cells.get(f"{kind}Parameters")
    return tuple(
        read_formula(part, row.place) if (number := as_number(part)) is None else Num(number)
        for part in (text.split(";") if text else ())
    )


def _placeholders(row: TableRow, kind: str, formulas: Sequence[Expr], version: int) -> list[str]:
    """Format 2 lists them. In format 1 they are known by names such as `noiseParameter1_ID`."""
    if version == 2:
        listed = map(str.strip, row.cells.get(f"{kind}Placeholders", "").split(";"))
        return [own_name(key) for key in listed if key]
    identifier = row.cells["observableId"]
    pattern = re.compile(rf"{kind}Parameter[0-9]+_{identifier}")
    used = {name for name in names(*formulas) if pattern.fullmatch(name)}
    keys = [f"{kind}Parameter{i + 1}_{identifier}" for i in range(len(used))]
    if used != set(keys):
        raise row.error(f"{kind}Formula", "Number its placeholders from 1, without gaps.")
    return keys


def _observable(
    tables: Tables,
    name: str,
    formulas: Sequence[Expr],
    measurements: list[Measurement],
    network: SbmlContents,
    check: Check,
) -> Observable:
    """The `Observable` for one group of measurements.

    Placeholders get their values, and become a column of the data where those differ.
    """
    first = measurements[0].row
    observable = tables.observables[identifier := first.cells["observableId"]]
    columns = {name: [measurement.row.number("measurement") for measurement in measurements]}
    for measurement, value in zip(measurements, columns[name]):
        if math.isinf(value):
            raise measurement.row.error("measurement", "Give a finite number.")
    filled: dict[str, Expr] = {}
    for kind in _KINDS:
        keys = _placeholders(observable, kind, formulas, tables.version)
        given = [_overrides(measurement.row, kind) for measurement in measurements]
        if len(given[0]) != len(keys):
            cure = f"{identifier!r} has {len(keys)} such placeholders; give a value for each."
            raise first.error(f"{kind}Parameters", cure)
        for i, (key, values) in enumerate(zip(keys, zip(*given)), 1):
            filled[key] = check(values[0], first.place)
            if len(set(values)) > 1 and key in names(*formulas):
                column_name = network.fresh(f"{name}_{kind}{i if len(keys) > 1 else ''}")
                filled[key] = Name(column_name)
                columns[column_name] = [number.value for number in values]
    formula = check(substitute(formulas[0], filled), observable.place)
    sigma = check(
        substitute(formulas[1], filled | {own_name(identifier): Name(name)}), observable.place
    )
    if late := next((each.time for each in measurements if each.is_late), None):
        formula = if_settled(name, formula, max(map(abs, columns[name])), late, network)
    return Observable(
        name, formula, _noise(observable, sigma, tables.version), measurements, columns
    )


def _noise(observable: TableRow, sigma: Expr, version: int) -> Distribution:
    """The noise model of an observable, whose `sigma` is on the scale of its transformation."""
    if version == 2:
        choices = "normal", "laplace", "log-normal", "log-laplace"
        family = observable.choice("noiseDistribution", *choices)
        return Distribution(family.replace("-", ""), (sigma,))
    family = observable.choice("noiseDistribution", "normal", "laplace")
    scale = observable.choice("observableTransformation", "lin", "log", "log10")
    sigma = call("*", call("log", Num(10)), sigma) if scale == "log10" else sigma
    return Distribution(family if scale == "lin" else f"log{family}", (sigma,))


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
        for row, experiment, time, _ in quantity.measurements:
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
