"""The posterior predictive distribution."""

from collections.abc import Sequence

import numpy as np

from hybridmodels.expressions import Expr, Name
from hybridmodels.inference.forecast import Forecast
from hybridmodels.inference.likelihood import FAMILIES, Family
from hybridmodels.inference.point import solved
from hybridmodels.inference.problem import Problem
from hybridmodels.models.signs import is_nonnegative
from hybridmodels.simulation.batches import Samples
from hybridmodels.solvers import SolveError
from hybridmodels.uncertainty.bands import Interval
from hybridmodels.uncertainty.limits import nonnegative_states
from hybridmodels.uncertainty.new_measurements import noise_outputs, sigma_at
from hybridmodels.uncertainty.new_runs import adding_effects


def drawn_curves(
    forecast: Forecast,
    draws: np.ndarray,
    quantities: Sequence[str],
    samples: Samples,
    interval: Interval,
) -> np.ndarray:
    """`(draws, samples, quantities)`: under each draw the curves, a new run, or its measurements.

    The forecast is at the mode. A quantity that was not measured has NaN for measurements.
    """
    problem, rng, found = forecast.problem, np.random.default_rng(0), []
    outputs: list[Expr] = list(map(Name, quantities))
    outputs += noise_outputs(problem, quantities) if interval == "measurement" else []
    solve, network = forecast.solver(outputs, samples), problem.unknowns.network
    shifted = adding_effects(forecast) if problem.mixed and interval != "curve" else None
    amounts = nonnegative_states(forecast.columns) if network.any() else []
    system, size = problem.model.equations, problem.unknowns.model_size
    positive = np.array([bool(system and is_nonnegative(system, x, amounts)) for x in outputs])
    for x in draws:
        shared, local = forecast.arguments(np.where(network, forecast.x, x))
        if shifted and problem.mixed:
            root = problem.mixed.root(x)
            local = shifted(local, root @ rng.normal(size=len(root)))
        try:
            table = solve(shared, local)
        except SolveError as error:
            raise SolveError(f"A draw of the posterior cannot be solved there. {error}") from None
        change = table[..., 1 : size + 1] @ ((x - forecast.x) * network)[:size]
        means = _moved(table[..., 0], change, positive)
        sigmas, means = dict(zip(outputs, means.T)), means[:, : len(quantities)].copy()
        for mean, name in zip(means.T, quantities if interval == "measurement" else ()):
            sigma, noise = sigma_at(problem, name, x, sigmas), problem.noise.get(name)
            mean[:] = _measured(FAMILIES[noise.family], mean, sigma, rng) if noise else np.nan
        found.append(means)
    return np.array(found)


def _measured(
    family: Family, mean: np.ndarray, sigma: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """All samples share one error where they can, so that pointwise quantiles are smooth curves."""
    if not family.has_scale:
        return family.draw(mean, np.broadcast_to(sigma, mean.shape), rng)
    one = np.ones(1)
    error = sigma * family.residual(family.draw(one, one, rng), one)
    return mean * np.exp(error) if family.log_scale else mean + error


@np.errstate(all="ignore")
def _moved(mean: np.ndarray, change: np.ndarray, positive: np.ndarray) -> np.ndarray:
    """With a first-order change: of its logarithm where it has to be `positive`."""
    return np.where(positive & (mean > 0), mean * np.exp(change / mean), mean + change)


def simulated_data(problem: Problem, mode: np.ndarray, draws: np.ndarray, seed: int) -> np.ndarray:
    """For each of the `draws`, a row of new values for all observations.

    The weights of networks act to first order around the `mode`, as they did in sampling: on the
    logarithm of a mean that has to be positive, and else on the mean itself.
    """
    rng, network = np.random.default_rng(seed), problem.unknowns.network
    size = problem.unknowns.model_size
    held = problem.holding(slice(None))  # so that the noise sds keep their drawn values
    positive = problem.observations.where_family(lambda family: family.positive_mean)
    found = []
    for x in draws:
        point = solved(held.with_effects_held(x).evaluate(np.where(network, mode, x)))
        change = point.prediction.mean[:, 1 : size + 1] @ ((x - mode) * network)[:size]
        mean = _moved(point.mean, change, positive)
        found.append(problem.observations.draw(mean, point.sigma, rng))
    return np.array(found)
