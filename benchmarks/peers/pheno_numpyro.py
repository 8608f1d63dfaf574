"""`pheno` in NumPyro, non-centred and in closed form: python pheno_numpyro.py DATA.csv

Prints the smallest bulk ESS a second of two chains, once compiled.
"""

import os
import sys
import time

os.environ["XLA_FLAGS"] = "--xla_force_host_platform_device_count=2"

import arviz
import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.infer import MCMC, NUTS, init_to_value

numpyro.enable_x64()
rows = np.genfromtxt(sys.argv[1], delimiter=",", names=True)
subject = np.unique(rows["ID"], return_inverse=True)[1]
levels, doses = (np.flatnonzero(~np.isnan(rows[name])) for name in ("DV", "AMT"))
pairs = (subject[levels, None] == subject[doses]) & (levels[:, None] > doses)
level, dose = np.nonzero(pairs)
elapsed, amount = rows["TIME"][levels[level]] - rows["TIME"][doses[dose]], rows["AMT"][doses[dose]]
START = {"CL": 0.0047, "V": 0.98, "low_apgar": 0.16, "cv": 0.115, "sd": np.array([0.17, 0.17])}


def model():
    typical = [numpyro.sample(n, dist.LogNormal(np.log(START[n]), 3)) for n in ("CL", "V")]
    low_apgar = numpyro.sample("low_apgar", dist.TruncatedNormal(0, 6, low=-1))
    cv = numpyro.sample("cv", dist.LogNormal(np.log(0.1), 3))
    sd = numpyro.sample("sd", dist.HalfNormal(jnp.ones(2)))
    effects = sd * numpyro.sample("u", dist.Normal(jnp.zeros((subject.max() + 1, 2))))
    clearance, volume = (jnp.array(typical) * jnp.exp(effects))[subject[levels]].T
    volume *= 1 + low_apgar * (rows["APGR"][levels] < 5)
    left = amount * jnp.exp(-(clearance / volume)[level] * elapsed)
    mean = jax.ops.segment_sum(left, level, len(levels)) / volume / rows["WGT"][levels]
    numpyro.sample("DV", dist.Normal(mean, cv * mean), obs=rows["DV"][levels])


def chain(key):
    kernel = NUTS(model, init_strategy=init_to_value(values=START | {"u": np.zeros((59, 2))}))
    mcmc = MCMC(kernel, num_warmup=500, num_samples=1000, progress_bar=False)
    mcmc.run(key)
    return {name: mcmc.get_samples()[name] for name in START}


chains, rates = jax.pmap(chain), []
for seed in range(4):
    began = time.perf_counter()
    draws = jax.device_get(chains(jax.random.split(jax.random.key(seed), 2)))
    seconds = time.perf_counter() - began
    columns = [x for each in draws.values() for x in each.reshape(2, 1000, -1).transpose(2, 0, 1)]
    rates.append(min(float(arviz.ess(x)) for x in columns) / seconds)
print(np.median(rates[1:]))
