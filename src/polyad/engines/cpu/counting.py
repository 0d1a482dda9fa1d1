"""The `Counting` passes on the CPU."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from polyad.engines.cpu import objective
from polyad.engines.cpu.store import Store
from polyad.engines.cpu.team import Team
from polyad.engines.protocol import Iterate, Matrix
from polyad.kernels import grouping, neighbours, pairs, tempered
from polyad.kernels.packed import Doubles, Reals, aligned_copy, aligned_empty, aligned_zeros
from polyad.kernels.streams import Streams, as_matrix, as_table, width_for
from polyad.kernels.vector import LANES

# In nats per event: what single precision can tell apart.
_LEAST_GAIN = 1e-5
_PASSES_PER_IMPUTATION = 4
_LEAST_OBSERVED = 1e-4


class CpuCounting:
    def __init__(self, store: Store, team: Team) -> None:
        self._store, self._team = store, team
        self._streams, self._tensor = store.streams(), store.completed()
        self._has_gaps = len(store.problem.data.gaps) > 0
        self._spare_sums = aligned_zeros(0, np.float32)
        self.marginals: Matrix = self._streams.marginals[:, None]
        self.unit = float(self._tensor.values.mean())

    def evaluate(self, counts: Matrix) -> Iterate:
        rank = counts.shape[1]
        table = self._table(counts)
        iterate = objective.evaluate_table(
            self._store, self._team, table, rank, width_for(rank), shares=True
        )
        return replace(iterate, counts=as_matrix(table, rank))

    def tempered_passes(
        self, counts: Matrix, powers: Doubles, momenta: Doubles, every: int
    ) -> Iterator[Matrix]:
        tables, products = self._tables(counts)

        def run(first: int, last: int) -> None:
            schedule = powers[first:last], momenta[first:last]
            streams = self._imputed(tables.counts, counts.shape[1])
            self._team.run(
                lambda seat: tempered.run_passes(
                    seat, streams, tables, products[seat.member], *schedule, first > 0
                )
            )

        if len(powers) != len(momenta):
            raise ValueError("each power needs a momentum")
        for first in range(0, len(powers), every):
            last = min(first + every, len(powers))
            step = _PASSES_PER_IMPUTATION if self._has_gaps else every
            for begin in range(first, last, step):
                run(begin, min(begin + step, last))
            yield as_matrix(tables.counts, counts.shape[1])

    def mixing_entropies(self, counts: Matrix, events: bool) -> Doubles:
        tables, products = self._tables(counts)
        rank, width = counts.shape[1], width_for(counts.shape[1])
        sums = aligned_zeros(self._streams.parts * width**2, np.float64)
        streams = self._imputed(tables.counts, rank)
        self._team.run(
            lambda seat: pairs.mixing_entropies(
                seat, streams, tables, products[seat.member], sums, events
            )
        )
        total: Doubles = sums.reshape(-1, width, width).sum(axis=0)
        return total[:rank, :rank]

    def regrouped(self, counts: Matrix, groups: NDArray[np.intp]) -> tuple[NDArray[np.intp], float]:
        order, sizes = self._tensor.order, np.bincount(groups)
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
        cost = grouping.improve(state, _LEAST_GAIN * self._tensor.nnz)
        return state.groups[: len(groups)].astype(np.intp), cost

    def sum_neighbours(self, vectors: Matrix) -> Matrix:
        table = self._table(vectors)
        sums = self._sums(len(table))
        self._team.run(lambda seat: neighbours.sum_neighbours(seat, self._streams, table, sums))
        return as_matrix(table, vectors.shape[1])

    def sample_events(self, count: int, random: np.random.Generator) -> NDArray[np.intp]:
        tensor = self._tensor
        ends = np.cumsum(tensor.values)
        cells = np.searchsorted(ends, np.sort(random.random(count)) * ends[-1])
        return np.asarray(tensor.coords[cells] + self._streams.first_rows[:-1], np.intp)

    def _imputed(self, counts: Reals, rank: int) -> Streams:
        """The data with the model's own values in its missing cells, which makes EM exact."""
        if not self._has_gaps:
            return self._streams
        model = objective.from_columns(self._store, counts, rank, width_for(rank), shares=True)
        values = objective.at_gaps(self._store, self._team, model)
        observed = max(1 - values.sum() / self._store.events, _LEAST_OBSERVED)
        shares = aligned_copy(self._streams.shares)
        shares[self._store.gap_slots()] = values / (observed * self.unit)
        return self._streams._replace(shares=shares)

    def _table(self, matrix: Matrix) -> Reals:
        if len(matrix) != len(self.marginals):
            raise ValueError(
                f"expected a row for each of {len(self.marginals)} indices, not {len(matrix)}"
            )
        return as_table(matrix)

    def _sums(self, size: int) -> Reals:
        """Kernels leave these at zero, so one array serves every call."""
        if len(self._spare_sums) < size * self._streams.parts:
            self._spare_sums = aligned_zeros(size * self._streams.parts, np.float32)
        return self._spare_sums[: size * self._streams.parts]

    def _tables(self, counts: Matrix) -> tuple[tempered.Tables, list[Reals]]:
        table, width = self._table(counts), width_for(counts.shape[1])
        bands = self._tensor.order * tempered.BANDS
        tables = tempered.Tables(
            counts=table,
            rates=aligned_empty(len(table), np.float32),
            sums=self._sums(len(table)),
            column_sums=aligned_empty(bands * width, np.float64),
        )
        return tables, [aligned_empty(width * LANES, np.float32) for _ in range(self._team.members)]
