"""Bins of numbers. They depend on no data, so that new data falls in the same ones."""

import math
import re
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from itertools import pairwise
from typing import Self

import numpy as np
from numpy.typing import NDArray

from polyad.io.tables import values
from polyad.io.tables.times import MAX_BINS
from polyad.tensor import Mode

_NUMBER = r"-?\d+(\.\d+)?"


@dataclass(frozen=True)
class Intervals:
    """One number is a width, with an edge at zero. Several are the edges themselves."""

    numbers: tuple[Decimal, ...]

    @classmethod
    def parse(cls, text: str) -> Self | None:
        if not re.fullmatch(f"{_NUMBER}(/{_NUMBER})*", text):
            return None
        numbers = tuple(map(Decimal, text.split("/")))
        if any(
            low >= high
            for low, high in pairwise(numbers if numbers[1:] else (Decimal(0), *numbers))
        ):
            raise ValueError(f"bins need a positive width or rising edges, not {text}")
        return cls(numbers)

    def bins_of(self, texts: Sequence[str | None], separator: str) -> list[int | None]:
        present = list(filter(values.has_value, texts))
        parsed = values.numbers(present, separator)
        if len(self.numbers) == 1 and (far := abs(parsed) >= float(self.numbers[0]) * 2**53).any():
            raise values.BadValue(
                present[far.argmax()], f"is too large for bins of {self.numbers[0]:f}"
            )
        # In decimals, 0.3 lies on the edge at three times 0.1.
        numbers = map(Decimal, map(repr, parsed.tolist()))
        bins = dict(zip(present, map(self._bin, numbers), strict=True))
        return [bins.get(text) for text in texts]

    def binned(self, name: str, bins: NDArray[np.int64]) -> tuple[Mode, NDArray[np.intp]]:
        """A mode with every bin from the lowest to the highest, and each bin's index in it."""
        first, last = int(bins.min()), int(bins.max())
        if last - first >= MAX_BINS:
            raise ValueError(
                f"{name} runs from {self._label(first)} to {self._label(last)}, which is more "
                f"than {MAX_BINS:,} bins; check those values or take wider bins"
            )
        mode = Mode(name, map(self._label, range(first, last + 1)), ordered=True)
        return mode, (bins - first).astype(np.intp)

    def spanning(self, name: str, labels: Iterable[object]) -> Mode:
        """The mode that has these of its labels, and all between them."""
        lows = (Decimal(str(label)[1:].partition(",")[0]) for label in labels)
        return self.binned(name, np.array(list(map(self._bin, lows))))[0]

    def _bin(self, number: Decimal) -> int:
        if len(self.numbers) == 1:
            return math.floor(number / self.numbers[0])
        return bisect_right(self.numbers, number)

    def _label(self, number: int) -> str:
        if len(self.numbers) == 1:
            return f"[{number * self.numbers[0]:f}, {(number + 1) * self.numbers[0]:f})"
        edges = (f"{edge:f}" for edge in self.numbers[max(number - 1, 0) : number + 1])
        around = ["-inf"] * (number == 0) + [*edges] + ["inf"] * (number == len(self.numbers))
        return f"[{', '.join(around)})"
