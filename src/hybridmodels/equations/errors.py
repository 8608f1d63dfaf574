"""Errors that point at a place in a model's text."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from difflib import get_close_matches

_SHOWN = 90  # characters of a long line


class ModelError(ValueError):
    """The text of a model is wrong. The message names the place, the cause and the cure."""


@dataclass(frozen=True)
class Line:
    """One line of a model. A lone expression has no `number`."""

    source: str
    number: int | None
    text: str

    def __str__(self) -> str:
        return self.source if self.number is None else f"{self.source}, line {self.number}"

    def error(self, cause: str, cure: str, at: str | int = 0) -> ModelError:
        """An error with a caret under `at`, which is a word of the line or an offset."""
        if isinstance(at, str):
            word = re.escape(at)
            # The word may follow a coefficient, as in 2A, or the d of dA/dt.
            found = re.search(rf"(?<!\w)(?:\d*|d(?={word}\s*/))({word})(?![\w'])", self.text)
            at = found.start(1) if found else 0
        first = max(0, at - _SHOWN // 2) if len(self.text) > _SHOWN else 0
        shown = "".join(c if c.isprintable() else " " for c in self.text[first : first + _SHOWN])
        before = "..." if first > 0 else ""
        after = "..." if len(self.text) > first + _SHOWN else ""
        caret = " " * (len(before) + at - first) + "^"
        return ModelError(f"{self}: {cause}\n    {before}{shown}{after}\n    {caret}\n{cure}")


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """The question "Did you mean 'x'? " for the choice nearest to `word`; empty if none is near."""
    lowered = {choice.lower(): choice for choice in choices}
    close = get_close_matches(word.lower(), lowered, n=1)
    return f"Did you mean '{lowered[close[0]]}'? " if close else ""
