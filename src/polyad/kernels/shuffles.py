"""Moving numbers between the lanes of vectors.

A *block* is a vector that holds rows of CHUNK numbers, one row after another. Shuffles are
spelled out register by register, because LLVM turns wide ones into scalar moves.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

from llvmlite import ir

from polyad.kernels.vector import LANES, Lowering, VectorType, choice, operation, shuffle

#: Components that move together. Factor rows are padded to a multiple of this.
CHUNK = 8
_STAGES = CHUNK.bit_length() - 1


def split(builder: Any, vector: Any, size: int) -> list[Any]:
    starts = range(0, vector.type.count, size)
    return [shuffle(builder, vector, vector, range(start, start + size)) for start in starts]


def join(builder: Any, parts: list[Any]) -> Any:
    while len(parts) > 1:
        picks = range(2 * parts[0].type.count)
        parts = [shuffle(builder, a, b, picks) for a, b in _pairs(parts)]
    return parts[0]


def _pairs(parts: list[Any]) -> list[tuple[Any, Any]]:
    return list(zip(parts[::2], parts[1::2], strict=True))


def _every_other(builder: Any, parts: list[Any], first: int) -> list[Any]:
    picks = range(first, 2 * parts[0].type.count, 2)
    return [shuffle(builder, a, b, picks) for a, b in _pairs(parts)]


def _halved(builder: Any, vector: Any, size: int, combine: Callable[[Any, Any], Any]) -> Any:
    while vector.type.count > size:
        vector = combine(*split(builder, vector, vector.type.count // 2))
    return vector


@operation
def repeated(vector: Any, times: Any) -> tuple[Any, Lowering]:
    count = times.literal_value
    result = VectorType(vector.dtype, vector.size * count)
    return result, lambda _, builder, value, __: join(builder, [value] * count)


@operation
def folded(vector: Any, size: Any) -> tuple[Any, Lowering]:
    """The sum of a vector's consecutive parts of `size` numbers."""
    result = VectorType(vector.dtype, size.literal_value)
    return result, lambda _, builder, value, __: _halved(builder, value, result.size, builder.fadd)


@operation
def folded_product(start: Any, left: Any, right: Any) -> tuple[Any, Lowering]:
    """`start + folded(left * right, len(start))`, as a chain of fused multiply-adds."""

    def emit(_: Any, builder: Any, result: Any, *wide: Any) -> Any:
        for a, b in zip(*(split(builder, each, start.size) for each in wide), strict=True):
            product = builder.fmul(a, b, flags=["contract"])
            result = builder.fadd(result, product, flags=["contract"])
        return result

    return start, emit


def _reduced(builder: Any, vector: Any, combine: Callable[[Any, Any], Any]) -> Any:
    return builder.extract_element(_halved(builder, vector, 1, combine), ir.IntType(32)(0))


@operation
def total(vector: Any) -> tuple[Any, Lowering]:
    return vector.dtype, lambda _, builder, value: _reduced(builder, value, builder.fadd)


@operation
def largest(vector: Any) -> tuple[Any, Lowering]:
    return vector.dtype, lambda _, builder, v: _reduced(builder, v, partial(choice(">"), builder))


@operation
def swapped(vector: Any, distance: Any) -> tuple[Any, Lowering]:
    """Each lane trades places with the one `distance` away, a power of two."""
    picks = [(lane ^ distance.literal_value) % vector.size for lane in range(vector.size)]
    return vector, lambda _, builder, value, __: shuffle(builder, value, value, picks)


@operation
def by_columns(block: Any) -> tuple[Any, Lowering]:
    """Transpose a block of LANES rows: its columns, one after another."""

    def emit(_: Any, builder: Any, value: Any) -> Any:
        parts = split(builder, value, LANES)
        for _ in range(len(parts).bit_length() - 1):
            parts = _every_other(builder, parts, 0) + _every_other(builder, parts, 1)
        return join(builder, parts)

    return block, emit


@operation
def by_rows(columns: Any) -> tuple[Any, Lowering]:
    """Undo `by_columns`."""
    size = columns.size // CHUNK
    woven = [place // 2 + size * (place % 2) for place in range(2 * size)]

    def emit(_: Any, builder: Any, value: Any) -> Any:
        parts = split(builder, value, size)
        for _ in range(_STAGES):
            pairs = zip(parts[: CHUNK // 2], parts[CHUNK // 2 :], strict=True)
            halves = woven[:size], woven[size:]
            parts = [shuffle(builder, a, b, picks) for a, b in pairs for picks in halves]
        return join(builder, parts)

    return columns, emit


@operation
def row_sums(block: Any, rows: Any) -> tuple[Any, Lowering]:
    result = VectorType(block.dtype, rows.literal_value)

    def emit(_: Any, builder: Any, value: Any, __: Any) -> Any:
        parts = split(builder, value, block.size // result.size)
        if parts[0].type.count != result.size:
            chunks = [_halved(builder, row, CHUNK, builder.fadd) for row in parts]
            parts = split(builder, join(builder, chunks), result.size)
        while len(parts) > 1:
            evens, odds = _every_other(builder, parts, 0), _every_other(builder, parts, 1)
            parts = list(map(builder.fadd, evens, odds))
        return parts[0]

    return result, emit


@operation
def as_rows(vector: Any, size: Any) -> tuple[Any, Lowering]:
    """A block whose i-th row is `size` copies of the i-th number."""
    picks = [place // size.literal_value for place in range(vector.size * size.literal_value)]
    registers = [picks[start : start + LANES] for start in range(0, len(picks), LANES)]

    def emit(_: Any, builder: Any, value: Any, __: Any) -> Any:
        return join(builder, [shuffle(builder, value, value, chosen) for chosen in registers])

    return VectorType(vector.dtype, len(picks)), emit
