"""An upper bound on a loss of events, under which zeros cost nothing to sum."""

from dataclasses import dataclass

import numpy as np

from polyad.losses.loss import Loss, Values

#: Stored in a sparse tensor for a zero that is to have its exact loss.
EXACT_ZERO = 1e-200


@dataclass(frozen=True)
class Bounded(Loss):
    """At a zero, `loss` is concave in m. Its tangent at 0 lies above it, by order m ** 2."""

    name = "bounded"
    loss: Loss

    def value(self, x: Values, m: Values) -> Values:
        return np.where(x > 0, self.loss.value(x, m), self._slope * m)

    def derivative(self, x: Values, m: Values) -> Values:
        return np.where(x > 0, self.loss.derivative(x, m), self._slope)

    def guess(self, x: Values, average: float) -> Values:
        return self.loss.guess(x, average)

    @property
    def zero_power(self) -> int:
        return 1

    @property
    def _slope(self) -> float:
        return float(self.loss.derivative(0.0, 1e-30))
