"""What a model's text says, as plain values."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from fractions import Fraction

from hybridmodels.expressions.tree import Expr, Name, names

from .distributions import Distribution
from .errors import Line, ModelError
from .syntax import parse_expression
from .writing import model_text, odes_text


@dataclass(frozen=True)
class Reaction:
    """`rate` is the whole rate law; the net rate, if the reaction is reversible."""

    reactants: dict[str, Fraction]
    products: dict[str, Fraction]
    rate: Expr
    reversible: bool = False

    @property
    def change(self) -> dict[str, Fraction]:
        """The net coefficient of each species that the reaction changes."""
        left, right, zero = self.reactants, self.products, Fraction(0)
        return {s: n for s in left | right if (n := right.get(s, zero) - left.get(s, zero))}


@dataclass(frozen=True)
class Constant:
    """A constant to estimate."""

    name: str
    start: float | None = None
    lower: float = 0.0
    upper: float = math.inf
    per_experiment: bool = False


@dataclass(frozen=True)
class Learned:
    """An unknown function: a polynomial with these exponents, or an MLP if there are none."""

    name: str
    inputs: tuple[str, ...]
    lower: float = 0.0
    upper: float = math.inf
    exponents: tuple[float, ...] | None = None


@dataclass(frozen=True)
class Dose:
    """A bolus at `times`, or at each row where `column` is filled."""

    state: str
    amount: Expr
    times: tuple[Expr, ...] = ()
    column: str | None = None


@dataclass(frozen=True)
class Equilibration:
    """Start from the steady state that is reached with `changes` to definitions and inputs.

    `resets` then give some states other values. None of this happens where `condition` fails.
    """

    condition: Expr | None
    changes: dict[str, Expr]
    resets: dict[str, Expr]

    @property
    def expressions(self) -> list[Expr]:
        return [*filter(None, [self.condition]), *self.changes.values(), *self.resets.values()]


@dataclass(frozen=True, repr=False)
class System:
    """A checked model. Treat its dictionaries as read-only.

    A second-order `x` has `order` 2 and is followed by the first-order state `x'`. `definitions`
    and `learned` are in dependency order. `initial` and dose times never depend on states.
    `rates` are the plain sums: stopping a learned reaction is left to whoever solves them.
    """

    text: str = field(compare=False)
    states: tuple[str, ...]
    reactions: tuple[Reaction, ...]
    rates: dict[str, Expr]
    definitions: dict[str, Expr]
    initial: dict[str, Expr]
    constants: dict[str, Constant]
    learned: dict[str, Learned]
    noise: dict[str, Distribution]
    priors: dict[str, Distribution]
    doses: tuple[Dose, ...]
    held: tuple[str, ...]
    diffusion: dict[str, Expr]
    inputs: tuple[str, ...]
    derived: tuple[str, ...]
    fixed: dict[str, float]
    order: dict[str, int]
    source: str = field(default="the model", compare=False)
    lines: dict[str, Line] = field(default_factory=dict, compare=False)  # of each name's first use
    equilibration: Equilibration | None = None

    def __hash__(self) -> int:
        return hash((frozenset(self.rates.items()), frozenset(self.definitions.items())))

    def __repr__(self) -> str:
        return f"System({self.text!r})"

    def depends(self, expr: Expr) -> frozenset[str]:
        """Every name that `expr` reaches through definitions and learned functions."""
        reached: set[str] = set()
        waiting = list(names(expr))
        while waiting:
            if (name := waiting.pop()) in reached:
                continue
            reached.add(name)
            if name in self.definitions:
                waiting += names(self.definitions[name])
            elif name in self.learned:
                waiting += self.learned[name].inputs
        return frozenset(reached)

    def expressions(self) -> Iterator[Expr]:
        """Every expression that the model states, and the inputs of its learned functions."""
        reacting = {s for r in self.reactions for s in r.reactants | r.products}
        yield from (reaction.rate for reaction in self.reactions)
        yield from (rate for state, rate in self.rates.items() if state not in reacting)
        for group in (self.definitions, self.initial, self.diffusion):
            yield from group.values()
        for distribution in (*self.noise.values(), *self.priors.values()):
            yield from distribution.args
        for dose in self.doses:
            yield from (dose.amount, *dose.times)
        yield from self.equilibration.expressions if self.equilibration else ()
        yield from (Name(name) for function in self.learned.values() for name in function.inputs)

    @property
    def timeless(self) -> bool:
        """Whether it is an algebraic relation, whose table needs no times."""
        return not self.states and all("t" not in names(expr) for expr in self.expressions())

    def locate(self, name: str) -> str:
        """Where a name first appears, such as "m.model, line 3"."""
        return str(self.lines.get(name, self.source))

    def odes(self, digits: int | None = None) -> str:
        """The differential equations, one line a state."""
        return odes_text(self, digits)

    def to_text(self, digits: int | None = None) -> str:
        """The whole model in a standard layout, which parses back to an equal system."""
        return model_text(self, digits)

    def with_rates(
        self, rates: Mapping[str, Expr | str], constants: Iterable[Constant] = ()
    ) -> System:
        """Replace learned functions by formulas, whose own fitted constants are `constants`.

        One that has the name of a fitted constant replaces it, which sets a new start. Constants
        and held inputs that nothing uses any more are dropped.
        """
        from .assembly import parse  # which builds on this module

        if unknown := [name for name in rates if name not in self.learned]:
            known = ", ".join(self.learned) or "nothing"
            raise ModelError(f"'{unknown[0]}' is not learned: {self.source} learns {known}.")
        added = {constant.name: constant for constant in constants}
        if taken := [name for name in added if name in self.lines and name not in self.constants]:
            raise ModelError(f"{self.locate(taken[0])} already uses '{taken[0]}'. Rename it.")
        formulas = {n: parse_expression(f) if isinstance(f, str) else f for n, f in rates.items()}
        new = replace(
            self,
            definitions=self.definitions | formulas,
            learned={name: f for name, f in self.learned.items() if name not in rates},
        )
        used = {name for expr in new.expressions() for name in names(expr)}
        new = replace(
            new,
            constants={name: c for name, c in (self.constants | added).items() if name in used},
            priors={name: prior for name, prior in self.priors.items() if name in used},
            held=tuple(name for name in self.held if name in used),
        )
        return parse(new.to_text(), f"{self.source} with formulas")
