"""Refuse temperatures that are not in kelvin: Celsius fits just as well, with a wrong energy."""

import re
from typing import Any

import numpy as np

from hybridmodels.data import DataError
from hybridmodels.equations import MIN_KELVIN, System
from hybridmodels.expressions import Call, Expr, Name, fold, to_text, walk

from .columns import Columns

_NOT_KELVIN = re.compile(r"(°|º|o|deg\.?|degrees?)?[ _]?(c|f|celsius|centigrade|fahrenheit)|℃|℉")


def check_temperatures(system: System, columns: Columns) -> None:
    calls = {
        node
        for expr in system.expressions()
        for node in walk(expr)
        if isinstance(node, Call) and node.op == "arrhenius"
    }
    for temperature in {arg for call in calls for arg in call.args[2:]}:
        _check(system, columns, temperature)


def _check(system: System, columns: Columns, temperature: Expr) -> None:
    reached = system.depends(temperature)
    inputs = [name for name in system.inputs if name in reached and columns.find(name)]
    start = {name: c.start for name, c in system.constants.items() if c.start is not None}

    def value(cells: dict[str, Any]) -> float | None:
        known = system.fixed | start | cells | {"t": 0.0}
        for _ in range(2):  # a state's start may use definitions, and the other way round
            for name, expr in (system.definitions | system.initial).items():
                if (found := fold(expr, known)) is not None:
                    known[name] = found
        return fold(temperature, known)

    filled = {n: x[~np.isnan(x)] for n in inputs if not np.isnan(x := columns.input(n)).all()}
    ends = [{n: float(pick(x)) for n, x in filled.items()} for pick in (np.min, np.max)]
    values = [v for cells in ends if (v := value(cells)) is not None]
    if not values:
        return
    text, data = to_text(temperature), columns.data
    units = {n: data.units.get(columns.find(n) or n, "").strip().casefold() for n in filled}
    for name, unit in units.items():
        shift = values[0] - ends[0][name]
        if _NOT_KELVIN.fullmatch(unit) and shift == 0:
            raise DataError(
                f"arrhenius takes kelvin, but {data.source} gives {name!r} in "
                f"{data.units[columns.find(name) or name]}. Convert it in the model: for Celsius, "
                f"write '{name} + 273.15'."
            )
        converted = abs(shift - 273.15) < 0.2
        if converted and (unit in ("k", "kelvin") or (not unit and ends[0][name] > 273)):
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
