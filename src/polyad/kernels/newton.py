"""Projected Newton steps for one group of rows (after Hansen, Plantenga and Kolda, 2015).

Each lane runs its own line search. A row whose search fails takes a multiplicative update
instead, so the objective never rises and no direction, however bad, ends the fit.
"""

from polyad.kernels.compiling import by_first_argument, inlined
from polyad.kernels.directions import damped_direction, quasi_direction
from polyad.kernels.functions import quick_log_one_plus
from polyad.kernels.memory import load, store
from polyad.kernels.ratios import compute_ratios
from polyad.kernels.rules import DampedNewton, QuasiNewton
from polyad.kernels.shuffles import folded
from polyad.kernels.threads import Seat
from polyad.kernels.tiles import (
    TileVisitor,
    Turn,
    Workspace,
    over_tiles,
    sum_over_spread,
    tile_product,
)
from polyad.kernels.vector import LANES, Vector, from_bits, full, maximum, minimum, to_bits, where
from polyad.tensor.arrays import Doubles

_HALVINGS = 10
_SUFFICIENT_DECREASE = 1e-4
# Damping is relative to the Hessian's diagonal, so it does not depend on the counts' scale.
_FIRST_DAMPING, _LEAST_DAMPING, _MOST_DAMPING = 1e-4, 1e-5, 1e2
# No step may cut the model at a count to less than this share: rounding could hide a zero.
_LEAST_KEPT = 1e-3

_find_direction = by_first_argument({DampedNewton: damped_direction, QuasiNewton: quasi_direction})


def _gain_adder(steps: int) -> TileVisitor:
    size, times = steps * LANES, tile_product(steps)

    @inlined
    def add(turn: Turn, work: Workspace, tile: int, step: int, rank: int) -> None:
        counts = load(turn.lanes.values, step * LANES, size)
        change = times(work, work.change, rank, tile)
        growth = change / times(work, work.rows, rank, tile)
        gains = where(growth > _LEAST_KEPT - 1, counts * quick_log_one_plus(growth), -1e30)
        # What is added to a missing cell costs nothing.
        gains = where(counts > 0.0, gains, 0.0 - counts * change)
        store(work.scaled, 0, load(work.scaled, 0, LANES) + folded(gains, LANES))

    return add


_add_gains = over_tiles(_gain_adder)


@inlined
def _list_live(work: Workspace, rank: int, unsolved: Vector) -> int:
    live = 0
    for r in range(rank):
        movable = (load(work.rows, r * LANES, LANES) > 0.0) | (
            load(work.ratios, r * LANES, LANES) > 1.0
        )
        work.live[live] = r
        live += to_bits(movable & unsolved) != 0
        store(work.direction, r * LANES, full(work.rows, 0.0, LANES))
    return live


@inlined
def _search_line(turn: Turn, work: Workspace, group: int, unsolved: Vector) -> Vector:
    """Leave each row's step in `work.change`. Returns its length, or 0 where none was found."""
    lanes, rank = turn.lanes, turn.model.rank
    begin, end = lanes.first_steps[group], lanes.first_steps[group + 1]
    length = where(unsolved, full(work.rows, 1.0, LANES), 0.0)
    searching = to_bits(unsolved)
    for _ in range(_HALVINGS):
        added = promised = full(work.rows, 0.0, LANES)
        for r in range(rank):
            row = load(work.rows, r * LANES, LANES)
            change = maximum(row + length * load(work.direction, r * LANES, LANES), 0.0) - row
            store(work.change, r * LANES, change)
            added += change
            promised += change * (load(work.ratios, r * LANES, LANES) - 1.0)
        store(work.scaled, 0, full(work.rows, 0.0, LANES))
        _add_gains(turn, work, begin, end, begin, False, rank)
        decrease = sum_over_spread(load(work.scaled, 0, LANES), lanes.spreads[group]) - added
        searching &= ~to_bits(decrease > maximum(_SUFFICIENT_DECREASE * promised, 0.0))
        if searching == 0:
            break
        length = where(from_bits(searching, LANES), length / 2, length)
    return where(from_bits(searching, LANES), 0.0, length)


@inlined
def solve_by_newton(
    rule: DampedNewton | QuasiNewton,
    seat: Seat,
    turn: Turn,
    work: Workspace,
    piece_sums: Doubles,
    group: int,
) -> tuple[Vector, int]:
    """Update `work.rows` until each meets the tolerance. Returns their KKT measures on entry."""
    rank = turn.model.rank
    on_entry = full(work.rows, 0.0, LANES)
    damping = full(work.rows, _FIRST_DAMPING, LANES)
    for iteration in range(rule.inner):
        violation = compute_ratios(seat, turn, work, piece_sums, group, iteration)
        if iteration == 0:
            on_entry = violation
        unsolved = violation >= rule.tol
        if to_bits(unsolved) == 0:
            break
        live = _list_live(work, rank, unsolved)
        _find_direction(rule, turn, work, group, live, iteration, damping)
        for r in range(rank):
            # Far below its optimum, Newton only doubles an entry; a multiplication gets there.
            ratio = load(work.ratios, r * LANES, LANES)
            direction = load(work.direction, r * LANES, LANES)
            leap = maximum(direction, load(work.rows, r * LANES, LANES) * (ratio - 1.0))
            store(work.direction, r * LANES, where(ratio > 2.0, leap, direction))
        length = _search_line(turn, work, group, unsolved)
        for r in range(rank):
            row = load(work.rows, r * LANES, LANES)
            multiplied = where(unsolved, row * load(work.ratios, r * LANES, LANES), row)
            moved = where(length > 0.0, row + load(work.change, r * LANES, LANES), multiplied)
            store(work.change, r * LANES, moved - row)
            store(work.rows, r * LANES, moved)
        damping *= where(length >= 1.0, full(work.rows, 0.25, LANES), 10.0)
        damping = minimum(maximum(damping, _LEAST_DAMPING), _MOST_DAMPING)
    return on_entry, 0
