"""A formula as a sum of terms: a coefficient, times a monomial, times a few factors."""

import itertools
import math
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence
from functools import cache, reduce
from typing import Any, NamedTuple

import numpy as np

from hybridmodels.equations import parse_expression
from hybridmodels.expressions import (
    Expr,
    Name,
    Num,
    is_call,
    names,
    substitute,
)
from hybridmodels.expressions.builders import (
    ZERO,
    append_factor,
    call,
    map_first_factor,
    minus,
    power,
)
from hybridmodels.expressions.vectorising import vectorise
from hybridmodels.inference.transforms import Transform

from .forms import Axis, Form, Variable

Powers = tuple[int, ...]
Direction = tuple[int, ...]
"""How much a term adds to each output: one equation, or the stoichiometry of a reaction."""

_parsed = cache(parse_expression)
_WHOLE_EXPONENTS: dict[Expr, int] = {Num(n): n for n in range(2, 9)}


class Family:
    """A form applied to particular variables.

    Its constants are held as coordinates: the logarithm of a positive one, and a signed one in
    the units of its axis.
    """

    def __init__(
        self, index: int, form: Form, places: tuple[int, ...], variables: Sequence[Variable]
    ) -> None:
        self.index, self.form, self.places = index, form, places
        chosen = [variables[place] for place in places]
        settings = form.axes(*chosen)
        axes = {name: axis for name, axis in settings.items() if isinstance(axis, Axis)}
        self.constants = tuple(axes)
        self.slots = form.variables or ("x", "y")[: len(places)]
        self.names = tuple(variable.name for variable in chosen)
        fixed = {name: value for name, value in settings.items() if name not in axes}
        self.expr = substitute(_parsed(form.text), fixed)
        self._function = vectorise(self.expr, (*self.slots, *self.constants))
        self.units = tuple(axis.unit for axis in axes.values())
        self.transform = Transform.logarithmic(
            np.array([unit is None for unit in self.units], bool),
            np.array([unit or 1.0 for unit in self.units]),
        )
        """From its coordinates to its constants."""
        bounds = np.reshape([(axis.lower, axis.upper) for axis in axes.values()], (len(axes), 2))
        self.lower, self.upper = self.transform.inverse(bounds.T)
        grid = list(itertools.product(*(axis.grid for axis in axes.values())))
        self.grid = self.transform.inverse(np.array(grid))
        self.cost = form.cost
        if form.variables is None:  # then the choice of each variable has to be described too
            self.cost += len(places) * math.log(len(variables))

    @property
    def fingerprint(self) -> Any:
        """What a fit depends on, by which a checkpoint knows the family."""
        bounds, prices = (self.lower, self.upper, self.units), (self.cost, self.form.odd)
        return self.index, self.expr, self.slots, self.places, self.constants, bounds, prices

    def fits(self, powers: Powers) -> bool:
        """Whether it may multiply this monomial."""
        return not (self.form.alone and any(powers[place] for place in self.places))

    def at(self, points: np.ndarray, coordinates: np.ndarray) -> np.ndarray:
        """Its values: a row for each row of `coordinates`, and a column for each of `points`."""
        arguments = [
            *(points[place] for place in self.places),
            *self.transform(coordinates).T[..., None],
        ]
        return np.atleast_2d(self._function(arguments))


def families_of(forms: Iterable[Form], variables: Sequence[Variable]) -> list[Family]:
    """Each form with every choice of variables that suits it."""
    found: list[Family] = []
    known = [variable.name for variable in variables]
    for form in forms:
        if form.variables is None:
            choose = itertools.combinations if form.symmetric else itertools.permutations
            arity = 2 if "y" in names(_parsed(form.text)) else 1
            choices = list(choose(range(len(known)), arity))
        elif set(form.variables) <= set(known):
            choices = [tuple(map(known.index, form.variables))]
        else:
            continue
        for places in choices:
            chosen = [variables[place] for place in places]
            if all(x.span > 0 for x in chosen) and form.suits(*chosen):
                found.append(Family(len(found), form, places, variables))
    return found


class Factor(NamedTuple):
    """Equal factors in several terms are one factor, with one set of constants."""

    family: Family
    coordinates: tuple[float, ...]


class Term(NamedTuple):
    direction: Direction
    powers: Powers
    factors: tuple[Factor, ...] = ()

    @property
    def shape(self) -> tuple[Powers, tuple[int, ...]]:
        """The term without its direction and its constants."""
        return self.powers, tuple(sorted(factor.family.index for factor in self.factors))

    def at(self, points: np.ndarray) -> np.ndarray:
        """Its value at each column of `points`, without its coefficient and its direction."""
        value = monomial(self.powers, points)
        for family, coordinates in self.factors:
            value = value * family.at(points, np.array([coordinates]))[0]
        return value


Terms = tuple[Term, ...]


def opposite(direction: Direction) -> Direction:
    return tuple(-n for n in direction)


