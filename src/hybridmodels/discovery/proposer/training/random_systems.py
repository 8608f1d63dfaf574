"""Random right-hand sides, from single atoms to coupled systems and reaction networks."""

import math
from functools import cache
from random import Random
from typing import NamedTuple

import numpy as np

from hybridmodels.discovery.library.forms import Variable
from hybridmodels.discovery.library.terms import (
    Direction,
    Factor,
    Family,
    Formula,
    Powers,
    Term,
    retuned,
    tunable,
)
from hybridmodels.discovery.proposer.sketches import FORMS, shape_at
from hybridmodels.discovery.proposer.words import VARIABLES

STAGES = ("atoms", "algebraic", "first order", "second order", "coupled", "kinetic")
REACH = 2.0  # starts and inputs are within this of zero

# How often each form is drawn: for amounts, for signed variables, and in the rate of a reaction.
_FORM_WEIGHTS = {
    "1 / (K + x)": (8, 0, 14),
    "1 / (K^2 + x^2)": (3, 3, 4),
    "x^n / (K^n + x^n)": (1.5, 0, 1),
    "1 / (K^n + x^n)": (1, 0, 1),
    "1 / (K + x + x^2 / Ki)": (0.7, 0, 2),
    "1 / (1 + Kx * x + Ky * y)": (1, 0, 3),
    "1 / (1 + Kx * x)^2": (0.3, 0, 0.5),
    "1 / (1 + Kx * x + Ky * y)^2": (0, 0, 0.4),
    "1 / (x + K * y)": (0.7, 0, 0.3),
    "x^n": (2, 0, 1),
    "sqrt(x)": (1, 0, 0.5),
    "exp(a * x)": (3, 2, 0.3),
    "log(x / K)": (1.5, 0, 0),
    "1 / (1 + exp(a * (x - m)))": (0.7, 0.7, 0),
    "sin(x)": (1, 6, 0),
    "cos(x)": (0.5, 3, 0),
    "sin(x - y)": (0, 0.7, 0),
    "sin(x) * cos(y)": (0, 0.4, 0),
    "sin(x) * cos(x)": (0, 0.4, 0),
    "abs(x)": (0, 2, 0),
    "tanh(a * (x))": (0.7, 2, 0.3),
    "sin(a * (x))": (0.5, 1, 0),
    "cos(a * (x))": (0.5, 1, 0),
    "log(1 + a * (x))": (0.7, 0, 0),
    "sqrt(1 + a * (x^2))": (0, 0.5, 0),
    "exp(-(a * (x^2)))": (0.7, 1, 0),
    "exp(-(a * (x * y)))": (0.3, 0, 0),
    "1 / (1 + a * (x * y))": (0.4, 0, 0.3),
}
# In some stages: how often an equation has 1 to 4 terms, and a term a factor.
_TERM_COUNTS = {"atoms": (1, 0, 0, 0), "algebraic": (3, 4, 3, 0), "second order": (1, 4, 4, 1.5)}
_FACTOR_CHANCES = {"atoms": 0.8, "algebraic": 0.4, "first order": 0.3}
# Reactants and products, as places in a shuffled list of species, and how often each is drawn.
_SCHEMES = {
    ((0,), (1,)): 6, ((0, 1), (2,)): 4, ((0, 0), (1,)): 2, ((0,), (1, 2)): 2, ((0,), ()): 3,
    ((0, 1), (1, 1)): 2, ((0, 1), (2, 3)): 1, ((0, 1), (2, 1)): 1, ((), (0,)): 1, ((0,), (0, 0)): 1,
    ((0,), (1, 1)): 1, ((0,), (0, 1)): 1,
}  # fmt: skip


class SystemKind(NamedTuple):
    """What the systems of one batch have in common. Variables are states, speeds, then inputs."""

    stage: str
    order: int
    equations: int
    inputs: int
    amounts: bool  # whether no variable is negative

    @property
    def states(self) -> int:
        return self.order * self.equations

    @property
    def variables(self) -> int:
        return self.states + self.inputs

    @property
    def low(self) -> float:
        return 0.05 * REACH if self.amounts else -REACH


