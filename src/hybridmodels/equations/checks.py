"""Checks of a whole model: names that point nowhere, and values that cannot be right."""

import math
import re
from collections.abc import Collection

from hybridmodels.expressions import (
    Call,
    Expr,
    Name,
    Num,
    is_call,
    names,
    nodes,
    reduce_tree,
    to_text,
)
from hybridmodels.expressions.arithmetic import apply, fold

from .declarations import CORRECTION, EXPERIMENT
from .distributions import NOISE, PRIORS, check_distribution
from .draft import Draft
from .endpoints import ENDPOINTS, loose_names, timing_fault
from .errors import Line, did_you_mean
from .state_checks import check_event, check_index, forbid_algebraic
from .syntax import without_comment
from .system import System

MIN_KELVIN = 150  # a lower temperature is almost surely in Celsius


def require(line: Line, name: str, known: Collection[str], what: str, cure: str) -> None:
    """Refuse a name that is not among the `known`, as not being `what`."""
    if name not in known:
        raise line.error(f"'{name}' is not {what}", did_you_mean(name, known) + cure, name)


def check(system: System, draft: Draft) -> None:
    """Refuse a model whose statements do not fit together. `draft` has their lines."""
    _check_endpoints(system, draft)
    _check_targets(system, draft)
    _check_events_and_algebraic(system, draft)
    _check_random(system, draft)
    _check_digits(system, draft)
    _check_names(system, draft)
    for line, expr in draft.uses:
        _check_numbers(line, expr, system.fixed)
    _check_dependencies(system, draft)
    _check_used(system, draft)


def _check_endpoints(system: System, draft: Draft) -> None:
    """Refuse a number that sums up a run where the run needs it, and one that changes in time."""
    own = {id(draft.definitions[name]) for name in system.endpoints}
    for line, expr in (use for use in draft.uses if id(use[1]) not in own):
        used = [name for name in names(expr) if name in system.endpoints]
        if used := used + [node.op for node in nodes(expr) if is_call(node, *ENDPOINTS)]:
            cure = "It is known only once the run is over. Use it in a definition of its own."
            raise line.error(f"'{used[0]}' sums up a run, and cannot be used here", cure, used[0])

    def moves(name: str) -> bool:
        return not system.depends(Name(name)).isdisjoint(("t", *system.states))

    for name, expr in system.endpoints.items():
        line = draft.line_of(name)
        if fault := timing_fault(expr, moves, system.fixed):
            raise line.error(*fault, name)
        for moving in filter(moves, loose_names(expr)):
            cause = f"'{name}' sums up a run, but '{moving}' changes in time"
            raise line.error(cause, f"Say when, as in value_at({moving}, 10).", moving)


def _check_targets(system: System, draft: Draft) -> None:
    """Refuse a start, noise, prior or the like for a name that cannot have one.

    The distributions of noises and priors are checked too.
    """
    state = system.rates, "a state", "A state needs a reaction or an equation, if only {0}' = 0."
    targets = {
        "start": state,
        "diffusion": state,
        "reset": state,
        "earlier value": (
            {*system.inputs, *system.definitions},
            "an input or a definition",
            "Only those can differ before time 0. A state starts from {0}(0) = ...",
        ),
        "noise": (
            {"all", *system.states, *system.definitions},
            "a state or a definition",
            "Noise belongs to a measured quantity, or to all.",
        ),
        "prior": (system.constants, "a fitted constant", "A prior needs the line: fit {0}."),
        "hold": (system.inputs, "an input", "Only a column that the model uses can be held."),
    }
    for (kind, name), line in draft.stated.items():
        known, what, cure = targets[kind]
        if kind == "start" and name.endswith("'"):
            cure = "Only a state with an equation of second order has a start for its derivative."
        require(line, name, known, what, cure.format(name))
        if kind == "noise":
            check_distribution(line, system.noise[name], NOISE, system.fixed)
        elif kind == "prior":
            check_distribution(line, system.priors[name], PRIORS, system.fixed)


