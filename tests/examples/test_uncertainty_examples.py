import re
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
from pytest import approx
from scipy import stats

EXAMPLES = Path(__file__).parents[2] / "examples"


def run(monkeypatch, name, *options):
    monkeypatch.setattr(sys, "argv", [name, *map(str, options)])
    return runpy.run_path(str(EXAMPLES / name / f"{name}.py"), run_name="__main__")


def test_the_decay_posterior_matches_quadrature(monkeypatch, capsys, tmp_path):
    data = run(monkeypatch, "bayesian_decay", "--no-plot", "--out", tmp_path)["measurements"]()
    printed = capsys.readouterr().out.partition("posterior mean")[2].replace("90%", "")
    mean, sd, low, high, error, _ = map(float, re.findall(r"\d+\.\d+", printed))
    k = np.linspace(0.4, 0.6, 4001)
    weights = stats.norm.pdf(data["u"], np.exp(-np.outer(k, data["time"])), 0.05).prod(axis=1)
    weights *= stats.lognorm.pdf(k, 1)
    exact = np.average(k, weights=weights)
    spread = np.sqrt(np.average((k - exact) ** 2, weights=weights))
    assert mean == approx(exact, abs=0.12 * spread) and sd == approx(spread, rel=0.1)
    ends = np.interp([0.05, 0.95], np.cumsum(weights) / weights.sum(), k)
    assert [low, high] == approx(ends, abs=0.25 * spread)
    assert error < 10 and not list(tmp_path.iterdir())


def test_the_outbreak(monkeypatch, capsys):
    run(monkeypatch, "bayesian_outbreak", "--steps", 100, "--no-plot")
    assert float(re.search(r"R0 +(\S+)", capsys.readouterr().out)[1]) == approx(3, rel=0.15)


def test_the_planned_runs_identify_the_energy(monkeypatch, capsys):
    run(monkeypatch, "next_experiment", "--steps", 100, "--no-plot")
    before, _, after = re.findall(r"(?m)^  Ea  +(\S+).* (\S+)$", capsys.readouterr().out)
    assert (before[1], after[1]) == ("NO", "yes")
    assert float(after[0]) == approx(5.5e4, rel=0.05)


@pytest.mark.slow
def test_the_proposed_run_shows_the_mechanism(monkeypatch, capsys):
    run(monkeypatch, "inhibition", "--steps", 100, "--no-plot")
    printed = capsys.readouterr().out
    assert printed.index("do not choose") < printed.index("support competitive best")


@pytest.mark.slow
def test_the_feed_keeps_its_limit_in_the_true_reactor(monkeypatch, capsys):
    run(monkeypatch, "best_feed", "--no-plot")
    product, sugar = re.search(
        r"gives (\S+) g, and S reaches (\S+)", capsys.readouterr().out
    ).groups()
    assert float(sugar) <= 15 and float(product) > 15
