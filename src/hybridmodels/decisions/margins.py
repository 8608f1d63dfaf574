"""Keep a recipe to what its fit is sure of.

A row g of a recipe has the standard error se, from the fit's covariance and from how runs differ.
The search sees g + m * se in its place. That also steers it to where se is small. For a limit, the
multiple m is then set so that the whole claim holds with the probability that was asked for.
Random effects are too large for a first-order error, so there that is counted in simulated runs.
"""

from contextlib import suppress
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.special import stdtr

from hybridmodels.inference.forecast import Forecast
from hybridmodels.solvers import SolveError
from hybridmodels.uncertainty.covariance import Covariance, t_quantile
from hybridmodels.uncertainty.mixed_covariance import covariance_root
from hybridmodels.uncertainty.new_runs import drawn_runs, factor_for
from hybridmodels.uncertainty.profiles import work
from hybridmodels.uncertainty.value_profiles import Function, value_profiles

from .recipe_search import HOLDS
from .recipes import RecipeProblem

_RUNS, _DRAWS = 512, 20_000
_MOST_DIRECTIONS, _NEGLIGIBLE = 6, 0.02  # in which the errors of rows are followed; of the first
_STEP = 1e-4  # of the constants, along one of those
_CERTAIN, _FAR = 8, 100.0  # standard errors
_ROUNDING = 1e-9  # of a row's size: a smaller error is none
_MOST_SKEW = 5.0
_WORK, _EVALUATIONS = 4_000_000, 500  # for a profile's one evaluation, as `work` counts; and in all


class Chance(NamedTuple):
    """Of one claim, under one recipe."""

    probability: float
    shortfall: float
    """How many standard errors its rows are too high for the probability that was asked for."""
    least: float
    """The multiple that a single row would need."""


