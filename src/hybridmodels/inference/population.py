"""The distribution of the random effects, and where its parameters are among the unknowns.

The effects of one group are normal with the covariance Omega = T D T', over the terms. D is
diagonal, and T has a unit diagonal with *loadings* below it where terms are correlated. So a box
keeps Omega possible, and a variance can end on 0 with a gradient that still says whether it should.
"""

from dataclasses import replace
from types import ModuleType
from typing import NamedTuple

import numpy as np

from hybridmodels.data import DataError, Dataset
from hybridmodels.data.dataset import counted
from hybridmodels.data.labels import read_labels
from hybridmodels.equations.declarations import EXPERIMENT
from hybridmodels.models.values import Entry
from hybridmodels.predictors.effects import RandomEffect

from .blocks import Blocks
from .likelihood import AnyArray
from .ties import Ties, number_groups

FIRST_VARIANCE = 0.1  # on a logarithmic scale; about 30%
FEWEST_GROUPS = 3
_RIDGE = 1e-10


class Term(NamedTuple):
    """The effect on one constant at one level."""

    name: str
    """The constant's, with `per COLUMN` if it has several terms and this is not per experiment."""
    constant: str
    effect: RandomEffect
    """As the model states it."""
    labels: tuple[str, ...]
    group: np.ndarray
    """Of each experiment."""


