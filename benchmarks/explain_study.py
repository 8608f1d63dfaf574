"""Fit a learned rate to noisy runs of a known law, and see whether `explain` ranks that law first.

python benchmarks/explain_study.py [--seeds 10] [NAME ...]

A formula is the law if it has as many constants, and can be fitted to it exactly at random inputs.
"""

import argparse
import sys
import time
from typing import NamedTuple

import numpy as np
from hybrid_cases import PROCESSES, Process, arrhenius
from scipy.optimize import least_squares

import hybridmodels as hm
from hybridmodels.expressions.vectorising import on_arrays


class Case(NamedTuple):
    process: Process
    law: object
    """The rate `r`, from its inputs by name."""
    constants: int
    ranges: dict


def decay(law, constants, ranges, **conditions):
    """`S -> P : r`, from S0 = 1 to 6. `conditions` has the range of each input but S and P."""
    process = Process(
        f"S -> P : r\nlearn r({', '.join(ranges)})",
        lambda t, S, P, S0, **others: np.array([-1, 1]) * law(S=max(S, 0), P=P, **others),
        {"S": "S0", "P": 0},
        {"S0": (1, 6, 1, 6)} | {name: ends * 2 for name, ends in conditions.items()},
        dict.fromkeys("SP", (0.02, 0.01)),
        end=12,
    )
    return Case(process, law, constants, ranges)


AMOUNT = 0.1, 6
CASES = {
    "Langmuir-Hinshelwood": Case(
        PROCESSES["Langmuir-Hinshelwood"],
        lambda A, B, T: arrhenius(60e3, T, 350) * A * B / (1 + 2 * A + 0.6 * B) ** 2,
        4,
        {"A": (0.1, 3), "B": (0.1, 3), "T": (335, 365)},
    ),
    "order 1.6, in Celsius": decay(
        lambda S, T, **_: 0.15 * arrhenius(45e3, T + 273.15, 308) * S**1.6,
        3,
        {"S": AMOUNT, "T": (20, 50)},
        T=(20, 50),
    ),
    "saturation, inhibition and Arrhenius": decay(
        lambda S, I, T, **_: arrhenius(50e3, T, 310) * S / (1.2 + S) * 2 / (1.5 + I),  # noqa: E741
        4,
        {"S": AMOUNT, "I": (0, 6), "T": (298, 322)},
        I=(0, 6),
        T=(298, 322),
    ),
    "saturation, and exponential inhibition": decay(
        lambda S, I, **_: 0.9 * S / (1.2 + S) * np.exp(-0.37 * I),  # noqa: E741
        3,
        {"S": AMOUNT, "I": (0, 6)},
        I=(0, 6),
    ),
    "an optimum in pH, and an idle input": decay(
        lambda S, pH, **_: 0.4 * S * np.exp(-(((pH - 6.8) / 1.3) ** 2)),
        3,
        {"S": AMOUNT, "pH": (5, 8.5), "stirring": (1, 9)},
        pH=(5, 8.5),
        stirring=(1, 9),
    ),
}


def is_the_law(candidate, case):
    rng, formula = np.random.default_rng(0), candidate.expressions["r"]
    inputs = {name: rng.uniform(*ends, 50) for name, ends in case.ranges.items()}
    start = {n: x.value for n, x in candidate.constants.items() if not n.startswith("s_")}

    def errors(shares):
        constants = dict(zip(start, shares * list(start.values())))
        return on_arrays(formula, inputs | constants) / case.law(**inputs) - 1

    is_exact = np.abs(least_squares(errors, np.ones(len(start))).fun).max() < 1e-5
    return is_exact and len(start) == case.constants


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(CASES))
    parser.add_argument("--seeds", type=int, default=10)
    options = parser.parse_args()
    print("| Law | First | First or tied | Adequate | Median seconds |\n|---|---|---|---|---|")
    for name in options.names:
        case, counts, seconds = CASES[name], np.zeros(3, int), []
        for seed in range(options.seeds):
            fit = hm.fit(hm.Model.parse(case.process.text()), case.process.tables(seed)[0])
            began = time.process_time()
            found = hm.explain(fit)
            seconds.append(time.process_time() - began)
            tied = [c for c in found.candidates if c is found.best or c.tied]
            with np.errstate(all="ignore"):
                are_right = [is_the_law(candidate, case) for candidate in tied]
            counts += any(are_right[:1]), any(are_right), bool(found.findings.adequate)
            if not any(are_right[:1]):
                print(f"seed {seed}: {found.best!r}", file=sys.stderr)
        cells = " | ".join(f"{count} of {options.seeds}" for count in counts)
        print(f"| {name} | {cells} | {np.median(seconds):.1f} |", flush=True)


if __name__ == "__main__":
    main()
