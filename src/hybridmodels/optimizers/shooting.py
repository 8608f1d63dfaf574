"""Multiple shooting: fit each experiment in intervals, each of which has a start of its own.

Over many periods a small error of frequency puts a model out of phase with its data, and the
objective has a minimum for each whole period that it is out. Over short intervals it has few.
Intervals are not constrained to meet. Instead they are joined two at a time, and fitted again.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from hybridmodels.inference.latent import LatentNormal
from hybridmodels.inference.likelihood import FAMILIES
from hybridmodels.inference.point import Failure, Prediction
from hybridmodels.inference.problem import Problem
from hybridmodels.inference.transforms import STEP_SHARE, ParameterSpace
from hybridmodels.inference.unknowns import Unknowns
from hybridmodels.models.values import Entry
from hybridmodels.runtime.workers import run_all
from hybridmodels.simulation.batches import Bucket
from hybridmodels.simulation.program import Solved, Tolerances
from hybridmodels.simulation.restarts import Restarts
from hybridmodels.solvers import Solver

from .descent import COARSE, descend
from .horizon import with_least_noise

_LEAST_TIMES = 3  # in an interval; with fewer, its free start leaves little for the constants
_STEPS, _TOLERANCE = 60, 0.1  # of each descent, which only has to reach the right basin


class Intervals(NamedTuple):
    """Where intervals begin. Up to the first of these, an experiment has the model's own start."""

    rows: np.ndarray
    """Of the table, in increasing order. Each is the first row at the time of some sample."""
    starts: np.ndarray
    """A guess at the states there: (intervals, states)."""
    sizes: np.ndarray
    """The typical size of each state."""
    lowest: np.ndarray
    """The lower bound of each state."""