def _check_events_and_algebraic(system: System, draft: Draft) -> None:
    """Refuse what an event cannot set, and all but its equation that would fix a state."""
    algebraic = system.algebraic_states
    for line, event in draft.events:
        check_event(line, event, system.states, algebraic)
    check_index(draft.algebraic, system.depends)
    for line, dose in draft.doses:
        forbid_algebraic(line, dose.state, algebraic, "it takes no dose")
    for (kind, name), line in draft.stated.items():
        if kind in ("diffusion", "reset"):
            forbid_algebraic(line, name, algebraic, f"it takes no {kind}")
        if kind == "start" and name not in algebraic:
            for guess in (x for x in names(draft.starts[name]) if x[:-3] in algebraic):
                if guess.endswith("(0)"):
                    cure = "State this start by numbers, constants or columns."
                    raise line.error(f"{guess} is only a first guess", cure, guess)


def _check_random(system: System, draft: Draft) -> None:
    """Refuse `random` for what is not fitted, or has a free value in each of those groups."""
    for name, variations in draft.random.items():
        for (per, _), line in variations.items():
            cure = f"Its typical value needs the line: fit {name}."
            if name in system.learned or name + CORRECTION in system.learned:
                cure = f"Use a * {name} in its place, with the lines: fit a = 1, and: random a."
            elif name in system.rates:
                cure = f"For its start write {name}(0) = {name}_0, fit {name}_0, random {name}_0."
            elif name in system.definitions:
                cure = "Name a fitted constant in its formula, or fit it in place of defining it."
            require(line, name, system.constants, "a fitted constant", cure)
            if (own := draft.constants[name].per) in (per, EXPERIMENT):
                cause = f"'{name}' is fitted per {own}, so nothing is left to differ at random"
                raise line.error(cause, f"Leave out 'per {own}' where it is fitted.", name)


def _check_digits(system: System, draft: Draft) -> None:
    """Refuse `6PG` as six of PG, where that is made and used but never written without a number."""
    made = {name for reaction in system.reactions for name in reaction.products}
    used = {name for reaction in system.reactions for name in reaction.reactants}
    code = "\n".join(map(without_comment, system.text.splitlines()))
    for name in sorted(made & used - set(re.findall(r"(?<![\w.])\w+", code))):
        written = re.search(rf"(?<![\w.])(\d+){re.escape(name)}\b", code)
        if len(name) > 1 and written and name + written[1] not in made | used:  # as Br2 -> 2Br
            cure = (
                f"Write `{written[0]}` between backticks for a name, or else {written[1]} {name}."
            )
            raise draft.line_of(name).error(
                f"'{written[0]}' may be a name or an amount", cure, name
            )


def _check_names(system: System, draft: Draft) -> None:
    """Refuse undefined names that look like slips: `A(0)` outside a start, `x'`, `dx/dt`, `time`.

    Any other undefined name is an input, which a column of the data supplies.
    """
    for name in system.inputs:
        line, stem = draft.first[name], name.removesuffix("(0)")
        if stem != name:
            require(line, stem, system.states, "a state", f"For a product write {stem} * (...).")
            starts = [draft.stated["start", state] for state in draft.starts]
            line = next(at for at, expr in draft.uses if name in names(expr) and at not in starts)
            cure = f"Name the start, {stem}(0) = {stem}_0, and use {stem}_0 here."
            raise line.error(f"{name} can be used only in other starts", cure, name)
        if name.endswith("'") or (
            "dt" in system.inputs and name[0] == "d" and name[1:] in system.rates
        ):
            cure = (
                "Give the right-hand side of its equation a name, and use that. "
                "x' is a state only where the model has x'' = ..."
            )
            raise line.error("this derivative cannot be used in an expression", cure, name)
        if name == "time":
            raise line.error("'time' is not defined", "In a model, time is t.", name)


