"""From a table to a tensor."""

import math
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from polyad import checks
from polyad.io.files import PARQUET_ENDINGS, SPREADSHEET_ENDINGS, ending
from polyad.io.tables import direct, frames, remarks, times, values
from polyad.io.tables.columns import Column, Groups
from polyad.io.tables.delimited import CsvFile
from polyad.io.tables.request import Request
from polyad.io.tables.selection import kept_groups
from polyad.tensor import DenseTensor, Mode, SparseTensor
from polyad.tensor.sparse import Reading


def read_table(table: Any, request: Request) -> SparseTensor | DenseTensor:
    """Read a list of files, or a data frame."""
    try:
        with ExitStack() as lasting:
            groups = _groups(table, request, lasting)
            return _tensor(groups, request)
    except ValueError as error:
        columns = (each.column for each in request.columns)
        if any(":" in name and f"no column {name!r}" in str(error) for name in columns):
            raise ValueError(f"{error} (time units are {', '.join(times.UNITS)})") from None
        raise


def _groups(table: Any, request: Request, lasting: ExitStack) -> Groups:
    wanted = [each.column for each in request.columns]
    parts: list[Any] = [table]
    if isinstance(table, list):
        parts = [_opened(file, wanted, lasting) for file in table]
    elif frames.is_pandas(table):
        parts = [frames.wanted_series(table, wanted)]
    # Only the database knows which time zones there are.
    if len(parts) == 1 and request.timezone is None and (groups := _at_once(parts[0], request)):
        return groups
    from polyad.io.tables.grouping import grouped

    return lasting.enter_context(grouped(parts, request))


def _opened(file: Path, wanted: list[str], lasting: ExitStack) -> CsvFile | Path:
    if ending(file) not in SPREADSHEET_ENDINGS:
        return file if ending(file) in PARQUET_ENDINGS else CsvFile(file, wanted)
    from polyad.io.tables.spreadsheets import sheet_as_csv

    folder = lasting.enter_context(tempfile.TemporaryDirectory(prefix="polyad-"))
    return sheet_as_csv(file, wanted, Path(folder, "sheet.csv"))


def _at_once(part: Any, request: Request) -> Groups | None:
    """The rows of a plain table, without a database."""
    if isinstance(part, list):
        return direct.frame_groups(part, request)
    is_csv = isinstance(part, CsvFile)
    if is_csv and (groups := direct.csv_groups(part, request)):
        return groups
    if not (is_csv or isinstance(part, Path)):
        return None
    from polyad.io.tables import arrow

    return (arrow.csv_groups if is_csv else arrow.parquet_groups)(part, request)


def _tensor(groups: Groups, request: Request) -> SparseTensor | DenseTensor:
    wanted, origin = request.columns, groups.origin
    for place, (each, column) in enumerate(zip(wanted, groups.columns, strict=True)):
        if each.edges:
            used = set(_used(column).tolist())  # A file may list categories that no row has.
            texts = [text if at in used else None for at, text in enumerate(column.texts)]
            with origin.naming(place, each.column):
                bins = each.edges.bins_of(texts, origin.separator)
            groups.columns[place] = column._replace(bins=bins)
    groups, note = kept_groups(groups, request)
    notes, sizes, cells = [note, *origin.notes], groups.sizes, _cells(groups, request)

    axes, indices = map(list, zip(*_axes(request, groups.columns), strict=True))
    for mode, index, each, column in zip(axes, indices, wanted, groups.columns, strict=False):
        if each.is_calendar:
            totals = np.bincount(index, sizes if request.is_measured else cells)
            notes += remarks.on_times(mode, each.unit, totals, column.span)
    shown = next(({"dates": column.dates} for column in groups.columns if column.dates), {})
    coords = np.array(indices, np.int32).T
    if request.count is not None and (cells != np.floor(cells)).any():
        # Groups come in no fixed order, and the sum of fractions depends on theirs.
        by_size = np.argsort(cells)
        coords, cells, sizes = coords[by_size], cells[by_size], sizes[by_size]
    reading, shape = Reading(shown | request.lasting, tuple(notes)), tuple(map(len, axes))
    if not request.is_measured:
        return SparseTensor(coords, cells, shape, axes, reading)
    checks.fits_in_memory(f"a table of values of shape {shape}", 24 * math.prod(shape))
    is_known = ~np.isnan(cells)
    sums, taken = (SparseTensor(coords[is_known], each[is_known], shape) for each in (cells, sizes))
    with np.errstate(invalid="ignore"):
        return DenseTensor(sums.to_dense() / taken.to_dense(), axes, reading)


def _cells(groups: Groups, request: Request) -> NDArray[np.float64]:
    """Each group's sum of counts or of measurements."""
    if request.count is None:
        return groups.sizes.astype(np.float64)
    column, origin = groups.columns[-1], groups.origin
    used, parsed = _used(column), np.zeros(len(column.texts))
    with origin.naming(len(groups.columns) - 1, request.count):
        parse = values.measurements if request.is_measured else values.counts
        parsed[used] = parse([column.texts[at] for at in used.tolist()], origin.separator)
    with np.errstate(over="ignore"):
        cells: NDArray[np.float64] = parsed[column.ids] * groups.sizes
        if np.isinf(np.nansum(np.abs(cells))):
            raise ValueError(
                f"{origin.name}: {request.count!r} adds up to more than 64-bit numbers hold"
            )
    return cells


def _used(column: Column) -> NDArray[np.intp]:
    """The distinct values that some group still has."""
    is_used = np.zeros(len(column.texts), bool)
    is_used[column.ids] = True
    return np.flatnonzero(is_used)


def _axes(request: Request, columns: list[Column]) -> Iterator[tuple[Mode, NDArray[np.int32]]]:
    """Each mode, and each group's index in it."""
    used = list(map(_used, columns[: len(request.modes)]))

    def texts(place: int) -> list[str]:
        column = columns[place]
        found = [column.texts[at] or "" for at in used[place].tolist()]
        return list(map(values.float_label, found)) if column.is_float else found

    for place, (name, wanted) in enumerate(zip(request.modes, request.columns, strict=False)):
        column = columns[place]
        if not wanted.is_binned:
            others = [text for other in request.sharing_with(place) for text in texts(other)]
            mode, found = values.categories(name, texts(place) + others)
        else:
            bins = np.array([column.bins[at] for at in used[place].tolist()])
            edges = wanted.edges
            mode, found = (
                edges.binned(name, bins) if edges else times.binned(name, bins, wanted.unit)
            )
        indices = np.zeros(len(column.texts), np.int32)
        indices[used[place]] = found[: len(used[place])]
        yield mode, indices.take(column.ids)
