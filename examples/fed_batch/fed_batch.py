"""A fed-batch bioreactor whose rates of growth and production are unknown.

Cells X grow on a substrate S and make a product P, all in g/L, while S is fed for 20 hours. Eight
noisy runs are fitted twice: with Monod's law, which misses the inhibition by S and P, and with both
rates learned. Each fit then predicts three new runs, the last beyond the range of the data.
"""

import argparse
from pathlib import Path

import numpy as np

import hybridmodels as hm

BALANCES = """
X' = (mu - D) * X
S' = D * (100 - S) - (mu / 0.5 + q / 0.8) * X
P' = q * X - D * P
V' = D * V
D = if(t < 20, F / V, 0)
X(0) = X0
S(0) = S0
V(0) = 1
"""
NOISE = "noise X = normal(0.05 * X + 0.02)\nnoise S = normal(0.05 * S + 0.05)\n"
NOISE += "noise P = normal(0.05 * P + 0.02)\n"
TRUTH = """
mu = arrhenius(0.45, 45e3, T, 305) * S / (0.8 + S + S^2 / 25) / (1 + P / 6)
q = arrhenius(0.12, 30e3, T, 305) * S / (1.5 + S)
"""
RIVALS = {
    "Monod's law": """
mu = arrhenius(mu_max, E_mu, T, 305) * S / (K_mu + S)
q = arrhenius(q_max, E_q, T, 305) * S / (K_q + S)
fit mu_max = 0.3, E_mu = 4e4, K_mu = 1 in [0.1, 10], q_max = 0.1, E_q = 4e4, K_q = 1 in [0.1, 10]
""",
    "learned rates": "learn mu(S, P, T), q(S, T)\n",
}
RANGES = {"S0": (5, 25), "F": (0.005, 0.025), "T": (300, 310), "X0": (0.2, 0.6)}
NEW_RUNS = {
    "cool, lean": {"S0": 8, "F": 0.01, "T": 302, "X0": 0.5},
    "warm, rich": {"S0": 22, "F": 0.02, "T": 308, "X0": 0.3},
    "beyond the data": {"S0": 32, "F": 0.032, "T": 313, "X0": 0.4},
}
TIMES, MEASURED = np.linspace(2.5, 30, 12), {"X": 0.02, "S": 0.05, "P": 0.02}


def measure(runs, rng):
    """Stands for the lab: 5% noise, plus a little."""
    truth, experiments = hm.Model.parse(BALANCES + TRUTH), []
    for name, conditions in runs.items():
        exact = hm.simulate(truth, times=TIMES, set=conditions)
        noisy = {q: rng.normal(exact[q], 0.05 * exact[q] + floor) for q, floor in MEASURED.items()}
        experiments.append(hm.Experiment(TIMES, noisy, conditions, name=name))
    return hm.read_data(experiments)


def latin_hypercube(count, rng):
    levels = {name: rng.permutation(np.linspace(*ends, count)) for name, ends in RANGES.items()}
    return {f"run {i + 1}": {name: x[i] for name, x in levels.items()} for i in range(count)}


def plot(fits, new, path):
    from matplotlib.figure import Figure

    figure, times = Figure(figsize=(10, 6.5), layout="constrained"), np.linspace(0, 30, 121)
    for name, row in zip(MEASURED, figure.subplots(3, len(new), sharex=True)):
        monod = fits["Monod's law"].predict(new, times=times)[name].reshape(len(new), -1)
        band = np.reshape(
            fits["learned rates"].band(name, data=new, times=times), (3, len(new), -1)
        )
        for i, ax in enumerate(row):
            ax.plot(times, monod[i], "--", color="#D55E00", label="Monod's law")
            ax.plot(times, band[0, i], color="#0072B2", label="learned rates, with a 95% band")
            ax.fill_between(times, *band[1:, i], color="#0072B2", alpha=0.2, lw=0)
            values = new.columns[name].reshape(len(new), -1)[i]
            ax.plot(TIMES, values, "o", color="k", ms=4, label="measured, and never fitted")
            ax.set(title=new.names[i] if name == "X" else "", xlabel="hours" * (name == "P"))
            ax.spines[["top", "right"]].set_visible(False)
        row[0].set_ylabel(f"{name} (g/L)")
    entries = figure.axes[0].get_legend_handles_labels()
    figure.legend(*entries, loc="outside lower center", ncols=3, frameon=False)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=110)
    print(f"Wrote {path}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, help="the limit for each start of a fit")
    parser.add_argument("--no-plot", action="store_true")
    parser.add_argument("--out", type=Path, default=Path(__file__).parent / "figures")
    options, rng = parser.parse_args(), np.random.default_rng(0)

    data, new = measure(latin_hypercube(8, rng), rng), measure(NEW_RUNS, rng)
    fits = {}
    for name, rates in RIVALS.items():
        model = hm.Model.parse(BALANCES + NOISE + rates)
        fits[name] = hm.fit(model, data, starts=1, steps=options.steps)
    print(fits["learned rates"], end="\n\n")
    for name, fit in fits.items():
        predicted = fit.predict(new)
        errors = [np.sqrt(np.mean((predicted[q] - new.columns[q]) ** 2)) for q in MEASURED]
        print(
            "RMS error on the new runs with {}: X {:.2f}, S {:.2f}, P {:.2f}".format(name, *errors)
        )
    if not options.no_plot:
        plot(fits, new, options.out / "new_runs.png")


if __name__ == "__main__":
    main()
