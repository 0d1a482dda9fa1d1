"""Checks of arguments, with messages that name the argument."""

import numbers
import re
import secrets
from collections.abc import Collection
from decimal import Decimal
from typing import Any

import numpy as np
from numpy.typing import NDArray

from polyad.capacity import available_cores, available_memory

MAX_RANK = 10_000


def whole_number(name: str, value: object, minimum: int, maximum: int | None = None) -> int:
    """Return `value` as an int, if it is a whole number within the bounds."""
    if isinstance(value, bool) or not isinstance(value, (int, numbers.Integral)):
        raise TypeError(f"{name} must be a whole number, not {value!r}")
    number = int(value)
    if number < minimum:
        raise ValueError(f"{name} must be at least {minimum}, not {_brief(number)}")
    if maximum is not None and number > maximum:
        raise ValueError(f"{name} must be at most {maximum:,}, not {_brief(number)}")
    return number


def _brief(number: int) -> str:
    return f"{number:,}" if abs(number) < 10**30 else f"{Decimal(number):.2g}"


def real_number(name: str, value: object, interval: str = "[0, inf)") -> float:
    """Return `value` as a float, if it lies in an interval written like ``"(0, 1]"``."""
    if isinstance(value, bool) or not isinstance(value, (float, int, numbers.Real)):
        raise TypeError(f"{name} must be a number, not {value!r}")
    try:
        number = float(value)
    except OverflowError:
        raise ValueError(f"{name} is too large for a 64-bit number") from None
    low, high = map(float, interval[1:-1].split(","))
    above = number >= low if interval[0] == "[" else number > low
    below = number <= high if interval[-1] == "]" else number < high
    if not (above and below):
        raise ValueError(f"{name} must lie in {interval}, not {number:g}")
    return number


def one_of(name: str, value: object, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")


def pair(name: str, value: object, meaning: str) -> tuple[object, object]:
    if not isinstance(value, tuple | list) or len(value) != 2:
        raise TypeError(f"{name} must be a pair {meaning}, not {value!r}")
    return value[0], value[1]


def real_array(name: str, value: object) -> NDArray[Any]:
    """View `value` as an array of real numbers, without copying it."""
    if isinstance(value, np.ma.MaskedArray) and value.mask.any():
        raise ValueError(f"{name} has masked entries, which only the tensor given to fit may have")
    try:
        array = np.asarray(value)
    except ValueError:
        raise ValueError(f"{name} must be a rectangular array of numbers") from None
    if array.dtype.kind not in "biuf":
        raise TypeError(f"{name} must hold real numbers, not {array.dtype.name}")
    return array


def flag(name: str, value: object) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} must be True or False, not {value!r}")
    return bool(value)


def seed(value: object) -> int:
    """The given seed, or a new one."""
    return secrets.randbits(32) if value is None else whole_number("seed", value, 0)


def threads(value: object) -> int:
    """The number of threads to use: at most, and by default, one for each core."""
    cores = available_cores()
    return cores if value is None else min(cores, whole_number("threads", value, 1))


def fits_in_memory(what: str, size: float, hint: str = "") -> None:
    """Refuse work that needs `size` bytes, more than this process may have."""
    if size > (memory := available_memory()):
        needed = f"{size / 10**9:,.1f}" if size < 1e24 else "countless"
        raise ValueError(
            f"{what} needs {needed} GB of memory; this process may use {memory / 1e9:,.1f} GB{hint}"
        )


def device(value: object) -> str:
    if not isinstance(value, str) or not re.fullmatch(r"cpu|cuda(:[0-9]+)?", value):
        raise ValueError(f"device must be 'cpu', 'cuda' or such as 'cuda:1', not {value!r}")
    return value
