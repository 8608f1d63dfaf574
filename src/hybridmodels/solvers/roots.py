"""Newton's method for g(z) = 0, in any units, on the branch of a guess or else for a positive root.

A step of plain Newton leaps over a pole at 0, such as that of Kw / H, to a root of the other sign.
So there are two kinds of attempt, and neither changes a size more than tenfold in one step:

- *Damped* steps are shortened until g falls along a straight line, g(z + s dz) = (1 - s) g(z). That
  follows the root as a dose would if it were given slowly. A sign changes only once that value has
  all but vanished.
- Steps that *keep the signs* limit each value by itself, and more tightly each time that it turns
  round, as bisection would. They reach a root from many decades away.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from .methods import inverse

Equations = Callable[[Array], Array]
"""z -> two rows: g, and the sum of the sizes of its terms."""

ROUNDING = 4 * np.finfo(float).eps
_FACTOR = 10.0
_VANISHED = 1e-40  # of where it started: a value this small is tried at 0, and may change its sign
_LEAST, _FROM_ZERO = 1e-150, 1e-30  # with its sign kept: below one it is 0, and 0 goes to the other
_CALM, _CALM_STEPS = 1e-6, 4  # so many steps this small in a row are the rounding error of g
_MOST_STEPS, _MOST_NEARBY = 400, 80
_STARTS = (0.0, 1e-30, 1.0, 1e-7, 1e-100, 1e6, 1e-15, 1e20)  # from below, the least root is found
_SCATTERED = 8  # further starts, with another size for each value


class Root(NamedTuple):
    z: Array
    found: Array
    inverse: Array  # of dg/dz
    sizes: Array  # of the terms of g


def safe_inverse(jacobian: Array, z: Array) -> Array:
    """Of dg/dz, whose rows and columns may differ by many decades. It is 0 if there is none."""
    if len(z) == 1:
        return jnp.where(jacobian == 0, 0.0, 1 / jnp.where(jacobian == 0, 1.0, jacobian))
    units = lax.stop_gradient(jnp.where(jnp.abs(z) > _LEAST, jnp.abs(z), 1.0))
    rows = lax.stop_gradient(jnp.abs(jacobian * units).max(axis=1, keepdims=True))
    m = jacobian * units / rows
    if len(z) == 2:  # which compiles far sooner than a loop
        m = m[::-1, ::-1].T * np.array([[1, -1], [-1, 1]]) / (m[0, 0] * m[1, 1] - m[0, 1] * m[1, 0])
    else:
        m = inverse(m)
    inverted = m * units[:, None] / rows.T
    return jnp.where(jnp.isfinite(inverted).all(), inverted, 0.0)


def times(matrix: Array, vector: Array) -> Array:
    """`matrix @ vector`. A library's product would keep the whole solve out of one kernel."""
    return (matrix * vector).sum(axis=1)


