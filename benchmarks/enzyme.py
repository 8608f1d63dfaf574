"""A small mechanistic fit beside SciPy and CasADi: one start, 200 starts, and a whole process.

python benchmarks/enzyme.py        (needs casadi)
"""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np
from peers import enzyme as peer
from timing import first_and_repeat, process, steady

import hybridmodels as hm
from hybridmodels.optimizers.multistart import search

exact = peer.with_odeint(peer.TRUTH, rtol=1e-10)
measured = exact + np.random.default_rng(0).normal(0, 0.05, len(exact))
runs = np.repeat(np.arange(len(peer.RUNS)), len(peer.TIMES) - 1)
table = np.column_stack([runs, np.tile(peer.TIMES[1:], len(peer.RUNS)), measured, peer.RUNS[runs]])


def one_start(data):
    model, data, solver = (
        hm.Model.parse(peer.MODEL),
        hm.read_data(data),
        hm.Solver(rtol=peer.RTOL, atol=1e-2 * peer.RTOL),
    )
    ours, fit = steady(lambda: hm.fit(model, data, starts=1, solver=solver), 50)
    print(f"One start, compiled: {1e3 * ours:.2f} ms, sum of squares {fit.sum_of_squares:.6f}")
    # The peers' set-up is not timed either.
    bare, _ = steady(lambda: search(fit.problem, 1), 50)
    print(f"  without binding the table to the model: {1e3 * bare:.2f} ms")
    for name, make in peer.FITTERS.items():
        fitter = make(measured)
        seconds, (squares, _) = steady(lambda fitter=fitter: fitter(peer.START))
        ratios = f"{seconds / ours:.1f}x and {seconds / bare:.1f}x"
        print(f"  {name}: {1e3 * seconds:.0f} ms, {squares:.6f}; we are {ratios} faster")


def whole_process(model, data, starts):
    options = ["--starts", starts, "--rtol", peer.RTOL] if starts > 1 else []
    command = [sys.executable, "-m", "hybridmodels", "fit", model, data, "--json", "--no-plot"]
    first, repeat = first_and_repeat(*command, *options)
    squares = json.loads(repeat.output)["sum_of_squares"]
    print(
        f"Command line, {f'{starts} starts' if options else 'defaults'}: {first.seconds:.2f} s "
        f"with an empty cache, {repeat.seconds:.2f} s on a repeat, sum of squares {squares:.6f}"
    )
    for name in peer.FITTERS:
        theirs = min(process(sys.executable, peer.__file__, name, data, starts) for _ in range(2))
        print(
            f"  {name}: {theirs.seconds:.2f} s, {float(theirs.output):.6f}; theirs over ours: "
            f"{theirs.seconds / first.seconds:.2f} and {theirs.seconds / repeat.seconds:.2f}"
        )


with tempfile.TemporaryDirectory() as folder:
    model, data = Path(folder, "enzyme.model"), Path(folder, "enzyme.csv")
    model.write_text(peer.MODEL)
    np.savetxt(data, table, "%.10g", ",", header="experiment,time,S,S_0,E_0", comments="")
    one_start(data)
    if "--steady" not in sys.argv:
        libraries = process(sys.executable, "-c", "import jax, equinox")
        print(f"Importing JAX and Equinox alone: {libraries.seconds:.2f} s")
        whole_process(model, data, 1)
        whole_process(model, data, 200)
