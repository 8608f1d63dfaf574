"""Time and peak memory of `read_data`, each case in a process of its own."""

import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from hybridmodels.data import Experiment, read_data

EXPERIMENTS = 1000


def write(path, rows):
    """Three measured columns, in one of which a tenth of the cells are below a limit."""
    rng = np.random.default_rng(0)
    with path.open("w") as file:
        file.write("experiment,time,A,B,C\n")
        for run in range(EXPERIMENTS):
            for step, (a, b, c) in enumerate(rng.random((rows // EXPERIMENTS, 3)).tolist()):
                first = "<0.1" if a < 0.1 else f"{a:.6f}"
                file.write(f"run{run},{step / 2},{first},{b:.6f},{c:.6f}\n")


def measure(source, rows):
    if source == "arrays":
        values = np.random.default_rng(0).random((EXPERIMENTS, 3, rows // EXPERIMENTS))
        source = [Experiment(np.arange(v.shape[1]), dict(zip("ABC", v))) for v in values]
    start = time.perf_counter()
    data = read_data(source)
    seconds = time.perf_counter() - start
    assert (len(data.time), len(data), len(data.columns)) == (rows, EXPERIMENTS, 3)
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024  # kilobytes on Linux
    print(f"{data.source.split('/')[-1]}, {rows:,} rows: {seconds:.2f} s, {megabytes:.0f} MB")


if __name__ == "__main__":
    if len(sys.argv) > 1:
        measure(sys.argv[1], int(sys.argv[2]))
    else:
        with tempfile.TemporaryDirectory() as folder:
            for rows in (100_000, 1_000_000):
                write(path := Path(folder, "runs.csv"), rows)
                for source in (path, "arrays"):
                    subprocess.run([sys.executable, __file__, source, str(rows)], check=True)
