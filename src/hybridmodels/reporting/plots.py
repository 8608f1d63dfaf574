"""Plots of a fit against its data, and of the way there."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import product

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from hybridmodels.data import DataError
from hybridmodels.data.dataset import listing
from hybridmodels.inference.likelihood import FAMILIES, Family
from hybridmodels.simulation.batches import Samples
from hybridmodels.uncertainty.bands import Band

from .canvas import (
    COLOURS,
    GREY,
    MOST_PANELS,
    band_entry,
    first_of,
    in_plain_numbers,
    label,
    legend,
    logarithmic,
    panels,
    plain,
    run_title,
    spans_decades,
)
from .fitted import (
    FitView,
    ObservationTable,
    abscissa,
    abscissa_label,
    dense_samples,
    measured,
    parts,
    unit_of,
    values_at,
    varying_inputs,
)

_MOST_MARKERS, _CELLS = 20_000, 200  # of one kind in a panel; and cells along each of its axes
# A band takes the derivative of every state by every unknown, at every point of every curve.
_BAND_NUMBERS, _MOST_BAND_NUMBERS = 10_000_000, 100_000_000
_POINTS, _FEWEST_POINTS = 240, 60  # in each of the grids that `dense_samples` joins
_ALIKE = 5  # quantities share an axis if it is at most so many times as long as each needs
_OPPOSITE = {"v": "^", "<": ">"}

Names = str | Iterable[str] | None
Bands = Callable[[FitView, Sequence[str], Samples], Band | None]
"""From a fit or its held-out part, quantities and samples: arrays (samples, quantities)."""


def parity(fit: FitView, experiments: Names = None, quantities: Names = None) -> Figure:
    """Plot predicted against measured values, with a panel for each quantity."""
    values, names, note = select(fit, experiments, quantities)
    figure, axes = panels(len(names), note)
    shades = _colours_by_experiment(values)
    for ax, name in zip(axes, names):
        own, unit = values.where(values.quantity == name), unit_of(fit.problem, name)
        draw_points(ax, own, own.observed, own.predicted, shades, "<")
        both = np.concatenate([own.observed, own.predicted])
        ax.plot(*[[both.min(), both.max()]] * 2, color=GREY, lw=1, zorder=0)
        if _is_logarithmic(fit, name) and spans_decades(both):
            logarithmic(ax, "xy")
        r2 = fit.metrics.get(name, {}).get("r2")
        ax.set_title(plain(name) + ("" if r2 is None else f"   R² = {r2:.4f}"), fontsize=10)
        ax.set(xlabel=label("measured", unit), ylabel=label("predicted", unit))
    _legend(figure, values, shades, "<")
    return figure


def residuals(fit: FitView, experiments: Names = None, quantities: Names = None) -> Figure:
    """Plot the residuals against time, with a panel for each quantity."""
    values, names, note = select(fit, experiments, quantities)
    figure, axes = panels(len(names), note)
    shades, more = _colours_by_experiment(values), {}
    # A value below a limit is missed only where the model lies above that limit.
    values = values.where(~values.below_limit | (values.residual < 0))
    values = values.where(~values.above_limit | (values.residual > 0))
    for ax, name in zip(axes, names):
        own = values.where(values.quantity == name)
        draw_points(ax, own, own.time, own.residual, shades, "v")
        ax.axhline(0, color=GREY, lw=1, zorder=0)
        if _family(fit, name).root_mean_square and len(np.unique(own.sigma)) == 1:
            more["two noise deviations"] = ax.axhspan(
                -2 * own.sigma[0], 2 * own.sigma[0], color=GREY, alpha=0.12, lw=0, zorder=0
            )
        ax.set_title(plain(name), fontsize=10)
        ax.set_ylabel(
            "log(measured / predicted)"
            if _is_logarithmic(fit, name)
            else label("measured - predicted", unit_of(fit.problem, name))
        )
        _time_axis(ax, fit, own.time)
    _legend(figure, values, shades, "v", more)
    return figure


def trajectories(
    fit: FitView, experiments: Names = None, quantities: Names = None, bands: Bands | None = None
) -> Figure:
    """Plot the fitted curves through the measurements, with `bands` around them if given.

    A few experiments share a panel, more get one each, and of very many a sample is shown. In a
    panel of one experiment, quantities that are alike are drawn together.
    """
    values, names, note = select(fit, experiments, quantities)
    runs = _distinct(values.experiment)
    is_shared = len(runs) <= MOST_PANELS and _are_alike(fit, values, names)
    groups = [names] if is_shared else [[name] for name in names]
    panel_per_run = len(runs) * len(groups) <= MOST_PANELS and _crowded(values, runs)
    if len(runs) > len(COLOURS) and not panel_per_run:
        values = rows_named(values, "experiment", _best_to_worst(values))
        shown = f"{len(COLOURS)} of {len(runs):,} experiments, from the best to the worst fitted"
        note = f"{note}; {shown}" if note else shown
    shades, lines = _colours_by_experiment(values), curves(fit, values, names, bands)
    layout, tints = [([name], runs) for name in names], {}
    if panel_per_run:
        layout = [(group, [run]) for group in groups for run in runs]
        if len(groups) < len(names):
            shades, tints = {}, dict(zip(names, COLOURS))
    figure, axes = panels(len(layout), note)
    scattered = len(varying_inputs(fit.problem)) > 1  # then no one curve joins the predictions
    for ax, (group, together) in zip(axes, layout):
        own = rows_named(rows_named(values, "quantity", group), "experiment", together)
        series = zip(own.experiment, own.quantity, own.held_out.tolist())
        for run, name, held_out in dict.fromkeys(series):
            time, mean, *band = lines[run, name]
            colour = tints.get(name) or shades.get(run, COLOURS[held_out])
            style = "_" if scattered else "--" if held_out else "-"
            ax.plot(time, mean, style, color=colour, lw=1.4, ms=12)
            if band:
                ax.fill_between(time, band[0], band[1], color=colour, alpha=0.18, lw=0)
        draw_points(ax, own, own.time, own.observed, tints or shades, "v", bool(tints))
        if _is_logarithmic(fit, group[0]) and len(own.time) and spans_decades(own.observed):
            ax.set_yscale("log")
            lowest = min(own.observed.min(), own.predicted.min()) / 3  # a curve may start from 0
            ax.set_ylim(bottom=max(ax.get_ylim()[0], lowest))
            logarithmic(ax, "y")
        ax.set_title(run_title(together[0]) if panel_per_run else "", fontsize=9)
        ax.set_ylabel(label(", ".join(group), unit_of(fit.problem, group[0])))
        _time_axis(ax, fit, own.time)
    _legend(figure, values, tints or shades, "v", band_entry(axes), bool(tints))
    return figure


def _are_alike(fit: FitView, values: ObservationTable, names: Sequence[str]) -> bool:
    """Whether one linear axis suits these quantities: they have one unit, and about one size."""
    if len(names) > len(COLOURS) or len({unit_of(fit.problem, name) for name in names}) > 1:
        return False
    least = min(np.ptp(values.observed[values.quantity == name]) for name in names)
    is_linear = not any(_is_logarithmic(fit, name) for name in names)
    return is_linear and np.ptp(values.observed) < _ALIKE * least


def loss(fit: FitView) -> Figure:
    """Plot the loss and each constant over the steps of the best start.

    The values of a constant that is fitted per experiment share one panel.
    """
    history, declared = dict(fit.history), fit.problem.unknowns.declared
    losses, by_constant = history.pop("loss"), {}
    for key, course in history.items():
        by_constant.setdefault(declared[key], []).append(course)
    shown = [("loss", [losses]), *by_constant.items()][:MOST_PANELS]
    is_cut = len(shown) <= len(by_constant)
    note = f"{len(shown) - 1} of {len(by_constant)} constants" if is_cut else ""
    figure, axes = panels(len(shown), note)
    for i, (ax, (name, courses)) in enumerate(zip(axes, shown)):
        table = np.array(courses[:: 1 + len(courses) // 50]).T
        ax.plot(table, color=COLOURS[0 if i else 1], lw=1.2, marker="." if len(table) < 40 else "")
        if table.size and spans_decades(table):
            logarithmic(ax, "y")
        elif table.size and not i and np.ptp(table) > 100 * max(abs(table[-1, 0]), 1):
            ax.set_yscale("symlog", linthresh=max(abs(table[-1, 0]), 1))
            ax.locator_params(axis="y", numticks=6)
            in_plain_numbers(ax.yaxis)
        ax.set(xlabel="recorded step", ylabel=plain(name))
        ax.xaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))
    return figure


def _distinct(names: np.ndarray) -> list[str]:
    return list(dict.fromkeys(names.tolist()))


def rows_named(values: ObservationTable, column: str, names: Iterable[str]) -> ObservationTable:
    """The observations of some experiments, or of some quantities.

    `column` says which of the two `names` lists: it is "experiment" or "quantity".
    """
    wanted = set(names)
    return values.where(np.array([name in wanted for name in getattr(values, column)], bool))


def select(
    fit: FitView, experiments: Names, quantities: Names
) -> tuple[ObservationTable, list[str], str]:
    """The observations to show, their quantities, and a title if some had to be left out."""
    values = measured(fit, abscissa(fit.problem))
    for column, given in (("experiment", experiments), ("quantity", quantities)):
        if given is not None:
            names = [given] if isinstance(given, str) else list(map(str, given))
            known = _distinct(getattr(values, column))
            if (unknown := [name for name in names if name not in known]) or not names:
                raise ValueError(
                    f"There are no measurements for the {column} {listing(unknown or [''])}. "
                    f"Choose from {listing(known)}."
                )
            values = rows_named(values, column, names)
    present = set(values.quantity)
    names = [*dict.fromkeys(n for part in parts(fit) for n in part.problem.noise if n in present)]
    if len(names) <= MOST_PANELS:
        return values, names, ""
    note = first_of(MOST_PANELS, len(names), "quantities")
    return rows_named(values, "quantity", names[:MOST_PANELS]), names[:MOST_PANELS], note


def _crowded(values: ObservationTable, runs: Sequence[str]) -> bool:
    """Too many experiments for one panel, or some so short that they would vanish in it."""
    ends = [values.time[values.experiment == run].max() for run in runs]
    return len(runs) > len(COLOURS) or max(ends) > 8 * min(ends) > 0


def _best_to_worst(values: ObservationTable) -> list[str]:
    """Experiments to show, evenly spaced by mean squared residual; up to half are held out."""
    names, first, index = np.unique(values.experiment, return_index=True, return_inverse=True)
    scale = np.where(values.sigma > 0, values.sigma, 1.0)
    squares = np.where(values.below_limit | values.above_limit, 0.0, values.residual / scale) ** 2
    order = np.argsort(np.bincount(index, squares) / np.bincount(index))
    is_held_out = values.held_out[first][order]
    count = min(is_held_out.sum(), len(COLOURS) // 2)
    return [
        str(names[group[int(place)]])
        for group, n in ((order[is_held_out], count), (order[~is_held_out], len(COLOURS) - count))
        for place in np.linspace(len(group) - 1, 0, min(n, len(group))).round()
    ]


def curves(
    fit: FitView, values: ObservationTable, names: Sequence[str], bands: Bands | None
) -> dict[tuple[str, str], list[np.ndarray]]:
    """The fitted curves of the quantities `names`, for the experiments that occur in `values`.

    By experiment and quantity: times, values, and the two edges of a band if there is one.
    """
    found, shown = {}, set(values.experiment)
    for part in parts(fit):
        runs = part.problem.data.names
        chosen = [i for i, run in enumerate(runs) if run in shown]
        quantities = [name for name in names if name in part.problem.noise]
        if not chosen:
            continue
        unknowns, outputs = part.problem.unknowns, len(part.model.states) + len(quantities)
        size = outputs * (1 + unknowns.shared_size + len(unknowns.local_entries)) if bands else 1
        count = np.clip(_BAND_NUMBERS // (2 * size * len(chosen)), _FEWEST_POINTS, _POINTS)
        samples = dense_samples(part.problem, chosen, int(count))
        is_feasible = size * len(samples.time) <= _MOST_BAND_NUMBERS
        tables = None
        if not varying_inputs(fit.problem):
            with suppress(DataError):  # an input that differs between replicates has no course
                band = bands(part, quantities, samples) if bands and is_feasible else None
                tables = band or [values_at(part, quantities, samples)]
        if tables is None:  # join the predictions themselves
            for run, name in ((runs[i], name) for i in chosen for name in quantities):
                own = values.where((values.experiment == run) & (values.quantity == name))
                own = own.where(np.argsort(own.time, kind="stable"))
                found[run, name] = [own.time, own.predicted]
            continue
        for i in chosen:
            rows = samples.experiment == i
            for q, name in enumerate(quantities):
                found[runs[i], name] = [samples.time[rows], *(table[rows, q] for table in tables)]
    return found


def _family(fit: FitView, name: str) -> Family:
    """The noise model of a quantity, which may be measured only in the held-out part."""
    noise = next(part.problem.noise[name] for part in parts(fit) if name in part.problem.noise)
    return FAMILIES[noise.family]


def _is_logarithmic(fit: FitView, name: str) -> bool:
    return _family(fit, name).log_scale


def _colours_by_experiment(values: ObservationTable) -> dict[str, str]:
    """A colour for each experiment, if there are few enough to tell apart."""
    runs = _distinct(values.experiment)
    return dict(zip(runs, COLOURS)) if 1 < len(runs) <= len(COLOURS) else {}


def draw_points(
    ax: Axes,
    values: ObservationTable,
    x: np.ndarray,
    y: np.ndarray,
    shades: Mapping[str, str],
    arrow: str,
    by_quantity: bool = False,
) -> None:
    """Draw a marker at `x`, `y` for each observation, in the colour of its experiment in `shades`.

    With `by_quantity`, the `shades` are those of quantities.
    Held-out values are hollow, and those below a detection limit get the marker `arrow`.
    """
    size, alpha = (4.5, 0.9) if len(x) < 300 else (3, 0.6) if len(x) < 3000 else (1.5, 0.35)
    sides = 1 * values.below_limit - 1 * values.above_limit
    names = values.quantity if by_quantity else values.experiment
    for name, colour in shades.items() or [(None, COLOURS[0])]:
        own = names == name if shades else True
        for held_out, side in product((False, True), (0, 1, -1)):
            keep = own & (values.held_out == held_out) & (sides == side)
            edge = COLOURS[1] if held_out and not shades else colour
            if keep.any():
                ax.plot(
                    *_thinned(x[keep], y[keep]),
                    ("o", arrow, _OPPOSITE[arrow])[side],
                    ms=size + 1.5 * abs(side),
                    alpha=alpha,
                    color=edge,
                    mfc="white" if held_out else edge,
                )


def _thinned(x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Of a dense cloud: a sample, to show its density, and a point wherever there is any."""
    if len(x) <= _MOST_MARKERS:
        return x, y

    def cells(values: np.ndarray) -> np.ndarray:
        values = np.nan_to_num(values, posinf=0.0, neginf=0.0)
        return ((values - values.min()) * (_CELLS - 1) / (np.ptp(values) or 1.0)).astype(int)

    keep = np.random.default_rng(0).random(len(x)) < _MOST_MARKERS / 2 / len(x)
    with np.errstate(all="ignore"):  # either axis may become logarithmic
        for across, up in product(*([cells(own), cells(np.log(own))] for own in (x, y))):
            one_in_each = np.zeros(_CELLS**2, int)
            one_in_each[across * _CELLS + up] = np.arange(len(x))
            keep[one_in_each] = True
    return x[keep], y[keep]


