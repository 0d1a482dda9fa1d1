"""Regular CSV and Parquet files that fit in memory, which Arrow reads several times sooner.

Each function gives None for anything doubtful, so that DuckDB reads it or names the fault.
"""

from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from polyad.io.arrow import POOL, is_affordable, joined, parquet_file
from polyad.io.files import read_bytes
from polyad.io.tables import python_reader
from polyad.io.tables.columns import Column, Groups
from polyad.io.tables.delimited import CsvFile
from polyad.io.tables.request import Request, Wanted, positions

_MOST_ROWS, _ROW_BYTES = 30_000_000, 30
_TEXT = pa.dictionary(pa.int32(), pa.string())
_BLOCK = 1 << 20


def csv_groups(table: CsvFile, request: Request) -> Groups | None:
    from pyarrow import csv

    is_regular = table.starts_with_regular_header() and len(set(table.places)) == len(table.places)
    if not is_regular or not is_affordable(table.size):
        return None
    header, wanted = list(map(str, range(table.width))), list(map(str, table.places))
    with suppress(pa.ArrowException, OSError):
        text = read_bytes(table.file)
        # A column's times must all have an offset, or none.
        first = next(table.rows(), (0, [""] * len(wanted)))[1]
        kinds = [
            pa.timestamp("us", "UTC" if set(field[10:]) & set("Z+-") else None)
            if each.unit
            else _TEXT
            for each, field in zip(request.columns, first, strict=True)
        ]
        read = csv.read_csv(
            pa.BufferReader(text),
            csv.ReadOptions(skip_rows=1, column_names=header),
            csv.ParseOptions(delimiter=table.separator),
            csv.ConvertOptions(
                column_types=dict(zip(wanted, kinds, strict=True)),
                include_columns=wanted,
                null_values=[],
            ),
            POOL,
        )
        if _is_whole(np.frombuffer(text, np.uint8), ord(table.separator), read.num_rows):
            del text
            return python_reader.ungrouped(
                table.origin, list(map(_column, read.columns, request.columns))
            )
    return None


def _is_whole(text: NDArray[np.uint8], separator: int, rows: int) -> bool:
    """Whether quotes, if there are any, only enclose whole fields. Arrow forgives a stray one."""
    blocks = [text[at : at + _BLOCK] for at in range(0, len(text), _BLOCK)]
    if not any((block == ord('"')).any() for block in blocks):
        return True
    is_edge = np.isin(np.arange(256), [separator, *b'"\r\n'])
    lines, quotes = int(text[-1] != ord("\n")), 0
    for number, block in enumerate(blocks):
        places = np.flatnonzero(block == ord('"')) + number * _BLOCK
        opening, closing = places[quotes % 2 :: 2], places[1 - quotes % 2 :: 2]
        beside = np.append(opening[opening > len("BOM")] - 1, closing[closing < len(text) - 1] + 1)
        if not is_edge[text[beside]].all():
            return False
        lines, quotes = lines + int(np.count_nonzero(block == ord("\n"))), quotes + len(places)
    return quotes % 2 == 0 and lines == rows + 1


def parquet_groups(file: Path, request: Request) -> Groups | None:
    with suppress(pa.ArrowException, OSError, UnicodeError):
        with parquet_file(file) as opened:
            schema, about = opened.schema_arrow, opened.metadata
        places = positions(str(file), schema.names, [each.column for each in request.columns])
        wanted = [schema.names[place] for place in places]
        parts = map(about.row_group, range(about.num_row_groups))
        size = sum(part.total_byte_size for part in parts) + _ROW_BYTES * about.num_rows
        # Arrow takes a name with a dot for a path into a nested column.
        is_flat = not any("." in name or schema.field(name).type.num_fields for name in wanted)
        if is_flat and about.num_rows <= _MOST_ROWS and is_affordable(size):
            with parquet_file(file, metadata=about, read_dictionary=wanted) as coded:
                read = coded.read(wanted)
            columns = list(map(_column, map(read.column, wanted), request.columns))
            return python_reader.ungrouped(python_reader.origin_by_row(str(file), columns), columns)
    return None


def _column(chunks: Any, wanted: Wanted) -> Column | None:
    kind = chunks.type
    if not len(chunks):
        return None
    if wanted.unit:
        if not pa.types.is_timestamp(kind) or chunks.null_count:
            return None
        return python_reader.of_times(joined(chunks.chunks, f"M8[{kind.unit}]"), wanted.unit)
    if pa.types.is_integer(kind) or pa.types.is_float64(kind):
        chunks = chunks.dictionary_encode()
    elif not pa.types.is_dictionary(kind):
        return None
    parts = chunks.unify_dictionaries(POOL).chunks
    distinct = parts[0].dictionary.to_pylist()
    indices = [part.indices for part in parts]
    if chunks.null_count:
        indices = [each.cast(pa.int32()).fill_null(-1) for each in indices]
    return python_reader.of_codes(joined(indices, str(indices[0].type)), distinct)
