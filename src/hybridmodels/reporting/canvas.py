"""What all plots share. Import this only when drawing: Matplotlib is slow to import.

Figures are made without pyplot, so they need no display and leave no state behind.
"""

import io
import math
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from .sections import printable

# After Okabe and Ito, and Tol: distinct under the common kinds of colour blindness.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#332288", "#999933")
GREY = "#777777"
MOST_PANELS = 32
PAGE_DPI = 100  # a picture's size on a page; it has more dots, for fine screens
_DECADES = 30  # the ratio of the largest value to the least


class _Figure(Figure):
    def _repr_png_(self) -> bytes:
        """Notebooks show this. They know a plain Figure only once pyplot has been used."""
        return as_png(self, dpi=PAGE_DPI)


def panels(count: int, title: str = "", across: int | None = None) -> tuple[Figure, list[Axes]]:
    """A figure with a grid of `count` panels."""
    if not across:
        across = 4 if count > 9 else 2 if count == 4 else min(count, 3)
    down = math.ceil(count / across)
    width, height = (4.0, 3.0) if across <= 3 else (3.2, 2.5)
    if count == 1:
        width, height = 6.0, 4.0
    figure = _Figure(figsize=(width * across, height * down + 0.5), layout="constrained")
    axes = [figure.add_subplot(down, across, i + 1) for i in range(count)]
    for ax in axes:
        ax.spines[["top", "right"]].set_visible(False)
        ax.ticklabel_format(scilimits=(-3, 5), useOffset=False)
        ax.locator_params(axis="x", nbins=6)
        ax.tick_params(labelsize=9)
    if title:
        figure.suptitle(plain(title, 120))
    return figure, axes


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


def band_entry(axes: list[Axes]) -> dict[str, Artist]:
    """For the legend, if `fill_between` drew in any of these panels."""
    drawn = any(ax.collections for ax in axes)
    return {"95% band": Patch(color=COLOURS[0], alpha=0.18, lw=0)} if drawn else {}


def as_png(figure: Figure, dpi: int = 130) -> bytes:
    content = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # a box is drawn in its place
        figure.savefig(content, format="png", dpi=dpi)
    return content.getvalue()
