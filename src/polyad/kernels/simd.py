"""A SIMD vector type for kernels, with arithmetic. Numba vectorises loops over the rank badly.

A vector may be wider than a register: LLVM then splits it over several, which is how kernels
keep independent sums in flight. Sizes are compile-time constants. A scalar beside a vector is
converted to the vector's element type and repeated.
"""

import math
import operator
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, TypeAlias

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils, codegen, config
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from polyad.kernels.compiling import inlined

FEATURES = config.CPU_FEATURES
if FEATURES is None:
    FEATURES = codegen.get_host_cpu_features()

#: Single-precision numbers in the widest register.
LANES = 16 if "+avx512f" in FEATURES else 8

#: A vector inside a kernel; it has no Python counterpart.
Vector: TypeAlias = Any
Lowering: TypeAlias = Callable[..., Any]


class VectorType(types.Type):  # type: ignore[misc]
    def __init__(self, dtype: Any, size: int) -> None:
        self.dtype, self.size = dtype, size
        super().__init__(f"Vector({dtype}, {size})")


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, vector: VectorType) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.size))


def operation(define: Callable[..., tuple[Any, Lowering]]) -> Callable[..., Any]:
    """Turn `define(*types) -> (result type, emit(context, builder, *values))` into an intrinsic."""

    def typer(_: Any, arguments: Any) -> Any:
        result, emit = define(*arguments)

        def generate(context: Any, builder: Any, _: Any, packed: Any) -> Any:
            value = emit(context, builder, *cgutils.unpack_tuple(builder, packed[0]))
            return context.get_dummy_value() if result is types.none else value

        return result(types.StarArgTuple.from_types(arguments)), generate

    def variadic(typing_context: Any, *arguments: Any) -> Any:
        return typer(typing_context, arguments)

    variadic.__name__ = variadic.__qualname__ = define.__name__
    compiled: Callable[..., Any] = intrinsic(prefer_literal=True)(variadic)
    return compiled


def shuffle(builder: Any, first: Any, second: Any, picks: Iterable[int]) -> Any:
    chosen = list(picks)
    mask = ir.Constant(ir.VectorType(ir.IntType(32), len(chosen)), chosen)
    return builder.shuffle_vector(first, second, mask)


def call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


def _lanewise(name: str) -> Lowering:
    def emit(_: Any, builder: Any, value: Any) -> Any:
        kind = value.type
        return call(builder, f"llvm.{name}.v{kind.count}{kind.element.intrinsic_name}", kind, value)

    return emit


def _as_vector(context: Any, builder: Any, value: Any, kind: Any, like: VectorType) -> Any:
    if isinstance(kind, VectorType):
        return value
    element = context.cast(builder, value, kind, like.dtype)
    empty = ir.Constant(context.get_value_type(like), ir.Undefined)
    first = builder.insert_element(empty, element, ir.IntType(32)(0))
    return shuffle(builder, first, empty, [0] * like.size)


def _define_operator(function: Any, emit: Lowering, *, compares: bool = False) -> None:
    def typer(left: Any, right: Any) -> Any:
        vectors = {kind for kind in (left, right) if isinstance(kind, VectorType)}
        if len(vectors) != 1:
            return None
        vector = vectors.pop()
        return VectorType(types.boolean, vector.size) if compares else vector

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        like = next(kind for kind in signature.args if isinstance(kind, VectorType))
        pairs = zip(values, signature.args, strict=True)
        return emit(builder, *(_as_vector(context, builder, *pair, like) for pair in pairs))

    type_callable(function)(lambda _: typer)
    for pair in (VectorType, VectorType), (VectorType, types.Number), (types.Number, VectorType):
        lower_builtin(function, *pair)(lower)


def _arithmetic(instruction: str) -> Lowering:
    # "contract" allows fused multiply-add and nothing else: sums keep their written order.
    return lambda builder, a, b: getattr(builder, instruction)(a, b, flags=["contract"])


def _comparison(relation: str) -> Lowering:
    return lambda builder, a, b: builder.fcmp_ordered(relation, a, b)


