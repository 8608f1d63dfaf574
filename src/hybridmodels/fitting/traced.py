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
from hybridmodels.dynamics.status import Status

from .likelihood import misfit, residual
from .problem import Problem
from .spreads import FLOOR


class Block(NamedTuple):
    """A bucket and its cells, as `(experiments, samples, quantities)`; empty cells weigh 0."""

    experiments: Any
    batch: Batch
    observed: Any
    weight: Any
    size: Any
    below: Any


class Arrays(NamedTuple):
    """Pass these as arguments of a compiled function, and other data compile nothing."""

    fixed: list[Any]
    blocks: list[Block]
    factors: Any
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
        ):
            grid = np.full(bucket.batch.wanted.shape, empty)
            if values is not None:
                grid.flat[places] = values[own]
            grids.append(None if values is None else grid[..., : len(problem.noise)])
        blocks.append(Block(bucket.experiments, bucket.batch, *grids))
    factors = np.array([noise.factor for noise in problem.noise.values()])
    return Arrays(program.values.fixed, blocks, factors, np.array(program.effort[:2], float))


@dataclass(frozen=True)
class Traced:
    """Reads only the structure of `problem`; every number comes from `Arrays`.

    `reverse` says in which mode the caller differentiates. A status other than `Status.SOLVED`
    comes with an infinite value, and `Status.STIFF` asks for `stiff=True`.
    """

    problem: Problem
    stiff: bool | None = False
    reverse: bool = False

    @property
    def key(self) -> Any:
        """Equal for problems that can share a compiled function."""
        problem, program = self.problem, self.problem.program
        noise = tuple(
            (name, n.family, n.deviation, n.expression) for name, n in problem.noise.items()
        )
        structure = (problem.model.identity, program.values.skeleton, program.plan, program.solver)
        return (*structure, noise, len(problem.data), self.stiff, self.reverse)

    def outputs(self, x: Array, arrays: Arrays, block: Block) -> tuple[Array, Array]:
        """The program's outputs for one block, with 1 where they are not wanted; and the status."""
        shared, local = self.problem.unknowns.split(x)

        def one(own: tuple[Array, Batch]) -> tuple[Array, Array]:
            return self.problem.program.experiment(
                shared, own[0], arrays.fixed, own[1], arrays.effort,
                stiff=self.stiff, reverse=self.reverse,
            )  # fmt: skip

        table, outcomes = over_experiments(one, (local[block.experiments], block.batch))
        return jnp.where(block.batch.wanted, table, 1.0), lax.stop_gradient(outcomes[:, 0].max())

    def misfit(self, x: Array, arrays: Arrays, settle: bool = False) -> tuple[Array, Array]:
        """The negative log-likelihood, and the status.

        With `settle`, deviations of normal noise are replaced by their best values.
        """
        tables, statuses = zip(*(self.outputs(x, arrays, block) for block in arrays.blocks))
        problem, outputs = self.problem, self.problem.program.plan.outputs
        names = list(dict.fromkeys(n.deviation for n in problem.noise.values() if n.deviation))
        sigma = {name: x[int(i)] for name, i in zip(names, problem.unknowns.deviations)}
        if settle:
            sigma |= self._settled(tables, arrays)
        total = 0.0
        for table, block in zip(tables, arrays.blocks):
            for q, noise in enumerate(problem.noise.values()):
                if noise.expression is not None:
                    spread = table[..., outputs.index(noise.expression, len(problem.noise))]
                    floor = FLOOR * arrays.effort[0] * block.size[..., q]
                    spread = jnp.where(spread < -floor, jnp.nan, jnp.maximum(spread, floor))
                else:
                    spread = sigma[noise.deviation] * arrays.factors[q] if noise.deviation else 1.0
                below = None if block.below is None else block.below[..., q]
                terms = misfit(
                    noise.family, block.observed[..., q], table[..., q], spread, below, jnp
                )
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

    def _settled(self, tables: Any, arrays: Arrays) -> dict[str, Array]:
        sums: dict[str, Any] = {}
        for table, block in zip(lax.stop_gradient(tables), arrays.blocks):
            for q, noise in enumerate(self.problem.noise.values()):
                if noise.deviation and noise.family != "laplace" and block.below is None:
                    error = residual(noise.family, block.observed[..., q], table[..., q], jnp)
                    floor = FLOOR * arrays.effort[0] * block.size[..., q]
                    squares = (error**2 + floor**2) / arrays.factors[q] ** 2
                    own = jnp.array(
                        [(block.weight[..., q] * squares).sum(), block.weight[..., q].sum()]
                    )
                    sums[noise.deviation] = sums.get(noise.deviation, 1e-300) + own
        return {name: jnp.sqrt(total / count) for name, (total, count) in sums.items()}


def _checked(total: Any, statuses: Any) -> tuple[Array, Array]:
    status = jnp.array(statuses).max()
    status = jnp.where((status == Status.SOLVED) & ~jnp.isfinite(total), Status.NOT_FINITE, status)
    return jnp.where(status == Status.SOLVED, total, jnp.inf), status
