"""What one table says, before it is joined with others."""

from dataclasses import dataclass, field

import numpy as np

from hybridmodels.data.table import Table

from .contents import Contents
from .times import Clock

Labels = dict[str, tuple[tuple[str, ...], ...]]


@dataclass
class Part:
    table: Table
    clock: Clock | None
    """The time of each of the table's rows."""
    rows: np.ndarray
    """For each row of the part, that of the table which it comes from."""
    groups: np.ndarray
    """And its place among the `names`."""
    names: list[str]
    is_named: bool
    contents: Contents
    labels: Labels = field(default_factory=dict)
    named_by: list[str] = field(default_factory=list)
    splits: list[str] = field(default_factory=list)
    dosing: dict[str, str] = field(default_factory=dict)
    compartments: list[str] = field(default_factory=list)
    after_dose: np.ndarray | None = None
    """The rows that have the time of a dose, but follow it."""
    renamed: list[tuple[str, str]] = field(default_factory=list)
    """The pairs of `--column` that applied to quantities which its rows name."""
    title: str = ""
    """The name of its file or sheet."""

    def take(self, rows: np.ndarray) -> None:
        """Keep only these of its rows, in this order."""
        self.rows, self.groups = self.rows[rows], self.groups[rows]
        self.contents = self.contents.mapped(lambda values: values[rows])
        self.after_dose = None if self.after_dose is None else self.after_dose[rows]
