"""Choose the experiments and sampling times that would tell most.

Everything is linearised at the fit, in coordinates where its errors are standard normal. A
measurement is a row there, and adds its outer product to the information.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hybridmodels.runtime.workers import serial_algebra

_SHORTLIST = 8  # how many candidates get their times optimised


class Target(NamedTuple):
    """The rows of errors to shrink."""

    rows: np.ndarray
    jointly: bool
    """By the volume of their confidence region, or else by their mean variance."""

    def sigma(self, root: np.ndarray) -> float:
        """The logarithm of that volume, or of the root of that variance."""
        rows = self.rows @ root
        if self.jointly:
            return float(np.log(np.linalg.svd(rows, compute_uv=False)).sum())
        return float(np.log(np.linalg.norm(rows)))


class Choice(NamedTuple):
    candidate: int
    times: list[int]
    gain: float
    """In nats, beyond the choices before it."""
    factor: np.ndarray
    """What is left of the errors after it."""


def choose(
    candidates: Sequence[np.ndarray], target: Target, count: int, samples: int
) -> list[Choice]:
    """Each candidate is `(times, quantities, coordinates)`.

    Coordinates beyond the target's belong to that experiment alone, and are fitted afresh.
    """
    size = target.rows.shape[1]
    if target.jointly:  # any basis of these rows gives the same volume, and this one is accurate
        rows = target.rows / np.linalg.norm(target.rows, axis=1, keepdims=True)
        _, lengths, basis = np.linalg.svd(rows, full_matrices=False)
        target = target._replace(rows=basis[lengths > 1e-11])
    root, found = np.eye(size), []
    with serial_algebra():
        for _ in range(count):
            now = target._replace(rows=target.rows @ root)
            blocks = [np.dstack([c[..., :size] @ root, c[..., size:]]) for c in candidates]
            rough = [_best_times(block, now, samples, 0)[0] for block in blocks]
            shortlist = np.argsort(-np.array(rough), kind="stable")[:_SHORTLIST]
            fine = {int(i): _best_times(blocks[i], now, samples, 3) for i in shortlist}
            best = max(fine, key=lambda i: fine[i][0])
            gain, times = fine[best]
            left = _left(blocks[best][times])[:size]
            root = root @ np.linalg.qr(left.T).R.T
            found.append(Choice(best, times, gain, root))
    return found


def _left(block: np.ndarray) -> np.ndarray:
    """A root of the covariance after these measurements."""
    rows = block.reshape(-1, block.shape[-1])
    return np.linalg.inv(np.linalg.qr(np.vstack([rows, np.eye(rows.shape[1])]), mode="r"))


def _best_times(
    block: np.ndarray, target: Target, samples: int, passes: int
) -> tuple[float, list[int]]:
    """Start from even spacing, and move one sample at a time to its best place."""
    rows = np.pad(target.rows, ((0, 0), (0, block.shape[-1] - target.rows.shape[1])))
    flat = block.reshape(-1, block.shape[-1])
    if passes or len(rows) + len(flat) < flat.shape[1]:
        basis = _span(rows, flat)  # deviations and most weights of a network play no part
        rows, block = rows @ basis, block @ basis
    target = target._replace(rows=rows)
    times = np.linspace(len(block) - 1, 0, samples, endpoint=False).round().astype(int).tolist()
    for _ in range(passes):
        before = list(times)
        for slot in range(samples):
            others = times[:slot] + times[slot + 1 :]
            root = _left(block[others])
            gains = (_in_volume if target.jointly else _in_variance)(block @ root, rows @ root)
            gains[others] = -np.inf
            times[slot] = int(gains.argmax())
        if times == before:
            break
    return target.sigma(np.eye(rows.shape[1])) - target.sigma(_left(block[times])), sorted(times)


def _span(*parts: np.ndarray) -> np.ndarray:
    """Orthonormal columns for all that these rows hold beyond rounding error."""
    both = np.vstack([part / (np.linalg.norm(part) or 1.0) for part in parts])
    _, lengths, basis = np.linalg.svd(np.linalg.qr(both, mode="r"), full_matrices=False)
    return basis[lengths > 1e-14].T


def _log_volume(block: np.ndarray) -> np.ndarray:
    small = block if block.shape[-2] < block.shape[-1] else block.mT
    products = small @ small.mT
    if products.max(initial=0.0) < 1e8:  # beyond that, squaring would round small gains away
        return np.linalg.slogdet(products + np.eye(products.shape[-1])).logabsdet
    return np.log1p(np.linalg.svd(block, compute_uv=False) ** 2).sum(axis=-1)


def _in_volume(block: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """What each time tells about everything, less what it would tell if the target were known."""
    others = np.linalg.qr(rows.T, "complete")[0][:, len(rows) :]
    return _log_volume(block) - _log_volume(block @ others)


def _in_variance(block: np.ndarray, rows: np.ndarray) -> np.ndarray:
    _, lengths, directions = np.linalg.svd(block, full_matrices=False)
    along = ((directions @ rows.T) ** 2).sum(axis=-1)
    return (along * lengths**2 / (1 + lengths**2)).sum(axis=-1)
