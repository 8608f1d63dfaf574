"""The section on random effects, from a fit's `to_dict()`."""

from collections.abc import Mapping
from typing import Any

from hybridmodels.uncertainty.cautions import named

from .rounding import rounded
from .sections import Section, number

_SHRUNK = 0.3  # beyond this, pharmacometricians distrust plots of the effects


def random_effects_section(result: Mapping[str, Any]) -> Section:
    effects = result.get("random_effects")
    if not effects:
        return Section("")
    rows = [
        [
            name,
            own["per"],
            own["scale"],
            *rounded(own["sd"], own["se"], None if None in own["ci95"] else own["ci95"]),
            "" if own["shrinkage"] is None else f"{own['shrinkage']:.0%}",
            _ends([min(own["values"].values()), max(own["values"].values())]),
        ]
        for name, own in effects.items()
    ]
    notes = ["The constants above are typical values, and the log-likelihood is marginal."]
    if any(own["scale"] == "log" for own in effects.values()):
        notes[0] += " On the log scale, an sd of 0.2 is about 20%."
    for name, own in effects.items():
        if not own["sd"]:
            most = f", or at most {number(own['ci95'][1], 3)}" if own["ci95"][1] else ""
            notes.append(f"The sd of {name} is 0{most}: noise explains how the runs differ in it.")
    shown = set()
    for first, row in result["random_correlations"].items():
        for second, value in row.items():
            if first != second and value is not None and (second, first) not in shown:
                shown.add((first, second))
                ends = _ends(result["random_correlations_ci95"][first][second], 2)
                notes.append(
                    f"{first} and {second} correlate by {value:.2f}" + (ends and f" ({ends})") + "."
                )
    if shrunk := [name for name, own in effects.items() if (own["shrinkage"] or 0) > _SHRUNK]:
        notes.append(
            f"Single runs say little of {named(shrunk)}, so their values lean to the typical one."
        )
    header = ("name", "per", "scale", "sd", "standard error", "95% interval", "shrinkage", "values")
    return Section("Random effects", header, rows, notes)


def _ends(ends: Any, digits: int = 3) -> str:
    return "" if None in ends else " to ".join(number(end, digits) for end in ends)
