"""A model: predictors, and a function that simulates one experiment with them."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import lru_cache
from typing import Any
from uuid import uuid4

import jax.numpy as jnp
import numpy as np
from jax import Array

from hybridmodels.equations import System, parse, read_system
from hybridmodels.expressions import Expr
from hybridmodels.expressions.evaluate import evaluate_all
from hybridmodels.predictors import Parameter, unfrozen
from hybridmodels.runtime.worker_cache import WorkerCache, init_arguments
from hybridmodels.solvers.solver import Solver

from . import from_text, gates, vector_field
from .compiled import Compiled
from .dependencies import Dependencies
from .depletion import with_needed_gates
from .events import Scope, with_statements
from .statements import (
    read_algebraic,
    read_derived,
    read_doses,
    read_events,
    read_noise,
    read_priors,
)

_ON_WORKER: WorkerCache[dict[str, Any]] = WorkerCache()


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """Predictors, and `simulate_fn(predictors, ts, covariates, y0, solver)`.

    `simulate_fn` returns the states of one experiment, a row for each time. `y0` holds the states
    at time 0, or is a function `(predictors, covariates)` that gives them; they are 0 by default.
    `observe(predictors, t, y, covariates)` returns further measured quantities by name.

    `noise` is a noise model of the model language such as `"lognormal(sigma)"`, a known deviation,
    `"shared"` for one estimated deviation, or a dict of these by quantity. `doses` are `add`
    statements, `hold` names the inputs that keep their last value, and `priors` gives a prior such
    as `"lognormal(0, 1)"` by constant. `derived` names numbers to report, such as
    `{"DT50": "time_when(A < 50)"}`.

    `events` are `when` statements, and `algebraic` are `solve` statements. A state that one of the
    latter fixes is among the `states`: `y0` has its first guess, and its rate is not used.
    """

    predictors: Any
    simulate_fn: Callable[..., Any]
    states: tuple[str, ...]
    y0: Any = None
    _: KW_ONLY
    observe: Callable[..., Mapping[str, Any]] | None = None
    noise: Any = None
    doses: Any = ()
    events: Any = ()
    algebraic: Any = ()
    hold: tuple[str, ...] = ()
    priors: Any = None
    derived: Any = None
    equations: System | None = None
    compiled: Compiled = field(default_factory=Compiled)
    prior_mean: np.ndarray | None = None
    """Of the weights in the fit that gave these predictors. Fitting them again keeps it."""

    def __post_init__(self) -> None:
        """Check the arguments, and bring starts, noise, priors and doses into their one form."""
        states = (self.states,) if isinstance(self.states, str) else tuple(self.states)
        if len(set(states)) < len(states) or not all(isinstance(s, str) for s in states):
            raise ValueError(f"states must be distinct names, as in ('A', 'B'); got {states}.")
        if not callable(self.simulate_fn):
            raise ValueError(
                "simulate_fn must be a function (predictors, ts, covariates, y0, solver)."
            )
        checked = {
            "states": states,
            "y0": self.y0 if callable(self.y0) else _start(self.y0, states),
            "noise": read_noise(self.noise),
            "priors": read_priors(self.priors),
            "derived": read_derived(self.derived),
            "doses": read_doses(self.doses, states, list(by_name(self.predictors))),
            "hold": (self.hold,) if isinstance(self.hold, str) else tuple(self.hold),
        }
        if self.equations is None:  # a text has been checked as a whole
            checked["algebraic"] = read_algebraic(self.algebraic, states, checked["doses"])
            checked["events"] = read_events(self.events, states, checked["algebraic"])
        for name, value in checked.items():
            object.__setattr__(self, name, value)

    @staticmethod
    def parse(source: str, name: str = "the model") -> "Model":
        """A model from text in the model language."""
        return Model.from_equations(parse(source, name))

    @staticmethod
    def from_equations(system: System) -> "Model":
        """A model from a parsed text, with its fitted constants at their starting values."""
        simulate_fn, y0, compiled = _functions_of(system)
        return Model(
            from_text.constants(system),
            simulate_fn,
            system.states,
            y0,
            noise=system.noise,
            doses=system.doses,
            events=system.events,
            algebraic=system.algebraic,
            hold=system.held,
            priors=system.priors,
            derived=system.endpoints,
            equations=system,
            compiled=compiled,
        )

    def with_predictors(self, predictors: Any) -> "Model":
        """The same model with other predictors, such as those of a fit."""
        system = self.equations
        for name, constant in system.constants.items() if system else ():
            given = predictors.get(name) if isinstance(predictors, dict) else None
            if constant.random and isinstance(given, Parameter) and not given.random:
                raise ValueError(
                    f"The model has 'random {name}', but its new Parameter has no random=. Give it "
                    "that, or change the text."
                )
        if system and system.learned and isinstance(predictors, dict):
            # `Fit.predictors` has the whole of a rate that is near a formula, and no gates.
            predictors = {n: x for n, x in predictors.items() if n not in system.definitions}
            predictors = gates.only_gate_widths(self.predictors) | predictors
            are_new = self.predictors.keys().isdisjoint(system.learned)
            if are_new and predictors.keys() >= system.learned.keys():
                predictors = with_needed_gates(
                    system, predictors, gates.gate_widths(system, predictors)
                )
        return replace(self, predictors=predictors, prior_mean=None)

    @property
    def identity(self) -> Any:
        """What a compiled program depends on, beside the structure of the predictors.

        The functions of a text model never change. Users' own are known by their `Code`.
        """
        functions = (self.simulate_fn, self.y0, self.observe) if self.equations else ()
        statements = self.doses, self.events, self.algebraic, tuple(self.noise.items())
        return *functions, self.states, *statements

    @property
    def source(self) -> str | None:
        """A text that determines what its functions compute, by which their trace can be kept.

        There is none for users' own functions, which may read anything.
        """
        return self.equations.to_text() if self.equations else None

    def declared_dependencies(self) -> Dependencies | None:
        """What a subclass with a `source` reads, which spares tracing its functions to find out."""
        return None

    @property
    def fingerprint(self) -> str:
        """For checkpoints. What users' own functions compute is in that of a `Program`."""
        return str(self)

    def reduce_for_worker(self) -> tuple[Callable[..., "Model"], tuple[Any, ...]]:
        """How to pickle the model for a cluster: a function that rebuilds it, and its arguments.

        Compiled code stays behind. A token lets a worker find what it has compiled for the model.
        """
        token = self.compiled.tokens.setdefault(self.identity, uuid4().hex)
        return _model_on_worker, (
            type(self),
            token,
            init_arguments(self) | {"compiled": Compiled()},
        )

    def start(self, predictors: Any, inputs: Mapping[str, Any]) -> Array:
        """The stated states at time 0, checked."""
        start = self.y0(predictors, inputs) if callable(self.y0) else self.y0
        y0, count = jnp.atleast_1d(jnp.asarray(start, float)), len(self.states)
        if y0.shape != (count,):
            raise ValueError(
                f"y0 returns shape {y0.shape}, but there are {count} states. "
                f"Return one value for each of {', '.join(self.states)}."
            )
        return y0

    def simulate(
        self, predictors: Any, ts: Array, covariates: Any, solver: Solver, y0: Array | None = None
    ) -> Array:
        """The states `(times, states)` of one experiment, from the user's functions, checked."""
        y0, count = (
            self.start(predictors, solver.inputs(0.0)) if y0 is None else y0,
            len(self.states),
        )
        if self.equations is None and (self.events or self.algebraic):
            scope = self._scope(predictors, y0, solver)
            solver = with_statements(solver, self.events, self.algebraic, scope, y0)
        ys = self.simulate_fn(predictors, ts, dict(covariates), y0, solver)
        shape = getattr(ys, "shape", None)
        if shape != (len(ts), count) and (shape, count) != (ts.shape, 1):
            got = f"a {type(ys).__name__}" if shape is None else f"shape {shape}"
            raise ValueError(
                f"simulate_fn returns {got} for {len(ts)} times and {count} states. Return an "
                "array of shape (len(ts), len(states)), with a column for each of "
                f"{', '.join(self.states)}."
            )
        return jnp.asarray(ys, float).reshape(len(ts), count)

    def _scope(self, predictors: Any, y0: Array, solver: Solver) -> Scope:
        """The meaning of the names in the events and algebraic equations of a Python model."""
        context = solver.context
        fixed = {*by_name(predictors), *(context.schedule.constant if context else ())}
        observed = self.observe(predictors, 0.0, y0, solver.inputs(0.0)) if self.observe else {}
        reverse = context is not None and context.reverse
        return Scope(
            self.states,
            lambda wanted, t, y, inputs: self.evaluate(wanted, predictors, t, y, inputs, reverse),
            (fixed - {*self.states, *observed}).__contains__,
            {},
        )

    def evaluate(
        self,
        expressions: Sequence[Expr],
        predictors: Any,
        t: Any,
        y: Any,
        inputs: Mapping[str, Any],
        reverse: bool = False,
    ) -> list[Array]:
        """The value of each expression at the time `t`, the states `y` and these `inputs`.

        Names in them may also be constants, or the quantities that `observe` gives. `reverse` says
        that they will be differentiated in reverse mode.
        """
        if self.equations is not None:
            return vector_field.evaluate(
                self.equations, expressions, predictors, t, y, inputs, reverse
            )
        observed = self.observe(predictors, t, y, dict(inputs)) if self.observe else {}
        constants = by_name(predictors)

        def lookup(name: str) -> Any:
            """The value of a name: an observed quantity, a state, a constant, time or an input."""
            if name in observed:
                return observed[name]
            if name in self.states:
                return y[self.states.index(name)]
            if name in constants:
                return (
                    constants[name]() if isinstance(constants[name], Parameter) else constants[name]
                )
            return t if name == "t" else inputs[name]

        return evaluate_all(expressions, lookup, reverse=reverse)

    @property
    def timeless(self) -> bool:
        return self.equations is not None and self.equations.timeless

    @property
    def constant_names(self) -> tuple[str, ...]:
        """What noise models and doses can refer to: the top level of the predictors."""
        return tuple(by_name(self.predictors))

    def constant(self, name: str) -> Any:
        """The predictor of one of the `constant_names`."""
        return unfrozen(by_name(self.predictors)[name])

    def odes(self) -> str:
        """The differential equations of a text model."""
        if self.equations is None:
            raise ValueError("A Python model has no equations to print; see its simulate_fn.")
        return self.equations.odes()

    def __str__(self) -> str:
        return repr(self) if self.equations is None else self.equations.text

    def __repr__(self) -> str:
        return f"<Model of {', '.join(self.states) or 'no states'}>"


