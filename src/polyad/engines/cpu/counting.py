"""The `Counting` passes on the CPU."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from polyad.engines.cpu import objective
from polyad.engines.cpu.store import Store
from polyad.engines.cpu.stream_passes import StreamPasses
from polyad.engines.cpu.team import Team
from polyad.engines.protocol import Iterate, Matrix
from polyad.kernels import tempered
from polyad.kernels.packed import Reals, aligned_copy
from polyad.kernels.streams import Streams, as_matrix, width_for
from polyad.tensor.arrays import Doubles

_PASSES_PER_IMPUTATION = 4
_LEAST_OBSERVED = 1e-4


class CpuCounting(StreamPasses):
    def __init__(self, store: Store, team: Team) -> None:
        super().__init__(store.streams(), team)
        self._store, self._tensor = store, store.completed()
        self._has_gaps = len(store.problem.data.gaps) > 0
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
        tables, products = self._tables(counts), self._products(counts.shape[1])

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
        tables, rank = self._tables(counts), counts.shape[1]
        self._set_rates(tables, 1.0)
        return self._entropies(self._imputed(tables.counts, rank), tables, rank, events, rows=True)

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
