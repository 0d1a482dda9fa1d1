"""Random starts, and models as the bare factors that ALS and gradient methods move."""

import numpy as np

from polyad.backends.protocol import Factors, Iterate
from polyad.objective.problem import Problem
from polyad.tensor import Model
from polyad.tensor.arrays import unit_columns

# The share of a column that is spread evenly to take its zeros away.
_LIFT = 1e-6


def random_start(problem: Problem, rank: int, random: np.random.Generator) -> Model:
    """Uniform entries if nonnegative, or else normal ones, at the scale of the data."""
    modes = problem.modes
    if problem.nonnegative:
        factors = [1 - random.random((len(mode), rank)) for mode in modes]
    else:
        factors = [random.standard_normal((len(mode), rank)) for mode in modes]
    units = problem.normalised((np.ones(rank), factors)).factors
    return Model(np.full(rank, problem.start_weight(rank)), units, modes)


def without_zeros(model: Model, problem: Problem, lift: float = _LIFT) -> Model:
    """Nearly the same model, but with positive weights and free factors."""
    weights, factors = model.normalised()
    weights = weights + lift * weights.mean() if weights.any() else np.ones(model.rank)
    for axis in problem.free:
        factors[axis] += lift / len(factors[axis])
    return Model(weights, factors, model.modes)


# Models as bare factors, the form in which ALS and gradient methods move them.


def balanced(model: Model, problem: Problem) -> Factors:
    """Spread each weight evenly over its free columns. Fixed columns have unit length."""
    transposed = [np.array(factor.T, order="C") for factor in model.factors]
    weights, units = unit_columns(model.weights, [each.T for each in transposed], 2)
    lengths = np.abs(weights) ** (1 / len(problem.free))
    for axis in problem.free:
        units[axis] *= np.copysign(lengths, weights) if axis == problem.free[0] else lengths
    return [np.ascontiguousarray(unit.T) for unit in units]


def as_model(factors: Factors, problem: Problem) -> Model:
    return problem.normalised((np.ones(len(factors[0])), [each.T for each in factors]))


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
