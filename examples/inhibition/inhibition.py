"""Choose an inhibitor's mechanism, and run the experiment that settles a close call."""

import argparse
from pathlib import Path

import numpy as np

import hybridmodels as hm

DENOMINATORS = {
    "competitive": "K * (1 + I / Ki) + S",
    "uncompetitive": "K + S * (1 + I / Ki)",
    "noncompetitive": "(K + S) * (1 + I / Ki)",
}
RIVALS = {
    name: hm.Model.parse(f"S -> P : V * S / ({below})\nS(0) = S0\nfit V, K, Ki")
    for name, below in DENOMINATORS.items()
}
TRUTH, TIMES = {"V": 1, "K": 2, "Ki": 1.5}, np.linspace(1, 15, 8)


def run(name, inputs, rng):
    """Stands for the lab, where the inhibitor is competitive."""
    exact = hm.simulate(RIVALS["competitive"], times=TIMES, set=TRUTH | inputs)["P"]
    return hm.Experiment(TIMES, {"P": rng.normal(exact, 0.1)}, inputs, name=name)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, help="the limit for each start of a fit")
    parser.add_argument("--no-plot", action="store_true")
    parser.add_argument("--out", type=Path, default=Path(__file__).parent / "figures")
    options, rng = parser.parse_args(), np.random.default_rng(0)

    first = {"low": {"S0": 2, "I": 0}, "high": {"S0": 10, "I": 0}, "inhibited": {"S0": 2, "I": 1}}
    runs = [run(name, inputs, rng) for name, inputs in first.items()]
    result = hm.compare(RIVALS, runs, steps=options.steps, cv=False)
    print(result, end="\n\n")
    for proposal in result.separations[:1]:
        runs.append(run("proposed", first[proposal["like"]] | proposal["settings"], rng))
        result = hm.compare(RIVALS, runs, steps=options.steps)
        print(result)
    if not options.no_plot:
        result.write(options.out)
        print(f"Wrote {options.out}")


if __name__ == "__main__":
    main()
