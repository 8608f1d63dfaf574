"""Stiff solutions with their Jacobians, beside CasADi's CVODES at no better accuracy.

    python benchmarks/stiff.py [SPECIES ...]        (needs casadi)

The error is the largest over all states and their sensitivities to twelve of the constants, each
relative to the state's peak, against CVODES at 1e-12. CVODES gets the quickest of its linear
solvers, and the loosest of its tolerances that is as accurate as we are at rtol 1e-6.
"""

import sys
import time

import casadi as ca
import numpy as np
from timing import timed

import hybridmodels as hm
from hybridmodels.inference.problem import Problem

ROBERTSON = [((0,), (1,), 0.04), ((1, 1), (1, 2), 3e7), ((1, 2), (0, 2), 1e4)]
LINEAR_SOLVERS = "qr", "csparse", "lapacklu"  # two sparse ones and a dense one


def network(species, seed):
    """A chain of conversions and random bindings, with constants that span seven decades."""
    rng = np.random.default_rng(seed)
    steps = [((i,), ((i + 1) % species,)) for i in range(species)]
    for _ in range(species // 2):
        a, b, c, d = map(int, rng.choice(species, 4, replace=False))
        steps.append(((a, b), (c, d)))
    return [(*step, 10 ** rng.uniform(-2, 5)) for step in steps]


def ours(reactions, y0, times):
    lines = [f"x{i}(0) = {value}" for i, value in enumerate(y0)]
    for i, (left, right, k) in enumerate(reactions):
        lines += [" -> ".join(" + ".join(f"x{j}" for j in side) for side in (left, right))]
        lines += [f"fit k_{i + 1} = {k!r}"]
    data = {"time": times} | {f"x{i}": np.ones(len(times)) for i in range(len(y0))}
    model, solver = hm.Model.parse("\n".join(lines)), hm.Solver("stiff", rtol=1e-6)
    problem = Problem.build(model, hm.read_data(data), solver)
    order = [list(problem.noise).index(f"x{i}") for i in range(len(y0))]
    constants = [1 + problem.unknowns.index[f"k_{i + 1}"] for i in range(len(reactions))]
    start = time.process_time()
    tolerances = problem.predict(problem.unknowns.start).tolerances
    first = time.process_time() - start
    seconds, found = timed(lambda: problem.predict(problem.unknowns.start, tolerances))
    table = found.mean.reshape(len(times), len(y0), -1)[:, order]
    return seconds, table[..., 0], table[..., constants], first - seconds, found.steps


def cvodes(reactions, y0, times, rtol, linear_solver, columns):
    """With the sensitivities to the logarithms of these `columns` of the constants."""
    y, k, dy = ca.SX.sym("y", len(y0)), ca.SX.sym("k", len(reactions)), ca.SX.zeros(len(y0))
    for i, (left, right, _) in enumerate(reactions):
        rate = k[i] * (y[left[0]] * y[left[1]] if len(left) == 2 else y[left[0]])
        for j, sign in [(j, -1) for j in left] + [(j, 1) for j in right]:
            dy[j] += sign * rate
    options = {"reltol": rtol, "abstol": 1e-4 * rtol, "max_num_steps": 100_000}
    options["linear_solver"] = linear_solver
    solve = ca.integrator("f", "cvodes", {"x": y, "p": k, "ode": dy}, 0, times, options)
    z = ca.MX.sym("z", len(reactions))  # logarithms, so that sensitivities are well scaled
    ys = ca.vec(solve(x0=y0, p=ca.exp(z))["xf"])
    # One pass gives the solution with all its forward sensitivities.
    both = ca.Function("g", [z], [ys, ca.jtimes(ys, z, ca.DM(np.eye(len(reactions))[:, columns]))])
    seconds, (values, jacobian) = timed(lambda: both(np.log([k for *_, k in reactions])))
    shape = (len(times), len(y0))
    return seconds, values.full().reshape(shape), jacobian.full().reshape(*shape, -1)


def compare(name, reactions, y0, times):
    case, every = (reactions, y0, times), np.arange(len(reactions))
    some = np.random.default_rng(0).permutation(every)[:12]
    solver = min(LINEAR_SOLVERS, key=lambda solver: cvodes(*case, 1e-4, solver, some)[0])
    _, exact, slopes = cvodes(*case, 1e-12, solver, some)
    peak, constants = np.abs(exact).max(axis=0), np.array([k for *_, k in reactions])

    def error(values, jacobian):
        of_slopes = np.abs(jacobian - slopes) / peak[:, None]
        return max((np.abs(values - exact) / peak).max(), of_slopes.max())

    def whole(rtol):
        seconds, values, jacobian = cvodes(*case, rtol, solver, every)
        return seconds, error(values, jacobian[..., some]), rtol

    seconds, values, jacobian, compiling, steps = ours(*case)
    reached = error(values, (jacobian * constants)[..., some])
    # A few columns give a first guess of the tolerance, at little cost.
    for rtol in 10.0 ** -np.arange(4, 11.5, 0.5):
        if error(*cvodes(*case, rtol, solver, some)[1:]) <= reached:
            break
    theirs, off, rtol = whole(rtol)
    while (looser := whole(rtol * 10**0.5))[1] <= reached:
        theirs, off, rtol = looser
    print(
        f"{name}: {1e3 * seconds:.2f} ms, error {reached:.0e}, {steps} steps, compiled in "
        f"{compiling:.1f} s. CVODES with {solver} at {rtol:.0e}: {1e3 * theirs:.1f} ms, "
        f"error {off:.0e}. We are {theirs / seconds:.1f}x faster",
        flush=True,
    )


if __name__ == "__main__":
    compare("Robertson", ROBERTSON, [1.0, 0.0, 0.0], 0.4 * 10.0 ** np.arange(6))
    for species in map(int, sys.argv[1:] or (30, 100, 300)):
        for seed in (0, 1)[: 1 if species > 100 else None]:
            start = np.random.default_rng(seed).uniform(0, 1, species).round(3).tolist()
            name = f"{species} species, network {seed}"
            compare(name, network(species, seed), start, np.geomspace(1e-3, 100, 20))
