"""The traced objective as the sampler needs it: fast to differentiate, and linear in the weights.

Sensitivities are carried forward through each solve, and the rest is left to reverse mode. That is
several times faster than going backwards through the solver, and linear in the number of
experiments. Latent variables enter by their first-order effect around a mode.
"""

from dataclasses import dataclass, replace

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from hybridmodels.runtime.devices import over_experiments
from hybridmodels.simulation.batches import Batch
from hybridmodels.solvers import sensitivities
from hybridmodels.solvers.status import Variant

from .likelihood import FAMILIES
from .point import Point
from .problem import Problem
from .traced import Arrays, PaddedBucket, TracedObjective, arrays_of


@dataclass(frozen=True)
class LinearisedObjective(TracedObjective):
    @staticmethod
    def of(problem: Problem, variant: Variant, reverse: bool) -> "LinearisedObjective":
        """It never asks for the stiff method: a stiff proposal is slow, but not impossible."""
        if problem.solver.method == "auto" and Variant.STIFF not in variant:
            explicit = replace(problem.solver, method="explicit")
            problem = replace(problem, program=replace(problem.program, solver=explicit))
        return LinearisedObjective(problem, variant, reverse)

    def outputs(self, x: Array, arrays: Arrays, bucket: PaddedBucket) -> tuple[Array, Array]:
        latent = self.problem.latent.members
        held = jnp.where(latent, arrays.expansion_point, x) if latent.any() else x
        solve = super().outputs if self.reverse else self._in_forward_mode
        table, status = solve(held, arrays, bucket)
        if not latent.any():
            return table, status
        change = bucket.by_latent @ (x - arrays.expansion_point)[np.flatnonzero(latent)]
        positive = _positive_outputs(self.problem)
        return jnp.where(positive, table * jnp.exp(change * positive), table + change), status

    def _in_forward_mode(
        self, x: Array, arrays: Arrays, bucket: PaddedBucket
    ) -> tuple[Array, Array]:
        """`outputs`, as values without derivatives plus their Jacobian times a change of 0."""
        unknowns, wanted = self.problem.unknowns, bucket.batch.wanted
        shared, local = self._arguments(x)
        varied = ~self.problem.latent.members[: len(shared)]
        varied[unknowns.noise_sds[unknowns.noise_sds < len(shared)]] = False
        # Products in place of indices: a scatter would keep XLA from fusing the sampler's loops.
        pick, held = np.eye(len(shared))[varied], lax.stop_gradient(shared) * ~varied
        local = local[bucket.experiments] if local.size else jnp.zeros((len(wanted), 0))
        rows = jnp.hstack([jnp.tile((pick * shared).sum(axis=1), (len(local), 1)), local])

        def with_jacobian(experiment: tuple[Array, Batch]) -> tuple[Array, Array, Array]:
            def solve(row: Array) -> tuple[Array, Array]:
                own_shared = held + (pick.T * row[: len(pick)]).sum(axis=1)
                return self._experiment(own_shared, row[len(pick) :], experiment[1], arrays)

            return sensitivities.jacobian(solve, experiment[0])

        experiments = lax.stop_gradient(rows), bucket.batch
        table, jacobian, outcomes = over_experiments(with_jacobian, experiments)
        change = (rows - lax.stop_gradient(rows))[:, None, None]
        table += (jnp.where(wanted[..., None], jacobian, 0.0) * change).sum(axis=-1)
        return jnp.where(wanted, table, 1.0), outcomes[:, 0].max()


def arrays_around(problem: Problem, point: Point) -> Arrays:
    """The arrays of a `LinearisedObjective` that is expanded around this point."""
    arrays, latent = arrays_of(problem), np.flatnonzero(problem.latent.members)
    if not len(latent):
        return arrays
    result = problem.program(*problem.unknowns.split(point.x), point.prediction.tolerances, True)
    buckets = []
    for bucket, table in zip(arrays.buckets, result.outputs):
        unit = np.where(_positive_outputs(problem), table[..., 0], 1)[..., None]
        with np.errstate(all="ignore"):
            by_latent = table[..., 1 + latent] / unit
        known = bucket.batch.wanted[..., None] & np.isfinite(by_latent)
        buckets.append(bucket._replace(by_latent=np.where(known, by_latent, 0.0)))
    return arrays._replace(buckets=buckets, expansion_point=point.x)


def _positive_outputs(problem: Problem) -> np.ndarray:
    """Which outputs must stay positive, and so are linearised in their logarithm."""
    found = np.ones(len(problem.program.layout.outputs), bool)  # sigmas come after the means
    found[: len(problem.noise)] = [FAMILIES[n.family].positive_mean for n in problem.noise.values()]
    return found
