"""Build the predictors that `learn` asks for, scaled to the data."""

import math
from collections.abc import Mapping
from dataclasses import replace

import equinox as eqx
import numpy as np

from hybridmodels.equations import Learned, System
from hybridmodels.expressions import Name, Num, names
from hybridmodels.expressions.vectorising import on_arrays
from hybridmodels.models import Model, from_text, gates
from hybridmodels.models.depletion import Depletion
from hybridmodels.predictors import (
    BoundedPredictor,
    BoundScaler,
    KineticPredictor,
    MLPPredictor,
    NeuralNPolynomial,
)
from hybridmodels.predictors.basis import NOISE_BELOW_ZERO
from hybridmodels.predictors.kinetic import temperature_unit
from hybridmodels.simulation.batches import Samples, at_samples
from hybridmodels.simulation.columns import Columns, cells
from hybridmodels.simulation.inputs import read_input
from hybridmodels.simulation.kelvin import scale_of_unit

_WIDTH = 12  # hidden units
_LOG_RANGE = 100  # a positive range whose ends differ by this factor is scaled by its logarithm

Range = tuple[float, float]


def with_learned(
    model: Model,
    columns: Columns,
    sizes: Mapping[str, float],
    seed: int,
    visited: Mapping[str, np.ndarray],
) -> Model:
    """The model with a new predictor for each learned function that has none yet.

    `visited` has values of inputs that the table does not settle, if an earlier fit has shown them.
    """
    system = model.equations
    assert system is not None
    predictors, seen = dict(model.predictors), {**values_seen(system, columns), **visited}
    signed = [name for name, x in seen.items() if x.min() < -NOISE_BELOW_ZERO * x.max()]
    depletion = Depletion(system, sizes, seen, signed)
    for i, (name, learned) in enumerate(system.learned.items()):
        if name in predictors:
            continue
        ranges = {key: _range(key, sizes.get(key, 1.0), depletion) for key in learned.inputs}
        units = {key: _temperature_unit(key, ranges[key], columns) for key in ranges}
        temperatures = {key: unit for key, unit in units.items() if unit}
        vanishing = [
            key
            for key in depletion.vanishing(name)
            if key not in temperatures and ranges[key][1] > 0
        ]
        ranges |= {key: (max(ranges[key][0], 0.0), ranges[key][1]) for key in vanishing}
        if learned.form.kind in ("kinetic", "correction"):
            inner, scaler = _kinetic(learned, ranges, sizes[name], temperatures)
        else:
            inner, scaler = _network(learned, sizes[name], (seed, i))
        warps = ["log" if 0 < _LOG_RANGE * a <= b else "linear" for a, b in ranges.values()]
        predictors[name] = BoundedPredictor(
            inner, [*ranges], [*ranges.values()], scaler, input_warp=warps, vanishes_with=vanishing
        )
    widths = {state: gates.WIDTH * sizes[state] for state in depletion.unprotected(predictors)}
    return replace(model, predictors=gates.with_gate_widths(system, predictors, widths))


def values_seen(system: System, columns: Columns) -> dict[str, np.ndarray]:
    """The values that the table settles, of time, inputs, states and definitions.

    A state that is measured also has its starts. One that is not has no entry, nor has whatever
    depends on a fitted constant.
    """
    data = columns.data
    measured = {name: cells(data, column) for name, column in columns.measured.items()}
    rows = Samples(data.experiment_of_rows(), data.time, np.arange(len(data.time)))
    doses = {dose.column for dose in system.doses}
    moving = [*system.rates.values(), *system.beside_rates, *system.initial.values()]
    read = from_text.reached(system, [*moving, *map(Name, system.learned)])
    given = {"t": data.time} | {
        name: at_samples(read_input(columns, name), rows, data.offsets)
        for name in system.inputs
        if name in read and name not in doses and columns.find(name)
    }
    at_rows = _with_definitions(system, {**given, **measured})
    first = {
        name: np.broadcast_to(x, data.time.shape)[data.offsets[:-1]] for name, x in given.items()
    }
    first = _with_definitions(system, first | {"t": np.zeros(len(data))})
    for state in system.states:
        if state in system.algebraic_states:  # whose start is a mere guess
            continue
        start = system.initial.get(state, Num(0))
        if system.depends(start) <= first.keys() and not system.equilibration:
            first[state] = on_arrays(start, first)
    first = _with_definitions(system, first)
    found = {name: np.append(x, first.get(name, ())) for name, x in at_rows.items()}
    finite = {name: x[np.isfinite(x)] for name, x in found.items()}
    return {name: x for name, x in finite.items() if x.size}


