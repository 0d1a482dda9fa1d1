"""CP-APR's Phi = (X / (B Pi)) Pi^T for one group of rows. The gradient is 1 - Phi.

A missing cell adds its Pi to Phi, as if it held the model's own value. That takes it out of the
gradient, and makes a multiplicative update an EM step.
"""

from polyad.kernels.compiling import inlined
from polyad.kernels.cp_apr.pi import (
    TILE_STEPS,
    TileVisitor,
    Turn,
    Workspace,
    over_tiles,
    sum_over_spread,
    tile_product,
)
from polyad.kernels.simd import (
    LANES,
    Vector,
    absolute,
    folded_product,
    full,
    load,
    maximum,
    minimum,
    store,
    total,
    where,
)
from polyad.kernels.threads import Seat, share, wait_for_team
from polyad.tensor.arrays import Doubles


def _ratio_adder(steps: int) -> TileVisitor:
    size, times = steps * LANES, tile_product(steps)

    @inlined
    def add(turn: Turn, work: Workspace, tile: int, step: int, rank: int) -> None:
        counts = load(turn.lanes.values, step * LANES, size)
        quotients = where(counts > 0.0, counts / times(work, work.rows, rank, tile), 0.0 - counts)
        for r in range(rank):
            ratios = load(work.ratios, r * LANES, LANES)
            ratios = folded_product(ratios, quotients, load(work.products, tile + r * size, size))
            store(work.ratios, r * LANES, ratios)

    return add


_add_ratios = over_tiles(_ratio_adder)


@inlined
def _piece_start(begin: int, end: int, piece: int, pieces: int) -> int:
    if piece == pieces:
        return end
    return begin + (end - begin) * piece // pieces // TILE_STEPS * TILE_STEPS


@inlined
def _sum_lanewise(
    seat: Seat, turn: Turn, work: Workspace, piece_sums: Doubles, group: int, iteration: int
) -> int:
    """Fill `work.ratios` from `work.rows`. Returns the spread that is still to be summed over."""
    lanes, model = turn.lanes, turn.model
    begin, end = lanes.first_steps[group], lanes.first_steps[group + 1]
    pieces = max(1, lanes.first_pieces[group + 1] - lanes.first_pieces[group])
    width = len(model.weights)
    # Iterations alternate between two sets of sums: a slower member may still read the last.
    sums = (2 * lanes.first_pieces[group] + (iteration & 1) * pieces) * width
    first, last, origin = 0, 1, begin
    if pieces > 1:
        first, last = share(seat, pieces)
        origin = _piece_start(begin, end, first, pieces)
    start = origin
    for piece in range(first, last):
        stop = _piece_start(begin, end, piece + 1, pieces)
        for r in range(model.rank):
            store(work.ratios, r * LANES, full(work.ratios, 0.0, LANES))
        _add_ratios(turn, work, start, stop, origin, iteration == 0, model.rank)
        if pieces == 1:
            return int(lanes.spreads[group])
        for r in range(model.rank):
            piece_sums[sums + piece * width + r] = total(load(work.ratios, r * LANES, LANES))
        start = stop
    wait_for_team(seat)
    for r in range(model.rank):
        ratio = 0.0
        for piece in range(pieces):
            ratio += piece_sums[sums + piece * width + r]
        store(work.ratios, r * LANES, full(work.ratios, ratio, LANES))
    return 1


@inlined
def compute_ratios(
    seat: Seat, turn: Turn, work: Workspace, piece_sums: Doubles, group: int, iteration: int
) -> Vector:
    """Fill `work.ratios` from `work.rows`. Returns each row's KKT measure."""
    spread = _sum_lanewise(seat, turn, work, piece_sums, group, iteration)
    violation = full(work.rows, 0.0, LANES)
    for r in range(turn.model.rank):
        ratio = sum_over_spread(load(work.ratios, r * LANES, LANES), spread)
        store(work.ratios, r * LANES, ratio)
        slack = minimum(load(work.rows, r * LANES, LANES), 1.0 - ratio)
        violation = maximum(violation, absolute(slack))
    return violation
