"""Experiments: which conditions each applies and when, and the times of its measurements."""

import math
from itertools import chain
from typing import NamedTuple

from .tables import TableRow, Tables

_LONG = 1e6  # times the longest experiment: a run that stands for one to time inf


class Period(NamedTuple):
    time: float
    conditions: tuple[str, ...]


class ExperimentProtocol(NamedTuple):
    """One experiment. Our time counts from the start of its first period."""

    label: str
    before: tuple[str, ...] | None
    """The conditions of its pre-equilibration, if it has one."""
    periods: tuple[Period, ...]
    steady: bool = False
    """Whether it is measured at time 0, right after that, in place of time inf."""

    @property
    def start(self) -> float:
        return self.periods[0].time


class Measurement(NamedTuple):
    row: TableRow
    experiment: int
    time: float
    is_late: bool = False
    """Whether its time stands for inf."""


def read_measurements(
    tables: Tables, is_timed: bool
) -> tuple[list[ExperimentProtocol], list[Measurement]]:
    """The experiments, and each measurement with its experiment and its time since the start.

    Those at time inf get experiments of their own. `is_timed` says whether events or observables
    read the time, so that a steady state is not the same as a pre-equilibration.
    """
    rows = tables.measurements
    stated = _in_format_1(tables) if tables.version == 1 else _in_format_2(tables)
    times = [row.number("time") - protocol.start for row, protocol in zip(rows, stated)]
    lengths = [*filter(math.isfinite, times), *(p.periods[-1].time - p.start for p in stated)]
    late = _LONG * (max(lengths) or 1.0)
    found = []
    for row, protocol, time in zip(rows, stated, times):
        if time < 0:
            cure = f"Its experiment starts at time {protocol.start:g}. Measure from then on."
            raise row.error("time", cure)
        if math.isinf(time):
            protocol = _to_steady_state(protocol, is_timed)
        found.append(protocol)
    # Experiments in a row that start from one steady state share the work of finding it.
    groups: dict[tuple[tuple[str, ...] | None, bool], dict[ExperimentProtocol, None]] = {}
    for protocol in found:
        groups.setdefault((protocol.before, protocol.steady), {})[protocol] = None
    places = {protocol: i for i, protocol in enumerate(chain(*groups.values()))}
    measurements = []
    for row, protocol, time in zip(rows, found, times):
        is_late = math.isinf(time) and not protocol.steady
        time = late if is_late else 0.0 if protocol.steady else time
        measurements.append(Measurement(row, places[protocol], time, is_late))
    return list(places), measurements


def _to_steady_state(protocol: ExperimentProtocol, is_timed: bool) -> ExperimentProtocol:
    """Under one set of conditions that is a pre-equilibration. Otherwise it is a long run."""
    protocol = protocol._replace(label=f"{protocol.label} at steady state")
    (start, conditions), *later = protocol.periods
    if is_timed or later or start != 0 or (protocol.before is not None and conditions):
        return protocol
    return protocol._replace(before=protocol.before or conditions, steady=True)


def _condition(tables: Tables, row: TableRow, column: str) -> tuple[str, ...]:
    """The condition that a cell names, if it is filled."""
    if column in row.cells and row.cells[column] not in tables.conditions:
        raise row.error(column, "The condition table has no such id. Add it there.")
    return (row.cells[column],) if column in row.cells else ()


def _in_format_1(tables: Tables) -> list[ExperimentProtocol]:
    """For each measurement. An experiment is a condition, with the one before it."""
    pairs = []
    for row in tables.measurements:
        row.identifier("simulationConditionId")
        columns = "preequilibrationConditionId", "simulationConditionId"
        pairs.append([_condition(tables, row, column) for column in columns])
    is_plain = len({before for before, _ in pairs}) == 1  # then the label need not say it
    return [
        ExperimentProtocol(
            " after ".join(during if is_plain else during + before),
            before or None,
            (Period(0.0, during),),
        )
        for before, during in pairs
    ]


def _in_format_2(tables: Tables) -> list[ExperimentProtocol]:
    """For each measurement. One that names no experiment is of the model as it is."""
    schedules: dict[str, dict[float, tuple[str, ...]]] = {"no experiment": {0.0: ()}}
    for row in tables.experiments:
        own, time = schedules.setdefault(row.identifier("experimentId"), {}), row.number("time")
        own[time] = own.get(time, ()) + _condition(tables, row, "conditionId")
    labels, earliest = [], {}
    for row in tables.measurements:
        labels.append(label := row.cells.get("experimentId", "no experiment"))
        if label not in schedules:
            raise row.error("experimentId", "The experiment table has no such id. Add it there.")
        earliest[label] = min(earliest.get(label, math.inf), row.number("time"))
    protocols = {}
    for label, first in earliest.items():
        schedule = schedules[label]
        before = schedule.pop(-math.inf, None)
        if not schedule:
            schedule[min(first, 0.0)] = ()
        elif before is not None and first < min(schedule):  # the steady state lasts until then
            schedule[first] = ()
        periods = tuple(Period(*each) for each in sorted(schedule.items()))
        protocols[label] = ExperimentProtocol(label, before, periods)
    return [protocols[label] for label in labels]
