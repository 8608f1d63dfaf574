"""A measured quantity as a plain function of other columns."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from hybridmodels.data import Dataset
from hybridmodels.discovery.library.formula_space import FormulaSpace
from hybridmodels.discovery.library.terms import Formula
from hybridmodels.discovery.search.ranking import FLOOR, FormulaFit
from hybridmodels.discovery.search.regression import Response
from hybridmodels.inference.autocorrelation import whitened
from hybridmodels.uncertainty.lack_of_fit import QuantityResiduals

from .formula_model import ORIGIN, formula_problem, stated_columns
from .refitting import Refitter
from .roles import Roles, values_of

_MOST_POINTS = 300  # that are screened


def complete_rows(data: Dataset, roles: Roles) -> tuple[np.ndarray, np.ndarray]:
    """The rows that have the measured column and every input, and the inputs there, as rows."""
    points = np.array([values_of(data, name, fill=True) for name in roles.inputs])
    is_complete = np.isfinite(points).all(axis=0) & np.isfinite(data.columns[roles.measured[0]])
    return np.flatnonzero(is_complete), points[:, is_complete]


class Relation:
    """The task of explaining the one measured column by a formula in the inputs."""

    stages = 1

    def __init__(self, data: Dataset, roles: Roles, space: FormulaSpace) -> None:
        rows, self.points = complete_rows(data, roles)
        self.space, self.series = space, np.searchsorted(data.offsets, rows, "right")
        (target,) = roles.measured
        columns = {name: cells[rows] for name, cells in stated_columns(data, roles).items()}
        columns |= {name: x for name, x in zip(roles.inputs, self.points) if name != "t"}
        table = Dataset(
            names=data.names[:1],
            offsets=np.array([0, len(rows)]),
            time=np.zeros(len(rows)),
            columns=columns | {ORIGIN: data.time[rows]},
            below={target: data.below[target][rows]} if target in data.below else {},
            source=data.source,
            lines=data.lines[rows] if len(data.lines) else data.lines,
            line_word=data.line_word,
        )
        self.problem = formula_problem(table, roles, 0)
        self.values = self.problem.observations.observed
        self._scale = np.sqrt(np.mean(self.values**2))
        self._first_sigma = np.abs(self.values) + self._scale
        self._refitter = Refitter(
            self.problem, space, roles.statements, self._first_sigma, np.zeros(0)
        )
        self.fingerprint = table.columns, table.below, roles.statements, space

    def refit(
        self, formula: Formula, near: FormulaFit | None, stage: int, rival: float
    ) -> FormulaFit | None:
        start = near.point.x if near else self.problem.unknowns.start
        return self._refitter(self.problem, start, formula, near, rival)

    def linearise(self, fit: FormulaFit | None, stage: int) -> Response:
        """It is linear already. A large table is screened on a sample of its rows."""
        values, weights = self.values, 1 / self._first_sigma
        if fit:  # the working values of iteratively reweighted least squares
            residuals, weights = whitened(self.problem, fit.point)
            values = fit.point.mean + residuals / weights
        rows = np.sort(np.random.default_rng(0).permutation(len(values))[:_MOST_POINTS])
        return Response(
            points=self.points[:, rows],
            values=values[None, rows],
            operators=np.diag(weights[rows])[None],
            residuals=np.zeros(len(rows)),
            floor=np.median(FLOOR * self._scale * weights[rows]) ** 2,
        )

    def quantities(self, fit: FormulaFit) -> Iterator[QuantityResiduals]:
        """For the tests of lack of fit, which are to name a row by its inputs."""

        def place(rows: np.ndarray, i: int) -> str:
            point = self.points[:, rows[i]]
            return ", ".join(f"{name} = {x:g}" for name, x in zip(self.space.names, point))

        for each in self._refitter.quantities(fit, 0):
            # Most values below a limit are not tested.
            tested = np.flatnonzero(np.isin(fit.point.mean, each.sample.predicted))
            yield each._replace(where=partial(place, tested))
