"""The log-posterior as a JAX function of coordinates in which it is nearly standard normal."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from hybridmodels.inference.likelihood import derivatives
from hybridmodels.inference.priors import Prior, arguments, traced_log_prior
from hybridmodels.inference.problem import Failure, Point, Problem
from hybridmodels.inference.traced import Arrays, Block, Traced, arrays_of
from hybridmodels.runtime.devices import over_experiments
from hybridmodels.solvers import sensitivities
from hybridmodels.solvers.status import Variant
from hybridmodels.uncertainty.covariance_factor import CovarianceFactor

from .modes import Box, Mode

_TOLERANCES = (1e-3, 1e-4, 1e-5, 1e-6, 1e-7)


class Frame(NamedTuple):
    """Every number that the density reads."""

    centre: Any
    root: CovarianceFactor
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
        network = self.problem.unknowns.network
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
        moving = ~unknowns.network[: len(shared)]
        moving[unknowns.noise_sds[unknowns.noise_sds < len(shared)]] = False
        # Products in place of indices: a scatter would keep XLA from fusing the sampler's loops.
        pick, still = np.eye(len(shared))[moving], lax.stop_gradient(shared) * ~moving
        local = local[experiments] if local.size else jnp.zeros((len(experiments), 0))
        read = jnp.hstack([jnp.tile((pick * shared).sum(axis=1), (len(local), 1)), local])

        def solve(values: Array, own: Any) -> tuple[Array, Array]:
            return self.problem.program.experiment(
                still + (pick.T * values[: len(pick)]).sum(axis=1), values[len(pick) :],
                arrays.fixed, own, arrays.tolerances, variant=self.variant, reverse=False,
            )  # fmt: skip

        table, jacobian, outcomes = over_experiments(
            lambda pair: sensitivities.jacobian(lambda x: solve(x, pair[1]), pair[0]),
            (lax.stop_gradient(read), batch),
        )
        nothing = (read - lax.stop_gradient(read))[:, None, None]  # but for its derivative
        table += (jnp.where(batch.wanted[..., None], jacobian, 0.0) * nothing).sum(axis=-1)
        return jnp.where(batch.wanted, table, 1.0), outcomes[:, 0].max()


def _relative(problem: Problem) -> np.ndarray:
    """Which outputs must stay positive: spreads, and the means of counts and log-normal values."""
    found = np.ones(len(problem.program.layout.outputs), bool)
    found[: len(problem.noise)] = [
        n.family not in ("normal", "laplace") for n in problem.noise.values()
    ]
    return found


@dataclass(frozen=True, eq=False)
class Density:
    problem: Problem
    priors: Sequence[Prior]
    box: Box
    variant: Variant = Variant.FAST
    reverse: bool = False

    @property
    def traced(self) -> Traced:
        problem, solver = self.problem, self.problem.program.solver
        if (
            solver.method == "auto" and Variant.STIFF not in self.variant
        ):  # a stiff proposal is slow, not impossible
            program = replace(problem.program, solver=replace(solver, method="explicit"))
            problem = replace(problem, program=program)
        return _Sensed(problem, self.variant, self.reverse)

    @property
    def key(self) -> Any:
        """Equal for densities that can share a compiled function."""
        priors = tuple(
            p._replace(args=None) if p.linked else (p.family, p.places) for p in self.priors
        )
        return self.traced.key, priors, self.box.kinds.tobytes()

    def blank_frame(self) -> Frame:
        """Has the shapes of any other, unless there are networks."""
        problem, x = self.problem, self.problem.unknowns.start
        size, (experiments, count) = (
            problem.unknowns.shared_size,
            problem.unknowns.split(x)[1].shape,
        )
        root = CovarianceFactor(
            np.eye(size), np.zeros((experiments, count, size)),
            np.zeros((experiments, count, count)), np.zeros((experiments, size + count), bool),
        )  # fmt: skip
        arrays = arrays_of(problem)
        blocks = [block._replace(batch=_Linear(block.batch, None, x)) for block in arrays.blocks]
        return Frame(
            x, root, self.box.edge, self.box.width, arguments(self.priors, len(x)), problem.anchor,
            np.array(problem.penalty, float), arrays._replace(blocks=blocks),
        )  # fmt: skip

    def frame(self, mode: Mode) -> Frame:
        problem, point, blank = self.problem, mode.point, self.blank_frame()
        steps = min(problem.program.solver.max_steps, 20_000 + 20 * point.prediction.steps)
        blocks = [
            block._replace(batch=_Linear(block.batch.batch, by_weights, point.x))  # pyright: ignore[reportAttributeAccessIssue]
            for block, by_weights in zip(blank.arrays.blocks, _by_weights(problem, point))
        ]
        arrays = blank.arrays._replace(
            blocks=blocks, tolerances=np.array([_tolerance(problem, point), steps])
        )
        return blank._replace(centre=mode.x, root=mode.root(problem), arrays=arrays)

    def __call__(self, z: Any, frame: Frame) -> tuple[Array, Array]:
        """The log-density, which is minus infinity where the solve fails; and the unknowns."""
        box = Box(frame.edge, frame.width, self.box.kinds)
        x, log_slope = box.place(frame.centre + frame.root.times(z, jnp), jnp)
        total = log_slope.sum() + traced_log_prior(self.problem, self.priors, frame.prior_args, x)
        if (network := self.problem.unknowns.network).any():
            total -= 0.5 * frame.penalty * jnp.sum(network * (x - frame.anchor) ** 2)
        total -= self.traced.negative_log_likelihood(x, frame.arrays)[0]
        return jnp.where(jnp.isfinite(total), total, -jnp.inf), x


def _tolerance(problem: Problem, point: Point) -> float:
    """The loosest that moves all predictions together by under 0.03 standard deviations."""
    fine, cells, weight = point.prediction, problem.cells, np.empty(len(point.mean))
    for family, own in cells.families:
        mean = point.mean[own]
        weight[own] = derivatives(family, mean, mean, point.sigma[own], None, True).mean_weight
    for rtol in (rtol for rtol in _TOLERANCES if rtol > fine.tolerances.rtol):
        # A spread is never taken to be under ten times the tolerance.
        if fine.sigma is None or (40 * rtol * cells.size <= point.sigma).all():
            rough = problem.predict(point.x, fine.tolerances._replace(rtol=rtol))
            if (
                not isinstance(rough, Failure)
                and weight @ (rough.mean[:, 0] - point.mean) ** 2 < 1e-3
            ):
                return rtol
    return fine.tolerances.rtol


def _by_weights(problem: Problem, point: Point) -> list[Any]:
    weights = np.flatnonzero(problem.unknowns.network)
    if not len(weights):
        return [None] * len(problem.program.buckets)
    solved = problem.program(*problem.unknowns.split(point.x), point.prediction.tolerances, True)
    found = []
    for bucket, table in zip(problem.program.buckets, solved.outputs):
        unit = np.where(_relative(problem), table[..., 0], 1)[..., None]
        with np.errstate(all="ignore"):
            change = table[..., 1 + weights] / unit
        found.append(np.where(bucket.batch.wanted[..., None] & np.isfinite(change), change, 0.0))
    return found
