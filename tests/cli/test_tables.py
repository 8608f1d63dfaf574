"""Tables as studies produce them, from the command line to the constants."""

import csv
import json
import re
import shlex

import pytest

import hybridmodels as hm

BOLUS = "A -> : k*A\nadd dose to A\nC = A/V\nfit k, V"
OVENS = """Assay = A0*exp(-arrhenius(k25, Ea, T + 273.15, 298.15)*t)
t95 = log(A0/95)/k25
fit k25, Ea, A0"""


@pytest.fixture
def on(run, tmp_path):
    """Run a command on a model's text. An argument of several lines is the text of a table."""

    def on(command, model, *arguments):
        paths = [tmp_path / "m.model"]
        paths[0].write_text(model)
        for i, each in enumerate(arguments):
            paths.append(tmp_path / f"{i}.csv" if "\n" in str(each) else each)
            if paths[-1] is not each:
                paths[-1].write_text(each)
        return run(command, *paths)

    return on


def values(result):
    assert result.exit_code == 0, result.stderr
    found = json.loads(result.stdout)
    named = found["parameters"] | found["derived"]
    return {name: x["value"] for name, x in named.items()} | {"n": found["n_observations"]}


def advice(result):
    """The first flags that a refusal says to write."""
    assert result.exit_code == 2
    flags = re.search(r"(--(column|origin) ('[^']*'|[\w=#]+) ?)+", result.stderr)
    assert flags, result.stderr
    return shlex.split(flags[0])


def lines(result):
    assert result.exit_code == 0, result.stderr
    return [" ".join(line.split()) for line in result.stdout.splitlines()]


def test_subjects_have_bodies_of_their_own(on, reference):
    found = values(on("fit", BOLUS, reference / "cases" / "subjects.csv", "--json"))
    assert found["V"] == pytest.approx(10, rel=0.02)


def test_nonmem(on, reference):
    model = "A -> : CL/V*A\nadd AMT to A\nDV = A/V\nfit CL, V"
    found = values(on("fit", model, reference / "cases" / "nonmem.csv", "--json"))
    assert found == pytest.approx({"CL": 0.996617, "V": 20.03956, "n": 10}, rel=1e-5)


def test_three_ovens(on, reference):
    table = reference / "cases" / "three_ovens.csv"
    found = values(on("fit", OVENS, table, *advice(on("fit", OVENS, table)), "--json"))
    assert found["t95"] == pytest.approx(854, abs=1)
    shown = str(hm.show(hm.Model.parse(OVENS), hm.read_data(table, origin="first")))
    assert re.search(r"50C +8 +0 to 77 +2025-01-29 +50", shown)


def test_a_baseline_under_no_header(on, reference):
    model = "y = c + if(t > 0, a*exp(-k*t), 0)\nfit a, c, k"
    table = reference / "cases" / "baseline_before_zero.csv"
    found = values(on("fit", model, table, "--column", "time=#1", "--column", "y=480", "--json"))
    assert found == pytest.approx({"k": 0.583714, "a": 0.195111, "c": 0.0296869, "n": 9}, rel=1e-5)


@pytest.mark.parametrize(
    ("hold", "row"), [("", "interpolated 2 0 to 3 3"), ("hold f", "held 2 0 to 3 6")]
)
def test_show_says_how_an_input_was_read_and_what_it_adds_up_to(on, hold, row):
    tables = "Run,time,A\nr,4,1\n", "Run,time,f\nr,0,3\nr,2,0\n", "Run,T,note\nr,300,fine\n"
    shown = lines(on("show", f"A' = f - k*T*A\nfit k\n{hold}", *tables))
    assert {f"r f {row} 4", "r 3 0 to 4 300", "A 1 1 1"} <= set(shown)
    assert "Unused column 'note'" in " ".join(shown)


def test_the_summary_and_a_saved_fit_keep_origins_and_inputs(tmp_path):
    samples = {"Run": [*"aabb"], "date": ["2024-03-01", "2024-03-03", "2024-04-01", "2024-04-02"]}
    log = {"Run": [*"aab"], "date": ["2024-03-01", "2024-03-03", "2024-04-01"], "f": [0, 1, 2]}
    model = hm.Model.parse("A = k*f*t\nfit k")
    fit = hm.fit(model, [samples | {"A": [0, 3, 0, 6.1]}, log], steps=0)
    fit.save(tmp_path / "fit.hmfit")
    again = hm.load(tmp_path / "fit.hmfit")
    text = " ".join(str(again).split())
    assert "named by 'Run'" in text and "Time 0 is 2024-03-01 in a; 2024-04-01 in b." in text
    assert "f is read at each sample, or else interpolated: 0 to 2." in text
    assert again.data.where(1) == "table 2, row 0"


DOSED = "{},time,dose,C\n" + "".join(f"{x},0,100,\n{x},1,,7.{x}\n{x},2,,5.{x}\n" for x in "12")


