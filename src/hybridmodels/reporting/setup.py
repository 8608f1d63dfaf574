"""What a fit took the table and the model to mean: time, unstated starts and doses."""

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from hybridmodels.data.dataset import listing
from hybridmodels.equations import Dose
from hybridmodels.expressions import fold, names, to_text
from hybridmodels.inference.problem import Problem
from hybridmodels.simulation.dose_tables import SAME_TIME, read_doses

from .equations import unstated
from .sections import Section, number
from .tables import about_experiments, about_origins, between, inputs

SET_UP = "Set-up"
FittedPart = tuple[Problem, np.ndarray]
"""A problem and its unknowns."""


def setup(parts: Sequence[FittedPart], most: int) -> list[Section]:
    """The sections on how a fit read its data: experiments, time, unstated starts, inputs, doses.

    `parts` is the fit and any held-out part. Doses in over `most` experiments are condensed.
    """
    problem = parts[0][0]
    is_timed = not problem.model.timeless or bool(problem.data.time.any())
    problems = [each for each, _ in parts]
    notes = [about_experiments(problem.data, is_timed)]
    notes += about_origins([each.data for each in problems], most)
    if problem.solver.calculus == "discrete":
        step = number(problem.solver.dt)
        notes.append(f"Discrete calculus: forward differences of step {step}.")
    return [
        Section(SET_UP, notes=notes + unstated(problem.model.equations)),
        inputs(problems, most),
        doses(parts, most),
    ]


class _Dosing(NamedTuple):
    """What one dose statement gave in one experiment."""

    experiment: str
    doses: int
    total: float | None
    """That of the column; None if the amount follows the states."""


def doses(parts: Sequence[FittedPart], most: int) -> Section:
    """A row for each dose and experiment; a sentence for a dose in over `most` experiments."""
    rows, notes = [], []
    for dose in parts[0][0].model.doses:
        what = f"{dose.column or to_text(dose.amount)} to {dose.state}"
        given = [each for problem, x in parts for each in _dosings(dose, problem, x)]
        if len(given) <= most:
            rows += [[run, what, f"{n:,}", number(total) or "varies"] for run, n, total in given]
            continue
        totals = [each.total for each in given if each.total is not None]
        note = (
            f"{what}, in each of {len(given):,} experiments: "
            f"count {between([each.doses for each in given])}, "
            f"total {between(totals) if len(totals) == len(given) else 'varies'}."
        )
        undosed = [each.experiment for each in given if not each.doses]
        notes.append(f"{note} None in {listing(undosed)}." if undosed else note)
    return Section("Doses", ("experiment", "dose", "count", "total"), rows, notes)


def _dosings(dose: Dose, problem: Problem, x: np.ndarray) -> Iterator[_Dosing]:
    """For each experiment, how many doses this statement gave, and their total at the fit `x`."""
    data, system = problem.data, problem.model.equations
    read = [*dose.timing, *([] if dose.column else [dose.amount])]
    needed = {n for expr in read for n in (system.depends(expr) if system else names(expr))}
    rows = read_doses(problem.columns, dose) if dose.column else None
    firsts = rows and np.searchsorted(rows.experiment, np.arange(len(data) + 1))
    for i, run in enumerate(data.names):
        known = _fixed_values(needed, problem, x, i)
        if rows and firsts is not None:
            times, amounts = (each[firsts[i] : firsts[i + 1]] for each in (rows.time, rows.cell))
        else:
            times = np.array([fold(time, known) for time in dose.times], float)
            amounts = np.array([fold(dose.amount, known)] * len(times), float)
        end = float(data.time[data.offsets[i + 1] - 1])
        counts = _repeats(dose, times, known, end) * (amounts != 0)
        total = float(counts @ amounts)
        yield _Dosing(run, int(counts.sum()), None if np.isnan(total) else total)


def _repeats(dose: Dose, times: np.ndarray, known: dict[str, float], end: float) -> np.ndarray:
    """How often the dose at each of these times is given from time 0 to the `end`."""
    period = dose.period and fold(dose.period, known)
    if not period:
        return np.where((times < 0) | ((times > end) & bool(dose.column)), 0, 1)
    until = dose.until and fold(dose.until, known)
    last = min(end * (1 - 2 * SAME_TIME), np.inf if until is None else until)
    firsts = times % period if dose.steady else times
    return np.nan_to_num(np.maximum((last * (1 + SAME_TIME) - firsts) // period + 1, 0))


def _fixed_values(
    needed: Collection[str], problem: Problem, x: np.ndarray, experiment: int
) -> dict[str, float]:
    """The `needed` constants, inputs and definitions that keep one value in this experiment."""
    data, system, index = problem.data, problem.model.equations, problem.unknowns.index
    own = zip(problem.unknowns.local_entries, problem.unknowns.split(x)[1][experiment])
    known, local = {}, {entry.name: value for entry, value in own}
    for name in needed:
        if name in local or name in index:
            known[name] = local[name] if name in local else x[index[name]]
        elif name in problem.constant_inputs:
            rows = slice(data.offsets[experiment], data.offsets[experiment + 1])
            known[name] = np.nanmax(problem.columns.input(name)[rows])  # its one value, among gaps
    for name, expr in system.definitions.items() if system else ():
        value = fold(expr, known) if name in needed else None
        if value is not None:
            known[name] = value
    return known
