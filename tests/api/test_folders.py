"""A write that fails at any point leaves the old results, and loses nothing."""

import errno
import itertools
import os
import tempfile

import numpy as np
import pytest
from typer.testing import CliRunner

import hybridmodels as hm
from hybridmodels.api import folders, formulas, posterior, reports
from hybridmodels.cli import app

MODEL, TIMES = "A -> : k * A\nA(0) = 1\nfit k in [0.01, 10]", np.arange(1.0, 9)
DATA = {"time": TIMES, "A": np.exp(-0.5 * TIMES) * (1 + 1e-4 * np.cos(3 * TIMES))}


@pytest.fixture
def out(tmp_path, monkeypatch):
    """A folder with an earlier result of every kind, and files of the user's own."""
    (tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "temporary"))
    (tmp_path / "out/mine").mkdir(parents=True)
    for name in {*reports.FILES, *posterior.FILES, *formulas.FILES, "notes.txt", "mine/data.csv"}:
        (tmp_path / "out" / name).write_text(f"old {name}")
    return tmp_path / "out"


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def fail_at(patch, function, call, error):
    real, calls = getattr(os, function), itertools.count()

    def failing(*args):
        if next(calls) == call:
            raise error
        return real(*args)

    patch.setattr(os, function, failing)


@pytest.mark.parametrize(
    ("function", "error"),
    [
        ("fsync", OSError(errno.ENOSPC, "No space left on device")),
        ("replace", PermissionError(errno.EACCES, "Open in another program")),
        ("replace", KeyboardInterrupt()),
    ],
)
def test_a_failure_at_each_step_leaves_the_old_folder(out, function, error):
    before = contents(out)

    def save(path):
        folders.write_atomically(path, b"new")

    for call in itertools.count():
        with pytest.MonkeyPatch.context() as patch:
            fail_at(patch, function, call, error)
            try:
                folders.write_folder(out, reports.FILES, save, lambda: {"report.html": b"new"})
                break
            except type(error):
                assert contents(out) == before
    assert call >= 2
    kept = {path: x for path, x in before.items() if path.name not in reports.FILES}
    assert contents(out) == kept | {out / "fit.hmfit": b"new", out / "report.html": b"new"}


def test_the_command_says_where_the_fit_was_saved_instead(out, tmp_path, monkeypatch):
    (tmp_path / "m.model").write_text(MODEL)
    np.savetxt(tmp_path / "d.csv", np.transpose([*DATA.values()]), header="time A", comments="")
    before = contents(out)
    fail_at(monkeypatch, "fsync", 2, OSError(errno.ENOSPC, "No space left on device"))
    arguments = ["fit", tmp_path / "m.model", tmp_path / "d.csv", "--out", out, "--no-plot"]
    result = CliRunner().invoke(app, list(map(str, arguments)))
    assert contents(out) == before
    [rescued] = (tmp_path / "temporary").rglob("fit.hmfit")
    assert result.exit_code and f"is in {rescued}" in result.stderr
    assert f"{out / 'predictions.csv'}: No space left" in result.stderr
    assert hm.load(rescued).parameters["k"] == pytest.approx(0.5, rel=1e-3)


def test_a_folder_in_the_way_of_a_candidate_is_left_alone(out, tmp_path):
    found = hm.discover(DATA, steps=2, method="search")
    (out / "complexity.png").unlink()
    (out / "mine").rename(out / "complexity.png")
    before = contents(out)
    with pytest.raises(IsADirectoryError):
        found.write(out, plots=False)
    assert contents(out) == before
    assert len([*(tmp_path / "temporary").rglob("candidates.json")]) == 1
