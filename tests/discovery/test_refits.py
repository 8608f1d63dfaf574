"""Which formulas a search refits, and when it stops."""

import numpy as np
import pytest

from hybridmodels.discovery.forms import KINETIC, Variable
from hybridmodels.discovery.relations import Relation
from hybridmodels.discovery.search import Budget, Search
from hybridmodels.discovery.space import Space
from hybridmodels.discovery.terms import Formula, Term

X = np.linspace(0.5, 4, 30)
VARIABLES = [Variable("x", 0.5, 4.0)]


def relation(values, forms=KINETIC):
    noisy = values + 0.01 * np.random.default_rng(0).normal(size=len(X))
    return Relation(Space(VARIABLES, 1, forms), X[None], noisy, np.zeros(len(X), int))


def powers(*exponents):
    return Formula(tuple(Term((1,), (n,)) for n in exponents), (1.0,) * len(exponents))


def test_without_the_screen_suggestions_are_only_polished_and_pruned():
    task = relation(2 * X**2)
    task.linearise = None
    best, *others = Search(task, Budget()).run([powers(1), powers(0, 2, 3)], screen=False)
    assert best.formula.terms == powers(2).terms
    assert best.formula.coefficients[0] == pytest.approx(2, rel=1e-3)
    assert {t.powers[0] for other in others for t in other.formula.terms} <= {0, 1, 2, 3}
