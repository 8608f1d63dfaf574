"""Differential equations for measured trajectories: how to refit one, and how to linearise it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.linalg import expm, solve_triangular

from hybridmodels.discovery.library.forms import Variable
from hybridmodels.discovery.library.formula_space import FormulaSpace
from hybridmodels.discovery.library.interpreter import Bytecode, TooLong
from hybridmodels.discovery.library.terms import Formula
from hybridmodels.discovery.search.pilots import LARGE
from hybridmodels.discovery.search.ranking import FLOOR, Trial, series_of
from hybridmodels.discovery.search.regression import Response, compressed
from hybridmodels.discovery.search.separation import Forecast
from hybridmodels.expressions import Expr, Name

from . import flow
from .refitting import Prediction, ShootingIntervals, fit_formula, with_placeholders
from .smoothing import smooth
from .traces import Traces

_MOST_POINTS, _MOST_PIECES, _MOST_EFFECTS = 200, 48, 2e7  # in one linearisation
_COARSE = 20  # samples to a swing


class _Reference(NamedTuple):
    """A path to linearise about. Each array has a row for each stop."""

    path: np.ndarray
    values: np.ndarray  # of the unknown functions
    jacobian: np.ndarray
    deviation: np.ndarray  # of each measurement
    doubt: np.ndarray | None = None  # how far `values` may be off, apart from any formula


class SmoothedData:
    """What the smoothed data show. Of second order, the states are the positions, then speeds."""

    def __init__(self, traces: Traces, order: int) -> None:
        self.traces, self.order = traces, order
        curves, self.deviation = smooth(traces)
        self.swings = _swings(traces, curves[0])
        if _COARSE * self.swings.sum() > len(traces.time):
            # With so few samples to a swing, smoothing takes the signal for noise.
            curves, deviation = smooth(traces, 0.97)
            self.deviation = np.minimum(deviation, 0.05 * traces.data.scale[traces.data.column])
            self.swings = _swings(traces, curves[0])
        self.path, self.values = np.hstack(list(curves[:order])), curves[order]
        self.states = tuple(name + "'" * n for n in range(order) for name in traces.measured)
        self.scale = np.sqrt(np.mean(self.path**2, axis=0)) + 1e-300
        data = traces.data
        self.noise = np.bincount(data.column, self.deviation) / np.bincount(data.column)
        low, high = self.path.min(0), self.path.max(0)
        # Noise alone may carry an amount a little below zero.
        count = len(traces.measured)
        slack = np.minimum(3 * self.noise + 0.005 * high[:count], 0.15 * high[:count])
        low[:count] = np.where(low[:count] > -slack, np.maximum(low[:count], 0), low[:count])
        self.variables = [
            *map(Variable, self.states, low.tolist(), high.tolist()),
            *(Variable(n, u.min(), u.max()) for n, u in zip(traces.input_names, traces.inputs.T)),
        ]


def _swings(traces: Traces, path: np.ndarray) -> np.ndarray:
    """About how often each run goes up and down."""
    data = traces.data
    squares = np.bincount(data.column, (data.value - path[data.stop, data.column]) ** 2)
    noise = np.sqrt(squares / np.bincount(data.column)) + FLOOR * data.scale
    travel = [np.abs(np.diff(path[run], axis=0)).sum(0) for run in traces.runs]
    spread = np.hypot([path[run].std(0) for run in traces.runs], noise)
    return np.median(travel / spread, axis=1) / 32**0.5  # which a sine travels in one period


class Trajectories:
    """The task of explaining trajectories by `x' = f(x, u)` or `x'' = f(x, x', u)`.

    Runs that oscillate are first cut into pieces, each with a free start. Every further stage
    halves their number, down to whole runs.
    """

    def __init__(self, picture: SmoothedData, space: FormulaSpace) -> None:
        self.picture, self.space, self.traces = picture, space, picture.traces
        self.fingerprint = self.traces, picture.order, space
        counts = np.minimum(np.round(picture.swings), np.diff(self.traces.offsets) // 5)
        counts = np.maximum(counts, 1)
        self._cuts = [self._cut(counts)]
        while counts.max() >= 2:
            counts = np.maximum(counts // 2, 1)
            self._cuts.append(self._cut(counts))
        self.stages = len(self._cuts)
        self._courses = [
            flow.course_of(self.traces.time, self.traces.inputs, self.traces.offsets[:-1], cuts)
            for cuts in self._cuts
        ]
        amounts = np.array([x.is_amount for x in picture.variables])
        data = self.traces.data
        self.series = series_of(
            np.searchsorted(self.traces.offsets, data.stop, "right"), data.column, data.stop
        )
        self._lowest = np.where(amounts, 0.0, -np.inf)

    def _cut(self, counts: np.ndarray) -> np.ndarray:
        """The first stop of each piece, always one with a measurement."""
        measured = np.unique(self.traces.data.stop)
        cuts = []
        for run, count in zip(self.traces.runs, counts.astype(int)):
            stops = measured[(measured >= run.start) & (measured < run.stop)]
            cuts += [part[0] for part in np.array_split(stops, min(count, len(stops) // 2))]
        return np.array(cuts)

    def rates(self, functions: Sequence[Expr]) -> list[Expr]:
        """The derivative of every state, given the unknown functions."""
        return [*map(Name, self.picture.states[self.space.outputs :]), *functions]

    def _program(self, formula: Formula) -> Bytecode:
        rates = self.rates(with_placeholders(formula, self.space))
        return flow.program_of(rates, self.space.names, formula)

    def follows(self, whole: Trial, in_pieces: Trial) -> bool:
        """Whether a fit of whole runs stays near the data, or at least as near as one in pieces."""
        data = self.traces.data
        spread = np.array([np.std(data.value[data.column == c]) for c in range(len(data.scale))])
        spread = (spread + FLOOR * data.scale)[data.column]
        first, second = (
            np.mean((trial.residuals * trial.state.deviation / spread) ** 2)
            for trial in (whole, in_pieces)
        )
        return bool(first < max(0.05, 4 * second))

    def forecast(self, times: np.ndarray, trial: Trial, settings: np.ndarray) -> Forecast | None:
        """A new run from these starts and constant inputs. Its starts are as unsure as its data."""
        size, count = len(self.picture.states), len(trial.covariance)
        inputs = settings[size:] + np.outer(times, [n == "t" for n in self.traces.input_names])
        course = flow.course_of(times, inputs, [0], [0], len(self._courses[0].clock))
        solved = flow.solve(
            self._program(trial.formula), trial.formula.constants, course, settings[None, :size],
            self.picture.scale, FLOOR,
        )  # fmt: skip
        if solved is None:
            return None
        values, slopes = (array[: len(times), : self.space.outputs] for array in solved)
        slopes = slopes.reshape(values.size, -1)
        by_start = slopes[:, flow.MAX_CONSTANTS :][:, : self.space.outputs] * self.picture.noise
        by_constants = slopes[:, :count]
        return Forecast(
            values, by_constants @ trial.covariance @ by_constants.T + by_start @ by_start.T
        )

    def refit(self, formula: Formula, near: Trial | None, stage: int, rival: float) -> Trial | None:
        """Fit from starts on the path of `near`, or on the smoothed data."""
        picture, data, cuts = self.picture, self.traces.data, self._cuts[stage]
        count = len(formula.constants)
        try:
            program = self._program(formula)
        except TooLong:
            return None
        path = near.state.prediction.path if near else picture.path
        scale = data.scale[data.column]
        # Only the shape of the noise is kept. A first guess does not need a fine solver.
        deviation = (
            near.state.deviation if near else picture.deviation / np.mean(picture.deviation / scale)
        )

        def predict(
            constants: np.ndarray, starts: np.ndarray, noise: np.ndarray
        ) -> Prediction | None:
            rtol = min(float(np.mean(noise / scale)) / 300, 3e-5)
            solved = flow.solve(
                program, constants, self._courses[stage], starts, picture.scale, rtol
            )
            if solved is None:
                return None
            ys, slopes = solved[0][: len(path)], solved[1][data.stop, data.column]
            by_start = slopes[:, flow.MAX_CONSTANTS :]
            return Prediction(ys[data.stop, data.column], slopes[:, :count], by_start, ys)

        lowest = np.where(self.space.signed, -np.inf, self._lowest[: path.shape[1]])
        starts = np.maximum(path[cuts], self._lowest[: path.shape[1]])
        pieces = ShootingIntervals(np.searchsorted(data.stop, cuts), starts, picture.scale, lowest)
        brief = len(path) > LARGE  # a pilot search has found the constants
        return fit_formula(formula, self.space, predict, data, deviation, pieces, rival, brief)

    def points(self, path: np.ndarray) -> np.ndarray:
        return np.maximum(np.hstack([path, self.traces.inputs]), self._lowest).T

    def linearise(self, trial: Trial | None, stage: int) -> Response:
        """About the path of a fit or, to begin with, about the smoothed data."""
        reference = self._smoothed() if trial is None else self._fitted(trial)
        cuts = self._cuts[stage] if trial else self.traces.offsets[:-1]
        pieces = list(map(slice, cuts, [*cuts[1:], len(reference.path)]))
        pieces = pieces[:: -(-len(pieces) // _MOST_PIECES)]
        lengths = [piece.stop - piece.start for piece in pieces]
        room = _MOST_EFFECTS / (max(lengths) * reference.path.shape[1] * self.space.outputs)
        share = min(1, max(min(_MOST_POINTS, room), 8 * len(pieces)) / sum(lengths))
        chosen = [_spread(piece, share) for piece in pieces]
        blocks = [self._respond(reference, *pair) for pair in zip(pieces, chosen)]
        stops = np.concatenate(chosen)
        residuals = np.concatenate([residuals for _, residuals, _, _ in blocks])
        operators = np.zeros((self.space.outputs, len(residuals), len(stops)))
        row = point = 0
        for block, *_ in blocks:
            operators[:, row : row + block.shape[1], point : point + block.shape[2]] = block
            row, point = row + block.shape[1], point + block.shape[2]
        rest, hidden = sum(block[2] for block in blocks), sum(block[3] for block in blocks)
        data = self.traces.data
        floor = (
            np.median(FLOOR * data.scale[data.column] / reference.deviation) ** 2 if trial else 0.1
        )
        points = self.points(reference.path)[:, stops]
        return Response(
            points, reference.values[stops].T, operators, residuals, rest, hidden, floor
        )

    def _known_jacobian(self) -> np.ndarray:
        stops, size = self.picture.path.shape
        return np.tile(np.eye(size, k=self.space.outputs), (stops, 1, 1))

    def _fitted(self, trial: Trial) -> _Reference:
        path, outputs = trial.state.prediction.path, self.space.outputs
        points, jacobian = self.points(path), self._known_jacobian()
        values = trial.formula.at(points, outputs)
        for i, step in enumerate(1e-6 * self.picture.scale):
            moved = points + step * np.eye(len(points))[i][:, None]
            jacobian[:, -outputs:, i] = (trial.formula.at(moved, outputs) - values).T / step
        return _Reference(
            path, np.nan_to_num(values.T), np.nan_to_num(jacobian), trial.state.deviation
        )

    def _smoothed(self) -> _Reference:
        """The smoothed path is itself in error, most of all where samples are too few for it."""
        picture, time = self.picture, self.traces.time
        top = picture.path[:, -self.space.outputs :]
        crude = np.vstack([np.gradient(top[run], time[run], axis=0) for run in self.traces.runs])
        size = np.sqrt(np.mean(picture.values**2, axis=0)) + 1e-300
        typical = np.median(np.abs(picture.values), axis=0) + 0.1 * size
        unresolved = np.abs(crude - picture.values) / (np.abs(picture.values) + typical)
        noise = np.mean(picture.noise / picture.scale[: len(picture.noise)])
        doubt = (np.abs(picture.values) + typical) * (
            noise + unresolved + 0.3 * unresolved.mean(1, keepdims=True)
        )
        return _Reference(
            picture.path, picture.values, self._known_jacobian(), picture.deviation, doubt
        )

    def _respond(
        self, reference: _Reference, piece: slice, points: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, float, int]:
        """One piece's share of the response, with its start projected out."""
        data, time, outputs = self.traces.data, self.traces.time[piece], self.space.outputs
        size, scale = reference.path.shape[1], self.picture.scale
        steps = np.diff(time)[:, None, None]
        jacobian = reference.jacobian[piece] * scale / scale[:, None]
        generator = np.zeros((len(steps), 2 * size, 2 * size))
        generator[:, :size, :size] = steps * (jacobian[:-1] + jacobian[1:]) / 2
        generator[:, :size, size:] = np.eye(size)
        exponential = expm(np.nan_to_num(generator).clip(-1e6, 1e6))
        exponential = np.nan_to_num(exponential).clip(-1e3, 1e3)
        carry, push = exponential[:, :size, :size], steps * exponential[:, :size, -outputs:]
        # A change at a point falls off linearly towards its neighbours.
        middles = (time[:-1] + time[1:]) / 2
        hats = [np.interp(middles, self.traces.time[points], hat) for hat in np.eye(len(points))]
        pushes = (push / scale[-outputs:])[..., None] * np.transpose(hats)[:, None, None]
        effects = np.zeros((len(time), size, size + outputs * len(points)))
        effects[0, :, :size], effects[1:, :, size:] = (
            np.eye(size),
            pushes.reshape(len(steps), size, -1),
        )
        for k, matrix in enumerate(carry):
            effects[k + 1] += matrix @ effects[k]

        rows = slice(*np.searchsorted(data.stop, [piece.start, piece.stop]))
        stop, column, deviation = data.stop[rows], data.column[rows], reference.deviation[rows]
        residuals = data.value[rows] - reference.path[stop, column]
        whole = np.column_stack(
            [effects[stop - piece.start, column] * scale[column, None], residuals]
        )
        whole = np.nan_to_num(whole / deviation[:, None], posinf=0, neginf=0)
        both, rest, hidden = compressed(whole, size)
        if reference.doubt is not None and len(both):
            spread = both[:, :-1] * reference.doubt[points].T.ravel()
            root = np.linalg.qr(np.vstack([np.eye(len(both)), spread.T]), "r")
            both = solve_triangular(root, both, trans=1)
        operators = both[:, :-1].reshape(len(both), outputs, len(points)).transpose(1, 0, 2)
        return operators, both[:, -1], rest, hidden


def _spread(piece: slice, share: float) -> np.ndarray:
    """A share of the piece's stops, closer together early on, where most tends to happen."""
    length = piece.stop - piece.start
    count = min(length, max(2, round(share * length)))
    places = np.linspace(0, 1, count)
    return piece.start + np.arange(count) + np.round(places**1.5 * (length - count)).astype(int)
