"""Small studies with awkward noise, for `uncertainty_coverage.py`.

Each case is a model whose starting values are the truth, its table, and the noise of each column.
"""

import numpy as np
import pandas as pd


def table(times, **inputs):
    runs = pd.DataFrame(inputs or {"experiment": [1]}).assign(experiment=lambda runs: runs.index)
    return runs.merge(pd.DataFrame({"time": times}), how="cross")


def normal(sd, relative=0.0):
    return lambda mean, rng: rng.normal(mean, sd + relative * np.abs(mean))


def lognormal(sd):
    return lambda mean, rng: mean * rng.lognormal(0, sd, len(mean))


def only(count, add, first=3):
    """So many values, evenly spread over the rows."""

    def measure(mean, rng):
        rows = np.linspace(first, len(mean) - 5, count).round().astype(int)
        return np.where(np.isin(np.arange(len(mean)), rows), add(mean, rng), np.nan)

    return measure


def censored(limit, add):
    return lambda mean, rng: [x if x > limit else f"<{limit}" for x in add(mean, rng)]


def first_exact(add):
    return lambda mean, rng: np.append(mean[0], add(mean, rng)[1:])


CHAIN = "A -> B : k1 * A\nB -> : k2 * B\nA(0) = 1\nfit k1 = 1, k2 = 0.3\n"
DECAY = "A -> : k * A\nA(0) = a\nfit k = 0.6, a = 1\n"
ORAL = (
    "gut -> cen : ka * gut\ncen -> : CL / V * cen\ngut(0) = 100\nconc = cen / V\n"
    "fit ka = 1.2, CL = 3, V = 20\n"
)
FORTY = table(np.arange(1, 41) / 4)
PROFILE = table([0, 0.25, 0.5, 1, 2, 3, 4, 6, 8, 12, 16, 24, 30, 36, 48])

AWKWARD = {
    **{
        f"{count} values of B beside 40 precise ones of A": (
            CHAIN,
            FORTY,
            {"A": normal(0.002), "B": only(count, normal(0.04))},
        )
        for count in (3, 4, 5)
    },
    "5 values of B, with three constants of its own": (
        CHAIN + "Y = gain * B + base\nfit gain = 2, base = 0.5 in [-inf, inf]",
        FORTY,
        {"A": normal(0.002), "Y": only(5, normal(0.02), first=0)},
    ),
    "3 values of B that tell as much as 40 of A": (
        CHAIN,
        FORTY,
        {"A": normal(0.02), "B": only(3, normal(0.008), first=1)},
    ),
    "three columns of 4 values": (
        "A -> B : k1 * A\nB -> C : k2 * B\nA(0) = 1\nfit k1 = 0.8, k2 = 0.25",
        table([0.5, 1.5, 4, 8]),
        {"A": normal(0.01), "B": normal(0.03), "C": normal(0.02)},
    ),
    "two thirds below a limit, 4 values left": (
        DECAY,
        table(np.arange(12)),
        {"A": censored(0.12, normal(0.02))},
    ),
    "a zero row under relative noise with a floor": (
        ORAL + "noise conc = normal(cv * conc + floor)\nfit cv = 0.05, floor = 0.05",
        PROFILE,
        {"conc": first_exact(normal(0.05, 0.05))},
    ),
    "a zero row under relative noise alone": (
        ORAL + "noise conc = normal(cv * conc)\nfit cv = 0.08",
        PROFILE,
        {"conc": normal(0, 0.08)},
    ),
    "a baseline on its bound": (
        "A = a * exp(-k * t) + c\nfit a = 1, k = 0.5, c = 0",
        table(np.arange(10)),
        {"A": normal(0.02)},
    ),
    "a reverse rate on its bound": (
        "A -> B : kf * A\nB -> A : kr * B\nA(0) = 1\nfit kf = 0.5, kr = 0\nK = kr / kf",
        table(np.arange(1, 9) / 2),
        {"A": normal(0.02)},
    ),
}

# The methods of the intervals were chosen without these.
UNSEEN = {
    "two columns of 5 values": (
        "A -> B : k * A^2\nA(0) = a\nfit k = 0.5, a = 2",
        table([0.3, 0.7, 1.5, 3, 6]),
        {"A": normal(0.04), "B": normal(0.02)},
    ),
    "4 values of product beside three runs, each with its own start": (
        "S -> P : v * S / (K + S)\nS(0) = S0 * f\nY = y * P\n"
        "fit v = 1, K = 2, y = 0.6\nfit f = 1 per experiment",
        table(np.arange(1, 11) * 0.8, S0=[2, 5, 10]),
        {"S": normal(0.02), "Y": only(4, normal(0.15))},
    ),
    "two thirds below a limit, log-normal noise": (
        DECAY + "noise A = lognormal(sd)\nfit sd = 0.15",
        table(np.arange(15) * 0.75),
        {"A": censored(0.13, lognormal(0.15))},
    ),
    "an exact start beside 4 values": (
        "A -> : k * A^2\nA(0) = 1\nfit k = 0.4",
        table([0, 1, 2, 4, 8]),
        {"A": first_exact(normal(0.03))},
    ),
    "a side reaction on its bound": (
        "A -> B : k1 * A\nA -> : k2 * A\nA(0) = 1\nfit k1 = 0.5, k2 = 0",
        table([0.5, 1, 2, 3, 5, 8]),
        {"A": normal(0.02), "B": normal(0.03)},
    ),
}

ONE_PHASE = "A = a * exp(-k * t)\nfit a = 1, k = 0.3"
TWO_PHASES = "A = 0.6 * exp(-1.5 * t) + 0.4 * exp(-0.15 * t)"
SPACED = [0, 0.25, 0.5, 1, 1.5, 2, 3, 4, 6, 8, 12, 16]

# The tables and noise under which both kinds of decay are fitted with one phase.
DECAYS = {
    "12 values, noise 0.02": (table(SPACED), normal(0.02)),
    "20 evenly spaced values, noise 0.02": (table(np.arange(20) * 0.75), normal(0.02)),
    "8 values, noise 0.01": (table([0, 0.5, 1, 2, 4, 6, 9, 12]), normal(0.01)),
    "6 values in duplicate, noise 0.02": (
        table(np.repeat([0, 0.5, 1.5, 3, 6, 12], 2)),
        normal(0.02),
    ),
    "12 values, 5% noise fitted as plain": (table(SPACED), normal(0, 0.05)),
    "12 values that miss most of the fast phase, noise 0.01": (
        table(np.arange(1, 13)),
        normal(0.01),
    ),
}

# Right models whose noise could pass for a trend.
TAILS = {
    "40 counts that die out": (
        "A = a * exp(-k * t)\nfit a = 50, k = 0.5\nnoise A = poisson",
        table(np.arange(40)),
        lambda mean, rng: rng.poisson(mean),
    ),
    "60 values over six decades, 5% noise fitted as plain": (
        ONE_PHASE,
        table(np.linspace(0, 50, 60)),
        normal(0, 0.05),
    ),
    "8 values over two decades, 10% noise fitted as plain": (
        ONE_PHASE,
        table(np.linspace(0, 16, 8)),
        normal(0, 0.1),
    ),
}
