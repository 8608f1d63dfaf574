"""What the transformer reads: the data of one equation, as tokens that are free of units.

One token sums up the task, some hold the rate along the first variable, and the rest say how well
the most promising of many fixed curves explain the rate, alone and in company.
The numbers here only scale features. The weights were trained on them, so a change needs new ones.
"""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from hybridmodels.discovery.library.terms import monomials

from .words import VARIABLES

MOST_RUNS, _MOST_POINTS = 8, 160
_PATCHES, _PATCH, _CURVES = 8, 6, 23
TOKENS, FEATURES = 1 + _PATCHES + _CURVES, 48
_BEAM, _DEPTH = 6, 5
_CORNER = 2.0  # half-waves in a run, beyond which a cosine counts for less
_WIDTH = len(VARIABLES)

# Each is a function of a variable over its size, and of the variable itself. Beside it stands the
# highest degree of the monomials that multiply it.
_FACTORS = (
    (lambda z, x: np.ones_like(z), 3),
    (lambda z, x: 1 / (0.08 + np.abs(z)), 1),
    (lambda z, x: 1 / (0.4 + np.abs(z)), 2),
    (lambda z, x: 1 / (0.15 + z**2), 1),
    (lambda z, x: z**2 / (0.15 + z**2), 1),
    (lambda z, x: np.exp(-3 * z), 1),
    (lambda z, x: np.sin(x), 1),
    (lambda z, x: np.cos(x), 1),
    (lambda z, x: np.abs(z), 1),
    (lambda z, x: np.exp(3 * z), 0),
    (lambda z, x: np.sqrt(np.abs(z)), 0),
    (lambda z, x: np.log(np.abs(z) + 1e-3), 0),
    (lambda z, x: np.tanh(4 * z), 0),
    (lambda z, x: np.sin(4 * z), 0),
    (lambda z, x: np.cos(4 * z), 0),
    (lambda z, x: np.sin(7 * z), 0),
    (lambda z, x: np.cos(7 * z), 0),
)


class View(NamedTuple):
    """The stops that are read, and the weights that turn rates there into averages."""

    stops: np.ndarray
    weights: np.ndarray  # (averages, stops)
    order: int
    runs: int