def draw_kind(rng: Random, stage: str) -> SystemKind:
    """The order and size of a batch of systems, for a stage of the curriculum."""

    def among(*weights: float) -> int:
        """0, 1, 2 and so on, with these weights."""
        return rng.choices(range(len(weights)), weights)[0]

    amounts = rng.random() < 0.55
    match stage:
        case "atoms":
            return SystemKind(stage, 0, 1, 1, amounts)
        case "algebraic":
            return SystemKind(stage, 0, 1, among(0, 5, 4, 1), amounts)
        case "first order":
            return SystemKind(stage, 1, 1, among(6, 4), amounts)
        case "second order":
            return SystemKind(stage, 2, 1, among(7, 3), False)
        case "coupled" if rng.random() < 0.1:
            return SystemKind(stage, 2, 2, 0, False)
        case "coupled":
            return SystemKind(stage, 1, among(0, 0, 6, 3, 1), among(9, 1), amounts)
        case _:
            species = among(0, 0, 4, 7, 7, 2, 1)
            return SystemKind(stage, 1, species, among(9, species < len(VARIABLES)), True)


@cache
def _family(text: str, places: tuple[int, ...], low: float) -> Family:
    variables = [Variable(name, low, REACH) for name in VARIABLES]
    return Family(hash((list(FORMS).index(text), places)), FORMS[text], places, variables)


class _Drawing:
    def __init__(self, rng: Random, kind: SystemKind) -> None:
        self.rng, self.kind = rng, kind
        self.places = list(range(kind.variables))

    def powers(self, places: list[int]) -> Powers:
        return tuple(map(places.count, self.places))

    def shaped(self, direction: Direction, places: list[int], column: int, inner: int) -> Term:
        """A monomial in `places`, times a factor in the variable `inner`.

        `column` says which of `_FORM_WEIGHTS` hold.
        """
        texts = [text for text in _FORM_WEIGHTS if "y" not in text or len(self.places) > 1]
        (text,) = self.rng.choices(texts, [_FORM_WEIGHTS[text][column] for text in texts])
        chosen = [inner]
        if "y" in text:
            chosen.append(self.rng.choice([place for place in self.places if place != inner]))
        family = _family(*shape_at(text, chosen), self.kind.low)
        if family.form.alone:
            places = [place for place in places if place != inner]
        elif text == "1 / (K^2 + x^2)" and inner in places and self.rng.random() < 0.7:
            places = [*places, inner]
        factor = Factor(family, tuple(family.grid[0].tolist()))
        return Term(direction, self.powers(places), (factor,))

    def term(self, equation: int, factor_chance: float) -> Term:
        """A random term of an equation, which has a factor with this chance."""
        rng, kind = self.rng, self.kind
        direction = tuple(int(i == equation) for i in range(kind.equations))
        # A state is more likely than any other variable to be in its own equation.
        pool = [*self.places, *range(equation, kind.states, kind.equations)]
        if rng.random() > factor_chance:
            (degree,) = rng.choices(range(5), (1.3, 5, 3.5, 1.3, 0.1))
            powers = list(self.powers(rng.choices(pool, k=degree)))
            if kind.amounts and degree < 2 and rng.random() < 0.05:
                powers[rng.choice(pool)] -= 1
            return Term(direction, tuple(powers))
        inner, (degree,) = rng.choice(pool), rng.choices(range(3), (4, 5, 1))
        places = rng.choices([*pool, *[inner] * len(pool)], k=degree)
        return self.shaped(direction, places, not kind.amounts, inner)

    def equation(self, i: int) -> list[Term]:
        rng, kind = self.rng, self.kind
        weights = _TERM_COUNTS.get(kind.stage, (1.5, 5, 3.5, 0.7))
        (count,) = rng.choices(range(1, 5), weights)
        factor_chance = _FACTOR_CHANCES.get(kind.stage, 0.17)
        terms = [self.term(i, factor_chance) for _ in range(count)]
        # Most real systems have a linear loss, a spring, or a linear coupling.
        if kind.order and rng.random() < (0.3, 0.6)[kind.order - 1]:
            terms[0] = Term(terms[0].direction, self.powers([i]))
        if kind.order == 2 and count > 1 and rng.random() < 0.4:
            terms[1] = Term(terms[1].direction, self.powers([i + kind.equations]))
        return terms

    def reactions(self) -> list[Term]:
        rng, species = self.rng, self.kind.equations
        schemes = [scheme for scheme in _SCHEMES if max(scheme[0] + scheme[1]) < species]
        factor_chance, terms = rng.choice((0.0, 0.3, 0.5)), []
        for _ in range(rng.randint(max(species - 2, 1), species + 1)):
            order = rng.sample(range(species), species)
            (scheme,) = rng.choices(schemes, [_SCHEMES[scheme] for scheme in schemes])
            left, right = ([order[i] for i in side] for side in scheme)
            for taken, made in [(left, right), (right, left)][: 1 + (rng.random() < 0.12)]:
                change = tuple(made.count(i) - taken.count(i) for i in range(species))
                if self.kind.inputs and rng.random() < 0.4:
                    taken = [*taken, species]
                if rng.random() < factor_chance:
                    inner = rng.choice(taken if taken and rng.random() < 0.7 else self.places)
                    terms.append(self.shaped(change, taken, 2, inner))
                else:
                    terms.append(Term(change, self.powers(taken)))
        return terms


