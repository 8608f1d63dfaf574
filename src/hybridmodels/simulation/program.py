"""Compile a model once, and run it over buckets of experiments."""

import hashlib
import threading
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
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
_BACKWARD_COST = 4  # of a backward pass, in forward passes


class Tolerances(NamedTuple):
    """How hard to try. Only `variant` needs another compiled program."""

    rtol: float
    max_steps: int
    variant: Variant = Variant.FAST
    hasty: bool = False
    """Whether a solve that asks for the careful variant fails instead, to spare compiling that."""


Call = tuple[np.ndarray, np.ndarray, Tolerances]
"""The shared values, a row of local ones for each experiment, and the tolerances."""


Mode = Literal["forward", "reverse"]


class _Slice(NamedTuple):
    """The experiments of a bucket that one call solves."""

    bucket: int
    first: int
    size: int


class _Flavour(NamedTuple):
    """Which of a model's compiled programs is meant."""

    mode: Mode | None  # of the derivatives
    variant: Variant
    width: int  # the most starts in one call


class _Executable(NamedTuple):
    compiled: Callable[..., Array]
    arrays: list[Array]  # all arguments but the first, on the device
    experiments: np.ndarray


class _Result(NamedTuple):
    """Of one call. A program returns it as one flat array, in this order."""

    status: float  # the worst
    steps: float  # the most
    failed: float  # the position of the first experiment that failed, or -1 if that is unknown
    outcome: list[float]  # the three numbers of that experiment's `SolveOutcome`
    outputs: np.ndarray

    @staticmethod
    def read(flat: np.ndarray) -> "_Result":
        status, steps, failed, *outcome = flat[:6].tolist()
        return _Result(status, steps, failed, outcome, flat[6:])


def _flat_result(tables: Array, outcomes: Array) -> Array:
    """What `_Result.read` reads, from the outputs and the outcome of each experiment."""
    status, _, steps = outcomes.max(axis=0)
    failed = jnp.argmax(outcomes[:, 0] > Status.DOUBTFUL)
    summary = jnp.array([status, steps, failed, *outcomes[failed]])
    return jnp.concatenate([summary, tables.ravel()])


