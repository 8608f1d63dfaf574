"""The peers' side of uncertainty_speed.py. It needs numpyro and lmfit, and not hybridmodels."""

import csv
import json
import os
import sys
import time

import numpy as np

task, path, repeats = sys.argv[1], sys.argv[2], int(sys.argv[3])
with open(path) as file:
    table = np.array(list(csv.reader(file))[1:], float)
times, observed = table[:, 0], table[:, 1:]
NAMES = ("alpha", "beta", "gamma", "delta", "hare_0", "lynx_0")
MODE = dict(zip(NAMES, (0.54, 0.0272, 0.797, 0.0237, 34.6, 5.84)))


def sample():
    # The same compiler option as hybridmodels sets, and a device for each core.
    os.environ["XLA_FLAGS"] = (
        "--xla_force_host_platform_device_count=2 "
        "--xla_backend_extra_options=xla_cpu_small_while_loop_byte_threshold=1000000000"
    )
    import jax
    import jax.numpy as jnp
    import numpyro
    import numpyro.distributions as dist
    from jax.experimental.ode import odeint
    from numpyro.infer import MCMC, NUTS, init_to_value

    numpyro.enable_x64()

    def field(y, t, p):
        return jnp.stack([(p[0] - p[1] * y[1]) * y[0], (p[3] * y[0] - p[2]) * y[1]])

    def model():
        centre, width = np.array([1, 0.05, 1, 0.05]), np.array([0.5, 0.05, 0.5, 0.05])
        p = numpyro.sample("p", dist.TruncatedNormal(centre, width, low=0.0))
        y0 = numpyro.sample("y0", dist.LogNormal(np.log(10), 1).expand([2]))
        sigma = numpyro.sample("sigma", dist.LogNormal(-1, 1).expand([2]))
        y = odeint(field, y0, times, p, rtol=1e-5, atol=1e-3, mxstep=500)  # as for the reference
        numpyro.sample("y", dist.LogNormal(jnp.log(y), sigma), obs=observed)

    mode = np.array(list(MODE.values()))
    start = init_to_value(values={"p": mode[:4], "y0": mode[4:], "sigma": np.full(2, 0.23)})

    @jax.pmap  # MCMC.run alone would compile anew at each call
    def chain(key):
        kernel = NUTS(model, dense_mass=True, init_strategy=start)
        mcmc = MCMC(kernel, num_warmup=500, num_samples=1000, progress_bar=False)
        mcmc.run(key)
        return jnp.hstack(list(mcmc.get_samples().values()))

    return lambda seed: np.asarray(chain(jax.random.split(jax.random.key(seed), 2))).tolist()


def profile():
    import lmfit
    from scipy.integrate import odeint

    def field(y, t, alpha, beta, gamma, delta):
        return (alpha - beta * y[1]) * y[0], (delta * y[0] - gamma) * y[1]

    def residuals(parameters):
        p = tuple(parameters.valuesdict().values())
        return np.log(odeint(field, p[4:], times, p[:4]) / observed).ravel()

    parameters = lmfit.create_params(**{n: {"value": v, "min": 0} for n, v in MODE.items()})
    minimiser = lmfit.Minimizer(residuals, parameters)
    best = minimiser.minimize()

    def ends(seed):
        found = lmfit.conf_interval(minimiser, best, sigmas=[0.95])
        return [[found[name][0][1], found[name][-1][1]] for name in NAMES]

    return ends


work, runs = {"sample": sample, "profile": profile}[task](), []
for seed in range(repeats):
    start = time.perf_counter()
    result = work(seed)
    runs.append((time.perf_counter() - start, result))
print(json.dumps(runs))
