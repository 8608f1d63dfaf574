"""The log-posterior as a JAX function of coordinates in which it is nearly standard normal."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from hybridmodels.fitting.problem import Failure, Point, Problem
from hybridmodels.fitting.traced import Arrays, Block, Traced, arrays_of

from .covariance import Root
from .modes import Box, Mode
from .priors import Prior, traced_log_prior

_TOLERANCES = (1e-3, 1e-4, 1e-5, 1e-6, 1e-7)


class Frame(NamedTuple):
    """Every number that the density reads."""

    centre: Any
    root: Root
    edge: Any
    width: Any
    prior_args: Any
    anchor: Any
    penalty: Any
    arrays: Arrays


class _Linear(NamedTuple):
    """Stands for a block's batch. Networks enter by their first-order effect around the mode."""

    batch: Any
    by_weights: Any  # (experiments, samples, outputs, weights); None without networks
    mode: Any


@dataclass(frozen=True)
class _Sensed(Traced):
    """Carries derivatives forward through each solve, and leaves the rest to reverse mode.

    That is several times faster than going backwards through the solver, and stays linear in the
    number of experiments.
    """

    def outputs(self, x: Array, arrays: Arrays, block: Block) -> tuple[Array, Array]:
        linear: Any = block.batch
        unknowns, network = self.problem.unknowns, self.problem.unknowns.network
        held = jnp.where(network, linear.mode, x) if network.any() else x
        if self.reverse:
            table, status = super().outputs(held, arrays, block._replace(batch=linear.batch))
        else:
            table, status = self._forward(held, arrays, block.experiments, linear.batch)
        if linear.by_weights is None:
            return table, status
        change = linear.by_weights @ (x - linear.mode)[np.flatnonzero(network)]
        relative = _relative(self.problem)
        return jnp.where(relative, table * jnp.exp(change * relative), table + change), status

    def _forward(
        self, x: Array, arrays: Arrays, experiments: Any, batch: Any
    ) -> tuple[Array, Array]:
        unknowns = self.problem.unknowns
        shared, local = unknowns.split(x)
        moving = np.setdiff1d(np.flatnonzero(~unknowns.network[: len(shared)]), unknowns.deviations)
        local, still = local[experiments], lax.stop_gradient(shared)
        read = jnp.hstack([jnp.tile(shared[moving], (len(local), 1)), local])

        def solve(values: Array, own: Any) -> tuple[Array, tuple[Array, Array]]:
            found = self.problem.program.experiment(
                still.at[moving].set(values[: len(moving)]), values[len(moving) :],
                arrays.fixed, own, arrays.effort, stiff=self.stiff, reverse=False,
            )  # fmt: skip
            return found[0], found

        jacobian, (table, outcomes) = lax.map(
            lambda pair: jax.jacfwd(solve, has_aux=True)(*pair), (lax.stop_gradient(read), batch)
        )
        nothing = (read - lax.stop_gradient(read))[:, None, None]  # but for its derivative
        table += (jnp.where(batch.wanted[..., None], jacobian, 0.0) * nothing).sum(axis=-1)
        return jnp.where(batch.wanted, table, 1.0), outcomes[:, 0].max()


def _relative(problem: Problem) -> np.ndarray:
    """Which outputs must stay positive: spreads, and the means of counts and log-normal values."""
    found = np.ones(len(problem.program.plan.outputs), bool)
    found[: len(problem.noise)] = [
        n.family not in ("normal", "laplace") for n in problem.noise.values()
    ]
    return found


@dataclass(frozen=True, eq=False)
class Density:
    problem: Problem
    priors: Sequence[Prior]
    box: Box
    mode: Mode
    stiff: bool
    reverse: bool = False

    @property
    def traced(self) -> Traced:
        problem, solver = self.problem, self.problem.program.solver
        if solver.method == "auto" and not self.stiff:  # a stiff proposal is slow, not impossible
            program = replace(problem.program, solver=replace(solver, method="explicit"))
            problem = replace(problem, program=program)
        return _Sensed(problem, self.stiff, self.reverse)

    @property
    def key(self) -> Any:
        """Equal for densities that can share a compiled function."""
        priors = tuple(
            p._replace(args=None) if p.linked else (p.family, p.places) for p in self.priors
        )
        return self.traced.key, priors, self.box.kinds.tobytes()

    def frame(self) -> Frame:
        problem, point = self.problem, self.mode.point
        steps = min(problem.program.solver.max_steps, 20_000 + 20 * point.prediction.steps)
        arrays = arrays_of(problem)
        blocks = [
            block._replace(batch=_Linear(block.batch, by_weights, point.x))
            for block, by_weights in zip(arrays.blocks, _by_weights(problem, point))
        ]
        arrays = arrays._replace(blocks=blocks, effort=np.array([self._tolerance(), steps]))
        return Frame(
            self.mode.x, self.mode.root(problem), self.box.edge, self.box.width,
            np.array([prior.args for prior in self.priors], float).reshape(-1, 2),
            problem.anchor, np.array(problem.penalty), arrays,
        )  # fmt: skip

    def __call__(self, z: Array, frame: Frame) -> tuple[Array, Array]:
        """The log-density, which is minus infinity where the solve fails; and the unknowns."""
        box = Box(frame.edge, frame.width, self.box.kinds)
        x, log_slope = box.place(frame.centre + frame.root.times(z, jnp), jnp)
        total = log_slope.sum() + traced_log_prior(self.problem, self.priors, frame.prior_args, x)
        if (network := self.problem.unknowns.network).any():
            total -= 0.5 * frame.penalty * jnp.sum(network * (x - frame.anchor) ** 2)
        total -= self.traced.misfit(x, frame.arrays)[0]
        return jnp.where(jnp.isfinite(total), total, -jnp.inf), x

    def _tolerance(self) -> float:
        """The loosest that moves all predictions together by under 0.03 standard deviations."""
        problem, point = self.problem, self.mode.point
        fine, spread = point.prediction, point.spread
        logs = np.zeros(len(spread), bool)
        for family, own in problem.cells.families:
            logs[own] = family == "lognormal"
            if family in ("poisson", "negbinomial"):
                spread = spread.copy()
                spread[own] = np.sqrt(np.abs(point.mean[own]) + 1e-6)
        spread = np.where(logs, spread * point.mean, spread)
        for rtol in (rtol for rtol in _TOLERANCES if rtol > fine.effort.rtol):
            rough = problem.predict(point.x, fine.effort._replace(rtol=rtol))
            # A spread is never taken to be under ten times the tolerance, and must keep clear of it.
            clear = fine.spread is None or (40 * rtol * problem.cells.size <= point.spread).all()
            if clear and not isinstance(rough, Failure):
                if np.linalg.norm((rough.mean[:, 0] - point.mean) / spread) < 0.03:
                    return rtol
        return fine.effort.rtol


def _by_weights(problem: Problem, point: Point) -> list[Any]:
    weights = np.flatnonzero(problem.unknowns.network)
    if not len(weights):
        return [None] * len(problem.program.buckets)
    solved = problem.program(*problem.unknowns.split(point.x), point.prediction.effort, True)
    found = []
    for bucket, table in zip(problem.program.buckets, solved.outputs):
        with np.errstate(all="ignore"):
            slopes = (
                table[..., 1 + weights] / np.where(_relative(problem), table[..., 0], 1)[..., None]
            )
        found.append(np.where(bucket.batch.wanted[..., None] & np.isfinite(slopes), slopes, 0.0))
    return found
