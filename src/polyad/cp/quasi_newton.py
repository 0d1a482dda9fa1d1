"""L-BFGS's memory, in the compact form of Byrd, Nocedal and Schnabel (1994)."""

from collections.abc import Callable

import numpy as np

from polyad.tensor.observations import Doubles


class Memory:
    """The last few steps, and the changes of the gradient over them."""

    def __init__(self, length: int, size: int, first_scale: float) -> None:
        self._steps, self._changes = np.zeros((length, size)), np.zeros((length, size))
        # Each step times the changes that came with or after it. Slots are reused in turn.
        self._products = np.eye(length)
        self._first_scale = first_scale
        self.count = 0

    def forget(self) -> None:
        self._steps[:] = self._changes[:] = 0
        self._products, self.count = np.eye(len(self._products)), 0

    def remember(self, step: Doubles, change: Doubles) -> None:
        """A step along which the objective is not convex is left out."""
        if step @ change > 0:
            slot = self.count % len(self._steps)
            self._steps[slot], self._changes[slot] = step, change
            self._products[slot] = 0
            self._products[:, slot] = self._steps @ change
            self._products[slot, slot] = step @ change
            self.count += 1

    def newton_step(self, gradient: Doubles, solve: Callable[..., None]) -> Doubles:
        """The inverse Hessian times the gradient. `solve` applies a first guess at it in place."""
        if not self.count:
            solve(result := gradient.copy())
            return self._first_scale * result
        last = (self.count - 1) % len(self._steps)
        inverse = np.linalg.inv(self._products)
        firsts = inverse @ (self._steps @ gradient)
        result, change = gradient - firsts @ self._changes, self._changes[last].copy()
        solve(result, change)
        curvature = change @ self._changes[last]
        result *= self._products[last, last] / curvature if curvature > 0 else self._first_scale
        seconds = (self._products.diagonal() * firsts - self._changes @ result) @ inverse
        result += seconds @ self._steps
        return result
