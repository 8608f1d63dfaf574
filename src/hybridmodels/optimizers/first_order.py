"""Fit with an Optax optimiser and reverse-mode gradients, for models with very many weights."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax

from hybridmodels.inference.problem import Failure, Point, Problem
from hybridmodels.inference.traced import Arrays, Traced, arrays_of
from hybridmodels.runtime import cache, fingerprint
from hybridmodels.solvers import SolveError
from hybridmodels.solvers.status import Status, Variant

from .levenberg_marquardt import CONVERGED, INTERRUPTED, STEP_LIMIT
from .multistart import COARSE, Found, Progress

STEPS = 2000
_CHUNK = 20  # steps in one compiled call; between calls come progress, history and Ctrl-C
_FLAT = 1e-6  # a gradient counts as zero below this share of the first one


class _Frame(NamedTuple):
    """The optimiser works on `z`, the steps of `ParameterSpace` away from `origin`."""

    origin: Any
    unit: Any
    log: Any
    down: Any
    up: Any
    stiffness: Any
    anchor: Any
    count: Any  # of cells; the loss is a mean, so that learning rates suit any amount of data

    def place(self, z: Any, xp: Any) -> Any:
        return self.origin + self.unit * xp.where(self.log, xp.expm1(z * self.log), z)


class _State(NamedTuple):
    z: Any  # to be tried next
    good: Any  # the latest that could be solved
    loss: Any  # there
    slope: Any
    optimiser: Any
    failures: Any
    status: Any


def _advance(
    traced: Traced, optimiser: Any, loss: Callable[..., Any] | None,
    state: _State, frame: _Frame, arrays: Arrays, batches: Any, count: Array,
) -> _State:  # fmt: skip
    def step(i: Array, now: _State) -> _State:
        own, share = arrays, 1.0
        if batches is not None:
            own = arrays._replace(blocks=jax.tree.map(lambda x: x[batches[i]], arrays.blocks))
            share = batches.shape[1] / len(arrays.blocks[0].experiments)

        def objective(z: Array) -> tuple[Array, Array]:
            x = frame.place(
                jnp.where(z < frame.down, frame.down, jnp.where(z > frame.up, frame.up, z)), jnp
            )
            total, status = (
                traced.custom(x, own, loss)
                if loss
                else traced.negative_log_likelihood(x, own, settle=True)
            )
            penalty = 0.5 * frame.stiffness @ (x - frame.anchor) ** 2
            return (total / share + penalty) / frame.count, status

        (value, status), gradient = jax.value_and_grad(objective, has_aux=True)(now.z)
        updates, memory = optax.with_extra_args_support(optimiser).update(
            gradient, now.optimiser, now.z,
            value=value, grad=gradient, value_fn=lambda z: objective(z)[0],
        )  # fmt: skip
        slope = jnp.abs(jnp.clip(now.z - gradient, frame.down, frame.up) - now.z).max()
        z = jnp.clip(now.z + updates, frame.down, frame.up)
        worked = jnp.isfinite(value + z.sum() + slope)
        taken = _State(z, now.z, value, slope, memory, now.failures, now.status)
        hands_over = (status == Status.STIFF) | (status == Status.DOUBTFUL)
        failed = now._replace(z=(now.z + now.good) / 2, failures=now.failures + ~hands_over)
        new = jax.tree.map(partial(jnp.where, worked), taken, failed)
        return new._replace(status=jnp.where(hands_over, status, now.status))

    return lax.fori_loop(0, count, step, state)


def _version(optimiser: Any, loss: Callable[..., Any] | None, size: int) -> str:
    """A digest of the user's optimiser and loss, which may read variables that have changed."""

    def run(z: Array, predicted: Array, observed: Array) -> Any:
        update = optimiser and optax.with_extra_args_support(optimiser).update(
            z, optimiser.init(z), z, value=predicted, grad=z, value_fn=jnp.sum
        )
        return update, loss and loss(predicted, observed)

    numbers = np.zeros(size), np.zeros(()), np.zeros(())
    return fingerprint.digest(fingerprint.trace(run, *numbers, afresh=True))


