"""The values that follow from a fit: formulas of its constants, and numbers that sum up a run."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from hybridmodels.data.dataset import listing
from hybridmodels.data.labels import read_labels
from hybridmodels.equations import did_you_mean
from hybridmodels.equations.declarations import EXPERIMENT
from hybridmodels.equations.endpoints import loose_names, timing_fault, with_starts
from hybridmodels.expressions import Expr, Name, is_call, names, substitute
from hybridmodels.expressions.tangents import constant, with_tangents
from hybridmodels.models import Model
from hybridmodels.models.joint import PART
from hybridmodels.models.signs import is_nonnegative
from hybridmodels.simulation.columns import Columns
from hybridmodels.solvers import SolveError

from .forecast import Forecast, ForecastEndpoints
from .problem import Problem
from .unknowns import local_label

_AGREEING = 100  # times the solver's tolerance: values that differ by less are the same


class Derived(NamedTuple):
    name: str
    experiment: int | None
    """The first that has this value; None if it is the same in all."""
    value: float
    """Infinite for the time of a condition that is never met."""
    gradient: np.ndarray
    """By the shared unknowns, and then by the local ones of that experiment."""
    reads: frozenset[str]
    """The constants that it depends on."""
    is_positive: bool
    """Whether its form alone keeps it from being negative."""


class DerivedValues:
    """Those of a fit at `x`, by label. Random constants count with their typical values.

    A formula that reads constants with several values has a label for each group: those of a column
    if that is all that it depends on, and else the experiments. A number that sums up a run has one
    for each experiment, unless all agree.
    """

    def __init__(self, problem: Problem, x: np.ndarray) -> None:
        self._problem, self._system = problem, problem.model.equations
        self._formulas = self._system.derived if self._system else ()
        self._names = list(problem.model.derived)
        self.faults: list[str] = []
        self.at_fit = self._of_formulas(x) | self._of_endpoints(x)

    def numbers(self, x: np.ndarray) -> dict[str, float]:
        """At other values of the unknowns. What cannot be solved there is NaN."""
        found = dict.fromkeys(self.at_fit, np.nan)
        for of_runs, names_ in ((False, self._formulas), (True, self._names)):
            own = {label: d for label, d in self.at_fit.items() if d.name in names_}
            experiments = sorted({each.experiment or 0 for each in own.values()})
            table = self._table(of_runs, x, experiments) if own else None
            if table is not None:
                rows = dict(zip(experiments, table[..., 0].tolist()))
                found |= {n: rows[d.experiment or 0][names_.index(d.name)] for n, d in own.items()}
        return found

    def function(self, label: str) -> Callable[[np.ndarray], np.ndarray | None]:
        """One value with its gradient, at any unknowns; None where it cannot be solved."""
        name, experiment, *_ = self.at_fit[label]
        of_runs = name in self._names
        column = (self._names if of_runs else self._formulas).index(name)
        return partial(self._entry, of_runs, experiment or 0, column)

    def _entry(
        self, of_runs: bool, experiment: int, column: int, x: np.ndarray
    ) -> np.ndarray | None:
        table = self._table(of_runs, x, [experiment], column)
        return None if table is None else table[0, 0 if of_runs else column]

    def _table(
        self, of_runs: bool, x: np.ndarray, experiments: list[int], only: int | None = None
    ) -> np.ndarray | None:
        """`(experiments, names, 1 + gradient)`. Of those that take a solve, maybe `only` one."""
        if not of_runs:
            return self._formula_table(x, experiments)
        try:
            return self._endpoints(x, experiments, only) if self._endpoints else None
        except SolveError:
            return None

    def _formula_table(self, x: np.ndarray, experiments: list[int]) -> np.ndarray:
        system, unknowns = self._system, self._problem.unknowns
        assert system is not None
        size, count = unknowns.shared_size, len(unknowns.local_entries)
        width, rows = 1 + size + count, np.arange(len(experiments))
        known = {name: constant(value, width) for name, value in system.fixed.items()}
        for name in self._read & system.constants.keys():
            places = unknowns.in_experiments(name)[experiments]
            known[name] = own = np.zeros((len(rows), width))
            own[:, 0] = x[places]
            own[
                rows, 1 + np.where(places < size, places, size + (places - size) % max(count, 1))
            ] = 1
        for name in self._formulas:
            known[name] = with_tangents(system.definitions[name], known, width)
        shape = len(rows), width
        return np.stack([np.broadcast_to(known[name], shape) for name in self._formulas], axis=1)

    def _of_formulas(self, x: np.ndarray) -> dict[str, Derived]:
        system, problem = self._system, self._problem
        if system is None or not self._formulas:
            return {}
        reads = {name: system.depends(Name(name)) for name in self._formulas}
        known = problem.unknowns.places.keys()  # a frozen constant has no place
        self._formulas = [n for n in reads if reads[n] & system.constants.keys() <= known]
        self._read = frozenset().union(*map(reads.get, self._formulas))  # pyright: ignore[reportArgumentType]
        columns = {
            entry.name: entry.per or EXPERIMENT
            for entry in problem.unknowns.local_entries
            if entry.per_experiment or entry.per
        }
        labels = {}  # of those that vary, in each experiment
        for name in self._formulas:
            if own := {columns[n] for n in reads[name] & columns.keys()}:
                labels[name] = read_labels(problem.data, own.pop() if len(own) == 1 else EXPERIMENT)
        if not self._formulas:
            return {}
        table, found = self._formula_table(x, [*range(len(problem.data) if labels else 1)]), {}
        for name, rows in zip(self._formulas, table.swapaxes(0, 1)):
            about = reads[name] & frozenset(system.constants), is_nonnegative(system, Name(name))
            for e, label in enumerate(labels.get(name, [None])):
                each = Derived(name, label and e, float(rows[e, 0]), rows[e, 1:], *about)
                found.setdefault(local_label(name, label) if label else name, each)
        return found

    def _of_endpoints(self, x: np.ndarray) -> dict[str, Derived]:
        problem, self._endpoints = self._problem, None
        if not self._names:
            return {}
        unknowns, data = problem.unknowns, problem.data
        expressions = [written_out(problem.columns, Name(name)) for name in self._names]
        try:
            forecast = Forecast(problem, x, problem.columns, "none")
            endpoints = ForecastEndpoints(forecast, expressions)
            table, self._endpoints = endpoints(x, range(len(data))), endpoints
        except SolveError as error:
            self.faults.append(f"{', '.join(self._names)} cannot be worked out. {error}")
            width = 1 + unknowns.shared_size + len(unknowns.local_entries)
            table = np.full((len(data), len(self._names), width), np.nan)
        found = {}
        for name, expr, rows in zip(self._names, expressions, table.swapaxes(0, 1)):
            dependencies = problem.columns.dependencies
            reads = dependencies.solving.union(*map(dependencies.measuring, map(Name, names(expr))))
            about = reads & frozenset(unknowns.places), cannot_be_negative(problem.model, expr)
            own = np.arange(len(data))
            if problem.model.equations is None and PART in names(expr):  # as in `joint_model`
                own = own[~np.isnan(rows[:, 0])] if not np.isnan(rows[:, 0]).all() else own
            labels = {local_label(name, data.names[e]): e for e in own.tolist()}
            if agree(problem, x, rows[own]):
                labels = {name: int(own[0]) or None}
            for label, e in labels.items():
                found[label] = Derived(name, e, float(rows[e or 0, 0]), rows[e or 0, 1:], *about)
        return found


@np.errstate(invalid="ignore")
def agree(problem: Problem, x: np.ndarray, rows: np.ndarray) -> bool:
    """Whether these experiments' values are one, also if the unknowns were a little different."""
    size, tolerance = problem.unknowns.shared_size, _AGREEING * problem.solver.rtol
    if not np.isfinite(rows[:, 0]).all():
        return np.array_equal(rows[:, 0], np.full(len(rows), rows[0, 0]), equal_nan=True)
    local = np.abs(problem.unknowns.split(x)[1]).max(axis=0)
    by_shared = np.ptp(rows[:, 1 : 1 + size], axis=0) * np.abs(x[:size])
    by_local = np.abs(rows[:, 1 + size :]).max(axis=0) * local * (len(rows) > 1)
    gap = np.ptp(rows[:, 0]) + _AGREEING**-1 * (by_shared.sum() + by_local.sum())
    return bool(gap <= tolerance * np.abs(rows[:, 0]).max())


