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
    """The error rows to shrink."""

    rows: np.ndarray
    jointly: bool
    """By the volume of their confidence region, or else by their mean variance."""

    def log_size(self, factor: np.ndarray) -> float:
        """The logarithm of that volume, or half that of the variance, under this factor."""
        rows = self.rows @ factor
        if self.jointly:
            return float(np.log(np.linalg.svd(rows, compute_uv=False)).sum())
        return float(np.log(np.linalg.norm(rows)))


class Choice(NamedTuple):
    candidate: int
    times: list[int]
    gain: float
    """In nats, beyond the choices before it."""
    factor: np.ndarray
    """Of the covariance after it."""


def choose(
    candidates: Sequence[np.ndarray], target: Target, count: int, samples: int
) -> list[Choice]:
    """The best `count` of the candidates in turn, each with its best `samples` times.

    A candidate is `(times, quantities, coordinates)`. Coordinates beyond the target's belong to
    that experiment alone, and are fitted afresh.
    """
    size = target.rows.shape[1]
    if target.jointly:  # any basis of these rows gives the same volume, and this one is accurate
        rows = target.rows / np.linalg.norm(target.rows, axis=1, keepdims=True)
        _, lengths, basis = np.linalg.svd(rows, full_matrices=False)
        target = target._replace(rows=basis[lengths > _DEPENDENT])
    factor, found = np.eye(size), []
    with serial_algebra():
        for _ in range(count):
            now = target._replace(rows=target.rows @ factor)
            blocks = [np.dstack([c[..., :size] @ factor, c[..., size:]]) for c in candidates]
            rough = [_best_times(block, now, samples, 0)[0] for block in blocks]
            shortlist = np.argsort(-np.array(rough), kind="stable")[:_SHORTLIST]
            fine = {int(i): _best_times(blocks[i], now, samples, _PASSES) for i in shortlist}
            best = max(fine, key=lambda i: fine[i][0])
            gain, times = fine[best]
            after = _factor_after(blocks[best][times])[:size]
            factor = factor @ np.linalg.qr(after.T).R.T
            found.append(Choice(best, times, gain, factor))
    return found


def _factor_after(block: np.ndarray) -> np.ndarray:
    """A factor of (I + Z'Z)^-1, the covariance after measuring these rows Z, by QR."""
    rows = block.reshape(-1, block.shape[-1])
    return np.linalg.inv(np.linalg.qr(np.vstack([rows, np.eye(rows.shape[1])]), mode="r"))


def _best_times(
    block: np.ndarray, target: Target, samples: int, passes: int
) -> tuple[float, list[int]]:
    """The gain and the times: from even spacing, one sample at a time moves to its best place."""
    rows = np.pad(target.rows, ((0, 0), (0, block.shape[-1] - target.rows.shape[1])))
    flat = block.reshape(-1, block.shape[-1])
    if passes or len(rows) + len(flat) < flat.shape[1]:
        basis = _span(rows, flat)  # noise sds and most weights of a network play no part
        rows, block = rows @ basis, block @ basis
    target = target._replace(rows=rows)
    times = np.linspace(len(block) - 1, 0, samples, endpoint=False).round().astype(int).tolist()
    gain_of_each_time = _gain_in_volume if target.jointly else _gain_in_variance
    for _ in range(passes):
        before = list(times)
        for slot in range(samples):
            others = times[:slot] + times[slot + 1 :]
            factor = _factor_after(block[others])
            gains = gain_of_each_time(block @ factor, rows @ factor)
            gains[others] = -np.inf
            times[slot] = int(gains.argmax())
        if times == before:
            break
    gain = target.log_size(np.eye(rows.shape[1])) - target.log_size(_factor_after(block[times]))
    return gain, sorted(times)


def _span(*parts: np.ndarray) -> np.ndarray:
    """Orthonormal columns for all that these rows hold beyond rounding error."""
    both = np.vstack([part / (np.linalg.norm(part) or 1.0) for part in parts])
    _, lengths, basis = np.linalg.svd(np.linalg.qr(both, mode="r"), full_matrices=False)
    return basis[lengths > _ROUNDING].T


def _log_volume(block: np.ndarray) -> np.ndarray:
    """log det(I + Z Z') for the rows Z of each time."""
    small = block if block.shape[-2] < block.shape[-1] else block.mT
    products = small @ small.mT
    if products.max(initial=0.0) < _SAFE_TO_SQUARE:
        return np.linalg.slogdet(products + np.eye(products.shape[-1])).logabsdet
    return np.log1p(np.linalg.svd(block, compute_uv=False) ** 2).sum(axis=-1)


def _gain_in_volume(block: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """What each time tells about everything, less what it would tell if the target were known."""
    others = np.linalg.qr(rows.T, "complete")[0][:, len(rows) :]
    return _log_volume(block) - _log_volume(block @ others)


def _gain_in_variance(block: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """What each time takes off the variance of `rows`: s^2 / (1 + s^2) of it along each axis."""
    _, lengths, directions = np.linalg.svd(block, full_matrices=False)
    along = ((directions @ rows.T) ** 2).sum(axis=-1)
    return (along * lengths**2 / (1 + lengths**2)).sum(axis=-1)
