"""Find what one run leaves open, plan three more, and see the intervals close."""

import argparse
from pathlib import Path

import numpy as np

import hybridmodels as hm

MODEL = hm.Model.parse("""
S -> P : arrhenius(v, Ea, T, 300) * S / (K + S)
S(0) = S0
fit v = 2, Ea = 4e4, K = 1
""")
TRUTH = {"v": 1.0, "Ea": 5.5e4, "K": 2.0}


def run(name, inputs, times, rng):
    """Stands for the lab."""
    exact = hm.simulate(MODEL, times=times, set=TRUTH | inputs)["P"]
    return hm.Experiment(times, {"P": rng.normal(exact, 0.05)}, inputs, name=name)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, help="the limit for each start of a fit")
    parser.add_argument("--no-plot", action="store_true")
    parser.add_argument("--out", type=Path, default=Path(__file__).parent / "figures")
    options, rng = parser.parse_args(), np.random.default_rng(0)

    runs = [run("pilot", {"T": 300, "S0": 5}, np.linspace(1, 12, 8), rng)]
    pilot = hm.fit(MODEL, runs[0], steps=options.steps)  # one temperature cannot give Ea
    plan = hm.design(pilot, {"T": (285, 320), "S0": (0.5, 10)})
    print(pilot, plan, sep="\n\n", end="\n\n")

    for i, proposal in enumerate(plan.experiments, 1):
        runs.append(run(f"planned {i}", proposal.inputs, proposal.times, rng))
    fit = hm.fit(MODEL, runs, steps=options.steps, profile=True)
    print(fit)
    if not options.no_plot:
        fit.write(options.out)
        print(f"Wrote {options.out}")


if __name__ == "__main__":
    main()
