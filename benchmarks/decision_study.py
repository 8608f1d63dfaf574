"""Whether decisions come out right, on data sets whose truth is known.

python benchmarks/decision_study.py bounds|loop|rivals [how many data sets]
"""

import sys
from functools import cache

import numpy as np
from hybrid_cases import FED_BATCH, arrhenius
from scipy.integrate import solve_ivp
from scipy.optimize import minimize

import hybridmodels as hm

# One-sided bounds.

OVENS = hm.Model.parse("""
A -> : arrhenius(k25, Ea, T, 298.15) * A
A(0) = A0
fit A0 = 100, k25 = 1e-4, Ea = 8e4
t95 = log(A0 / 95) / k25
""")
SOIL = hm.Model.parse("""
parent = M0 * (1 + t / beta)^-alpha
fit M0 = 100, alpha = 1, beta = 10
DT90 = time_when(parent < 0.1 * M0)
""")


def ovens(rng):
    days = np.array([0, 7, 14, 30, 60, 90.0])
    runs = []
    for kelvin in (313.15, 323.15, 333.15):
        exact = 100 * np.exp(-4e-5 * arrhenius(8.5e4, kelvin, 298.15) * days)
        runs.append(hm.Experiment(days, {"A": rng.normal(exact, 0.5)}, {"T": kelvin}))
    return hm.fit(OVENS, runs).interval("t95", level=0.9), np.log(100 / 95) / 4e-5


def soil(rng):
    days = np.repeat([0, 3, 7, 14, 30, 60, 91, 120.0], 2)
    data = hm.Experiment(days, {"parent": rng.normal(100 * (1 + days / 40) ** -1.2, 3)})
    return hm.fit(SOIL, data).interval("DT90", level=0.9), 40 * (10 ** (1 / 1.2) - 1)


def bounds(count=500):
    for name, study in (("shelf life", ovens), ("DT90", soil)):
        found = [study(np.random.default_rng(seed)) for seed in range(count)]
        low = np.mean([truth < band.lower for band, truth in found])
        high = np.mean([truth > band.upper for band, truth in found])
        print(f"{name}: the lower bound misses {low:.1%}, and the upper {high:.1%}", flush=True)


# Learn the rates, optimise the feed, and run that on the true system.

SET = {"S0": 10, "X0": 0.4, "T": 305}
FEED, STAGES, MOST_SUGAR = (0.003, 0.032), 6, 15


def true_run(feed):
    """P * V at the end, and the sugar along the way."""
    y, sugar = [SET["X0"], SET["S0"], 0, 1], []
    for F, start in zip(feed, np.arange(STAGES) * 30 / STAGES):
        times = np.linspace(start, start + 30 / STAGES, 21)
        solution = solve_ivp(
            lambda t, y, F=F, start=start: FED_BATCH.field(start, *y, F=F, T=SET["T"]),
            times[[0, -1]],
            y,
            "LSODA",
            times,
            rtol=1e-10,
            atol=1e-12,
        )
        y = solution.y[:, -1]
        sugar += list(solution.y[1])
    return y[2] * y[3], np.array(sugar)


def true_optimum():
    run = cache(lambda *u: true_run(np.array(u) / 100))
    found = minimize(
        lambda u: -run(*u)[0],
        np.full(STAGES, 1.0),
        method="SLSQP",
        bounds=[np.multiply(FEED, 100)] * STAGES,
        constraints={"type": "ineq", "fun": lambda u: MOST_SUGAR - run(*u)[1]},
        options={"eps": 1e-5},
    )
    return -found.fun


def loop(count=50):
    model, best, shares, held = hm.Model.parse(FED_BATCH.text()), true_optimum(), [], []
    for seed in range(count):
        recipe = hm.optimize(
            hm.fit(model, FED_BATCH.tables(seed)[0]),
            maximize="P * V",
            until=30,
            vary={"F": FEED},
            stages={"F": STAGES},
            subject_to=f"S <= {MOST_SUGAR}",
            set=SET,
            confidence=0.95,
        )
        product, sugar = true_run(recipe.inputs["F"])
        shares.append(product / best)
        held.append(sugar.max() <= MOST_SUGAR)
        print(f"seed {seed}: {recipe.status}, {shares[-1]:.1%}, S {sugar.max():.2f}", flush=True)
    print(f"{np.mean(np.array(shares) >= 0.95):.0%} reach 95% of the optimum {best:.4f}")
    print(f"median {np.median(shares):.1%}; the limit holds on {np.mean(held):.0%}")


# Four mechanisms of inhibition, each in turn the true one.

LAWS = {
    "competitive": ("K * (1 + I / Ki) + S", lambda S, i: 2 * (1 + i / 1.5) + S),
    "uncompetitive": ("K + S * (1 + I / Ki)", lambda S, i: 2 + S * (1 + i / 1.5)),
    "noncompetitive": ("(K + S) * (1 + I / Ki)", lambda S, i: (2 + S) * (1 + i / 1.5)),
    "mixed": (
        "K * (1 + I / Ki) + S * (1 + I / Kj)\nfit Kj",
        lambda S, i: 2 * (1 + i / 1.5) + S * (1 + i / 6),
    ),
}


def rivals(count=400):
    text = "S -> P : V * S / below\nS(0) = S0\nfit V, K, Ki\nbelow = {}"
    models = {name: hm.Model.parse(text.format(law)) for name, (law, _) in LAWS.items()}
    times, found = np.linspace(1, 15, 8), {name: [] for name in LAWS}
    for seed in range(count):
        rng, truth, runs = np.random.default_rng(seed), list(LAWS)[seed % 4], []
        for S0, i in ((2, 0), (10, 0), (2, 3), (10, 3)):
            left = solve_ivp(
                lambda t, S, i=i, law=LAWS[truth][1]: -S / law(S, i),
                (0, 15),
                [S0],
                t_eval=times,
                rtol=1e-9,
            ).y[0]
            runs.append(hm.Experiment(times, {"P": rng.normal(S0 - left, 0.1)}, {"S0": S0, "I": i}))
        ranked = hm.compare(models, runs, cv=False).models
        place = [each["name"] for each in ranked].index(truth)
        found[truth].append((place == 0, ranked[place]["tied"]))
    for name, own in (found | {"all": np.vstack([*found.values()])}).items():
        first, tied = np.mean(own, axis=0)
        print(f"{name}: first in {first:.1%}, first or tied in {tied:.1%}")


if __name__ == "__main__":
    {"bounds": bounds, "loop": loop, "rivals": rivals}[sys.argv[1]](*map(int, sys.argv[2:]))
