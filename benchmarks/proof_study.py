"""Verify random models and claims, and check every verdict against SciPy.

python benchmarks/proof_study.py [--models 1000] [--first 0] [--family NAME]
"""

import argparse
import signal
import sys
import time
from collections import Counter
from contextlib import suppress

import numpy as np
from proof_cases import FAMILIES, ON_REQUEST, draw

import hybridmodels as hm
from hybridmodels.api.provers import build_prover


def judge(seed, family):
    """Counts for one model, and what went wrong with it."""
    case, claims = draw(seed, family)
    calculus = "discrete" if case.dt else "sde" if case.step else "ode"
    solver = hm.Solver(calculus=calculus, dt=case.dt or case.step)
    model, counts, faults = hm.Model.parse(case.text), Counter(), []
    model = model.with_predictors(model.predictors | case.predictors)
    found = hm.verify(model, [c.text for c in claims], calculus=calculus, dt=solver.dt)
    for claim, verdict in zip(claims, found.claims):
        counts[case.family, claim.sort, claim.true, verdict.verdict] += 1
        if verdict.verdict == ("refuted" if claim.true else "proved"):
            faults.append(f"{claim.text} is {claim.true}, but was {verdict.verdict}")
        elif case.step:  # SciPy has no paths to compare with
            continue
        elif verdict.proved and min(claim.margin(rows).min() for rows in case.solutions) < -1e-8:
            faults.append(f"simulation contradicts {claim.text}")
        elif witness := verdict.witness:
            there = case.solve(witness["set"], witness["time"])[-1]
            same = np.allclose(there, [witness["states"][name] for name in case.names], 1e-5, 1e-8)
            if not (same and claim.margin(there) < 0):
                faults.append(f"the witness against {claim.text} does not reproduce")
    if case.changes is not None:
        unasked = build_prover(model, solver, None, thorough=False).structure()
        proved = Counter(v.kind for v in unasked if v.proved)
        laws = len(case.names) - np.linalg.matrix_rank(case.changes)
        counts["mass action"] += 1
        if (proved["conservation"], proved["non-negativity"]) != (laws, len(case.names)):
            faults.append("conservation or non-negativity was not proved")
    return counts, [f"seed {seed}: {fault}" for fault in faults]


def study(seeds, family=None):
    """Ctrl-C gives the results so far."""
    counts, faults = Counter(), []
    with suppress(KeyboardInterrupt):
        for seed in seeds:
            own, wrong = judge(seed, family)
            counts, faults = counts + own, faults + wrong
            print(f"seed {seed}, {len(faults)} faults", end="\r", file=sys.stderr)
    return counts, faults


def share(counts, true, family=None, sort=None):
    """How many true claims were proved, or false ones refuted, and out of how many."""
    own = {
        key: n
        for key, n in counts.items()
        if isinstance(key, tuple)
        and key[2] == true
        and family in (None, key[0])
        and sort in (None, key[1])
    }
    right = "proved" if true else "refuted"
    return sum(n for key, n in own.items() if key[3] == right), sum(own.values())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", type=int, default=1000)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--family", choices=FAMILIES | ON_REQUEST, help="draw only these")
    options, began = parser.parse_args(), time.process_time()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    counts, faults = study(range(options.first, options.first + options.models), options.family)
    keys = [key for key in counts if isinstance(key, tuple)]
    groups = [(name, {"family": name}) for name in dict.fromkeys(key[0] for key in keys)]
    groups += [(f"claims on the {name}", {"sort": name}) for name in ("mass", "course")]
    print("| | True claims proved | False claims refuted |\n|---|---|---|")
    for name, chosen in [*groups, ("all", {})]:
        cells = ("{} of {}".format(*share(counts, true, **chosen)) for true in (True, False))
        print(f"| {name} | {' | '.join(cells)} |")
    print(f"{counts['mass action']} mass-action networks; {len(faults)} faults", *faults, sep="\n")
    print(f"{time.process_time() - began:.0f} s of processor time")


if __name__ == "__main__":
    main()
