"""Least squares for each row of a factor, a row to a lane.

Factors are flat, and transposed: all rows of one component, then of the next. So are the matrices,
by the entries of their lower triangles. One triangle alone serves every row.
"""

from typing import NamedTuple

import numpy as np

from polyad.kernels.compiling import inlined, kernel
from polyad.kernels.packed import Reals, aligned_empty
from polyad.kernels.simd import (
    LANES,
    Vector,
    full,
    get,
    load_some,
    maximum,
    put,
    square_root,
    store_some,
    total,
    where,
)
from polyad.tensor.arrays import Doubles

# A symmetric, positive system in each lane. Matrices are lower triangles, row by row.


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


# Least squares for each row of a factor, a row to a lane.


# Added to a unit diagonal, so that a singular system gets its smallest solution.
_SHRINKAGE = 1e-12
_MOST_SWEEPS = 30
# Sweeps end once one changes the rows by this share of what the first did.
_SETTLED = 1e-3


class _Scratch(NamedTuple):
    matrix: Doubles
    factor: Doubles
    scales: Doubles  # they give the matrix a unit diagonal; 0 where it has none
    side: Doubles
    before: Doubles
    solution: Doubles


def scratch_for(rank: int) -> Doubles:
    return aligned_empty(rank * (rank + 5) * LANES, np.float64)


@inlined
def _divided(memory: Doubles, rank: int) -> _Scratch:
    matrix, vector = entry(rank, 0) * LANES, rank * LANES
    rest = memory[2 * matrix :]
    return _Scratch(
        memory, memory[matrix:], rest, rest[vector:], rest[2 * vector :], rest[3 * vector :]
    )


@inlined
def _fetch(array: Doubles, place: int, rows: int, first: int) -> Vector:
    return load_some(array, place * rows + first, rows - first, full(array, 0.0, LANES))


@inlined
def _load_matrix(matrices: Doubles, added: Doubles, rows: int, first: int, work: _Scratch) -> None:
    rank = len(added)
    is_shared = len(matrices) == entry(rank, 0)
    for at in range(entry(rank, 0)):
        own = full(added, matrices[at], LANES) if is_shared else _fetch(matrices, at, rows, first)
        put(work.matrix, at, own)
    for r in range(rank):
        diagonal = get(work.matrix, entry(r, r)) + added[r]
        put(work.matrix, entry(r, r), diagonal)
        put(work.scales, r, where(diagonal > 0.0, 1.0 / square_root(diagonal), 0.0))


@inlined
def _factorise(work: _Scratch, rank: int) -> None:
    for i in range(rank):
        for j in range(i):
            scaled = get(work.matrix, entry(i, j)) * get(work.scales, i) * get(work.scales, j)
            put(work.factor, entry(i, j), scaled)
        put(work.factor, entry(i, i), full(work.factor, 1.0 + _SHRINKAGE, LANES))
    factorise(work.factor, rank, _SHRINKAGE)


@inlined
def _solve(work: _Scratch, rank: int) -> None:
    for r in range(rank):
        put(work.solution, r, get(work.side, r) * get(work.scales, r))
    substitute(work.factor, work.solution, rank)
    for r in range(rank):
        put(work.solution, r, get(work.solution, r) * get(work.scales, r))


@inlined
def _descend(work: _Scratch, rank: int) -> None:
    """Nonnegative least squares by coordinate descent from the rows as they were."""
    first_change = 0.0
    for sweep in range(_MOST_SWEEPS):
        changes = full(work.side, 0.0, LANES)
        for r in range(rank):
            rest = get(work.side, r)
            for k in range(r + 1, rank):
                rest -= get(work.matrix, entry(k, r)) * get(work.solution, k)
            for k in range(r):
                rest -= get(work.matrix, entry(r, k)) * get(work.solution, k)
            moved = maximum(rest * get(work.scales, r) * get(work.scales, r), 0.0)
            step = moved - get(work.solution, r)
            changes += step * step * get(work.matrix, entry(r, r))
            put(work.solution, r, moved)
        first_change = total(changes) if sweep == 0 else first_change
        if not total(changes) > _SETTLED * first_change:
            break


@inlined
def _quadratic(matrix: Doubles, vectors: Doubles, rank: int) -> Vector:
    result = full(matrix, 0.0, LANES)
    for i in range(rank):
        inner = 0.5 * get(matrix, entry(i, i)) * get(vectors, i)
        for j in range(i):
            inner += get(matrix, entry(i, j)) * get(vectors, j)
        result += inner * get(vectors, i)
    return 2.0 * result


@kernel
def least_squares(
    grams: Doubles, added: Doubles, sides: Doubles, factor: Doubles, bounded: bool, memory: Doubles
) -> tuple[float, float, float]:
    """Give each row a of `factor` the least a'Ga - 2 a'b, with `added` on the diagonal of G.

    Returns the sums of a'Ga and of a'b, and of d'Gd for the change d.
    """
    rank, rows = len(added), len(factor) // len(added)
    work = _divided(memory, rank)
    energy = overlap = change = full(memory, 0.0, LANES)
    for first in range(0, rows, LANES):
        if first == 0 or len(grams) > entry(rank, 0):
            _load_matrix(grams, added, rows, first, work)
            if not bounded:
                _factorise(work, rank)
        for r in range(rank):
            put(work.side, r, _fetch(sides, r, rows, first))
            put(work.before, r, _fetch(factor, r, rows, first))
            put(work.solution, r, get(work.before, r))
        if bounded:
            _descend(work, rank)
        else:
            _solve(work, rank)
        for r in range(rank):
            store_some(factor, r * rows + first, rows - first, get(work.solution, r))
            put(work.before, r, get(work.solution, r) - get(work.before, r))
            overlap += get(work.solution, r) * get(work.side, r)
        energy += _quadratic(work.matrix, work.solution, rank)
        change += _quadratic(work.matrix, work.before, rank)
    return total(energy), total(overlap), total(change)
