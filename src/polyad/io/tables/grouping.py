"""Grouping a table's rows by their raw values, in one pass of DuckDB."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import duckdb

from polyad.io.tables import frames, sources, spellings, values
from polyad.io.tables.columns import Column, Groups
from polyad.io.tables.database import opened
from polyad.io.tables.delimited import CsvFile
from polyad.io.tables.request import Request
from polyad.io.tables.sources import Source


@contextmanager
def grouped(parts: list[Any], request: Request) -> Iterator[Groups]:
    """Of opened CSV files and the paths of Parquet files, or of one frame.

    The groups' origin can locate a value for as long as the context lasts.
    """
    first = parts[0].origin.name if isinstance(parts[0], CsvFile) else parts[0]
    name = str(first) if isinstance(first, str | Path) else frames.NAME
    name += f" and {len(parts) - 1} more" * (len(parts) > 1)
    wanted = [each.column for each in request.columns]
    with opened(name) as (database, scratch):
        if request.timezone is not None:
            spellings.check_zone(database, request.timezone)
        found = [
            _source(database, part, wanted, scratch / f"{at}.csv") for at, part in enumerate(parts)
        ]
        source = found[0] if len(found) == 1 else sources.stacked(name, found)
        _group(database, source, request)
        columns = [_column(database, source, request, place) for place in range(len(wanted))]
        yield _numbered(database, source, request, columns)


def _source(
    database: duckdb.DuckDBPyConnection, part: Any, wanted: list[str], scratch: Path
) -> Source:
    if isinstance(part, CsvFile):
        return sources.csv_source(part, scratch)
    if not isinstance(part, Path):
        return sources.frame_source(database, part, wanted)
    return sources.parquet_source(database, part, wanted)


def _group(database: duckdb.DuckDBPyConnection, source: Source, request: Request) -> None:
    """Make the table `groups`."""
    inputs, keys, spans = [], [], []
    for place, each in enumerate(request.columns):
        column = source.columns[place]
        if each.is_required:
            column = f"nullif(lower(trim({column}::VARCHAR)) NOT IN {values.NO_VALUE}, false)"
        inputs.append(f"{column} AS given{place}")
        if each.unit:
            # Standard times are binned at once; only other spellings are grouped as text.
            time = spellings.standard_time(column, source.kinds[place], request.timezone)
            inputs.append(f"{time} AS time{place}")
            keys.append(f"{spellings.bin_number(f'time{place}', each.unit)} AS bin{place}")
            keys.append(f"if(time{place} IS NULL, given{place}, NULL) AS raw{place}")
            spans += [f"{end}(time{place}) AS {end}{place}" for end in ("min", "max")]
        else:
            keys.append(f"given{place} AS raw{place}")
    try:
        database.execute(
            "CREATE OR REPLACE TEMP TABLE groups AS "
            f"SELECT {', '.join(keys + spans)}, count(*) AS size "
            f"FROM (SELECT {', '.join(inputs)} FROM {source.relation}) GROUP BY ALL"
        )
    except duckdb.Error:
        if source.fallback is None:
            raise
    else:
        # DuckDB sees no quotes in a field that has more than one space before them.
        padded = (f"raw{at}::VARCHAR LIKE '  %\"%'" for at in range(len(request.columns)))
        query = f"FROM groups WHERE {' OR '.join(padded)} LIMIT 1"
        if source.fallback is None or not database.execute(query).fetchall():
            return
    _group(database, source.fallback(), request)


def _column(
    database: duckdb.DuckDBPyConnection, source: Source, request: Request, place: int
) -> Any:
    """Make a table of the column's distinct values, and return all of the column but its ids."""
    table, each = f"distinct{place}", request.columns[place]
    number = f"bin{place}" if each.unit else "NULL::BIGINT"
    database.execute(
        f"CREATE TEMP TABLE {table} AS SELECT (row_number() OVER (ORDER BY raw) - 1)::INTEGER "
        f"AS id, raw, raw::VARCHAR AS text, bin AS standard, bin FROM "
        f"(SELECT DISTINCT raw{place} AS raw, {number} AS bin FROM groups)"
    )
    known: dict[str, Any] = {"is_float": source.kinds[place] in sources.FLOATS}
    if each.unit:
        with source.origin.naming(place, each.column):
            ends, known["dates"] = spellings.bin_other_spellings(
                database, table, each.unit, request.dates, request.timezone
            )
        ends += database.sql(f"SELECT min(min{place}), max(max{place}) FROM groups").fetchall()[0]
        known["span"] = list(filter(None, ends))
    found = database.execute(f"SELECT text, bin FROM {table} ORDER BY id").fetchall()
    return known | {"texts": [text for text, _ in found], "bins": [number for _, number in found]}


def _numbered(
    database: duckdb.DuckDBPyConnection, source: Source, request: Request, columns: list[Any]
) -> Groups:
    ids, joins = [], []
    for place, each in enumerate(request.columns):
        ids.append(f"distinct{place}.id AS id{place}")
        joins.append(f"JOIN distinct{place} ON distinct{place}.raw IS NOT DISTINCT FROM raw{place}")
        if each.unit:
            joins.append(f"AND distinct{place}.standard IS NOT DISTINCT FROM bin{place}")
    query = f"SELECT {', '.join(ids)}, size FROM groups {' '.join(joins)}"
    found: Any = database.execute(query).fetchnumpy()
    whole = [Column(ids=found[f"id{place}"], **known) for place, known in enumerate(columns)]
    return Groups(source.origin, whole, found["size"])
