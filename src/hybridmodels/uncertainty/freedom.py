"""Degrees of freedom: of each column's noise, and of each error that follows from that noise.

A column has one for each reading, less the leverage h of its readings. Values that are exact or
below a limit give none. Let a_i be the derivatives of the logarithm of cell i's variance by the
constants of the noise. Restricted maximum likelihood (REML) knows those constants with the
information I = sum (1 - h_i) a_i a_i' / 2. In coordinates where I is the unit matrix:

- a variance is too small by the factor 1 + a_i . sum h_k a_k / 2, which for a column with one
  deviation is n / (n - sum h);
- an error r has 2 / sum_j (r' G_j r / r' G r)^2 degrees of freedom (Satterthwaite 1946), where
  G_j = sum a_ij z_i z_i' and G = sum z_i z_i' over the rows z of `Information`;
- its variance grows by 2 sum_j r' (G_jj - G_j^2) r, as the weights were estimated too (Kenward and
  Roger 1997), where G_jj = sum a_ij^2 z_i z_i'. Each term is scaled by `Component.excess`.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from hybridmodels.inference.arrowhead import Arrowhead
from hybridmodels.inference.sigmas import FLOOR

from . import metrics
from .information import Information, noise_parameters

LEAST_DOF = 0.5
"""With fewer degrees of freedom than this, the noise is unknown."""

_NONE = 0.01  # stands for no freedom, so that an error with a seventh of such noise is unknown
_AMPLE = 1000  # degrees of freedom, or readings to a fitted number; errors then change by 0.1%
_MANY, _MOST_APART = 100, 8  # beyond 8 groups, those with over 100 degrees are taken as one


class Component(NamedTuple):
    """One independent constant of the noise: its cells, and a_ij for each."""

    observations: np.ndarray
    loading: np.ndarray
    dof: float
    """Of its group."""

    @property
    def excess(self) -> float:
        """Weights are inverse variances, whose mean exceeds the first order by dof / (dof - 2)."""
        return max(self.dof / max(self.dof - 2, 1), 1)


class Freedom(NamedTuple):
    used: float
    """How many numbers the curves took from the data."""
    group: np.ndarray
    """For each quantity. Those that share constants of the noise form one; -1 if it is given."""
    left: np.ndarray
    """The degrees of freedom of each group."""
    inflation: np.ndarray
    """For each cell, by how much maximum likelihood underestimates the variance of its noise."""
    components: list[Component]
    """Empty if every error has the same degrees of freedom."""

    @staticmethod
    def of(fitted: Information) -> "Freedom":
        """`fitted` has the weights that the fit had."""
        problem, observations, used = fitted.problem, fitted.problem.observations, fitted.used()
        group = problem.noise_groups
        of_cell = group[observations.quantity]
        counted = np.where(observations.readings, of_cell, -1)
        readings = np.bincount(counted + 1, minlength=group.max() + 2)[1:]
        alike = not group.any() and observations.below is None and observations.sigma_at is None
        if alike or (readings > _AMPLE * used).all():
            left = readings * (1 - used / max(observations.readings.sum(), 1))
            left = _without_flukes(fitted, counted, left)
            inflation = np.append(readings / np.maximum(left, LEAST_DOF), 1.0)[of_cell]
            return Freedom(used, group, np.round(left, 6), np.maximum(inflation, 1.0), [])
        leverage, inflation = fitted.leverage(), fitted.inflation.copy()
        left = np.bincount(counted + 1, 1 - leverage, len(readings) + 1)[1:]
        left = _without_flukes(fitted, counted, left)
        components = []
        for g in range(len(left)):
            own = np.flatnonzero(of_cell == g)
            loadings = _loadings(fitted, own, leverage[own], left[g])
            components.append([Component(own, column, left[g]) for column in loadings.T])
            if left[g] >= LEAST_DOF:
                bias = (leverage[own] * observations.readings[own]) @ loadings / 2
                inflation[own] = np.maximum(1 + loadings @ bias, 1.0)
        return Freedom(used, group, np.round(left, 6), inflation, list(_merged(components, left)))

    @property
    def total(self) -> float:
        """Infinite if all noise is given."""
        return float(self.left.sum()) if len(self.left) else np.inf

    @property
    def least(self) -> float:
        return float(self.left.min(initial=np.inf))


def _without_flukes(fitted: Information, group: np.ndarray, left: np.ndarray) -> np.ndarray:
    """One spare value that is fitted perfectly, as rounded ones can be, shows no noise."""
    problem, point, left = fitted.problem, fitted.point, np.maximum(left, 0)
    for g in np.flatnonzero(left < 1 + LEAST_DOF):
        errors = np.abs(metrics.residuals(problem, point))[group == g]
        if (errors <= FLOOR * problem.solver.rtol * problem.observations.size[group == g]).all():
            left[g] = 0
    return left


def _loadings(
    fitted: Information, own: np.ndarray, leverage: np.ndarray, left: float
) -> np.ndarray:
    """The a_i of one group's cells, in coordinates where their information is the unit matrix."""
    problem, point = fitted.problem, fitted.point
    alike = np.full((len(own), 1), np.sqrt(2 / (left if left >= LEAST_DOF else _NONE)))
    if (sigma := point.prediction.sigma) is None or left < LEAST_DOF:
        return alike
    shared, local = problem.unknowns.split(noise_parameters(problem, point))
    by_expression = problem.observations.noise_sd[own] == len(problem.unknowns.noise_sds)
    loadings = 2 * sigma[own, 1 : 1 + len(shared)][:, shared] / point.sigma[own, None]
    loadings = loadings[:, loadings.any(axis=0)]
    if local.any() or not by_expression.all() or loadings.shape[1] < 2:
        return alike
    loadings /= np.linalg.norm(loadings, axis=0)
    weight = (1 - leverage) * problem.observations.readings[own] / 2
    sizes, axes = np.linalg.eigh(loadings.T @ (loadings * weight[:, None]))
    kept = sizes > 1e-9 * sizes[-1]  # the rest is rounding: constants that act alike
    return loadings @ axes[:, kept] / np.sqrt(sizes[kept])


