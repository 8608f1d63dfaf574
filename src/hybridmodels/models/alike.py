"""Evaluate many expressions as arrays, with one operation for all those of one form."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array

from hybridmodels.expressions import Call, Expr, Name, Num, is_call, nodes, written_size
from hybridmodels.expressions.evaluate import evaluate_all
from hybridmodels.solvers.sparse.network import take

from .forms import form_of, slot_name

_SHORT = 60  # nodes of an expression that may well share its form with others

Evaluate = Callable[[Sequence[Expr]], list[Array]]


def stacked(
    expressions: Sequence[Expr], values: Evaluate, definitions: Mapping[str, Expr], reverse: bool
) -> Array:
    """Their values as a vector. `values` gives those of single names, or of what has no like."""
    alike: dict[Expr, dict[Expr, list[Expr]]] = defaultdict(dict)
    for expr in dict.fromkeys(expressions):
        body = definitions.get(expr.name, expr) if isinstance(expr, Name) else expr
        if written_size(body) > _SHORT or any(is_call(node, "if") for node in nodes(body)):
            body = Name("")  # an `if` has to see the definitions that it guards
        form, leaves = form_of(body, lambda node: not isinstance(node, Call))
        alike[form][expr] = leaves
    single = Name(slot_name(0))
    for form in [form for form, members in alike.items() if len(members) == 1 or form == single]:
        alike[single] |= {expr: [expr] for expr in alike.pop(form)}
    pick = columns(
        [x for members in alike.values() for own in members.values() for x in own], values
    )
    found: list[Array | np.ndarray] = [np.zeros(0)]
    for form, members in alike.items():
        leaves = list(zip(*members.values()))
        hiding = [i for i, own in enumerate(leaves) if any(_hides(x, definitions) for x in own)]
        found.append(of_form(form, list(map(pick, leaves)), len(members), hiding, reverse))
    places = {x: i for i, x in enumerate(x for members in alike.values() for x in members)}
    return take(jnp.concatenate(found), np.array([places[x] for x in expressions], np.int32))


def columns(leaves: Sequence[Expr], values: Evaluate) -> Callable[[Sequence[Expr]], Array]:
    """Works out each leaf once, and gives a function that picks some of them as a vector."""
    numbers = list(dict.fromkeys(x for x in leaves if isinstance(x, Num)))
    others = list(dict.fromkeys(x for x in leaves if not isinstance(x, Num)))
    places = {leaf: i for i, leaf in enumerate([*others, *numbers])}
    known = np.array([number.value for number in numbers], float)
    every = jnp.concatenate([*(x.reshape(1) for x in values(others)), known])
    return lambda picked: take(every, np.array([places[x] for x in picked], np.int32))


def of_form(
    form: Expr, slots: Sequence[Array], size: int, hiding: Collection[int], reverse: bool
) -> Array:
    """The slots at the places `hiding` hold formulas, which may be infinite as `K / S` is."""
    given = {slot_name(i) + "_" * (i in hiding): column for i, column in enumerate(slots)}
    formulas = {slot_name(i): Name(slot_name(i) + "_") for i in hiding}
    [found] = evaluate_all([form], given, formulas, reverse=reverse)
    return jnp.broadcast_to(found, size)


def _hides(leaf: Expr, definitions: Mapping[str, Expr]) -> bool:
    return isinstance(leaf, Name) and not isinstance(definitions.get(leaf.name, Num(0)), Num)
