"""The posterior of a decay constant, with NUTS over a closed form."""

import argparse
from pathlib import Path

import jax.numpy as jnp
import numpy as np

import hybridmodels as hm

K, SD = 0.5, 0.05


def simulate_fn(predictors, ts, covariates, y0, solver):
    return jnp.exp(-predictors["k"]() * ts)


MODEL = hm.Model(
    {"k": hm.Parameter(1.0, bounds=(0, None))},
    simulate_fn,
    states=("u",),
    noise=SD,
    priors={"k": "lognormal(0, 1)"},
)


def measurements():
    time = np.linspace(0, 4, 41)
    return {"time": time, "u": np.random.default_rng(0).normal(np.exp(-K * time), SD)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=600, help="draws to keep from each chain")
    parser.add_argument("--no-plot", action="store_true")
    parser.add_argument("--out", type=Path, default=Path(__file__).parent / "figures")
    options = parser.parse_args()

    posterior = hm.sample(MODEL, measurements(), warmup=400, draws=options.steps)
    k = posterior.summary["k"]
    print(posterior, end="\n\n")
    print(f"posterior mean: {k.mean:.4f}")
    print(f"posterior sd: {k.sd:.4f}")
    print(f"90% interval: {k.q05:.4f} to {k.q95:.4f}")
    print(f"relative error: {abs(k.mean / K - 1):.2%} from k = {K}")
    if not options.no_plot:
        posterior.write(options.out)
        print(f"Wrote {options.out}")


if __name__ == "__main__":
    main()
