"""Cooling for the Gaussian loss: alternating least squares."""

import math
from dataclasses import dataclass, replace

import numpy as np

from polyad import checks
from polyad.cp.factors import as_iterate, balanced, stationarity
from polyad.cp.scope import Scope
from polyad.cp.stage import Context, Move, Moves, Outcome, Stage, Stop
from polyad.engines import Engine, Factors, Iterate

# A column that is clipped to nothing keeps this much of itself, so that it can come back.
_REMNANT = 1e-8
_ROUNDING = 1e-15
_FIRST_MOMENTUM, _FASTER, _SLOWER, _MOST_MOMENTUM = 0.4, 1.08, 1.5, 1.0


@dataclass(frozen=True)
class ALS(Stage):
    """Solve for each mode in turn. The objective never rises.

    It honours ``fit(nonnegative=True)``, by coordinate descent within each mode.

    Parameters
    ----------
    iterations
        The most passes over all modes.
    tol
        The stage has converged once a pass changes the model by less than this share.
    momentum
        Begin each pass further along the last one's change; a pass that ends worse is undone.
    """

    scope = Scope.LEAST_SQUARES
    iterations: int = 1000
    tol: float = 1e-6
    momentum: bool = True

    def __post_init__(self) -> None:
        checks.whole_number("iterations", self.iterations, 0)
        checks.real_number("tol", self.tol)
        checks.flag("momentum", self.momentum)

    @property
    def most_moves(self) -> int:
        return self.iterations

    def advance(self, start: Iterate, context: Context) -> Moves:
        problem, kept = context.engine.problem, start
        factors = before = balanced(start.model(), problem)
        momentum = _FIRST_MOMENTUM if self.momentum else 0.0
        for iteration in range(1, self.iterations + 1):
            is_pushed = momentum > 0 and before is not factors
            trial = list(map(np.copy, factors))
            for axis in problem.free if is_pushed else ():
                trial[axis] += momentum * (factors[axis] - before[axis])
                if problem.nonnegative:
                    np.maximum(trial[axis], 0, out=trial[axis])
            reached = _sweep(trial, context.engine)
            if is_pushed and reached.objective > kept.objective + reached.error:
                before, momentum = factors, momentum / _SLOWER
                yield Move("ALS", iteration, replace(kept, event="undone"))
                continue
            # The first pass's change says nothing of the way ahead.
            before, factors, kept = factors if iteration > 1 else trial, trial, reached
            momentum = min(_MOST_MOMENTUM, momentum * _FASTER)
            yield Move("ALS", iteration, kept, kept.kkt < self.tol)
            if kept.kkt < self.tol:
                return Outcome(kept, Stop.CONVERGED)
        return Outcome(kept, Stop.BUDGET)


def _sweep(factors: Factors, engine: Engine) -> Iterate:
    """One pass, in place."""
    problem, passes = engine.problem, engine.passes
    grams = [factor @ factor.T for factor in factors]
    gain = energy = overlap = 0.0
    for axis, sides in zip(problem.free, passes.contractions(factors, problem.free), strict=True):
        factor, others = factors[axis], math.prod(grams[:axis] + grams[axis + 1 :])
        added = problem.penalties([gram.diagonal() for gram in grams])[1][axis]
        before = factor.copy()
        triangles = passes.observed_grams(factors, axis, np.asarray(others))
        energy, overlap, change = passes.least_squares(triangles, added, sides, factor)
        gain += change
        grams[axis] = factor @ factor.T
        if not grams[axis].diagonal().all():
            vanished = grams[axis].diagonal() == 0
            factor[vanished] = _REMNANT * before[vanished]
            grams[axis] = factor @ factor.T
    squares = [gram.diagonal() for gram in grams]
    ridge = problem.penalties(squares)[0] - float(added @ squares[axis]) if problem.ridge else 0.0
    objective = max(0.0, problem.data.squares - 2 * overlap + energy + ridge)
    if not math.isfinite(objective + gain):
        raise ValueError("the data or the start span too wide a range for 64-bit numbers")
    # The objective is a difference of sums that may be far larger.
    error = _ROUNDING * (problem.data.squares + float(np.sum(math.prod(squares))))
    return as_iterate(factors, problem, objective, stationarity(gain, energy, objective), error)
