"""Work out expressions with `time_when`, `value_at`, `peak` and `area`, and their derivatives.

The model gives the parts that have no such function. Those are sampled on a `Mesh`, which is
refined until each answer is as accurate as the solver. Only where an answer rests on a jump or a
kink that no dose or input makes, as one of an `if`, do the derivatives come from differences; and
where they are not numbers, as that of a square root at 0.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from itertools import takewhile
from typing import NamedTuple

import numpy as np

from hybridmodels.equations.endpoints import ENDPOINTS
from hybridmodels.expressions import Call, Expr, Name, Num, fold, names, reduce_trees
from hybridmodels.expressions.tangents import constant, with_tangents
from hybridmodels.solvers.status import SolveError

from .curves import Curve
from .mesh import Firings, Mesh
from .runs import Directions, Run
from .sampled import Sampled

END = Name(" the end")
"""The time at which a run ends. No model can have this name."""

_TOLERANCE = 10  # times that of the solver
_EXTENSIONS = (4, 4, 4, 16, 16, 16)  # the factors by which a search goes beyond the run's end
_RETREATS = 5  # from an extension that cannot be solved, each to half its length
_SAFETY = 10  # times its error: how far the function may lie from a polynomial
_NOTHING = 1e-30  # of a curve's size: below it, a sign is the solver's noise
_UNRESOLVED = 0.05  # of the range of a piece: a polynomial with this error says nothing
_BEFORE, _CLEAR = 0.7, 1e-4  # of a time, and of a margin: what a true arrival had still to go then
_STEP = 1e-4  # of differences, along directions as long as their constants are large


class Along(NamedTuple):
    """An expression whose greatest values along the run are wanted, in so many equal segments."""

    expr: Expr
    segments: int


class Endpoints:
    """Expressions, taken apart into the `outputs` of a run and the steps that follow."""

    def __init__(self, numbers: Sequence[Expr], time: Expr, paths: Sequence[Along] = ()) -> None:
        """In the `numbers`, what stands outside every endpoint is taken at this `time`."""
        self._outputs: dict[Expr, Name] = {}
        self._steps: dict[Call, Name] = {}
        parts = reduce_trees([*numbers, *(path.expr for path in paths)], self._taken_apart)
        curves = list(map(self._as_curve, parts))
        self._numbers = [self._as_number(curve, time) for curve in curves[: len(numbers)]]
        self._paths = [path._replace(expr=x) for path, x in zip(paths, curves[len(numbers) :])]
        self.steps = {name.name: call for call, name in self._steps.items()}
        self.outputs = tuple(self._outputs) or (Name("t"),)
        stated = [x.value for step in self._steps for x in step.args[1:] if isinstance(x, Num)]
        self.latest = max(filter(np.isfinite, stated), default=0.0)
        """Of the times that are stated as numbers."""
        is_plain = all(x.op == "value_at" and isinstance(x.args[1], Num) for x in self._steps)
        self.times = np.unique([0.0, *stated]) if is_plain and not paths else None
        """If these samples are all that it takes."""
        self._sampled = None
        if self.times is not None:
            self._sampled = Sampled.of(
                self._numbers, self.steps, [*self._outputs.values()], self.times
            )

    def _taken_apart(self, node: Expr, args: list[tuple[Expr, bool]]) -> tuple[Expr, bool]:
        """A node over the names of outputs and steps; or, with True, one that the model gives."""
        if not isinstance(node, Call):
            return node, node != END
        if node.op == "time_when":
            [(test, is_plain)] = args
            assert isinstance(test, Call)
            sides = [self._as_curve((side, is_plain)) for side in test.args]
            return self._step(node.op, Call(test.op, tuple(sides))), False
        if node.op in ENDPOINTS:
            curve, *times = map(self._as_curve, args)
            times = [self._as_number(time, Num(0)) for time in times] or [Num(0), END]
            return self._step(node.op, curve, *times), False
        if all(is_plain for _, is_plain in args):
            return node, True
        if node.op == "if" and args[0][1]:  # a comparison is no output
            test = node.args[0]
            assert isinstance(test, Call)
            sides = tuple(self._as_curve((side, True)) for side in test.args)
            args = [(Call(test.op, sides), False), *args[1:]]
        return Call(node.op, tuple(map(self._as_curve, args))), False

    def _as_curve(self, part: tuple[Expr, bool]) -> Expr:
        expr, is_plain = part
        if not is_plain:
            return expr
        if (value := fold(expr)) is not None:
            return Num(value)
        return self._outputs.setdefault(expr, Name(f"output {len(self._outputs)}"))

    def _as_number(self, curve: Expr, time: Expr) -> Expr:
        if not any(name.startswith("output") for name in names(curve)):
            return curve
        return self._step("value_at", curve, time)

    def _step(self, op: str, *args: Expr) -> Name:
        return self._steps.setdefault(Call(op, args), Name(f"step {len(self._steps)}"))

    def __call__(
        self,
        run: Run,
        numbers: np.ndarray,
        directions: Directions,
        end: np.ndarray,
        reach: float = np.inf,
        only: int | None = None,
    ) -> list[np.ndarray]:
        """Each number, and then `(2 * segments, ...)` for each path; or `only` the number there.

        All come with their derivatives. The run has the setting `numbers`, and cannot go beyond
        `reach`. A condition that is never met has an infinite time.
        """

        if self._sampled and self.times is not None:
            found = self._sampled(run(numbers, directions, self.times))
            if np.isfinite(found).all():
                return [*found] if only is None else [found[only]]

        def at(wanted: Sequence[Expr | Along], step: np.ndarray | None) -> "_Evaluation":
            own, own_end = numbers, end.copy()
            if step is not None:
                own = run.moved(numbers, directions, step)
                own_end[0] += step @ end[1:]
            work = _Evaluation(self, run, own, directions, own_end, reach)
            work.results = [
                np.array(work.along(*x) if isinstance(x, Along) else work.number(x)) for x in wanted
            ]
            return work

        wanted = [*self._numbers, *self._paths] if only is None else [self._numbers[only]]
        work = at(wanted, None)
        for result, each in zip(work.results, wanted):
            is_abrupt = work.rests_on_abrupt(getattr(each, "expr", each))
            is_finite = np.isfinite(result)
            if not (is_abrupt or (is_finite[..., :1] & ~is_finite).any()):
                continue
            for j, step in enumerate(_STEP * np.eye(len(end) - 1), 1):
                if is_abrupt or not is_finite[..., j].all():
                    sides = np.full((2, *result.shape[:-1]), np.nan)
                    for i, sign in enumerate((1, -1)):
                        with suppress(SolveError), np.errstate(invalid="ignore"):
                            moved = at([each], sign * step).results[0][..., 0]
                            sides[i] = (moved - result[..., 0]) / (sign * _STEP)
                    result[..., j] = _mean_of_finite(sides, otherwise=result[..., j])
        return work.results


def _mean_of_finite(values: np.ndarray, otherwise: np.ndarray) -> np.ndarray:
    """Along the first axis."""
    counts = np.isfinite(values).sum(axis=0)
    sums = np.where(np.isfinite(values), values, 0.0).sum(axis=0)
    return np.where(counts > 0, sums / np.maximum(counts, 1), otherwise)


class _Evaluation:
    """One run, and the steps that have been worked out on it."""

    def __init__(
        self,
        plan: Endpoints,
        run: Run,
        numbers: np.ndarray,
        directions: Directions,
        end: np.ndarray,
        reach: float,
    ) -> None:
        self.width, self.reach, self.steps = len(end), reach, plan.steps
        self.results: list[np.ndarray] = []
        self.abrupt: set[str] = set()  # the steps whose derivatives cannot be trusted
        self.is_abrupt = False  # the same, of the step in hand
        self.tolerance, self.known = _TOLERANCE * run.solver.rtol, {END.name: end}
        sample, self.times = partial(run, numbers, directions), plan.times
        if self.times is not None:
            self.table = sample(self.times)
            return
        events = np.vstack([run.events(numbers, directions), run.landmarks(self.width)])
        segments = max((path.segments for path in plan._paths), default=1)
        capacity = min(max(len(events), segments), 240) + 16
        if plan._paths:
            events = np.vstack([events, np.arange(segments)[:, None] / segments * end])
        first = end if end[0] > 0 else constant(plan.latest or 1.0, self.width)
        self.has_firings, firings = run.columns.dependencies.has_events, None
        if self.has_firings:
            firings = Firings(partial(run.firings, numbers, directions), _SAFETY * self.tolerance)
        self.mesh = Mesh(sample, events, first, 5 if capacity > 64 else 9, capacity, firings)

    def _evaluated(self, expr: Expr, table: np.ndarray) -> np.ndarray:
        outputs = {f"output {i}": table[..., i, :] for i in range(table.shape[-2])}
        return with_tangents(expr, self.known | outputs, self.width)

    def _take_steps(self, expr: Expr) -> None:
        """Work out those that an expression reads."""
        for name in (name for name in names(expr) if name in self.steps and name not in self.known):
            call = self.steps[name]
            self._take_steps(call)
            self.is_abrupt = self.rests_on_abrupt(call)
            self.known[name] = getattr(self, call.op)(*call.args)
            self.abrupt |= {name} if self.is_abrupt else set()

    def rests_on_abrupt(self, expr: Expr) -> bool:
        return not self.abrupt.isdisjoint(names(expr))

    def number(self, expr: Expr) -> np.ndarray:
        self._take_steps(expr)
        return with_tangents(expr, self.known, self.width)

    def _curve(self, expr: Expr) -> Curve:
        return self.mesh.curve(self._evaluated(expr, self.mesh.table))

    def _resolved(self, expr: Expr, are_coarse: Callable[[Curve], np.ndarray]) -> Curve:
        """The curve, once no piece is too coarse, and none may hide a quick rise after an event."""
        curve = self._curve(expr)
        with np.errstate(invalid="ignore"):
            while self.mesh.refine(are_coarse(curve) | self._may_hide(curve)):
                curve = self._curve(expr)
        return curve

    def _may_hide(self, curve: Curve) -> np.ndarray:
        errors, spans = curve.errors, np.ptp(curve.samples[..., 0], axis=1)
        is_unresolved = errors > np.maximum(_UNRESOLVED * spans, self.tolerance * curve.sizes.max())
        return is_unresolved & self.mesh.is_event[:-1]

    def _covers(self, *times: np.ndarray) -> bool:
        """Extend the mesh to these times, if they are in order and within reach."""
        values = [0.0, *(float(time[0]) for time in times), self.reach]
        if not (np.diff(values) >= 0).all() or values[-2] == np.inf:
            return False
        if values[-2] > self.mesh.end * (1 + 1e-9):
            self.mesh.extend(constant(values[-2], self.width))
        return True

    def _extended(self, factor: float) -> bool:
        """Go on so many times as far, or as far as can be solved. Whether that is any further."""
        end = self.mesh.end
        further = min(factor * end, self.reach) - end
        for _ in range(_RETREATS if further > 0 else 0):
            with suppress(SolveError):
                self.mesh.extend(constant(end + further, self.width))
                return True
            further /= 2
        return False

    def value_at(self, expr: Expr, when: Expr) -> np.ndarray:
        time = self.number(when)
        if self.times is not None:
            return self._evaluated(expr, self.table[np.searchsorted(self.times, time[0])])
        if time[0] == 0:
            return self._evaluated(expr, self.mesh.start)
        if not self._covers(time):
            return constant(np.nan, self.width)
        if self.has_firings and not time[1:].any():  # a sample at T comes after `when t >= T`
            return self._evaluated(expr, self.mesh.exactly_at(time[0]))

        def are_coarse(curve: Curve) -> np.ndarray:
            piece = curve.piece_at(time[0])
            is_sampled = time[0] == curve.edges[piece + 1, 0] and not time[1:].any()
            own = (np.arange(len(curve.samples)) == piece) & (not is_sampled)
            return own & (curve.errors > self.tolerance * curve.sizes)

        return self._resolved(expr, are_coarse).at(time)

    def area(self, expr: Expr, start: Expr, end: Expr) -> np.ndarray:
        def over(first: np.ndarray, last: np.ndarray) -> np.ndarray:
            def are_coarse(curve: Curve) -> np.ndarray:
                inside = _overlapping(curve, first, last)
                total = curve.widths[inside] @ curve.sizes[inside]
                is_rough = curve.errors > self.tolerance * curve.sizes
                return (
                    inside & is_rough & (curve.errors * curve.widths > self.tolerance * total / 10)
                )

            part, pieces = self._resolved(expr, are_coarse).between(first, last)
            self.is_abrupt |= self.mesh.are_abrupt(pieces)
            return part.integral()

        return self._over_range(over, start, end)

    def peak(self, expr: Expr, start: Expr, end: Expr) -> np.ndarray:
        def over(first: np.ndarray, last: np.ndarray) -> np.ndarray:
            def are_coarse(curve: Curve) -> np.ndarray:
                part, pieces = curve.between(first, last)
                tops, found = part.tops()[0], np.zeros(len(curve.samples), bool)
                errors = curve.errors[pieces]
                is_rough = errors > self.tolerance * part.sizes.max()
                found[pieces] = is_rough & (tops + _SAFETY * errors >= tops.max())
                return found

            part, pieces = self._resolved(expr, are_coarse).between(first, last)
            tops, shares = part.tops()
            best = tops.argmax()
            piece = pieces.start + int(best)
            self.is_abrupt |= self.mesh.are_abrupt(slice(piece, piece + 1))
            return part.along_edges(np.asarray(best), np.asarray(shares[best]))

        return self._over_range(over, start, end)

    def _over_range(
        self, over: Callable[[np.ndarray, np.ndarray], np.ndarray], start: Expr, end: Expr
    ) -> np.ndarray:
        """An end at infinity is approached until the answer settles. If it never does, NaN."""
        first, last = self.number(start), self.number(end)
        if last[0] == first[0] < np.inf:
            last = last + constant(1e-12 * (first[0] or self.mesh.end), self.width)
        if last[0] < np.inf and self._covers(first, last):
            return over(first, last)
        if last[0] == np.inf and self._covers(first, 2 * first):
            before = over(first, constant(self.mesh.end, self.width))
            for _ in takewhile(self._extended, _EXTENSIONS):
                found = over(first, constant(self.mesh.end, self.width))
                if abs(found[0] - before[0]) < _SAFETY * self.tolerance * abs(found[0]):
                    return found
                before = found
        return constant(np.nan, self.width)

    def time_when(self, test: Call) -> np.ndarray:
        """The first time at which it holds."""
        above, below = test.args if test.op[0] == ">" else test.args[::-1]
        margin, is_strict = Call("-", (above, below)), len(test.op) == 1

        def touches(curve: Curve, noise: np.ndarray) -> np.ndarray:
            """The pieces at whose end it comes to hold, and an event at once sets it back."""
            first, last = curve.samples[:, [0, -1], 0].T
            return self.mesh.is_firing[1:] & (np.abs(last) <= noise) & (first < -noise)

        def first_met(curve: Curve) -> tuple[int, np.ndarray, np.ndarray, np.ndarray]:
            """The piece, or their number if there is none; with all tops, shares and noise."""
            noise = self.tolerance * np.maximum(self._curve(above).sizes, curve.sizes)
            noise = np.maximum(noise, _NOTHING * curve.sizes.max())
            tops, shares = curve.tops()
            is_met = tops > noise  # an asymptote is never passed, nor reached but by rounding
            is_met |= touches(curve, noise)
            if not is_strict:
                starts, sizes = curve.edges[:-1, 0], curve.sizes
                earlier = sizes[np.maximum(np.searchsorted(starts, _BEFORE * starts) - 1, 0)]
                arrives = (np.maximum(earlier, sizes) > _CLEAR * sizes.max()) | (starts == 0)
                is_met |= arrives & (curve.samples[..., 0] >= 0).any(axis=1)
            return int(np.append(is_met, True).argmax()), tops, shares, noise

        def are_coarse(curve: Curve) -> np.ndarray:
            piece, tops, _, noise = first_met(curve)
            errors = curve.errors
            return (np.arange(len(tops)) <= piece) & (errors > noise) & (_SAFETY * errors > -tops)

        at_start = self._evaluated(margin, self.mesh.start)[0]
        if (at_start > 0 if is_strict else at_start >= 0) and not self.mesh.starts_with_event:
            return constant(0.0, self.width)
        for factor in (*_EXTENSIONS, 1):
            curve = self._resolved(margin, are_coarse)
            piece, tops, shares, noise = first_met(curve)
            if np.isnan(tops[:piece]).any():
                return constant(np.nan, self.width)
            if piece < len(tops):
                while piece and tops[piece - 1] > 0 < curve.samples[piece, 0, 0]:
                    piece -= 1  # it had been met there already, though within the noise
                if curve.samples[piece, 0, 0] >= 0 and (piece == 0 or self.mesh.is_event[piece]):
                    return curve.edges[piece]
                if touches(curve, noise)[piece] and tops[piece] <= noise[piece]:
                    return curve.edges[piece + 1]
                self.is_abrupt |= self.mesh.are_abrupt(slice(piece, piece + 1))
                return curve.root(piece, shares[piece])
            if not self._extended(factor):
                break
        return constant(np.inf, self.width)

    def along(self, expr: Expr, segments: int) -> np.ndarray:
        """For each segment the value at its end, and then the greatest one before that.

        One maximum for each would have a kink wherever both of its ends are as high.
        """
        end = self.known[END.name]
        self._take_steps(expr)

        def are_coarse(curve: Curve) -> np.ndarray:
            tops, errors = curve.tops()[0], curve.errors
            is_near = tops + _SAFETY * errors > min(tops.max(), 0)
            is_rough = errors > _SAFETY * self.tolerance * curve.sizes.max()
            return _overlapping(curve, 0 * end, end) & is_near & is_rough

        curve = self._resolved(expr, are_coarse)
        count = curve.piece_at(end[0] * (1 - 1e-12)) + 1
        curve = Curve(curve.edges[: count + 1], curve.samples[:count])
        middles = curve.edges[:-1, 0] + curve.widths / 2
        segment = (middles / end[0] * segments).astype(int)
        is_last = np.append(segment[1:] != segment[:-1], True)
        gaps = np.abs(curve.samples[1:, 0, 0] - curve.samples[:-1, -1, 0])
        goes_on = is_last[:-1] & (gaps <= self.tolerance * curve.sizes.max())
        tops, shares = curve.tops(np.column_stack([np.append(False, goes_on), is_last]))
        best = np.lexsort((tops, segment))[is_last]
        pieces = np.append(np.flatnonzero(is_last), best)
        return curve.along_edges(pieces, np.append(np.ones(segments), shares[best]))


def _overlapping(curve: Curve, first: np.ndarray, last: np.ndarray) -> np.ndarray:
    return (curve.edges[1:, 0] > first[0]) & (curve.edges[:-1, 0] < last[0])