def _legend(
    figure: Figure,
    values: ObservationTable,
    shades: Mapping[str, str],
    arrow: str,
    more: Mapping[str, Artist] | None = None,
    by_quantity: bool = False,
) -> None:
    """Add a legend of the experiments' colours, the special markers in use, and `more` entries.

    `arrow` is the marker of values below a detection limit.
    """

    def key(marker: str, colour: str, hollow: bool = False) -> Line2D:
        return Line2D([], [], marker=marker, ls="", color=colour, mfc="white" if hollow else colour)

    held_out_runs = set(values.experiment[values.held_out])
    hollow = () if by_quantity else held_out_runs
    entries = {
        run_title(name) if name.isdigit() else name: key("o", colour, name in hollow)
        for name, colour in shades.items()
    }
    if held_out_runs:
        entries["hollow: held out"] = key("o", GREY if shades else COLOURS[1], hollow=True)
    if values.below_limit.any():
        entries["below this limit"] = key(arrow, GREY)
    if values.above_limit.any():
        entries["above this limit"] = key(_OPPOSITE[arrow], GREY)
    legend(figure, {**entries, **(more or {})})


def _time_axis(ax: Axes, fit: FitView, times: np.ndarray) -> None:
    """Label the x axis, and make it logarithmic if most `times` would crowd at the start."""
    ax.set_xlabel(abscissa_label(fit.problem))
    later = np.unique(times[times > 0])
    if len(later) > 4 and np.median(later) < 0.02 * later[-1] and times.min() >= 0:
        first, last = np.floor(np.log10(later[[0, -1]]))
        stride = 1 + (last - first) // 6
        ax.set_xscale("symlog", linthresh=10**first, linscale=0.8 * stride)
        in_plain_numbers(ax.xaxis)
        ax.set_xticks([0, *10 ** np.arange(first, last + 1, stride)])
        ax.set_xlim(-0.2 * 10**first, 1.5 * later[-1])
