"""Differential equations for measured trajectories, as a task for the search."""

from collections.abc import Iterator

import numpy as np

from hybridmodels.discovery.library.formula_space import FormulaSpace
from hybridmodels.discovery.library.terms import Formula
from hybridmodels.discovery.search.ranking import FLOOR, FormulaFit
from hybridmodels.discovery.search.regression import Response
from hybridmodels.discovery.search.subsample import LARGE
from hybridmodels.inference.autocorrelation import series_of
from hybridmodels.inference.likelihood import FAMILIES
from hybridmodels.optimizers.shooting import Intervals, cut
from hybridmodels.uncertainty.lack_of_fit import QuantityResiduals

from .forecasts import NewRuns
from .formula_constants import FormulaConstants
from .linearisation import linearise
from .refitting import Refitter
from .smoothing import SmoothedData
from .time_courses import TimeCourses

_TIMES_PER_INTERVAL = 5  # at least, where an oscillation is cut
_TIMES_AFTER_DOSE = 3  # at least, for a free start there to leave something for the constants
_ROOM = 32  # intervals of a single run: up to so many, all tables share a compiled program
# A whole run is followed if so small a share of the variance is left, or no more than so many times
# what is left in intervals.
_FOLLOWED, _FOLLOWED_RATIO = 0.05, 4


class Trajectories:
    """The task of explaining trajectories by `x' = f(x, u)` or `x'' = f(x, x', u)`.

    It is fitted by multiple shooting. The first stage has an interval for each period of an
    oscillation, and after each dose. Further stages halve their number, down to whole runs.
    """

    def __init__(self, smoothed: SmoothedData, space: FormulaSpace) -> None:
        self.smoothed, self.space = smoothed, space
        self.courses = courses = smoothed.courses
        observations, table = courses.problem.observations, courses.problem.data
        self.series = series_of(observations.experiment, courses.column, courses.stop)
        self.fingerprint = (
            table.time,
            table.columns,
            table.below,
            courses.roles,
            courses.order,
            space,
        )

        self._firsts = _stages(courses, smoothed.periods)
        self.stages = len(self._firsts)
        lowest = np.where(space.signed, -np.inf, smoothed.lowest[: len(smoothed.sizes)])
        room = np.bincount(np.searchsorted(table.offsets, courses.row[self._firsts[0]], "right"))
        room = max(room.max(), _ROOM if len(table) == 1 else 0)
        self._problems = []
        for firsts in self._firsts:
            intervals = Intervals(
                courses.row[firsts], smoothed.path[firsts], smoothed.sizes, lowest
            )
            self._problems.append(cut(courses.problem, intervals, room))
        self._first_path, self._least_starts = _first_path(smoothed), _least_starts(smoothed)
        self._refitter = Refitter(
            courses.with_table_times(),
            space,
            courses.roles.statements,
            smoothed.sigma,
            smoothed.sizes,
        )

    def refit(
        self, formula: Formula, near: FormulaFit | None, stage: int, rival: float
    ) -> FormulaFit | None:
        """Fit from starts on the path of `near`, or on the smoothed data."""
        problem = self._problems[stage]
        path = self.smoothed.path_of(near) if near else self._first_path
        shared = (near.point.x if near else problem.unknowns.start)[: problem.unknowns.shared_size]
        start = np.append(shared, np.maximum(path[self._firsts[stage]], self._least_starts))
        brief = len(path) > LARGE  # a search on a part of the table has found the constants
        return self._refitter(problem, start, formula, near, rival, brief)

    def linearise(self, fit: FormulaFit | None, stage: int) -> Response:
        """About a fit or, to begin with, the smoothed data. No interval spans a dose."""
        firsts = {segment.start for segment in self.courses.segments}
        firsts = sorted(firsts.union(self._firsts[stage].tolist()) if fit else firsts)
        intervals = map(slice, firsts, [*firsts[1:], len(self.courses.time)])
        usable = [stops for stops in intervals if len(self.courses.sampled(stops)) > 1]
        return linearise(self.smoothed, fit, usable)

    def quantities(self, fit: FormulaFit) -> Iterator[QuantityResiduals]:
        return self._refitter.quantities(fit, starts=len(self.courses.runs))

    def follows(self, whole: FormulaFit, in_intervals: FormulaFit) -> bool:
        """Whether a fit of whole runs stays near the data, or about as near as one in intervals."""
        courses, values = self.courses, self.courses.values
        variance = courses.by_column((values - courses.by_column(values)[courses.column]) ** 2)
        sd = (np.sqrt(variance) + FLOOR * courses.scale)[courses.column]
        left, left_in_intervals = (
            np.mean(((values - fit.point.mean) / sd) ** 2) for fit in (whole, in_intervals)
        )
        return bool(left < max(_FOLLOWED, _FOLLOWED_RATIO * left_in_intervals))

    def new_runs(self, fit: FormulaFit) -> NewRuns:
        """What the fit expects of other experiments."""
        constants = FormulaConstants(fit.formula, self.space.signed)
        problem = self._problems[-1]
        shared = fit.point.x[: problem.unknowns.shared_size]
        problem, shared = self._refitter.bound(problem, constants, shared)
        return NewRuns(problem, shared, fit, constants.signs, self.smoothed)


def _stages(courses: TimeCourses, periods: np.ndarray) -> list[np.ndarray]:
    """For each stage, the first stop of each interval. `periods` has a count for each segment."""
    whole_runs = [run.start for run in courses.runs]
    sampled = list(map(courses.sampled, courses.segments))
    most = np.array([len(stops) // _TIMES_PER_INTERVAL for stops in sampled])
    counts, found = np.maximum(np.minimum(np.round(periods), most), 1).astype(int), []
    while True:
        firsts = set(whole_runs)
        for stops, count in zip(sampled, counts):
            if len(stops) >= _TIMES_AFTER_DOSE:
                firsts.update(part[0] for part in np.array_split(stops, count))
        found.append(np.array(sorted(firsts)))
        if counts.max() == 1:
            break
        counts = np.maximum(counts // 2, 1)
    return found if len(found[-1]) == len(whole_runs) else [*found, np.array(whole_runs)]


def _first_path(smoothed: SmoothedData) -> np.ndarray:
    """The smoothed path, but 0 where 0 was measured with a sigma that may vanish with it."""
    courses, path = smoothed.courses, smoothed.path.copy()
    observations = courses.problem.observations
    by_expression = observations.noise_sd == len(courses.problem.unknowns.noise_sds)
    zero = by_expression & (observations.observed == 0)
    path[courses.stop[zero], courses.column[zero]] = 0.0
    return path


def _least_starts(smoothed: SmoothedData) -> np.ndarray:
    """For each state, the lowest first guess. It is above 0 where the noise model needs that."""
    courses, least = smoothed.courses, smoothed.lowest[: len(smoothed.sizes)].copy()
    for name, noise in courses.problem.noise.items():
        if FAMILIES[noise.family].positive_mean:
            column = courses.roles.measured.index(name)
            values = courses.values[courses.column == column]
            least[column] = values[values > 0].min(initial=1.0) / 2
    return least
