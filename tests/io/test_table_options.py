from datetime import date, datetime

import openpyxl
import pandas as pd
import pytest

import polyad
from tests.oracles import labelled_cells

ROWS = [
    ("ann", "bob", "2024-03-04", 2),
    ("bob", "cy", "2024-03-10", 1.234),
    ("007", "ann", "2024-03-17", 5),
]
FRAME = pd.DataFrame(ROWS, columns=["from", "to", "day", "n"])
MODES = ["from", "to", "day:week"]
CELLS = labelled_cells(polyad.read(FRAME, MODES, "n"))


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


@pytest.mark.parametrize("spelling", [str, date.fromisoformat, datetime.fromisoformat])
def test_a_workbook_with_a_cover_sheet_and_a_title(tmp_path, spelling):
    rows = [["Mail, 2024"], [], [None, "FROM", "To", "Day", "N"], []]
    rows += [[None, a, b, spelling(day), n] for a, b, day, n in ROWS]
    file = workbook(tmp_path / "t.XLSX", cover=[["from the office"]], data=rows)
    assert labelled_cells(polyad.read(file, MODES, "n")) == CELLS


def test_faults_in_workbooks_are_named(tmp_path):
    rows = [["a", "b", "n"], [1, 2, "many"]]
    with pytest.raises(ValueError, match=r"sheet 'one', line 2, column 'n': 'many'"):
        polyad.read(workbook(tmp_path / "t.xlsx", one=rows), ["a", "b"], "n")
    with pytest.raises(ValueError, match="several sheets, 'one', 'two'"):
        polyad.read(workbook(tmp_path / "t.xlsx", one=rows, two=rows), ["a", "b"])
    (tmp_path / "t.xlsx").write_text("a,b\n")
    with pytest.raises(ValueError, match="cannot read"):
        polyad.read(tmp_path / "t.xlsx", ["a", "b"])


def test_a_pattern_or_a_list_reads_unlike_files_together(tmp_path):
    (tmp_path / "part1.csv").write_text("Title\nn;day;to;from\n2;4 March 2024;bob;ann\n")
    FRAME[1:2].to_parquet(tmp_path / "part2.parquet")
    (tmp_path / "part3.csv").write_text("from,to,day,n\n007,ann,2024-03-17,5,\n")
    for source in tmp_path / "part*", [tmp_path / "part[12]*", tmp_path / "part3.csv"]:
        assert labelled_cells(polyad.read(source, MODES)) == dict.fromkeys(CELLS, 1)
    (tmp_path / "part4.csv").write_text("from,to,day,n\na,b,someday,1\n")
    with pytest.raises(ValueError, match=r"part4.csv, line 2"):
        polyad.read(tmp_path / "part*", MODES)
    with pytest.raises(FileNotFoundError):
        polyad.read(tmp_path / "none*.csv", MODES)


def test_shared_labels():
    tensor = polyad.read(FRAME, MODES, "n", shared=["From", "to"])
    assert tensor.modes[0].labels == tensor.modes[1].labels == ("007", "ann", "bob", "cy")
    assert labelled_cells(tensor) == CELLS


@pytest.mark.parametrize(
    ("bins", "labels", "counts"),
    [
        (
            "0.2",
            ["[-0.2, 0.0)", "[0.0, 0.2)", "[0.2, 0.4)", "[0.4, 0.6)", "[0.6, 0.8)"],
            [1, 1, 0, 0, 2],
        ),
        ("0/0.7", ["[-inf, 0)", "[0, 0.7)", "[0.7, inf)"], [1, 2, 1]),
    ],
)
def test_numeric_bins(tmp_path, bins, labels, counts):
    (tmp_path / "t.csv").write_text("k;x\na;-0,1\na;0\na;0,6\na;0,7\na;NA\n")
    with pytest.warns(UserWarning, match="left out 1 of 5 rows"):
        tensor = polyad.read(tmp_path / "t.csv", ["k", f"x:{bins}"])
    assert (list(tensor.modes[1].labels), tensor.modes[1].ordered) == (labels, True)
    assert tensor.to_dense()[0].tolist() == counts


