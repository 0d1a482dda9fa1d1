"""How a model's numbers are shown."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from polyad.tensor import Mode

_LONG_MODE = 12


def amount(number: float) -> str:
    return f"{number:,.0f}" if 10 <= abs(number) < 1e15 else f"{number:.3g}"


class Style(NamedTuple):
    """`unit` is what the weights count, if anything. `signed` columns have unit length."""

    unit: str | None
    signed: bool = False

    def weight(self, weight: float) -> str:
        return f"weight {amount(weight)}" if self.unit is None else f"{amount(weight)} {self.unit}"

    def shares(self, column: NDArray[np.float64]) -> NDArray[np.float64]:
        return column**2 if self.signed else column

    def entry(self, entry: float, decimals: int = 0) -> str:
        return f"{entry:+.2f}" if self.signed else f"{entry:.{decimals}%}"

    def is_curve(self, mode: Mode) -> bool:
        """A long axis of measurements without labels is most often a spectrum or a time."""
        is_bare = isinstance(mode.labels, range) and len(mode) > _LONG_MODE
        return mode.ordered or (is_bare and self.unit is None)
