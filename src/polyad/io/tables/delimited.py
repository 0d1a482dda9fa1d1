"""CSV files and their kin: where the header is, and what each row holds."""

import csv
import itertools
import operator
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import IO, Any

from polyad.io.files import checked_size, open_text
from polyad.io.tables import request
from polyad.io.tables.columns import Origin

LINES_SEARCHED_FOR_HEADER = 50
LONGEST_LINE, MAX_COLUMNS = 10_000_000, 100_000
_SEPARATORS = ",;\t|"


class CsvFile:
    """A file whose header has been found. `name` is for messages, if `file` is a stand-in."""

    def __init__(self, file: Path, wanted: Sequence[str], name: str = "") -> None:
        self.file, self.size = file, checked_size(file, LONGEST_LINE)
        # The module's own limit, which holds for the whole process, is too low for an email.
        csv.field_size_limit(max(csv.field_size_limit(), LONGEST_LINE))
        self.separator, self.header_lines, header = _find_header(file, wanted)
        self.origin = Origin(name or str(file), self._locate, self.separator)
        self.width, self.places = len(header), request.positions(self.origin.name, header, wanted)

    def starts_with_regular_header(self) -> bool:
        """Whether a strict parser would skip just the header as its first row."""
        with open_text(self.file) as text, suppress(csv.Error):
            reader = _reader(text, self.separator, 0)
            return len(next(reader)) == self.width and self.header_lines == 1
        return False

    def rows(self) -> Generator[tuple[int, list[str]]]:
        """The wanted fields of each row, with the number of the line that it starts on."""
        for line, _, record in _records(self.file, self.separator, self.header_lines):
            if len(record) > self.width and any(map(str.strip, record[self.width :])):
                raise ValueError(
                    f"{self.origin.name}, line {line}: there are more fields than the header has; "
                    "is a quote missing?"
                )
            record += [""] * (self.width - len(record))
            yield line, [record[place] for place in self.places]

    def columns(self) -> list[list[str]]:
        """The wanted columns, whole."""
        with open_text(self.file) as text, suppress(csv.Error):
            lines = itertools.islice(text, self.header_lines, None)
            records = filter(None, csv.reader(lines, **_dialect(self.separator)))
            return _transposed(records, self.width, self.places)
        width = len(self.places)
        return _transposed((row for _, row in self.rows()), width, range(width))

    def _locate(self, column: int, text: str | None) -> str | None:
        wanted = (text or "").strip()
        with closing(self.rows()) as rows:
            lines = (
                at for at, row in rows if row[column].strip() == wanted and "".join(row).strip()
            )
            return next((f"{self.origin.name}, line {line}" for line in lines), None)


def _transposed(records: Iterator[list[str]], width: int, places: Sequence[int]) -> list[list[str]]:
    columns: list[list[str]] = [[] for _ in places]
    # Many lists alive at once would keep the garbage collector busy.
    while batch := list(itertools.islice(records, 200)):
        if set(map(len, batch)) != {width}:
            raise csv.Error("the rows differ in length")
        for column, place in zip(columns, places, strict=True):
            column.extend(map(operator.itemgetter(place), batch))
    return columns


def _dialect(separator: str, strict: bool = True) -> dict[str, Any]:
    return {"delimiter": separator, "skipinitialspace": True, "strict": strict}


def _reader(text: IO[str], separator: str, skip: int, strict: bool = True) -> Any:
    # Spaces after a closing quote are harmless at the end of a line.
    lines = (line.rstrip(" \n") + "\n" for line in itertools.islice(text, skip, None))
    return csv.reader(lines, **_dialect(separator, strict))


def _records(
    file: Path, separator: str, skip: int, strict: bool = True
) -> Generator[tuple[int, int, list[str]]]:
    """Each record after `skip` lines, with the numbers of its first and its last line."""
    with open_text(file) as text:
        reader, last = _reader(text, separator, skip, strict), skip
        try:
            for record in reader:
                first, last = last + 1, skip + reader.line_num
                if len(record) > MAX_COLUMNS:
                    raise ValueError(f"{file}, line {first}: more than {MAX_COLUMNS:,} fields")
                yield first, last, record
        except csv.Error as error:
            raise ValueError(f"{file}, line {last + 1}: {error}; is a quote missing?") from None


def _find_header(file: Path, wanted: Sequence[str]) -> tuple[str, int, list[str]]:
    """The separator, last line and fields of the first record that names most wanted columns."""

    def candidates() -> Iterator[tuple[tuple[int, ...], str, int, list[str]]]:
        for separator in _SEPARATORS:
            with closing(_records(file, separator, 0, strict=False)) as records:
                for first, last, record in itertools.islice(records, LINES_SEARCHED_FOR_HEADER):
                    found = request.count_named(wanted, record)
                    merit = found, 0 if found else len(record), -first, len(record)
                    yield merit, separator, last, record
                    if found == len(wanted) and first == 1:
                        return

    best = max(candidates(), key=lambda candidate: candidate[0], default=None)
    if not best or not best[-1]:
        raise ValueError(f"{file} is empty")
    return best[1:]
