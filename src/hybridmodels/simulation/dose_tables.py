"""What a table says of each dose statement, as the arrays of a batch.

In NONMEM's layout a dose row can say more than its amount: `CMT` where it goes, `RATE` how fast,
`ADDL` and `II` how often again, and `SS` that it has been given for ever.
"""

from collections.abc import Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from hybridmodels.data import DataError, Dataset
from hybridmodels.data.dataset import flag
from hybridmodels.equations import Dose
from hybridmodels.equations.declarations import MOST_REPEATS
from hybridmodels.expressions import Expr, fold, names

from .columns import Columns
from .inputs import dose_rows, read_input

SAME_TIME = 1e-11
"""Relative. 3 * 0.7 is not quite 2.1, and would come before a sample at that time."""

_MOST_DOSES = 5_000_000

AS_THE_MODEL_SAYS = -1.0
"""In place of a rate: the dose takes as long as its statement's `over`."""


class DoseRows(NamedTuple):
    """The doses of one statement from a column. What the table does not use is None."""

    experiment: Any
    time: Any
    cell: Any
    rate: Any = None
    """Of an infusion; 0 for a bolus."""
    period: Any = None
    """For the doses that lead up to a steady state, their interval; 0 for others."""


class DoseArrays(NamedTuple):
    """Of one statement in a `Batch`. Padding lies at an infinite time."""

    rows: DoseRows | None
    """`(experiments, doses)`, and without `experiment`."""
    repeats: Any = None
    """0, 1, 2, ..., as many as any experiment could need of `every`."""


def read_doses(columns: Columns, dose: Dose) -> DoseRows:
    """Those of a statement with a column, with the further columns of NONMEM's layout applied."""
    assert dose.column is not None
    data = columns.data
    rows, cells = dose_rows(columns, dose.column)
    if columns.find(dose.column) != data.dosing.get("AMT", False):
        return DoseRows(data.experiment_of_rows()[rows], data.time[rows], cells)
    own = _goes_to(columns, dose, rows)
    rows, cells = rows[own], cells[own]
    rate, more, interval, steady = (_cells(columns, n, rows) for n in ("RATE", "ADDL", "II", "SS"))
    _check(columns, dose, rows, rate, more, interval, steady)
    time = data.time[rows]
    # A steady state is one that the doses from one interval before time 0 have kept up.
    before = np.where(steady, np.floor(time / np.where(steady, interval, 1)) + 1, 0).astype(int)
    counts = before + 1 + more.astype(int)
    if counts.sum() > _MOST_DOSES:
        raise DataError(f"{data.source}: ADDL and SS ask for over {_MOST_DOSES:,} doses in all.")
    source = np.arange(len(rows)).repeat(counts)
    number = np.arange(len(source)) - (np.cumsum(counts) - counts + before)[source]
    rate = np.where(rate < 0, AS_THE_MODEL_SAYS, rate)
    return DoseRows(
        data.experiment_of_rows()[rows][source],
        _on_rows(data.time, time[source] + number * interval[source]),
        cells[source],
        rate[source] if rate.any() or (dose.duration and "RATE" in data.dosing) else None,
        (interval * steady)[source] * (number <= 0) if steady.any() else None,
    )


def _on_rows(known: np.ndarray, times: np.ndarray) -> np.ndarray:
    """With each time that is 0 or a row's but for rounding made exactly that."""
    known = np.unique(np.append(known, 0.0))
    slack = SAME_TIME * np.abs(known).max()
    next_one = known[np.minimum(np.searchsorted(known, times - slack), len(known) - 1)]
    return np.where(np.abs(next_one - times) <= slack, next_one, times)


def has_regimens(data: Dataset, doses: Sequence[Dose]) -> bool:
    """Whether a table in NONMEM's layout gives these statements more than single boluses."""
    if not doses or data.has_dose_schedules():
        return bool(doses)
    if not data.dosing.keys() >= {"AMT", "CMT"}:
        return False
    is_dose = ~np.isnan(data.columns[data.dosing["AMT"]])
    numbers = np.unique(np.nan_to_num(data.columns[data.dosing["CMT"]][is_dose]))
    targets = {dose.state for dose in doses if dose.column}
    return len(numbers) > 1 or bool(numbers.any() and len(targets) > 1)


def _cells(columns: Columns, name: str, rows: np.ndarray) -> np.ndarray:
    """One of NONMEM's columns at these rows, with 0 where it is empty or absent."""
    column = columns.data.dosing.get(name)
    return np.zeros(len(rows)) if column is None else np.nan_to_num(columns.input(column)[rows])


def _goes_to(columns: Columns, dose: Dose, rows: np.ndarray) -> np.ndarray:
    """Which dose rows are this statement's, by `CMT`: the name or the number of a state."""
    data, model, numbers = columns.data, columns.model, _cells(columns, "CMT", rows).astype(int)
    stated = {other.state.casefold() for other in model.doses if other.column == dose.column}
    is_plain = len(stated) == len(np.unique(numbers)) == 1 and not data.compartments
    if is_plain:
        _check_lone_compartment(columns, dose, int(rows[0]), numbers[0])
    if is_plain or not numbers.any():
        return np.ones(len(rows), bool)  # the model's statements say where all go
    listed = [name.casefold() for name in data.compartments or model.states]
    targets = np.array([*listed, ""])[np.minimum(np.maximum(numbers, 1), len(listed) + 1) - 1]
    if (is_lost := ~np.isin(targets, [*stated])).any():
        i = int(is_lost.argmax())
        cell = data.compartments[numbers[i] - 1] if data.compartments else numbers[i]
        order = ", ".join(f"{n} is {state}" for n, state in enumerate(model.states, 1))
        raise DataError(
            f"{data.where(rows[i])}: this dose goes to the compartment {cell}, for which the model "
            f"has no line 'add {dose.column} to ...'. CMT is the name of a state, or its number: "
            f"{order}. Add that line, or change the column."
        )
    return targets == dose.state.casefold()


