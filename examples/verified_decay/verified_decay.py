"""Learn the step of an iteration, read it back as an ODE, and prove what it can never do."""

import argparse
from pathlib import Path

import numpy as np
import optax

import hybridmodels as hm

DT, N = 0.1, 10


def plot(fit, start, values, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(12, 3.6), layout="constrained")
    loss, weight, trajectory = figure.subplots(1, 3)
    loss.semilogy(fit.history["loss"] / N, ".-")
    loss.set(title="Loss", xlabel="checkpoint (20 Adam steps apart)", ylabel="mean squared error")
    weight.plot(fit.history["w"], ".-", label="learned")
    weight.axhline(0.97, color="grey", linestyle=":", label="true")
    weight.set(title="Convergence of w", xlabel=loss.get_xlabel(), ylabel="w")
    learned = fit.predict(times=start["time"])
    trajectory.plot(learned["time"], learned["C"], label="learned")
    trajectory.plot(start["time"], start["C"], "--", color="grey", label="at the start, w = 0.5")
    trajectory.plot(start["time"][1:], values, "ko", label="data")
    trajectory.set(title="Trajectory", xlabel="time", ylabel="C")
    for ax in (loss, weight):
        ax.locator_params("x", integer=True)
    for ax in (weight, trajectory):
        ax.legend(frameon=False)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=130)
    print(f"Wrote {path}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=2000, help="the most Adam steps to take")
    parser.add_argument("--no-plot", action="store_true")
    parser.add_argument("--out", type=Path, default=Path(__file__).parent / "figures")
    options = parser.parse_args()

    values = 0.97 ** np.arange(1, N + 1)  # k = 0.3
    weight = hm.Parameter(0.5, bounds=(0, 1))
    loop = hm.iterate(lambda c, w=weight: w * c, start={"C": 1.0}, n=N, dt=DT)
    fit = loop.fit(
        values,
        optimizer=optax.adam(0.02),
        loss=lambda predicted, observed: (predicted - observed) ** 2,
        steps=options.steps,
    )

    w = fit.parameters["w"]
    print(f"Adam: {fit.status}")
    print(f"w = {w:.6f}")
    print(f"k = {(1 - w) / DT:.6f}")
    print(loop.decompile(fit), end="\n\n")
    print(hm.verify(fit, claims=["0 < w < 1", "C >= 0"]))
    if not options.no_plot:
        plot(fit, hm.simulate(loop), values, options.out / "verified_decay.png")


if __name__ == "__main__":
    main()
