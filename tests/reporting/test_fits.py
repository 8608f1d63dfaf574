"""Summaries and plots, of models whose starting values are the truth."""

import sys

import jax.numpy as jnp
import numpy as np
import pytest

import hybridmodels as hm
from hybridmodels.reporting.canvas import as_png
from hybridmodels.reporting.rates import learned

MODEL = """
A -> B : k * A
c = A / V
add dose to A
add 2 * k to B at 1, 2, 3
fit k = 0.5, V = 2 per experiment
noise c = lognormal(0.1)
"""
ODD = r"_$\frac{$"


def dosed(count):
    names = [ODD, *(f"run{i}" for i in range(1, count))]
    c = [None, 5 * np.exp(-0.5), 5 * np.exp(-1), None, "<0.5"]
    columns = {"time [h]": [0, 1, 2, 3, 9], "c [$g$/L]": c, "dose": [10, None, None, 5, None]}
    table = {key: cells * count for key, cells in columns.items()}
    table["experiment"] = np.repeat(names, 5)
    return hm.fit(hm.Model.parse(MODEL), table, steps=0, holdout="run1")


@pytest.fixture(scope="module")
def few():
    return dosed(2)


@pytest.fixture(scope="module")
def many():
    return dosed(1000)


def lines_of(fit):
    return [" ".join(line.split()) for line in str(fit).splitlines()]


def test_the_summary_says_what_was_assumed(few):
    lines = lines_of(few)
    assert any(line.startswith("c 3 1 1.00000") and line.endswith("(0.1), given") for line in lines)
    assert {
        "Held out, not fitted: 'run1'",
        "1 start, none failed.",
        "1 experiment. Time is in h; origin: as given.",
        "With no start stated, these start at 0: 'A', 'B'.",
        f"{ODD} dose to A 2 15",
        "run1 2 * k to B 3 3",
    } <= set(lines)


def test_many_experiments_stay_readable(many):
    lines = lines_of(many)
    assert len(lines) < 50
    assert "V has 999 values from 2 to 2, with median 2." in " ".join(lines).replace("; 999", ". ")
    assert "dose to A, in each of 1,000 experiments: count 2, total 15." in lines
    figure = many.plot()
    assert figure.get_suptitle().startswith("8 of 1,000 experiments")
    assert "run1" in [text.get_text() for text in figure.legends[0].texts]
    assert len(many.plot(experiments=[f"run{i}" for i in range(2, 12)]).axes) == 10


def test_curves_are_smooth_and_marks_tell_cells_apart(few):
    (ax,) = few.plot("trajectories").axes
    fitted, held_out, *points = ax.lines
    t, c = fitted.get_data()
    exact = 5 * np.exp(-0.5 * t) * (t > 0) + 2.5 * np.exp(-0.5 * (t - 3)) * (t > 3)
    assert c == pytest.approx(exact, rel=1e-6) and np.diff(t).max() < 0.05
    assert (fitted.get_linestyle(), held_out.get_linestyle()) == ("-", "--")
    marks = [
        (p.get_marker(), p.get_markerfacecolor() == "white", len(p.get_xdata())) for p in points
    ]
    assert marks == [("o", False, 2), ("v", False, 1), ("o", True, 2), ("v", True, 1)]
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("time [h]", r"c [\$g\$/L]")


@pytest.mark.parametrize("kind", ["trajectories", "parity", "residuals", "loss"])
def test_every_plot_renders_odd_names_and_leaves_no_state(few, kind):
    assert as_png(few.plot(kind), dpi=30).startswith(b"\x89PNG")
    assert (
        "matplotlib.pyplot" not in sys.modules or not sys.modules["matplotlib.pyplot"].get_fignums()
    )


