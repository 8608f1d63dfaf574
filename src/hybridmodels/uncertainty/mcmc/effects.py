"""Random effects in coordinates z in which their posterior is nearly standard normal.

The effects are L u, with u standard normal beforehand: the non-centred form. Precise data tie u to
the variances, in a funnel. So u is itself written about its mean and covariance in the linearised
model, for whatever the shared unknowns are:

    A = I + L'HL = R R',     u = A^-1 L' b + R'^-1 z,     b = pull - cross (shared - their mode).

H and b scale with the precision of the noise. Without data that is u = z. It is only a change of
variables, so the posterior stays exact.
"""

from collections.abc import Hashable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.linalg import solve_triangular

from hybridmodels.inference.likelihood import AnyArray
from hybridmodels.inference.point import Point
from hybridmodels.inference.population import Population
from hybridmodels.inference.priors import Prior
from hybridmodels.inference.problem import Problem

_UNROLLED = 6  # effects in a block, up to which plain arithmetic beats a call of LAPACK


class EffectArrays(NamedTuple):
    """Each has a first axis over blocks."""

    own: AnyArray
    pull: AnyArray
    cross: AnyArray
    """By the sampler's coordinates of the shared unknowns."""
    by_noise: AnyArray
    """Likewise, the derivatives of the logarithm of the block's precision."""

    @staticmethod
    def at(problem: Problem, point: Point, by_coordinates: np.ndarray) -> "EffectArrays":
        """`by_coordinates` is the derivative of each shared unknown by its coordinate."""
        assert problem.mixed is not None
        term = problem.marginal_term
        linear = term.linearised(point.x, point.prediction, problem.mixed.root(point.x))
        pull = term.pull(point.x, point.prediction)[..., 0]
        blocks, by_noise = linear.blocks, np.zeros((len(pull), len(by_coordinates)))
        block = blocks.of_experiment[problem.observations.experiment]
        counts = np.maximum(np.bincount(block, minlength=len(pull)), 1)
        for place, alpha in zip(linear.noise, linear.loadings.T):
            by_noise[:, place] = -np.bincount(block, alpha, len(pull)) / counts
        by_shared = linear.cross * by_coordinates, by_noise * by_coordinates
        return EffectArrays(linear.own, pull, *by_shared)

    @staticmethod
    def blank(population: Population, shared: int) -> "EffectArrays":
        shape = population.blocks.term.shape
        shapes = (*shape, shape[1]), shape, (*shape, shared), (shape[0], shared)
        return EffectArrays(*map(np.zeros, shapes))


def key(population: Population) -> Hashable:
    """All of it that a compiled function holds as constants."""
    return tuple(x.tobytes() for x in (*population.blocks, population.pairs, population.random))


def with_effects(
    population: Population, arrays: EffectArrays, x: Array, shift: Array, z: Array
) -> tuple[Array, Array]:
    """The unknowns with their local values, and -log p(u) - log |du/dz|.

    `shift` is how far the coordinates of the shared unknowns are from their mode.
    """
    blocks, ties = population.blocks, population.ties
    factor = blocks.tiled(population.root(x, jnp))
    weight = jnp.exp((arrays.by_noise * shift).sum(axis=-1))[:, None, None]
    matrix = jnp.eye(factor.shape[-1]) + weight * _product(factor.mT, _product(arrays.own, factor))
    pull = weight * (arrays.pull - (arrays.cross * shift).sum(axis=-1))[..., None]
    pull = (factor * pull).sum(axis=1)
    solve = _unrolled if factor.shape[-1] <= _UNROLLED else _by_lapack
    u, diagonal = solve(matrix, pull, z.reshape(pull.shape))
    effects = blocks.spread(_product(factor, u[..., None]))[..., 0]
    local = ties.values(x, effects @ np.eye(len(ties.columns))[population.random], jnp)
    return jnp.append(x[: len(shift)], local), (u**2).sum() / 2 + jnp.log(diagonal).sum()


def _product(first: AnyArray, second: AnyArray) -> Array:
    if first.shape[-1] > _UNROLLED:
        return first @ second
    return (first[..., None] * second[:, None]).sum(axis=2)  # XLA fuses this


def _by_lapack(matrix: Array, pull: Array, z: Array) -> tuple[Array, Array]:
    """R'^-1 (R^-1 pull + z), and the diagonal of R."""
    lower = jnp.linalg.cholesky(matrix)
    half = solve_triangular(lower, pull[..., None], lower=True) + z[..., None]
    return solve_triangular(lower, half, trans=1, lower=True)[..., 0], lower.diagonal(0, 1, 2)


def _unrolled(matrix: Array, pull: Array, z: Array) -> tuple[Array, Array]:
    """The same, by eliminating the first effect and recurring on the others."""
    root = jnp.sqrt(matrix[:, 0, :1])
    half, column = pull[:, :1] / root, matrix[:, 1:, 0] / root
    if not column.shape[1]:
        return (half + z) / root, root
    rest = matrix[:, 1:, 1:] - column[..., None] * column[:, None]
    others, diagonal = _unrolled(rest, pull[:, 1:] - column * half, z[:, 1:])
    first = (half + z[:, :1] - (column * others).sum(axis=1, keepdims=True)) / root
    return jnp.hstack([first, others]), jnp.hstack([root, diagonal])


def variance_priors(problem: Problem) -> list[Prior]:
    """Each sd is half-normal, with a scale of 1 or its constant's size; loadings are normal."""
    population = problem.mixed
    if population is None:
        return []
    names, scale, found = [term.name for term in population.terms], problem.space.scale, []
    for name, i in zip(names, population.places.tolist()):
        rate = float(f"{0.5 / scale[i]:.1g}")
        found.append(Prior(f"sd({name})^2", (i,), 0.0, np.inf, None, False, "gamma", (0.5, rate)))
    for (row, column), i in zip(population.pairs.T, population.places[len(names) :].tolist()):
        name, args = f"slope({names[row]}, {names[column]})", (0.0, float(f"{scale[i]:.1g}"))
        found.append(Prior(name, (i,), -np.inf, np.inf, None, False, "normal", args))
    return found


def deviations(population: Population, draws: np.ndarray) -> dict[str, np.ndarray]:
    """The sd of each term and the correlation of each pair, for draws along the leading axes."""
    roots = np.apply_along_axis(population.root, -1, draws[..., : population.places[-1] + 1])
    matrix, names = roots @ roots.mT, [term.name for term in population.terms]
    sd = np.sqrt(matrix.diagonal(0, -2, -1))
    found = {f"sd({name})": sd[..., i] for i, name in enumerate(names)}
    for i, j in population.pairs.T:
        found[f"corr({names[j]}, {names[i]})"] = matrix[..., i, j] / sd[..., i] / sd[..., j]
    return found
