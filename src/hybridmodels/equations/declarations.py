"""The parts of a model that are more than one expression: reactions, constants, doses."""

import math
from dataclasses import dataclass
from fractions import Fraction

from hybridmodels.expressions import Expr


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
class Distribution:
    """A noise model or a prior, such as `normal(0.05 * A)`."""

    family: str
    args: tuple[Expr, ...] = ()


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