def choice(relation: str) -> Lowering:
    return lambda builder, a, b: builder.select(builder.fcmp_ordered(relation, a, b), a, b)


for _name, _instruction in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    _define_operator(getattr(operator, _name), _arithmetic(_instruction))
    _define_operator(getattr(operator, "i" + _name), _arithmetic(_instruction))
for _name, _relation in {"lt": "<", "gt": ">", "ge": ">=", "eq": "=="}.items():
    _define_operator(getattr(operator, _name), _comparison(_relation), compares=True)
_define_operator(operator.or_, lambda builder, a, b: builder.or_(a, b))
_define_operator(operator.and_, lambda builder, a, b: builder.and_(a, b))


def minimum(left: Vector, right: Vector) -> Vector:
    """The smaller of each pair; `right` where either is NaN."""


def maximum(left: Vector, right: Vector) -> Vector:
    """The larger of each pair; `right` where either is NaN."""


_define_operator(minimum, choice("<"))
_define_operator(maximum, choice(">"))


@operation
def full(array: Any, value: Any, size: Any) -> tuple[Any, Lowering]:
    """`size` copies of `value`, with the element type of `array`."""
    result = VectorType(array.dtype, size.literal_value)
    return result, lambda context, builder, _, v, __: _as_vector(context, builder, v, value, result)


@operation
def where(mask: Any, chosen: Any, otherwise: Any) -> tuple[Any, Lowering]:
    like = chosen if isinstance(chosen, VectorType) else otherwise

    def emit(context: Any, builder: Any, condition: Any, first: Any, second: Any) -> Any:
        first = _as_vector(context, builder, first, chosen, like)
        return builder.select(
            condition, first, _as_vector(context, builder, second, otherwise, like)
        )

    return like, emit


@operation
def absolute(vector: Any) -> tuple[Any, Lowering]:
    return vector, _lanewise("fabs")


@operation
def square_root(vector: Any) -> tuple[Any, Lowering]:
    return vector, _lanewise("sqrt")


@operation
def widened(vector: Any) -> tuple[Any, Lowering]:
    """The same numbers in double precision."""
    result = VectorType(types.float64, vector.size)
    return result, lambda context, builder, v: builder.fpext(v, context.get_value_type(result))


@operation
def converted(vector: Any, array: Any) -> tuple[Any, Lowering]:
    """A double-precision vector with the element type of `array`."""
    result = VectorType(array.dtype, vector.size)
    return result, lambda context, builder, v, _: builder.fptrunc(v, context.get_value_type(result))


@operation
def to_bits(mask: Any) -> tuple[Any, Lowering]:
    """A mask as an integer with one bit per lane."""

    def emit(_: Any, builder: Any, value: Any) -> Any:
        return builder.zext(builder.bitcast(value, ir.IntType(mask.size)), ir.IntType(64))

    return types.int64, emit


@operation
def lowest_bit(bits: Any) -> tuple[Any, Lowering]:
    return bits, lambda _, builder, value: builder.cttz(value, ir.IntType(1)(1))


@operation
def bit_count(bits: Any) -> tuple[Any, Lowering]:
    return bits, lambda _, builder, value: builder.ctpop(value)


@operation
def from_bits(bits: Any, size: Any) -> tuple[Any, Lowering]:
    result = VectorType(types.boolean, size.literal_value)

    def emit(context: Any, builder: Any, value: Any, _: Any) -> Any:
        narrow = builder.trunc(value, ir.IntType(result.size))
        return builder.bitcast(narrow, context.get_value_type(result))

    return result, emit


def _layout(vector: VectorType) -> tuple[Any, Any, Any]:
    """Integers as wide as a vector's numbers; as those, sqrt(1/2) and the mantissa's length."""
    bits = vector.dtype.bitwidth
    integers = ir.VectorType(ir.IntType(bits), vector.size)
    root_half, places = {32: (0x3F3504F3, 23), 64: (0x3FE6A09E667F3BCD, 52)}[bits]
    return integers, integers([root_half] * vector.size), integers([places] * vector.size)


