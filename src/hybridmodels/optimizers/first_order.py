"""Descend with an Optax optimiser and reverse-mode gradients, for models with very many weights."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax

from hybridmodels.inference.likelihood import AnyArray
from hybridmodels.inference.point import Failure, Point
from hybridmodels.inference.problem import Problem
from hybridmodels.inference.traced import Arrays, Loss, TracedObjective, arrays_of
from hybridmodels.inference.transforms import Transform
from hybridmodels.runtime import cache, fingerprint
from hybridmodels.solvers import SolveError
from hybridmodels.solvers.status import Status, Variant

from .descent import COARSE
from .levenberg_marquardt import CONVERGED, INTERRUPTED, STEP_LIMIT, Descent
from .refinement import Progress

STEPS = 2000
_RATE, _FINAL_SHARE = 1e-2, 1e-2  # Adam's learning rate, and the share of it that a cosine leaves
_CHUNK = 20  # steps in one compiled call; between calls come progress, history and Ctrl-C
_FLAT = 1e-6  # a gradient counts as zero below this share of the largest one


class _Coordinates(NamedTuple):
    """The optimiser moves u, the steps from the start: the numbers of that `Transform`."""

    offset: AnyArray
    scale: AnyArray
    down: AnyArray  # the steps that end on the bounds
    up: AnyArray
    observations: AnyArray  # the loss is a mean, so that learning rates suit any amount of data


class _Iterate(NamedTuple):
    u: AnyArray  # to be tried next
    solved_u: AnyArray  # the latest that could be solved
    loss: AnyArray  # there
    steepest: AnyArray  # the largest entry of the projected gradient there
    optimiser_state: AnyArray
    failures: AnyArray
    status: AnyArray  # of the solver, if it has asked for another variant


@dataclass(frozen=True)
class FirstOrder:
    """A `multistart.Optimiser`. `batch_size` needs a problem with a single bucket."""

    optimiser: optax.GradientTransformation | None = None
    """By default Adam."""
    steps: int = STEPS
    batch_size: int | None = None
    loss: Loss | None = None
    seed: int = 0
    progress: Progress = lambda what, done, total: None

    def __call__(self, problem: Problem, start: np.ndarray) -> Descent[Point]:
        first = problem.evaluate(start, derivatives=False)
        if isinstance(first, Failure):
            raise SolveError(f"The starting values do not work. {first.reason()}")
        batches = self._mini_batches(len(np.unique(problem.observations.experiment)))
        path, status, failures = self._iterate(problem, first, batches)
        if path and not np.isfinite(path[-1][0]):
            raise SolveError(
                "The loss or its gradient is not finite at the starting values. Look for a root, "
                "logarithm or division at zero in the model or the loss."
            )
        comparable = path[-1:] if batches else path  # the losses of mini-batches are not
        value, x = min(comparable or [(first.value, first.x)], key=lambda entry: entry[0])
        point = problem.evaluate(x, first.prediction.tolerances, derivatives=False)
        if isinstance(point, Failure):
            raise SolveError(
                f"The trained model cannot be solved for every experiment. {point.reason()}"
            )
        return Descent(point, value, status, path, failures)

    def _iterate(
        self, problem: Problem, first: Point, batches: Iterator[np.ndarray] | None
    ) -> tuple[list[tuple[float, np.ndarray]], str, int]:
        """The loss and the unknowns after each chunk, the status, and how many solves failed."""
        space, count = problem.space.with_known_scales(), problem.observations.weight.sum()
        transform = space.around(first.x)
        down, up = np.nan_to_num(space.limits(transform)) * space.free
        coordinates = _Coordinates(transform.offset, transform.scale, down, up, count)
        arrays = arrays_of(problem)
        if self.optimiser is None and problem.has_latent:  # Adam's last steps are far coarser
            arrays.tolerances[0] = max(arrays.tolerances[0], COARSE)
        arrays = jax.device_put(arrays)

        cache.folder()
        u, (inf, zero, solved) = np.zeros(len(first.x)), np.array([np.inf, 0, Status.SOLVED])
        optimiser_state = jax.tree.map(np.asarray, jax.jit(self._method().init)(u))
        now = _Iterate(u, u, inf, inf, optimiser_state, zero, solved)
        variant = first.prediction.tolerances.variant
        advance = self._compiled(problem, transform, variant)
        path, status, done, steepest = [], STEP_LIMIT, 0, 0.0
        try:
            while done < self.steps and status == STEP_LIMIT:
                chunk = min(_CHUNK, self.steps - done) if done else 1
                new = advance(now, coordinates, arrays, next(batches) if batches else None, chunk)
                if (needed := variant.after(float(new.status))) != variant:
                    variant, advance = needed, self._compiled(problem, transform, needed)
                    continue
                now, done, steepest = new, done + chunk, max(steepest, float(new.steepest))
                x = np.clip(transform(np.asarray(now.solved_u)), space.lower, space.upper)
                path.append((float(now.loss) * count, x))
                if batches is None and float(now.steepest) <= _FLAT * steepest < np.inf:
                    status = CONVERGED
                self.progress("steps", done, self.steps)
        except KeyboardInterrupt:
            status = INTERRUPTED
        return path, status, int(now.failures)

    def _method(self) -> optax.GradientTransformation:
        schedule = optax.cosine_decay_schedule(_RATE, max(self.steps, 1), alpha=_FINAL_SHARE)
        return self.optimiser or optax.adam(schedule)

    def _compiled(
        self, problem: Problem, transform: Transform, variant: Variant
    ) -> Callable[..., _Iterate]:
        """`_advance` for this problem, from the model's store of compiled functions."""
        objective = TracedObjective(problem, variant, reverse=True, profiled=True, loss=self.loss)
        digest, method = self._digest(len(problem.unknowns)), self._method()

        def advance(*args: AnyArray) -> _Iterate:
            with fingerprint.tracing_as(digest):
                return _advance(objective, transform, method, *args)

        key = ("training", objective.key, transform.key, self.optimiser or self.steps, digest)
        return problem.model.compiled.training_loops.setdefault(key, jax.jit(advance))

    def _digest(self, size: int) -> str:
        """Of the user's optimiser and loss, which may read variables that have changed."""
        optimiser, loss = self.optimiser, self.loss

        def run(u: Array, predicted: Array, observed: Array) -> AnyArray:
            update = optimiser and optax.with_extra_args_support(optimiser).update(
                u, optimiser.init(u), u, value=predicted, grad=u, value_fn=jnp.sum
            )
            return update, loss and loss(predicted, observed)

        numbers = np.zeros(size), np.zeros(()), np.zeros(())
        return fingerprint.digest(fingerprint.trace(run, *numbers, afresh=True))

    def _mini_batches(self, experiments: int) -> Iterator[np.ndarray] | None:
        if not self.batch_size or self.batch_size >= experiments:
            return None
        return _shuffled(experiments, self.batch_size, np.random.default_rng(self.seed))


