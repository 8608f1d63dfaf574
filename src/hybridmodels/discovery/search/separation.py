"""The measurement that would best tell two tied candidates apart."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from hybridmodels.discovery.library.forms import Variable
from hybridmodels.discovery.library.terms import Formula, coordinates_of, retuned, tunable

from .candidates import Separation
from .ranking import Trial

_OPTIONS, _MOST_PAIRS = 64, 4


class Forecast(NamedTuple):
    """What a candidate expects of one experiment."""

    values: np.ndarray  # (times, quantities)
    covariance: np.ndarray  # of the flattened values, from that of its constants


def _options(variables: Sequence[Variable]) -> Iterator[np.ndarray]:
    """Settings within the ranges that were seen, and a little beyond. Edges come up often."""
    low, high = np.array([(x.low, x.high) for x in variables]).reshape(-1, 2).T
    margin = 0.25 * (high - low)
    least = np.where(low >= 0, np.maximum(low - margin, low / 2), low - margin)
    shares = np.random.default_rng(0).uniform(-0.2, 1.2, (_OPTIONS, len(low))).clip(0, 1)
    for row in least + shares * (high + margin - least):
        yield np.array([float(f"{value:.3g}") for value in row])


@np.errstate(all="ignore")
def separations(
    tied: Sequence[Trial],
    variables: Sequence[Variable],
    forecast: Callable[[Trial, np.ndarray], Forecast | None],
    noise: Callable[[np.ndarray], np.ndarray],
    quantities: Sequence[str],
    times: np.ndarray | None = None,
) -> tuple[Separation, ...]:
    """The best settings for the first candidate against each of the next few."""
    best: dict[int, Separation] = {}
    for option in _options(variables) if len(tied) > 1 else ():
        first = forecast(tied[0], option)
        for i, trial in enumerate(tied[1 : 1 + _MOST_PAIRS], 1):
            if first is None or (second := forecast(trial, option)) is None:
                continue
            gap = (first.values - second.values).ravel()
            doubt = first.covariance + second.covariance + np.diag(noise(first.values).ravel() ** 2)
            if not np.isfinite(doubt.sum() + gap.sum()):
                continue
            size = np.sqrt(np.diag(doubt)) + 1e-300
            scaled = doubt / np.outer(size, size) + 1e-9 * np.eye(len(gap))
            distance = float(np.sqrt(np.abs(gap / size @ np.linalg.solve(scaled, gap / size))))
            if i not in best or distance > best[i].distance:
                when, which = divmod(int(np.argmax(np.abs(gap) / size)), len(quantities))
                settings = {x.name: float(v) for x, v in zip(variables, option) if x.span > 0}
                time = None if times is None else float(times[when])
                best[i] = Separation((0, i), settings, quantities[which], time, distance)
    return tuple(best[i] for i in sorted(best))


def at_point(trial: Trial, point: np.ndarray) -> Forecast:
    """The formula's own values, where nothing is integrated."""
    terms, coefficients = trial.formula
    outputs, factors = len(terms[0].direction), tunable(terms)
    values = trial.formula.at(point[:, None], outputs).T
    slopes = [Formula((term,), (1.0,)).at(point[:, None], outputs).T for term in terms]
    flat = coordinates_of(factors)[0]
    for i, step in enumerate(1e-6 * np.eye(len(flat)), len(terms)):
        moved = Formula(retuned(terms, factors, flat + step), coefficients)
        change = moved.constants[i] - trial.formula.constants[i]
        slopes.append((moved.at(point[:, None], outputs).T - values) / change)
    jacobian = np.vstack(slopes).T
    return Forecast(values, jacobian @ trial.covariance @ jacobian.T)
