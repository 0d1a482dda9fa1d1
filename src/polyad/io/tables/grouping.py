"""From a table to a tensor.

One pass groups the rows by their raw values. Cleaning and checking then touch each distinct
value once, however many rows hold it.
"""

import tempfile
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import duckdb
import numpy as np
from numpy.typing import NDArray

from polyad import checks
from polyad.io.files import ending
from polyad.io.tables import delimited, sources, times, values
from polyad.tensor import Mode, SparseTensor
from polyad.tensor.mode import MAX_ORDER

PARQUET_ENDINGS = {".parquet", ".pq"}


class _Wanted(NamedTuple):
    column: str
    unit: str | None = None


class _Column(NamedTuple):
    """A column's distinct values, and which of them each group of rows has."""

    texts: list[str | None]
    bins: list[int | None]
    ids: NDArray[np.intp]
    kind: str

    def has_value(self, unit: str | None) -> NDArray[np.bool_]:
        if unit:
            return np.array([number is not None for number in self.bins], bool)[self.ids]
        return ~np.array(list(map(values.is_blank, self.texts)), bool)[self.ids]


def read_table(
    table: Any, modes: Sequence[str], count: str | None, dates: str | None
) -> SparseTensor:
    """Read a file at a `Path`, or a data frame."""
    if not 2 <= len(modes) <= MAX_ORDER:
        raise ValueError(f"modes must name 2 to {MAX_ORDER} columns, not {len(modes)}")
    if count in modes:
        raise ValueError(f"the column {count!r} cannot be both a mode and the count")
    if dates is not None:
        checks.one_of("dates", dates, times.DATE_ORDERS)
    wanted = [*map(_parse, modes), *([] if count is None else [_Wanted(count)])]
    with (
        tempfile.TemporaryDirectory(prefix="polyad-") as scratch,
        _database(table if isinstance(table, Path) else "the data frame", scratch) as database,
    ):
        source = _source(database, table, [each.column for each in wanted], Path(scratch))

        @contextmanager
        def naming(place: int) -> Iterator[None]:
            try:
                yield
            except values.BadValue as bad:
                value = "the value" if bad.text is None else repr(bad.text[:60])
                where = f"{source.locate(place, bad.text)}, column {wanted[place].column!r}"
                raise ValueError(f"{where}: {value} {bad.problem}") from None

        try:
            columns, rows = _group(database, source, wanted, dates, naming)
        except duckdb.InvalidInputException:
            if source.fallback is None:
                raise
            columns, rows = _group(database, source.fallback(), wanted, dates, naming)
        kept = _complete_groups(source, wanted, columns, rows, len(modes))
        cells = rows[kept].astype(np.float64)
        if count is not None:
            used, ids = _used(columns[-1], kept)
            with naming(len(modes)):
                cells *= values.counts([columns[-1].texts[i] for i in used], source.separator)[ids]
    axes, indices = zip(*map(_axis, modes, wanted, columns, [kept] * len(modes)), strict=True)
    coords = np.stack(indices, axis=1, dtype=np.int32)
    if (cells != np.floor(cells)).any():
        # Groups come in no fixed order, and the sum of fractions depends on theirs.
        order = np.argsort(cells)
        coords, cells = coords[order], cells[order]
    return SparseTensor(coords, cells, map(len, axes), axes)


def _parse(mode: str) -> _Wanted:
    column, _, unit = mode.rpartition(":")
    return (
        _Wanted(column, unit.lower()) if column and unit.lower() in times.UNITS else _Wanted(mode)
    )


@contextmanager
def _database(name: object, scratch: str) -> Iterator[duckdb.DuckDBPyConnection]:
    settings: dict[str, Any] = {"autoinstall_known_extensions": False, "temp_directory": scratch}
    try:
        with duckdb.connect(config=settings) as database:
            database.execute("SET enable_progress_bar = false; SET TimeZone = 'UTC'")
            yield database
    except duckdb.Error as error:
        cause = str(error).split("Possible ")[0].split("\nLINE ")[0]
        raise ValueError(f"cannot read {name}: {' '.join(cause.split())[:300]}") from None


def _source(
    database: duckdb.DuckDBPyConnection, table: Any, names: list[str], scratch: Path
) -> sources.Source:
    try:
        if not isinstance(table, Path):
            return sources.frame_source(database, table, names)
        if ending(table) in PARQUET_ENDINGS:
            return sources.parquet_source(database, table, names)
        return delimited.csv_source(table, names, scratch)
    except ValueError as error:
        if any(":" in name and repr(name) in str(error) for name in names):
            raise ValueError(f"{error} (time units are {', '.join(times.UNITS)})") from None
        raise


