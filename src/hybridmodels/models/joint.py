"""Several models as one, so that they can be fitted together with predictors in common.

The input `PART` says which of them an experiment follows. The others are solved over no time.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from hybridmodels.expressions import Call, Expr, Name, Num
from hybridmodels.expressions.builders import call
from hybridmodels.solvers.schedule import Schedule
from hybridmodels.solvers.solver import Solver
from hybridmodels.solvers.status import SolveOutcome, Status

from .model import Model

PART = "model"


class Part(NamedTuple):
    model: Model
    gives: Mapping[str, str]
    """For each name under which the joint model gives a quantity of this one, its own name."""
    noise: Mapping[str, Any]
    """By those names."""


@dataclass(frozen=True, eq=False)
class _Functions:
    """Those of the joint model. States of the same name share a place."""

    parts: Sequence[Part]
    states: tuple[str, ...]

    def _each(self, predictors: Any, inputs: Mapping[str, Any]) -> Any:
        """For each part: whether it is the experiment's, its predictors, and its states' places."""
        for number, part in enumerate(self.parts, 1):
            own = {name: predictors[name] for name in part.model.predictors}
            places = np.array([self.states.index(name) for name in part.model.states], int)
            yield part, inputs[PART] == number, own, places

    def y0(self, predictors: Any, inputs: Mapping[str, Any]) -> Array:
        y, zero = jnp.full(len(self.states), jnp.nan), jnp.zeros(len(self.states))
        for part, is_own, own, places in self._each(predictors, inputs):
            y = jnp.where(is_own, zero.at[places].set(part.model.start(own, inputs)), y)
        return y

    def simulate(self, predictors: Any, ts: Array, inputs: Any, y0: Array, solver: Solver) -> Array:
        ys, context = jnp.tile(0 * y0, (len(ts), 1)), solver.context
        assert context is not None
        for part, is_own, own, places in self._each(predictors, inputs):
            start = jnp.where(is_own, y0[places], part.model.start(own, solver.inputs(0.0)))
            schedule = _of_states(context.schedule, places, len(self.states))
            inner = replace(context, schedule=schedule, steady_state=None)
            found = part.model.simulate(
                own, jnp.where(is_own, ts, 0.0), inputs, replace(solver, context=inner), start
            )
            for outcome in inner.outcomes:
                status = jnp.where(is_own, outcome.status, Status.SOLVED)
                context.report(SolveOutcome(status, *outcome[1:]))
            ys = jnp.where(is_own, ys.at[:, places].set(found), ys)
        return ys

    def observe(self, predictors: Any, t: Any, y: Array, inputs: Any) -> dict[str, Array]:
        found = {}
        for part, is_own, own, places in self._each(predictors, inputs):
            states = jnp.where(is_own, y[places], part.model.start(own, inputs))
            wanted = [Name(name) for name in part.gives.values()]
            for name, value in zip(part.gives, part.model.evaluate(wanted, own, t, states, inputs)):
                found[name] = jnp.where(is_own, value, found.get(name, 0 * y.sum()))
        return found


def _of_states(schedule: Schedule, places: np.ndarray, count: int) -> Schedule:
    """As it acts on the states at these places, of so many."""
    doses, own = schedule.doses, places.tolist()
    infused = tuple((name, own.index(i)) for name, i in schedule.infused if i in own)
    if doses is None:
        return schedule._replace(infused=infused)

    def increment(t: Array, y: Array, *others: Any) -> Array:
        whole = jnp.zeros(count).at[places].set(y)
        return doses.increment(t, whole, *others)[places]

    return schedule._replace(infused=infused, doses=doses._replace(increment=increment))


def _only_in(number: int, expr: Expr, otherwise: Expr) -> Expr:
    is_own = call("<", call("abs", call("-", Name(PART), Num(number))), Num(0.5))
    return Call("if", (is_own, expr, otherwise))


def _derived(parts: Sequence[Part]) -> dict[str, Expr]:
    """Each is NaN in the experiments of a model that does not have it."""
    found: dict[str, Expr] = {}
    for number, (model, gives, _) in enumerate(parts, 1):
        formulas = [n for n in (model.equations.derived if model.equations else ()) if n in gives]
        own = {name: Call("value_at", (Name(name), Num(0))) for name in formulas} | model.derived
        for name, expr in own.items():
            found[name] = _only_in(number, expr, found.get(name, Call("/", (Num(0), Num(0)))))
    return found


def joint_model(parts: Sequence[Part]) -> Model:
    """Of the predictors that have one name, the first stands for all."""
    models = [part.model for part in parts]
    states = tuple(dict.fromkeys(name for model in models for name in model.states))
    functions = _Functions(parts, states)

    def first(each: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
        return {name: next(x[name] for x in each if name in x) for own in each for name in own}

    return Model(
        first([model.predictors for model in models]),
        functions.simulate,
        states,
        functions.y0,
        observe=functions.observe,
        noise=first([part.noise for part in parts]),
        doses=[
            replace(dose, amount=_only_in(i, dose.amount, Num(0)))
            for i, model in enumerate(models, 1)
            for dose in model.doses
        ],
        hold=tuple(dict.fromkeys(name for model in models for name in model.hold)),
        priors=first([model.priors for model in models]),
        derived=_derived(parts),
    )
