"""Set-up and one gradient of PEtab problems, beside AMICI's at no better accuracy.

    python benchmarks/petab_gradients.py FOLDER --peer PEER_PYTHON [--keep FOLDER] [NAME ...]

PEER_PYTHON has pypesto and amici. Each tool runs in a new process on one core, with nothing cached,
and times are processor time. Set-up ends with the first gradient, less the time of a later one.

AMICI runs at its default tolerances, in forward and in adjoint mode, and the quicker one counts.
Our time is for the whole Jacobian, which a fit uses. Where states times constants exceed 50,000,
both tools take only the gradient, by the adjoint.
The error is the distance from AMICI's gradient at far tighter tolerances, on the scales of the
parameter table. We run at the default tolerance, and at the loosest that is as accurate as AMICI.
`--keep` holds the peer's results for another run, since it takes half an hour to get them.
"""

import argparse
import json
import os
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from timing import clock, from_scratch, timed

LARGE = 50_000  # states times constants


def peer(path, _):
    import logging

    import pypesto.petab
    from amici.sim.sundials import SensitivityMethod

    logging.disable()  # which would else take longer than a small model's solve
    importer = pypesto.petab.PetabImporter.from_yaml(str(path))
    problem = importer.create_problem(verbose=False)
    found = {"setup": clock()}
    tables, objective = importer.petab_problem, problem.objective
    objective = getattr(objective, "_objectives", [objective])[0]  # without the priors
    if objective is not problem.objective:
        objective.update_from_problem(problem.dim_full, problem.x_free_indices,
                                      problem.x_fixed_indices, problem.x_fixed_vals)  # fmt: skip
    nominal, solver = np.array(tables.x_nominal_free_scaled), objective.amici_solver
    objective.guess_steadystate = False
    solver.set_max_steps(100_000)

    def gradient():
        value, slopes = objective(nominal, sensi_orders=(0, 1))
        return {"log_likelihood": -float(value), "gradient": list(map(float, slopes))}

    large = len(objective.amici_model.get_state_ids()) * len(nominal) > LARGE
    for mode in ("forward", "adjoint")[large:]:
        solver.set_sensitivity_method(getattr(SensitivityMethod, mode))
        has_rival = "forward" in found  # then one slow condition is enough to lose
        solver.set_max_time(found["forward"]["seconds"] if has_rival else 600)
        for atol in (1e-16, 1e-12, 1e-10, 1e-8, 1e-6)[: 1 if has_rival else None]:  # if it fails
            solver.set_absolute_tolerance(atol)
            seconds, result = timed(gradient)
            if np.isfinite(result["gradient"]).all():
                found[mode] = result | {"seconds": seconds, "atol": atol}
                break
    solver.set_max_time(600)
    mode = "forward" if "forward" in found else "adjoint"
    solver.set_sensitivity_method(getattr(SensitivityMethod, mode))
    solver.set_absolute_tolerance(found[mode]["atol"])
    for rtol in (1e-12, 1e-11, 1e-10, 1e-9)[2 * large :]:
        solver.set_relative_tolerance(rtol)
        solver.set_relative_tolerance_quadratures(rtol)
        solver.set_relative_tolerance_steady_state(100 * rtol)
        if np.isfinite((exact := gradient())["gradient"]).all():
            found["exact"] = exact | {"rtol": rtol}
            break
    scales = tables.parameter_df.parameterScale[tables.x_free_ids]
    return found | {"scales": dict(scales)}


def ours(path, known):
    import hybridmodels as hm
    from hybridmodels.api.searching import _with_stated_noise
    from hybridmodels.inference.problem import Problem

    given = hm.read_petab(path)
    problem = _with_stated_noise(Problem.build(given.model, given.data))
    x, index = problem.unknowns.start, problem.unknowns.index
    is_adjoint = len(given.model.states) * len(x) > LARGE
    tolerances = problem.evaluate(x, derivatives=not is_adjoint).prediction.tolerances
    evaluate = adjoint(problem, tolerances.variant) if is_adjoint else problem.evaluate
    if is_adjoint:
        evaluate(x, tolerances)
    first = clock()

    def at(rtol):
        needed = tolerances._replace(rtol=rtol)
        needed = needed if is_adjoint else evaluate(x, needed).prediction.tolerances
        seconds, point = timed(lambda: evaluate(x, needed))
        by_scale = {"lin": np.ones_like(x), "log": x, "log10": x * np.log(10)}
        gradient = [
            (point.gradient * by_scale[scale])[index[name]] if name in index else 0.0
            for name, scale in known.get("scales", {}).items()
        ]
        result = {"log_likelihood": point.log_likelihood, "gradient": gradient}
        return result | {"seconds": seconds, "rtol": rtol}

    found = {"default": at(tolerances.rtol), "variant": int(tolerances.variant)}
    found["setup"] = first - found["default"]["seconds"]
    if "exact" in known:
        target, found["equal"] = error(better(known), known["exact"]), found["default"]
        exact = known["exact"]
        if not np.isclose(exact["log_likelihood"], found["default"]["log_likelihood"], 1e-5, 0.01):
            exact = at(1e-12) | {"own": True}  # AMICI reads the problem otherwise
        found["exact"], looser = exact, error(found["equal"], exact) <= target
        for step in range(1, 9):
            trial = at(tolerances.rtol * 10 ** (step / 2 if looser else -step / 2))
            if looser and error(trial, exact) > target:
                break
            found["equal"] = trial
            if not looser and error(trial, exact) <= target:
                break
    return found


