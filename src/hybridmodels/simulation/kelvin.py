"""Refuse temperatures that are not in kelvin: Celsius fits just as well, with a wrong energy."""

import re

import numpy as np

from hybridmodels.data import DataError
from hybridmodels.equations import MIN_KELVIN, System
from hybridmodels.expressions import Call, Expr, Name, fold, to_text, walk

from .columns import Columns

_NOT_KELVIN = re.compile(r"(°|º|o|deg\.?|degrees?)?[ _]?(c|f|celsius|centigrade|fahrenheit)|℃|℉")


def scale_of_unit(unit: str) -> str | None:
    """For the unit of a column: "K" if it is kelvin, "C" if Celsius, and otherwise None."""
    unit = unit.casefold()
    if unit in ("k", "kelvin"):
        return "K"
    return "C" if _NOT_KELVIN.fullmatch(unit) and {"f", "℉"}.isdisjoint(unit) else None


def check_temperatures(system: System, columns: Columns) -> None:
    """Raise if a temperature in a call of `arrhenius` looks as if it were not in kelvin."""
    calls = {
        node
        for expr in system.expressions()
        for node in walk(expr)
        if isinstance(node, Call) and node.op == "arrhenius"
    }
    for temperature in {arg for call in calls for arg in call.args[2:]}:
        _check(system, columns, temperature)


def _check(system: System, columns: Columns, temperature: Expr) -> None:
    """Judge one temperature at time 0, at the lowest and at the highest values of its inputs."""
    reached = system.depends(temperature)
    inputs = [name for name in system.inputs if name in reached and columns.find(name)]
    start = {name: c.start for name, c in system.constants.items() if c.start is not None}

    def value(cells: dict[str, float]) -> float | None:
        known = system.fixed | start | cells | {"t": 0.0}
        for _ in range(2):  # a state's start may use definitions, and the other way round
            for name, expr in (system.definitions | system.initial).items():
                found = fold(expr, known)
                if found is not None:
                    known[name] = found
        return fold(temperature, known)

    given = {name: columns.input(name) for name in inputs}
    filled = {name: x[~np.isnan(x)] for name, x in given.items() if not np.isnan(x).all()}
    lowest = {name: float(x.min()) for name, x in filled.items()}
    highest = {name: float(x.max()) for name, x in filled.items()}
    values = [v for v in (value(lowest), value(highest)) if v is not None]
    if not values:
        return
    text, data = to_text(temperature), columns.data
    units = {n: data.units.get(columns.find(n) or n, "").strip().casefold() for n in filled}
    for name, unit in units.items():
        shift = values[0] - lowest[name]
        if _NOT_KELVIN.fullmatch(unit) and shift == 0:
            raise DataError(
                f"arrhenius takes kelvin, but {data.source} gives {name!r} in "
                f"{data.units[columns.find(name) or name]}. Convert it in the model: for Celsius, "
                f"write '{name} + 273.15'."
            )
        converted = abs(shift - 273.15) < 0.2  # which takes in 273
        if converted and (unit in ("k", "kelvin") or (not unit and lowest[name] > 273)):
            raise DataError(
                f"The model adds 273.15 to {name!r}, but its values in {data.source} "
                f"{'are marked as' if unit else 'look like'} kelvin already. Remove the addition, "
                f"or head the column '{name} [°C]' if it is in Celsius."
            )
    if min(values) < MIN_KELVIN and not {"k", "kelvin"} & set(units.values()):
        marked = f" If it is in kelvin, head the column '{inputs[0]} [K]'." if inputs else ""
        shifted = text if isinstance(temperature, Name) else f"({text})"
        raise DataError(
            f"arrhenius takes kelvin, but '{text}' is as low as {min(values):g}, which looks like "
            f"Celsius. Write '{shifted} + 273.15'.{marked}"
        )
