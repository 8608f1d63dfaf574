"""Learn a bioreactor's rates from eight noisy runs, find the best feed, and try it.

Cells X grow on a substrate S and make a product P, all in g/L. S must stay under 15 g/L.
"""

import argparse
from pathlib import Path

import numpy as np

import hybridmodels as hm

BALANCES = """
X' = (mu - F / V) * X
S' = F / V * (100 - S) - (mu / 0.5 + q / 0.8) * X
P' = q * X - F / V * P
V' = F
X(0) = 0.4
S(0) = S0
V(0) = 1
noise X = normal(0.05 * X + 0.02)
noise S = normal(0.05 * S + 0.05)
noise P = normal(0.05 * P + 0.02)
"""
HYBRID = hm.Model.parse(BALANCES + "learn mu(S, P), q(S)")
TRUTH = hm.Model.parse(
    BALANCES + "mu = 0.45 * S / (0.8 + S + S^2 / 25) / (1 + P / 6)\nq = 0.12 * S / (1.5 + S)"
)
TIMES, FLOORS = np.linspace(2.5, 30, 12), {"X": 0.02, "S": 0.05, "P": 0.02}


def run(inputs, rng):
    """Stands for the lab."""
    exact = hm.simulate(TRUTH, times=TIMES, set=inputs)
    noisy = {q: rng.normal(exact[q], 0.05 * exact[q] + floor) for q, floor in FLOORS.items()}
    return hm.Experiment(TIMES, noisy, inputs)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, help="the limit for each start of a fit")
    parser.add_argument("--no-plot", action="store_true")
    parser.add_argument("--out", type=Path, default=Path(__file__).parent / "figures")
    options, rng = parser.parse_args(), np.random.default_rng(0)

    feeds, starts = np.linspace(0.005, 0.03, 8), rng.permutation(np.linspace(5, 25, 8))
    runs = [run({"F": F, "S0": S0}, rng) for F, S0 in zip(feeds, starts)]
    fit = hm.fit(HYBRID, runs, starts=1, steps=options.steps)
    recipe = hm.optimize(
        fit,
        maximize="P * V",
        until=30,
        vary={"F": (0, 0.03)},
        stages={"F": 6},
        set={"S0": 10},
        subject_to="S <= 15",
        confidence=0.95,
        steps=options.steps,
    )
    print(recipe, end="\n\n")
    tried = hm.simulate(TRUTH, recipe.table, set=recipe.set)
    product, sugar = tried["P"][-1] * tried["V"][-1], tried["S"].max()
    print(f"In the true reactor it gives {product:.2f} g, and S reaches {sugar:.2f} g/L.")
    if not options.no_plot:
        recipe.write(options.out)
        print(f"Wrote {options.out}")


if __name__ == "__main__":
    main()
