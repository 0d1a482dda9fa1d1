"""A tensor in the forms that kernels read, each built once and shared by all starts."""

import threading
from collections.abc import Callable
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import DTypeLike

from polyad.engines.cpu.team import Team
from polyad.kernels import lanes, likelihood, streams
from polyad.tensor import SparseTensor

Layout = TypeVar("Layout")

# Tensors cannot change, so their layouts can serve the next fit too. Large ones are let go.
_LAYOUTS: WeakKeyDictionary[SparseTensor, dict[str, Any]] = WeakKeyDictionary()
_MOST_NONZEROS_REMEMBERED = 2_000_000


class Store:
    def __init__(self, tensor: SparseTensor) -> None:
        self.tensor = tensor
        self.events = float(tensor.values.sum())
        self.nonzeros = likelihood.flatten(tensor.coords, tensor.values)
        is_small = tensor.nnz <= _MOST_NONZEROS_REMEMBERED
        self._layouts = _LAYOUTS.setdefault(tensor, {}) if is_small else {}
        self._lock = threading.Lock()

    def lanes(self, dtype: DTypeLike, team: Team) -> lanes.Lanes:
        key = np.dtype(dtype).name
        return self._layout(key, lambda: lanes.lay_out(self.tensor, dtype, team.map))

    def streams(self) -> streams.Streams:
        return self._layout("streams", lambda: streams.lay_out(self.tensor))

    def _layout(self, key: str, build: Callable[[], Layout]) -> Layout:
        with self._lock:
            if key not in self._layouts:
                self._layouts[key] = build()
            layout: Layout = self._layouts[key]
            return layout