def _with_definitions(system: System, values: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The values, and those of each definition that follows from them."""
    found = dict(values)
    for name, expr in system.definitions.items():
        if name not in found and found.keys() >= set(names(expr)):
            found[name] = on_arrays(expr, found)
    return found


def _range(key: str, size: float, depletion: Depletion) -> Range:
    """That of an input's values; or one around its typical `size`, if they show none."""
    if key not in depletion.seen:
        return -2 * size * depletion.can_be_negative(key), 2 * size
    low, high = float(depletion.seen[key].min()), float(depletion.seen[key].max())
    if high - low > 1e-9 * abs(high):
        return low, high
    margin = 0.02 * high if temperature_unit(key, low, high) and high > 0 else 0.5 * size
    return low - margin, high + margin


def _temperature_unit(key: str, limits: Range, columns: Columns) -> str | None:
    """By the unit of its column, or else by its name. A state that comes near 0 is an amount."""
    system, (low, high) = columns.model.equations, limits
    if system is None or key in system.species:
        return None
    if unit := columns.data.units.get(columns.find(key) or key, "").strip():
        return scale_of_unit(unit)
    may_run_out = key in system.states and low < 0.1 * high and not key.lower().startswith("temp")
    return None if may_run_out else temperature_unit(key, low, high)


def _kinetic(
    learned: Learned, ranges: Mapping[str, Range], size: float, temperatures: Mapping[str, str]
) -> tuple[eqx.Module, BoundScaler]:
    """It starts at the `size` that the data suggest."""
    trends = dict(zip(learned.inputs, learned.trends))
    inner = KineticPredictor(
        len(ranges),
        increasing=[key for key in trends if trends[key] > 0],
        decreasing=[key for key in trends if trends[key] < 0],
        temperatures=temperatures,
    )
    if learned.corrects:  # the model's text multiplies it by its formula
        inner = inner.over(learned.inputs, [*ranges.values()], False, None, ())
        return inner, BoundScaler((0, None), "log")
    return inner, BoundScaler((learned.lower, learned.upper), scale=size)


def _network(learned: Learned, size: float, key: tuple[int, int]) -> tuple[eqx.Module, BoundScaler]:
    """A small network whose output starts flat, at the `size` that the data suggest."""
    lower, upper, exponents = learned.lower, learned.upper, learned.form.exponents
    log = lower >= 0 if math.isinf(upper) else lower > 0 and upper >= _LOG_RANGE * lower
    level = 0.0  # the logit of where `size` lies in a bounded range, kept off its ends
    if math.isfinite(upper - lower) and lower >= 0:
        warp = math.log if log else float
        share = (warp(size) - warp(lower)) / (warp(upper) - warp(lower))
        share = min(max(share, 0.05 if lower else 1e-6), 0.9)
        level = math.log(share / (1 - share))
    count, outputs = len(learned.inputs), len(exponents) or 1
    inner = MLPPredictor(count, outputs, _WIDTH, depth=1, key=key)
    inner = eqx.tree_at(lambda net: net.biases[-1], inner, inner.biases[-1] + level / outputs)
    inner = NeuralNPolynomial(inner, exponents, count) if exponents else inner
    return inner, BoundScaler((lower, upper), "log" if log else "linear", size)
