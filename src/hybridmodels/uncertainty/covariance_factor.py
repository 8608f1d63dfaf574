"""A square root of the covariance of the unknowns, in blocks by experiment."""

from typing import Any, NamedTuple

import numpy as np

from hybridmodels.inference.arrowhead import Arrowhead


class CovarianceFactor(NamedTuple):
    """Maps standard normal numbers to errors: one for each shared unknown, then each local one.

    A direction that the data leave open has a huge but finite length, and is marked `flat`.
    """

    shared: np.ndarray
    carried: np.ndarray  # (experiments, local, shared): how local values follow the shared ones
    local: np.ndarray  # (experiments, local, local)
    flat: np.ndarray  # (experiments, shared + local)

    @staticmethod
    def of(
        gauss_newton: Arrowhead, free: np.ndarray, experiments: int, floor: float
    ) -> "CovarianceFactor":
        """Eigenvalues are compared with `floor` after scaling to a unit diagonal."""
        diagonal, size = gauss_newton.diagonal(), len(gauss_newton.shared)
        unit = free / np.sqrt(np.where(diagonal > 1e-280, diagonal, 1.0))
        shared, cross, local = gauss_newton.scaled(unit).plus_diagonal(1.0 - free)
        if cross is None or local is None:
            cross, local = np.zeros((experiments, 0, size)), np.zeros((experiments, 0, 0))
        local, flat_local = _inverse_root(local, floor)
        complement, response = Arrowhead(shared, cross).schur_complement(local)
        shared, flat = _inverse_root(complement, floor)
        own = unit[size:].reshape(*local.shape[:2], 1)
        flat = np.hstack([np.broadcast_to(flat, (experiments, size)), flat_local])
        return CovarianceFactor(
            unit[:size, None] * shared, -own * (response @ shared), own * local, flat
        )

    def log_determinant(self) -> float:
        """Of the factor, which is half that of the covariance."""
        return float(np.linalg.slogdet(self.shared)[1] + np.linalg.slogdet(self.local)[1].sum())

    def rows(self, jacobian: np.ndarray, experiment: np.ndarray) -> np.ndarray:
        """The errors of quantities with these derivatives by shared and by own local values."""
        size = jacobian.shape[1] - self.local.shape[1]
        shared, own = jacobian[:, :size] @ self.shared[:size], jacobian[:, size:]
        if not own.shape[1]:
            return shared
        shared += np.einsum("nl,nls->ns", own, self.carried[experiment])
        return np.hstack([shared, np.einsum("nl,nlm->nm", own, self.local[experiment])])

    def of_unknowns(self, index: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The rows of these unknowns, and the experiment of each."""
        size, count = len(self.shared), self.local.shape[1]
        experiment, j = np.divmod(np.maximum(index - size, 0), max(count, 1))
        jacobian = np.zeros((len(index), size + count))
        jacobian[np.arange(len(index)), np.where(index < size, index, size + j)] = 1
        return self.rows(jacobian, experiment), experiment

    def side_by_side(self, rows: np.ndarray, experiment: np.ndarray) -> np.ndarray:
        """Rows with separate columns for each experiment, so that products are covariances."""
        if not self.local.size:
            return rows
        size = len(self.shared)
        own = experiment[:, None, None] == np.unique(experiment)[:, None]
        return np.hstack([rows[:, :size], (own * rows[:, None, size:]).reshape(len(rows), -1)])

    def is_open(self, rows: np.ndarray, experiment: np.ndarray) -> np.ndarray:
        """Which quantities move along a flat direction."""
        flat = self.flat[experiment]
        return (rows**2 * flat).sum(axis=1) > 100 * (rows**2 * ~flat).sum(axis=1)

    def times(self, normal: Any, xp: Any = np) -> Any:
        size = len(self.shared)
        shared = self.shared @ normal[:size]
        if not self.local.size:
            return shared
        own = xp.einsum("elm,em->el", self.local, normal[size:].reshape(self.local.shape[:2]))
        return xp.append(shared, self.carried @ normal[:size] + own)


def _inverse_root(matrix: np.ndarray, floor: float) -> tuple[np.ndarray, np.ndarray]:
    values, vectors = np.linalg.eigh(matrix)
    return vectors / np.sqrt(np.maximum(values, floor))[..., None, :], values < floor
