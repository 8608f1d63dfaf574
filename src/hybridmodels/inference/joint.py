"""Join models, each with its table, into one model and one table."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from hybridmodels.data import Dataset
from hybridmodels.data.dataset import listing
from hybridmodels.expressions import names
from hybridmodels.models import Model
from hybridmodels.models.dependencies import inputs_of
from hybridmodels.models.joint import PART, Part, joint_model
from hybridmodels.predictors import Parameter, unfrozen
from hybridmodels.solvers import Solver

from .learned import values_seen
from .problem import Problem


def joined(
    pairs: Sequence[tuple[Model, Dataset]], solver: Solver, seed: int
) -> tuple[Model, Dataset]:
    """A quantity that several measure is named `S[1]`, `S[2]`..., each with its own noise."""
    problems = _problems(pairs, solver, seed)
    _check(problems)
    counts = Counter(name for problem in problems for name in problem.noise)
    runs = Counter(name for problem in problems for name in problem.data.names)
    inputs = [_inputs(problem) for problem in problems]
    parts, tables = [], []
    for number, (problem, own) in enumerate(zip(problems, inputs), 1):
        labels = {n: f"{n}[{number}]" if counts[n] > 1 else n for n in problem.noise}
        parts.append(_part(problem, labels))
        unread = {n: x for other in inputs for n, x in other.items() if n not in own}
        table = _table(problem, labels, [*own], unread | {PART: number})
        own_runs = (f"{name}[{number}]" if runs[name] > 1 else name for name in table.names)
        tables.append(replace(table, names=tuple(own_runs), is_named=True))
    model, table = joint_model(parts), tables[0]
    for other in tables[1:]:
        table = table.followed_by(other)
    kinds = [{n for part in parts for n in part.gives}, {n for own in inputs for n in own}, {PART}]
    uses = Counter(name for kind in (*kinds, model.predictors) for name in kind)
    if clash := [name for name, count in uses.items() if count > 1]:
        raise ValueError(
            f"The models use {listing(clash)} for different kinds of things, such as an input in "
            f"one and a state or a constant in another; {PART!r} is kept for the models' numbers. "
            "Rename it in one of them."
        )
    return model, table


def _problems(pairs: Sequence[tuple[Model, Dataset]], solver: Solver, seed: int) -> list[Problem]:
    """Each alone, but with learned rates laid out for the inputs of all."""
    for model, _ in pairs:
        if not isinstance(model.predictors, dict):
            raise ValueError(
                "Models that are fitted together share predictors by name. Give each its "
                "predictors as a dict, as in {'rate': rate}."
            )
    alone = [Problem.build(model, table, solver, seed=seed) for model, table in pairs]
    seen: dict[str, np.ndarray] = {}
    for problem in alone:
        if (system := problem.model.equations) and system.learned:
            for name, x in values_seen(system, problem.columns).items():
                seen[name] = np.append(seen.get(name, []), x)
    if not seen:
        return alone
    return [Problem.build(model, table, solver, seed=seed, visited=seen) for model, table in pairs]


def _check(problems: Sequence[Problem]) -> None:
    """Refuse what one model of all cannot stand for."""
    first: dict[str, Any] = {}
    for number, problem in enumerate(problems, 1):
        model = problem.model
        if any(dose.steady for dose in model.doses) or problem.data.dosing:
            raise ValueError(
                f"Model {number} has steady doses or a table in NONMEM's layout, which cannot be "
                "fitted with other models. Write all as one model."
            )
        for name in model.constant_names:
            own = model.constant(name)
            if _kind(first.setdefault(name, own)) != _kind(own):
                raise ValueError(
                    f"{name!r} is not declared alike in all models, so they cannot share it. Give "
                    "it the same form, inputs and bounds, or another name."
                )
            is_everywhere = all(name in other.model.predictors for other in problems)
            if isinstance(own, Parameter) and (own.per_experiment or own.per) and not is_everywhere:
                raise ValueError(
                    f"{name!r} has a value for each experiment or group, but only some of the "
                    "models have it. Declare it in all, or make it random."
                )
        for other in problems:
            for name in {*other.model.hold} - {*model.hold} & _inputs(problem).keys():
                raise ValueError(f"Only some of the models hold {name!r}. Rename it in those.")


def _kind(predictor: Any) -> Any:
    """What two models must agree on, to share a predictor."""
    if isinstance(own := unfrozen(predictor), Parameter):
        return np.shape(own.value), own.bounds, own.per_experiment, own.per, own.random
    return type(own), getattr(own, "input_keys", None)


def _inputs(problem: Problem) -> dict[str, float | None]:
    """Those that it reads, each with a value to solve it with; a column of doses has None."""
    columns = problem.columns
    dependencies = columns.dependencies
    stated = [arg for noise in problem.model.noise.values() for arg in noise.args]
    read = [
        *filter(dependencies.is_input, dependencies.solving),
        *inputs_of(dependencies, [*problem.noise, *stated]),
    ]
    found = {}
    for name in read:
        cells = columns.input(name)
        found[name] = float(cells[~np.isnan(cells)][0])
    return found | {dose.column: None for dose in problem.model.doses if dose.column}


def _part(problem: Problem, labels: Mapping[str, str]) -> Part:
    model, dependencies = problem.model, problem.columns.dependencies
    known = _inputs(problem).keys()
    used = [x for dose in model.doses for x in (dose.amount, *dose.timing)]
    used += [*model.derived.values(), *(x for noise in model.noise.values() for x in noise.args)]
    fixed = model.equations.fixed if model.equations else {}
    wanted = [*dependencies.quantities, *(n for x in used for n in names(x) if n in fixed)]
    gives = {
        name: name
        for name in wanted
        if name not in model.predictors and known >= {*inputs_of(dependencies, [name])}
    }
    stated = {name: model.noise.get(name, model.noise.get("all")) for name in labels}
    return Part(
        model,
        gives | {label: name for name, label in labels.items()},
        {labels[name]: noise for name, noise in stated.items() if noise},
    )


def _table(
    problem: Problem,
    labels: Mapping[str, str],
    inputs: Sequence[str],
    added: Mapping[str, float | None],
) -> Dataset:
    """With only the columns that its model reads, by the joint model's names, and these `added`."""
    columns, data = problem.columns, problem.data
    headers = {label: columns.measured[name] for name, label in labels.items()}
    headers |= {name: header for name in inputs if (header := columns.find(name))}
    for entry in problem.values.local:
        for per in filter(None, (entry.per, *(effect.per for effect in entry.random))):
            headers |= {per: header} if (header := columns.find(per)) else {}

    def renamed(old: Mapping[str, Any]) -> dict[str, Any]:
        return {name: old[header] for name, header in headers.items() if header in old}

    filled = {n: np.full(len(data.time), float(x)) for n, x in added.items() if x is not None}
    return replace(
        data,
        columns=renamed(data.columns) | filled,
        below=renamed(data.below),
        above=renamed(data.above),
        units=renamed(data.units),
        unreadable={},
        splits=(),
    )
