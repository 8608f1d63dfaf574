"""The two default integration methods, each as one step of a flat state vector.

Neither needs Diffrax, which takes longer to import than a small model takes to trace. Its solvers
become a `Method` in `diffrax_methods`.
"""

from abc import ABC, abstractmethod
from functools import reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from .schedule import Rate

_SMALL = 16  # states; for more, a library's product is worth its call
_LAPACK = 36  # states, from which LAPACK inverts a matrix faster


class Step(NamedTuple):
    y1: Array
    error: Array
    """An estimate of that of `y1`, by which the loop in `adaptive` chooses the steps."""
    dense: Any
    """The arrays from which `Method.between` interpolates."""
    state: Any = None
    """What the method hands to the step after this one."""
    probe: tuple[Array, Array] | None = None
    """For `controller.is_limited_by_stability`."""
    damping: Array | None = None
    """Of an implicit method, the diagonal of (I - gamma h J)^-1."""
    succeeded: Array | None = None
    """Of a method that can fail."""


class Method(ABC):
    """A one-step method with an error estimate and dense output."""

    @abstractmethod
    def order(self, rate: Rate) -> int: ...

    def init(self, rate: Rate, h: Array, y0: Array) -> Any:
        """The `state` for a first step of length `h`."""
        return None

    @abstractmethod
    def step(self, rate: Rate, h: Array, y0: Array, state: Any, stale: Array | bool) -> Step:
        """`state` is that of the last accepted step. It is `stale` after a dose or a switch."""

    @abstractmethod
    def between(self, dense: Any, h: Array, share: float) -> Array:
        """The states after this share of a step."""


def polynomial(y0: Array, y1: Array, k: list[Array], s: Array | float) -> Array:
    """y(s) = (1 - s) y0 + s y1 + s (1 - s) (k[0] + s k[1] + ...), for s from 0 to 1."""
    horner = reduce(lambda total, k: k + s * total, reversed(k))
    return (1 - s) * y0 + s * y1 + s * (1 - s) * horner


class _FifthOrder(Method):
    """Its `Step.dense` has the first three arguments of `polynomial`."""

    def order(self, rate: Rate) -> int:
        return 5

    def between(self, dense: tuple[Array, Array, list[Array]], h: Array, share: float) -> Array:
        return polynomial(*dense, share)


def _combine(weights: list[float], stages: list[Array]) -> Array:
    """`sum(weight * stage)`."""
    return reduce(lax.add, (lax.mul(np.float64(w), k) for w, k in zip(weights, stages)))


# Tsit5: C. Tsitouras, Computers & Mathematics with Applications 62, 770 (2011).
_TSIT5_A = [
    [0.161],
    [-0.008480655492356989, 0.335480655492357],
    [2.8971530571054935, -6.359448489975075, 4.3622954328695815],
    [5.325864828439257, -11.748883564062828, 7.4955393428898365, -0.09249506636175525],
    [5.86145544294642, -12.92096931784711, 8.159367898576159, -0.071584973281401,
     -0.028269050394068383],
    [0.09646076681806523, 0.01, 0.4798896504144996, 1.379008574103742, -3.290069515436081,
     2.324710524099774],
]  # fmt: skip
_TSIT5_NODES = [0.161, 0.327, 0.9, 0.9800255409045097, 1.0, 1.0]
_TSIT5_ERROR = [0.0017800110522257773, 0.0008164344596567463, -0.007880878010261994,
                0.1447110071732629, -0.5823571654525552, 0.45808210592918686,
                -0.015151515151515152]  # fmt: skip


