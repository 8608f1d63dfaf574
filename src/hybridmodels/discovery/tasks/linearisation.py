"""How the measurements of a trajectory would respond to a change of its rates.

About a path y(t) with the Jacobian J(t), a change df of the rates moves the states by s, where

    s' = J s + df,   so over a step h:   s <- exp(hJ) s + h phi(hJ) df,   phi(z) = (exp(z) - 1) / z.

The change df is given at some of the stops, and is linear between them.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.linalg import expm, solve_triangular

from hybridmodels.discovery.search.ranking import FLOOR, FormulaFit
from hybridmodels.discovery.search.regression import Response, compressed
from hybridmodels.inference.autocorrelation import whitened

from .smoothing import SmoothedData

# The size of one linearisation, which bounds its time and memory.
_MOST_POINTS, _MOST_INTERVALS, _MOST_EFFECTS = 200, 48, 2e7
_LEAST_POINTS = 8  # in each interval
_DIFFERENCE = 1e-6  # of a state's size, for the Jacobian
_SMOOTHED_FLOOR = 0.1  # no formula should fit the smoothed data better than this mean square


class _Reference(NamedTuple):
    """A path to linearise about."""

    # For each stop:
    path: np.ndarray
    rates: np.ndarray  # the unknown functions
    jacobian: np.ndarray
    # For each observation:
    residuals: np.ndarray  # whitened
    weights: np.ndarray  # that whiten them
    rate_errors: np.ndarray | None = None
    """How far `rates` may be off, apart from any formula."""


class _IntervalResponse(NamedTuple):
    """One interval's share of the fields of a `Response`."""

    operators: np.ndarray
    residuals: np.ndarray
    rest: float
    hidden: int


def linearise(
    smoothed: SmoothedData, fit: FormulaFit | None, intervals: Sequence[slice]
) -> Response:
    """About the path of a fit, or else the smoothed data. Each interval has a free start."""
    reference = _about_fit(smoothed, fit) if fit else _about_smoothed(smoothed)
    courses, outputs = smoothed.courses, reference.rates.shape[1]
    intervals = intervals[:: math.ceil(len(intervals) / _MOST_INTERVALS)]
    lengths = [interval.stop - interval.start for interval in intervals]
    room = _MOST_EFFECTS / (max(lengths) * reference.path.shape[1] * outputs)
    share = min(1, max(min(_MOST_POINTS, room), _LEAST_POINTS * len(intervals)) / sum(lengths))
    chosen = [_some_stops(interval, share) for interval in intervals]
    parts = [_respond(smoothed, reference, *pair) for pair in zip(intervals, chosen)]

    stops, residuals = np.concatenate(chosen), np.concatenate([part.residuals for part in parts])
    operators = np.zeros((outputs, len(residuals), len(stops)))
    row = point = 0
    for part in parts:
        _, rows, points = part.operators.shape
        operators[:, row : row + rows, point : point + points] = part.operators
        row, point = row + rows, point + points
    floor = np.median(FLOOR * courses.scale[courses.column] * reference.weights) ** 2
    return Response(
        points=smoothed.points(reference.path)[:, stops],
        values=reference.rates[stops].T,
        operators=operators,
        residuals=residuals,
        rest=sum(part.rest for part in parts),
        hidden=sum(part.hidden for part in parts),
        floor=floor if fit else _SMOOTHED_FLOOR,
    )


def _known_jacobian(smoothed: SmoothedData) -> np.ndarray:
    """At each stop, the part that says that the derivative of a position is its speed."""
    stops, states = smoothed.path.shape
    return np.tile(np.eye(states, k=smoothed.rates.shape[1]), (stops, 1, 1))


def _about_fit(smoothed: SmoothedData, fit: FormulaFit) -> _Reference:
    path, outputs = smoothed.path_of(fit), smoothed.rates.shape[1]
    points, jacobian = smoothed.points(path), _known_jacobian(smoothed)
    rates = fit.formula.at(points, outputs)
    for i, step in enumerate(_DIFFERENCE * smoothed.sizes):
        moved = points + step * np.eye(len(points))[i][:, None]
        jacobian[:, -outputs:, i] = (fit.formula.at(moved, outputs) - rates).T / step
    residuals, weights = whitened(smoothed.courses.problem, fit.point)
    return _Reference(path, np.nan_to_num(rates.T), np.nan_to_num(jacobian), residuals, weights)


