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
        """L with L L' = gauss_newton^-1, by the Schur complement of the experiments' own blocks.

        Unknowns that are not `free` get no variance. The matrix is scaled to a unit diagonal first;
        eigenvalues below `floor` are then raised to it, and marked as flat.
        """
        diagonal, size = gauss_newton.diagonal(), len(gauss_newton.shared)
        scale = free / np.sqrt(np.where(diagonal > _NO_INFORMATION, diagonal, 1.0))
        shared, cross, local = gauss_newton.scaled(scale).plus_diagonal(1.0 - free)
        if cross is None or local is None:
            cross, local = np.zeros((experiments, 0, size)), np.zeros((experiments, 0, 0))
        local, flat_local = _inverse_factor(local, floor)
        complement, response = Arrowhead(shared, cross).schur_complement(local)
        shared, flat = _inverse_factor(complement, floor)
        local_scale = scale[size:].reshape(*local.shape[:2], 1)
        flat = np.hstack([np.broadcast_to(flat, (experiments, size)), flat_local])
        return CovarianceFactor(
            scale[:size, None] * shared,
            -local_scale * (response @ shared),
            local_scale * local,
            flat,
        )

    def log_determinant(self) -> float:
        """Of the factor, which is half that of the covariance."""
        return float(np.linalg.slogdet(self.shared)[1] + np.linalg.slogdet(self.local)[1].sum())

    def rows(self, jacobian: np.ndarray, experiment: np.ndarray) -> np.ndarray:
        """`jacobian @ L`: for each quantity a row whose norm is its standard error.

        A row of `jacobian` has the derivatives by the leading shared unknowns, and then by the
        local ones of that row's `experiment`.
        """
        size = jacobian.shape[1] - self.local.shape[1]
        shared, own = jacobian[:, :size] @ self.shared[:size], jacobian[:, size:]
        if not own.shape[1]:
            return shared
        shared += np.einsum("nl,nls->ns", own, self.cross[experiment])
        return np.hstack([shared, np.einsum("nl,nlm->nm", own, self.local[experiment])])

    def of_unknowns(self, index: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The rows of L for the unknowns at `index`, and the experiment of each (0 if shared)."""
        shared_size, local_size = len(self.shared), self.local.shape[1]
        # The shared unknowns come first, and then the local ones of each experiment in turn.
        experiment, local_index = np.divmod(np.maximum(index - shared_size, 0), max(local_size, 1))
        jacobian = np.zeros((len(index), shared_size + local_size))
        jacobian[
            np.arange(len(index)), np.where(index < shared_size, index, shared_size + local_index)
        ] = 1
        return self.rows(jacobian, experiment), experiment

    def standard_errors(self, index: np.ndarray) -> np.ndarray:
        """Of these unknowns."""
        return np.linalg.norm(self.of_unknowns(index)[0], axis=1)

    def side_by_side(self, rows: np.ndarray, experiment: np.ndarray) -> np.ndarray:
        """Rows of L, widened so that the dot product of any two is their covariance.

        In `rows`, the last columns stand for the local unknowns of each row's own `experiment`. In
        the result, every experiment has such columns to itself.
        """
        if not self.local.size:
            return rows
        size = len(self.shared)
        own = experiment[:, None, None] == np.unique(experiment)[:, None]
        return np.hstack([rows[:, :size], (own * rows[:, None, size:]).reshape(len(rows), -1)])

    def is_open(self, rows: np.ndarray, experiment: np.ndarray) -> np.ndarray:
        """Which of these rows of L get nearly all their variance from undetermined directions."""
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
