"""`hm.iterate`: a fixed iteration around a learnable step."""

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, NamedTuple

import jax
import numpy as np

from hybridmodels.data import Experiment
from hybridmodels.equations import Learned, parse
from hybridmodels.equations.writing import learned_text
from hybridmodels.expressions import Call, Expr, Name, Num, substitute, to_text
from hybridmodels.expressions.collecting import collect
from hybridmodels.expressions.printing import number_text
from hybridmodels.models import Model
from hybridmodels.models.decompiling import decompile
from hybridmodels.models.supplied import as_learned, fit_statement, supply
from hybridmodels.predictors import Parameter
from hybridmodels.solvers import Solver

from .arguments import check_count
from .circuits import Circuit
from .fitting import fit
from .result import Fit


class Decompiled(NamedTuple):
    recurrence: str
    """Such as `C(n+1) = 0.97*C(n)`, a line for each state."""
    ode: str
    """Such as `dC/dt = -0.3*C`: the ODE whose forward difference is that recurrence."""
    model: Model
    """That ODE at full precision. Under the discrete calculus it is the iteration."""

    def __str__(self) -> str:
        return f"{self.recurrence}\n{self.ode}"


@dataclass(frozen=True, eq=False, repr=False)
class Iteration:
    """`model` under the discrete calculus. `hm.fit`, `hm.simulate` and `hm.verify` take it."""

    model: Model
    solver: Solver
    times: np.ndarray
    """Of the start and of each step."""

    def fit(self, values: Any, **options: Any) -> Fit:
        """`hm.fit` to the values after each step, which the start's may precede.

        Several states have a column each. A table with times is taken as it is.
        """
        if isinstance(values, Sequence | np.ndarray | jax.Array) and not isinstance(values, str):
            are_experiments = len(values) and isinstance(values[0], Experiment)
            values = values if are_experiments else [self._experiment(values)]
        return fit(self, values, **options)

    def _experiment(self, values: Any) -> Experiment:
        """The values after each step, which those at the start may precede, as an `Experiment`."""
        table, states, n = np.asarray(values, float), self.model.states, len(self.times) - 1
        if len(table) not in (n, n + 1) or table.size != len(table) * len(states):
            raise ValueError(
                f"The values have shape {table.shape}. Give a row for each of the {n} steps, or "
                f"{n + 1} with the start, and a column for each of {', '.join(states)}."
            )
        return Experiment(
            self.times[-len(table) :], dict(zip(states, table.reshape(len(table), -1).T))
        )

    def decompile(self, fitted: Fit | None = None, digits: int = 6) -> Decompiled:
        """The recurrence and its ODE, with the values of a fit or else the starting values."""
        model = fitted.model if fitted else self.model
        system, dt = model.equations, Num(self.times[1])
        if system is None or system != self.model.equations:
            raise ValueError(
                "This is the fit of another model. Pass what this iteration's fit gave."
            )
        known: dict[str, Any] = {
            name: value
            for name, constant in system.constants.items()
            if not constant.varies and np.isfinite(value := model.predictors[name].value)
        }
        numbers = {name: Num(value) for name, value in known.items()}
        for name, expr in system.definitions.items():
            known[name] = substitute(expr, known)
        rates = {state: collect(substitute(rate, known)) for state, rate in system.rates.items()}
        now = {state: Name(f"{state}(n)") for state in rates}

        def line(left: str, expr: Expr) -> str:
            return f"{left} = {to_text(expr, digits).replace(' * ', '*')}"

        def following(state: str) -> Expr:
            """The next value of a state: state + dt * rate, simplified, in terms of `state(n)`."""
            change = Call("*", (dt, substitute(system.rates[state], known)))
            return substitute(collect(Call("+", (Name(state), change))), now)

        settled = replace(
            system,
            rates=rates,
            definitions=numbers | system.definitions,
            priors={},
            constants={name: c for name, c in system.constants.items() if name not in numbers},
        )
        return Decompiled(
            "\n".join(line(f"{state}(n+1)", following(state)) for state in rates),
            "\n".join(line(f"d{state}/dt", rate) for state, rate in rates.items()),
            supply(Model.from_equations(parse(settled.to_text(), system.source)), model.predictors),
        )

    def __repr__(self) -> str:
        return f"<Iteration of {', '.join(self.model.states)}: {len(self.times) - 1} steps>"


def iterate(step: Any, start: Any, n: int, *, dt: float = 1.0) -> Iteration:
    """Apply `step` to `start`, `n` times. Each step stands for the time `dt`.

    - `step`: a function from the states to their next values, as in
      `lambda C, w=hm.Parameter(0.5): w * C`. Further arguments are learned if they default to a
      `Parameter` or `BoundedPredictor`, fixed if to a number, and else `t` or columns of the data.
      It may also be a circuit with a wire in and out for each state.
    - `start`: a number or `Parameter` for each state, in a dict if the states need names.
    """
    solver = Solver(calculus="discrete", dt=dt)
    check_count("n", 0 if n is None else n, 1)
    if n > 10_000_000:
        raise ValueError(f"n is {n:,}, and at most 10,000,000 steps are possible.")
    if not isinstance(step, Circuit) and not callable(step):
        raise ValueError("step must be a function, as in lambda x, w=hm.Parameter(0.5): w * x.")
    starts = _starts(step, start)
    read: Any = _read_circuit if isinstance(step, Circuit) else _read_function
    following, lines, given = read(step, list(starts))
    rates = []
    for state, expr in zip(starts, following):
        change = Call("-", (expr, Name(state)))
        rate = change if dt == 1 else Call("/", (change, Num(dt)))
        rates.append(f"{state}' = {to_text(rate)}")
    lines = rates + lines
    for state, value in starts.items():
        if isinstance(value, Parameter):
            given[f"{state}_0"] = value
            lines += [f"{state}(0) = {state}_0", fit_statement(f"{state}_0", value)]
        else:
            lines.append(f"{state}(0) = {number_text(value)}")
    model = supply(Model.parse("\n".join(lines), "the iteration"), given)
    return Iteration(model, solver, np.arange(n + 1) * float(dt))


