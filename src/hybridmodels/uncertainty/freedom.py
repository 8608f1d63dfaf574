"""Degrees of freedom: of each column's noise, and of each error that follows from that noise.

A column has one for each reading, less the leverage h of its readings. Values that are exact or
below a limit give none. Let a_i be the derivatives of the logarithm of the variance of reading i by
the parameters of the noise. Restricted maximum likelihood (REML) knows those parameters with the
information I = sum (1 - h_i) a_i a_i' / 2. In coordinates where I is the unit matrix:

- a variance is too small by the factor 1 + a_i . sum h_k a_k / 2, which for a column with one
  noise sd is n / (n - sum h);
- an error row r has 2 / sum_j (r' G_j r / r' G r)^2 degrees of freedom (Satterthwaite 1946), where
  G_j = sum a_ij z_i z_i' and G = sum z_i z_i' over the rows z of `Information.hat_rows`;
- its variance grows by 2 sum_j r' (G_jj - G_j^2) r, as the weights were estimated too (Kenward and
  Roger 1997), where G_jj = sum a_ij^2 z_i z_i'. Each term is scaled by its `excess`.
"""

from typing import NamedTuple

import numpy as np

from hybridmodels.inference.arrowhead import Arrowhead
from hybridmodels.inference.sigmas import FLOOR

from .covariance_factor import CovarianceFactor
from .information import Information, noise_parameters
from .metrics import residuals

LEAST_DOF = 0.5
"""With fewer degrees of freedom than this, the noise is unknown."""

_NO_DOF = 0.01  # stands for none, so that an error with a seventh of such noise is unknown
_AMPLE = 1000  # degrees of freedom, or readings to a fitted number; errors then change by 0.1%
_MANY_DOF, _MOST_GROUPS = 100, 8  # beyond 8 groups, those with over 100 degrees are taken as one
_ROUNDING = 1e-9  # of the largest eigenvalue; smaller ones are noise parameters that act alike
_UNSEEN = 1e-6  # of its variance; an error row that moves the predictions less is not seen in them


class VarianceComponent(NamedTuple):
    """One independent parameter j of the noise: its observations i, and a_ij for each."""

    observations: np.ndarray
    loading: np.ndarray
    dof: float
    """Of its group."""

    @property
    def excess(self) -> float:
        """Weights are inverse variances, whose mean exceeds the first order by dof / (dof - 2)."""
        return max(self.dof / max(self.dof - 2, 1), 1)


class DegreesOfFreedom(NamedTuple):
    """Quantities that share parameters of the noise form a group."""

    model: float
    """The effective number of parameters that the predictions took from the data."""
    group: np.ndarray
    """Of each quantity; -1 if its noise is given."""
    residual: np.ndarray
    """The degrees of freedom that are left to each group."""
    inflation: np.ndarray
    """For each observation, the factor by which maximum likelihood underestimates its variance."""
    components: list[VarianceComponent]
    """Empty if every error has the same degrees of freedom."""

    @property
    def total(self) -> float:
        """Infinite if all noise is given."""
        return float(self.residual.sum()) if len(self.residual) else np.inf

    @property
    def least(self) -> float:
        return float(self.residual.min(initial=np.inf))


def degrees_of_freedom(fitted: Information) -> DegreesOfFreedom:
    """The degrees of freedom that the fit used, and those left for estimating each noise.

    `fitted` is the information under the fit's own weights. Quantities that share noise parameters
    count as one group.
    """
    observations, group = fitted.problem.observations, fitted.problem.noise_groups
    model_dof, readings = fitted.effective_parameters(), _sum_by_group(fitted, None)
    one_variance = (
        not group.any() and observations.censored is None and observations.sigma_at is None
    )
    if not (one_variance or (readings > _AMPLE * model_dof).all()):
        return _by_leverage(fitted, model_dof)
    # Every reading is taken to have the same leverage, so none has to be computed.
    residual = readings * (1 - model_dof / max(observations.readings.sum(), 1))
    residual = _without_exact_fits(fitted, residual)
    of_group = np.append(readings / np.maximum(residual, LEAST_DOF), 1.0)  # the last is for -1
    inflation = np.maximum(of_group[group[observations.quantity]], 1.0)
    return DegreesOfFreedom(model_dof, group, np.round(residual, 6), inflation, [])


