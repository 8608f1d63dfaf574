"""A recipe as a table of its whole run, which `simulate` reads."""

from collections.abc import Collection

import numpy as np

from hybridmodels.data.labels import read_labels
from hybridmodels.equations.declarations import EXPERIMENT
from hybridmodels.expressions import Name
from hybridmodels.simulation.runs import inputs_read
from hybridmodels.simulation.trajectories import shown

from .recipes import UNTIL, RecipeProblem

_TIMES = 100  # even intervals, for curves
_SUDDEN = 1e-9  # of the run: how long a step takes where the model does not `hold` its input


def as_table(
    recipes: RecipeProblem, amounts: np.ndarray, unwritable: Collection[str]
) -> tuple[dict[str, np.ndarray], dict[str, float]]:
    """Its columns; and what was varied that is `unwritable`, as a constant or a start is."""
    columns, named, end = recipes.columns, recipes.named(amounts), recipes.end_of(amounts)
    model, data = columns.model, columns.data
    like = slice(data.offsets[1])
    dosed = [dose.column for dose in model.doses if dose.column]
    inputs = dict.fromkeys([*inputs_read(columns, list(map(Name, shown(columns)))), *dosed])
    inputs = [name for name in inputs if name not in unwritable and columns.find(name)]
    courses: dict[str, tuple[np.ndarray, np.ndarray]] = {}
    for name in inputs:
        column, steps = columns.find(name) or name, named.get(name, np.zeros(0))
        if len(steps) > 1:
            times = end * np.arange(len(steps)) / len(steps)
            if name not in (*model.hold, *dosed):  # else it would be interpolated
                times = np.append(times, np.append(times[1:] - _SUDDEN * end, end))
                steps = np.tile(steps, 2)
            courses[name] = times, steps
            continue
        others = [*data.dosing.values()] if column == data.dosing.get("AMT") else [column]
        rows = np.flatnonzero(~np.isnan(data.columns[column][like]))
        for other in others:
            cells = data.columns[other][rows]
            cells = np.full(len(rows), steps[0]) if len(steps) and other == column else cells
            is_level = name not in dosed and np.ptp(cells) == 0
            is_level = is_level and (name in named or name not in model.hold)
            courses[other if len(others) > 1 else name] = (
                (np.zeros(1), cells[:1]) if is_level else (data.time[rows], cells)
            )
    grid = np.zeros(1) if model.timeless else np.linspace(0, end, _TIMES + 1)
    knots = np.concatenate([np.zeros(0), *(times for times, _ in courses.values())])
    is_apart = np.abs(grid[:, None] - knots).min(axis=1, initial=np.inf) > 10 * _SUDDEN * end
    time = np.union1d(grid[is_apart], knots[knots <= end])
    table = {"time": time}
    for name, (times, cells) in courses.items():
        order = np.argsort(times, kind="stable")
        times, cells = times[order], cells[order]
        if name in dosed or name in data.dosing.values():
            table[name], is_due = np.full(len(time), np.nan), times <= end
            table[name][np.searchsorted(time, times[is_due])] = cells[is_due]
        elif name in model.hold:
            table[name] = np.append(0.0, cells)[np.searchsorted(times, time, "right")]
        else:
            table[name] = np.interp(time, times, cells)
    for entry in recipes.run.values.local:
        for per in {entry.per, *(effect.per for effect in entry.random)} - {None, EXPERIMENT}:
            table[str(per)] = np.full(
                len(time), read_labels(data, str(per), required=False)[0], object
            )
    is_own = any(entry.per_experiment for entry in recipes.run.values.local)
    if is_own or data.dosing:
        name = data.names[0] if is_own else "recipe"
        table = {"ID" if data.dosing else EXPERIMENT: np.full(len(time), name, object)} | table
    unwritten = {n: float(x[0]) for n, x in named.items() if n not in table and n != UNTIL}
    return table, unwritten
