"""Errors that allow for runs that differ, where the model does not say so.

In coordinates where the covariance is the unit matrix, let Z_e = U S V' be the whitened derivatives
of run e, and r_e its whitened residuals. The cluster-robust covariance is sum c_e c_e', with

    c_e = V S (1 - S^2)^(-1/2) U' r_e,

which is unbiased if the readings are independent after all (CR2; Bell and McCaffrey 2002). So are
its degrees of freedom theirs. It is used only where it is the larger.

Beside random effects, a run is a set of experiments that share some. The prior of each effect then
adds a row to Z_e, which makes Z_e'Z_e the run's marginal information.
"""

from typing import NamedTuple

import numpy as np

from hybridmodels.inference.autocorrelation import whitened
from hybridmodels.inference.blocks import linked
from hybridmodels.inference.linear_mixed import LinearMixedModel
from hybridmodels.inference.population import FEWEST_GROUPS

from .information import Information
from .run_differences import Suspect

_OWN = 0.95  # a direction that one run sets to this share shows nothing of how runs differ
_MOST_RUNS, _NUMBERS = 200, 2_000_000  # for degrees of freedom row by row, and at one time


class Sandwich(NamedTuple):
    excess: np.ndarray
    """E with E E' the covariance beyond the unit matrix."""
    axes: np.ndarray
    leverages: np.ndarray
    """V' and S^2 of each run, as `(runs, rank, shared)` and `(runs, rank)`."""
    suspect: Suspect
    group: np.ndarray
    """The run that each experiment counts under."""

    @staticmethod
    def of(
        information: Information, suspect: Suspect, linear: LinearMixedModel | None = None
    ) -> "Sandwich":
        """The suspect's groups take the place of the runs, if there are enough of them."""
        problem, point = information.problem, information.point
        experiment = problem.observations.experiment
        alone = linear.blocks.of_experiment if linear else np.arange(len(problem.data))
        group = linked([alone, suspect.group])
        group = group if group.max() + 1 >= FEWEST_GROUPS else alone
        run, rows = group[experiment], information.hat_rows()[:, : problem.unknowns.shared_size]
        residuals, weights = whitened(problem, point)
        if linear:
            effects = linear.population.effects(point.x)[experiment]
            residuals = residuals + weights * np.vecdot(linear.by_effects, effects)
        residuals = residuals / np.sqrt(information.inflation)
        if linear:
            factor = information.factor
            priors = linear.standardised_response @ (factor.shared * ~factor.flat[0, : len(rows.T)])
            first = np.unique(alone, return_index=True)[1]
            run = np.append(run, group[first].repeat(priors.shape[1]))
            rows = np.vstack([rows, *priors])
            residuals = np.pad(residuals, (0, len(run) - len(residuals)))
        order = np.argsort(run, kind="stable")
        starts = np.flatnonzero(np.diff(run[order], prepend=-1))
        rows, residuals = rows[order], residuals[order]
        pulls = np.add.reduceat(rows * residuals[:, None], starts)
        leverages, axes = _by_run(rows, starts)
        is_seen = leverages < _OWN
        along = (axes @ pulls[..., None])[..., 0] / np.sqrt(
            np.where(is_seen, 1 - leverages, np.inf)
        )
        scores = (along[:, None] @ axes)[:, 0]
        seen = (axes * np.sqrt(leverages * is_seen)[..., None]).reshape(-1, rows.shape[1])
        values, directions = np.linalg.eigh(scores.T @ scores - seen.T @ seen)
        excess = directions * np.sqrt(np.maximum(values, 0))
        return Sandwich(excess, axes, leverages * is_seen, suspect, group)

    def correction(self, rows: np.ndarray, experiment: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        shared = rows[:, : len(self.excess)]
        extra, known = np.sum((shared @ self.excess) ** 2, axis=1), np.vecdot(rows, rows)
        if len(self.axes) > _MOST_RUNS:
            dof = np.nanmin(self._dof(np.eye(len(self.excess))))
        else:
            parts = np.array_split(shared, 1 + len(shared) * self.axes[..., 0, :].size // _NUMBERS)
            dof = np.concatenate([self._dof(part) for part in parts])
        # Only so much of a variance rests on the runs as they were able to show (Satterthwaite).
        seen = np.sum((shared @ self._seen.T) ** 2, axis=1) + extra
        with np.errstate(all="ignore"):
            return extra, np.maximum(dof, 1) * ((known + extra) / seen) ** 2

    @property
    def _seen(self) -> np.ndarray:
        weighted = self.axes * np.sqrt(self.leverages)[..., None]
        return np.linalg.qr(weighted.reshape(-1, len(self.excess))).R

    @np.errstate(invalid="ignore")
    def _dof(self, rows: np.ndarray) -> np.ndarray:
        """tr(G)^2 / tr(G^2), where G_ef = diag(a_e . a_e) - b_e . b_f.

        Here a_e = S (1 - S^2)^(-1/2) V'r, and b_e = V S a_e.
        """
        along = np.einsum("eks,ns->nek", self.axes, rows, optimize=True)
        own = np.sum(along**2 * self.leverages, axis=2)  # G_ee
        b = np.einsum(
            "nek,eks->nes", along * self.leverages / np.sqrt(1 - self.leverages), self.axes
        )
        gram = b @ b.mT if b.shape[1] < b.shape[2] else b.mT @ b
        across = np.sum(gram**2, axis=(1, 2)) - np.sum(np.vecdot(b, b) ** 2, axis=1)
        return own.sum(axis=1) ** 2 / (np.sum(own**2, axis=1) + across)


def _by_run(rows: np.ndarray, starts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """S^2 and V' of each run, padded with zeros to one rank."""
    lengths = np.diff(starts, append=len(rows))
    rank = min(lengths.max(), rows.shape[1])
    leverages, axes = np.zeros((len(starts), rank)), np.zeros((len(starts), rank, rows.shape[1]))
    for length in np.unique(lengths):
        runs = lengths == length
        _, s, vt = np.linalg.svd(rows[starts[runs, None] + np.arange(length)], full_matrices=False)
        leverages[runs, : s.shape[1]], axes[runs, : s.shape[1]] = s**2, vt
    return leverages, axes
