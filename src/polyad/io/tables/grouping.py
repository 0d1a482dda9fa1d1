"""From a table to a tensor.

One pass groups the rows by their raw values. Cleaning and checking then touch each distinct
value once, however many rows hold it.
"""

import tempfile
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

import duckdb
import numpy as np
from numpy.typing import NDArray

from polyad import checks
from polyad.io.files import PARQUET_ENDINGS, SPREADSHEET_ENDINGS, ending
from polyad.io.tables import delimited, remarks, sources, spreadsheets, times, values
from polyad.io.tables.request import Request
from polyad.tensor import DenseTensor, Mode, SparseTensor
from polyad.tensor.sparse import Reading


class NoRows(ValueError):
    """No row of a table is left to count."""


class _Column(NamedTuple):
    """A column's distinct values, and which of them each group of rows has."""

    texts: list[str | None]
    bins: list[int | None]
    ids: NDArray[np.intp]
    kind: str
    span: list[datetime]  # of a column of times: some of them, the first and the last included
    dates: str | None  # the order of day and month, if the values show it

    def has_value(self, is_binned: bool) -> NDArray[np.bool_]:
        if is_binned:
            return np.array([number is not None for number in self.bins], bool)[self.ids]
        return ~np.array(list(map(values.is_blank, self.texts)), bool)[self.ids]


def read_table(table: Any, request: Request) -> SparseTensor | DenseTensor:
    """Read a list of files, or a data frame."""
    wanted, order = request.columns, len(request.modes)
    name = _name(table)
    with (
        tempfile.TemporaryDirectory(prefix="polyad-") as scratch,
        _database(name, scratch) as database,
    ):
        if request.timezone is not None:
            times.check_zone(database, request.timezone)
        source = _source(database, table, [each.column for each in wanted], Path(scratch))

        @contextmanager
        def naming(place: int) -> Iterator[None]:
            try:
                yield
            except values.BadValue as bad:
                value = "the value" if bad.text is None else repr(bad.text[:60])
                where = f"{source.locate(place, bad.text) or name}, column {wanted[place].column!r}"
                raise ValueError(f"{where}: {value} {bad.problem}") from None

        try:
            columns, rows = _group(database, source, request, naming)
        except duckdb.InvalidInputException:
            if source.fallback is None:
                raise
            columns, rows = _group(database, source.fallback(), request, naming)
        for place, each in enumerate(wanted):
            if each.edges:
                with naming(place):
                    bins = each.edges.bins_of(columns[place].texts, source.separator)
                columns[place] = columns[place]._replace(bins=bins)
        kept, notes = _kept_groups(name, request, columns, rows)
        notes += source.notes
        sizes, cells = rows[kept], rows[kept].astype(np.float64)
        if request.count is not None:
            used, ids = _used(columns[-1], kept)
            with naming(len(wanted) - 1):
                parse = values.measurements if request.is_measured else values.counts
                cells *= parse([columns[-1].texts[i] for i in used], source.separator)[ids]

    axes, indices = map(list, zip(*_axes(request, columns[:order], kept), strict=True))
    for mode, index, each, column in zip(axes, indices, wanted, columns, strict=False):
        if each.is_calendar:
            notes += remarks.on_times(mode, each.unit, np.bincount(index, cells), column.span)
    shown = next(({"dates": column.dates} for column in columns if column.dates), {})
    coords = np.stack(indices, axis=1, dtype=np.int32)
    if (cells != np.floor(cells)).any():
        # Groups come in no fixed order, and the sum of fractions depends on theirs.
        by_size = np.argsort(cells)
        coords, cells, sizes = coords[by_size], cells[by_size], sizes[by_size]
    reading, shape = Reading(shown | request.lasting, tuple(notes)), tuple(map(len, axes))
    if not request.is_measured:
        return SparseTensor(coords, cells, shape, axes, reading)
    is_known = ~np.isnan(cells)
    sums, taken = (SparseTensor(coords[is_known], each[is_known], shape) for each in (cells, sizes))
    checks.fits_in_memory(f"a table of values of shape {shape}", 24 * sums.cells)
    with np.errstate(invalid="ignore"):
        return DenseTensor(sums.to_dense() / taken.to_dense(), axes, reading)


def _name(table: Any) -> str:
    if not isinstance(table, list):
        return "the data frame"
    return str(table[0]) + (f" and {len(table) - 1} more" if len(table) > 1 else "")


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
    def of_file(number: int, file: Path) -> sources.Source:
        if ending(file) in PARQUET_ENDINGS:
            return sources.parquet_source(database, file, names)
        is_sheet = ending(file) in SPREADSHEET_ENDINGS
        reader = spreadsheets.sheet_source if is_sheet else delimited.csv_source
        return reader(file, names, scratch / f"{number}.csv")

    try:
        if not isinstance(table, list):
            return sources.frame_source(database, table, names)
        parts = [of_file(number, file) for number, file in enumerate(table)]
        return parts[0] if len(parts) == 1 else sources.stacked(database, _name(table), parts)
    except ValueError as error:
        if any(":" in name and repr(name) in str(error) for name in names):
            raise ValueError(f"{error} (time units are {', '.join(times.UNITS)})") from None
        raise


