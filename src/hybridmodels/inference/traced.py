"""The objective of a `Problem` as a JAX function, for methods that run in one compiled program.

It sums the same terms as `Problem.evaluate`, but over the padded arrays of the experiments:
picking out the observations would cost a scatter on the way back.
"""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from hybridmodels.runtime.devices import over_experiments
from hybridmodels.simulation.batches import Batch
from hybridmodels.solvers.status import Status, Variant

from .latent import LatentNormal
from .likelihood import FAMILIES, AnyArray
from .objective_priors import PriorTerm
from .observations import data_terms
from .problem import Problem
from .sigmas import floored, has_closed_form, likeliest_sd

Loss = Callable[[Array, Array], Array]
"""A user's own function of one predicted and one observed value."""


class PaddedBucket(NamedTuple):
    """A bucket with its observations, as `(experiments, samples, quantities)`. Padding weighs 0."""

    experiments: AnyArray
    batch: Batch
    observed: AnyArray
    weight: AnyArray
    size: AnyArray
    side: AnyArray
    exact: AnyArray
    by_latent: AnyArray = None
    """For a `linearised.LinearisedObjective`: `(experiments, samples, outputs, latent)`."""


class Arrays(NamedTuple):
    """All numbers of a problem. Pass them as arguments, and other data compile nothing."""

    fixed: list[AnyArray]
    buckets: list[PaddedBucket]
    sd_limits: tuple[AnyArray, AnyArray, AnyArray]
    """The least and the greatest value of each noise sd, and whether it is free."""
    latent: LatentNormal
    tolerances: AnyArray
    """As in `Tolerances.numbers`."""
    expansion_point: AnyArray = None
    """For a `linearised.LinearisedObjective`."""
    priors: PriorTerm | None = None


def arrays_of(problem: Problem) -> Arrays:
    assert problem.observations.relative_sigma is None, "only discovery sets it, and never traces"
    observations, program, buckets, first = problem.observations, problem.program, [], 0
    for bucket, places in zip(program.buckets, observations.mean_at):
        own = slice(first, first + len(places))
        first += len(places)
        grids = []
        for values, padding in (
            (observations.observed, 1.0),
            (observations.weight, 0.0),
            (observations.size, 1.0),
            (observations.side, 0.0),
            (observations.exact, False),
        ):
            grid = np.full(bucket.batch.wanted.shape, padding)
            if values is not None:
                grid.flat[places] = values[own]
            grids.append(None if values is None else grid[..., : len(problem.noise)])
        buckets.append(PaddedBucket(bucket.experiments, bucket.batch, *grids))
    sd_limits = (*problem.sigmas.limits(problem.solver.rtol), problem.sigmas.free)
    tolerances = np.array(problem.tolerances.numbers, float)
    fixed, latent = program.values.fixed, problem.latent
    return Arrays(fixed, buckets, sd_limits, latent, tolerances, priors=problem.prior_term)


