"""What a fitted equation expects of a new run, solved by the program that fitted it."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from hybridmodels.decisions.separation import Expectation
from hybridmodels.discovery.search.ranking import FLOOR, FormulaFit
from hybridmodels.equations import Dose
from hybridmodels.expressions import Expr, Name, Num, fold, names, substitute
from hybridmodels.expressions.builders import call
from hybridmodels.optimizers.shooting import ShootingProblem
from hybridmodels.simulation.batches import Batch, BatchLayout
from hybridmodels.simulation.restarts import Restarts

from .smoothing import SmoothedData
from .time_courses import TimeCourses

_MOST_TIMES = 21


def forecast_times(courses: TimeCourses) -> np.ndarray:
    """Even times over the longest span, as many as the compiled program has room for."""
    room = courses.problem.program.buckets[0].batch.ts.shape[1]
    return np.linspace(0, courses.problem.data.time.max(), min(_MOST_TIMES, room))


def forecast_doses(courses: TimeCourses) -> list[Dose]:
    """The doses of `NewRuns`, one by one: those of the first run, timed from its first sample."""
    table, inputs = courses.problem.data, courses.roles.inputs
    rows, origin = slice(*table.offsets[:2]), float(courses.time[0])

    def with_numbers(expr: Expr, time: float, kept: Collection[str]) -> Expr:
        """With each column that is not `kept` as the first run has it at that time."""
        numbers = {}
        for name in (table.columns.keys() & names(expr)) - {*kept, *courses.roles.measured}:
            cells = table.columns[name][rows]
            filled = np.isfinite(cells)
            if filled.any():
                numbers[name] = Num(float(np.interp(time, table.time[rows][filled], cells[filled])))
        return substitute(expr, numbers)

    found = []
    for dose in courses.roles.statements.doses:
        times, kept = [], set(inputs) - {dose.column}
        if dose.column:
            times += table.time[rows][np.nan_to_num(table.columns[dose.column][rows]) != 0].tolist()
        for stated in dose.times:
            when = with_numbers(call("-", stated, origin) if origin else stated, 0.0, kept)
            if names(when):  # it follows an input, which each new run sets anew
                found.append(Dose(dose.state, with_numbers(dose.amount, 0.0, kept), (when,)))
            else:
                times.append(fold(when))
        found += [
            Dose(dose.state, with_numbers(dose.amount, time, kept), (Num(time),))
            for time in times
            if 0 <= time < table.time.max()
        ]
    return found


class NewRuns:
    """The first run, with its doses, repeated from other starts and with constant inputs.

    `problem` has whole runs and the fit's formula. Its `shared` unknowns begin with the formula's
    constants, which have lost these `signs`.
    """

    def __init__(
        self,
        problem: ShootingProblem,
        shared: np.ndarray,
        fit: FormulaFit,
        signs: np.ndarray,
        smoothed: SmoothedData,
    ) -> None:
        self._problem, self._shared, self._smoothed = problem, shared, smoothed
        self._covariance = fit.covariance * np.outer(signs, signs)
        self._tolerances = fit.point.prediction.tolerances._replace(rtol=FLOOR)
        self._times, roles = forecast_times(smoothed.courses), smoothed.courses.roles
        self._outputs = [problem.program.layout.outputs.index(Name(n)) for n in roles.measured]
        self._without_inputs = None if roles.inputs else self._with_inputs(np.zeros(0))

    def __call__(self, settings: np.ndarray) -> Expectation | None:
        """For these starts and then inputs. The starts are as unsure as the data."""
        starts, inputs = np.split(settings, [len(self._smoothed.sizes)])
        problem = self._without_inputs or self._with_inputs(inputs)
        x = np.append(self._shared, np.tile(starts, len(problem.data)))
        solved = problem.solve(x, self._tolerances)
        if solved.failure:
            return None
        table = solved.outputs[0][0, : len(self._times)][:, self._outputs]
        sensitivities = table.reshape(-1, table.shape[-1])[:, 1:]
        by_constants = sensitivities[:, : len(self._covariance)]
        by_start = sensitivities[:, -len(starts) :][:, : len(self._outputs)] * self._smoothed.noise
        covariance = by_constants @ self._covariance @ by_constants.T + by_start @ by_start.T
        return Expectation(table[..., 0], covariance)

    def _with_inputs(self, values: np.ndarray) -> ShootingProblem:
        program, names = self._problem.program, self._smoothed.courses.roles.inputs
        bucket, inputs = program.buckets[0], dict(zip(names, values))
        bucket = bucket._replace(batch=_one_run(bucket.batch, program.layout, self._times, inputs))
        return replace(self._problem, program=replace(program, buckets=[bucket]))


def _one_run(
    batch: Batch, layout: BatchLayout, times: np.ndarray, inputs: dict[str, float]
) -> Batch:
    """A batch of the same shapes, and so of the same program, that solves only its first run.

    That run has these times and constant inputs. All others end at time 0.
    """
    assert batch.restarts is not None
    ts, slot = np.zeros_like(batch.ts), np.full_like(batch.restarts.slot, -1)
    ts[0], slot[0, 0] = times[np.minimum(np.arange(ts.shape[1]), len(times) - 1)], 0
    changes: dict[str, object] = {"ts": ts, "restarts": Restarts(batch.restarts.times, slot)}
    if batch.stop is not None:
        changes["stop"] = np.minimum(np.indices(batch.stop.shape, np.int32)[1], len(times) - 1)
    if layout.constant:
        changes["constant"] = constant = batch.constant.copy()
        constant[0] = [inputs.get(name, old) for name, old in zip(layout.constant, constant[0])]
    if layout.varying:
        changes["pieces"] = pieces = batch.pieces.copy()
        for i, name in enumerate(layout.varying):
            if name in inputs:
                pieces[0, :, 1:, i] = inputs[name], 0.0  # the value and the slope
    return batch._replace(**changes)
