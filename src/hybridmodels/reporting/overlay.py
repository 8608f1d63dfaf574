"""The curves of rival fits over their common data."""

from collections.abc import Mapping

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from .canvas import COLOURS, MOST_PANELS, first_of, label, legend, panels, run_title
from .fitted import FitView, abscissa, abscissa_label, measured, unit_of, varying_inputs
from .plots import curves, draw_points, rows_named

_STYLES = "-", "--", "-.", ":"
_SAMPLE = 20  # panels, of too many


def overlay(fits: Mapping[str, FitView]) -> Figure:
    """A panel for each experiment and quantity. As many fits are drawn as have a colour."""
    shown, best = dict(list(fits.items())[: len(COLOURS)]), next(iter(fits.values()))
    along = abscissa(best.problem)
    values = measured(best, along)
    layout = list(dict.fromkeys(zip(values.quantity, values.experiment)))
    layout.sort(key=lambda panel: list(best.problem.noise).index(panel[0]))
    note, entries = first_of(len(shown), len(fits), "models"), {}
    if len(layout) > MOST_PANELS:
        note = f"{_SAMPLE} of {len(layout):,} panels, evenly spaced" + (note and f". {note}")
        layout = [layout[round(i)] for i in np.linspace(0, len(layout) - 1, _SAMPLE)]
    figure, axes = panels(len(layout), note)
    scattered = len(varying_inputs(best.problem)) > 1  # then no one curve joins the predictions
    for i, (name, fit) in enumerate(shown.items()):
        own = {column: quantity for quantity, column in fit.problem.columns.measured.items()}
        quantities = [own[best.problem.columns.measured[quantity]] for quantity, _ in layout]
        rows = rows_named(measured(fit, along), "experiment", {run for _, run in layout})
        lines = curves(fit, rows, list(dict.fromkeys(quantities)), None)
        style = {"color": COLOURS[i], "ls": _STYLES[i % len(_STYLES)], "lw": 1.4}
        style |= {"ls": "", "marker": "_", "ms": 12} if scattered else {}
        for ax, quantity, (_, run) in zip(axes, quantities, layout):
            ax.plot(*lines[run, quantity][:2], zorder=2 + 1 / (i + 2), **style)
        entries[name] = Line2D([], [], **style)
    for ax, (quantity, run) in zip(axes, layout):
        own = values.where((values.quantity == quantity) & (values.experiment == run))
        draw_points(ax, own, own.time, own.observed, {run: "k"}, "v")
        ax.set_title(run_title(run) if len(best.problem.data) > 1 else "", fontsize=9)
        ax.set_xlabel(abscissa_label(best.problem))
        ax.set_ylabel(label(quantity, unit_of(best.problem, quantity)))
    legend(figure, entries)
    return figure
