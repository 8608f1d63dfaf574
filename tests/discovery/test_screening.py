"""The parts of the search that need no solver."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import hybridmodels as hm
from hybridmodels.discovery.library import forms
from hybridmodels.discovery.library.formula_space import FormulaSpace
from hybridmodels.discovery.library.reaction_space import ReactionSpace
from hybridmodels.discovery.library.terms import Factor, Formula, Term
from hybridmodels.discovery.search.naming import Naming
from hybridmodels.discovery.search.subsets import best_subsets
from hybridmodels.discovery.tasks.noise_shape import likeliest_sigmas
from hybridmodels.equations import ModelError, parse_expression
from hybridmodels.expressions import fold, to_text
from hybridmodels.inference.autocorrelation import independent_share, series_of
from hybridmodels.inference.problem import Problem

VARIABLES = [
    forms.Variable(*each)
    for each in [("S", 1.05, 3), ("T", 290, 330), ("temp", 5, 40), ("u", 0.05, 1), ("v", -2, 2)]
]
ALL = (*forms.KINETIC, *forms.EMPIRICAL, *forms.MECHANICAL, *forms.WAVES, *forms.CRYSTALLINE)
SPACE = FormulaSpace(VARIABLES, 2, ALL)


def test_every_form_suits_some_variable():
    assert {family.form.text for family in SPACE.families} == {form.text for form in ALL}


@st.composite
def factors(draw):
    family = draw(st.sampled_from(SPACE.families))
    return Factor(family, tuple(draw(st.sampled_from(family.grid.tolist()))))


terms = st.builds(
    Term,
    st.sampled_from([(1, 0), (0, 1), (-2, 1)]),
    st.sampled_from(SPACE.monomials),
    st.lists(factors(), max_size=2).map(tuple),
)


@given(st.lists(st.tuples(terms, st.sampled_from([-2.5, 0.3])), min_size=1, max_size=3))
def test_the_text_of_a_formula_means_what_was_fitted(parts):
    formula, point = Formula(*zip(*parts)), np.array([1.7, 305.0, 21.0, 0.4, -0.8])
    naming = Naming(formula, SPACE, ["k", "k1"])
    values = dict(zip(SPACE.names, point)) | {c.name: c.start for c in naming.constants}
    assert len(values) == len(point) + len(naming.names) and "k1" not in values
    written = [fold(parse_expression(to_text(expr)), values) for expr in naming.sums]
    assert written == pytest.approx(formula.at(point[:, None], 2).ravel(), rel=1e-9, abs=1e-9)


@given(st.integers(0, 1000))
def test_a_wide_beam_agrees_with_trying_every_subset(seed):
    rng = np.random.default_rng(seed)
    columns = rng.normal(size=(8, 12)) + 2 * rng.normal(size=12)
    columns /= np.linalg.norm(columns, axis=1)[:, None]
    target, costs = rng.normal(size=12), rng.uniform(0, 0.3, 8)

    def score(chosen):
        return np.linalg.lstsq(columns[list(chosen)].T, target)[1][0] + costs[list(chosen)].sum()

    subsets = best_subsets(columns, target, costs, lambda squares: squares, True, 60)
    for size, rows in zip((1, 2, 3), subsets):
        assert set(rows[0]) == set(min(itertools.combinations(range(8), size), key=score))


def test_no_reaction_consumes_what_is_not_in_its_rate():
    space = ReactionSpace([forms.Variable(name, 0, 1) for name in "ABC"], 3, forms.KINETIC)
    offered = {(p, d) for p in space.monomials for d in space.directions(p, space.axes)}
    assert all(order > 0 for p, d in offered for order, n in zip(p, d) if n < 0)
    assert {((2, 0, 0), (-2, 2, 1)), ((1, 1, 0), (-1, 1, 0)), ((0, 0, 0), (1, 0, 0))} <= offered


@pytest.mark.parametrize(("fixed", "relative"), [(0.1, 0.0), (0.01, 0.05)])
def test_noise_is_estimated_with_its_shape(fixed, relative):
    truth = np.geomspace(0.01, 10, 4000)
    deviation = np.hypot(fixed, relative * truth)
    values = np.random.default_rng(0).normal(truth, deviation)
    data = hm.read_data({"x": truth, "y": values}, timeless=True)
    observations = Problem.build(hm.Model.parse("y = k * x\nfit k = 1"), data).observations
    assert likeliest_sigmas(observations, truth)[0] == pytest.approx(deviation, rel=0.4)


def test_replicates_that_each_drift_count_for_less():
    rng, time = np.random.default_rng(0), np.repeat(np.arange(2000), 2)
    series, white = series_of(0 * time, 0 * time, time), rng.normal(size=(2000, 2))
    assert independent_share(white.ravel(), series) == 1
    drifting = white.copy()
    for i in range(1, 2000):
        drifting[i] += 0.6 * drifting[i - 1]
    assert independent_share(drifting.ravel(), series) == pytest.approx(0.4 / 1.6, abs=0.05)


@pytest.mark.parametrize(
    "text", ["a * b", "S^a / (b + c + d)", "if(S > a, 1, 0)", "__import__('os')"]
)
def test_forms_that_cannot_be_used_are_refused(text):
    with pytest.raises(ModelError, match="form"):
        forms.own_forms([text], ["S"])
