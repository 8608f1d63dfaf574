"""`hm.show`."""

from dataclasses import dataclass
from typing import Any

from hybridmodels.data import DataError, Dataset, read_data
from hybridmodels.inference.problem import Problem
from hybridmodels.models import Model
from hybridmodels.reporting import tables
from hybridmodels.reporting.equations import equations, unstated
from hybridmodels.reporting.page import fragment
from hybridmodels.reporting.sections import MOST_ROWS, Section, as_text
from hybridmodels.reporting.setup import doses
from hybridmodels.simulation.inputs import read_input
from hybridmodels.uncertainty.cautions import about_data

from .arguments import as_solver
from .opening import as_model, opened

_MOST_EXPERIMENTS, _MOST_CONDITIONS = 100, 8


@dataclass(frozen=True, repr=False)
class Overview:
    """A model's equations, and how it understands its tables. Print it."""

    model: Model
    data: Dataset | None = None
    problem: Problem | None = None
    refusal: str | None = None
    """Why the model cannot be fitted to these tables, if it cannot."""

    def sections(self) -> list[Section]:
        system, data, problem = self.model.equations, self.data, self.problem
        found = [part._replace(notes=unstated(system)) for part in equations(system)]
        if data is None:
            return found
        if problem is None:
            unreadable = [x for name, x in data.unreadable.items() if name not in data.named_by]
            return [
                *found,
                tables.experiments(data, {}, _MOST_EXPERIMENTS),
                tables.measurements(data, {name: name for name in data.columns}, "Columns"),
                Section("Skipped or assumed", notes=[*data.notes, *unreadable]),
            ]
        shown = list(problem.constant_inputs)[:_MOST_CONDITIONS]
        constant = {name: read_input(problem.columns, name).constants() for name in shown}
        conditions = {name: values for name, values in constant.items() if values is not None}
        return [
            *found,
            tables.experiments(problem.data, conditions, _MOST_EXPERIMENTS),
            tables.measurements(problem.data, problem.columns.measured, "Measurements"),
            tables.inputs([problem], MOST_ROWS),
            doses([(problem, problem.unknowns.start)], MOST_ROWS),
            Section("Skipped or assumed", notes=about_data(problem)),
        ]

    def _with_refusal(self) -> list[Section]:
        refusal = Section("Cannot be fitted", notes=[*filter(None, [self.refusal])], warning=True)
        return [*self.sections(), refusal]

    def _repr_html_(self) -> str:
        return fragment("", self._with_refusal())

    def __str__(self) -> str:
        return as_text(self._with_refusal())

    __repr__ = __str__


def show(model: Any, data: Any = None) -> Overview:
    """How a model understands its tables, before any fit.

    The result prints the equations, experiments, measurements, inputs and doses, and what was
    skipped. `model` and `data` are as in `fit`; a fit or a PEtab problem brings its own data.
    """
    subject = opened(model)
    model = as_model(subject)
    data = getattr(subject, "data", None) if data is None else data
    if data is None:
        return Overview(model)
    table = read_data(data, timeless=model.timeless)
    try:
        return Overview(model, table, Problem.build(model, table, as_solver(subject, None)))
    except DataError as error:
        return Overview(model, table, refusal=str(error))
