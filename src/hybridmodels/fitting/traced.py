"""A problem's likelihood as a JAX function, for methods that run inside one compiled program."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from hybridmodels.dynamics.batches import Batch
from hybridmodels.dynamics.devices import over_experiments
from hybridmodels.dynamics.status import Status, Variant

from .likelihood import misfit, residual
from .problem import Problem
from .spreads import FLOOR, has_closed_form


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
    effort: Any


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
    limits = (*problem.spreads.limits(program.effort.rtol), problem.spreads.free)
    return Arrays(program.values.fixed, blocks, limits, np.array(program.effort[:2], float))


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
            (name, n.family, n.deviation, n.expression) for name, n in problem.noise.items()
        )
        structure = (problem.model.identity, program.values.skeleton, program.plan, program.solver)
        return (*structure, noise, len(problem.data), self.variant, self.reverse)

    def outputs(self, x: Array, arrays: Arrays, block: Block) -> tuple[Array, Array]:
        """The program's outputs for one block, with 1 where they are not wanted; and the status."""
        shared, local = self.problem.unknowns.split(x)

        def one(own: tuple[Array, Batch]) -> tuple[Array, Array]:
            return self.problem.program.experiment(
                shared, own[0], arrays.fixed, own[1], arrays.effort,
                variant=self.variant, reverse=self.reverse,
            )  # fmt: skip

        table, outcomes = over_experiments(one, (local[block.experiments], block.batch))
        return jnp.where(block.batch.wanted, table, 1.0), lax.stop_gradient(outcomes[:, 0].max())

    def misfit(self, x: Array, arrays: Arrays, settle: bool = False) -> tuple[Array, Array]:
        """The negative log-likelihood, and the status.

        With `settle`, free deviations take their best values where those have a closed form.
        """
        tables, statuses = zip(*(self.outputs(x, arrays, block) for block in arrays.blocks))
        problem, outputs = self.problem, self.problem.program.plan.outputs
        names = self._deviations
        sigma = [x[int(i)] for i in problem.unknowns.deviations]
        if settle and names:
            sigma = self._settled(jnp.array(sigma), tables, arrays)
        total = 0.0
        for table, block in zip(tables, arrays.blocks):
            for q, noise in enumerate(problem.noise.values()):
                if noise.expression is not None:
                    spread = table[..., outputs.index(noise.expression, len(problem.noise))]
                    floor = FLOOR * arrays.effort[0] * block.size[..., q]
                    spread = jnp.where(spread < -floor, jnp.nan, jnp.maximum(spread, floor))
                else:
                    spread = sigma[names.index(noise.deviation)] if noise.deviation else 1.0
                below = None if block.below is None else block.below[..., q]
                observed = block.observed[..., q]
                terms = misfit(noise.family, observed, table[..., q], spread, below, jnp)
                if block.exact is not None:
                    hit = misfit(noise.family, observed, observed, spread, below, jnp)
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
    def _deviations(self) -> list[str]:
        return list(dict.fromkeys(n.deviation for n in self.problem.noise.values() if n.deviation))

    def _settled(self, sigma: Array, tables: Any, arrays: Arrays) -> Array:
        """As `Spreads.settle`. Without a closed form, the optimiser moves the deviations."""
        lower, upper, free = arrays.limits
        best = sigma
        if has_closed_form(self.problem.cells):
            sums = dict.fromkeys(self._deviations, jnp.zeros(2))
            for table, block in zip(lax.stop_gradient(tables), arrays.blocks):
                counted = block.weight if block.exact is None else block.weight * ~block.exact
                for q, noise in enumerate(self.problem.noise.values()):
                    if noise.deviation:
                        error = residual(noise.family, block.observed[..., q], table[..., q], jnp)
                        own = (block.weight[..., q] * error**2).sum(), counted[..., q].sum()
                        sums[noise.deviation] += jnp.array(own)
            squares, counts = jnp.array(list(sums.values())).T
            best = jnp.where(counts > 0, jnp.sqrt(squares / counts), sigma)
        best = jnp.where(best < lower, lower, jnp.where(best > upper, upper, best))
        return jnp.where(free, best, sigma)


def _checked(total: Any, statuses: Any) -> tuple[Array, Array]:
    status = jnp.array(statuses).max()
    status = jnp.where((status == Status.SOLVED) & ~jnp.isfinite(total), Status.NOT_FINITE, status)
    return jnp.where(status == Status.SOLVED, total, jnp.inf), status
