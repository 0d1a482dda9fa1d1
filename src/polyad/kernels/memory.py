"""Moving vectors to and from flat, contiguous arrays. Offsets count elements."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils, config

from polyad.kernels.compiling import inlined
from polyad.kernels.shuffles import CHUNK, join, split
from polyad.kernels.vector import LANES, Lowering, Vector, VectorType, call, operation, shuffle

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
