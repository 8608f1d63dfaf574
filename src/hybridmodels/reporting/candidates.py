"""The ranked formulas of `explain` and `discover`, as text and as a plot."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from hybridmodels.decisions.separation import Separation
from hybridmodels.discovery.search.candidates import (
    Findings,
    RankedFormula,
    with_numbers,
)
from hybridmodels.equations.writing import reaction_text
from hybridmodels.expressions import to_text
from hybridmodels.uncertainty.intervals import Estimate

from .comparison import separation_text
from .rounding import rounded
from .sections import Section, number
from .summary import lack_of_fit

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def lines_of(
    candidate: RankedFormula, sides: Mapping[str, str], digits: int | None = 4
) -> list[str]:
    """Its reactions or its equations, with numbers. `sides` has the left side for each key."""
    if candidate.reactions:
        rates = (with_numbers(r.rate, candidate.constants) for r in candidate.reactions)
        return [
            reaction_text(replace(r, rate=rate), digits)
            for r, rate in zip(candidate.reactions, rates)
        ]
    return [
        f"{sides[key]} = {to_text(with_numbers(expr, candidate.constants), digits)}"
        for key, expr in candidate.expressions.items()
    ]


def _constant(name: str, constant: Estimate) -> str:
    shown = rounded(constant.value, constant.se, constant.ci95)
    known = f"95%: {shown.interval}" if constant.identifiable else "not fixed by the data"
    return f"  {f'{name} = {shown.value}':<22}  {known}"


def _explained(candidate: RankedFormula) -> list[str]:
    shares = [f"{r2:.5g} for {name}" for name, r2 in candidate.r2.items() if r2 is not None]
    return [f"R^2 is {', '.join(shares)}"] if shares else []


def _separation(found: Separation) -> str:
    first, second = (i + 1 for i in found.between)
    return separation_text(first, second, found._asdict(), found.doses)


def sections(findings: Findings, sides: Mapping[str, str]) -> list[Section]:
    """The first candidate and its ties are also shown by name, with their intervals."""
    found = []
    for rank, each in enumerate(findings.candidates, 1):
        behind = each.description_length - findings.candidates[0].description_length
        length = f"{behind:.1f} nats longer" if rank > 1 else f"{each.description_length:.1f} nats"
        lines = lines_of(each, sides)
        if rank == 1 or each.tied:
            named = [reaction_text(r) for r in each.reactions]
            named = named or [f"{sides[key]} = {to_text(e)}" for key, e in each.expressions.items()]
            lines += ["that is,", *(f"  {line}" for line in named)]
            lines += [_constant(*pair) for pair in each.constants.items()]
        title = f"Candidate {rank}{' (tied)' * each.tied}: {length}"
        squares = number(each.sum_of_squares, 5)
        title += f", sum of squares {squares}"
        found.append(Section(title, code="\n".join([*lines, *_explained(each)])))
    if not found and findings.cut_by:
        note = "The search ended before it had a candidate, so it says nothing about these data."
        found.append(Section("Cut short", notes=[note]))
    elif not found:
        found.append(Section("Nothing found", notes=["No allowed formula beats noise alone."]))
    if (squares := findings.learned_sum_of_squares) is not None:
        found.append(Section("The learned model", notes=[f"Sum of squares {number(squares, 5)}."]))
    missed = findings.candidates[0].lack_of_fit_evidence if findings.candidates else ()
    return [
        lack_of_fit(missed, "Even the best candidate"),
        *found,
        Section("Ties", notes=list(map(_separation, findings.separations))),
        Section("Warnings", notes=findings.warnings, warning=True),
    ]


def plot_front(findings: Findings, sides: Mapping[str, str]) -> "Figure":
    """Fit against complexity for every formula that was refitted, with the candidates marked."""
    from .canvas import GREY, colours, panels, plain

    title = "Fit against complexity" if findings.candidates else findings.status.capitalize()
    figure, (ax,) = panels(1, title)
    figure.set_size_inches(8, 4.8 + 0.2 * len(findings.candidates))
    ax.set(xlabel="structure and constants (nats)", ylabel="misfit above the best (nats)")
    if not len(findings.tried):
        return figure
    complexity, loss = findings.tried[np.argsort(findings.tried[:, 0])].T
    best, count = loss.min(), len(findings.candidates)
    ax.plot(complexity, loss - best, ".", color=GREY, alpha=0.5, label="refitted")
    ax.step(complexity, np.minimum.accumulate(loss) - best, where="post", color=GREY, lw=1)
    for rank, (each, colour) in enumerate(zip(findings.candidates, colours(count)), 1):
        place = each.complexity, max(each.description_length - each.complexity - best, 0)
        label = plain(f"{rank}{' (tied)' * each.tied}: {';  '.join(lines_of(each, sides, 3))}", 115)
        ax.plot(*place, "o", color=colour, ms=7, label=label)
        ax.annotate(str(rank), place, xytext=(4, 5), textcoords="offset points")
    ax.set_yscale("symlog", linthresh=10)
    ax.set_ylim(bottom=-1)
    figure.legend(loc="outside lower left", frameon=False, fontsize=8)
    return figure
