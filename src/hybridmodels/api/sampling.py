"""`hm.sample`."""

import os
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from hybridmodels.data import read_data
from hybridmodels.inference.posterior import LogPosterior
from hybridmodels.inference.problem import Problem
from hybridmodels.optimizers.levenberg_marquardt import INTERRUPTED
from hybridmodels.optimizers.multistart import Found, search
from hybridmodels.reporting.progress import progress_bar
from hybridmodels.runtime.workers import running
from hybridmodels.simulation.calculi import check_fittable
from hybridmodels.solvers import Solver
from hybridmodels.uncertainty.covariance import PENALTY_RELAXATION, Covariance
from hybridmodels.uncertainty.intervals import intervals
from hybridmodels.uncertainty.mcmc.chains import compile_ahead, run_chains
from hybridmodels.uncertainty.mcmc.default_priors import stated_priors, with_default, within_priors
from hybridmodels.uncertainty.mcmc.density import Density
from hybridmodels.uncertainty.mcmc.modes import find_modes
from hybridmodels.uncertainty.short_columns import guarded

from .arguments import as_model, as_solver, check_count, opened
from .exchange import PetabProblem
from .fitting import is_large
from .optimum import find_optimum
from .posterior import Posterior

_FEWEST, _MOST_NUMBERS = 10, 200_000_000


def sample(
    model: Any,
    data: Any = None,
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
    scheduler: Any = None,
    checkpoint: str | os.PathLike[str] | None = None,
    progress: bool | None = None,
) -> Posterior:
    """Draw from the posterior of a model's constants, with the No-U-Turn sampler.

    - `model`, `data`, `starts`, `solver`, `calculus`, `dt`, `progress`: as in `fit`; a fit brings
      its own data. A constant without a prior gets a weak one, which the result states.
    - `draws`, `warmup`: for each of the `chains`, which start around the best mode.
    - `scheduler`, `checkpoint`: as in `fit`, for the starts and the chains.
    - `target_accept`: raise it towards 1 for smaller steps and fewer divergences.

    Check `converged` and `warnings` before you use the result.
    """
    check_fittable(calculus)
    solver = as_solver(model := opened(model), solver, calculus, dt)
    start_priors, petab = getattr(model, "start_priors", {}), isinstance(model, PetabProblem)
    if data is None and (data := getattr(model, "data", None)) is None:
        raise ValueError("There are no data to sample from. Pass a table, or a fit as the model.")
    model = as_model(model)
    data = read_data(data, timeless=model.timeless)
    for name, count, least in (
        ("draws", draws, _FEWEST), ("warmup", warmup, _FEWEST), ("chains", chains, 1),
        ("seed", seed, 0), ("starts", starts, 1),
    ):  # fmt: skip
        check_count(name, count, least)
    if not 0 < target_accept < 1:
        raise ValueError(f"target_accept must lie between 0 and 1; got {target_accept}.")
    problem = Problem.build(model, data, solver, seed=seed, start_priors=start_priors)
    if not problem.unknowns.index and not problem.has_latent:
        raise ValueError("The model has nothing to sample. Declare constants with 'fit k'.")
    if is_large(problem):
        raise ValueError("The networks are too large to sample. Use smaller ones.")
    if chains * (draws + warmup) * (len(problem.unknowns) + 20) > _MOST_NUMBERS:
        raise ValueError("So many draws would not fit in memory. Ask for fewer draws or chains.")
    priors = stated_priors(problem)
    problem = within_priors(problem, priors)

    with running(scheduler, checkpoint), progress_bar(progress) as tell:

        def run(problem: Problem) -> Found:
            return search(problem, starts, seed=seed, tune=True, progress=tell)

        with ThreadPoolExecutor(1) as pool:
            pool.submit(compile_ahead, problem, priors, warmup)  # its errors recur in run_chains
            if petab:  # its likelihood is defined for us, with every row
                found = run(problem)
            else:  # the search for modes goes on from wherever this ends
                problem, found = find_optimum(problem, run, lambda _, found: found)
            tell("compiling", 0, None)
        if found.status == INTERRUPTED:
            raise KeyboardInterrupt
        problem, best = problem.with_latent(found.latent), found.point
        estimates = intervals(Covariance.at(problem, best))
        priors = [with_default(prior, problem, best.x, estimates.parameters) for prior in priors]
        # Where one or two values are fitted exactly, the posterior is a funnel with no end.
        problem = guarded(problem, fewer_than=3).with_penalty(
            problem.latent.penalty / PENALTY_RELAXATION
        )
        transform, modes = find_modes(problem, priors, [(best.value, best.x), *found.optima])
        mode = modes[0]
        variant = mode.at.point.prediction.tolerances.variant
        density = Density(LogPosterior(problem, priors, transform), variant)
        drawn = run_chains(density, mode, chains, warmup, draws, target_accept, seed, tell)
    places = [(each.share, each.at.point.x) for each in modes]
    vague = [name for name, e in estimates.parameters.items() if e.identifiable is False]
    return Posterior(problem, drawn.x, drawn.divergent, drawn.leapfrogs, priors, places, vague)
