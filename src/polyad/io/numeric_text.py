"""Lines of numbers, as in the tensor and model text formats, with errors that name the line."""

import itertools
import math
import re
from array import array
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from polyad import checks
from polyad.io.text import ENCODING, checked_size, open_text
from polyad.tensor.mode import checked_shape

#: A dense tensor's values may all stand on one line.
LONGEST_LINE = 100_000_000
# In bytes. From here on Arrow's speed pays for its import.
_LARGEST_FOR_NUMPY = 1_500_000
_COMMENT = re.compile(r"//|[#%]")


class Lines:
    """A cursor over the lines that hold something besides comments, as lists of words."""

    def __init__(self, file: Path, text: IO[str], size: int) -> None:
        self.file, self.text, self.size = file, text, size
        self.number = 0

    def __iter__(self) -> Iterator[list[str]]:
        for line in self.text:
            self.number += 1
            if words := _COMMENT.split(line, maxsplit=1)[0].split():
                yield words

    def error(self, problem: str) -> ValueError:
        return ValueError(f"{self.file}, line {self.number}: {problem}")

    def words(self, expected: str) -> list[str]:
        for words in self:
            return words
        raise ValueError(f"{self.file} ends where {expected} should be")

    def whole_numbers(self, expected: str, count: int) -> list[int]:
        words = self.words(expected)
        if len(words) != count or not all(word.isdecimal() and len(word) < 99 for word in words):
            raise self.error(f"expected {expected}, but found {' '.join(words)[:60]!r}")
        return list(map(int, words))

    def shape(self) -> tuple[int, ...]:
        (order,) = self.whole_numbers("the number of modes", 1)
        sizes = self.whole_numbers(f"the sizes of {order} modes", order)
        try:
            return checked_shape(sizes)
        except ValueError as error:
            raise self.error(str(error)) from None

    def numbers(self, words: list[str]) -> Iterator[float]:
        for word in words:
            try:
                number = float(word.replace("_", "?"))  # Python reads 1_0 as 10.
            except ValueError:
                raise self.error(f"{word[:40]!r} is not a number") from None
            if not math.isfinite(number):
                kind = "NaN" if math.isnan(number) else "infinite"
                raise self.error(f"the value {word[:40]} is {kind}")
            yield number

    def remaining_numbers(self, skip: int, per_line: int | None) -> NDArray[Any]:
        """All numbers after the first `skip` lines: in rows of `per_line`, or else flat."""
        shape = (-1, per_line) if per_line else (-1,)
        table = self._regular_rows(skip, per_line)
        if table is not None and per_line in (None, table.shape[1]) and np.isfinite(table).all():
            return table.reshape(shape)
        # Other comments, or a fault: go line by line, which can tell them apart.
        numbers = array("d")
        with self.again(skip) as lines:
            for words in lines:
                if per_line not in (None, len(words)):
                    raise lines.error(f"expected {per_line} numbers, but found {len(words)}")
                numbers.extend(lines.numbers(words))
        return np.array(numbers).reshape(shape)

    def _regular_rows(self, skip: int, per_line: int | None) -> NDArray[np.float64] | None:
        if per_line and self.size > _LARGEST_FOR_NUMPY:
            from polyad.io.arrow import is_affordable, numeric_rows

            rows = numeric_rows(self.file, skip, per_line) if is_affordable(self.size) else None
            if rows is not None:
                return rows
        with self.again(skip) as lines:
            if not any(lines):  # NumPy would warn.
                return None
        with suppress(ValueError, OSError):  # A file given by its name is parsed twice as fast.
            return np.loadtxt(self.file, skiprows=skip, ndmin=2, encoding=ENCODING)
        return None

    def error_at_row(self, skip: int, row: int, problem: str) -> ValueError:
        with self.again(skip) as lines:
            next(itertools.islice(lines, row, None))
            return lines.error(problem)

    @contextmanager
    def again(self, skip: int) -> Iterator["Lines"]:
        """Another cursor, after the first `skip` lines."""
        with open_text(self.file) as text:
            lines = Lines(self.file, text, self.size)
            lines.number = sum(1 for _ in itertools.islice(text, skip))
            yield lines


@contextmanager
def open_lines(file: Path) -> Iterator[Lines]:
    checks.fits_in_memory(f"reading {file}", size := checked_size(file, LONGEST_LINE))
    with open_text(file) as text:
        yield Lines(file, text, size)
