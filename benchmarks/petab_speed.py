"""Time to the published optimum of PEtab problems, from random starts, against pyPESTO.

    python benchmarks/petab_speed.py FOLDER --peer PEER_PYTHON [--seconds 30] [NAME ...]

PEER_PYTHON has pypesto, fides and amici. Each tool runs in a new process on one core, with nothing
cached. It builds the model, and then makes attempts for the given time: pyPESTO descends from one
random start after another, and we run one search after another. The time to the optimum is all that
came before, plus that time divided by the attempts that came within 0.1 of the published
log-likelihood. Times are processor time, with that of compilers.

`--only command` times the whole of `hybridmodels fit PROBLEM.yaml` instead.
"""

import argparse
import csv
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

from timing import clock, from_scratch

PUBLISHED = {
    "Boehm_JProteomeRes2014": -138.22200,
    "Bruno_JExpBot2016": 46.68818,
    "Sneyd_PNAS2002": 319.79178,
    "Crauste_CellSystems2017": -190.96522,
    "Brannmark_JBC2010": -141.88911,
    "Fujita_SciSignal2010": 53.08378,
    "Zheng_PNAS2012": 278.33353,
    "Bachmann_MSB2011": 418.40573,
}


def ours(path, seed):
    """Each tool gives a function for one attempt, which returns the log-likelihood at its end.

    Ours is the default search of `fit`, cut short at the published optimum or at the deadline.
    """
    from dataclasses import replace
    from itertools import count

    import numpy as np

    import hybridmodels as hm
    from hybridmodels.inference.problem import Problem
    from hybridmodels.optimizers import multistart
    from hybridmodels.optimizers.starts import scatter

    blank = hm.read_petab(without_nominal_values(path))
    problem = replace(Problem.build(blank.model, blank.data), start_priors=blank.start_priors)
    seeds, watch = count(1000 * seed), multistart.Refiner.watch
    multistart.search(problem, 3, steps=1, seed=next(seeds))  # compiles

    def run(deadline):
        def until_hit(self, point):
            watch(self, point)
            if self.best and (is_hit(path, self.best.log_likelihood) or clock() > deadline):
                raise KeyboardInterrupt

        multistart.Refiner.watch = until_hit
        [first] = scatter(problem, 1, np.random.default_rng(next(seeds)))  # else always the middle
        found = multistart.search(problem.with_start(first), seed=next(seeds))
        return problem.evaluate(found.point.x, derivatives=False).log_likelihood  # at full accuracy

    return run


def is_hit(path, log_likelihood):
    return log_likelihood > PUBLISHED[path.stem] - 0.1


def peer(path, seed):
    import logging

    import numpy as np
    import pypesto.optimize as optimize
    import pypesto.petab

    logging.disable()  # which would else take longer than a small model's solve
    np.random.seed(seed)
    importer = pypesto.petab.PetabImporter.from_yaml(str(path))
    problem = importer.create_problem(verbose=False)
    optimizer = optimize.FidesOptimizer(verbose=logging.ERROR)

    def run(_):
        result = optimize.minimize(problem, optimizer, n_starts=1, progress_bar=False)
        [x], [value] = result.optimize_result.x, result.optimize_result.fval
        if x is not None and hasattr(problem.objective, "_objectives"):  # take the priors out again
            value -= problem.objective._objectives[1](x)
        return -value

    return run


def measure(tool, path, seconds, seed):
    run = tool(path, seed)
    setup, values = clock(), []
    while clock() < setup + seconds:
        values.append(float(run(setup + seconds)))
    spent = clock()
    hits = sum(is_hit(path, value) for value in values)
    return {
        "setup_s": round(setup, 1),
        "search_s": round(spent - setup, 1),
        "attempts": len(values),
        "hits": hits,
        "best": [round(value, 2) for value in sorted(values, reverse=True)[:3]],
        "to_optimum_s": round(setup + (spent - setup) / hits, 1) if hits else None,
    }


def without_nominal_values(path):
    """A copy of the problem. Those values are the published optimum, and would guide the search."""
    folder = shutil.copytree(path.parent, Path(path.stem), copy_function=shutil.copyfile)
    folder.chmod(0o700)
    with (table := folder / f"parameters_{path.stem}.tsv").open() as file:
        rows = list(csv.DictReader(file, delimiter="\t"))
    with table.open("w") as file:
        writer = csv.DictWriter(file, rows[0], delimiter="\t")
        writer.writeheader()
        writer.writerows(
            row | {"nominalValue": ""} if row["estimate"] == "1" else row for row in rows
        )
    return folder / path.name


def whole_command(path, seed):
    command = [sys.executable, "-m", "hybridmodels", "fit", without_nominal_values(path)]
    command += ["--json", "--seed", str(seed)]
    before = clock()
    found = json.loads(subprocess.run(command, stdout=subprocess.PIPE).stdout)
    keys = ("status", "starts", "log_likelihood")
    return {"whole_s": round(clock() - before, 1)} | {key: found[key] for key in keys}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", default=list(PUBLISHED))
    parser.add_argument("--peer")
    parser.add_argument("--seconds", type=float, default=30)
    parser.add_argument("--only", choices=("ours", "command", "peer"))
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--core", type=int, default=0)
    parser.add_argument("--inside", help=argparse.SUPPRESS)
    args = parser.parse_intermixed_args()
    folder = args.folder.resolve()
    if args.inside:
        path = folder / args.names[0] / f"{args.names[0]}.yaml"
        tool = {"ours": ours, "peer": peer}.get(args.inside)
        seed = args.seed
        found = measure(tool, path, args.seconds, seed) if tool else whole_command(path, seed)
        print(json.dumps(found))
        return
    os.sched_setaffinity(0, {args.core})
    for name in args.names:
        for tool in ("ours", "command", "peer"):
            python = args.peer if tool == "peer" else sys.executable
            if python is None or args.only not in (None, tool):
                continue
            options = "--inside", tool, "--seconds", args.seconds, "--seed", args.seed
            done = from_scratch(python, Path(__file__).resolve(), folder, name, *options)
            found = done.stderr[-2000:] if done.returncode else done.stdout.splitlines()[-1]
            print(name, tool, found, flush=True)


if __name__ == "__main__":
    main()