@pytest.mark.parametrize("header", ["Dog", "replicate"])
def test_any_column_that_tells_runs_apart_is_asked_about(on, header):
    table = DOSED.format(header)
    flags = advice(on("show", BOLUS, table))
    assert flags == ["--column", f"experiment={header}"]
    assert {"1 dose to A 1 100", "2 dose to A 1 100"} <= set(
        lines(on("show", BOLUS, table, *flags))
    )


def test_subjects_within_an_experiment_are_not_poured_together(on):
    table = "experiment," + DOSED.format("Subject").replace("\n", "\nlow,").removesuffix("low,")
    flags = advice(on("simulate", BOLUS, table))
    assert "low/2 dose to A 1 100" in lines(on("show", BOLUS, table, *flags))


def test_stacked_runs_are_not_one_ramp(on):
    model, table = "A' = -k*T*A\nA(0) = 1\nfit k", "T,time,A\n3,1,5\n3,3,4\n4,2,3\n4,4,1\n"
    shown = lines(on("show", model, table, *advice(on("show", model, table))))
    assert {"3 2 1 to 3 3", "4 2 2 to 4 4"} <= set(shown)
    assert "1 4 1 to 4" in lines(on("show", "A = k*T*t\nfit k", table))  # no states: no history


@pytest.mark.parametrize(
    ("table", "count"),
    [
        (
            "Tank,date,T,A\nx,2024-03-01,1,5\nx,2024-03-02,1,4\ny,2024-04-01,1,5\ny,2024-04-02,1,3\n",
            2,
        ),
        ("Oven,time,T,A\na,1,3,5\nb,2,4,4\na,3,3,3\nb,4,4,2\n", 2),
        ("Run,time,T,A\n1,1,3,5\n2,2,5,4\n3,3,4,3\n", 3),
    ],
)
def test_runs_that_share_no_times(on, table, count):
    model = "A' = -k*T*A\nA(0) = 1\nfit k"
    shown = on("show", model, table, *advice(on("show", model, table))).stdout
    assert f"{count} experiments" in shown
    assert "1 experiment." in on("show", model, table, "--column", "experiment=none").stdout


def test_a_dose_under_a_mistyped_name(on):
    tables = "ID,time,C\na,1,5\nb,1,4\n", "ID,time,dose\na,0,9\nv,0,9\n"
    assert "'v' has doses and no samples" in on("show", BOLUS, *tables).stderr


def test_replicates_may_be_numbered(on):
    table = "rep,time,y\n1,0,1\n1,1,2\n2,0,1.1\n2,1,2.1\n"
    assert "y 4 1 1 to 2.1" in lines(on("show", "y = a + t\nfit a", table))


@pytest.mark.parametrize("change", ["E' = 0", "E + S -> E : k*E*S", "E -> : k*E"])
def test_a_condition_is_not_scored_as_a_measurement(on, change):
    model = f"{change}\nP' = k*E\nfit k\nE(0) = "
    table = "experiment,time,E,P\n" + "".join(
        f"r{e},{t},{e},{e * t}\n" for e in (2, 3) for t in (1, 2, 3)
    )
    refused = on("show", model + "1", table)
    assert "'E(0) = E_0'" in refused.stderr
    assert {"r2 3 1 to 3 2", "r3 3 1 to 3 3"} <= set(
        lines(on("show", model + "E_0", table, *advice(refused)))
    )
    assert on("show", model + "1\nnoise E = normal(0.1)", table).exit_code == 0


@pytest.mark.parametrize("change", ["E' = 0", "E + S -> E : k*E*S"])
def test_one_run_under_a_condition_that_the_model_ignores(on, change):
    model = f"{change}\nP' = k*E\nfit k\nE(0) = 1"
    assert "never changes" in on("show", model, "time,E,P\n1,2,2\n2,,4\n").stderr
    assert on("show", model, "time,E,P\n1,1,2\n2,,4\n").exit_code == 0


def test_a_plate_map_gives_no_measurements(on):
    arguments = "time,A1,A2\n1,1,2\n2,2,4\n", "well,S\nA1,1\nA2,2\n", "--wells", "P"
    flags = advice(on("show", "S -> P : k*S\nfit k", *arguments))
    assert "A2 2 1 to 2 2" in lines(
        on("show", "S -> P : k*S\nS(0) = S_0\nfit k", *arguments, *flags)
    )


def test_replicate_columns_share_the_inputs_of_their_line():
    data = hm.read_data(
        {"x": [1, 2], "a": [1.9, 4.1], "b": [2.1, 3.9]}, timeless=True, columns={"y": ["a", "b"]}
    )
    assert hm.simulate(hm.Model.parse("y = 2*x"), data).columns["y"].tolist() == [2, 2, 4, 4]


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("time,dose,C,C\n0,5,1,1\n1,5,2,3\n", "at every sample"),
        ("time,dose,C\n0,5,\n1,,2\n0,5,\n1,,3\n", "line 4: 'dose' gives a second dose"),
        ("time,dose,C\n-1,5,\n1,,2\n", "before time 0"),
    ],
)
def test_doubtful_doses(on, table, message):
    assert message in on("show", BOLUS, table).stderr


