"""A Poisson fit's work on a GPU: the sums over the nonzeros, and Adam's epochs."""

import math
import subprocess
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
import triton
from array_api_compat import torch as xp
from numpy.typing import NDArray
from torch.optim.adam import adam

from polyad.backends.cuda.device import Device
from polyad.backends.offloaded import Array, Batcher, Models, Nonzeros
from polyad.backends.protocol import AdamSettings, Engine, Iterate, Matrix, State
from polyad.kernels import triton_mttkrp
from polyad.kernels.em.merge_costs import NEGLIGIBLE
from polyad.kernels.packed import first_rows
from polyad.tensor import Model, SparseTensor
from polyad.tensor.arrays import Doubles

# Numbers in one program's block. The interpreter pays by the program, and not by the number.
_TILE, _INTERPRETED_TILE = 1024, 65536
# It also keeps its grid's place in a global.
_INTERPRETER = threading.Lock()


class TritonDevice(Device):
    def __init__(self, name: str) -> None:
        super().__init__(name)
        if self.is_interpreted:
            return
        try:
            triton.runtime.driver.active.get_current_target()  # Builds its bridge to the driver.
        except (RuntimeError, OSError, subprocess.CalledProcessError) as error:
            raise ValueError(
                f"device={name!r} needs a C compiler and Python's headers, with which Triton "
                f"builds its launchers: install gcc or clang, or name one in CC ({error})"
            ) from None

    def values_at(self, rows: Any, tables: Any) -> Any:
        """For each table, the model at the cells."""
        values = tables.new_empty((len(tables), rows.shape[1]))
        self._launch(triton_mttkrp.values_at, rows, tables, [rows, tables, values])
        return values

    def products(self, rows: Any, weights: Any, tables: Any, modes: range, divide: bool) -> Any:
        """See `kernels.triton_mttkrp.add_products`."""
        sums = torch.zeros_like(tables, dtype=torch.float64)
        choices = {"FIRST": modes.start, "LAST": modes.stop, "DIVIDE": divide}
        self._launch(
            triton_mttkrp.add_products, rows, tables, [rows, weights, tables, sums], **choices
        )
        return sums

    def _launch(
        self, kernel: Any, rows: Any, tables: Any, arrays: list[Any], **choices: Any
    ) -> None:
        if not all(array.is_contiguous() for array in arrays):
            raise ValueError("kernels take only contiguous arrays")
        (order, count), (models, length, rank) = rows.shape, tables.shape
        width = triton.next_power_of_2(rank)
        tile = _INTERPRETED_TILE if self.is_interpreted else _TILE
        block = max(
            2, min(tile // width, triton.next_power_of_2(count) if self.is_interpreted else 128)
        )
        sizes = {"ORDER": order, "RANK": rank, "WIDTH": width, "BLOCK": block}
        with _INTERPRETER if self.is_interpreted else torch.cuda.device(self.torch):
            kernel[triton.cdiv(count, block), models](
                *arrays, count, length * rank, **choices, **sizes
            )


# Adam's epochs on a GPU: samples and steps by PyTorch, gradients by the Triton kernels.


class Sampler:
    """A drawn zero that turns out to be a nonzero gets no weight, which leaves no bias."""

    def __init__(
        self,
        device: TritonDevice,
        shape: tuple[int, ...],
        rows: Any,
        values: Any,
        given: AdamSettings,
    ) -> None:
        self._rows, self._values, self._given = rows, values, given
        self._starts = device.put(first_rows(shape)[:-1, None])
        self._sizes = device.put(np.array(shape)[:, None])
        # A cell's place in the flattened tensor; past 64 bits, a hash of it.
        strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
        if math.prod(shape) >= 2**63:
            strides = np.random.default_rng(0).integers(2**63, size=len(shape)).tolist()
        self._strides = device.put(np.array(strides)[:, None])
        self._keys = self._keys_of(rows).sort().values if given.stratified else None
        self._weights = len(values) / given.nonzeros, math.prod(map(float, shape)) / given.zeros

    def draw(self, random: Any) -> tuple[Any, Any, Any]:
        """Table rows, counts and weights."""
        given, options = self._given, {"generator": random, "device": self._rows.device}
        picks = torch.randint(len(self._values), (given.nonzeros,), **options)
        zeros = (
            torch.randint(2**62, (len(self._rows), given.zeros), **options) % self._sizes
            + self._starts
        )
        counts = torch.cat([self._values[picks], self._values.new_zeros(given.zeros)])
        weights = torch.full_like(counts, self._weights[1])
        weights[: given.nonzeros] = self._weights[0]
        if self._keys is not None:
            keys = self._keys_of(zeros)
            nearest = torch.searchsorted(self._keys, keys).clamp(max=len(self._keys) - 1)
            weights[given.nonzeros :] *= self._keys[nearest] != keys
        return torch.cat([self._rows[:, picks], zeros.int()], dim=1), counts, weights

    def _keys_of(self, rows: Any) -> Any:
        return sum(
            (row - start) * stride
            for row, start, stride in zip(rows, self._starts, self._strides, strict=True)
        )


@dataclass(frozen=True)
class GpuAdam:
    """In double precision: a step's time goes to its launches, and not to its numbers."""

    device: TritonDevice
    engine: Engine
    sampler: Sampler
    settings: AdamSettings
    arrays: Any  # the parameters, and their two moments
    steps: int = 0

    @classmethod
    def start(
        cls,
        device: TritonDevice,
        engine: Engine,
        rows: Any,
        values: Any,
        model: Model,
        given: AdamSettings,
    ) -> Self:
        samples = given.nonzeros + given.zeros
        device.require(
            f"a step of {samples:,} samples", samples * (24 * len(rows) + 64) + 32 * len(values)
        )
        table = np.maximum(np.vstack(model.factors), given.least_entry)
        arrays = device.put(np.stack([table, 0 * table, 0 * table]))
        return cls(device, engine, Sampler(device, model.shape, rows, values, given), given, arrays)

    def gradient(self, table: Any, random: Any) -> Any:
        given, loss = self.settings, self.engine.problem.loss
        rows, counts, weights = self.sampler.draw(random)
        values = self.device.values_at(rows, table[None])[0] + given.least_value
        slopes = loss.derivative(counts, values)
        if not given.stratified:
            # The "zeros" were drawn from all cells: take back what they add at the nonzeros.
            slopes -= (counts > 0) * loss.derivative(0, values)
        return self.device.products(rows, slopes * weights, table[None], range(len(rows)), False)[0]

    def after_epoch(self, rate: float, key: int) -> Self:
        given, arrays = self.settings, self.arrays.clone()
        table, first, second = arrays
        random = torch.Generator(self.device.torch).manual_seed(key)
        taken = torch.tensor(float(self.steps), dtype=torch.float64)
        rule = {"beta1": given.betas[0], "beta2": given.betas[1], "lr": rate, "eps": given.epsilon}
        for _ in range(given.steps):
            lists: Any = [table], [self.gradient(table, random)], [first], [second], [], [taken]
            adam(*lists, foreach=False, amsgrad=False, weight_decay=0, maximize=False, **rule)
            table.clamp_(min=given.least_entry)
        return replace(self, arrays=arrays, steps=self.steps + given.steps)

    def saved(self) -> State:
        return {"arrays": self.arrays.cpu().numpy(), "steps": np.array(self.steps)}

    def restored(self, state: State) -> Self:
        if state["arrays"].shape != tuple(self.arrays.shape):
            raise ValueError("the checkpoint's model does not fit the tensor")
        return replace(self, arrays=self.device.put(state["arrays"]), steps=int(state["steps"]))

    def iterate(self) -> Iterate:
        table, engine = self.arrays[0].cpu().numpy(), self.engine
        if not table.max() < 1e150 ** (1 / len(engine.modes)):
            return Iterate.diverged(table.shape[1])
        factors = np.split(table, np.cumsum([len(mode) for mode in engine.modes[:-1]]))
        model = engine.problem.normalised((np.ones(table.shape[1]), factors))
        return engine.evaluate(Model(model.shares * engine.events, model.factors, model.modes))


# `Nonzeros` on a GPU. The cells go there once, sorted by each mode in turn.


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
        self._coords = tensor.coords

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
        return self._coords.take(self.get(cells), axis=0)

    def start_adam(self, engine: Engine, model: Model, settings: AdamSettings) -> GpuAdam:
        return GpuAdam.start(self._device, engine, self._rows, self._values, model, settings)

    def _chunks(self, numbers_per_cell: int) -> Iterator[tuple[Array, Array]]:
        step = max(1, _CHUNK // numbers_per_cell)
        yield from zip(self._rows.split(step, dim=1), self._values.split(step), strict=True)
