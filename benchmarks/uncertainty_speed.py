"""Sampling against NumPyro, and profiles against lmfit, on the lynx and hare data.

    python benchmarks/uncertainty_speed.py PYTHON_WITH_THE_PEERS

HYBRIDMODELS_REFERENCE names the folder of reference data. Both samplers run two chains of 500
warm-up and 1,000 kept draws. Effective draws are the smallest bulk ESS of any constant, and the
time includes warm-up. Our whole process includes the multistart; NumPyro is given the mode.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import hybridmodels as hm
from hybridmodels.uncertainty.mcmc.diagnostics import marginal

FOLDER = Path(os.environ["HYBRIDMODELS_REFERENCE"]) / "data" / "lynx_hare"
MODEL, DATA = FOLDER / "mechanism.model", FOLDER / "data.csv"
REPEATS = 6  # the first one compiles, and does not count


def timed(work, *args, **options):
    start = time.perf_counter()
    result = work(*args, **options)
    return time.perf_counter() - start, result


def peer(task, repeats):
    command = [
        sys.argv[1],
        Path(__file__).with_name("uncertainty_peers.py"),
        task,
        DATA,
        str(repeats),
    ]
    return json.loads(subprocess.run(command, capture_output=True, check=True).stdout)


def rate(runs):
    def effective(draws):
        return min(marginal(x).ess_bulk for x in np.moveaxis(draws, -1, 0))

    return np.median([effective(np.array(draws)) / seconds for seconds, draws in runs[1:]])


def whole_process(cache):
    command = [Path(sys.executable).with_name("hybridmodels"), "sample", MODEL, DATA, "--chains=2"]
    environment = os.environ | {"XDG_CACHE_HOME": cache}
    return timed(subprocess.run, command, env=environment, capture_output=True, check=True)[0]


def main():
    theirs, mode = rate(peer("sample", REPEATS)), hm.fit(MODEL, DATA)
    print(f"NumPyro, from the mode: {theirs:,.0f} effective draws a second")
    for how, model, starts in (("from the mode", mode, 1), ("with the multistart", MODEL, None)):
        options = {"chains": 2, "starts": starts}
        runs = [timed(hm.sample, model, DATA, seed=seed, **options) for seed in range(REPEATS)]
        ours = rate([(seconds, posterior.x) for seconds, posterior in runs])
        print(f"hm.sample, {how}: {ours:,.0f}; {ours / theirs:.1f}x")

    seconds = []
    for _ in range(3):
        with tempfile.TemporaryDirectory() as cache:
            seconds.append(
                [whole_process(cache), whole_process(cache), timed(peer, "sample", 1)[0]]
            )
    cold, warm, theirs = np.median(seconds, axis=0)
    print(f"whole process: {cold:.1f} s, {warm:.1f} s with a warm cache; NumPyro {theirs:.1f} s")

    # lmfit has one deviation for all residuals.
    text = re.sub(r"(?m)^prior.*$|, sigma_lynx$", "", MODEL.read_text())
    fit = hm.fit(hm.Model.parse(re.sub(r"sigma_\w+", "sigma", text)), DATA)
    runs, others = [timed(fit.profile) for _ in range(REPEATS)], peer("profile", 4)
    ours, theirs = (np.median([seconds for seconds, _ in each[1:]]) for each in (runs, others))
    ends = [profile.ci95 for profile in runs[0][1].profiles.values()]
    gap = np.abs(np.divide(ends, others[0][1]) - 1).max()
    print(
        f"profiles: {ours:.3f} s, lmfit {theirs:.2f} s; {theirs / ours:.1f}x; ends within {gap:.2%}"
    )


if __name__ == "__main__":
    main()
