"""Tables as DuckDB reads them.

Each becomes SQL whose columns are named by position, so that no text of the user's is ever read
as SQL.
"""

import csv
import glob
import shutil
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, NamedTuple

from duckdb import DuckDBPyConnection

from polyad.io.files import is_gzipped
from polyad.io.tables import frames, names
from polyad.io.tables.columns import Origin
from polyad.io.tables.database import literal
from polyad.io.tables.delimited import CsvFile
from polyad.io.text import open_text

FLOATS = {"FLOAT", "DOUBLE"}


class Source(NamedTuple):
    origin: Origin
    relation: str  # SQL that may follow FROM
    columns: list[str]  # in SQL, for each wanted column
    kinds: list[str]  # their types
    fallback: "Callable[[], Source] | None" = None  # for when DuckDB finds the file irregular


def csv_source(table: CsvFile, scratch: Path) -> Source:
    """DuckDB reads a regular file as it is, and any other from a copy at `scratch`."""

    def source(file: Path, header: bool, padded: bool = False) -> Source:
        relation = _csv_relation(file, table.separator, table.width, header, padded)
        return Source(table.origin, relation, [f"c{at}" for at in table.places], kinds)

    def copy() -> Path:
        """Without a title or a header, and with one kind of line ending."""
        if not scratch.exists():
            with open_text(table.file) as text, _writing(scratch) as rows:
                for _ in range(table.header_lines):
                    text.readline()
                shutil.copyfileobj(text, rows)
        return scratch

    def padded() -> Source:
        return source(copy(), header=False, padded=True)._replace(fallback=rewritten)

    def rewritten() -> Source:
        """By Python's parser, which is slow, but lenient, and names the line of a fault."""
        with _writing(scratch) as rows:
            writer = csv.writer(rows, quoting=csv.QUOTE_ALL, lineterminator="\n")
            writer.writerows(row for _, row in table.rows())
        relation = _csv_relation(scratch, ",", len(kinds), header=False, padded=False)
        return Source(table.origin, relation, [f"c{at}" for at in range(len(kinds))], kinds)

    kinds = ["VARCHAR"] * len(table.places)
    as_it_is = table.starts_with_regular_header()
    return source(table.file if as_it_is else copy(), header=as_it_is)._replace(fallback=padded)


def _writing(file: Path) -> IO[str]:
    return file.open("w", encoding="utf-8", newline="")


def _csv_relation(file: Path, separator: str, width: int, header: bool, padded: bool) -> str:
    # Everything is read as text: DuckDB's guesses at types go wrong silently. So does its serial
    # reader, which drops all that follows an unclosed quote.
    types = ", ".join(f"c{place}: 'VARCHAR'" for place in range(width))
    return (
        f"read_csv({_file_literal(file)}, auto_detect = false, header = {header}, "
        f"strict_mode = true, null_padding = {padded}, "
        f"delim = {literal(separator)}, quote = '\"', escape = '\"', columns = {{{types}}}, "
        f"hive_partitioning = false, compression = '{'gzip' if is_gzipped(file) else 'none'}')"
    )


def parquet_source(database: DuckDBPyConnection, file: Path, wanted: Sequence[str]) -> Source:
    relation = f"read_parquet({_file_literal(file)}, hive_partitioning = false)"
    from pyarrow import ArrowException

    from polyad.io.arrow import parquet_file

    header = None
    # DuckDB names the fault in a damaged file.
    with suppress(ArrowException, OSError, UnicodeError), parquet_file(file) as opened:
        header = opened.schema_arrow.names
    return _typed_source(database, str(file), relation, header, wanted)


def frame_source(database: DuckDBPyConnection, frame: Any, wanted: Sequence[str]) -> Source:
    """`frame` is polars' or Arrow's, or the wanted series of a pandas frame."""
    if isinstance(frame, list):
        import pandas as pd

        wanted = [f"c{place}" for place in range(len(frame))]
        arrays = (series.reset_index(drop=True) for series in frame)
        frame = pd.DataFrame(dict(zip(wanted, arrays, strict=True)), copy=False)
    database.register("frame", frame)
    header = frame.column_names if hasattr(frame, "column_names") else list(frame.columns)
    return _typed_source(database, frames.NAME, "frame", header, wanted)


def stacked(name: str, parts: Sequence[Source]) -> Source:
    """The rows of several sources, whose columns may stand in different orders."""
    columns = [f"c{place}" for place in range(len(parts[0].columns))]

    def as_text(part: Source) -> str:
        """A union of types would take a time without a zone for one in UTC."""
        texts = (
            rf"regexp_replace({c}::VARCHAR, '\.0$', '')" if kind in FLOATS else f"{c}::VARCHAR"
            for c, kind in zip(part.columns, part.kinds, strict=True)
        )
        return f"SELECT {', '.join(texts)} FROM {part.relation}"

    def locate(column: int, text: str | None) -> str | None:
        return next(filter(None, (part.origin.locate(column, text) for part in parts)), None)

    def regular() -> Source:
        return stacked(name, [part.fallback() if part.fallback else part for part in parts])

    # Numbers are read by the most cautious rule that any part needs.
    separator = max(part.origin.separator for part in parts)
    notes = tuple(note for part in parts for note in part.origin.notes)
    relation = f"({' UNION ALL '.join(map(as_text, parts))}) AS parts({', '.join(columns)})"
    fallback = regular if any(part.fallback for part in parts) else None
    origin = Origin(name, locate, separator, notes)
    return Source(origin, relation, columns, ["VARCHAR"] * len(columns), fallback)


def _file_literal(file: Path) -> str:
    return literal(glob.escape(str(file.absolute())))


def _typed_source(
    database: DuckDBPyConnection,
    name: str,
    relation: str,
    header: list[str] | None,
    wanted: Sequence[str],
) -> Source:
    """`header` has the names as written: DuckDB renames those that differ only by case."""
    table = database.sql(f"FROM {relation}")
    places = names.positions(name, header or table.columns, wanted)
    kinds = [str(table.types[place]) for place in places]
    columns = [
        f"if(isnan(c{place}), NULL, c{place})" if kind in FLOATS else f"c{place}"
        for place, kind in zip(places, kinds, strict=True)
    ]
    if FLOATS & set(kinds):
        # Parquet's statistics leave out NaN, and DuckDB would conclude that there is none.
        database.execute("SET disabled_optimizers = 'statistics_propagation'")
    renamed = f"{relation} AS source({', '.join(f'c{at}' for at in range(len(table.columns)))})"

    def locate(column: int, text: str | None) -> str | None:
        [(row,)] = database.sql(
            f"SELECT min(place) FROM (SELECT {columns[column]}::VARCHAR AS text, "
            f"row_number() OVER () - 1 AS place FROM {renamed}) "
            f"WHERE text IS NOT DISTINCT FROM {'NULL' if text is None else literal(text)}"
        ).fetchall()
        return None if row is None else f"{name}, row {row}"

    return Source(Origin(name, locate), renamed, columns, kinds)
