"""A symmetric, positive system in each lane. Matrices are lower triangles, row by row."""

from polyad.kernels.compiling import inlined
from polyad.kernels.memory import get, put
from polyad.kernels.packed import Reals
from polyad.kernels.vector import maximum, square_root


@inlined
def entry(row: int, column: int) -> int:
    """Where a lower triangle keeps this entry."""
    return row * (row + 1) // 2 + column


@inlined
def factorise(matrix: Reals, size: int, least_pivot: float) -> None:
    """Replace a matrix by its Cholesky factor, with the diagonal inverted."""
    for i in range(size):
        for j in range(i + 1):
            rest = get(matrix, entry(i, j))
            for k in range(j):
                rest -= get(matrix, entry(i, k)) * get(matrix, entry(j, k))
            if j < i:
                put(matrix, entry(i, j), rest * get(matrix, entry(j, j)))
            else:
                put(matrix, entry(i, i), 1.0 / square_root(maximum(rest, least_pivot)))


@inlined
def substitute(factor: Reals, side: Reals, size: int) -> None:
    """Replace a right-hand side by the solution."""
    for i in range(size):
        rest = get(side, i)
        for k in range(i):
            rest -= get(factor, entry(i, k)) * get(side, k)
        put(side, i, rest * get(factor, entry(i, i)))
    for i in range(size - 1, -1, -1):
        solved = get(side, i) * get(factor, entry(i, i))
        put(side, i, solved)
        for k in range(i):
            put(side, k, get(side, k) - get(factor, entry(i, k)) * solved)
