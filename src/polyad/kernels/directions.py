"""Search directions for the Newton row solvers: damped Newton's, and L-BFGS's.

Both hold a variable at its bound if a step along its own axis would take it there. The usual
test, that it is within 1e-8 of zero, misses the tiny entries that other stages leave behind.
Only the `live` components are touched, and the Hessian is indexed by their places in that list.
"""

from collections.abc import Callable

from polyad.kernels.cholesky import entry, factorise, substitute
from polyad.kernels.compiling import inlined
from polyad.kernels.memory import get, load, put, store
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
# A missing cell has none. A little keeps a component that lies only in such cells from leaping.
_MISSING_CURVATURE = 0.02


def _curvature_adder(whole: bool) -> Callable[[int], TileVisitor]:
    def visitor_for(steps: int) -> TileVisitor:
        size, times = steps * LANES, tile_product(steps)

        @inlined
        def add(turn: Turn, work: Workspace, tile: int, step: int, live: int) -> None:
            counts = load(turn.lanes.values, step * LANES, size)
            model = times(work, work.rows, turn.model.rank, tile)
            counts = where(counts < 0.0, -_MISSING_CURVATURE * counts * model, counts)
            gains = where(counts > 0.0, square_root(counts) / model, 0.0)
            for i in range(live):
                own = load(work.products, tile + work.live[i] * size, size) * gains
                put(work.diagonal, i, folded_product(get(work.diagonal, i), own, own))
                if whole:
                    store(work.scaled, i * size, own)
                    for j in range(i):
                        at, other = entry(i, j), load(work.scaled, j * size, size)
                        put(work.matrix, at, folded_product(get(work.matrix, at), own, other))

        return add

    return visitor_for


_add_hessian, _add_diagonal = (
    over_tiles(_curvature_adder(True)),
    over_tiles(_curvature_adder(False)),
)


@inlined
def _clear(vectors: Reals, count: int) -> None:
    for place in range(count):
        put(vectors, place, full(vectors, 0.0, LANES))


@inlined
def _choose_free(work: Workspace, live: int, spread: int) -> None:
    """Point held variables at zero. `work.free` gets 1 / sqrt(curvature) for the others, else 0."""
    for i in range(live):
        r = work.live[i]
        row, slope = get(work.rows, r), 1.0 - get(work.ratios, r)
        curvature = maximum(sum_over_spread(get(work.diagonal, i), spread), _TINY)
        held = slope >= row * curvature
        put(work.free, i, where(held, 0.0, 1.0 / square_root(curvature)))
        put(work.direction, r, where(held, 0.0 - row, 0.0))


@inlined
def _load_descent(work: Workspace, live: int) -> None:
    """Put the negative gradient, in the free variables' own scale, in `work.diagonal`."""
    for i in range(live):
        put(work.diagonal, i, (get(work.ratios, work.live[i]) - 1.0) * get(work.free, i))


@inlined
def _add_free_part(work: Workspace, live: int) -> None:
    for i in range(live):
        r = work.live[i]
        put(work.direction, r, get(work.direction, r) + get(work.diagonal, i) * get(work.free, i))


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
    _clear(work.matrix, entry(live, 0))
    _add_hessian(turn, work, begin, end, begin, False, live)
    _choose_free(work, live, spread)
    for i in range(live):
        for j in range(i):
            own = sum_over_spread(get(work.matrix, entry(i, j)), spread)
            put(work.matrix, entry(i, j), own * get(work.free, i) * get(work.free, j))
        put(work.matrix, entry(i, i), 1.0 + damping)
    _load_descent(work, live)
    factorise(work.matrix, live, _LEAST_PIVOT)
    substitute(work.matrix, work.diagonal, live)
    _add_free_part(work, live)


@inlined
def _free_dot(work: Workspace, live: int, first: int, inverse: bool) -> Vector:
    """`work.diagonal` times a stored step (`inverse`) or change of gradient, where free."""
    result = full(work.rows, 0.0, LANES)
    for i in range(live):
        result += _in_free_scale(work, i, first, inverse) * get(work.diagonal, i)
    return result


@inlined
def _in_free_scale(work: Workspace, i: int, first: int, inverse: bool) -> Vector:
    value, scale = get(work.matrix, first + work.live[i]), get(work.free, i)
    return where(scale > 0.0, value / scale, 0.0) if inverse else value * scale


@inlined
def _add_multiple(work: Workspace, live: int, first: int, inverse: bool, factor: Vector) -> None:
    for i in range(live):
        put(
            work.diagonal,
            i,
            get(work.diagonal, i) + factor * _in_free_scale(work, i, first, inverse),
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
            put(work.matrix, newest + r, get(work.change, r))
            put(
                work.matrix,
                newest + rank + r,
                get(work.matrix, newest + rank + r) - get(work.ratios, r),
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
        put(work.matrix, step + 2 * rank, weight)
        put(work.matrix, step + 2 * rank + 1, amount)
        _add_multiple(work, live, step + rank, False, 0.0 - amount)
    for i in range(live):
        put(work.diagonal, i, get(work.diagonal, i) * scale)
    for past in range(oldest, iteration):
        step = past % rule.memory * slot
        excess = get(work.matrix, step + 2 * rank) * _free_dot(work, live, step + rank, False)
        _add_multiple(work, live, step, True, get(work.matrix, step + 2 * rank + 1) - excess)
    _add_free_part(work, live)

    for r in range(rank):
        put(work.matrix, iteration % rule.memory * slot + rank + r, get(work.ratios, r))
