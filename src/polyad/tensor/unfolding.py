"""A tensor seen as a matrix, whose rows are its first modes and whose columns are the rest."""

import math
from collections.abc import Sequence
from functools import lru_cache, reduce
from typing import Any

from numpy.typing import NDArray


def khatri_rao(factors: Sequence[NDArray[Any]]) -> NDArray[Any]:
    """Of matrices with a *row* for each component."""
    return reduce(lambda a, b: (a[:, :, None] * b[:, None, :]).reshape(len(a), -1), factors)


@lru_cache
def split_of(shape: tuple[int, ...]) -> tuple[int, int, int]:
    """How many modes make the rows of a squarish matrix; and its rows and columns."""
    splits = [(at, math.prod(shape[:at]), math.prod(shape[at:])) for at in range(1, len(shape))]
    # Short rows keep a block of them in the cache.
    return min(splits, key=lambda split: split[1] + 4 * split[2])
