import csv
import json
import os
import subprocess
import sys

import numpy as np
import openpyxl
import pytest

import hybridmodels as hm
from hybridmodels.optimizers import multistart
from hybridmodels.reporting import plots

MODEL = "A -> B : k * A\nA(0) = 10\nfit k = 0.1\nhalf_life = log(2) / k\n"
TIMES = (0, 1, 2, 4, 8)
ERRORS = (0.0, 0.05, -0.05, 0.02, -0.02)


def rows(name, sign=1):
    return [(name, t, 10 * np.exp(-0.5 * t) + sign * e) for t, e in zip(TIMES, ERRORS)]


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    """The errors of the first two runs cancel, so least squares gives k = 0.5 exactly."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "m.model").write_text(MODEL)
    with open("d.csv", "w", newline="") as file:
        table = [("experiment", "time [h]", "A [mM]"), *rows("=a"), *rows("[b]<i>", -1)]
        csv.writer(file).writerows(table)


def strict_json(text):
    return json.loads(text, parse_constant=pytest.fail)


def test_json_has_the_documented_keys(run):
    result = run("fit", "m.model", "d.csv", "--json")
    found = strict_json(result.stdout)
    assert (result.exit_code, result.stderr, found["status"]) == (0, "", "converged")
    assert found["parameters"]["k"]["value"] == pytest.approx(0.5, rel=1e-6)
    assert found["derived"]["half_life"]["value"] == pytest.approx(2 * np.log(2), rel=1e-6)
    assert set(found["parameters"]["k"]) >= {"value", "se", "ci95", "identifiable"}
    assert found["sum_of_squares"] == pytest.approx(2 * np.sum(np.square(ERRORS)), rel=1e-6)
    assert (found["n_observations"], found["warnings"]) == (10, [])


def test_out_writes_everything_and_keeps_names_as_text(run, tmp_path):
    result = run("fit", "m.model", "d.csv", "--out", "new/out", "--holdout", "[b]<i>")
    assert result.exit_code == 0
    assert "Held out, not fitted: '[b]<i>'" in result.stdout
    out = tmp_path / "new/out"
    assert {path.name for path in out.iterdir()} == {
        "fit.hmfit", "parameters.csv", "predictions.csv", "report.html",
        "trajectories.png", "parity.png", "residuals.png", "loss.png",
    }  # fmt: skip
    constants = list(csv.DictReader((out / "parameters.csv").read_text().splitlines()))
    assert [(c["name"], c["kind"]) for c in constants] == [
        ("k", "fitted"),
        ("half_life", "derived"),
    ]
    cells = list(csv.DictReader((out / "predictions.csv").read_text().splitlines()))
    assert [(c["experiment"], c["held_out"]) for c in cells[4:6]] == [
        ("'=a", "False"), ("[b]<i>", "True"),
    ]  # fmt: skip
    expected = 10 * np.exp(-float(constants[0]["value"]) * np.tile(TIMES, 2))
    assert [float(c["predicted"]) for c in cells] == pytest.approx(expected, rel=1e-6)
    report = (out / "report.html").read_text(encoding="utf-8")
    assert "dA/dt = -k * A" in report and "[b]&lt;i&gt;" in report and "<i>" not in report
    assert report.count("src=") == report.count('src="data:image/png') == 4
    assert result.stdout in run("show", out / "fit.hmfit").stdout


def test_a_failing_plot_loses_nothing_else(run, tmp_path, monkeypatch):
    for kind in ("trajectories", "parity", "residuals", "loss"):
        monkeypatch.setattr(plots, kind, lambda fit: 1 / 0)
    result = run("fit", "m.model", "d.csv", "--out", "out")
    assert result.exit_code == 0
    assert "Warning: The plot 'parity' could not be drawn" in result.stderr
    assert "could not be drawn" in (tmp_path / "out/report.html").read_text(encoding="utf-8")
    assert hm.load("out/fit.hmfit").parameters["k"] == pytest.approx(0.5)


@pytest.mark.parametrize(
    ("data", "out", "message"),
    [
        ("d.csv", "m.model", "it is a file"),
        ("d.csv", "m.model/below", "cannot be written to"),
        ("predictions.csv", ".", "would overwrite the input"),
    ],
)
def test_a_bad_out_is_refused_before_the_fit(run, tmp_path, monkeypatch, data, out, message):
    monkeypatch.setattr("hybridmodels.api.fitting.fit", lambda *_, **__: pytest.fail("fitted"))
    content = (tmp_path / "d.csv").read_bytes()
    (tmp_path / data).write_bytes(content)
    result = run("fit", "m.model", data, "--out", out)
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr
    assert (tmp_path / data).read_bytes() == content


def test_only_the_users_own_step_limit_is_no_failure(run, monkeypatch):
    own = run("fit", "m.model", "d.csv", "--steps", 0, "--json")
    assert own.exit_code == 0
    assert strict_json(own.stdout)["parameters"]["k"]["value"] == 0.1
    monkeypatch.setattr("hybridmodels.api.searching.STEPS", 1)
    default = run("fit", "m.model", "d.csv", "--starts", 1)
    assert default.exit_code == 1
    assert "stopped at the step limit" in default.stdout and "not converged" in default.stderr


def test_ctrl_c_prints_and_saves_the_best_so_far(run, monkeypatch):
    watch, seen = multistart._Multistart.watch, []

    def interrupt(self, point):
        watch(self, point)
        seen.append(point)
        if len(seen) == 2:
            raise KeyboardInterrupt

    monkeypatch.setattr(multistart._Multistart, "watch", interrupt)
    result = run("fit", "m.model", "d.csv", "--starts", 1, "--out", "out", "--no-plot")
    assert result.exit_code == 1 and "interrupted" in result.stdout
    saved = hm.load("out/fit.hmfit")
    assert saved.status == "interrupted"
    assert saved.parameters["k"] == min(seen, key=lambda point: point.value).x[0]


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ("missing.model d.csv", "missing.model"),
        ("m.model missing.csv", "missing.csv"),
        ("d.csv m.model", "model first"),
        ("m.model d.csv --holdout c", "no experiment 'c'"),
        ("m.model d.csv --holdout =a,[b]<i>", "every experiment"),
        ("m.model d.csv --rtol 5", "rtol between"),
        ("m.model d.csv --starts 0", "starts"),
        ("m.model d.csv --dates sideways", "day-first"),
    ],
)
def test_bad_input_exits_2(run, args, message):
    result = run("fit", *args.split())
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr and "Traceback" not in result.stderr


@pytest.mark.parametrize("error", [hm.SolveError("It blew up."), KeyError("It blew up.")])
def test_a_failure_exits_1_with_a_traceback_only_on_request(run, monkeypatch, error):
    def fail(*_, **__):
        raise error

    monkeypatch.setattr("hybridmodels.api.fitting.fit", fail)
    for debug in ([], ["--debug"]):
        result = run("fit", "m.model", "d.csv", *debug)
        assert result.exit_code == 1 and "It blew up." in result.stderr
        assert ("Traceback" in result.stderr) == bool(debug)


def test_a_held_out_run_that_cannot_be_solved_is_named(run, tmp_path):
    (tmp_path / "ratio.model").write_text("y = a * 4 / x\nfit a = 1\n")
    (tmp_path / "d.csv").write_text("experiment,time,x,y\na,0,1,4\na,1,4,1.1\nb,0,0,1\n")
    result = run("fit", "ratio.model", "d.csv", "--holdout", "b", "--starts", 1)
    assert result.exit_code == 0
    assert "cannot predict what was held out, 'b'" in " ".join(result.stdout.split())


def test_the_table_options_reach_the_reader(run):
    book = openpyxl.Workbook()
    for sheet, table in (
        (book.active, rows("a")),
        (book.create_sheet("both"), rows("a") + rows("b", -1)),
    ):
        for name, time, value in [("experiment", "time", "A"), *table]:
            sheet.append([name, time, value])
    book.save("d.xlsx")
    assert run("fit", "m.model", "d.xlsx").exit_code == 2
    for sheet in ("both", 2):
        result = run("fit", "m.model", "d.xlsx", "--sheet", sheet, "--decimal", ".", "--json")
        assert strict_json(result.stdout)["n_observations"] == 10


def imported_by(*args):
    """The exit code, all that was printed, and the packages that a new process imported."""
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "hybridmodels", *args],
        capture_output=True, encoding="utf-8", env=os.environ | {"PYTHONUTF8": "1"},
    )  # fmt: skip
    lines = [line for line in done.stderr.splitlines() if line.startswith("import time:")]
    packages = {line.rpartition("|")[2].strip().partition(".")[0] for line in lines}
    return done.returncode, done.stdout + done.stderr, packages


@pytest.mark.parametrize(
    ("args", "code", "text"),
    [
        ("--help", 0, "simulate"),
        ("--version", 0, "hybridmodels 0."),
        ("show m.model", 0, "dB/dt = k * A"),
        ("fit wrong.model d.csv", 2, "wrong.model, line 1"),
    ],
)
def test_quick_answers_do_without_jax(tmp_path, args, code, text):
    (tmp_path / "wrong.model").write_text("A -> B : k * * A")
    found, printed, packages = imported_by(*args.split())
    assert found == code and text in printed
    assert "typer" in packages and "jax" not in packages


def test_a_repeated_fit_imports_only_what_it_needs():
    for _ in range(2):
        code, _, packages = imported_by("fit", "m.model", "d.csv", "--no-plot", "--out", "out")
    assert code == 0
    assert packages.isdisjoint({"matplotlib", "diffrax", "optax", "sympy", "pandas", "openpyxl"})


def test_a_saved_fit_brings_its_table_and_leaves_no_stale_plot(run, tmp_path):
    assert run("fit", "m.model", "d.csv", "--out", "first", "--no-plot").exit_code == 0
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / "learned.png").write_bytes(b"of another model")
    result = run("fit", "first/fit.hmfit", "--profile", "--json", "--out", "out", "--no-plot")
    assert strict_json(result.stdout)["parameters"]["k"]["method"] == "profile"
    assert not list((tmp_path / "out").glob("*.png"))


def test_a_relation_needs_no_times_and_its_table_is_read_once(run, tmp_path, monkeypatch):
    (tmp_path / "line.model").write_text("y = k * x\nfit k = 1")
    (tmp_path / "line.csv").write_text("x,y\n1,2.1\n1,1.9\n3,6.1\n3,5.9\n4,8\n")
    assert run("fit", "line.model", "line.csv", "--out", "out", "--no-plot").exit_code == 0
    found = strict_json(run("simulate", "out/fit.hmfit", "line.csv", "--json").stdout)
    assert found["y"] == pytest.approx([2, 2, 6, 6, 8])

    (tmp_path / "start.csv").write_text("time,A\n0,10.1\n0,9.9\n")
    read, read_data = [], hm.read_data
    monkeypatch.setattr(
        "hybridmodels.data.read_data", lambda *a, **k: read.append(a) or read_data(*a, **k)
    )
    assert run("fit", "m.model", "start.csv", "--steps", 0).exit_code == 0 and len(read) == 1
    assert "no time column" in run("fit", "m.model", "line.csv").stderr


def test_an_interrupted_fit_is_not_profiled(run, monkeypatch):
    from hybridmodels.api import searching

    whole = searching.search
    monkeypatch.setattr(
        searching, "search", lambda *a, **k: whole(*a, **k)._replace(status="interrupted")
    )
    result = run("fit", "m.model", "d.csv", "--profile", "--json")
    assert result.exit_code == 1 and "profiles" not in strict_json(result.stdout)
    assert not hm.fit("m.model", "d.csv", profile=True).profiles
