"""How well default hybrids predict runs that they never saw, and whether their bands say so.

    python benchmarks/hybrid_prediction.py [PATTERN] [SEEDS] [FIRST_SEED]

Each figure is a median over the seeds, but coverage is a mean. An error is the root mean square
over all measured quantities: in noise deviations, and as a share of the truth's deviation.
"""

import re
import sys

import numpy as np
from hybrid_cases import PROCESSES

import hybridmodels as hm


def score(process, fit, clean):
    """Both errors, the band's coverage, its half-width over the error, and the lowest value."""
    errors, shares, covered, widths, lowest = [], [], [], [], np.inf
    for name in process.noise:
        truth = clean.columns[name]
        value, lower, upper = fit.band(name, data=clean)
        sd = process.sd(name, truth)
        errors.append((value - truth) / sd)
        shares.append((value - truth) / truth.std())
        # Where all is used up, the two solvers differ by more than any band.
        covered.append((lower - 1e-3 * sd <= truth) & (truth <= upper + 1e-3 * sd))
        widths.append((upper - lower) / 2 / sd)
        lowest = min(lowest, value.min())
    error, share, width = (np.sqrt(np.mean(np.square(x))) for x in (errors, shares, widths))
    return error, share, np.mean(covered), width / error, lowest


def study(process, seeds):
    """For each seed: whether lack of fit is reported, and the scores inside and outside."""
    model, alarms, inside, outside = hm.Model.parse(process.text()), [], [], []
    for seed in seeds:
        data, near, far = process.tables(seed)
        fit = hm.fit(model, data, seed=seed)
        alarms.append(fit.lack_of_fit or not fit.converged)
        inside.append(score(process, fit, near))
        outside.append(score(process, fit, far))
    return sum(alarms), np.array(inside), np.array(outside)


if __name__ == "__main__":
    pattern, count, first = [*sys.argv[1:], *("", 5, 0)[len(sys.argv) - 1 :]]
    print(
        "| Process | Noise deviations, inside / outside | Share of the truth's sd | Coverage "
        "| Half-width / error | Lowest value | Alarms |\n" + "|---" * 7 + "|"
    )
    rows = []
    for name, process in PROCESSES.items():
        if not re.search(pattern, name):
            continue
        alarms, inside, outside = study(process, range(int(first), int(first) + int(count)))
        a, b = np.median(inside, axis=0), np.median(outside, axis=0)
        covered = inside[:, 2].mean(), outside[:, 2].mean()
        rows.append((a[0], b[0], a[3], *covered))
        print(
            f"| {name} | {a[0]:.2f} / {b[0]:.2f} | {a[1]:.1%} / {b[1]:.1%} "
            f"| {covered[0]:.0%} / {covered[1]:.0%} | {a[3]:.1f} "
            f"| {min(inside[:, 4].min(), outside[:, 4].min()):.0e} | {alarms} |",
            flush=True,
        )
    geometric, plain = np.exp(np.log(rows).mean(axis=0)), np.mean(rows, axis=0)
    print("Geometric means: errors {:.2f} / {:.2f}, half-width {:.1f}".format(*geometric[:3]))
    print("Mean coverage: {:.1%} / {:.1%}".format(*plain[3:]))
