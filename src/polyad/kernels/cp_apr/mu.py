"""Multiplicative updates of one group of rows (Chi and Kolda, 2012)."""

from polyad.kernels.compiling import inlined
from polyad.kernels.cp_apr.phi import compute_ratios
from polyad.kernels.cp_apr.pi import Turn, Workspace
from polyad.kernels.cp_apr.rules import Multiplicative
from polyad.kernels.packed import Packed
from polyad.kernels.simd import LANES, Vector, from_bits, full, load, store, to_bits, where
from polyad.kernels.threads import Seat
from polyad.tensor.arrays import Doubles


@inlined
def _take_kappa_step(model: Packed, work: Workspace, rule: Multiplicative) -> int:
    """Lift entries stuck at zero though the gradient would raise them. Returns their lanes."""
    lifted = 0
    for r in range(model.rank):
        row = load(work.rows, r * LANES, LANES)
        growing = load(work.ratios, r * LANES, LANES) > 1 + rule.tol
        stuck = growing & (row < rule.kappa_tol * model.weights[r])
        store(work.rows, r * LANES, where(stuck, row + rule.kappa * model.weights[r], row))
        lifted |= to_bits(stuck)
    return lifted


@inlined
def solve_multiplicatively(
    rule: Multiplicative, seat: Seat, turn: Turn, work: Workspace, piece_sums: Doubles, group: int
) -> tuple[Vector, int]:
    """Update `work.rows` until each meets the tolerance.

    Returns their KKT measures on entry, and the lanes that took a kappa step.
    """
    rank = turn.model.rank
    on_entry, lifted = full(work.rows, 0.0, LANES), 0
    iteration = 0
    # A kappa step is always followed by an update, which restores the row's total.
    while iteration < rule.inner or (iteration == 1 and lifted != 0):
        violation = compute_ratios(seat, turn, work, piece_sums, group, iteration)
        if iteration == 0:
            on_entry = violation
        allowed = -1 if iteration < rule.inner else lifted
        unsolved = (violation >= rule.tol) & from_bits(allowed, LANES)
        if to_bits(unsolved) == 0:
            break
        for r in range(rank):
            factor = where(unsolved, load(work.ratios, r * LANES, LANES), 1.0)
            store(work.rows, r * LANES, load(work.rows, r * LANES, LANES) * factor)
        if iteration == 0 and rule.kappa > 0:
            lifted = _take_kappa_step(turn.model, work, rule)
        iteration += 1
    return on_entry, lifted
