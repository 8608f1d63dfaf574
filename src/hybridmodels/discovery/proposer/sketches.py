"""A circuit without its constants, multiplied out into the terms that the search fits."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cache, lru_cache, reduce
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from hybridmodels.discovery.library.forms import (
    EMPIRICAL,
    KINETIC,
    MECHANICAL,
    Axis,
    Form,
    Variable,
    own_forms,
)
from hybridmodels.discovery.library.terms import Powers, Term
from hybridmodels.equations import ModelError, parse_expression
from hybridmodels.expressions import (
    Call,
    Expr,
    Name,
    Num,
    names,
    substitute,
    to_text,
    written_size,
)
from hybridmodels.expressions.builders import ONE, add, append_factor, call, power
from hybridmodels.expressions.polynomials import Polynomial, Subexpression, variable

from .words import CONSTANT, VARIABLES, Words, expression_of, words_of

MOST_TERMS = 8
# In nats, set by hand: a factor that the search does not try costs more than one that it does.
_COMPOSED_COST = 6.0
_NEW_FACTOR_COST = 2.0  # and 1 for each of its symbols
_NONE: Powers = (0,) * len(VARIABLES)
_VARIABLE_POWERS = {
    power(Name(x), n): (place, n) for place, x in enumerate(VARIABLES) for n in (1, -1)
}


def _composed(outer: str, inner: str, amounts: bool, most: float) -> Form:
    """`outer` of a constant times `inner`, where that product reaches up to about `most`."""

    def suits(*seen: Variable) -> bool:
        signs = not amounts or inner == "x^2" or all(x.is_amount for x in seen)
        return signs and not any(x.is_kelvin for x in seen)

    def axes(*seen: Variable) -> dict[str, Any]:
        size = np.prod([x.size for x in seen]) ** (2 if inner == "x^2" else 1)
        grid = np.geomspace(0.7, most, 12) / size
        return {"a": Axis(grid, grid[0] / 20, grid[-1] * 20)}

    return Form(
        outer.format(f"a * ({inner})"), _COMPOSED_COST, suits, axes, symmetric=inner == "x * y"
    )


COMPOSED = (
    _composed("tanh({})", "x", False, 12),
    _composed("sin({})", "x", False, 10),
    _composed("cos({})", "x", False, 10),
    _composed("log(1 + {})", "x", True, 50),
    _composed("sqrt(1 + {})", "x^2", False, 50),
    _composed("exp(-({}))", "x^2", False, 15),
    _composed("exp(-({}))", "x * y", True, 10),
    _composed("1 / (1 + {})", "x * y", True, 30),
)
"""Compositions that the search does not try."""

FORMS = {
    form.text: form
    for form in (*KINETIC, *EMPIRICAL, *MECHANICAL, *COMPOSED)
    if "reference" not in form.text
}


class Shape(NamedTuple):
    """A factor. `text` is a key of `FORMS`, or any other expression in `VARIABLES`."""

    text: str
    places: tuple[int, ...]


class Piece(NamedTuple):
    """A term. Equal shapes in several pieces share their constants."""

    powers: Powers
    shapes: tuple[Shape, ...] = ()


Sketch = tuple[Piece, ...]


def shape_at(text: str, places: Sequence[int]) -> Shape:
    """The factor in the variables at these places, whose order a symmetric form ignores."""
    return Shape(text, tuple(sorted(places) if text in FORMS and FORMS[text].symmetric else places))


def in_order(pieces: Iterable[Piece]) -> Sketch:
    """The distinct terms, simple ones first, so that a sketch is always written the same way."""
    unique = {Piece(piece.powers, tuple(sorted(piece.shapes))) for piece in pieces}
    return tuple(sorted(unique, key=lambda p: (p.shapes, sum(map(abs, p.powers)), p.powers[::-1])))


def sketch_of_terms(terms: Sequence[Term], order: Sequence[int]) -> Sketch:
    """The sketch of the search's terms. `order` lists their variables as the sketch has them."""

    def piece(term: Term) -> Piece:
        powers = (*(term.powers[place] for place in order), *_NONE[len(order) :])
        families = [factor.family for factor in term.factors]
        shapes = [shape_at(f.form.text, [order.index(p) for p in f.places]) for f in families]
        return Piece(powers, tuple(shapes))

    return in_order(map(piece, terms))


@cache
def _expression(shape: Shape) -> Expr:
    """The factor as a tree in `VARIABLES`."""
    slots = {slot: Name(VARIABLES[place]) for slot, place in zip("xy", shape.places)}
    return substitute(parse_expression(shape.text), slots)


