"""Plots of learned rates against their inputs, with what the data say nothing about set apart."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from hybridmodels.models.rates import learned_rates
from hybridmodels.predictors import BoundedPredictor
from hybridmodels.uncertainty.extrapolation import Visited, is_extrapolated

from .canvas import (
    COLOURS,
    GREY,
    MOST_PANELS,
    band_entry,
    first_of,
    label,
    legend,
    legend_above,
    logarithmic,
    panels,
    plain,
)
from .fitted import FitView, unit_of

Bands = Callable[[str, Mapping[str, np.ndarray]], tuple[np.ndarray, np.ndarray] | None]
"""From the name of a predictor and arrays of its inputs: lower and upper (points, outputs)."""

_SLICES, _POINTS = 5, 200  # curves in a panel, and points on each
_MOST_DOTS = 20


class _Rate(NamedTuple):
    name: str
    predictor: BoundedPredictor
    visited: dict[str, np.ndarray]
    """The inputs along the fitted trajectories, as far as the model gives them by name."""

    def at(self, inputs: Mapping[str, np.ndarray]) -> np.ndarray:
        """The rate at these arrays of inputs, as `(points, outputs)`."""
        found = self.predictor(inputs)
        if isinstance(found, dict):
            return np.stack([found[key] for key in self.predictor.output_keys], axis=-1)
        return np.reshape(found, (len(found), -1))

    def span(self, key: str) -> tuple[float, float]:
        """The least and greatest value of an input along the fitted runs, or else its bounds."""
        if key in self.visited:
            return self.visited[key].min(), self.visited[key].max()
        return self.predictor.in_scaler.span(self.predictor.input_keys.index(key))

    def typical(self, key: str, count: int) -> np.ndarray:
        """Up to `count` values that stand for an input: its levels, if it has so few."""
        values = self.visited.get(key, np.linspace(*self.span(key), 101))
        if len(levels := np.unique(values)) <= count:
            return levels
        shares = np.array([0.5] if count == 1 else [0.15, 0.5, 0.85])
        by_factors = self.is_log(key) and levels[0] > 0 and key not in self.vanishing
        scaled = np.log(levels) if by_factors else levels
        wanted = scaled[0] + shares * np.ptp(scaled)
        return np.unique(levels[np.abs(scaled[:, None] - wanted).argmin(axis=0)])

    def is_log(self, key: str) -> bool:
        return self.predictor.in_scaler.warps[self.predictor.input_keys.index(key)] == "log"

    @property
    def vanishing(self) -> list[str]:
        return [self.predictor.input_keys[i] for i in self.predictor.vanishing]

    def slices(self, key: str) -> list[dict[str, float]]:
        """Values of all inputs but `key`: levels of the first, and the rest as they were there."""
        others = [name for name in self.predictor.input_keys if name != key]
        if not others:
            return [{}]
        found, levels = [], self.typical(others[0], _SLICES)
        for j, level in enumerate(levels):
            near = self
            if others[0] in self.visited:
                own = np.abs(self.visited[others[0]][:, None] - levels).argmin(axis=1) == j
                near = self._replace(visited={name: x[own] for name, x in self.visited.items()})
            found.append({others[0]: level} | {n: near.typical(n, 1)[0] for n in others[1:]})
        return found


def learned(fit: FitView, visited: Visited, bands: Bands | None = None) -> Figure:
    """Plot every learned rate: a panel for each output and input, with others at typical values."""
    found = learned_rates(fit.model.equations, fit.model.predictors)
    if not found:
        raise ValueError("The model has no learned rate: no 'learn' line or BoundedPredictor.")
    layout = []
    for name, predictor in found.items():
        keys = predictor.input_keys
        rate = _Rate(name, predictor, {key: visited[key] for key in keys if key in visited})
        count = rate.at({key: np.full(_POINTS, rate.span(key)[0]) for key in keys}).shape[1]
        outputs = predictor.output_keys or [
            f"{name}[{i}]" if count > 1 else name for i in range(count)
        ]
        layout += [(rate, i, output, key) for i, output in enumerate(outputs) for key in keys]
    note = first_of(MOST_PANELS, len(layout), "panels")
    figure, axes = panels(len(layout[:MOST_PANELS]), note)
    for ax, (rate, i, output, key) in zip(axes, layout):
        _draw(ax, rate, i, key, bands)
        ax.set(xlabel=label(key, unit_of(fit.problem, key)), ylabel=plain(output))
    entries = {
        "within the data": Line2D([], [], color=GREY),
        "extrapolated": Line2D([], [], color=GREY, ls=":"),
    }
    legend(figure, (entries if visited else {}) | band_entry(axes))
    return figure


def _grid(rate: _Rate, key: str) -> tuple[np.ndarray, bool]:
    """The values of the input `key` at which to draw a rate, and whether they are log-spaced.

    They cover the visited range and a margin, which does not cross zero.
    """
    low, high = rate.span(key)
    margin = 0.15 if key in rate.visited else 0.0
    if rate.is_log(key) and 0 < 10 * low < high:
        low = max(low, rate.predictor.in_scaler.span(rate.predictor.input_keys.index(key))[0] / 10)
        factor = (high / low) ** margin
        return np.geomspace(low / factor, high * factor, _POINTS), True
    margin *= high - low or abs(high) or 1.0
    least = min(low, 0.0) if low > -1e-6 * abs(high) else -np.inf
    return np.linspace(max(low - margin, least), high + margin, _POINTS), False


def _draw(ax: Axes, rate: _Rate, output: int, key: str, bands: Bands | None) -> None:
    """One output against the input `key`, with a curve for each level of the next input."""
    grid, log = _grid(rate, key)
    lines, heights, top = {}, [], -np.inf
    for fixed, colour in zip(rate.slices(key), COLOURS):
        inputs = {key: grid} | {name: np.full(_POINTS, value) for name, value in fixed.items()}
        curve = rate.at(inputs)[:, output]
        (line,) = ax.plot(grid, curve, color=colour, ls=":" if key in rate.visited else "-", lw=1.2)
        within = np.ones(_POINTS, bool)
        if key in rate.visited:
            within = ~is_extrapolated(rate.visited, inputs)
            (line,) = ax.plot(grid, np.where(within, curve, np.nan), color=colour, lw=2)
            spots = np.unique(rate.visited[key])
            if len(spots) <= _MOST_DOTS:
                spots = spots[~is_extrapolated(rate.visited, {key: spots, **fixed})]
                ax.plot(spots, np.interp(spots, grid, curve), "o", color=colour, ms=4)
        band = bands(rate.name, inputs) if bands else None
        if band:
            limits = band[0][:, output], band[1][:, output]
            ax.fill_between(grid, *limits, color=colour, alpha=0.18, lw=0)
            top = np.fmax.reduce(limits[1][within], initial=top)
        if fixed:
            lines[plain(", ".join(f"{n} = {x:.3g}" for n, x in fixed.items()), 40)] = line
        heights.append(curve[within] if within.any() else curve)
    if key not in rate.visited:
        ax.set_title("the range of the data is unknown", fontsize=9)
    if log:
        logarithmic(ax, "x")
    _scale_heights(ax, np.concatenate(heights), top)
    if lines:
        legend_above(ax, lines)


def _scale_heights(ax: Axes, curves: np.ndarray, top_of_band: float) -> None:
    """A log scale where the curves span decades, or where a wide band would flatten them."""
    least, most = curves.min(), curves.max()
    if least > 0 and (most > 100 * least or top_of_band > 10 * most):
        ax.set_yscale("log")
        bottom, top = ax.get_ylim()
        ax.set_ylim(max(bottom, least / 1e3), min(top, most * 1e3))
        logarithmic(ax, "y")
    elif most > least:  # a band may grow without limit beyond the data
        bottom, top = ax.get_ylim()
        room = max(most - least, abs(most) / 2, top_of_band - most)
        ax.set_ylim(max(bottom, least - room), min(top, most + room))
