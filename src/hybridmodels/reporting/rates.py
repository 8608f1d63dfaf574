"""Plots of learned rates against their inputs, with what the data say nothing about set apart."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from hybridmodels.predictors import BoundedPredictor, learned_predictors

from .canvas import COLOURS, GREY, MOST_PANELS, band_entry, first_of, label, legend, panels, plain
from .fitted import FitView, dense_samples, unit_of, values_at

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
        shares = [0.5] if count == 1 else [0.1, 0.5, 0.9]
        return np.unique(np.quantile(values, shares, method="nearest"))


def learned(fit: FitView, bands: Bands | None = None) -> Figure:
    """Plot every learned rate: a panel for each output and input, with others at typical values."""
    found = dict(learned_predictors(fit.model.predictors))
    if not found:
        raise ValueError("The model has no learned rate: no 'learn' line or BoundedPredictor.")
    visited = _visited(fit, [key for each in found.values() for key in each.input_keys])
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
        "range of the data": Patch(color=GREY, alpha=0.12, lw=0),
        "within the data": Line2D([], [], color=GREY),
        "extrapolated": Line2D([], [], color=GREY, ls=":"),
    }
    legend(figure, (entries if visited else {}) | band_entry(axes))
    return figure


def _visited(fit: FitView, keys: list[str]) -> dict[str, np.ndarray]:
    """Where these inputs go between time 0 and the last measurement of each fitted experiment."""
    columns = fit.problem.columns
    known = {*columns.names, *columns.dependencies.offered, *fit.model.constant_names, "t"}
    keys = [key for key in dict.fromkeys(keys) if key in known]
    if not keys:
        return {}
    experiments = np.unique(fit.problem.observations.experiment).tolist()
    samples = dense_samples(fit, experiments, max(4, min(100, 20_000 // len(experiments))))
    table = values_at(fit, keys, samples)
    table = table[np.isfinite(table).all(axis=1)]
    return dict(zip(keys, table.T)) if len(table) else {}


def _grid(rate: _Rate, key: str) -> tuple[np.ndarray, bool]:
    """The values of the input `key` at which to draw a rate, and whether they are log-spaced.

    They cover the visited range and a margin, which does not cross zero.
    """
    (low, high), predictor = rate.span(key), rate.predictor
    margin = 0.15 if key in rate.visited else 0.0
    if predictor.in_scaler.warps[predictor.input_keys.index(key)] == "log" and 0 < 10 * low < high:
        factor = (high / low) ** margin
        return np.geomspace(low / factor, high * factor, _POINTS), True
    margin *= high - low or abs(high) or 1.0
    least = min(low, 0.0) if low > -1e-6 * abs(high) else -np.inf
    return np.linspace(max(low - margin, least), high + margin, _POINTS), False


def _draw(ax: Axes, rate: _Rate, output: int, key: str, bands: Bands | None) -> None:
    """One output against the input `key`, with a curve for each level of the next input."""
    grid, log = _grid(rate, key)
    others = [name for name in rate.predictor.input_keys if name != key]
    held = {name: rate.typical(name, 1)[0] for name in others[1:]}
    levels = rate.typical(others[0], _SLICES) if others else np.zeros(1)
    lines, heights, top = {}, [], -np.inf
    for j, (level, colour) in enumerate(zip(levels, COLOURS)):
        fixed = held | dict.fromkeys(others[:1], level)
        inputs = {key: grid} | {name: np.full(_POINTS, value) for name, value in fixed.items()}
        curve = rate.at(inputs)[:, output]
        (line,) = ax.plot(grid, curve, color=colour, ls=":" if key in rate.visited else "-", lw=1.2)
        if key in rate.visited:
            # Each slice is solid where the data passed closer to it than to any other.
            near = rate.visited[key]
            if others and others[0] in rate.visited:
                near = near[np.abs(rate.visited[others[0]][:, None] - levels).argmin(axis=1) == j]
            line = _draw_visited(ax, rate, output, key, inputs, near, log, colour)
        band = bands(rate.name, inputs) if bands else None
        if band:
            limits = band[0][:, output], band[1][:, output]
            ax.fill_between(grid, *limits, color=colour, alpha=0.18, lw=0)
            top = np.fmax.reduce(limits[1], initial=top)
        if others:
            lines[f"{plain(others[0], 20)} = {level:.4g}"] = line
        heights.append(np.asarray(line.get_ydata()))
    if key in rate.visited:
        ax.axvspan(*rate.span(key), color=GREY, alpha=0.12, lw=0, zorder=0)
    notes = [plain(", ".join(f"{name} = {value:.4g}" for name, value in held.items()), 50)]
    notes += [] if key in rate.visited else ["the range of the data is unknown"]
    ax.set_title("\n".join(notes).strip(), fontsize=9)
    if log:
        ax.set_xscale("log")
    _scale_heights(ax, np.array(heights), top)
    if lines:
        ax.legend(list(lines.values()), list(lines), fontsize=8, frameon=False)


def _draw_visited(
    ax: Axes,
    rate: _Rate,
    output: int,
    key: str,
    inputs: dict[str, np.ndarray],
    visited: np.ndarray,
    log: bool,
    colour: str,
) -> Line2D:
    """A solid curve over the `visited` values of the input `key`, with dots if they are few.

    `inputs` has the values at which the rate's other inputs are held, and `output` is the index of
    the output to draw. `log` spaces the points by factors.
    """
    x = (np.geomspace if log else np.linspace)(visited.min(), visited.max(), _POINTS)
    y = rate.at(inputs | {key: x})[:, output]
    (line,) = ax.plot(x, y, color=colour, lw=2)
    spots = np.unique(visited)
    if len(spots) <= _MOST_DOTS:
        ax.plot(spots, np.interp(spots, x, y), "o", color=colour, ms=4)
    return line


def _scale_heights(ax: Axes, curves: np.ndarray, top_of_band: float) -> None:
    """A log scale where the curves span decades, or where a wide band would flatten them."""
    least, most = curves.min(), curves.max()
    if least > 0 and (most > 100 * least or top_of_band > 10 * most):
        ax.set_yscale("log")
        bottom, top = ax.get_ylim()
        ax.set_ylim(max(bottom, least / 1e3), min(top, most * 1e3))
