"""The experiment that would best tell fitted rivals apart."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from hybridmodels.data import Dataset
from hybridmodels.expressions import Name
from hybridmodels.inference.forecast import Forecast
from hybridmodels.inference.likelihood import FAMILIES
from hybridmodels.simulation.columns import read_columns
from hybridmodels.simulation.overrides import override_inputs
from hybridmodels.simulation.trajectories import samples_at
from hybridmodels.solvers import SolveError
from hybridmodels.uncertainty.covariance import Covariance
from hybridmodels.uncertainty.new_measurements import noise_outputs, sigma_at
from hybridmodels.uncertainty.new_runs import factor_for

from .separation import Expectation, Separation, SettingRange, best_separations

_TIMES, _BEYOND = 16, 1.25  # samples, up to so many times the latest so far
_LEAST_SIGMA = 0.5  # of the least so far: relative noise must not make a trace look telling


def separating_experiments(rivals: Sequence[Covariance], like: str) -> tuple[Separation, ...]:
    """For the first fit against each of the next few: a copy of `like`, with other inputs."""
    leader = rivals[0].problem
    ranges = {x.name: x for fit in rivals for x in _ranges(fit)}
    times = None
    if not all(fit.problem.model.timeless for fit in rivals):
        latest = _BEYOND * leader.data.time[leader.observations.row].max()
        times = np.unique(leader.solver.snap(np.linspace(0, latest, _TIMES + 1)[1:]))
    columns = [leader.columns.measured[name] for name in leader.noise]
    each = [_Rival(fit, leader.data.select(like), [*ranges], columns, times) for fit in rivals]
    return best_separations(each, [*ranges.values()], each[0].sds, columns, times)


def _ranges(fit: Covariance) -> list[SettingRange]:
    """The inputs and doses that differ between runs, or between the rows of a relation."""
    problem, found = fit.problem, []
    data, dosed = problem.data, {dose.column for dose in problem.model.doses}
    for name in problem.inputs(of_noise=False):
        column = problem.columns.find(name)
        cells = data.columns[column] if column in data.columns else np.zeros(len(data.time))
        cells = np.where((cells == 0) & (name in dosed), np.nan, cells)
        low, high = (end.reduceat(cells, data.offsets[:-1]) for end in (np.fmin, np.fmax))
        is_level = problem.model.timeless or not (high > low).any()
        if (
            column
            and is_level
            and np.nanmax(high, initial=-np.inf) > np.nanmin(low, initial=np.inf)
        ):
            found.append(SettingRange(column, float(np.nanmin(low)), float(np.nanmax(high))))
    return found


class _Rival:
    """What one fit expects of a new run, at given values of the `varied` columns."""

    def __init__(
        self,
        fit: Covariance,
        like: Dataset,
        varied: list[str],
        measured: list[str],
        times: np.ndarray | None,
    ) -> None:
        problem = fit.problem
        self.fit, self.like, self.times = fit, like, np.zeros(1) if times is None else times
        inputs = {problem.columns.find(name): name for name in problem.inputs()}
        self.inputs = [inputs.get(column) for column in varied]
        quantities = {column: name for name, column in problem.columns.measured.items()}
        self.names = [quantities[column] for column in measured]
        self.outputs = [*map(Name, self.names), *noise_outputs(problem, self.names)]
        self._sds = np.zeros(0)

    def __call__(self, option: np.ndarray) -> Expectation | None:
        problem, x = self.fit.problem, self.fit.point.x
        settings = {name: value for name, value in zip(self.inputs, option.tolist()) if name}
        table = override_inputs(problem.model, replace(self.like, splits=()), settings)
        columns = read_columns(problem.model, problem.values, table, problem.solver)
        forecast = Forecast(problem, x, columns, "of groups")
        try:
            solved = forecast.solver(self.outputs, samples_at(table, self.times))(
                *forecast.arguments(x)
            )
        except SolveError:
            return None
        own, count = solved[:, : len(self.names)], len(self.times) * len(self.names)
        rows = factor_for(self.fit, forecast).rows(
            own[..., 1:].reshape(count, -1), np.zeros(count, int)
        )
        by_output = dict(zip(self.outputs, solved[..., 0].T))
        self._sds = np.column_stack([self._sd(name, by_output) for name in self.names])
        return Expectation(own[..., 0], rows @ rows.T)

    def _sd(self, name: str, solved: dict) -> np.ndarray:
        problem, point = self.fit.problem, self.fit.point
        family, mean = FAMILIES[problem.noise[name].family], solved[Name(name)]
        sigma = np.broadcast_to(sigma_at(problem, name, point.x, solved), mean.shape)
        own = problem.observations.quantity == list(problem.noise).index(name)
        with np.errstate(all="ignore"):
            new, old = (
                family.derivatives(m, m, s, None, expected=True).mean_weight ** -0.5
                for m, s in ((mean, sigma), (point.mean[own], point.sigma[own]))
            )
        return np.fmax(new, _LEAST_SIGMA * np.nanmin(old[old > 0], initial=np.inf))

    def sds(self, values: np.ndarray) -> np.ndarray:
        """Of the noise, for the `values` that were expected last."""
        return np.broadcast_to(self._sds, values.shape)
