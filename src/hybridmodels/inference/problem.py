"""A model bound to data: the objective, its gradient and its curvature at any values."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from hybridmodels.data import Dataset
from hybridmodels.equations import Distribution
from hybridmodels.models import Model
from hybridmodels.models.values import refill, split
from hybridmodels.simulation.calculi import check_fittable
from hybridmodels.simulation.columns import Columns, cells, read_columns, require_measurements
from hybridmodels.simulation.program import Program, Solved, Tolerances
from hybridmodels.solvers import Solver

from .arrowhead import Arrowhead
from .learned import with_learned
from .likelihood import negative_log_likelihood
from .noise import Noise, assign_noise, check_cells, noise_groups
from .observations import Observations, gather
from .scales import Scales
from .scoring import Score, Scorer
from .sigmas import Sigmas, each_family
from .transforms import ParameterSpace
from .unknowns import Unknowns

PENALTY = 1.0
"""The precision of a normal prior around each weight's starting value."""


class Prediction(NamedTuple):
    """A row for each cell: the value, then its derivatives by shared and by own local values."""

    mean: np.ndarray
    sigma: np.ndarray | None  # where expressions give it
    tolerances: Tolerances
    steps: int


class Point(NamedTuple):
    x: np.ndarray
    value: float
    """The negative log-likelihood plus the penalty on weights."""
    log_likelihood: float
    sigma: np.ndarray
    prediction: Prediction
    gradient: Any  # None, like the curvature, if no derivatives were asked for
    gauss_newton: Any
    resolution: float

    @property
    def mean(self) -> np.ndarray:
        return self.prediction.mean[:, 0]


class Failure(NamedTuple):
    """Why there is no value here. Most are never read, so the text is made on demand."""

    reason: Callable[[], str]


