"""Components that grow without bound, because the objective has no minimum at this rank."""

import math

import numpy as np

from polyad.objective.problem import Problem
from polyad.tensor import Model
from polyad.tensor.matching import cosines

# Components cancel if a blend of them keeps less than this share of its squared length. For a
# pair, that is a product of cosines under -0.9; or under -0.97, if the fit has converged.
_CANCELLED, _CANCELLED_AT_REST = 0.1, 0.03
_INVOLVED = 0.2
# Times the largest observed value.
_BEYOND_THE_DATA = 30


def diverging(model: Model, problem: Problem, converged: bool) -> tuple[int, ...]:
    """Those that cancel one another, or that reach values which no data can call for."""
    limit = problem.loss.saturation
    if limit == math.inf and problem.data.missing:
        values = problem.data.values
        limit = _BEYOND_THE_DATA * problem.loss.link(max(values.max(), -values.min()))
    found = model.weights > limit  # No entry of a normalised column exceeds 1.
    if found.any():
        found = model.peaks > limit
    # A matrix's components can be mixed at will, so their cancelling means nothing.
    if not problem.nonnegative and len(problem.free) > 2:
        alike = cosines(model, model)
        squares, blends = np.linalg.eigh(alike)
        whole = math.sqrt(max(0, float(model.weights @ alike @ model.weights)))
        for blend in blends.T[squares < (_CANCELLED_AT_REST if converged else _CANCELLED)]:
            # Twins have such a blend too, but the model's own weights do not follow it.
            if abs(blend @ model.weights) > whole / 2:
                found |= (blend * np.sign(blend @ model.weights)) > _INVOLVED
    return tuple(np.flatnonzero(found).tolist())