class Solved(NamedTuple):
    outputs: list[np.ndarray]
    """For each bucket `(experiments, samples, outputs, 1 + derivatives)`; empty after a failure."""
    variant: Variant
    steps: int
    failure: tuple[int, SolveOutcome] | None = None
    """The first experiment that failed, or -1 if that is unknown, and how."""

    @property
    def doubtful(self) -> bool:
        """Whether it failed only because the careful variant was ruled out."""
        return self.failure is not None and self.failure[1].status == Status.DOUBTFUL

    def why(self, experiments: Sequence[str]) -> str:
        """The message for a failure. `experiments` are their names."""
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
    variants: Variant = Variant.ROBUST
    """Those to which it may change. Each costs a compilation."""
    _executables: dict[tuple[_Slice, _Flavour], _Executable] = field(
        default_factory=dict, init=False
    )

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
        return code, self.model, values.fixed, self.buckets, self.tolerances, method, self.variants

    @cached_property
    def _token(self) -> str:
        return uuid4().hex

    def reduce_for_worker(self) -> tuple[Callable[..., "Program"], tuple[Any, ...]]:
        return _program_on_worker, (self._token, init_arguments(self))

    def check_unchanged(self) -> None:
        """Raise if the user's code now computes something else than when this was built."""
        if has_changed(self.model, self.values, self.layout.unread, self.layout.code):
            raise SolveError(
                "The model's code, or a variable that it reads, has changed since this result was "
                "made. Change it back, or fit again. On a cluster, restart the workers after "
                "editing a module that they import."
            )

    def _tracing(self) -> AbstractContextManager[Any]:
        """A context in which JAX reuses no trace of another version of users' code."""
        return tracing_as(self.layout.code.digest if self.layout.code else "")

    def experiment(
        self,
        shared: Array,
        local: Array,
        fixed: Sequence[Array | np.ndarray],
        batch: Batch,
        tolerances: Array,
        *,
        variant: Variant | None,
        reverse: bool,
    ) -> tuple[Array, Array]:
        """One experiment of a batch, in JAX: its outputs, and its `SolveOutcome` as an array."""
        predictors = self.values.skeleton.build(shared, local, fixed)
        with self._tracing():
            return run_experiment(
                self.model,
                self.layout,
                self.solver,
                predictors,
                batch,
                tolerances,
                variant=variant,
                reverse=reverse,
            )

    def __call__(
        self,
        shared: np.ndarray,
        local: np.ndarray,
        tolerances: Tolerances,
        derivatives: bool = False,
    ) -> Solved:
        """Run every experiment, changing to another variant of the solver if any needs it.

        Derivatives are by the shared values, then by the experiment's own row of `local`. Where the
        batches have restarts, that row goes on with the size of each state, and then with the
        states of each slot. The derivatives then end with those by the states of the last restart.
        """
        return self.together([(shared, local, tolerances)], derivatives, 1)[0]

    def together(self, calls: Sequence[Call], derivatives: bool, width: int) -> list[Solved]:
        """As a call for each of up to `width` starts, which a device may run side by side."""
        require_float64()
        found: dict[int, Solved] = {}
        variants = [tolerances.variant for _, _, tolerances in calls]
        for variant in _VARIANTS:  # each leads only to later ones
            # The starts that have this variant and have not failed, with their outputs so far.
            going = {j: Solved([], variant, 0) for j, own in enumerate(variants) if own == variant}
            for i, bucket in enumerate(self.buckets):
                if not going:
                    break
                flavour = _Flavour(self._modes[i] if derivatives else None, variant, width)
                results = self._run_bucket(i, [calls[j] for j in going], flavour)
                for j, result in zip(list(going), results):
                    before = going.pop(j)
                    steps = max(before.steps, int(result.steps))
                    if result.status == Status.SOLVED:
                        shape = *bucket.real.shape, len(self.layout.outputs), -1
                        outputs = [*before.outputs, result.outputs.reshape(shape)]
                        going[j] = Solved(outputs, variant, steps)
                        continue
                    # A search that has cut the step limit wants a quick answer, and reports none.
                    tolerances = calls[j][2]
                    retry = tolerances.max_steps >= self.solver.max_steps
                    if not (tolerances.hasty and result.status == Status.DOUBTFUL):
                        variants[j] = variant.after(result.status, retry) & self.variants
                    if variants[j] == variant:  # there is nothing more to try
                        where = bucket.experiments[int(result.failed)] if result.failed >= 0 else -1
                        failure = where, SolveOutcome(*result.outcome)
                        found[j] = Solved([], variant, steps, failure)
            found |= going
            if len(found) == len(calls):
                break
        return [found[j] for j in range(len(calls))]

    @cached_property
    def _modes(self) -> list[Mode]:
        """How to differentiate each bucket: forwards, a pass per weight; backwards, per output."""
        weights = sum(entry.value.size for entry in self.values.shared if entry.network)
        costs = (_BACKWARD_COST * bucket.batch.wanted[0].size for bucket in self.buckets)
        return ["reverse" if weights > max(_WEIGHTS, cost) else "forward" for cost in costs]

    @cached_property
    def _restart_size(self) -> int:
        """How many numbers at the end of each row of `local` are the states of restarts."""
        restarts = self.buckets[0].batch.restarts
        return restarts.times.shape[1] * len(self.model.states) if restarts else 0

    @property
    def _local_size(self) -> int:
        """The length of a row of `local`."""
        sizes_of_states = len(self.model.states) if self._restart_size else 0
        return len(self.values.local) + sizes_of_states + self._restart_size

    def _run_bucket(self, i: int, calls: Sequence[Call], flavour: _Flavour) -> list[_Result]:
        """Run bucket `i`, in slices if it is long. The last overlaps, so all have one shape."""
        batch = self.buckets[i].batch
        shared, local, _ = calls[0]
        total = len(batch.wanted)
        numbers = batch.wanted[0].size  # in the result of each experiment
        if batch.paths is not None:
            numbers *= batch.paths.shape[1]
        if flavour.mode:
            numbers *= 1 + len(shared) + local.shape[1] - self._restart_size
        size = devices.per_call(total, numbers)
        if size == total:
            return self._run_slice(_Slice(i, 0, total), calls, flavour)

        def in_slices(call: Call) -> _Result:
            outputs = np.empty((total, numbers))
            steps = 0.0
            for first in [*range(0, total - size, size), total - size]:
                [result] = self._run_slice(_Slice(i, first, size), [call], flavour)
                steps = max(steps, result.steps)
                if result.status != Status.SOLVED:
                    failed = first + result.failed if result.failed >= 0 else -1
                    return result._replace(steps=steps, failed=failed)
                outputs[first : first + size] = result.outputs.reshape(size, numbers)
            return _Result(Status.SOLVED, steps, -1, [], outputs.ravel())

        return list(map(in_slices, calls))

    def _run_slice(self, part: _Slice, calls: Sequence[Call], flavour: _Flavour) -> list[_Result]:
        """Call the compiled program for each of `calls`.

        It takes one array that changes and gives one: for a small model, each costs as much as a
        solve. The first holds rtol, the step limit, the shared values and the local ones.
        """
        if (part, flavour) not in self._executables:
            self._executables[part, flavour] = self._executable(part, flavour)
        compiled, arrays, experiments = self._executables[part, flavour]
        rows = []
        for shared, local, tolerances in calls:
            own = local[experiments].ravel() if local.size else ()
            rows.append(np.concatenate([tolerances[:2], shared, own]))
        try:
            flat = devices.launch(compiled, devices.lanes(flavour.width), rows, arrays)
        except unstable.ERRORS_AT_RUN_TIME as error:
            if not unstable.raised_in_callback(error):
                raise
            # A check in the user's own solve has failed. Find out for which of the calls.
            if len(calls) == 1:
                return [_Result(Status.RAISED, 0, -1, [Status.RAISED, np.nan, 0], np.zeros(0))]
            return [self._run_slice(part, [call], flavour._replace(width=1))[0] for call in calls]
        results = list(map(_Result.read, flat))
        if flavour.mode == "reverse":
            # Backwards, even a NaN in a step that was rejected spoils the derivatives.
            forward = _Flavour("forward", flavour.variant, 1)
            for j, result in enumerate(results):
                if result.status == Status.SOLVED and not np.isfinite(flat[j]).all():
                    [results[j]] = self._run_slice(part, [calls[j]], forward)
        return results

    def _executable(self, part: _Slice, flavour: _Flavour) -> _Executable:
        """The program for a slice, which is compiled unless the model has one of its shapes."""
        bucket, values = self.buckets[part.bucket], self.values
        chosen = slice(part.first, part.first + part.size)
        batch = jax.tree.map(lambda x: x[chosen], bucket.batch)
        arrays, structure = jax.tree.flatten((values.fixed, self.typical, batch))
        shared_size = sum(entry.value.size for entry in values.shared)
        row = np.zeros(2 + shared_size + part.size * self._local_size)
        lanes = devices.lanes(flavour.width)
        args = [row if lanes == 1 else np.tile(row, (lanes, 1)), *arrays]
        settings = (
            values.skeleton,
            self.layout,
            self.solver,
            structure,
            flavour.mode,
            flavour.variant,
            devices.side_by_side(),
        )
        key = (self.model.identity, *settings, tuple((arg.shape, arg.dtype) for arg in args))
        with _COMPILING:
            compiled = self.model.compiled.programs.get(key)
            if compiled is None:
                self.check_unchanged()
                with self._tracing():
                    compiled = self._compile(args, structure, flavour, repr(settings))
                self.model.compiled.programs[key] = compiled
        return _Executable(compiled, jax.device_put(arrays), bucket.experiments[chosen])

    @uncollected()
    def _compile(
        self, args: list[np.ndarray], structure: Any, flavour: _Flavour, settings: str
    ) -> Callable[..., Array]:
        """Compile for arguments like `args`. `settings` and a model's text fix its trace."""

        def program(mode: Mode | None) -> Callable[..., Array]:
            def run(numbers: Array, *arrays: Array) -> Array:
                fixed, typical, batches = structure.unflatten(arrays)
                return self._trace(numbers, fixed, typical, batches, mode, flavour.variant)

            return devices.with_lanes(run, devices.lanes(flavour.width))

        cache.folder()
        reverse = flavour.mode == "reverse"
        run = program(flavour.mode)
        source = self.model.source
        # Objects that print as an address could change between processes without our seeing it.
        is_described = " at 0x" not in settings and isinstance(self.solver.method, str)
        if source and is_described and not reverse:
            run = cache.traced_once(run, args, repr((source, self.model.doses, settings)))
        try:
            lowered = jax.jit(run).lower(*args)
        except (TypeError, ValueError) as error:
            # The user's own loop may allow only one mode, as a plain call of diffeqsolve does.
            forbids = unstable.forbids_reverse_mode if reverse else unstable.forbids_forward_mode
            if flavour.mode is None or not forbids(error):
                raise
            lowered = jax.jit(program("forward" if reverse else "reverse")).lower(*args)
        # Only these programs lose no speed by it.
        fast_compile = flavour.mode == "forward" and Variant.STIFF not in flavour.variant
        return lowered.compile(unstable.compiler_options(fast_compile=fast_compile))

    def _trace(
        self,
        numbers: Array,
        fixed: list[Array],
        typical: Array | None,
        batches: Batch,
        mode: Mode | None,
        variant: Variant,
    ) -> Array:
        """What is compiled: each experiment of `batches`, from the `numbers` of `_run_slice`."""
        shape = len(batches.ts), self._local_size
        tolerances, shared, locals_ = jnp.split(numbers, [2, len(numbers) - prod(shape)])
        locals_ = locals_.reshape(shape)
        reverse = mode == "reverse"

        def one(experiment: tuple[Array, Batch]) -> tuple[Array, Array]:
            row, batch = experiment
            local, restarted = jnp.split(row, [len(row) - self._restart_size])

            def outputs(x: Array) -> tuple[Array, Array]:
                shift = x[len(shared) + len(self.values.local) :]
                restarts = batch.restarts and batch.restarts.filled(restarted, shift)
                return self.experiment(
                    x[: len(shared)],
                    x[len(shared) :],
                    fixed,
                    batch._replace(restarts=restarts),
                    tolerances,
                    variant=variant,
                    reverse=reverse,
                )

            def with_value_as_aux(x: Array) -> tuple[Array, tuple[Array, Array]]:
                table, outcome = outputs(x)
                return table, (table, outcome)

            x = jnp.concatenate([shared, local])
            if mode is None:
                table, outcome = outputs(x)
                return table[..., None], outcome
            if reverse:
                sensitivities, (table, outcome) = jax.jacrev(with_value_as_aux, has_aux=True)(x)
            else:
                table, sensitivities, outcome = jacobian(outputs, x, typical)
            return jnp.concatenate([table[..., None], sensitivities], axis=-1), outcome

        derivatives = mode is not None
        if reverse or not stages_pay(self.model, self.values, batches, derivatives):
            return _flat_result(*devices.over_experiments(one, (locals_, batches)))
        tables, outcomes = run_in_stages(
            self.model,
            self.values,
            self.layout,
            self.solver,
            shared,
            locals_,
            fixed,
            batches,
            tolerances,
            typical,
            variant=variant,
            derivatives=derivatives,
        )
        return _flat_result(tables, outcomes)


def _program_on_worker(token: str, arguments: dict[str, Any]) -> Program:
    return _ON_WORKER.get(token, lambda: Program(**arguments))
