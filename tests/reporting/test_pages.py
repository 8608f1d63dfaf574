"""The report of a fit: its answer, its record, and its form in a notebook."""

import hashlib
import re
from html import unescape
from importlib.metadata import version
from pathlib import Path
from zipfile import ZipFile

import numpy as np
import pytest

import hybridmodels as hm
from hybridmodels.reporting.record import short_names

TIMES = np.arange(1.0, 13)
NOISE = np.random.default_rng(0).normal(0, 0.01, (2, len(TIMES)))
TEXT = "A -> : k * A  # <b>$x$\nA(0) = 1\nfit k = 0.4\n"
DECAY = hm.Model.parse(TEXT)


def runs(*curves):
    return {
        "experiment": np.repeat(["a", "b"], len(TIMES)),
        "time": np.tile(TIMES, 2),
        "A": (np.array(curves) + NOISE).ravel(),
    }


SOUND = runs(np.exp(-0.3 * TIMES))


def report(fit, folder):
    fit.write(folder, plots=False)
    return (folder / "report.html").read_text(encoding="utf-8")


def headings(html):
    return list(map(unescape, re.findall("<h2>(.*?)</h2>", html)))


@pytest.mark.parametrize(
    ("model", "table", "options", "headline", "reason"),
    [
        (DECAY, SOUND, {}, "This fit passes its checks", "The data fix k to within"),
        (DECAY, SOUND | {"pH": [7] * 24}, {}, "passes its checks, but read the note", "Unused"),
        (DECAY, SOUND, {"steps": 0}, "Not converged: do not rely", "Other values may fit"),
        (DECAY, runs(1 / (1 + TIMES)), {}, "Lack of fit: do not rely", "misses A by more"),
        (
            DECAY,
            runs(np.exp(-0.3 * TIMES), np.exp(-0.6 * TIMES)),
            {"holdout": "b"},
            "Use this fit with care",
            "Held-out experiments have",
        ),
        (
            hm.Model.parse("A = exp(-a * b * t)\nfit a = 1, b = 1"),
            SOUND,
            {},
            "Use this fit with care",
            "The data do not fix a and b.",
        ),
        (
            hm.Model.parse("A = 1 - k * t\nfit k"),
            {"time": [1, 2, 3], "A": [0.3, 0.09, 0.03]},
            {},
            "Use this fit with care",
            "too few measurements",
        ),
    ],
)
def test_the_report_opens_with_the_answer(tmp_path, model, table, options, headline, reason):
    html = report(hm.fit(model, table, starts=1, **options), tmp_path)
    assert headline in headings(html)[0] and reason in html[: html.index("</section>")]


@pytest.mark.parametrize(("size", "k", "grade"), [(0.01, 0.6, "care"), (10, 0.2, "passes")])
def test_predictions_are_judged_by_their_noise_and_not_by_their_size(tmp_path, size, k, grade):
    model = hm.Model.parse("A = A0 * exp(-k * t)\nfit k = 0.3\nnoise A = lognormal(0.01)")
    curves = np.array([np.exp(-0.2 * TIMES), size * np.exp(-k * TIMES)]) * np.exp(NOISE)
    table = SOUND | {"A": curves.ravel(), "A0": np.repeat([1, size], len(TIMES))}
    assert grade in headings(report(hm.fit(model, table, starts=1, holdout="b"), tmp_path))[0]


def test_a_comparison_doubts_a_winner_that_the_data_do_not_fix(tmp_path):
    rivals = {"product": "A = exp(-a * b * t)\nfit a = 1, b = 1", "line": "A = 1 - k * t\nfit k"}
    found = hm.compare({name: hm.Model.parse(x) for name, x in rivals.items()}, SOUND, cv=False)
    html = report(found, tmp_path)
    assert "Under product: The data do not fix a and b." in html[: html.index("</section>")]


def test_a_posterior_says_that_its_model_misses_the_data(tmp_path):
    model = hm.Model.parse("A = exp(-k * t)\nfit k = 0.3")
    found = hm.sample(model, runs(1 / (1 + TIMES)), chains=2, draws=300, warmup=200)
    assert "Lack of fit: do not rely" in headings(report(found, tmp_path))[0]


