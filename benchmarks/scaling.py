"""What ten times the experiments, rows or subjects costs, in the jobs of `commands.py`.

    python benchmarks/scaling.py [PATTERN]      such as "fit: .*rows"; by default all cases

Each size is a process of its own. The time is that of the quickest later call, which has no imports
and no compilation to hide its growth. A long call is not repeated, and first calls are compared.
"""

import json
import re
import sys
import tempfile
from pathlib import Path

import commands
from generated import SIZES
from timing import one_core, process

EXPERIMENTS = "100 experiments", "1,000 experiments"
ROWS = "100,000 rows", "a million rows"
FEWER_ROWS = "10,000 rows", "100,000 rows"
SUBJECTS = "100 subjects", "1,000 subjects"
PAIRS = {
    "fit": [EXPERIMENTS, ROWS, ("100 local constants", "1,000 local constants"), SUBJECTS],
    "fit --out": [EXPERIMENTS, ROWS, SUBJECTS],
    "fit --profile": [EXPERIMENTS, FEWER_ROWS],
    "fit --bootstrap 50": [EXPERIMENTS, FEWER_ROWS],
    "fit --cv": [EXPERIMENTS, FEWER_ROWS],
    "compare": [EXPERIMENTS, FEWER_ROWS],
    "simulate": [EXPERIMENTS, ROWS],
    "sample": [EXPERIMENTS, FEWER_ROWS],
    "explain": [("a learned rate", "a learned rate, 100 experiments")],
    "discover": [("small", "100 experiments")],
    "verify": [EXPERIMENTS, FEWER_ROWS],
    "design": [EXPERIMENTS, FEWER_ROWS],
    "optimize": [EXPERIMENTS, FEWER_ROWS],
    "show": [EXPERIMENTS, ROWS, SUBJECTS],
}


def measure(job, name, root):
    folder = Path(root, name)
    commands.prepare(SIZES[name], folder, "FIT" in commands.JOBS[job][0])
    done = process(sys.executable, commands.__file__, "--python", job, name, folder, 4)
    return json.loads(done.output), done.megabytes


def row(job, pair, root):
    (few, small), (many, large) = (measure(job, name, root) for name in pair)
    before, after = (min(few[1:]), min(many[1:])) if few[1:] and many[1:] else (few[0], many[0])
    times = f"{before:.3g} | {after:.3g} | {after / before:.1f}x"
    return f"| `{job}` | {pair[1]} | {times} | {large:,.0f} | {large / small:.1f}x |"


def main(pattern=""):
    one_core()
    print("| | Input | A tenth of it, s | All, s | Time | MB | Memory |")
    print("|---" * 7 + "|")
    with tempfile.TemporaryDirectory() as root:
        for job, pairs in PAIRS.items():
            for pair in pairs:
                if re.search(pattern, f"{job}: {pair[1]}"):
                    print(row(job, pair, root), flush=True)


main(*sys.argv[1:])
