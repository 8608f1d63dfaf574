"""Processor time and peak memory of `read_data`, each case in a process of its own."""

import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import openpyxl

from hybridmodels.data import Experiment, read_data

EXPERIMENTS = 1000


def write(path, rows, limit):
    """Three measured columns, in one of which a tenth of the cells may be below a limit."""
    rng = np.random.default_rng(0)
    with path.open("w") as file:
        file.write("experiment,time,A,B,C\n")
        for run in range(EXPERIMENTS):
            for step, (a, b, c) in enumerate(rng.random((rows // EXPERIMENTS, 3)).tolist()):
                first = "<0.1" if limit and a < 0.1 else f"{a:.6f}"
                file.write(f"run{run},{step / 2},{first},{b:.6f},{c:.6f}\n")


def as_workbook(path):
    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet()
    for line in path.read_text().splitlines():
        sheet.append([float(cell) if cell[0].isdigit() else cell for cell in line.split(",")])
    book.save(path.with_suffix(".xlsx"))
    return path.with_suffix(".xlsx")


def measure(source, rows):
    if source == "arrays":
        values = np.random.default_rng(0).random((EXPERIMENTS, 3, rows // EXPERIMENTS))
        source = [Experiment(np.arange(v.shape[1]), dict(zip("ABC", v))) for v in values]
    start = sum(os.times()[:4])  # a workbook is read by a child process
    data = read_data(source)
    seconds = sum(os.times()[:4]) - start
    assert (len(data.time), len(data), len(data.columns)) == (rows, EXPERIMENTS, 3)
    both = resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN
    megabytes = max(resource.getrusage(who).ru_maxrss for who in both) / 1024  # kB on Linux
    print(f"{data.source.split('/')[-1]}, {rows:,} rows: {seconds:.2f} s, {megabytes:.0f} MB")
    if data.source.endswith(".csv"):
        import pandas

        start = time.process_time()
        pandas.read_csv(source, dtype=None if "numbers" in source else {"A": str})
        print(f"  pandas, which leaves limits as text: {time.process_time() - start:.2f} s")


if __name__ == "__main__":
    if len(sys.argv) > 1:
        measure(sys.argv[1], int(sys.argv[2]))
    else:
        with tempfile.TemporaryDirectory() as folder:
            for rows in (100_000, 1_000_000):
                write(numbers := Path(folder, "numbers.csv"), rows, limit=False)
                write(path := Path(folder, "runs.csv"), rows, limit=True)
                path.with_suffix(".tsv").write_text(path.read_text().replace(",", "\t"))
                workbook = [as_workbook(path)] if rows <= 100_000 else []
                for source in ("arrays", numbers, path, path.with_suffix(".tsv"), *workbook):
                    subprocess.run([sys.executable, __file__, source, str(rows)], check=True)