class Tsit5(_FifthOrder):
    """An explicit Runge-Kutta pair. Its state is the last stage, which is the next step's first."""

    def init(self, rate: Rate, h: Array, y0: Array) -> Array:
        return rate(0.0, y0)

    def step(self, rate: Rate, h: Array, y0: Array, state: Array, stale: Array | bool) -> Step:
        if isinstance(stale, bool):
            first = rate(0.0, y0) if stale else state
        else:
            first = lax.cond(stale, lambda: rate(0.0, y0), lambda: state)
        stages, before, y1 = self._stages(rate, h, y0, first)
        error = h * _combine(_TSIT5_ERROR, stages)
        # Only the guards and the test for stiffness read what follows.
        span, start, before, end, k = lax.stop_gradient((h, y0, before, y1, stages))
        hermite = [span * k[0] - (end - start), 2 * (end - start) - span * (k[0] + k[-1])]
        # The last two stages share a time, so their difference probes the fastest mode.
        probe = (end - before, span * (k[-1] - k[-2]))
        return Step(y1, error, (start, end, hermite), stages[-1], probe)

    def _stages(
        self, rate: Rate, h: Array, y0: Array, first: Array
    ) -> tuple[list[Array], Array, Array]:
        """The slope at each stage, and the states of the last two."""
        points, stages = [y0], [first]
        for row, node in zip(_TSIT5_A, _TSIT5_NODES):
            points.append(y0 + h * _combine(row, stages))
            stages.append(rate(node * h, points[-1]))
        return stages, points[-2], points[-1]


class LoopedTsit5(Tsit5):
    """With its stages in a loop, so that a large field is compiled once and not six times."""

    def _stages(
        self, rate: Rate, h: Array, y0: Array, first: Array
    ) -> tuple[list[Array], Array, Array]:
        """Each slope is added at once to the states of all later stages."""
        weights = np.array([np.pad(row, (0, 7 - len(row))) for row in _TSIT5_A]).T[..., None]

        def stage(points: Array, own: tuple[Any, ...]) -> tuple[Array, Array]:
            i, node, shares = own
            slope = rate(node * h, points[i])
            return points + jnp.where(shares == 0, 0.0, h * shares * slope), slope

        each = np.arange(6), np.array(_TSIT5_NODES), weights[1:]
        points, slopes = lax.scan(stage, y0 + h * weights[0] * first, each)
        return [first, *slopes], points[-2], points[-1]


def _square(rows: list[list[float]]) -> np.ndarray:
    return np.array([row + [0.0] * (8 - len(row)) for row in rows])


# Rodas5P: G. Steinebach, BIT Numerical Mathematics 63, 27 (2023).
_GAMMA = 0.21193756319429014
_LAST = [-7.502846399306121, 2.561846144803919, -11.627539656261098, -0.18268767659942256,
         0.030198172008377946]  # fmt: skip
_A = _square([
    [], [3.0], [2.849394379747939, 0.45842242204463923],
    [-6.954028509809101, 2.489845061869568, -10.358996098473584],
    [2.8029986275628964, 0.5072464736228206, -0.3988312541770524, -0.04721187230404641],
    _LAST, [*_LAST, 1.0], [*_LAST, 1.0, 1.0],
])  # fmt: skip
_C = _square([
    [], [-14.155112264123755], [-17.97296035885952, -2.859693295451294],
    [147.12150275711716, -1.41221402718213, 71.68940251302358],
    [165.43517024871676, -0.4592823456491126, 42.90938336958603, -5.961986721573306],
    [24.854864614690072, -3.0009227002832186, 47.4931110020768, 5.5814197821558125,
     -0.6610691825249471],
    [30.91273214028599, -3.1208243349937974, 77.79954646070892, 34.28646028294783,
     -19.097331116725623, -28.087943162872662],
    [37.80277123390563, -3.2571969029072276, 112.26918849496327, 66.9347231244047,
     -40.06618937091002, -54.66780262877968, -9.48861652309627],
])  # fmt: skip
_NODES = np.array([0, 0.6358126895828704, 0.4095798393397535, 0.9769306725060716,
                   0.4288403609558664, 1, 1, 1])  # fmt: skip
_D = np.array([_GAMMA, -0.42387512638858027, -0.3384627126235924, 1.8046452872882734,
                   2.325825639765069, 0, 0, 0])  # fmt: skip
_DENSE = np.array([
    [25.948786856663858, -2.5579724845846235, 10.433815404888879, -2.3679251022685204,
     0.524948541321073, 1.1241088310450404, 0.4272876194431874, -0.17202221070155493],
    [-9.91568850695171, -0.9689944594115154, 3.0438037242978453, -24.495224566215796,
     20.176138334709044, 15.98066361424651, -6.789040303419874, -6.710236069923372],
    [11.419903575922262, 2.8879645146136994, 72.92137995996029, 80.12511834622643,
     -52.072871366152654, -59.78993625266729, -0.15582684282751913, 4.883087185713722],
])  # fmt: skip


