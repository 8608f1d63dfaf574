"""Legends and labels stay clear of the data: in a report, and in a figure that the user saves."""

from types import SimpleNamespace

import numpy as np
import pytest

import hybridmodels as hm
from hybridmodels.reporting import candidates, draws, overlay, plots, rates, recipe_plot
from hybridmodels.reporting.canvas import as_png

LONG = "a run whose name goes on and on and on and on"
TIMES = np.arange(1.0, 5)


def fit_of(text, names, scale=1.0, **options):
    """At its starting values, which take no search."""
    noise = np.random.default_rng(0).lognormal(0, 0.1, (len(names), len(TIMES)))
    table = {
        "experiment": np.repeat(names, len(TIMES)),
        "time": np.tile(TIMES, len(names)),
        "T": np.repeat(300 + 10 * (np.arange(len(names)) % 5), len(TIMES)),
        "A": scale * (noise * np.exp(-0.5 * TIMES)).ravel(),
    }
    return hm.fit(hm.Model.parse(text), table, steps=0, **options)


@pytest.fixture(scope="module")
def wells():
    names = [f"{row}{column}" for row in "ABC" for column in range(1, 13)]
    return fit_of("A = a * exp(-k * t)\nfit a = 1, k = 0.5\nrandom a", names)


@pytest.fixture(scope="module")
def hybrid():
    names = [f"{i} {LONG}" for i in range(6)]
    return fit_of("A -> : r\nA(0) = 1e-7\nlearn r(A, T)", names, 1e-7, holdout=names[0])._view()


def check_clear(figure):
    def check():
        legends = [*figure.legends, *filter(None, (ax.get_legend() for ax in figure.axes))]
        texts = [x for ax in figure.axes for x in (ax.title, ax.xaxis.label, ax.yaxis.label)]
        assert legends
        for box in (x.get_window_extent() for x in legends):
            assert not any(box.padded(-0.5).overlaps(ax.bbox) for ax in figure.axes)
            assert figure.bbox.contains(*box.min) and figure.bbox.contains(*box.max)
            shown = (x for x in texts if x.get_visible() and x.get_text())
            assert not any(box.overlaps(x.get_window_extent()) for x in shown)

    figure.draw_without_rendering()
    check()
    as_png(figure, dpi=100)
    check()
    for ax in figure.axes:
        box = ax.get_tightbbox().padded(-1)
        assert figure.bbox.contains(*box.min) and figure.bbox.contains(*box.max)


@pytest.mark.parametrize("kind", ["plate", "individuals", "predictive"])
def test_plots_of_many_runs(wells, kind):
    options = {"experiments": ["A1", "B2"]} if kind == "individuals" else {}
    check_clear(wells.plot(kind, **options))


@pytest.mark.parametrize("draw", [plots.trajectories, plots.parity, plots.residuals])
def test_plots_of_runs_with_long_names(hybrid, draw):
    check_clear(draw(hybrid))


def test_learned_rates_and_rivals(hybrid):
    visited = {"A": np.linspace(0, 1e-7, 50), "T": np.repeat([300.0, 310, 320, 330, 340], 10)}
    check_clear(rates.learned(hybrid, visited))
    check_clear(overlay.overlay({f"{i} {LONG}": hybrid for i in range(2)}))


def test_plots_of_draws_profiles_recipes_and_formulas(monkeypatch):
    x = np.random.default_rng(0).normal(size=(2, 4, 50))
    check_clear(draws.trace({"a": x[0]}, x[0] > 2))
    check_clear(draws.pairs({"a": x[0], "b": 1e7 * x[1]}, x[0] > 2))
    values = np.geomspace(1e-3, 1e3, 9)
    profile = SimpleNamespace(values=values, rise=np.log(values) ** 2, threshold=4, ci95=(0.1, 7))
    check_clear(draws.profiles({"k": profile}))
    run = {"time": TIMES, "A": TIMES, "A_lower": TIMES - 1, "A_upper": TIMES + 1}
    check_clear(recipe_plot.recipe({"inputs": {"F": [1, 2]}, "until": 4}, run, {}, []))
    monkeypatch.setattr(candidates, "lines_of", lambda *_: [LONG] * 3)
    found = [SimpleNamespace(complexity=i, description_length=9, tied=False) for i in range(5)]
    check_clear(candidates.plot_front(SimpleNamespace(candidates=found, tried=x[0].T[:, :2]), {}))


def test_a_report_has_the_ticks_that_matplotlib_would_draw(hybrid, wells):
    for figure in (plots.residuals(hybrid), wells.plot("plate"), wells.plot("predictive")):
        as_png(figure, dpi=50)
        quick = np.array(figure.canvas.buffer_rgba())
        axes = [axis for ax in figure.axes for axis in (ax.xaxis, ax.yaxis)]
        assert any([vars(axis).pop("draw", None) for axis in axes])
        figure.canvas.draw()
        assert (quick == figure.canvas.buffer_rgba()).all()


def test_a_plate_has_each_well_in_its_place(wells):
    (ax,) = wells.plot("plate", experiments=["A1", "C12"]).axes
    x, y = ax.lines[1].get_data()
    assert (
        x.round().tolist() == [1] * 4 + [12] * 4
        and "".join(map(chr, y.round().astype(int))) == "AAAACCCC"
    )


def test_a_dense_cloud_keeps_its_outliers():
    x, y = np.random.default_rng(0).normal(size=(2, 200_000))
    y[[7, 150_000]] = 9, -9
    _, kept = plots._thinned(x, y)
    assert len(kept) < 50_000 and {9, -9} <= set(kept)
