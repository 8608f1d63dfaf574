"""A problem's likelihood as a JAX function, for methods that run inside one compiled program."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from hybridmodels.runtime.devices import over_experiments
from hybridmodels.simulation.batches import Batch
from hybridmodels.solvers.status import Status, Variant

from .likelihood import negative_log_likelihood, residual
from .problem import Problem
from .sigmas import FLOOR, has_closed_form


class Block(NamedTuple):
    """A bucket and its cells, as `(experiments, samples, quantities)`; empty cells weigh 0."""

    experiments: Any
    batch: Batch
    observed: Any
    weight: Any
    size: Any
    below: Any
    exact: Any


class Arrays(NamedTuple):
    """Pass these as arguments of a compiled function, and other data compile nothing."""

    fixed: list[Any]
    blocks: list[Block]
    limits: Any
    """The least and the greatest value of each deviation, and whether it is free."""
    tolerances: Any


def arrays_of(problem: Problem) -> Arrays:
    cells, program, blocks, first = problem.cells, problem.program, [], 0
    for bucket, places in zip(program.buckets, cells.mean_at):
        own, first = slice(first, first + len(places)), first + len(places)
        grids = []
        for values, empty in (
            (cells.observed, 1.0),
            (cells.weight, 0.0),
            (cells.size, 1.0),
            (cells.below, False),
            (cells.exact, False),
        ):
            grid = np.full(bucket.batch.wanted.shape, empty)
            if values is not None:
                grid.flat[places] = values[own]
            grids.append(None if values is None else grid[..., : len(problem.noise)])
        blocks.append(Block(bucket.experiments, bucket.batch, *grids))
    limits = (*problem.sigmas.limits(program.tolerances.rtol), problem.sigmas.free)
    return Arrays(program.values.fixed, blocks, limits, np.array(program.tolerances[:2], float))


@dataclass(frozen=True)
class Traced:
    """Reads only the structure of `problem`; every number comes from `Arrays`.

    `reverse` says in which mode the caller differentiates. A status other than `Status.SOLVED`
    comes with an infinite value, and `Variant.after` says what to try then.
    """

    problem: Problem
    variant: Variant | None = Variant.FAST
    reverse: bool = False

    @property
    def key(self) -> Any:
        """Equal for problems that can share a compiled function."""
        problem, program = self.problem, self.problem.program
        noise = tuple(
            (name, n.family, n.noise_sd, n.expression) for name, n in problem.noise.items()
        )
        structure = (
            problem.model.identity,
            program.values.skeleton,
            program.layout,
            program.solver,
        )
        return (*structure, noise, len(problem.data), self.variant, self.reverse)

    def outputs(self, x: Array, arrays: Arrays, block: Block) -> tuple[Array, Array]:
        """The program's outputs for one block, with 1 where they are not wanted; and the status."""
        shared, local = self.problem.unknowns.split(x)

        def one(own: tuple[Array, Batch]) -> tuple[Array, Array]:
            return self.problem.program.experiment(
                shared, own[0], arrays.fixed, own[1], arrays.tolerances,
                variant=self.variant, reverse=self.reverse,
            )  # fmt: skip

        table, outcomes = over_experiments(one, (local[block.experiments], block.batch))
        return jnp.where(block.batch.wanted, table, 1.0), lax.stop_gradient(outcomes[:, 0].max())

    def negative_log_likelihood(
        self, x: Array, arrays: Arrays, settle: bool = False
    ) -> tuple[Array, Array]:
        """The negative log-likelihood, and the status.

        With `settle`, free deviations take their best values where those have a closed form.
        """
        tables, statuses = zip(*(self.outputs(x, arrays, block) for block in arrays.blocks))
        problem, outputs = self.problem, self.problem.program.layout.outputs
        names = self._noise_sds
        sd = [x[int(i)] for i in problem.unknowns.noise_sds]
        if settle and names:
            sd = self._settled(jnp.array(sd), tables, arrays)
        total = 0.0
        for table, block in zip(tables, arrays.blocks):
            for q, noise in enumerate(problem.noise.values()):
                if noise.expression is not None:
                    sigma = table[..., outputs.index(noise.expression, len(problem.noise))]
                    floor = FLOOR * arrays.tolerances[0] * block.size[..., q]
                    sigma = jnp.where(sigma < -floor, jnp.nan, jnp.maximum(sigma, floor))
                else:
                    sigma = sd[names.index(noise.noise_sd)] if noise.noise_sd else 1.0
                below = None if block.below is None else block.below[..., q]
                observed = block.observed[..., q]
                terms = negative_log_likelihood(
                    noise.family, observed, table[..., q], sigma, below, jnp
                )
                if block.exact is not None:
                    hit = negative_log_likelihood(
                        noise.family, observed, observed, sigma, below, jnp
                    )
                    terms -= jnp.where(block.exact[..., q], hit, 0.0)
                total += jnp.sum(block.weight[..., q] * terms)
        return _checked(total, statuses)

    def custom(self, x: Array, arrays: Arrays, loss: Callable[..., Any]) -> tuple[Array, Array]:
        """The sum over cells of `loss(predicted, observed)`, and the status."""
        tables, statuses = zip(*(self.outputs(x, arrays, block) for block in arrays.blocks))
        total, each = 0.0, jax.vmap(lambda p, o: jnp.sum(loss(p, o)))
        for table, block in zip(tables, arrays.blocks):
            terms = each(table[..., : len(self.problem.noise)].ravel(), block.observed.ravel())
            total += jnp.sum(jnp.where(block.weight.ravel() > 0, block.weight.ravel() * terms, 0.0))
        return _checked(total, statuses)

    @property
    def _noise_sds(self) -> list[str]:
        return list(dict.fromkeys(n.noise_sd for n in self.problem.noise.values() if n.noise_sd))

    def _settled(self, sd: Array, tables: Any, arrays: Arrays) -> Array:
        """As `Sigmas.settle`. Without a closed form, the optimiser moves the deviations."""
        lower, upper, free = arrays.limits
        best = sd
        if has_closed_form(self.problem.cells):
            sums = dict.fromkeys(self._noise_sds, jnp.zeros(2))
            for table, block in zip(lax.stop_gradient(tables), arrays.blocks):
                counted = block.weight if block.exact is None else block.weight * ~block.exact
                for q, noise in enumerate(self.problem.noise.values()):
                    if noise.noise_sd:
                        error = residual(noise.family, block.observed[..., q], table[..., q], jnp)
                        own = (block.weight[..., q] * error**2).sum(), counted[..., q].sum()
                        sums[noise.noise_sd] += jnp.array(own)
            squares, counts = jnp.array(list(sums.values())).T
            best = jnp.where(counts > 0, jnp.sqrt(squares / counts), sd)
        best = jnp.where(best < lower, lower, jnp.where(best > upper, upper, best))
        return jnp.where(free, best, sd)


def _checked(total: Any, statuses: Any) -> tuple[Array, Array]:
    status = jnp.array(statuses).max()
    status = jnp.where((status == Status.SOLVED) & ~jnp.isfinite(total), Status.NOT_FINITE, status)
    return jnp.where(status == Status.SOLVED, total, jnp.inf), status
