import pytest

from hybridmodels.data import DataError


def table(times, header="time"):
    return f"{header};A\n" + "".join(f"{time};1\n" for time in times)


@pytest.mark.parametrize(
    ("times", "days"),
    [
        (["2024-02-28", "2024-03-01"], 2),
        (["2024/02/28", "2024/3/1"], 2),
        (["28/02/2024", "01/03/2024"], 2),
        (["02/28/24", "03/01/24"], 2),
        (["01.02.2024", "01.03.2024"], 29),
        (["28-Feb-24", "1 March 2024"], 2),
        (["Feb 28, 2024", "Mar 1, 2024"], 2),
        (["2024-03-01 09:00", "2024-03-02T15:00:00"], 1.25),
        (["3/1/2024 12:00 AM", "3/1/2024 6:00 PM"], 0.75),
        (["2024-03-31T00:00+01:00", "2024-03-31T13:00+02:00"], 0.5),
    ],
)
def test_dates_count_in_days(read, times, days):
    data = read(table(times))
    assert (data.time.tolist(), data.units) == ([0, days], {"time": "d"})


def test_each_experiment_starts_at_its_earliest_row_even_without_a_measurement(read):
    data = read(
        "experiment,time [h],A\na,2024-03-03,1\na,2024-03-01,\nb,2024-04-01,2\nb,2024-04-02,3\n"
    )
    assert data.time.tolist() == [0, 48, 0, 24]
    assert data.time_origin == "each experiment's earliest row"


def test_date_and_time_of_day_in_two_columns(read):
    assert read("Date,Time,A\n2024-03-01,21:00,1\n2024-03-02,09:00,2\n").time.tolist() == [0, 0.5]


@pytest.mark.parametrize(("dates", "days"), [("day-first", 29), ("month-first", 1)])
def test_order_of_day_and_month(read, dates, days):
    assert read(table(["01/02/2024", "01/03/2024"]), dates=dates).time.tolist() == [0, days]


@pytest.mark.parametrize(
    ("header", "times", "expected"),
    [
        ("time", ["0:00:30", "1:30:00", "25:00:00.5"], [30, 5400, 90000.5]),
        ("time [min]", ["0:00:00", "1:30:00"], [0, 90]),
        ("time [h:mm]", ["0:00", "1:30"], [0, 5400]),
        ("time [mm:ss]", ["0:00", "1:30"], [0, 90]),
        ("time [s]", ["45352", "45355"], [45352, 45355]),
        ("time", ["40", "40000"], [40, 40000]),
        ("time", ["-1", "0"], [-1, 0]),
        ("time", ["-0:00:30", "0:01:00"], [-30, 60]),
    ],
)
def test_elapsed_time_keeps_its_origin(read, header, times, expected):
    assert read(table(times, header)).time.tolist() == expected


def test_calendar_years_are_noted(read):
    assert "models start at time 0" in read(table([1900, 1920])).notes[0]


@pytest.mark.parametrize(
    ("times", "message"),
    [
        (["01/02/2024", "01/03/2024"], "day or the month first"),
        (["24-03-15", "24-03-16"], "year first or last"),
        (["2024-02-28", "2024-02-30"], "line 3: '2024-02-30'"),
        (["2024-03-01 09:00Z", "2024-03-01 10:00"], "no time zone"),
        (["09:30:00", "11:00:00"], "time of day"),
        (["23:00:00", "00:30:00"], "time of day"),
        (["0:00", "1:30"], "hours and minutes, or minutes and seconds"),
        (["45352", "45355"], "spreadsheet's number for a date"),
        (["20240301", "20240315"], "date without separators"),
        (["1709280000", "1709283600"], "Unix timestamp"),
        (["0", "2024-03-01"], "not a time like the others"),
        (["0", "<2"], "not a time like the others"),
    ],
)
def test_doubtful_times_are_refused(read, times, message):
    with pytest.raises(DataError, match=message):
        read(table(times))
