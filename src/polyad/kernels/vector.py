"""A SIMD vector type for kernels, with arithmetic. Numba vectorises loops over the rank badly.

A vector may be wider than a register: LLVM then splits it over several, which is how kernels
keep independent sums in flight. Sizes are compile-time constants. A scalar beside a vector is
converted to the vector's element type and repeated.
"""

import operator
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

from llvmlite import ir
from numba import types
from numba.core import cgutils, codegen, config
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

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
