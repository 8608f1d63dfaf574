import numpy as np
import pytest
from numpy.testing import assert_array_equal

from hybridmodels.data import DataError

nan = np.nan


@pytest.mark.parametrize("case", [str.upper, str.lower])
def test_doses_are_no_observations_and_observations_no_doses(read, case):
    data = read(
        case("ID,TIME,AMT,DV,EVID,MDV,WT\n")
        + "5,0,100,0,1,1,70\n5,1,0,4,0,0,70\n5,2,.,9,0,1,70\n5,3,.,0,2,1,71\n5,4,.,0,0,0,71\n"
        + "6,0,50,.,4,1,60\n6,1,.,8,0,100,60\n"
    )
    assert data.names == ("5", "6")
    assert_array_equal(data.columns[case("AMT")], [100, nan, nan, nan, nan, 50, nan])
    assert_array_equal(data.columns[case("DV")], [nan, 4, nan, nan, 0, nan, nan])
    assert data.dosing == {"AMT": case("AMT")}


def test_without_evid_an_amount_makes_a_dose(read):
    data = read("C,ID,TIME,AMT,DV\n.,1,0,100,0\nC,1,1,0,99\n.,1,2,0,3\n.,1,3,50,7\n")
    assert_array_equal(data.columns["DV"], [nan, 3, nan])
    assert "DV is not fitted in 1 row" in data.notes[-1]


def test_other_tables_keep_their_meaning(read):
    assert not read("ID,time,amt\n1,0,0\n1,1,2\n1,2,3\n").dosing
    assert read("time,amt,dv\n0,100,0.5\n1,,4\n").columns["dv"].tolist() == [0.5, 4]


def test_the_items_of_a_dose(read):
    data = read(
        "ID,TIME,AMT,RATE,ADDL,II,SS,CMT,DV\n"
        "1,0,100,0,3,12,0,gut,.\n1,1,.,.,.,.,.,blood,2\n1,50,10,5,0,24,1,blood,.\n",
        columns={"dose": "AMT", "conc": "DV"},
    )
    assert data.dosing == {"AMT": "dose"} | {x: x for x in ("RATE", "ADDL", "II", "SS", "CMT")}
    assert (data.compartments, data.columns["CMT"].tolist()) == (("gut", "blood"), [1, 2, 2])
    assert_array_equal(data.columns["conc"], [nan, 2, nan])


@pytest.mark.parametrize(
    ("item", "labels", "names"),
    [
        ("DVID", ("cp", "pca"), ("cp", "pca")),
        ("DVID", (1, 2), ("DV1", "DV2")),
        ("CMT", (2, 3), ("DV2", "DV3")),
        ("CMT", ("blood", "urine"), ("DV_blood", "DV_urine")),
    ],
)
def test_several_quantities(read, item, labels, names):
    text = "ID,TIME,AMT,DV,{}\n1,0,9,0,{a}\n1,1,0,3,{a}\n1,1,0,4,{b}\n"
    text = text.format(item, a=labels[0], b=labels[1])
    assert_array_equal([read(text).columns[x] for x in names], [[nan, 3, nan], [nan, nan, 4]])
    assert_array_equal(read(text, columns={"E": names[1]}).columns["E"], [nan, nan, 4])


def test_cens_puts_the_limit_in_dv(read):
    data = read("ID,TIME,DV,CENS\n1,1,9,-1\n1,2,4,0\n1,3,0.5,1\n")
    assert data.columns["DV"].tolist() == [9, 4, 0.5]
    assert (data.above["DV"].tolist(), data.below["DV"].tolist()) == ([1, 0, 0], [0, 0, 1])


def test_blq_needs_a_limit(read):
    text = "ID,TIME,DV,BLQ\n1,1,4,0\n1,2,0,1\n1,3,.,1\n"
    with pytest.raises(DataError, match="--limit DV=VALUE"):
        read(text)
    data = read(text, limits={"DV": 0.1})
    assert (data.columns["DV"].tolist(), data.below["DV"].tolist()) == ([4, 0.1, 0.1], [0, 1, 1])
    assert read("ID,TIME,DV,BLQ,LLOQ\n1,1,0.1,1,0.2\n").columns["DV"].tolist() == [0.2]


def test_events_of_one_time_keep_their_order(read):
    data = read("ID,TIME,AMT,DV\n1,0,100,.\n1,12,.,2\n1,12,100,.\n1,12,.,7\n")
    assert data.time[1] == data.time[2] == 12 < data.time[3] < 12 + 1e-7


@pytest.mark.parametrize(
    ("item", "dose", "later", "message"),
    [
        ("EVID", 1, 3, "'3' in column 'EVID' resets"),
        ("EVID", 101, 0, "'101' in column 'EVID' is not supported"),
        ("EVID", 0, 0, "'AMT' is in a row whose EVID"),
        ("SS", 2, 0, "'SS' is not supported"),
        ("SS", 1, 0, "column II"),
        ("ADDL", 3, 0, "column II"),
        ("ADDL", 1.5, 0, "not a count"),
        ("CMT", 1, -2, "turns a compartment off"),
        ("PCMT", 0, 2, "'PCMT' is not supported"),
        ("CENS", 0, 2, "'CENS' is not 0, 1"),
        ("MDV", 1, "x", "'MDV' is not a number"),
    ],
)
def test_what_is_not_supported_is_named(read, item, dose, later, message):
    with pytest.raises(DataError, match=message):
        read(f"ID,TIME,AMT,DV,{item}\n1,0,100,.,{dose}\n1,1,0,2,{later}\n")


def test_a_second_limit_can_be_set_aside(read):
    text = "ID,TIME,DV,CENS,LIMIT\n1,1,0.5,1,0\n"
    with pytest.raises(DataError, match="--column unused=LIMIT"):
        read(text)
    assert read(text, columns={"unused": "LIMIT"}).below["DV"].all()


@pytest.mark.parametrize("evid", [1, 4])
def test_occasions(read, evid):
    text = f"ID,OCC,TIME,AMT,DV,EVID\n1,1,0,9,.,1\n1,1,5,.,2,0\n1,2,0,9,.,{evid}\n1,2,5,.,3,0\n"
    with pytest.raises(DataError, match="--column experiment=ID --column experiment="):
        read(text)
    assert read(text, columns={"experiment": ["ID", "OCC"]}).names == ("1/1", "1/2")


def test_subjects_stay_apart_within_an_experiment(read):
    assert read("experiment,ID,TIME,AMT,DV\nx,1,0,9,.\nx,2,0,9,.\n").names == ("x/1", "x/2")


def test_warfarin(reference, read):
    data = read((reference / "population" / "warfarin" / "data.csv").read_bytes())
    assert (len(data), np.isfinite(data.columns["cp"]).sum()) == (32, 251)