@dataclass(frozen=True, eq=False)
class Problem:
    """`dataclasses.replace` with other `cells` or `space` reuses the compiled programs."""

    model: Model
    columns: Columns
    noise: dict[str, Noise]
    """By measured quantity, in the order that `cells.quantity` counts them."""
    unknowns: Unknowns
    space: ParameterSpace
    cells: Observations
    program: Program
    penalty: float
    anchor: np.ndarray
    """The values towards which the penalty pulls the weights."""
    start_priors: Mapping[str, Distribution] = field(default_factory=dict)
    """From which the random starts of these constants are drawn."""

    @staticmethod
    def build(
        model: Model,
        data: Dataset,
        solver: Solver | None = None,
        *,
        penalty: float = PENALTY,
        seed: int = 0,
        single_bucket: bool = False,
    ) -> "Problem":
        check_fittable(solver and solver.calculus)
        values = split(model.predictors)
        columns = read_columns(model, values, data, solver)
        require_measurements(columns)
        measured = {name: cells(data, column) for name, column in columns.measured.items()}
        measured = {name: x for name, x in measured.items() if not np.isnan(x).all()}
        guesses = {}
        if system := model.equations:
            unset = system.learned.keys() - model.predictors.keys()
            starts = [entry.value for entry in (*values.shared, *values.local) if not entry.network]
            stated = [constant.start for constant in system.constants.values()]
            if unset or not (all(stated) and all((np.abs(start) > 0).all() for start in starts)):
                scales = Scales(system, columns, measured)
                guesses = scales.sizes
                if unset:
                    model = with_learned(model, columns, measured, scales, seed)
                    values, columns = split(model.predictors), columns._replace(model=model)
        noise = assign_noise(columns, values, measured)
        for name, own in noise.items():
            check_cells(columns, name, own.family, measured[name])
        noise_sds = list(dict.fromkeys(n.noise_sd for n in noise.values() if n.noise_sd))
        layout, buckets, found = gather(columns, measured, noise, noise_sds, single_bucket)
        unknowns = Unknowns(values, noise_sds, data.names, guesses)
        program = Program(model, values, layout, buckets, solver or Solver(), unknowns.typical)
        return Problem(
            model, columns, noise, unknowns, unknowns.space, found, program, penalty, unknowns.start
        )

    @property
    def data(self) -> Dataset:
        return self.columns.data

    @cached_property
    def searched(self) -> ParameterSpace:
        """What an optimiser moves: all that is free but the deviations, which `score` sets."""
        free = self.space.free.copy()
        free[self.unknowns.noise_sds] = False
        return self.space._replace(free=free)

    @property
    def sigmas(self) -> Sigmas:
        return self._scorer.sigmas

    def model_at(self, x: np.ndarray) -> Model:
        predictors = refill(self.model.predictors, *self.unknowns.split(x), self.data.names)
        return self.model.with_predictors(predictors)

    def evaluate(
        self, x: np.ndarray, tolerances: Tolerances | None = None, derivatives: bool = True
    ) -> Point | Failure:
        prediction = self.predict(x, tolerances, derivatives)
        return prediction if isinstance(prediction, Failure) else self.score(x, prediction)

    def evaluate_together(
        self, xs: Sequence[np.ndarray], tolerances_of: Sequence[Tolerances], width: int
    ) -> list[Point | Failure]:
        """`evaluate` for up to `width` starts, whose efforts have one tolerance."""
        calls = [(*self.unknowns.split(x), tolerances) for x, tolerances in zip(xs, tolerances_of)]
        solved = self.program.together(calls, True, width)
        found: list[Any] = [self._prediction(*pair) for pair in zip(solved, tolerances_of)]
        if not (good := [i for i, each in enumerate(found) if isinstance(each, Prediction)]):
            return found
        x, means = np.array([xs[i] for i in good]), np.array([found[i].mean for i in good])
        given = np.array([found[i].sigma for i in good]) if self.cells.sigma_at else None
        with np.errstate(all="ignore"):
            *fields, matrices, sensitivities = self._scorer(x, means, given, tolerances_of[0].rtol)
            matrices = map(Arrowhead, *(part for part in matrices if part is not None))
            for i, score in zip(good, map(Score, *fields, matrices, sensitivities)):
                found[i] = self._point(score, found[i])
        return found

    def predict(
        self, x: np.ndarray, tolerances: Tolerances | None = None, derivatives: bool = True
    ) -> Prediction | Failure:
        tolerances = tolerances or self.program.tolerances
        return self._prediction(
            self.program(*self.unknowns.split(x), tolerances, derivatives), tolerances
        )

    def _prediction(self, solved: Solved, tolerances: Tolerances) -> Prediction | Failure:
        if solved.failure is not None:
            return Failure(lambda: solved.why(self.data.names))
        tables = [table.reshape(-1, table.shape[-1]) for table in solved.outputs]

        def take(places: list[np.ndarray]) -> np.ndarray:
            parts = [table.take(at, 0) for table, at in zip(tables, places)]
            return parts[0] if len(parts) == 1 else np.concatenate(parts)

        sigma = self.cells.sigma_at and take(self.cells.sigma_at)
        whole = len(tables) == 1 and len(tables[0]) == len(self.cells.observed)
        mean = tables[0] if whole else take(self.cells.mean_at)
        tolerances = Tolerances(tolerances.rtol, tolerances.max_steps, solved.variant)
        return Prediction(mean, sigma, tolerances, solved.steps)  # pyright: ignore[reportArgumentType]

    @np.errstate(all="ignore")
    def score(
        self, x: np.ndarray, prediction: Prediction, expected: bool = False
    ) -> Point | Failure:
        """Set the free deviations to their best values, and compare with the data.

        With `expected`, the curvature is Fisher's information under every noise model.
        """
        mean, sigma, tolerances, _ = prediction
        return self._point(self._scorer(x, mean, sigma, tolerances.rtol, expected), prediction)

    def _point(self, score: Score, prediction: Prediction) -> Point | Failure:
        x, value, sigma, gradient, gauss_newton, sensitivity = score
        value, log_likelihood = float(value), -float(value)
        if self._stiffness is not None:
            shift = (x - self.anchor) * self._stiffness
            value += 0.5 * float(shift @ (x - self.anchor))
            if gauss_newton is not None:
                gradient, gauss_newton = (
                    gradient + shift,
                    gauss_newton.plus_diagonal(self._stiffness),
                )
        if not math.isfinite(
            value if gauss_newton is None else value + gauss_newton.diagonal().sum()
        ):
            return Failure(lambda: self._not_finite(prediction, sigma))
        resolution = prediction.tolerances.rtol**2 * float(sensitivity)
        return Point(
            x, value, log_likelihood, sigma, prediction, gradient, gauss_newton, resolution
        )

    @cached_property
    def noise_groups(self) -> np.ndarray:
        """For each quantity, the group whose noise has constants in common; -1 if it is given."""
        return noise_groups(self.columns, self.noise, self.unknowns.index)

    @cached_property
    def _stiffness(self) -> np.ndarray | None:
        return self.penalty * self.unknowns.network if self.unknowns.network.any() else None

    @cached_property
    def _scorer(self) -> Scorer:
        return Scorer(self.cells, self.unknowns, self.space)

    @np.errstate(all="ignore")
    def _not_finite(self, prediction: Prediction, sigma: np.ndarray) -> str:
        terms = each_family(negative_log_likelihood, self.cells, prediction.mean[:, 0], sigma)
        broken = ~np.isfinite(terms + prediction.mean.sum(axis=1))
        i = int(broken.argmax() if broken.any() else np.abs(prediction.mean).max(axis=1).argmax())
        if (unsolved := ~np.isfinite(prediction.mean[:, 0])).any():
            i = int(unsolved.argmax())
        name, value = list(self.noise)[self.cells.quantity[i]], prediction.mean[i, 0]
        if not np.isfinite(value):
            cause = f"is {value}. Look for a division by zero or a logarithm of 0 or less"
        elif not np.isfinite(prediction.mean[i]).all():
            cause = "has no finite derivative. Look for a division by zero, or a root of zero"
        else:
            cause = f"is {value:g}, which its noise model rules out, or its spread is not positive"
        return f"The model's {name!r} for {self.data.where(self.cells.row[i])} {cause}."