def _check_numbers(line: Line, expr: Expr, fixed: dict[str, float]) -> None:
    """Refuse an expression that is a number but not a finite one, and Celsius in `arrhenius`."""

    def visit(node: Expr, args: list[float | None]) -> float | None:
        """A node's value if it is a number, else None. It refuses a temperature that is too low."""
        if isinstance(node, Num | Name):
            return fold(node, fixed)
        if node.op in ENDPOINTS:
            return None
        if node.op == "arrhenius":
            for arg, value in zip(node.args[2:], args[2:]):
                if value is not None and value < MIN_KELVIN:
                    cause = f"arrhenius takes kelvin, and {value:g} looks like Celsius"
                    raise line.error(cause, f"Write {to_text(arg)} + 273.15.", to_text(arg))
        numbers = [arg for arg in args if arg is not None]
        return apply(node.op, numbers) if len(numbers) == len(args) else None

    value = reduce_tree(expr, visit)
    if value is not None and not math.isfinite(value) and isinstance(expr, Call):
        cure = "Look for a division by 0, the log of 0 or less, or an overflow."
        raise line.error(f"this comes to {value}", cure, line.text.find("=") + 1)


def _check_dependencies(system: System, draft: Draft) -> None:
    """Refuse starts, dose times, priors and values before time 0 that depend on a state.

    They are needed before any state is known. All but starts must not read time either, nor priors
    any input or learned function, and a dose's time must be finite and at least 0.
    """

    def forbid(line: Line, expr: Expr, banned: Collection[str], what: str, cure: str) -> None:
        if found := sorted(name for name in system.depends(expr) if name in banned):
            raise line.error(f"{what} cannot depend on '{found[0]}'", cure.format(*found), found[0])

    for state, expr in system.initial.items():
        cure = "For the start of that state, write {0}(0) on this line."
        forbid(draft.stated["start", state], expr, system.rates, "a start", cure)
    moving = {"t", *system.states}
    changes = system.equilibration.changes if system.equilibration else {}
    for name, expr in changes.items():
        line = draft.stated["earlier value", name]
        forbid(line, expr, moving, "a value before time 0", "Use numbers, constants or columns.")
    for line, dose in draft.doses:
        if dose.duration is not None:
            cure = "Write a rate that follows a state as a term of its equation."
            forbid(line, dose.amount, system.rates, "the amount of an infusion", cure)
        if dose.period is not None and fold(dose.period, system.fixed) == 0:
            raise line.error("the interval is 0", "For a constant inflow, write a rate.", "every")
        for time in dose.timing:
            forbid(line, time, moving, "the time of a dose", "Use numbers, constants or columns.")
            value = fold(time, system.fixed)
            if value is not None and not 0 <= value < math.inf:
                cure = "The model starts at time 0. Give a finite time from 0 on."
                raise line.error(f"a dose at time {value:g} is never reached", cure, to_text(time))
    steady = [(line, dose) for line, dose in draft.doses if dose.steady]
    for line, dose in steady:
        if dose.period != steady[0][1].period:
            cure = "Give all the longest interval, and list the times in it: at 0, 12 every 24."
            raise line.error("steady doses must have one interval", cure, "every")
        if system.equilibration:
            cure = "Keep one of 'steady' and 'equilibrate'."
            raise line.error("the model starts from another steady state", cure, "steady")
    moving |= {*system.inputs, *system.learned}
    for name, prior in system.priors.items():
        for arg in prior.args:
            forbid(draft.stated["prior", name], arg, moving, "a prior", "Use numbers or constants.")


def _check_used(system: System, draft: Draft) -> None:
    """Refuse a fitted constant or a learned function that no expression uses."""
    used = {name for _, expr in draft.uses for name in names(expr)}
    for name in (*system.constants, *system.learned):
        if name not in used:
            cure = did_you_mean(name, system.inputs) + "Use it in an expression, or remove it."
            cause = f"'{name}' is {draft.roles[name][0]}, but nothing uses it"
            raise draft.line_of(name).error(cause, cure, name)
