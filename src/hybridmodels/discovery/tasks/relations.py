"""A measured quantity as a plain function of other columns."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from hybridmodels.discovery.library.formula_space import FormulaSpace
from hybridmodels.discovery.library.interpreter import Bytecode, TooLong, run
from hybridmodels.discovery.library.terms import Formula
from hybridmodels.discovery.search.ranking import FLOOR, Trial
from hybridmodels.discovery.search.regression import Response

from .flow import MAX_CONSTANTS, padded, program_of
from .refitting import Prediction, fit_formula, with_placeholders
from .traces import measurements

_MOST_POINTS = 300


@jax.jit
def _evaluate(program: Bytecode, constants: Array, points: Array) -> tuple[Array, Array]:
    def values(constants: Array) -> tuple[Array, Array]:
        found = lax.map(lambda point: run(program, jnp.concatenate([point, constants]))[0], points)
        return found, found

    return jax.jacfwd(values, has_aux=True)(constants)


class Relation:
    """The task of explaining `values` by a formula. `points` has a row for each variable."""

    stages = 1

    def __init__(
        self, space: FormulaSpace, points: np.ndarray, values: np.ndarray, series: np.ndarray
    ) -> None:
        self.space, self.points, self.series = space, points, series
        self.data = measurements(np.arange(len(values)), np.zeros(len(values), int), values, 1)
        self.fingerprint = points, values, space

    def _deviation(self, trial: Trial | None) -> np.ndarray:
        return trial.state.deviation if trial else np.abs(self.data.value) + self.data.scale

    def refit(self, formula: Formula, near: Trial | None, stage: int, rival: float) -> Trial | None:
        try:
            program = program_of(with_placeholders(formula, self.space), self.space.names, formula)
        except TooLong:
            return None
        count = len(self.data.value)

        def predict(constants: np.ndarray, *unused: np.ndarray) -> Prediction:
            slopes, values = _evaluate(program, padded(constants, MAX_CONSTANTS), self.points.T)
            by_constants = np.asarray(slopes)[:, : len(constants)]
            return Prediction(np.asarray(values), by_constants, np.empty((count, 0)))

        return fit_formula(
            formula, self.space, predict, self.data, self._deviation(near), rival=rival
        )

    def linearise(self, trial: Trial | None, stage: int) -> Response:
        """It is linear already. A large table is screened on a sample of its rows."""
        rows = np.sort(np.random.default_rng(0).permutation(len(self.data.value))[:_MOST_POINTS])
        weights = 1 / self._deviation(trial)[rows]
        floor = np.median(FLOOR * self.data.scale * weights) ** 2
        values = self.data.value[rows][None]
        return Response(
            self.points[:, rows], values, np.diag(weights)[None], 0 * weights, floor=floor
        )
