"""Trace and compile a model for batches of experiments, once for each shape.

A compiled program takes one array that changes, `row_of`, and gives one, `Result`. For a small
model, each further one would cost as much as a solve.
"""

from collections.abc import Callable, Hashable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import Any, Literal, NamedTuple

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
from hybridmodels.solvers.sensitivities import jacobian
from hybridmodels.solvers.solver import Solver
from hybridmodels.solvers.status import SolveError, Status, Variant

from .batches import Batch, BatchLayout
from .outputs import measure, run_experiment
from .stages import run_in_stages, stages_pay

TOLERANCES = 3  # the length of `Tolerances.numbers`

Mode = Literal["forward", "reverse"]


class Flavour(NamedTuple):
    """Which of a model's compiled programs is meant."""

    mode: Mode | None  # of the derivatives
    variant: Variant
    width: int  # the most starts in one call


def row_of(tolerances: Sequence[float], shared: np.ndarray, local: np.ndarray) -> np.ndarray:
    """The first argument of a program. `local` has a row for each of its experiments."""
    return np.concatenate([tolerances, shared, local.ravel()])


class Result(NamedTuple):
    """Of one call. A program returns it as one flat array, in this order."""

    status: float  # the worst
    steps: float  # the most
    failed: float  # the position of the first experiment that failed, or -1 if that is unknown
    outcome: list[float]  # the three numbers of that experiment's `SolveOutcome`
    outputs: np.ndarray

    @staticmethod
    def read(flat: np.ndarray) -> "Result":
        status, steps, failed, *outcome = flat[:6].tolist()
        return Result(status, steps, failed, outcome, flat[6:])


def _flat_result(tables: Array, outcomes: Array) -> Array:
    """What `Result.read` reads, from the outputs and the outcome of each experiment."""
    status, _, steps = outcomes.max(axis=0)
    # The stiff method often removes the doubts of the other experiments too.
    is_stiff = (status == Status.DOUBTFUL) & (outcomes[:, 0] == Status.STIFF).any()
    status = jnp.where(is_stiff, Status.STIFF, status)
    failed = jnp.argmax((outcomes[:, 0] == status) | (outcomes[:, 0] > Status.DOUBTFUL))
    summary = jnp.array([status, steps, failed, *outcomes[failed]])
    return jnp.concatenate([summary, tables.ravel()])


