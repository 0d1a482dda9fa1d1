"""A table as each column's distinct values, so that cleaning touches each of them once."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from polyad.io.tables.values import BadValue

#: Where a wanted column first has this text.
Locator: TypeAlias = Callable[[int, str | None], str | None]


class Column(NamedTuple):
    """A column's distinct values, and which of them each group of rows has."""

    texts: Sequence[str | None]
    ids: NDArray[np.integer[Any]]
    bins: Sequence[int | None] = ()  # of a binned column: each value's
    is_float: bool = False
    span: Sequence[datetime] = ()  # of times: some of them, the first and the last included
    dates: str | None = None  # the order of day and month, if the values show it


class Origin(NamedTuple):
    """What messages say of a table, and what the reading of its numbers depends on."""

    name: str
    locate: Locator
    separator: str = ""  # of a CSV file
    notes: tuple[str, ...] = ()

    @contextmanager
    def naming(self, place: int, column: str) -> Iterator[None]:
        """Say where a bad value of a wanted column stands."""
        try:
            yield
        except BadValue as bad:
            value = "the value" if not bad.text else repr(bad.text[:60])
            where = f"{self.locate(place, bad.text) or self.name}, column {column!r}"
            raise ValueError(f"{where}: {value} {bad.problem}") from None


class Groups(NamedTuple):
    """Rows that agree in all wanted columns may have been put into one group."""

    origin: Origin
    columns: list[Column]
    sizes: NDArray[np.int64]
