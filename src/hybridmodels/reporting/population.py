"""Plots of a fit with random effects: single runs, effects by covariate, and a predictive check."""

from collections.abc import Mapping
from contextlib import suppress

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from hybridmodels.data import DataError
from hybridmodels.data.labels import is_run_name, read_labels
from hybridmodels.inference.point import solved
from hybridmodels.inference.problem import Problem
from hybridmodels.models.effects import without_effects
from hybridmodels.uncertainty.new_data import with_new_effects

from .canvas import (
    COLOURS,
    GREY,
    MOST_PANELS,
    first_of,
    label,
    legend,
    logarithmic,
    panels,
    plain,
    run_title,
    spans_decades,
)
from .fitted import FitView, abscissa, abscissa_label, measured, places, unit_of
from .plots import Names, curves, draw_points, rows_named, select

_MOST_RUNS, _MOST_COVARIATES, _MOST_LABELS = 16, 6, 12
_STUDIES, _SIMULATED = 200, 200_000  # in a predictive check, and the most values in all
_IN_A_BIN, _MOST_BINS = 12, 12
_PERCENTILES = 10, 50, 90


def individuals(fit: FitView, experiments: Names = None, quantities: Names = None) -> Figure:
    """A panel for each run and quantity, with the run's own curve and the typical one."""
    values, names, note = select(fit, experiments, quantities)
    runs = list(dict.fromkeys(values.experiment.tolist()))
    most = max((MOST_PANELS if experiments else _MOST_RUNS) // len(names), 1)
    if len(runs) > most:
        note = f"{most} of {len(runs):,} experiments"
        runs = [runs[i] for i in np.linspace(0, len(runs) - 1, most).round().astype(int)]
        values = rows_named(values, "experiment", runs)
    own = curves(fit, values, names, None)
    typical = _typical(fit)
    usual = curves(
        typical,
        rows_named(measured(typical, abscissa(fit.problem)), "experiment", runs),
        names,
        None,
    )
    layout = [(run, name) for name in names for run in runs if (run, name) in own]
    figure, axes = panels(len(layout), note)
    for ax, (run, name) in zip(axes, layout):
        ax.plot(*usual[run, name], "--", color=GREY, lw=1.2)
        ax.plot(*own[run, name], color=COLOURS[0], lw=1.4)
        rows = values.where((values.experiment == run) & (values.quantity == name))
        draw_points(ax, rows, rows.time, rows.observed, {}, "v")
        ax.set_title(run_title(run), fontsize=9)
        ax.set(xlabel=abscissa_label(fit.problem), ylabel=label(name, unit_of(fit.problem, name)))
    lines = Line2D([], [], color=COLOURS[0]), Line2D([], [], color=GREY, ls="--")
    legend(figure, dict(zip(("this run", "a typical run"), lines)))
    return figure


def _typical(fit: FitView) -> FitView:
    """The same, with every effect at 0."""
    population, held_out = fit.problem.population, fit.held_out and _typical(fit.held_out)
    assert population is not None
    x = population.with_effects(fit.point.x, 0 * population.effects(fit.point.x))
    point = solved(fit.problem.with_effects_held(x).evaluate(x))
    return fit._replace(point=point, model=without_effects(fit.model), held_out=held_out)


def effects(fit: FitView) -> Figure:
    """Each random effect against each column that has one value in a run, or else by run."""
    problem, population = fit.problem, fit.problem.population
    assert population is not None
    found, layout = _covariates(problem), []
    for term, fitted in zip(population.terms, population.fitted(fit.point.x)):
        first = np.unique(term.group, return_index=True)[1]
        own = {
            name: x[first]
            for name, x in found.items()
            if name != term.effect.per and (x == x[first][term.group]).all()
        }
        own = dict(list(own.items())[:_MOST_COVARIATES]) or {term.effect.per: np.array(term.labels)}
        layout += [(term.name, np.array(fitted.values), *item) for item in own.items()]
    across = len(layout) // len(population.terms)
    figure, axes = panels(
        len(layout[:MOST_PANELS]),
        first_of(MOST_PANELS, len(layout), "plots"),
        across if across > 1 else None,
    )
    for ax, (name, values, covariate, x) in zip(axes, layout):
        _draw_effects(ax, x, values)
        ax.set(
            xlabel=label(covariate, unit_of(problem, covariate)), ylabel=f"effect on {plain(name)}"
        )
    return figure


def _covariates(problem: Problem) -> Mapping[str, np.ndarray]:
    """The columns that differ between experiments and not within: numbers, or a few labels."""
    data, found = problem.data, {}
    for name in dict.fromkeys([*data.columns, *data.labels]):
        with suppress(DataError):
            labels = read_labels(data, name)
            count = len(set(labels))
            if (
                name in problem.columns.measured.values()
                or count == 1
                or (is_run_name(name) and count == len(data))
            ):
                continue
            if name not in data.labels:
                found[name] = np.array(labels, float)
            elif count <= _MOST_LABELS:
                found[name] = np.array(labels)
    return found


def _draw_effects(ax: Axes, x: np.ndarray, values: np.ndarray) -> None:
    """With a straight line through numbers, or the mean under each label."""
    ax.axhline(0, color=GREY, lw=1, zorder=0)
    if x.dtype.kind == "f":
        ends = np.array([x.min(), x.max()])
        ax.plot(ends, np.polynomial.Polynomial.fit(x, values, 1)(ends), color=COLOURS[1], lw=1.2)
    else:
        labels = list(dict.fromkeys(x.tolist()))
        x = np.array(list(map({name: i for i, name in enumerate(labels)}.get, x)))
        if len(labels) <= _MOST_LABELS:
            ax.set_xticks(
                range(len(labels)),
                [plain(name, 12) for name in labels],
                rotation=45 * (len(labels) > 5),
            )
        ax.set_xlim(-0.5, len(labels) - 0.5)
        if len(labels) < len(x):
            ax.plot(np.bincount(x, values) / np.bincount(x), "_", color=COLOURS[1], ms=24, mew=1.5)
    ax.plot(x, values, "o", color=COLOURS[0], ms=4 if len(x) < 300 else 2, alpha=0.8)


def predictive_check(fit: FitView, seed: int = 0) -> Figure:
    """Percentiles of the data over time, against those of studies simulated from the fit.

    Runs differ in doses and conditions, so each value is scaled to the median typical prediction of
    its bin (the prediction correction of Bergstrand and others, 2011).
    """
    problem, point, rng = fit.problem, fit.point, np.random.default_rng(seed)
    observations, population = problem.observations, problem.population
    assert population is not None
    root, studies = population.root(point.x), []
    for _ in range(min(_STUDIES, max(_SIMULATED // len(point.mean), 40))):
        new = solved(with_new_effects(problem, point, root, rng))
        studies.append(observations.draw(new.mean, new.sigma, rng))
    values = np.array([observations.observed, *studies])
    for q in range(len(problem.noise)):  # what lies beyond a limit counts as that limit, in both
        own = observations.quantity == q
        values[:, own] = np.clip(values[:, own], *observations.limits(q))
    typical, time = _typical(fit).point.mean, places(problem, abscissa(problem))
    names = list(problem.noise)[:MOST_PANELS]
    figure, axes = panels(len(names), "Visual predictive check, prediction-corrected")
    for q, (ax, name) in enumerate(zip(axes, names)):
        own = observations.quantity == q
        is_limit = np.isin(values[0, own], observations.limits(q))
        _draw_check(ax, time[own], values[:, own], typical[own], is_limit)
        ax.set(xlabel=abscissa_label(problem), ylabel=label(name, unit_of(problem, name)))
    entries = {
        "data: median": Line2D([], [], color="black"),
        "data: 10% and 90%": Line2D([], [], color="black", ls="--"),
        "95% of simulated medians": Patch(color=COLOURS[1], alpha=0.25, lw=0),
        "and of their 10% and 90%": Patch(color=COLOURS[0], alpha=0.25, lw=0),
    }
    if observations.censored is not None:
        entries["only a limit"] = Line2D([], [], color=GREY, marker="x", ms=4, ls="")
    legend(figure, entries)
    return figure


def _draw_check(
    ax: Axes, time: np.ndarray, values: np.ndarray, typical: np.ndarray, is_limit: np.ndarray
) -> None:
    """`values` has the data in its first row, and a simulated study in each other."""
    count = np.clip(len(time) // _IN_A_BIN, 1, _MOST_BINS)
    edges = np.unique(time)
    if len(edges) > _MOST_BINS:
        edges = np.unique(np.quantile(time, np.arange(count) / count, method="lower"))
    bins, middles, found = np.searchsorted(edges, time, "right") - 1, [], []
    for own in (bins == i for i in range(len(edges))):
        middle = np.median(typical[own])
        # A ratio to a prediction near 0 would blow up its noise, so those are shifted instead.
        if (typical[own] > middle / 10).all() and middle > 0:
            values[:, own] *= middle / typical[own]
        else:
            values[:, own] += middle - typical[own]
        middles.append(np.median(time[own]))
        found.append(np.percentile(values[:, own], _PERCENTILES, axis=1))
    size = 3 if len(time) < 1000 else 1
    for own, marker in ((~is_limit, "o"), (is_limit, "x")):
        ax.plot(time[own], values[0, own], marker, color=GREY, ms=size, alpha=0.5)
    for percentile, each in zip(_PERCENTILES, np.swapaxes(found, 0, 1)):
        # By this method the band holds 95% of new studies, however few were simulated.
        lower, upper = np.percentile(each[:, 1:], [2.5, 97.5], axis=1, method="weibull")
        ax.fill_between(middles, lower, upper, color=COLOURS[percentile == 50], alpha=0.25, lw=0)
        ax.plot(middles, each[:, 0], "-" if percentile == 50 else "--", color="black", lw=1.2)
    if spans_decades(values[0]):
        logarithmic(ax, "y")
