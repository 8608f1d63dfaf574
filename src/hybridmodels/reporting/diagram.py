"""Draw a circuit: signals run from left to right, and feedback returns underneath."""

from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.patches import FancyBboxPatch

from hybridmodels.equations.circuits import Atom, Sequence, Term, Trace
from hybridmodels.equations.circuits.atoms import scheme_text
from hybridmodels.expressions import to_text

from .canvas import COLOURS, GREY, panels, plain

MAX_ATOMS = 400
_INCH = 0.33  # the distance between two wires, which is the unit of all lengths here
_LETTER = 0.24
_STUB = 0.25
_SIGNS = {"add": "+", "subtract": "\u2212", "multiply": "\u00d7", "divide": "\u00f7", "power": "^"}
_TINTS = {"register": COLOURS[0], "network": COLOURS[0], "learn": COLOURS[1], "name": COLOURS[2]}


class _Schematic(NamedTuple):
    """Points are complex numbers, from the top left corner; the imaginary part runs down."""

    width: float
    height: float
    inputs: list[float]
    outputs: list[float]
    wires: list[np.ndarray]
    boxes: list[tuple[np.ndarray, Atom]]
    dots: list[complex]

    def moved(self, by: complex) -> "_Schematic":
        return self._replace(
            inputs=[y + by.imag for y in self.inputs],
            outputs=[y + by.imag for y in self.outputs],
            wires=[wire + by for wire in self.wires],
            boxes=[(corners + by, atom) for corners, atom in self.boxes],
            dots=[dot + by for dot in self.dots],
        )


def _wire(left: float, start: float, right: float, end: float) -> np.ndarray:
    """A smooth step from the height `start` at `left` to `end` at `right`."""
    s = np.linspace(0, 1, 2 if start == end else 24)
    return left + (right - left) * s + 1j * (start + (end - start) * s * s * (3 - 2 * s))


def _ports(count: int, height: float) -> list[float]:
    """The heights of so many wires, centred in a part."""
    return [(height - count + 1) / 2 + i for i in range(count)]


def _label(atom: Atom) -> list[str]:
    """The lines of text in the box of one element of a circuit."""
    kind, args = atom.kind, atom.args
    if kind == "network":
        return [plain(scheme_text(scheme)) for scheme in args]
    if kind in ("const", "var", "scale"):
        return [plain(f"{_SIGNS['multiply']} " * (kind == "scale") + to_text(args[0], 4))]
    if kind in ("register", "learn", "name", "select"):
        form = {"register": "\u222b {}", "learn": "{}(\u00b7)", "select": "if {}"}.get(kind, "{}")
        return [plain(form.format(args[0]))]
    return [_SIGNS.get(kind, kind)]


def _atom(atom: Atom) -> _Schematic:
    """The drawing of one element: a labelled box with stubs of wire, or for a route only wires.

    Lengths are in wire spacings, and points are x + iy. A dot marks a wire that forks or ends.
    """
    height = max(atom.inputs, atom.outputs, atom.kind != "route")
    inputs, outputs = _ports(atom.inputs, height), _ports(atom.outputs, height)
    if atom.kind == "route":
        sources = atom.args[1]
        ends = [(inputs[source], y) for source, y in zip(sources, outputs)]
        width = 0.5 + min(0.9 * max((abs(a - b) for a, b in ends), default=0) ** 0.7, 6)
        wires = [_wire(0, y, _STUB, y) for y in inputs] + [
            _wire(_STUB, a, width, b) for a, b in ends
        ]
        dots = [_STUB + 1j * y for i, y in enumerate(inputs) if sources.count(i) != 1]
        return _Schematic(width, height, inputs, outputs, wires, [], dots)
    species_width = 2 * _LETTER * max(map(len, atom.owns)) + 0.3 if atom.kind == "network" else 0
    width = 2 * _STUB + 0.6 + _LETTER * max(map(len, _label(atom))) + species_width
    wires = [_wire(0, y, _STUB, y) for y in inputs]
    wires += [_wire(width - _STUB, y, width, y) for y in outputs]
    corners = np.array([_STUB + 0.15j, width - _STUB + (height - 0.15) * 1j])
    return _Schematic(width, height, inputs, outputs, wires, [(corners, atom)], [])


def _together(
    width: float,
    height: float,
    ends: tuple[list[float], list[float]],
    parts: list[_Schematic],
    wires: list[np.ndarray],
) -> _Schematic:
    """Parts that are already in place, and the `wires` between them, as one."""
    wires = wires + [wire for part in parts for wire in part.wires]
    boxes = [box for part in parts for box in part.boxes]
    return _Schematic(width, height, *ends, wires, boxes, [d for part in parts for d in part.dots])