def draw_terms(rng: Random, kind: SystemKind) -> tuple[Term, ...]:
    drawing = _Drawing(rng, kind)
    if kind.stage == "kinetic":
        return tuple(dict.fromkeys(drawing.reactions()))
    return tuple(dict.fromkeys(t for i in range(kind.equations) for t in drawing.equation(i)))


@cache
def _box(variables: int, low: float) -> np.ndarray:
    """Fixed points among the starts and inputs, at which to size a term."""
    return np.random.default_rng(0).uniform(low, REACH, (variables, 24))


def draw_constants(rng: Random, kind: SystemKind, terms: tuple[Term, ...]) -> Formula:
    """Constants that give every term about the same size, with signs that favour stability."""
    factors, flat = tunable(terms), []
    for family, _ in factors:
        for values, unit in zip(family.grid.T.tolist(), family.units):
            low, high = min(values), max(values)
            signed = rng.choice(values) * rng.uniform(0.5, 1.0)
            flat.append(low + (high - low) * rng.uniform(0.3, 0.92) if unit is None else signed)
    terms, coefficients = retuned(terms, factors, np.array(flat)), []
    for term in terms:
        values = term.at(_box(kind.variables, kind.low))
        size = math.exp(rng.uniform(-1.6, 0.4)) / (math.sqrt(values @ values / len(values)) + 1e-9)
        if kind.stage != "kinetic":
            size *= _sign(rng, kind, term)
        coefficients.append(size)
    return Formula(terms, tuple(coefficients))


def _sign(rng: Random, kind: SystemKind, term: Term) -> float:
    """A signed factor for a coefficient, mostly negative if the term has its own state in it.

    Of second order, what acts through the position is also made the stronger.
    """
    own = term.direction.index(1)
    inside = {place for factor in term.factors for place in factor.family.places}
    position, speed = (
        place < kind.states and bool(term.powers[place] or place in inside)
        for place in (own, own + kind.equations)
    )
    against = 0.8 if position or (kind.order == 2 and speed) else 0.25 if kind.amounts else 0.5
    strength = 1.0 if kind.order < 2 else 0.5 if speed else 2.5 if position else 1.5
    return -strength if rng.random() < (against if kind.order else 0.5) else strength
