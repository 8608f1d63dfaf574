"""Files as instruments write them. The layouts are theirs, and the numbers are made up."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hybridmodels.data import DataError, read_data


def held(data, name):
    return data.time.tolist(), data.columns[name].tolist()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_encodings(read, encoding):
    data = read("experiment,time,A [µM]\r\n37 °C \u2013 é,0,1\r\n".encode(encoding))
    assert (data.names, data.units) == (("37 °C \u2013 é",), {"A": "µM"})


def test_full_width_brackets_and_digits(read):
    data = read("time,A\uff08mM\uff09\n0,\uff11\uff0e\uff15\n")
    assert (data.columns["A"].tolist(), data.units) == ([1.5], {"A": "mM"})


def test_the_cases(reference):
    cases = reference / "cases"
    assert held(read_data(cases / "utf16_export.txt"), "A1") == (
        [0, 20, 40, 60, 80, 100],
        [0.7995, 0.5947, 0.4364, 0.3207, 0.2421, 0.1765],
    )
    assert read_data(cases / "windows_1252.csv").units == {"A": "µM"}
    time, values = held(read_data(cases / "summary_below.xlsx"), "A1")
    assert (time, values[0], values[-1]) == (list(range(60, 601, 60)), 0.181, 1.111)
    with pytest.raises(DataError, match="--column time=#1"):
        read_data(cases / "baseline_before_zero.csv")
    data = read_data(cases / "baseline_before_zero.csv", columns={"time": "#1", "y": "#2"})
    assert (len(data.time), data.time[0], data.columns["y"][0]) == (9, -1.5, 0.0322)


ABOVE = [
    "",
    "Plate,1\nDate,2/9/2006\nTime,6:14:21 AM\nRun time,0:30:00\n\n,1,2\nA,40,35\n\n420\n\n",
]
BELOW = [
    "",
    "\n,,A1\n,,-372.5\nend of block\n",
    "\nResults\n,1,2\nA,2.9,0.1\n",
    "Results\nWell,Slope\n1,0.3\n2,0.4\n",
    "\n,1,2\nA,2.9,0.1\n",
    "\nSlope,0.3\nR2,0.99\n",
    "\n10 mM,\nCollection Time: 3/1/2024\nWavelength (nm),400\n",
    "\n\nEnd Time:,1/3/2024 10:00:00\n",
    "~End\nOriginal Filename: a; Date Last Saved: 1/3/2024\n",
]
READINGS = [
    "Time,A1\n0:00:00,1\n0:01:00,2\n0:02:00,4\n",
    "Time,A1\n0:00:00,1\n0:01:00,2\n0:02:00,4\n0:00:00,\n0:00:00,\n",
    "Cycle Nr.,Time [s],A1\n1,0,1\n2,60,2\n3,120,4\n",
    "Elapsed time (s),A1\n0,1\n\n60,2\nlid opened\n120,4\n",
]


@settings(max_examples=150, derandomize=True)
@given(*map(st.sampled_from, (ABOVE, READINGS, BELOW, ",;\t")))
def test_readings_between_settings_and_summaries(tmp_path_factory, above, readings, below, mark):
    path = tmp_path_factory.getbasetemp() / "export.txt"
    path.write_text((above + readings + below).replace(",", mark))
    assert held(read_data(path), "A1") == ([0, 60, 120], [1, 2, 4])


@pytest.mark.parametrize("below", ["\n,3\n", "end,3\n"])
def test_a_last_sample_without_a_time_is_no_summary(read, below):
    with pytest.raises(DataError, match=r"line [45]"):
        read("time,A\n0,1\n1,2\n" + below)


@pytest.mark.parametrize(
    "text",
    [
        "OD\ntime,A\n0,1\n5,2\n\nGFP\ntime,A\n1,7\n6,8\n",
        "time,B\n0,1\n5,2\n\nNo.,time,A\n1,1,7\n2,6,8\n",
        "OD\ntime,0,5,9\nA,1,2,3\n\nGFP\nCycle,1,2,3\ntime,1,6,7\nA,7,8,9\n",
    ],
)
def test_tables_under_one_another_need_a_choice(read, text):
    with pytest.raises(DataError, match=r"holds 2 tables: .* --sheet :1"):
        read(text)
    assert read(text, sheet=":1").time.tolist()[:2] == [0, 5]
    time, values = held(read(text, sheet=":2"), "A")
    assert (time[:2], values[:2]) == ([1, 6], [7, 8])
    with pytest.raises(DataError, match="holds 2 tables"):
        read(text, sheet=":3")


def test_a_plate_that_starts_again_at_another_wavelength(read):
    wells = ",".join(f"A{i}" for i in range(1, 13))
    blocks = ("".join(f"{t}{f',{value}' * 12}\n" for t in (0, 5)) for value in (1, 2))
    text = f"time,{wells}\n" + "\n".join(blocks)
    with pytest.raises(DataError, match="holds 2 tables"):
        read(text)
    assert held(read(text, sheet=":2"), "A7") == ([0, 5], [2, 2])


def test_numbers_under_another_header_are_no_samples(read):
    text = "time,A\n0,1\n5,2\n\nWell,Slope\n11,0.3\n12,0.4\n"
    with pytest.raises(DataError, match="'Well Slope' at line 5"):
        read(text)
    assert held(read(text, sheet=":1"), "A") == ([0, 5], [1, 2])


def test_a_header_repeated_on_each_page_or_for_each_experiment(read):
    assert read("time,A\n0,1\n5,2\n\nPage 2\ntime,A\n9,3\n").time.tolist() == [0, 5, 9]
    block = "Report\nexperiment,time,A\n{0},0,1\n{0},5,2\n\n"
    assert read(block.format("a") + block.format("b")).names == ("a", "b")


@pytest.mark.parametrize(
    ("header", "unit"),
    [
        ("Hours", "hours"),
        ("Day", "day"),
        ("Elapsed time (s)", "s"),
        ("elapsed_time_min", "min"),
        ("Time point [h]", "h"),
        ("Months", "months"),
    ],
)
def test_headers_of_times(read, header, unit):
    data = read(f"A,{header}\n1,0\n2,3\n")
    assert (held(data, "A"), data.units) == (([0, 3], [1, 2]), {"time": unit})


def test_other_headers(read):
    assert read("Pull date,A\n2024-03-01,1\n2024-03-04,2\n").time.tolist() == [0, 3]
    assert held(read("Day,t (°C)\n0,40\n3,41\n"), "T") == ([0, 3], [40, 41])
    assert read("time,Day\n0,1\n5,1\n").time.tolist() == [0, 5]
    with pytest.raises(DataError, match=r"no time column among 'Retention time', 'A'.*--column"):
        read("Report\nRetention time,A\n0,1\n")
    text = "Date,Hours,A\n2024-03-01,0,1\n2024-03-01,6,2\n"
    with pytest.raises(DataError, match="--column time=Hours"):
        read(text)
    assert read(text, columns={"time": "Hours"}).time.tolist() == [0, 6]


@pytest.mark.parametrize(
    ("text", "time"),
    [
        ("0,1\n5,2\n", "#1"),
        ("0 1\n5 2\n", "#1"),
        ("NPOINTS\t2\nXYDATA\n0\t1\n5\t2\n\n[Comments]\nGain\t3\n", "#1"),
        ("x;y\nmin;mM\n0;1,0\n5;2,0\n", "#1"),
        ("Start,End\n7,9\n\nData\ns,Abs\n0,1\n5,2\n", "s"),
    ],
)
def test_times_that_the_user_points_out(read, text, time):
    assert held(read(text, columns={"time": time, "A": "#2"}), "A") == ([0, 5], [1, 2])


def test_times_that_run_across(read):
    text = "Cycle,1,2,3\nTime [s],0,60,120\nT,37,37,38\nA1,,,\nA2,1,2,4\nMean,1,2,4\n\nEnd,9:11\n"
    data = read(text)
    assert (list(data.columns), held(data, "A2")) == (["T", "A2"], ([0, 60, 120], [1, 2, 4]))
    assert "column 3: 'x' in column 'A2'" in read(text.replace("A2,1,2", "A2,1,x")).unreadable["A2"]


def test_a_picture_of_the_plate_at_each_time(read):
    text = "Time [s],T," + ",".join(map(str, range(1, 13))) + "\n"
    for time in (0, 20):
        for row in range(8):
            wells = [str(time + 100 * row + column) * (row != 3) for column in range(1, 13)]
            text += (",," if row else f"{time},37,") + ",".join(wells) + "\n"
        text += "\n"
    data = read(text + "~End\n")
    assert [held(data, well)[1] for well in ("A1", "E2", "H12")] == [
        [1, 21],
        [402, 422],
        [712, 732],
    ]


def test_runs_side_by_side(read):
    data = read("wt,,mut,,\nTime (min),Abs,Time (min),Abs,\n0,1,0.1,5,\n1,2,1.1,6,\n,,2.1,7,\n")
    assert data.names == ("wt", "mut")
    assert held(data, "Abs") == ([0, 1, 0.1, 1.1, 2.1], [1, 2, 5, 6, 7])


def test_limits_on_either_side(read):
    text = "time,A\n0,>9\n1,OVRFLW\n2,5\n3,\u22658\n"
    assert "--limit A=VALUE" in read(text).unreadable["A"]
    data = read(text, limits={"A": 10})
    assert data.columns["A"].tolist() == [9, 10, 5, 8]
    assert (data.above["A"].tolist(), data.below) == ([True, True, False, True], {})
    data = read("time,A\n0,<LOQ\n1,BLQ\n2,< LLOQ\n3,b.d.l.\n4,5\n", limits={"A": 2})
    assert data.below["A"].tolist() == [True] * 4 + [False]
    assert "both" in read("time,A\n0,OVER\n1,<LOQ\n", limits={"A": 2}).unreadable["A"]


def test_text_that_a_spreadsheet_has_regrouped(read):
    assert "lost its decimal mark" in read("time;V\n0;999.73\n1;1.000.693\n").unreadable["V"]
