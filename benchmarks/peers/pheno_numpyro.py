"""`pheno` in NumPyro, non-centred: python pheno_numpyro.py DATA.csv closed|ode

Prints the smallest bulk ESS a second of two chains, once compiled.
"""

import os
import sys
import time

os.environ["XLA_FLAGS"] = "--xla_force_host_platform_device_count=2"

import arviz
import diffrax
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


# For the ODE, the rows of each subject side by side: the time since the last, and the dose.
place = np.arange(len(rows)) - np.searchsorted(subject, subject)
gaps, given = np.zeros((2, place.max() + 1, subject.max() + 1))
gaps[place, subject] = np.diff(rows["TIME"], prepend=0) * (place > 0)
given[place, subject] = np.nan_to_num(rows["AMT"])


def closed(rate):
    left = amount * jnp.exp(-rate[subject[levels]][level] * elapsed)
    return jax.ops.segment_sum(left, level, len(levels))


def ode(rate):
    """All subjects as one system, from row to row, at our tolerance."""

    def advance(y, row):
        solution = diffrax.diffeqsolve(
            diffrax.ODETerm(lambda t, y, k: -k * y),
            diffrax.Tsit5(),
            *(0.0, 1.0, 1.0, y, rate * row[0]),
            stepsize_controller=diffrax.PIDController(rtol=1e-3, atol=1e-6),
            max_steps=16,
            throw=False,
        )
        y = solution.ys[0]
        return y + row[1], y

    return jax.lax.scan(advance, 0 * rate, (gaps, given))[1][place[levels], subject[levels]]


amounts = {"closed": closed, "ode": ode}[sys.argv[2]]
APGAR = rows["APGR"][place == 0]


def model():
    typical = [numpyro.sample(n, dist.LogNormal(np.log(START[n]), 3)) for n in ("CL", "V")]
    low_apgar = numpyro.sample("low_apgar", dist.TruncatedNormal(0, 6, low=-1))
    cv = numpyro.sample("cv", dist.LogNormal(np.log(0.1), 3))
    sd = numpyro.sample("sd", dist.HalfNormal(jnp.ones(2)))
    effects = sd * numpyro.sample("u", dist.Normal(jnp.zeros((subject.max() + 1, 2))))
    clearance, volume = (jnp.array(typical) * jnp.exp(effects)).T
    volume *= 1 + low_apgar * (APGAR < 5)
    mean = amounts(clearance / volume) / volume[subject[levels]] / rows["WGT"][levels]
    numpyro.sample("DV", dist.Normal(mean, cv * mean), obs=rows["DV"][levels])


def chain(key):
    kernel = NUTS(model, init_strategy=init_to_value(values=START | {"u": np.zeros((59, 2))}))
    mcmc = MCMC(kernel, num_warmup=500, num_samples=1000, progress_bar=False)
    mcmc.run(key)
    return {name: mcmc.get_samples()[name] for name in START}


chains, rates = jax.pmap(chain), []
for seed in range(4 if amounts is closed else 2):
    began = time.perf_counter()
    draws = jax.device_get(chains(jax.random.split(jax.random.key(seed), 2)))
    seconds = time.perf_counter() - began
    columns = [x for each in draws.values() for x in each.reshape(2, 1000, -1).transpose(2, 0, 1)]
    rates.append(min(float(arviz.ess(x)) for x in columns) / seconds)
print(np.median(rates[1:]))