def _check_lone_compartment(columns: Columns, dose: Dose, row: int, number: int) -> None:
    """Refuse doses that all bypass compartment 1, as by vein, if the model sends them elsewhere."""
    data, states = columns.data, columns.model.states
    if 1 < number <= len(states) and states[number - 1] != dose.state:
        raise DataError(
            f"{data.where(row)}: the doses go to compartment {number}, which in the model is "
            f"{states[number - 1]!r}, but its 'add' line gives them to {dose.state!r}. Change that "
            f"line, or if it is right, write {flag('unused', data.dosing['CMT'])}."
        )


def _check(
    columns: Columns,
    dose: Dose,
    rows: np.ndarray,
    rate: np.ndarray,
    more: np.ndarray,
    interval: np.ndarray,
    steady: np.ndarray,
) -> None:
    data, all_doses = columns.data, dose_rows(columns, str(dose.column))[0]
    experiment, system = data.experiment_of_rows(), columns.model.equations
    is_first = np.isin(rows, all_doses[np.unique(experiment[all_doses], return_index=True)[1]])
    problems = {
        "RATE is negative, but not -1 or -2": (rate < 0) & ~np.isin(rate, (-1, -2)),
        f"RATE asks the model how long the dose takes. Write 'add {dose.column} to {dose.state} "
        "over D', and fit or define D": (rate < 0) & (dose.duration is None),
        f"ADDL is over the limit of {MOST_REPEATS:,}": more > MOST_REPEATS,
        "the table repeats this dose, and so does 'every' in the model. Keep one of the two": (
            ((more > 0) | (steady > 0)) & (dose.period is not None)
        ),
        "SS is supported on a subject's first dose only. Give each occasion an ID of its own": (
            (steady > 0) & ~is_first
        ),
        "the model starts from another steady state. Keep one of SS and 'equilibrate'": (
            (steady > 0) & bool(system and system.equilibration)
        ),
        "SS would also hold in the subject's rows of over one interval earlier. Remove those": (
            (steady > 0) & (data.time[data.offsets[experiment[rows]]] < data.time[rows] - interval)
        ),
        f"this steady state is over {MOST_REPEATS:,} intervals after time 0. Count time from it": (
            (steady > 0) & (data.time[rows] > MOST_REPEATS * interval)
        ),
    }
    for problem, is_wrong in problems.items():
        if is_wrong.any():
            raise DataError(f"{data.where(rows[is_wrong.argmax()])}: {problem}.")


def most_repeats(columns: Columns, dose: Dose, ends: np.ndarray) -> np.ndarray:
    """For each experiment, how many doses `every` could give up to its last sample, at `ends`."""
    assert dose.period is not None
    period = _least(columns, dose.period)
    if not (period > 0).all():
        raise ValueError(
            f"The interval of the doses to {dose.state} can be {period.min():g}. It must be above "
            "0: check its column, or if it is fitted, give it a range such as [6, 48]."
        )
    if dose.until is not None and has_last_dose(columns, dose):
        ends = np.minimum(ends, _least(columns, dose.until))
    count = np.floor(np.maximum(ends, 0) / period + 1e-6) + 1 + 2 * dose.steady
    if count.max() > MOST_REPEATS:
        raise ValueError(
            f"The doses to {dose.state} would be repeated {count.max():.3g} times, over the limit "
            f"of {MOST_REPEATS:,}. Check the units of time, or write them as a constant inflow."
        )
    return count.astype(int)


def has_last_dose(columns: Columns, dose: Dose) -> bool:
    """Whether it is known beforehand when the doses of this statement end."""
    if dose.period is None:
        return True
    return dose.until is not None and not dose.steady and not _fitted(columns, dose.until)


def _fitted(columns: Columns, expr: Expr) -> set[str]:
    system = columns.model.equations
    read = system.depends(expr) if system else set(names(expr))
    return set(read).intersection(system.constants if system else columns.model.constant_names)


def _least(columns: Columns, expr: Expr) -> np.ndarray:
    """The least of a time in each experiment, over the ends of its inputs and fitted constants."""
    data, system, known = columns.data, columns.model.equations, {}
    for name in _fitted(columns, expr):
        constant = columns.model.constant(name)
        known[name] = [
            np.full(len(data), x, float) for x in getattr(constant, "bounds", [constant])
        ]
    for name in filter(
        columns.dependencies.is_input, columns.dependencies.measuring(expr) - {*known}
    ):
        each = read_input(columns, name)
        ends = np.minimum, np.maximum
        known[name] = [end.reduceat(each.cells[each.rows], each.offsets[:-1]) for end in ends]
    read = system.depends(expr) if system else ()
    definitions = {n: e for n, e in system.definitions.items() if n in read} if system else {}
    corners = [np.transpose(x).reshape(len(data), -1) for x in product(*known.values())]
    distinct, which = np.unique(np.vstack(corners), axis=0, return_inverse=True)
    found = []
    for row in distinct:
        values: dict[str, Any] = dict(zip(known, row))
        for name, definition in definitions.items():
            values[name] = fold(definition, values)
        found.append(fold(expr, values))
    return np.fmin.reduce(np.array(found, float)[which].reshape(len(corners), -1))
