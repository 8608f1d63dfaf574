"""What all plots share. Import this only when drawing: Matplotlib is slow to import.

Figures are made without pyplot, so they need no display and leave no state behind.
"""

import io
import math
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import Formatter, FuncFormatter, LogLocator, MaxNLocator, NullLocator
from matplotlib.transforms import ScaledTranslation

from .placing import place
from .sections import printable

# After Okabe and Ito, and Tol: distinct under the common kinds of colour blindness.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#332288", "#999933")
GREY = "#777777"
MOST_PANELS = 32
PAGE_DPI = 100  # a picture's size on a page; it has more dots, for fine screens
_PAGE_WIDTH = 9.9  # inches
_DECADES = 30  # the ratio of the largest value to the least


class _Figure(Figure):
    def _repr_png_(self) -> bytes:
        """Notebooks show this. They know a plain Figure only once pyplot has been used."""
        content = io.BytesIO()
        with _any_glyph():
            self.savefig(content, format="png", dpi=PAGE_DPI)
        return content.getvalue()


def panels(count: int, title: str = "", across: int | None = None) -> tuple[Figure, list[Axes]]:
    """A figure with a grid of `count` panels, no wider than a page."""
    if not across:
        across = 5 if count > 16 else 4 if count > 9 else 2 if count == 4 else min(count, 3)
    down = math.ceil(count / across)
    width = 6.0 if count == 1 else min(4.0, _PAGE_WIDTH / across)
    height = 4.0 if count == 1 else max(0.75 * width, 1.6)
    figure = _Figure(figsize=(width * across, height * down + 0.3), layout="constrained")
    FigureCanvasAgg(figure)
    grid, is_small = figure.add_gridspec(down, across), across > 3
    axes = [figure.add_subplot(grid[i]) for i in range(count)]
    for ax in axes:
        ax.spines[["top", "right"]].set_visible(False)
        ax.ticklabel_format(scilimits=(-3, 5), useOffset=False)
        ax.locator_params(nbins=4 if is_small else 6)
        ax.tick_params(labelsize=8 if is_small else 9)
        for axis in (ax.xaxis, ax.yaxis):
            axis.label.set_fontsize(9 if is_small else 10)
    if title:
        figure.suptitle(plain(title, 120), fontsize=10)
    return figure, axes


def logarithmic(ax: Axes, which: str) -> None:
    """Make the axes `which`, "x", "y" or "xy", logarithmic. Call it once their data are drawn."""
    ax.set(**{f"{name}scale": "log" for name in which})
    for axis in (getattr(ax, f"{name}axis") for name in which):
        low, high = axis.get_view_interval()
        steps = (1.0,) if high > 300 * low else (1.0, 3.0) if high > 10 * low else None
        axis.set_major_locator(LogLocator(subs=steps, numticks=6) if steps else MaxNLocator(4))
        in_plain_numbers(axis)


def in_plain_numbers(axis: Axis) -> None:
    """For an axis of powers of ten. Mathtext and minor ticks would double the time of a plot."""
    axis.set_major_formatter(FuncFormatter(lambda x, _: Formatter.fix_minus(f"{x:g}")))
    axis.set_minor_locator(NullLocator())


def first_of(shown: int, count: int, what: str) -> str:
    """The title of a figure that has room for only `shown` of `count`; else empty."""
    return f"The first {shown} of {count} {what}" if count > shown else ""


def spans_decades(values: np.ndarray) -> bool:
    """Whether they call for a logarithmic axis."""
    return bool(0 < _DECADES * values.min() < values.max())


def plain(text: str, most: int = 40) -> str:
    """Users' text for a label: short, and never read as mathtext."""
    text = printable(text)
    return (text if len(text) <= most else text[: most - 3] + "...").replace("$", r"\$")


def label(name: str, unit: str | None = None) -> str:
    return plain(name) + (f" [{plain(unit)}]" if unit else "")


def run_title(name: str) -> str:
    """A bare number would pass for a part of an axis."""
    return f"experiment {name}" if name.isdigit() and len(name) < 8 else plain(name, 28)


def colours(count: int) -> list[Any]:
    """`count` colours: distinct ones for a few series, and a gradient for many."""
    if count <= len(COLOURS):
        return list(COLOURS[:count])
    return list(colormaps["viridis"](np.linspace(0, 0.9, count)))


def legend(figure: Figure, entries: Mapping[str, Artist]) -> None:
    """One legend under all panels, from names and the artists that they stand for."""
    if entries:
        names = [plain(name) for name in entries]
        across = max(1, int(figure.get_figwidth() / (0.7 + 0.075 * max(map(len, names)))))
        figure.set_figheight(figure.get_figheight() + 0.22 * math.ceil(len(names) / across))
        figure.legend(
            list(entries.values()),
            names,
            loc="outside lower center",
            ncols=across,
            frameon=False,
            fontsize=9,
        )


def legend_above(ax: Axes, entries: Mapping[str, Artist]) -> None:
    """A panel's own legend, over its top edge and any title. The names are labels already."""
    ax.yaxis.get_major_formatter().set_locs(list(ax.get_yticks()))  # which sets a factor, as 1e-6
    is_headed = bool(ax.get_title() or ax.yaxis.get_major_formatter().get_offset())
    grid = ax.get_gridspec()
    room = ax.figure.bbox.width / ax.figure.dpi / (grid.ncols if grid else 1) - 0.7  # inches
    ax.legend(
        list(entries.values()),
        list(entries),
        loc="lower left",
        bbox_to_anchor=(0, 1),
        bbox_transform=ax.transAxes
        + ScaledTranslation(0, 0.24 * is_headed, ax.figure.dpi_scale_trans),
        ncols=max(1, int(room / (0.4 + 0.062 * max(map(len, entries))))),
        frameon=False,
        fontsize=8,
        borderaxespad=0,
        handlelength=1.2,
        columnspacing=1,
        handletextpad=0.5,
    )


def band_entry(axes: list[Axes]) -> dict[str, Artist]:
    """For the legend, if `fill_between` drew in any of these panels."""
    drawn = any(ax.collections for ax in axes)
    return {"95% band": Patch(color=COLOURS[0], alpha=0.18, lw=0)} if drawn else {}


def as_png(figure: Figure, dpi: int = 130) -> bytes:
    """Draw a figure from `panels` for a report. That fixes its layout."""
    figure.set_dpi(dpi)
    canvas, content = FigureCanvasAgg(figure), io.BytesIO()
    with _any_glyph():
        place(figure)
        canvas.print_png(content, pil_kwargs={"compress_level": 3})
    return content.getvalue()


@contextmanager
def _any_glyph() -> Iterator[None]:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # a box is drawn in its place
        yield
