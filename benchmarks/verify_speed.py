"""Time `verify` against one fit, on a mass-action network of 30 species and 40 reactions."""

import os
import tempfile
import time

import numpy as np
from proof_cases import network
from scipy.integrate import odeint

import hybridmodels as hm


def main():
    rng = np.random.default_rng(0)
    case = network(rng, "network with ranges", size=30, count=40)
    truth, times = {name: 1.3 * lo for name, (lo, _) in case.ranges.items()}, np.linspace(0, 5, 21)
    states = odeint(lambda y, t: case.rates(y, truth), case.start, times, rtol=1e-10, atol=1e-12)
    states += 0.01 * rng.normal(size=states.shape)
    model, data = hm.Model.parse(case.text), [hm.Experiment(times, dict(zip(case.names, states.T)))]
    fit, verify = hm.fit, hm.verify  # imports are not timed

    def timed(label, job):
        began = time.perf_counter()
        result = job()
        print(f"{label}: {time.perf_counter() - began:.2f} s {result!r}", flush=True)
        return result

    fitted = timed("fit, one start, with compilation", lambda: fit(model, data, starts=1))
    timed("the same fit again", lambda: fit(model, data, starts=1))
    timed("verify the fit", lambda: verify(fitted))
    timed("verify the model over its ranges", lambda: verify(model))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as os.environ["XDG_CACHE_HOME"]:
        main()