@dataclass(frozen=True)
class TracedObjective:
    """Reads only the structure of `problem`; every number comes from `Arrays`.

    `reverse` says in which mode the caller differentiates. With `profiled`, each free noise sd
    takes its best value where that has a closed form. A `loss` takes the likelihood's place.
    """

    problem: Problem
    variant: Variant | None = Variant.FAST
    reverse: bool = False
    profiled: bool = False
    loss: Loss | None = None

    @property
    def key(self) -> Hashable:
        """Equal for objectives that can share a compiled function, if they have one `loss`."""
        problem, program = self.problem, self.problem.program
        structure = (
            problem.model.identity,
            program.values.skeleton,
            program.layout,
            program.solver,
        )
        modes = self.variant, self.reverse, self.profiled
        ties = problem.unknowns.ties
        tied = ties and (ties.typical_at.tobytes(), ties.known_effects.tobytes(), ties.scales)
        return (*structure, tuple(problem.noise.items()), len(problem.data), tied, *modes)

    def __call__(self, x: Array, arrays: Arrays, share: float = 1.0) -> tuple[Array, Array]:
        """The objective and the solver's status, where `arrays` have this `share` of the data.

        A status other than `Status.SOLVED` comes with an infinite value, and `Variant.after` says
        what to try then.
        """
        tables, statuses = zip(*(self.outputs(x, arrays, bucket) for bucket in arrays.buckets))
        if self.loss is None:
            value = self._data_term(x, tables, arrays) / share
        else:
            value = self._summed_loss(self.loss, tables, arrays) / share
        if self.problem.has_latent:
            value += arrays.latent.value(x)
        if arrays.priors is not None and self.loss is None:
            value += arrays.priors.value(x, jnp)
        status = jnp.array(statuses).max()
        broken = (status == Status.SOLVED) & ~jnp.isfinite(value)
        status = jnp.where(broken, Status.NOT_FINITE, status)
        return jnp.where(status == Status.SOLVED, value, jnp.inf), status

    def outputs(self, x: Array, arrays: Arrays, bucket: PaddedBucket) -> tuple[Array, Array]:
        """The program's outputs for one bucket, with 1 for padding; and the worst status."""
        shared, local = self._arguments(x)
        table, outcomes = over_experiments(
            lambda own: self._experiment(shared, own[0], own[1], arrays),
            (local[bucket.experiments], bucket.batch),
        )
        return jnp.where(bucket.batch.wanted, table, 1.0), lax.stop_gradient(outcomes[:, 0].max())

    def _arguments(self, x: Array) -> tuple[Array, Array]:
        """The shared and local values. Beside random effects, `x` must have the tied ones."""
        ties = self.problem.unknowns.ties
        if ties and not self.problem.mixed:
            x = jnp.asarray(x).at[ties.local_at].set(ties.values(x, ties.known_effects, jnp))
        return self.problem.unknowns.split(x)

    def _experiment(
        self, shared: Array, local: Array, batch: Batch, arrays: Arrays
    ) -> tuple[Array, Array]:
        return self.problem.program.compiler.experiment(
            shared,
            local,
            arrays.fixed,
            batch,
            arrays.tolerances,
            variant=self.variant,
            reverse=self.reverse,
        )

    def _data_term(self, x: Array, tables: Sequence[Array], arrays: Arrays) -> AnyArray:
        problem, outputs = self.problem, self.problem.program.layout.outputs
        noise_sds, total = self._noise_sds(x, tables, arrays), 0.0
        for table, bucket in zip(tables, arrays.buckets):
            for q, noise in enumerate(problem.noise.values()):
                if noise.expression is None:
                    sigma = noise_sds[noise.noise_sd] if noise.noise_sd else 1.0
                else:
                    given = table[..., outputs.index(noise.expression, len(problem.noise))]
                    sigma = floored(given, bucket.size[..., q], arrays.tolerances[0], jnp)
                side = None if bucket.side is None else bucket.side[..., q]
                exact = None if bucket.exact is None else bucket.exact[..., q]
                family, observed = FAMILIES[noise.family], bucket.observed[..., q]
                terms = data_terms(family, observed, table[..., q], sigma, side, exact, jnp)
                total += jnp.sum(bucket.weight[..., q] * terms)
        return total

    def _noise_sds(self, x: Array, tables: Sequence[Array], arrays: Arrays) -> dict[str, Array]:
        """By name. Without a closed form, even a `profiled` one is left to the optimiser."""
        problem = self.problem
        names = list(problem.unknowns.noise_sd_names)
        held = [x[int(i)] for i in problem.unknowns.noise_sds]
        if not (self.profiled and names):
            return dict(zip(names, held))
        (lower, upper, free), sd = arrays.sd_limits, jnp.array(held)
        if has_closed_form(problem.observations):
            squares, counts = self._sums_of_squares(names, lax.stop_gradient(tables), arrays)
            best = jnp.where(counts > 0, likeliest_sd(squares, counts, lower, upper, jnp), sd)
        else:  # not `clip`, which would halve the gradient on a bound
            best = jnp.where(sd < lower, lower, jnp.where(sd > upper, upper, sd))
        return dict(zip(names, jnp.where(free, best, sd)))

    def _sums_of_squares(self, names: list[str], tables: Sequence[Array], arrays: Arrays) -> Array:
        """Two rows: for each noise sd the sum of its squared residuals, and their number."""
        sums = dict.fromkeys(names, jnp.zeros(2))
        for table, bucket in zip(tables, arrays.buckets):
            counted = bucket.weight if bucket.exact is None else bucket.weight * ~bucket.exact
            for q, noise in enumerate(self.problem.noise.values()):
                if noise.noise_sd:
                    family = FAMILIES[noise.family]
                    residuals = family.residual(bucket.observed[..., q], table[..., q], jnp)
                    squares = (bucket.weight[..., q] * residuals**2).sum()
                    sums[noise.noise_sd] += jnp.array([squares, counted[..., q].sum()])
        return jnp.array(list(sums.values())).T

    def _summed_loss(self, loss: Loss, tables: Sequence[Array], arrays: Arrays) -> AnyArray:
        of_each, total = jax.vmap(lambda mean, observed: jnp.sum(loss(mean, observed))), 0.0
        for table, bucket in zip(tables, arrays.buckets):
            means, weight = table[..., : len(self.problem.noise)].ravel(), bucket.weight.ravel()
            terms = of_each(means, bucket.observed.ravel())
            total += jnp.sum(jnp.where(weight > 0, weight * terms, 0.0))
        return total