def cannot_be_negative(model: Model, expr: Expr) -> bool:
    system = model.equations
    return is_nonnegative(system, expr, system.species) if system else is_call(expr, "time_when")


def written_out(columns: Columns, expr: Expr, source: str = "", also: Sequence[str] = ()) -> Expr:
    """With the model's named endpoints in place, and checked. `source` names it in errors.

    Without a `source` it must not change in time. It may `also` use these names.
    """
    model, meanings = columns.model, dict[str, Expr]()
    for name, own in model.derived.items():
        meanings[name] = substitute(own, meanings)
    found = with_starts(substitute(expr, meanings), columns.dependencies.quantities)
    known = [*columns.names, *model.constant_names, *columns.dependencies.offered, *model.derived]
    for name in (name for name in names(found) if name not in (*known, "t", *also)):
        raise ValueError(
            f"{source or 'A derived value'} uses {name!r}, which the model does not have. "
            f"{did_you_mean(name, known)}It has {listing(sorted({*known}), 30)}."
        )

    def moves(name: str) -> bool:
        return changes_in_time(columns, name)

    fault = timing_fault(found, moves, model.equations.fixed if model.equations else {})
    for name in filter(moves, () if source or fault else loose_names(found)):
        fault = f"{name!r} changes in time", f"Say when, as in value_at({name}, 10)."
    if fault:
        raise ValueError(f"{source or 'A derived value'}: {fault[0]}. {fault[1]}")
    return found


def changes_in_time(columns: Columns, name: str) -> bool:
    """Whether it is time or a state, or follows from one. What `observe` gives is taken to."""
    model = columns.model
    if model.equations is None:
        return name == "t" or name in columns.dependencies.quantities
    return not model.equations.depends(Name(name)).isdisjoint(("t", *model.states))


def declared_names(problem: Problem, derived: Mapping[str, object]) -> dict[str, str]:
    """For the label of each constant and of these derived values, its name in the model."""
    system = problem.model.equations
    known = sorted([*(system.derived if system else ()), *problem.model.derived], key=len)
    return problem.unknowns.declared | {
        label: name for name in known for label in derived if f"{label}[".startswith(f"{name}[")
    }
