"""Excel and OpenDocument workbooks, read as the CSV file of the sheet that has the columns."""

import csv
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook

from polyad.io.tables.columns import float_label
from polyad.io.tables.delimited import LINES_SEARCHED_FOR_HEADER, CsvFile
from polyad.io.tables.request import count_named

MAX_CELLS = 100_000_000


def sheet_as_csv(file: Path, wanted: Sequence[str], copy: Path) -> CsvFile:
    try:
        with CalamineWorkbook.from_path(file) as book:
            merges = file.suffix.lower() != ".ods"
            sheets = {
                name: _rows(book.get_sheet_by_name(name, load_merged_cells=merges))
                for name in book.sheet_names
            }
    except CalamineError as error:
        raise ValueError(f"cannot read {file}: {error}") from None

    def columns_found(name: str) -> int:
        tops = ([*map(_text, row)] for row in sheets[name][:LINES_SEARCHED_FOR_HEADER])
        return max((count_named(wanted, top) for top in tops), default=0)

    complete = [name for name in sheets if columns_found(name) == len(wanted)]
    if len(complete) > 1:
        raise ValueError(
            f"{file} has these columns on several sheets, {', '.join(map(repr, complete))}; "
            "read the one you mean with pandas.read_excel, or save it alone"
        )
    name = max(sheets, key=lambda name: (columns_found(name), bool(sheets[name])), default="")
    if not sheets.get(name):
        raise ValueError(f"{file} is empty")
    with copy.open("w", encoding="utf-8", newline="") as text:
        csv.writer(text, quoting=csv.QUOTE_ALL).writerows(map(_text, row) for row in sheets[name])
    others = [repr(other) for other in sheets if other != name and sheets[other]]
    notes = [f"{file.name}: read the sheet {name!r}, not {', '.join(others)}"] if others else []
    table = CsvFile(copy, wanted, f"{file}, sheet {name!r}")
    table.origin = table.origin._replace(separator="", notes=tuple(notes))
    return table


def _rows(sheet: CalamineSheet) -> list[list[Any]]:
    """A cell that is merged downwards shows its value in every row."""
    height, width = (last + 1 for last in sheet.end or (0, 0))
    if height * width > MAX_CELLS:
        raise CalamineError(
            f"the sheet {sheet.name!r} spans {height:,} x {width:,} cells, more than "
            f"{MAX_CELLS:,}; clear its stray cells"
        )
    rows = sheet.to_python(skip_empty_area=False)
    for (top, column), (bottom, _) in sheet.merged_cell_ranges or []:
        for row in rows[top + 1 : bottom + 1]:
            row[column : column + 1] = rows[top][column : column + 1]
    return rows


def _text(cell: object) -> str:
    return float_label(str(cell)) if isinstance(cell, float) else str(cell)
