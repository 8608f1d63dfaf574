"""Whether intervals and bands hold what they claim when runs differ.

    python benchmarks/mixed_coverage.py [STUDY ...]        (studies, plates, alike, batches)

The truth comes from closed forms, or from SciPy.
"""

import sys

import numpy as np
from scipy.integrate import solve_ivp
from scipy.special import lambertw

import hybridmodels as hm


def covers(ends, value):
    lower, upper = ends
    return lower is not None and upper is not None and lower <= value <= upper


ORAL = """
gut -> A : ka*gut
A -> : CL*C
gut(0) = 100
C = A/V
fit ka = 2, CL = 2, V = 20, cv = 0.1
random ka, CL, V
noise C = normal(cv*C)
"""
TYPICAL, SDS = {"ka": 1.2, "CL": 3.0, "V": 30.0}, {"ka": 0.4, "CL": 0.3, "V": 0.2}
HOURS = np.array([0.25, 0.5, 1, 2, 4, 8, 12, 24])


def oral_study(count, rng):
    """One compartment after an oral dose, with 15% noise."""
    runs = []
    for _ in range(count):
        ka, clearance, volume = (TYPICAL[n] * np.exp(sd * rng.normal()) for n, sd in SDS.items())
        k = clearance / volume
        level = 100 / volume * ka / (ka - k) * (np.exp(-k * HOURS) - np.exp(-ka * HOURS))
        runs.append(hm.Experiment(HOURS, {"C": rng.normal(level, 0.15 * level)}))
    return hm.read_data(runs)


def studies():
    model = hm.Model.parse(ORAL)
    for count, repeats in ((12, 1200), (40, 300)):
        rows = []
        for seed in range(repeats):
            fit = hm.fit(model, oral_study(count, np.random.default_rng([count, seed])), starts=1)
            estimates, effects = fit.uncertainty.parameters, fit.random_effects
            rows.append(
                [covers(estimates[n].ci95, x) for n, x in (TYPICAL | {"cv": 0.15}).items()]
                + [covers(effects[n].ci95, sd) for n, sd in SDS.items()]
                + [fit.converged, fit.lack_of_fit]
            )
        names = [*TYPICAL, "cv", *(f"sd({n})" for n in SDS), "converged", "lack of fit"]
        shares = ", ".join(f"{n} {x:.1%}" for n, x in zip(names, np.mean(rows, axis=0)))
        print(f"{count} runs: {shares}", flush=True)


INHIBITION = "S -> P : V*S/(Km*(1 + I/Ki) + S{})\nS(0) = S0\nfit V = 2, Km = 10, Ki = 10\n"
COMPETITIVE = INHIBITION.format("")
MIXED = INHIBITION.format("*(1 + I*uncompetitive)") + "fit uncompetitive = 0.01\n"
MINUTES = np.linspace(0, 30, 31)


def plate(rng, pipetting=0.03):
    """96 wells of competitive inhibition, with V = 1, Km = 20 and Ki = 5, and 31 readings each."""
    wells = []
    for substrate in (2.5, 5, 10, 20, 40, 80, 160, 320):
        for inhibitor in (0, 2.5, 5, 10, 20, 40) * 2:
            v, k = 1 + pipetting * rng.normal(), 20 * (1 + inhibitor / 5)
            left = k * lambertw(substrate / k * np.exp((substrate - v * MINUTES) / k)).real
            product = rng.normal(substrate - left, 0.05)
            wells.append(hm.Experiment(MINUTES, {"P": product}, {"S0": substrate, "I": inhibitor}))
    return hm.read_data(wells)


def plates(repeats=200, compared=30):
    model, covered, proposed, wrong = hm.Model.parse(COMPETITIVE), [], [], 0
    rivals = [hm.Model.parse(text + "random V") for text in (COMPETITIVE, MIXED)]
    for seed in range(repeats):
        data = plate(np.random.default_rng(seed))
        found = hm.fit(model, data, starts=1).uncertainty
        covered.append(
            [covers(found.parameters[n].ci95, x) for n, x in dict(V=1, Km=20, Ki=5).items()]
        )
        proposed.append(found.runs_differ == "V")
        if seed < compared:
            right, other = (hm.fit(rival, data, starts=1).uncertainty.aic for rival in rivals)
            wrong += other < right - 10
    print("Plates without `random`: V {:.1%}, Km {:.1%}, Ki {:.1%}".format(*np.mean(covered, 0)))
    print(f"`random V` proposed on {np.mean(proposed):.0%}")
    print(f"With it, AIC prefers the wrong mechanism by over 10 on {wrong} of {compared}")


