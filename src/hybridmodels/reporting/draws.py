"""Plots of a posterior and of profiles."""

from collections.abc import Callable, Mapping
from contextlib import suppress

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from hybridmodels.data import DataError
from hybridmodels.inference.problem import Problem
from hybridmodels.simulation.batches import Samples
from hybridmodels.uncertainty.profiles import Profile

from .canvas import (
    COLOURS,
    GREY,
    MOST_PANELS,
    colours,
    first_of,
    label,
    legend,
    logarithmic,
    panels,
    plain,
    run_title,
    spans_decades,
)
from .fitted import abscissa, abscissa_label, dense_samples, places, unit_of

_MOST_TRACES, _MOST_PAIRS = 10, 6
_CURVE_POINTS = 100


def _draws_to_show(
    named: Mapping[str, np.ndarray], most: int
) -> tuple[list[tuple[str, np.ndarray]], str]:
    """The first `most` constants as pairs of a label and draws; and a title if any are left out.

    Draws that span decades are replaced by their logarithms.
    """
    found = [
        (f"log10 {plain(name, 24)}", np.log10(x))
        if 0 < 100 * x.min() < x.max()
        else (plain(name, 24), x)
        for name, x in list(named.items())[:most]
    ]
    return found, first_of(most, len(named), "constants")


def trace(draws: Mapping[str, np.ndarray], divergent: np.ndarray) -> Figure:
    """For each constant, the histogram of each chain beside its course.

    All arrays are `(chains, draws)`. Divergent draws are marked with crosses.
    """
    shown, note = _draws_to_show(draws, _MOST_TRACES)
    figure, axes = panels(2 * len(shown), note, across=2)
    figure.set_size_inches(9, 0.6 + 1.7 * len(shown))
    shades, stride = colours(len(divergent)), 1 + divergent.shape[1] // 2000
    for (name, x), left, right in zip(shown, axes[::2], axes[1::2]):
        edges = np.histogram_bin_edges(x, 30)
        for chain, colour in zip(x, shades):
            left.stairs(np.histogram(chain, edges, density=True)[0], edges, color=colour)
            right.plot(
                np.arange(len(chain))[::stride], chain[::stride], color=colour, lw=0.5, alpha=0.7
            )
        right.plot(np.nonzero(divergent)[1], x[divergent], "kx", ms=4)
        left.set(xlabel=name, yticks=[])
        right.set(xlabel="draw", ylabel=name)
    entries = {f"chain {i + 1}": Line2D([], [], color=c) for i, c in enumerate(shades[:8])}
    legend(figure, entries | _divergences(divergent))
    return figure


def pairs(draws: Mapping[str, np.ndarray], divergent: np.ndarray) -> Figure:
    """A corner plot: the draws of each pair of constants, and histograms on the diagonal."""
    shown, note = _draws_to_show(draws, _MOST_PAIRS)
    count, stride = len(shown), 1 + divergent.size // 3000
    figure, axes = panels(count**2, note, across=count)
    side = max(4.0, 1.9 * count)
    figure.set_size_inches(side, side)
    for place, ax in enumerate(axes):
        row, column = divmod(place, count)
        (across, x), (up, y) = shown[column], shown[row]
        if column > row:
            ax.remove()
            continue
        if column == row:
            ax.hist(x.ravel(), 30, color=COLOURS[0])
            ax.set_yticks([])
        else:
            ax.plot(
                x.ravel()[::stride], y.ravel()[::stride], ".", ms=2, alpha=0.25, color=COLOURS[0]
            )
            ax.plot(x[divergent], y[divergent], "kx", ms=4)
        ax.xaxis.set_major_locator(MaxNLocator(3))
        ax.tick_params(labelbottom=row == count - 1, labelleft=not column)
        ax.set(xlabel=across if row == count - 1 else "", ylabel=up if column == 0 < row else "")
    legend(figure, _divergences(divergent))
    return figure


def _divergences(divergent: np.ndarray) -> dict[str, Line2D]:
    return {"divergence": Line2D([], [], color="k", marker="x", ls="")} if divergent.any() else {}


