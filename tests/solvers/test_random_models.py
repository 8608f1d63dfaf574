"""Some of the models of benchmarks/solver_study.py, against CVODES."""

from importlib import import_module
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

SEEDS = 5002, 5004, 5006, 5008, 5009, 5010
RESTS_EXACTLY = 2380  # so no error shows that a step is unstable, but the adjoint explodes
RESTS_AT_MANY_SCALES = 2940  # so noise that suits one state would swamp another
RESTING = RESTS_EXACTLY, RESTS_AT_MANY_SCALES
SWITCHES_WHILE_CRAWLING = 2385  # where the error of a crossing can pass for rounding
CIRCLES_A_ROOT = 3010  # in steps that would keep their length, as each crosses it or is excused
HELD_ABOVE_UNDERFLOW = 3059  # so each step starts the same fast decay again
STARTS_A_ROOT = 4081  # with errors that can pass for rounding
CRAWLING = SWITCHES_WHILE_CRAWLING, CIRCLES_A_ROOT, HELD_ABOVE_UNDERFLOW, STARTS_A_ROOT


def slow(*case):
    return pytest.param(*case, marks=pytest.mark.slow)


@pytest.mark.parametrize("seed", [*SEEDS, *map(slow, RESTING + CRAWLING)])
def test_values_and_gradients_agree_with_cvodes(seed, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    result = import_module("solver_study").check(seed, reverse=seed in (5008, *RESTING))
    assert result.verdict == "right", result


@pytest.mark.parametrize(("seed", "events"), [(7001, False), slow(7002, True)])
def test_so_do_those_of_the_sparse_method(seed, events, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    result = import_module("solver_study").check(seed, False, events, large=True)
    assert result.verdict == "right" and result.forward is not None, result


def test_a_failed_reverse_solve_is_a_failure_and_no_wrong_answer(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    study = import_module("solver_study")

    def outputs(self, x, arrays, bucket):
        return x[:1] * float("nan"), study.Status.TOO_MANY_STEPS

    monkeypatch.setattr(study.TracedObjective, "outputs", outputs)
    result = study.check(5008, reverse=True)
    assert result.verdict == "FAILS" and "ran out of steps" in result.note


def test_differences_across_a_kink_are_not_trusted(monkeypatch):
    """Every step size gives the mean of the two slopes there."""
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    study, case = import_module("solver_study"), SimpleNamespace(fitted={"p": (1.0, 1.0)})

    def slope(of):
        return study.differences(case, {"p": 1.0}, 1.0, lambda x: np.array([[of(x["p"])]]))

    assert slope(lambda p: max(p, 1)) is None
    assert slope(lambda p: p**30).item() == pytest.approx(30, rel=1e-5)


@pytest.mark.slow
def test_a_root_at_rest_behind_another_costs_no_more_steps(monkeypatch):
    """An Euler step overshoots in the first, which can pass for a sudden feed into the second."""
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    result = import_module("solver_study").check(4234)
    assert result.verdict == "right" and int(result.note.split()[0]) < 2000, result
