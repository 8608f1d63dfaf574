"""Run BlackJAX's NUTS with window adaptation, a chain to a core."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from threading import Event, Lock
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from blackjax.adaptation.mass_matrix import mass_matrix_adaptation
from blackjax.adaptation.step_size import dual_averaging_adaptation
from blackjax.adaptation.window_adaptation import build_schedule
from blackjax.mcmc import hmc, nuts
from jax import Array, lax

from hybridmodels.inference.posterior import LogPosterior
from hybridmodels.inference.priors import Prior
from hybridmodels.inference.problem import Failure, Problem
from hybridmodels.optimizers.multistart import Progress
from hybridmodels.runtime import cache, unstable
from hybridmodels.runtime.workers import share_out
from hybridmodels.solvers import SolveError
from hybridmodels.solvers.status import Variant

from .default_priors import with_default
from .density import Density, DensityArrays
from .modes import Mode

DEPTH = 10
_CHUNK = 100  # draws in one compiled call; between calls come progress and Ctrl-C
_TRUST = 30.0  # how many draws the curvature at the mode is worth in adapting the metric
_COMPILING = Lock()


class Chains(NamedTuple):
    """Arrays of `(chains, draws, ...)`."""

    x: np.ndarray
    divergent: np.ndarray
    leapfrogs: np.ndarray


class _State(NamedTuple):
    chain: Any
    step_size: Any
    metric: Any


def _advance(
    density: Density,
    warmup: int,
    state: _State | None,
    arrays: DensityArrays,
    seed: Array,
    first: Array,
    count: Array,
    target: Array,
) -> tuple[_State, Array]:
    """Warm-up and sampling share one loop: `window_adaptation` would compile the solver thrice."""
    size, key = len(arrays.mode), jax.random.wrap_key_data(seed)
    start_size, adapt_size, final_size = dual_averaging_adaptation(target)  # pyright: ignore[reportArgumentType]
    start_metric, adapt_metric, final_metric = mass_matrix_adaptation(True, _TRUST)
    schedule, kernel = build_schedule(warmup), nuts.build_kernel()

    def either(condition: Array, one: Any, other: Any) -> Any:
        return jax.tree.map(partial(jnp.where, condition), one, other)

    # A start is given a density so low that the first step leaves it, and so needs no evaluation.
    z = jax.random.uniform(key, (size,), minval=-1.0) * min(1.0, 4 / size**0.5)
    fresh = _State(hmc.HMCState(z, -1e12, -z), start_size(0.25), start_metric(size))  # pyright: ignore[reportArgumentType]
    if state is None:
        return fresh, z

    def step(i: Array, carry: tuple[_State, Array]) -> tuple[_State, Array]:
        (chain, sizes, metric), table = carry
        number = first + i
        warming, (slow, window_ends) = number < warmup, jnp.asarray(schedule)[number]
        step_size: Any = jnp.where(warming, jnp.exp(sizes.log_step_size), final_size(sizes))
        chain, info = kernel(
            jax.random.fold_in(key, number), chain, lambda z: density(z, arrays)[0],
            step_size, metric.inverse_mass_matrix, DEPTH,
        )  # fmt: skip
        sizes = either(warming, adapt_size(sizes, info.acceptance_rate), sizes)
        metric = either(warming & (slow > 0), adapt_metric(metric, chain.position), metric)
        sizes, metric = either(
            warming & (window_ends > 0),
            (start_size(final_size(sizes)), final_metric(metric)), (sizes, metric),
        )  # fmt: skip
        row = jnp.append(
            density(chain.position, arrays)[1],
            jnp.array([info.is_divergent, info.num_integration_steps]),
        )
        return _State(chain, sizes, metric), table.at[i].set(row)

    start = either(first == 0, fresh, state), jnp.zeros((_CHUNK, size + 2))
    return lax.fori_loop(0, count, step, start)


def _compiled(
    density: Density, arrays: DensityArrays, warmup: int
) -> tuple[Callable[..., Any], _State]:
    """The compiled loop, and a state of the right shapes."""
    shapes = tuple(np.shape(leaf) for leaf in jax.tree.leaves(arrays))
    key, known = ("nuts", density.key, warmup, shapes), density.problem.model.compiled.samplers
    if key not in known:
        cache.folder()
        args = arrays, np.zeros(2, np.uint32), np.int64(0), np.int64(0), np.float64(0)
        advance = partial(_advance, density, warmup)
        blank = jax.tree.map(
            lambda x: np.zeros(x.shape, x.dtype), jax.eval_shape(advance, None, *args)[0]
        )
        try:
            known[key] = jax.jit(advance).lower(blank, *args).compile(), blank
        except TypeError as error:
            if (
                not unstable.forbids_forward_mode(error) or density.reverse
            ):  # the user's own diffeqsolve
                raise
            known[key] = _compiled(replace(density, reverse=True), arrays, warmup)
    return known[key]


def compile_ahead(problem: Problem, priors: Sequence[Prior], warmup: int) -> None:
    """Compile the sampler that most problems need, while another core searches for the mode."""
    if not problem.has_latent:
        start = problem.unknowns.start
        priors = [with_default(prior, problem, start, {}) for prior in priors]
        density = Density(LogPosterior(problem, priors, problem.space.unconstrained(start)))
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
    job = partial(_chain, density, density.arrays(mode), warmup, draws, target, seed)
    stop, done, total, tables = Event(), np.zeros(chains, int), warmup + draws, []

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
    if (needed := _variant_in_tails(density, mode, found)) != density.variant:
        return run_chains(
            replace(density, variant=needed), mode, chains, warmup, draws, target, seed, progress
        )
    return found


def _variant_in_tails(density: Density, mode: Mode, chains: Chains) -> Variant:
    """Divergences may be proposals that need another variant of the solver.

    Those were all rejected, so the places to ask lie beyond the draws.
    """
    problem, needed = density.problem, density.variant
    if not chains.divergent.any() or needed == Variant.ROBUST:
        return needed
    x = chains.x.reshape(-1, chains.x.shape[-1])
    x = np.where(problem.unknowns.network, mode.at.point.x, x)
    extremes = np.unique([x.argmax(axis=0), x.argmin(axis=0)])[:40]
    edge = x[np.append(extremes, np.flatnonzero(chains.divergent)[:20])]
    beyond = edge + 0.5 * (edge - np.median(x, axis=0))
    inside = (beyond > problem.space.lower) & (beyond < problem.space.upper)
    for place in np.where(inside, beyond, edge):
        if not isinstance(found := problem.predict(place), Failure):
            needed |= found.tolerances.variant
    return needed