def predictive(problem: Problem, simulate: Callable[[list[str], Samples], np.ndarray]) -> Figure:
    """The measurements over the quantiles of simulated ones, for each experiment and quantity.

    `simulate` gives `(draws, samples, quantities)`.
    """
    observations, data, names = problem.observations, problem.data, list(problem.noise)
    layout = np.unique(np.column_stack([observations.experiment, observations.quantity]), axis=0)
    note = first_of(MOST_PANELS, len(layout), "panels")
    figure, axes = panels(len(layout[:MOST_PANELS]), note)
    along, across = abscissa(problem), abscissa_label(problem)
    side = np.zeros(len(observations.row)) if observations.side is None else observations.side
    time, shown = places(problem, along), np.unique(layout[:MOST_PANELS, 0])
    rows = np.unique(observations.row[np.isin(observations.experiment, shown)])
    samples, drawn = Samples(data.experiment_of_rows()[rows], data.time[rows], rows), None
    if along == "t":
        with suppress(DataError):  # replicates may differ in an input, which then has no curve
            dense = dense_samples(problem, shown.tolist(), _CURVE_POINTS)
            samples, drawn = dense, simulate(names, dense)
    grid = samples.time if along == "t" else problem.columns.input(along)[rows]
    drawn = simulate(names, samples) if drawn is None else drawn
    ends = np.quantile(drawn, [0.05, 0.25, 0.5, 0.75, 0.95], axis=0)
    for ax, (experiment, q) in zip(axes, layout):
        own = np.flatnonzero(samples.experiment == experiment)
        own = own[np.argsort(grid[own], kind="stable")]
        for low, high in ((0, 4), (1, 3)):
            ax.fill_between(
                grid[own], *ends[[low, high]][:, own, q], color=COLOURS[0], alpha=0.2, lw=0
            )
        ax.plot(grid[own], ends[2, own, q], color=COLOURS[0], lw=1.2)
        own = np.flatnonzero((observations.experiment == experiment) & (observations.quantity == q))
        for marker, sign in (("ko", 0), ("kv", 1), ("k^", -1)):
            keep = own[side[own] == sign]
            ax.plot(time[keep], observations.observed[keep], marker, ms=3.5)
        ax.set_title(run_title(data.names[experiment]) if len(data) > 1 else "", fontsize=9)
        ax.set(xlabel=across, ylabel=label(names[q], unit_of(problem, names[q])))
    entries = {
        "measured": Line2D([], [], color="k", marker="o", ms=3.5, ls=""),
        "50% of simulated": Patch(color=COLOURS[0], alpha=0.36),
        "90% of simulated": Patch(color=COLOURS[0], alpha=0.2),
    }
    legend(figure, entries)
    return figure


def profiles(found: Mapping[str, Profile]) -> Figure:
    """Plot each constant's profile likelihood, with the 95% threshold and the interval's ends."""
    note = first_of(MOST_PANELS, len(found), "constants")
    figure, axes = panels(min(len(found), MOST_PANELS), note)
    for ax, (name, profile) in zip(axes, found.items()):
        values, limit = profile.values, profile.threshold
        ax.plot(values, profile.rise, ".-", color=COLOURS[0])
        ax.axhline(limit, color=GREY, ls="--", lw=1)
        ends = [end for end in profile.ci95 if end is not None]
        ax.vlines(ends, 0, limit, color=COLOURS[1], lw=1)
        if spans_decades(values):
            logarithmic(ax, "x")
        else:
            ax.xaxis.set_major_locator(MaxNLocator(5))
        ax.set_ylim(min(profile.rise.min(), 0) - 0.05 * limit, 1.7 * limit)
        ax.set(xlabel=plain(name), ylabel="2 x loss of log-likelihood")
    entries = {
        "95% threshold": Line2D([], [], color=GREY, ls="--"),
        "end of the interval": Line2D([], [], color=COLOURS[1]),
    }
    legend(figure, entries)
    return figure
