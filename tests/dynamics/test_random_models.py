"""Some of the models of benchmarks/solver_study.py, against CVODES."""

from importlib import import_module
from pathlib import Path

import pytest


@pytest.mark.parametrize("seed", range(5000, 5024))
def test_values_and_gradients_agree_with_cvodes(seed, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    result = import_module("solver_study").check(seed, reverse=seed % 8 == 0)
    assert result.verdict == "right", result