def _starts(step: Any, start: Any) -> dict[str, Any]:
    """The start of each state, checked. Without a dict, the step's arguments name the states."""
    if not isinstance(start, Mapping):
        values = list(start) if np.ndim(start) else [start]
        if isinstance(step, Circuit):
            keys = ["x"] if len(values) == 1 else [f"x{i + 1}" for i in range(len(values))]
        else:
            keys = [*inspect.signature(step).parameters, *(f"_{i}" for i in range(len(values)))]
        start = dict(zip(keys, values))
    for state, value in start.items():
        number = np.asarray(value).dtype.kind in "fiu" and not np.ndim(value) and np.isfinite(value)
        if not (isinstance(value, Parameter) or number):
            raise ValueError(f"The start of {state!r} is {value!r}. Give a number or a Parameter.")
    if not start or not all(isinstance(state, str) and state.isidentifier() for state in start):
        raise ValueError("start must have a value for each of the step's states, as in {'C': 1}.")
    return dict(start)


class _StepText(NamedTuple):
    """One step in the model language."""

    following: list[Expr]  # the next value of each state
    statements: list[str]
    predictors: dict[str, Any]


def _read_circuit(step: Circuit, states: list[str]) -> _StepText:
    """A circuit's step as model text: each state goes in, and its next value comes out."""
    if (step.inputs, step.outputs) != (len(states),) * 2:
        raise ValueError(
            f"The step has the type {step.inputs} -> {step.outputs}, but start has {len(states)} "
            "values. It needs a wire in and a wire out for each."
        )
    sources = " @ ".join(f"var({state})" for state in states)
    closed = sources >> step >> " @ ".join(f"name({state}_next)" for state in states)
    following: list[Expr] = [Name(f"{state}_next") for state in states]
    return _StepText(following, str(closed).split("\n"), dict(step.predictors))


def _read_function(step: Any, states: list[str]) -> _StepText:
    """Trace a Python step into expressions. Its further arguments become statements."""
    signature = inspect.signature(step).parameters
    slots, others = list(signature)[: len(states)], list(signature.values())[len(states) :]
    if len(slots) < len(states):
        raise ValueError(f"start has {len(states)} values, but the step takes only {len(slots)}.")
    order = slots if set(slots) == set(states) else states  # by name if possible, else by place
    lines, given, learned = [], {}, dict[str, Learned]()
    for name, default in ((other.name, other.default) for other in others):
        if isinstance(default, Real):
            lines.append(f"{name} = {number_text(float(default))}")
        elif isinstance(default, Parameter):
            lines.append(fit_statement(name, given.setdefault(name, default)))
        elif default is not inspect.Parameter.empty:
            learned[name] = as_learned(name, given.setdefault(name, default))

    def traced(*numbers: Any) -> list[Any]:
        """The next values, then the inputs of each predictor, whose own value is an argument."""
        values = dict(zip(states, numbers))
        named = dict(zip((other.name for other in others), numbers[len(states) :]))
        calls: dict[str, list[Any]] = {}
        named |= {name: _stand_in(f, named[name], calls) for name, f in learned.items()}
        found = step(*(values[state] for state in order), **named)
        if not isinstance(found, Mapping):
            flat = [
                x for leaf in jax.tree.leaves(found) for x in (leaf if np.ndim(leaf) else [leaf])
            ]
            found = dict(zip(order, flat)) if len(flat) == len(order) else {}
        if set(found) != set(states) or any(np.ndim(x) for x in found.values()):
            raise ValueError(f"The step must return one number for each of {', '.join(order)}.")
        if idle := learned.keys() - calls.keys():
            raise ValueError(f"The step never calls {min(idle)!r}. Call it, or remove it.")
        return [*(found[state] for state in states), *(x for f in learned for x in calls[f])]

    found = iter(decompile(traced, [Name(x) for x in (*states, *(p.name for p in others))]))
    following = [next(found) for _ in states]
    # A `learn` line takes names, so any other input of a predictor gets a definition of its own.
    for name, f in learned.items():
        keys: list[str] = []
        for key, expr in zip(f.inputs, found):
            plain = isinstance(expr, Name) and expr.name not in keys
            keys.append(to_text(expr) if plain else f"{name}_input_{f.inputs.index(key) + 1}")
            if not plain:
                lines.append(f"{keys[-1]} = {to_text(expr)}")
        lines.append(learned_text(replace(f, inputs=tuple(keys))))
    return _StepText(following, lines, given)


def _stand_in(f: Learned, value: Any, calls: dict[str, list[Any]]) -> Any:
    """What a traced step calls in place of the learned function `f`.

    It notes its inputs in `calls`, and gives `value`, the tracer that stands for the output.
    """

    def call(inputs: Mapping[str, Any]) -> Any:
        if f.name in calls or not isinstance(inputs, Mapping) or not set(f.inputs) <= set(inputs):
            raise ValueError(
                f"A step calls {f.name!r} once, with a dict that has {', '.join(f.inputs)}."
            )
        calls[f.name] = [inputs[key] for key in f.inputs]
        return value

    return call
