"""A model with random effects, linearised around their modes, and its Fisher information.

Whiten the observations, and let X and Z be their derivatives by the shared unknowns and by the
effects. Their covariance is V = I + Z Omega Z'. With H = Z'Z, all follows from small matrices:

    C = (H + Omega^-1)^-1 = L (I + L'HL)^-1 L'     the covariance of the effects, given the data
    V^-1 = I - Z C Z'                              (Woodbury)
    X'V^-1 X                                       the information on the shared unknowns
    tr(V^-1 V_a V^-1 V_b) / 2                      and on the variance parameters a and b

A parameter of Omega has V_a = Z Omega_a Z'. One of the noise has V_b = diag(alpha_b), the
derivatives of the logarithms of the variances. No Omega^-1 is formed, so Omega may be singular.
"""

from functools import cached_property

import numpy as np

from .arrowhead import Arrowhead
from .observations import Observations
from .point import Prediction
from .population import Population
from .unknowns import Unknowns


def sum_by_experiment(values: np.ndarray, experiment: np.ndarray, count: int) -> np.ndarray:
    """Over the first axis. The observations of one experiment stand together."""
    starts = np.flatnonzero(np.diff(experiment, prepend=-1))
    found = np.zeros((count, *values.shape[1:]))
    found[experiment[starts]] = np.add.reduceat(values, starts)
    return found


def noise_columns(prediction: Prediction) -> np.ndarray:
    """A mask of the model's shared and local values that move a sigma, and no prediction."""
    if prediction.sigma is None:
        return np.zeros(prediction.mean.shape[1] - 1, bool)
    return np.asarray(prediction.sigma[:, 1:].any(axis=0) & ~prediction.mean[:, 1:].any(axis=0))


