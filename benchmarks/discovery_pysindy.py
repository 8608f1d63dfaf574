"""PySINDy for `discovery.py`: a table on each line of standard input, its equations on output.

Of 18 settings it keeps the one whose solutions, from the first samples, fit the measurements best.
"""

import itertools
import json
import sys
import time
import warnings

import numpy as np
import pysindy
from scipy.integrate import ODEintWarning, odeint


def misfit(coefficients, powers, times, runs):
    def field(y, t):
        return coefficients @ np.prod(y**powers, axis=1)

    try:
        paths = [odeint(field, run[0], times, rtol=1e-7, atol=1e-9, mxstep=300) for run in runs]
    except ODEintWarning:
        return np.inf
    return np.nan_to_num(np.sum((np.array(paths) - runs) ** 2), nan=np.inf)


def discover(states, table):
    count = len(set(table["experiment"]))
    runs = np.array([table[name] for name in states]).T.reshape(count, -1, len(states))
    times, best = np.array(table["time"][: runs.shape[1]]), (np.inf, [])
    methods = (pysindy.FiniteDifference, pysindy.SmoothedFiniteDifference)
    for degree, threshold, method in itertools.product((1, 2, 3), (0.01, 0.05, 0.2), methods):
        model = pysindy.SINDy(pysindy.STLSQ(threshold), pysindy.PolynomialLibrary(degree), method())
        model.fit(list(runs), t=[times] * count)
        coefficients, powers = model.coefficients(), model.feature_library.powers_
        if (error := misfit(coefficients, powers, times, runs)) < best[0]:
            terms = ["".join(f"*{x}^{n}" for x, n in zip(states, row) if n) for row in powers]
            sums = [[f"{c!r}{t}" for c, t in zip(row, terms) if c] for row in coefficients.tolist()]
            best = error, [{name: " + ".join(parts) or "0" for name, parts in zip(states, sums)}]
    return best[1]


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    warnings.simplefilter("error", ODEintWarning)
    for line in sys.stdin:
        began, cpu = time.perf_counter(), time.process_time()
        found = discover(**json.loads(line))
        times = {"wall": time.perf_counter() - began, "cpu": time.process_time() - cpu}
        print(json.dumps({"candidates": found, **times}), flush=True)