@dataclass(frozen=True, eq=False, kw_only=True)
class ShootingProblem(Problem):
    """A problem whose local unknowns are the starts of intervals.

    So `unknowns.experiments` and `observations.experiment` count intervals, which keeps the matrix
    an arrowhead. Constants that belong to one experiment span its intervals, and count as shared.
    """

    places: np.ndarray
    """Where each unknown of the uncut problem is."""
    _experiment: np.ndarray  # of each observation
    _local: np.ndarray  # the program's local values, with zeros for the unknowns
    _local_places: tuple[np.ndarray, np.ndarray]  # of those: in `_local`, and among the unknowns

    def solve(self, x: np.ndarray, tolerances: Tolerances) -> Solved:
        """All of the program's outputs with their derivatives, whether observed or not."""
        return self.program(*self._arguments(x), tolerances, derivatives=True)

    def _arguments(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        there, here = self._local_places
        local = self._local.copy()
        local.ravel()[there] = x[here]
        return x[: self.unknowns.model_size - self._own_count * len(local)], local

    @property
    def _own_count(self) -> int:
        """How many constants each experiment has to itself."""
        return len(self.values.local)

    def _prediction(self, result: Solved, tolerances: Tolerances) -> Prediction | Failure:
        found = super()._prediction(result, tolerances)
        if isinstance(found, Failure) or not self._own_count or found.mean.shape[1] == 1:
            return found
        sigma = None if found.sigma is None else self._by_experiment(found.sigma)
        return found._replace(mean=self._by_experiment(found.mean), sigma=sigma)

    def _by_experiment(self, table: np.ndarray) -> np.ndarray:
        """The table with columns of their own for the constants of each experiment."""
        end = table.shape[1] - len(self.model.states)
        shared, own, starts = np.hsplit(table, [end - self._own_count, end])
        apart = np.zeros((len(table), len(self.data), self._own_count))
        apart[np.arange(len(table)), self._experiment] = own
        return np.hstack([shared, apart.reshape(len(table), -1), starts])


def cut(problem: Problem, intervals: Intervals, room: int = 0) -> ShootingProblem:
    """The problem in intervals. Cuts with the same `room` share a compiled program.

    `room` is a number of intervals that none of them exceeds in any experiment.
    """
    data, states = problem.data, len(problem.model.states)
    experiment = data.experiment_of_rows()[intervals.rows]
    slot = _ranks(experiment)
    times = np.full((len(data), max(room, slot.max() + 1)), np.inf)
    times[experiment, slot] = data.time[intervals.rows]
    program = replace(
        problem.program,
        buckets=[_with_restarts(bucket, times) for bucket in problem.program.buckets],
        typical=np.append(problem.unknowns.typical, intervals.sizes),
    )

    own = len(problem.values.local)
    local = np.zeros((len(data), own + states * (1 + times.shape[1])))
    local[:, own : own + states] = intervals.sizes
    numbered = np.arange(local.size).reshape(local.shape)
    restarted = numbered[:, own + states :].reshape(*times.shape, states)
    there = np.append(numbered[:, :own], restarted[experiment, slot])
    unknowns, places = _unknowns(problem, intervals)
    here = np.append(
        places[problem.unknowns.shared_size :], np.arange(unknowns.shared_size, len(unknowns))
    )

    size, observations = len(unknowns), problem.observations
    constants = LatentNormal.none(size)
    return ShootingProblem(
        columns=problem.columns,
        noise=problem.noise,
        unknowns=unknowns,
        space=unknowns.space,
        observations=observations._replace(experiment=_interval_of_each(problem, intervals.rows)),
        latent=LatentNormal(*map(partial(_placed, places), problem.latent, constants)),
        program=program,
        states_at=problem.states_at,
        places=places,
        _experiment=observations.experiment,
        _local=local,
        _local_places=(there, here),
    )


def _ranks(labels: np.ndarray) -> np.ndarray:
    """For sorted labels, how many equal ones come before each."""
    return np.arange(len(labels)) - np.searchsorted(labels, labels)


def _placed(places: np.ndarray, values: np.ndarray, others: np.ndarray) -> np.ndarray:
    """A copy of `others` with `values` at `places`."""
    found = others.copy()
    found[places] = values
    return found


def _with_restarts(bucket: Bucket, times: np.ndarray) -> Bucket:
    """`times` has a row for each experiment of the table."""
    own = times[bucket.experiments]
    slots = []
    for restarts, ts in zip(own, bucket.batch.ts):
        last = np.searchsorted(restarts, ts, "right") - 1
        slots.append(np.where(restarts[last] == ts, last, -1))
    return bucket._replace(batch=bucket.batch._replace(restarts=Restarts(own, np.array(slots))))


def _interval_of_each(problem: Problem, rows: np.ndarray) -> np.ndarray:
    """For each observation. One that depends on no start is counted with its neighbours."""
    observations = problem.observations
    interval = np.searchsorted(rows, observations.row, "right") - 1
    inside = (interval >= 0) & (rows[interval] >= problem.data.offsets[observations.experiment])
    nearest = np.maximum.accumulate(np.where(inside, np.arange(len(inside)), inside.argmax()))
    return interval[nearest]


def _unknowns(problem: Problem, intervals: Intervals) -> tuple[Unknowns, np.ndarray]:
    """Those of the problem in intervals, and the places of the problem's own among them."""
    old, values, count = problem.unknowns, problem.values, len(intervals.rows)
    per_experiment = len(old) - old.shared_size
    shared = (*values.shared, Entry("per experiment", np.ones(per_experiment)))
    starts = tuple(Entry(f"{state} at a start", np.ones(())) for state in problem.model.states)
    new = Unknowns(
        values._replace(shared=shared, local=starts),
        old.noise_sd_names,
        replace(problem.data, names=tuple(map(str, range(count)))),
        {},
    )
    places = np.r_[
        : old.model_size, new.model_size : new.shared_size, old.model_size : new.model_size
    ]
    first = np.zeros(new.shared_size)
    new.start = _placed(places, old.start, np.append(first, intervals.starts))
    of_starts = new.space._replace(
        lower=np.append(first, np.tile(intervals.lowest, count)),
        scale=np.append(first, np.tile(intervals.sizes / STEP_SHARE, count)),
    )
    new.space = ParameterSpace(*map(partial(_placed, places), problem.space, of_starts))
    return new, places


def shoot(
    problem: Problem, start: np.ndarray, count: int, others: Iterable[np.ndarray] = ()
) -> Iterator[np.ndarray]:
    """`start` after each stage: fitted in `count` intervals, in half as many, and so on.

    The last is a start for an ordinary fit. `others` compete with it in the first stage. There is
    no stage if the experiments are too short to cut, or no interval can be solved.
    """
    dependencies = problem.columns.dependencies
    if dependencies.has_events or dependencies.has_algebraic:
        raise ValueError(
            "Shooting gives every state a free start in each interval, which events and algebraic "
            "states do not allow. Leave it out."
        )
    intervals = _first_intervals(problem, start, count)
    number = 1 + _ranks(problem.data.experiment_of_rows()[intervals.rows])
    room = int(number.max(initial=0))
    tolerances = problem.tolerances._replace(rtol=max(problem.solver.rtol, COARSE))
    problem = with_least_noise(problem)

    starts = [start, *others]
    while len(number):
        shooting = cut(problem, intervals, room)
        run = partial(descend, shooting, tolerances=tolerances, steps=_STEPS, tolerance=_TOLERANCE)
        placed = [_placed(shooting.places, x, shooting.unknowns.start) for x in starts]
        best = min(run_all(run, placed), key=lambda descent: descent.value).point
        if best is None:
            break
        starts, kept = [best.x[shooting.places]], number % 2 == 0
        fitted = shooting.unknowns.split(best.x)[1]
        intervals = intervals._replace(rows=intervals.rows[kept], starts=fitted[kept])
        number = number[kept] // 2
        yield starts[0]


def _first_intervals(problem: Problem, x: np.ndarray, count: int) -> Intervals:
    """Up to `count` in each experiment, with equally many samples. The first is not listed."""
    data, sampled = problem.data, np.unique(problem.observations.row)
    rows = []
    for first, end in zip(data.offsets[:-1], data.offsets[1:]):
        times = np.unique(data.time[sampled[(sampled >= first) & (sampled < end)]])
        parts = np.array_split(times, max(min(count, len(times) // _LEAST_TIMES), 1))
        rows += [first + np.searchsorted(data.time[first:end], part[0]) for part in parts[1:]]
    paths = _guessed_paths(problem, x)
    sizes = np.sqrt(np.mean(paths**2, axis=0))
    system = problem.model.equations
    is_species = np.isin(problem.model.states, system.species if system else ())
    lowest = np.where(is_species, 0.0, -np.inf)
    rows = np.array(rows, int)
    return Intervals(rows, np.maximum(paths[rows], lowest), np.where(sizes > 0, sizes, 1.0), lowest)


def _guessed_paths(problem: Problem, x: np.ndarray) -> np.ndarray:
    """The states at every row: between their measurements, or else as the model has them at `x`."""
    data, observations, states = problem.data, problem.observations, problem.model.states
    paths = np.full((len(data.time), len(states)), np.nan)
    for q, (name, noise) in enumerate(problem.noise.items()):
        if name not in states:
            continue
        values = observations.observed
        if FAMILIES[noise.family].positive_mean:  # a count of 0 is no start for a mean
            values = np.where(values > 0, values, 0.5)
        for e in np.unique(observations.experiment[observations.quantity == q]):
            own = (observations.quantity == q) & (observations.experiment == e)
            rows = slice(*data.offsets[e : e + 2])
            times = data.time[observations.row[own]]
            paths[rows, states.index(name)] = np.interp(data.time[rows], times, values[own])
    if np.isnan(paths).any():
        # Any row may be asked for, which a recurrence has no value at. Its ODE will do for a guess.
        solver = problem.solver if problem.solver.calculus == "ode" else Solver()
        whole = Problem.build(problem.model_at(x), data, solver, whole_paths=True)
        simulated = whole.predict(whole.unknowns.start, derivatives=False)
        if not isinstance(simulated, Failure) and simulated.states is not None:
            paths = np.where(np.isnan(paths), simulated.states, paths)
    return np.nan_to_num(paths)