def _group(
    database: duckdb.DuckDBPyConnection,
    source: sources.Source,
    request: Request,
    naming: Callable[[int], Any],
) -> tuple[list[_Column], NDArray[np.int64]]:
    """Every column of the source, and the number of rows in each group."""
    units = [each.unit for each in request.columns]
    kinds = sources.kinds_of(database, source)
    inputs, keys, spans = [], [], []
    for place, (column, kind) in enumerate(zip(source.columns, kinds, strict=True)):
        if request.columns[place].is_required:
            column = f"nullif(lower(trim({column}::VARCHAR)) NOT IN {values.NO_VALUE}, false)"
        inputs.append(f"{column} AS given{place}")
        if unit := units[place]:
            # Standard times are binned at once; only other spellings are grouped as text.
            inputs.append(f"{times.standard_time(column, kind, request.timezone)} AS time{place}")
            keys.append(f"{times.bin_number(f'time{place}', unit)} AS bin{place}")
            keys.append(f"if(time{place} IS NULL, given{place}, NULL) AS raw{place}")
            spans += [f"{end}(time{place}) AS {end}{place}" for end in ("min", "max")]
        else:
            keys.append(f"given{place} AS raw{place}")
    database.execute(
        f"CREATE TEMP TABLE groups AS SELECT {', '.join(keys + spans)}, count(*) AS size "
        f"FROM (SELECT {', '.join(inputs)} FROM {source.relation}) GROUP BY ALL"
    )
    orders: dict[int, str | None] = {}
    ends: dict[int, list[datetime | None]] = {}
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
                ends[place], orders[place] = times.bin_other_spellings(
                    database, f"distinct{place}", unit, request.dates, request.timezone
                )
            extremes = f"SELECT min(min{place}), max(max{place}) FROM groups"
            ends[place] += database.sql(extremes).fetchall()[0]
    ids = ", ".join(f"distinct{place}.id::INTEGER AS id{place}" for place in range(len(units)))
    grouped: Any = database.sql(f"SELECT {ids}, size FROM groups {' '.join(joins)}").fetchnumpy()
    columns = []
    for place, kind in enumerate(kinds):
        found = database.sql(f"SELECT text, bin FROM distinct{place} ORDER BY id").fetchall()
        texts, bins = [text for text, _ in found], [number for _, number in found]
        span = [time for time in ends.get(place, []) if time]
        columns.append(_Column(texts, bins, grouped[f"id{place}"], kind, span, orders.get(place)))
    return columns, grouped["size"]


def _kept_groups(
    name: str, request: Request, columns: list[_Column], rows: NDArray[np.int64]
) -> tuple[NDArray[np.bool_], list[str]]:
    """The groups that go into the tensor, and notes on the others, unless they are blank."""
    wanted, order = request.columns, len(request.modes)
    present = [c.has_value(each.is_binned) for each, c in zip(wanted, columns, strict=True)]
    kept: NDArray[np.bool_] = np.logical_or.reduce(present)
    total, reasons = rows[kept].sum(), []

    def leave_out(stay: NDArray[np.bool_], reason: str) -> None:
        if count := rows[kept & ~stay].sum():
            reasons.append(f"left out {count:,} of {total:,} rows, which {reason}")
        kept[~stay] = False

    names_itself = (
        np.array(
            [(text or "").casefold() == each.column.casefold() for text in column.texts], bool
        )[column.ids]
        for each, column in zip(wanted, columns, strict=True)
        if not each.is_required
    )
    leave_out(~np.logical_and.reduce(list(names_itself)), "repeat the header")
    for each, has in zip(wanted, present, strict=True):
        if each.is_required:
            leave_out(has, f"have no value in {each.column!r}")
    lacking = (
        w.column for w, has in zip(wanted[:order], present, strict=False) if (kept & ~has).any()
    )
    if names := " or ".join(map(repr, dict.fromkeys(lacking))):
        leave_out(np.logical_and.reduce(present[:order]), f"have no value in {names}")
        if not kept.any():
            raise NoRows(f"{name} has no rows with a value in {names}")
        warnings.warn(f"{name}: {reasons[-1]}", stacklevel=4)
    for each, column in zip(wanted, columns, strict=True):
        for option, sign, side in ("since", 1, "before"), ("until", -1, "after"):
            if each.is_calendar and (time := getattr(request, option)) is not None:
                bins = np.array([number or 0 for number in column.bins])[column.ids]
                stay = sign * bins >= sign * times.bin_of(option, time, each.unit)
                leave_out(stay, f"lie {side} the {each.unit} of {time}")
    if not kept.any():
        raise NoRows(f"{name} has no rows" + "".join(f"; {reason}" for reason in reasons))
    return kept, [f"Read {total:,} rows" + "".join(f"; {reason}" for reason in reasons)]


def _used(column: _Column, kept: NDArray[np.bool_]) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """The distinct values that the kept groups have, and each group's place among those."""
    ids = column.ids[kept]
    is_used = np.bincount(ids) > 0
    return np.flatnonzero(is_used), (np.cumsum(is_used) - 1)[ids]


def _axes(
    request: Request, columns: list[_Column], kept: NDArray[np.bool_]
) -> Iterator[tuple[Mode, NDArray[np.intp]]]:
    """Each mode, and each kept group's index in it."""
    used = [_used(column, kept) for column in columns]

    def texts(place: int) -> list[str]:
        column = columns[place]
        found = [str(column.texts[i]) for i in used[place][0]]
        # A data frame's whole numbers turn into floats beside a missing value.
        return [t.removesuffix(".0") for t in found] if column.kind in sources.FLOATS else found

    for place, (name, wanted) in enumerate(zip(request.modes, request.columns, strict=False)):
        distinct, ids = used[place]
        bins = np.array([columns[place].bins[i] for i in distinct])
        if wanted.unit:
            mode, indices = times.binned(name, bins, wanted.unit)
        elif wanted.edges:
            mode, indices = wanted.edges.binned(name, bins)
        else:
            others = [text for other in request.sharing_with(place) for text in texts(other)]
            mode, indices = values.categories(name, texts(place) + others)
        yield mode, indices[ids]
