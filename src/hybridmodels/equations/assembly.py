"""From the text of a model to a checked `System`."""

import math
import os
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import replace

from hybridmodels.expressions import Expr, Num, fold, names, substitute

from .checks import check, require
from .circuits import statements
from .declarations import EXPERIMENT, Constant, Dose, Form, Learned
from .draft import Draft
from .endpoints import has_endpoint, with_starts
from .errors import Line, ModelError, did_you_mean
from .reactions import sum_reactions
from .syntax import parse_expression, without_comment
from .syntax_tree import LearnEntry, Limits
from .system import System

MAX_CHARACTERS = 1_000_000


def parse(text: str, source: str = "the model") -> System:
    """Read a model. `source` names it in errors."""
    draft = _collect(text, source)
    needs = {name: names(expr) for name, expr in draft.definitions.items()}
    needs |= {name: function.inputs for name, function in draft.learned.items()}
    ordered = _in_dependency_order(needs, draft.line_of)
    definitions = {name: draft.definitions[name] for name in ordered if name in draft.definitions}
    endpoints = _take_endpoints(definitions, draft)
    fixed, derived = _unchanging(definitions, draft.constants)
    rates = sum_reactions(draft.reactions) | draft.equations
    known = {"t", *draft.roles, *draft.order}
    system = System(
        text=text,
        states=tuple(draft.order),
        reactions=tuple(draft.reactions),
        rates={state: rates.get(state, Num(0)) for state in draft.order},
        definitions=definitions,
        initial=_starts(draft),
        constants={name: _constant(draft, name, fixed) for name in draft.constants},
        learned={name: _learned(draft, name, fixed) for name in ordered if name in draft.learned},
        noise=draft.noises,
        priors=draft.priors,
        doses=tuple(dose for _, dose in draft.doses),
        held=tuple(draft.held),
        diffusion=draft.diffusions,
        inputs=(),
        derived=derived,
        fixed=fixed,
        order=draft.order,
        source=source,
        lines=draft.first,
        equilibration=draft.equilibration,
        endpoints=endpoints,
        events=tuple(event for _, event in draft.events),
        algebraic=tuple(equation for _, equation in draft.algebraic),
    )
    # Inputs follow the system's own order, which its standard text reproduces.
    used = dict.fromkeys(name for expr in system.expressions() for name in names(expr))
    system = replace(system, inputs=tuple(name for name in used if name not in known))
    check(system, draft)
    changes = draft.equilibration.changes if draft.equilibration else {}
    if changes:  # they replace definitions, and so can make a circle of their own
        line = draft.stated["earlier value", next(iter(changes))]
        _in_dependency_order(needs | {n: names(e) for n, e in changes.items()}, lambda _: line)
    return replace(system, doses=tuple(_with_column(system, *entry) for entry in draft.doses))


def read_system(path: str | os.PathLike[str]) -> System:
    """Parse a file."""
    try:
        with open(path, encoding="utf-8-sig") as file:
            return parse(file.read(MAX_CHARACTERS + 1), os.fspath(path))
    except UnicodeDecodeError:
        raise ModelError(
            f"{path} is not UTF-8 text. Check that it is the model, and save it as UTF-8."
        ) from None


def with_rates(
    system: System, rates: Mapping[str, Expr | str], constants: Iterable[Constant] = ()
) -> System:
    """Replace learned functions by formulas, whose own fitted constants are `constants`.

    One that has the name of a fitted constant replaces it, which sets a new start. Constants
    and held inputs that nothing uses any more are dropped.
    """
    if unknown := [name for name in rates if name not in system.learned]:
        known = ", ".join(system.learned) or "nothing"
        raise ModelError(f"'{unknown[0]}' is not learned: {system.source} learns {known}.")
    added = {constant.name: constant for constant in constants}
    if taken := [name for name in added if name in system.lines and name not in system.constants]:
        raise ModelError(f"{system.locate(taken[0])} already uses '{taken[0]}'. Rename it.")
    formulas = {n: parse_expression(f) if isinstance(f, str) else f for n, f in rates.items()}
    new = replace(
        system,
        definitions=system.definitions | formulas,
        learned={name: f for name, f in system.learned.items() if name not in rates},
    )
    used = {name for expr in new.expressions() for name in names(expr)}
    new = replace(
        new,
        constants={name: c for name, c in (system.constants | added).items() if name in used},
        priors={name: prior for name, prior in system.priors.items() if name in used},
        held=tuple(name for name in system.held if name in used),
    )
    return parse(new.to_text(), f"{system.source} with formulas")


