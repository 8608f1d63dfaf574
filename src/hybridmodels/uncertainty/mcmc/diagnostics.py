"""Rank-normalised split R-hat and effective sample sizes, after Vehtari et al. (2021).

In NumPy, because compiling BlackJAX's versions takes longer than sampling a small model.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtri


class Marginal(NamedTuple):
    mean: float
    sd: float
    q05: float
    q50: float
    q95: float
    ess_bulk: float
    ess_tail: float
    rhat: float


@np.errstate(all="ignore")
def marginal(draws: np.ndarray) -> Marginal:
    """The summary and convergence diagnostics of one quantity's `(chains, draws)`."""
    half = draws.shape[1] // 2
    split = np.vstack([draws[:, :half], draws[:, -half:]])
    low, middle, high = np.quantile(draws, [0.05, 0.5, 0.95]).tolist()
    scores = _scores(split)
    folded = _scores(np.abs(split - np.median(split)))
    return Marginal(
        mean=float(draws.mean()),
        sd=float(draws.std(ddof=1)),
        q05=low,
        q50=middle,
        q95=high,
        ess_bulk=_effective_size(scores),
        ess_tail=min(_effective_size(1.0 * (split <= end)) for end in (low, high)),
        rhat=max(_rhat(scores), _rhat(folded)),
    )


def _scores(x: np.ndarray) -> np.ndarray:
    """The normal quantiles of the ranks. Equal draws share theirs."""
    _, index, counts = np.unique(x, return_inverse=True, return_counts=True)
    ranks = np.cumsum(counts) - (counts - 1) / 2
    return ndtri((ranks - 3 / 8) / (x.size + 1 / 4))[index].reshape(x.shape)


def _variances(x: np.ndarray) -> tuple[float, float]:
    """Within the chains, and of all together."""
    return x.var(axis=1, ddof=1).mean(), x.var(axis=1).mean() + x.mean(axis=1).var(ddof=1)


def _rhat(x: np.ndarray) -> float:
    within, total = _variances(x)
    return float(np.sqrt(total / within))


def _effective_size(x: np.ndarray) -> float:
    """The effective sample size of `(chains, draws)`: count / (1 + 2 sum(autocorrelations))."""
    count = x.shape[1]
    within, total = _variances(x)
    power = np.abs(np.fft.rfft(x - x.mean(axis=1, keepdims=True), 2 * count)) ** 2
    correlation = 1 - (within - np.fft.irfft(power.mean(axis=0))[:count] / count) / total
    correlation[0] = 1.0
    # Geyer: sums of neighbours are positive and falling, and what breaks that is noise.
    pairs = correlation[: count - count % 2].reshape(-1, 2).sum(axis=1)
    kept = np.maximum(np.minimum.accumulate(pairs), 0)
    last = min(2 * np.count_nonzero(kept), count - 1)
    autocorrelation_time = 2 * kept.sum() - 1 + max(correlation[last], 0)
    return float(x.size / max(autocorrelation_time, 1 / np.log10(x.size)))
