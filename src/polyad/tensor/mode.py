"""One axis of a tensor, and coordinates along several."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from polyad import checks
from polyad.tensor import arrays

MAX_ORDER = 32
MAX_SIZE = 2**31 - 1

#: The length of each calendar bin, in the unit of its labels' last digit.
STEPS = {"hour": 60, "day": 1, "week": 7, "month": 1, "year": 1}

Labels: TypeAlias = tuple[str, ...] | tuple[int, ...] | range


@dataclass(frozen=True, init=False)
class Mode:
    """A named axis with one label per index.

    Parameters
    ----------
    name
        What the axis stands for, such as ``"origin"``.
    labels
        Distinct labels. Whole numbers stay numbers; anything else is kept as text.
    ordered
        Whether neighbouring labels belong together, as times do.
    """

    name: str
    labels: Labels
    ordered: bool

    def __init__(self, name: str, labels: Iterable[object], ordered: bool = False) -> None:
        if not isinstance(name, str):
            raise TypeError(f"a mode's name must be text, not {name!r}")
        object.__setattr__(self, "name", name)
        object.__setattr__(self, "labels", _distinct_labels(name, labels))
        object.__setattr__(self, "ordered", bool(ordered))

    @property
    def unit(self) -> str:
        """What follows the column's name in a binned mode, such as ``"week"``."""
        return self.name.rpartition(":")[2].lower() if self.ordered and ":" in self.name else ""

    @property
    def is_timeline(self) -> bool:
        """Whether later data brings later labels: true of dates, but not of days of the week."""
        return self.ordered and self.unit in {"", *STEPS}

    def __len__(self) -> int:
        return len(self.labels)

    def __repr__(self) -> str:
        shown = ", ".join(map(repr, self.labels[:3])) + (", ..." if len(self) > 3 else "")
        return f"Mode({self.name!r}, {len(self):,} labels: {shown})"


def _distinct_labels(name: str, labels: Iterable[Any]) -> Labels:
    if isinstance(labels, range):
        if labels[MAX_SIZE:]:
            raise ValueError(f"mode {name!r} has more than {MAX_SIZE:,} labels")
        return labels
    given = list(labels)
    numeric = all(type(label) is int or isinstance(label, np.integer) for label in given)
    kept: Labels = tuple(map(int, given)) if numeric else tuple(map(str, given))
    if len(set(kept)) < len(kept):
        repeated = Counter(kept).most_common(1)[0][0]
        raise ValueError(f"mode {name!r} has the label {repeated!r} more than once")
    return kept


def step_of(unit: str, label: np.datetime64) -> np.timedelta64:
    """From a calendar bin's label to the next one's."""
    return np.timedelta64(STEPS[unit], np.datetime_data(label.dtype)[0])  # type: ignore[call-overload,no-any-return]


def checked_shape(shape: Iterable[int]) -> tuple[int, ...]:
    if not isinstance(shape, (tuple, Iterable)):
        raise TypeError(f"shape must be a sequence of sizes, not {shape!r}")
    sizes = tuple(shape)
    if not 2 <= len(sizes) <= MAX_ORDER:
        raise ValueError(f"a tensor has 2 to {MAX_ORDER} modes, not {len(sizes)}")
    if set(map(type, sizes)) == {int} and 1 <= min(sizes) <= max(sizes) <= MAX_SIZE:
        return sizes
    return tuple(
        checks.whole_number(f"the size of mode {axis}", size, 1, MAX_SIZE)
        for axis, size in enumerate(sizes)
    )


@lru_cache
def _numbered(shape: tuple[int, ...]) -> tuple[Mode, ...]:
    return tuple(Mode(f"mode{axis}", range(size)) for axis, size in enumerate(shape))


def modes_for(shape: tuple[int, ...], modes: Sequence[Mode | str] | None) -> tuple[Mode, ...]:
    """Complete `modes` (modes, bare names or nothing) to one mode per axis of `shape`."""
    if modes is None:
        return _numbered(shape)
    if isinstance(modes, str) or len(modes) != len(shape):
        raise ValueError(f"modes must list one name or Mode for each of the {len(shape)} modes")
    complete: dict[str, Mode] = {}
    for given, size in zip(modes, shape, strict=True):
        mode = given if isinstance(given, Mode) else Mode(given, range(size))
        if len(mode.labels) != size:
            raise ValueError(f"mode {mode.name!r} has {len(mode)} labels for a size of {size}")
        if mode.name in complete:
            raise ValueError(f"more than one mode is named {mode.name!r}")
        complete[mode.name] = mode
    return tuple(complete.values())


def axis_of(modes: Sequence[Mode], mode: object) -> int:
    """A mode's place, from its number, its name, or the name of its column."""
    if not isinstance(mode, str):
        return checks.whole_number("a mode's number", mode, 0, len(modes) - 1)
    names = [each.name for each in modes]
    for spellings in (
        names,
        [name.casefold() for name in names],
        [n.rpartition(":")[0] for n in names],
    ):
        if spellings.count(mode) == 1:
            return spellings.index(mode)
    raise ValueError(f"no one mode is named {mode!r}; the modes are {', '.join(map(repr, names))}")


def checked_coords(coords: ArrayLike, shape: tuple[int, ...]) -> NDArray[Any]:
    """View `coords` as an (n, order) array of indices, all inside `shape`."""
    array = checks.real_array("coords", coords)
    if array.size == 0:
        return np.empty((0, len(shape)), np.int32)
    if array.ndim != 2 or array.shape[1] != len(shape):
        raise ValueError(
            f"coords must have one row per cell and {len(shape)} columns, not shape {array.shape}"
        )
    checks.fits_in_memory("this list of cells", len(array) * (4 * len(shape) + 8))
    if array.dtype.kind == "f" and (fractional := array != np.floor(array)).any():
        row, axis = np.argwhere(fractional)[0]
        raise ValueError(f"coords[{row}] has index {array[row, axis]} in mode {axis}: not whole")
    if array.min() < 0 or (arrays.reduced(np.maximum, array) >= shape).any():
        row, axis = np.argwhere((array < 0) | (array >= shape))[0]
        raise ValueError(
            f"coords[{row}] has index {array[row, axis]} in mode {axis}, "
            f"outside 0 to {shape[axis] - 1}"
        )
    return array if array.dtype.kind == "i" else array.astype(np.int32)
