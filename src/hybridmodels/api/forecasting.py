"""The work behind `band`, `interval` and `predict` with a level, for fits and posteriors alike."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeGuard, get_args

import numpy as np

from hybridmodels.data import Dataset
from hybridmodels.data.dataset import listing
from hybridmodels.equations import did_you_mean, parse_expression
from hybridmodels.inference.derived import agree, written_out
from hybridmodels.inference.forecast import Effects, Forecast, ForecastEndpoints
from hybridmodels.inference.problem import Problem
from hybridmodels.models import Model
from hybridmodels.models.effects import without_effects
from hybridmodels.simulation.batches import Samples
from hybridmodels.simulation.columns import read_columns
from hybridmodels.simulation.overrides import override_inputs, override_model, places_of_constants
from hybridmodels.simulation.trajectories import samples_at
from hybridmodels.uncertainty.bands import Band, Interval
from hybridmodels.uncertainty.extrapolation import Visited

from .prediction import Simulation, solve_table, table_to_solve

Settings = Mapping[str, float]
Bands = Callable[[Forecast, Sequence[str], Samples], Band]

NO_EFFECTS = (
    "The model does not say how runs differ, so a new one cannot be bounded. Add a line such as "
    "'random k', or ask for the interval of the curve."
)


def check_band(level: float, interval: str) -> Interval:
    if not 0 < level < 1:
        raise ValueError(f"level must lie between 0 and 1, as 0.95 does; got {level}.")
    for known in get_args(Interval):
        if interval == known:
            return known
    raise ValueError(f"There is no interval for a {interval!r}. Choose curve, run or measurement.")


def is_of_a_rate(
    inputs: Any, problem: Problem, name: str, interval: str
) -> TypeGuard[Mapping[str, Any]]:
    """Whether a band is a learned rate's. What is neither that nor a curve's is refused."""
    if inputs is not None and not isinstance(inputs, Mapping):
        raise ValueError("inputs is a dict of a learned rate's inputs. Pass a table as data=.")
    if interval == "measurement" and (inputs is not None or name not in problem.noise):
        raise ValueError(
            f"{name!r} was not measured, so its noise is unknown. Ask for the curve's interval, "
            f"or for one of {listing(list(problem.noise))}."
        )
    return inputs is not None


class Fitted(NamedTuple):
    """A problem at its optimum `x`, which is to be run under other conditions."""

    problem: Problem
    x: np.ndarray
    effects: Effects

    @staticmethod
    def of(problem: Problem, x: np.ndarray, typical: bool, interval: str | None) -> "Fitted":
        is_new_run = interval not in (None, "curve")
        return Fitted(problem, x, "none" if typical else "of groups" if is_new_run else "all")

    @property
    def model(self) -> Model:
        model = self.problem.model_at(self.x)
        if self.effects == "all":
            return model
        return without_effects(model, None if self.effects == "none" else "experiment")

    def forecast(self, table: Dataset, settings: Settings) -> Forecast:
        """`table` has the inputs among the `settings` already."""
        problem = self.problem
        problem.check_code_unchanged()
        held = {
            name: float(settings[name]) for name in places_of_constants(problem.values, settings)
        }
        others = {name: value for name, value in settings.items() if name not in held}
        model = override_model(problem.model, others)[0]
        if model.equations is None and model.predictors is not problem.model.predictors:
            self._check_not_fixed(others)
        columns = read_columns(model, problem.values, table, problem.solver)
        return Forecast(problem, self.x, columns, self.effects, held)

    def _check_not_fixed(self, settings: Settings) -> None:
        for name in settings.keys() & set(self.problem.model.constant_names):
            raise ValueError(f"{name!r} was not fitted, and cannot be set here. Make it an input.")

    def under(self, data: Any, times: Any, settings: Settings | None) -> Forecast:
        """For the table that `predict` would solve."""
        model, inputs = override_model(self.model, settings or {})
        is_plain = data is None and not (settings or self.problem.population)
        table = table_to_solve(
            model, data, self.problem.columns, None if is_plain else times, inputs
        )
        return self.forecast(override_inputs(model, table, inputs), settings or {})

    def predict(
        self, bands: Bands, data: Any, visited: Visited | None, **options: Any
    ) -> Simulation:
        def of_table(table: Dataset, names: Sequence[str], samples: Samples) -> Band:
            return bands(self.forecast(table, options.get("set") or {}), names, samples)

        problem = self.problem
        return solve_table(
            self.model, problem.solver, data, problem.columns, visited, of_table, **options
        )

    def band(
        self, bands: Bands, name: str, data: Any, times: Any, settings: Settings | None
    ) -> Band:
        """That of one quantity, at the rows that `predict` gives."""
        forecast = self.under(data, times, settings)
        known, table = forecast.columns.dependencies.quantities, forecast.columns.data
        if name not in known:
            cure = "For a learned rate, pass its inputs."
            if name in self.problem.model.derived:
                cure = f"It sums up a run, so ask for interval({name!r})."
            raise ValueError(
                f"The model gives no curve {name!r}. {did_you_mean(name, known)}{cure}"
            )
        if times is None:
            return Band(*(x[:, 0] for x in bands(forecast, [name], samples_at(table, None))))
        distinct, as_asked = np.unique(times, return_inverse=True)
        found = bands(forecast, [name], samples_at(table, distinct.astype(float)))
        return Band(*(x.reshape(len(table), -1)[:, as_asked].ravel() for x in found))

    def number(
        self, text: str, data: Any, experiment: str | None, settings: Settings | None
    ) -> tuple[ForecastEndpoints, int]:
        """An expression, and the place of the experiment in which it is meant."""
        forecast = self.under(data, None, settings)
        table = forecast.columns.data
        expr = written_out(forecast.columns, parse_expression(text, f"The expression {text!r}"))
        endpoints = ForecastEndpoints(forecast, [expr])
        if experiment is not None:
            return endpoints, table.names.index(table.select(str(experiment)).names[0])
        if not agree(self.problem, self.x, endpoints(self.x, range(len(table)))[:, 0]):
            raise ValueError(
                f"{text} differs between the experiments {listing(table.names)}. Choose one "
                "with experiment=, or give the conditions with set=."
            )
        return endpoints, 0