@lru_cache(maxsize=32)
def _functions_of(system: System) -> tuple[Any, Any, Compiled]:
    """`simulate_fn`, `y0` and their cache. The same text gets the same, and compiles nothing."""
    return from_text.simulate_fn(system), from_text.start_fn(system), Compiled()


def _model_on_worker(kind: type[Model], token: str, arguments: dict[str, Any]) -> Model:
    """A model that has been sent to a worker, with what the worker has compiled for it before.

    A text model's programs are found by the identity of its functions, which each copy would
    change. Users' functions are taken as sent, with the present values of the globals they read.
    """
    first = _ON_WORKER.get(token, lambda: arguments)
    functions = ("simulate_fn", "y0", "observe") if arguments["equations"] else ()
    shared = {name: first[name] for name in (*functions, "compiled")}
    model = object.__new__(kind)  # it was checked where it was built
    vars(model).update(arguments | shared)
    return model


def by_name(predictors: Any) -> Mapping[str, Any]:
    """The top level of the predictors: the items of a dict, or the fields of a module."""
    named = predictors if isinstance(predictors, Mapping) else getattr(predictors, "__dict__", {})
    return {key: value for key, value in named.items() if isinstance(key, str)}


def _start(y0: Any, states: tuple[str, ...]) -> tuple[float, ...]:
    """A number for each state, from None, a number, a sequence or a dict by name."""
    if isinstance(y0, Mapping) and set(y0) <= set(states):
        y0 = [y0.get(name, 0.0) for name in states]
    try:
        start = tuple(map(float, [0.0] * len(states) if y0 is None else y0))
    except (TypeError, ValueError):
        start = (float(y0),) if isinstance(y0, int | float) else None
    if start is None or len(start) != len(states):
        raise ValueError(
            f"y0 is {y0!r}, but the states are {', '.join(states)}. Give one number for each "
            "state, or a function (predictors, covariates) that returns them."
        )
    return start


def read_model(path: str | os.PathLike[str]) -> Model:
    """A model from a file in the model language."""
    return Model.from_equations(read_system(path))
