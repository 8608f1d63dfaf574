"""Refuse a table that a model would take for something else than it is."""

from collections.abc import Collection, Mapping

import numpy as np

from hybridmodels.data import DataError, Dataset
from hybridmodels.data.dataset import flag, quoted
from hybridmodels.data.labels import check_not_split, is_run_name
from hybridmodels.data.table import SECONDS, is_end_name
from hybridmodels.equations import System
from hybridmodels.expressions import Num, fold
from hybridmodels.models.model import Model


def check_runs(
    data: Dataset, at_samples: Collection[str], solving: Collection[str], dosed: Collection[str]
) -> None:
    """Refuse runs that would be poured into one.

    The arguments are the columns that are read sample by sample, those on which the states depend,
    and those of doses.
    """
    harmless = {*at_samples, *dosed} - set(solving)
    suspects = [name for name in data.splits if name not in harmless]
    # One that only numbers the samples matters if these may have had conditions of their own.
    numbering = [name for name in suspects if is_run_name(name)]
    if numbering and not any(_differs_by_sample(data, name) for name in solving):
        suspects = [name for name in suspects if name not in numbering]
    check_not_split(data, suspects)
    experiment = data.experiment_of_rows()
    for name in dosed:
        rows = np.flatnonzero(np.nan_to_num(data.columns[name]))
        twice = (np.diff(experiment[rows]) == 0) & (np.diff(data.time[rows]) == 0)
        if not twice.any():
            continue
        first, second = rows[twice.argmax() :][:2].tolist()
        own = experiment[first]
        apart = [c for c, x in data.columns.items() if abs(x[first] - x[second]) > 0]
        apart += [c for c, labels in data.labels.items() if len(labels[own]) > 1]
        apart = [c for c in apart if c not in {*at_samples, *solving, *dosed}]
        apart = [c for c in apart if is_run_name(c) or not data.dosing]
        # Stacked runs have their samples between one dose and the next.
        later = data.lines[second : data.offsets[own + 1]]
        later = later[data.time[second : second + len(later)] > data.time[second]]
        is_stacked = (
            len(later) and ((later > data.lines[first]) & (later < data.lines[second])).any()
        )
        if apart:
            column = next((c for c in apart if c in data.splits or is_run_name(c)), apart[0])
            known = data.named_by or ("experiment",) * data.is_named
            flags = " ".join(flag("experiment", c) for c in (*known, column))
            cure = f"If {quoted(column)} tells runs apart, write {flags}."
        elif is_stacked and not data.dosing:
            cure = "If these are separate runs, name them in a column 'experiment'."
        else:
            continue
        raise DataError(
            f"{data.where(second)}: {quoted(name)} gives a second dose at time "
            f"{data.time[second]:g} in one experiment. {cure} If it is one run, add the doses up "
            "in one row."
        )


def _differs_by_sample(data: Dataset, column: str) -> bool:
    return bool(np.ptp(data.with_replicates(data.columns[column])) > 0)


def check_doses(
    data: Dataset, dosed: Collection[str], measured: Collection[str], unread: Collection[str]
) -> None:
    """Refuse doses that would not be given as the table means. `unread` are unused columns."""
    first = data.offsets[:-1]
    for name in dosed:
        cells = data.columns[name]
        early = (np.nan_to_num(cells) != 0) & (data.time < 0)
        if early.any():
            raise DataError(
                f"{data.where(int(early.argmax()))}: {quoted(name)} gives a dose before time 0, "
                "where the model has not started. Count from the first dose, with --origin."
            )
        # Rows for replicate columns leave gaps in what the source has in every row.
        filled = data.with_replicates(cells)
        low, high = np.minimum.reduceat(filled, first), np.maximum.reduceat(filled, first)
        has_gaps = np.isnan(np.minimum.reduceat(cells, first))
        lasts = data.time[data.offsets[1:] - 1] > data.time[first]
        if ((low == high) & (low != 0) & lasts & (has_gaps | (name in data.conditions))).any():
            raise DataError(
                f"{data.source}: {quoted(name)} has one value throughout an experiment, which "
                f"would be given at every sample. Say when it is given: 'add {name} to A at 0'."
            )
    if data.tables and dosed and measured:
        has_doses, has_samples = (
            np.logical_or.reduceat(~np.isnan([data.columns[c] for c in own]).all(axis=0), first)
            for own in (dosed, measured)
        )
        lone, undosed = has_doses & ~has_samples, has_samples & ~has_doses
        if lone.any() and undosed.any():
            raise DataError(
                f"{data.source}: {quoted(data.names[lone.argmax()])} has doses and no samples, and "
                f"{quoted(data.names[undosed.argmax()])} has samples and no doses. If they are one "
                "experiment, give them one name. Otherwise remove the rows of the first."
            )
    if data.dosing.get("AMT") in dosed:
        _check_dosing_units(data)
    for name in unread if data.dosing.get("AMT") in dosed else ():
        if name.upper() in ("DUR", "TINF") and np.nan_to_num(data.columns.get(name, 1)).any():
            raise DataError(
                f"{data.source}: {quoted(name)} gives the duration of infusions, which the model "
                f"does not read. End its 'add' line with 'over {name}'."
            )


def _check_dosing_units(data: Dataset) -> None:
    """Refuse an II or a RATE that is not in the unit of time. Beside dates, NONMEM's are hours."""
    ours = data.units.get("time", "")
    for name in (data.dosing[item] for item in ("II", "RATE") if item in data.dosing):
        stated = data.units.get(name, "").rpartition("/")[2].strip()
        unit = stated if stated in SECONDS else "h" * bool(data.origins)
        if SECONDS.get(unit) == SECONDS.get(ours) or not (unit and ours in SECONDS):
            continue
        if (data.columns[name] > 0).any():
            raise DataError(
                f"{data.source}: time is counted in {ours!r}, but {quoted(name)} goes by {unit!r}. "
                f"Give dates or times of day that unit, with {flag(f'time [{unit}]', 'TIME')}, or "
                f"else convert {quoted(name)} and state its unit in its header."
            )


