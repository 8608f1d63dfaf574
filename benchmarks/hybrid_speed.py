"""Time the fits of `hybrid_cases.py` beside another version of this package, such as a release.

    git archive a33bf43 src | tar -x -C /tmp/release
    python benchmarks/hybrid_speed.py /tmp/release/src [PATTERN]

Each fit runs in a new process with no cache, and prints its summary. It is then repeated.
"""

import os
import re
import resource
import subprocess
import sys
import time

import numpy as np
from hybrid_cases import PROCESSES

import hybridmodels as hm


def measure(name):
    """Print processor seconds up to the first summary and for a second fit, and the peak MB."""
    process = PROCESSES[name]
    model, data = hm.Model.parse(process.text()), process.tables(seed=0)[0]
    str(hm.fit(model, data))
    first = time.process_time()
    hm.fit(model, data)
    print(first, time.process_time() - first, resource.getrusage(resource.RUSAGE_SELF)[2] / 1e3)


def in_new_process(name, source=None):
    settings = {"JAX_ENABLE_COMPILATION_CACHE": "0"} | ({"PYTHONPATH": source} if source else {})
    command = [sys.executable, __file__, "--measure", name]
    printed = subprocess.check_output(command, env=os.environ | settings, text=True)
    return np.array(printed.split(), float)


if __name__ == "__main__" and sys.argv[1] == "--measure":
    measure(sys.argv[2])
elif __name__ == "__main__":
    print("| Process | Whole process, s | Times faster | Compiled, s | Times faster | MB |")
    ratios = []
    for name in (name for name in PROCESSES if re.search("".join(sys.argv[2:]), name)):
        ours, theirs = in_new_process(name), in_new_process(name, sys.argv[1])
        ratios.append(ratio := theirs / ours)
        row = f"{ours[0]:.1f} | {ratio[0]:.1f} | {ours[1]:.2f} | {ratio[1]:.1f} | {ours[2]:.0f}"
        print(f"| {name} | {row} |", flush=True)
    print("Geometric means: {:.1f} and {:.1f}".format(*np.exp(np.log(ratios).mean(axis=0))))
