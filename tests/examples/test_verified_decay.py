import json
import runpy
import sys
from pathlib import Path

from typer.testing import CliRunner

from hybridmodels.cli import app

FOLDER = Path(__file__).parents[2] / "examples" / "verified_decay"


def run(monkeypatch, *options):
    monkeypatch.setattr(sys, "argv", ["verified_decay.py", *map(str, options)])
    runpy.run_path(str(FOLDER / "verified_decay.py"), run_name="__main__")


def test_it_recovers_the_rate_and_proves_both_claims(monkeypatch, capsys, tmp_path):
    run(monkeypatch, "--out", tmp_path)
    printed = capsys.readouterr().out
    assert {"k = 0.300000", "dC/dt = -0.3*C"} <= set(printed.splitlines())
    for claim in ("0 < w < 1", "C >= 0"):
        assert any(claim in line and "proved" in line for line in printed.splitlines())
    assert (tmp_path / "verified_decay.png").stat().st_size > 10_000


def test_a_short_run_without_plots(monkeypatch, capsys, tmp_path):
    run(monkeypatch, "--steps", 5, "--no-plot", "--out", tmp_path)
    assert "step limit" in capsys.readouterr().out
    assert not list(tmp_path.iterdir())


def test_the_text_model_gives_the_same_rate():
    files = [str(FOLDER / name) for name in ("decay.model", "decay.csv")]
    result = CliRunner().invoke(
        app, ["fit", *files, "--calculus", "discrete", "--dt", "0.1", "--json"]
    )
    assert f"{json.loads(result.stdout)['parameters']['k']['value']:.6f}" == "0.300000"
