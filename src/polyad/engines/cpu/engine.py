"""The `Engine` protocol on this process's cores."""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Self

import numpy as np

from polyad.engines.cpu import objective
from polyad.engines.cpu.counting import CpuCounting
from polyad.engines.cpu.epochs import CpuAdam
from polyad.engines.cpu.store import Store
from polyad.engines.cpu.sweeps import sweeps
from polyad.engines.cpu.team import Team
from polyad.engines.protocol import AdamSettings, Iterate
from polyad.kernels.packed import pack
from polyad.kernels.rules import RowRule
from polyad.tensor import Model

# With less to do than this, waking a thread costs more than it saves.
_NONZEROS_PER_THREAD = 4000


class CpuEngine:
    """Runs one start at a time, on up to `threads` threads. Use it in a `with` block."""

    def __init__(self, store: Store, threads: int) -> None:
        self.modes = store.tensor.modes
        self.nnz = store.tensor.nnz
        self.events = store.events
        self._store = store
        self._team = Team(max(1, min(threads, self.nnz // _NONZEROS_PER_THREAD)))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._team.close()

    def evaluate(self, model: Model) -> Iterate:
        packed = pack(self._checked(model), np.float64)
        return Iterate(
            objective.evaluate(self._store, self._team, packed).objective, model.rank, lambda: model
        )

    def sweeps(self, start: Callable[[], Model], rule: RowRule) -> Iterator[Iterate]:
        return sweeps(self._store, self._team, lambda: self._checked(start()), rule)

    def start_adam(self, model: Model, settings: AdamSettings) -> CpuAdam:
        return CpuAdam.start(self._store, self._team, self._checked(model), settings)

    @cached_property
    def counting(self) -> CpuCounting:
        return CpuCounting(self._store, self._team)

    def _checked(self, model: Model) -> Model:
        """Kernels check no bounds, so every model passes through here."""
        shape = self._store.tensor.shape
        if model.shape != shape:
            raise ValueError(f"the model has shape {model.shape}, but the tensor has shape {shape}")
        if any(factor.shape[1:] != model.weights.shape for factor in model.factors):
            raise ValueError("the model's factors need one column for each weight")
        return model
