"""Which of a table's rows go into the tensor, and what is said of the others."""

import warnings
from collections.abc import Sequence
from functools import reduce
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from polyad.io.tables import names, values
from polyad.io.tables.columns import Column, Groups
from polyad.io.tables.request import Request, Wanted

#: A flag for each group, or one for all, which is usual and spares passes over them.
Flags: TypeAlias = NDArray[np.bool_] | np.bool_


class NoRows(ValueError):
    """No row of a table is left to count."""


def kept_groups(groups: Groups, request: Request) -> tuple[Groups, str]:
    """The groups that go into the tensor, and a note on the others, unless they are blank."""
    name, columns, sizes = groups.origin.name, groups.columns, groups.sizes
    wanted, order = request.columns, len(request.modes)
    present = list(map(_has_value, columns, wanted))
    kept: Flags = np.True_ if any(map(np.all, present)) else reduce(np.logical_or, present)
    total, reasons = sizes.sum(where=kept), []

    def leave_out(stay: Flags, reason: str) -> None:
        nonlocal kept
        if not stay.all() and (count := sizes.sum(where=kept & ~stay)):
            reasons.append(f"left out {count:,} of {total:,} rows, which {reason}")
            kept = kept & stay

    leave_out(~_repeats_header(columns, wanted), "repeat the header")
    for each, has in zip(wanted, present, strict=True):
        if each.is_required:
            leave_out(has, f"have no value in {each.column!r}")
    lacking = (
        w.column for w, has in zip(wanted[:order], present, strict=False) if (kept & ~has).any()
    )
    if total and (listed := " or ".join(map(repr, dict.fromkeys(lacking)))):
        leave_out(reduce(np.logical_and, present[:order]), f"have no value in {listed}")
        if not kept.any():
            raise NoRows(f"{name} has no rows with a value in {listed}")
        warnings.warn(f"{name}: {reasons[-1]}", stacklevel=5)
    for each, column in zip(wanted, columns, strict=True):
        for option, sign, side in ("since", 1, "before"), ("until", -1, "after"):
            if each.is_calendar and (time := getattr(request, option)) is not None:
                limit = sign * request.bin_of(option, each.unit)
                stay = _spread(column, [sign * (number or 0) >= limit for number in column.bins])
                leave_out(stay, f"lie {side} the {each.unit} of {time}")
    remarks = "".join(f"; {reason}" for reason in reasons)
    if not (total and kept.any()):
        raise NoRows(f"{name} has no rows{remarks}")
    if not kept.all():
        columns = [column._replace(ids=column.ids[kept]) for column in columns]
        groups = groups._replace(columns=columns, sizes=sizes[kept])
    return groups, f"Read {total:,} rows{remarks}"


def _spread(column: Column, flags: Sequence[Any]) -> Flags:
    """From a flag for each distinct value."""
    return np.True_ if all(flags) else np.array(flags, bool)[column.ids]


def _has_value(column: Column, wanted: Wanted) -> Flags:
    if wanted.is_binned:
        return _spread(column, [number is not None for number in column.bins])
    if wanted.is_required:
        return _spread(column, list(map(values.has_value, column.texts)))
    return _spread(column, [text and text.strip() for text in column.texts])


def _repeats_header(columns: list[Column], wanted: list[Wanted]) -> Flags:
    repeats: Flags = np.True_
    pairs = [pair for pair in zip(columns, wanted, strict=True) if not pair[1].is_required]
    for column, each in sorted(pairs, key=lambda pair: len(pair[0].texts)):
        name = names.plain(each.column)
        flags = [text and names.plain(text) == name for text in column.texts]
        if not any(flags):
            return np.False_
        repeats = repeats & _spread(column, flags)
    return repeats
