"""What `hm.explain` and `hm.discover` return."""

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from hybridmodels.discovery.search import candidates as plain
from hybridmodels.expressions import Expr, Name, to_text
from hybridmodels.formats.archive import strict, write_atomically
from hybridmodels.reporting.candidates import lines_of, plot_front, sections
from hybridmodels.reporting.sections import Section
from hybridmodels.uncertainty.lack_of_fit import Miss, in_words

from .folders import write_folder
from .pages import Described, Plot, draw_plots

_MODELS = [f"candidate_{rank + 1}.model" for rank in range(plain.MOST_SHOWN)]
FILES = ("candidates.json", "complexity.png", *_MODELS)


@dataclass(frozen=True, repr=False)
class Candidate(plain.RankedFormula):
    """One answer. `model` is a text that `fit` accepts, or None for a Python model."""

    sides: Mapping[str, str] = field(default_factory=dict)
    """The left side for each key of `expressions`."""

    def _filled(self) -> dict[str, Expr]:
        return {key: plain.with_numbers(e, self.constants) for key, e in self.expressions.items()}

    @property
    def equations(self) -> dict[str, str]:
        """The right-hand sides in the model language, with numbers at full precision."""
        return {key: to_text(expr) for key, expr in self._filled().items()}

    formulas = equations

    def sympy(self, numbers: bool = True) -> dict[str, Any]:
        """The right-hand sides in SymPy. Without `numbers`, the constants stay symbols."""
        from hybridmodels.reporting.symbolic import to_sympy

        chosen = self._filled() if numbers else self.expressions
        return {key: to_sympy(expr) for key, expr in chosen.items()}

    def latex(self, numbers: bool = True) -> dict[str, str]:
        """Each whole equation in LaTeX."""
        from hybridmodels.reporting.symbolic import to_latex

        def left(side: str) -> str:
            name = to_latex(Name(side.rstrip("'")))
            return (name, rf"\dot{{{name}}}", rf"\ddot{{{name}}}")[side.count("'")]

        chosen = self._filled() if numbers else self.expressions
        return {key: f"{left(self.sides[key])} = {to_latex(expr)}" for key, expr in chosen.items()}

    def __repr__(self) -> str:
        return f"<Candidate {'; '.join(lines_of(self, self.sides))}>"


@dataclass(frozen=True, eq=False, repr=False)
class Discovery(Described):
    """A ranked list of candidates. It is empty if nothing was found."""

    findings: plain.Findings
    key: str
    """What the expressions are called in `to_dict`: `formulas` or `equations`."""
    derivatives: bool = False
    """Whether a key such as `x` stands for `x'`."""

    @cached_property
    def _sides(self) -> dict[str, str]:
        keys = (key for each in self.findings.candidates for key in each.expressions)
        return {key: key + "'" * (self.derivatives and "'" not in key) for key in keys}

    @cached_property
    def candidates(self) -> tuple[Candidate, ...]:
        """Best first."""
        return tuple(
            Candidate(**vars(each), sides=self._sides) for each in self.findings.candidates
        )

    @property
    def best(self) -> Candidate | None:
        return self.candidates[0] if self.candidates else None

    @property
    def lack_of_fit_evidence(self) -> list[Miss]:
        """That of the best candidate."""
        return list(self.best.lack_of_fit_evidence) if self.best else []

    @property
    def lack_of_fit(self) -> bool:
        """Whether even the best candidate misses the data."""
        return bool(self.lack_of_fit_evidence)

    @property
    def warnings(self) -> list[str]:
        return [*in_words(self.lack_of_fit_evidence), *self.findings.warnings]

    @property
    def separations(self) -> list[dict[str, Any]]:
        """For ties, the experiments that would decide. `between` indexes `candidates`."""
        return [
            s._asdict() | {"between": list(s.between), "doses": list(s.doses)}
            for s in self.findings.separations
        ]

    def plot(self, path: str | os.PathLike[str] | None = None) -> Any:
        """The Matplotlib figure of fit against complexity, saved if a path is given."""
        figure = plot_front(self.findings, self._sides)
        if path is not None:
            figure.savefig(path, dpi=150)
        return figure

    def to_dict(self) -> dict[str, Any]:
        """What the command prints with `--json`."""

        def entry(each: Candidate) -> dict[str, Any]:
            return {
                self.key: each.equations,
                "model": each.model,
                "description_length": each.description_length,
                "tied": each.tied,
                "sum_of_squares": each.sum_of_squares,
                "r2": dict(each.r2),
                "lack_of_fit": bool(each.lack_of_fit_evidence),
                "expressions": {key: to_text(expr) for key, expr in each.expressions.items()},
                "constants": {name: value.to_dict() for name, value in each.constants.items()},
                "latex": each.latex(),
            } | ({"reactions": lines_of(each, self._sides, None)} if each.reactions else {})

        found = {
            "status": self.findings.status,
            "lack_of_fit": self.lack_of_fit,
            "lack_of_fit_evidence": [miss.to_dict() for miss in self.lack_of_fit_evidence],
            "candidates": [entry(each) for each in self.candidates],
            "separations": self.separations,
            "warnings": self.warnings,
        }
        if self.findings.learned_sum_of_squares is not None:
            found["learned_sum_of_squares"] = self.findings.learned_sum_of_squares
            found["adequate"] = self.findings.adequate
        return found

    def write(self, folder: str | os.PathLike[str], plots: bool = True) -> None:
        """`candidates.json`, a model file for each candidate, and `complexity.png`."""

        def save(path: Path) -> None:
            write_atomically(path, json.dumps(strict(self.to_dict()), indent=2).encode())

        def others() -> dict[str, bytes]:
            models = {
                name: c.model.encode() for name, c in zip(_MODELS, self.candidates) if c.model
            }
            pictures, _ = draw_plots([Plot(FILES[1], "", self.plot)] if plots else [])
            return models | {name: picture.png for name, picture in pictures.items()}

        write_folder(folder, FILES, save, others)

    def sections(self) -> list[Section]:
        return sections(self.findings, self._sides)

    def __repr__(self) -> str:
        return (
            f"<Discovery of {len(self.candidates)}, led by {self.best!r}>"
            if self.best
            else f"<Discovery: {self.findings.status}>"
        )
