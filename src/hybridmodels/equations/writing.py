"""Whole models as text."""

from __future__ import annotations

import math
from collections.abc import Iterator
from fractions import Fraction
from typing import TYPE_CHECKING

from hybridmodels.expressions.printing import number_text, to_text
from hybridmodels.expressions.tree import Call, Expr

if TYPE_CHECKING:
    from .system import Constant, Equilibration, Learned, Reaction, System


def _coefficient(value: Fraction) -> str:
    decimal = f"{float(value):.12f}".rstrip("0").rstrip(".")
    return decimal if Fraction(decimal) == value else str(value)


def _side(side: dict[str, Fraction]) -> str:
    return " + ".join(name if n == 1 else f"{_coefficient(n)} {name}" for name, n in side.items())


def _list(items: tuple[Expr, ...], digits: int | None) -> str:
    return ", ".join(to_text(item, digits) for item in items)


def _range(item: Constant | Learned) -> str:
    if (item.lower, item.upper) == (0, math.inf):
        return ""
    return f" in [{number_text(item.lower)}, {number_text(item.upper)}]"


def odes_text(system: System, digits: int | None) -> str:
    """Reactions are written term by term, without the brackets that would mirror the tree."""
    terms: dict[str, list[str]] = {}
    for reaction in system.reactions:
        rate = to_text(reaction.rate, digits)
        if rate[0] == "-" or (isinstance(reaction.rate, Call) and reaction.rate.op in ("+", "-")):
            rate = f"({rate})"
        for state, n in reaction.change.items():
            factor = "" if abs(n) == 1 else f"{_coefficient(abs(n))} * "
            signs = (" + ", " - ") if state in terms else ("", "-")
            terms.setdefault(state, []).append(signs[n < 0] + factor + rate)
    return "\n".join(
        f"d{state}/dt = {''.join(terms.get(state, ())) or to_text(system.rates[state], digits)}"
        for state in system.states
    )


def reaction_text(r: Reaction, digits: int | None = None) -> str:
    scheme = f"{_side(r.reactants)} {'<->' if r.reversible else '->'} {_side(r.products)}"
    return f"{scheme.strip()} : {to_text(r.rate, digits)}"


def constant_text(c: Constant, digits: int | None = None) -> str:
    start = ""
    if c.start is not None:  # rounding must not carry it out of its range
        rounded = float(number_text(c.start, digits))
        start = f" = {number_text(rounded if c.lower <= rounded <= c.upper else c.start)}"
    return f"fit {c.name}{start}{_range(c)}{' per experiment' * c.per_experiment}"


def learned_text(f: Learned) -> str:
    form = f" as polynomial({', '.join(map(number_text, f.exponents))})" if f.exponents else ""
    return f"learn {f.name}({', '.join(f.inputs)}){_range(f)}{form}"


def equilibration_text(e: Equilibration, digits: int | None = None) -> str:
    text = "equilibrate" + (f" when {to_text(e.condition, digits)}" if e.condition else "")
    for word, group in (("with", e.changes), ("then", e.resets)):
        if group:
            text += f" {word} " + ", ".join(f"{n} = {to_text(x, digits)}" for n, x in group.items())
    return text


def _dynamics(system: System, digits: int | None) -> Iterator[str]:
    """Reactions and equations, in an order that keeps the order of the states."""
    reactions, written = iter(system.reactions), set()
    reacting = {name for r in system.reactions for name in r.reactants | r.products}

    def write_reactions(until: str | None) -> Iterator[str]:
        while until not in written and (r := next(reactions, None)):
            written.update(r.reactants, r.products)
            yield reaction_text(r, digits)

    for state in system.states:
        if state in reacting:
            yield from write_reactions(state)
        elif system.order[state] == 1:  # this writes x'' for the state x'
            yield f"{state}' = {to_text(system.rates[state], digits)}"
    yield from write_reactions(None)


def model_text(system: System, digits: int | None) -> str:
    lines = list(_dynamics(system, digits))
    lines += [f"{name} = {to_text(e, digits)}" for name, e in system.definitions.items()]
    lines += [f"{name}(0) = {to_text(e, digits)}" for name, e in system.initial.items()]
    lines += [equilibration_text(system.equilibration, digits)] if system.equilibration else []
    lines += [f"diffusion {name} = {to_text(e, digits)}" for name, e in system.diffusion.items()]
    for dose in system.doses:
        times = f" at {_list(dose.times, digits)}" if dose.times else ""
        lines.append(f"add {to_text(dose.amount, digits)} to {dose.state}{times}")
    lines += [f"hold {name}" for name in system.held]
    lines += map(learned_text, system.learned.values())
    lines += [constant_text(c, digits) for c in system.constants.values()]
    for keyword, group in (("noise", system.noise), ("prior", system.priors)):
        for name, d in group.items():
            args = f"({_list(d.args, digits)})" if d.args else ""
            lines.append(f"{keyword} {name} = {d.family}{args}")
    return "\n".join(lines) + "\n"