def _by_leverage(fitted: Information, model_dof: float) -> DegreesOfFreedom:
    """Degrees of freedom from the leverages h: each noise group has sum (1 - h) over its readings.

    Each variance is also corrected for the bias of maximum likelihood. `model_dof` is the effective
    number of fitted parameters.
    """
    observations, group = fitted.problem.observations, fitted.problem.noise_groups
    leverage, inflation = fitted.leverage(), fitted.inflation.copy()
    residual = _without_exact_fits(fitted, _sum_by_group(fitted, 1 - leverage))
    group_of_each, components = group[observations.quantity], []
    for g, dof in enumerate(residual):
        own = np.flatnonzero(group_of_each == g)
        loadings = _loadings(fitted, own, leverage[own], dof)
        components.append([VarianceComponent(own, column, dof) for column in loadings.T])
        if dof >= LEAST_DOF:
            bias = (leverage[own] * observations.readings[own]) @ loadings / 2
            inflation[own] = np.maximum(1 + loadings @ bias, 1.0)
    merged = _merged(components, residual)
    return DegreesOfFreedom(model_dof, group, np.round(residual, 6), inflation, merged)


def _group_of_readings(fitted: Information) -> np.ndarray:
    """For each observation its group, or -1 if it says nothing of estimated noise."""
    observations = fitted.problem.observations
    return np.where(observations.readings, fitted.problem.noise_groups[observations.quantity], -1)


def _sum_by_group(fitted: Information, terms: np.ndarray | None) -> np.ndarray:
    """The sum of `terms` over the readings of each group; without them, the count."""
    bins = fitted.problem.noise_groups.max() + 2
    return np.bincount(_group_of_readings(fitted) + 1, terms, bins)[1:]


def _without_exact_fits(fitted: Information, dof: np.ndarray) -> np.ndarray:
    """Each noise group's `dof`, set to 0 where its one spare value is fitted exactly.

    Rounded values can be so by chance, and then say nothing of the noise.
    """
    problem, dof = fitted.problem, np.maximum(dof, 0)
    for g in np.flatnonzero(dof < 1 + LEAST_DOF):
        own = _group_of_readings(fitted) == g
        errors = np.abs(residuals(problem, fitted.point))[own]
        if (errors <= FLOOR * problem.solver.rtol * problem.observations.size[own]).all():
            dof[g] = 0
    return dof


def _loadings(fitted: Information, own: np.ndarray, leverage: np.ndarray, dof: float) -> np.ndarray:
    """The derivatives a_i of log variance by the noise parameters, a row for each of `own`.

    `own` are the observations of one noise group, with their `leverage` and its `dof`. The
    parameters are transformed so that their REML information, sum (1 - h_i) a_i a_i' / 2, is the
    unit matrix. Unless expressions with several shared parameters give their sigmas, a_i = sqrt(2 /
    dof).
    """
    problem, point, sigma = fitted.problem, fitted.point, fitted.point.prediction.sigma
    of_one_scale = np.full((len(own), 1), np.sqrt(2 / (dof if dof >= LEAST_DOF else _NO_DOF)))
    if sigma is None or dof < LEAST_DOF:
        return of_one_scale
    shared, local = problem.unknowns.split(noise_parameters(problem, point))
    by_expression = problem.observations.noise_sd[own] == len(problem.unknowns.noise_sds)
    loadings = 2 * sigma[own, 1 : 1 + len(shared)][:, shared] / point.sigma[own, None]
    loadings = loadings[:, loadings.any(axis=0)]
    if local.any() or not by_expression.all() or loadings.shape[1] < 2:
        return of_one_scale
    loadings /= np.linalg.norm(loadings, axis=0)
    weight = (1 - leverage) * problem.observations.readings[own] / 2
    eigenvalues, axes = np.linalg.eigh(loadings.T @ (loadings * weight[:, None]))
    kept = eigenvalues > _ROUNDING * eigenvalues[-1]
    return loadings @ axes[:, kept] / np.sqrt(eigenvalues[kept])


def _merged(by_group: list[list[VarianceComponent]], dof: np.ndarray) -> list[VarianceComponent]:
    """The variance components of all groups in one list, with many well-measured groups as one.

    `dof` is that of each group. Every component costs a matrix later on. Merging errs towards wider
    intervals, by about 1%.
    """
    merge = (dof > _MANY_DOF) & (len(dof) > _MOST_GROUPS)
    if merge.all() or dof.min() > _AMPLE:
        return []  # every error takes the fewest degrees of freedom that a group has
    found = [component for g in np.flatnonzero(~merge) for component in by_group[g]]
    if merge.any():
        parts = [by_group[g][0].observations for g in np.flatnonzero(merge)]
        own, least = np.sort(np.concatenate(parts)), dof[merge].min()
        found.append(VarianceComponent(own, np.full(len(own), np.sqrt(2 / least)), least))
    return found


