"""What a `KineticPredictor` has found, in the terms of kinetics."""

from typing import Literal, NamedTuple

import numpy as np

from hybridmodels.expressions import GAS_CONSTANT

from .bounded import BoundedPredictor
from .frozen import unfrozen
from .kinetic import z_at

_POINTS = 41
_LOWEST = 0.02  # of an amount's highest value: where its first order is read, if the data go so low
_IDLE = 0.02  # of a rate; an input that changes it by less over its whole range has no effect


class Dependence(NamedTuple):
    """How a rate depends on one input, with the others in the middle of their ranges."""

    kind: Literal["order", "activation energy", "slope", "none"]
    """d log r / d log x; -R d log r / d(1 / T) in J/mol; dr / dx; or no effect."""
    first: float
    middle: float
    last: float
    """At the low end of the data, halfway, and at the high end."""
    overall: float
    """From end to end."""
    unit: str | None = None
    """What a temperature was taken to be in: "kelvin" or "Celsius"."""


def dependences(predictor: BoundedPredictor) -> dict[str, Dependence]:
    """By input. Empty unless it is a kinetic predictor of one output, and no correction."""
    predictor = unfrozen(predictor)
    inner = predictor.inner
    if not predictor.is_kinetic or inner.corrects or inner.out_size > 1:
        return {}
    ranges = np.array([predictor.in_scaler.span(i) for i in range(inner.in_size)])
    is_positive = predictor.out_scaler.bounds[0, 0] >= 0
    found = {}
    for i, (key, coordinate) in enumerate(zip(predictor.input_keys, inner.basis.coordinates)):
        low, high = ranges[i]
        points = np.tile(ranges.mean(axis=1), (_POINTS, 1))
        if coordinate == "log":
            points[:, i] = np.geomspace(max(low, _LOWEST * high), high, _POINTS)
            kind, along = "order", np.log(points[:, i])
        else:
            points[:, i] = along = np.linspace(low, high, _POINTS)
            kind = "activation energy" if coordinate == "reciprocal" else "slope"
        if coordinate == "reciprocal":
            along = -1 / (GAS_CONSTANT * (along + inner.basis.offset[i]))
        rate = _in_numpy(predictor, points)
        is_idle = np.ptp(rate) <= _IDLE * np.abs(rate).max()
        rate = rate if kind == "slope" or not is_positive else np.log(rate)
        slopes, overall = np.diff(rate) / np.diff(along), (rate[-1] - rate[0]) / np.ptp(along)
        unit = {"K": "kelvin", "C": "Celsius"}.get(dict(inner.temperatures).get(i, ""))
        local = slopes[[0, _POINTS // 2, -1]].tolist()
        found[key] = Dependence(
            "none" if is_idle else kind, local[0], local[1], local[2], float(overall), unit
        )
    return found


def _in_numpy(predictor: BoundedPredictor, points: np.ndarray) -> np.ndarray:
    """The rate at each row. Every summary needs it, and JAX would compile for longer than a fit."""
    inner, scaler = predictor.inner, predictor.out_scaler
    basis, weights = inner.basis, np.asarray(inner.weights)[0]
    z = np.array([z_at(inner.trends, basis, weights, basis.coordinate(x)) for x in points])
    rate = scaler.in_numpy(z)
    for i in predictor.vanishing:
        rate = rate * points[:, i] / (points[:, i] + basis.offset[i])
    return rate