def adjoint(problem, variant):
    """The gradient alone, as Optax gets it."""
    import jax

    from hybridmodels.inference.traced import TracedObjective, arrays_of

    objective, arrays = TracedObjective(problem, variant, reverse=True), arrays_of(problem)
    both = jax.jit(jax.value_and_grad(objective, has_aux=True))

    def evaluate(x, tolerances):
        (value, _), gradient = both(x, arrays._replace(tolerances=np.array(tolerances.numbers)))
        return SimpleNamespace(log_likelihood=-float(value), gradient=np.asarray(gradient))

    return evaluate


def better(known):
    modes = (known[mode] for mode in ("forward", "adjoint") if mode in known)
    return min(modes, key=lambda result: result["seconds"])


def error(result, exact):
    return float(np.linalg.norm(np.subtract(result["gradient"], exact["gradient"])))


def in_new_process(python, tool, path, known):
    script = Path(__file__).resolve()
    done = from_scratch(python, script, path, "--inside", tool, given=json.dumps(known))
    if done.returncode:
        print(path.stem, tool, "failed:", done.stderr[-1000:], flush=True)
        return {}
    return json.loads(done.stdout.splitlines()[-1])


def report(name, found, known):
    """Print a line, and return how many times faster we are at equal accuracy."""

    def text(result, tool=found):
        off = f", error {error(result, tool['exact']):.0e}" if "exact" in tool else ""
        return f"{1e3 * result['seconds']:.1f} ms{off}"

    default = found["default"]
    line = f"{name}: set-up {found['setup']:.1f} s, {default['log_likelihood']:.5f}, "
    line += f"variant {found['variant']}, {text(default)}."
    if "equal" not in found:
        return print(line, flush=True)
    ratio = better(known)["seconds"] / found["equal"]["seconds"]
    line += f" At rtol {found['equal']['rtol']:.0e}: {text(found['equal'])}. AMICI: set-up "
    line += f"{known['setup']:.1f} s, {known['exact']['log_likelihood']:.5f}, "
    line += f"{text(better(known), known)}. We are {ratio:.1f}x faster"
    if error(found["equal"], found["exact"]) > error(better(known), known["exact"]):
        line += ", but less accurate"
    if "own" in found["exact"]:
        line += ". The log-likelihoods differ, so each error is from that tool's own tight gradient"
    print(line, flush=True)
    return ratio


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--peer")
    parser.add_argument("--keep", type=Path)
    parser.add_argument("--only-peer", action="store_true")
    parser.add_argument("--inside", help=argparse.SUPPRESS)
    args = parser.parse_intermixed_args()
    if args.inside:
        os.sched_setaffinity(0, [int(os.environ.get("CORE", 0))])
        tool = {"ours": ours, "peer": peer}[args.inside]
        print(json.dumps(tool(args.folder, json.load(sys.stdin))))
        return
    paths = sorted(args.folder.resolve().glob("*_*/*.yaml"))
    chosen = [path for start in args.names or [""] for path in paths if path.stem.startswith(start)]
    ratios = []
    for path in chosen:
        kept = args.keep and args.keep / f"{path.stem}.json"
        if kept and kept.exists():
            known = json.loads(kept.read_text())
        else:
            known = in_new_process(args.peer, "peer", path, {}) if args.peer else {}
            if kept and known:
                kept.write_text(json.dumps(known))
        if not args.only_peer and (found := in_new_process(sys.executable, "ours", path, known)):
            ratios.append(report(path.stem, found, known))
    if ratios := list(filter(None, ratios)):
        print(f"Geometric mean of {len(ratios)}: {np.exp(np.log(ratios).mean()):.1f}x")


if __name__ == "__main__":
    main()
