"""The expressions and the vector field of a text model, evaluated in JAX."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache, partial
from typing import Any

import jax.numpy as jnp
from jax import Array

from hybridmodels.equations import System
from hybridmodels.expressions import Expr, Name, Num
from hybridmodels.expressions.evaluate import evaluate_all
from hybridmodels.solvers.sparse.network import SparseField

from .gates import gated_rate, is_gated
from .grouped import GroupedField


def evaluate(
    system: System,
    expressions: Sequence[Expr],
    predictors: Mapping[str, Any],
    t: Any,
    y: Any,
    inputs: Mapping[str, Any],
    reverse: bool = False,
) -> list[Array]:
    """The value of each expression at the time `t` and the states `y`; see `evaluate_all`."""
    position = {name: i for i, name in enumerate(system.states)}

    @cache
    def lookup(name: str) -> Any:
        """The value of a name: a state, a constant, a learned rate, a definition, time or input."""
        if name in position:
            return y[position[name]]
        if name in system.constants:
            return predictors[name]()
        if name in system.learned:
            keys = system.learned[name].inputs
            return predictors[name](dict(zip(keys, values(map(Name, keys)))))
        if name in system.definitions:
            return values([Name(name)])[0]
        return t if name == "t" else inputs[name]

    def values(wanted: Iterable[Expr]) -> list[Array]:
        return evaluate_all(wanted, lookup, system.definitions, reverse=reverse)

    return values(expressions)


def vector_field(
    system: System,
    predictors: Any,
    reverse: bool = False,
    constant: Mapping[str, Any] | None = None,
) -> Callable[[Array, Array, Any], Array]:
    """`(t, y, inputs) -> dy/dt`. Gated reactions are added up one by one, from their rates.

    `reverse` says that it will be differentiated in reverse mode. `constant` has inputs that are
    known to keep their values.
    """
    gated = [r for r in system.reactions if is_gated(system, r, predictors)]
    if not gated:
        rates = [system.rates[state] for state in system.states]

        def values(
            wanted: Sequence[Expr], t: Any, y: Any, inputs: Any, reverse: bool = reverse
        ) -> list[Array]:
            return evaluate(system, wanted, predictors, t, y, inputs, reverse)

        def written_out(t: Array, y: Array, inputs: Any) -> Array:
            return jnp.stack(values(rates, t, y, inputs))

        grouped = GroupedField(system, values, constant or {})
        plain = grouped.field(reverse) if grouped.pays else written_out
        return SparseField(plain, partial(grouped.structure, reverse))
    reacting = {name for r in system.reactions for name in r.reactants | r.products}
    plain = [Num(0.0) if state in reacting else system.rates[state] for state in system.states]
    laws = [reaction.rate for reaction in system.reactions]

    def field(t: Array, y: Array, inputs: Mapping[str, Any]) -> Array:
        """dy/dt: the stated rates of states in no reaction, and stoichiometry times rates."""
        found = evaluate(system, plain + laws, predictors, t, y, inputs, reverse)
        dy = dict(zip(system.states, found))
        for reaction, rate in zip(system.reactions, found[len(plain) :]):
            if reaction in gated:
                rate = gated_rate(system, reaction, rate, y, predictors)
            for name, change in reaction.change.items():
                dy[name] = dy[name] + float(change) * rate
        return jnp.stack(list(dy.values()))

    return field
