"""Learn a nucleation rate from particle counts at a few supersaturations."""

from pathlib import Path
from typing import Annotated

import jax.numpy as jnp
import numpy as np
import typer

import hybridmodels as hm

SUPERSATURATIONS = (0.3, 0.6, 0.9, 1.2, 1.5)  # S - 1
EXPONENTS = (2.0, 3.0, 4.0)
GROWTH = 0.1
TIMES = np.linspace(0, 8, 40)
NOISE = 0.01


def true_rate(super_sat):
    return 0.02 + 0.15 * super_sat**4


def make_data(supersaturations=SUPERSATURATIONS, seed=0, law=true_rate):
    """Only mu0 is measured, and at a constant supersaturation it grows in a straight line."""
    rng = np.random.default_rng(seed)
    return [
        hm.Experiment(
            TIMES,
            {"mu0": law(s) * TIMES + rng.normal(0, NOISE, len(TIMES))},
            {"super_sat": s},
            name=f"S-1={s:g}",
        )
        for s in supersaturations
    ]


def make_rate(exponents=EXPONENTS, seed=0):
    """A polynomial whose coefficients a network gives; without exponents, a plain network."""
    inner = hm.MLPPredictor(
        in_size=1, out_size=len(exponents) or 1, width_size=16, depth=2, key=seed
    )
    if exponents:
        inner = hm.NeuralNPolynomial(coeff_net=inner, exponents=exponents, in_size=1, out_size=1)
    return hm.BoundedPredictor(
        inner=inner,
        input_keys=("super_sat",),
        input_bounds=(-0.2, 2.0),
        out_scaler=hm.BoundScaler(bounds=(0.01, 2.0), warp="log"),
    )


def simulate_fn(predictors, ts, covariates, y0, solver):
    j = predictors["J"]({"super_sat": covariates["super_sat"]})  # once for the whole solve
    return solver.solve(lambda t, y, args: jnp.stack([j, GROWTH * y[0]]), ts, y0)


def make_model(rate):
    return hm.Model({"J": rate}, simulate_fn, states=("mu0", "mu1"), y0=(0.0, 0.0))


def plot(fit, supersaturations, folder):
    from matplotlib.figure import Figure

    folder.mkdir(parents=True, exist_ok=True)
    fit.plot("parity").savefig(folder / "parity.png", dpi=130)

    figure = Figure(figsize=(9, 3.4), layout="constrained")
    rate, error = figure.subplots(1, 2)
    grid = np.linspace(min(supersaturations), max(supersaturations), 121)
    learned, truth = fit.predictors["J"]({"super_sat": grid}), true_rate(grid)
    rate.plot(grid, learned, linewidth=3, color="#56B4E9", label="learned")
    rate.plot(grid, truth, "k--", linewidth=1, label="true")
    rate.plot(supersaturations, true_rate(np.array(supersaturations)), "ko", label="experiments")
    rate.set(title="Recovered nucleation rate", ylabel="J")
    rate.legend(frameon=False)
    error.axhspan(-5, 5, color="0.93")
    error.axhline(0, color="k", linestyle="--", linewidth=1)
    error.plot(grid, 100 * (learned / truth - 1), linewidth=2, color="#0072B2")
    error.set(title="Its error, between the experiments too", ylabel="%")
    for ax in (rate, error):
        ax.set_xlabel("supersaturation, S - 1")
        ax.spines[["top", "right"]].set_visible(False)
    error.margins(y=0.4)
    figure.savefig(folder / "recovered_rate.png", dpi=110)
    print(f"Wrote parity.png and recovered_rate.png to {folder}")


def numbers(text):
    try:
        return tuple(float(part) for part in text.replace(",", " ").split())
    except ValueError:
        raise typer.BadParameter(f"{text!r} is not a list of numbers such as 2,3,4") from None


def main(
    steps: Annotated[int | None, typer.Option(min=0, help="The most steps to take.")] = None,
    no_plot: Annotated[bool, typer.Option("--no-plot", help="Draw nothing.")] = False,
    seed: Annotated[int, typer.Option(min=0, help="For the noise and the weights.")] = 0,
    exponents: Annotated[str, typer.Option(help="Of the polynomial.")] = "2,3,4",
    mlp: Annotated[bool, typer.Option("--mlp", help="Use a plain network instead.")] = False,
    supersaturations: Annotated[
        str, typer.Option(help="S - 1 of each experiment.")
    ] = "0.3,0.6,0.9,1.2,1.5",
    use_optax: Annotated[bool, typer.Option("--optax", help="Train with AdamW.")] = False,
    out: Annotated[Path, typer.Option(help="For the plots.")] = Path(__file__).parent / "figures",
):
    """Learn a nucleation rate from particle counts at a few supersaturations."""
    conditions, optimizer = numbers(supersaturations), None
    if use_optax:
        import optax

        steps = 2000 if steps is None else steps
        optimizer = optax.adamw(optax.cosine_decay_schedule(1e-2, max(steps, 1), alpha=1e-3))
    model = make_model(make_rate(() if mlp else numbers(exponents), seed))
    fit = hm.fit(model, make_data(conditions, seed), steps=steps, optimizer=optimizer)

    for bucket in fit.buckets:
        print(f"Bucket: {len(bucket['experiments'])} experiments of {bucket['length']} samples")
    print(f"\n{fit}\n\n  S-1   learned J    true J    error")
    learned = np.asarray(fit.predictors["J"]({"super_sat": np.array(conditions)}))
    for s, j in zip(conditions, learned):
        print(f"{s:5.2f} {j:11.5f} {true_rate(s):9.5f} {j / true_rate(s) - 1:+8.1%}")
    if not no_plot:
        plot(fit, conditions, out)


if __name__ == "__main__":
    typer.run(main)
