"""CP-APR iterations on the CPU: buffers, and the choice of precision."""

import math
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from polyad import checks
from polyad.engines.cpu import objective
from polyad.engines.cpu.store import Store
from polyad.engines.cpu.team import Team
from polyad.engines.protocol import State, Sweep
from polyad.kernels import lanes, likelihood, tiles
from polyad.kernels.packed import (
    Packed,
    aligned_copy,
    aligned_empty,
    first_rows,
    pack,
    padded,
    unpack,
)
from polyad.kernels.rules import LEAST_SINGLE_KKT, Multiplicative, RowRule
from polyad.kernels.sweep import Ledger, sweep
from polyad.kernels.threads import Seat
from polyad.tensor import Model


def sweeps(
    store: Store, team: Team, start: Callable[[], Model], rule: RowRule, state: State | None
) -> Iterator[Sweep]:
    """Iterate in single precision, and in double once that overflows or is too coarse."""
    if state:
        current = _restored(state, store.shape)
        start, kkt = partial(unpack, current, store.problem.modes), float(state["kkt"])
    else:
        with np.errstate(over="ignore"):  # An overflow shows in the objective.
            # Rounding would change a fixed factor.
            current = pack(start(), np.float64 if store.problem.fixed else np.float32)
        kkt = math.inf
    solver, has_failed = None, False
    while True:
        is_single = current.table.dtype == np.float32
        if is_single and (has_failed or max(kkt, rule.tol) < LEAST_SINGLE_KKT):
            current, solver, is_single = pack(start(), np.float64), None, False
        if solver is None:
            with np.errstate(over="ignore"):
                layout = store.lanes(current.table.dtype, team)
            solver = RowSolver(layout, team, rule, current.rank, store.problem.fixed_bits)
        reached, value, measure, lifts = solver.advance(current, store.nonzeros, store.events)
        value = objective.rescale_for_gaps(store, team, reached, value)
        iterate = objective.iterate(store, reached, value, measure, "kappa" if lifts else "")
        if not (has_failed := is_single and iterate.objective == math.inf):
            current, kkt, start = reached, measure, iterate.model
            yield Sweep(iterate, partial(_state, current, kkt))


def _state(model: Packed, kkt: float) -> State:
    arrays = {"table": model.table, "sums": model.sums, "weights": model.weights}
    return arrays | {"rank": np.array(model.rank), "kkt": np.array(kkt)}


def _restored(state: State, shape: tuple[int, ...]) -> Packed:
    rank, dtype = int(state["rank"]), np.float32 if state["table"].itemsize == 4 else np.float64
    table, sums, weights = (state[name].ravel() for name in ("table", "sums", "weights"))
    width = padded(rank)
    is_whole = len(weights) == width > 0 and len(sums) == len(shape) * width
    if not is_whole or len(table) < (sum(shape) + 1) * width:
        raise ValueError("the checkpoint's model does not fit the tensor")
    doubles = aligned_copy(sums, np.float64), aligned_copy(weights, np.float64)
    return Packed(aligned_copy(table, dtype), *doubles, first_rows(shape), rank)


class RowSolver:
    """The buffers for sweeps over one layout."""

    def __init__(
        self, layout: lanes.Lanes, team: Team, rule: RowRule, rank: int, fixed_modes: int
    ) -> None:
        self._layout, self._team, self._rule = layout, team, rule
        matrix_vectors = rule.matrix_vectors(rank)
        checks.fits_in_memory("the row solver", matrix_vectors * 128 * team.members)
        # Only Phi can be summed across a team; a Hessian or a line search is one member's work.
        sharing = team.members if isinstance(rule, Multiplicative) else 1
        tasks, width = int(layout.first_tasks[-1]), padded(rank)
        self.ledger = Ledger(
            fixed_modes=fixed_modes,
            shared_tasks=lanes.shared_tasks(layout, sharing),
            piece_sums=aligned_empty(2 * int(layout.first_pieces[-1]) * width, np.float64),
            column_sums=aligned_empty(tasks * width, np.float64),
            violations=np.zeros(tasks),
            lifts=np.zeros(tasks, np.int64),
            likelihood_parts=np.empty(likelihood.PARTS),
        )
        self._scratch = [
            (tiles.workspace(layout, rank, matrix_vectors), aligned_empty(2 * width, np.float64))
            for _ in range(team.members)
        ]

    def advance(
        self, previous: Packed, data: likelihood.Nonzeros, events: float
    ) -> tuple[Packed, float, float, int]:
        """The next model; and its objective, the KKT measure and the lifts."""
        table = aligned_empty(len(previous.table), previous.table.dtype)
        padding = previous.first_rows[-1] * len(previous.weights)
        unchanged = 0 if self.ledger.fixed_modes else padding
        table[unchanged:] = previous.table[unchanged:]

        def job(seat: Seat) -> tuple[Packed, float, float, int]:
            sums, weights = previous.sums.copy(), previous.weights.copy()
            own = Packed(table, sums, weights, previous.first_rows, previous.rank)
            work, gains = self._scratch[seat.member]
            given = data, self._layout, previous.table, own, work, gains
            return own, *sweep(seat, *given, self._rule, events, self.ledger)

        return self._team.run(job, queues=len(previous.first_rows) - 1)