@operation
def split_exponent(vector: Any) -> tuple[Any, Lowering]:
    """Positive, normal numbers as (fraction, exponent), the fraction within [1/sqrt 2, sqrt 2)."""

    def emit(context: Any, builder: Any, value: Any) -> Any:
        integers, root_half, places = _layout(vector)
        bits = builder.bitcast(value, integers)
        exponent = builder.ashr(builder.sub(bits, root_half), places)
        fraction = builder.bitcast(builder.sub(bits, builder.shl(exponent, places)), value.type)
        narrow = builder.trunc(exponent, ir.VectorType(ir.IntType(32), vector.size))
        parts = fraction, builder.sitofp(narrow, value.type)
        return context.make_tuple(builder, types.UniTuple(vector, 2), parts)

    return types.UniTuple(vector, 2), emit


@operation
def with_exponent(vector: Any, exponent: Any) -> tuple[Any, Lowering]:
    """`vector * 2 ** exponent`, for whole exponents that leave the numbers normal."""

    def emit(_: Any, builder: Any, value: Any, power: Any) -> Any:
        integers, _, places = _layout(vector)
        shift = builder.shl(builder.fptosi(power, integers), places)
        return builder.bitcast(builder.add(builder.bitcast(value, integers), shift), value.type)

    return vector, emit


@operation
def rounded(vector: Any) -> tuple[Any, Lowering]:
    return vector, _lanewise("rint")


# Moving numbers between the lanes of vectors.
#
# A *block* is a vector that holds rows of CHUNK numbers, one row after another. Shuffles are
# spelled out register by register, because LLVM turns wide ones into scalar moves.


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


# Moving vectors to and from flat, contiguous arrays. Offsets count elements.


_INT = ir.IntType(64)


class Memory:
    """Emits accesses to one array, checked when Numba's bounds checks are on."""

    def __init__(self, context: Any, builder: Any, kind: Any, value: Any) -> None:
        self.context, self.builder = context, builder
        self.array = context.make_array(kind)(context, builder, value)
        self.element = context.get_data_type(kind.dtype)
        self.alignment = context.get_abi_sizeof(self.element)

    def address(self, at: Any, size: int = 1) -> Any:
        if config.BOUNDSCHECK:
            for offset in at, self.builder.add(at, _INT(size - 1)):
                cgutils.do_boundscheck(self.context, self.builder, offset, self.array.nitems)
        return self.builder.gep(self.array.data, [at], inbounds=True)

    def _vector_address(self, at: Any, size: int) -> Any:
        pointer = ir.VectorType(self.element, size).as_pointer()
        return self.builder.bitcast(self.address(at, size), pointer)

    def load(self, at: Any, size: int) -> Any:
        return self.builder.load(self._vector_address(at, size), align=self.alignment)

    def store(self, at: Any, vector: Any) -> None:
        address = self._vector_address(at, vector.type.count)
        self.builder.store(vector, address, align=self.alignment)


@operation
def load(array: Any, at: Any, size: Any) -> tuple[Any, Lowering]:
    def emit(context: Any, builder: Any, data: Any, offset: Any, _: Any) -> Any:
        return Memory(context, builder, array, data).load(offset, size.literal_value)

    return VectorType(array.dtype, size.literal_value), emit


@operation
def store(array: Any, at: Any, vector: Any) -> tuple[Any, Lowering]:
    def emit(context: Any, builder: Any, data: Any, offset: Any, value: Any) -> None:
        Memory(context, builder, array, data).store(offset, value)

    return types.none, emit


@inlined
def get(vectors: Any, place: int) -> Vector:
    """Of an array of whole vectors."""
    return load(vectors, place * LANES, LANES)


@inlined
def put(vectors: Any, place: int, vector: Vector) -> None:
    store(vectors, place * LANES, vector)


