"""Cooling for the Gaussian loss: alternating least squares."""

import math
from dataclasses import dataclass, replace
from functools import reduce
from typing import NamedTuple

import numpy as np

from polyad import checks
from polyad.backends.protocol import Engine, Factors, Iterate, State
from polyad.objective.problem import Problem, Scope
from polyad.solvers.factors import as_iterate, balanced, stationarity
from polyad.solvers.stage import Context, Move, Moves, Outcome, Stage, Stop
from polyad.tensor.arrays import Doubles

# A column that is clipped to nothing keeps this much of itself, so that it can come back.
_REMNANT = 1e-8
_ROUNDING, _ROUGH_ROUNDING = 1e-15, 3e-8
# Single precision serves while a pass gains this many times its error, and pays for its copy of the
# data after this many passes.
_ROUGH_GAINS, _FEWEST_ROUGH = 30, 5
_LEAP, _CRAWL = 0.15, 0.7
_FIRST_MOMENTUM, _FASTER, _SLOWER, _MOST_MOMENTUM = 0.5, 1.1, 1.2, 0.95


@dataclass(frozen=True)
class ALS(Stage, listed=True):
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
        engine, last = context.engine, context.resumed or Move("ALS", 0, start)
        # The row solver holds a system for each lane.
        checks.fits_in_memory(f"ALS at rank {start.rank:,}", 200 * start.rank**2)
        if last.state:
            now = _Progress.restored(last.state(), engine.problem)
        else:
            factors = balanced(start.model(), engine.problem)
            is_rough = engine.gcp.can_be_rough and self.iterations >= _FEWEST_ROUGH
            now = _Progress(
                factors, factors, _FIRST_MOMENTUM * self.momentum, False, False, is_rough
            )
        kept = replace(last.iterate, event="")
        while last.iteration < self.iterations and not last.converged:
            push = now.momentum * now.is_pushed
            trial = [
                _pushed(*pair, push, engine.problem)
                for pair in zip(now.factors, now.before, strict=True)
            ]
            reached, gain = _sweep(trial, now.factors, engine, now.is_rough)
            if push and reached.objective > kept.at_worst + reached.error:
                now = now._replace(momentum=now.momentum / _SLOWER, is_pushed=False)
                reached = replace(kept, event="undone")
            else:
                # While passes still leap, their direction says little of the way ahead.
                crawls = now.is_crawling or _CRAWL * kept.kkt < reached.kkt < _LEAP
                momentum = min(_MOST_MOMENTUM, now.momentum * (_FASTER if push else 1))
                is_rough = now.is_rough and gain > _ROUGH_GAINS * reached.error
                now, kept = (
                    _Progress(trial, now.factors, momentum, crawls, crawls, is_rough),
                    reached,
                )
            last = Move("ALS", last.iteration + 1, reached, reached.kkt < self.tol, state=now.saved)
            yield last
        return Outcome(kept, Stop.CONVERGED if last.converged else Stop.BUDGET)


class _Progress(NamedTuple):
    factors: Factors
    before: Factors
    momentum: float
    is_pushed: bool
    is_crawling: bool
    is_rough: bool  # whether single precision still resolves the gains

    def saved(self) -> State:
        return {
            "both": np.stack([np.hstack(each) for each in self[:2]]),
            "rest": np.array(self[2:]),
        }

    @classmethod
    def restored(cls, state: State, problem: Problem) -> "_Progress":
        ends = np.cumsum(problem.data.tensor.shape[:-1])
        factors, before = ([f.copy() for f in np.hsplit(each, ends)] for each in state["both"])
        return cls(factors, before, *state["rest"].tolist())


def _pushed(factor: Doubles, before: Doubles, momentum: float, problem: Problem) -> Doubles:
    if not momentum:
        return factor.copy()
    ahead = factor - before
    ahead *= momentum
    ahead += factor
    return np.maximum(ahead, 0, out=ahead) if problem.nonnegative else ahead


def _sweep(factors: Factors, before: Factors, engine: Engine, rough: bool) -> tuple[Iterate, float]:
    """One pass, in place; and what it gained."""
    problem, passes = engine.problem, engine.gcp
    grams = [factor @ factor.T for factor in factors]
    gain = energy = overlap = 0.0
    added = np.zeros(len(factors[0]))
    for axis, sides in zip(
        problem.free, passes.contractions(factors, problem.free, rough), strict=True
    ):
        factor, others = factors[axis], reduce(np.multiply, grams[:axis] + grams[axis + 1 :])
        if problem.ridge:
            added = problem.ridge_terms([gram.diagonal() for gram in grams])[1][axis]
        triangles = passes.observed_grams(factors, axis, others)
        energy, overlap, change = passes.least_squares(triangles, added, sides, factor)
        gain += change
        grams[axis] = factor @ factor.T
        if np.count_nonzero(grams[axis].diagonal()) < len(factor):
            vanished = grams[axis].diagonal() == 0
            factor[vanished] = _REMNANT * before[axis][vanished]
            grams[axis] = factor @ factor.T
    squares = [gram.diagonal() for gram in grams]
    ridge = problem.ridge_terms(squares)[0] - float(added @ squares[axis]) if problem.ridge else 0.0
    objective = max(0.0, problem.data.squares - 2 * overlap + energy + ridge)
    if not math.isfinite(objective + gain):
        raise ValueError("the data or the start span too wide a range for 64-bit numbers")
    # The objective is a difference of sums that may be far larger.
    error = (_ROUGH_ROUNDING if rough else _ROUNDING) * (
        problem.data.squares + float(reduce(np.multiply, squares).sum())
    )
    return as_iterate(
        factors, problem, objective, stationarity(gain, energy, objective), error
    ), gain
