"""First values for a sketch's constants, from the search's regression, with nothing solved."""

import math
from collections.abc import Sequence

import numpy as np

from hybridmodels.discovery.library.formula_space import FormulaSpace
from hybridmodels.discovery.library.terms import Factor, Family, Term, Terms, retuned, tunable
from hybridmodels.discovery.search.regression import Regression, Solution, finite

from .sketches import MOST_TERMS, Shape, Sketch, form_of, shape_at

_GRID = 150  # points of the factors' joint grid that are tried
_MOST_INNER = 8


class Translator:
    """From sketches to the terms of a space. Factors that the space has are the space's own."""

    def __init__(self, space: FormulaSpace) -> None:
        self.space = space
        self._families: dict[Shape, Family | None] = {
            Shape(family.form.text, family.places): family
            for family in space.families
            if family.form.variables is None
        }

    def _family(self, shape: Shape) -> Family | None:
        """The space's own family, or a new one; None if the form does not suit its variables."""
        if shape not in self._families:
            form, variables = form_of(shape.text), self.space.variables
            chosen = [variables[place] for place in shape.places]
            suits = form and all(x.span > 0 for x in chosen) and form.suits(*chosen)
            index = len(self.space.families) + len(self._families)
            made = Family(index, form, shape.places, variables) if form and suits else None
            self._families[shape] = made
        return self._families[shape]

    def terms(self, sketch: Sketch, output: int, order: Sequence[int]) -> Terms | None:
        """`order` has the variable behind each of the sketch's.

        None if there is too much to fit, or a factor does not suit the values that were seen.
        """
        terms, back = [], np.argsort(order).tolist()
        for powers, shapes in sketch:
            factors = []
            for text, places in shapes:
                family = self._family(shape_at(text, [order[p] for p in places]))
                if not family:
                    return None
                factors.append(Factor(family, tuple(np.mean(family.grid, 0).tolist())))
            terms.append(Term(self.space.axes[output], tuple(powers[p] for p in back), (*factors,)))
        inner = sum(len(factor.coordinates) for factor in tunable(terms))
        return tuple(terms) if len(terms) <= MOST_TERMS and inner <= _MOST_INNER else None


def fitted(regression: Regression, terms: Terms) -> Solution | None:
    """The factors take the best places on their grids, together and one by one, and are tuned."""
    factors = tunable(terms)
    if factors:
        terms = retuned(terms, factors, _best_on_grid(regression, terms, factors))
    for factor in tunable(terms) if len(factors) > 1 else ():
        terms = retuned(terms, [factor], _best_on_grid(regression, terms, [factor]))
    return regression.tune(terms)


def _best_on_grid(regression: Regression, terms: Terms, factors: Sequence[Factor]) -> np.ndarray:
    """The coordinates of these factors, among some of their grids', with the least squares."""
    points, sizes = regression.points, [len(factor.family.grid) for factor in factors]
    count = math.prod(sizes)
    rows = np.unravel_index(np.random.default_rng(0).choice(count, min(count, _GRID), False), sizes)
    grids = [factor.family.grid[own] for factor, own in zip(factors, rows)]
    tables = {factor: factor.family.at(points, grid) for factor, grid in zip(factors, grids)}
    grid, columns = np.hstack(grids), []
    for term in terms:
        fixed = term._replace(factors=tuple(f for f in term.factors if f not in tables))
        values = math.prod((tables[f] for f in term.factors if f in tables), start=fixed.at(points))
        column = finite(np.asarray(values)) @ regression.operator(term.direction).T
        columns.append(np.broadcast_to(column, (len(grid), column.shape[-1])))
    design = np.stack(columns, 1)
    design = np.nan_to_num(design / (np.linalg.norm(design, axis=-1, keepdims=True) + 1e-150))
    correlations = design @ regression.target
    gram = design @ design.transpose(0, 2, 1) + 1e-10 * np.eye(len(terms))
    return grid[
        np.argmax(np.sum(correlations * np.linalg.solve(gram, correlations[..., None])[..., 0], 1))
    ]
