"""Tell from the data alone which series oscillate. A series is one quantity in one experiment.

Values stand series by series, in order of time, and `series` has the number of each one's.
"""

from typing import NamedTuple

import numpy as np

FEWEST = 10
"""Values, with which a series can be judged."""

_CLEAR = 0.5  # mean deviations, by which a swing passes the middle of its series
_SWINGS = 3  # of an oscillation; a rise and fall has two
_BY_TREND = 2  # more swings that any curve may make about a straight line


class Swings(NamedTuple):
    periods: np.ndarray
    """How many each series has; 0 if it does not oscillate."""
    are_clear: bool
    """Whether noise cannot be the cause. With few samples in a period, that cannot be told."""
    detrended: np.ndarray
    """Each value less the straight line through its series."""

    @staticmethod
    def of(values: np.ndarray, times: np.ndarray, series: np.ndarray) -> "Swings":
        """If any series oscillates clearly, only such ones count."""
        values, times = centred(values, series), centred(times, series)
        slopes = np.bincount(series, times * values) / (np.bincount(series, times**2) + 1e-300)
        detrended = values - slopes[series] * times

        def periods(least: np.ndarray | float) -> np.ndarray:
            about_line = _crossings(detrended, series, least) - _BY_TREND
            counts = np.maximum(_crossings(values, series, least), about_line)
            return np.where((counts >= _SWINGS) & (np.bincount(series) >= FEWEST), counts / 2, 0)

        clear = periods(_reach_of_noise(detrended, series))
        return Swings(clear if clear.any() else periods(0.0), bool(clear.any()), detrended)


def means(values: np.ndarray, series: np.ndarray) -> np.ndarray:
    """For each value, the mean of its series."""
    return np.bincount(series, values)[series] / np.bincount(series)[series]


def centred(values: np.ndarray, series: np.ndarray) -> np.ndarray:
    return values - means(values, series)


def _reach_of_noise(values: np.ndarray, series: np.ndarray) -> np.ndarray:
    """For each value, sd sqrt(2 log n), which the n values of noise in its series seldom pass.

    Under normal noise, the mean size of a second difference is sqrt(12 / pi) sd.
    """
    bends = np.zeros(len(values))
    bends[1:-1] = np.abs(np.diff(values, 2)) * (series[2:] == series[:-2])
    count = np.maximum(np.bincount(series), 3)
    sd = np.bincount(series, bends) / (count - 2) / np.sqrt(12 / np.pi)
    return (sd * np.sqrt(2 * np.log(count)))[series]


def _crossings(values: np.ndarray, series: np.ndarray, least: np.ndarray | float) -> np.ndarray:
    """How often each series crosses 0, from and to values that are over `least` in size."""
    is_clear = np.abs(values) > np.maximum(_CLEAR * means(np.abs(values), series), least)
    is_above, own = values[is_clear] > 0, series[is_clear]
    turns = (is_above[1:] != is_above[:-1]) & (own[1:] == own[:-1])
    return np.bincount(own[1:][turns], minlength=series[-1] + 1)
