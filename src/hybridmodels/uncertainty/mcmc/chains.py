"""Run BlackJAX's NUTS with window adaptation, a chain to a core.

Warm-up and sampling share one compiled loop, since `window_adaptation` would compile the solver
three times. The step size is tuned by dual averaging, and a diagonal metric in growing windows.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from threading import Event, Lock
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from blackjax.adaptation.mass_matrix import MassMatrixAdaptationState, mass_matrix_adaptation
from blackjax.adaptation.step_size import DualAveragingAdaptationState, dual_averaging_adaptation
from blackjax.adaptation.window_adaptation import build_schedule
from blackjax.mcmc import hmc, nuts
from jax import Array, lax

from hybridmodels.inference.point import Failure
from hybridmodels.inference.posterior import LogPosterior
from hybridmodels.inference.priors import Prior
from hybridmodels.inference.problem import Problem
from hybridmodels.optimizers.refinement import Progress
from hybridmodels.runtime import cache, unstable
from hybridmodels.runtime.garbage import uncollected
from hybridmodels.runtime.workers import share_out
from hybridmodels.solvers import SolveError
from hybridmodels.solvers.status import Variant

from .default_priors import with_default
from .density import Density, DensityArrays
from .effects import variance_priors
from .modes import Mode, coordinates

_MOST_DOUBLINGS = 10  # of a trajectory
_CHUNK = 100  # draws in one compiled call; between calls come progress and Ctrl-C
_METRIC_PRIOR = 30.0  # how many draws Laplace's approximation is worth in adapting the metric
_FIRST_STEP_SIZE = 0.25
_START_RADIUS = 4  # no chain starts further from the mode, in standard deviations
# A start is given a log-density so low that the first step leaves it, and so needs no evaluation.
_UNEVALUATED = -1e12
# To see whether divergences need another solver: so many extreme draws and so many divergent ones,
# each moved outwards by this share of its distance from the median.
_EXTREMES, _DIVERGENT, _OUTWARDS = 40, 20, 0.5
_COMPILING = Lock()


class Chains(NamedTuple):
    """Arrays of `(chains, draws, ...)`."""

    x: np.ndarray
    divergent: np.ndarray
    leapfrogs: np.ndarray


class _ChainState(NamedTuple):
    chain: hmc.HMCState
    step_size: DualAveragingAdaptationState
    metric: MassMatrixAdaptationState


def _either(condition: Array, one: Any, other: Any) -> Any:
    """`jnp.where` on two pytrees."""
    return jax.tree.map(partial(jnp.where, condition), one, other)


def _first_state(size: int, seed: Array, target: Array) -> _ChainState:
    """A chain at a random place near the mode, with nothing adapted yet.

    It has `size` whitened coordinates, and `target` is the acceptance rate to tune for.
    """
    start_step_size, _, _ = dual_averaging_adaptation(target)  # pyright: ignore[reportArgumentType]
    start_metric, _, _ = mass_matrix_adaptation(True, _METRIC_PRIOR)
    z = jax.random.uniform(jax.random.wrap_key_data(seed), (size,), minval=-1.0)
    z *= min(1.0, _START_RADIUS / size**0.5)
    chain = hmc.HMCState(z, _UNEVALUATED, -z)  # pyright: ignore[reportArgumentType]
    return _ChainState(chain, start_step_size(_FIRST_STEP_SIZE), start_metric(size))


def _advance(
    density: Density,
    warmup: int,
    state: _ChainState,
    arrays: DensityArrays,
    seed: Array,
    first: Array,
    count: Array,
    target: Array,
) -> tuple[_ChainState, Array]:
    """Make `count` NUTS transitions, numbered from `first`; at 0 the chain starts afresh.

    The first `warmup` of a chain adapt its metric, and its step size to the acceptance rate
    `target`. The table has a row for each: the unknowns, whether it diverged, and its leapfrog
    steps.
    """
    size, key = density.size, jax.random.wrap_key_data(seed)
    start_step_size, adapt_step_size, final_step_size = dual_averaging_adaptation(target)  # pyright: ignore[reportArgumentType]
    _, adapt_metric, final_metric = mass_matrix_adaptation(True, _METRIC_PRIOR)
    schedule, kernel = build_schedule(warmup), nuts.build_kernel()

    def log_density(z: Array) -> Array:
        return density(z, arrays)[0]

    def transition(i: Array, carry: tuple[_ChainState, Array]) -> tuple[_ChainState, Array]:
        """One NUTS step, which adapts during warm-up, and is written to row `i` of the table."""
        (chain, tuning, metric), table = carry
        number = first + i
        warming = number < warmup
        in_window, window_ends = jnp.asarray(schedule)[number] > 0
        step_size: Any = jnp.where(warming, jnp.exp(tuning.log_step_size), final_step_size(tuning))
        own_key, inverse_mass = jax.random.fold_in(key, number), metric.inverse_mass_matrix
        chain, info = kernel(own_key, chain, log_density, step_size, inverse_mass, _MOST_DOUBLINGS)

        tuning = _either(warming, adapt_step_size(tuning, info.acceptance_rate), tuning)
        metric = _either(warming & in_window, adapt_metric(metric, chain.position), metric)
        restarted = start_step_size(final_step_size(tuning)), final_metric(metric)
        tuning, metric = _either(warming & window_ends, restarted, (tuning, metric))

        x = density(chain.position, arrays)[1]
        row = jnp.append(x, jnp.array([info.is_divergent, info.num_integration_steps]))
        return _ChainState(chain, tuning, metric), table.at[i].set(row)

    state = _either(first == 0, _first_state(size, seed, target), state)
    return lax.fori_loop(0, count, transition, (state, jnp.zeros((_CHUNK, len(arrays.mode) + 2))))


@uncollected()
def _compiled(
    density: Density, arrays: DensityArrays, warmup: int
) -> tuple[Callable[..., Any], _ChainState]:
    """The compiled NUTS loop `_advance`, cached on the model; and a blank state to start it."""
    leaves, structure = jax.tree.flatten(arrays)
    shapes = structure, tuple(map(np.shape, leaves))
    key, known = ("nuts", density.key, warmup, shapes), density.problem.model.compiled.samplers
    if key in known:
        return known[key]
    cache.folder()  # turns on the cache of compiled code on disk
    seed, number, target = np.zeros(2, np.uint32), np.int64(0), np.float64(0)
    state = jax.eval_shape(partial(_first_state, density.size), seed, target)
    blank = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), state)
    advance = jax.jit(partial(_advance, density, warmup))
    fast_compile = not density.reverse and Variant.STIFF not in density.variant
    try:
        lowered = advance.lower(blank, arrays, seed, number, number, target)
        known[key] = lowered.compile(unstable.compiler_options(fast_compile=fast_compile)), blank
    except TypeError as error:  # a user's own diffeqsolve may have no forward mode
        if density.reverse or not unstable.forbids_forward_mode(error):
            raise
        known[key] = _compiled(replace(density, reverse=True), arrays, warmup)
    return known[key]


def compile_ahead(problem: Problem, priors: Sequence[Prior], warmup: int) -> None:
    """Compile the sampler that most problems need, while another core searches for the mode."""
    if not problem.has_latent:
        start = problem.unknowns.start
        priors = [with_default(prior, problem, start, {}) for prior in priors]
        priors += variance_priors(problem)
        density = Density(LogPosterior(problem, priors, coordinates(problem, start)))
        _compiled(density, density.blank_arrays(), warmup)


def _chain(
    density: Density,
    arrays: DensityArrays,
    warmup: int,
    draws: int,
    target: float,
    seed: int,
    number: int,
    watch: Callable[[int, int], None] = lambda number, done: None,
) -> np.ndarray:
    """Run chain `number`. For each draw after warm-up: the unknowns, divergence and leapfrog steps.

    `target` is the acceptance rate to tune for. `watch` is told the chain and its transitions so
    far.
    """
    arrays, tables = jax.device_put(arrays), []
    with _COMPILING:
        advance, state = _compiled(density, arrays, warmup)
    key = np.random.SeedSequence([seed, number]).generate_state(2)
    for done in range(0, warmup + draws, _CHUNK):
        count = min(_CHUNK, warmup + draws - done)
        state, table = advance(state, arrays, key, *np.array([done, count]), np.float64(target))
        tables.append(np.asarray(table)[:count])
        watch(number, done + count)
    return np.concatenate(tables)[warmup:]


def run_chains(
    density: Density,
    mode: Mode,
    chains: int,
    warmup: int,
    draws: int,
    target: float,
    seed: int,
    progress: Progress,
) -> Chains:
    """Run all chains; and again, if divergences show that they need another solver variant.

    Each starts near `mode`, and tunes its step size for the acceptance rate `target`.
    """
    job = partial(_chain, density, density.arrays(mode), warmup, draws, target, seed)
    stop, done = Event(), np.zeros(chains, int)
    total, tables = warmup + draws, []

    def watch(number: int, count: int) -> None:
        if stop.is_set():
            raise KeyboardInterrupt  # ends a worker's chain
        done[number] = count
        progress("draws", int(done.sum()), chains * total)

    try:
        for number, table in enumerate(share_out(job, range(chains), watch=watch)):
            tables.append(table)
            watch(number, total)
        table = np.stack(tables)
    except unstable.ERRORS_AT_RUN_TIME as error:
        if not unstable.raised_in_callback(error):
            raise
        raise SolveError(
            "A check inside simulate_fn raised an error for one proposal, which ends a chain. "
            "Pass throw=False to diffeqsolve, or use solver.solve."
        ) from error
    finally:
        stop.set()
    found = Chains(table[..., :-2], table[..., -2] > 0, table[..., -1].astype(int))
    needed = _variant_in_tails(density, mode, found)
    if needed != density.variant:
        return run_chains(
            replace(density, variant=needed), mode, chains, warmup, draws, target, seed, progress
        )
    return found


def _variant_in_tails(density: Density, mode: Mode, chains: Chains) -> Variant:
    """The variant of the solver that the tails of the posterior need.

    Divergences may be proposals that this one could not solve. Those were all rejected, so the
    places to try lie beyond the draws.
    """
    problem, needed = density.problem, density.variant
    if not chains.divergent.any() or needed == Variant.ALL:
        return needed
    x = chains.x.reshape(-1, chains.x.shape[-1])
    x = np.where(problem.unknowns.network, mode.at.point.x, x)
    extremes = np.unique([x.argmax(axis=0), x.argmin(axis=0)])[:_EXTREMES]
    edge = x[np.append(extremes, np.flatnonzero(chains.divergent)[:_DIVERGENT])]
    beyond = edge + _OUTWARDS * (edge - np.median(x, axis=0))
    inside = (beyond > problem.space.lower) & (beyond < problem.space.upper)
    for place in np.where(inside, beyond, edge):
        found = problem.predict(place)
        if not isinstance(found, Failure):
            needed |= found.tolerances.variant
    return needed
