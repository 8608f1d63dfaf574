"""The trajectories as smoothing splines show them, before there is any model of them."""

from typing import NamedTuple

import numpy as np

from hybridmodels.data import DataError
from hybridmodels.discovery.library.forms import Variable
from hybridmodels.discovery.search.ranking import FLOOR, FormulaFit

from .noise_shape import as_normal, likeliest_sigmas
from .splines import Spline, choose_penalty
from .time_courses import TimeCourses

_COARSE = 20  # samples to a period, under which smoothing takes the signal for noise
_COARSE_FREEDOM, _COARSE_NOISE = 0.97, 0.05  # the least freedom then, and the most relative noise
_SINE_TRAVEL = 32**0.5  # how far a sine goes up and down in a period, in standard deviations
_DECADE = 10  # a positive column with a wider range than this may be smoother in its logarithm


class _Clock(NamedTuple):
    """A function u(t) in which to smooth, and its first two derivatives, at each stop."""

    u: np.ndarray
    first: np.ndarray
    second: np.ndarray


class _Curves(NamedTuple):
    """One smoothed column."""

    derivatives: np.ndarray  # (3, stops): its values, and their first and second derivatives
    freedom: float  # the share of the values' degrees of freedom that it uses
    error: float  # of prediction, by cross-validation


class SmoothedData:
    """The states and their rates at the stops. Of second order, speeds follow the positions."""

    def __init__(self, courses: TimeCourses) -> None:
        self.courses, order = courses, courses.order
        self.segments = [stops for stops in courses.segments if len(courses.sampled(stops)) > 1]
        """Those in which there is a curve."""
        if not self.segments:
            raise DataError(
                f"{courses.problem.data.source} has no two sample times without a dose between "
                "them, so it shows no rate. Write a model of what is known, and use explain."
            )
        curves, self.sigma = _smooth(courses, 0.0)
        self.periods = _periods(courses, curves[0])
        """About how often each of the courses' segments goes up and down."""
        if _COARSE * self.periods.sum() > len(courses.time):
            curves, sigma = _smooth(courses, _COARSE_FREEDOM)
            self.sigma = np.minimum(sigma, _COARSE_NOISE * courses.scale[courses.column])
            self.periods = _periods(courses, curves[0])
        self.path, self.rates = np.hstack(list(curves[:order])), curves[order]
        self.sizes = np.sqrt(np.mean(self.path**2, axis=0)) + 1e-300
        self.noise = courses.by_column(self.sigma)
        self.variables = self._variables()
        self.lowest = np.array([0.0 if x.is_amount else -np.inf for x in self.variables])

    def _variables(self) -> list[Variable]:
        """The states and the inputs. Noise alone may carry an amount a little below zero."""
        low, high, count = self.path.min(0), self.path.max(0), len(self.noise)
        slack = np.minimum(3 * self.noise + 0.005 * high[:count], 0.15 * high[:count])
        low[:count] = np.where(low[:count] > -slack, np.maximum(low[:count], 0), low[:count])
        states = map(Variable, self.courses.problem.model.states, low.tolist(), high.tolist())
        inputs = zip(self.courses.roles.inputs, self.courses.inputs.T)
        return [*states, *(Variable(name, u.min(), u.max()) for name, u in inputs)]

    def path_of(self, fit: FormulaFit) -> np.ndarray:
        """The states of a fit at the stops."""
        assert fit.point.prediction.states is not None
        return fit.point.prediction.states[self.courses.row]

    def points(self, path: np.ndarray) -> np.ndarray:
        """The variables along a path, as rows, with no amount below zero."""
        return np.maximum(np.hstack([path, self.courses.inputs]), self.lowest).T


def _periods(courses: TimeCourses, path: np.ndarray) -> np.ndarray:
    residuals = courses.values - path[courses.stop, courses.column]
    noise = np.sqrt(courses.by_column(residuals**2)) + FLOOR * courses.scale
    travel = [np.abs(np.diff(path[stops], axis=0)).sum(0) for stops in courses.segments]
    sd = np.hypot([path[stops].std(0) for stops in courses.segments], noise)
    return np.median(travel / sd, axis=1) / _SINE_TRAVEL