def split_lines(text: str, source: str) -> list[Line]:
    """The numbered lines of a text, which is refused if it is too long for a model."""
    if len(text) > MAX_CHARACTERS:
        raise ModelError(
            f"{source} is longer than {MAX_CHARACTERS:,} characters. Check that it is the model "
            "and not the data."
        )
    contents = re.split(r"\r\n|\r|\n", text.removeprefix("\ufeff"))
    return [Line(source, number, content) for number, content in enumerate(contents, 1)]


def _collect(text: str, source: str) -> Draft:
    """Read every statement into a draft."""
    draft = Draft()
    for line, statement in statements(split_lines(text, source)):
        draft.add(line, statement)
    draft.close()
    if not draft.order and not draft.definitions:
        raise ModelError(
            f"{source} has no reactions, equations or definitions. Write one, such as A -> B."
        )
    return draft


def _take_endpoints(definitions: dict[str, Expr], draft: Draft) -> dict[str, Expr]:
    """Remove those that sum up a run, or read one that does. They are in dependency order."""
    found: dict[str, Expr] = {}
    for name, expr in list(definitions.items()):
        if has_endpoint(expr) or not found.keys().isdisjoint(names(expr)):
            found[name] = with_starts(definitions.pop(name), {*draft.order, *draft.definitions})
    return found


def _unchanging(
    definitions: Mapping[str, Expr], constants: Collection[str]
) -> tuple[dict[str, float], tuple[str, ...]]:
    """The definitions that never change in time: ({name: number}, names that need a fit).

    The first are plain numbers, and the second also read fitted `constants`. `definitions` must be
    in dependency order.
    """
    fixed: dict[str, float] = {}
    derived: dict[str, None] = {}
    for name, expr in definitions.items():
        value = fold(expr, fixed)
        if value is not None:
            fixed[name] = value
        elif all(n in fixed or n in derived or n in constants for n in names(expr)):
            derived[name] = None
    return fixed, tuple(derived)


def _in_dependency_order(
    needs: Mapping[str, Iterable[str]], line_of: Callable[[str], Line]
) -> list[str]:
    """The keys of `needs`, each after those that it needs, by a depth-first topological sort.

    An order that already works is kept. A cycle raises `ModelError` at the line from `line_of`.
    """
    done: dict[str, None] = {}
    for root in needs:
        path = {root: iter(needs[root])}
        while path:
            name = next(reversed(path))
            needed = next((n for n in path[name] if n in needs and n not in done), None)
            if needed is None:
                done[path.popitem()[0]] = None
            elif needed in path:
                circle = " -> ".join([*list(path)[list(path).index(needed) :], needed])
                cure = "Nothing can be defined by itself. For a change in time write x' = ..."
                raise line_of(name).error(f"circular definition: {circle}", cure, needed)
            else:
                path[needed] = iter(needs[needed])
    return list(done)


def _starts(draft: Draft) -> dict[str, Expr]:
    """The stated start of each state, with the others that it uses written out.

    So `S(0) = N - I(0)` gets the start of I, which is 0 if none is stated.
    """
    state_of = {f"{state}(0)": state for state in draft.starts}
    needs = {key: names(draft.starts[state]) for key, state in state_of.items()}
    starts: dict[str, Expr] = {f"{state}(0)": Num(0) for state in draft.order}
    for key in _in_dependency_order(needs, lambda key: draft.stated["start", state_of[key]]):
        starts[key] = substitute(draft.starts[state_of[key]], starts)
    return {state: starts[key] for key, state in state_of.items()}


def _number(line: Line, name: str, expr: Expr, fixed: Mapping[str, float]) -> float:
    """The value of a setting of `name`, such as a bound, which has to be a plain number."""
    value = fold(expr, fixed)
    if value is None or math.isnan(value):
        at = next((n for n in names(expr) if n not in fixed), name)
        cure = "Use numbers, inf, or names that are defined as numbers."
        raise line.error(f"the settings of '{name}' must be numbers", cure, at)
    return value


def _range(
    line: Line, name: str, limits: Limits | None, fixed: Mapping[str, float]
) -> tuple[float, float]:
    """The lower and upper bound of `name`: from 0 up, unless others are stated."""
    if limits is None:
        return 0.0, math.inf
    lower, upper = (_number(line, name, limit, fixed) for limit in limits)
    if lower > upper:
        cure = f"Put the lower end first: in [{upper:g}, {lower:g}]."
        raise line.error(f"the range of '{name}' is reversed", cure, name)
    if lower == upper:
        cure = f"Widen it, or fix the value on a line of its own: {name} = {lower:g}."
        raise line.error(f"the range of '{name}' is empty", cure, name)
    return lower, upper


