"""Turn a parsed system into the predictors and functions that a Python user would write."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from hybridmodels.equations import ModelError, System
from hybridmodels.equations.writing import event_text
from hybridmodels.expressions import Call, Expr, Name, Num, reduce_tree
from hybridmodels.predictors import Parameter
from hybridmodels.predictors.effects import RandomEffect
from hybridmodels.solvers.steady_state import steady_state

from .diffusion import stochastic_terms
from .events import Scope, with_statements
from .vector_field import evaluate, vector_field


def constants(system: System) -> dict[str, Any]:
    """A `Parameter` for each fitted constant of a text model, by name.

    Those in exponents move by differences. Learned functions are added once there are data.
    """
    linear = _in_exponents(system)
    return {
        name: Parameter(
            c.start,
            (c.lower, c.upper),
            warp="linear" if name in linear else None,
            per_experiment=c.per_experiment,
            per=c.per,
            random=[RandomEffect(*variation) for variation in c.random],
        )
        for name, c in system.constants.items()
    }


def _in_exponents(system: System) -> set[str]:
    """The names that stand in an exponent which does not depend on time.

    Such energies and logarithms trade off against logarithms of other constants in straight lines.
    """
    timed = {"t"}  # exp(-k * t) makes k a rate like any other
    exponents: list[Expr] = []

    def visit(node: Expr, args: list[bool]) -> bool:
        """Whether `node` depends on time, given which of its arguments do."""
        if isinstance(node, Call) and node.op in ("exp", "^", "arrhenius"):
            position = 0 if node.op == "exp" else 1
            if not args[position]:
                exponents.append(node.args[position])
        return node.name in timed if isinstance(node, Name) else any(args)

    for name, expr in system.definitions.items():
        if reduce_tree(expr, visit):
            timed.add(name)
    for expr in system.expressions():
        reduce_tree(expr, visit)
    return reached(system, exponents)


def start_fn(system: System) -> Callable[..., Array]:
    """A function `(predictors, covariates)` that gives a text model's states at time 0."""
    starts = [system.initial.get(state, Num(0.0)) for state in system.states]

    def y0(predictors: Any, covariates: Mapping[str, Any]) -> Array:
        return jnp.array(evaluate(system, starts, predictors, 0.0, None, covariates), float)

    return y0


def equilibration_reads(system: System) -> list[str]:
    """The inputs and constants that can give two experiments different steady states."""
    assert system.equilibration is not None
    before = replace(system, definitions=system.definitions | system.equilibration.changes)
    read = reached(before, [*system.rates.values(), *system.initial.values(), *system.beside_rates])
    own = (*system.constants, *system.inputs)
    return [name for name in own if name in read and name not in before.definitions]


def _scope(system: System, predictors: Any, solver: Any) -> Scope:
    """The meaning of the names in its events and algebraic equations."""
    context = solver.context
    fixed = {*system.constants, *(context.schedule.constant if context else ())}
    reverse = context is not None and context.reverse
    return Scope(
        system.states,
        lambda wanted, t, y, inputs: evaluate(system, wanted, predictors, t, y, inputs, reverse),
        (fixed - {*system.states, *system.learned}).__contains__,
        system.definitions,
        tuple(system.initial),
    )


def _before_the_start(system: System, predictors: Any, y0: Array, solver: Any) -> Any:
    """The solver with the events that do not read t, and with t and all inputs as at time 0."""
    scope, inputs = _scope(system, predictors, solver), solver.inputs(0.0)
    held = scope._replace(evaluate=lambda wanted, t, y, _: scope.evaluate(wanted, 0.0, y, inputs))
    timeless = [event for event in system.events if "t" not in reached(system, [event.condition])]
    for event in timeless:
        if "t" in reached(system, event.expressions):
            raise ModelError(
                f"{system.source}: '{event_text(event)}' reads t, and could fire while the model "
                "equilibrates. Add 'and t > 0' to its condition, or set nothing from t."
            )
    return with_statements(solver, timeless, system.algebraic, held, y0)


def _equilibrated(system: System, predictors: Any, y0: Array, span: Array, solver: Any) -> Array:
    """The states at time 0 of a model with an `equilibrate` line.

    They are the steady state under that line's changes, followed by its resets. An experiment that
    fails the line's condition keeps `y0`. `span` is the experiment's last time.
    """
    equilibration, inputs = system.equilibration, solver.inputs(0.0)
    assert equilibration is not None
    before = replace(system, definitions=system.definitions | equilibration.changes)
    field = vector_field(before, predictors, constant=inputs)
    start = start_fn(before)(predictors, inputs)
    wanted = (
        evaluate(system, [equilibration.condition or Num(1)], predictors, 0.0, y0, inputs)[0] != 0
    )
    read = [Num(0.0), *map(Name, equilibration_reads(system))]  # never empty, so it can be NaN
    key = jnp.array(evaluate(system, read, predictors, 0.0, None, inputs), float)
    if system.beside_rates:
        solver = _before_the_start(before, predictors, start, solver)
    y = steady_state(solver, field, inputs, start, span, wanted, key)
    after = [equilibration.resets.get(state, Name(state)) for state in system.states]
    return jnp.where(wanted, jnp.stack(evaluate(system, after, predictors, 0.0, y, inputs)), y0)


def simulate_fn(system: System) -> Callable[..., Array]:
    """The function that solves one experiment of a text model, giving `(times, states)`."""

    def simulate(predictors: Any, ts: Array, covariates: Any, y0: Array, solver: Any) -> Any:
        """The states at the times `ts`, from `y0` or a steady state, by the ODE or the SDE."""
        if not system.states:
            return np.zeros((len(ts), 0))
        if system.equilibration:
            y0 = _equilibrated(system, predictors, y0, ts[-1], solver)
        if system.beside_rates:
            scope = _scope(system, predictors, solver)
            solver = with_statements(solver, system.events, system.algebraic, scope, y0)
        if solver.calculus == "sde":
            drift, noise = stochastic_terms(system, predictors, solver.system_size)
            return solver.solve(drift, ts, y0, noise)
        reverse = solver.context is not None and solver.context.reverse
        return solver.solve(vector_field(system, predictors, reverse, covariates), ts, y0)

    return simulate


def reached(system: System, expressions: Iterable[Expr]) -> set[str]:
    """Every name on which these expressions depend."""
    leaves: set[Expr] = set()  # a part that they share is visited once
    reduce_tree(
        Call("+", tuple(expressions)), lambda node, args: None if args else leaves.add(node)
    )
    return set(system.depends(Call("+", tuple(leaves))))