def alike(repeats=300):
    """Runs that do not differ: how often they are found to, and how much that widens intervals."""
    model, times = hm.Model.parse("A -> : k*A\nA(0) = A0\nfit k = 1, A0 = 5"), np.arange(1.0, 9)
    for count, relative in ((4, False), (12, False), (12, True)):
        ratios = []
        for seed in range(repeats):
            rng, curve = np.random.default_rng(seed), 10 * np.exp(-0.3 * times)
            noise = 0.05 * curve if relative else 0.2  # which the model takes to be constant
            runs = [hm.Experiment(times, {"A": rng.normal(curve, noise)}) for _ in range(count)]
            covariance = hm.fit(model, runs, starts=1).covariance
            rows = covariance.factor.of_unknowns(np.arange(2))
            plain = covariance._replace(sandwich=None).errors(*rows).half_width
            ratios.append(np.mean(covariance.errors(*rows).half_width / plain))
        print(
            f"{count} alike runs{', uneven noise' * relative}: widened in "
            f"{np.mean(np.array(ratios) > 1):.1%}, by {np.mean(ratios) - 1:.1%} on average"
        )


CATALYST = "A -> B : a*r\nA(0) = A0\nlearn r(A, T)\nfit a = 1\nrandom a per batch"
SAMPLED = np.linspace(1, 12, 8)


def rate(A, T):
    return 0.6 * np.exp(-5000 * (1 / T - 1 / 330)) * A / (1 + 0.8 * A) ** 2


def catalyst_run(activity, A0, T):
    def change(t, A):
        return -activity * rate(A, T)

    return solve_ivp(change, (0, SAMPLED[-1]), [A0], t_eval=SAMPLED, rtol=1e-9, atol=1e-12).y[0]


def batches(repeats=40):
    """12 batches of catalyst whose activity varies by 20%, with two runs of each."""
    model, rows = hm.Model.parse(CATALYST), []
    for seed in range(repeats):
        rng, runs = np.random.default_rng(seed), []
        effects = 0.2 * rng.normal(size=12)
        for batch, effect in enumerate(np.repeat(effects, 2)):
            conditions = {"A0": rng.uniform(1, 4), "T": rng.uniform(320, 340)}
            noisy = rng.normal(catalyst_run(np.exp(effect), **conditions), 0.03)
            runs.append(hm.Experiment(SAMPLED, {"A": noisy}, conditions | {"batch": batch // 2}))
        fit = hm.fit(model, runs)
        seen = {name: fit.visited[name][fit.visited["A"] > 0.1] for name in ("A", "T")}
        ratio = fit.band("r", seen).value / rate(**seen)
        new = {"time": SAMPLED, "A0": rng.uniform(1, 4), "T": rng.uniform(320, 340)}
        _, lower, upper = fit.band("A", data=new, interval="run")
        truths = [catalyst_run(np.exp(0.2 * rng.normal()), new["A0"], new["T"]) for _ in range(50)]
        errors = (np.sqrt(np.mean((x - 1) ** 2)) for x in (ratio, ratio / np.exp(effects.mean())))
        rows.append([*errors, np.mean((lower <= truths) & (truths <= upper)), fit.converged])
    of_all, of_these = np.median(rows, axis=0)[:2]
    print(
        f"Learned rate: median error {of_these:.1%} against the mean of its 12 batches, and "
        f"{of_all:.1%} against that of all batches. Bands hold {np.mean(rows, axis=0)[2]:.1%} "
        f"of new batches. {np.mean(rows, axis=0)[3]:.0%} converged."
    )


if __name__ == "__main__":
    for name in sys.argv[1:] or ("studies", "plates", "alike", "batches"):
        globals()[name]()