class LinearMixedModel:
    def __init__(
        self,
        population: Population,
        unknowns: Unknowns,
        observations: Observations,
        x: np.ndarray,
        prediction: Prediction,
        sigma: np.ndarray,
        matrix: Arrowhead,
        root: np.ndarray,
    ) -> None:
        """`matrix` is the information if the effects were known, and `root` root' is Omega.

        The weights of `observations`, and so `matrix`, include how often each block counts.
        """
        self.population, self.unknowns, self.observations = population, unknowns, observations
        self.x, self.prediction, self.blocks = x, prediction, population.blocks
        self.each = observations.derivatives(prediction.mean[:, 0], sigma, expected=True)
        self.count = population.repeats[:, None, None]
        self.slopes = population.ties.local_slopes(x)[:, population.random]
        self.once = 1 / np.maximum(population.repeats, 1)[self.blocks.of_experiment]
        """For each experiment, the factor that undoes its count."""
        self._shared, cross, local = population.ties.folded_matrix(x, matrix)
        assert cross is not None and local is not None
        columns, scale = population.columns, (self.slopes * self.once[:, None])[..., None]
        own = local[:, columns[:, None], columns] * scale * self.slopes[:, None]
        self.own = self.blocks.gathered_matrix(own)
        """H."""
        self.cross = self.blocks.gathered(cross[:, columns] * scale)
        """Z'X."""
        self.factor = self.blocks.tiled(root)
        """L."""
        self.unit = np.eye(self.own.shape[-1])
        cholesky = np.linalg.cholesky(self.unit + self.factor.mT @ self.own @ self.factor)
        self.half_log_determinant = np.log(cholesky.diagonal(0, 1, 2)).sum(axis=1)
        """Of I + L'HL."""
        half = self.factor @ np.linalg.inv(cholesky).mT
        self.covariance = half @ half.mT
        """C."""

    @cached_property
    def conditional(self) -> np.ndarray:
        """The covariance of the sums of effects in each experiment."""
        return self.blocks.spread_matrix(self.covariance)

    @cached_property
    def response(self) -> np.ndarray:
        """-C Z'X: how the effects follow the shared unknowns."""
        return -self.covariance @ self.cross

    @property
    def standardised_response(self) -> np.ndarray:
        """The same for u, where the effects are L u."""
        inner = self.unit + self.factor.mT @ self.own @ self.factor
        return -np.linalg.solve(inner, self.factor.mT @ self.cross)

    @cached_property
    def shrinking(self) -> np.ndarray:
        """I - C H, with which V^-1 Z = Z (I - C H)."""
        return self.unit - self.covariance @ self.own

    @cached_property
    def precision(self) -> np.ndarray:
        """Z'V^-1 Z."""
        return self.own @ self.shrinking

    @cached_property
    def by_effects(self) -> np.ndarray:
        """`(observations, random constants)`: the derivatives of the means."""
        columns = 1 + self.unknowns.model_size + self.population.columns
        return self.prediction.mean[:, columns] * self.slopes[self.observations.experiment]

    @cached_property
    def _weight(self) -> np.ndarray:
        """The inverse variance of each observation."""
        observations = self.observations
        return self.each.mean_weight * observations.weight * self.once[observations.experiment]

    @cached_property
    def leverage(self) -> np.ndarray:
        """The diagonal of Z C Z': the share of each value that its effects follow."""
        experiment, rows = self.observations.experiment, self.by_effects
        variance = np.vecdot(rows, (self.conditional[experiment] @ rows[..., None])[..., 0])
        return variance * self._weight

    @cached_property
    def noise(self) -> np.ndarray:
        """The places of the shared unknowns that only the noise reads."""
        in_expressions = noise_columns(self.prediction)[: self.unknowns.model_size]
        return np.union1d(np.flatnonzero(in_expressions), self.unknowns.noise_sds)

    @cached_property
    def loadings(self) -> np.ndarray:
        """alpha, as `(observations, noise)`. Under any noise, alpha^2 / 2 is the information."""
        unknowns, given = self.unknowns, self.prediction.sigma
        owner = np.append(unknowns.noise_sds, -1)[self.observations.noise_sd, None]
        by_unknown = (owner == self.noise) * 1.0
        if given is not None:
            read = self.noise < unknowns.model_size
            by_unknown[:, read] += given[:, 1 + self.noise[read]] * (owner < 0)
        return by_unknown * np.sqrt(2 * self.each.sigma_weight)[:, None]

    def information_on_constants(self) -> np.ndarray:
        """X'V^-1 X over all shared unknowns, with zeros for those of Omega and the noise."""
        both = (0, 1), (0, 1)
        found = self._shared + np.tensordot(self.count * self.cross, self.response, both)
        found[self.noise] = found[:, self.noise] = 0
        return (found + found.T) / 2

    def variance_information(
        self, directions: np.ndarray, inflation: np.ndarray | float = 1.0
    ) -> np.ndarray:
        """On parameters that change Omega in these `directions`, and then on those of the noise.

        `inflation` is the factor by which the weights of the observations raise their variances.
        """
        observations, rows = self.observations, self.by_effects
        alpha, experiment = (self.loadings.T / inflation).T, observations.experiment
        products = (rows * self._weight[:, None])[:, :, None] * rows[:, None, :]
        weighted = np.zeros((alpha.shape[1], *self.own.shape))  # Z' V_b Z
        for b, column in enumerate(alpha.T):
            sums = sum_by_experiment(products * column[:, None, None], experiment, len(self.once))
            weighted[b] = self.blocks.gathered_matrix(sums)
        changes = self.blocks.tiled(directions)

        def traces(first: np.ndarray, second: np.ndarray) -> np.ndarray:
            return np.tensordot(first * self.count, second, ((1, 2, 3), (1, 3, 2)))

        of_effects, of_noise = self.precision @ changes, self.covariance @ weighted
        between = traces(changes, self.shrinking.mT @ weighted @ self.shrinking)
        diagonal = observations.weight * inflation * (1 - 2 * self.leverage)
        noise = alpha.T @ (alpha * diagonal[:, None]) + traces(of_noise, of_noise)
        return np.block([[traces(of_effects, of_effects), between], [between.T, noise]]) / 2

    def losses(
        self, directions: np.ndarray, basis: np.ndarray, inflation: np.ndarray
    ) -> np.ndarray:
        """X'V^-1 V_a V^-1 X for the same parameters, with X along the columns of `basis`."""
        pulls, both = self.shrinking.mT @ self.cross @ basis, ((0, 1), (0, 1))  # Z'V^-1 X
        found = [np.tensordot(pulls, own @ pulls, both) for own in self.blocks.tiled(directions)]
        size, table = self.unknowns.model_size, self.prediction.mean[:, 1:]
        rows, following = table[:, :size] @ basis[:size], self.local_response() @ basis
        for column, response in zip(self.population.ties.columns, following.swapaxes(0, 1)):
            rows += table[:, size + column, None] * response[self.observations.experiment]
        weights = self.loadings.T * self._weight / inflation
        return np.array([*found, *(rows.T * weight @ rows for weight in weights)])

    def local_response(self) -> np.ndarray:
        """`(experiments, tied, shared)`: how the tied values follow the shared unknowns."""
        found = self.population.ties.response(self.x, self.unknowns.shared_size)
        found[:, self.population.random] += self.slopes[..., None] * self.blocks.spread(
            self.response
        )
        return found