def _masked(memory: Memory, at: Any, count: Any, size: int) -> tuple[str, list[Any]]:
    """The name's ending and the arguments for an access to the first `count` lanes only."""
    builder, places = memory.builder, ir.VectorType(_INT, size)
    limit = builder.insert_element(places(ir.Undefined), count, ir.IntType(32)(0))
    mask = builder.icmp_signed(
        "<", places(list(range(size))), shuffle(builder, limit, limit, [0] * size)
    )
    last = builder.select(builder.icmp_signed("<", count, _INT(size)), count, _INT(size))
    memory.address(builder.add(at, builder.sub(last, _INT(1))))
    pointer = builder.bitcast(memory.address(at), ir.VectorType(memory.element, size).as_pointer())
    ending = f"v{size}{memory.element.intrinsic_name}.p0"
    return ending, [pointer, ir.IntType(32)(memory.alignment), mask]


@operation
def load_some(array: Any, at: Any, count: Any, rest: Any) -> tuple[Any, Lowering]:
    """The vector `rest`, with its first `count` lanes, or all if it has fewer, from `array`."""

    def emit(context: Any, builder: Any, data: Any, offset: Any, wanted: Any, other: Any) -> Any:
        ending, where = _masked(Memory(context, builder, array, data), offset, wanted, rest.size)
        return call(builder, f"llvm.masked.load.{ending}", other.type, *where, other)

    return rest, emit


@operation
def store_some(array: Any, at: Any, count: Any, vector: Any) -> tuple[Any, Lowering]:
    def emit(context: Any, builder: Any, data: Any, offset: Any, wanted: Any, value: Any) -> None:
        ending, where = _masked(Memory(context, builder, array, data), offset, wanted, vector.size)
        call(builder, f"llvm.masked.store.{ending}", ir.VoidType(), value, *where)

    return types.none, emit


@operation
def store_columns(array: Any, at: Any, stride: Any, columns: Any) -> tuple[Any, Lowering]:
    """Store the columns of a transposed block `stride` apart."""

    def emit(context: Any, builder: Any, data: Any, offset: Any, step: Any, value: Any) -> None:
        memory = Memory(context, builder, array, data)
        for column in split(builder, value, LANES):
            memory.store(offset, column)
            offset = builder.add(offset, step)

    return types.none, emit


def _prefetch(array: Any, *, writing: bool) -> tuple[Any, Lowering]:
    def emit(context: Any, builder: Any, data: Any, offset: Any) -> None:
        address = Memory(context, builder, array, data).address(offset)
        intent, to_keep, as_data = map(ir.IntType(32), (int(writing), 3, 1))
        pointer = builder.bitcast(address, cgutils.voidptr_t)
        call(builder, "llvm.prefetch.p0", ir.VoidType(), pointer, intent, to_keep, as_data)

    return types.none, emit


@operation
def prefetch(array: Any, at: Any) -> tuple[Any, Lowering]:
    return _prefetch(array, writing=False)


@operation
def prefetch_to_write(array: Any, at: Any) -> tuple[Any, Lowering]:
    return _prefetch(array, writing=True)


def _row_offsets(context: Any, builder: Any, kind: Any, picks: Any, count: int) -> list[Any]:
    """Offsets of `count` table rows.

    `picks` is the tuple (indices, at, step, width, offset): row i starts at
    `indices[at + i * step] * width + offset`.
    """
    data, at, step, width, offset = cgutils.unpack_tuple(builder, picks)
    indices = Memory(context, builder, kind[0], data)
    offsets = []
    for row in range(count):
        index = builder.load(indices.address(builder.add(at, builder.mul(step, _INT(row)))))
        offsets.append(builder.add(builder.mul(builder.zext(index, _INT), width), offset))
    return offsets


@operation
def gather_rows(table: Any, picks: Any, count: Any, size: Any = None) -> tuple[Any, Lowering]:
    """A block of `size` numbers, by default CHUNK, from each of `count` rows."""
    rows, columns = count.literal_value, size.literal_value if size else CHUNK

    def emit(context: Any, builder: Any, data: Any, chosen: Any, *_: Any) -> Any:
        memory = Memory(context, builder, table, data)
        offsets = _row_offsets(context, builder, picks, chosen, rows)
        return join(builder, [memory.load(offset, columns) for offset in offsets])

    return VectorType(table.dtype, rows * columns), emit


