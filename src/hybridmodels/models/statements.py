"""Read the noise models, priors and doses that a Python model gives as text."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from hybridmodels.equations import (
    NOISE,
    PRIORS,
    Distribution,
    Dose,
    ModelError,
    parse,
    parse_distribution,
    parse_expression,
)
from hybridmodels.expressions import Expr, Num
from hybridmodels.expressions.printing import name_text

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