@pytest.mark.parametrize(("size", "unit", "count"), [(2, "M", 9), (2, "K", 18), (50, "M", 18)])
def test_quantities_share_the_panel_of_a_run_if_they_are_alike(size, unit, count):
    t = np.tile([1.0, 2, 3], 9)
    table = {"experiment": np.repeat(range(9), 3), "time": t, "x [M]": t, f"y [{unit}]": size * t}
    figure = hm.fit(hm.Model.parse(f"x = t\ny = a * t\nfit a = {size}"), table, steps=0).plot()
    assert len(figure.axes) == count
    if count == 9:
        x, y, *points = figure.axes[0].lines
        assert [p.get_color() for p in points] == [x.get_color(), y.get_color()]
        assert [p.get_ydata().tolist() for p in points] == [[1, 2, 3], [2, 4, 6]]
        assert [text.get_text() for text in figure.legends[0].texts][:2] == ["x", "y"]


def test_wrong_choices_are_refused(few):
    with pytest.raises(ValueError, match="Choose from trajectories, parity"):
        few.plot("learned")
    with pytest.raises(ValueError, match="quantity 'B'"):
        few.plot("parity", quantities="B")


def test_inputs_without_a_course_in_time_are_plotted_at_their_rows():
    model = hm.Model.parse("y = a * x\nfit a = 2")
    fit = hm.fit(model, {"time": [0, 0, 1], "x": [1, 2, 3], "y": [2.1, 3.9, 6]}, steps=0)
    assert list(fit.plot().axes[0].lines[0].get_ydata()) == [2, 4, 6]


def test_a_relation_is_plotted_along_its_input():
    model = hm.Model.parse("y = a * x + z\nfit a = 2")
    table = {"x [mM]": [3, 1, 2], "y": [6, 2.1, 3.9], "z": [0, 0, 0]}
    fit = hm.fit(model, table, steps=0)
    (ax,), (misses,) = fit.plot().axes, fit.plot("residuals").axes
    assert ax.get_xlabel() == misses.get_xlabel() == "x [mM]" and "Time" not in str(fit)
    assert ax.lines[0].get_xydata().tolist() == [[1, 2], [2, 4], [3, 6]]
    (ax,) = hm.fit(model, table | {"z": [0, 1, 0]}, steps=0).plot().axes
    assert ax.lines[0].get_linestyle() == "None"


def test_a_wide_band_does_not_flatten_a_learned_rate():
    model = hm.Model.parse("A -> : r\nA(0) = 1\nlearn r(A)")
    fit = hm.fit(model, {"time": [1, 2, 3], "A": [0.6, 0.4, 0.2]}, steps=0)
    ends = np.full((200, 1), 1e-40), np.full((200, 1), 1e40)
    (ax,) = learned(fit, fit.visited, lambda name, inputs: ends).axes
    assert ax.get_yscale() == "log" and 1e-6 < ax.get_ylim()[0] < ax.get_ylim()[1] < 1e5


def test_a_learned_rate_is_marked_where_the_data_went():
    keys, bounds = ("A", "T", "twice", "hidden"), [(0, 5), (280, 340), (0, 9), (0, 1)]
    rate = hm.BoundedPredictor(hm.MLPPredictor(4, 1, 2, 1), keys, bounds, hm.BoundScaler((0, 1)))
    model = hm.Model(
        {"deep": [hm.freeze(rate)]},
        lambda p, ts, covariates, y0, solver: y0 * jnp.exp(-ts)[:, None], "A", 3.0,
        observe=lambda p, t, y, covariates: {"twice": 2 * y[0]},
    )  # fmt: skip
    data = [hm.Experiment([1, 2], {"A": [1.1, 0.4]}, {"T": T}) for T in (300, 320)]
    axes = hm.fit(model, data, steps=0).plot("learned").axes
    assert [(ax.get_xlabel(), ax.get_ylabel()) for ax in axes] == [(key, "deep.0") for key in keys]
    solid, dotted = ([x for x in axes[0].lines if x.get_ls() == style] for style in "-:")
    assert len(solid) == len(dotted) == 2
    for line in solid:  # with `twice` held, only one A has been visited
        x, y = line.get_xydata().T
        assert x[np.isfinite(y)] == pytest.approx(1.7, abs=0.25) and np.isfinite(y).any()
    assert "unknown" in axes[3].get_title()
