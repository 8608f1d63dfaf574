"""The best recipe, against CasADi with IPOPT: textbook problems, from no guess, after compilation.

CasADi gets multiple shooting with states from a first simulation. With CVODES it has our accuracy,
and the faster of exact and limited-memory Hessians counts. Its fixed steps have no error control.
"""

from collections.abc import Callable
from typing import NamedTuple

import casadi as ca
import numpy as np
from scipy.integrate import solve_ivp
from timing import one_core, steady

import hybridmodels as hm


class Case(NamedTuple):
    text: str
    question: dict
    field: Callable
    start: tuple
    goal: Callable
    """Of the last states; it is to be small."""
    ceiling: Callable | None = None
    """For the second state, at the end of each stage."""


def batch(x, u, exp):
    k1, k2 = 4000 * exp(-2500 / u), 620000 * exp(-5000 / u)
    return [-k1 * x[0] ** 2, k1 * x[0] ** 2 - k2 * x[1]]


def protein(x, u, exp):
    growth = 21.87 * x[3] / ((x[3] + 0.4) * (x[3] + 62.5))
    secretion, expression = 4.75 * growth / (0.12 + growth), x[3] * exp(-5 * x[3]) / (0.1 + x[3])
    made = [secretion * (x[1] - x[0]), expression * x[2], growth * x[2], -7.3 * growth * x[2]]
    return [
        *(r + u * (fed - x[i]) / x[4] for i, (r, fed) in enumerate(zip(made, (0, 0, 0, 20)))),
        u,
    ]


BATCH = Case(
    """
    A' = -k1*A^2
    B' = k1*A^2 - k2*B
    k1 = 4000*exp(-2500/u)
    k2 = 620000*exp(-5000/u)
    A(0) = 1
    """,
    {"maximize": "B", "until": 1, "vary": {"u": (298, 398)}},
    batch,
    (1, 0),
    lambda x: -x[1],
)
PROTEIN = Case(
    """
    x1' = g1*(x2 - x1) - u*x1/x5
    x2' = g2*x3 - u*x2/x5
    x3' = g3*x3 - u*x3/x5
    x4' = -7.3*g3*x3 + u*(20 - x4)/x5
    x5' = u
    g1 = 4.75*g3/(0.12 + g3)
    g2 = x4*exp(-5*x4)/(0.1 + x4)
    g3 = 21.87*x4/((x4 + 0.4)*(x4 + 62.5))
    x3(0) = 1
    x4(0) = 5
    x5(0) = 1
    """,
    {"maximize": "x1*x5", "until": 15, "vary": {"u": (0, 2)}},
    protein,
    (0, 0, 1, 5, 1),
    lambda x: -x[0] * x[4],
)
PATH = Case(
    "x1' = x2\nx2' = -x2 + u\ncost' = x1^2 + x2^2 + 0.005*u^2\nx2(0) = -1",
    {"minimize": "cost", "until": 1, "vary": {"u": (-20, 20)}},
    lambda x, u, _: [x[1], -x[1] + u, x[0] ** 2 + x[1] ** 2 + 0.005 * u**2],
    (0, -1, 0),
    lambda x: x[2],
    lambda t: 8 * (t - 0.5) ** 2 - 0.5,
)
WIDER = PROTEIN._replace(question=PROTEIN.question | {"vary": {"u": (0, 2.5)}})
PROBLEMS = [
    *(("batch reactor", BATCH, stages) for stages in (10, 20, 200)),
    ("Park-Ramirez", PROTEIN, 15),
    ("Park-Ramirez", PROTEIN, 150),
    ("Park-Ramirez, u to 2.5", WIDER, 150),
    *(("path limit", PATH, stages) for stages in (20, 200)),
]


