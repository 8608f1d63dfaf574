"""The manual's code runs, prints what the pages show, and finds the truth behind their data.

The site's strict build checks the links. `docs/scripts/refresh.py` updates the output shown.
"""

import ast
import inspect
import re
import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import typer
from pytest import approx
from scipy.integrate import solve_ivp
from scipy.optimize import brentq, minimize_scalar

import hybridmodels as hm
from hybridmodels.cli import app

ROOT = Path(__file__).parents[1]
pages = SimpleNamespace(**runpy.run_path(str(ROOT / "docs" / "scripts" / "pages.py")))
NUMBER = re.compile(r"-?\d+(?:\.\d+)?(?:e[-+]?\d+)?")
ALL = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("examples/*/*.md"))]
REFERENCE = (
    "calculi circuits command-line decisions files fitting language learning proofs "
    "python random-effects saved-fits tables uncertainty ../examples/supersaturation_poly/README"
)


def is_like(shown, printed):
    """The same words, and the same numbers but for what another machine may change."""
    if NUMBER.sub("#", shown).split() != NUMBER.sub("#", printed).split():
        return False
    ours, theirs = ([float(x) for x in NUMBER.findall(line)] for line in (shown, printed))
    return ours == approx(theirs, rel=0.05, abs=1e-3)


@pytest.fixture
def follow(tmp_path, monkeypatch):
    """Follow a page, check the output that it shows, and stay in its folder."""
    monkeypatch.chdir(tmp_path)

    def run(name):
        session = pages.follow(ROOT / "docs" / f"{name}.md", tmp_path, plots=name == "tutorial")
        assert session.printed
        for shown, printed in session.excerpts:
            for line in filter(None, shown.splitlines()):
                assert any(is_like(line, each) for each in printed.splitlines()), (line, printed)
        return session

    return run


def assert_covers(folder, **truth):
    found = hm.load(f"{folder}/fit.hmfit").to_dict()
    assert not found["lack_of_fit"]
    for name, value in truth.items():
        lower, upper = (found["parameters"] | found["derived"])[name]["ci95"]
        assert lower < value < upper, name


def enzyme(start, feed):
    """S and P after 8 hours in the tutorial's true system."""

    def rates(t, y):
        rate = np.exp(-0.1 * t) * 14 * y[0] / (1.5 + y[0] + y[0] ** 2 / 30)
        return feed - rate, rate

    return solve_ivp(rates, (0, 8), (start, 0), rtol=1e-9, atol=1e-9).y[:, -1]


def test_the_tutorial(follow):
    follow("tutorial")
    textbook, hybrid = (hm.load(f"{name}/fit.hmfit") for name in ("textbook", "hybrid"))
    assert textbook.lack_of_fit and textbook.held_out.metrics["P"]["rmse"] > 10
    assert not hybrid.lack_of_fit and hybrid.held_out.metrics["P"]["rmse"] < 1
    assert "k * S / (K_S + S + S^2 / Ki_S)" in Path("formulas/candidate_1.model").read_text()
    assert_covers("final", k=14, K_S=1.5, Ki_S=30, k_d=0.1)

    def most_from(start):
        return enzyme(start, brentq(lambda feed: enzyme(start, feed)[0] - 5, 0, 12))[1]

    best = -minimize_scalar(lambda x: -most_from(x), bounds=(0, 30), options={"xatol": 0.1}).fun
    recipe = hm.read_data("best/recipe.csv").columns
    left, product = enzyme(recipe["S0"][0], recipe["feed"][0])
    assert left <= 5 and product > 0.99 * best


def test_the_reactor(follow):
    follow("reactor")
    assert_covers("reactor", k_40=0.1, Ea=5e4)
    truth = {"k_40": 0.1, "Ea": 5e4}
    tried = hm.simulate("reactor.model", "feed/recipe.csv", times=np.arange(61.0), set=truth)
    assert tried["B"].max() == approx(0.2, rel=0.02)


def test_the_plate(follow):
    follow("plate")
    assert_covers("assay", K=40, blank=0.04, **{"v[wt]": 0.25, "v[mutant]": 0.1})


def test_the_pharmacokinetics(follow):
    session = follow("pharmacokinetics")
    assert_covers("trial", ka=1.2, CL=4, V=40, cv=0.1)
    # The level after six doses is the sum of six curves.
    ka, CL, V = (session.variables["fit"].parameters[name] for name in ("ka", "CL", "V"))
    ages = np.arange(12, 73, 12)
    level = 100 * ka / (V * ka - CL) * np.sum(np.exp(-CL / V * ages) - np.exp(-ka * ages))
    assert session.variables["typical"][-1] == approx(level, rel=1e-4)


def test_the_degradation(follow):
    found = follow("degradation").variables
    assert found["at_least"] < np.log(100 / 95) / 1e-4 < found["days"]
    highest = 60 * (0.08 / 0.015) ** (-0.015 / (0.08 - 0.015))
    assert_covers("soil", DT50=np.log(2) / 0.08, highest=highest)


def test_the_crystallisation(follow):
    follow("crystallisation")
    assert_covers("crystals", k_b=1e6, k_g=0.02, b=3, g=1.5)


def test_the_jax_model(follow):
    found = follow("jax").variables
    assert found["fit"].parameters["k_d"] == approx(0.1, rel=0.05)
    rate = found["fit"].predictors["rate"]({"S": 20.0})
    assert rate == approx(14 * 20 / (1.5 + 20 + 400 / 30), rel=0.02)
    assert found["slope"] == approx((enzyme(5, 3.01) - enzyme(5, 2.99))[1] / 0.02, rel=0.05)


def test_the_discovery(follow):
    (rate,) = follow("discovery").variables["found"].best.equations.values()
    assert NUMBER.sub("#", rate) == "# * x - # * x^#"
    assert [float(x) for x in NUMBER.findall(rate)] == approx([1, 0.2, 2], rel=0.02)


@pytest.mark.parametrize("name", REFERENCE.split())
def test_a_reference_page_runs(follow, name):
    follow(name)


@pytest.mark.parametrize("page", ALL, ids=lambda page: str(page.relative_to(ROOT)))
def test_models_options_and_arguments_exist(page):
    """Also on the pages that cannot be run, since they need a cluster or the reader's own files."""
    for block in pages.blocks(page):
        if block.language == "model":
            hm.Model.parse(block.text)
        for name, *words in pages.commands(block):
            command = typer.main.get_command(app).commands[name]
            flags = {flag for each in command.params for flag in each.opts + each.secondary_opts}
            assert {word for word in words if word.startswith("--")} <= flags
        for node in ast.walk(ast.parse(block.text if block.language == "python" else "")):
            match node:
                case ast.Call(ast.Attribute(ast.Name("hm"), name), _, keywords):
                    signature = inspect.signature(getattr(hm, name))
                    signature.bind_partial(**{each.arg: None for each in keywords})


def test_the_api_reference_has_every_public_name():
    listed = re.findall(r"(?m):: hybridmodels\.(\w+)[()]*$", (ROOT / "docs" / "api.md").read_text())
    assert sorted(listed) == hm.__all__
