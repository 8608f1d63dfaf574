"""Two models of each family from benchmarks/proof_study.py, with other seeds."""

from importlib import import_module
from pathlib import Path


def test_random_claims_agree_with_scipy(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    study = import_module("proof_study")
    counts, faults = study.study(range(5000, 5014))
    assert not faults
    assert study.share(counts, True)[0] >= 0.8 * 14
    assert study.share(counts, False)[0] >= 0.9 * 14
    counts, faults = study.study([5000], "kinetic rate")
    assert (faults, study.share(counts, True), study.share(counts, False)) == ([], (1, 1), (1, 1))
