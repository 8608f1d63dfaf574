"""Score `discover` and `explain` with default settings, and PySINDy beside them.

    python benchmarks/discovery.py odebench-clean odebench-noisy random toluene formulas
    python benchmarks/discovery.py random --peer PYTHON_WITH_PYSINDY

ODEBench and the laccase data are read from the folder that HYBRIDMODELS_REFERENCE names.
"""

import json
import os
import resource
import runpy
import subprocess
import time
from functools import partial
from pathlib import Path
from typing import Annotated

import discovery_cases as cases
import numpy as np
import typer
from random_kinetics import HELD_OUT

import hybridmodels as hm

HERE = Path(__file__).parent
SEEDS = range(10)
SUITES = {
    "odebench-clean": (lambda number: cases.odebench(number, 0.0), range(1, 64)),
    "odebench-noisy": (lambda number: cases.odebench(number, 0.03), range(1, 64)),
    "random": (cases.random_system, HELD_OUT),
    **{name: (lambda seed, name=name: cases.kinetics(name, seed), SEEDS) for name in cases.ADOK},
    "network": (lambda seed: cases.kinetics("network", seed), range(3)),
}


def ours(case, reactions, budget, method):
    began, cpu = time.perf_counter(), time.process_time()
    found = hm.discover(case.table, reactions=reactions, budget=budget, **method)
    times = {"wall": time.perf_counter() - began, "cpu": time.process_time() - cpu}
    return [candidate.equations for candidate in found.candidates], times


def theirs(case, python):
    job = {"states": case.states, "table": {k: v.tolist() for k, v in case.table.items()}}
    python.stdin.write(json.dumps(job) + "\n")
    python.stdin.flush()
    answer = json.loads(python.stdout.readline())
    return answer.pop("candidates"), answer


def run_suite(name, only, peer, general, budget, method):
    make, numbers = SUITES[name]
    rows = []
    for number in only or numbers:
        case = make(number)
        reactions = case.reactions and not general
        candidates, times = theirs(case, peer) if peer else ours(case, reactions, budget, method)
        rows.append(cases.score(case, candidates) | times)
        print(
            json.dumps({"case": f"{name} {number}", **rows[-1], "first": candidates[:1]}),
            flush=True,
        )
    ranks = [row["rank"] or np.inf for row in rows]
    counts = {key: sum(row[key] for row in rows) for key in ("reconstructed", "generalised")}
    if case.structure:
        counts |= {"exact": ranks.count(1), "in the first five": sum(rank <= 5 for rank in ranks)}
    print(f"# {name}, of {len(rows)}: " + ", ".join(f"{n} {key}" for key, n in counts.items()))
    for clock in ("wall", "cpu"):
        seconds = [row[clock] for row in rows]
        middle, most, total = np.median(seconds), max(seconds), sum(seconds)
        print(f"# {clock}: median {middle:.1f} s, most {most:.1f} s, all {total:.0f} s")


def example(name):
    return runpy.run_path(str(HERE.parent / "examples" / name / f"{name}.py"))


def recovered(name, found, expected, truth):
    """For each seed, whether the first candidate has the expected form, and its worst error."""
    errors, found = [], list(found)
    for result in found:
        best = result.to_dict()["candidates"][0]
        if list(best["expressions"].values()) == [expected]:
            errors.append(max(abs(best["constants"][k]["value"] / v - 1) for k, v in truth.items()))
    worst = f"{max(errors):.2%}" if errors else "unknown"
    print(
        f"# {name}: {expected} first on {len(errors)} of {len(found)}; worst error {worst}",
        flush=True,
    )


def run_formulas(budget):
    explain, discover = (partial(search, budget=budget) for search in (hm.explain, hm.discover))
    nucleation, oscillator = example("read_back_nucleation"), example("damped_oscillator")
    model = hm.Model.parse(nucleation["MODEL"])
    found = (explain(model, nucleation["measure"](seed), seed=seed) for seed in SEEDS)
    recovered("nucleation", found, "k1 + k2 * (S - 1)^4", {"k1": 0.02, "k2": 0.15})
    found = (discover(oscillator["measure"](seed), order=2) for seed in SEEDS)
    recovered("oscillator", found, "-k1 * x - k2 * x'", {"k1": 4.0, "k2": 0.3})
    recovered(
        "soil", (discover(cases.soil(seed)) for seed in range(3)),
        "-k * C * Q10^((T - 15) / 10) * M^n_M / (K_M^n_M + M^n_M)",
        {"k": 0.4, "Q10": 2.0, "n_M": 0.7, "K_M": 0.3 ** (1 / 0.7)},
    )  # fmt: skip
    folder = Path(os.environ["HYBRIDMODELS_REFERENCE"]) / "data" / "laccase_abts"
    print(explain(folder / "hybrid.model", folder / "data.csv"))


def main(
    suites: Annotated[list[str], typer.Argument(help=f"{', '.join(SUITES)} or formulas.")],
    only: Annotated[list[int] | None, typer.Option(help="Just these systems or seeds.")] = None,
    peer: Annotated[Path | None, typer.Option(help="Run PySINDy with this Python.")] = None,
    general: Annotated[bool, typer.Option(help="Do not ask for reactions.")] = False,
    budget: Annotated[
        float | None, typer.Option(help="Seconds; raise it on a busy machine.")
    ] = None,
    method: Annotated[str | None, typer.Option(help="search, proposer or both.")] = None,
):
    python = peer and subprocess.Popen(
        [peer, HERE / "discovery_pysindy.py"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    )
    for name in suites:
        run_formulas(budget) if name == "formulas" else run_suite(
            name, only, python, general, budget, {"method": method} if method else {}
        )
    if python:
        python.communicate()
    else:
        print(f"# peak memory {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6:.2f} GB")


if __name__ == "__main__":
    typer.run(main)
