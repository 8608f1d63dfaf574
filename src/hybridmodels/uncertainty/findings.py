"""What there is to say about fitted values: constants, goodness of fit, and grounds for care."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from hybridmodels.data.dataset import listing
from hybridmodels.equations import did_you_mean
from hybridmodels.expressions import Name, fold, to_text
from hybridmodels.inference.likelihood import residual
from hybridmodels.inference.problem import Point, Problem
from hybridmodels.models.dependencies import inputs_of
from hybridmodels.optimizers.levenberg_marquardt import CONVERGED
from hybridmodels.optimizers.multistart import SAME


def constants(problem: Problem) -> dict[str, int]:
    """Where the model's own constants are among the unknowns; a text model's in its order."""
    unknowns = problem.unknowns
    own = {
        n: i
        for n, i in unknowns.index.items()
        if not unknowns.model_size <= i < unknowns.shared_size
    }
    if problem.model.equations is None:
        return own
    rank = {name: i for i, name in enumerate(problem.model.equations.constants)}
    return dict(sorted(own.items(), key=lambda item: rank.get(item[0].partition("[")[0], 0)))


def derived(problem: Problem, x: np.ndarray) -> dict[str, float]:
    """One value of each, or one for each experiment where it follows from local constants."""
    system, unknowns = problem.model.equations, problem.unknowns
    if system is None or not system.derived:
        return {}
    names = [entry.name for entry in unknowns.local_entries]
    local = {n for n in system.derived if not system.depends(Name(n)).isdisjoint(names)}
    shared = {name: x[i] for name, i in unknowns.index.items() if i < unknowns.shared_size}
    found = {}
    for experiment, row in zip(unknowns.experiments, unknowns.split(x)[1][: None if local else 1]):
        known = system.fixed | shared | dict(zip(names, row))
        for name, expr in system.definitions.items():
            if name in system.derived and (value := fold(expr, known)) is not None:
                known[name] = found[f"{name}[{experiment}]" if name in local else name] = value
    return found


def _uncensored(problem: Problem) -> np.ndarray:
    cells = problem.cells
    return np.ones(len(cells.observed), bool) if cells.below is None else ~cells.below


@np.errstate(all="ignore")  # a value below its limit may have a mean of 0
def residuals(problem: Problem, point: Point) -> np.ndarray:
    """Observed minus predicted; the difference of logarithms under log-normal noise."""
    found = np.empty(len(point.mean))
    for family, own in problem.cells.families:
        found[own] = residual(family, problem.cells.observed[own], point.mean[own])
    return found


def sum_of_squares(problem: Problem, point: Point) -> float:
    return float(np.sum(residuals(problem, point)[_uncensored(problem)] ** 2))


def r_squared(observed: np.ndarray, predicted: np.ndarray) -> float | None:
    """None if the values do not vary."""
    if not (len(observed) and np.ptp(observed) > 0):
        return None
    return 1 - float(np.mean((observed - predicted) ** 2) / observed.var())


def metrics(
    problem: Problem, point: Point, noise_sds: Mapping[str, float | None]
) -> dict[str, dict[str, Any]]:
    """`noise_sds` has, by name, those to report in place of the ones at `point`."""
    cells, uncensored, found = problem.cells, _uncensored(problem), {}
    fitted = {name.partition("[")[0] for name in problem.unknowns.index}
    for q, (name, noise) in enumerate(problem.noise.items()):
        own = cells.quantity == q
        observed, mean = cells.observed[own & uncensored], point.mean[own & uncensored]
        error = float(np.mean((observed - mean) ** 2)) if len(mean) else None
        reached = (
            problem.columns.dependencies.measuring(noise.expression) if noise.expression else set()
        )
        estimated = noise.noise_sd is not None or not fitted.isdisjoint(reached)
        sigma = None if noise.family == "poisson" else float(point.sigma[own][0])
        if noise.noise_sd:
            sigma = noise_sds.get(noise.noise_sd, sigma)
        elif noise.expression and np.ptp(point.sigma[own]) > 0:
            sigma = to_text(noise.expression)
        elif sigma is not None and (scale := min(reached & noise_sds.keys(), default=None)):
            value = noise_sds[scale]  # the spread is proportional to it
            sigma = value and sigma * value / float(point.x[problem.unknowns.index[scale]])
        found[name] = {
            "n": int(own.sum()),
            "below_limit": int((own & ~uncensored).sum()),
            "r2": r_squared(observed, mean),
            "rmse": None if error is None else error**0.5,
            "noise": noise.family,
            "spread": sigma,
            "spread_estimated": estimated,
        }
    return found


def about_data(problem: Problem) -> list[str]:
    columns, dependencies, found = (
        problem.columns,
        problem.columns.dependencies,
        list(problem.data.notes),
    )
    inputs = [
        *filter(dependencies.is_input, dependencies.solving),
        *inputs_of(dependencies, problem.program.layout.outputs),
    ]
    inputs += [dose.column for dose in problem.model.doses if dose.column]
    if unused := columns.unused(inputs):
        hint = did_you_mean(unused[0], columns.names - {*columns.measured, *inputs})
        noun = "Unused column" + "s" * (len(unused) > 1)
        found.append(f"{noun} {listing(unused)}: the model does not read it. {hint}".strip())
    silent = np.bincount(problem.cells.experiment, minlength=len(problem.data)) == 0
    if silent.any():
        names = [name for name, empty in zip(problem.data.names, silent) if empty]
        found.append(f"Nothing was measured in experiment {listing(names)}.")
    return found


def on_bounds(problem: Problem, x: np.ndarray) -> list[str]:
    space, found = problem.space, []
    for side, bound in (("lower", space.lower), ("upper", space.upper)):
        for name, i in constants(problem).items():
            if x[i] == bound[i]:
                found.append(
                    f"{name} ended on its {side} bound, {bound[i]:g}. If it can lie beyond, "
                    "widen its range."
                )
    return found if len(found) <= 10 else [*found[:9], f"{len(found) - 9} more ended on a bound."]


def about_search(
    problem: Problem, status: str, optima: Sequence[tuple[float, np.ndarray]]
) -> list[str]:
    found = [] if status == CONVERGED or not optima else [f"The fit has not converged: {status}."]
    alone = len(optima) > 3 and optima[1][0] > optima[0][0] + SAME
    if alone and not problem.unknowns.network.any():
        found.append(
            f"Only one of {len(optima)} starts reached this optimum, so a better one may exist. "
            "Try more starts."
        )
    return found
