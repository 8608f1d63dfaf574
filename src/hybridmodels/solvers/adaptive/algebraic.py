"""Carry algebraic states z, with g(t, y, z) = 0, along with the other states y.

Within a step they follow the derivative of their equations,

    dz/dt = -(dg/dz)^-1 (dg/dt + dg/dy dy/dt),

so their error is controlled and guards see them. After each step, and after each jump, Newton's
method puts them back on g = 0, on the same branch. Their sensitivities come from the same formula,
by the implicit function theorem.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from hybridmodels.solvers.roots import (
    ROUNDING,
    Root,
    find_root,
    is_same_branch,
    safe_inverse,
    times,
)
from hybridmodels.solvers.schedule import Schedule

from .crossings import nudged

_ASTRAY = 100  # times its tolerance: a root so far from where the step ended is another one
_NOISE = 1e-6  # of a root: what rounding may move it by, beyond what can be seen of that
_AHEAD = 1e-6  # of the time: how far beyond a failure the root is looked for


class Algebraic(NamedTuple):
    positions: np.ndarray
    guessed: np.ndarray
    equations: Callable[..., Array]
    """`(constants, t, y, varying inputs)` -> as in `AlgebraicStates`."""
    constants: Sequence[Array]
    inputs: Callable[[Array, Array], Array]
    """`(t, stop)` -> the varying inputs."""
    switches: Callable[[Array, Array, Array], Array] | None
    """`(t, y, stop)` -> the guards at whose zeros the equations jump."""

    def _with(self, y: Array, z: Array) -> Array:
        return y.at[self.positions].set(z, unique_indices=True)

    def _jacobian(self, constants: Any, t: Array, y: Array, inputs: Array) -> Array:
        """dg/dz."""
        z = y[self.positions]
        return jax.jacfwd(lambda z: self.equations(constants, t, self._with(y, z), inputs)[0])(z)

    def branch_at(self, t: Array, y: Array, stop: Array) -> Array:
        """dg/dz at a root, which tells its branch from the neighbouring ones."""
        return self._jacobian(*lax.stop_gradient((self.constants, t, y, self.inputs(t, stop))))

    def _change(self, at: tuple[Any, ...], change: tuple[Any, ...]) -> Array:
        """`change[2]`, with the part for z that keeps g = 0 as its other arguments change so."""
        z = at[2][self.positions]
        others = (*change[:2], self._with(change[2], jnp.zeros(len(z))), change[3])
        of_g = jax.jvp(self.equations, at, others)[1][0]
        return self._with(change[2], -times(safe_inverse(self._jacobian(*at), z), of_g))

    def rate(self, field: Callable[..., Array], t: Array, y: Array, stop: Array, *more: Any) -> Any:
        """`field`, with dz/dt."""
        one = jnp.ones_like(t)
        inputs, slopes = jax.jvp(lambda t: self.inputs(t, stop), (t,), (one,))
        fixed = self._replace(equations=lambda _, *rest: self.equations(self.constants, *rest))
        return fixed._change(((), t, y, inputs), ((), one, field(t, y, stop, *more), slopes))

    def at_root(self, t: Array, y: Array, stop: Array, z: Array) -> Array:
        """`y` with the root `z` in it, and with that root's derivatives."""

        @jax.custom_jvp
        def same(constants: Any, t: Array, y: Array, inputs: Array) -> Array:
            return y

        @same.defjvp
        def _(at: tuple[Any, ...], change: tuple[Any, ...]) -> tuple[Array, Array]:
            y = same(*at)  # by itself, so that derivatives of any order are right
            return y, self._change((*at[:2], y, at[3]), tuple(change))

        y = self._with(y, lax.stop_gradient(z))
        return same(list(self.constants), t, y, self.inputs(t, stop))

    def _root(self, t: Array, y: Array, stop: Array, guessed: Any = True, **how: Any) -> Root:
        constants, t, y, inputs = lax.stop_gradient((self.constants, t, y, self.inputs(t, stop)))
        z = y[self.positions]

        def equations(z: Array) -> Array:
            return self.equations(constants, t, self._with(y, z), inputs)

        how = lax.stop_gradient({"negligible": jnp.zeros(len(z)), "widely": True} | how)
        return find_root(equations, z, jnp.broadcast_to(guessed, z.shape), **how)

    def at_start(self, y0: Array, wanted: Array) -> tuple[Array, Array]:
        """The states at time 0, from their guesses; and whether there is a root."""
        t, stop = jnp.zeros(()), jnp.zeros((), jnp.int32)
        guessed = self.guessed | (y0[self.positions] != 0)
        # One value that rises from 0 meets its least root first, but several can pass theirs.
        branch = self.branch_at(t, y0, stop) if len(self.positions) > 1 else None
        root = self._root(t, y0, stop, guessed, wanted=wanted, branch=branch)
        return self.at_root(t, y0, stop, root.z), root.found

    def after_jump(
        self, t: Array, y: Array, stop: Array, wanted: Array, branch: Array
    ) -> tuple[Array, Array]:
        """The root after a dose, an event or the jump of an input; and whether there is one."""
        root = self._root(t, y, stop, wanted=wanted, branch=branch)
        return root.z, root.found

    def at_samples(
        self, ts: Array, ys: Array, stops: Array, schedule: Schedule
    ) -> tuple[Array, Array]:
        """The samples with the inputs that hold from their time on; and whether each has a root.

        A sample comes before the jump of an input, but shows that input's new value.
        """
        ahead = self._replace(inputs=lambda t, _: schedule.varying_at(t, schedule.piece_at(t)))

        def one(sample: tuple[Array, Array, Array]) -> tuple[Array, Array]:
            t, y, stop = sample
            jumps = (ahead.inputs(t, stop) != self.inputs(t, stop)).any() & jnp.isfinite(y).all()
            z, found = ahead.after_jump(t, y, stop, jumps, self.branch_at(t, y, stop))
            return ahead.at_root(t, y, stop, z), found | ~jumps

        return lax.map(one, (ts, ys, stops))

    def after_step(
        self,
        start: tuple[Array, Array],
        end: tuple[Array, Array],
        stop: Array,
        allowed: Array,
        accurate: Array,
        short: Array,
    ) -> tuple[Array, Array]:
        """The states at the `end` of a step, put back on g = 0; and whether that is close by.

        It may be far only if the equations jump in the step, or if a root sets off vertically from
        0 in a `short` one, as that of z^2 = x does. Nothing has derivatives.
        """
        (t0, y0), (t, y) = lax.stop_gradient((start, end))
        z, allowed = y[self.positions], allowed[self.positions]
        may_leap = short & (y0[self.positions] == 0).any()
        if self.switches:
            before, after = (jnp.sign(self.switches(*x, stop)) for x in ((t0, y0), (t, y)))
            may_leap |= (accurate | short) & (jnp.abs(after - before) > 0).any()
        wanted = jnp.isfinite(y).all()
        branch, negligible = self.branch_at(t0, y0, stop), _NOISE * allowed
        root = self._root(
            t, y, stop, wanted=wanted, widely=may_leap, negligible=negligible, branch=branch
        )
        # The last digits of the time and of the other states move the root too.
        _, (of_digits, _) = jax.jvp(
            lambda t, y: self.equations(self.constants, t, y, self.inputs(t, stop)),
            (t, y),
            (t, nudged(0 * y, jnp.abs(y))),
        )
        noise = times(jnp.abs(root.inverse), ROUNDING * (root.sizes + jnp.abs(of_digits)))
        is_near = jnp.abs(root.z - z) <= _ASTRAY * (allowed + noise) + _NOISE * jnp.abs(z)
        # At an equivalence point the root turns sharply, while another goes straight on.
        goes_on = is_near.all() & is_same_branch(root, branch)
        return lax.stop_gradient((self._with(y, root.z), root.found & (may_leap | goes_on)))

    def ends_at(
        self, t: Array, y: Array, stop: Array, span: Array, rate: Array, peak: Array, wanted: Array
    ) -> Array:
        """Whether the root is what stopped a solve: the other states could go on, but not it."""
        ahead = _AHEAD * jnp.where(t > _AHEAD * span, t, _AHEAD * span)
        change = ahead * self._with(rate, jnp.zeros(len(self.positions)))
        wanted &= jnp.abs(change).max() <= 0.01 * peak.max()
        root = self._root(t + ahead, y + change, stop, wanted=wanted, widely=False)
        return wanted & ~(root.found & is_same_branch(root, self.branch_at(t, y, stop)))