def _constant(draft: Draft, name: str, fixed: Mapping[str, float]) -> Constant:
    """The fitted constant `name`, with its bounds and start evaluated and checked.

    `fixed` has the values of the names that are defined as numbers.
    """
    line = draft.line_of(name)
    _, stated, limits, per = draft.constants[name]
    lower, upper = _range(line, name, limits, fixed)
    start = None if stated is None else _number(line, name, stated, fixed)
    if start is not None and not (lower <= start <= upper and math.isfinite(start)):
        cause = f"the start of '{name}', {start:g}, is outside its range [{lower:g}, {upper:g}]"
        cure = "Change the start or the range."
        if limits is None and start < 0:
            cure = f"A signed constant says so: fit {name} = {start:g} in [-inf, inf]."
        raise line.error(cause, cure, name)
    column, random = None if per == EXPERIMENT else per, tuple(sorted(draft.random.get(name, ())))
    return Constant(name, start, lower, upper, per == EXPERIMENT, column, random)


def _learned(draft: Draft, name: str, fixed: Mapping[str, float]) -> Learned:
    """The learned function `name`, with its bounds and any exponents evaluated and checked.

    `fixed` has the values of the names that are defined as numbers.
    """
    line = draft.line_of(name)
    entry = draft.learned[name]
    trends = _trends(line, entry)
    if entry.near is not None:
        if entry.limits or entry.form or trends:
            cure = "Its formula sets its range and shape. Leave out 'near', or the rest."
            raise line.error("a function near a formula takes no other option", cure, "near")
        return Learned(name, entry.inputs, form=Form("correction"))
    form = Form(trends=trends)
    if entry.form is not None:
        kind = entry.form.family.casefold()
        exponents = tuple(_number(line, name, arg, fixed) for arg in entry.form.args)
        if kind == "polynomial" and exponents and len(set(exponents)) == len(exponents):
            form = Form(kind, exponents)
        elif kind == "mlp" and not exponents:
            form = Form(kind)
        else:
            cure = "Write 'as mlp', or list different exponents, as polynomial(2, 3)."
            raise line.error(f"'{name}' cannot take this form", cure, entry.form.family)
        if trends:
            cause = f"'as {kind}' cannot be kept increasing or decreasing"
            raise line.error(cause, "Leave out 'as'.", entry.form.family)
    return Learned(name, entry.inputs, *_range(line, name, entry.limits, fixed), form)


def _trends(line: Line, entry: LearnEntry) -> tuple[int, ...]:
    """`Form.trends`, from the names after `increasing in` and `decreasing in`."""
    for key in (*entry.increasing, *entry.decreasing):
        if key not in entry.inputs:
            cure = f"{did_you_mean(key, entry.inputs)}Its inputs are {', '.join(entry.inputs)}."
            raise line.error(f"'{key}' is not an input of '{entry.name}'", cure, key)
        if key in entry.increasing and key in entry.decreasing:
            cause = f"'{entry.name}' cannot both increase and decrease in '{key}'"
            raise line.error(cause, "If it has an optimum there, state neither.", key)
    trends = tuple((key in entry.increasing) - (key in entry.decreasing) for key in entry.inputs)
    return trends if any(trends) else ()


def _with_column(system: System, line: Line, dose: Dose) -> Dose:
    """The checked dose. If it has no times, `column` is set to the one input in its amount.

    It is then given at each row of the data where that column is filled.
    """
    require(line, dose.state, system.states, "a state", "A dose goes to a state.")
    if dose.times:
        return dose
    reached = system.depends(dose.amount)
    columns = [name for name in system.inputs if name in reached]
    if not columns and dose.is_regimen:
        return replace(dose, times=(Num(0),))
    if not columns:
        cure = f"Give times, as in add 10 to {dose.state} at 2, 4, or use a column of the table."
        raise line.error("the dose has no times", cure, len(without_comment(line.text).rstrip()))
    if len(columns) > 1:
        cause = f"the amount uses several columns ({', '.join(columns)}), so its times are unclear"
        raise line.error(cause, "Combine them into one column, or give times with 'at'.")
    return replace(dose, column=columns[0])
