"""A circuit without its constants, multiplied out into the terms that the engine fits."""

from collections.abc import Sequence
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
    reduce_tree,
    substitute,
    to_text,
    walk,
)

from .words import CONSTANT, VARIABLES, Words, expression_of, words_of

MOST_TERMS = 8
_NONE: Powers = (0,) * len(VARIABLES)


def _composed(outer: str, inner: str, amounts: bool, most: float) -> Form:
    """`outer` of a constant times `inner`, where that product reaches up to about `most`."""

    def suits(*seen: Variable) -> bool:
        signs = not amounts or inner == "x^2" or all(x.is_amount for x in seen)
        return signs and not any(x.is_kelvin for x in seen)

    def axes(*seen: Variable) -> dict[str, Any]:
        size = np.prod([x.size for x in seen]) ** (2 if inner == "x^2" else 1)
        grid = np.geomspace(0.7, most, 12) / size
        return {"a": Axis(grid, grid[0] / 20, grid[-1] * 20)}

    return Form(outer.format(f"a * ({inner})"), 6.0, suits, axes, symmetric=inner == "x * y")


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
    return Shape(text, tuple(sorted(places) if text in FORMS and FORMS[text].symmetric else places))


def in_order(pieces: Any) -> Sketch:
    """Simple terms first, so that a sketch is always written the same way."""
    unique = {Piece(piece.powers, tuple(sorted(piece.shapes))) for piece in pieces}
    return tuple(sorted(unique, key=lambda p: (p.shapes, sum(map(abs, p.powers)), p.powers[::-1])))


def sketch_of_terms(terms: Sequence[Term], order: Sequence[int]) -> Sketch:
    """`order` lists the terms' variables in the order in which the sketch has them."""

    def piece(term: Term) -> Piece:
        powers = (*(term.powers[place] for place in order), *_NONE[len(order) :])
        families = [factor.family for factor in term.factors]
        shapes = [shape_at(f.form.text, [order.index(p) for p in f.places]) for f in families]
        return Piece(powers, tuple(shapes))

    return in_order(map(piece, terms))


@cache
def _expression(shape: Shape) -> Expr:
    slots = {slot: Name(VARIABLES[place]) for slot, place in zip("xy", shape.places)}
    return substitute(parse_expression(shape.text), slots)


def circuit_of(sketch: Sketch) -> Words:
    def times(left: Expr, right: Expr) -> Expr:
        if isinstance(right, Call) and right.op in ("*", "/"):
            return Call(right.op, (times(left, right.args[0]), right.args[1]))
        return right if left == Num(1) else left if right == Num(1) else Call("*", (left, right))

    def term(piece: Piece) -> Expr:
        factors: list[Expr] = [Name(x) for x, n in zip(VARIABLES, piece.powers) for _ in range(n)]
        below = [Name(x) for x, n in zip(VARIABLES, piece.powers) for _ in range(-n)]
        factors += [*(Call("/", (Num(1), x)) for x in below), *map(_expression, piece.shapes)]
        return Call("*", (CONSTANT, reduce(times, factors, Num(1)))) if factors else CONSTANT

    return words_of(reduce(lambda a, b: Call("+", (a, b)), map(term, sketch)))


_Product = tuple[Powers, tuple[Expr, ...]]


def _products(expr: Expr, sign: int = 1) -> list[_Product]:
    """`expr`, or for a `sign` of -1 its reciprocal, as a sum of products. Constants drop out."""
    if not set(names(expr)) & set(VARIABLES):
        return [(_NONE, ())]
    if isinstance(expr, Name):
        return [(tuple(sign * (x == expr.name) for x in VARIABLES), ())]
    assert isinstance(expr, Call)
    op, args, found = expr.op, expr.args, []
    if op == "^" and isinstance(args[0], Name) and args[1] == Num(2):
        op, args = "*", (args[0], args[0])
    if op == "neg":
        found = _products(args[0], sign)
    elif op in ("+", "-") and sign > 0:
        found = _products(args[0]) + _products(args[1])
    elif op in ("*", "/"):
        left, right = _products(args[0], sign), _products(args[1], sign if op == "*" else -sign)
        found = [(tuple(map(sum, zip(p, q))), f + g) for p, f in left for q, g in right]
    if 0 < len(found) <= MOST_TERMS:
        return found
    return [(_NONE, (expr if sign > 0 else Call("/", (Num(1), expr)),))]


def _pattern(factors: Sequence[Expr]) -> tuple[tuple[Expr, ...], list[int]]:
    """The factors with their variables numbered as they appear, and the places of those."""
    seen = list(dict.fromkeys(x for factor in factors for x in names(factor) if x in VARIABLES))
    new = {old: Name(x) for old, x in zip(seen, VARIABLES)}
    return tuple(substitute(factor, new) for factor in factors), list(map(VARIABLES.index, seen))


@cache
def _known() -> dict[tuple[Expr, ...], str]:
    written = {text: expression_of(words_of(_expression(Shape(text, (0, 1))))) for text in FORMS}
    return {_products(expr)[0][1]: text for text, expr in written.items()}


@lru_cache(50_000)
def _shapes(factors: tuple[Expr, ...]) -> tuple[Shape, ...]:
    """Known forms are recognised, the longest first, so that they cost what the search pays."""
    for size in range(len(factors), 0, -1):
        pattern, places = _pattern(factors[:size])
        if pattern in _known() or size == 1:
            text = _known().get(pattern) or to_text(_numbered(pattern[0]))
            return shape_at(text, places), *_shapes(factors[size:])
    return ()


def _numbered(expr: Expr) -> Expr:
    numbers = count(1)

    def visit(node: Expr, args: list[Expr]) -> Expr:
        if isinstance(node, Call):
            return Call(node.op, tuple(args))
        return Name(f"c{next(numbers)}") if node == CONSTANT else node

    return reduce_tree(expr, visit)


@lru_cache(100_000)
def sketch_of(words: Words) -> Sketch:
    """Every term gets a coefficient of either sign; constants inside a new factor are positive."""
    return in_order(Piece(p, _shapes(factors)) for p, factors in _products(expression_of(words)))


@lru_cache(10_000)
def form_of(text: str) -> Form | None:
    """None for a new factor with more constants or symbols than can be fitted."""
    if text in FORMS:
        return FORMS[text]
    try:
        (form,) = own_forms(text, VARIABLES)
    except ModelError:
        return None
    return replace(form, cost=2.0 + len(list(walk(parse_expression(text)))))
