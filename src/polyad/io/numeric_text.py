"""Lines of numbers, as in the tensor and model text formats, with errors that name the line."""

import itertools
import math
import re
import warnings
from array import array
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import numpy as np
from numpy.typing import NDArray

from polyad.io.files import open_text
from polyad.tensor.mode import checked_shape

_COMMENT = re.compile(r"//|[#%]")


class Lines:
    """A cursor over the lines that hold something besides comments, as lists of words."""

    def __init__(self, file: Path, text: IO[str]) -> None:
        self.file = file
        self.number = 0
        self._lines = enumerate(text, start=1)

    def __iter__(self) -> Iterator[list[str]]:
        for number, line in self._lines:
            self.number = number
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
        if len(words) != count or not all(word.isdecimal() for word in words):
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
                number = float(word)
            except ValueError:
                raise self.error(f"{word[:40]!r} is not a number") from None
            if not math.isfinite(number):
                raise self.error(
                    f"the value {word} is {'NaN' if math.isnan(number) else 'infinite'}"
                )
            yield number

    def remaining_numbers(self, skip: int, per_line: int | None) -> NDArray[np.float64]:
        """All numbers after the first `skip` lines, flat, with `per_line` on each if given."""
        try:
            with warnings.catch_warnings(action="ignore"), open_text(self.file) as text:
                table = np.loadtxt(text, skiprows=skip, ndmin=2, comments=None)
            if per_line in (None, table.shape[1]) and np.isfinite(table).all():
                return table.reshape(-1)
        except ValueError:
            pass  # Comments or a fault: go line by line, which can tell them apart.
        numbers = array("d")
        with open_lines(self.file, skip) as lines:
            for words in lines:
                if per_line not in (None, len(words)):
                    raise lines.error(f"expected {per_line} numbers, but found {len(words)}")
                numbers.extend(lines.numbers(words))
        return np.array(numbers)

    def error_at_row(self, skip: int, row: int, problem: str) -> ValueError:
        with open_lines(self.file, skip) as lines:
            next(itertools.islice(lines, row, None))
            return lines.error(problem)


@contextmanager
def open_lines(file: Path, skip: int = 0) -> Iterator[Lines]:
    with open_text(file) as text:
        lines = Lines(file, text)
        for _ in itertools.islice(lines._lines, skip):
            pass
        yield lines
