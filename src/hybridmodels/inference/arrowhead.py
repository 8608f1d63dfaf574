"""A symmetric matrix over the unknowns, in which those of different experiments never meet.

    | A    B_1' B_2' ... |
    | B_1  D_1           |
    | B_2       D_2      |

A belongs to the shared unknowns and D_e to the local ones of experiment e. Keeping the blocks apart
makes time and memory linear in the number of experiments.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

LARGE = 100  # below this size calling overhead is all, and SciPy is slow to import


class Arrowhead(NamedTuple):
    """Without local blocks, `diagonal`, `scaled` and `plus_diagonal` also take a stack."""

    shared: np.ndarray  # A
    cross: np.ndarray | None = None  # B: (experiments, local, shared)
    local: np.ndarray | None = None  # D: (experiments, local, local)

    def _split(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        assert self.local is not None
        return x[: len(self.shared)], x[len(self.shared) :].reshape(self.local.shape[:2])

    def diagonal(self) -> np.ndarray:
        if self.local is None:
            return self.shared.diagonal(0, -2, -1)
        return np.append(self.shared.diagonal(), self.local.diagonal(axis1=1, axis2=2))

    def scaled(self, unit: np.ndarray) -> "Arrowhead":
        """diag(unit) M diag(unit)."""
        if self.local is None or self.cross is None:
            return Arrowhead(self.shared * unit[..., None, :] * unit[..., None])
        shared, local = self._split(unit)
        return Arrowhead(
            self.shared * shared * shared[:, None],
            self.cross * shared * local[..., None],
            self.local * local[:, None] * local[..., None],
        )

    def plus_diagonal(self, extra: np.ndarray) -> "Arrowhead":
        if self.local is None:
            shared = self.shared.copy()
            shared.reshape(*shared.shape[:-2], -1)[..., :: shared.shape[-1] + 1] += extra
            return Arrowhead(shared)
        shared, local = self._split(extra)
        blocks = self.local + local[..., None] * np.eye(local.shape[1])
        return Arrowhead(self.shared + np.diag(shared), self.cross, blocks)

    def plus_square(self, row: np.ndarray, experiment: int) -> "Arrowhead":
        """Plus r r', for a row over the shared unknowns and then one experiment's local ones."""
        shared, own = np.split(row, [len(self.shared)])
        found = self._replace(shared=self.shared + np.outer(shared, shared))
        if self.local is None or self.cross is None or not own.any():
            return found
        cross, local = self.cross.copy(), self.local.copy()
        cross[experiment] += np.outer(own, shared)
        local[experiment] += np.outer(own, own)
        return found._replace(cross=cross, local=local)

    def times(self, x: np.ndarray) -> np.ndarray:
        if self.local is None or self.cross is None:
            return self.shared @ x
        shared, local = self._split(x)
        first = self.shared @ shared + np.einsum("els,el->s", self.cross, local)
        return np.append(first, self.cross @ shared + np.einsum("elm,em->el", self.local, local))

    def schur_complement(self, local_factor: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A - sum_e B_e' D_e^-1 B_e, and each D_e^-1 B_e.

        `local_factor` has an L_e with L_e L_e' = D_e^-1 for each experiment. The caller makes it,
        and so decides what becomes of a block that is singular.
        """
        assert self.cross is not None
        half = local_factor.mT @ self.cross
        return self.shared - np.tensordot(half, half, ((0, 1), (0, 1))), local_factor @ half

    def profiled(self) -> np.ndarray:
        """The information on the shared unknowns, when the local ones are free to follow."""
        if self.local is None:
            return self.shared
        sizes = np.sqrt(np.einsum("eii->ei", self.local))[..., None] + 1e-150
        values, vectors = np.linalg.eigh(self.local / sizes / sizes.mT)
        factor = (
            vectors / np.sqrt(np.maximum(values, 0) + 1e-13)[:, None] / sizes
        )  # may be singular
        return self.schur_complement(factor)[0]

    def inverse(self) -> Callable[[np.ndarray], np.ndarray]:
        """A function that solves with this matrix, which must be positive definite."""
        if self.local is None:
            return _inverse(self.shared)
        factor = np.linalg.inv(np.linalg.cholesky(self.local)).mT
        complement, response = self.schur_complement(factor)
        solve_shared, blocks = _inverse(complement), factor @ factor.mT

        def solve(x: np.ndarray) -> np.ndarray:
            shared, local = self._split(x)
            first = solve_shared(shared - np.einsum("els,el->s", response, local))
            return np.append(first, np.einsum("elm,em->el", blocks, local) - response @ first)

        return solve


def _inverse(matrix: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    if len(matrix) < LARGE:
        return np.linalg.inv(matrix).__matmul__
    from scipy.linalg import cho_factor, cho_solve

    factor = cho_factor(matrix.T, lower=True, check_finite=False)  # Fortran order saves a copy
    return lambda x: cho_solve(factor, x, check_finite=False)
