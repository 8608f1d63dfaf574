"""Which formulas a search refits, and when it stops."""

import itertools
import time

import numpy as np
import pytest
from typer.testing import CliRunner

import hybridmodels as hm
from hybridmodels.cli import app
from hybridmodels.discovery.library.forms import CRYSTALLINE, KINETIC, Variable
from hybridmodels.discovery.library.formula_space import FormulaSpace
from hybridmodels.discovery.library.terms import Factor, Family, Formula, Term
from hybridmodels.discovery.search.budget import Budget
from hybridmodels.discovery.search.rounds import FormulaSearch
from hybridmodels.discovery.tasks.relations import Relation
from hybridmodels.discovery.tasks.roles import Roles
from hybridmodels.expressions import Name, to_text
from hybridmodels.runtime.deadline import OutOfTime, check_time, time_limit

X = np.linspace(0.5, 4, 30)
VARIABLES = [Variable("x", 0.5, 4.0)]


def relation(values, forms=KINETIC):
    noisy = values + 0.01 * np.random.default_rng(0).normal(size=len(X))
    data = hm.read_data({"x": X, "y": noisy}, timeless=True)
    return Relation(data, Roles(("y",), ("x",)), FormulaSpace(VARIABLES, 1, forms))


def powers(*exponents):
    return Formula(tuple(Term((1,), (n,)) for n in exponents), (1.0,) * len(exponents))


def proposing(*proposed):
    return lambda response, regression, group: [(0.0, terms) for terms in proposed]


def test_a_proposal_may_bring_a_family_of_its_own():
    task, family = relation(3 * X / (0.5 + X), forms=()), Family(99, KINETIC[0], (0,), VARIABLES)
    propose = proposing((Term((1,), (1,), (Factor(family, (0.0,)),)),))
    best = FormulaSearch(task, Budget(), propose=propose).run()[0].formula
    assert best.terms[0].factors[0].family is family
    assert best.constants == pytest.approx([3, 0.5], rel=0.02)


def test_without_the_screen_proposals_are_only_polished_and_pruned():
    propose = proposing(powers(1).terms, powers(0, 2, 3).terms)
    best, *others = FormulaSearch(relation(2 * X**2), Budget(), propose=propose, screen=False).run()
    assert best.formula.terms == powers(2).terms
    assert best.formula.coefficients[0] == pytest.approx(2, rel=1e-3)
    assert {t.powers[0] for other in others for t in other.formula.terms} <= {0, 1, 2, 3}


@pytest.mark.parametrize("endless", [False, True])
def test_conditions_cannot_carry_a_search_past_its_budget(monkeypatch, endless):
    """Only the conditions move this clock: by 1 s for each candidate, or without end."""
    clock = [0.0]

    def accept(system):
        for _ in itertools.count() if endless else range(1):
            check_time()
            clock[0] += 1
        return False

    monkeypatch.setattr(time, "monotonic", lambda: clock[0])
    table = {"x": X, "y": 3 * X / (0.5 + X) + 0.05 * np.cos(X**5)}
    found = hm.discover(table, order=0, budget=5, accept=accept)
    assert clock[0] == 5 + 2 and not found.candidates
    assert any("no time to check the conditions" in warning for warning in found.warnings)


def test_an_interrupted_search_prints_its_best_and_exits_1(monkeypatch, tmp_path):
    count = Budget.count

    def interrupt(budget):
        count(budget)
        if budget.done == 1:
            raise KeyboardInterrupt

    monkeypatch.setattr(Budget, "count", interrupt)
    (tmp_path / "d.csv").write_text("x,y\n" + "".join(f"{x},{2 * x}\n" for x in X))
    result = CliRunner().invoke(app, ["discover", str(tmp_path / "d.csv"), "--order", "0"])
    assert result.exit_code == 1 and "y = 2 * x" in result.stdout


def test_powers_of_one_base_are_written_as_one():
    ratio = [Variable("S", 1.2, 2.0)]
    forms = {form.text: form for form in CRYSTALLINE}
    factors = (Factor(Family(0, forms[text], (0,), ratio), ()) for text in ("(x - 1)^3", "x - 1"))
    formula = Formula((Term((1,), (0,), tuple(factors)),), (1.0,))
    assert to_text(formula.products(["S"], [Name("k")])[0]) == "k * (S - 1)^4"


def test_a_proof_stops_at_its_time_limit():
    with time_limit(0), pytest.raises(OutOfTime):
        hm.verify(hm.Model.parse("A -> B : 0.5 * A\nA(0) = 1"), "B <= 1")
