"""What `discover` may be told of an experiment: its doses, and the noise of its measurements."""

import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from hybridmodels.data import DataError, Dataset
from hybridmodels.data.dataset import listing
from hybridmodels.discovery.search.naming import unused
from hybridmodels.equations import Distribution, Dose, ModelError
from hybridmodels.equations.syntax import NAME
from hybridmodels.equations.writing import distribution_text, dose_text
from hybridmodels.expressions import Expr, Name, names
from hybridmodels.models.statements import SHARED, read_doses, read_noise
from hybridmodels.simulation.dose_tables import has_regimens

Noise = str | float | Mapping[str, str | float] | None

_VALUE = re.compile(rf"(?<![\w.])({NAME})(?!\w|\s*\()")  # a name that is not that of a function
_RESERVED = {"add", "to", "at", "t", "pi"}


class Statements(NamedTuple):
    doses: tuple[Dose, ...] = ()
    noise: Mapping[str, Distribution] = {}
    """By column, or under "all"."""
    constants: tuple[str, ...] = ()
    """The names in these that are no columns. They are positive, and are fitted."""

    @property
    def names(self) -> set[str]:
        """All that the doses and the noise read."""
        return _names_in(self.doses, self.noise)

    def noise_of(self, column: str) -> Distribution | None:
        return self.noise.get(column, self.noise.get("all"))

    def lines(self) -> list[str]:
        """In the model language."""
        noise = (f"noise {name} = {distribution_text(own)}" for name, own in self.noise.items())
        return [*map(dose_text, self.doses), *noise]


def read_statements(data: Dataset, doses: str | Iterable[str], noise: Noise) -> Statements:
    """From the texts that a Python `Model` takes."""
    columns = [*data.columns, *data.unreadable]
    texts = [doses] if isinstance(doses, str) else list(doses)
    if not all(isinstance(text, str) for text in texts):
        raise ValueError("Give each dose as text, such as 'add 10 to A at 2, 4'.")
    targets = dict.fromkeys(re.findall(rf"\bto\s+({NAME})", "\n".join(texts)))
    in_doses = {*_VALUE.findall("\n".join(texts))}
    unknown = in_doses - {*columns, *_RESERVED}
    stated = read_noise(noise)
    for name in (*targets, *stated):
        if name not in data.columns and name != "all":
            raise DataError(
                f"{data.source} has no column {name!r} to take a dose or a noise model. "
                f"Choose from {listing(list(data.columns))}."
            )
    in_noise = _names_in((), stated)
    _refuse_misspelt(in_doses, columns)
    for column, own in stated.items():
        used = _names_in((), {column: own})
        if used.intersection(columns if column == "all" else [column]):
            # Letters beside the measured value are coefficients, as in normal(a + b*A).
            used = {name for name in used if len(name) > 1}
        _refuse_misspelt(used, columns)
    parsed = read_doses(texts, list(targets), sorted(unknown))
    if any(dose.is_regimen for dose in parsed) or has_regimens(data, parsed):
        raise ModelError(
            "The search takes doses only as single boluses. List their times, or give them a row "
            "each; for an infusion, name a column of rates as an input."
        )
    for time in (time for dose in parsed for time in dose.times):
        for name in unknown.intersection(names(time)):
            raise ModelError(
                f"The time of a dose uses {name!r}, which is no column of {data.source}. The "
                "search needs to know these times: give numbers, or columns."
            )
    shared = Distribution("normal", (Name(unused("sigma", {*columns, *unknown, *in_noise})),))
    stated = {name: shared if own == SHARED else own for name, own in stated.items()}
    constants = _names_in(parsed, stated) - {*columns, "t"}
    return Statements(parsed, stated, tuple(sorted(constants)))


def _refuse_misspelt(used: set[str], columns: list[str]) -> None:
    """A name that is no column is fitted, which a column in another case must not be.

    Whoever has `used` both spellings means two things by them.
    """
    by_letters = {column.casefold(): column for column in columns if column not in used}
    for name in sorted(used - {*columns, *_RESERVED}):
        if name.casefold() in by_letters:
            raise ModelError(
                f"{name!r} is no column, and would be fitted as a constant. Write "
                f"{by_letters[name.casefold()]!r} for the column, or rename the constant."
            )


def _names_in(doses: Iterable[Dose], noise: Mapping[str, Distribution]) -> set[str]:
    expressions: list[Expr] = [arg for own in noise.values() for arg in own.args]
    expressions += [expr for dose in doses for expr in (dose.amount, *dose.times)]
    return {name for expr in expressions for name in names(expr)}
