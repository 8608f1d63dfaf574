"""Regimens: random tables in NONMEM's layout beside rxode2, and the cost of compiling repeats.

    python benchmarks/regimens.py RSCRIPT

`micromamba create -p DIR -c conda-forge r-rxode2` installs the peer, with DIR/bin/Rscript.
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from timing import process

import hybridmodels as hm

MODEL = """
gut' = -1.1 * gut
blood' = 1.1 * gut - 0.4 * blood + 0.15 * tissue - 60 * blood / (200 + blood)
tissue' = 0.4 * blood - 0.15 * tissue
DV = blood
add AMT to gut
add AMT to blood over 0.75
"""
HEADER = "ID,TIME,AMT,DV,EVID,MDV,RATE,ADDL,II,SS,CMT,CENS"


def subject(number, rng):
    """Up to three dose rows, of which the first may be at a steady state, and eight samples."""
    rows, first = [], rng.choice([0, 3.5, 30])
    for i, at in enumerate(first + np.append(0, rng.uniform(1, 40, rng.integers(3)).round(1))):
        amount, compartment = rng.integers(10, 100), rng.integers(1, 3)
        rate = rng.choice([0, 40, -2] if compartment == 2 else [0, 25])
        more, steady = rng.choice([0, 2, 7]), int(i == 0 and rng.random() < 0.5)
        interval = rng.choice([6, 8, 12]) if more or steady else 0
        rows.append((at, f"{amount},.,1,1,{rate},{more},{interval},{steady},{compartment},0"))
    for at in first + 0.013 + rng.uniform(0, 80, 8).round(2):
        rows.append((at, ".,1,0,0,.,.,.,.,2,0"))
    return [f"{number},{at:.3f},{cells}" for at, cells in sorted(rows)]


def against_rxode2(rscript, path):
    rng = np.random.default_rng(0)
    path.write_text("\n".join([HEADER, *(row for n in range(1, 201) for row in subject(n, rng))]))
    theirs = process(rscript, Path(__file__).parent / "peers" / "regimens.R", path).output
    theirs, data = np.array(theirs.split(), float), hm.read_data(path)
    ours = hm.simulate(hm.Model.parse(MODEL), data)["blood"][~np.isnan(data.columns["DV"])]
    print(f"{len(ours)} samples differ by up to {np.abs(ours / theirs - 1).max():.1e}")


def first_solve(repeats):
    model = hm.Model.parse(f"A' = -A\nadd 1 to A at 0 over 0.5 every 1 until {repeats - 1}")
    began = time.process_time()
    hm.simulate(model, times=[0, repeats])
    print(time.process_time() - began)


if __name__ == "__main__" and sys.argv[1] == "--repeats":
    first_solve(int(sys.argv[2]))
elif __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        against_rxode2(sys.argv[1], Path(folder) / "doses.csv")
    for repeats in (1, 1000):
        runs = (process(sys.executable, __file__, "--repeats", repeats) for _ in range(3))
        print(f"{repeats} doses: {min(float(run.output) for run in runs):.2f} s with compilation")
