"""The posterior of an SIR outbreak, with NUTS through the ODE and counts as data."""

import argparse
from pathlib import Path

import numpy as np

import hybridmodels as hm

TRUTH = {"beta": 0.9, "gamma": 0.3, "I_0": 3.0, "dispersion": 0.03}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=1000, help="draws to keep from each chain")
    parser.add_argument("--no-plot", action="store_true")
    parser.add_argument("--out", type=Path, default=Path(__file__).parent / "figures")
    options = parser.parse_args()

    model, days = hm.read_model(Path(__file__).with_name("outbreak.model")), np.arange(1, 29)
    mean, size = hm.simulate(model, times=days, set=TRUTH)["ill"], 1 / TRUTH["dispersion"]
    counts = np.random.default_rng(0).negative_binomial(size, size / (size + mean))

    posterior = hm.sample(model, {"time": days, "ill": counts}, draws=options.steps)
    print(posterior, end="\n\n")
    print("True values:", ", ".join(f"{name} = {value:g}" for name, value in TRUTH.items()))
    print(f"P(R0 > 2.5) = {np.mean(posterior['R0'] > 2.5):.3f}")
    if not options.no_plot:
        posterior.write(options.out)
        print(f"Wrote {options.out}")


if __name__ == "__main__":
    main()
