"""From the options of `hm.fit` to the optimum. Cross-validation takes the same way in each fold."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from hybridmodels.inference.problem import Problem
from hybridmodels.models import Model
from hybridmodels.optimizers.levenberg_marquardt import INTERRUPTED, STEP_LIMIT, STEPS
from hybridmodels.optimizers.mixed import search_mixed
from hybridmodels.optimizers.multistart import Found, Optimiser, search
from hybridmodels.optimizers.refinement import Progress
from hybridmodels.optimizers.shooting import shoot
from hybridmodels.optimizers.starts import named_start, scatter
from hybridmodels.uncertainty.extrapolation import Visited

from .arguments import check_count
from .optimum import find_optimum, has_large_networks, weigh_short_columns

_SHOOTING_STARTS = 8  # if some constant has no start of the user's: one round of a multistart

_Starts = int | list[np.ndarray] | None


class Unscaled(NamedTuple):
    """A text model as it was given, before `learn` scaled its rates to the data."""

    model: Model
    visited: Visited | None
    """The values of inputs that no table shows, if a first fit had to find them."""


@dataclass(frozen=True)
class FitOptions:
    """The arguments of `fit` that say how to search, checked."""

    starts: int | Sequence[Mapping[str, float]] | None = None
    steps: int | None = None
    shooting: int | None = None
    seed: int = 0
    penalty: float | None = None
    optimizer: Any = None
    batch_size: int | None = None
    loss: Callable[[Any, Any], Any] | None = None
    is_petab: bool = False
    """A PEtab problem is searched just as it is stated."""
    unscaled: Unscaled | None = None

    def __post_init__(self) -> None:
        check_count("steps", self.steps, 0)
        check_count("shooting", self.shooting, 1)
        check_count("seed", self.seed, 0)
        check_count("batch_size", self.batch_size, 1)
        starts = len(self.starts) if isinstance(self.starts, Sequence) else self.starts
        check_count("starts", starts, 1)
        if self.optimizer is not None and not hasattr(self.optimizer, "update"):
            raise ValueError("optimizer must be an Optax optimiser, such as optax.adam(1e-2).")
        if self.penalty is not None and not 0 <= self.penalty < np.inf:
            raise ValueError(f"penalty must be 0 or more; got {self.penalty}.")

    def with_prior(self, problem: Problem) -> Problem:
        """The problem with the prior on weights that these options ask for."""
        if not problem.has_latent:
            return problem
        if self.penalty is not None or self.loss is not None:
            return problem.with_penalty(self.penalty or 0.0)  # we cannot know the units of a loss
        if self.trains(problem):  # there is no evidence without Jacobians, so err on the wide side
            latent = problem.latent
            return problem.with_latent(latent.fixed(latent.usual * np.exp(-2 * latent.spread)))
        return problem

    def trains(self, problem: Problem) -> bool:
        """Whether Optax takes the place of Levenberg-Marquardt."""
        return bool(self.optimizer or self.batch_size or self.loss or has_large_networks(problem))

    @property
    def shoots(self) -> bool:
        return self.shooting is not None and self.shooting > 1 and self.steps != 0

    def check_suits(self, problem: Problem) -> None:
        """Refuse options that this problem cannot take, and a fit with nothing to move."""
        if problem.population:
            problem.population.check_enough_groups(np.unique(problem.observations.experiment))
        if problem.population and self.trains(problem):
            raise ValueError(
                "Random effects need Jacobians, which an optimizer, a batch_size, a loss or a very "
                "large network rule out. Leave those out, or else 'random'."
            )
        if self.shoots and problem.unknowns.ties:
            raise ValueError(
                "Shooting cannot take constants that are random or fitted per label. Leave it out: "
                "a long oscillation is fitted in growing windows without it."
            )
        if self.shoots and not problem.model.states:
            raise ValueError("The model has no states, so there is nothing for shooting to cut.")
        if self.shoots and has_large_networks(problem):
            raise ValueError(
                "Shooting needs Jacobians, and this network is too large. Leave it out."
            )
        if self.loss is not None and problem.observations.censored is not None:
            raise ValueError("A custom loss cannot weigh values beyond a limit. Use a noise model.")
        if not problem.searched.free.any() and self.steps != 0:
            raise ValueError(
                "The model has nothing to fit. Declare constants with 'fit k', or in Python as "
                "hm.Parameter; plain numbers stay fixed. To score the model as it is, use steps=0."
            )

    def first_order(self, problem: Problem, tell: Progress) -> Optimiser | None:
        """The Optax optimiser to use, or None for Levenberg-Marquardt."""
        if self.steps == 0 or not self.trains(problem):
            return None
        from hybridmodels.optimizers.first_order import STEPS, FirstOrder  # imports Optax

        steps = STEPS if self.steps is None else self.steps
        return FirstOrder(self.optimizer, steps, self.batch_size, self.loss, self.seed, tell)


def _shoot_each(
    problem: Problem, places: list[np.ndarray], options: FitOptions, tell: Progress
) -> None:
    """Move each of `places` to where multiple shooting ends. On Ctrl-C they stay where they are."""
    assert options.shooting is not None
    others = ()
    if problem.unknowns.guessed.any() and not isinstance(options.starts, Sequence):
        others = scatter(problem, _SHOOTING_STARTS - 1, np.random.default_rng(options.seed))
    stages = 0
    for i, start in enumerate(list(places)):
        for place in shoot(problem, start, options.shooting, others):
            places[i] = place
            stages += 1
            tell("stages of shooting", stages, None)


def optimise(
    problem: Problem,
    options: FitOptions,
    tell: Progress,
    start: np.ndarray | None = None,
    checked: bool = True,
) -> tuple[Problem, Found]:
    """Search for the best fit. Gives the problem with noiseless values marked, and what was found.

    `tell` is told of progress. A `start` replaces those of the options. With `checked`, rows that
    the optimum shows to be misread are refused.
    """
    starts: _Starts
    if start is not None:
        starts = [start]
    elif isinstance(options.starts, Sequence):
        starts = [named_start(problem, each) for each in options.starts]
    else:
        starts = options.starts
    own_start = problem.unknowns.start
    steps, seed = options.steps, options.seed
    first_order, is_large = options.first_order(problem, tell), has_large_networks(problem)

    if options.shoots and start is None:
        places = starts if isinstance(starts, list) else [problem.unknowns.start]
        try:
            _shoot_each(problem, places, options, tell)
        except KeyboardInterrupt:
            return problem, search(problem, places, steps=0)._replace(status=INTERRUPTED)
        if places is not starts:
            problem = problem.with_start(places[0])

    def run(problem: Problem, starts: _Starts, is_new: bool) -> Found:
        """One search. If it `is_new`, it also sets the prior on weights, and may grow windows."""
        if first_order is not None:
            return search(problem, starts, seed=seed, optimiser=first_order)
        limit = STEPS if steps is None else steps
        if problem.mixed and is_new:
            return search_mixed(problem, starts, steps=limit, seed=seed, progress=tell)
        return search(
            problem, starts, steps=limit, seed=seed, tune=is_new, windows=is_new, progress=tell
        )

    def afresh(problem: Problem) -> Found:
        return run(problem, starts, is_new=True)

    def resume(problem: Problem, found: Found) -> Found:
        """Go on from where `found` ended, unless the steps are used up or it would be slow."""
        out_of_steps = steps == 0 or (found.status == STEP_LIMIT and first_order is None)
        if out_of_steps or options.loss or is_large:
            return found
        return run(found.settings_in(problem), [found.point.x], is_new=False)

    if options.is_petab:  # its likelihood is defined for us, with every row
        found = afresh(_with_stated_noise(problem) if steps == 0 else problem)
        return problem.with_start(own_start), found
    has_jacobian = steps != 0 and not is_large  # at an optimum
    problem, found = find_optimum(
        problem, afresh, resume, trains=first_order is not None, checked=checked and has_jacobian
    )
    if has_jacobian:
        found = weigh_short_columns(problem, found, resume)
    return problem.with_start(own_start), found


def _with_stated_noise(problem: Problem) -> Problem:
    """Hold the noise sds at PEtab's nominal values, where a fit would set them to their best."""
    noise_sds = problem.unknowns.noise_sds
    return problem.holding(noise_sds[problem.unknowns.stated[noise_sds]])
