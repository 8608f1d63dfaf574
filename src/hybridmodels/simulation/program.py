"""Compile a model once, and run it over buckets of experiments."""

import hashlib
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from math import prod
from typing import Any, Literal, NamedTuple
from uuid import uuid4

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from hybridmodels.models.model import Model
from hybridmodels.models.tracing import has_changed
from hybridmodels.models.values import Values
from hybridmodels.runtime import cache, devices, unstable
from hybridmodels.runtime.fingerprint import tracing_as
from hybridmodels.runtime.garbage import uncollected
from hybridmodels.runtime.settings import require_float64
from hybridmodels.runtime.worker_cache import WorkerCache, init_arguments
from hybridmodels.solvers.sensitivities import jacobian
from hybridmodels.solvers.solver import Solver
from hybridmodels.solvers.status import SolveError, SolveOutcome, Status, Variant, describe

from .batches import Batch, BatchLayout, Bucket
from .calculi import check_times
from .outputs import run_experiment
from .stages import run_in_stages, stages_pay

_VARIANTS = Variant.FAST, Variant.STIFF, Variant.CAREFUL, Variant.ROBUST
_COMPILING = threading.Lock()
_ON_WORKER: WorkerCache["Program"] = WorkerCache()
_WEIGHTS = 500  # with fewer, reverse mode does not win back its longer compilation


class Tolerances(NamedTuple):
    """How hard to try. Only `variant` needs another compiled program."""

    rtol: float
    max_steps: int
    variant: Variant = Variant.FAST


Call = tuple[np.ndarray, np.ndarray, Tolerances]
"""The shared values, a row of local ones for each experiment, and the tolerances."""


Mode = Literal["forward", "reverse"]
_Slice = tuple[int, int, int]  # a bucket, its first experiment that is solved, and how many are


class _Kind(NamedTuple):
    mode: Mode | None  # of the derivatives
    variant: Variant
    width: int  # the most starts in one call


class Solved(NamedTuple):
    outputs: list[np.ndarray]
    """For each bucket `(experiments, samples, outputs, 1 + derivatives)`; empty after a failure."""
    variant: Variant
    steps: int
    failure: tuple[int, SolveOutcome] | None = None
    """The first experiment that failed, or -1 if that is unknown, and how."""

    def why(self, experiments: Sequence[str]) -> str:
        assert self.failure is not None
        i, outcome = self.failure
        where = f" of experiment {experiments[i]!r}" if i >= 0 and len(experiments) > 1 else ""
        return f"The solve{where} failed {describe(outcome)}."


