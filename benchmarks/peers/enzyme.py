"""An enzyme fit with SciPy and with CasADi: 4 constants, 12 experiments, 2 states.

    python benchmarks/peers/enzyme.py scipy|casadi DATA.csv STARTS

Both search the logarithms of the constants with `least_squares`, on all cores.
"""

import sys

import numpy as np
from scipy.optimize import least_squares

MODEL = """
S ->   : k_cat * E * S / (K_M * (1 + (S_0 - S) / K_P) + S)
E ->   : k_d * E
S(0) = S_0
E(0) = E_0
fit k_cat = 1, K_M = 1, K_P = 1, k_d = 0.1
"""
NAMES, TRUTH, START = ("k_cat", "K_M", "K_P", "k_d"), (2.5, 2.0, 3.0, 0.04), (1.0, 1.0, 1.0, 0.1)
TIMES = np.linspace(0, 20, 16)
RUNS = np.array([(s, e) for s in (1.0, 2.0, 5.0, 10.0) for e in (0.1, 0.3, 1.0)])
RTOL = 1e-6


def rates(s, e, s0, k_cat, k_m, k_p, k_d):
    return -k_cat * e * s / (k_m * (1 + (s0 - s) / k_p) + s), -k_d * e


def with_odeint(constants, rtol=RTOL):
    from scipy.integrate import odeint

    def field(y, t, *more):
        return rates(*y.tolist(), *more)  # floats are quicker than NumPy's scalars

    solved = [
        odeint(field, run, TIMES, (run[0], *map(float, constants)), rtol=rtol, atol=1e-2 * rtol)
        for run in RUNS.tolist()
    ]
    return np.concatenate([ys[1:, 0] for ys in solved])


def scipy_fitter(measured):
    def fit(start):
        found = least_squares(lambda z: with_odeint(np.exp(z)) - measured, np.log(start))
        return 2 * found.cost, np.exp(found.x)

    return fit


def casadi_fitter(measured):
    import casadi as ca

    y, p = ca.SX.sym("y", 2), ca.SX.sym("p", 5)
    field = ca.vertcat(*rates(y[0], y[1], *ca.vertsplit(p)))
    options = {"reltol": RTOL, "abstol": 1e-2 * RTOL, "linear_multistep_method": "adams",
               "nonlinear_solver_iteration": "functional"}  # fmt: skip
    solve = ca.integrator("f", "cvodes", {"x": y, "p": p, "ode": field}, 0, TIMES[1:], options)
    z = ca.MX.sym("z", 4)
    parts = [solve(x0=run, p=ca.vertcat(run[0], ca.exp(z)))["xf"][0, :].T for run in RUNS]
    residuals = ca.vertcat(*parts) - measured
    values, jacobian = (ca.Function("g", [z], [x]) for x in (residuals, ca.jacobian(residuals, z)))

    def fit(start):
        found = least_squares(
            lambda x: values(x).full().ravel(), np.log(start), lambda x: jacobian(x).full()
        )
        return 2 * found.cost, np.exp(found.x)

    return fit


FITTERS = {"scipy": scipy_fitter, "casadi": casadi_fitter}


def attempt(start):
    try:
        return fit(start)
    except (RuntimeError, ValueError):  # a failed solve
        return np.inf, start


if __name__ == "__main__":
    fit = FITTERS[sys.argv[1]](np.loadtxt(sys.argv[2], delimiter=",", skiprows=1)[:, 2])
    count = int(sys.argv[3])
    starts = [START, *(START * 10 ** np.random.default_rng(0).uniform(-1, 1, (count - 1, 4)))]
    if count == 1:
        print(attempt(START)[0])
    else:
        import multiprocessing

        with multiprocessing.get_context("fork").Pool() as pool:
            print(min(cost for cost, _ in pool.map(attempt, starts, chunksize=4)))
