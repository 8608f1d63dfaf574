"""A fitted formula's residuals, as the tests of lack of fit take them."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from hybridmodels.discovery.search.ranking import Trial
from hybridmodels.uncertainty.lack_of_fit import QuantityResiduals
from hybridmodels.uncertainty.residual_tests import Residuals

from .traces import Measurements, Traces


def of_traces(traces: Traces, trial: Trial) -> list[QuantityResiduals]:
    def place(stop: int) -> str:
        run = traces.experiments[np.searchsorted(traces.offsets, stop, "right") - 1]
        return f"experiment {run}, " * (len(traces.experiments) > 1) + f"t = {traces.time[stop]:g}"

    stops = np.arange(len(traces.time))
    experiment = np.searchsorted(traces.offsets, stops, "right")
    starts = len(traces.experiments)  # that each quantity was free to choose
    return _quantities(traces.measured, traces.data, trial, traces.time, experiment, starts, place)


def of_relation(
    target: str, inputs: Sequence[str], points: np.ndarray, data: Measurements, trial: Trial
) -> list[QuantityResiduals]:
    def place(stop: int) -> str:
        return ", ".join(f"{name} = {x:g}" for name, x in zip(inputs, points[:, stop]))

    none = np.zeros(points.shape[1])
    return _quantities([target], data, trial, none, none, 0, place)


def _quantities(
    names: Sequence[str], data: Measurements, trial: Trial, time: np.ndarray,
    experiment: np.ndarray, starts: int, place: Callable[[int], str],
) -> list[QuantityResiduals]:  # fmt: skip
    """`time`, `experiment` and `place` are by stop."""
    found, predicted = [], trial.state.prediction.values
    for column, name in enumerate(names):
        own = np.flatnonzero(data.column == column)
        stops = data.stop[own]
        sample = Residuals(trial.residuals[own], predicted[own], time[stops], experiment[stops])
        where = partial(lambda stops, i: place(stops[i]), stops)
        spent = starts + len(trial.covariance) / len(names)
        found.append(QuantityResiduals(name, sample, data.value[own], where, spent=spent))
    return found