def is_same_branch(root: Root, jacobian: Array) -> Array:
    """Whether `root` may lie on the branch of another root, at which dg/dz is `jacobian`.

    Along a branch dg/dz is never singular. On the straight way between two such matrices it would
    be, if their ratio had a negative eigenvalue. The matrix sign function counts those: it is the
    limit of X -> (X + X^-1) / 2, and has the eigenvalues 1 and -1.
    """
    ratio = (root.inverse[:, :, None] * jacobian).sum(axis=1)
    if len(ratio) == 1:
        return ~(ratio[0, 0] < 0)

    def iterate(now: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        x, _, steps = now
        inverted = safe_inverse(x, root.z)
        gap = jnp.abs(((x - inverted) * (x - inverted).T).sum())
        return (x + inverted) / 2, jnp.where((inverted == 0).all(), jnp.nan, gap), steps + 1

    first = ratio, jnp.array(jnp.inf), jnp.zeros((), int)
    sign, gap, _ = lax.while_loop(lambda x: (x[1] > 0.01) & (x[2] < _MOST_STEPS), iterate, first)
    return jnp.isnan(gap) | (jnp.trace(sign) > len(ratio) - 1)  # a double root belongs to both


class _Point(NamedTuple):
    z: Array
    g: Array
    sizes: Array
    inverse: Array

    @property
    def step(self) -> Array:
        return -times(self.inverse, self.g)


class _Iterate(NamedTuple):
    last: _Point  # the last that was accepted
    trial: Array
    share: Array  # of Newton's step, that leads from there to the trial
    reach: Array  # the logarithm of the factor by which each value may change, with its sign kept
    calm: Array
    steps: Array
    found: Array
    given_up: Array


def _point(equations: Equations, z: Array) -> _Point:
    (g, sizes), along = jax.linearize(equations, z)
    jacobian = jax.vmap(lambda dz: along(dz)[0], out_axes=1)(np.eye(len(z)))
    return _Point(z, g, sizes + times(jnp.abs(jacobian), jnp.abs(z)), safe_inverse(jacobian, z))


def _is_straight(last: _Point, new: _Point, share: Array) -> Array:
    """Whether g has fallen about as Newton's step said, with each equation in its own units."""
    weights = jnp.where(last.sizes > 0, 1 / jnp.maximum(last.sizes, new.sizes), 0.0)
    deviation = (weights * jnp.abs(new.g - (1 - share) * last.g)).max()
    return deviation <= (0.6 * share + 1e-8) * (weights * jnp.abs(last.g)).max() + 10 * ROUNDING


def _damped_share(point: _Point, start: Array) -> Array:
    """The most of Newton's step that changes no size too much."""
    size, step = jnp.abs(point.z), point.step
    shrinks = (jnp.sign(step) == -jnp.sign(point.z)) & (size > _VANISHED * jnp.abs(start))
    most = (_FACTOR - 1) * jnp.where(shrinks, size / _FACTOR, jnp.maximum(size, jnp.abs(start)))
    is_limited = (jnp.abs(step) > most) & (shrinks | (start != 0))
    return jnp.where(is_limited, most / jnp.abs(step), 1.0).min()


def _with_signs_kept(point: _Point, start: Array, reach: Array) -> Array:
    sign, size, factor = jnp.where(start < 0, -1.0, 1.0), jnp.abs(point.z), jnp.exp(reach)
    low = jnp.where(size > _LEAST, size / factor, 0.0)
    high = jnp.where(size > 0, size * factor, _FROM_ZERO)
    return sign * jnp.clip(size + sign * point.step, low, high)


def _attempt(
    equations: Equations, start: Array, keeps_signs: Array, negligible: Array, most: Array
) -> Root:
    """Iterate from one start. One that is a root to within rounding is left as it is."""

    def iterate(now: _Iterate) -> _Iterate:
        new, is_first = _point(equations, now.trial), now.steps == 0
        is_finite = jnp.isfinite(new.g + new.sizes + new.step).all()
        is_regular = (new.inverse != 0).any()
        is_root = (jnp.abs(new.g) <= ROUNDING * new.sizes).all() & (is_regular | (new.z == 0).any())
        is_calm = is_regular & (jnp.abs(new.step) <= _CALM * jnp.abs(new.z) + negligible).all()
        goes_on = is_regular & (is_first | keeps_signs | _is_straight(now.last, new, now.share))
        accepted = is_finite & (is_root | is_calm | goes_on)
        last = jax.tree.map(lambda a, b: jnp.where(accepted, a, b), new, now.last)
        turned = ~accepted | (jnp.sign(new.step) * jnp.sign(now.last.step) < 0)
        reach = jnp.minimum(jnp.where(turned, 0.5, 1.25) * now.reach, np.log(_FACTOR))
        share = jnp.minimum(_damped_share(last, start), jnp.where(accepted, 1.0, now.share / 2))
        kept = _with_signs_kept(last, start, reach)
        damped, vanished = last.z + share * last.step, _VANISHED * jnp.abs(start)
        vanishes = accepted & (jnp.abs(damped) <= vanished) & (jnp.abs(last.z) > vanished)
        trial = jnp.where(keeps_signs, kept, jnp.where(vanishes, 0.0, damped))
        calm = jnp.where(accepted & is_calm, now.calm + 1, 0)
        is_stuck = (trial == last.z).all()
        found = accepted & (is_root | (calm >= _CALM_STEPS) | (is_calm & is_stuck))
        given_up = (is_first & ~accepted) | is_stuck | (now.steps >= most)
        return _Iterate(last, trial, share, reach, calm, now.steps + 1, found, given_up)

    zero, count, no = jnp.zeros(len(start)), jnp.zeros((), int), jnp.array(False)
    nowhere = _Point(start, zero, zero, jnp.zeros((len(start), len(start))))
    first = _Iterate(nowhere, start, jnp.ones(()), zero + np.log(_FACTOR), count, count, no, no)
    end = lax.while_loop(lambda now: ~(now.found | now.given_up), iterate, first)
    return Root(end.last.z, end.found, end.last.inverse, end.last.sizes)


def _plan(count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each attempt: the starts, whether guesses take their place, and whether signs stay."""
    rng = np.random.default_rng(0)
    plain = np.outer(_STARTS, np.ones(count))
    scattered = 10 ** rng.uniform(-10, 3, (_SCATTERED, count))
    positive = np.vstack([plain, scattered])
    signed = np.vstack([plain[[0, 2]], -plain[[2]], scattered * rng.choice([-1, 1], count)])
    groups = [
        (plain[:1], True, False),
        (positive, True, True),
        (signed[:3], True, False),
        (positive, False, True),
        (-plain[1:], False, True),
        (signed, False, False),
    ]
    starts, with_guesses, keeps_signs = zip(*groups)
    sizes = list(map(len, starts))
    return np.vstack(starts), np.repeat(with_guesses, sizes), np.repeat(keeps_signs, sizes)


def find_root(
    equations: Equations,
    guess: Array,
    guessed: Array,
    *,
    wanted: Array,
    widely: Array,
    negligible: Array,
    branch: Array | None = None,
) -> Root:
    """The root that `guess` leads to. If it leads to none, others are sought only `widely`.

    `branch` is dg/dz at an earlier root, or guess. A root off that branch gives way to one on it
    that has the signs of the guess.

    Values that are not `guessed` are positive or 0 if they can be. Changes that are `negligible`
    need not be made. Nothing is done unless it is `wanted`, and nothing has derivatives.
    """
    starts, with_guesses, keeps_signs = map(jnp.asarray, _plan(len(guess)))
    attempts = jnp.where(wanted, jnp.where(widely, len(starts), 1), 0)
    most = jnp.where(widely, _MOST_STEPS, _MOST_NEARBY)

    def attempt(carry: tuple[Array, Root, Array]) -> tuple[Array, Root, Array]:
        i, best, _ = carry
        start = jnp.where(guessed & with_guesses[i], guess, starts[i])
        root = _attempt(equations, start, keeps_signs[i], negligible, most)
        is_final = root.found & (True if branch is None else is_same_branch(root, branch))
        is_final &= ~best.found | (jnp.where(guess < 0, -root.z, root.z) >= 0).all()
        best = jax.tree.map(partial(jnp.where, is_final | ~best.found), root, best)
        return i + 1, best, is_final

    no, count = jnp.array(False), len(guess)
    none = Root(guess, no, jnp.zeros((count, count)), jnp.zeros(count))
    first = jnp.where(guessed.all(), 0, 1), none, no
    _, root, _ = lax.while_loop(lambda x: (x[0] < attempts) & ~x[2], attempt, first)
    return root._replace(z=jnp.where(root.found, root.z, guess))
