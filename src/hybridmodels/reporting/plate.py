"""A whole plate at a glance: every well's readings and fit, in that well's place."""

import re

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from .canvas import COLOURS, GREY, MOST_PANELS, first_of, label, legend, panels
from .fitted import FitView, ObservationTable, abscissa_label, parts, unit_of
from .plots import Names, draw_points, select

_WELL = re.compile(r"([A-P])(0?[1-9]|1\d|2[0-4])")  # of up to 384
_MOST_QUANTITIES = 3
_RIM, _HEAD = 0.08, 0.14  # of a well's side: left empty all round, and at the top for a number


def is_plate(fit: FitView) -> bool:
    """Whether the experiments are named as wells, and are too many for a panel each."""
    names = [name for part in parts(fit) for name in part.problem.data.names]
    return len(names) > MOST_PANELS and all(map(_WELL.fullmatch, names))


def plate(fit: FitView, experiments: Names = None, quantities: Names = None) -> Figure:
    """Each well has its own height, as dilutions need. The line joins its predictions."""
    values, names, _ = select(fit, experiments, quantities)
    shown = names[:_MOST_QUANTITIES]
    figure, axes = panels(len(shown), first_of(len(shown), len(names), "quantities"), across=1)
    for ax, name in zip(axes, shown):
        own = values.where(values.quantity == name)
        _draw(ax, own)
        ax.set_xlabel(
            f"{label(name, unit_of(fit.problem, name))} against {abscissa_label(fit.problem)} from "
            f"{own.time.min():.3g} to {own.time.max():.3g}. Each well has its own scale, and says "
            "its highest value."
        )
    rows = sum(np.ptp(ax.get_ylim()) / np.ptp(ax.get_xlim()) for ax in axes)
    figure.set_size_inches(9.9, min(8 * rows, 7 * len(axes)) + 0.7 * len(axes))
    entries = {
        "measured": Line2D([], [], color=COLOURS[0], marker="o", ms=3, ls=""),
        "fitted": Line2D([], [], color="black", lw=0.8),
    }
    if values.held_out.any():
        entries["held out"] = Line2D([], [], color=COLOURS[1], marker="o", mfc="white", ls="")
    legend(figure, entries)
    return figure


def _draw(ax: Axes, values: ObservationTable) -> None:
    wells = {name: i for i, name in enumerate(dict.fromkeys(values.experiment.tolist()))}
    well = np.array(list(map(wells.get, values.experiment)), int)
    order = np.lexsort((values.time, well))
    values, well = values.where(order), well[order]
    row, column = np.array([(ord(name[0]), int(name[1:])) for name in wells]).T
    firsts, both = np.searchsorted(well, range(len(wells))), [values.observed, values.predicted]
    low, high = (f.reduceat(f.reduce(both), firsts) for f in (np.minimum, np.maximum))
    heights = (both - low[well]) / np.where(high > low, high - low, 1.0)[well]
    measured, fitted = row[well] + 0.5 - _RIM - heights * (1 - 2 * _RIM - _HEAD)
    times = (values.time - values.time.min()) / (np.ptp(values.time) or 1.0)
    x = column[well] + (times - 0.5) * (1 - 2 * _RIM)
    for across, down, top in zip(column - 0.5 + _RIM / 2, row - 0.5 + _RIM / 2, high):
        ax.text(
            across, down, f"{top:.3g}", size=7 if column.max() <= 12 else 5, color=GREY, va="top"
        )
    ax.plot(*np.insert([x, fitted], firsts[1:], np.nan, axis=1), color="black", lw=0.8, zorder=3)
    draw_points(ax, values, x, measured, {}, "v")
    columns, rows = (np.arange(own.min(), own.max() + 1) for own in (column, row))
    xs, ys = (np.append(own - 0.5, own[-1] + 0.5) for own in (columns, rows))
    ax.vlines(xs, ys[0], ys[-1], color="#cccccc", lw=0.6, clip_on=False)
    ax.hlines(ys, xs[0], xs[-1], color="#cccccc", lw=0.6, clip_on=False)
    ax.set_xticks(columns, list(map(str, columns)))
    ax.set_yticks(rows, list(map(chr, rows)))
    ax.set(xlim=xs[[0, -1]], ylim=ys[[-1, 0]])
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)
