"""Choose the experiments and sampling times that would tell most.

Everything is linearised at the fit, in coordinates where its errors are standard normal. A
measurement is a row z there, so that after new ones the covariance is (I + sum z z')^-1. Designs
for constants are D-optimal for that subset, and those for learned rates minimise the mean variance.
Experiments are chosen greedily, and their times by exchange.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hybridmodels.runtime.workers import serial_algebra

_SHORTLIST = 8  # how many candidates get their times optimised
_PASSES = 3  # of exchange over those times
_DEPENDENT, _ROUNDING = 1e-11, 1e-14  # singular values to drop: of a target, and of any unit rows
_SAFE_TO_SQUARE = 1e8  # beyond this, Z Z' would round small gains away


class Target(NamedTuple):
    """What the design is to determine better: a row r for each quantity, whose error is r . z.

    Here z is standard normal before any new measurement.
    """

    rows: np.ndarray
    jointly: bool
    """By the volume of their confidence region, or else by their mean variance."""

    def log_size(self, factor: np.ndarray) -> float:
        """The size of the target's errors, if the covariance of z is `factor @ factor.T`.

        That is the log of the volume of their confidence region if `jointly`, and else half the log
        of their summed variance, each up to a constant.
        """
        rows = self.rows @ factor
        if self.jointly:
            return float(np.log(np.linalg.svd(rows, compute_uv=False)).sum())
        return float(np.log(np.linalg.norm(rows)))


class Choice(NamedTuple):
    candidate: int
    times: list[int]
    """Indices into the candidate's times."""
    gain: float
    """In nats, beyond the choices before it."""
    factor: np.ndarray
    """Of the covariance after it."""


def choose(
    candidates: Sequence[np.ndarray], target: Target, count: int, samples: int
) -> list[Choice]:
    """The best `count` of the candidates in turn, each with its best `samples` times.

    A candidate is an array `(times, quantities, coordinates)`: the derivatives of its measurements,
    in noise sds, by whitened coordinates, in which the present covariance is the unit matrix.
    Coordinates beyond the target's belong to that experiment alone, and are fitted afresh.
    `samples` must not exceed the number of times.
    """
    size = target.rows.shape[1]
    if target.jointly:  # any basis of these rows gives the same volume, and this one is accurate
        rows = target.rows / np.linalg.norm(target.rows, axis=1, keepdims=True)
        _, lengths, basis = np.linalg.svd(rows, full_matrices=False)
        target = target._replace(rows=basis[lengths > _DEPENDENT])
    factor, found = np.eye(size), []
    with serial_algebra():
        for _ in range(count):
            # Whiten again, by the covariance that the choices so far would leave.
            now = target._replace(rows=target.rows @ factor)
            blocks = [np.dstack([c[..., :size] @ factor, c[..., size:]]) for c in candidates]
            rough_gains = [_best_times(block, now, samples, passes=0)[0] for block in blocks]
            shortlist = np.argsort(-np.array(rough_gains), kind="stable")[:_SHORTLIST]
            optimised = {int(i): _best_times(blocks[i], now, samples, _PASSES) for i in shortlist}
            best = max(optimised, key=lambda i: optimised[i][0])
            gain, times = optimised[best]
            after = _covariance_factor_given(blocks[best][times])[:size]
            factor = factor @ np.linalg.qr(after.T).R.T  # a square factor of `after @ after.T`
            found.append(Choice(best, times, gain, factor))
    return found


def _covariance_factor_given(block: np.ndarray) -> np.ndarray:
    """F with F F' = (I + Z'Z)^-1: what a unit covariance becomes by measuring the rows Z.

    Z is `block`, `(times, quantities, coordinates)`, with its first two axes joined. QR avoids
    forming Z'Z.
    """
    rows = block.reshape(-1, block.shape[-1])
    return np.linalg.inv(np.linalg.qr(np.vstack([rows, np.eye(rows.shape[1])]), mode="r"))


