"""Place a figure's panels without a trial drawing.

Matplotlib's constrained layout, which users' own figures keep, measures every label several times
and takes three quarters of the time of a plot. The margins of our grids follow from their texts.
"""

from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.backend_bases import RendererBase
from matplotlib.figure import Figure
from matplotlib.text import Text

_POINTS = 72  # in an inch, and the unit of all lengths here
_DIGIT, _LETTER, _LINE = 0.64, 0.56, 1.25  # two widths and a height, in font sizes
_SMALLEST = 6.0  # font size
_GAP, _TICK, _RIGHT = 4.0, 7.0, 12.0
_MANY = 9  # among more panels, an axis label that repeats its neighbour's is left out


def place(figure: Figure) -> None:
    """Give all panels one size, with room for their labels and for every legend beside them."""
    figure.set_layout_engine("none")
    cells = {cell: ax for ax in figure.axes if (cell := _cell(ax))}
    down, across = (1 + max(indices) for indices in zip(*cells))
    left, above, below = np.zeros(across), np.zeros(down), np.zeros(down)
    for (row, column), ax in cells.items():
        if len(cells) > _MANY:
            _hide_if_repeated(ax.xaxis, cells.get((row + 1, column), ax).xaxis)
            _hide_if_repeated(ax.yaxis, cells.get((row, column - 1), ax).yaxis)
        left[column] = max(left[column], _margin(ax.yaxis))
        below[row] = max(below[row], _margin(ax.xaxis))
        above[row] = max(above[row], _headroom(ax))

    whole = figure.get_size_inches() * _POINTS
    top = whole[1] - sum(_height(text) + 2 * _GAP for text in figure.texts)
    bottom = max((x.get_window_extent().y1 for x in figure.legends), default=0) / figure.dpi
    width = (whole[0] - left.sum()) / across - _RIGHT
    height = (top - bottom * _POINTS - above.sum() - below.sum()) / down
    xs = np.cumsum(left + width + _RIGHT) - width - _RIGHT
    ys = top - np.cumsum(above + height + below) + below
    for text in figure.texts:
        text.set_y(1 - _GAP / whole[1])
    for (row, column), ax in cells.items():
        x, y, w, h = np.array([xs[column], ys[row], width, height]) / np.tile(whole, 2)
        ax.set_position((x, y, w, h))
        # Whatever has no stated place is placed by measuring the whole panel again.
        ax.xaxis.set_label_coords(0.5, (_height(ax.xaxis.label) + _GAP - below[row]) / height)
        ax.yaxis.set_label_coords((_height(ax.yaxis.label) + _GAP - left[column]) / width, 0.5)
        ax.set_title(ax.get_title(), fontsize=ax.title.get_fontsize(), y=1.0, pad=_GAP)
        _shrink(ax.yaxis.label, height + 2 * min(above[row], below[row]))
        for text in (ax.title, ax.xaxis.label):
            _shrink(text, width + 2 * _RIGHT)
        for axis in (ax.xaxis, ax.yaxis):
            if not axis.get_major_formatter().get_offset():
                axis.draw = partial(_draw_axis, axis)


def _draw_axis(axis: Axis, renderer: RendererBase) -> None:
    """Move one tick along. Making and measuring one for each place takes a third of a plot."""
    tick = axis.majorTicks[0]
    for at, text in _ticks(axis):
        tick.update_position(at)
        tick.label1.set_text(text)
        tick.draw(renderer)
    axis.label.draw(renderer)


def _ticks(axis: Axis) -> list[tuple[float, str]]:
    """The places and texts of those in view."""
    low, high = sorted(axis.get_view_interval())
    places, slack = list(axis.get_majorticklocs()), 1e-10 * (high - low)
    texts = axis.get_major_formatter().format_ticks(places)
    if axis.get_scale() == "log":
        slack = 1e-10 * low
    return [(at, text) for at, text in zip(places, texts) if low - slack <= at <= high + slack]


def _cell(ax: Axes) -> tuple[int, int] | None:
    spec = ax.get_subplotspec()
    return spec and (spec.rowspan.start, spec.colspan.start)


def _hide_if_repeated(axis: Axis, neighbour: Axis) -> None:
    if axis is not neighbour and axis.get_label_text() == neighbour.get_label_text():
        axis.label.set_visible(False)


def _shrink(text: Text, room: float) -> None:
    size = room / (_LETTER * max(len(text.get_text()), 1))
    text.set_fontsize(min(float(text.get_fontsize()), max(size, _SMALLEST)))


def _height(text: Text) -> float:
    return _LINE * float(text.get_fontsize()) if text.get_visible() and text.get_text() else 0.0


def _margin(axis: Axis) -> float:
    """The room that an axis takes beside or under its panel."""
    formatter, sample = axis.get_major_formatter(), axis.majorTicks[0].label1
    texts = [text for _, text in _ticks(axis)]
    size = float(sample.get_fontsize()) * sample.get_visible()
    length, line = _DIGIT * size * max(map(len, texts), default=0), _LINE * size
    angle = np.radians(sample.get_rotation() + 90 * (axis is axis.axes.yaxis))
    ticks = _TICK + abs(np.sin(angle)) * length + abs(np.cos(angle)) * line
    factor = line * bool(axis is axis.axes.xaxis and formatter.get_offset())  # such as 1e-6
    return ticks + max(_height(axis.label), factor) + 1.5 * _GAP


def _headroom(ax: Axes) -> float:
    """The room over a panel: for its title, the factor of its y axis, or its own legend."""
    legend, factor = ax.get_legend(), ax.yaxis.get_major_formatter().get_offset()
    keys = (legend.get_window_extent().y1 - ax.bbox.y1) * _POINTS / ax.figure.dpi if legend else 0.0
    return max(keys, _height(ax.title), 12.0 * bool(factor)) + 2 * _GAP
