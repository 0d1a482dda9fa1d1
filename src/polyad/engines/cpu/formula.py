"""Functions of a loss, run over arrays: by a kernel if they can be traced, or else by NumPy."""

import threading
from collections.abc import Callable
from typing import Literal, TypeAlias

import numpy as np

from polyad.engines.problem import Problem
from polyad.kernels import formulas
from polyad.kernels.packed import Reals
from polyad.kernels.tracing import trace
from polyad.losses.loss import Values

Kind: TypeAlias = Literal["value", "gradient", "curvature"]

# Relative to a typical value. It keeps 0 log 0 finite, and is too small to matter otherwise.
_LEAST_VALUE = 1e-80
_STEP = 1e-5


class Formula:
    """`function(x, m)` gives a term to sum and a result for each cell."""

    def __init__(self, function: Callable[[Values, Values], tuple[Values, Values]]) -> None:
        self._function = function
        self.program = trace(function)
        self._local = threading.local()

    def apply(self, data: Reals, values: Reals) -> float:
        """Replace the flat `values` by the results, and sum the terms. NaN data gives zeros."""
        if data.shape != values.shape:  # Kernels check no bounds.
            raise ValueError("the model does not have the tensor's shape")
        if self.program is None:
            is_seen = ~np.isnan(data)
            with np.errstate(all="ignore"):
                terms, results = self._function(data[is_seen], values[is_seen])
                values[:] = 0
                values[is_seen] = results
                return float(np.sum(terms))
        if not hasattr(self._local, "registers"):
            self._local.registers = formulas.registers_for(self.program, values.dtype)
        readable = data.view()
        readable.setflags(write=False)  # One type of array, so that the kernel compiles once.
        return formulas.apply(self.program, self._local.registers, readable, values)


def loss_formula(problem: Problem, kind: Kind, own: int, zero: int) -> Formula:
    """`own` times the loss at a cell's data, plus `zero` times the loss at data of zero."""
    loss, typical = problem.loss, problem.typical

    def curvature(x: Values, m: Values) -> Values:
        reach = m if loss.nonnegative else abs(m) + typical
        slope = loss.derivative(x, m)
        measured = (loss.derivative(x, m + _STEP * reach) - slope) / (_STEP * reach)
        # Where a signed loss is flat or concave, its slope bounds a step instead.
        is_flat = not loss.nonnegative and not loss.zero_power
        return np.maximum(measured, abs(slope) / reach if is_flat else 0)

    def function(x: Values, m: Values) -> tuple[Values, Values]:
        m = np.maximum(m, _LEAST_VALUE * typical) if loss.nonnegative else m

        def combined(part: Callable[[Values, Values], Values]) -> Values:
            if not zero:
                return part(x, m)
            return zero * part(0 * x, m) + (part(x, m) if own else 0)

        if kind == "curvature":
            return 0.0, combined(curvature)
        return combined(loss.value), combined(loss.derivative) if kind == "gradient" else 0.0

    return Formula(function)
