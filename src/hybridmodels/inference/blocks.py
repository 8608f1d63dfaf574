"""Sort random effects into blocks that no experiment links, so that cost is linear in their number.

A *term* is one constant's effect at one level, such as `k per batch`. Where all are per experiment,
each experiment is a block. With batches, a block has a batch's effects and those of its runs.
Arrays over blocks are padded to one size, with effects that have no variance.

Let W have a 1 where an effect adds to a constant in an experiment. The methods multiply by it.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hybridmodels.data import DataError

from .likelihood import AnyArray

MOST_LINKED = 1500  # effects in one block, whose cost is cubic
_MOST_NUMBERS = 20_000_000  # in the padded matrices of all blocks


class Blocks(NamedTuple):
    of_experiment: np.ndarray
    slot: np.ndarray
    """`(experiments, terms)`: where the experiment's effect is in its block."""
    adds_to: np.ndarray
    """`(terms, constants)`: 1 for the constant of each term."""
    term: np.ndarray
    """`(blocks, size)`: that of each effect."""
    together: np.ndarray
    """`(blocks, size, size)`: whether two effects belong to one group. False in the padding."""

    @staticmethod
    def of(groups: Sequence[np.ndarray], levels: Sequence[str], constant: np.ndarray) -> "Blocks":
        """For each term: the group of each experiment, the name of its level, and its constant."""
        block = linked(groups)
        count, codes = block.max() + 1, np.transpose(groups)
        # Number all effects in the order of their blocks, and then from 0 within each.
        keys = (block[:, None] * len(groups) + np.arange(len(groups))) * len(block) + codes
        number = np.unique(keys, return_inverse=True)[1].reshape(keys.shape)
        first = np.full(count, number.size)
        np.minimum.at(first, block, number.min(axis=1))
        slot = number - first[block, None]
        size = slot.max() + 1
        if size > MOST_LINKED or count * size**2 > _MOST_NUMBERS:
            raise DataError(
                f"The groups link {size:,} random effects to each other, which is too many: the "
                f"limit is {MOST_LINKED:,}, and less with many groups. Use fewer levels of "
                "'random', or fit a value per group where there are few groups."
            )
        term, owner = np.zeros((count, size), int), np.full((count, size), -1)
        level = np.unique(levels, return_inverse=True)[1]
        term[block[:, None], slot] = np.arange(len(groups))
        owner[block[:, None], slot] = codes * len(groups) + level
        together = (owner[..., None] == owner[:, None]) & (owner[..., None] >= 0)
        return Blocks(block, slot, np.eye(constant.max() + 1)[constant], term, together)

    def sums(self, of_experiments: np.ndarray) -> np.ndarray:
        """A number for each experiment, summed over each block."""
        return np.bincount(self.of_experiment, of_experiments, len(self.term))

    def tiled(self, matrix: AnyArray) -> AnyArray:
        """From a matrix over the terms to one over the effects of each block."""
        return matrix[..., self.term[:, :, None], self.term[:, None, :]] * self.together

    def gathered(self, columns: np.ndarray) -> np.ndarray:
        """W' x: from `(experiments, constants, k)` to `(blocks, size, k)`."""
        found = np.zeros((*self.term.shape, columns.shape[-1]))
        np.add.at(found, (self.of_experiment[:, None], self.slot), self.adds_to @ columns)
        return found

    def gathered_matrix(self, matrices: np.ndarray) -> np.ndarray:
        """W' H W, for a matrix over the constants of each experiment."""
        found = np.zeros(self.together.shape)
        np.add.at(found, self._pairs, self.adds_to @ matrices @ self.adds_to.T)
        return found

    def spread(self, columns: AnyArray) -> AnyArray:
        """W x: from `(blocks, size, k)` to `(experiments, constants, k)`."""
        return self.adds_to.T @ columns[self.of_experiment[:, None], self.slot]

    def spread_matrix(self, matrices: np.ndarray) -> np.ndarray:
        """The part of W C W' that belongs to each experiment."""
        return self.adds_to.T @ matrices[self._pairs] @ self.adds_to

    @property
    def _pairs(self) -> tuple[np.ndarray, ...]:
        return self.of_experiment[:, None, None], self.slot[:, :, None], self.slot[:, None, :]


def linked(groups: Sequence[np.ndarray]) -> np.ndarray:
    """Number the sets of experiments that are joined by chains of common groups."""
    label, before = np.arange(len(groups[0])), None
    while before is None or (label != before).any():
        before = label
        for codes in groups:
            least = np.full(len(label), len(label))
            np.minimum.at(least, codes, label)
            label = least[codes]
        label = label[label]
    return np.unique(label, return_inverse=True)[1]
