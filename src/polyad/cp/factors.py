"""Models as bare factors, the form in which ALS and gradient methods move them."""

import numpy as np

from polyad.engines import Factors, Iterate, Problem
from polyad.tensor import Model


def balanced(model: Model, problem: Problem) -> Factors:
    """Spread each weight evenly over its free columns. Fixed columns have unit length."""
    weights, units = model.normalised(norm=2)
    lengths = np.abs(weights) ** (1 / len(problem.free))
    units[problem.free[0]] *= np.sign(weights)
    columns = (unit if axis in problem.fixed else unit * lengths for axis, unit in enumerate(units))
    return [np.array(each.T, order="C") for each in columns]


def as_model(factors: Factors, problem: Problem) -> Model:
    return problem.normalised(Model(np.ones(len(factors[0])), [each.T for each in factors]))


def as_iterate(
    factors: Factors, problem: Problem, objective: float, measure: float, error: float = 0.0
) -> Iterate:
    """The factors must not change afterwards."""
    return Iterate(
        objective, len(factors[0]), lambda: as_model(factors, problem), measure, error=error
    )


def stationarity(gain: float, energy: float, objective: float) -> float:
    """How far a model is from stationary, given what a step would `gain`.

    That is the step's length relative to the model, whose `energy` is its squared length in the
    same metric. A nearly exact fit goes on further, while the gain is much of what is left.
    """
    step = (max(gain, 0) / energy) ** 0.5 if energy > 0 else 0.0
    return float(max(step, min(gain / max(abs(objective), 1e-300), 1e4 * step)))