def _sequence(parts: list[_Schematic]) -> _Schematic:
    """The drawings placed from left to right, with the outputs of each wired to the next."""
    height, x, placed, wires = max(part.height for part in parts), 0.0, [], []
    for part in parts:
        top = (height - part.height) / 2
        if placed and part.inputs:  # as level with what feeds it as there is room for
            level = float(np.mean(placed[-1].outputs) - np.mean(part.inputs))
            top = min(max(level, 0), height - part.height)
            ends = list(zip(placed[-1].outputs, (y + top for y in part.inputs)))
            gap = min(0.9 * max(abs(a - b) for a, b in ends) ** 0.7, 4)
            wires += [_wire(x, a, x + gap, b) for a, b in ends]
            x += gap
        placed.append(part.moved(x + 1j * top))
        x += part.width
    return _together(x, height, (placed[0].inputs, placed[-1].outputs), placed, wires)


def _parallel(parts: list[_Schematic]) -> _Schematic:
    """The drawings stacked from top to bottom, with their wires extended to a common width."""
    width, y, placed, wires = max(part.width for part in parts), 0.0, [], []
    for part in parts:
        # Centred; but flush right without inputs, and flush left without outputs.
        left = (width - part.width) / (2 if part.inputs else 1) if part.outputs else 0
        part = part.moved(left + 1j * y)
        placed.append(part)
        wires += [_wire(0, at, left, at) for at in part.inputs]
        wires += [_wire(left + part.width, at, width, at) for at in part.outputs]
        y += part.height
    ends = [y for p in placed for y in p.inputs], [y for p in placed for y in p.outputs]
    return _together(width, y, ends, placed, wires)


def _trace(body: _Schematic, count: int) -> _Schematic:
    """The body with its last `count` outputs led back underneath to its last inputs."""
    margin = 0.3 * count + 0.1
    body, width, wires = body.moved(margin), body.width + 2 * margin, []
    for i in range(1, count + 1):  # the last wire makes the innermost loop
        start, end, low = body.outputs[-i], body.inputs[-i], body.height + 0.3 * i
        left, right = margin - 0.3 * i, width - margin + 0.3 * i
        xs = np.array([width - margin, right, right, left, left, margin])
        wires.append(xs + 1j * np.array([start, start, low, low, end, end]))
    inputs, outputs = (ys[: len(ys) - count] for ys in (body.inputs, body.outputs))
    wires += [_wire(0, y, margin, y) for y in inputs]
    wires += [_wire(width - margin, y, width, y) for y in outputs]
    return _together(width, body.height + margin + 0.1, (inputs, outputs), [body], wires)


def _lay_out(term: Term) -> _Schematic:
    """The positions of the boxes and wires of a circuit, built up from those of its parts."""
    if isinstance(term, Atom):
        return _atom(term)
    if isinstance(term, Trace):
        return _trace(_lay_out(term.body), term.wires)
    return (_sequence if isinstance(term, Sequence) else _parallel)([*map(_lay_out, term.parts)])


def diagram(term: Term) -> Figure:
    """A block diagram of the circuit. One too large to read is refused."""
    drawing = _lay_out(term) if term.size <= MAX_ATOMS else None
    if drawing is None or drawing.width * drawing.height > 40_000 or drawing.height > 400:
        raise ValueError(
            "This circuit is too large for a diagram that can be read. Draw its parts."
        )
    figure, (ax,) = panels(1)
    figure.set_layout_engine("none")
    width, height = drawing.width + 2, drawing.height + 1
    figure.set_size_inches(_INCH * width, _INCH * height)
    ax.set(position=(0, 0, 1, 1), xlim=(-1, width - 1), ylim=(height - 0.5, -0.5))
    ax.set_axis_off()
    lines = [np.column_stack([np.real(wire), np.imag(wire)]) for wire in drawing.wires]
    ax.add_collection(LineCollection(lines, colors=GREY, linewidths=1.1, capstyle="round"))
    ax.plot(np.real(drawing.dots), np.imag(drawing.dots), "o", color=GREY, markersize=4)
    for x, ys in ((0, drawing.inputs), (drawing.width, drawing.outputs)):
        ax.plot([x] * len(ys), ys, ">", color=GREY, markersize=6)
    for (first, last), atom in drawing.boxes:
        _draw_box(ax, first, last, atom)
    return figure


def _draw_box(ax: Axes, first: complex, last: complex, atom: Atom) -> None:
    """Draw an element's labelled box between the corners `first` and `last`, given as x + iy.

    A reaction network lists its reactions, and names the species of each wire.
    """
    tint, size = _TINTS.get(atom.kind, GREY), last - first
    corner, style = (first.real, first.imag), "round,pad=0,rounding_size=0.15"
    ax.add_patch(
        FancyBboxPatch(corner, size.real, size.imag, style, facecolor=(tint, 0.13), edgecolor=tint)
    )
    is_network, texts = atom.kind == "network", _label(atom)
    x, side = (first.real + 0.2, "left") if is_network else ((first + last).real / 2, "center")
    for text, y in zip(texts, _ports(len(texts), size.imag)):
        ax.text(x, first.imag + y, text, ha=side, va="center", fontsize=9)
    if is_network:
        x = last.real - 0.15
        for name, y in zip(atom.owns, _ports(atom.outputs, size.imag)):
            ax.text(x, first.imag + y, plain(name), ha="right", va="center", fontsize=9, color=tint)
