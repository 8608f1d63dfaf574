"""The plot of a recipe."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from .canvas import COLOURS, MOST_PANELS, band_entry, first_of, label, legend, panels


def recipe(
    result: Mapping[str, Any],
    predicted: Mapping[str, np.ndarray],
    units: Mapping[str, str],
    limits: Sequence[tuple[str, float | None, float]],
) -> Figure:
    """A panel for each stepwise input, and for each quantity that changes, with its band.

    Each of the `limits` has a name, the time at which it holds or None for all, and a level.
    """
    profiles = {name: x for name, x in result["inputs"].items() if isinstance(x, list)}
    bands = {f"{name}_{side}" for name in predicted for side in ("lower", "upper")}
    names = [n for n in predicted if n not in {*bands, "time", "extrapolated", *profiles}]
    names = [n for n in names if len(np.unique(predicted[n])) > 1] or names
    shown, time = [*profiles, *names], predicted["time"]
    figure, axes = panels(min(len(shown), MOST_PANELS), first_of(MOST_PANELS, len(shown), "panels"))
    entries = {}
    for ax, name in zip(axes, shown):
        if name in profiles:
            edges = np.linspace(0, result["until"], len(profiles[name]) + 1)
            ax.stairs(profiles[name], edges, baseline=None, color=COLOURS[1], lw=1.6)
        else:
            ax.plot(time, predicted[name], "-" if len(time) > 1 else "o", color=COLOURS[0], lw=1.4)
        if f"{name}_lower" in predicted:
            ends = (predicted[f"{name}_{side}"] for side in ("lower", "upper"))
            ends = (np.where(np.isfinite(x), x, np.nan) for x in ends)
            ax.fill_between(time, *ends, color=COLOURS[0], alpha=0.18, lw=0)
        for when, level in (limit[1:] for limit in limits if limit[0] == name):
            along, style = (time[[0, -1]], "--") if when is None else ([when], "_")
            [line] = ax.plot(along, [level] * len(along), style, color="0.2", ms=14, mew=2, lw=1)
            entries["limit"] = line
        ax.set(xlabel=label("time", units.get("time")), ylabel=label(name, units.get(name)))
    legend(figure, band_entry(axes) | entries)
    return figure
