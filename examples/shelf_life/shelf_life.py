"""The shelf life of a drug at 25 C, from three months in three ovens."""

import argparse
from pathlib import Path

import numpy as np

import hybridmodels as hm

MODEL = hm.Model.parse("""
A -> : arrhenius(k25, Ea, T + 273.15, 298.15) * A
A(0) = A0
fit A0 = 100, k25 = 1e-4, Ea = 8e4
t95 = log(A0 / 95) / k25
""")
TRUTH = {"A0": 100, "k25": 4e-5, "Ea": 8.5e4}
DAYS = np.array([0, 7, 14, 30, 60, 90])


def oven(celsius, rng):
    """Stands for the lab."""
    exact = hm.simulate(MODEL, times=DAYS, set=TRUTH | {"T": celsius})["A"]
    return hm.Experiment(DAYS, {"A": rng.normal(exact, 0.5)}, {"T": celsius}, name=f"{celsius} C")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, help="the limit for each start of a fit")
    parser.add_argument("--no-plot", action="store_true")
    parser.add_argument("--out", type=Path, default=Path(__file__).parent / "figures")
    options, rng = parser.parse_args(), np.random.default_rng(0)

    fit = hm.fit(MODEL, [oven(celsius, rng) for celsius in (40, 50, 60)], steps=options.steps)
    print(fit, end="\n\n")
    for celsius in (25, 30):
        # The lower end of a 90% interval is a one-sided 95% bound.
        days, at_least, _ = fit.interval("time_when(A < 95)", set={"T": celsius}, level=0.9)
        print(f"At {celsius} C it keeps {days:.0f} days; with 95% confidence, {at_least:.0f}.")
    if not options.no_plot:
        fit.write(options.out)
        print(f"Wrote {options.out}")


if __name__ == "__main__":
    main()
