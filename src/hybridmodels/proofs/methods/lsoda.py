"""Solve from one stop to the next with LSODA, and redo the steps that passed over something."""

from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from hybridmodels.proofs.arithmetic.floats import FloatFunction
from hybridmodels.proofs.arithmetic.regions import INF

from .resolution import Resolution

_SPLIT = 16  # how many steps take the place of one that was rejected
_REJECTIONS = 300  # between two stops
_BLOCK = 64  # steps that are checked at once after a rejection; without one, the number grows
_OPEN_RTOL, _OPEN_ATOL = 1e-8, 1e-10
"""How uncertain intervals may leave a step: relative to the state, and to its usual size. Both are
a hundredth of what a witness allows for the errors of the whole solve."""
_HOP = 1e-13
"""At a jump in a rate, LSODA may ask for steps that are too short to change the time or the state.
An Euler step of this share of the time then crosses it."""
_CREEPING, _MOST_HOPS = 20, 100  # steps shorter than a hop before one is made; hops in a stretch


class Accuracy(NamedTuple):
    rtol: float
    atol: float  # as a share of each state's usual size
    least_steps: int
    most_steps: int


ROUGH, CAREFUL = Accuracy(1e-8, 1e-12, 0, 1200), Accuracy(1e-11, 1e-14, 300, 12_000)


class _LsodaStep(NamedTuple):
    t: float
    y: np.ndarray
    inside: Any  # the states as a function of time, within the step


class Integrator(NamedTuple):
    """`slope` takes the time and the states as one list. `sizes` are the states' usual ones."""

    slope: FloatFunction
    resolution: Resolution
    sizes: np.ndarray
    accuracy: Accuracy
    points: int  # in each step

    def __call__(self, t: float, y: np.ndarray, stop: float) -> Iterator[tuple[float, np.ndarray]]:
        """Integrate from the states y at time t, and yield (time, states), `points` for each step.

        It ends at `stop`, or earlier if the solver fails or runs out of steps.
        """
        for step in islice(self._accepted(t, y, stop), self.accuracy.most_steps):
            if self.points > 1:
                between = np.linspace(t, step.t, self.points + 1)[1:-1]
                yield from zip(between.tolist(), step.inside(between).T)
            t = step.t
            yield t, step.y

    def _accepted(self, t: float, y: np.ndarray, stop: float) -> Iterator[_LsodaStep]:
        """The solver's steps from (t, y) to `stop`, checked to skip no pole or switch.

        Steps are checked in blocks, with intervals. One that fails is taken again in shorter ones.
        """
        longest = stop / self.accuracy.least_steps if self.accuracy.least_steps else INF
        if not self.resolution.watched:
            yield from self._steps(t, y, stop, longest)
            return
        # Each rejected step is a stretch with a shorter limit on steps, inside the one before it.
        stretches = [(stop, longest)]
        peak = np.abs(y)
        block_size, rejections = 4 * _BLOCK, 0
        while stretches and rejections <= _REJECTIONS:
            steps = self._steps(t, y, *stretches[-1])
            while block := list(islice(steps, block_size)):
                sound = self._count_sound(t, y, block, peak)
                for step in block[:sound]:
                    t, y, peak = step.t, step.y, np.maximum(peak, np.abs(step.y))
                    yield step
                if sound < len(block):
                    stretches.append((block[sound].t, (block[sound].t - t) / _SPLIT))
                    block_size, rejections = _BLOCK, rejections + 1
                    break
                block_size *= 4
            else:
                if t < stretches[-1][0]:
                    return
                stretches = [stretch for stretch in stretches if stretch[0] > t]

    def _count_sound(
        self, t: float, y: np.ndarray, block: list[_LsodaStep], peak: np.ndarray
    ) -> int:
        """How many steps of `block`, from (t, y), precede the first that may skip a feature.

        A step is sound if what intervals leave uncertain in it is within tolerance. `peak` has the
        greatest size of each state so far, which scales that tolerance.
        """
        times, ends = np.array([t, *(s.t for s in block)]), np.array([y, *(s.y for s in block)])
        middles = [s.inside((start + s.t) / 2) for start, s in zip(times, block)]
        uncertainty = self.resolution.uncertainty(times, ends, np.array(middles))
        allowed = _OPEN_RTOL * np.abs(ends[:-1]) + _OPEN_ATOL * np.maximum(self.sizes, peak)
        # A jump cannot be placed more finely than a hop. It may be as high as the ends show.
        for i in np.flatnonzero(np.diff(times) <= 2 * _HOP * times[1:]):
            before, after = (self.slope([times[j], *ends[j]]) for j in (i, i + 1))
            allowed[i] += 2 * _HOP * times[i] * np.abs(after - before)
        return int(np.logical_and.accumulate((uncertainty <= allowed).all(axis=1)).sum())

    def _steps(self, t: float, y: np.ndarray, stop: float, longest: float) -> Iterator[_LsodaStep]:
        """LSODA's steps from (t, y) to `stop`, none longer than `longest`.

        Where it gets stuck at a jump in a rate, a tiny Euler step crosses the jump and it starts
        again.
        """
        for _ in range(_MOST_HOPS):
            for step in self._lsoda(t, y, stop, longest):
                t, y = step.t, step.y
                yield step
            end = min(t * (1 + _HOP), stop)
            if end == t or not self.resolution.has_switches:
                return
            line = _line(t, y, self.slope([t, *y]))
            t, y = end, line(end)
            yield _LsodaStep(t, y, line)
            if t == stop:
                return

    def _lsoda(self, t: float, y: np.ndarray, stop: float, longest: float) -> Iterator[_LsodaStep]:
        """The steps of one run of SciPy's LSODA from (t, y), none longer than `longest`.

        It ends at `stop`, on failure, or after many tiny steps, which mean that it is stuck at a
        switch.
        """
        from scipy.integrate import LSODA

        early, late = np.nextafter(t, stop), np.nextafter(stop, t)  # the rates may jump at the ends
        rate = self.slope([early, *y])
        if not np.isfinite(rate).all() or not np.isfinite(y).all():
            return
        atol: Any = self.sizes * self.accuracy.atol
        # A first step far below both the fastest time scale and the length of the stretch.
        first_step = min(
            1e-6 * np.fmin.reduce(self.sizes / np.abs(rate), initial=1.0), (stop - t) / 1000
        )
        solver = LSODA(
            lambda t, y: self.slope([min(max(t, early), late), *y]),
            t,
            y,
            stop,
            first_step=min(max(first_step, 1e-14 * t), stop - t),
            rtol=self.accuracy.rtol,
            atol=atol,
            max_step=longest,
        )
        dense = self.points > 1 or self.resolution.watched
        tiny_steps = 0
        while (
            tiny_steps < _CREEPING
            and solver.status == "running"
            and solver.step() is None
            and solver.t > t
        ):
            if self.resolution.has_switches and solver.t - t < _HOP * t:
                tiny_steps += 1
            t = solver.t
            yield _LsodaStep(t, solver.y.copy(), solver.dense_output() if dense else None)


def _line(start: float, y: np.ndarray, rate: np.ndarray) -> Callable[[Any], np.ndarray]:
    """The function of time that is y at `start` and has the constant derivative `rate`."""
    return lambda t: (y + np.multiply.outer(t - start, rate)).T
