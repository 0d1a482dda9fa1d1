"""A start read off the leading eigenvectors of the pairwise marginals."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from polyad.backends.protocol import Matrix
from polyad.solvers.em import Edit, shared_out
from polyad.solvers.stage import Context

# Products use einsum, not BLAS, which would start threads of its own.

# Degrees are raised by this share of their mean, so that no eigenvector sits on a few rare rows.
_REGULARISER = 0.3
_SPARE_VECTORS = 4
_ROUNDS, _FILTER_DEGREE = 3, 4
_EVENTS_PER_CLUSTER = 100
_LLOYD_ROUNDS = 4
# A row is e^4 times likelier under a cluster that it points at than under an orthogonal one.
_SHARPNESS = 4


@dataclass(frozen=True)
class EventClusters(Edit):
    """`Spectral` for counts, with `extra` more components than the fit's rank."""

    extra: int = 0

    @property
    def _name(self) -> str:
        return "Spectral"

    def _edited(self, counts: Matrix, context: Context) -> Matrix:
        em, clusters = context.engine.em, context.rank + self.extra
        values, vectors = leading_eigenvectors(context, context.rank)
        rows = vectors * np.sqrt(np.maximum(values, 0), dtype=np.float32)
        events = em.sample_events(_EVENTS_PER_CLUSTER * clusters, context.random)
        centres = _cluster(_unit(rows[events].sum(axis=1)), clusters, context.random)
        affinities = np.einsum("ik,ck->ic", _unit(rows), centres)
        return shared_out(em.marginals, np.exp(_SHARPNESS * affinities))


def leading_eigenvectors(context: Context, count: int) -> tuple[NDArray[np.float64], Matrix]:
    """Solve A v = w D v, for A the sum of the marginals of all pairs of distinct modes.

    This is subspace iteration with a Chebyshev filter. A start needs no more than a few rounds.
    """
    em, sizes = context.engine.em, list(map(len, context.engine.modes))
    degrees = em.marginals
    means = np.repeat(degrees.sum() / len(sizes) / np.array(sizes, np.float32), sizes)[:, None]
    scales: Matrix = (degrees + _REGULARISER * means) ** -0.5

    def operator(vectors: Matrix) -> Matrix:
        scaled = scales * vectors
        return scales * (em.sum_neighbours(scaled) - degrees * scaled)

    shape = len(degrees), count + _SPARE_VECTORS
    vectors: Matrix = context.random.standard_normal(shape, np.float32) * (degrees > 0)
    values = np.zeros(1)
    for _ in range(_ROUNDS):
        basis = _orthonormal(_filtered(operator, vectors, max(0.0, float(values[-1]))))
        values, rotation = np.linalg.eigh(np.einsum("ia,ib->ab", basis, operator(basis)))
        values, rotation = values[::-1], np.ascontiguousarray(rotation[:, ::-1])
        vectors = np.einsum("ia,ab->ib", basis, rotation)
    return values[:count], vectors[:, :count] * scales


def _filtered(operator: Callable[[Matrix], Matrix], vectors: Matrix, cut: float) -> Matrix:
    """Damp the eigenvalues from -1, the least there is, up to `cut`."""
    centre, radius = (cut - 1) / 2, (cut + 1) / 2
    before, current = vectors, (operator(vectors) - centre * vectors) / radius
    for _ in range(_FILTER_DEGREE - 1):
        before, current = current, (operator(current) - centre * current) * (2 / radius) - before
    return current


def _orthonormal(vectors: Matrix) -> Matrix:
    wide = vectors.astype(np.float64)
    squares, axes = np.linalg.eigh(np.einsum("ia,ib->ab", wide, wide))
    kept = squares > 1e-13 * squares[-1]
    transform = np.ascontiguousarray(axes[:, kept] / np.sqrt(squares[kept]))
    basis: Matrix = np.einsum("ia,ab->ib", wide, transform).astype(np.float32)
    return basis


def _unit(points: Matrix) -> Matrix:
    lengths: Matrix = np.sqrt(np.einsum("ik,ik->i", points, points))
    return points / (lengths[:, None] + 1e-30)


def _cluster(points: Matrix, clusters: int, random: np.random.Generator) -> Matrix:
    """k-means++ (Arthur and Vassilvitskii, 2007) on the unit sphere."""
    centres = np.empty((clusters, points.shape[1]), np.float32)
    distances = np.ones(len(points))
    for centre in centres:
        ends = np.cumsum(np.maximum(distances, 1e-12))
        centre[:] = points[np.searchsorted(ends, random.random() * ends[-1])]
        distances = np.minimum(distances, 1 - np.einsum("ik,k->i", points, centre))
    for _ in range(_LLOYD_ROUNDS):
        nearest = np.einsum("ik,ck->ic", points, centres).argmax(axis=1)
        for sums, column in zip(centres.T, points.T, strict=True):
            # A centre that has lost its points stays where it was.
            sums[:] = np.bincount(nearest, column, clusters) + 1e-3 * sums
        centres = _unit(centres)
    return centres
