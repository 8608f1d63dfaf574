"""A first picture of the trajectories, before there is any model of them."""

from typing import Any, NamedTuple

import numpy as np
from scipy.interpolate import BSpline
from scipy.linalg import eigh

from hybridmodels.discovery.search.ranking import estimate_noise

from .traces import Traces

_DEGREE, _MOST_KNOTS = 5, 200


class Smooth(NamedTuple):
    curves: np.ndarray  # (3, stops, columns): values, slopes and second derivatives
    deviation: np.ndarray  # of each measurement


class _Spline:
    """Penalised splines through a run's values, or each row of them, for every penalty."""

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
        self.pull = (values * weights) @ design @ self.modes
        self.count = len(time)
        fitted = (self.pull / self.seen) @ self.modes.T @ design.T
        self.rest = np.sum((fitted - values * weights) ** 2, axis=-1, keepdims=True)

    def _kept(self, strength: np.ndarray) -> np.ndarray:
        return self.seen / (self.seen + strength * self.unit**-1 * (1 - self.seen))

    def assess(self, strengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The sum of squares and the degrees of freedom, at each strength."""
        kept = self._kept(strengths[:, None])
        return self.rest + (self.pull**2 / self.seen) @ (1 - kept.T) ** 2, kept.sum(1)

    def at(self, time: np.ndarray, strength: np.ndarray) -> np.ndarray:
        coefficients = self.modes @ (self._kept(strength[..., None]) * self.pull / self.seen).T
        curve = BSpline(self.knots, coefficients, self.degree)
        return np.array([curve(np.clip(time, *self.distinct[[0, -1]]), n) for n in range(3)])


def _smooth_column(
    traces: Traces, column: int, values: np.ndarray, deviation: np.ndarray, least: float
) -> tuple[np.ndarray, float, float]:
    """The curves, the share of the noise that they follow, and how badly they would predict."""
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
    strength, followed, error = _choose([spline for _, spline in splines], least)
    for run, spline in splines:
        curves[:, run] = spline.at(traces.time[run] / span, strength)
    return curves / span ** np.arange(3)[:, None], followed, error


def _choose(splines: list[_Spline], least: float) -> tuple[Any, Any, Any]:
    """One strength for all runs, by generalised cross-validation; its share; and its error."""
    strengths = np.median([spline.unit for spline in splines]) * np.geomspace(1e-4, 1e11, 46)
    squares, freedom = (np.sum(x, 0) for x in zip(*(each.assess(strengths) for each in splines)))
    followed = np.minimum(freedom / sum(spline.count for spline in splines), 1 - 1e-9)
    errors = squares / (1 - followed) ** 2 * np.exp(0.4 * followed)  # the last guards against luck
    errors = np.where(followed >= least, errors, np.inf)
    best = errors.argmin(-1)
    return strengths[best], np.minimum(followed[best], 0.99), errors.min(-1)


def smooth_rows(time: np.ndarray, runs: list[slice], rows: np.ndarray) -> tuple[np.ndarray, Any]:
    """Many columns with the same times, equally weighted: (3, rows, stops), and their noise."""
    span = np.ptp(time)
    splines = [_Spline(time[run] / span, rows[:, run], np.ones(len(time[run]))) for run in runs]
    strength, followed, _ = _choose(splines, 0.0)
    curves = np.hstack([each.at(time[run] / span, strength) for run, each in zip(runs, splines)])
    curves = curves.transpose(0, 2, 1) / span ** np.arange(3)[:, None, None]
    return curves, np.sqrt(np.mean((curves[0] - rows) ** 2, axis=1) / (1 - followed))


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
