"""Find the equation of a damped oscillator from its position alone.

The truth is x'' = -0.3 * x' - 4 * x, measured with noise of 1% of the amplitude.
"""

from pathlib import Path
from typing import Annotated

import numpy as np
import typer

import hybridmodels as hm

DAMPING, STIFFNESS = 0.3, 4.0


def measure(seed):
    times, decay = np.linspace(0, 20, 200), DAMPING / 2
    speed = np.sqrt(STIFFNESS - decay**2)
    x = np.exp(-decay * times) * (np.cos(speed * times) + decay / speed * np.sin(speed * times))
    return {"time": times, "x": x + np.random.default_rng(seed).normal(0, 0.01, len(times))}


def main(
    steps: Annotated[int | None, typer.Option(min=1, help="The most formulas to refit.")] = None,
    seed: int = 0,
    no_plot: Annotated[bool, typer.Option("--no-plot")] = False,
    out: Annotated[Path, typer.Option(help="For the results.")] = Path(__file__).parent / "figures",
):
    found = hm.discover(measure(seed), order=2, steps=steps)
    print(found)
    if not no_plot:
        found.write(out)
        print(f"Wrote {out}")


if __name__ == "__main__":
    typer.run(main)
