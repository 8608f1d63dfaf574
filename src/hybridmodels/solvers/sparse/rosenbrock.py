"""`methods.Rodas5P` on a sparse field f = N r(t, y, c), with its sensitivities.

They are the exact derivatives of the step. With W = I - gamma h J and Y_i = y0 + sum_j A_ij k_j,
stage i solves

    W dk_i = gamma N d(h R_i) + gamma sum_j C_ij dk_j,
    R_i = r(t + node_i h, Y_i, c) + r'(t, y0, c) . (D_i h, k_i),    with the last k_i held.

Each R_i reads a few states and constants. So its partial derivatives are worked out once, and all
directions then go through the same few products as rows, which vector instructions suit.
"""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import compress
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.custom_derivatives import SymbolicZero

from hybridmodels.runtime.unstable import apply_linear, run_jaxpr
from hybridmodels.solvers.methods import RODAS, Rodas5P, Step, rodas_step, with_row
from hybridmodels.solvers.schedule import Rate

from .instructions import carry_out, workspace
from .network import Columns, SparseRate, take
from .plan import Plan

TermsFrom = Callable[[Any, Columns, Columns], Array]


class Slopes(NamedTuple):
    """Of gamma h R_i, with the stages along the last axis."""

    by_states: Array  # by Y_i
    mixed: Array  # by y0
    by_constants: Array
    by_length: Array


class _Taken(NamedTuple):
    ks: Array
    points: Array  # the Y_i
    factors: Array


