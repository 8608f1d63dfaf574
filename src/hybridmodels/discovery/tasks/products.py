"""Propose rate laws that are one product, with a factor for each input or pair of inputs.

The first has the orders and the activation energy that a kinetic predictor found. Each factor in
turn is then exchanged for the best of its kind. That reaches more factors than a screen builds.
"""

import itertools
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from hybridmodels.discovery.library.formula_space import FormulaSpace, raise_power
from hybridmodels.discovery.library.terms import Direction, Factor, Family, Formula, Term, monomial
from hybridmodels.discovery.search.regression import (
    Regression,
    Response,
    Scored,
    finite,
    with_coefficients,
)
from hybridmodels.predictors.readout import Dependence

_SAME_ORDER = 0.25  # orders that differ by less are taken for the same
_SWEEPS = 3  # over all inputs
_TUNED = 2  # of the exchanges for one input: the best on their grids
_PROPOSED = 4
_GAIN = 0.5  # nats, for which an exchange is made


def product_of(found: Mapping[str, Dependence], space: FormulaSpace, output: int) -> Term:
    """Arrhenius' law for each temperature, and a power or a saturation for each order."""
    powers, factors = [0] * len(space.names), []
    for key, each in found.items():
        kind, first, last, overall = each.kind, each.first, each.last, each.overall
        place = space.names.index(key)
        own = [family for family in space.families if family.places == (place,)]
        if kind == "activation energy":
            factors += _factor(own, "arrhenius(", overall)
        elif kind == "order" and first - last > _SAME_ORDER:
            powers[place] = min(max(round(first + _SAME_ORDER), 0), 2)
            factors += _factor(own, "1 / (K + x)", space.variables[place].high / 4)
        elif kind == "order" and abs(overall - round(overall)) < _SAME_ORDER / 2:
            powers[place] = round(overall)
        elif kind == "order":
            factors += _factor(own, "x^n", overall)
    powers = [max(n, 0) * bool(is_used) for n, is_used in zip(powers, space.uses[output])]
    return Term(space.axes[output], tuple(powers), tuple(factors))


def _factor(families: Sequence[Family], start: str, constant: float) -> list[Factor]:
    """That of the family whose text has this `start`, if it can take this positive constant."""
    for family in families:
        if family.form.text.startswith(start) and len(family.constants) == 1 and constant > 0:
            coordinates = family.transform.inverse(np.array([constant]))
            return [
                Factor(family, tuple(np.clip(coordinates, family.lower, family.upper).tolist()))
            ]
    return []


def _worth_tuning(ranked: Sequence[Term], places: tuple[int, ...]) -> list[Term]:
    """The first few, and the first with each factor of one constant, whose grid is coarse."""
    simple: dict[Family, Term] = {}
    for term in ranked:
        for family, coordinates in term.factors:
            if family.places == places and len(coordinates) == 1:
                simple.setdefault(family, term)
    return [*ranked[:_TUNED], *simple.values()]


class Products:
    """A search's `propose`. `starts` has a term for each output that is to get proposals."""

    def __init__(self, space: FormulaSpace, points: np.ndarray, starts: Sequence[Term]) -> None:
        self.space, self.points = space, points
        self.starts = {term.direction: term for term in starts}
        with np.errstate(all="ignore"):
            self.grids = [finite(family.at(points, family.grid)) for family in space.families]

    @np.errstate(all="ignore")
    def guess(self, response: Response) -> Formula | None:
        """The best product for each output, if all have one."""
        groups = self.space.groups()
        found = [self(response, Regression(self.space, response, group), group) for group in groups]
        return (
            with_coefficients(response, tuple(each[0][1][0] for each in found))
            if all(found)
            else None
        )

    def __call__(
        self, response: Response, regression: Regression, group: Sequence[Direction]
    ) -> Scored:
        [direction] = group
        if direction not in self.starts:
            return []
        inputs = np.flatnonzero(self.space.uses[direction.index(1)]).tolist()
        subsets = [*itertools.combinations(inputs, 1), *itertools.combinations(inputs, 2)]
        tuned: dict[object, tuple[float, Term]] = {}

        def tune(term: Term) -> tuple[float, Term]:
            if term.shape not in tuned:
                fit = regression.tune((term,))
                tuned[term.shape] = (regression.score(fit), fit.terms[0]) if fit else (np.inf, term)
            return tuned[term.shape]

        score, best = tune(self.starts[direction])
        for _ in range(_SWEEPS):
            before = best
            for places in subsets:
                options = sorted(self._exchanges(best, places, regression), key=lambda x: x[0])
                for new_score, new in map(tune, _worth_tuning([x for _, x in options], places)):
                    if new_score < score - _GAIN:
                        score, best = new_score, new
            if best is before:
                break
        ranked = sorted(tuned.values(), key=lambda entry: entry[0])[:_PROPOSED]
        return [(score, (term,)) for score, term in ranked if score < np.inf]

    def _exchanges(
        self, term: Term, places: tuple[int, ...], regression: Regression
    ) -> Iterator[tuple[float, Term]]:
        """The term with other powers and another factor in these variables, after its score.

        Each factor is at the best point of its grid. Only the coefficient is fitted.
        """
        kept = tuple(f for f in term.factors if set(places).isdisjoint(f.family.places))
        rest = Term(term.direction, (0,) * len(term.powers), kept).at(self.points)
        families = [f for f in self.space.families if sorted(f.places) == list(places)]
        operator, target = regression.operator(term.direction), regression.target

        def best_of(values: np.ndarray) -> tuple[int, float]:
            """The row of values at the points that explains most, and its misfit in nats."""
            columns = values @ operator.T
            gains = (columns @ target) ** 2 / (np.square(columns).sum(1) + 1e-300)
            row = int(np.nan_to_num(gains).argmax())
            return row, float(regression.neg_log_likelihood(max(target @ target - gains[row], 0.0)))

        for own in itertools.product(range(4 - len(places)), repeat=len(places)):
            powers = term.powers
            for place, n in zip(places, own):
                powers = raise_power(powers, place, n - powers[place])
            stem = finite(rest * monomial(powers, self.points))
            options = [(best_of(stem[None])[1], kept)] if len(places) == 1 else []
            for family in filter(lambda family: family.fits(powers), families):
                row, misfit = best_of(stem * self.grids[family.index])
                options.append((misfit, (*kept, Factor(family, tuple(family.grid[row].tolist())))))
            for misfit, factors in options:
                new = Term(term.direction, powers, factors)
                if new.shape != term.shape and np.isfinite(misfit):
                    yield misfit + regression.cost((new,)), new
