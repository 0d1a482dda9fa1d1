"""Components that grow without bound, because the objective has no minimum at this rank."""

import math

import numpy as np

from polyad.analysis.matching import cosines
from polyad.engines import Problem
from polyad.tensor import Model

# Components cancel if a blend of them keeps less than this share of its squared length. For a
# pair, that is a product of cosines under -0.9.
_CANCELLED = 0.1
_INVOLVED = 0.2
# Times the largest observed value.
_BEYOND_THE_DATA = 30


def diverging(model: Model, problem: Problem) -> tuple[int, ...]:
    """Those that cancel one another, or that reach values which no data can call for."""
    limit = problem.loss.saturation
    if limit == math.inf and problem.data.missing:
        values = problem.data.values
        limit = _BEYOND_THE_DATA * problem.loss.link(max(values.max(), -values.min()))
    found = model.weights > limit  # No entry of a normalised column exceeds 1.
    if found.any():
        found = model.weights * math.prod(abs(each).max(axis=0) for each in model.factors) > limit
    # A matrix's components can be mixed at will, so their cancelling means nothing.
    if not problem.nonnegative and len(problem.free) > 2:
        alike = cosines(model, model)
        squares, blends = np.linalg.eigh(alike)
        whole = math.sqrt(max(0, float(model.weights @ alike @ model.weights)))
        for blend in blends.T[squares < _CANCELLED]:
            # Twins have such a blend too, but the model's own weights do not follow it.
            if abs(blend @ model.weights) > whole / 2:
                found |= (blend * np.sign(blend @ model.weights)) > _INVOLVED
    return tuple(np.flatnonzero(found).tolist())
