"""Second derivatives of the data's term along the random effects.

An observation has two *channels* c, its mean and its sigma. Let J_c be their sensitivities, l_c and
l_cd the derivatives of its term by them, and w_c their Fisher information. For an effect j and any
unknown z, summed over an experiment's observations and over the channels,

    K_jz = l_cd J_cj J_dz + l_c dJ_cz/dj                      the curvature of the data's term
    t_z  = (J_c C J_c') (dw_c/dd) J_dz / 2 + w_c (J_c C)_j dJ_cz/dj    and d tr(C H) / 2 dz.
"""

import numpy as np

from .linear_mixed import LinearMixedModel, sum_by_experiment
from .point import Prediction

_NUDGE = 1e-6  # of a mean's noise or of a sigma, in the differences of the noise model's formulas
_LEAST = 1e-9  # a count's mean or dispersion may be 0


class EffectDerivatives:
    """Its columns are the model's shared values, the noise sds, and the experiment's local values.

    Those of random constants are by their effects. All sums count each experiment once.
    """

    def __init__(self, linear: LinearMixedModel, sigma: np.ndarray) -> None:
        """With all terms but those in dJ/dj, which `add` brings."""
        self.linear, unknowns, observations = linear, linear.unknowns, linear.observations
        self._experiment, given = observations.experiment, linear.prediction.sigma
        self._first_local = unknowns.model_size + len(unknowns.noise_sds)
        self._effects = self._first_local + linear.population.columns
        self._is_given = observations.noise_sd == len(unknowns.noise_sds)
        if given is not None:
            self._is_given &= sigma == given[:, 0]  # and not floored
        self._table = table = self._sensitivities(linear.x, linear.prediction)

        weight = observations.weight * linear.once[self._experiment]
        values, derivatives = _of_noise(linear, sigma)
        self._first, self._information = weight * values
        second, information_change = weight * derivatives
        by_effects = table[..., self._effects]
        self._spread = np.einsum("cnj,njk->cnk", by_effects, linear.conditional[self._experiment])
        variance = np.vecdot(self._spread, by_effects)
        self._pulls = np.einsum(
            "dn,dnz->nz", (information_change * variance).sum(axis=1) / 2, table
        )
        self._curvatures = np.einsum("dcn,cnj->jdn", second, by_effects)
        self.rows = np.zeros((len(linear.once), len(self._effects), table.shape[-1]))
        """K, as `(experiments, effects, columns)`."""

    def add(self, j: int, step: float, x: np.ndarray, prediction: Prediction) -> None:
        """Take in the `prediction` at `x`, where effect `j` is larger by `step`."""
        change = (self._sensitivities(x, prediction) - self._table) / step
        self._pulls += np.einsum("cn,cnz->nz", self._information * self._spread[..., j], change)
        rows = np.einsum("dn,dnz->nz", self._curvatures[j], self._table)
        self.rows[:, j] = self._sums(rows + np.einsum("cn,cnz->nz", self._first, change))

    @property
    def curvature(self) -> np.ndarray:
        """K among the effects."""
        own = self.rows[..., self._effects]
        return (own + own.mT) / 2

    @property
    def pull(self) -> np.ndarray:
        """t for the effects, as `(experiments, effects, 1)`."""
        return self._sums(self._pulls[:, self._effects])[..., None]

    def gradient(self, step: np.ndarray) -> np.ndarray:
        """t + K' step over all unknowns, with each experiment as often as it counts."""
        linear, unknowns = self.linear, self.linear.unknowns
        count = linear.population.repeats[linear.blocks.of_experiment, None]
        each = count * (self._sums(self._pulls) + (self.rows * step).sum(axis=1))
        each[:, self._effects] /= linear.slopes
        shared, local = np.hsplit(each, [self._first_local])
        places = np.append(np.arange(unknowns.model_size), unknowns.noise_sds)
        return np.append(np.bincount(places, shared.sum(axis=0), unknowns.shared_size), local)

    def moved(self, step: np.ndarray) -> Prediction:
        """The prediction after a short step of the effects."""
        changes = np.vecdot(self._table[..., self._effects], step[self._experiment, :, 0])
        old = self.linear.prediction
        tables = [None if table is None else table.copy() for table in (old.mean, old.sigma)]
        for table, change in zip(tables, changes):
            if table is not None:
                table[:, 0] += change
        return old._replace(mean=tables[0], sigma=tables[1])

    def _sums(self, values: np.ndarray) -> np.ndarray:
        return sum_by_experiment(values, self._experiment, len(self.linear.once))

    def _sensitivities(self, x: np.ndarray, prediction: Prediction) -> np.ndarray:
        """J, as `(channels, observations, columns)`."""
        linear, size = self.linear, self.linear.unknowns.model_size
        sds, own = slice(size, self._first_local), len(linear.unknowns.local_entries)
        found = np.zeros((2, len(self._experiment), self._first_local + own))
        for channel, table in zip(found, (prediction.mean, prediction.sigma)):
            if table is not None:
                channel[:, :size], channel[:, sds.stop :] = np.hsplit(table[:, 1:], [size])
        found[1, ~self._is_given] = 0
        found[1, :, sds] = linear.observations.noise_sd[:, None] == np.arange(sds.stop - size)
        slopes = linear.population.ties.local_slopes(x)[:, linear.population.random]
        found[..., self._effects] *= slopes[self._experiment]
        return found


def _of_noise(linear: LinearMixedModel, sigma: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """l_c and w_c, as `(2, c, observations)`; and their derivatives, as `(2, d, c, ...)`."""
    observations, mean = linear.observations, linear.prediction.mean[:, 0]
    is_positive = observations.where_family(lambda family: family.positive_mean)
    by_mean = _NUDGE * np.where(is_positive, np.maximum(mean, _LEAST), sigma)
    by_sigma = _NUDGE * np.where(is_positive, np.maximum(sigma, 1e3 * _LEAST), sigma)
    here = np.reshape(linear.each, (2, 2, -1))
    changes = [
        (np.reshape(observations.derivatives(*there, expected=True), here.shape) - here) / step
        for there, step in (
            ((mean + by_mean, sigma), by_mean),
            ((mean, sigma + by_sigma), by_sigma),
        )
    ]
    return here, np.stack(changes, axis=1)