def _smooth(courses: TimeCourses, least_freedom: float) -> tuple[np.ndarray, np.ndarray]:
    """The curves, (3, stops, columns), and the sigma of each observation.

    It smooths with equal weights, and again with the noise that this reveals.
    """
    sigma = size = courses.scale[courses.column]
    observations = as_normal(courses.problem.observations)
    observations = observations._replace(observed=courses.values, censored=None, size=size)
    clocks, curves = _clocks(courses), np.zeros(0)
    for _ in range(2):
        columns = [
            _best_curves(courses, column, clocks, sigma, least_freedom)
            for column in range(len(courses.roles.measured))
        ]
        curves = np.stack([column.derivatives for column in columns], axis=-1)
        sigma, _ = likeliest_sigmas(observations, curves[0, courses.stop, courses.column])
        sigma /= np.sqrt([1 - column.freedom for column in columns])[courses.column]
        # Near zero, a rough curve says little about how small the noise is.
        sigma = np.hypot(sigma, 0.1 * courses.by_column(sigma)[courses.column])
    return curves, sigma


def _clocks(courses: TimeCourses) -> list[_Clock]:
    """Time itself; and for samples over many decades, asinh of the time since the last dose."""
    time, span = courses.time, np.ptp(courses.time)
    found = [_Clock(time / span, np.full(len(time), 1 / span), np.zeros(len(time)))]
    if courses.spans_decades:
        since = np.concatenate([time[stops] - time[stops.start] for stops in courses.segments])
        knee = since[since > 0].min()
        length, radius = np.arcsinh(since.max() / knee), np.hypot(since, knee)
        u = np.arcsinh(since / knee)
        found.append(_Clock(u / length, 1 / radius / length, -since / radius**3 / length))
    return found


def _best_curves(
    courses: TimeCourses, column: int, clocks: list[_Clock], sigma: np.ndarray, least: float
) -> _Curves:
    """The column smoothed by the clock, and on the scale, that predicts it best."""
    own = courses.column == column
    stops, values = courses.stop[own], courses.values[own]
    weights = np.exp(np.log(sigma[own]).mean()) / sigma[own]
    options = []
    for clock in clocks:
        options.append(_curves(courses.segments, clock, stops, values, weights, least))
        if 0 < _DECADE * values.min() < values.max():
            logs = np.log(values)
            of_logs = _curves(courses.segments, clock, stops, logs, np.ones(len(logs)), least)
            level, first, second = of_logs.derivatives
            derivatives = np.exp(level) * np.array([np.ones_like(first), first, second + first**2])
            error = of_logs.error * np.exp(2 * logs.mean())
            options.append(_Curves(derivatives, of_logs.freedom, error))
    return min(options, key=lambda curves: curves.error)


def _curves(
    segments: list[slice],
    clock: _Clock,
    stops: np.ndarray,
    values: np.ndarray,
    weights: np.ndarray,
    least_freedom: float,
) -> _Curves:
    """A spline for each segment, all with one penalty. `values` were measured at `stops`."""
    by_u, splines = np.zeros((3, len(clock.u))), []
    for segment in segments:
        own = slice(*np.searchsorted(stops, [segment.start, segment.stop]))
        u = clock.u[stops[own]]
        if len(np.unique(u)) > 1:
            splines.append((segment, Spline(u, values[own], weights[own])))
        else:
            by_u[0, segment] = (values[own] if len(u) else values).mean()
    if not splines:
        return _Curves(by_u, 0.0, 0.0)
    penalty, freedom, error = choose_penalty([spline for _, spline in splines], least_freedom)
    for segment, spline in splines:
        by_u[:, segment] = spline.at(clock.u[segment], penalty)
    level, first, second = by_u
    by_time = level, first * clock.first, second * clock.first**2 + first * clock.second
    return _Curves(np.array(by_time), float(freedom), float(error))
