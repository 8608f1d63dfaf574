"""How the tables were understood: experiments, their origins, measurements and inputs."""

from collections.abc import Iterator, Sequence

import numpy as np

from hybridmodels.data import Dataset
from hybridmodels.data.dataset import counted, listing
from hybridmodels.inference.problem import Problem
from hybridmodels.simulation.inputs import Input, read_input

from .sections import Section, number


def between(values: Sequence[float] | np.ndarray, digits: int = 6) -> str:
    """`1 to 3`, or one number if all are alike."""
    return " to ".join(dict.fromkeys(number(x, digits) for x in (min(values), max(values))))


def about_experiments(data: Dataset, is_timed: bool) -> str:
    """How many there are and what names them; the unit and origin of time."""
    named = f", named by {listing(data.named_by)}" if data.named_by else ""
    unit = data.units.get("time")
    time = f"Time is in {unit}" if unit else "Time has no stated unit"
    sentence = f"{counted(len(data), 'experiment')}{named}."
    return f"{sentence} {time}; origin: {data.time_origin}." if is_timed else sentence


def about_origins(tables: Sequence[Dataset], most: int) -> list[str]:
    """A sentence on each experiment's time 0, unless that is one stated moment or as given."""
    origins = [(name, x) for data in tables for name, x in zip(data.names, data.origins)]
    distinct = {x for _, x in origins}
    if distinct <= {tables[0].time_origin}:
        return []
    if len(distinct) == 1:
        return [f"Time 0 is {origins[0][1]}."]
    more = f"; and so on for {len(origins) - most:,} more" if len(origins) > most else ""
    return [f"Time 0 is {'; '.join(f'{x} in {name}' for name, x in origins[:most])}{more}."]


def experiments(data: Dataset, conditions: dict[str, np.ndarray], most: int) -> Section:
    """A row for each experiment, with its value of each of the `conditions`."""
    rows = [
        [
            name,
            f"{end - first:,}",
            between(data.time[[first, end - 1]].round(6)) if data.time.any() else "",
            data.origins[i] if data.origins else "",
            *(number(values[i]) for values in conditions.values()),
        ]
        for i, (name, first, end) in enumerate(
            zip(data.names[:most], data.offsets, data.offsets[1:])
        )
    ]
    notes = [about_experiments(data, bool(data.time.any()))]
    if len(data) > most:
        notes.append(f"The first {most:,} are listed.")
    return Section(
        "Experiments", ("experiment", "rows", "times", "time 0", *conditions), rows, notes
    )


def measurements(data: Dataset, measured: dict[str, str], title: str) -> Section:
    """A row for each quantity in `measured`, which gives its column."""
    rows = []
    for name, column in measured.items():
        values = data.columns[column]
        filled = ~np.isnan(values)
        limited = (masks.get(column) for masks in (data.below, data.above))
        rows.append(
            [
                name,
                column * (column != name),
                data.units.get(column, ""),
                f"{filled.sum():,}",
                f"{np.logical_or.reduceat(filled, data.offsets[:-1]).sum():,}",
                between([np.nanmin(values), np.nanmax(values)]) if filled.any() else "",
                *("" if mask is None else f"{mask.sum():,}" for mask in limited),
            ]
        )
    header = (
        "name",
        "column",
        "unit",
        "values",
        "experiments",
        "range",
        "below limit",
        "above limit",
    )
    return Section(title, header, rows)


def inputs(problems: Sequence[Problem], most: int) -> Section:
    """How each input was read. One that drives the states has a row for each experiment."""
    first, rows, notes, constant = problems[0], [], [], []
    dosed = {dose.column for dose in first.model.doses}
    for name in (name for name in first.inputs(of_noise=False) if name not in dosed):
        own = [read_input(problem.columns, name) for problem in problems]
        values = np.concatenate([each.cells[each.rows] for each in own])
        span = between([values.min(), values.max()])
        unit = first.data.units.get(first.columns.find(name) or "")
        what = f"{name} [{unit}]" if unit else name
        if all(name in problem.constant_inputs for problem in problems):
            constant.append(f"{what} is {span}")
            continue
        how = "held" if own[0].held else "interpolated"
        if name not in first.columns.dependencies.solving:
            gaps = any(np.isnan(x.cells[p.observations.row]).any() for x, p in zip(own, problems))
            notes.append(f"{what} is read at each sample{f', or else {how}' * gaps}: {span}.")
            continue
        courses = [course for both in zip(own, problems) for course in _courses(*both)]
        if len(courses) <= most:
            rows += [
                [
                    run,
                    what,
                    how,
                    f"{len(x):,}",
                    between([x.min(), x.max()]),
                    number(total, 4),
                    number(end),
                ]
                for run, x, total, end in courses
            ]
        else:
            totals = between([total for _, _, total, _ in courses], 4)
            notes.append(f"{what} is {how}: {span}. Up to the last sample it adds up to {totals}.")
        if not own[0].held:
            notes.append(
                f"{name} follows straight lines between its values, and keeps the first and last "
                f"beyond them. If it changes in steps, write 'hold {name}'."
            )
    if constant:
        more = f"; and {len(constant) - most:,} more" if len(constant) > most else ""
        notes.append(f"Constant within each experiment: {'; '.join(constant[:most])}{more}.")
    header = ("experiment", "input", "read as", "values", "range", "adds up to", "by time")
    return Section("Inputs", header, rows, notes)


def _courses(each: Input, problem: Problem) -> Iterator[tuple[str, np.ndarray, float, float]]:
    """Each experiment's name, values, integral from 0 to its last sample, and that time."""
    data, observations = problem.data, problem.observations
    ends = np.zeros(len(data))
    np.maximum.at(ends, observations.experiment, data.time[observations.row])
    for i in np.unique(observations.experiment).tolist():
        (times, values), end = each.course(i), float(ends[i])
        edges = np.unique(np.clip(np.append(times, [0, end]), 0, end))
        middles = each.at(i, (edges[1:] + edges[:-1]) / 2)  # exact for steps and straight lines
        yield data.names[i], values, float(middles @ np.diff(edges)), end
