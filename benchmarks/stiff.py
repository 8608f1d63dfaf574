"""Stiff solutions with their Jacobians, beside CasADi's CVODES at no better accuracy.

    python benchmarks/stiff.py        (needs casadi)

The error is the largest over all states, each relative to its peak, against CVODES at 1e-12.
CVODES gets the loosest of its tolerances that is as accurate as we are at rtol 1e-6.
"""

import time

import casadi as ca
import numpy as np
from timing import steady

import hybridmodels as hm
from hybridmodels.inference.problem import Problem

ROBERTSON = [((0,), (1,), 0.04), ((1, 1), (1, 2), 3e7), ((1, 2), (0, 2), 1e4)]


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
    start = time.perf_counter()
    problem.predict(problem.unknowns.start)
    compiling = time.perf_counter() - start
    seconds, found = steady(lambda: problem.predict(problem.unknowns.start), 10)
    table = found.mean.reshape(len(times), len(y0), -1)[:, order]
    return seconds, table[..., 0], table[..., constants], compiling, found.steps


def cvodes(reactions, y0, times, rtol):
    y, k, dy = ca.SX.sym("y", len(y0)), ca.SX.sym("k", len(reactions)), ca.SX.zeros(len(y0))
    for i, (left, right, _) in enumerate(reactions):
        rate = k[i] * (y[left[0]] * y[left[1]] if len(left) == 2 else y[left[0]])
        for j, sign in [(j, -1) for j in left] + [(j, 1) for j in right]:
            dy[j] += sign * rate
    options = {"reltol": rtol, "abstol": 1e-4 * rtol, "max_num_steps": 100_000}
    solve = ca.integrator("f", "cvodes", {"x": y, "p": k, "ode": dy}, 0, times, options)
    z = ca.MX.sym("z", len(reactions))  # logarithms, so that sensitivities are well scaled
    ys = ca.vec(solve(x0=y0, p=ca.exp(z))["xf"])
    # One pass gives the solution with all its forward sensitivities.
    both = ca.Function("g", [z], [ys, ca.jtimes(ys, z, ca.DM.eye(len(reactions)))])
    constants = np.array([value for *_, value in reactions])
    seconds, (values, jacobian) = steady(lambda: both(np.log(constants)), 3)
    shape = (len(times), len(y0))
    return seconds, values.full().reshape(shape), jacobian.full().reshape(*shape, -1) / constants


def compare(name, reactions, y0, times):
    _, exact, slopes = cvodes(reactions, y0, times, 1e-12)
    peak, constants = np.abs(exact).max(axis=0), np.array([k for *_, k in reactions])

    def error(values, jacobian):
        by_logarithms = np.abs(jacobian - slopes) * constants / peak[:, None]
        return max((np.abs(values - exact) / peak).max(), by_logarithms.max())

    seconds, values, jacobian, compiling, steps = ours(reactions, y0, times)
    reached = error(values, jacobian)
    for rtol in 10.0 ** -np.arange(4, 11.5, 0.5):
        theirs, *found = cvodes(reactions, y0, times, rtol)
        if error(*found) <= reached:
            break
    print(
        f"{name}: {1e3 * seconds:.2f} ms, error {reached:.0e}, {steps} steps, compiled in "
        f"{compiling:.1f} s. CVODES at {rtol:.0e}: {1e3 * theirs:.1f} ms, "
        f"error {error(*found):.0e}. We are {theirs / seconds:.1f}x faster"
    )


if __name__ == "__main__":
    compare("Robertson", ROBERTSON, [1.0, 0.0, 0.0], 0.4 * 10.0 ** np.arange(6))
    for seed in (0, 1):
        start = np.random.default_rng(seed).uniform(0, 1, 30).round(3).tolist()
        compare(
            f"30 species, network {seed}", network(30, seed), start, np.geomspace(1e-3, 100, 20)
        )
