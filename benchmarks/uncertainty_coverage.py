"""How often intervals and bands hold the truth, and what designed experiments gain.

    python benchmarks/uncertainty_coverage.py [STUDY ...]

The studies are intervals, noise, lack_of_fit, bootstrap, bands, design and posteriors.
`posteriors` needs HYBRIDMODELS_REFERENCE to name the folder of reference data.
"""

import json
import os
import sys
from collections import defaultdict
from pathlib import Path

import numpy as np
import pandas as pd
from noise_cases import AWKWARD, DECAYS, ONE_PHASE, TAILS, TWO_PHASES, UNSEEN, normal, table

import hybridmodels as hm

ARRHENIUS = """A -> B : arrhenius(k1, E1, T, 325) * A
    B -> C : arrhenius(k2, E2, T, 325) * B
    A(0) = A0
    fit k1 = 0.3, E1 = 6e4, k2 = 0.1, E2 = 4e4"""

# The starting values in each model are the truth.
CASES = {
    "two steps, 16 values, two estimated deviations": (
        "A -> B : k1 * A\nB -> C : k2 * B\nA(0) = A0\n"
        "fit k1 = 0.7, k2 = 0.2, A0 = 1\nhalf = log(2) / k1",
        table([0.25, 0.5, 1, 2, 3, 5, 8, 12]),
        {"A": normal(0.03), "B": normal(0.015)},
    ),
    "enzyme, 15 values, log-normal noise": (
        "S -> P : v * S / (K + S)\nS(0) = S0\nfit v = 1, K = 2, sd = 0.08\n"
        "noise P = lognormal(sd)\nefficiency = v / K",
        table([0.5, 1, 2, 4, 8], S0=[1, 3, 10]),
        {"P": lambda mean, rng: mean * rng.lognormal(0, 0.08, len(mean))},
    ),
    "outbreak, 14 Poisson counts": (
        "S -> I : beta * S * I / 500\nI -> R : gamma * I\nS(0) = 498\nI(0) = 2\n"
        "fit beta = 1.5, gamma = 0.5\nnoise I = poisson\nR0 = beta / gamma",
        table(np.arange(1, 15)),
        {"I": lambda mean, rng: rng.poisson(mean)},
    ),
}


def simulator(model, rows, noise):
    clean = hm.simulate(model, rows)
    return lambda rng: rows.assign(**{name: add(clean[name], rng) for name, add in noise.items()})


def coverage(case, count, method, seed=0):
    """A constant without an interval counts as missed."""
    text, rows, noise = (CASES | AWKWARD | UNSEEN)[case]
    model, rng, hits = hm.Model.parse(text), np.random.default_rng(seed), defaultdict(list)
    measure, clean = simulator(model, rows, noise), hm.simulate(model, rows)
    truth = {name: c.start for name, c in model.equations.constants.items()}
    truth |= {name: clean[name][0] for name in model.equations.derived}
    alarms = 0
    for _ in range(count):
        fit = method(hm.fit(model, measure(rng), starts=1))
        alarms += fit.lack_of_fit
        for name, estimate in (fit.uncertainty.parameters | fit.uncertainty.derived).items():
            lower, upper = estimate.ci95
            lower, upper = -np.inf if lower is None else lower, np.inf if upper is None else upper
            hits[name].append(lower <= truth[name.partition("[")[0]] <= upper and estimate.method)
    shares = (f"{name} {np.mean(np.array(each, bool)):.1%}" for name, each in hits.items())
    return f"{', '.join(shares)}; lack of fit {alarms / count:.1%}"


def intervals():
    for case in CASES:
        print(f"{case}\n  default: {coverage(case, 500, lambda fit: fit)}")
        print(f"  profile: {coverage(case, 500, hm.Fit.profile)}")


def noise():
    for case in AWKWARD | UNSEEN:
        print(f"{case}\n  default: {coverage(case, 500, lambda fit: fit, seed=2)}", flush=True)


def lack_of_fit(count=500, seed=2):
    model, rng = hm.Model.parse(ONE_PHASE), np.random.default_rng(seed)
    for case, (rows, add) in DECAYS.items():
        shares = []
        for truth in (model, hm.Model.parse(TWO_PHASES)):
            measure = simulator(truth, rows, {"A": add})
            fits = (hm.fit(model, measure(rng), starts=1) for _ in range(count))
            shares.append(np.mean([fit.lack_of_fit for fit in fits]))
        print(f"{case}: lack of fit in {shares[0]:.1%} of one phase, {shares[1]:.1%} of two")
    for case, (text, rows, add) in TAILS.items():
        model = hm.Model.parse(text)
        measure = simulator(model, rows, {"A": add})
        fits = (hm.fit(model, measure(rng), starts=1) for _ in range(count))
        print(f"{case}: lack of fit in {np.mean([fit.lack_of_fit for fit in fits]):.1%}")