def monomial(powers: Powers, points: np.ndarray) -> np.ndarray:
    """The product of the variables to these powers, at each column of `points`."""
    value = np.ones(points.shape[1])
    for x, n in zip(points, powers):
        if n:
            value = value * x**n
    return value


def monomials(count: int, degree: int) -> Iterator[Powers]:
    """The powers of every monomial in `count` variables, up to `degree`."""
    for chosen in itertools.combinations_with_replacement(range(count + 1), degree):
        yield tuple(chosen.count(place + 1) for place in range(count))


def tunable(terms: Iterable[Term]) -> list[Factor]:
    """The distinct factors that have constants."""
    return list({f: None for term in terms for f in term.factors if f.coordinates})


def retuned(terms: Iterable[Term], factors: Sequence[Factor], flat: np.ndarray) -> tuple[Term, ...]:
    """The terms with new coordinates for `factors`, taken from `flat` in order."""
    values = iter(flat.tolist())
    new = {f: Factor(f.family, tuple(next(values) for _ in f.coordinates)) for f in factors}
    return tuple(
        Term(t.direction, t.powers, tuple(new.get(f, f) for f in t.factors)) for t in terms
    )


def coordinates_of(factors: Sequence[Factor]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Their coordinates in a row, and the lower and upper bounds of those."""
    rows = [row for f in factors for row in zip(f.coordinates, f.family.lower, f.family.upper)]
    values, lower, upper = np.array(rows).reshape(-1, 3).T
    return values, lower, upper


def structure_of(terms: Sequence[Term]) -> Hashable:
    """A key that is equal for terms that differ only in their constants."""
    return frozenset((term.direction, term.shape) for term in terms), len(tunable(terms))


class Formula(NamedTuple):
    """Terms and their coefficients. Its constants are those, and then its factors' own."""

    terms: tuple[Term, ...] = ()
    coefficients: tuple[float, ...] = ()

    @property
    def constants(self) -> np.ndarray:
        inner = [family.transform(np.array(own)) for family, own in tunable(self.terms)]
        return np.concatenate([np.array(self.coefficients, float), *inner])

    def at(self, points: np.ndarray, outputs: int) -> np.ndarray:
        """The value of each output, at each column of `points`."""
        total = np.zeros((outputs, points.shape[1]))
        for term, coefficient in zip(*self):
            total += np.outer(term.direction, coefficient * term.at(points))
        return total

    def products(self, variables: Sequence[str], constants: Sequence[Expr]) -> list[Expr]:
        """Each term as an expression, with `constants` standing for its constants."""
        inner = iter(constants[len(self.terms) :])
        own = {f: {name: next(inner) for name in f.family.constants} for f in tunable(self.terms)}

        def factor(f: Factor) -> Expr:
            slots = {slot: Name(variables[p]) for slot, p in zip(f.family.slots, f.family.places)}
            return substitute(f.family.expr, own.get(f, {}) | slots)

        def product(term: Term, coefficient: Expr) -> Expr:
            powers = sorted(zip(term.powers, variables), key=lambda pair: pair[0] < 0)
            factors = [power(Name(name), n) for n, name in powers if n]
            factors += sorted(_joined(map(factor, term.factors)), key=lambda f: is_call(f, "/"))
            return reduce(append_factor, factors, coefficient)

        return [product(term, coefficient) for term, coefficient in zip(self.terms, constants)]

    def sums(self, products: Sequence[Expr], signs: Iterable[float], outputs: int) -> list[Expr]:
        """The products added up for each output, each with its sign."""
        totals: list[Expr | None] = [None] * outputs
        for term, product, sign in zip(self.terms, products, signs):
            for i, share in enumerate(term.direction):
                if share:
                    totals[i] = _plus(totals[i], product, -share if sign < 0 else share)
        return [total or ZERO for total in totals]


def _joined(factors: Iterable[Expr]) -> list[Expr]:
    """The factors with those of one base joined: `(S - 1)^3 * (S - 1)` as `(S - 1)^4`."""
    exponents: Counter[Expr] = Counter()
    for factor in factors:
        if is_call(factor, "^") and factor.args[1] in _WHOLE_EXPONENTS:
            base, exponent = factor.args
            exponents[base] += _WHOLE_EXPONENTS[exponent]
        else:
            exponents[factor] += 1
    joined: list[Expr] = []
    for base, n in exponents.items():
        joined += [base] * n if is_call(base, "/") else [power(base, n)]
    return joined


def _plus(total: Expr | None, product: Expr, multiple: int) -> Expr:
    """`total + multiple * product`, with the size of the multiple in front of the product."""
    if abs(multiple) != 1:
        product = map_first_factor(product, lambda k: call("*", abs(multiple), k))
    if total is not None:
        return call("-" if multiple < 0 else "+", total, product)
    return map_first_factor(product, minus) if multiple < 0 else product
