"""Find a reaction network, with its stoichiometry and its rate laws, from noisy concentrations.

The truth is a saturating first step, a dimerisation and a side reaction:

    S -> I : 0.8 * S / (0.5 + S)      2 I -> P : 0.4 * I^2      S + I -> W : 0.15 * S * I
"""

from pathlib import Path
from typing import Annotated

import numpy as np
import typer
from scipy.integrate import odeint

import hybridmodels as hm

STARTS = ((2, 0, 0, 0), (0.6, 0, 0, 0), (1, 1.5, 0, 0), (3, 0.5, 0.5, 0))


def field(y, t):
    s, i, _, _ = y
    first, second, side = 0.8 * s / (0.5 + s), 0.4 * i**2, 0.15 * s * i
    return [-first - side, first - 2 * second - side, second, side]


def measure(seed):
    """Four runs at irregular times, with 3% noise and a tenth of the values missing."""
    rng, runs = np.random.default_rng(seed), []
    for start in STARTS:
        times = np.sort(np.append(0, rng.uniform(0, 8, 24)))
        clean = odeint(field, start, times, rtol=1e-10, atol=1e-12)
        noisy = clean + (0.03 * clean + 0.003) * rng.normal(size=clean.shape)
        noisy[rng.random(clean.shape) < 0.1] = np.nan
        runs.append(hm.Experiment(times, dict(zip("SIPW", noisy.T))))
    return runs


def main(
    steps: Annotated[int | None, typer.Option(min=1, help="The most formulas to refit.")] = None,
    seed: int = 0,
    no_plot: Annotated[bool, typer.Option("--no-plot")] = False,
    out: Annotated[Path, typer.Option(help="For the results.")] = Path(__file__).parent / "figures",
):
    found = hm.discover(measure(seed), reactions=True, steps=steps)
    print(found)
    if not no_plot:
        found.write(out)
        print(f"Wrote {out}")


if __name__ == "__main__":
    typer.run(main)
