"""What Arrow reads is what DuckDB would have read."""

import datetime as dt
import gzip

import pyarrow as pa
import pytest
from pyarrow import parquet

import polyad
from polyad.io.tables import arrow_reader as arrow
from tests.io.test_fuzz import mutated, rounds
from tests.oracles import labelled_cells

pytestmark = pytest.mark.filterwarnings("ignore:.*(left out|differ only|lie far)")


@pytest.fixture
def compare(monkeypatch):
    """Reads a file both ways, and says whether Arrow took it."""

    def outcome(file, modes, count):
        try:
            tensor = polyad.read(file, modes, count)
        except ValueError as error:
            return str(error)
        return labelled_cells(tensor), tensor.modes, tensor.reading.notes

    def compare(file, modes, count=None, always=True):
        name, taken = "parquet_groups" if file.suffix == ".parquet" else "csv_groups", []
        groups = getattr(arrow, name)
        with monkeypatch.context() as patch:
            patch.setattr("polyad.io.tables.python_reader.LARGEST_CSV", -1)
            patch.setattr(arrow, "_BLOCK", 7)
            patch.setattr(arrow, name, lambda *given: taken.append(groups(*given)) or taken[0])
            own = outcome(file, modes, count)
            patch.setattr(arrow, name, lambda *_: None)
            if always or any(taken):
                assert own == outcome(file, modes, count), file.read_bytes()
        return any(taken)

    return compare


TABLE = 'who,note,time,n\n"a,""b""",x,2024-01-07T23:30:00{0},2\nc,"y",2024-01-09 01:00{0},3\n'


@pytest.mark.parametrize("zone", ["", "Z", "-05:00", "+01"])
@pytest.mark.parametrize("unit", ["week", "hour_of_day"])
def test_quotes_offsets_and_gzip(compare, tmp_path, zone, unit):
    text = TABLE.format(zone) + f"d,z,2024-01-09T05{zone},1\ne,z,2024-01-09T05:59:59.999{zone},1\n"
    (file := tmp_path / "t.csv.gz").write_bytes(gzip.compress(text.encode()))
    assert compare(file, ["who", f"time:{unit}"], "n")


@pytest.mark.parametrize(
    "rows",
    ['a,b,"c\nd,e,f\ng,h,i"\n', 'a,b,"c\nd,e,f\n', '"a"x,b,c\n', 'a, "b",c\n', "a,b\nc,d,e\n"],
)
def test_doubtful_rows_are_left_to_duckdb(compare, tmp_path, rows):
    (file := tmp_path / "t.csv").write_text("who,what,note\n" + rows)
    assert not compare(file, ["who", "what"])


def test_mutated_tables(compare, tmp_path):
    taken = 0
    for rng in rounds(80):
        data = mutated(TABLE.format(rng.choice(["", "Z"])).encode(), rng)
        (file := tmp_path / "t.csv").write_bytes(data.decode(errors="replace").encode())
        taken += compare(file, ["who", "time:hour"], "n", always=False)
    assert taken > 3


_TIMES = [dt.datetime(1969, 12, 31, 23, 59, 59), *[dt.datetime(1970, 1, 5, 2)] * 3]
COLUMNS = {
    "who": pa.array(["a", None, " a", "007"]),
    "coded": pa.DictionaryArray.from_arrays(pa.array([1, 1, None, 2], pa.int8()), ["x", "y", "z"]),
    "small": pa.array([3, -1, None, 3], pa.int8()),
    "huge": pa.array([2**64 - 1, 0, 1, 1], pa.uint64()),
    "real": pa.array([1.0, float("nan"), 2.5, None]),
    "naive:day": pa.array(_TIMES, pa.timestamp("ns")),
    "zoned:hour": pa.array(_TIMES, pa.timestamp("ms", "Asia/Kolkata")),
}


@pytest.mark.parametrize("mode", COLUMNS)
def test_parquet_types_over_several_row_groups(compare, tmp_path, mode):
    table = pa.table({mode.partition(":")[0]: COLUMNS[mode], "b": list("pqpr"), "n": [1, 2, 3, 4]})
    parquet.write_table(table, file := tmp_path / "t.parquet", row_group_size=3)
    assert compare(file, [mode, "b"], "n")


ODD = {
    "unused category": (pa.DictionaryArray.from_arrays([0, 2], ["31", "unknown", "45"]), "b:10"),
    "list": (pa.array([["p"], ["q"]]), "b"),
    "structure": (pa.array([{"p": 1}, {"p": 2}]), "b"),
    "not UTF-8": (pa.array([b"x", b"\xe9"]).view(pa.string()), "b"),
    "Spark's end of time": (pa.array([dt.datetime(2024, 1, 1), dt.datetime(9999, 1, 1)]), "b:year"),
}


@pytest.mark.parametrize(("column", "mode"), ODD.values(), ids=ODD)
def test_odd_parquet_columns(compare, tmp_path, column, mode):
    file = tmp_path / "t.parquet"
    parquet.write_table(pa.table({"a": ["x", "y"], "b": column}), file, flavor="spark")
    compare(file, ["a", mode])


@pytest.mark.parametrize("names", [["a", "b", "B"], ["a", "B", "B"]])
def test_names_that_clash(compare, tmp_path, names):
    parquet.write_table(pa.table([["x"], ["y"], ["z"]], names), file := tmp_path / "t.parquet")
    assert compare(file, ["a", "B"]) == ("b" in names)
