"""One GPU: whether it is there, its memory, and launches on it."""

import math
import threading
import warnings
from typing import Any

import torch
import triton
from numpy.typing import NDArray

from polyad.kernels.gpu import sparse

# Numbers in one program's block. The interpreter pays by the program, and not by the number.
_TILE, _INTERPRETED_TILE = 1024, 65536
# It also keeps its grid's place in a global.
_INTERPRETER = threading.Lock()


class Device:
    def __init__(self, name: str) -> None:
        self.is_interpreted = bool(triton.knobs.runtime.interpret)
        self.torch = torch.device("cpu" if self.is_interpreted else name)
        if self.is_interpreted:
            return
        if torch.version.cuda is None:
            raise ValueError(
                f"device={name!r} needs a CUDA build of PyTorch, not {torch.__version__}"
            )
        if not torch.cuda.is_available():
            raise ValueError(f"device={name!r} needs an NVIDIA GPU and its driver, and found none")
        if (self.torch.index or 0) >= (count := torch.cuda.device_count()):
            raise ValueError(f"there is no {name}: this machine has {count} GPU(s)")
        if self.torch.index is None:  # Each thread has its own current device.
            self.torch = torch.device("cuda", torch.cuda.current_device())

    def finish(self) -> None:
        """Other threads use other streams, which do not wait for this one's work."""
        if not self.is_interpreted:
            torch.cuda.synchronize(self.torch)

    def free_bytes(self) -> float:
        if self.is_interpreted:
            return math.inf
        cached = torch.cuda.memory_reserved(self.torch) - torch.cuda.memory_allocated(self.torch)
        return float(torch.cuda.mem_get_info(self.torch)[0] + cached)

    def require(self, what: str, size: float) -> None:
        if size > (free := self.free_bytes()):
            raise ValueError(
                f"{what} needs {size / 1e9:,.2f} GB of GPU memory; {free / 1e9:,.2f} GB is free"
            )

    def put(self, array: NDArray[Any], dtype: Any = None) -> Any:
        if min(array.strides, default=0) < 0:
            array = array.copy()
        with warnings.catch_warnings():
            # The copy is all that is ever written to.
            warnings.filterwarnings("ignore", "The given NumPy array is not writable")
            return torch.from_numpy(array).to(
                self.torch, dtype, copy=True, memory_format=torch.contiguous_format
            )

    def values_at(self, rows: Any, tables: Any) -> Any:
        """For each table, the model at the cells."""
        values = tables.new_empty((len(tables), rows.shape[1]))
        self._launch(sparse.values_at, rows, tables, [rows, tables, values])
        return values

    def products(self, rows: Any, weights: Any, tables: Any, modes: range, divide: bool) -> Any:
        """See `kernels.gpu.sparse.add_products`."""
        sums = torch.zeros_like(tables)
        choices = {"FIRST": modes.start, "LAST": modes.stop, "DIVIDE": divide}
        self._launch(sparse.add_products, rows, tables, [rows, weights, tables, sums], **choices)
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
