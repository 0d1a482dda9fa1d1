"""`Nonzeros` on a GPU. The cells go there once, sorted by each mode in turn."""

import threading
from collections.abc import Callable, Iterator
from typing import Any

import torch
from array_api_compat import torch as xp
from numpy.typing import NDArray

from polyad.engines.distant.batching import Batcher
from polyad.engines.distant.nonzeros import Array, Models, Nonzeros
from polyad.engines.gpu.epochs import GpuAdam
from polyad.engines.gpu.launches import TritonDevice
from polyad.engines.protocol import AdamSettings, Engine, Matrix
from polyad.kernels.packed import first_rows
from polyad.kernels.pairs import NEGLIGIBLE
from polyad.tensor import Model, SparseTensor
from polyad.tensor.arrays import Doubles

# The most numbers in a temporary array of PyTorch's.
_CHUNK = 2**25
# Copies of its factors that a start has on the device at once, in double precision; a search's
# have up to twice the rank.
_COPIES = 16


class GpuNonzeros(Nonzeros):
    place = "a GPU"

    def __init__(self, device: TritonDevice, tensor: SparseTensor, rank: int) -> None:
        order, rows = tensor.order, sum(tensor.shape)
        if rows >= 2**31:
            raise ValueError(f"a GPU takes modes of under 2**31 indices in all, not {rows:,}")
        # The layouts; then what sorting, or a pass in chunks, needs besides.
        held = tensor.nnz * (order * (4 * order + 8) + 4 * order + 32) + 24 * _CHUNK
        each = 8 * _COPIES * rows * rank + 32 * tensor.nnz
        device.require(f"a fit of {tensor.nnz:,} nonzeros at rank {rank}", held + each)
        self.room_for_starts = int(min((device.free_bytes() - held) / each, 2**15))
        self.xp, self.batcher, self._device = xp, Batcher(), device
        super().__init__(tensor)

        self._starts = first_rows(tensor.shape).tolist()
        self._rows = (
            device.put(tensor.coords.T) + self.put(first_rows(tensor.shape)[:-1, None]).int()
        )
        self._values = device.put(tensor.values)
        orders = (torch.argsort(row, stable=True) for row in self._rows[1:])
        self._sorted = [(self._rows, self._values)]
        self._sorted += [(self._rows[:, at].contiguous(), self._values[at]) for at in orders]
        self._chunking = threading.Lock()  # There is room for one start's chunks.
        device.finish()

    def put(self, array: NDArray[Any]) -> Array:
        return self._device.put(array)

    def get(self, array: Array) -> NDArray[Any]:
        copied: NDArray[Any] = array.cpu().numpy()
        return copied

    def log_likelihood(self, models: Models) -> Array:
        first, *others = models.factors
        tables = torch.cat([first * models.weights[:, None], *others], dim=1)
        return self._device.values_at(self._rows, tables).log_() @ self._values

    def ratios(self, models: Models, axis: int, precise: bool) -> Callable[[Array], Array]:
        # Entries that average 1 keep products within single precision; Phi does not change.
        scaled = [factor * factor.shape[1] for factor in models.factors]
        tables = torch.cat(scaled, dim=1).to(torch.float64 if precise else torch.float32)
        own = slice(self._starts[axis], self._starts[axis + 1])

        def at(rows: Array) -> Array:
            tables[:, own] = rows
            sums = self._device.products(*self._sorted[axis], tables, range(axis, axis + 1), True)
            return sums[:, own]

        return at

    def share_events(self, rates: Matrix) -> Matrix:
        table, modes = self.put(rates)[None], range(self.tensor.order)
        sums = self._device.products(self._rows, self._values, table, modes, True)
        # A cell whose rates all underflow has no shares to give.
        return self.get(torch.nan_to_num(sums * table, nan=0.0, posinf=0.0)[0].float())

    def event_entropies(self, rates: Matrix) -> Doubles:
        table, rank = self.put(rates), rates.shape[1]
        sums = table.new_zeros((rank, rank), dtype=torch.float64)
        with self._chunking:
            for rows, counts in self._chunks(rank * max(rank, self.tensor.order)):
                parts = table[rows].prod(dim=0)
                parts /= parts.sum(dim=1, keepdim=True) + 1e-30
                amounts = torch.where(parts > NEGLIGIBLE, parts * counts[:, None], 0)
                logs = torch.log1p(parts[:, None] / parts.clamp(min=NEGLIGIBLE)[..., None])
                sums += (amounts.float()[..., None] * logs).sum(dim=0, dtype=torch.float64)
        return self.get(sums)

    def sum_neighbours(self, vectors: Matrix) -> Matrix:
        table = self.put(vectors)
        sums = torch.zeros_like(table, dtype=torch.float64)
        with self._chunking:
            for rows, counts in self._chunks(vectors.shape[1] * self.tensor.order):
                events = table[rows].sum(dim=0) * counts[:, None]
                for row in rows:
                    sums.index_add_(0, row, events)
        return self.get(sums)

    def events_at(self, places: Doubles) -> NDArray[Any]:
        ends = self._values.cumsum(dim=0)
        cells = torch.searchsorted(ends, self.put(places) * ends[-1]).clamp(max=len(ends) - 1)
        return self.tensor.coords.take(self.get(cells), axis=0)

    def start_adam(self, engine: Engine, model: Model, settings: AdamSettings) -> GpuAdam:
        return GpuAdam.start(self._device, engine, self._rows, self._values, model, settings)

    def _chunks(self, numbers_per_cell: int) -> Iterator[tuple[Array, Array]]:
        step = max(1, _CHUNK // numbers_per_cell)
        yield from zip(self._rows.split(step, dim=1), self._values.split(step), strict=True)