class _Tableau(NamedTuple):
    gamma: float
    a: np.ndarray
    c: np.ndarray
    nodes: np.ndarray
    d: np.ndarray


RODAS = _Tableau(_GAMMA, _A, _C, _NODES, _D)


def inverse(matrix: Array) -> Array:
    """The inverse of a matrix, by Gauss-Jordan elimination with partial pivoting.

    LAPACK stops XLA from turning the whole solve into one kernel, and pays only for many states.
    """
    n = len(matrix)
    if n >= _LAPACK:
        return jnp.linalg.inv(matrix)
    index = np.arange(n)

    def eliminate(j: Array, both: Array) -> Array:
        size = jnp.where(index >= j, jnp.abs(both[:, j]), -1.0)
        pivot = jnp.min(jnp.where(size == jnp.max(size), index, n - 1))
        row = both[pivot] / both[pivot, j]
        both = jnp.where((index == pivot)[:, None], both[j], both)
        return jnp.where((index == j)[:, None], row, both - both[:, j, None] * row)

    return lax.fori_loop(0, n, eliminate, jnp.concatenate([matrix, np.eye(n)], axis=1))[:, n:]


def _matmul(weights: Any, rows: Array) -> Array:
    """`weights @ rows`. With derivatives that is a product of matrices, which leaves the kernel."""
    if rows.shape[-1] > _SMALL:
        return weights @ rows
    return (weights * rows).sum(axis=1) if rows.ndim == 1 else (weights[:, None] * rows).sum(axis=0)


def with_row(rows: Array, i: Array, row: Array) -> Array:
    return lax.dynamic_update_index_in_dim(rows, row, i, 0, allow_negative_indices=False)


class Rodas5P(_FifthOrder):
    """A Rosenbrock method: L-stable, stiffly accurate and of order 5, for stiff systems.

    Between steps it is of order 4.
    With J = df/dy and f_t = df/dt at the start of the step, stage i solves the linear system

        (I - gamma h J) k_i = gamma (h f(t + node_i h, y + sum_j A_ij k_j) + D_i h^2 f_t
                                     + sum_j C_ij k_j),

    and the last stage is the estimate of the error.
    """

    def step(self, rate: Rate, h: Array, y0: Array, state: None, stale: Array | bool) -> Step:
        zero = jnp.zeros_like(h)
        _, jacobian_times = jax.linearize(lambda y: rate(zero, y), y0)
        _, f_t = jax.jvp(lambda t: rate(t, y0), (zero,), (jnp.ones_like(h),))
        identity = np.eye(len(y0))
        jacobian = jax.vmap(jacobian_times, out_axes=1)(identity)
        inverted = inverse(lax.stop_gradient(identity - _GAMMA * h * jacobian))

        def stage(carry: tuple[Array, Array], row: Any) -> tuple[tuple[Array, Array], None]:
            (ks, residuals), (i, a, c, node, d) = carry, row
            f = rate(node * h, y0 + _matmul(a, ks))
            right = _GAMMA * (h * (f + d * h * f_t) + _matmul(c, ks))
            # One round of refinement makes up for the explicit inverse. It also carries the
            # exact derivative, without differentiating the inverse or forming dJ.
            k = inverted @ lax.stop_gradient(right)
            # Stored first, or XLA works out every rate again for each row of the inverse.
            # Were it stored in `ks`, XLA would copy that twice in every stage.
            residuals = with_row(residuals, i, right - k + _GAMMA * h * jacobian_times(k))
            residual = lax.dynamic_index_in_dim(
                residuals, i, 0, False, allow_negative_indices=False
            )
            return (with_row(ks, i, k + _matmul(inverted, residual)), residuals), None

        rows = (np.arange(8), _A, _C, _NODES, _D)
        empty = jnp.zeros((8, len(y0)))
        (ks, _), _ = lax.scan(stage, (empty, empty), rows)
        return rodas_step(y0, ks, inverted.diagonal())


def rodas_step(y0: Array, ks: Array, damping: Array) -> Step:
    """From the stages.

    L-stability also damps a state that should grow, once the step is so long that its `damping`,
    1 / (1 - gamma h lambda), is negative.
    """
    y1 = y0 + _matmul(_A[-1], ks) + ks[-1]
    return Step(y1, ks[-1], (y0, y1, [_matmul(row, ks) for row in _DENSE]), damping=damping)
