"""Search directions for the Newton row solvers: damped Newton's, and L-BFGS's.

Both hold a variable at its bound if a step along its own axis would take it there. The usual
test, that it is within 1e-8 of zero, misses the tiny entries that other stages leave behind.
Only the `live` components are touched, and the Hessian is indexed by their places in that list.
"""

from collections.abc import Callable

from polyad.kernels.compiling import inlined
from polyad.kernels.memory import load, store
from polyad.kernels.packed import Reals
from polyad.kernels.rules import DampedNewton, QuasiNewton
from polyad.kernels.shuffles import folded_product
from polyad.kernels.tiles import (
    TileVisitor,
    Turn,
    Workspace,
    over_tiles,
    sum_over_spread,
    tile_product,
)
from polyad.kernels.vector import LANES, Vector, full, maximum, square_root, where

_TINY = 1e-30
_LEAST_PIVOT = 1e-6


@inlined
def _get(vectors: Reals, place: int) -> Vector:
    return load(vectors, place * LANES, LANES)


@inlined
def _put(vectors: Reals, place: int, vector: Vector) -> None:
    store(vectors, place * LANES, vector)


@inlined
def _entry(row: int, column: int) -> int:
    """Where a lower triangle keeps this entry."""
    return row * (row + 1) // 2 + column


def _curvature_adder(whole: bool) -> Callable[[int], TileVisitor]:
    def visitor_for(steps: int) -> TileVisitor:
        size, times = steps * LANES, tile_product(steps)

        @inlined
        def add(turn: Turn, work: Workspace, tile: int, step: int, live: int) -> None:
            counts = load(turn.lanes.values, step * LANES, size)
            model = times(work, work.rows, turn.model.rank, tile)
            gains = where(counts > 0.0, square_root(counts) / model, 0.0)
            for i in range(live):
                own = load(work.products, tile + work.live[i] * size, size) * gains
                _put(work.diagonal, i, folded_product(_get(work.diagonal, i), own, own))
                if whole:
                    store(work.scaled, i * size, own)
                    for j in range(i):
                        at, other = _entry(i, j), load(work.scaled, j * size, size)
                        _put(work.matrix, at, folded_product(_get(work.matrix, at), own, other))

        return add

    return visitor_for


_add_hessian, _add_diagonal = (
    over_tiles(_curvature_adder(True)),
    over_tiles(_curvature_adder(False)),
)


@inlined
def _clear(vectors: Reals, count: int) -> None:
    for place in range(count):
        _put(vectors, place, full(vectors, 0.0, LANES))


@inlined
def _choose_free(work: Workspace, live: int, spread: int) -> None:
    """Point held variables at zero. `work.free` gets 1 / sqrt(curvature) for the others, else 0."""
    for i in range(live):
        r = work.live[i]
        row, slope = _get(work.rows, r), 1.0 - _get(work.ratios, r)
        curvature = maximum(sum_over_spread(_get(work.diagonal, i), spread), _TINY)
        held = slope >= row * curvature
        _put(work.free, i, where(held, 0.0, 1.0 / square_root(curvature)))
        _put(work.direction, r, where(held, 0.0 - row, 0.0))


@inlined
def _solve_in_place(matrix: Reals, side: Reals, size: int) -> None:
    """Solve a symmetric, positive system in each lane, by Cholesky's method."""
    for i in range(size):
        for j in range(i + 1):
            rest = _get(matrix, _entry(i, j))
            for k in range(j):
                rest -= _get(matrix, _entry(i, k)) * _get(matrix, _entry(j, k))
            if j < i:
                _put(matrix, _entry(i, j), rest * _get(matrix, _entry(j, j)))
            else:  # The diagonal is kept inverted.
                _put(matrix, _entry(i, i), 1.0 / square_root(maximum(rest, _LEAST_PIVOT)))
        rest = _get(side, i)
        for k in range(i):
            rest -= _get(matrix, _entry(i, k)) * _get(side, k)
        _put(side, i, rest * _get(matrix, _entry(i, i)))
    for i in range(size - 1, -1, -1):
        solved = _get(side, i) * _get(matrix, _entry(i, i))
        _put(side, i, solved)
        for k in range(i):
            _put(side, k, _get(side, k) - _get(matrix, _entry(i, k)) * solved)


@inlined
def _load_descent(work: Workspace, live: int) -> None:
    """Put the negative gradient, in the free variables' own scale, in `work.diagonal`."""
    for i in range(live):
        _put(work.diagonal, i, (_get(work.ratios, work.live[i]) - 1.0) * _get(work.free, i))


