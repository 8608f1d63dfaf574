"""`hm.circuit`: build models from parts."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

from hybridmodels.equations import ModelError, circuits, parse
from hybridmodels.equations.assembly import split_lines
from hybridmodels.equations.syntax import NAME, read
from hybridmodels.expressions import Name
from hybridmodels.models import Model
from hybridmodels.models.gates import gate_widths, without_gate_widths
from hybridmodels.models.supplied import as_learned, fit_statement, supply
from hybridmodels.predictors import Parameter

from .arguments import check_count
from .opening import as_model

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_WORD = re.compile(rf"(?<![\w.]){NAME}")


@dataclass(frozen=True, repr=False)
class Circuit:
    """A part with `inputs` and `outputs` wires. Make one with `hm.circuit`.

    `a >> b` feeds `a` into `b`, `a @ b` sets them side by side, and `a.trace()` closes a loop. Text
    may stand for either side. One with no inputs is a model, for `hm.fit` and the rest.
    """

    term: circuits.Term
    statements: tuple[str, ...] = ()
    """Lines of the model language, such as `fit k` and `x(0) = 1`, which travel with the part."""
    predictors: Mapping[str, Any] = field(default_factory=dict, compare=False)
    gate_widths: Mapping[str, float] = field(default_factory=dict, compare=False)

    @property
    def inputs(self) -> int:
        return self.term.inputs

    @property
    def outputs(self) -> int:
        return self.term.outputs

    def __rshift__(self, other: "Circuit | str") -> "Circuit":
        return _join(circuits.sequence, self, other)

    def __rrshift__(self, other: str) -> "Circuit":
        return _join(circuits.sequence, other, self)

    def __matmul__(self, other: "Circuit | str") -> "Circuit":
        return _join(circuits.parallel, self, other)

    def __rmatmul__(self, other: str) -> "Circuit":
        return _join(circuits.parallel, other, self)

    def trace(self, wires: int = 1) -> "Circuit":
        """Feed the last `wires` outputs back into the last `wires` inputs."""
        check_count("wires", wires, 0)
        return replace(self, term=circuits.Trace(self.term, int(wires)))

    def where(self, *statements: str) -> "Circuit":
        """With further lines of the model language, as in `.where("fit k = 0.1", "x(0) = 1")`."""
        lines = split_lines("\n".join(statements), "the statements")
        return replace(self, statements=_merge(self.statements, _kept(lines)))

    def rename(self, **new: str) -> "Circuit":
        """A copy with other names, so that a part can be used twice: `.rename(x="x2", k="k2")`."""
        known = set(_WORD.findall(str(self)))
        for old, name in new.items():
            if old not in known or not re.fullmatch(NAME, name):
                raise ModelError(
                    f"{old!r} cannot become {name!r}. The first must be a name in the circuit, and "
                    "the second have only letters, digits and _."
                )
        new |= {f"{old}'": f"{name}'" for old, name in new.items()}
        return Circuit(
            circuits.rename(self.term, new),
            tuple(_WORD.sub(lambda m: new.get(m[0], m[0]), line) for line in self.statements),
            {new.get(name, name): x for name, x in self.predictors.items()},
            {new.get(name, name): x for name, x in self.gate_widths.items()},
        )

    @cached_property
    def model(self) -> Model:
        """The model with the same equations."""
        return supply(Model.parse(str(self), "the circuit"), self.predictors, self.gate_widths)

    def diagram(self, path: str | os.PathLike[str] | None = None) -> "Figure":
        """Draw it from left to right, and save the picture if there is a `path`."""
        from hybridmodels.reporting.diagram import diagram

        figure = diagram(self.term)
        if path is not None:
            figure.savefig(path, dpi=130)
        return figure

    def __str__(self) -> str:
        return "\n".join([circuits.to_text(self.term), *self.statements])

    def __repr__(self) -> str:
        return f"<Circuit {self.inputs} -> {self.outputs}: {self}>"


def circuit(
    source: Any,
    *,
    inputs: str | Sequence[str] = (),
    outputs: str | Sequence[str] | None = None,
    name: str | None = None,
) -> Circuit:
    """Make a circuit from its text, from equations, or from a predictor.

    - Text such as `"scale(k) >> register(x)"`, with any lines of the model language after it.
    - A model with equations, its text, its `Path` or a fit. Its columns `inputs` become input
      wires, and `outputs` (by default the states) output wires.
    - A `BoundedPredictor`, with a wire for each input, or a `Parameter`; either needs a `name`.
    """
    inputs, outputs = ([x] if isinstance(x, str) else x for x in (inputs, outputs))  # pyright: ignore[reportAssignmentType]
    if name is not None:
        return _of_predictor(name, source)
    if isinstance(source, str):
        main, others = circuits.read_circuit(split_lines(source, "the circuit"))
        if main is None and not re.search(r"=|->|[→⟶↔⇌⇄]", source):
            cure = "Write a circuit such as scale(k) >> register(x), or pass a file as a Path."
            raise ModelError(f"{source[:60]!r} is neither a circuit nor equations. {cure}")
        source = Circuit(main[1], _kept(others)) if main else Model.from_equations(parse(source))
    if isinstance(source, Circuit) and not inputs and outputs is None:
        return source
    if callable(source):
        raise ValueError("A predictor needs a name, as in hm.circuit(predictor, name='r').")
    model = as_model(source)
    if model.equations is None:
        raise ValueError("A Python model has no equations to make a circuit of. Write it as text.")
    term, statements = circuits.from_system(model.equations, inputs, outputs)
    predictors = without_gate_widths(model.predictors)
    widths = gate_widths(model.equations, model.predictors)
    return Circuit(term, tuple(statements), predictors, widths)


def _of_predictor(name: str, predictor: Any) -> Circuit:
    """A one-element circuit: a source for a `Parameter`, or a learned function of its wires."""
    if not isinstance(name, str) or not re.fullmatch(NAME, name):
        raise ValueError(f"The name is {name!r}. Use letters, digits and _.")
    if isinstance(predictor, Parameter):
        atom = circuits.Atom("var", (Name(name),))
        return Circuit(atom, (fit_statement(name, predictor),), {name: predictor})
    f = as_learned(name, predictor)
    atom = circuits.Atom("learn", (name, len(f.inputs), f.lower, f.upper, f.form))
    return Circuit(atom, (), {name: predictor})


def _kept(lines: Sequence[Any]) -> tuple[str, ...]:
    """The lines that state something, each checked now while its place is known."""
    return tuple(line.text.strip() for line in lines if read(line))


def _merge(first: tuple[str, ...], second: tuple[str, ...]) -> tuple[str, ...]:
    """Parts may share a constant. Doses and reactions add up, so those are kept twice."""
    shared = {line for line in set(first) & set(second) if not re.search(r"^add\b|->", line)}
    return (*first, *(line for line in second if line not in shared))


def _join(combine: Any, *parts: Any) -> Circuit:
    """Two circuits, or texts of them, joined by `combine`: in sequence or in parallel.

    Their statements are merged, and where both have a predictor of one name the first's counts.
    """
    if not all(isinstance(part, Circuit | str) for part in parts):
        return NotImplemented
    first, second = map(circuit, parts)
    return Circuit(
        combine(first.term, second.term),
        _merge(first.statements, second.statements),
        {**second.predictors, **first.predictors},
        {**second.gate_widths, **first.gate_widths},
    )
