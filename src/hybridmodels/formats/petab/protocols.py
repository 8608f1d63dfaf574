"""Conditions: experiments, the columns that tell them apart, and pre-equilibration."""

import math
from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

from hybridmodels.data import DataError
from hybridmodels.equations import Equilibration
from hybridmodels.expressions import Expr, Name, Num
from hybridmodels.expressions.builders import ONE, ZERO, add, call, mul
from hybridmodels.formats.extra import unsupported
from hybridmodels.formats.sbml.contents import SbmlContents
from hybridmodels.formats.sbml.operations import own_name

from .observables import Check, Measurement
from .tables import TableRow, Tables, as_number, is_identifier

_LABELS = ("conditionId", "conditionName")


class ExperimentProtocol(NamedTuple):
    """One experiment. Its steady state is measured at time 0, after equilibrating under itself."""

    before: str | None
    during: str
    steady: bool = False


def read_measurements(tables: Tables) -> tuple[dict[str, ExperimentProtocol], list[Measurement]]:
    """The experiments by their labels, and each measurement with its experiment and time.

    An experiment is a pair of a pre-equilibration condition and a simulation condition. A
    measurement at time inf becomes one at time 0, after equilibrating under its own condition.
    """
    found: list[tuple[TableRow, ExperimentProtocol, float]] = []
    for row in tables.measurements:
        columns = "preequilibrationConditionId", "simulationConditionId"
        before, during = row.cells.get(columns[0]), row.identifier(columns[1])
        for column, name in zip(columns, (before, during)):
            if name is not None and name not in tables.conditions:
                raise row.error(column, "The condition table has no such id. Add it there.")
        time = row.number("time")
        if time < 0:
            raise row.error("time", "The model starts at time 0. Count time from there.")
        if math.isinf(time) and before:
            what = "a measurement at time inf after pre-equilibration"
            raise unsupported(row.place, what, "Give a time by which it has settled.")
        protocol = (
            ExperimentProtocol(during, during, steady=True)
            if math.isinf(time)
            else ExperimentProtocol(before, during)
        )
        found.append((row, protocol, 0.0 if protocol.steady else time))
    # Experiments in a row that start from one steady state share the work of finding it.
    groups: dict[tuple[str | None, bool], dict[ExperimentProtocol, None]] = {}
    for _, protocol, _ in found:
        groups.setdefault((protocol.before, protocol.steady), {})[protocol] = None
    protocols = {protocol: i for i, protocol in enumerate(chain(*groups.values()))}
    measurements = [Measurement(row, protocols[protocol], time) for row, protocol, time in found]
    one_preequilibration = len({p.before for p in protocols if not p.steady}) == 1

    def label(p: ExperimentProtocol) -> str:
        """An experiment's name: its condition, with what preceded it only where that differs."""
        if p.steady:
            return f"{p.during} at steady state"
        return p.during if one_preequilibration or not p.before else f"{p.during} after {p.before}"

    return {label(protocol): protocol for protocol in protocols}, measurements


def targets(tables: Tables) -> dict[str, TableRow]:
    """What the conditions set, each with a row that does."""
    found = {key: row for row in tables.conditions.values() for key in row.cells}
    for key, row in found.items():
        if not is_identifier(key):
            raise DataError(f"{row.source}: the column {key!r} is no id of the model. Remove it.")
    return {key: row for key, row in found.items() if key not in _LABELS}


