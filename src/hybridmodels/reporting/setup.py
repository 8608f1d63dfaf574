"""What a fit took the table and the model to mean: time, unstated starts and doses."""

from collections.abc import Iterator, Sequence

import numpy as np

from hybridmodels.data.dataset import counted, listing
from hybridmodels.equations import Dose
from hybridmodels.expressions import fold, names, to_text
from hybridmodels.inference.problem import Problem
from hybridmodels.simulation.inputs import dose_rows

from .equations import unstated
from .sections import Section, number

Solved = tuple[Problem, np.ndarray]


def setup(solved: Sequence[Solved], most: int) -> list[Section]:
    """`solved` is the fit, and its held-out part if it has one."""
    problem = solved[0][0]
    data, unit = problem.data, problem.data.units.get("time")
    time = f"Time is in {unit}" if unit else "Time has no stated unit"
    notes = [f"{counted(len(data), 'experiment')}."]
    if not problem.model.timeless or data.time.any():
        notes[0] += f" {time}; origin: {data.time_origin}."
    if (solver := problem.solver).calculus == "discrete":
        notes.append(f"Discrete calculus: forward differences of step {number(solver.dt)}.")
    return [
        Section("Set-up", notes=notes + unstated(problem.model.equations)),
        _doses(solved, most),
    ]


def _doses(solved: Sequence[Solved], most: int) -> Section:
    rows, notes = [], []
    for dose in solved[0][0].model.doses:
        what = f"{dose.column or to_text(dose.amount)} to {dose.state}"
        each = [[run, what, *given] for part in solved for run, *given in _given(dose, *part)]
        if len(each) <= most:
            rows += [[run, what, f"{n:,}", number(total) or "varies"] for run, _, n, total in each]
            continue
        counts, totals = ([row[i] for row in each] for i in (2, 3))
        notes.append(
            f"{what}, in each of {len(each):,} experiments: count {_between(counts)}, total "
            f"{'varies' if None in totals else _between(totals)}."
            + (f" None in {listing(no)}." if (no := [r[0] for r in each if not r[2]]) else "")
        )
    return Section("Doses", ("experiment", "dose", "count", "total"), rows, notes)


def _between(values: Sequence[float]) -> str:
    return " to ".join(dict.fromkeys([number(min(values)), number(max(values))]))


def _given(dose: Dose, problem: Problem, x: np.ndarray) -> Iterator[tuple[str, int, float | None]]:
    """Each experiment's count and total: that of the column, or None if it follows the states."""
    data, system = problem.data, problem.model.equations
    if dose.column:
        rows, cells = dose_rows(problem.columns, dose.column)
        for run, own in zip(data.names, np.split(cells, np.searchsorted(rows, data.offsets[1:-1]))):
            yield run, int(np.count_nonzero(own)), float(own.sum())
        return
    needed = system.depends(dose.amount) if system else set(names(dose.amount))
    index = problem.unknowns.index
    for i, run in enumerate(data.names):
        known = {}
        for name in needed:
            if (place := index.get(name, index.get(f"{name}[{run}]"))) is not None:
                known[name] = x[place]
            elif name in problem.constant_inputs:
                known[name] = np.nanmax(
                    problem.columns.input(name)[slice(*data.offsets[i : i + 2])]
                )
        for name, expr in system.definitions.items() if system else ():
            if name in needed and (value := fold(expr, known)) is not None:
                known[name] = value
        amount = fold(dose.amount, known)
        yield run, len(dose.times), None if amount is None else amount * len(dose.times)