def _about_smoothed(smoothed: SmoothedData) -> _Reference:
    """The smoothed rates are themselves in error, most of all where samples are too few.

    Their relative error is taken to be the relative noise, plus their disagreement with plain
    differences, of which a part spreads to the other rates at that stop.
    """
    courses, rates = smoothed.courses, smoothed.rates
    highest, differences = smoothed.path[:, -rates.shape[1] :], rates.copy()
    for stops in smoothed.segments:
        differences[stops] = np.gradient(highest[stops], courses.time[stops], axis=0)
    typical = np.median(np.abs(rates), axis=0) + 0.1 * np.sqrt(np.mean(rates**2, axis=0)) + 1e-300
    sizes = np.abs(rates) + typical
    unresolved = np.abs(differences - rates) / sizes
    noise = np.mean(smoothed.noise / smoothed.sizes[: len(smoothed.noise)])
    errors = sizes * (noise + unresolved + 0.3 * unresolved.mean(1, keepdims=True))
    residuals = (courses.values - smoothed.path[courses.stop, courses.column]) / smoothed.sigma
    jacobian = _known_jacobian(smoothed)
    return _Reference(smoothed.path, rates, jacobian, residuals, 1 / smoothed.sigma, errors)


def _effects(
    smoothed: SmoothedData, reference: _Reference, interval: slice, points: np.ndarray
) -> np.ndarray:
    """(stops, states, causes): how the states, in units of their sizes, respond to each cause.

    The causes are the states at the first stop, and then each rate at each of the `points`.
    """
    sizes, outputs = smoothed.sizes, reference.rates.shape[1]
    states, time = len(sizes), smoothed.courses.time[interval]
    steps = np.diff(time)[:, None, None]
    jacobian = reference.jacobian[interval] * sizes / sizes[:, None]
    # The exponential of [[hJ, I], [0, 0]] has exp(hJ) and phi(hJ) as its upper blocks.
    generator = np.zeros((len(steps), 2 * states, 2 * states))
    generator[:, :states, :states] = steps * (jacobian[:-1] + jacobian[1:]) / 2
    generator[:, :states, states:] = np.eye(states)
    exponential = expm(np.nan_to_num(generator).clip(-1e9, 1e9))
    exponential = np.nan_to_num(exponential).clip(-1e3, 1e3)  # a poor fit may be wildly unstable
    propagators, gains = exponential[:, :states, :states], exponential[:, :states, -outputs:]
    middles, point_times = (time[:-1] + time[1:]) / 2, smoothed.courses.time[points]
    hats = np.transpose([np.interp(middles, point_times, hat) for hat in np.eye(len(points))])
    forcing = (steps * gains / sizes[-outputs:])[..., None] * hats[:, None, None]
    effects = np.zeros((len(time), states, states + outputs * len(points)))
    effects[0, :, :states] = np.eye(states)
    effects[1:, :, states:] = forcing.reshape(len(steps), states, -1)
    for k, propagator in enumerate(propagators):
        effects[k + 1] += propagator @ effects[k]
    return effects


def _respond(
    smoothed: SmoothedData, reference: _Reference, interval: slice, points: np.ndarray
) -> _IntervalResponse:
    """The response of one interval's observations, with its start projected out."""
    courses, sizes = smoothed.courses, smoothed.sizes
    own = slice(*np.searchsorted(courses.stop, [interval.start, interval.stop]))
    stop, column = courses.stop[own], courses.column[own]
    effects = _effects(smoothed, reference, interval, points)[stop - interval.start, column]
    effects *= (sizes[column] * reference.weights[own])[:, None]
    whole = np.nan_to_num(np.column_stack([effects, reference.residuals[own]]), posinf=0, neginf=0)
    both, rest, hidden = compressed(whole, len(sizes))
    if reference.rate_errors is not None and len(both):
        # Whiten again, for the covariance I + E E' that errors in the rates give the residuals.
        by_errors = both[:, :-1] * reference.rate_errors[points].T.ravel()
        factor = np.linalg.qr(np.vstack([np.eye(len(both)), by_errors.T]), "r")
        both = solve_triangular(factor, both, trans=1)
    operators = both[:, :-1].reshape(len(both), reference.rates.shape[1], len(points))
    return _IntervalResponse(operators.transpose(1, 0, 2), both[:, -1], rest, hidden)


def _some_stops(interval: slice, share: float) -> np.ndarray:
    """A share of the interval's stops, closer together early on, where most tends to happen."""
    length = interval.stop - interval.start
    count = min(length, max(2, round(share * length)))
    skipped = np.round(np.linspace(0, 1, count) ** 1.5 * (length - count)).astype(int)
    return interval.start + np.arange(count) + skipped