def _group(
    database: duckdb.DuckDBPyConnection,
    source: sources.Source,
    wanted: list[_Wanted],
    dates: str | None,
    naming: Callable[[int], Any],
) -> tuple[list[_Column], NDArray[np.int64]]:
    """Every column of the source, and the number of rows in each group."""
    units = [each.unit for each in wanted]
    kinds = list(
        map(str, database.sql(f"SELECT {', '.join(source.columns)} FROM {source.relation}").types)
    )
    keys = []
    for place, (column, unit, kind) in enumerate(zip(source.columns, units, kinds, strict=True)):
        if unit:  # Standard times are binned at once; only other spellings are grouped as text.
            number = times.bin_number(times.standard_time(column, kind), unit)
            keys += [
                f"{number} AS bin{place}",
                f"if({number} IS NULL, {column}, NULL) AS raw{place}",
            ]
        else:
            keys.append(f"{column} AS raw{place}")
    database.execute(
        f"CREATE TEMP TABLE groups AS SELECT {', '.join(keys)}, count(*) AS size "
        f"FROM {source.relation} GROUP BY ALL"
    )
    joins = []
    for place, unit in enumerate(units):
        number = f"bin{place}" if unit else "NULL::BIGINT"
        database.execute(
            f"CREATE TEMP TABLE distinct{place} AS SELECT row_number() OVER (ORDER BY raw) - 1 "
            f"AS id, raw, raw::VARCHAR AS text, bin AS standard, bin FROM "
            f"(SELECT DISTINCT raw{place} AS raw, {number} AS bin FROM groups)"
        )
        joins.append(f"JOIN distinct{place} ON distinct{place}.raw IS NOT DISTINCT FROM raw{place}")
        if unit:
            joins.append(f"AND distinct{place}.standard IS NOT DISTINCT FROM bin{place}")
            with naming(place):
                times.bin_other_spellings(database, f"distinct{place}", unit, dates)
    ids = ", ".join(f"distinct{place}.id::INTEGER AS id{place}" for place in range(len(units)))
    grouped: Any = database.sql(f"SELECT {ids}, size FROM groups {' '.join(joins)}").fetchnumpy()
    columns = []
    for place, kind in enumerate(kinds):
        found = database.sql(f"SELECT text, bin FROM distinct{place} ORDER BY id").fetchall()
        texts, bins = [text for text, _ in found], [number for _, number in found]
        columns.append(_Column(texts, bins, grouped[f"id{place}"], kind))
    return columns, grouped["size"]


def _complete_groups(
    source: sources.Source,
    wanted: list[_Wanted],
    columns: list[_Column],
    rows: NDArray[np.int64],
    order: int,
) -> NDArray[np.bool_]:
    """The groups that have a value in every mode. Warns of the others, unless they are blank."""
    present = [column.has_value(each.unit) for each, column in zip(wanted, columns, strict=True)]
    kept: NDArray[np.bool_] = np.logical_and.reduce(present[:order])
    dropped = ~kept & np.logical_or.reduce(present)
    lacking = (
        each.column
        for each, has in zip(wanted[:order], present, strict=False)
        if (dropped & ~has).any()
    )
    names = " or ".join(map(repr, dict.fromkeys(lacking)))
    if not kept.any():
        raise ValueError(
            f"{source.name} has no rows" + (f" with a value in {names}" if names else "")
        )
    if dropped.any():
        warnings.warn(
            f"{source.name}: left out {rows[dropped].sum():,} of {rows[dropped | kept].sum():,} "
            f"rows, which have no value in {names}",
            stacklevel=4,
        )
    return kept


def _used(column: _Column, kept: NDArray[np.bool_]) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """The distinct values that the kept groups have, and each group's place among those."""
    ids = column.ids[kept]
    is_used = np.bincount(ids) > 0
    return np.flatnonzero(is_used), (np.cumsum(is_used) - 1)[ids]


def _axis(
    name: str, wanted: _Wanted, column: _Column, kept: NDArray[np.bool_]
) -> tuple[Mode, NDArray[np.intp]]:
    used, ids = _used(column, kept)
    if wanted.unit:
        mode, indices = times.binned(name, np.array([column.bins[i] for i in used]), wanted.unit)
    else:
        texts = [str(column.texts[i]) for i in used]
        mode, indices = values.categories(name, texts, column.kind in {"FLOAT", "DOUBLE"})
    return mode, indices[ids]
