"""Read what a Python model gives as text: noise models, priors, doses, events and equations."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from hybridmodels.equations import (
    NOISE,
    PRIORS,
    Algebraic,
    Distribution,
    Dose,
    Event,
    ModelError,
    parse,
    parse_distribution,
    parse_expression,
)
from hybridmodels.equations.assembly import split_lines
from hybridmodels.equations.errors import Line, did_you_mean
from hybridmodels.equations.state_checks import check_event, forbid_algebraic
from hybridmodels.equations.syntax import read
from hybridmodels.equations.writing import algebraic_text, dose_text, event_text
from hybridmodels.expressions import Expr, Num
from hybridmodels.expressions.printing import name_text

_Statement = TypeVar("_Statement", Event, Algebraic)

SHARED = Distribution("normal", ())
"""Normal noise whose deviation is estimated, and is not one of the model's own constants."""


def read_noise(noise: Any) -> dict[str, Distribution]:
    """The `noise` argument of a Python model as a distribution by quantity, or under "all".

    Each entry is text such as "lognormal(0.1)", "shared", or a number for a known normal sd.
    """
    given = {} if noise is None else noise if isinstance(noise, Mapping) else {"all": noise}
    found = {}
    for name, entry in given.items():
        if isinstance(entry, str) and (percent := re.fullmatch(r"\s*(\d*\.?\d+)\s*%\s*", entry)):
            raise ModelError(
                f"The noise {entry!r} is no noise model. For a deviation of {percent[1]}% of each "
                f"value, write 'lognormal({float(percent[1]) / 100:g})'."
            )
        if isinstance(entry, str):
            entry = SHARED if entry == "shared" else parse_distribution(entry)
        elif not isinstance(entry, Distribution):
            if not (isinstance(entry, int | float) and entry > 0):
                raise ValueError(
                    f"The noise of {name!r} is {entry!r}. Give a positive deviation, 'shared', "
                    "or a model such as 'lognormal(0.1)'."
                )
            entry = Distribution("normal", (Num(float(entry)),))
        if entry.family not in NOISE or len(entry.args) > 1:
            raise ModelError(
                f"The noise of {name!r} must be one of {', '.join(NOISE)}, with its spread as "
                "the only argument, as in 'normal(0.1)'."
            )
        found[name] = entry
    return found


def read_priors(priors: Mapping[str, Any] | None) -> dict[str, Distribution]:
    """The priors of a Python model by constant, parsed if they are text, and checked."""
    found = {
        n: parse_distribution(p) if isinstance(p, str) else p for n, p in (priors or {}).items()
    }
    for name, prior in found.items():
        if prior.family not in PRIORS or len(prior.args) != len(PRIORS[prior.family]):
            raise ModelError(
                f"The prior of {name!r} must be one of {', '.join(PRIORS)}, with its arguments, "
                "as in 'lognormal(0, 1)'."
            )
    return found


def read_derived(derived: Mapping[str, Any] | None) -> dict[str, Expr]:
    """The derived values of a Python model by name, parsed if they are text."""
    if not isinstance(derived or {}, Mapping):
        raise ValueError('derived is a dict of expressions, as in {"DT50": "time_when(A < 50)"}.')
    return {
        name: text if isinstance(text, Expr) else parse_expression(str(text), f"derived {name!r}")
        for name, text in (derived or {}).items()
    }


def read_doses(doses: Any, states: Sequence[str], constants: Sequence[str]) -> tuple[Dose, ...]:
    """Parse the doses of a Python model, given as `add` statements of the model language.

    The parser tells states, constants and columns apart by their declarations, so dummy ones are
    added.
    """
    doses = [doses] if isinstance(doses, str) else list(doses)
    if all(isinstance(dose, Dose) for dose in doses):
        return tuple(doses)
    lines = [f"{name_text(name)}' = 0" for name in states]
    lines += [f"{name} = 1" for name in constants if name.isidentifier() and name not in states]
    return parse("\n".join(doses + lines), "the doses").doses


def _read_all(
    given: Any, kind: type[_Statement], write: Callable[[_Statement], str], name: str, example: str
) -> list[tuple[Line, _Statement]]:
    """The statements in the argument `name`: a text of one or more lines, or a list of them."""
    entries = given if isinstance(given, list | tuple) else [] if given is None else [given]
    cure = f'Write each as in the model language: {name}="{example}".'
    if not all(isinstance(entry, str | kind) for entry in entries):
        raise ValueError(f"{name} takes statements as text. {cure}")
    text = "\n".join(x if isinstance(x, str) else write(x) for x in entries)
    found = []
    for line in split_lines(text, f"the argument {name}"):
        statement = read(line)
        if isinstance(statement, kind):
            found.append((line, statement))
        elif statement is not None:
            raise line.error(f"this is no '{example.split()[0]}' statement", cure)
    return found


def read_algebraic(
    given: Any, states: Sequence[str], doses: Sequence[Dose]
) -> tuple[Algebraic, ...]:
    """The `solve` statements of a Python model, each for another of its `states`."""
    if not given:
        return ()
    found: dict[str, Algebraic] = {}
    for line, equation in _read_all(
        given, Algebraic, algebraic_text, "algebraic", "solve H: H + Na = Kw / H"
    ):
        name = equation.state
        if name not in states:
            cure = "Add it to states. The vector field then reads it from y, and gives 0 for it."
            raise line.error(f"'{name}' is not a state", did_you_mean(name, states) + cure, name)
        if name in found:
            raise line.error(f"'{name}' has two equations", "Solve one for another state.", name)
        found[name] = equation
    for dose in doses:
        forbid_algebraic(
            Line("the doses", None, dose_text(dose)), dose.state, found, "it takes no dose"
        )
    return tuple(found.values())


def read_events(
    given: Any, states: Sequence[str], algebraic: Sequence[Algebraic]
) -> tuple[Event, ...]:
    """The `when` statements of a Python model."""
    if not given:
        return ()
    found = _read_all(given, Event, event_text, "events", "when S < 0.5 then S = S + 10")
    for line, event in found:
        check_event(line, event, states, [equation.state for equation in algebraic])
    return tuple(event for _, event in found)
