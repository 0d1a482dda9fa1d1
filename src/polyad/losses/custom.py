"""A user's own loss."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from polyad.losses.loss import Domain, Loss, Values

Function: TypeAlias = Callable[[Values, Values], Values]

# Unround, so that no probe lands on a kink.
_PROBES = np.array([0.3183, 0.8147, 1.9021])
_STEP = 1e-6


@dataclass(frozen=True, repr=False)
class Custom(Loss):
    """A loss from two plain functions of the data `x` and the model's value `m`.

    ``loss=(value, derivative)`` is short for it. The model is kept nonnegative if the loss is
    undefined for a negative `m`.

    Examples
    --------
    >>> Custom(lambda x, m: (m - x) ** 4, lambda x, m: 4 * (m - x) ** 3).nonnegative
    False
    """

    name = "custom"
    function: Function
    slope: Function

    def __post_init__(self) -> None:
        for field in "function", "slope":
            if not callable(given := getattr(self, field)):
                raise TypeError(f"a loss is two functions of x and m, not {given!r}")
            object.__setattr__(self, field, _for_arrays(given))

    def value(self, x: Values, m: Values) -> Values:
        return self.function(x, m)

    def derivative(self, x: Values, m: Values) -> Values:
        return self.slope(x, m)

    @property
    def nonnegative(self) -> bool:
        with np.errstate(all="ignore"), contextlib.suppress(ValueError, TypeError):
            return not np.isfinite(self.value(np.ones(3), -_PROBES)).all()
        return True

    @property
    def accepted(self) -> Domain:
        def accepts(x: Values) -> Values:
            with np.errstate(all="ignore"):
                near, far = np.full(np.shape(x), _PROBES[0]), np.nan_to_num(x) + _PROBES[0]
                return np.isfinite(self.value(x, near)) | np.isfinite(self.value(x, far))

        return Domain(accepts, "where the loss is not finite")

    def check_derivative(self, data: NDArray[np.float64], typical: float) -> None:
        """Compare the derivative with finite differences, at some of the data."""
        x, m = (each.ravel() for each in np.meshgrid(data, _PROBES * typical))
        with np.errstate(all="ignore"):
            above, below = self.value(x, m * (1 + _STEP)), self.value(x, m * (1 - _STEP))
            measured, given = (above - below) / (2 * _STEP * m), self.derivative(x, m) + 0 * m
            slack = 1e-3 * abs(measured) + 1e-8 * (abs(above) + abs(below)) / m
            wrong = np.isfinite(measured) & ~(abs(given - measured) <= slack)
        if wrong.mean() > 0.1:
            at = np.argmax(wrong)
            raise ValueError(
                f"the loss's derivative in m does not match its value: at x = {x[at]:g} and "
                f"m = {m[at]:g} it gives {given[at]:g}, but the value's slope is {measured[at]:g}"
            )

    def __str__(self) -> str:
        return self.name


def _for_arrays(function: Function) -> Function:
    """A function written for single numbers, with `math` or `if`, is made to take arrays."""
    with np.errstate(all="ignore"), contextlib.suppress(TypeError, ValueError):
        if np.shape(function(np.ones(3), _PROBES)) == (3,):
            return function
    import numba

    function(1.0, 0.5)  # A function that is simply broken shows its own error.
    compiled: Function = np.vectorize(function, [np.float64])
    with contextlib.suppress(numba.NumbaError, TypeError):
        compiled = numba.vectorize(["f8(f8, f8)"])(function)
    return compiled
