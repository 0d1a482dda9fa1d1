"""Tensors as text: FROSTT, and the dialects of Tensor Toolbox, SparTen and GenTen."""

import math
import warnings
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from polyad.io.numeric_text import Lines, open_lines
from polyad.tensor import Mode, SparseTensor
from polyad.tensor.mode import MAX_ORDER, MAX_SIZE

_MARKED_BASES = {"indices-start-at-zero": 0, "indices-start-at-one": 1}


def read_tensor_text(file: Path, index_base: int | None) -> SparseTensor:
    """Read any of the dialects. Indices are labelled as the file numbers them."""
    with open_lines(file) as lines:
        first = lines.words("the first entry")
        keyword = first[0].lower()
        if keyword == "sptensor":
            return _read_sparse(lines, first[1:], index_base)
        if keyword in {"tensor", "matrix", "facmatrix"}:
            return _read_dense(lines, row_by_row=keyword != "tensor")
        if keyword == "ktensor":
            raise lines.error("this is a model, not a tensor; read it with polyad.read_model")
        if len(first) > MAX_ORDER + 1 and not keyword[0].isalpha():
            raise lines.error(f"a tensor has 2 to {MAX_ORDER} modes, not {len(first) - 1:,}")
        if len(first) < 3 or keyword[0].isalpha():
            raise lines.error(
                f"expected indices and a value, or a word such as sptensor, but found "
                f"{' '.join(first)[:60]!r}; for a table, name its columns with modes"
            )
        skip = lines.number - 1
        entries = lines.remaining_numbers(skip, len(first))
        columns = _columns(entries)
        if index_base is None:
            index_base = 0 if (columns == 0).any() else 1
        _check_indices(lines, skip, columns, (MAX_SIZE,) * len(columns), index_base)
        shape = tuple(int(last) + 1 - index_base for last in columns.max(axis=1))
        return _labelled(file, columns, entries[:, -1], shape, index_base)


def _read_sparse(lines: Lines, marks: list[str], base: int | None) -> SparseTensor:
    for mark in marks:
        marked = _MARKED_BASES.get(mark.lower())
        if marked is None:
            raise lines.error(f"expected {' or '.join(_MARKED_BASES)}, but found {mark[:40]!r}")
        if base not in (None, marked):
            raise lines.error(f"the file says {mark}, but index_base is {base}")
        base = marked
    shape = lines.shape()
    (count,) = lines.whole_numbers("the number of nonzeros", 1)
    skip = lines.number
    entries = lines.remaining_numbers(skip, len(shape) + 1)
    if len(entries) != count:
        raise lines.error(f"{count:,} nonzeros are declared, but {len(entries):,} follow")
    columns = _columns(entries)
    if base is None:
        base = _evident_base(lines.file, columns, shape)
    _check_indices(lines, skip, columns, shape, base)
    return _labelled(lines.file, columns, entries[:, -1], shape, base)


def _columns(entries: NDArray[Any]) -> NDArray[Any]:
    """A row for each mode's indices, which makes every later pass contiguous."""
    return np.ascontiguousarray(entries[:, :-1].T)


def _evident_base(file: Path, columns: NDArray[Any], shape: tuple[int, ...]) -> int:
    """Unmarked files count from 1 in Tensor Toolbox and SparTen, but from 0 in GenTen."""
    zeros = np.count_nonzero(columns == 0)
    lasts = np.count_nonzero(columns == np.array(shape, np.int32)[:, None])
    if zeros == lasts == 0 and columns.size:
        warnings.warn(
            f"{file} does not show whether its indices start at 0 or 1; reading them from 1 "
            "(index_base settles it)",
            stacklevel=2,
        )
    # If both occur, the rarer kind is the mistake to report.
    return 0 if zeros > lasts else 1


def _check_indices(
    lines: Lines, skip: int, columns: NDArray[Any], shape: tuple[int, ...], base: int
) -> None:
    for mode, (column, size) in enumerate(zip(columns, shape, strict=True)):
        wrong = (column < base) | (column > size - 1 + base)
        wrong |= column != np.floor(column)
        if wrong.any():
            row = int(np.argmax(wrong))
            hint = "; if these are ids, read them as a table" * bool(column[row] >= MAX_SIZE)
            raise lines.error_at_row(
                skip,
                row,
                f"index {column[row]:.15g} in mode {mode} (column {mode + 1}) is not a whole "
                f"number from {base} to {size - 1 + base}{hint}",
            )


def _labelled(
    file: Path, columns: NDArray[Any], values: NDArray[Any], shape: tuple[int, ...], base: int
) -> SparseTensor:
    # Repeated cells are summed.
    with np.errstate(over="ignore"):
        if np.isinf(np.abs(values).sum()):
            raise ValueError(f"the values of {file} add up to more than 64-bit numbers hold")
    coords = columns.astype(np.int32, copy=False)
    coords -= base
    modes = [Mode(f"mode{axis}", range(base, size + base)) for axis, size in enumerate(shape)]
    return SparseTensor(coords.T, values, shape, modes)


def _read_dense(lines: Lines, row_by_row: bool) -> SparseTensor:
    shape = lines.shape()
    values = lines.remaining_numbers(lines.number, None)
    if len(values) != math.prod(shape):
        raise lines.error(f"this shape has {math.prod(shape):,} values, but {len(values):,} follow")
    return SparseTensor.from_dense(values.reshape(shape, order="C" if row_by_row else "F"))
