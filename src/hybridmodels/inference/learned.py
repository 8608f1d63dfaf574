"""Build the predictors that `learn` asks for, scaled to the data."""

import math
from collections.abc import Mapping

import equinox as eqx
import numpy as np

from hybridmodels.equations import Learned, System
from hybridmodels.expressions import Name, fold
from hybridmodels.models import Model, from_text, gates
from hybridmodels.predictors import (
    BoundedPredictor,
    BoundScaler,
    MLPPredictor,
    NeuralNPolynomial,
)
from hybridmodels.simulation.batches import Samples, at_samples
from hybridmodels.simulation.columns import Columns
from hybridmodels.simulation.inputs import experiment_of_rows, read_input

_WIDTH = 12  # hidden units
_LOG_RANGE = 100  # a positive range whose ends differ by this factor is scaled by its logarithm
_ROWS = 1000  # of the table, at most, at which defined inputs are worked out
_SHARP = 1.5  # one hidden layer bends less than two, so its units start steeper


def with_learned(
    model: Model,
    columns: Columns,
    measured: Mapping[str, np.ndarray],
    sizes: Mapping[str, float],
    seed: int,
) -> Model:
    """The model with a new predictor for each learned function that has none yet."""
    system = model.equations
    assert system is not None
    predictors, seen = dict(model.predictors), _input_values(system, columns, measured)
    for i, (name, learned) in enumerate(system.learned.items()):
        if name not in predictors:
            ranges = [_range(seen[key], sizes.get(key, 1.0)) for key in learned.inputs]
            predictors[name] = _predictor(learned, ranges, sizes[name], (seed, i))
    widths = {state: gates.WIDTH * sizes[state] for state in system.states}
    return model.with_predictors(gates.with_gate_widths(system, predictors, widths))


def _input_values(
    system: System, columns: Columns, measured: Mapping[str, np.ndarray]
) -> dict[str, list[float]]:
    """The values of the learned functions' inputs, at the rows where the table settles them."""
    data = columns.data
    wanted = {key: [] for learned in system.learned.values() for key in learned.inputs}
    reached = from_text.reached(system, map(Name, wanted))
    table = {name: cells for name, cells in measured.items() if name in reached}
    rows = Samples(experiment_of_rows(data), data.time, np.arange(len(data.time)))
    for name in reached.intersection(system.inputs):
        table[name] = at_samples(read_input(columns, name), rows, data.offsets)
    table["t"] = data.time
    for name in wanted.keys() & table.keys():
        wanted[name] = [np.nanmin(table[name]), np.nanmax(table[name])]
    defined = {name: expr for name, expr in system.definitions.items() if name in reached}
    if missing := [name for name in wanted if name in defined and not wanted[name]]:
        starts = {name: c.start for name, c in system.constants.items() if c.start is not None}
        for row in np.unique(np.linspace(0, len(data.time) - 1, _ROWS).astype(int)):
            known = starts | {n: float(x[row]) for n, x in table.items() if not math.isnan(x[row])}
            for name, expr in defined.items():
                if (value := fold(expr, known)) is not None and math.isfinite(value):
                    known.setdefault(name, value)
            for name in known.keys() & missing:
                wanted[name].append(known[name])
    return wanted


def _range(values: list[float], size: float) -> tuple[float, float]:
    """That of an input's values; or one around its typical `size`, if they show none."""
    if not values:
        return 0.0, 2 * size
    low, high = min(values), max(values)
    return (low, high) if high > low else (low - 0.5 * size, high + 0.5 * size)


def _predictor(
    learned: Learned, ranges: list[tuple[float, float]], size: float, key: tuple[int, int]
) -> BoundedPredictor:
    """A small network whose output starts flat, at the size that the data suggest."""
    lower, upper, count = learned.lower, learned.upper, len(learned.inputs)
    log = lower >= 0 if math.isinf(upper) else lower > 0 and upper >= _LOG_RANGE * lower
    level = 0.0  # the logit of where `size` lies in a bounded range, kept off its ends
    if math.isfinite(upper - lower) and lower >= 0:
        warp = math.log if log else float
        share = (warp(size) - warp(lower)) / (warp(upper) - warp(lower))
        share = min(max(share, 0.05 if lower else 1e-6), 0.9)
        level = math.log(share / (1 - share))
    outputs = len(learned.exponents) if learned.exponents else 1
    inner = MLPPredictor(count, outputs, _WIDTH, depth=1, key=key)
    inner = eqx.tree_at(
        lambda net: (net.weights[0], net.biases[0], net.biases[-1]),
        inner,
        (
            _SHARP * count**0.5 * inner.weights[0],
            _SHARP * inner.biases[0],
            inner.biases[-1] + level / outputs,
        ),
    )
    return BoundedPredictor(
        NeuralNPolynomial(inner, learned.exponents, count) if learned.exponents else inner,
        learned.inputs,
        ranges,
        BoundScaler((lower, upper), "log" if log else "linear", size),
        input_warp=["log" if 0 < _LOG_RANGE * low <= high else "linear" for low, high in ranges],
    )