def resimulated(case, controls):
    """The states at the end of each stage, by SciPy."""
    states, span = [case.start], (0, case.question["until"] / len(controls))
    for u in controls:
        field = lambda t, x, u=u: case.field(x, u, np.exp)  # noqa: E731
        states.append(solve_ivp(field, span, states[-1], "LSODA", rtol=1e-11, atol=1e-13).y[:, -1])
    return np.array(states)


def ours(case, stages, **options):
    model, ends = hm.Model.parse(case.text), np.arange(1, stages + 1) / stages
    limits = [f"value_at(x2, {t}) <= {case.ceiling(t)}" for t in ends] if case.ceiling else []
    options |= case.question | {"stages": {"u": stages}, "subject_to": limits}
    return lambda: hm.optimize(model, **options).inputs["u"]


def peer(case, stages, is_adaptive, hessian="exact"):
    size, width = len(case.start), case.question["until"] / stages
    x, u = ca.SX.sym("x", size), ca.SX.sym("u")
    rates = ca.vertcat(*case.field(x, u, ca.exp))
    if is_adaptive:
        options = {"reltol": 1e-8, "abstol": 1e-10, "linear_multistep_method": "adams"}
        options |= {"disable_internal_warnings": True, "show_eval_warnings": False}
        solve = ca.integrator("step", "cvodes", {"x": x, "p": u, "ode": rates}, 0, width, options)
        y, v = ca.MX.sym("x", size), ca.MX.sym("u")
        step = ca.Function("step", [y, v], [solve(x0=y, p=v)["xf"]])
    else:
        one = ca.simpleRK(ca.Function("f", [x, u], [rates]), max(4, 600 // stages * (size > 3)))
        step = ca.Function("step", [x, u], [one.expand()(x, u, width)])
    X, U = ca.MX.sym("X", size, stages + 1), ca.MX.sym("U", 1, stages)
    gaps = ca.vec(step.map(stages)(X[:, :-1], U) - X[:, 1:])
    problem = {"x": ca.vertcat(ca.vec(X), U.T), "f": case.goal(X[:, -1]), "g": gaps}
    ipopt = {"print_level": 0, "sb": "yes", "tol": 1e-7, "hessian_approximation": hessian}
    ipopt |= {"max_wall_time": 30}
    options = {"ipopt": ipopt, "print_time": False, "expand": not is_adaptive}
    solver = ca.nlpsol("nlp", "ipopt", problem, options | {"show_eval_warnings": False})
    low, high = case.question["vary"]["u"]
    guess = np.full(stages, (low + high) / 2)
    lower, upper = np.full((2, stages + 1, size), np.inf) * [[[-1]], [[1]]]
    if case.ceiling:
        upper[:, 1] = case.ceiling(np.arange(stages + 1) / stages)
    elif size > 3:
        lower[:] = 0
    lower[0] = upper[0] = case.start
    given = {"x0": np.append(resimulated(case, guess), guess), "lbg": 0, "ubg": 0}
    given |= {"lbx": np.append(lower, [low] * stages), "ubx": np.append(upper, [high] * stages)}
    return lambda: np.ravel(solver(**given)["x"])[-stages:]


def timed(case, work, repeats):
    seconds, controls = steady(work, repeats)
    return seconds, abs(case.goal(resimulated(case, controls)[-1]))


def main():
    one_core()
    for name, case, stages in PROBLEMS:
        seconds, value = timed(case, ours(case, stages), 3)
        print(f"{name}, {stages} stages: {value:.7f} in {seconds:.3f} s", flush=True)
        alone, found = timed(case, ours(case, stages, starts=1), 3)
        print(f"  with one start, as CasADi has: {found:.7f} in {alone:.3f} s")
        for label, *options in (
            ("CVODES, exact", True),
            ("CVODES, limited memory", True, "limited-memory"),
            ("RK4", False),
        ):
            theirs, found = timed(case, peer(case, stages, *options), 1)
            print(f"  {label}: {found:.7f} in {theirs:.3f} s, {theirs / seconds:.2f}x", flush=True)


if __name__ == "__main__":
    main()
