"""Conditions: starts, pre-equilibration and later changes, by way of columns of the table."""

from collections.abc import Callable, Collection, Sequence

from hybridmodels.data import DataError
from hybridmodels.equations import Equilibration
from hybridmodels.expressions import (
    COMPARISONS,
    Call,
    Expr,
    Name,
    Num,
    is_call,
    names,
    reduce_tree,
)
from hybridmodels.expressions.builders import ONE, ZERO, add, call, mul
from hybridmodels.formats.sbml.network import SbmlContents, SbmlEvent
from hybridmodels.formats.sbml.operations import TIME, choose, holds, is_number, is_set, own_name

from .infix import read_formula
from .protocols import ExperimentProtocol
from .tables import Tables, as_number, is_identifier

Changes = dict[str, Expr]
_NEVER = Num(-1)  # the time of a period that an experiment lacks


class Conditions:
    """Writes the conditions into `network`, in terms of `columns`."""

    def __init__(
        self,
        tables: Tables,
        protocols: Sequence[ExperimentProtocol],
        network: SbmlContents,
        estimated: Collection[str],
        check: Callable[[Expr, str], Expr],
    ) -> None:
        """Rewrite each value in `network` that the condition table sets, to vary by experiment.

        That fills `columns` with new inputs, `changes` with values during pre-equilibration, and
        `resets` with the states that are set after it. `check` refuses undefined names.
        """
        self.tables, self.protocols, self.network, self.check = tables, protocols, network, check
        self.estimated = estimated
        self.columns: dict[str, list[float]] = {}
        """A value for each experiment."""
        self.changes: Changes = {}
        self.resets: Changes = {}
        self.start = self._start()
        self.first, self.after, later = [], [], []
        """For each experiment, what is set at first, and what after its pre-equilibration."""
        for p in protocols:
            during = self._changes(p.periods[0].conditions)
            self.first.append(during if p.before is None else self._changes(p.before))
            self.after.append({} if p.before is None or p.steady else during)
            later.append([(t - p.start, self._changes(own)) for t, own in p.periods[1:] if own])
        network.kept.update(*(changes for own in later for _, changes in own))
        self._keep_in_format_1() if tables.version == 1 else self._keep_in_format_2()
        states = set(network.states)
        for name in map(own_name, tables.targets):
            self._state(name) if name in states else self._constant(name)
        self._periods(later)

    def equilibration(self) -> Equilibration | None:
        """The pre-equilibration, for those experiments that have one."""
        wanted = [ZERO if protocol.before is None else ONE for protocol in self.protocols]
        if ONE not in wanted:
            return None
        flag = self._by_experiment("equilibrated", wanted)
        return Equilibration(
            None if flag == ONE else call(">", flag, ZERO), self.changes, self.resets
        )

    def in_own_time(self, expr: Expr) -> Expr:
        """`expr`, with PEtab's time written in ours, which counts from the `start`."""

        def visit(node: Expr, args: list[Expr]) -> Expr:
            if is_call(node, *COMPARISONS) and TIME in node.args:  # t stays alone on its side
                sides = (
                    a if a == TIME else call("-", b, self.start) for a, b in zip(node.args, args)
                )
                return Call(node.op, tuple(sides))
            if isinstance(node, Call):
                return Call(node.op, tuple(args))
            return add(TIME, self.start) if node == TIME else node

        return expr if self.start == ZERO else reduce_tree(expr, visit)

    def _start(self) -> Expr:
        """The time at which an experiment starts. A pre-equilibration starts at 0."""
        starts = [Num(protocol.start) for protocol in self.protocols]
        if set(starts) == {ZERO}:
            return ZERO
        self.start = Name(name := self.network.fresh("start_time"))
        self.network.rewrite(self.in_own_time)
        self._set(
            name, [x if p.before is None else ZERO for p, x in zip(self.protocols, starts)], starts
        )
        return self.start

    def _changes(self, conditions: Sequence[str]) -> Changes:
        """What these conditions set when they are applied together."""
        found = {}
        for condition in conditions:
            for key, row in self.tables.conditions[condition].items():
                column = key if self.tables.version == 1 else "targetValue"
                if own_name(key) in found:
                    raise row.error(column, f"But {key!r} is set twice at one time. Keep one.")
                text = row.cells[column]
                if (number := as_number(text)) is not None:
                    value = Num(number)
                elif self.tables.version == 2 or is_identifier(text):
                    value = self.check(read_formula(text, row.place), row.place)
                else:
                    raise row.error(column, "Give an id or a number. Formulas need format 2.")
                found[own_name(key)] = self.in_own_time(value)
        return found

    def _keep_in_format_1(self) -> None:
        """Choose what has to be a state to outlast a pre-equilibration, or to set off an event.

        Each condition starts from the model's own constants, and initial assignments follow them.
        """
        network, targets = self.network, {*map(own_name, self.tables.targets)}
        is_changed = [p.before is not None and not p.steady for p in self.protocols]
        if not any(
            x and p.before != p.periods[0].conditions for x, p in zip(is_changed, self.protocols)
        ):
            return
        # Even a species that nothing changes keeps what the first condition made of it.
        network.kept |= {
            name
            for name, value in network.values.items()
            if name in network.species and not network.formula_of(name)
            if name in targets or not isinstance(value, Num | None)
        }
        constants = targets.difference(network.states)
        for changed, first, after in zip(is_changed, self.first, self.after):
            for name in constants & first.keys() - after.keys() if changed else ():
                after[name] = self._default(name)
        triggers = network.reads(*(event.trigger for event in network.events), starts=True)
        network.kept |= constants & triggers

    def _keep_in_format_2(self) -> None:
        """Choose what has to be a state, since something reads it as it was before a change."""
        network, states = self.network, set(self.network.states)
        readers = [x for name, x in network.values.items() if x and name not in states]
        readers += [x for name in network.compartments if (x := network.formula_of(name))]
        readers += [event.trigger for event in network.events]
        readers += [x for changes in (*self.first, *self.after) for x in changes.values()]
        read, parameters = network.reads(*readers), {*map(own_name, self.tables.parameters)}
        for after in self.after:
            network.kept |= {n for n, x in after.items() if n in read or {*names(x)} - parameters}

    def _default(self, name: str) -> Expr:
        """The SBML model's own value."""
        if (value := self.network.values[name]) is None:
            source = next(
                row.source for key, row in self.tables.targets.items() if own_name(key) == name
            )
            raise DataError(
                f"{source}: {name!r} has no value in the model. Set it at the start of every "
                "experiment."
            )
        return value

    def _first(self, name: str) -> list[Expr]:
        return [changes.get(name) or self._default(name) for changes in self.first]

    def _state(self, name: str) -> None:
        """Set the start of a state by experiment, and its reset after pre-equilibration."""
        self.network.values[name] = self._by_experiment(f"{name}_0", self._first(name))
        if any(name in changes for changes in self.after):
            values = [changes.get(name, Name(name)) for changes in self.after]
            self.resets[name] = self._by_experiment(f"{name}_reset", values)

    def _constant(self, name: str) -> None:
        first = self._first(name)
        self._set(name, first, [changes.get(name, x) for changes, x in zip(self.after, first)])

    def _set(self, name: str, first: Sequence[Expr], values: Sequence[Expr]) -> None:
        """Set a constant by experiment, and its value during pre-equilibration if that differs."""
        if first != values:
            self.changes[name] = self._by_experiment(f"{name}_before", first)
        if len(set(values)) > 1 and all(map(is_number, values)):
            self.columns[name] = [value.value for value in values if isinstance(value, Num)]
        else:
            self.network.values[name] = self._by_experiment(name, values)

    def _periods(self, later: Sequence[Sequence[tuple[float, Changes]]]) -> None:
        """Add an event for the second period of all experiments, one for the third, and so on."""
        network, count = self.network, max(map(len, later))
        if count:
            network.events = [
                each for event in network.events for each in self._after_periods(event)
            ]
        for i in range(count):
            times = [Num(own[i][0]) if i < len(own) else _NEVER for own in later]
            changes = [own[i][1] if i < len(own) else {} for own in later]
            assignments = {
                name: self._by_experiment(
                    f"{name}_{i + 2}", [x.get(name, Name(name)) for x in changes]
                )
                for name in dict.fromkeys(name for own in changes for name in own)
            }
            trigger = holds(">=", TIME, self._by_experiment(f"period_{i + 2}", times))
            network.events.append(SbmlEvent(network.source, trigger, assignments, is_period=True))

    def _after_periods(self, event: SbmlEvent) -> list[SbmlEvent]:
        """A timed event may fall on the start of a period. It then waits until that has begun."""
        if TIME.name not in self.network.reads(event.trigger):
            return [event]
        due = self.network.fresh("due")
        self.network.values[due] = ZERO
        return [
            SbmlEvent(event.place, event.trigger, {due: ONE}, event.at_start),
            event._replace(
                trigger=choose(is_set(Name(due)), event.trigger, ZERO),
                assignments=event.assignments | {due: ZERO},
            ),
        ]

    def _by_experiment(self, stem: str, values: Sequence[Expr]) -> Expr:
        """One expression that equals `values[i]` in experiment i, by way of new data columns.

        It is a column of the plain numbers, plus each other value times a 0/1 column that says
        where it applies. One that may be infinite or undefined elsewhere is chosen by `if`. The
        names of the columns start with `stem`.
        """
        if len(set(values)) == 1:
            return values[0]

        def column(name: str, cells: list[float]) -> Expr:
            name = self.network.fresh(name)
            self.columns[name] = cells
            return Name(name)

        numbers = [x.value if isinstance(x, Num) and is_number(x) else 0.0 for x in values]
        others = [value for value in dict.fromkeys(values) if not is_number(value)]
        terms = [column(f"{stem}_number" if others else stem, numbers)] if any(numbers) else []
        for other in others:
            label = other.name if isinstance(other, Name) else "formula"
            chosen = column(f"{stem}_is_{label}", [float(value == other) for value in values])
            is_plain = isinstance(other, Name) and (
                other.name in self.estimated or is_number(self.network.values.get(other.name))
            )
            terms.append(mul(chosen, other) if is_plain else choose(is_set(chosen), other, ZERO))
        return add(*terms)