def bootstrap():
    case = next(iter(CASES))
    print(f"{case}\n  bootstrap: {coverage(case, 200, lambda fit: fit.bootstrap(100))}")


def band(text, law, count=100):
    rows, rng = table(np.linspace(1, 12, 12), S0=[2, 5, 10]), np.random.default_rng(0)
    model = hm.Model.parse("S -> P : rate\nS(0) = S0\nlearn rate(S)")
    truth = hm.Model.parse(f"S -> P : {text}\nS(0) = S0")
    measure = simulator(truth, rows, {"S": normal(0.05)})
    grid = np.linspace(hm.simulate(truth, rows)["S"].min(), 10, 52)[1:-1]
    found = [hm.fit(model, measure(rng)).band("rate", {"S": grid}) for _ in range(count)]
    value, lower, upper = np.moveaxis(found, 1, 0)
    covered = np.mean((lower <= law(grid)) & (law(grid) <= upper))
    ratio = np.median(upper - lower) / 2 / np.sqrt(np.mean((value - law(grid)) ** 2))
    print(f"rate = {text}: covered {covered:.1%}; median half-width {ratio:.2f} x RMS error")


def bands():
    band("S / (2 + S)", lambda s: s / (2 + s))
    band("2 * S / (1 + S + S^2 / 4)", lambda s: 2 * s / (1 + s + s**2 / 4))


def design(count=40):
    """Both arms run three experiments of six samples, are refitted, and report their covariance."""
    model, noise = hm.Model.parse(ARRHENIUS), {"A": normal(0.03), "B": normal(0.03)}
    rng, ratios = np.random.default_rng(0), []

    def volume(pilot, runs):
        rows = pd.concat(
            pd.DataFrame({"experiment": f"new{i}", "time": times, **inputs})
            for i, (inputs, times) in enumerate(runs)
        )
        found = hm.fit(
            model, pd.concat([pilot, simulator(model, rows, noise)(rng)]), starts=1
        ).uncertainty
        variances = [estimate.se**2 for estimate in found.parameters.values()]
        return np.linalg.det(pd.DataFrame(found.correlations)) * np.prod(variances)

    for _ in range(count):
        pilot = simulator(model, table([1, 2, 4, 8, 14, 20], T=[320, 330], A0=[1, 1]), noise)(rng)
        plan = hm.design(hm.fit(model, pilot, starts=1), {"T": (300, 350), "A0": (0.5, 2)})
        designed = [(each.inputs, each.times) for each in plan.experiments]
        random = [
            (
                {"T": rng.uniform(300, 350), "A0": rng.uniform(0.5, 2)},
                np.sort(rng.uniform(0, 20, 6)),
            )
            for _ in range(3)
        ]
        ratios.append(volume(pilot, designed) / volume(pilot, random))
    print(f"generalised variance, designed over random: median {np.median(ratios):.2g}")
    print(f"  worst of {count}: {max(ratios):.2g}")


def posteriors():
    for name, part in (("lynx_hare", "published"), ("flu_1978", "checked")):
        folder = Path(os.environ["HYBRIDMODELS_REFERENCE"]) / "data" / name
        known, gaps = json.loads((folder / "reference.json").read_text())[part]["posterior"], []
        for seed in range(10):
            found = hm.sample(folder / "mechanism.model", folder / "data.csv", seed=seed)
            gaps += [
                (
                    (m.mean - known[n]["mean"]) / known[n]["sd"],
                    m.sd / known[n]["sd"] - 1,
                    m.rhat,
                    found.divergences,
                )
                for n, m in found.summary.items()
            ]
        mean, sd, rhat, divergences = np.abs(gaps).max(axis=0)
        print(f"{name}, worst of 10 seeds: mean off by {mean:.3f} sd, sd off by {sd:.1%}")
        print(f"  R-hat {rhat:.3f}, {divergences:.0f} divergences")


if __name__ == "__main__":
    every = (intervals, noise, lack_of_fit, bootstrap, bands, design, posteriors)
    studies = {each.__name__: each for each in every}
    for study in sys.argv[1:] or studies:
        studies[study]()
