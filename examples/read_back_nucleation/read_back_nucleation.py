"""Learn a nucleation rate with a network, then read it back as a formula.

The truth is J = 0.02 + 0.15 * (S - 1)^4, and only the number of crystals, mu0, is measured.
"""

from pathlib import Path
from typing import Annotated

import numpy as np
import typer

import hybridmodels as hm

MODEL = """
mu0' = J
mu1' = 0.1 * mu0
learn J(S) in [0.01, 2] as polynomial(2, 3, 4)
"""
SUPERSATURATIONS = (1.3, 1.6, 1.9, 2.2, 2.5)


def measure(seed):
    rng, times = np.random.default_rng(seed), np.linspace(0, 8, 40)
    return [
        hm.Experiment(
            times,
            {"mu0": (0.02 + 0.15 * (s - 1) ** 4) * times + rng.normal(0, 0.01, len(times))},
            {"S": s},
        )
        for s in SUPERSATURATIONS
    ]


def main(
    steps: Annotated[
        int | None, typer.Option(min=1, help="The most training steps, and formulas to refit.")
    ] = None,
    seed: int = 0,
    no_plot: Annotated[bool, typer.Option("--no-plot")] = False,
    out: Annotated[Path, typer.Option(help="For the results.")] = Path(__file__).parent / "figures",
):
    fit = hm.fit(hm.Model.parse(MODEL), measure(seed), steps=steps, seed=seed)
    found = hm.explain(fit, steps=steps)
    print(found)
    if found.best:
        print(f"\nIn LaTeX: {found.best.latex()['J']}\n\nThe whole model:\n{found.best.model}")
    if not no_plot:
        found.write(out)
        print(f"Wrote {out}")


if __name__ == "__main__":
    typer.run(main)
