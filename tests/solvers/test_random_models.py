"""Some of the models of benchmarks/solver_study.py, against CVODES."""

from importlib import import_module
from pathlib import Path

import pytest


# CVODES cannot solve the one that is left out.
@pytest.mark.parametrize("seed", sorted({*range(5000, 5025)} - {5014}))
def test_values_and_gradients_agree_with_cvodes(seed, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    result = import_module("solver_study").check(seed, reverse=seed % 8 == 0)
    assert result.verdict == "right", result
