"""A fit as tables and plots see it: measurements beside predictions, and curves between them."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from hybridmodels.inference.point import Point
from hybridmodels.inference.problem import Problem
from hybridmodels.models import Model
from hybridmodels.models.values import split
from hybridmodels.simulation.batches import Samples
from hybridmodels.simulation.trajectories import solve_at
from hybridmodels.uncertainty.metrics import Metrics, residuals


class FitView(NamedTuple):
    """What tables and plots read of a fit, under the names that `Fit` has for it."""

    problem: Problem
    point: Point
    model: Model
    metrics: Mapping[str, Metrics]
    history: Mapping[str, np.ndarray]
    held_out: "FitView | None"


def parts(fit: FitView) -> list[FitView]:
    """The fit, and then its held-out part if it has one."""
    return [fit] if fit.held_out is None else [fit, fit.held_out]


class ObservationTable(NamedTuple):
    """One entry for each observation, held out or not."""

    experiment: np.ndarray
    time: np.ndarray
    quantity: np.ndarray
    observed: np.ndarray
    below_limit: np.ndarray
    predicted: np.ndarray
    residual: np.ndarray
    sigma: np.ndarray
    held_out: np.ndarray
    above_limit: np.ndarray

    def where(self, keep: np.ndarray) -> "ObservationTable":
        return ObservationTable(*(column[keep] for column in self))


def varying_inputs(problem: Problem) -> list[str]:
    """The inputs that vary in a relation without times, the most varied first."""
    system = problem.model.equations
    if system is None or not system.timeless or problem.data.time.any():
        return []
    values = {name: problem.columns.input(name)[problem.observations.row] for name in system.inputs}
    levels = {name: len(np.unique(x)) for name, x in values.items() if np.isfinite(x).all()}
    return sorted((name for name in levels if levels[name] > 1), key=lambda name: -levels[name])


def abscissa(problem: Problem) -> str:
    """What plots are drawn along: `t`, or the most varied input of a relation without times."""
    return next(iter(varying_inputs(problem)), "t")


def places(problem: Problem, along: str) -> np.ndarray:
    """Where each observation lies, along the time `t` or along an input."""
    column = problem.data.time if along == "t" else problem.columns.input(along)
    return column[problem.observations.row]


def measured(fit: FitView, along: str = "t") -> ObservationTable:
    """The observations of a fit and its held-out part. The input `along` stands for `time`."""

    def of(part: FitView) -> ObservationTable:
        """The observations of one part, in the order of the table's rows."""
        problem, point, observations = part.problem, part.point, part.problem.observations
        count = len(observations.row)
        side = np.zeros(count) if observations.side is None else observations.side
        return ObservationTable(
            np.array(problem.data.names, object)[observations.experiment],
            places(problem, along),
            np.array(list(problem.noise), object)[observations.quantity],
            observations.observed,
            side > 0,
            point.mean,
            residuals(problem, point),
            point.sigma,
            np.full(count, part is not fit),
            side < 0,
        ).where(np.lexsort((observations.quantity, observations.row)))

    return ObservationTable(*map(np.concatenate, zip(*map(of, parts(fit)))))


def unit_of(problem: Problem, name: str) -> str | None:
    """From the header of the column that measures or gives `name`."""
    column = "time" if name in ("t", "time") else problem.columns.find(name) or name
    return problem.data.units.get(column)


def abscissa_label(problem: Problem) -> str:
    from .canvas import label  # imports Matplotlib

    name = abscissa(problem)
    return label("time" if name == "t" else name, unit_of(problem, name))


def dense_samples(problem: Problem, experiments: Sequence[int], count: int) -> Samples:
    """Times at which to draw smooth curves for these experiments, up to their last measurement.

    There are `count` at even steps. Where they are much finer, grids join them that are even
    between the table's rows, or logarithmic. A time just after each row shows the jump of a dose.
    """
    data, observations, grids = problem.data, problem.observations, []
    if data.has_dose_schedules() or any(dose.is_regimen for dose in problem.model.doses):
        count *= 10  # their doses have no rows
    for i in experiments:
        rows = data.time[data.offsets[i] : data.offsets[i + 1]]
        sampled = data.time[observations.row[observations.experiment == i]]
        first = min(0.0, sampled.min()) if problem.model.states else sampled.min()
        knots = np.unique([first, *rows[(rows >= first) & (rows <= sampled.max())]])
        even, step = np.linspace(first, knots[-1], count, retstep=True)
        others = [np.interp(np.linspace(0, len(knots) - 1, count), np.arange(len(knots)), knots)]
        later = knots[knots > 0]
        if later.size and first >= 0:
            others.append(np.geomspace(later[0], later[-1], count // 2))
        grid = [even, *(own[:-1][np.diff(own) < step / 2] for own in others)]
        if len(knots) < count:
            grid += [knots, knots[:-1] + 1e-6 * np.diff(knots)]
        grids.append(np.unique(problem.solver.snap(np.concatenate(grid))))
    return Samples(np.repeat(experiments, [*map(len, grids)]), np.concatenate(grids))


def values_at(fit: FitView, names: Sequence[str], samples: Samples) -> np.ndarray:
    """A column for each of `names`, which may be quantities or inputs."""
    problem = fit.problem
    values = split(fit.model.predictors)
    return solve_at(problem.columns, values, names, samples, problem.solver)[..., 0]
