"""`hm.sample`."""

from dataclasses import replace
from typing import Any

import numpy as np

from hybridmodels.data import read_data
from hybridmodels.dynamics import Solver
from hybridmodels.dynamics.calculi import check_fittable
from hybridmodels.fitting.problem import Problem
from hybridmodels.fitting.search import search
from hybridmodels.reporting.progress import progress_bar
from hybridmodels.uncertainty.covariance import Covariance
from hybridmodels.uncertainty.density import Density
from hybridmodels.uncertainty.intervals import intervals
from hybridmodels.uncertainty.modes import find_modes, within_priors
from hybridmodels.uncertainty.priors import stated_priors, with_default

from .arguments import as_model, as_solver, check_count
from .fitting import is_large
from .posterior import Posterior

_FEWEST, _MOST_NUMBERS = 10, 200_000_000


def sample(
    model: Any,
    data: Any,
    *,
    draws: int = 1000,
    warmup: int = 500,
    chains: int = 4,
    seed: int = 0,
    starts: int | None = None,
    target_accept: float = 0.8,
    solver: Solver | None = None,
    calculus: str | None = None,
    dt: float | None = None,
    progress: bool | None = None,
) -> Posterior:
    """Draw from the posterior of a model's constants, with the No-U-Turn sampler.

    - `model`, `data`, `starts`, `solver`, `calculus`, `dt`, `progress`: as in `fit`. A constant
      without a prior gets a weak one, which the result states.
    - `draws`, `warmup`: for each of the `chains`, which start around the best mode.
    - `target_accept`: raise it towards 1 for smaller steps and fewer divergences.

    Check `converged` and `warnings` before you use the result.
    """
    check_fittable(calculus)
    solver = as_solver(model, solver, calculus, dt)
    model, data = as_model(model), read_data(data)
    for name, count, least in (
        ("draws", draws, _FEWEST), ("warmup", warmup, _FEWEST), ("chains", chains, 1),
        ("seed", seed, 0), ("starts", starts, 1),
    ):  # fmt: skip
        check_count(name, count, least)
    if not 0 < target_accept < 1:
        raise ValueError(f"target_accept must lie between 0 and 1; got {target_accept}.")
    problem = Problem.build(model, data, solver, seed=seed)
    if not problem.unknowns.index and not problem.unknowns.network.any():
        raise ValueError("The model has nothing to sample. Declare constants with 'fit k'.")
    if is_large(problem):
        raise ValueError("The networks are too large to sample. Use smaller ones.")
    if chains * (draws + warmup) * (len(problem.unknowns) + 20) > _MOST_NUMBERS:
        raise ValueError("So many draws would not fit in memory. Ask for fewer draws or chains.")
    priors = stated_priors(problem)
    problem = within_priors(problem, priors)

    from hybridmodels.uncertainty.chains import run_chains  # imports BlackJAX

    with progress_bar(progress) as tell:
        found = search(problem, starts, seed=seed, tune=True, progress=tell)
        problem, best = replace(problem, penalty=found.penalty), found.point
        estimates = intervals(Covariance.at(problem, best))
        priors = [with_default(prior, problem, best.x, estimates.parameters) for prior in priors]
        # Networks have many equivalent optima. A strong prior may have a mode of its own.
        others = [] if problem.unknowns.network.any() else [x for _, x in found.optima]
        start = problem.unknowns.start.copy()
        start[problem.unknowns.deviations] = best.x[problem.unknowns.deviations]
        box, modes = find_modes(problem, priors, [best.x, *others, *[start][: len(others)]])
        mode = modes[0][1]
        density = Density(problem, priors, box, mode, mode.point.prediction.effort.stiff)
        tell("compiling", 0, None)
        drawn = run_chains(density, chains, warmup, draws, target_accept, seed, tell)
    places = [(share, np.asarray(each.point.x)) for share, each in modes]
    vague = [name for name, e in estimates.parameters.items() if e.identifiable is False]
    return Posterior(problem, drawn.x, drawn.divergent, drawn.leapfrogs, priors, places, vague)