def view_of(time: np.ndarray, runs: Sequence[slice], order: int) -> View:
    """Choose stops, and weights that average rates against cosines over each run.

    Rates of smoothed data err most in their quick wiggles, so slow cosines count most.
    """
    runs = [runs[i] for i in _evenly(len(runs), MOST_RUNS)]
    chosen = [run.start + _evenly(run.stop - run.start, _MOST_POINTS // len(runs)) for run in runs]
    stops = np.concatenate(chosen)
    if not order:
        return View(stops, np.eye(len(stops)), 0, 1)
    blocks, first = [], 0
    for own in chosen:
        along, steps = np.linspace(0, 1, len(own)), np.gradient(time[own])
        steps[[0, -1]] /= 2
        k = np.arange(max(2, min(len(own) // 2, 48 // len(runs))))[:, None]
        waves = np.cos(np.pi * k * along) if order == 1 else np.sin(np.pi * (k + 1) * along)
        taper = 1.0 if order == 1 else np.sin(np.pi * along) ** 0.5
        block = np.zeros((len(k), len(stops)))
        blocks.append(block)
        damping = (1 + (k / _CORNER) ** 2) ** (order / 2)
        block[:, first : first + len(own)] = waves * taper * steps / steps.sum() / damping
        first += len(own)
    return View(stops, np.vstack(blocks), order, len(runs))


def _evenly(count: int, most: int) -> np.ndarray:
    """Up to `most` evenly spaced indices below `count`."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(int)


def own_first(equation: int, equations: int, order: int, variables: int) -> list[int]:
    """The order in which an equation sees the variables: its own state and speed come first."""
    own = [equation + n * equations for n in range(order)]
    return own + [place for place in range(variables) if place not in own]


@cache
def _curves(variables: int) -> tuple[np.ndarray, ...]:
    """All monomials; each curve's monomial, factor, factor's variable, label and price."""
    powers = list(monomials(variables, 3))
    rows = [
        (i, factor, place)
        for factor, (_, degree) in enumerate(_FACTORS)
        for place in range(variables if factor else 1)
        for i, own in enumerate(powers)
        if sum(own) <= degree
    ]
    monomial, factor, place = np.transpose(rows)
    table = np.array(powers)
    labels = np.hstack(
        [
            np.pad(table[monomial], ((0, 0), (0, _WIDTH - variables))),
            np.eye(_WIDTH)[place] * (factor > 0)[:, None],
            np.eye(len(_FACTORS))[factor],
        ]
    )
    return (
        table,
        monomial,
        factor,
        place,
        labels,
        0.1 * table[monomial].sum(1) + 0.35 * (factor > 0),
    )


def _evidence(columns: np.ndarray, target: np.ndarray, price: np.ndarray) -> tuple[np.ndarray, ...]:
    """A beam search over subsets, for all tasks at once. Columns and target have length 1.

    For each size of subset: the least log error of one with each column, and who is in the best.
    """
    tasks, count, rows = columns.shape
    task, beam = np.arange(tasks)[:, None], np.arange(_BEAM)
    basis, residual = np.zeros((tasks, 1, 0, rows)), target[:, None]
    outside, members = np.ones((tasks, 1, count)), np.zeros((tasks, 1, 0), int)
    paid, errors, leaders = np.zeros((tasks, 1)), [], []
    labels = np.sqrt(np.arange(count) + np.pi)  # their sum tells subsets apart
    across = columns.transpose(0, 2, 1)
    for size in range(_DEPTH):
        gain = np.where(outside > 1e-9, (residual @ across) ** 2 / np.maximum(outside, 1e-9), 0.0)
        left = np.maximum(np.square(residual).sum(-1, keepdims=True) - gain, 1e-9)
        score = np.log(left) + (paid[..., None] + price)
        own = score.min(1)
        for b in range(score.shape[1]):
            within = task, members[:, b]
            own[within] = np.minimum(own[within], score[:, b].min(1, keepdims=True))
        errors.append(own)
        flat = score.reshape(tasks, -1)
        top = np.argpartition(flat, 2 * _BEAM, 1)[:, : 2 * _BEAM]
        top = top[task, np.argsort(flat[task, top], 1)]
        key = labels[members[task, top // count]].sum(-1) + labels[top % count]
        repeat = np.triu(np.abs(key[:, :, None] - key[:, None]) < 1e-9, 1).any(1)
        parent, new = np.divmod(top[task, np.argsort(repeat, 1, kind="stable")[:, beam]], count)
        members = np.concatenate([members[task, parent], new[..., None]], -1)
        leaders.append((members[:, 0, :, None] == np.arange(count)).any(1))
        if size + 1 < _DEPTH:
            basis, axis = basis[task, parent], columns[task, new]
            axis = axis - ((basis @ axis[..., None]) * basis).sum(2)
            axis /= np.linalg.norm(axis, axis=-1, keepdims=True) + 1e-12
            basis, residual = np.concatenate([basis, axis[:, :, None]], 2), residual[task, parent]
            residual = residual - axis * (axis * residual).sum(-1, keepdims=True)
            outside, paid = (
                outside[task, parent] - (axis @ across) ** 2,
                paid[task, parent] + price[new],
            )
    return np.stack(errors, -1), np.stack(leaders, -1)


def _unit(rows: np.ndarray) -> np.ndarray:
    """Scaled to length 1 along the last axis."""
    return rows / (np.sqrt(np.einsum("...i,...i", rows, rows))[..., None] + 1e-150)


def embed(view: View, points: np.ndarray, rates: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """Tokens for tasks that share a view.

    `points` is (tasks, variables, stops) and `rates` (tasks, stops), both at the view's stops.
    `noise` is that of each task's own state, relative to its size.
    """
    tasks, variables, stops = points.shape
    task = np.arange(tasks)[:, None]
    size = np.abs(points).max(-1, keepdims=True) + 1e-150
    z, rates = points / size, rates / (np.abs(rates).max(-1, keepdims=True) + 1e-150)
    powers, monomial, factor, place, labels, price = _curves(variables)
    raised = np.stack([np.ones_like(z), z, z * z, z * z * z], 2)
    plain = raised[:, np.arange(variables), powers].prod(2)
    factors = np.stack([function(z, points) for function, _ in _FACTORS], 1)
    columns = plain[:, monomial] * factors[:, factor, place]
    columns = _unit(columns @ view.weights.T if view.order else columns)
    target = _unit(rates @ view.weights.T)
    errors, leaders = _evidence(columns, target, price)

    # A token for each of the most promising curves.
    best = errors.min(1, keepdims=True)
    behind = errors - best
    overall = (errors + 0.5 * np.arange(_DEPTH)).min(-1)
    overall -= overall.min(1, keepdims=True)
    rank = overall + 0.5 * behind.min(-1) + 2 * price - 10 * leaders[..., :4].any(-1)
    chosen = np.argsort(rank, 1)[:, :_CURVES]
    behind, overall = behind[task, chosen], overall[task, chosen][..., None]
    alone = columns[task, chosen] @ target[..., None]
    curves = np.concatenate(
        [
            *(labels[chosen], leaders[task, chosen], np.log1p(behind), np.exp(-3 * behind)),
            *(alone, np.log1p(overall), np.exp(-3 * overall)),
        ],
        -1,
    )

    # Tokens of points, in the order of the first variable.
    along = np.argsort(z[:, 0], 1)[:, np.linspace(0, stops - 1, _PATCHES * _PATCH).astype(int)]
    both = np.zeros((tasks, stops, 1 + _WIDTH))
    both[..., 0], both[..., 1 : 1 + variables] = 2 * rates, z.transpose(0, 2, 1)
    patches = both[task, along].reshape(tasks, _PATCHES, -1)

    # One token for the task as a whole.
    ranges = np.stack([z.min(-1), z.max(-1), np.tanh(np.log(size[..., 0]) / 3), z[..., 0] ** 0], -1)
    common = [*np.eye(3)[view.order], np.log(view.runs), np.log(stops / view.runs / 30)]
    summary = np.hstack(
        [
            np.pad(ranges, ((0, 0), (0, _WIDTH - variables), (0, 0))).reshape(tasks, -1),
            *(best[:, 0] / 4 + 1, np.tanh(np.diff(best[:, 0])), np.tile(common, (tasks, 1))),
            np.log10(noise[:, None] + 1e-4) / 2 + 1,
        ]
    )
    tokens = np.zeros((tasks, TOKENS, FEATURES), np.float32)
    tokens[:, 0, : summary.shape[1]] = summary
    tokens[:, 1 : 1 + _PATCHES, : patches.shape[2]] = patches
    tokens[:, 1 + _PATCHES :][:, : curves.shape[1], : curves.shape[2]] = curves
    return np.nan_to_num(tokens)


KINDS = np.repeat([0, 1, 2], [1, _PATCHES, _CURVES])
"""Which of the three kinds each token is."""
