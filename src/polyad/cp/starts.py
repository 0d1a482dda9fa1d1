"""Models to start from."""

import math

import numpy as np

from polyad.engines import Problem
from polyad.tensor import Model

# The share of a column that is spread evenly to take its zeros away.
_LIFT = 1e-6


def random_start(problem: Problem, rank: int, random: np.random.Generator) -> Model:
    """Uniform entries if nonnegative, or else normal ones, at the scale of the data."""
    modes, cells = problem.modes, math.prod(float(len(mode)) for mode in problem.modes)
    if problem.nonnegative:
        factors = [1 - random.random((len(mode), rank)) for mode in modes]
        is_plain = problem.is_poisson and not problem.data.missing
        weight = (problem.data.total if is_plain else problem.typical * cells) / rank
    else:
        factors = [random.standard_normal((len(mode), rank)) for mode in modes]
        weight = 0.3 * problem.typical * math.sqrt(cells / rank)
    units = problem.normalised((np.ones(rank), factors)).factors
    return Model(np.full(rank, weight), units, modes)


def without_zeros(model: Model, problem: Problem, lift: float = _LIFT) -> Model:
    """Nearly the same model, but with positive weights and free factors."""
    weights, factors = model.normalised()
    weights = weights + lift * weights.mean() if weights.any() else np.ones(model.rank)
    for axis in problem.free:
        factors[axis] += lift / len(factors[axis])
    return Model(weights, factors, model.modes)
