"""Running a traced formula over arrays, several vectors to each of its operations."""

import numpy as np
from numpy.typing import DTypeLike

from polyad.kernels.compiling import inlined, kernel
from polyad.kernels.functions import logarithm, split_exponential
from polyad.kernels.memory import load, store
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

_WIDTH = 4 * LANES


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
    for step in range(len(program.steps) // STEP):
        op, target = program.steps[step * STEP], program.steps[step * STEP + 1] * _WIDTH
        first, second = program.steps[step * STEP + 2], program.steps[step * STEP + 3]
        if op >= Op.LOG:
            for lane in range(0, _WIDTH, LANES):
                value = load(registers, first * _WIDTH + lane, LANES)
                if op >= Op.EXP:
                    value = _exp(value, op == Op.EXPM1, 87.0 if registers.itemsize == 4 else 708.0)
                else:
                    value = _log(value, op == Op.LOG1P)
                store(registers, target + lane, value)
            continue
        a, b = load(registers, first * _WIDTH, _WIDTH), load(registers, second * _WIDTH, _WIDTH)
        if op == Op.ADD:
            a += b
        elif op == Op.SUBTRACT:
            a -= b
        elif op == Op.MULTIPLY:
            a *= b
        elif op == Op.DIVIDE:
            a /= b
        elif op == Op.MAXIMUM:
            a = maximum(b, a)
        elif op == Op.MINIMUM:
            a = minimum(b, a)
        elif op == Op.LESS:
            a = where(a < b, full(registers, 1.0, _WIDTH), 0.0)
        elif op == Op.EQUAL:
            a = where(a == b, full(registers, 1.0, _WIDTH), 0.0)
        elif op == Op.WHERE:
            a = where(a == 0.0, load(registers, program.steps[step * STEP + 4] * _WIDTH, _WIDTH), b)
        elif op == Op.ABSOLUTE:
            a = absolute(a)
        else:
            a = square_root(a)
        store(registers, target, a)


@kernel
def apply(program: Program, registers: Reals, data: Reals, values: Reals) -> float:
    """Replace the model's `values` by the result, and return the terms' sum.

    Both are 0 where the data is NaN.
    """
    sums = full(registers, 0.0, _WIDTH)
    for at in range(0, len(values), _WIDTH):
        left = len(values) - at
        if left >= _WIDTH:
            store(registers, 0, load(data, at, _WIDTH))
            store(registers, _WIDTH, load(values, at, _WIDTH))
        else:
            for lane in range(_WIDTH):
                registers[lane] = data[at + lane] if lane < left else np.nan
                registers[_WIDTH + lane] = values[at + lane] if lane < left else 1.0
        _run(program, registers)
        is_seen = load(registers, 0, _WIDTH) == load(registers, 0, _WIDTH)
        sums += where(is_seen, load(registers, program.term * _WIDTH, _WIDTH), 0.0)
        results = where(is_seen, load(registers, program.result * _WIDTH, _WIDTH), 0.0)
        if left >= _WIDTH:
            store(values, at, results)
        else:
            store(registers, 0, results)
            for lane in range(left):
                values[at + lane] = registers[lane]
    result: float = total(sums)
    return result