class Population(NamedTuple):
    ties: Ties
    random: np.ndarray
    """Which of the tied constants have effects."""
    terms: tuple[Term, ...]
    pairs: np.ndarray
    """The row and the column in T of each loading, as `(2, loadings)`."""
    first: int
    """Where D begins among the unknowns. The loadings follow it."""
    blocks: Blocks
    repeats: np.ndarray
    """How many times each block counts; other than 1 in resamples."""

    @staticmethod
    def of(ties: Ties, data: Dataset) -> "Population | None":
        """None if no constant is random."""
        random = [j for j, entry in enumerate(ties.entries) if entry.random]
        if not random:
            return None
        terms, constant = [], []
        for i, entry in enumerate(ties.entries[j] for j in random):
            for effect in entry.random:
                is_plain = len(entry.random) == 1 or effect.per == EXPERIMENT
                name = entry.name if is_plain else f"{entry.name} per {effect.per}"
                labels, _, group = number_groups(read_labels(data, effect.per))
                terms.append(Term(name, entry.name, effect, labels, group))
                constant.append(i)
        keys = [(term.effect.per, term.effect.block) for term in terms]
        pairs = [
            (i, j) for i, key in enumerate(keys) for j in range(i) if key[1] and key == keys[j]
        ]
        blocks = Blocks.of([t.group for t in terms], [per for per, _ in keys], np.array(constant))
        return Population(
            ties=ties,
            random=np.array(random),
            terms=tuple(terms),
            pairs=np.array(pairs, int).reshape(-1, 2).T,
            first=int(ties.typical_at.max()) + 1,
            blocks=blocks,
            repeats=np.ones(len(blocks.term)),
        )

    @property
    def entries(self) -> tuple[Entry, Entry]:
        """D and the loadings as shared unknowns, at the values of any earlier fit."""
        effects = [term.effect for term in self.terms]
        variances = [FIRST_VARIANCE if e.variance is None else e.variance for e in effects]
        loadings = [
            (effect.loadings + (0.0,) * count)[:count]
            for effect, count in zip(effects, np.bincount(self.pairs[0], minlength=len(effects)))
        ]
        return (
            Entry("variances of effects", np.array(variances), (0.0, np.inf), "linear"),
            Entry("loadings of effects", np.array([x for row in loadings for x in row])),
        )

    @property
    def places(self) -> np.ndarray:
        """Of those two among the unknowns."""
        return self.first + np.arange(len(self.terms) + self.pairs.shape[1])

    @property
    def columns(self) -> np.ndarray:
        """Which of an experiment's local values are random."""
        return self.ties.columns[self.random]

    @property
    def is_linear(self) -> np.ndarray:
        """Which random constants have effects in their own units."""
        return np.array([self.ties.scales[j].name == "linear" for j in self.random])

    def check_enough_groups(self, measured: np.ndarray) -> None:
        """Refuse a variance that the experiments at `measured` could not show."""
        for i, term in enumerate(self.terms):
            count, per = len(np.unique(term.group[measured])), term.effect.per
            needed = FEWEST_GROUPS + np.count_nonzero(self.pairs[0] == i)
            if count < needed:
                what = counted(count, "experiment" if per == EXPERIMENT else f"{per!r} label")
                hint = " If the table holds several, name them in a column 'experiment'."
                raise DataError(
                    f"The data have {what} with measurements, and it takes {needed} or more to "
                    f"show how {term.constant!r} differs at random.{hint * (len(term.group) == 1)} "
                    f"With so few, use 'fit {term.constant} per {per}' in place of 'random'."
                )
            self._check_apart(i, measured)

    def _check_apart(self, i: int, measured: np.ndarray) -> None:
        """Refuse a term whose groups are those of another on its constant, or of its own values."""
        term, j = self.terms[i], self.random[self.blocks.adds_to[i].argmax()]
        rivals = {t.effect.per: t.group for t in self.terms[:i] if t.constant == term.constant}
        if per := self.ties.entries[j].per:
            rivals[per] = self.ties.typical_at[:, j]
        for per, group in rivals.items():
            own, other = term.group[measured], group[measured]
            if len({*zip(own, other)}) == len({*own}) == len({*other}):
                raise DataError(
                    f"{term.constant!r} differs per {per} and at random per {term.effect.per}, but "
                    "both sort the experiments alike, so no data can tell them apart. Keep one."
                )

    # The covariance.

    def root(self, x: AnyArray, xp: ModuleType = np) -> AnyArray:
        """T sqrt(D), over the terms."""
        return self._triangle(x) * xp.sqrt(x[self.first : self.first + len(self.terms)])

    def derivatives(self, x: np.ndarray) -> np.ndarray:
        """Of Omega by each of its unknowns, along the first axis."""
        triangle, (rows, columns) = self._triangle(x), self.pairs
        by_variance = triangle.T[:, :, None] * triangle.T[:, None, :]
        scaled = (triangle * x[self.first : self.first + len(self.terms)]).T[columns]
        half = np.eye(len(triangle))[rows][:, :, None] * scaled[:, None, :]
        return np.concatenate([by_variance, half + half.mT])

    def _triangle(self, x: AnyArray) -> AnyArray:
        unit = np.eye(len(self.terms))
        places = unit[self.pairs[0]][:, :, None] * unit[self.pairs[1]][:, None, :]
        return unit + (x[self.places[len(unit) :]][:, None, None] * places).sum(axis=0)

    # The effects.

    def effects(self, x: np.ndarray) -> np.ndarray:
        """`(experiments, random constants)`: the sums of effects in the local values of `x`."""
        return self.ties.effects(x)[:, self.random]

    def with_effects(self, x: np.ndarray, effects: np.ndarray) -> np.ndarray:
        """The unknowns with those sums."""
        of_all = np.zeros(self.ties.typical_at.shape)
        of_all[:, self.random] = effects
        return self.ties.with_effects(x, of_all)

    def standardised(self, x: np.ndarray) -> np.ndarray:
        """The shortest u, as `(blocks, size, 1)`, whose effects L u come closest to those in `x`.

        L L' is the covariance of a block. At a mode that is u itself, since data see only the sums.
        """
        blocks, root = self.blocks, self.root(x)
        variances = np.vecdot(root, root) @ blocks.adds_to
        weight = 1 / np.where(variances > 0, variances, np.inf)
        factor, diagonal = blocks.tiled(root), np.tile(np.diag(weight), (len(blocks.slot), 1, 1))
        matrix = factor.mT @ blocks.gathered_matrix(diagonal) @ factor
        sums = factor.mT @ blocks.gathered((self.effects(x) * weight)[..., None])
        return np.linalg.solve(matrix + _RIDGE * np.eye(matrix.shape[-1]), sums)

    def by_group(self, of_blocks: np.ndarray) -> list[np.ndarray]:
        """For each term, the rows of `(blocks, size, ...)` in the order of its labels."""
        blocks, found = self.blocks, []
        for i, term in enumerate(self.terms):
            first = np.unique(term.group, return_index=True)[1]
            found.append(of_blocks[blocks.of_experiment[first], blocks.slot[first, i]])
        return found

    def fitted(self, x: np.ndarray) -> list[RandomEffect]:
        """Each term's effect, with all that `x` says of it."""
        effects = self.blocks.tiled(self.root(x)) @ self.standardised(x)
        variances, loadings = np.split(x[self.places], [len(self.terms)])
        return [
            replace(
                term.effect,
                labels=term.labels,
                values=tuple(values.tolist()),
                variance=float(variances[i]),
                loadings=tuple(loadings[self.pairs[0] == i].tolist()),
            )
            for i, (term, values) in enumerate(zip(self.terms, self.by_group(effects[..., 0])))
        ]
