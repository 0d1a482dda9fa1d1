"""The `Counting` passes over `Nonzeros`. The CPU's kernels still do what is per row."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from polyad.engines.cpu.stream_passes import StreamPasses
from polyad.engines.cpu.team import Team
from polyad.engines.distant.nonzeros import Nonzeros
from polyad.engines.protocol import Iterate, Matrix
from polyad.kernels import streams
from polyad.kernels.packed import first_rows
from polyad.tensor import Model
from polyad.tensor.arrays import Doubles


class DistantCounting(StreamPasses):
    def __init__(self, held: Nonzeros, evaluate: Callable[[Model], Iterate]) -> None:
        self._held, self._evaluate = held, evaluate
        self.unit = float(held.marginals[0].sum()) / held.tensor.nnz
        marginals = (np.concatenate(held.marginals) / self.unit).astype(np.float32)
        nothing = np.zeros(0, np.int32), np.zeros(0, np.float32)
        rows_only = streams.Streams(
            *nothing, first_rows(held.tensor.shape), marginals, 1, np.zeros(0, np.int64)
        )
        super().__init__(rows_only, Team(1))

    def evaluate(self, counts: Matrix) -> Iterate:
        kept = streams.as_matrix(self._table(counts), counts.shape[1])
        blocks = np.split(kept.astype(np.float64), self._streams.first_rows[1:-1])
        sizes, tensor = blocks[0].sum(axis=0), self._held.tensor
        if not 0 < sizes.sum() < math.inf:
            raise ValueError("the counts or the start span too wide a range for 32-bit numbers")
        units = Model(sizes, blocks).normalised().factors
        model = Model(sizes * (self.unit * tensor.nnz / sizes.sum()), units, tensor.modes)
        return replace(self._evaluate(model), counts=kept)

    def tempered_passes(
        self, counts: Matrix, powers: Doubles, momenta: Doubles, every: int
    ) -> Iterator[Matrix]:
        tables, rank = self._tables(counts), counts.shape[1]
        rates, sums = (streams.as_matrix(each, rank) for each in (tables.rates, tables.sums))
        self._set_rates(tables, powers[0])
        for done, (momentum, power) in enumerate(zip(momenta, [*powers[1:], 1], strict=True), 1):
            sums[:] = self._held.share_events(rates) / self.unit
            self._set_rates(tables, power, momentum)
            if done % every == 0 or done == len(powers):
                yield streams.as_matrix(tables.counts, rank)

    def mixing_entropies(self, counts: Matrix, events: bool) -> Doubles:
        tables, rank = self._tables(counts), counts.shape[1]
        self._set_rates(tables, 1.0)
        sums = self._entropies(self._streams, tables, rank, events=False, rows=True)
        if events:
            sums += self._held.event_entropies(streams.as_matrix(tables.rates, rank)) / self.unit
        return sums

    def sum_neighbours(self, vectors: Matrix) -> Matrix:
        checked = streams.as_matrix(self._table(vectors), vectors.shape[1])
        return np.asarray(self._held.sum_neighbours(checked) / self.unit, np.float32)

    def sample_events(self, count: int, random: np.random.Generator) -> NDArray[np.intp]:
        cells = self._held.events_at(np.sort(random.random(count)))
        return np.asarray(cells + self._streams.first_rows[:-1], np.intp)
