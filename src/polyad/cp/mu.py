"""Cooling: CP-APR by multiplicative updates (Chi and Kolda, 2012)."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from polyad import checks
from polyad.cp.stage import Context, Move, Moves, Outcome, Stage, Stop
from polyad.cp.starts import without_zeros
from polyad.engines import Engine, Iterate


@dataclass(frozen=True)
class MU(Stage):
    """CP-APR multiplicative updates. The objective never rises, except by a kappa step.

    Parameters
    ----------
    iterations
        The most passes over all modes.
    inner
        The most updates of one row in one pass. Each row stops on its own.
    tol
        The stage has converged once the KKT measure, max |min(B, 1 - Phi)|, is under this.
    kappa, kappa_tol
        `kappa` is added to entries of the normalised factors that are under `kappa_tol` although
        the gradient would raise them. The gradient is the current one, not the last iteration's.
    """

    iterations: int = 1000
    inner: int = 10
    tol: float = 1e-4
    kappa: float = 1e-2
    kappa_tol: float = 1e-10

    def __post_init__(self) -> None:
        checks.whole_number("iterations", self.iterations, 0)
        checks.whole_number("inner", self.inner, 1, 10**9)
        for name in "tol", "kappa", "kappa_tol":
            checks.real_number(name, getattr(self, name))

    @property
    def most_moves(self) -> int:
        return self.iterations

    def advance(self, start: Iterate, context: Context) -> Moves:
        current = start
        sweeps = self._sweeps(start, context.engine)
        for iteration, current in zip(range(1, self.iterations + 1), sweeps, strict=False):
            converged = current.kkt < self.tol
            yield Move("MU", iteration, current, converged)
            if converged:
                return Outcome(current, Stop.CONVERGED)
        return Outcome(current, Stop.BUDGET)

    def _sweeps(self, start: Iterate, engine: Engine) -> Iterator[Iterate]:
        # No multiplication can raise a model that is zero at a count.
        model = start.model() if start.objective < math.inf else without_zeros(start.model())
        for iterate in engine.mu_sweeps(model, self.inner, self.tol, self.kappa, self.kappa_tol):
            if iterate.objective == math.inf:
                raise ValueError("the counts or the start span too wide a range for 64-bit numbers")
            yield iterate
