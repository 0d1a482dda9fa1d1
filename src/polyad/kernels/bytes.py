"""Dot products of bytes, which processors take four times faster than those of floats."""

from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core import config

from polyad.kernels.shuffles import join, split
from polyad.kernels.vector import FEATURES, LANES, Lowering, VectorType, call, operation, shuffle

_WORD = ir.IntType(32)
_WORDS = ir.VectorType(_WORD, LANES)
_BITS = 32 * LANES
_DOT_PRODUCT = """
declare i32 @llvm.vector.reduce.add.v16i32(<16 x i32>)
define i32 @dot(<16 x i8> %a, <16 x i8> %b) {
  %x = sext <16 x i8> %a to <16 x i32>
  %y = sext <16 x i8> %b to <16 x i32>
  %products = mul <16 x i32> %x, %y
  %sum = call i32 @llvm.vector.reduce.add.v16i32(<16 x i32> %products)
  ret i32 %sum
}
"""


def _as(builder: Any, value: Any, bits: int) -> Any:
    return builder.bitcast(value, ir.VectorType(ir.IntType(bits), _BITS // bits))


def _fused(builder: Any, sums: Any, small: Any, signed: Any) -> Any:
    return call(builder, f"llvm.x86.avx512.vpdpbusd.{_BITS}", _WORDS, sums, small, signed)


def _in_pairs(builder: Any, sums: Any, small: Any, signed: Any) -> Any:
    halves = ir.VectorType(ir.IntType(16), 2 * LANES)
    first, second = {
        8: ("avx2.pmadd.ub.sw", "avx2.pmadd.wd"),
        16: ("avx512.pmaddubs.w.512", "avx512.pmaddw.d.512"),
    }[LANES]
    pairs = call(
        builder, f"llvm.x86.{first}", halves, _as(builder, small, 8), _as(builder, signed, 8)
    )
    ones = halves([1] * halves.count)
    return builder.add(sums, call(builder, f"llvm.x86.{second}", _WORDS, pairs, ones))


def _by_neon(builder: Any, sums: Any, small: Any, signed: Any) -> Any:
    """SDOT takes both sides as signed, which the small bytes allow."""
    words, octets = ir.VectorType(_WORD, 4), ir.VectorType(ir.IntType(8), 16)
    quarters = zip(*(split(builder, each, 4) for each in (sums, small, signed)), strict=True)
    results = []
    for before, *sides in quarters:
        as_bytes = (builder.bitcast(side, octets) for side in sides)
        results.append(
            call(builder, "llvm.aarch64.neon.sdot.v4i32.v16i8", words, before, *as_bytes)
        )
    return join(builder, results)


def _one_by_one(builder: Any, sums: Any, small: Any, signed: Any) -> Any:
    def byte(words: Any, place: int) -> Any:
        on_top = builder.shl(words, _WORDS([24 - 8 * place] * LANES))
        return builder.ashr(on_top, _WORDS([24] * LANES))

    for place in range(4):
        sums = builder.add(sums, builder.mul(byte(small, place), byte(signed, place)))
    return sums


def _has_sdot() -> bool:
    """LLVM does not list this feature of an ARM host, but infers it from the processor's name."""
    triple = binding.get_process_triple()
    if not triple.startswith(("aarch64", "arm64")):
        return False
    machine = binding.Target.from_triple(triple).create_target_machine(
        config.CPU_NAME or binding.get_host_cpu_name(), FEATURES
    )
    return "sdot" in machine.emit_assembly(binding.parse_assembly(_DOT_PRODUCT))


if "+avx512vnni" in FEATURES or (LANES == 8 and "+avxvnni" in FEATURES):
    _add_dots = _fused
elif ("+avx512bw" if LANES == 16 else "+avx2") in FEATURES:
    _add_dots = _in_pairs
elif _has_sdot():
    _add_dots = _by_neon
else:
    _add_dots = _one_by_one


@operation
def add_byte_products(sums: Any, small: Any, signed: Any) -> tuple[Any, Lowering]:
    """Add to `sums[i, j]` the dot product of the four bytes in `signed[i]` and in `small[j]`.

    Bytes of `small` lie in 0 to 127, so that the sum of two products fits in 16 bits.
    """

    def emit(_: Any, builder: Any, before: Any, columns: Any, rows: Any) -> Any:
        parts = iter(split(builder, before, LANES))
        after = [
            _add_dots(builder, next(parts), column, shuffle(builder, rows, rows, [row] * LANES))
            for row in range(signed.size)
            for column in split(builder, columns, LANES)
        ]
        return join(builder, after)

    return sums, emit


@operation
def as_floats(whole: Any) -> tuple[Any, Lowering]:
    result = VectorType(types.float32, whole.size)
    return result, lambda context, builder, v: builder.sitofp(v, context.get_value_type(result))


@operation
def with_low_byte(words: Any, numbers: Any) -> tuple[Any, Lowering]:
    """Shift each word up by a byte, and fill the gap with a number from 0 to 127, cut whole."""

    def emit(_: Any, builder: Any, before: Any, value: Any) -> Any:
        shifted = builder.shl(before, before.type([8] * words.size))
        return builder.or_(shifted, builder.fptosi(value, before.type))

    return words, emit