class Margins:
    def __init__(self, recipes: RecipeProblem, covariance: Covariance, forecast: Forecast) -> None:
        self.recipes, self.covariance, self.forecast = recipes, covariance, forecast
        size = len(recipes.constants)
        self._fit_factor = factor = factor_for(covariance, forecast)
        self._of_fit = factor.rows(np.diag(forecast.moves * 1.0), np.zeros(size, int))
        of_runs, self._runs = np.zeros((size, 0)), None
        if covariance.variances is not None:
            local = np.array([own[0] for own in drawn_runs(covariance, forecast, _RUNS)])
            self._runs = self._with_errors_of_fit(local)
            root = covariance_root(np.atleast_2d(np.cov(local.T)))
            of_runs = np.pad(root, ((size - len(root), 0), (0, 0)))
        self._factor = np.hstack([self._of_fit, of_runs])
        """L, with the model's shared and local values + L z for a standard normal z."""
        self.claim_of_rows = np.array([x.claim for x in recipes.limits], int)[recipes.limit_of_rows]
        self.multiples = np.zeros(1 + len(self.claim_of_rows))

    def _with_errors_of_fit(self, local: np.ndarray) -> np.ndarray:
        """From the local values of new runs to how all their values differ from the typical."""
        typical, rng = self.recipes.constants, np.random.default_rng(0)
        runs = np.hstack([np.tile(typical[: -local.shape[1]], (len(local), 1)), local])
        runs = np.where(self.forecast.moves, runs, typical)
        half = rng.normal(size=(len(local) // 2, self._of_fit.shape[1])) @ self._of_fit.T
        errors = np.vstack([half, -half])
        keeps_sign = (np.linalg.norm(self._of_fit, axis=1) < np.abs(typical)) & ~self._is_weight
        factors = np.exp(errors / np.where(keeps_sign, typical, np.inf))
        return np.where(keeps_sign, runs * factors, runs + errors) - typical

    def _in_new_runs(self, u: np.ndarray) -> np.ndarray | None:
        """`(runs, rows)`, if there are random effects. A run that fails breaks every limit."""
        if self._runs is None:
            return None
        found = np.full((len(self._runs), len(self.multiples)), np.inf)
        for own, change in zip(found, self._runs):
            with suppress(SolveError):
                own[:] = self.recipes.rows(u, change)[:, 0]
        return np.where(np.isnan(found), np.inf, found)

    def _errors(self, u: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The value and the error row of each row."""
        found = self.recipes.rows_by_constants(u)
        return found[:, 0], np.nan_to_num(found[:, 1:]) @ self._factor

    def is_open(self, u: np.ndarray) -> np.ndarray:
        """For each row, whether it moves with constants that the data do not fix."""
        errors = self._errors(u)[1][:, : self._of_fit.shape[1]]
        return self._fit_factor.is_open(errors, np.zeros(len(errors), int))

    def rows(self, u: np.ndarray, with_gradients: bool) -> np.ndarray:
        """As `RecipeProblem.rows`, with the margins.

        With r the error row, d se / du is the change of dg / du along the constants L r / se. That
        is found by differences, along the few directions that span the r of the rows that matter.
        """
        rows, errors = self.recipes.rows(u), self._errors(u)[1]
        se = np.linalg.norm(errors, axis=1)
        margins, plain = self.multiples * se, rows[:, 1:].copy()
        rows[:, 0] += margins
        matters = (margins > 0) & np.append(
            True, rows[1:, 0] > -margins[1:] - np.abs(plain[1:]).sum(axis=1) / 10
        )
        if not (with_gradients and matters.any()):
            return rows
        units = errors[matters] / se[matters, None]
        _, lengths, directions = np.linalg.svd(units, full_matrices=False)
        sizes = np.where(self.recipes.constants != 0, np.abs(self.recipes.constants), 1.0)
        sizes = np.where(self._is_weight, 1.0, sizes)
        for direction in directions[lengths > _NEGLIGIBLE * lengths[0]][:_MOST_DIRECTIONS]:
            change = self._factor @ direction
            step = _STEP / np.abs(change / sizes).max()
            moved = self.recipes.rows(u, step * change)[matters, 1:]
            shares = self.multiples[matters] * (units @ direction) / step
            rows[matters, 1:] += shares[:, None] * np.nan_to_num(moved - plain[matters])
        return rows

    @property
    def _is_weight(self) -> np.ndarray:
        unknowns = self.covariance.problem.unknowns
        return np.pad(unknowns.network[: unknowns.model_size], (0, len(unknowns.local_entries)))

    def _reach(
        self, u: np.ndarray, row: int, errors: np.ndarray, level: float
    ) -> tuple[np.ndarray, float]:
        """How far the interval of a row reaches down and up; and its degrees of freedom.

        That is by its profile where the fit allows.
        """
        covariance = self.covariance
        problem, fitted = covariance.problem, self.forecast.fitted[:1]
        own = covariance.errors(errors[None], fitted)
        reach = own.reach(level).repeat(2)
        cost = work(problem, covariance.point.prediction)
        if own.known[0] and own.se[0] > 0 and cost < _WORK and not problem.has_latent:
            # Set off from 0, where the steps of a profile are short.
            offset = self._errors(u)[0][row] - _CERTAIN * min(own.se[0], 1e300)
            function = Function(partial(self._row_at, u, row, offset), int(fitted[0]))
            [(profile, _)] = value_profiles(covariance, [function], level, _EVALUATIONS * cost)
            ends = np.array([np.inf if end is None else end for end in profile.ci95])
            by_profile = np.abs(ends - _CERTAIN * own.se[0])
            reach = np.where(np.isinf(by_profile) & profile.failed, reach, by_profile)
        return reach, float(own.dof[0])

    def _row_at(self, u: np.ndarray, row: int, offset: float, x: np.ndarray) -> np.ndarray | None:
        shared, local = self.forecast.arguments(x)
        with suppress(SolveError):
            change = (np.append(shared, local[0]) - self.recipes.constants) * self.forecast.moves
            found = self.forecast.by_unknowns(self.recipes.rows_by_constants(u, change)[row], 0)
            found[0] -= offset
            return found

    def interval(self, u: np.ndarray, level: float) -> np.ndarray:
        """That of the objective. An open end is infinite."""
        if self.is_open(u)[0]:
            return np.array([-np.inf, np.inf])
        if (runs := self._in_new_runs(u)) is not None:
            return np.quantile(runs[:, 0], [(1 - level) / 2, (1 + level) / 2], method="nearest")
        values, errors = self._errors(u)
        return values[0] + self._reach(u, 0, errors[0], level)[0] * [-1, 1]

    @np.errstate(all="ignore")
    def chances(self, u: np.ndarray, confidence: float, sizes: np.ndarray) -> dict[int, Chance]:
        """For each claim: that all its rows hold at once. `sizes` are those typical of each row."""
        values, errors = self._errors(u)
        se, found, level = np.linalg.norm(errors, axis=1), {}, 2 * max(confidence, 0.75) - 1
        is_certain = se <= _ROUNDING * sizes
        scores = np.where(
            is_certain, np.where(values > HOLDS * sizes, np.inf, -np.inf), values / se
        )
        runs = self._in_new_runs(u) if len(self.claim_of_rows) else None
        for claim in np.unique(self.claim_of_rows).tolist():
            own = 1 + np.flatnonzero(self.claim_of_rows == claim)
            worst = int(own[scores[own].argmax()])
            if not np.isfinite(scores[worst]):
                found[claim] = Chance(float(scores[worst] < 0), 0.0, 0.0)
                continue
            if runs is not None:
                own = own[np.isfinite(scores[own])]
                highest = (runs[:, own] / se[own]).max(axis=1)
                shortfall = min(float(np.quantile(highest, confidence, method="higher")), _FAR)
                found[claim] = Chance(
                    float((highest <= 0).mean()), shortfall, shortfall - scores[worst]
                )
                continue
            (_, up), dof = self._reach(u, worst, errors[worst], level)
            skew = min(
                up / se[worst] / float(t_quantile(dof, level)),
                _MOST_SKEW if np.isinf(up) else np.inf,
            )
            least = skew * float(t_quantile(dof, 2 * confidence - 1))
            own = own[scores[own] > scores[worst] - _CERTAIN * skew]
            single = float(stdtr(min(dof, 1e12), -scores[worst] / skew))
            if len(own) == 1:
                found[claim] = Chance(single, scores[worst] + least, least)
                continue
            rng = np.random.default_rng(0)
            root = np.linalg.qr((errors[own] / se[own, None]).T, mode="r")
            drawn = rng.normal(size=(_DRAWS, len(root))) @ root
            drawn /= np.sqrt(rng.chisquare(min(dof, 1e6), (_DRAWS, 1)) / min(dof, 1e6))
            highest = (scores[own] + skew * drawn).max(axis=1)
            found[claim] = Chance(
                float((highest <= 0).mean()), float(np.quantile(highest, confidence)), least
            )
        return found
