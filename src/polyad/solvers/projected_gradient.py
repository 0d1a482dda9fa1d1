"""Cooling under any loss and terms: projected gradient steps of Barzilai and Borwein's length."""

import math
from dataclasses import dataclass

import numpy as np

from polyad.backends.protocol import Factors, Iterate
from polyad.objective.problem import Scope
from polyad.objective.terms import Term
from polyad.solvers.factors import as_iterate, balanced, stationarity
from polyad.solvers.stage import Context, Move, Moves, Outcome, Stage, Stop

_SUFFICIENT_DECREASE, _TRIALS = 1e-4, 30
# A step is held to the worst of this many objectives before it (Birgin, Martinez and Raydan, 2000).
_MEMORY = 8
_LENGTHS = 1e-6, 1e6


@dataclass(frozen=True)
class ProjectedGradient(Stage):
    """Each column has one curvature for all its entries, so that a plain projection is right."""

    scope = Scope(terms=(Term,), needs_gradient=True)

    iterations: int = 1000
    tol: float = 1e-6

    def advance(self, start: Iterate, context: Context) -> Moves:
        problem, passes = context.engine.problem, context.engine.gcp

        def evaluate(factors: Factors) -> tuple[float, Factors]:
            with np.errstate(all="ignore"):  # A step too far shows in the objective.
                return problem.penalised(factors, *passes.gradient(factors))

        def inner(first: Factors, second: Factors) -> float:
            return sum(float(np.vdot(first[axis], second[axis])) for axis in problem.free)

        def stepped(length: float) -> Factors:
            moved = list(factors)
            for axis in problem.free:
                ahead = factors[axis] - length * slopes[axis] / metric[axis]
                moved[axis] = problem.projected(axis, ahead)
            return moved

        factors = balanced(problem.normalised(start.model()), problem)
        objective, slopes = evaluate(factors)
        recent, length, best = [objective], 1 / len(problem.free), start
        for iteration in range(1, self.iterations + 1):
            if iteration % _MEMORY == 1:
                means = [each.mean(axis=1, keepdims=True) for each in passes.curvatures(factors)]
                metric = [np.maximum(each, 1e-12 * each.max() + 1e-300) for each in means]
            gain = -inner(slopes, list(map(np.subtract, stepped(1.0), factors)))
            energy = inner(factors, list(map(np.multiply, metric, factors))) / len(problem.free)
            measure = stationarity(gain, energy, objective)
            reached = as_iterate(factors, problem, objective, measure)
            best = reached if objective <= min(recent) and objective <= best.objective else best
            yield Move("ProjectedGradient", iteration, reached, measure < self.tol)
            if measure < self.tol:
                return Outcome(reached, Stop.CONVERGED)
            for _ in range(_TRIALS):
                trial = stepped(length)
                step = list(map(np.subtract, trial, factors))
                value, ahead = evaluate(trial)
                is_finite = math.isfinite(value + inner(ahead, ahead))
                if is_finite and value <= max(recent) + _SUFFICIENT_DECREASE * inner(slopes, step):
                    break
                length /= 3
            else:
                return Outcome(best, Stop.STALLED)
            bend = inner(step, list(map(np.subtract, ahead, slopes)))
            size = inner(step, list(map(np.multiply, metric, step)))
            length = float(np.clip(size / bend if bend > 0 else 3 * length, *_LENGTHS))
            factors, objective, slopes = trial, value, ahead
            recent = [*recent[1 - _MEMORY :], objective]
        return Outcome(best, Stop.BUDGET)
