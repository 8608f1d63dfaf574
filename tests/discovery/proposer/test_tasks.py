"""The training data, and the rewards."""

import numpy as np
import pytest
from scipy.integrate import solve_ivp

from hybridmodels.discovery.proposer.embedding import embed, view_of
from hybridmodels.discovery.proposer.training import simulation, tasks
from hybridmodels.discovery.proposer.training.random_systems import STAGES, SystemKind
from hybridmodels.discovery.proposer.training.rewards import Judge, rewards
from hybridmodels.discovery.proposer.training.tree_search import Tree
from hybridmodels.discovery.proposer.words import END, WORDS, rules, words_of
from hybridmodels.equations import parse_expression


def circuit(text):
    return words_of(parse_expression(text))


@pytest.mark.parametrize(
    "kind",
    [SystemKind("second order", 2, 1, 1, False), SystemKind("kinetic", 1, 4, 0, True)],
    ids=lambda kind: kind.stage,
)
def test_simulations_agree_with_scipy_and_share_one_program(kind):
    rng = np.random.default_rng(0)
    design = tasks.draw_design(rng, kind, 1, 40)
    systems = tasks.draw_systems(rng, kind, design, 12)
    compiled = simulation._solve_all._cache_size()
    systems += tasks.draw_systems(rng, kind, design, 5)
    assert simulation._solve_all._cache_size() == compiled
    time, inputs = design.time[:40], design.inputs[:40]
    assert len(systems) > 5
    for formula, points, _ in systems[::4]:

        def field(t, y, formula=formula):
            at = np.array([*y, *(np.interp(t, time, u) for u in inputs.T)])[:, None]
            return [*y[kind.equations :], *formula.at(at, kind.equations)[:, 0]]

        states = points[: kind.states, :40]
        exact = solve_ivp(field, time[[0, -1]], states[:, 0], t_eval=time, rtol=1e-8, atol=1e-10)
        assert states == pytest.approx(exact.y, abs=5e-3)


@pytest.mark.parametrize("stage", STAGES)
def test_the_circuit_of_a_task_is_allowed_and_explains_it(stage):
    rng = np.random.default_rng(3)
    drawn = [task for _ in range(3) for task in tasks.draw_tasks(rng, stage, 5)]
    for task in drawn:
        state = 0
        for place, word in enumerate((*task.circuit, END)):
            assert rules().allowed(state, np.array(place), np.array(len(task.points)))[word]
            state = rules().after[state, word]
    earned = rewards([Judge(task) for task in drawn], [[t.circuit, circuit("c")] for t in drawn])
    assert np.median(earned[:, 0]) > 0.5 > np.median(earned[:, 1])


def test_the_reward_prefers_the_law_to_more_and_to_less():
    time = np.linspace(0, 4, 48)

    def logistic(start):
        x = 1 / (1 + (1 / start - 1) * np.exp(-2 * time))
        return np.array([x, 2 * x * (1 - x)])

    (x, rate), view = logistic(0.05), view_of(time, [slice(0, 48)], 1)
    task = tasks.Example(None, (), view, x[None], rate, logistic(0.3), time)
    texts = ("a * x0 + b * x0^2", "a * x0 + b * x0^2 + c", "a * x0", "a / (x0 - x0)")
    (earned,) = rewards([Judge(task)], [list(map(circuit, texts))])
    assert earned[0] > earned[1] > 0.9 > 0.2 > earned[2] >= earned[3] == 0


def test_the_embedding_is_free_of_the_units_of_time_and_rate():
    time = np.linspace(0, 5, 30)
    x = np.exp(-time) + 0.2 * np.sin(time)
    rate = np.gradient(x, time)
    first, second = (
        embed(
            view_of(unit * time, [slice(0, 30)], 1), x[None, None], rate[None] / unit, np.zeros(1)
        )
        for unit in (1.0, 4096.0)
    )
    assert np.abs(first).max() > 0
    assert first == pytest.approx(second, abs=1e-5)


def test_a_tree_finds_what_the_policy_thinks_unlikely_and_never_repeats():
    """Circuits of two words, each 1 or 2. The policy has 99% for word 1, and only (2, 2) pays."""
    policy = np.zeros((3, len(WORDS)))
    policy[:2, 1:3], policy[2, END] = (0.99, 0.01), 1.0
    tree, rng, seen = Tree(), np.random.default_rng(0), set()
    for _ in range(4):
        words = tuple([*tree.select(rng), 1, 1][:2])
        tree.add(words, policy, np.full(3, 0.1), float(words == (2, 2)))
        seen.add(words)
    assert len(seen) == 4 and tree.best == (1.0, (2, 2))
    tilted = 0.01 * np.exp(8) / (0.99 + 0.01 * np.exp(8))
    assert tree.targets()[:3, [2, END]] == pytest.approx(np.array([[tilted, 0]] * 2 + [[0, 1]]))