def _shuffled(experiments: int, size: int, rng: np.random.Generator) -> Iterator[np.ndarray]:
    """Endless chunks of mini-batches, which go through all experiments before any comes again."""
    waiting = np.zeros(0, int)
    while True:
        while len(waiting) < _CHUNK * size:
            waiting = np.append(waiting, rng.permutation(experiments))
        chunk, waiting = np.split(waiting, [_CHUNK * size])
        yield chunk.reshape(_CHUNK, size)


def _advance(
    objective: TracedObjective,
    transform: Transform,
    optimiser: optax.GradientTransformation,
    start: _Iterate,
    coordinates: _Coordinates,
    arrays: Arrays,
    batches: Array | None,
    count: Array,
) -> _Iterate:
    """Take `count` projected steps. After one that cannot be solved, go half the way back."""
    transform = transform._replace(offset=coordinates.offset, scale=coordinates.scale)
    down, up = coordinates.down, coordinates.up

    def step(i: Array, now: _Iterate) -> _Iterate:
        own, share = arrays, 1.0
        if batches is not None:
            chosen = batches[i]
            own = arrays._replace(buckets=jax.tree.map(lambda x: x[chosen], arrays.buckets))
            share = batches.shape[1] / len(arrays.buckets[0].experiments)

        def mean_loss(u: Array) -> tuple[Array, Array]:
            inside = jnp.where(u < down, down, jnp.where(u > up, up, u))  # `clip` halves gradients
            value, status = objective(transform(inside, jnp), own, share)
            return value / coordinates.observations, status

        (loss, status), gradient = jax.value_and_grad(mean_loss, has_aux=True)(now.u)
        updates, optimiser_state = optax.with_extra_args_support(optimiser).update(
            gradient,
            now.optimiser_state,
            now.u,
            value=loss,
            grad=gradient,
            value_fn=lambda u: mean_loss(u)[0],
        )
        steepest = jnp.abs(jnp.clip(now.u - gradient, down, up) - now.u).max()
        u = jnp.clip(now.u + updates, down, up)
        taken = _Iterate(u, now.u, loss, steepest, optimiser_state, now.failures, now.status)
        hands_over = (status == Status.STIFF) | (status == Status.DOUBTFUL)
        failed = now._replace(u=(now.u + now.solved_u) / 2, failures=now.failures + ~hands_over)
        worked = jnp.isfinite(loss + u.sum() + steepest)
        new = jax.tree.map(partial(jnp.where, worked), taken, failed)
        return new._replace(status=jnp.where(hands_over, status, now.status))

    return lax.fori_loop(0, count, step, start)
