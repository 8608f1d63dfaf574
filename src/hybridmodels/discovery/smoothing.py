"""A first picture of the trajectories, before there is any model of them."""

from typing import NamedTuple

import numpy as np
from scipy.interpolate import BSpline
from scipy.linalg import eigh

from .ranking import estimate_noise
from .traces import Traces

_DEGREE, _MOST_KNOTS = 5, 200


class Smooth(NamedTuple):
    curves: np.ndarray  # (3, stops, columns): values, slopes and second derivatives
    deviation: np.ndarray  # of each measurement


class _Spline:
    """Penalised splines through one column of one run, for every strength of the penalty."""

    def __init__(self, time: np.ndarray, values: np.ndarray, weights: np.ndarray) -> None:
        self.distinct = np.unique(time)
        self.degree = min(_DEGREE, len(self.distinct) - 1)
        sites = np.quantile(self.distinct, np.linspace(0, 1, min(len(self.distinct), _MOST_KNOTS)))
        inner = sites[3:-3] if self.degree == _DEGREE else []
        self.knots = np.r_[[sites[0]] * (self.degree + 1), inner, [sites[-1]] * (self.degree + 1)]
        basis = BSpline(self.knots, np.eye(len(self.knots) - self.degree - 1), self.degree)
        design = basis(time) * weights[:, None]
        self.order = min(3, self.degree)
        nodes = sites[:-1, None] + np.diff(sites)[:, None] * [0.113, 0.5, 0.887]  # Gauss's
        rough = basis(nodes.ravel(), self.order) * np.repeat(np.diff(sites), 3)[:, None] ** 0.5
        gram, penalty = design.T @ design, rough.T @ rough
        self.unit = np.median(np.diag(gram) / np.diag(penalty))
        both = gram + self.unit * penalty
        seen, self.modes = eigh(gram, both + 1e-13 * np.diag(np.diag(both)))
        self.seen = np.clip(seen, 1e-14, 1.0)
        self.pull = self.modes.T @ (design.T @ (values * weights))
        self.count = len(values)
        self.rest = np.sum(
            (design @ (self.modes @ (self.pull / self.seen)) - values * weights) ** 2
        )

    def _kept(self, strength: np.ndarray) -> np.ndarray:
        return self.seen / (self.seen + strength * self.unit**-1 * (1 - self.seen))

    def assess(self, strengths: np.ndarray) -> np.ndarray:
        """The sum of squares and the degrees of freedom, at each strength."""
        kept = self._kept(strengths[:, None])
        return np.array([self.rest + (1 - kept) ** 2 @ (self.pull**2 / self.seen), kept.sum(1)])

    def at(self, time: np.ndarray, strength: np.ndarray) -> np.ndarray:
        coefficients = self.modes @ (self._kept(strength) * self.pull / self.seen)
        curve = BSpline(self.knots, coefficients, self.degree)
        return np.array([curve(np.clip(time, *self.distinct[[0, -1]]), n) for n in range(3)])


def _smooth_column(
    traces: Traces, column: int, values: np.ndarray, deviation: np.ndarray, least: float
) -> tuple[np.ndarray, float, float]:
    """The curves, the share of the noise that they follow, and how badly they would predict.

    All runs share one strength, chosen by generalised cross-validation.
    """
    span, stops = np.ptp(traces.time), traces.data.stop[traces.data.column == column]
    weights = np.exp(np.log(deviation).mean()) / deviation
    curves, splines = np.zeros((3, len(traces.time))), []
    for run in traces.runs:
        rows = slice(*np.searchsorted(stops, [run.start, run.stop]))
        time = traces.time[stops[rows]] / span
        if len(np.unique(time)) > 1:
            splines.append((run, _Spline(time, values[rows], weights[rows])))
        else:
            curves[0, run] = (values[rows] if len(time) else values).mean()
    if not splines:
        return curves, 0.0, 0.0
    strengths = np.median([spline.unit for _, spline in splines]) * np.geomspace(1e-4, 1e11, 46)
    squares, freedom = np.sum([spline.assess(strengths) for _, spline in splines], axis=0)
    followed = np.minimum(freedom / sum(spline.count for _, spline in splines), 1 - 1e-9)
    errors = squares / (1 - followed) ** 2 * np.exp(0.4 * followed)  # the last guards against luck
    best = np.argmin(np.where(followed >= least, errors, np.inf))
    for run, spline in splines:
        curves[:, run] = spline.at(traces.time[run] / span, strengths[best])
    return curves / span ** np.arange(3)[:, None], min(followed[best], 0.99), errors[best]


def _best_curves(
    traces: Traces, column: int, deviation: np.ndarray, least: float
) -> tuple[np.ndarray, float]:
    """A column that ranges over decades may be smoother in its logarithm."""
    rows = traces.data.column == column
    values = traces.data.value[rows]
    curves, followed, error = _smooth_column(traces, column, values, deviation[rows], least)
    if 0 < 10 * values.min() < values.max():
        logs = np.log(values)
        (level, slope, bend), share, other = _smooth_column(
            traces, column, logs, np.ones(len(logs)), least
        )
        if other * np.exp(2 * logs.mean()) < error:
            return np.exp(level) * np.array([slope**0, slope, bend + slope**2]), share
    return curves, followed


def smooth(traces: Traces, least: float = 0.0) -> Smooth:
    """Smooth with equal weights, and again with the noise that this reveals.

    The curves keep at least the share `least` of the measurements' degrees of freedom.
    """
    data = traces.data

    def again(deviation: np.ndarray) -> Smooth:
        curves, followed = zip(
            *(_best_curves(traces, c, deviation, least) for c in range(len(data.scale)))
        )
        curves = np.stack(curves, axis=-1)
        deviation = estimate_noise(data, curves[0, data.stop, data.column])[1]
        deviation /= np.sqrt(1 - np.array(followed))[data.column]
        # Near zero, a rough curve says little about how small the noise is.
        typical = np.bincount(data.column, deviation) / np.bincount(data.column)
        return Smooth(curves, np.hypot(deviation, 0.1 * typical[data.column]))

    return again(again(data.scale[data.column]).deviation)