def _best_times(
    block: np.ndarray, target: Target, samples: int, passes: int
) -> tuple[float, list[int]]:
    """The gain in nats of one experiment, and the indices of the `samples` times that give it.

    `block` is `(times, quantities, coordinates)`: the derivatives of each possible measurement, in
    noise sds, by coordinates whose present covariance is the unit matrix. From even spacing, each
    of up to `passes` rounds moves one sample at a time to the unused time that tells most about
    `target`. With `samples <= len(block)`, one round leaves the times distinct.
    """
    # The last coordinates are constants of this experiment alone, which the target does not read.
    target_rows = np.pad(target.rows, ((0, 0), (0, block.shape[-1] - target.rows.shape[1])))
    measurements = block.reshape(-1, block.shape[-1])
    # Dropping unused directions costs an SVD, which pays over many exchanges or if some must go.
    fewer_rows_than_coordinates = len(target_rows) + len(measurements) < measurements.shape[1]
    if passes > 0 or fewer_rows_than_coordinates:
        basis = _span(
            target_rows, measurements
        )  # noise sds and most weights of a network play no part
        target_rows, block = target_rows @ basis, block @ basis
    target = target._replace(rows=target_rows)
    # Counted back from the last time, to leave out the first, at which little has happened yet.
    time_indices = (
        np.linspace(len(block) - 1, 0, samples, endpoint=False).round().astype(int).tolist()
    )
    gain_of_each_time = _gain_in_volume if target.jointly else _gain_in_variance
    for _ in range(passes):
        before = list(time_indices)
        for slot in range(samples):
            others = time_indices[:slot] + time_indices[slot + 1 :]
            factor = _covariance_factor_given(block[others])
            gains = gain_of_each_time(block @ factor, target_rows @ factor)
            gains[others] = -np.inf
            time_indices[slot] = int(gains.argmax())
        if time_indices == before:
            break
    gain = target.log_size(np.eye(target_rows.shape[1])) - target.log_size(
        _covariance_factor_given(block[time_indices])
    )
    return gain, sorted(time_indices)


def _span(*parts: np.ndarray) -> np.ndarray:
    """An orthonormal basis, as columns, of the span of the rows of all `parts`.

    Each part is scaled to unit norm, so that only its own rounding error is dropped.
    """
    both = np.vstack([part / (np.linalg.norm(part) or 1.0) for part in parts])
    _, lengths, basis = np.linalg.svd(np.linalg.qr(both, mode="r"), full_matrices=False)
    return basis[lengths > _ROUNDING].T


def _log_volume(block: np.ndarray) -> np.ndarray:
    """For each time, log det(I + Z Z'), where Z is its `(quantities, coordinates)` of `block`."""
    small = block if block.shape[-2] < block.shape[-1] else block.mT  # the same determinant
    products = small @ small.mT
    if products.max(initial=0.0) < _SAFE_TO_SQUARE:
        return np.linalg.slogdet(products + np.eye(products.shape[-1])).logabsdet
    return np.log1p(np.linalg.svd(block, compute_uv=False) ** 2).sum(axis=-1)


def _gain_in_volume(block: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """For each time, how far measuring then lowers the log-determinant of the target's covariance.

    That is what it tells about all coordinates, less what it would tell if the target were known.
    `block` is `(times, quantities, coordinates)` and the target's `rows` are `(targets,
    coordinates)`, both in coordinates with a unit covariance.
    """
    orthogonal_to_target = np.linalg.qr(rows.T, "complete")[0][:, len(rows) :]
    return _log_volume(block) - _log_volume(block @ orthogonal_to_target)


def _gain_in_variance(block: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """For each time, how far measuring then lowers the summed variance of the target's `rows`.

    `block` is `(times, quantities, coordinates)`, in coordinates with a unit covariance. Along a
    singular vector with the value s, a measurement removes s^2 / (1 + s^2) of the variance.
    """
    _, singular_values, directions = np.linalg.svd(block, full_matrices=False)
    variance_along = ((directions @ rows.T) ** 2).sum(axis=-1)
    return (variance_along * singular_values**2 / (1 + singular_values**2)).sum(axis=-1)
