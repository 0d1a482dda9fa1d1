"""CP-APR iterations on the CPU: buffers, and the choice of precision."""

import math
from collections.abc import Callable, Iterator

import numpy as np
from numpy.typing import DTypeLike

from polyad import checks
from polyad.engines.cpu import objective
from polyad.engines.cpu.store import Store
from polyad.engines.cpu.team import Team
from polyad.engines.protocol import Iterate
from polyad.kernels import lanes, likelihood, tiles
from polyad.kernels.packed import Packed, aligned_empty, pack, padded
from polyad.kernels.rules import Multiplicative, RowRule
from polyad.kernels.sweep import Ledger, sweep
from polyad.kernels.threads import Seat
from polyad.tensor import Model

# Single precision resolves the KKT measure to about 1e-6.
_LEAST_SINGLE_KKT = 1e-5


def sweeps(
    store: Store, team: Team, start: Callable[[], Model], rule: RowRule
) -> Iterator[Iterate]:
    """Iterate in single precision, and in double once that overflows or is too coarse."""
    # Rounding would change a fixed factor.
    for iterate in () if store.problem.fixed else _sweeps_in(np.float32, store, team, start, rule):
        if iterate.objective == math.inf:
            break
        yield iterate
        start = iterate.model
        if iterate.kkt < _LEAST_SINGLE_KKT and rule.tol < _LEAST_SINGLE_KKT:
            break
    yield from _sweeps_in(np.float64, store, team, start, rule)


def _sweeps_in(
    dtype: DTypeLike, store: Store, team: Team, start: Callable[[], Model], rule: RowRule
) -> Iterator[Iterate]:
    with np.errstate(over="ignore"):  # An overflow shows in the objective.
        current = pack(start(), dtype)
        layout = store.lanes(dtype, team)
    rank, order = current.rank, len(store.shape)
    matrix_vectors = rule.matrix_vectors(rank)
    checks.fits_in_memory("the row solver", matrix_vectors * 128 * team.members)
    # Only Phi can be summed across a team; a Hessian or a line search is one member's work.
    sharing = team.members if isinstance(rule, Multiplicative) else 1
    tasks, width = int(layout.first_tasks[-1]), padded(rank)
    ledger = Ledger(
        fixed_modes=store.problem.fixed_bits,
        shared_tasks=lanes.shared_tasks(layout, sharing),
        piece_sums=aligned_empty(2 * int(layout.first_pieces[-1]) * width, np.float64),
        column_sums=aligned_empty(tasks * width, np.float64),
        violations=np.zeros(tasks),
        lifts=np.zeros(tasks, np.int64),
        likelihood_parts=np.empty(likelihood.PARTS),
    )
    workspaces = [tiles.workspace(layout, rank, matrix_vectors) for _ in range(team.members)]
    gains = [aligned_empty(2 * width, np.float64) for _ in range(team.members)]

    padding = sum(store.shape) * width

    def advance(previous: Packed) -> tuple[Packed, Iterate]:
        table = aligned_empty(len(previous.table), dtype)
        unchanged = 0 if store.problem.fixed else padding
        table[unchanged:] = previous.table[unchanged:]

        def job(seat: Seat) -> tuple[Packed, tuple[float, float, int]]:
            own = Packed(
                table,
                previous.sums.copy(),
                previous.weights.copy(),
                previous.first_rows,
                rank,
            )
            scratch = workspaces[seat.member], gains[seat.member]
            return own, sweep(
                seat,
                store.nonzeros,
                layout,
                previous.table,
                own,
                *scratch,
                rule,
                store.events,
                ledger,
            )

        following, (value, kkt, lifts) = team.run(job, queues=order)
        value = objective.rescale_for_gaps(store, team, following, value)
        return following, objective.iterate(store, following, value, kkt, "kappa" if lifts else "")

    while True:
        current, iterate = advance(current)
        yield iterate
