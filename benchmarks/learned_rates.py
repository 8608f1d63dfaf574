"""How well the nucleation example's set-up recovers several laws, over ten seeds."""

import runpy
from pathlib import Path

import numpy as np

import hybridmodels as hm

FOLDER = Path(__file__).parents[1] / "examples" / "supersaturation_poly"
example = runpy.run_path(FOLDER / "train_supersaturation_poly.py")
LAWS = {
    "0.02 + 0.15 s^4": example["true_rate"],
    "0.02 + 0.5 s^2": lambda s: 0.02 + 0.5 * s**2,
    "0.015 + 0.4 s^3": lambda s: 0.015 + 0.4 * s**3,
    "0.4 s^1.5": lambda s: 0.4 * s**1.5,
    "0.012 exp(3 s)": lambda s: 0.012 * np.exp(3 * s),
    "1.5 s / (0.3 + s)": lambda s: 1.5 * s / (0.3 + s),
    "1.4 (1 - exp(-2 s))": lambda s: 1.4 * (1 - np.exp(-2 * s)),
    "0.02 + 1.4 s^4 / (0.3 + s^4)": lambda s: 0.02 + 1.4 * s**4 / (0.3 + s**4),
    "0.02 + 2 exp(-0.5 / log(1 + s)^2)": lambda s: 0.02 + 2 * np.exp(-0.5 / np.log1p(s) ** 2),
}
grid, model = np.linspace(0.3, 1.5, 61), example["make_model"](example["make_rate"]())

print("| Law | Median error | Worst error | Largest RMSE |\n|---|---|---|---|")
for name, law in LAWS.items():
    errors, rmse = [], []
    for seed in range(10):
        seeded = model.with_predictors({"J": example["make_rate"](seed=seed)})
        fit = hm.fit(seeded, example["make_data"](seed=seed, law=law))
        errors.append(np.abs(fit.predictors["J"]({"super_sat": grid}) / law(grid) - 1).max())
        rmse.append(fit.metrics["mu0"]["rmse"])
    print(f"| `{name}` | {np.median(errors):.1%} | {max(errors):.1%} | {max(rmse):.4f} |")
