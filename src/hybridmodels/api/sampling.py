"""`hm.sample`."""

import os
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from hybridmodels.data import read_data
from hybridmodels.inference.posterior import LogPosterior
from hybridmodels.inference.problem import Problem
from hybridmodels.optimizers.levenberg_marquardt import INTERRUPTED
from hybridmodels.optimizers.mixed import search_mixed
from hybridmodels.optimizers.multistart import Found, search
from hybridmodels.optimizers.refinement import Progress
from hybridmodels.reporting.progress import progress_bar
from hybridmodels.reporting.record import options_text
from hybridmodels.runtime.workers import running
from hybridmodels.simulation.calculi import check_fittable
from hybridmodels.solvers import Solver
from hybridmodels.uncertainty.covariance import Covariance
from hybridmodels.uncertainty.information import widened_prior
from hybridmodels.uncertainty.intervals import intervals
from hybridmodels.uncertainty.mcmc.chains import compile_ahead, run_chains
from hybridmodels.uncertainty.mcmc.default_priors import stated_priors, with_default, within_priors
from hybridmodels.uncertainty.mcmc.density import Density
from hybridmodels.uncertainty.mcmc.effects import variance_priors
from hybridmodels.uncertainty.mcmc.modes import find_modes
from hybridmodels.uncertainty.residuals import misses_of_fit
from hybridmodels.uncertainty.short_columns import guarded

from .arguments import as_solver, check_count
from .importing import PetabProblem
from .opening import as_model, opened
from .optimum import find_optimum, has_large_networks
from .posterior import Posterior

_FEWEST_DRAWS = 10
_MOST_NUMBERS, _EXTRA_PER_DRAW = 200_000_000, 20  # held in memory; the second beside the unknowns
_FUNNEL = 3  # a column with fewer values can be fitted exactly, in a funnel with no end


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
    subject = opened(model)
    solver = as_solver(subject, solver, calculus, dt)
    data = getattr(subject, "data", None) if data is None else data
    if data is None:
        raise ValueError("There are no data to sample from. Pass a table, or a fit as the model.")
    model = as_model(subject)
    data = read_data(data, timeless=model.timeless)
    check_count("draws", draws, _FEWEST_DRAWS)
    check_count("warmup", warmup, _FEWEST_DRAWS)
    check_count("chains", chains, 1)
    check_count("seed", seed, 0)
    check_count("starts", starts, 1)
    if not 0 < target_accept < 1:
        raise ValueError(f"target_accept must lie between 0 and 1; got {target_accept}.")

    petab = subject if isinstance(subject, PetabProblem) else None
    start_priors = petab.start_priors if petab else None
    problem = Problem.build(model, data, solver, seed=seed, start_priors=start_priors)
    _check_size(problem, chains * (draws + warmup))
    if problem.population:
        problem.population.check_enough_groups(problem.observations.experiment)
    priors = stated_priors(problem)
    problem = within_priors(problem, priors)

    with running(scheduler, checkpoint), progress_bar(progress) as tell:
        with ThreadPoolExecutor(1) as pool:
            pool.submit(compile_ahead, problem, priors, warmup)  # its errors recur in run_chains
            problem, found = _maximum_likelihood(problem, starts, seed, tell, petab is not None)
            tell("compiling", 0, None)
        if found.status == INTERRUPTED:
            raise KeyboardInterrupt
        problem, best = found.settings_in(problem), found.point
        covariance = Covariance.at(problem, best)
        estimates = intervals(covariance).parameters
        misses = misses_of_fit(problem, best, covariance)
        priors = [with_default(prior, problem, best.x, estimates) for prior in priors]
        priors += variance_priors(problem)
        problem = guarded(problem, fewer_than=_FUNNEL)
        problem = problem.with_latent(problem.latent.fixed(widened_prior(problem)))
        transform, modes = find_modes(problem, priors, [(best.value, best.x), *found.optima])
        variant = modes[0].at.point.prediction.tolerances.variant
        density = Density(LogPosterior(problem, priors, transform), variant)
        drawn = run_chains(density, modes[0], chains, warmup, draws, target_accept, seed, tell)
    options = {"draws": draws, "warmup": warmup, "chains": chains, "seed": seed, "starts": starts}
    return Posterior(
        problem,
        drawn.x,
        drawn.divergent,
        drawn.leapfrogs,
        priors,
        modes=[(mode.share, mode.at.point.x) for mode in modes],
        unidentifiable=[name for name, each in estimates.items() if each.identifiable is False],
        suspect=covariance.sandwich and covariance.sandwich.suspect,
        missed=[miss.quantity for miss in misses],
        options=options_text(options | {"target_accept": target_accept}, solver),
    )


def _check_size(problem: Problem, all_draws: int) -> None:
    """Refuse a problem with nothing to sample, or with too much."""
    if not problem.unknowns.index and not problem.has_latent:
        raise ValueError("The model has nothing to sample. Declare constants with 'fit k'.")
    if has_large_networks(problem):
        raise ValueError("The networks are too large to sample. Use smaller ones.")
    if all_draws * (len(problem.unknowns) + _EXTRA_PER_DRAW) > _MOST_NUMBERS:
        raise ValueError("So many draws would not fit in memory. Ask for fewer draws or chains.")


def _maximum_likelihood(
    problem: Problem, starts: int | None, seed: int, tell: Progress, is_petab: bool
) -> tuple[Problem, Found]:
    """Fit by maximum likelihood, to find the optima at which to look for the posterior's modes.

    The problem comes back with those observations marked that prove to have no noise.
    """

    def run(problem: Problem) -> Found:
        if problem.mixed:
            return search_mixed(problem, starts, seed=seed, progress=tell)
        return search(problem, starts, seed=seed, tune=True, progress=tell)

    if is_petab:  # its likelihood is defined for us, with every row
        return problem, run(problem)
    # Nothing is resumed, as the search for modes goes on from wherever this ends.
    return find_optimum(problem, run, resume=lambda _, found: found)
