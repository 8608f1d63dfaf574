"""Single statements as text that parses back to them."""

import math
from collections.abc import Iterable
from fractions import Fraction

from hybridmodels.expressions import Expr, is_call
from hybridmodels.expressions.printing import name_text, number_text, to_text

from .conditions import condition_text
from .declarations import (
    EXPERIMENT,
    Algebraic,
    Constant,
    Distribution,
    Dose,
    Equilibration,
    Event,
    Learned,
    Reaction,
    Variation,
)


def _coefficient(value: Fraction) -> str:
    """As a decimal where a short one is exact, and otherwise as a fraction."""
    decimal = f"{float(value):.12f}".rstrip("0").rstrip(".")
    return decimal if Fraction(decimal) == value else str(value)


def _side(side: dict[str, Fraction]) -> str:
    terms = ((name_text(name), n) for name, n in side.items())
    return " + ".join(name if n == 1 else f"{_coefficient(n)} {name}" for name, n in terms)


def _names(names: Iterable[str]) -> str:
    return ", ".join(map(name_text, names))


def _range(item: Constant | Learned) -> str:
    """The bounds as " in [lower, upper]", or "" for the default of 0 to infinity."""
    if (item.lower, item.upper) == (0, math.inf):
        return ""
    return f" in [{number_text(item.lower)}, {number_text(item.upper)}]"


def reaction_text(r: Reaction, digits: int | None = None) -> str:
    scheme = f"{_side(r.reactants)} {'<->' if r.reversible else '->'} {_side(r.products)}"
    return f"{scheme.strip()} : {to_text(r.rate, digits)}"


def constant_text(c: Constant, digits: int | None = None) -> str:
    """The statement for a fitted constant, such as `fit k = 0.5 in [0, 2] per experiment`."""
    start = ""
    if c.start is not None:  # rounding must not carry it out of its range
        rounded = float(number_text(c.start, digits))
        start = f" = {number_text(rounded if c.lower <= rounded <= c.upper else c.start)}"
    per = EXPERIMENT if c.per_experiment else c.per
    return f"fit {name_text(c.name)}{start}{_range(c)}" + (f" per {name_text(per)}" if per else "")


def random_text(constants: Iterable[Constant]) -> list[str]:
    """The `random` statements of these constants."""
    statements: dict[Variation, list[str]] = {}
    for constant in constants:
        for variation in constant.random:
            statements.setdefault(variation, []).append(constant.name)
    return [
        f"random {_names(members)}"
        + (f" per {name_text(per)}" if per != EXPERIMENT else "")
        + (" correlated" if block and len(members) > 1 else "")
        for (per, block), members in statements.items()
    ]


def learned_text(f: Learned) -> str:
    text = f"learn {name_text(f.name)}({_names(f.inputs)}){_range(f)}"
    for sign, word in ((1, "increasing"), (-1, "decreasing")):
        if keys := [key for key, trend in zip(f.inputs, f.trends) if trend == sign]:
            text += f" {word} in {_names(keys)}"
    if f.form.exponents:
        return f"{text} as polynomial({', '.join(map(number_text, f.form.exponents))})"
    return text + {"mlp": " as mlp", "correction": " near 1"}.get(f.form.kind, "")


def equilibration_text(e: Equilibration, digits: int | None = None) -> str:
    """The statement `equilibrate when CONDITION with CHANGES then RESETS`, less its empty parts."""
    text = "equilibrate" + (f" when {to_text(e.condition, digits)}" if e.condition else "")
    for word, group in (("with", e.changes), ("then", e.resets)):
        if group:
            text += f" {word} {_assignments(group.items(), digits)}"
    return text


def _assignments(pairs: Iterable[tuple[str, Expr]], digits: int | None) -> str:
    return ", ".join(f"{name_text(name)} = {to_text(value, digits)}" for name, value in pairs)


def event_text(event: Event, digits: int | None = None) -> str:
    condition = condition_text(event.condition, digits)
    return f"when {condition} then {_assignments(event.assignments, digits)}"


def algebraic_text(e: Algebraic, digits: int | None = None) -> str:
    return f"solve {name_text(e.state)}: {to_text(e.left, digits)} = {to_text(e.right, digits)}"


def dose_text(dose: Dose, digits: int | None = None) -> str:
    times = f" at {_list(dose.times, digits)}" if dose.times else ""
    for word, time in (("over", dose.duration), ("every", dose.period), ("until", dose.until)):
        times += "" if time is None else f" {word} {to_text(time, digits)}"
    steady = " steady" * dose.steady
    return f"add {to_text(dose.amount, digits)} to {name_text(dose.state)}{times}{steady}"


def distribution_text(distribution: Distribution, digits: int | None = None) -> str:
    args = f"({_list(distribution.args, digits)})" if distribution.args else ""
    return distribution.family + args


def _list(items: Iterable[Expr], digits: int | None) -> str:
    return ", ".join(to_text(item, digits) for item in items)


def reaction_sums(reactions: Iterable[Reaction], digits: int | None = None) -> dict[str, str]:
    """The text of each species' derivative, as a flat sum over reactions: "-k * A + 2 * r"."""
    sums: dict[str, str] = {}
    for reaction in reactions:
        rate = to_text(reaction.rate, digits)
        if rate[0] == "-" or is_call(reaction.rate, "+", "-"):
            rate = f"({rate})"
        for state, n in reaction.change.items():
            term = rate if abs(n) == 1 else f"{_coefficient(abs(n))} * {rate}"
            if state in sums:
                sums[state] += f" - {term}" if n < 0 else f" + {term}"
            else:
                sums[state] = f"-{term}" if n < 0 else term
    return sums