def test_a_recipe_has_no_interval_where_the_data_do_not_fix_it(tmp_path):
    """Only a + b is measured, so the yield of B could be anything."""
    text = "A = exp(-(a + b) * t)\nB = x * (2 - x) * a / (a + b) * (1 - A)\nfit a = 0.1, b = 0.1"
    fit = hm.fit(hm.Model.parse(text), SOUND | {"x": [1] * 24}, starts=1)
    found = hm.optimize(fit, maximize="B", until=2, vary={"x": (0, 2)})
    assert found.objective["ci95"] == [None, None] and "do not fix 'B'" in found.warnings[0]
    assert "with care" in headings(report(found, tmp_path))[0]


def test_the_record_has_checksums_and_no_folders(tmp_path):
    (folder := tmp_path / "J. Smith v1.2, final" / "v1.2").mkdir(parents=True)
    (model := folder / "m.model").write_bytes(TEXT.encode())
    tables = [folder / "a.csv", tmp_path / "b.csv"]
    for path, noise in zip(tables, NOISE):
        rows = np.transpose([TIMES, 1 / (1 + TIMES) + noise])  # whose worst rows are named
        np.savetxt(path, rows, header="time A", comments="")
    fit = hm.fit(model, hm.read_data(tables, decimal="."), starts=2, seed=7)
    html = report(fit, tmp_path / "out")
    assert "Fit of m.model to a.csv, b.csv" in html and "a.csv, line" in html
    assert tmp_path.name not in html and "Smith" not in html
    assert all(hashlib.sha256(path.read_bytes()).hexdigest() in html for path in (model, *tables))
    assert "starts=2, seed=7" in html and "decimal=." in html and version("hybridmodels") in html
    assert b"Smith" not in ZipFile(tmp_path / "out/fit.hmfit").read("fit.json")
    again = report(hm.load(tmp_path / "out/fit.hmfit"), tmp_path / "again")
    assert again.split("How this was made")[1] == html.split("How this was made")[1]


def test_one_changed_number_changes_the_checksum(tmp_path):
    changed = SOUND | {"A": SOUND["A"] + 1e-9 * (np.arange(24) == 5)}
    pages = (report(hm.fit(DECAY, x, starts=1), tmp_path) for x in (SOUND, dict(SOUND), changed))
    first, same, other = (re.findall("[0-9a-f]{64}", html)[-1] for html in pages)
    assert first == same != other


def test_files_of_one_name_keep_the_folders_that_tell_them_apart():
    paths = "/x/a/m.model", "/x/b/m.model", r"C:\Users\me\runs.csv", "the data"
    assert [*short_names(paths).values()] == ["a/m.model", "b/m.model", "runs.csv", "the data"]


def test_experiments_are_not_named_by_the_folders_that_they_share(tmp_path):
    paths = [tmp_path / day / "run.csv" for day in ("monday", "friday")]
    for path in paths:
        path.parent.mkdir()
        path.write_text("time,A\n1,0.7\n2,0.5\n")
    assert list(map(Path, hm.read_data(paths).names)) == [x.relative_to(tmp_path) for x in paths]


def test_a_recipe_s_plot_shows_its_limits():
    options = {"until": 2, "vary": {"A(0)": (0, 9)}, "subject_to": "A <= 3"}
    found = hm.optimize(DECAY, maximize="A", **options)
    assert [list(x.get_ydata()) for x in found.plot().axes[0].lines[1:]] == [[3, 3]]


def test_a_simulation_prints_its_numbers():
    assert str(hm.simulate(DECAY, times=[0, 1])).split()[-2:] == ["1", f"{np.exp(-0.4):.6g}"]


def test_a_notebook_gets_one_element_whose_styles_stay_in_it():
    fit = hm.fit(DECAY, SOUND | {"<b>": [7] * 24}, starts=1)
    assert headings(fit._repr_html_())[1:3] == ["Trajectories over the data", "Constants"]
    for html in (fit._repr_html_(), hm.show(fit)._repr_html_()):
        assert html.startswith('<div class="hybridmodels') and html.endswith("</div>")
        assert "<b>" not in html and "&lt;b&gt;" in html
        [style] = re.findall("(?s)<style>(.*?)</style>", html)
        selectors = ",".join(re.findall("([^{}]+){", style)).split(",")
        assert all(each.strip().startswith("div.hybridmodels") for each in selectors)
