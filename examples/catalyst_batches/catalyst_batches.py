"""A rate law that is unknown, on batches of catalyst whose activity differs.

Twelve batches are each run twice, at other temperatures and concentrations. The rate is learned
together with the scatter of the batches, and the fit then bounds runs of batches yet to be made.
"""

import argparse
from pathlib import Path

import numpy as np

import hybridmodels as hm

BALANCE = "A -> B : activity * r\nA(0) = A0\n"
MODEL = BALANCE + "learn r(A, T)\nfit activity = 1\nrandom activity per batch\n"
TRUTH = BALANCE + "r = arrhenius(0.6, 42e3, T, 330) * A / (1 + 0.8 * A)^2\n"
TIMES, SCATTER, NOISE = np.linspace(1, 12, 8), 0.2, 0.03
NEW_RUN = {"A0": 2.5, "T": 333}


def exact(times, **conditions):
    return hm.simulate(hm.Model.parse(TRUTH), times=times, set=conditions)


def measure(rng):
    """Stands for the lab."""
    experiments = []
    for batch, effect in enumerate(SCATTER * rng.normal(size=12), 1):
        for _ in range(2):
            conditions = {"A0": rng.uniform(1, 4), "T": rng.uniform(320, 340)}
            level = rng.normal(exact(TIMES, activity=np.exp(effect), **conditions)["A"], NOISE)
            experiments.append(hm.Experiment(TIMES, {"A": level}, conditions | {"batch": batch}))
    return hm.read_data(experiments)


def plot(fit, rng, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 3.8), layout="constrained")
    left, right = figure.subplots(1, 2)
    amounts = np.linspace(0, 3.8, 100)
    for kelvin in (323, 337):
        value, lower, upper = fit.band("r", {"A": amounts, "T": kelvin})
        truth = 0.6 * np.exp(-42e3 / 8.314462618 * (1 / kelvin - 1 / 330))
        left.plot(amounts, truth * amounts / (1 + 0.8 * amounts) ** 2, "k--", lw=1)
        left.plot(amounts, value, label=f"learned, at {kelvin} K")
        left.fill_between(amounts, lower, upper, alpha=0.2, lw=0)
    left.set(xlabel="A", ylabel="r", title="The rate on a typical batch; dashed, the truth")

    times = np.linspace(0, 12, 49)
    value, lower, upper = fit.band("A", data={"time": times} | NEW_RUN, interval="run")
    right.fill_between(times, lower, upper, alpha=0.2, lw=0, label="95% band for a new batch")
    for i, effect in enumerate(SCATTER * rng.normal(size=20)):
        curve = exact(times, activity=np.exp(effect), **NEW_RUN)["A"]
        right.plot(times, curve, color="grey", lw=0.6, label="20 new batches" if i == 0 else None)
    right.plot(times, value, label="a typical batch")
    right.set(xlabel="hours", ylabel="A", title="A run that is yet to be made")
    for ax in (left, right):
        ax.spines[["top", "right"]].set_visible(False)
        ax.legend(frameon=False)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=110)
    print(f"Wrote {path}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, help="the limit for each start of a fit")
    parser.add_argument("--no-plot", action="store_true")
    parser.add_argument("--out", type=Path, default=Path(__file__).parent / "figures")
    options, rng = parser.parse_args(), np.random.default_rng(0)

    fit = hm.fit(hm.Model.parse(MODEL), measure(rng), steps=options.steps)
    print(fit, end="\n\n")
    print(f"The batches scatter by {fit.random_effects['activity'].sd:.2f}; in truth {SCATTER}.")
    if not options.no_plot:
        plot(fit, rng, options.out / "new_batch.png")


if __name__ == "__main__":
    main()
