"""L-BFGS's memory, in the compact form of Byrd, Nocedal and Schnabel (1994)."""

import numpy as np

from polyad.tensor.arrays import Doubles


class Memory:
    """The last few steps, and the changes of the gradient over them."""

    def __init__(self, length: int, size: int, first_scale: float) -> None:
        self._steps, self._changes = np.zeros((length, size)), np.zeros((length, size))
        self._curvatures = np.zeros(length)
        # Of the triangle of each step times the changes that came with or after it. Slots are
        # reused in turn, and dropping a triangle's oldest row and column drops its inverse's.
        self._inverse = np.zeros((length, length))
        self._first_scale = first_scale
        self.count = 0

    def forget(self) -> None:
        self._steps[:] = self._changes[:] = self._inverse[:] = self.count = 0

    def remember(self, step: Doubles, change: Doubles) -> None:
        """A step along which the objective is not convex is left out."""
        if (curvature := step @ change) > 0:
            slot = self.count % len(self._steps)
            self._steps[slot], self._changes[slot], self._curvatures[slot] = step, change, curvature
            self._inverse[slot] = self._inverse[:, slot] = 0
            self._inverse[:, slot] = self._inverse @ (self._steps @ change) / -curvature
            self._inverse[slot, slot] = 1 / curvature
            self.count += 1

    def newton_step(self, gradient: Doubles, guess: Doubles) -> Doubles:
        """The inverse Hessian times the gradient, given a `guess` at that inverse's diagonal."""
        last = (self.count - 1) % len(self._steps)
        guessed = (self._changes[last] * guess) @ self._changes[last]
        scale = self._curvatures[last] / guessed if guessed > 0 else self._first_scale
        firsts = self._inverse @ (self._steps @ gradient)
        result: Doubles = (gradient - firsts @ self._changes) * guess * scale
        seconds = (self._curvatures * firsts - self._changes @ result) @ self._inverse
        result += seconds @ self._steps
        return result
