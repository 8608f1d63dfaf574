"""Numbers that are formulas of outputs at stated times.

Those of one form are worked out together, since a recipe may have a limit at each of its stages.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from hybridmodels.expressions import Call, Expr, Name, Num, is_call, names, substitute
from hybridmodels.expressions.tangents import with_tangents


class _Alike(NamedTuple):
    form: Expr
    """Of the names "0", "1" and so on."""
    rows: np.ndarray
    places: np.ndarray
    """`(names, 2, rows)`: the time and the output that each stands for."""


class Sampled(NamedTuple):
    groups: list[_Alike]
    offsets: np.ndarray

    @staticmethod
    def of(
        numbers: Sequence[Expr], steps: Mapping[str, Call], outputs: list[Name], times: np.ndarray
    ) -> "Sampled | None":
        """None unless they read only `steps` that are the `value_at` of one of the `outputs`."""
        places = {
            name: (np.searchsorted(times, when.value), outputs.index(what))
            for name, (what, when) in ((name, step.args) for name, step in steps.items())
            if isinstance(what, Name) and what in outputs and isinstance(when, Num)
        }
        forms, offsets = defaultdict(list), np.zeros(len(numbers))
        for row, number in enumerate(numbers):
            rest, offsets[row] = _without_offset(number)
            read = names(rest)
            if not read or not places.keys() >= {*read}:
                return None
            form = substitute(rest, {name: Name(str(i)) for i, name in enumerate(read)})
            forms[form].append((row, [places[name] for name in read]))
        groups = [
            _Alike(form, np.array([row for row, _ in own]), np.stack([x for _, x in own], axis=-1))
            for form, own in forms.items()
        ]
        return Sampled(groups, offsets)

    def __call__(self, table: np.ndarray) -> np.ndarray:
        """From `(times, outputs, 1 + directions)` to `(numbers, 1 + directions)`."""
        found = np.empty((len(self.offsets), table.shape[-1]))
        for form, rows, places in self.groups:
            known = {str(i): table[time, output] for i, (time, output) in enumerate(places)}
            found[rows] = with_tangents(form, known, table.shape[-1])
        found[:, 0] += self.offsets
        return found


def _without_offset(expr: Expr) -> tuple[Expr, float]:
    """A difference with a number, as the rest and what is added to that."""
    if isinstance(expr, Call) and is_call(expr, "-"):
        left, right = expr.args
        if isinstance(right, Num):
            return left, -right.value
        if isinstance(left, Num):
            return Call("neg", (right,)), left.value
    return expr, 0.0