def _merged(components: list[list[Component]], left: np.ndarray) -> Iterator[Component]:
    """Each component costs a matrix. Merging them errs towards wider intervals, by about 1%."""
    merge = (left > _MANY) & (len(left) > _MOST_APART)
    if merge.all() or left.min() > _AMPLE:
        return  # every error takes the fewest degrees of freedom that a group has
    for own, merged in zip(components, merge):
        yield from () if merged else own
    if merge.any():
        observations = np.sort(
            np.concatenate([own[0].observations for own, m in zip(components, merge) if m])
        )
        dof = left[merge].min()
        yield Component(observations, np.full(len(observations), np.sqrt(2 / dof)), dof)


class Shares(NamedTuple):
    """The matrices G, the sum of G_jj, and each G_j."""

    whole: Arrowhead
    squared: Arrowhead
    parts: list[tuple[Arrowhead, float]]
    """Each with the `excess` of its component."""

    @staticmethod
    def of(information: Information, components: list[Component]) -> "Shares":
        rows, experiment = information.rows(), information.problem.observations.experiment
        size, (experiments, count, _) = (
            len(information.factor.shared),
            information.factor.local.shape,
        )

        def gram(own: np.ndarray | slice, weight: np.ndarray) -> Arrowhead:
            z, weighted = rows[own], rows[own] * weight[:, None]
            blocks = np.zeros((experiments, count, size + count))
            if count:
                starts = np.flatnonzero(np.diff(experiment[own], prepend=-1))
                for j in range(count):
                    products = z * weighted[:, size + j, None]
                    blocks[experiment[own][starts], j] = np.add.reduceat(products, starts)
            shared = z[:, :size].T @ weighted[:, :size]
            return Arrowhead(shared, blocks[..., :size], blocks[..., size:])

        squares = np.zeros(len(rows))
        for each in components:
            squares[each.observations] += each.excess * each.loading**2
        whole, squared = (gram(slice(None), weight) for weight in (np.ones(len(rows)), squares))
        return Shares(
            whole, squared, [(gram(c.observations, c.loading), c.excess) for c in components]
        )

    def of_errors(self, rows: np.ndarray, experiment: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """What to add to the variance of each error, and its degrees of freedom.

        Those are NaN for an error that no prediction shows, such as that of a deviation.
        """
        whole = _forms(self.whole, rows, experiment)[0]
        extra, scatter = _forms(self.squared, rows, experiment)[0], np.zeros(len(rows))
        for part, excess in self.parts:
            form, square = _forms(part, rows, experiment)
            extra, scatter = extra - excess * square, scatter + form**2
        with np.errstate(all="ignore"):
            shown = whole > 1e-6 * np.vecdot(rows, rows)
            return 2 * np.maximum(extra, 0), np.where(shown, 2 * whole**2 / scatter, np.nan)


def _forms(
    matrix: Arrowhead, rows: np.ndarray, experiment: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """r' G r and r' G^2 r, for rows whose local part belongs to one experiment."""
    shared, cross, local = matrix
    assert cross is not None and local is not None
    first, own = rows[:, : len(shared)], rows[:, len(shared) :]
    top = first @ shared
    if not own.shape[1]:
        return np.vecdot(first, top), np.vecdot(top, top)
    top += np.einsum("nl,nls->ns", own, cross[experiment])
    carried = np.einsum("nls,ns->nl", cross[experiment], first)
    bottom = carried + np.einsum("nlm,nm->nl", local[experiment], own)
    everywhere = np.vecdot(first @ np.tensordot(cross, cross, ((0, 1), (0, 1))), first)
    square = np.vecdot(top, top) + np.vecdot(bottom, bottom)
    elsewhere = everywhere - np.vecdot(carried, carried)
    return np.vecdot(first, top) + np.vecdot(own, bottom), square + elsewhere
