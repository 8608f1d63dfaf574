"""Null spaces and linear programs in exact arithmetic, on sparse rows of integers."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from contextlib import suppress
from fractions import Fraction
from math import gcd, lcm
from typing import Any

import numpy as np

from hybridmodels.runtime.deadline import check_time

_Integers = dict[int, int]  # a row: its nonzero entries by their columns
_RIGHT = -1  # the column of the right-hand side
_SMALL = 40  # columns, up to which exact arithmetic is as quick
_MOST_WORK = 500_000  # entries that a linear program may update
_MOST_STALLS = 30  # pivots without progress, after which Bland's rule takes over
_WELL_SCALED = 1e-8, 1e8  # the sizes of entries between which a solution in floats can be trusted
_CLEAR_MISS = 1e-7  # a residual in floats above which no exact solution is looked for


def whole(row: Mapping[Any, Fraction]) -> dict[Any, int]:
    """The smallest positive multiple that has whole entries."""
    scale = lcm(*(c.denominator for c in row.values()))
    return _reduced({key: int(c * scale) for key, c in row.items()})


def _reduced(row: _Integers) -> _Integers:
    """The row without its zeros, divided by the greatest common divisor of its entries."""
    common = gcd(*row.values())
    return {key: c // common for key, c in row.items() if c}


def _with_positive(row: _Integers, column: int) -> _Integers:
    """The row or its negative, whichever is not negative in this column."""
    return row if row.get(column, 0) >= 0 else {key: -c for key, c in row.items()}


def _eliminate(row: _Integers, pivot: _Integers, column: int) -> _Integers:
    """a * row - b * pivot in lowest terms, with a and b such that `column` becomes 0.

    The pivot's entry a in that column must be positive, so that the row keeps its sign.
    """
    if column not in row:
        return row
    a, b = pivot[column], row[column]
    new = {key: a * c for key, c in row.items()}
    for key, c in pivot.items():
        new[key] = new.get(key, 0) - b * c
    return _reduced(new)


def echelon(rows: Iterable[Mapping[int, Fraction]]) -> dict[int, _Integers]:
    """The reduced row echelon form: each row by its leading column."""
    found: dict[int, _Integers] = {}
    for row in map(whole, rows):
        for column, pivot in found.items():
            row = _eliminate(row, pivot, column)
        if row:
            column = min(row)
            row = _with_positive(row, column)
            found = {key: _eliminate(old, row, column) for key, old in found.items()}
            found[column] = row
    return found


def null_space(rows: Iterable[Mapping[int, Fraction]], size: int) -> list[dict[int, Fraction]]:
    """A basis of the vectors of length `size` that are orthogonal to all rows."""
    pivots = echelon(rows)
    return [
        {i: Fraction(-row[free], row[i]) for i, row in pivots.items() if free in row}
        | {free: Fraction(1)}
        for free in range(size)
        if free not in pivots
    ]


def combination(
    columns: Sequence[Mapping[Any, Fraction]],
    target: Mapping[Any, Fraction],
    costs: Mapping[int, Fraction] | None = None,
) -> dict[int, Fraction] | None:
    """Non-negative weights by which the columns add up to the target, at the least cost.

    This is the simplex method. None means that it found none, not that there are none.

    The columns and the target are sparse vectors, keyed by any labels for the rows. `costs` and the
    weights that are returned are keyed by the index of a column, and are 0 where left out.
    """
    rows, basis = _tableau(columns, target)
    # Phase 1 minimises the sum of the artificial variables, and phase 2 the cost.
    shortfall: _Integers = {}
    for row in (row for row, j in zip(rows, basis) if j is None):
        for j, c in row.items():
            shortfall[j] = shortfall.get(j, 0) - c
    _descend(rows, basis, _reduced(shortfall), until_zero=True)
    if any(j is None and _RIGHT in row for row, j in zip(rows, basis)):
        return None
    if costs:
        # Drive the artificial variables that remain, all of them 0, out of the basis.
        for i in range(len(rows)):
            if basis[i] is None and rows[i]:
                j = min(rows[i])
                rows[i] = _with_positive(rows[i], j)
                _pivot(rows, basis, i, j)
        objective = whole(costs)
        for row, j in zip(rows, basis):
            if j is not None:
                objective = _eliminate(objective, row, j)
        _descend(rows, basis, objective, until_zero=False)
    found = {
        j: Fraction(row[_RIGHT], row[j])
        for row, j in zip(rows, basis)
        if j is not None and _RIGHT in row
    }
    # Proofs rest on this check, and not on the search above.
    total: dict[Hashable, Fraction] = {key: -c for key, c in target.items()}
    for j, weight in found.items():
        for key, c in columns[j].items():
            total[key] = total.get(key, 0) + weight * c
    return None if any(total.values()) or any(w < 0 for w in found.values()) else found


def _tableau(
    columns: Sequence[Mapping[Any, Fraction]], target: Mapping[Any, Fraction]
) -> tuple[list[_Integers], list[int | None]]:
    """The starting simplex tableau for columns @ weights = target, and each row's basic column.

    Rows are sparse and scaled to integers, with a right-hand side that is not negative. The basic
    column is None for a row that needs an artificial variable.
    """
    table: dict[Hashable, dict[int, Fraction]] = {}
    for j, column in [*enumerate(columns), (_RIGHT, target)]:
        for key, c in column.items():
            table.setdefault(key, {})[j] = c
    rows = [_with_positive(whole(row), _RIGHT) for row in table.values()]
    basis: list[int | None] = [None] * len(rows)
    for j, column in enumerate(columns):
        if len(column) == 1:  # it can serve as a slack variable
            i = next((i for i, row in enumerate(rows) if j in row), None)
            if i is not None and (rows[i][j] > 0 or _RIGHT not in rows[i]):
                rows[i] = _with_positive(rows[i], j)
                basis[i] = j
    return rows, basis


def is_a_combination(
    columns: Sequence[Mapping[Any, Fraction]], target: Mapping[Any, Fraction]
) -> bool:
    """Whether non-negative weights are found by which the columns add up to the target.

    A large problem is first solved in floats, which says what columns to try exactly.
    """
    sizes = (abs(c) for column in (*columns, target) for c in column.values())
    if len(columns) > _SMALL and all(_WELL_SCALED[0] < size < _WELL_SCALED[1] for size in sizes):
        from scipy.optimize import nnls

        keys = dict.fromkeys(key for column in (*columns, target) for key in column)
        place = {key: i for i, key in enumerate(keys)}
        matrix = np.zeros((len(keys), len(columns) + 1))
        for j, column in enumerate((*columns, target)):
            matrix[[place[key] for key in column], j] = [float(c) for c in column.values()]
        matrix /= np.abs(matrix).max(0).clip(1e-300)
        with suppress(RuntimeError):  # it did not converge
            weights, residual = nnls(matrix[:, :-1], matrix[:, -1])
            if residual > _CLEAR_MISS:
                return False
            if combination([c for c, w in zip(columns, weights) if w > 0], target) is not None:
                return True
    return combination(columns, target) is not None


def _pivot(rows: list[_Integers], basis: list[int | None], i: int, column: int) -> int:
    """Make `column` basic in row i, in place, and return a measure of the work done."""
    work = 0
    for k, row in enumerate(rows):
        if k != i and column in row:
            rows[k] = _eliminate(row, rows[i], column)
            work += len(rows[k]) * (1 + rows[i][column].bit_length() // 100)
    basis[i] = column
    return work + len(rows)


def _descend(
    rows: list[_Integers], basis: list[int | None], objective: _Integers, until_zero: bool
) -> None:
    """Run the simplex method in place on the tableau `rows`, whose basic columns are `basis`.

    `objective` is the row of reduced costs. It stops at the minimum, at an objective of 0 if
    `until_zero`, or when the allowance of work is spent.
    """
    work = stalled = 0
    while work < _MOST_WORK and (_RIGHT in objective or not until_zero):
        check_time()
        improving = [(c, j) for j, c in objective.items() if c < 0 and j != _RIGHT]
        if not improving:
            return
        # Bland's rule cannot cycle, but is slow, so it waits until progress stalls.
        column = min(improving)[1] if stalled < _MOST_STALLS else min(j for _, j in improving)
        ratios = [
            (Fraction(row.get(_RIGHT, 0), row[column]), -1 if j is None else j, i)
            for i, (row, j) in enumerate(zip(rows, basis))
            if row.get(column, 0) > 0
        ]
        if not ratios:
            return
        step, _, i = min(ratios)
        stalled = 0 if step else stalled + 1
        objective = _eliminate(objective, rows[i], column)
        work += _pivot(rows, basis, i, column) + len(objective)
