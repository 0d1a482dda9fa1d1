"""Single passes over nonzeros that are laid out as streams, and over tables of counts."""

import numpy as np
from numpy.typing import NDArray

from polyad import checks
from polyad.engines.cpu.team import Team
from polyad.engines.protocol import Matrix
from polyad.kernels import grouping, neighbours, pairs, tempered
from polyad.kernels.packed import Reals, aligned_empty, aligned_zeros
from polyad.kernels.streams import Streams, as_matrix, as_table, tables_for, width_for
from polyad.kernels.vector import LANES
from polyad.tensor.arrays import Doubles

# In nats per event: what single precision can tell apart.
_LEAST_GAIN = 1e-5


class StreamPasses:
    """Amounts are in units of the streams' shares."""

    def __init__(self, streams: Streams, team: Team) -> None:
        self._streams, self._team = streams, team
        self._spare_sums = aligned_zeros(0, np.float32)
        self.marginals: Matrix = streams.marginals[:, None]

    def share_events(self, rates: Matrix) -> Matrix:
        tables, products = self._of_rates(rates), self._products(rates.shape[1])
        self._team.run(
            lambda seat: tempered.share_once(seat, self._streams, tables, products[seat.member])
        )
        return as_matrix(tables.counts, rates.shape[1])

    def event_entropies(self, rates: Matrix) -> Doubles:
        tables = self._of_rates(rates)
        return self._entropies(self._streams, tables, rates.shape[1], events=True, rows=False)

    def regrouped(self, counts: Matrix, groups: NDArray[np.intp]) -> tuple[NDArray[np.intp], float]:
        order, sizes = len(self._streams.first_rows) - 1, np.bincount(groups)
        if len(groups) != counts.shape[1]:
            raise ValueError("each component needs a group")
        # Rows count against a group's cost, and a last row of weights counts for it.
        rows = np.vstack([counts, np.einsum("ir->r", counts) / order])
        labels = np.concatenate([groups, np.arange(len(sizes))])
        state = grouping.Grouping(
            pieces=as_table(np.hstack([rows, np.zeros((len(rows), len(sizes)), np.float32)])),
            sums=as_table(
                np.add.reduceat(rows[:, np.argsort(groups)], np.cumsum(sizes) - sizes, axis=1)[
                    :, labels
                ]
            ),
            signs=np.append(np.full(len(counts), -1.0), order - 1),
            groups=as_table(labels[None].astype(np.float32)),
            sizes=sizes.astype(np.float64),
            costs=aligned_empty(3 * width_for(len(labels)), np.float64),
            real=len(groups),
        )
        cost = grouping.improve(
            state, _LEAST_GAIN * float(self.marginals.sum(dtype=np.float64)) / order
        )
        return state.groups[: len(groups)].astype(np.intp), cost

    def sum_neighbours(self, vectors: Matrix) -> Matrix:
        table = self._table(vectors)
        sums, carried = self._sums(len(table)), self._carried(vectors.shape[1])
        self._team.run(
            lambda seat: neighbours.sum_neighbours(seat, self._streams, table, sums, carried)
        )
        return as_matrix(table, vectors.shape[1])

    def _set_rates(
        self, tables: tempered.Tables, power: float, momentum: float | None = None
    ) -> None:
        """Turn the counts into rates; with a `momentum`, after taking in a pass's sums."""
        given = momentum is not None, float(momentum or 0), float(power)
        self._team.run(lambda seat: tempered.set_rates(seat, self._streams, tables, *given))

    def _entropies(
        self, streams: Streams, tables: tempered.Tables, rank: int, events: bool, rows: bool
    ) -> Doubles:
        width, products = width_for(rank), self._products(rank)
        checks.fits_in_memory(f"merging {rank:,} components", 8 * (streams.parts + 16) * width**2)
        sums = aligned_zeros(streams.parts * width**2, np.float64)
        self._team.run(
            lambda seat: pairs.mixing_entropies(
                seat, streams, tables, products[seat.member], sums, events, rows
            )
        )
        total: Doubles = sums.reshape(-1, width, width).sum(axis=0)
        return total[:rank, :rank]

    def _table(self, matrix: Matrix) -> Reals:
        if len(matrix) != len(self.marginals):
            raise ValueError(
                f"expected a row for each of {len(self.marginals)} indices, not {len(matrix)}"
            )
        return as_table(matrix)

    def _sums(self, size: int) -> Reals:
        """Kernels leave these at zero, so one array serves every call."""
        size *= tables_for(self._streams, self._team.members)
        if len(self._spare_sums) < size:
            self._spare_sums = aligned_zeros(size, np.float32)
        return self._spare_sums[:size]

    def _carried(self, rank: int) -> Doubles:
        return np.zeros(self._team.members * len(self._streams.long_rows) * width_for(rank))

    def _tables(self, counts: Matrix) -> tempered.Tables:
        table, bands = self._table(counts), (len(self._streams.first_rows) - 1) * tempered.BANDS
        return tempered.Tables(
            counts=table,
            rates=aligned_empty(len(table), np.float32),
            sums=self._sums(len(table)),
            carried=self._carried(counts.shape[1]),
            column_sums=aligned_empty(bands * width_for(counts.shape[1]), np.float64),
        )

    def _of_rates(self, rates: Matrix) -> tempered.Tables:
        tables = self._tables(rates)
        return tables._replace(counts=tables.rates, rates=tables.counts)

    def _products(self, rank: int) -> list[Reals]:
        size = width_for(rank) * LANES
        return [aligned_empty(size, np.float32) for _ in range(self._team.members)]