class Conditions:
    """Writes the conditions into `network`, in terms of `columns`."""

    def __init__(
        self,
        tables: Tables,
        protocols: Sequence[ExperimentProtocol],
        network: SbmlContents,
        check: Check,
    ) -> None:
        """Rewrite each value in `network` that the condition table sets, to vary by experiment.

        That fills `columns` with new inputs, `changes` with values during pre-equilibration, and
        `resets` with the states that are set after it. `check` refuses undefined names.
        """
        self.tables, self.protocols, self.network, self.check = tables, protocols, network, check
        self.columns: dict[str, list[float]] = {}
        """A value for each experiment."""
        self.changes: dict[str, Expr] = {}
        self.resets: dict[str, Expr] = {}
        if any(p.before not in (None, p.during) for p in protocols):
            # Even a species that nothing changes keeps what the first condition made of it.
            given = {own_name(key) for key in targets(tables)}
            network.kept |= {
                name
                for name in network.species.keys() - network.rules.keys()
                if name in given or not isinstance(network.values[name], Num)
            }
        states = set(network.states)
        for key, row in targets(tables).items():
            if own_name(key) in network.rules:
                raise row.error(
                    key, "But an assignment rule sets it. Remove the rule or the column."
                )
            if own_name(key) in states:
                self._state(key, row)
            else:
                self._constant(key, row)

    def equilibration(self) -> Equilibration | None:
        """The pre-equilibration, for those experiments that have one."""
        wanted = [ONE if protocol.before else ZERO for protocol in self.protocols]
        if ONE not in wanted:
            return None
        for event in self.network.events:
            cure = "Write it as a piecewise term in time."
            raise unsupported(event.place, "an event in a problem with steady states", cure)
        flag = self._by_experiment("equilibrated", wanted)
        return Equilibration(
            None if flag == ONE else call(">", flag, ZERO), self.changes, self.resets
        )

    def _cell(self, condition: str, key: str) -> Expr | None:
        """What a condition sets `key` to, or None if it leaves it alone."""
        row = self.tables.conditions[condition]
        if key not in row.cells:
            return None
        value = as_number(row.cells[key])
        if value is not None and math.isfinite(value):
            return Num(value)
        return self.check(Name(own_name(row.identifier(key))), row.place)

    def _first(self, key: str, row: TableRow) -> list[Expr]:
        """The value of `key` in each experiment's first condition (pre-equilibration, if any)."""
        return [
            self._or_default(self._cell(p.before or p.during, key), key, row)
            for p in self.protocols
        ]

    def _or_default(self, value: Expr | None, key: str, row: TableRow) -> Expr:
        """`value`, or if that is None the SBML model's own for `key`. `row` is for the error."""
        value = value or self.network.values[own_name(key)]
        if value is None:
            raise DataError(f"{row.source}: {key!r} has no value in the model. Fill its column.")
        return value

    def _state(self, key: str, row: TableRow) -> None:
        """Set the start of a state by experiment, and its reset after pre-equilibration."""
        name = own_name(key)
        self.network.values[name] = self._by_experiment(f"{name}_0", self._first(key, row))
        cells = [
            self._cell(p.during, key) if p.before and not p.steady else None for p in self.protocols
        ]
        if any(cells):
            self.resets[name] = self._by_experiment(
                f"{name}_reset", [x or Name(name) for x in cells]
            )

    def _constant(self, key: str, row: TableRow) -> None:
        """Set a constant by experiment, and its value during pre-equilibration if that differs."""
        name, network, first = own_name(key), self.network, self._first(key, row)
        values = [self._or_default(self._cell(p.during, key), key, row) for p in self.protocols]
        if first != values:
            self.changes[name] = self._by_experiment(f"{name}_before", first)
        if len(set(values)) > 1 and all(isinstance(value, Num) for value in values):
            self.columns[name] = [value.value for value in values if isinstance(value, Num)]
        else:
            network.values[name] = self._by_experiment(name, values)

    def _by_experiment(self, stem: str, values: Sequence[Expr]) -> Expr:
        """One expression that equals `values[i]` in experiment i, by way of new data columns.

        It is a column of the plain numbers, plus each formula times a 0/1 column that says where it
        applies. The names of the columns start with `stem`.
        """
        if len(set(values)) == 1:
            return values[0]

        def column(name: str, cells: list[float]) -> Expr:
            name = self.network.fresh(name)
            self.columns[name] = cells
            return Name(name)

        numbers = [value.value if isinstance(value, Num) else 0.0 for value in values]
        formulas = [value for value in dict.fromkeys(values) if not isinstance(value, Num)]
        terms = [column(f"{stem}_number" if formulas else stem, numbers)] if any(numbers) else []
        for formula in formulas:
            label = formula.name if isinstance(formula, Name) else "default"
            chosen = column(f"{stem}_is_{label}", [float(value == formula) for value in values])
            terms.append(mul(chosen, formula))
        return add(*terms)
