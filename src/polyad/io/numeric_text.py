"""Lines of numbers, as in the tensor and model text formats, with errors that name the line."""

import itertools
import math
import re
import warnings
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
_COMMENT = re.compile(r"//|[#%]")


class Lines:
    """A cursor over the lines that hold something besides comments, as lists of words."""

    def __init__(self, file: Path, text: IO[str]) -> None:
        self.file, self.text = file, text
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
        """All numbers after the first `skip` lines, flat, with `per_line` on each if given."""
        # Whole numbers are parsed twice as fast, and so is a file that is given by its name.
        for kind in np.int32, np.float64:
            # Some versions of NumPy only warn as they cut 2.5 down to 2.
            with suppress(ValueError, OSError, Warning), warnings.catch_warnings(action="error"):
                table = np.loadtxt(self.file, kind, skiprows=skip, ndmin=2, encoding=ENCODING)
                if per_line in (None, table.shape[1]) and np.isfinite(table).all():
                    return table.reshape(-1)
        # Other comments, or a fault: go line by line, which can tell them apart.
        numbers = array("d")
        with self.again(skip) as lines:
            for words in lines:
                if per_line not in (None, len(words)):
                    raise lines.error(f"expected {per_line} numbers, but found {len(words)}")
                numbers.extend(lines.numbers(words))
        return np.array(numbers)

    def error_at_row(self, skip: int, row: int, problem: str) -> ValueError:
        with self.again(skip) as lines:
            next(itertools.islice(lines, row, None))
            return lines.error(problem)

    @contextmanager
    def again(self, skip: int) -> Iterator["Lines"]:
        """Another cursor, after the first `skip` lines."""
        with open_text(self.file) as text:
            lines = Lines(self.file, text)
            lines.number = sum(1 for _ in itertools.islice(text, skip))
            yield lines


@contextmanager
def open_lines(file: Path) -> Iterator[Lines]:
    checks.fits_in_memory(f"reading {file}", checked_size(file, LONGEST_LINE))
    with open_text(file) as text:
        yield Lines(file, text)
