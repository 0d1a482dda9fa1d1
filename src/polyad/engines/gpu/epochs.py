"""Adam's epochs on a GPU: samples and steps by PyTorch, gradients by the Triton kernels."""

import math
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from torch.optim.adam import adam

from polyad.engines.gpu.launches import TritonDevice
from polyad.engines.protocol import AdamSettings, Engine, Iterate, State
from polyad.kernels.packed import first_rows
from polyad.tensor import Model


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
