"""Which of a tensor's modes can be swapped without changing it."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from polyad.pca.arrays import Array, slab_rows

Groups: TypeAlias = tuple[tuple[int, ...], ...]
#: Contracts each mode but the listed ones with its column.
Contraction: TypeAlias = Callable[[Sequence[Array], Sequence[int]], Array]

# Relative asymmetry that rounding explains, even in single precision.
_ROUNDING = 1e-5


def symmetric_groups(
    shape: tuple[int, ...], contracted: Contraction, squared_norm: float
) -> Groups:
    """Two modes can be swapped if random vectors in the others leave a symmetric matrix."""
    random = np.random.default_rng(0)
    probes = [random.standard_normal((n, 1)) for n in shape]

    def can_swap(one: int, other: int) -> bool:
        if shape[one] != shape[other] or shape[one] == 1:
            return max(shape) == 1
        matrix = contracted(probes, [one, other])[..., 0]
        gaps = (matrix[rows] - matrix.T[rows] for rows in slab_rows(matrix.shape, 2**16))
        return sum(float(np.vdot(gap, gap)) for gap in gaps) <= _ROUNDING**2 * squared_norm

    groups: list[list[int]] = []
    for mode in range(len(shape)):
        home = next((group for group in groups if can_swap(group[0], mode)), None)
        if home is None:
            groups.append(home := [])
        home.append(mode)
    return tuple(map(tuple, groups))
