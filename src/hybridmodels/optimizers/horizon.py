"""Growing windows: fit the early samples of an oscillation first, and then ever more of them.

Over many periods a small error of frequency puts a model out of phase with its data. So the
objective has a minimum for each whole period that it is out, and a wide one at a flat line. Over
one period it has few, and the fit to each window stays in phase over one that is twice as long.
"""

from typing import NamedTuple

import numpy as np

from hybridmodels.inference.problem import Problem
from hybridmodels.inference.subsets import restricted
from hybridmodels.inference.swings import FEWEST, Swings, centred, means

from .descent import Start, descend

_UNEXPLAINED = 0.25  # of the variance of a series, beyond which a fit has missed it
_LAGS, _CHANCE = 4, 13.3  # of Box and Pierce's test, and the 1% point of its chi-square
_RUNGS = 4  # lengths of window to each doubling
_LEAST_TIMES = 4  # in a window
_STEPS, _TOLERANCE = 30, 0.3  # of the descent in a window, which only has to reach the basin
_LEAST_NOISE = 1e-3  # of a column's size, or a short window of it could be fitted exactly


class Oscillations(NamedTuple):
    """The series that swing to and fro. A series is one quantity in one experiment."""

    observations: np.ndarray
    """Their indices, series by series, in order of time."""
    series: np.ndarray
    """For each of those, the number of its series."""
    detrended: np.ndarray
    """Its value less the straight line through the series."""
    periods: float
    """In a typical one of them."""
    are_clear: bool
    """Whether noise cannot be the cause."""

    @staticmethod
    def of(problem: Problem) -> "Oscillations | None":
        """Those of the data alone; None if there are none."""
        observations = problem.observations
        if not problem.model.states:
            return None
        key = observations.experiment * len(problem.noise) + observations.quantity
        index = np.argsort(key, kind="stable")
        series = np.cumsum(np.diff(key[index], prepend=key[index[0]]) != 0)
        times = problem.data.time[observations.row[index]]
        periods, are_clear, detrended = Swings.of(observations.observed[index], times, series)
        own = periods[series] > 0
        if not own.any():
            return None
        typical = float(np.median(periods[periods > 0]))
        return Oscillations(index[own], series[own], detrended[own], typical, are_clear)

    def are_missed(self, problem: Problem, mean: np.ndarray) -> bool:
        """Whether these predictions leave much of some oscillation, and more than noise."""
        residuals = (problem.observations.observed - mean)[self.observations]
        squares = np.bincount(self.series, residuals**2)
        is_poor = (squares > _UNEXPLAINED * np.bincount(self.series, self.detrended**2))[
            self.series
        ]
        series = self.series[is_poor]
        scores = centred(residuals[is_poor], series)
        scores /= np.sqrt(means(scores**2, series)) + 1e-300
        statistic = 0.0
        for lag in range(1, _LAGS + 1):
            products = (scores[lag:] * scores[:-lag])[series[lag:] == series[:-lag]]
            statistic += products.sum() ** 2 / max(len(products), 1)
        return statistic > min(_CHANCE, len(scores) / 2)  # few values could never reach the first

    def window(self, problem: Problem, rung: int = 0) -> Problem | None:
        """The problem up to some time: half a period at `rung` 0. None once that is all of it."""
        times = problem.data.time[problem.observations.row]
        distinct = np.unique(times[self.observations])
        first = max(len(distinct) / (2 * self.periods), _LEAST_TIMES)
        count = round(first * 2 ** (rung / _RUNGS))
        if count >= len(distinct):
            return None
        return restricted(with_least_noise(problem), times <= distinct[count - 1])


def through_windows(problem: Problem, oscillations: Oscillations, start: Start) -> np.ndarray:
    """Where descents in ever longer windows end, as a start for the whole.

    Each window is twice the last. If that loses an oscillation which was followed, a shorter one is
    tried instead, as when a learned rate meets states that the last window did not show.
    """
    x, rung, stride, was_followed = start.x, -_RUNGS, _RUNGS, False
    while (window := oscillations.window(problem, rung + stride)) is not None:
        point = descend(window, x, start.tolerances, steps=_STEPS, tolerance=_TOLERANCE).point
        is_followed = point is not None and not explains_little(window, point.mean)
        if was_followed and not is_followed and stride > 1:
            stride //= 2
        elif point is None:
            break
        else:
            x, rung, was_followed = point.x, rung + stride, is_followed
            stride = min(2 * stride, _RUNGS)
    return x


def explains_little(problem: Problem, mean: np.ndarray) -> bool:
    """Whether these predictions have an R^2 under 0.75 for some quantity."""
    quantity, observed = problem.observations.quantity, problem.observations.observed
    residual = np.bincount(quantity, (observed - mean) ** 2)
    total = np.bincount(quantity, centred(observed, quantity) ** 2)
    return bool(((residual > _UNEXPLAINED * total) & (np.bincount(quantity) >= FEWEST)).any())


def with_least_noise(problem: Problem) -> Problem:
    """With a floor under each noise sd, for a fit in which few values meet many unknowns."""
    noise_sds, lower = problem.unknowns.noise_sds, problem.space.lower.copy()
    least = np.minimum(_LEAST_NOISE * problem.sigmas.sizes, problem.space.upper[noise_sds])
    lower[noise_sds] = np.maximum(lower[noise_sds], least)
    return problem.with_space(lower=lower)
