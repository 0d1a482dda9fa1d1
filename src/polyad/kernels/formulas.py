"""Running a traced formula over arrays, several vectors to each of its operations."""

import numpy as np
from numpy.typing import DTypeLike

from polyad.kernels.compiling import inlined, kernel
from polyad.kernels.functions import logarithm, split_exponential
from polyad.kernels.memory import load, load_some, prefetch, store, store_some
from polyad.kernels.packed import Reals, aligned_empty
from polyad.kernels.shuffles import total
from polyad.kernels.tracing import STEP, Op, Program
from polyad.kernels.vector import (
    LANES,
    Vector,
    absolute,
    full,
    maximum,
    minimum,
    square_root,
    where,
)

# Cells in a register, and in one instruction group of an operation.
_WIDTH, _PIECE = 128, 4 * LANES


def registers_for(program: Program, dtype: DTypeLike) -> Reals:
    registers = aligned_empty(len(program.initial) * _WIDTH, dtype)
    registers.reshape(-1, _WIDTH)[:] = program.initial[:, None]
    return registers


@inlined
def _log(value: Vector, plus_one: bool) -> Vector:
    argument = value + 1.0 if plus_one else value
    result = logarithm(argument)
    if plus_one:
        result += (value - (argument - 1.0)) / maximum(argument, 1e-30)
    edge = where(argument == 0.0, -np.inf, where(argument > 0.0, argument, np.nan))
    return where((argument > 0.0) & (argument < np.inf), result, edge)


@inlined
def _exp(value: Vector, minus_one: bool, limit: float) -> Vector:
    excess, scale = split_exponential(minimum(limit, maximum(-limit, value)))
    scale = where(value < -limit, 0.0, scale)
    result = excess * scale + (scale - 1.0 if minus_one else scale)
    return where(value > limit, np.inf, result)


@inlined
def _run(program: Program, registers: Reals) -> None:
    limit = 87.0 if registers.itemsize == 4 else 708.0
    for step in range(0, len(program.steps), STEP):
        op, target = program.steps[step], program.steps[step + 1] * _WIDTH
        first, second = program.steps[step + 2] * _WIDTH, program.steps[step + 3] * _WIDTH
        for at in range(0, _WIDTH if op >= Op.LOG else 0, LANES):
            value = load(registers, first + at, LANES)
            is_less_one = op == Op.EXPM1
            value = _exp(value, is_less_one, limit) if op >= Op.EXP else _log(value, op == Op.LOG1P)
            store(registers, target + at, value)
        for at in range(0, _WIDTH if op < Op.LOG else 0, _PIECE):
            a, b = load(registers, first + at, _PIECE), load(registers, second + at, _PIECE)
            if op == Op.MULTIPLY:
                a *= b
            elif op == Op.ADD:
                a += b
            elif op == Op.SUBTRACT:
                a -= b
            elif op == Op.DIVIDE:
                a /= b
            elif op == Op.MAXIMUM:
                a = maximum(b, a)
            elif op == Op.MINIMUM:
                a = minimum(b, a)
            elif op == Op.LESS:
                a = where(a < b, full(registers, 1.0, _PIECE), 0.0)
            elif op == Op.EQUAL:
                a = where(a == b, full(registers, 1.0, _PIECE), 0.0)
            elif op == Op.WHERE:
                a = where(
                    a == 0.0, load(registers, program.steps[step + 4] * _WIDTH + at, _PIECE), b
                )
            elif op == Op.ABSOLUTE:
                a = absolute(a)
            else:
                a = square_root(a)
            store(registers, target + at, a)


@kernel
def apply(program: Program, registers: Reals, data: Reals, values: Reals) -> float:
    """Replace the model's `values` by the result, and return the terms' sum.

    Both are 0 where the data is NaN.
    """
    sums = full(registers, 0.0, LANES)
    for first in range(0, len(values), _WIDTH):
        left = len(values) - first
        for at in range(0, min(left, _WIDTH), LANES):
            missing = full(registers, np.nan, LANES)
            store(registers, at, load_some(data, first + at, left - at, missing))
            store(registers, _WIDTH + at, load_some(values, first + at, left - at, missing))
            prefetch(data, min(first + at + 4 * _WIDTH, len(data) - 1))
            prefetch(data, min(first + at + 4 * _WIDTH + LANES // 2, len(data) - 1))
        _run(program, registers)
        for at in range(0, min(left, _WIDTH), LANES):
            is_seen = load(registers, at, LANES) == load(registers, at, LANES)
            sums += where(is_seen, load(registers, program.term * _WIDTH + at, LANES), 0.0)
            results = where(is_seen, load(registers, program.result * _WIDTH + at, LANES), 0.0)
            store_some(values, first + at, left - at, results)
    result: float = total(sums)
    return result
