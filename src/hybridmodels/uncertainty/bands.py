"""Pointwise bands on trajectories, by the best method that a fit has."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from hybridmodels.expressions import Expr, Name
from hybridmodels.inference.forecast import Forecast, Solve
from hybridmodels.simulation.batches import Samples
from hybridmodels.solvers import SolveError

from .band_methods import by_profiles, by_resamples
from .bootstrap import Bootstrap
from .covariance import Covariance
from .limits import nonnegative_states, possible_range
from .new_measurements import noise_outputs, sigma_at, with_noise
from .new_runs import drawn_runs, factor_for, knows_effects

_RUNS = 512  # simulated for the band of a new one

Interval = Literal["curve", "run", "measurement"]
"""Each takes in more: how runs differ, by effects that the fit does not know; then the noise."""


class Band(NamedTuple):
    value: np.ndarray
    lower: np.ndarray
    upper: np.ndarray


class BandKind(NamedTuple):
    level: float = 0.95
    interval: Interval = "curve"
    method: Bootstrap | Literal["profile", "curvature"] = "curvature"


def trajectory_band(
    covariance: Covariance,
    forecast: Forecast,
    quantities: Sequence[str],
    samples: Samples,
    kind: BandKind,
) -> Band:
    """The predicted `quantities` at `samples`, with pointwise bands.

    The arrays are `(samples, quantities)`, and reach to what is possible where the data leave a
    quantity open. A quantity that was not measured has NaN for the band of a measurement.
    """
    problem, amounts = covariance.problem, nonnegative_states(forecast.columns)
    outputs: list[Expr] = list(map(Name, dict.fromkeys([*quantities, *amounts])))
    if kind.interval == "measurement":
        outputs += noise_outputs(problem, quantities)
    solve_all = forecast.solver(outputs, samples)
    table, wanted = solve_all(*forecast.arguments(forecast.x)), slice(len(quantities))

    def solve(shared: np.ndarray, local: np.ndarray) -> np.ndarray:
        return solve_all(shared, local)[:, wanted]

    value = table[:, wanted, 0]
    lower, upper = _of_curves(covariance, forecast, solve, table[:, wanted], samples, kind)
    if kind.interval != "curve" and covariance.variances is not None:
        least, most = _scatter(covariance, forecast, solve, kind.level)
        # Both are quantiles of independent errors, which add as their squares do.
        lower = value - np.hypot(value - least, value - lower)
        upper = value + np.hypot(most - value, upper - value)
    by_name = dict(zip(dict.fromkeys([*quantities, *amounts]), table.swapaxes(0, 1)))
    limits = [possible_range(problem, name, by_name, amounts) for name in quantities]
    least, most = np.transpose(limits, (1, 2, 0))
    # A value that is past a limit itself, if only by the solver's error, stays in its band.
    lower = np.maximum(lower, np.minimum(least, value))
    upper = np.minimum(upper, np.maximum(most, value))
    for q, name in enumerate(quantities if kind.interval == "measurement" else ()):
        sigma = sigma_at(problem, name, forecast.x, dict(zip(outputs, table[..., 0].T)))
        curve = value[:, q], lower[:, q], upper[:, q]
        lower[:, q], upper[:, q] = with_noise(covariance, name, *curve, sigma, kind.level)
    return Band(value, lower, upper)


def _of_curves(
    covariance: Covariance,
    forecast: Forecast,
    solve: Solve,
    table: np.ndarray,
    samples: Samples,
    kind: BandKind,
) -> np.ndarray:
    """Both ends, `(2, samples, quantities)`: by the delta method, or a better one of `kind`."""
    factor, value = factor_for(covariance, forecast), table[..., 0]
    experiment = samples.experiment.repeat(table.shape[1])
    rows = factor.rows(table[..., 1:].reshape(len(experiment), -1), experiment)
    errors = covariance.errors(rows, forecast.fitted[experiment])
    is_open = factor.is_open(rows, experiment)
    reach = np.where(is_open, np.inf, errors.reach(kind.level)).reshape(value.shape)
    linear = np.array([value - reach, value + reach])
    better = np.full(linear.shape, np.nan)
    if isinstance(kind.method, Bootstrap):
        dof = errors.dof.reshape(value.shape)
        better = by_resamples(covariance, forecast, solve, kind.method, dof, kind.level)
        better[:, knows_effects(covariance, forecast)[samples.experiment]] = np.nan
        if covariance.problem.has_latent:  # resamples leave out what only the prior limits
            better = np.array([np.minimum(better[0], linear[0]), np.maximum(better[1], linear[1])])
    elif kind.method == "profile":
        rows = np.where(np.isfinite(reach).reshape(-1, 1), rows, 0.0)
        better = by_profiles(covariance, forecast, solve, value, rows, experiment, kind.level)
    ends = np.where(np.isnan(better) | np.isinf(linear), linear, better)
    return np.array([np.minimum(ends[0], value), np.maximum(ends[1], value)])


def _scatter(covariance: Covariance, forecast: Forecast, solve: Solve, level: float) -> np.ndarray:
    """The ends of the central `level` of new runs. Effects are too large to linearise in."""
    shared, tables, tail = forecast.arguments(forecast.x)[0], [], _RUNS * (1 - level) / 2
    for count, local in enumerate(drawn_runs(covariance, forecast, _RUNS)):
        try:
            tables.append(solve(shared, local)[..., 0].astype(np.float32))
        except SolveError as error:  # such a run could have lain in either tail
            if count - len(tables) >= tail / 2:
                raise SolveError(f"Too many of the possible new runs fail. {error}") from None
    share = max(tail - (_RUNS - len(tables)), 0) / len(tables)
    return np.quantile(tables, [share, 1 - share], axis=0, method="hazen")