def train(
    problem: Problem,
    start: np.ndarray,
    optimiser: Any = None,
    *,
    steps: int = STEPS,
    batch_size: int | None = None,
    loss: Callable[..., Any] | None = None,
    seed: int = 0,
    progress: Progress = lambda what, done, total: None,
) -> Found:
    """`batch_size` needs a problem with a single bucket."""
    first = problem.evaluate(start, derivatives=False)
    if isinstance(first, Failure):
        raise SolveError(f"The starting values do not work. {first.reason()}")
    space = problem.space._replace(
        scale=np.where(problem.space.scale > 0, problem.space.scale, 1.0)
    )
    unit = space.unit(first.x) / problem.unknowns.gain
    down, up = (steps_to * space.free for steps_to in np.nan_to_num(space.reach(first.x, unit)))
    stiffness = problem.penalty * problem.unknowns.network
    frame = _Frame(
        first.x, unit, space.log, down, up, stiffness, problem.anchor, problem.cells.weight.sum()
    )
    cache.folder()

    def compiled(variant: Variant) -> Callable[..., _State]:
        traced = Traced(problem, variant, reverse=True)
        version = _version(optimiser, loss, len(start))

        def advance(*args: Any) -> _State:
            with fingerprint.tracing_as(version):
                return _advance(traced, method, loss, *args)

        key = ("training", traced.key, optimiser or steps, version)
        return problem.model.compiled.training_loops.setdefault(key, jax.jit(advance))

    method = optimiser or optax.adam(optax.cosine_decay_schedule(1e-2, max(steps, 1), alpha=1e-2))
    z, arrays = np.zeros(len(start)), arrays_of(problem)
    if optimiser is None and problem.unknowns.network.any():  # Adam's last steps are far coarser
        arrays.tolerances[0] = max(arrays.tolerances[0], COARSE)
    arrays = jax.device_put(arrays)
    inf, zero, solved = np.array([np.inf, 0, Status.SOLVED])
    state = _State(z, z, inf, inf, jax.tree.map(np.asarray, jax.jit(method.init)(z)), zero, solved)
    variant = first.prediction.tolerances.variant
    advance, rng = compiled(variant), np.random.default_rng(seed)
    experiments = len(arrays.blocks[0].experiments)
    batches = (
        _batches(experiments, batch_size, rng) if batch_size and batch_size < experiments else None
    )
    path, status, done, steepest = [], STEP_LIMIT, 0, 0.0
    try:
        while done < steps and status == STEP_LIMIT:
            count = min(_CHUNK, steps - done) if done else 1
            new = advance(state, frame, arrays, batches and next(batches), count)
            if (needed := variant.after(float(new.status))) != variant:
                variant, advance = needed, compiled(needed)
                continue
            state, done, steepest = new, done + count, max(steepest, float(new.slope))
            x = np.clip(frame.place(np.asarray(state.good), np), space.lower, space.upper)
            path.append((float(state.loss) * frame.count, x))
            if batches is None and float(state.slope) <= _FLAT * steepest < np.inf:
                status = CONVERGED
            progress("steps", done, steps)
    except KeyboardInterrupt:
        status = INTERRUPTED
    if path and not np.isfinite(path[-1][0]):
        raise SolveError(
            "The loss or its gradient is not finite at the starting values. Look for a root, "
            "logarithm or division at zero in the model or the loss."
        )
    # The losses of different mini-batches cannot be compared.
    kept = (path[-1:] if batches else path) or [(first.value, first.x)]
    value, x = min(kept, key=lambda entry: entry[0])
    point = problem.evaluate(x, first.prediction.tolerances, derivatives=False)
    if not isinstance(point, Point):
        raise SolveError(
            f"The trained model cannot be solved for every experiment. {point.reason()}"
        )
    return Found(
        point, status, path, [(value, point.x)], 1, 0, int(state.failures), problem.penalty
    )


def _batches(experiments: int, size: int, rng: np.random.Generator) -> Any:
    """Endless chunks of mini-batches, which go through all experiments before any comes again."""
    waiting = np.zeros(0, int)
    while True:
        while len(waiting) < _CHUNK * size:
            waiting = np.append(waiting, rng.permutation(experiments))
        chunk, waiting = np.split(waiting, [_CHUNK * size])
        yield chunk.reshape(_CHUNK, size)
