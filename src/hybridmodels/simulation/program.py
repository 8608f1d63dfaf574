"""Run a compiled model over buckets of experiments, with another solver variant where needed."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, NamedTuple
from uuid import uuid4

import jax
import numpy as np
from jax import Array

from hybridmodels.models.model import Model
from hybridmodels.models.values import Values
from hybridmodels.runtime import devices, unstable
from hybridmodels.runtime.settings import require_float64
from hybridmodels.runtime.worker_cache import WorkerCache, init_arguments
from hybridmodels.solvers.solver import Solver
from hybridmodels.solvers.status import (
    FEWEST_STATES,
    MANY_STATES,
    SolveOutcome,
    Status,
    Variant,
    describe,
)

from .batches import BatchLayout, Bucket
from .calculi import check_times
from .compiler import TOLERANCES, Compiler, Flavour, Mode, Result, row_of
from .stages import solving

_VARIANTS = Variant.FAST, Variant.STIFF, Variant.CAREFUL, Variant.ROBUST, Variant.ALL
_ON_WORKER: WorkerCache["Program"] = WorkerCache()
_HUGE = 100  # states
_WEIGHTS = 500  # with fewer, reverse mode does not win back its longer compilation
_CONSTANTS = 100  # the same for those of a huge stiff model
_BACKWARD_COST = 4  # of a backward pass, in forward passes


class Tolerances(NamedTuple):
    """How hard to try. Only `variant` needs another compiled program."""

    rtol: float
    max_steps: int
    variant: Variant = Variant.FAST
    hasty: bool = False
    """Whether a solve that asks for the careful variant fails instead, to spare compiling that."""
    lenient: bool = False
    """Whether a state that stays all but empty may lack its digits. Poor starts have many such."""

    @property
    def numbers(self) -> tuple[float, float, float]:
        """What a compiled program is told of them."""
        return self.rtol, self.max_steps, self.lenient


Call = tuple[np.ndarray, np.ndarray, Tolerances]
"""The shared values, a row of local ones for each experiment, and the tolerances."""


class _Slice(NamedTuple):
    """The experiments of a bucket that one call solves."""

    bucket: int
    first: int
    size: int


class _Executable(NamedTuple):
    compiled: Callable[..., Array]
    arguments: devices.Arguments  # all but the first
    experiments: np.ndarray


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
    variants: Variant = Variant.ALL
    """Those to which it may change. Each costs a compilation."""
    _executables: dict[tuple[_Slice, Flavour], _Executable] = field(
        default_factory=dict, init=False
    )

    def __post_init__(self) -> None:
        check_times(self.solver, self.model, self.buckets)

    @cached_property
    def compiler(self) -> Compiler:
        return Compiler(self.model, self.values, self.layout, self.solver)

    @property
    def tolerances(self) -> Tolerances:
        return Tolerances(self.solver.rtol, self.solver.max_steps)

    @cached_property
    def fingerprint(self) -> tuple[Any, ...]:
        """For checkpoints: what JAX would compile, which covers what a Python model closes over."""
        values = self.values
        batch = jax.tree.map(lambda x: x[0], self.buckets[0].batch)
        experiment = partial(self.compiler.experiment, variant=Variant.FAST, reverse=False)
        local, tolerances = np.zeros(len(values.local)), np.zeros(TOLERANCES)
        lowered = jax.jit(experiment).lower(
            values.shared_vector(), local, values.fixed, batch, tolerances
        )
        code = hashlib.sha256(lowered.as_text().encode()).hexdigest()
        method = self.solver.method if isinstance(self.solver.method, str) else None
        return code, self.model, values.fixed, self.buckets, self.tolerances, method, self.variants

    @cached_property
    def _token(self) -> str:
        return uuid4().hex

    def reduce_for_worker(self) -> tuple[Callable[..., "Program"], tuple[Any, ...]]:
        return _program_on_worker, (self._token, init_arguments(self))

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
        variants = [self._sufficient(own.variant, own) for _, _, own in calls]
        for variant in _VARIANTS:  # each leads only to later ones
            # The starts that have this variant and have not failed, with their outputs so far.
            going = {j: Solved([], variant, 0) for j, own in enumerate(variants) if own == variant}
            for i, bucket in enumerate(self.buckets):
                if not going:
                    break
                flavour = Flavour(self._modes[variant][i] if derivatives else None, variant, width)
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
                        variants[j] = self._sufficient(
                            variant.after(result.status, retry), tolerances
                        )
                    if variants[j] == variant:  # there is nothing more to try
                        where = bucket.experiments[int(result.failed)] if result.failed >= 0 else -1
                        failure = where, SolveOutcome(*result.outcome)
                        found[j] = Solved([], variant, steps, failure)
            found |= going
            if len(found) == len(calls):
                break
        return [found[j] for j in range(len(calls))]

    def _sufficient(self, variant: Variant, tolerances: Tolerances) -> Variant:
        """With what a large model is likely to need next, since each variant compiles anew."""
        system = self.model.equations
        if system and system.equilibration and len(system.states) >= FEWEST_STATES:
            variant |= Variant.STIFF  # which its steady state takes anyway
        is_large = system and len(system.states) >= MANY_STATES
        if is_large and Variant.STIFF in variant and not tolerances.lenient:
            variant |= Variant.CAREFUL
        return variant & self.variants

    @cached_property
    def _modes(self) -> dict[Variant, list[Mode]]:
        """How to differentiate each bucket: forwards, a pass per value; backwards, per output."""
        weights = sum(entry.value.size for entry in self.values.shared if entry.network)
        is_large = self.model.equations and len(self.model.states) >= _HUGE
        constants = solving(self.model, self.values).sum() if is_large else 0

        def mode(bucket: Bucket, variant: Variant) -> Mode:
            cost = _BACKWARD_COST * len(bucket.real[0]) * self.compiler.reads_states.sum()
            is_stiff = Variant.STIFF in variant or self.solver.method == "stiff"
            many = weights > _WEIGHTS or (is_stiff and constants > _CONSTANTS)
            return "reverse" if many and max(weights, constants) > cost else "forward"

        return {
            variant: [mode(bucket, variant) for bucket in self.buckets] for variant in _VARIANTS
        }

    def _run_bucket(self, i: int, calls: Sequence[Call], flavour: Flavour) -> list[Result]:
        """Run bucket `i`, in slices if it is long. The last overlaps, so all have one shape."""
        batch = self.buckets[i].batch
        shared, local, _ = calls[0]
        total = len(batch.wanted)
        numbers = batch.wanted[0].size  # in the result of each experiment
        if batch.paths is not None:
            numbers *= batch.paths.shape[1]
        if flavour.mode:
            numbers *= 1 + len(shared) + local.shape[1] - self.compiler.restart_size(batch)
        size = devices.per_call(total, numbers)
        if size == total:
            return self._run_slice(_Slice(i, 0, total), calls, flavour)

        def in_slices(call: Call) -> Result:
            outputs = np.empty((total, numbers))
            steps = 0.0
            for first in [*range(0, total - size, size), total - size]:
                [result] = self._run_slice(_Slice(i, first, size), [call], flavour)
                steps = max(steps, result.steps)
                if result.status != Status.SOLVED:
                    failed = first + result.failed if result.failed >= 0 else -1
                    return result._replace(steps=steps, failed=failed)
                outputs[first : first + size] = result.outputs.reshape(size, numbers)
            return Result(Status.SOLVED, steps, -1, [], outputs.ravel())

        return list(map(in_slices, calls))

    def _run_slice(self, part: _Slice, calls: Sequence[Call], flavour: Flavour) -> list[Result]:
        """Call the compiled program for each of `calls`."""
        executable = self._executables.get((part, flavour))
        if executable is None:
            executable = self._executables[part, flavour] = self._executable(part, flavour)
        compiled, arguments, experiments = executable
        rows = [
            row_of(own.numbers, shared, local[experiments] if local.size else local)
            for shared, local, own in calls
        ]
        arrays = arguments.for_calls(len(rows))
        try:
            flat = devices.launch(compiled, devices.lanes(flavour.width), rows, arrays)
        except unstable.ERRORS_AT_RUN_TIME as error:
            if not unstable.raised_in_callback(error):
                raise
            # A check in the user's own solve has failed. Find out for which of the calls.
            if len(calls) == 1:
                return [Result(Status.RAISED, 0, -1, [Status.RAISED, np.nan, 0], np.zeros(0))]
            return [self._run_slice(part, [call], flavour._replace(width=1))[0] for call in calls]
        results = list(map(Result.read, flat))
        if flavour.mode == "reverse":
            # Backwards, even a NaN in a step that was rejected spoils the derivatives.
            forward = Flavour("forward", flavour.variant, 1)
            for j, result in enumerate(results):
                if result.status == Status.SOLVED and not np.isfinite(flat[j]).all():
                    [results[j]] = self._run_slice(part, [calls[j]], forward)
        return results

    def _executable(self, part: _Slice, flavour: Flavour) -> _Executable:
        bucket = self.buckets[part.bucket]
        chosen = slice(part.first, part.first + part.size)
        batch = bucket.batch
        if part.size < len(bucket.experiments):
            batch = jax.tree.map(lambda x: x[chosen], batch)
        compiled, arrays = self.compiler.compiled(batch, self.typical, flavour)
        return _Executable(compiled, devices.Arguments(arrays), bucket.experiments[chosen])


def _program_on_worker(token: str, arguments: dict[str, Any]) -> Program:
    return _ON_WORKER.get(token, lambda: Program(**arguments))
