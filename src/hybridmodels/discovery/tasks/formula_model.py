"""The one model that stands for every candidate of `discover`: its formula is data."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar, cast

import jax.numpy as jnp
import numpy as np
from jax import Array

from hybridmodels.data import Dataset
from hybridmodels.discovery.library.interpreter import Bytecode, TooLong, lower, run
from hybridmodels.equations import Distribution, Dose
from hybridmodels.expressions import Expr, Name, names, substitute
from hybridmodels.expressions.builders import call
from hybridmodels.inference.problem import Problem
from hybridmodels.models import Model
from hybridmodels.models.compiled import Compiled
from hybridmodels.models.dependencies import Dependencies
from hybridmodels.predictors import Parameter, freeze
from hybridmodels.solvers import Solver
from hybridmodels.solvers.status import Variant

from .formula_constants import placeholders
from .roles import Roles, values_of

MAX_CONSTANTS = 24
"""The room for a formula's constants, which are the first unknowns of the problem."""

ORIGIN = "#origin"
"""The column that has the table's own time at the problem's time 0."""

_INSTRUCTIONS = 112
_CONSTANTS, _FORMULA = "#constants", "#formula"  # they sort before any name of the user's
_NEGLIGIBLE = 1e-290
_EXTRA_STEPS = 2000  # beyond the samples; a candidate that needs more is dropped
# Any atol spares the checks by which a solve asks to be repeated with care.
_SOLVER = Solver(atol=_NEGLIGIBLE, max_steps=_EXTRA_STEPS)
_COMPILED = Compiled()

P = TypeVar("P", bound=Problem)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class _FormulaModel(Model):
    """Its functions are those below, which read nothing but their arguments."""

    measured: tuple[str, ...]
    inputs: tuple[str, ...]

    @property
    def source(self) -> str:
        return f"a formula for {self.measured} in {self.states} and {self.inputs}"

    @property
    def identity(self) -> Any:
        return self.source, *super().identity

    def declared_dependencies(self) -> Dependencies:
        read = frozenset(ORIGIN if name == "t" else name for name in self.inputs) | {_CONSTANTS}
        known = {*self.states, *self.measured, *self.constant_names, "t"}

        def measuring(expr: Expr) -> frozenset[str]:
            own = frozenset(names(expr))
            return own | read if not self.states and self.measured[0] in own else own

        return Dependencies(
            quantities=self.states or self.measured,
            solving=read if self.states else frozenset(),
            measuring=measuring,
            is_input=lambda name: name not in known,
        )


def bytecode_of(expressions: Sequence[Expr], variables: Sequence[str], constants: int) -> Bytecode:
    """For expressions in these variables, and in so many `placeholders`."""
    if constants > MAX_CONSTANTS:
        raise TooLong(f"There is room for {MAX_CONSTANTS} constants.")
    return lower(expressions, [*variables, *placeholders(MAX_CONSTANTS)], _INSTRUCTIONS)


def states_of(measured: Sequence[str], order: int) -> tuple[str, ...]:
    """Of second order, the positions and then the speeds. Order 0 has none."""
    return tuple(name + "'" * n for n in range(order) for name in measured)


def formula_problem(table: Dataset, roles: Roles, order: int, stiff: bool = False) -> Problem:
    """The model bound to a table that has the column `ORIGIN`. It has no formula yet.

    Only a `stiff` one may change to the stiff solver. Many poor candidates are stiff, and
    compiling for them would take longer than most searches.
    """
    states, statements = states_of(roles.measured, order), roles.statements
    blank = bytecode_of([Name("#0")] * (len(states) or 1), [*states, *roles.inputs], 0)
    # With a negligible typical size, each sensitivity is judged by the constant's present size.
    predictors = {
        _CONSTANTS: Parameter(np.full(MAX_CONSTANTS, _NEGLIGIBLE)),
        _FORMULA: freeze((blank, np.ones(len(states)))),
        **{name: Parameter(1.0, (0, None)) for name in statements.constants},
    }
    noise = {
        name: Distribution(own.family, tuple(map(_in_table_time, own.args)))
        for name, own in statements.noise.items()
    }
    model = _FormulaModel(
        predictors,
        partial(_solve, roles.inputs) if order else _no_states,
        states,
        _sizes,
        observe=None if order else partial(_observe, roles.measured[0], roles.inputs),
        noise=noise,
        doses=list(map(_from_origin, statements.doses)),
        compiled=_COMPILED,
        measured=roles.measured,
        inputs=roles.inputs,
    )
    problem = Problem.build(model, table, _SOLVER, whole_paths=True)
    return problem.with_variants(Variant.STIFF if stiff else Variant.FAST)


def stated_columns(data: Dataset, roles: Roles) -> dict[str, np.ndarray]:
    """The measured columns and those that doses and noise read, as the problem is to see them."""
    statements = roles.statements
    read = sorted(statements.names & data.columns.keys())
    as_given = [*roles.measured, *(dose.column for dose in statements.doses if dose.column)]
    filled = {name: values_of(data, name, fill=True) for name in read}
    return filled | {name: data.columns[name] for name in as_given}


def with_formula(problem: P, bytecode: Bytecode, sizes: np.ndarray) -> P:
    """The same compiled problem, for another formula. `sizes` are those of the states."""
    formula = freeze((bytecode, sizes))
    return cast(P, problem.with_frozen_values(problem.model.predictors | {_FORMULA: formula}))


def _in_table_time(expr: Expr) -> Expr:
    return substitute(expr, {"t": call("+", Name("t"), Name(ORIGIN))})


def _from_origin(dose: Dose) -> Dose:
    """The dose in the problem's time. One before the origin is in the start, and never comes."""
    origin = Name(ORIGIN)
    times = (
        call("if", call("<", time, origin), np.finfo(float).max, call("-", time, origin))
        for time in dose.times
    )
    return replace(dose, amount=_in_table_time(dose.amount), times=tuple(times))


def _sizes(predictors: Mapping[str, Any], covariates: object) -> Array:
    """As `y0`. Shooting replaces the states at once, so it only tells the solver their scale."""
    return predictors[_FORMULA][1]


def _evaluate(
    read: Sequence[str],
    predictors: Mapping[str, Any],
    t: Array,
    y: Array,
    inputs: Mapping[str, Array],
) -> Array:
    """The formula's outputs. `read` names the inputs that it takes, in order."""
    values = [t + inputs[ORIGIN] if name == "t" else inputs[name] for name in read]
    arguments = jnp.concatenate([y, jnp.array(values, float), predictors[_CONSTANTS]()])
    return run(predictors[_FORMULA][0], arguments)


def _solve(
    read: Sequence[str],
    predictors: Mapping[str, Any],
    ts: Array,
    covariates: object,
    y0: Array,
    solver: Solver,
) -> Array:
    return solver.solve(partial(_evaluate, read, predictors), ts, y0)


def _no_states(predictors: object, ts: Array, *unused: object) -> np.ndarray:
    return np.zeros((len(ts), 0))


def _observe(target: str, read: Sequence[str], *arguments: Any) -> dict[str, Array]:
    return {target: _evaluate(read, *arguments)[0]}
