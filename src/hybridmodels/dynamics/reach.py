"""Find out which inputs and constants a model reads, and which quantities it gives."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from threading import Event
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.interpreters.partial_eval import dce_jaxpr

from hybridmodels.data import DataError
from hybridmodels.data.dataset import listing
from hybridmodels.equations import Expr, Name, did_you_mean, names
from hybridmodels.predictors import Parameter

from .model import Model
from .schedule import Schedule
from .solver import Run, Solver
from .text import reached
from .values import Values


class Reach(NamedTuple):
    quantities: tuple[str, ...]
    """What can be measured."""
    solving: frozenset[str]
    """The names on which the states depend."""
    measuring: Callable[[Expr], frozenset[str]]
    """Those on which an expression depends besides."""
    is_input: Callable[[str], bool]
    as_constants: frozenset[str] = frozenset()
    """The inputs that are read once for the whole experiment, and so cannot vary in time."""
    offered: tuple[str, ...] = ()
    """Every covariate that the user's functions may ask for, whether or not it matters."""


def find_reach(model: Model, values: Values, columns: Sequence[str]) -> Reach:
    key = ("reach", model.identity, values.skeleton, tuple(columns))
    if key not in model.compiled:
        reach = _of_text(model) if model.equations else _of_python(model, values, list(columns))
        solving = set(reach.solving)
        for dose in model.doses:
            solving |= reach.measuring(dose.amount) - {dose.column}
            solving.update(*map(reach.measuring, dose.times))
        model.compiled[key] = reach._replace(solving=frozenset(solving))
    return model.compiled[key]


def _of_text(model: Model) -> Reach:
    system = model.equations
    assert system is not None
    before = system.equilibration.expressions if system.equilibration else ()
    return Reach(
        (*system.states, *system.definitions, *system.learned),
        frozenset(reached(system, [*system.rates.values(), *system.initial.values(), *before])),
        cache(system.depends),
        frozenset(system.inputs).__contains__,
    )


@dataclass(frozen=True)
class _Stub(Solver):
    """Passes dependencies on, and solves nothing."""

    called: Event = field(default_factory=Event, kw_only=True)

    def solve(self, f: Any, ts: Any, y0: Any, diffusion: Any = None) -> Array:
        self.called.set()
        ts, y0 = jnp.asarray(ts, float), jnp.asarray(y0, float)
        terms = [term(ts[0], y0, self.inputs(0.0)) for term in (f, diffusion) if term]
        y = y0 + sum(jnp.asarray(term, float).sum() for term in terms)
        return jnp.broadcast_to(y, (len(ts), *y0.shape))


def _of_python(model: Model, values: Values, columns: list[str]) -> Reach:
    """Trace the user's functions once with every column on offer, and see what reaches a result."""
    offered = [column for column in columns if column not in model.states]
    while True:
        try:
            return _trace(model, values, offered)
        except KeyError as error:
            key = str(error.args[0]) if error.args else ""
            if key in offered or match(key, offered, model.states) is None:
                raise DataError(
                    f"The model asks for {key!r}, which is not among its covariates "
                    f"({listing(offered) or 'none'}) or predictors "
                    f"({listing(model.constant_names) or 'none'}). "
                    f"{did_you_mean(key, [*offered, *model.constant_names])}"
                    "Add a column of that name to the data, or correct the name."
                ) from error
            offered.append(key)


def _trace(model: Model, values: Values, offered: list[str]) -> Reach:
    predictors = values.skeleton.build(
        values.shared_vector(), np.full(len(values.local), np.nan), values.fixed
    )
    # A deviation that nothing else reads can be estimated in closed form.
    in_noise = {n for noise in model.noise.values() for arg in noise.args for n in names(arg)}
    watched = [
        name
        for name in in_noise & set(model.constant_names)
        if isinstance(predictors, dict) and isinstance(predictors[name], Parameter)
    ]
    count, called = len(model.states), Event()

    def trace(ts: Array, y: Array, once: Any, changing: Any, constants: Any) -> Any:
        own = (
            predictors | {n: Parameter(v) for n, v in constants.items()} if watched else predictors
        )
        solver = _Stub(run=Run(Schedule(changing), 0.0, 0), called=called)
        ys = model.simulate(own, ts, once, solver)
        observed = model.observe(own, ts[0], y, dict(changing)) if model.observe else {}
        if not isinstance(observed, Mapping) or any(jnp.size(v) != 1 for v in observed.values()):
            raise ValueError(
                "observe is given one time and one state vector, and must return a dict with one "
                "number for each quantity, as in {'total': y[0] + y[1]}."
            )
        order.extend(observed)
        return [ys, *map(jnp.asarray, observed.values())]

    order: list[str] = []
    scalars = [dict.fromkeys(group, np.float64(0)) for group in (offered, offered, watched)]
    jaxpr = jax.make_jaxpr(trace)(np.zeros(count + 2), np.zeros(count), *scalars).jaxpr
    labels = [name for group in scalars for name in sorted(group)]

    def used_by(output: int) -> list[bool]:
        return dce_jaxpr(jaxpr, [i == output for i in range(len(order) + 1)])[1][2:]

    def labelled(used: Iterable[bool]) -> frozenset[str]:
        return frozenset(name for name, flag in zip(labels, used) if flag)

    if model.doses and not called.is_set():
        raise ValueError("The model has doses, but only solver.solve can give them. Solve with it.")
    solving = used_by(0)
    observing = {name: labelled(used_by(i + 1)) for i, name in enumerate(order)}
    known = {*model.states, *order, *model.constant_names, "t"}
    return Reach(
        tuple(dict.fromkeys([*model.states, *order])),
        labelled(solving) | (set(model.constant_names) - set(watched)),
        lambda expr: frozenset(names(expr)).union(*(observing.get(n, ()) for n in names(expr))),
        lambda name: name not in known or (name in offered and name not in order),
        labelled(solving[: len(offered)]),
        tuple(offered),
    )


def match(name: str, columns: Sequence[str], taken: Iterable[str]) -> str | None:
    """The column for a name. Another letter case counts if it is unique and nobody else's."""
    if name in columns:
        return name
    folded, taken = name.casefold(), set(taken)
    alike = [c for c in columns if c.casefold() == folded and c not in taken]
    rivals = [n for n in taken if n.casefold() == folded and n != name and n not in columns]
    if alike and (len(alike) > 1 or rivals):
        raise DataError(
            f"It is unclear whether {listing(alike)} in the data means {listing([name, *rivals])}. "
            "Spell the column exactly as the model does."
        )
    return alike[0] if alike else None


def inputs_of(reach: Reach, quantities: Iterable[Expr | str]) -> list[str]:
    """The inputs that measuring these needs, beyond those that solving does."""
    found = [reach.measuring(Name(q) if isinstance(q, str) else q) for q in quantities]
    return sorted(filter(reach.is_input, frozenset().union(*found) - reach.solving))