class KenwardRoger(NamedTuple):
    """The matrices that correct an error for the noise having been estimated."""

    gram: Arrowhead
    """G."""
    squared: Arrowhead
    """The sum of G_jj, each times its `excess`."""
    parts: list[tuple[Arrowhead, float]]
    """Each G_j, with its `excess`."""

    @staticmethod
    def of(information: Information, components: list[VarianceComponent]) -> "KenwardRoger":
        """The sums G = sum z z', G_j = sum a_j z z' and G_jj = sum a_j^2 z z' over observations.

        Here z is an observation's row of the hat matrix's factor, and a_j its loading on the
        variance component j.
        """
        rows, experiment = information.hat_rows(), information.problem.observations.experiment

        def gram(own: np.ndarray | slice, weight: np.ndarray) -> Arrowhead:
            return _weighted_gram(rows[own], weight, experiment[own], information.factor)

        squares = np.zeros(len(rows))
        for each in components:
            squares[each.observations] += each.excess * each.loading**2
        parts = [(gram(each.observations, each.loading), each.excess) for each in components]
        everywhere = slice(None)
        return KenwardRoger(gram(everywhere, np.ones(len(rows))), gram(everywhere, squares), parts)

    def correction(self, rows: np.ndarray, experiment: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Kenward and Roger's addition to each variance, and Satterthwaite's degrees of freedom.

        Each of `rows` is a gradient times the factor of the covariance, for a value of that
        `experiment`. The degrees are NaN for an error that no prediction shows, such as that of a
        noise sd.
        """
        whole = _quadratic_forms(self.gram, rows, experiment)[0]
        extra = _quadratic_forms(self.squared, rows, experiment)[0]
        sum_of_squares = np.zeros(len(rows))
        for part, excess in self.parts:
            form, form_of_square = _quadratic_forms(part, rows, experiment)
            extra = extra - excess * form_of_square
            sum_of_squares = sum_of_squares + form**2
        with np.errstate(all="ignore"):
            seen = whole > _UNSEEN * np.vecdot(rows, rows)
            dof = np.where(seen, 2 * whole**2 / sum_of_squares, np.nan)
            return 2 * np.maximum(extra, 0), dof


def _weighted_gram(
    rows: np.ndarray, weight: np.ndarray, experiment: np.ndarray, factor: CovarianceFactor
) -> Arrowhead:
    """sum weight_i z_i z_i' over the `rows` z, as a block-arrowhead matrix shaped like `factor`.

    The rows are sorted by `experiment`, and have shared columns and then their experiment's own.
    """
    size = len(factor.shared)
    experiments, local_size, _ = factor.local.shape
    weighted = rows * weight[:, None]
    blocks = np.zeros((experiments, local_size, size + local_size))
    if local_size:
        starts = np.flatnonzero(np.diff(experiment, prepend=-1))
        for j in range(local_size):
            products = rows * weighted[:, size + j, None]
            blocks[experiment[starts], j] = np.add.reduceat(products, starts)
    return Arrowhead(rows[:, :size].T @ weighted[:, :size], blocks[..., :size], blocks[..., size:])


def _quadratic_forms(
    matrix: Arrowhead, rows: np.ndarray, experiment: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """r' G r and r' G^2 r = |G r|^2 for each of the `rows` r, where G is the symmetric `matrix`.

    A row has its shared entries, and then the local ones of its `experiment`; all others are 0.
    """
    shared, cross, local = matrix
    assert cross is not None and local is not None
    r_shared, r_local = rows[:, : len(shared)], rows[:, len(shared) :]
    gr_shared = r_shared @ shared
    if not r_local.shape[1]:
        return np.vecdot(r_shared, gr_shared), np.vecdot(gr_shared, gr_shared)
    gr_shared += np.einsum("nl,nls->ns", r_local, cross[experiment])
    from_shared = np.einsum("nls,ns->nl", cross[experiment], r_shared)
    gr_local = from_shared + np.einsum("nlm,nm->nl", local[experiment], r_local)
    form = np.vecdot(r_shared, gr_shared) + np.vecdot(r_local, gr_local)
    # Through its shared part, G r also has entries in all other experiments.
    in_all = np.vecdot(r_shared @ np.tensordot(cross, cross, ((0, 1), (0, 1))), r_shared)
    in_others = in_all - np.vecdot(from_shared, from_shared)
    return form, np.vecdot(gr_shared, gr_shared) + np.vecdot(gr_local, gr_local) + in_others
