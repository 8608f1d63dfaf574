"""The measurement that would best tell two close candidates apart."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np

_OPTIONS, _MOST_PAIRS = 64, 4
_BEYOND = 0.25  # of its range: how far a setting may lie outside what was seen
_ON_EDGE = 0.2  # shares are drawn so far beyond 0 and 1 and clipped, since extremes tell most


class Separation(NamedTuple):
    """The experiment in which two candidates, counted from 0, disagree the most."""

    between: tuple[int, int]
    settings: dict[str, float]
    measure: str
    time: float | None
    distance: float  # in standard deviations, after their constants have adjusted
    doses: tuple[str, ...] = ()  # as `add` statements


class SettingRange(NamedTuple):
    """Of something that an experiment sets, as far as it has been seen."""

    name: str
    low: float
    high: float


class Expectation(NamedTuple):
    """What a candidate expects of one experiment."""

    values: np.ndarray  # (times, quantities)
    covariance: np.ndarray  # of the flattened values, from that of its constants


Forecaster = Callable[[np.ndarray], Expectation | None]
"""One candidate's forecast for given settings, or None where it cannot be solved."""


def _options(variables: Sequence[SettingRange]) -> Iterator[np.ndarray]:
    """Settings within the ranges that were seen, and a little beyond."""
    low, high = np.array([(x.low, x.high) for x in variables]).reshape(-1, 2).T
    margin = _BEYOND * (high - low)
    least = np.where(low >= 0, np.maximum(low - margin, low / 2), low - margin)
    shares = (
        np.random.default_rng(0).uniform(-_ON_EDGE, 1 + _ON_EDGE, (_OPTIONS, len(low))).clip(0, 1)
    )
    for row in (least + shares * (high + margin - least))[: _OPTIONS if len(low) else 1]:
        yield np.array([float(f"{value:.3g}") for value in row])


@np.errstate(all="ignore")
def best_separations(
    forecasters: Iterable[Forecaster],
    variables: Sequence[SettingRange],
    noise: Callable[[np.ndarray], np.ndarray],
    quantities: Sequence[str],
    times: np.ndarray | None = None,
) -> tuple[Separation, ...]:
    """The best settings for the first candidate against each of the next few."""
    leader, *rivals = islice(forecasters, 1 + _MOST_PAIRS)
    best: dict[int, Separation] = {}
    for option in _options(variables):
        first = leader(option)
        if first is None:
            continue
        variances = noise(first.values).ravel() ** 2
        for i, rival in enumerate(rivals, 1):
            second = rival(option)
            found = second and _distance(first, second, variances)
            if found and (i not in best or found[0] > best[i].distance):
                distance, widest = found
                when, which = divmod(widest, len(quantities))
                settings = {x.name: float(v) for x, v in zip(variables, option) if x.high > x.low}
                time = None if times is None else float(times[when])
                best[i] = Separation((0, i), settings, quantities[which], time, distance)
    return tuple(best[i] for i in sorted(best))


def _distance(
    first: Expectation, second: Expectation, variances: np.ndarray
) -> tuple[float, int] | None:
    """Mahalanobis's distance between two forecasts, and the value in which they differ most.

    The covariance is the sum of theirs and of the noise's `variances`.
    """
    gap = (first.values - second.values).ravel()
    covariance = first.covariance + second.covariance + np.diag(variances)
    if not np.isfinite(covariance.sum() + gap.sum()):
        return None
    sd = np.sqrt(np.diag(covariance)) + 1e-300
    correlation, z = covariance / np.outer(sd, sd) + 1e-9 * np.eye(len(gap)), gap / sd
    return float(np.sqrt(np.abs(z @ np.linalg.solve(correlation, z)))), int(np.abs(z).argmax())