class SparseRodas5P(Rodas5P):
    """With `exact_damping` it inverts the diagonal, where otherwise the pivots give its signs."""

    def __init__(self, plan: Plan, exact_damping: bool) -> None:
        self.plan, self.exact_damping = plan, exact_damping

    def step(self, rate: Rate, h: Array, y0: Array, state: None, stale: Array | bool) -> Step:
        assert isinstance(rate, SparseRate)
        columns = jax.eval_shape(self.plan.network.columns, y0, rate.constants)
        traced = jax.make_jaxpr(rate.terms)(h, *columns)

        def terms_with(rest: Sequence[Array], only: np.ndarray | None = None) -> TermsFrom:
            """Times their weights; of all blocks, or of those that are marked."""
            network = self.plan.network
            kept = np.ones(len(network.blocks), bool) if only is None else only
            weights = self.plan.weights[network.for_each_term(kept)]

            def terms(*arguments: Any) -> Array:
                blocks = run_jaxpr(traced, rest, *jax.tree.leaves(arguments))
                return _flat([*compress(blocks, kept)]) * weights

            return terms

        @jax.custom_jvp
        def take_step(h: Array, y0: Array, c: list[Array], rest: list[Array]) -> Any:
            return self._results(y0, self._stages(terms_with(rest), h, y0, c))

        def derivative(primals: Any, tangents: Any) -> Any:
            h, y0, c, rest = primals
            taken = self._stages(terms_with(rest), h, y0, c)
            results = self._results(y0, taken)
            others = jax.tree.map(jnp.zeros_like, results[2:])
            return results, (*self._tangents(terms_with, primals, tangents, taken), *others)

        take_step.defjvp(derivative, symbolic_zeros=True)
        y1, error, ks, damping = take_step(h, y0, rate.constants, list(traced.consts))
        return rodas_step(*lax.stop_gradient((y0, ks, damping)))._replace(y1=y1, error=error)

    def _results(self, y0: Array, taken: _Taken) -> tuple[Array, ...]:
        factors, diagonal = taken.factors, self.plan.reciprocal_pivots
        if self.exact_damping:
            table, size, diagonal = self.plan.inverse_diagonal
            factors = carry_out(table, jnp.pad(factors, (0, size - len(factors))))
        return taken.points[-1] + taken.ks[-1], taken.ks[-1], taken.ks, take(factors, diagonal)

    def _stages(self, terms: TermsFrom, h: Array, y0: Array, c: list[Array]) -> _Taken:
        plan, zero = self.plan, jnp.zeros(())
        states, constants = self.plan.network.columns(y0, c)
        partials = jax.grad(lambda states: terms(zero, states, constants).sum())(states)
        _, r_t = jax.jvp(lambda t: terms(t, states, constants), (zero,), (h,))
        factors = workspace(plan.size, plan.numbers, RODAS.gamma * h * _flat(partials))
        factors = carry_out(plan.factorisation, factors)

        def stage(ks: Array, row: Any) -> tuple[Array, Array]:
            i, a, weights, node, d = row
            point = y0 + (a[:, None] * ks).sum(axis=0)
            r = terms(node * h, plan.network.states_of(point), constants)
            earlier = (weights[:, None] * ks).sum(axis=0)
            given = jnp.concatenate([RODAS.gamma * h * (r + d * r_t), earlier])
            return with_row(ks, i, plan.stage(factors, given[:, None])[:, 0]), point

        rows = np.arange(len(RODAS.a)), RODAS.a, RODAS.gamma * RODAS.c, RODAS.nodes, RODAS.d
        return _Taken(*lax.scan(stage, jnp.zeros((len(RODAS.a), len(y0))), rows), factors)

    def _slopes(
        self, terms: TermsFrom, h: Array, y0: Array, c: list[Array], taken: _Taken
    ) -> Slopes:
        states_of, zero = self.plan.network.states_of, jnp.zeros(())
        start, constants = self.plan.network.columns(y0, c)

        def with_partials(t: Array, states: Columns) -> tuple[Array, Columns, Columns]:
            r, pull_back = jax.vjp(partial(terms, t), states, constants)
            return r, *pull_back(jnp.ones_like(r))

        def of_stage(row: Any) -> Any:
            point, k, node, d = row
            r, by_states, by_constants = with_partials(node * h, states_of(point))
            _, (change, mixed, more) = jax.jvp(with_partials, (zero, start), (d * h, states_of(k)))
            by_constants = jax.tree.map(jnp.add, by_constants, more)
            scaled = jax.tree.map(lambda x: RODAS.gamma * h * x, (by_states, mixed, by_constants))
            return *scaled, RODAS.gamma * (r + change)

        each = jax.vmap(of_stage, out_axes=1)((taken.points, taken.ks, RODAS.nodes, RODAS.d))
        return Slopes(*map(_flat, each))

    def _tangents(
        self, terms_with: Callable[..., TermsFrom], primals: Any, tangents: Any, taken: _Taken
    ) -> tuple[Array, Array]:
        """Those of y1 and of its error."""
        (h, y0, c, rest), (dh, dy0, dc, d_rest) = primals, tangents
        network, of_length = self.plan.network, not isinstance(dh, SymbolicZero)
        moving = [i for i, tangent in enumerate(d_rest) if not isinstance(tangent, SymbolicZero)]
        reads_more = np.array([block.reads_more for block in network.blocks])
        of_the_rest = bool(reads_more.any() and (moving or of_length))
        start, constants = self.plan.network.columns(y0, c)

        def the_rest(length: Array, changed: list[Array]) -> Array:
            """gamma h R_i as a function of time and of all that the terms close over."""
            own = dict(enumerate(rest)) | dict(zip(moving, changed))
            terms = terms_with([*own.values()], reads_more)

            def of_stage(point: Array, k: Array, node: Any, d: Any) -> Array:
                along = d * length, network.states_of(k)
                at_start = jax.jvp(lambda t, y: terms(t, y, constants), (0 * h, start), along)[1]
                return terms(node * length, network.states_of(point), constants) + at_start

            each = jax.vmap(of_stage)(taken.points, taken.ks, RODAS.nodes, RODAS.d)
            return RODAS.gamma * h * each.ravel()

        dc = list(dc)
        while dc and (isinstance(dc[-1], SymbolicZero) or not dc[-1].size):
            dc.pop()
        given = [*map(_dense, (dy0, *dc)), *[_dense(dh)[None]] * of_length]
        if of_the_rest and of_length:
            at, along = (h, [rest[i] for i in moving]), (dh, [d_rest[i] for i in moving])
            given.append(jax.jvp(the_rest, at, along)[1])
        elif of_the_rest:
            at, along = ([rest[i] for i in moving],), ([d_rest[i] for i in moving],)
            given.append(jax.jvp(partial(the_rest, h), at, along)[1])
        slopes = self._slopes(terms_with(rest), h, y0, c, taken)
        factors = _flat([taken.factors, *slopes[: 3 + of_length]])
        linear = self.plan.tangents(sum(x.size for x in dc), of_length, of_the_rest)
        found = apply_linear(linear, factors, jnp.concatenate(given))
        return found[: len(y0)], found[len(y0) :]


def _dense(tangent: Any) -> Array:
    return jnp.zeros(tangent.shape) if isinstance(tangent, SymbolicZero) else tangent


def _flat(tree: Any) -> Array:
    return jnp.concatenate([np.zeros(0), *map(jnp.ravel, jax.tree.leaves(tree))])
