"""The local maximum of |score| above a chain, to full precision."""

from dataclasses import dataclass

import numpy as np

from polyad.pca.arrays import Array, unit
from polyad.pca.methods.method import Method, Task
from polyad.pca.observed import Observed

_TOLERANCE = 1e-11
_MOST_PASSES = 200
_MOST_SWEEPS = 500
_ROUNDING = 1e-13


@dataclass(frozen=True)
class Summit(Method):
    """Climb to a local maximum: by Newton's method, or mode by mode if each has its own vector."""

    def run(self, task: Task, start: Array | None) -> Array:
        return summit(task.observed, task.random_chains(1)[:, 0] if start is None else start)


def summit(observed: Observed, chain: Array) -> Array:
    chain = np.concatenate([unit(chain[block].astype(np.float64)) for block in observed.blocks])
    return _newton(observed, chain) if observed.symmetric else _alternate(observed, chain)


def _newton(observed: Observed, vector: Array) -> Array:
    """One pass over the tensor gives the score, the gradient and the Hessian."""

    def matrix_at(point: Array) -> Array:
        return observed.contracted(observed.vectors(point[:, None]), [0, 1])[..., 0]

    matrix, damping = matrix_at(vector), 0.0
    sign = np.sign(vector @ matrix @ vector) or 1.0
    for _ in range(_MOST_PASSES):
        pull = sign * matrix @ vector
        score, length = vector @ pull, np.linalg.norm(pull)
        slope = pull - score * vector
        if np.linalg.norm(slope) <= _TOLERANCE * length:
            break
        # Minus the Hessian on the sphere, made positive along the vector itself.
        across = np.outer(vector, pull)
        curvature = (1 - observed.order) * (sign * matrix - across - across.T)
        curvature += np.outer((length - (observed.order - 1) * score) * vector, vector)
        while (step := _solve(curvature, score + damping * length, slope)) is None:
            damping = max(0.02, 3 * damping)
        trial = unit(vector + step)
        trial_matrix = matrix_at(trial)
        if sign * trial @ trial_matrix @ trial >= score * (1 - _ROUNDING):
            vector, matrix = trial, trial_matrix
            damping = damping / 4 if damping > 0.02 else 0.0
        else:
            damping = max(0.02, 4 * damping)
    return vector


def _solve(matrix: Array, shift: float, right: Array) -> Array | None:
    """The solution with `shift` on the diagonal, if that makes the matrix positive definite."""
    shifted = matrix + shift * np.eye(len(matrix))
    try:
        np.linalg.cholesky(shifted)
    except np.linalg.LinAlgError:
        return None
    return np.asarray(np.linalg.solve(shifted, right), np.float64)


def _alternate(observed: Observed, chain: Array) -> Array:
    """Each mode's best vector in turn. All modes but the last share one pass over the tensor."""
    vectors = observed.vectors(chain[:, None])
    *front, last = range(observed.order)
    for _ in range(_MOST_SWEEPS):
        before = chain.copy()
        rest = Observed(observed.contracted(vectors, front)[..., 0], symmetric=False)
        for mode in front:
            vectors[mode][:, 0] = unit(rest.contracted(vectors[:-1], [mode])[:, 0])
        vectors[last][:, 0] = unit(observed.contracted(vectors, [last])[:, 0])
        if np.linalg.norm(chain - before) <= 100 * _TOLERANCE:
            break
    return chain
