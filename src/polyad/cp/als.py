"""Cooling for the Gaussian loss: alternating least squares."""

import math
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from polyad import checks
from polyad.cp.factors import as_iterate, balanced, stationarity
from polyad.cp.scope import Scope
from polyad.cp.stage import Context, Move, Moves, Outcome, Stage, Stop
from polyad.engines import Engine, Factors, Iterate, Problem
from polyad.tensor.observations import Doubles

# A column that is clipped to nothing keeps this much of itself, so that it can come back.
_REMNANT = 1e-8
_ROUNDING = 1e-15
_LEAP, _CRAWL = 0.15, 0.7
_FIRST_MOMENTUM, _FASTER, _SLOWER, _MOST_MOMENTUM = 0.5, 1.1, 1.2, 0.95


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

    scope, descends = Scope.LEAST_SQUARES, True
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
        is_crawling = False
        for iteration in range(1, self.iterations + 1):
            is_pushed = momentum > 0 and before is not factors
            trial = [
                _pushed(*pair, momentum, problem) for pair in zip(factors, before, strict=True)
            ]
            reached = _sweep(trial, factors, context.engine)
            if is_pushed and reached.objective > kept.objective + reached.error:
                before, momentum = factors, momentum / _SLOWER
                yield Move("ALS", iteration, replace(kept, event="undone"))
                continue
            # While passes still leap, their direction says little of the way ahead.
            is_crawling = is_crawling or _CRAWL * kept.kkt < reached.kkt < _LEAP
            before, factors, kept = factors if is_crawling else trial, trial, reached
            momentum = min(_MOST_MOMENTUM, momentum * _FASTER) if is_pushed else momentum
            yield Move("ALS", iteration, kept, kept.kkt < self.tol)
            if kept.kkt < self.tol:
                return Outcome(kept, Stop.CONVERGED)
        return Outcome(kept, Stop.BUDGET)


def _pushed(factor: Doubles, before: Doubles, momentum: float, problem: Problem) -> Doubles:
    ahead = factor - before
    ahead *= momentum
    ahead += factor
    return np.maximum(ahead, 0, out=ahead) if problem.nonnegative else ahead


def _sweep(factors: Factors, before: Factors, engine: Engine) -> Iterate:
    """One pass, in place."""
    problem, passes = engine.problem, engine.passes
    grams = [factor @ factor.T for factor in factors]
    gain = energy = overlap = 0.0
    added = np.zeros(len(factors[0]))
    for axis, sides in zip(problem.free, passes.contractions(factors, problem.free), strict=True):
        factor, others = factors[axis], reduce(np.multiply, grams[:axis] + grams[axis + 1 :])
        if problem.ridge:
            added = problem.penalties([gram.diagonal() for gram in grams])[1][axis]
        triangles = passes.observed_grams(factors, axis, others)
        energy, overlap, change = passes.least_squares(triangles, added, sides, factor)
        gain += change
        grams[axis] = factor @ factor.T
        if np.count_nonzero(grams[axis].diagonal()) < len(factor):
            vanished = grams[axis].diagonal() == 0
            factor[vanished] = _REMNANT * before[axis][vanished]
            grams[axis] = factor @ factor.T
    squares = [gram.diagonal() for gram in grams]
    ridge = problem.penalties(squares)[0] - float(added @ squares[axis]) if problem.ridge else 0.0
    objective = max(0.0, problem.data.squares - 2 * overlap + energy + ridge)
    if not math.isfinite(objective + gain):
        raise ValueError("the data or the start span too wide a range for 64-bit numbers")
    # The objective is a difference of sums that may be far larger.
    error = _ROUNDING * (problem.data.squares + float(reduce(np.multiply, squares).sum()))
    return as_iterate(factors, problem, objective, stationarity(gain, energy, objective), error)
