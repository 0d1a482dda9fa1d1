"""Maximum likelihood for tiny tensors, over a net that covers the sphere."""

import math
from dataclasses import dataclass

import numpy as np

from polyad.pca.arrays import Array
from polyad.pca.methods.method import Method, Task, best_chain
from polyad.pca.methods.summit import summit

# The order times the net's angle. Within an angle a of its maximum, a form of order p keeps
# cos(p a) of that value.
_PHASE = 1.0
_MOST_PRODUCTS = 2e10
_CHUNK = 2**14
_CANDIDATES = 4096
_CLIMBS = 30


@dataclass(frozen=True)
class Exhaustive(Method):
    """Maximum likelihood for a tiny symmetric tensor: up to n = 7 at order 3.

    It scores a net on which some point is near the best one, and climbs from the best points.

    Examples
    --------
    >>> from polyad.pca import recover, spiked
    >>> recover(spiked(4, 3, c=12, seed=0).tensor, Exhaustive(), seed=0).detected
    True
    """

    per_mode = False
    takes_start = False

    def check(self, shape: tuple[int, ...]) -> None:
        super().check(shape)
        n, order = shape[0], len(shape)
        log_points = math.log10(n) + (n - 1) * math.log10(_side(n, order))
        if log_points + order * math.log10(n) > math.log10(_MOST_PRODUCTS):
            raise ValueError(
                f"exhaustive search at size {n} and order {order} would score about "
                f"1e{log_points:.0f} points; it is for sizes up to 7 at order 3"
            )

    def run(self, task: Task, start: Array | None) -> Array:
        observed, n, order = task.observed, task.observed.size, task.observed.order
        side = _side(n, order)
        per_face = side ** (n - 1)
        best, scores = np.empty((n, 0)), np.empty(0)
        for first in range(0, per_face, _CHUNK):
            cells = np.arange(first, min(per_face, first + _CHUNK))
            grid = (2 * (cells // side ** np.arange(n - 1)[:, None] % side) + 1) / side - 1
            for face in range(n):
                points = observed.normalised(np.insert(grid, face, 1, axis=0))
                best = np.hstack([best, points])
                scores = np.concatenate([scores, np.abs(observed.scores(points))])
                kept = np.argpartition(-scores, min(_CANDIDATES, len(scores)) - 1)[:_CANDIDATES]
                best, scores = best[:, kept], scores[kept]

        for _ in range(_CLIMBS):
            pulls = observed.pull(best)
            along = np.einsum("ij,ij->j", best, pulls)
            best = observed.normalised(pulls + (order - 1) / 2 * along * best)
        return summit(observed, best_chain(observed, best))


def _side(n: int, order: int) -> int:
    """Of a grid on each face of the cube, whose centres are sqrt(n - 1) / side from any point."""
    return max(1, math.ceil(math.sqrt(n - 1) / math.sin(_PHASE / order)))