@pytest.mark.parametrize(
    ("time", "hour"),
    [
        ("2024-07-01T03:30:00Z", 23),
        ("2024-01-01 04:30:00+01:00", 22),
        ("1 July 2024 03:30 +00:00", 23),
        ("1719804600", 23),
        (pd.Timestamp("2024-07-01 12:30", tz="Asia/Tokyo"), 23),
        ("2024-07-01 03:30", 3),
        ("July 1, 2024 3:30 PM", 15),
        (pd.Timestamp("2024-07-01 03:30"), 3),
    ],
)
def test_a_time_zone_moves_instants_and_not_wall_clocks(time, hour):
    frame = pd.DataFrame({"k": ["a"], "t": [time]})
    tensor = polyad.read(frame, ["k", "t:hour_of_day"], timezone="America/New_York")
    assert labelled_cells(tensor) == {("a", hour): 1}


def test_what_was_read_and_left_out_is_noted():
    frame = FRAME.assign(sent=["09:00", "NA", "10:00"])
    tensor = polyad.read(frame, MODES, require=["sent"], until="2024-03-05")
    assert labelled_cells(tensor) == {("ann", "bob", "2024-03-04"): 1}
    assert tensor.reading.notes == (
        "Read 3 rows; left out 1 of 3 rows, which have no value in 'sent'; "
        "left out 1 of 3 rows, which lie after the week of 2024-03-05",
    )
    assert polyad.read(FRAME[1:], MODES).reading.notes[1:] == (
        "day:week: the data covers 14% of the first bin, 2024-03-04",
    )


def test_enron_has_far_off_dates_and_a_partial_week(reference):
    file, modes = reference / "data/enron.csv.gz", ["sender", "recipient", "time:week"]
    with pytest.warns(UserWarning, match="174 events lie far before 1998-11-09, as far as 1979"):
        notes = polyad.read(file, modes).reading.notes
    assert "of the last bin" in notes[-1]
    tensor = polyad.read(file, modes, shared=modes[:2], since="1998-11-09")
    assert (tensor.shape, tensor.nnz) == ((184, 184, 189), 17_249)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"shared": ["from"]}, "two or more"),
        ({"shared": ["from", "day:week"]}, "without bins"),
        ({"shared": ["from", "too"]}, "did you mean 'to'"),
        ({"timezone": "Mars'"}, "timezone must be"),
        ({"since": "soon"}, "since must be a date"),
        ({"since": "2030-01-01"}, "no rows; left out 3 of 3"),
        ({"modes": ["from", "to"], "until": "2024"}, "need a mode of dates"),
        ({"modes": ["from", "n:0"]}, "positive width"),
        ({"modes": ["from", "n:0.000001"]}, "more than 1,000,000 bins"),
        ({"modes": ["from", "serial:day"]}, "spreadsheet's day number"),
        ({"modes": ["from", "to:5"]}, "is not a number"),
    ],
)
def test_bad_options(options, cause):
    with pytest.raises(ValueError, match=cause):
        polyad.read(FRAME.assign(serial=45352.5), **{"modes": MODES} | options)


def test_merged_cells_and_other_sheets(tmp_path):
    file = workbook(tmp_path / "t.xlsx", jan=[["a", "b"], ["x", 1], [None, 2]], feb=[["A", "bee"]])
    book = openpyxl.load_workbook(file)
    book["jan"].merge_cells("A2:A3")
    book.save(file)
    tensor = polyad.read(file, ["a", "b"])
    assert labelled_cells(tensor) == {("x", 1): 1, ("x", 2): 1}
    assert tensor.reading.notes[1] == "t.xlsx: read the sheet 'jan', not 'feb'"


def test_files_with_and_without_a_zone_keep_their_own_times(tmp_path):
    (tmp_path / "folder").mkdir()
    for name, zone in ("naive", None), ("zoned", "America/New_York"):
        times = [pd.Timestamp("2024-03-12 23:30", tz=zone)]
        pd.DataFrame({"a": [1.0], "t": times}).to_parquet(tmp_path / f"{name}.parquet")
    options = {"timezone": "America/New_York", "until": "2024-03-12"}
    tensor = polyad.read(tmp_path / "*", ["a", "t:hour"], **options)
    assert labelled_cells(tensor) == {(1, "2024-03-12T23:00"): 2}


def test_a_repeated_header_is_no_event_and_periods_are_times(tmp_path):
    (tmp_path / "t.csv").write_text("a,b\nx,1\na,b\nx,2\n")
    tensor = polyad.read(tmp_path / "t.csv", ["a", "b"])
    assert labelled_cells(tensor) == {("x", 1): 1, ("x", 2): 1}
    assert "repeat the header" in tensor.reading.notes[0]
    periods = FRAME.assign(day=pd.PeriodIndex(FRAME["day"], freq="D"))
    assert labelled_cells(polyad.read(periods, MODES, "n")) == CELLS
