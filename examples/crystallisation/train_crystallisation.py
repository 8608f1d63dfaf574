"""Batch crystallisation by moments: classical rate laws against learned ones.

Nucleation and growth depend on the supersaturation, which falls as the crystals grow, and on the
temperature. Time is in minutes, concentrations in kg/m^3 and the mean size d43 in micrometres.
"""

from pathlib import Path
from typing import Annotated

import jax.numpy as jnp
import numpy as np
import typer

import hybridmodels as hm

STATES = ("mu0", "mu1", "mu2", "mu3", "mu4", "conc")
MASS = 0.81 * 1370  # shape factor times density: from the third moment to kg/m^3
VOLUME, BOLTZMANN = 2.97e-26, 1.38064852e-23  # of a molecule, in m^3; J/K


def supersaturation(conc, celsius):
    return conc / (0.3705 + 7.171e-2 * celsius - 1.924e-3 * celsius**2 + 17.97e-5 * celsius**3)


def classical_rates(p, s, celsius):
    thermal = BOLTZMANN * (celsius + 273.15)
    barrier = 16 * np.pi / 3 * (1e-3 * p["gamma"]() / thermal) ** 3 * VOLUME**2
    nucleation = 60 * s * jnp.exp(p["logA"]() - barrier / jnp.log(s) ** 2)
    return nucleation, 10 ** p["Ag"]() * (s - 1) ** p["g"]()


def learned_rates(p, s, celsius):
    inputs = {"S": s, "temperature_C": celsius}
    return p["nucleation"](inputs), p["growth"](inputs)


def moments_model(predictors, rates):
    def simulate_fn(p, ts, covariates, y0, solver):
        def field(t, y, args):
            s = supersaturation(y[5], args["temperature_C"])
            growing = s > 1.00001
            nucleation, growth = rates(p, jnp.where(growing, s, 2.0), args["temperature_C"])
            moments = growth * jnp.arange(1, 5) * y[:4]
            return growing * jnp.array([nucleation, *moments, -MASS * moments[2]])

        return solver.solve(field, ts, y0)

    return hm.Model(
        predictors,
        simulate_fn,
        STATES,
        y0=lambda p, covariates: jnp.zeros(6).at[5].set(covariates["conc_0"]),
        observe=lambda p, t, y, c: {
            "d43": 1e6 * y[4] / y[3],
            "S": supersaturation(y[5], c["temperature_C"]),
        },
        noise="shared",
    )


def mechanistic():
    """No starting values: the fit searches the ranges."""
    ranges = {"logA": (20, 65), "gamma": (0.15, 1), "Ag": (-20, -5), "g": (1, 3.5)}
    return moments_model({n: hm.Parameter(bounds=r) for n, r in ranges.items()}, classical_rates)


def hybrid():
    def rate(bounds):
        return hm.BoundedPredictor(
            inner=hm.KineticPredictor(in_size=2),
            input_keys=("S", "temperature_C"),
            input_bounds=((2.5, 7.5), (17, 21)),
            out_scaler=hm.BoundScaler(bounds, warp="log"),
        )

    rates = {"nucleation": rate((1e3, 1e16)), "growth": rate((1e-11, 1e-4))}
    return moments_model(rates, learned_rates)


def make_data(model, seed):
    """Six runs under the classical laws. The size is measured once, at the end of each."""
    rng, times, runs = np.random.default_rng(seed), np.linspace(0, 360, 13), []
    truth = {"logA": 26.0, "gamma": 0.45, "Ag": -9.0, "g": 3.0}
    for celsius, start in ((17, 11.5), (17, 14.5), (19, 13), (19, 16), (21, 14.5), (21, 17)):
        conditions = {"temperature_C": celsius, "conc_0": start}
        exact = hm.simulate(model, times=times, set=truth | conditions)
        noisy = {name: exact[name] + rng.normal(0, 0.2, len(times)) for name in ("conc", "d43")}
        noisy["d43"][:-1] = np.nan
        runs.append(hm.Experiment(times, noisy, conditions, name=f"{celsius} C, {start}"))
    return hm.read_data(runs)


def main(
    data: Annotated[
        Path | None,
        typer.Option(help="Columns: experiment, time, conc, d43, temperature_C, conc_0."),
    ] = None,
    steps: Annotated[int | None, typer.Option(min=0, help="The most steps to take.")] = None,
    no_plot: Annotated[bool, typer.Option("--no-plot", help="Draw nothing.")] = False,
    seed: Annotated[int, typer.Option(min=0)] = 0,
    leave_one_out: Annotated[
        bool, typer.Option("--leave-one-out", help="Also predict each run from the others.")
    ] = False,
    out: Annotated[Path, typer.Option(help="For the plots.")] = Path(__file__).parent / "figures",
):
    """Fit classical and learned rates of nucleation and growth to batch crystallisations."""
    models = {"mechanistic": mechanistic(), "hybrid": hybrid()}
    table = hm.read_data(data) if data else make_data(models["mechanistic"], seed)
    for name, model in models.items():
        fit = hm.fit(model, table, steps=steps, seed=seed)
        print(f"== The {name} model\n\n{fit}\n")
        if leave_one_out:
            fits = [hm.fit(model, table, steps=steps, seed=seed, holdout=n) for n in table.names]
            errors = [each.held_out.sum_of_squares for each in fits]
            each = ", ".join(f"{error:.1f}" for error in errors)
            print(f"Sum of squares with one run left out: {sum(errors):.1f} ({each})\n")
        if not no_plot:
            out.mkdir(parents=True, exist_ok=True)
            for kind in ("trajectories", "learned")[: 1 + (name == "hybrid")]:
                fit.plot(kind).savefig(out / f"{name}_{kind}.png", dpi=130)
                print(f"Wrote {out / f'{name}_{kind}.png'}")


if __name__ == "__main__":
    typer.run(main)
