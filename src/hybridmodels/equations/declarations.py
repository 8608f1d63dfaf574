"""The parts of a model that are more than one expression: reactions, constants, doses."""

import math
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Literal, NamedTuple

from hybridmodels.expressions import Call, Expr


@dataclass(frozen=True)
class Reaction:
    """`rate` is the whole rate law; the net rate, if the reaction is reversible."""

    reactants: dict[str, Fraction]
    products: dict[str, Fraction]
    rate: Expr
    reversible: bool = False

    @property
    def species(self) -> tuple[str, ...]:
        """Those on either side, once each."""
        return tuple(self.reactants | self.products)

    @property
    def change(self) -> dict[str, Fraction]:
        """The net coefficient of each species that the reaction changes."""
        net = {
            species: self.products.get(species, Fraction(0)) - self.reactants.get(species, 0)
            for species in self.species
        }
        return {species: n for species, n in net.items() if n}


EXPERIMENT = "experiment"
"""After `per`, in place of a column of labels."""


class Variation(NamedTuple):
    """What a `random` statement says of one of its constants."""

    per: str = EXPERIMENT
    block: str = ""
    """If they are correlated, the first of them in the alphabet."""


@dataclass(frozen=True)
class Constant:
    """A constant to estimate."""

    name: str
    start: float | None = None
    lower: float = 0.0
    upper: float = math.inf
    per_experiment: bool = False
    per: str | None = None
    """The column for each of whose labels it has a value."""
    random: tuple[Variation, ...] = ()

    @property
    def varies(self) -> bool:
        """Whether experiments can have different values of it."""
        return bool(self.per_experiment or self.per or self.random)


class Form(NamedTuple):
    """What stands for an unknown function. A correction is 1 unless the data insist."""

    kind: Literal["kinetic", "correction", "mlp", "polynomial"] = "kinetic"
    exponents: tuple[float, ...] = ()
    trends: tuple[int, ...] = ()
    """As `Learned.trends`, or empty if all are 0."""


CORRECTION = "_correction"
"""`learn r(S) near F` is short for `r = F * r_correction` and `learn r_correction(S) near 1`."""


@dataclass(frozen=True)
class Learned:
    """An unknown function."""

    name: str
    inputs: tuple[str, ...]
    lower: float = 0.0
    upper: float = math.inf
    form: Form = field(default_factory=Form)

    @property
    def trends(self) -> tuple[int, ...]:
        """For each input: 1 if the function increases in it, -1 if it decreases, or else 0."""
        return self.form.trends or (0,) * len(self.inputs)

    @property
    def corrects(self) -> bool:
        return self.form.kind == "correction"


@dataclass(frozen=True)
class Distribution:
    """A noise model or a prior, such as `normal(0.05 * A)`."""

    family: str
    args: tuple[Expr, ...] = ()


MOST_REPEATS = 100_000


@dataclass(frozen=True)
class Dose:
    """Given at `times`, or at each row where `column` is filled. Without a `duration`, a bolus.

    With a `period` each is repeated, up to `until` if that is stated; and if `steady`, has been so
    since long before time 0.
    """

    state: str
    amount: Expr
    times: tuple[Expr, ...] = ()
    column: str | None = None
    duration: Expr | None = None
    period: Expr | None = None
    until: Expr | None = None
    steady: bool = False

    @property
    def is_regimen(self) -> bool:
        """Whether it is more than single boluses."""
        return self.duration is not None or self.period is not None

    @property
    def timing(self) -> tuple[Expr, ...]:
        """All of its expressions that are times."""
        return (
            *self.times,
            *(x for x in (self.duration, self.period, self.until) if x is not None),
        )


@dataclass(frozen=True)
class Event:
    """Each time the comparison `condition` turns true, the states take their `assignments`."""

    condition: Expr
    assignments: tuple[tuple[str, Expr], ...]

    @property
    def targets(self) -> tuple[str, ...]:
        return tuple(name for name, _ in self.assignments)

    @property
    def expressions(self) -> tuple[Expr, ...]:
        return (self.condition, *(value for _, value in self.assignments))


@dataclass(frozen=True)
class Algebraic:
    """`solve STATE: LEFT = RIGHT`. The equations of a model fix their states together."""

    state: str
    left: Expr
    right: Expr

    @property
    def residual(self) -> Expr:
        return Call("-", (self.left, self.right))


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