def test_nonmem_under_other_names(on):
    model = BOLUS.replace("dose", "AMT")
    assert "C 1 1 7" in lines(on("show", model, "ID,TIME,AMT,EVID,C\n1,0,100,1,0\n1,1,0,0,7\n"))
    assert (
        "over DUR"
        in on("show", model, "ID,TIME,AMT,EVID,DUR,C\n1,0,100,1,2,0\n1,1,0,0,0,7\n").stderr
    )


def test_one_column_for_several_compartments(on):
    table = "ID,TIME,AMT,EVID,CMT,C\n1,0,100,1,1,0\n1,1,0,0,1,7\n1,1,0,0,2,90\n"
    model = BOLUS.replace("dose", "AMT")
    flags = advice(on("show", model, table))
    assert "C 1 1 7" in lines(on("show", model, table, *flags, "--column", "C=DV1"))


def test_a_sample_below_its_dose_follows_it(on):
    table = "ID,TIME,AMT,DV\n1,0,100,.\n1,0,.,10\n1,5,.,10\n1,5,100,.\n1,5,.,20\n"
    found = json.loads(on("simulate", "A' = 0\nadd AMT to A\nDV = A/10", table, "--json").stdout)
    assert found["DV"] == pytest.approx([0, 10, 10, 10, 20])


def test_options_need_a_table(on):
    assert "--wells says how to read a table" in on("show", BOLUS, "--wells", "C").stderr


@pytest.mark.parametrize(
    ("name", "law", "k"),
    [
        ("summary_below.xlsx", "1 - exp(-k*t)", 0.00204524),
        ("utf16_export.txt", "exp(-k*t)", 0.015093),
    ],
)
def test_exports_fit_as_they_stand(on, reference, name, law, k):
    found = values(on("fit", f"A1 = a*({law})\nfit a, k", reference / "cases" / name, "--json"))
    assert found["k"] == pytest.approx(k, rel=1e-4)


def test_the_end_of_a_feed_is_not_passed_over(on):
    samples = "experiment,time,V\nr,3,\nr,9,\n"
    feed = "experiment,Start,End,F\nr,2,4,0.5\n"
    assert "'End' seems to end a period of 'F'" in on("simulate", "V' = F", samples, feed).stderr
    result = on("simulate", "V' = if(t >= Start, if(t < End, F, 0), 0)", samples, feed)
    found = [float(row["V"]) for row in csv.DictReader(lines(result))]
    assert found == pytest.approx([0.5, 1])


def test_doses_by_vein_do_not_go_to_the_gut(on):
    model = "gut -> blood : gut\nblood -> : 0.1*blood\nadd AMT to gut\nDV = blood"
    table = "ID,TIME,AMT,CMT,DV\n1,0,100,2,.\n1,1,.,2,90\n"
    refusal = on("simulate", model, table)
    assert "compartment 2, which in the model is 'blood'" in refusal.stderr
    assert on("simulate", model, table, *advice(refusal)).exit_code == 0


def test_the_search_does_not_ignore_a_compartment():
    table = {"ID": [1, 1], "TIME": [0, 1], "AMT": [5, 0], "CMT": [2, 2], "A": [0, 1], "B": [0, 2]}
    with pytest.raises(hm.ModelError, match="single boluses"):
        hm.discover(table, doses=["add AMT to A", "add AMT to B"])


@pytest.mark.parametrize(
    ("samples", "log"),
    [
        ("time [min],V\n0,0\n600,", "Start [h],End [h],F\n1,2,0.5\n4,6,0.25"),
        ("time [h],V\n0,0\n10,", "Start [h],End [min],F\n1,120,30\n4,360,15"),
    ],
)
def test_the_ends_of_feeds_are_converted_as_their_starts_are(run, tmp_path, samples, log):
    texts = {"v.model": "V' = if(t < End, F, 0)\nhold F, End", "s.csv": samples, "f.csv": log}
    for name, text in texts.items():
        (tmp_path / name).write_text(text)
    result = run("simulate", *(tmp_path / x for x in texts), "--column", "time=Start", "--json")
    assert json.loads(result.stdout)["V"][-1] == pytest.approx(60)


def test_rows_of_blanks_and_references_can_be_skipped(run, tmp_path):
    (tmp_path / "m.model").write_text("A = k * t\nfit k")
    (tmp_path / "d.csv").write_text("Well,time,A\n,0,9\nA1,1,2\nBlank,1,7\nA1,2,4\n,2,9\nA1,3,6")
    words = ["fit", tmp_path / "m.model", tmp_path / "d.csv", "--column", "experiment=Well"]
    assert "--skip Well=" in run(*words).stderr
    result = json.loads(run(*words, "--skip", "Well=", "--skip", "Well=blank", "--json").stdout)
    assert result["parameters"]["k"]["value"] == pytest.approx(2)
