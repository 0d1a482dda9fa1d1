"""From a NumPy function of x and m to a list of operations. This file imports no Numba.

Kernels interpret that list. So a loss is written once, and a user's own compiles nothing.
"""

from collections.abc import Callable
from enum import IntEnum, auto
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import NDArray


class Op(IntEnum):
    ADD = auto()
    SUBTRACT = auto()
    MULTIPLY = auto()
    DIVIDE = auto()
    MAXIMUM = auto()
    MINIMUM = auto()
    LESS = auto()
    EQUAL = auto()
    WHERE = auto()
    ABSOLUTE = auto()
    SQRT = auto()
    LOG = auto()
    LOG1P = auto()
    EXP = auto()
    EXPM1 = auto()


_KEEPING_TRUTH = {Op.MULTIPLY, Op.MAXIMUM, Op.MINIMUM, Op.WHERE, Op.ABSOLUTE}
#: The numbers in a step: its operation, and the registers of its result and of three operands.
STEP = 5


class Program(NamedTuple):
    """Registers 0 and 1 hold x and m. Two results are read: a `term` to sum, and a `result`."""

    steps: NDArray[np.int64]
    initial: NDArray[np.float64]  # by register: a constant's value
    term: int
    result: int


EMPTY = Program(np.zeros(0, np.int64), np.zeros(2), 0, 0)


class _Tape:
    def __init__(self) -> None:
        self.initial = [0.0, 0.0]
        self.steps: list[int] = []
        self._truths: set[int] = set()
        self._known: dict[object, int] = {}

    def register(self, value: Any) -> int:
        if isinstance(value, _Symbol):
            return value.register
        if np.ndim(value) > 0:
            raise TypeError("an array cannot be traced")
        return self._new(float(value), float(value))[0]

    def record(self, op: Op, *operands: Any) -> "_Symbol":
        registers = (*map(self.register, operands), 0, 0)[:3]
        are_truths = self._truths.issuperset(registers[op == Op.WHERE : len(operands)])
        op = Op.MAXIMUM if op == Op.ADD and are_truths else op  # As NumPy adds booleans.
        result, is_new = self._new((op, registers), 0.0)
        if op in {Op.LESS, Op.EQUAL} or (are_truths and op in _KEEPING_TRUTH):
            self._truths.add(result)
        if is_new:
            self.steps += [op, result, *registers]
        return _Symbol(self, result)

    def _new(self, key: object, initial: float) -> tuple[int, bool]:
        if is_new := key not in self._known:
            self._known[key] = len(self.initial)
            self.initial.append(initial)
        return self._known[key], is_new


def _power(base: Any, exponent: Any) -> Any:
    if isinstance(exponent, _Symbol):
        raise TypeError("a varying exponent cannot be traced")
    if exponent < 0:
        return 1 / _power(base, -exponent)
    if exponent in {0, 0.5, 1}:
        return 1.0 if exponent == 0 else np.sqrt(base) if exponent < 1 else base
    if exponent <= 64 and 2 * exponent == int(2 * exponent):
        return _power(base, exponent - 1) * base
    return np.exp(exponent * np.log(base))


def _tanh(value: Any) -> Any:
    shortfall = np.expm1(-2 * abs(value))
    return -np.sign(value) * shortfall / (2 + shortfall)


#: Other functions, in terms of the operations. Truth is 1 or 0.
_DERIVED: dict[str, Callable[..., Any]] = {
    "negative": lambda a: 0 - a,
    "positive": lambda a: a,
    "fabs": abs,
    "square": lambda a: a * a,
    "reciprocal": lambda a: 1 / a,
    "power": _power,
    "greater": lambda a, b: np.less(b, a),
    "less_equal": lambda a, b: (a < b) + (a == b),
    "greater_equal": lambda a, b: (a > b) + (a == b),
    "not_equal": lambda a, b: (a == b) == 0,
    "bitwise_and": np.minimum,
    "bitwise_or": np.maximum,
    "invert": lambda a: a == 0,
    "sign": lambda a: 1.0 * (a > 0) - (a < 0),
    "clip": lambda a, low, high: np.minimum(np.maximum(a, low), high),
    "logaddexp": lambda a, b: np.maximum(a, b) + np.log1p(np.exp(-abs(a - b))),
    "expit": lambda a: 1 / (1 + np.exp(-a)),
    "tanh": _tanh,
}


class _Symbol(NDArrayOperatorsMixin):
    def __init__(self, tape: _Tape, register: int) -> None:
        self.tape, self.register = tape, register

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        return self.__array_function__(ufunc, (), inputs, options if method == "__call__" else [0])

    def __array_function__(self, function: Any, _: Any, inputs: Any, options: Any) -> Any:
        name = function.__name__
        if not options and name.upper() in Op.__members__:
            return self.tape.record(Op[name.upper()], *inputs)
        return _DERIVED[name](*inputs) if name in _DERIVED and not options else NotImplemented

    def __array__(self, *_: Any, **__: Any) -> Any:
        raise TypeError("a conversion cannot be traced")

    def __bool__(self) -> bool:
        raise TypeError("a branch cannot be traced")


def trace(function: Callable[[Any, Any], tuple[Any, Any]]) -> Program | None:
    """The program for a function that returns a term and a result, if it can be traced."""
    tape = _Tape()
    try:
        term, result = map(tape.register, function(_Symbol(tape, 0), _Symbol(tape, 1)))
    except Exception:  # A user's function may ask anything of its arrays.
        return None
    return Program(np.array(tape.steps, np.int64), np.array(tape.initial), term, result)