@inlined
def _add_free_part(work: Workspace, live: int) -> None:
    for i in range(live):
        r = work.live[i]
        _put(
            work.direction, r, _get(work.direction, r) + _get(work.diagonal, i) * _get(work.free, i)
        )


@inlined
def damped_direction(
    rule: DampedNewton,
    turn: Turn,
    work: Workspace,
    group: int,
    live: int,
    iteration: int,
    damping: Vector,
) -> None:
    lanes = turn.lanes
    begin, end, spread = (
        lanes.first_steps[group],
        lanes.first_steps[group + 1],
        lanes.spreads[group],
    )
    _clear(work.diagonal, live)
    _clear(work.matrix, _entry(live, 0))
    _add_hessian(turn, work, begin, end, begin, False, live)
    _choose_free(work, live, spread)
    for i in range(live):
        for j in range(i):
            entry = sum_over_spread(_get(work.matrix, _entry(i, j)), spread)
            _put(work.matrix, _entry(i, j), entry * _get(work.free, i) * _get(work.free, j))
        _put(work.matrix, _entry(i, i), 1.0 + damping)
    _load_descent(work, live)
    _solve_in_place(work.matrix, work.diagonal, live)
    _add_free_part(work, live)


@inlined
def _free_dot(work: Workspace, live: int, first: int, inverse: bool) -> Vector:
    """`work.diagonal` times a stored step (`inverse`) or change of gradient, where free."""
    result = full(work.rows, 0.0, LANES)
    for i in range(live):
        result += _in_free_scale(work, i, first, inverse) * _get(work.diagonal, i)
    return result


@inlined
def _in_free_scale(work: Workspace, i: int, first: int, inverse: bool) -> Vector:
    value, scale = _get(work.matrix, first + work.live[i]), _get(work.free, i)
    return where(scale > 0.0, value / scale, 0.0) if inverse else value * scale


@inlined
def _add_multiple(work: Workspace, live: int, first: int, inverse: bool, factor: Vector) -> None:
    for i in range(live):
        _put(
            work.diagonal,
            i,
            _get(work.diagonal, i) + factor * _in_free_scale(work, i, first, inverse),
        )


@inlined
def quasi_direction(
    rule: QuasiNewton,
    turn: Turn,
    work: Workspace,
    group: int,
    live: int,
    iteration: int,
    damping: Vector,
) -> None:
    """L-BFGS's two loops over the free variables, from the Hessian's diagonal.

    Each slot of `work.matrix` holds a step, its change of gradient, and the loops' two numbers.
    A pair without positive curvature is skipped in that lane.
    """
    lanes, rank = turn.lanes, turn.model.rank
    begin, end = lanes.first_steps[group], lanes.first_steps[group + 1]
    slot = 2 * rank + 2
    if iteration > 0:
        newest = (iteration - 1) % rule.memory * slot
        for r in range(rank):
            _put(work.matrix, newest + r, _get(work.change, r))
            _put(
                work.matrix,
                newest + rank + r,
                _get(work.matrix, newest + rank + r) - _get(work.ratios, r),
            )
    _clear(work.diagonal, live)
    _add_diagonal(turn, work, begin, end, begin, False, live)
    _choose_free(work, live, lanes.spreads[group])
    _load_descent(work, live)

    oldest = max(0, iteration - rule.memory)
    scale = full(work.rows, 1.0, LANES)
    for past in range(iteration - 1, oldest - 1, -1):
        step = past % rule.memory * slot
        curvature = squares = full(work.rows, 0.0, LANES)
        for i in range(live):
            turning = _in_free_scale(work, i, step + rank, False)
            curvature += _in_free_scale(work, i, step, True) * turning
            squares += turning * turning
        usable = curvature > 1e-3 * squares + _TINY
        weight = where(usable, 1.0 / curvature, 0.0)
        if past == iteration - 1:
            scale = where(usable, curvature / squares, 1.0)
        amount = weight * _free_dot(work, live, step, True)
        _put(work.matrix, step + 2 * rank, weight)
        _put(work.matrix, step + 2 * rank + 1, amount)
        _add_multiple(work, live, step + rank, False, 0.0 - amount)
    for i in range(live):
        _put(work.diagonal, i, _get(work.diagonal, i) * scale)
    for past in range(oldest, iteration):
        step = past % rule.memory * slot
        excess = _get(work.matrix, step + 2 * rank) * _free_dot(work, live, step + rank, False)
        _add_multiple(work, live, step, True, _get(work.matrix, step + 2 * rank + 1) - excess)
    _add_free_part(work, live)

    for r in range(rank):
        _put(work.matrix, iteration % rule.memory * slot + rank + r, _get(work.ratios, r))