@dataclass(frozen=True, eq=False)
class Program:
    """A model with its experiments. Shared and local values are the only arguments left."""

    model: Model
    values: Values
    layout: BatchLayout
    buckets: list[Bucket]
    solver: Solver
    typical: np.ndarray | None = None
    """The size of each shared and local value, by which the error of its sensitivity is judged."""
    _ready: dict[Any, Any] = field(default_factory=dict, init=False)

    def __post_init__(self) -> None:
        check_times(self.solver, self.model, self.buckets)

    @property
    def tolerances(self) -> Tolerances:
        return Tolerances(self.solver.rtol, self.solver.max_steps)

    @cached_property
    def fingerprint(self) -> tuple[Any, ...]:
        """For checkpoints: what JAX would compile, which covers what a Python model closes over."""
        values = self.values
        batch = jax.tree.map(lambda x: x[0], self.buckets[0].batch)
        lowered = jax.jit(partial(self.experiment, variant=Variant.FAST, reverse=False)).lower(
            values.shared_vector(), np.zeros(len(values.local)), values.fixed, batch, np.zeros(2)
        )
        code = hashlib.sha256(lowered.as_text().encode()).hexdigest()
        method = self.solver.method if isinstance(self.solver.method, str) else None
        return code, values.fixed, self.buckets, self.tolerances, method

    @cached_property
    def _token(self) -> str:
        return uuid4().hex

    def reduce_for_worker(self) -> tuple[Callable[..., "Program"], tuple[Any, ...]]:
        return _program_on_worker, (self._token, init_arguments(self))

    def check_unchanged(self) -> None:
        """An old fit must not be mixed with what users' code computes now."""
        if has_changed(self.model, self.values, self.layout.unread, self.layout.code):
            raise SolveError(
                "The model's code, or a variable that it reads, has changed since this result was "
                "made. Change it back, or fit again. On a cluster, restart the workers after "
                "editing a module that they import."
            )

    def _tracing(self) -> Any:
        """A context in which JAX reuses no trace of another version of users' code."""
        return tracing_as(self.layout.code.digest if self.layout.code else "")

    def experiment(
        self, shared: Array, local: Array, fixed: Any, batch: Batch, tolerances: Array,
        *, variant: Variant | None, reverse: bool,
    ) -> tuple[Array, Array]:  # fmt: skip
        """One experiment of a batch, in JAX: its outputs, and its `SolveOutcome` as an array."""
        predictors = self.values.skeleton.build(shared, local, fixed)
        with self._tracing():
            return run_experiment(
                self.model, self.layout, self.solver, predictors, batch, tolerances,
                variant=variant, reverse=reverse,
            )  # fmt: skip

    def __call__(
        self,
        shared: np.ndarray,
        local: np.ndarray,
        tolerances: Tolerances,
        derivatives: bool = False,
    ) -> Solved:
        """Run every experiment, changing to another variant of the solver if any needs it.

        Derivatives are by the shared values, then by the experiment's own row of `local`.
        """
        return self.together([(shared, local, tolerances)], derivatives, 1)[0]

    def together(self, calls: Sequence[Call], derivatives: bool, width: int) -> list[Solved]:
        """As a call for each of up to `width` starts, which a device may run side by side."""
        require_float64()
        found: dict[int, Solved] = {}
        variants = [call[2].variant for call in calls]
        for variant in _VARIANTS:  # each leads only to later ones
            going = {j: Solved([], variant, 0) for j, own in enumerate(variants) if own == variant}
            for i, bucket in enumerate(self.buckets):
                if not going:
                    break
                kind = _Kind(self._modes[i] if derivatives else None, variant, width)
                results = self._in_slices(i, [calls[j] for j in going], kind)
                for j, result in zip(list(going), results):
                    worst, most, first, *outcome = result[:6].tolist()
                    before = going.pop(j)
                    steps = max(before.steps, int(most))
                    if worst == Status.SOLVED:
                        table = result[6:].reshape(*bucket.real.shape, len(self.layout.outputs), -1)
                        going[j] = Solved([*before.outputs, table], variant, steps)
                        continue
                    # A search that has cut the step limit wants a quick answer, and reports none.
                    variants[j] = variant.after(
                        worst, calls[j][2].max_steps >= self.solver.max_steps
                    )
                    if variants[j] == variant:
                        where = bucket.experiments[int(first)] if first >= 0 else -1
                        found[j] = Solved([], variant, steps, (where, SolveOutcome(*outcome)))
            found |= going
            if len(found) == len(calls):
                break
        return [found[j] for j in range(len(calls))]

    @cached_property
    def _modes(self) -> list[Mode]:
        """For each bucket. Forwards, each weight takes a pass; backwards, each output does."""
        weights = sum(entry.value.size for entry in self.values.shared if entry.network)
        outputs = (bucket.batch.wanted[0].size for bucket in self.buckets)
        return ["reverse" if weights > max(_WEIGHTS, 4 * n) else "forward" for n in outputs]

    def _in_slices(self, i: int, calls: Sequence[Call], kind: _Kind) -> list[np.ndarray]:
        """A long bucket takes several calls. The last overlaps, so that all have one shape."""
        batch, (shared, local, _) = self.buckets[i].batch, calls[0]
        total, each = len(batch.wanted), batch.wanted[0].size
        each *= 1 if batch.paths is None else batch.paths.shape[1]
        each *= 1 + (len(shared) + local.shape[1] if kind.mode else 0)
        if (count := devices.per_call(total, each)) == total:
            return self._run((i, 0, total), calls, kind)
        if len(calls) > 1:
            return [self._in_slices(i, [call], kind)[0] for call in calls]
        whole, steps = np.empty(6 + total * each), 0.0
        for first in [*range(0, total - count, count), total - count]:
            [result] = self._run((i, first, count), calls, kind)
            worst, most, failed, *outcome = result[:6]
            steps = max(steps, most)
            whole[:6] = worst, steps, failed + first * (failed >= 0), *outcome
            if worst != Status.SOLVED:
                break
            whole[6:].reshape(total, -1)[first : first + count] = result[6:].reshape(count, -1)
        return [whole]

    def _run(self, part: _Slice, calls: Sequence[Call], kind: _Kind) -> list[np.ndarray]:
        """One array in and one out: for a small model, each costs as much as a solve."""
        compiled, arrays, own = self._bound(part, kind)
        rows = [
            np.concatenate([tolerances[:2], shared, local[own].ravel() if local.size else ()])
            for shared, local, tolerances in calls
        ]
        try:
            found = devices.launch(compiled, devices.lanes(kind.width), rows, arrays)
        except unstable.ERRORS_AT_RUN_TIME as error:
            if not unstable.raised_in_callback(error):
                raise
            if len(calls) == 1:
                return [np.array([Status.RAISED, 0, -1, Status.RAISED, np.nan, 0])]
            return [self._run(part, [call], kind._replace(width=1))[0] for call in calls]
        for j, result in enumerate(found if kind.mode == "reverse" else ()):
            # Backwards, even a NaN in a step that was rejected spoils the derivatives.
            if result[0] == Status.SOLVED and not np.isfinite(result).all():
                [found[j]] = self._run(part, [calls[j]], _Kind("forward", kind.variant, 1))
        return found

    def _bound(self, part: _Slice, kind: _Kind) -> tuple[Callable[..., Any], list[Any], np.ndarray]:
        if (part, kind) not in self._ready:
            (i, first, size), values, lanes = part, self.values, devices.lanes(kind.width)
            whole = self.buckets[i].experiments, self.buckets[i].batch
            own, batch = jax.tree.map(lambda x: x[first : first + size], whole)
            arrays, structure = jax.tree.flatten((values.fixed, self.typical, batch))
            count = sum(entry.value.size for entry in values.shared)
            row = np.zeros(2 + count + size * len(values.local))
            args = [row if lanes == 1 else np.tile(row, (lanes, 1)), *arrays]
            shapes = tuple((arg.shape, arg.dtype) for arg in args)
            settings = (
                values.skeleton,
                self.layout,
                self.solver,
                structure,
                kind.mode,
                kind.variant,
            )
            settings += (devices.side_by_side(),)
            key = (self.model.identity, *settings, shapes)
            with _COMPILING:
                if (compiled := self.model.compiled.programs.get(key)) is None:
                    self.check_unchanged()
                    with self._tracing():
                        compiled = self._compile(args, structure, kind, repr(settings))
                    self.model.compiled.programs[key] = compiled
            self._ready[part, kind] = compiled, jax.device_put(arrays), own
        return self._ready[part, kind]

    @uncollected()
    def _compile(
        self, args: list[Any], structure: Any, kind: _Kind, settings: str
    ) -> Callable[..., Any]:
        derivatives, variant = kind.mode is not None, kind.variant

        def program(reverse: bool) -> Callable[..., Any]:
            def run(numbers: Array, *arrays: Array) -> Array:
                fixed, typical, batches = structure.unflatten(arrays)
                shape = len(batches.ts), len(self.values.local)
                tolerances, shared, locals_ = jnp.split(numbers, [2, len(numbers) - prod(shape)])

                def one(own: tuple[Array, Batch]) -> tuple[Array, Array]:
                    def outputs(x: Array) -> tuple[Array, Array]:
                        return self.experiment(
                            x[: len(shared)], x[len(shared) :], fixed, own[1], tolerances,
                            variant=variant, reverse=reverse,
                        )  # fmt: skip

                    x = jnp.concatenate([shared, own[0]])
                    if not derivatives:
                        table, outcome = outputs(x)
                        return table[..., None], outcome
                    if reverse:
                        both = jax.jacrev(lambda x: ((found := outputs(x))[0], found), has_aux=True)
                        slopes, (table, outcome) = both(x)
                    else:
                        table, slopes, outcome = jacobian(outputs, x, typical)
                    return jnp.concatenate([table[..., None], slopes], axis=-1), outcome

                if not reverse and stages_pay(self.model, self.values, batches, derivatives):
                    tables, outcomes = run_in_stages(
                        self.model, self.values, self.layout, self.solver,
                        shared, locals_.reshape(shape), fixed, batches, tolerances, typical,
                        variant=variant, derivatives=derivatives,
                    )  # fmt: skip
                else:
                    own = locals_.reshape(shape), batches
                    tables, outcomes = devices.over_experiments(one, own)
                worst, _, most = outcomes.max(axis=0)
                first = jnp.argmax(outcomes[:, 0] > Status.DOUBTFUL)
                summary = jnp.array([worst, most, first, *outcomes[first]])
                return jnp.concatenate([summary, tables.ravel()])

            return devices.with_lanes(run, devices.lanes(kind.width))

        cache.folder()
        reverse, system = kind.mode == "reverse", self.model.equations
        run = program(reverse)
        # Objects that print as an address could change between processes without our seeing it.
        if system and " at 0x" not in settings and isinstance(self.solver.method, str):
            description = repr((system.to_text(), self.model.doses, settings))
            run = run if reverse else cache.traced_once(run, args, description)
        try:
            lowered = jax.jit(run).lower(*args)
        except (TypeError, ValueError) as error:
            # The user's own loop may allow only one mode, as a plain call of diffeqsolve does.
            forbids = unstable.forbids_reverse_mode if reverse else unstable.forbids_forward_mode
            if not forbids(error):
                raise
            lowered = jax.jit(program(not reverse)).lower(*args)
        # Only these programs lose no speed by it.
        fast_compile = kind.mode == "forward" and Variant.STIFF not in kind.variant
        return lowered.compile(unstable.compiler_options(fast_compile=fast_compile))


def _program_on_worker(token: str, arguments: dict[str, Any]) -> Program:
    return _ON_WORKER.get(token, lambda: Program(**arguments))