def check_amount_as_input(data: Dataset) -> None:
    """Refuse a model that reads AMT as a plain input, if that would lose doses."""
    name = data.dosing["AMT"]
    counts = np.add.reduceat(np.nan_to_num(data.columns[name]) != 0, data.offsets[:-1], dtype=int)
    if counts.max() > 1 or data.has_dose_schedules():
        raise DataError(
            f"{data.source} has several doses or a regimen for one subject, but the model reads "
            f"{quoted(name)} as one number. Write 'add {name} to A' without 'at'. For a lag, let "
            "the dose pass through further states."
        )


def check_periods(data: Dataset, solving: Collection[str], unread: Collection[str]) -> None:
    """Refuse a log of periods, as of feeds, whose ends the model would not see."""
    last = data.time[data.offsets[1:] - 1][data.experiment_of_rows()]
    for end in filter(ends_a_period, unread):
        if end in data.columns:
            filled = ~np.isnan(data.columns[end])
            own = [c for c in solving if np.array_equal(~np.isnan(data.columns[c]), filled)]
            own = [c for c in own if (c in data.conditions) == (end in data.conditions)]
            is_after = end in data.conditions or not is_end_name(end)
            is_after = is_after or not (data.columns[end] < data.time).any()
            is_time = data.units.get(end, "s").lower() in SECONDS
            own = own if is_time and is_after and (data.columns[end] < last).any() else []
        else:  # dates, as a rule
            own = [
                c for c in solving if np.isnan(data.columns[c]).any() and "off" not in end.lower()
            ]
        if not own:
            continue
        cure = f"Give a row for each change of {own[0]}, with 0 at each end, and 'hold {own[0]}'."
        if end in data.columns and is_end_name(end):
            cure = f"Write 'if(t < {end}, {own[0]}, 0)' in its place, and 'hold {own[0]}, {end}'."
        if end in data.conditions:
            until = end if is_end_name(end) else f"START + {end}"
            cure = (
                f"Write 'if(t >= START, if(t < {until}, {own[0]}, 0), 0)' in its place, with the "
                "column of starts for START."
            )
        raise DataError(
            f"{data.source}: {quoted(end)} seems to end a period of {quoted(own[0])}, but the "
            f"model does not read it, and would let {quoted(own[0])} go on. {cure} If it means "
            f"something else, write {flag('unused', end)}."
        )


def ends_a_period(header: str) -> bool:
    return is_end_name(header) or header.lower() == "duration"


def check_conditions(model: Model, data: Dataset, measured: Mapping[str, str]) -> None:
    """Refuse a condition of the runs that has the name of one of the model's quantities."""
    first = data.offsets[:-1]
    spans = {
        name: (np.fmin.reduceat(data.columns[c], first), np.fmax.reduceat(data.columns[c], first))
        for name, c in measured.items()
        if c in data.columns
    }
    any_varies = any((high > low).any() for low, high in spans.values())
    for name, (low, high) in spans.items():
        column = measured[name]
        if column in data.conditions:
            why = "comes from a table of conditions"
        elif (
            name in model.noise
            or (high > low).any()
            or np.isnan(low).all()
            or column in data.below
            or column in data.above
        ):
            continue
        elif model.equations and _ignores(model.equations, name, low[~np.isnan(low)]):
            why = f"has one value in each run, and {name!r} never changes in the model"
        elif any_varies and np.nanmax(low) > np.nanmin(low) and _is_filled_down(data, column):
            why = "has one value all through each run"
        else:
            continue
        start = f"{name}_0"
        use = f"'{name}(0) = {start}' in the model" if name in model.states else "use that name"
        otherwise = f" If it was measured, state its noise, as in 'noise {name} = normal(0.1)'."
        raise DataError(
            f"{data.source}: the column {quoted(column)} would be fitted as measurements of "
            f"{name!r}, but it {why}. If it is a condition, read it with {flag(start, column)}, "
            f"and {'write ' * (name in model.states)}{use}."
            + otherwise
            * (column not in data.conditions)
        )


def _ignores(system: System, name: str, values: np.ndarray) -> bool:
    """Whether `name` is a state that stays at a start which cannot take these values."""
    if name not in system.states or any(dose.state == name for dose in system.doses):
        return False
    if fold(system.rates[name]) != 0 or name in {*system.diffusion, *system.not_by_rates}:
        return False
    start = system.initial.get(name, Num(0.0))
    reached = system.depends(start)
    fitted = [system.constants[x] for x in reached if x in system.constants]
    if reached & {*system.inputs} or any(each.varies for each in fitted):
        return False
    if fitted:
        return bool(np.ptp(values) > 0)
    known = dict(system.fixed)
    for other, expr in system.definitions.items():
        if other in reached and (value := fold(expr, known)) is not None:
            known[other] = value
    return not np.allclose(values, fold(start, known) or 0.0, rtol=1e-6, atol=0)


def _is_filled_down(data: Dataset, column: str) -> bool:
    """Whether each experiment has it at three times or more, as no instrument would repeat it."""
    filled = ~np.isnan(data.columns[column])
    is_new = np.append(True, np.diff(data.time) != 0)
    is_new[data.offsets[:-1]] = True
    counts = np.add.reduceat((filled & is_new).astype(int), data.offsets[:-1])
    return bool((counts[counts > 0] >= 3).all() and counts.any())
