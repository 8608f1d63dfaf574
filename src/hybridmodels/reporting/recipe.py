"""The sections that describe a recipe, from its `to_dict()`."""

import shlex
from collections.abc import Mapping
from typing import Any

from .rounding import rounded
from .sections import MOST_ROWS, Section, number


def settings_text(inputs: Mapping[str, Any]) -> str:
    """Such as `T = 310, F = 0.1, 0.2 in turn`."""
    return "; ".join(
        f"{name} = {', '.join(number(each, 4) for each in x)} in turn"
        if isinstance(x, list)
        else f"{name} = {number(x, 4)}"
        for name, x in inputs.items()
    )


def with_interval(objective: Mapping[str, Any]) -> str:
    ends = objective["ci95"] if objective["ci95"][0] != objective["ci95"][1] else None
    shown = rounded(objective["value"], None, ends)
    interval = f", with the 95% interval {shown.interval}" if ends else ""
    return f"{objective['expression']} = {shown.value}{interval}"


def recipe_sections(result: Mapping[str, Any], most: int = MOST_ROWS) -> list[Section]:
    """A profile of over `most` stages is shown in part."""
    objective, inputs, until = result["objective"], result["inputs"], result["until"]
    title = f"Recipe to {objective['goal']} {objective['expression']}: {result['status']}"
    numbers = [[name, number(x)] for name, x in inputs.items() if not isinstance(x, list)]
    notes = [f"{with_interval(objective)}. The run ends at t = {number(until)}."]
    if result["set"]:
        flags = " ".join(f"--set {shlex.quote(f'{n}={x!r}')}" for n, x in result["set"].items())
        notes.append(f"To simulate its table, add {flags}.")
    sections = [Section(title, ("setting", "value"), numbers, notes)]
    for name, steps in inputs.items():
        if isinstance(steps, list):
            every = -(-len(steps) // most)
            rows = [
                [number(until * i / len(steps), 4), number(steps[i], 5)]
                for i in range(0, len(steps), every)
            ]
            cut = [f"One stage in {every} is shown. --json and --out have all."] * (every > 1)
            sections.append(Section(f"{name}, in {len(steps)} stages", ("from", name), rows, cut))
    is_fitted = objective["ci95"] != [None, None] or result["confidence"] is not None
    limits = [
        [
            each["claim"],
            "yes" if each["holds"] else "NO",
            number(each["margin"], 3),
            f"{each['probability']:.3f}" if is_fitted and each["probability"] is not None else "",
        ]
        for each in result["constraints"]
    ]
    sections.append(Section("Limits", ("claim", "holds", "margin", "probability"), limits))
    if further := result["next_experiment"]:
        short = {
            n: x[:: -(-len(x) // most)] if isinstance(x, list) else x
            for n, x in further["inputs"].items()
        }
        note = (
            f"With no margins for its errors the fit promises "
            f"{with_interval(further['objective'])}, from {settings_text(short)}. A run like "
            "that, added to the fit, would show how much of it can be had."
        )
        sections.append(Section("What would allow more", notes=[note]))
    return [*sections, Section("Warnings", notes=result["warnings"], warning=True)]