def _scatter(table: Any, picks: Any, block: Any, *, adding: bool) -> tuple[Any, Lowering]:
    def emit(context: Any, builder: Any, data: Any, chosen: Any, value: Any) -> None:
        memory = Memory(context, builder, table, data)
        size = block.size // LANES
        offsets = _row_offsets(context, builder, picks, chosen, LANES)
        for offset, row in zip(offsets, split(builder, value, size), strict=True):
            memory.store(offset, builder.fadd(memory.load(offset, size), row) if adding else row)

    return types.none, emit


@operation
def store_rows(table: Any, picks: Any, block: Any) -> tuple[Any, Lowering]:
    return _scatter(table, picks, block, adding=False)


@operation
def add_to_rows(table: Any, picks: Any, block: Any) -> tuple[Any, Lowering]:
    """Add a block's LANES rows one after another, so that a row may be picked twice."""
    return _scatter(table, picks, block, adding=True)


# Logarithms and powers of vectors.


LOG_TWO = math.log(2)
# The head has so few bits that its whole multiples are exact.
_LOG_TWO_HEAD, _LOG_TWO_TAIL = 355 / 512, -2.1219444005469058e-4
_SMALLEST = float(np.finfo(np.float64).tiny)
_LARGEST = float(np.finfo(np.float64).max)


@inlined
def logarithm(value: Vector) -> Vector:
    """log(value) to double precision; -inf for zero, NaN and infinity."""
    fraction, exponent = split_exponent(value)
    # log f = 2 atanh(s), and s * s < 0.03, so ten terms of the series reach 1e-16.
    s = (fraction - 1.0) / (fraction + 1.0)
    z = s * s
    zz = z * z
    even = 2.0 + zz * (2 / 5 + zz * (2 / 9 + zz * (2 / 13 + zz * (2 / 17))))
    odd = 2 / 3 + zz * (2 / 7 + zz * (2 / 11 + zz * (2 / 15 + zz * (2 / 19))))
    result = exponent * LOG_TWO + s * (even + z * odd)
    return where((value >= _SMALLEST) & (value < _LARGEST), result, -np.inf)


@inlined
def split_exponential(value: Vector) -> tuple[Vector, Vector]:
    """(p, s) to double precision, with s a power of two and exp(value) = (1 + p) s.

    exp(value) - 1 is then p s + (s - 1), without cancellation. The result must be a normal number.
    """
    exponent = rounded(value * (1 / LOG_TWO))
    t = (value - exponent * _LOG_TWO_HEAD) - exponent * _LOG_TWO_TAIL
    z = t * t
    even = 1 / 2 + z * (
        1 / 24 + z * (1 / 720 + z * (1 / 40320 + z * (1 / 3628800 + z * (1 / 479001600))))
    )
    odd = 1 / 6 + z * (1 / 120 + z * (1 / 5040 + z * (1 / 362880 + z * (1 / 39916800))))
    return t + z * (even + t * odd), with_exponent(0.0 * t + 1.0, exponent)


@inlined
def quick_logarithm(value: Vector) -> Vector:
    """log(value) to single precision, for positive, normal numbers."""
    fraction, exponent = split_exponent(value)
    s = (fraction - 1.0) / (fraction + 1.0)
    z = s * s
    return exponent * LOG_TWO + s * (2.0 + z * (2 / 3 + z * (2 / 5 + z * (2 / 7))))


@inlined
def quick_log_one_plus(value: Vector) -> Vector:
    """log(1 + value), as exact for tiny values as for large ones."""
    rounded_sum = 1.0 + value
    return quick_logarithm(rounded_sum) + (value - (rounded_sum - 1.0)) / rounded_sum


@inlined
def quick_exponential(value: Vector) -> Vector:
    """exp(value) to single precision, for values between -80 and 80."""
    exponent = rounded(value * (1 / LOG_TWO))
    t = value - exponent * LOG_TWO
    series = 1.0 + t * (
        1.0 + t * (1 / 2 + t * (1 / 6 + t * (1 / 24 + t * (1 / 120 + t * (1 / 720)))))
    )
    return with_exponent(series, exponent)
