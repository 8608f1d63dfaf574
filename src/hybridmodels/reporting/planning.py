"""The sections that describe a design, from its `to_dict()`."""

import math
from collections.abc import Mapping
from decimal import Decimal
from typing import Any

from .sections import Section, number


def plan_sections(result: Mapping[str, Any]) -> list[Section]:
    """The proposed experiments, the errors expected after each, and warnings, from `to_dict()`."""
    experiments = result["experiments"]
    inputs = list(experiments[0]["inputs"])
    rows = [
        [
            str(rank),
            *(number(each["inputs"][name]) for name in inputs),
            number(each["gain"], 3),
            ", ".join(map(number, each["times"])),
        ]
        for rank, each in enumerate(experiments, 1)
    ]
    shrunk = "volume of the constants' confidence region" if result["se"] else "width of the band"
    gain = sum(each["gain"] for each in experiments)
    factor = Decimal(gain).exp() if gain > 700 else math.exp(gain)  # a float would overflow
    notes = [
        f"Measure {', '.join(result['measure'])} at each time. All else is as in experiment "
        f"{result['like']!r}.",
        f"Each gain, in nats, comes on top of those above it. Together they divide the {shrunk} "
        f"by {number(factor, 3)}.",
    ]
    stages = [result["se"], *(each["expected_se"] for each in experiments)]
    return [
        Section(
            f"Next experiments, to learn about {', '.join(result['about'])}",
            ("rank", *inputs, "gain", "sampling times"),
            rows,
            notes,
        ),
        Section(
            "Expected standard errors",
            ("name", "now", *(f"after {rank}" for rank in range(1, len(stages)))),
            [[n, *(number(se[n], 3) or "open" for se in stages)] for n in result["se"]],
        ),
        Section("Warnings", notes=result["warnings"], warning=True),
    ]
