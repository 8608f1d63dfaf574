"""A factor L of the covariance of the unknowns, L L' = (Gauss-Newton matrix)^-1, in blocks.

To first order, the error of a quantity with the gradient g is r . z, where z is standard normal and
r = g' L is its *error row*. So |r| is its standard error, and a product of two rows a covariance.
A row has a column for each shared unknown, then for each local one of the quantity's experiment.
"""

from types import ModuleType
from typing import NamedTuple

import numpy as np

from hybridmodels.inference.arrowhead import Arrowhead
from hybridmodels.inference.likelihood import AnyArray

_NO_INFORMATION = 1e-280  # a diagonal entry below this is 0, or about to underflow
_MOSTLY_FLAT = 100  # times the rest of a variance; that much from flat directions leaves it open


class CovarianceFactor(NamedTuple):
    """The blocks of L.

    A direction that the data leave open has a huge but finite length, and is marked `flat`.
    """

    shared: np.ndarray
    cross: np.ndarray  # (experiments, local, shared): how local values follow the shared ones
    local: np.ndarray  # (experiments, local, local)
    flat: np.ndarray  # (experiments, shared + local)

    @staticmethod
    def of(
        gauss_newton: Arrowhead, free: np.ndarray, experiments: int, floor: float
    ) -> "CovarianceFactor":
        """By the Schur complement. Eigenvalues below `floor`, at a unit diagonal, count as flat."""
        diagonal, size = gauss_newton.diagonal(), len(gauss_newton.shared)
        unit = free / np.sqrt(np.where(diagonal > _NO_INFORMATION, diagonal, 1.0))
        shared, cross, local = gauss_newton.scaled(unit).plus_diagonal(1.0 - free)
        if cross is None or local is None:
            cross, local = np.zeros((experiments, 0, size)), np.zeros((experiments, 0, 0))
        local, flat_local = _inverse_factor(local, floor)
        complement, response = Arrowhead(shared, cross).schur_complement(local)
        shared, flat = _inverse_factor(complement, floor)
        own = unit[size:].reshape(*local.shape[:2], 1)
        flat = np.hstack([np.broadcast_to(flat, (experiments, size)), flat_local])
        return CovarianceFactor(
            unit[:size, None] * shared, -own * (response @ shared), own * local, flat
        )

    def log_determinant(self) -> float:
        """Of the factor, which is half that of the covariance."""
        return float(np.linalg.slogdet(self.shared)[1] + np.linalg.slogdet(self.local)[1].sum())

    def rows(self, jacobian: np.ndarray, experiment: np.ndarray) -> np.ndarray:
        """The error rows of quantities with these derivatives by shared and own local values."""
        size = jacobian.shape[1] - self.local.shape[1]
        shared, own = jacobian[:, :size] @ self.shared[:size], jacobian[:, size:]
        if not own.shape[1]:
            return shared
        shared += np.einsum("nl,nls->ns", own, self.cross[experiment])
        return np.hstack([shared, np.einsum("nl,nlm->nm", own, self.local[experiment])])

    def of_unknowns(self, index: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The error rows of these unknowns, and the experiment of each."""
        size, count = len(self.shared), self.local.shape[1]
        experiment, j = np.divmod(np.maximum(index - size, 0), max(count, 1))
        jacobian = np.zeros((len(index), size + count))
        jacobian[np.arange(len(index)), np.where(index < size, index, size + j)] = 1
        return self.rows(jacobian, experiment), experiment

    def standard_errors(self, index: np.ndarray) -> np.ndarray:
        """Of these unknowns."""
        return np.linalg.norm(self.of_unknowns(index)[0], axis=1)

    def side_by_side(self, rows: np.ndarray, experiment: np.ndarray) -> np.ndarray:
        """Rows with separate columns for each experiment, so that products are covariances."""
        if not self.local.size:
            return rows
        size = len(self.shared)
        own = experiment[:, None, None] == np.unique(experiment)[:, None]
        return np.hstack([rows[:, :size], (own * rows[:, None, size:]).reshape(len(rows), -1)])

    def is_open(self, rows: np.ndarray, experiment: np.ndarray) -> np.ndarray:
        """Which of these error rows lie mostly along flat directions."""
        flat = self.flat[experiment]
        return (rows**2 * flat).sum(axis=1) > _MOSTLY_FLAT * (rows**2 * ~flat).sum(axis=1)

    def times(self, normal: AnyArray, xp: ModuleType = np) -> AnyArray:
        """L z, for a vector z with an entry for every unknown."""
        size = len(self.shared)
        shared = self.shared @ normal[:size]
        if not self.local.size:
            return shared
        own = xp.einsum("elm,em->el", self.local, normal[size:].reshape(self.local.shape[:2]))
        return xp.append(shared, self.cross @ normal[:size] + own)


def _inverse_factor(matrix: np.ndarray, floor: float) -> tuple[np.ndarray, np.ndarray]:
    """F with F F' = matrix^-1, after raising its eigenvalues to `floor`; and which were raised."""
    values, vectors = np.linalg.eigh(matrix)
    return vectors / np.sqrt(np.maximum(values, floor))[..., None, :], values < floor