def circuit_of(sketch: Sketch) -> Words:
    """The words of the sum of its terms, each with a constant in front."""

    def term(piece: Piece) -> Expr:
        powers = list(zip(VARIABLES, piece.powers))
        factors: list[Expr] = [Name(x) for x, n in powers for _ in range(n)]
        factors += [power(Name(x), -1) for x, n in powers for _ in range(-n)]
        factors += map(_expression, piece.shapes)
        return call("*", CONSTANT, reduce(append_factor, factors)) if factors else CONSTANT

    return words_of(add(*map(term, sketch)))


class _Product(NamedTuple):
    """A monomial in `VARIABLES` times other factors, in the order in which they were written."""

    powers: Powers
    factors: tuple[Expr, ...]


def _products(expr: Expr) -> list[_Product]:
    """The terms of `expr`, multiplied out, without their signs and their constant factors."""
    numbers = count()

    # Each occurrence is a variable of its own: terms get free coefficients, so none may cancel.
    def occurrence(node: Expr, exponent: int) -> Polynomial:
        return variable(Subexpression.numbered(next(numbers), power(node, exponent)))

    def expanded(node: Expr, exponent: int) -> Polynomial:
        """`node` to the power 1 or -1."""
        if set(names(node)).isdisjoint(VARIABLES):
            return occurrence(ONE, 1)
        match node:
            case Call(op="neg", args=(a,)):
                found = expanded(a, exponent)
            case Call(op="+" | "-", args=(a, b)) if exponent > 0:
                found = expanded(a, 1) + expanded(b, 1)
            case Call(op="*", args=(a, b)):
                found = expanded(a, exponent).times(expanded(b, exponent))
            case Call(op="/", args=(a, b)):
                found = expanded(a, exponent).times(expanded(b, -exponent))
            case Call(op="^", args=(Name() as a, Num(value=2))):
                found = expanded(a, exponent).times(expanded(a, exponent))
            case _:
                return occurrence(node, exponent)
        return found if len(found) <= MOST_TERMS else occurrence(node, exponent)

    terms = ([x.expr for x in term if isinstance(x, Subexpression)] for term in expanded(expr, 1))
    return [_as_product(factors) for factors in terms]


def _as_product(factors: Sequence[Expr]) -> _Product:
    """Count the factors that are a variable or its reciprocal, and keep the others."""
    powers, others = list(_NONE), []
    for factor in factors:
        if factor in _VARIABLE_POWERS:
            place, exponent = _VARIABLE_POWERS[factor]
            powers[place] += exponent
        elif factor != ONE:
            others.append(factor)
    return _Product(tuple(powers), tuple(others))


def _pattern(factors: Sequence[Expr]) -> tuple[tuple[Expr, ...], list[int]]:
    """The factors with their variables numbered as they appear, and the places of those."""
    seen = list(dict.fromkeys(x for factor in factors for x in names(factor) if x in VARIABLES))
    new = {old: Name(x) for old, x in zip(seen, VARIABLES)}
    return tuple(substitute(factor, new) for factor in factors), list(map(VARIABLES.index, seen))


@cache
def _known() -> dict[tuple[Expr, ...], str]:
    """The key in `FORMS` for each form's factors, as they come back from its circuit."""
    written = {text: expression_of(words_of(_expression(Shape(text, (0, 1))))) for text in FORMS}
    return {_products(expr)[0].factors: text for text, expr in written.items()}


@lru_cache(50_000)
def _shapes(factors: tuple[Expr, ...]) -> tuple[Shape, ...]:
    """Group factors into shapes. Known forms are recognised, the longest first.

    They then cost what the search pays for them.
    """
    for size in range(len(factors), 0, -1):
        pattern, places = _pattern(factors[:size])
        if pattern in _known() or size == 1:
            text = _known().get(pattern) or to_text(_numbered(pattern[0]))
            return shape_at(text, places), *_shapes(factors[size:])
    return ()


def _numbered(expr: Expr) -> Expr:
    """With the constants named c1, c2, ... in reading order, a new one at each occurrence."""
    numbers = count(1)

    # Not `reduce_tree`: all constants are one shared node, which that would visit once.
    def number(node: Expr) -> Expr:
        if isinstance(node, Call):
            return Call(node.op, tuple(map(number, node.args)))
        return Name(f"c{next(numbers)}") if node == CONSTANT else node

    return number(expr)


@lru_cache(100_000)
def sketch_of(words: Words) -> Sketch:
    """The terms of a circuit.

    Every term gets a coefficient of either sign; constants inside a new factor are positive.
    """
    return in_order(Piece(p, _shapes(factors)) for p, factors in _products(expression_of(words)))


@lru_cache(10_000)
def form_of(text: str) -> Form | None:
    """The form for the text of a shape, or None if it has too many constants or symbols to fit."""
    if text in FORMS:
        return FORMS[text]
    try:
        (form,) = own_forms(text, VARIABLES)
    except ModelError:
        return None
    return replace(form, cost=_NEW_FACTOR_COST + written_size(parse_expression(text)))
