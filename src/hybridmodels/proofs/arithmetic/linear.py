"""Null spaces and linear programs in exact arithmetic, on sparse rows of integers."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from contextlib import suppress
from fractions import Fraction
from math import gcd, lcm
from typing import Any

import numpy as np

from hybridmodels.runtime.deadline import check_time

_Row = dict[int, int]
_RIGHT = -1  # the column of the right-hand side
_SMALL = 40  # columns, up to which exact arithmetic is as quick
_MOST_WORK = 500_000  # entries that a linear program may update


def whole(row: Mapping[Any, Fraction]) -> dict[Any, int]:
    """The smallest positive multiple that has whole entries."""
    scale = lcm(*(c.denominator for c in row.values()))
    return _reduced({key: int(c * scale) for key, c in row.items()})


def _reduced(row: _Row) -> _Row:
    common = gcd(*row.values())
    return {key: c // common for key, c in row.items() if c}


def _eliminate(row: _Row, pivot: _Row, column: int) -> _Row:
    """A positive multiple of `row`, less what clears this column. The pivot is positive."""
    if column not in row:
        return row
    a, b = pivot[column], row[column]
    new = {key: a * c for key, c in row.items()}
    for key, c in pivot.items():
        new[key] = new.get(key, 0) - b * c
    return _reduced(new)


def echelon(rows: Iterable[Mapping[int, Fraction]]) -> dict[int, _Row]:
    """The reduced rows, by their leading column."""
    found: dict[int, _Row] = {}
    for row in map(whole, rows):
        for column, pivot in found.items():
            row = _eliminate(row, pivot, column)
        if row:
            column = min(row)
            row = row if row[column] > 0 else {key: -c for key, c in row.items()}
            found = {key: _eliminate(old, row, column) for key, old in found.items()}
            found[column] = row
    return found


def null_space(rows: Iterable[Mapping[int, Fraction]], size: int) -> list[dict[int, Fraction]]:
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
    """
    table: dict[Hashable, dict[int, Fraction]] = {}
    for j, column in [*enumerate(columns), (_RIGHT, target)]:
        for key, c in column.items():
            table.setdefault(key, {})[j] = c
    rows = [whole(row) for row in table.values()]
    rows = [row if row.get(_RIGHT, 0) >= 0 else {j: -c for j, c in row.items()} for row in rows]
    basis: list[int | None] = [None] * len(rows)  # None is an artificial variable
    for j, column in enumerate(columns):
        if len(column) == 1:
            i = next((i for i, row in enumerate(rows) if j in row), None)
            if i is not None and (rows[i][j] > 0 or _RIGHT not in rows[i]):
                rows[i] = rows[i] if rows[i][j] > 0 else {k: -c for k, c in rows[i].items()}
                basis[i] = j
    shortfall: _Row = {}
    for row in (row for row, j in zip(rows, basis) if j is None):
        for j, c in row.items():
            shortfall[j] = shortfall.get(j, 0) - c
    _descend(rows, basis, _reduced(shortfall), until_zero=True)
    if any(j is None and _RIGHT in row for row, j in zip(rows, basis)):
        return None
    if costs:
        for i in (i for i, j in enumerate(basis) if j is None and rows[i]):
            j = min(rows[i])
            rows[i] = rows[i] if rows[i][j] > 0 else {k: -c for k, c in rows[i].items()}
            _pivot(rows, basis, i, j)
        objective = whole(costs)
        for row, j in zip(rows, basis):
            objective = objective if j is None else _eliminate(objective, row, j)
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


def is_a_combination(
    columns: Sequence[Mapping[Any, Fraction]], target: Mapping[Any, Fraction]
) -> bool:
    """A large problem is first solved in floats, which says what columns to try exactly."""
    sizes = (abs(c) for column in (*columns, target) for c in column.values())
    if len(columns) > _SMALL and all(1e-8 < size < 1e8 for size in sizes):
        from scipy.optimize import nnls

        keys = dict.fromkeys(key for column in (*columns, target) for key in column)
        place = {key: i for i, key in enumerate(keys)}
        matrix = np.zeros((len(keys), len(columns) + 1))
        for j, column in enumerate((*columns, target)):
            matrix[[place[key] for key in column], j] = [float(c) for c in column.values()]
        matrix /= np.abs(matrix).max(0).clip(1e-300)
        with suppress(RuntimeError):  # it did not converge
            weights, miss = nnls(matrix[:, :-1], matrix[:, -1])
            if miss > 1e-7:
                return False
            if combination([c for c, w in zip(columns, weights) if w > 0], target) is not None:
                return True
    return combination(columns, target) is not None


def _pivot(rows: list[_Row], basis: list[int | None], i: int, column: int) -> int:
    work = 0
    for k, row in enumerate(rows):
        if k != i and column in row:
            rows[k] = _eliminate(row, rows[i], column)
            work += len(rows[k]) * (1 + rows[i][column].bit_length() // 100)
    basis[i] = column
    return work + len(rows)


def _descend(rows: list[_Row], basis: list[int | None], objective: _Row, until_zero: bool) -> None:
    work = stalled = 0
    while work < _MOST_WORK and (_RIGHT in objective or not until_zero):
        check_time()
        gains = [(c, j) for j, c in objective.items() if c < 0 and j != _RIGHT]
        if not gains:
            return
        # Bland's rule cannot cycle, but is slow, so it waits until progress stalls.
        column = min(gains)[1] if stalled < 30 else min(j for _, j in gains)
        limits = [
            (Fraction(row.get(_RIGHT, 0), row[column]), -1 if j is None else j, i)
            for i, (row, j) in enumerate(zip(rows, basis))
            if row.get(column, 0) > 0
        ]
        if not limits:
            return
        step, _, i = min(limits)
        stalled = 0 if step else stalled + 1
        objective = _eliminate(objective, rows[i], column)
        work += _pivot(rows, basis, i, column) + len(objective)
