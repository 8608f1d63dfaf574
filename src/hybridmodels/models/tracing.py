"""Find the `Dependencies` of a model: from its text, or by tracing the user's functions."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cache
from typing import Any, NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array

from hybridmodels.data import DataError
from hybridmodels.data.dataset import listing
from hybridmodels.equations import did_you_mean
from hybridmodels.expressions import Expr, names
from hybridmodels.predictors import Parameter, has_users_code, unfrozen
from hybridmodels.runtime import fingerprint
from hybridmodels.runtime.settings import require_float64
from hybridmodels.runtime.unstable import ClosedJaxpr, inputs_used_by
from hybridmodels.solvers.context import SolveContext
from hybridmodels.solvers.events import clock_input
from hybridmodels.solvers.schedule import Schedule
from hybridmodels.solvers.solver import Solver

from .dependencies import Code, Dependencies, match
from .from_text import reached
from .model import Model
from .values import Values

_WITH_EVENTS, _WITH_ALGEBRAIC = " with events", " with algebraic states"


def find_dependencies(
    model: Model, values: Values, columns: Sequence[str], solver: Solver | None = None
) -> Dependencies:
    """What `model` reads and gives, beside a table with these `columns`.

    Users' code is traced at every call, since nothing else shows whether it has changed.

    `values` are its predictors, taken apart. The result is cached on the model.
    """
    require_float64()
    solver = replace(solver or Solver(), seed=0)  # seeds reach a program as data
    declared = model.declared_dependencies()
    if declared:
        code, traced = None, None
    elif model.equations:
        code, traced = _code(model, values, (), solver), None
    else:
        traced = _trace_with_columns(model, values, columns, solver)
        code = Code(traced.digest, solver)
    known = model.compiled.dependencies
    key = (model.identity, values.skeleton, tuple(columns), code)
    if key not in known:
        dependencies = declared or (_of_python(model, traced) if traced else _of_text(model))
        solving = set(dependencies.solving)
        for dose in model.doses:
            solving |= dependencies.measuring(dose.amount) - {dose.column}
            solving.update(*(dependencies.measuring(x) - {dose.column} for x in dose.timing))
        known[key] = dependencies._replace(solving=frozenset(solving), code=code)
    return known[key]


def has_changed(model: Model, values: Values, offered: Sequence[str], code: Code | None) -> bool:
    """Whether the user's code now computes something else than it did as `code`.

    Code that differs from each trace to the next, as with a callback, never counts as changed.
    """
    if code is None:
        return False
    now = _code(model, values, offered, code.solver)
    return now != code and now == _code(model, values, offered, code.solver)


def _code(model: Model, values: Values, offered: Sequence[str], solver: Solver) -> Code | None:
    """A digest of what the user's code computes now, by which to notice that it has changed.

    That code is a Python model's functions, traced with the covariates `offered`, or a text model's
    predictors of the user's own classes. None if there is neither.
    """
    system = model.equations
    if system is None:
        return Code(_trace(model, values, list(offered), solver).digest, solver)
    users_rates = [name for name in system.learned if has_users_code(model.predictors.get(name))]
    if not users_rates:
        return None

    rates = unfrozen({name: model.predictors[name] for name in users_rates})

    def evaluate(arrays: Any, inputs: Any) -> Any:
        return [rate(inputs[name]) for name, rate in eqx.combine(arrays, rates).items()]

    inputs = {
        name: dict.fromkeys(system.learned[name].inputs, np.float64(0)) for name in users_rates
    }
    traced = _trace_now(model, evaluate, eqx.filter(rates, eqx.is_array), inputs)
    return Code(fingerprint.digest(traced), solver)


def _trace_now(model: Model, function: Callable[..., Any], *args: Any) -> ClosedJaxpr:
    """The trace of `function`, with no part taken from an earlier version of the user's code.

    Tracing afresh takes several times as long, so it is kept for the models that need it.
    """
    if not model.compiled.needs_fresh_traces:
        traced = fingerprint.trace(function, *args, afresh=False)
        if not fingerprint.has_kept_traces(traced.jaxpr):
            return traced
        model.compiled.needs_fresh_traces = True
    return fingerprint.trace(function, *args, afresh=True)


def _of_text(model: Model) -> Dependencies:
    """What a text model can output, and which names its states and expressions depend on."""
    system = model.equations
    assert system is not None
    before_start = system.equilibration.expressions if system.equilibration else ()
    moving = [*system.rates.values(), *system.initial.values(), *system.beside_rates]
    return Dependencies(
        (*system.states, *system.definitions, *system.learned),
        frozenset(reached(system, [*moving, *before_start])),
        cache(system.depends),
        frozenset(system.inputs).__contains__,
        has_events=bool(system.events),
        has_algebraic=bool(system.algebraic),
    )


@dataclass(frozen=True)
class _StubSolver(Solver):
    """Passes dependencies on, and solves nothing."""

    calls: list[str] = field(default_factory=list, kw_only=True, compare=False, repr=False)
    """The settings of each solve, which users may have replaced."""

    def solve(self, f: Any, ts: Any, y0: Any, diffusion: Any = None) -> Array:
        """A stand-in for the solution, shaped like it, that reads all that a real solve would.

        Its values mean nothing. It lets a trace show which inputs reach the states.
        """
        marks = _WITH_EVENTS * bool(self.events) + _WITH_ALGEBRAIC * bool(self.algebraic)
        self.calls.append(repr(self) + marks)
        ts, y0 = jnp.asarray(ts, float), jnp.asarray(y0, float)
        # Values of their own, so that a trace tells reading `y` from reading `y0`.
        t, y = -ts[0], -y0
        inputs, functions = self.inputs(0.0), [f, diffusion]
        functions += [self.algebraic.residuals] if self.algebraic else []
        if self.events:
            times = self.events.clocks.times
            inputs |= {clock_input(i): time for i, time in enumerate(times)}
            functions += [*self.events.conditions, *self.events.values]
        terms = [function(t, y, inputs) for function in functions if function]
        y = y0 + sum(jnp.asarray(term, float).sum() for term in terms)
        return jnp.broadcast_to(y, (len(ts), *y0.shape))


class _TracedModel(NamedTuple):
    """The trace of a Python model. Its outputs are the states, and then the `observed`.

    Its last inputs are the `offered` covariates as constants, the same as they vary in time, and
    the `watched` constants of the noise, each group sorted by name.
    """

    traced: ClosedJaxpr
    offered: list[str]
    watched: list[str]
    observed: list[str]
    digest: str
    has_events: bool
    has_algebraic: bool


def _trace_with_columns(
    model: Model, values: Values, columns: Sequence[str], solver: Solver
) -> _TracedModel:
    """Trace the user's functions, with every column that is no state on offer as a covariate.

    If they ask for a column in another letter case, that spelling is added and they are traced
    again.
    """
    offered = [column for column in columns if column not in model.states]
    while True:
        try:
            return _trace(model, values, offered, solver)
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


def _trace(model: Model, values: Values, offered: list[str], solver: Solver) -> _TracedModel:
    """Trace `simulate_fn` and `observe`, with each covariate as an input of its own."""
    # Each constant of the noise is an input too: one that nothing else reads has a closed form.
    in_noise = {n for noise in model.noise.values() for arg in noise.args for n in names(arg)}
    watched = [
        name
        for name in sorted(in_noise & set(model.constant_names))
        if isinstance(model.predictors, dict)
        and isinstance(unfrozen(model.predictors[name]), Parameter)
    ]
    settings = {each.name: getattr(solver, each.name) for each in fields(solver) if each.compare}
    solver_calls: list[str] = []
    observed_names: list[str] = []

    def run(
        numbers: Any,
        ts: Array,
        t: Array,
        y: Array,
        fixed_inputs: Any,
        varying_inputs: Any,
        noise_constants: Any,
    ) -> Any:
        """The states at `ts`, and then each observed quantity at `t` and `y`.

        The covariates come twice, to tell those that are read as fixed from those read in time.
        """
        predictors = values.skeleton.build(*numbers)
        if watched:
            predictors = predictors | {
                name: Parameter(value) for name, value in noise_constants.items()
            }
        solver_calls.clear()
        stub = _StubSolver(
            **settings, context=SolveContext(Schedule(varying_inputs), 0.0, 0), calls=solver_calls
        )
        ys = model.simulate(predictors, ts, fixed_inputs, stub)
        observed = model.observe(predictors, t, y, dict(varying_inputs)) if model.observe else {}
        if not isinstance(observed, Mapping) or any(jnp.size(v) != 1 for v in observed.values()):
            raise ValueError(
                "observe is given one time and one state vector, and must return a dict with one "
                "number for each quantity, as in {'total': y[0] + y[1]}."
            )
        observed_names[:] = observed
        return [ys, *map(jnp.asarray, observed.values())]

    count = len(model.states)
    numbers = values.shared_vector(), np.zeros(len(values.local)), values.fixed
    scalars = [dict.fromkeys(group, np.float64(0)) for group in (offered, offered, watched)]
    traced = _trace_now(
        model, run, numbers, np.zeros(count + 2), np.float64(0), np.zeros(count), *scalars
    )
    for what in ("doses", "events", "algebraic"):
        if getattr(model, what) and not solver_calls:
            what = what.replace("algebraic", "algebraic states")
            raise ValueError(
                f"The model has {what}, but only solver.solve can give them. Solve with it."
            )
    return _TracedModel(
        traced,
        offered,
        watched,
        observed_names,
        fingerprint.digest(traced, observed_names, solver_calls),
        any(_WITH_EVENTS in call for call in solver_calls),
        any(_WITH_ALGEBRAIC in call for call in solver_calls),
    )


def _of_python(model: Model, trace: _TracedModel) -> Dependencies:
    """The dependencies of a Python model: which inputs of its trace reach each output."""
    offered, watched, observed = trace.offered, trace.watched, trace.observed
    labels = [name for group in (offered, offered, watched) for name in sorted(group)]

    def used_by(output: int) -> list[bool]:
        """For each of `labels`, whether this output of the trace depends on it."""
        used = inputs_used_by(trace.traced.jaxpr, output)
        return used[len(used) - len(labels) :]

    def labelled(used: Iterable[bool]) -> frozenset[str]:
        return frozenset(name for name, flag in zip(labels, used) if flag)

    solving = used_by(0)
    observing = {name: labelled(used_by(i + 1)) for i, name in enumerate(observed)}
    known = {*model.states, *observed, *model.constant_names, "t"}

    def measuring(expr: Expr) -> frozenset[str]:
        return frozenset(names(expr)).union(*(observing.get(name, ()) for name in names(expr)))

    return Dependencies(
        quantities=tuple(dict.fromkeys([*model.states, *observed])),
        solving=labelled(solving) | (set(model.constant_names) - set(watched)),
        measuring=measuring,
        is_input=lambda name: name not in known or (name in offered and name not in observed),
        as_constants=labelled(solving[: len(offered)]),
        offered=tuple(offered),
        has_events=trace.has_events,
        has_algebraic=trace.has_algebraic,
    )