@dataclass(frozen=True, eq=False)
class Compiler:
    """All that fixes a program, beside the shapes of its batch and its `Flavour`."""

    model: Model
    values: Values
    layout: BatchLayout
    solver: Solver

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

    @cached_property
    def reads_states(self) -> np.ndarray:
        """For each output, whether it may. A stated noise does not."""
        system = self.model.equations
        outputs = self.layout.outputs
        return np.array(
            [not system or not system.depends(x).isdisjoint(system.states) for x in outputs]
        )

    def restart_size(self, batch: Batch) -> int:
        """How many numbers at the end of each row of `local` are the states of restarts."""
        return batch.restarts.times.shape[1] * len(self.model.states) if batch.restarts else 0

    def _local_size(self, batch: Batch) -> int:
        """The length of a row of `local`."""
        sizes_of_states = len(self.model.states) if self.restart_size(batch) else 0
        return len(self.values.local) + sizes_of_states + self.restart_size(batch)

    def compiled(
        self, batch: Batch, typical: np.ndarray | None, flavour: Flavour
    ) -> tuple[Callable[..., Array], list[np.ndarray]]:
        """The program for a batch, and its arguments after the first. `typical` is `Program`'s.

        It is compiled unless the model has one of these shapes.
        """
        values = self.values
        arrays, structure = jax.tree.flatten((values.fixed, typical, batch))
        shared_size = sum(entry.value.size for entry in values.shared)
        row = np.zeros(TOLERANCES + shared_size + len(batch.ts) * self._local_size(batch))
        lanes = devices.lanes(flavour.width)
        args = [row if lanes == 1 else np.tile(row, (lanes, 1)), *arrays]

        def program(reverse: bool) -> Callable[..., Array]:
            mode = flavour.mode and ("reverse" if reverse else "forward")

            def run(numbers: Array, *arrays: Array) -> Array:
                fixed, typical, batches = structure.unflatten(arrays)
                return self._trace(numbers, fixed, typical, batches, mode, flavour.variant)

            return devices.with_lanes(run, lanes)

        description = structure, flavour.mode, flavour.variant, devices.side_by_side()
        # Only these programs lose no speed by it.
        fast_compile = flavour.mode == "forward" and Variant.STIFF not in flavour.variant
        reverse = flavour.mode == "reverse"
        return self.program(description, program, args, reverse, fast_compile), arrays

    def program(
        self,
        description: Hashable,
        function: Callable[[bool], Callable[..., Array]],
        args: Sequence[np.ndarray],
        reverse: bool,
        fast_compile: bool,
    ) -> Callable[..., Array]:
        """`function(reverse)`, compiled for arguments like `args` unless the model has it already.

        `description` has all that fixes its trace beside this compiler's own fields.
        """
        settings = self.values.skeleton, self.layout, self.solver, description, reverse
        key = self.model.identity, *settings, tuple((arg.shape, arg.dtype) for arg in args)
        with self.model.compiled.lock:
            compiled = self.model.compiled.programs.get(key)
            if compiled is None:
                self.check_unchanged()
                with self._tracing(), uncollected():
                    lowered = self._lowered(function, args, reverse, repr(settings))
                    compiled = lowered.compile(unstable.compiler_options(fast_compile=fast_compile))
                self.model.compiled.programs[key] = compiled
        return compiled

    def _lowered(
        self,
        function: Callable[[bool], Callable[..., Array]],
        args: Sequence[np.ndarray],
        reverse: bool,
        settings: str,
    ) -> jax.stages.Lowered:
        """`settings` and a model's text fix the trace, which is then kept between processes."""
        cache.folder()
        run, source = function(reverse), self.model.source
        # Objects that print as an address could change between processes without our seeing it.
        is_described = " at 0x" not in settings and isinstance(self.solver.method, str)
        if source and is_described and not reverse:
            run = cache.traced_once(run, args, repr((source, self.model.doses, settings)))
        try:
            return jax.jit(run).lower(*args)
        except (TypeError, ValueError) as error:
            # The user's own loop may allow only one mode, as a plain call of diffeqsolve does.
            forbids = unstable.forbids_reverse_mode if reverse else unstable.forbids_forward_mode
            if not forbids(error):
                raise
            return jax.jit(function(not reverse)).lower(*args)

    def _trace(
        self,
        numbers: Array,
        fixed: list[Array],
        typical: Array | None,
        batches: Batch,
        mode: Mode | None,
        variant: Variant,
    ) -> Array:
        """What is compiled: each experiment of `batches`, from the `numbers` of `row_of`."""
        shape = len(batches.ts), self._local_size(batches)
        tolerances, shared, locals_ = jnp.split(numbers, [TOLERANCES, len(numbers) - prod(shape)])
        locals_ = locals_.reshape(shape)
        reverse, restart_size = mode == "reverse", self.restart_size(batches)

        def one(experiment: tuple[Array, Batch]) -> tuple[Array, Array]:
            row, batch = experiment
            local, restarted = jnp.split(row, [len(row) - restart_size])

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
                return table[..., np.flatnonzero(self.reads_states)], (table, outcome)

            def without_states(x: Array) -> Array:
                predictors = self.values.skeleton.build(x[: len(shared)], x[len(shared) :], fixed)
                ys = jnp.zeros((len(batch.ts), len(self.model.states)))
                return measure(self.model, self.layout, predictors, batch, ys, reverse=False)

            x = jnp.concatenate([shared, local])
            if mode is None:
                table, outcome = outputs(x)
                return table[..., None], outcome
            if reverse:
                sensitivities, (table, outcome) = jax.jacrev(with_value_as_aux, has_aux=True)(x)
                if not self.reads_states.all():  # the others need no backward pass
                    of_all = jax.jacfwd(without_states)(x)
                    sensitivities = of_all.at[:, np.flatnonzero(self.reads_states)].set(
                        sensitivities
                    )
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
