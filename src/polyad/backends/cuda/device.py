"""One GPU through PyTorch: whether it is there, its memory, and a dense tensor on it."""

import math
import os
import warnings
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray


class Device:
    def __init__(self, name: str) -> None:
        # Tests run Triton's kernels in its interpreter, and PyTorch on the CPU beside them.
        self.is_interpreted = os.environ.get("TRITON_INTERPRET") == "1"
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


# A dense tensor on a GPU, for contracting it with many vectors at once. The work is cuBLAS's.


# The most numbers in a slab, or in a partial result.
_SLAB = 2**27


class DenseArray:
    """Kept exactly, and rounded to 16 bits for searching."""

    def __init__(self, device: Device, array: NDArray[Any]) -> None:
        dtype = torch.float32 if array.dtype == np.float32 else torch.float64
        needed = array.size * (dtype.itemsize + 2) + 32 * min(_SLAB, 128 * array.size)
        device.require(f"a tensor of shape {array.shape}", needed)
        self._device = device
        self._exact = torch.empty(array.shape, dtype=dtype, device=device.torch)
        for rows in self._slabs(1):
            slab = np.ascontiguousarray(
                array[rows], np.float32 if dtype.itemsize == 4 else np.float64
            )
            self._exact[rows] = device.put(slab)

    @cached_property
    def _rounded(self) -> Any:
        return self._exact.bfloat16()

    def squared_norm(self) -> float:
        return float(sum(self._exact[rows].double().square().sum() for rows in self._slabs(1)))

    def contracted(
        self, vectors: Sequence[NDArray[Any]], kept: Sequence[int], rough: bool = False
    ) -> NDArray[Any]:
        """Contract each mode but the `kept` with its matrix, column by column; columns last."""
        order, columns = self._exact.ndim, vectors[0].shape[1]
        first = max(set(range(order)) - set(kept), default=None)
        dtype = torch.float32 if rough else torch.float64
        parts = [self._device.put(np.ascontiguousarray(each), dtype) for each in vectors]
        result = parts[0].new_zeros([*(self._exact.shape[mode] for mode in kept), columns])
        for rows in self._slabs(columns / self._exact.shape[-1]):
            slab, own = (
                self._rounded[rows] if rough else self._exact[rows].double(),
                [parts[0][rows], *parts[1:]],
            )
            if first is None:
                partial = slab[..., None].to(dtype)
            else:
                partial = (slab.movedim(first, -1) @ own[first].to(slab.dtype)).to(dtype)
            modes = [mode for mode in range(order) if mode != first]
            for place in reversed(range(len(modes))):
                if modes[place] not in kept:
                    partial = (partial.movedim(place, -2) * own[modes[place]]).sum(dim=-2)
            result[rows if 0 in kept else slice(None)] += partial
        copied: NDArray[Any] = result.cpu().numpy()
        return copied

    def gram(self, mode: int) -> NDArray[np.float64]:
        """Of the unfolding whose rows are `mode`, in single precision."""
        moved = self._exact.movedim(mode, -1)
        size = moved.shape[-1]
        fibres = (
            slab.reshape(-1, size).float()
            for slab in moved.split(max(1, _SLAB * len(moved) // moved.numel()))
        )
        total: Any = sum((each.T @ each).double() for each in fibres)
        return np.asarray(total.cpu().numpy())

    def _slabs(self, growth: float) -> list[slice]:
        shape = self._exact.shape
        step = max(1, int(_SLAB / max(1, growth) / math.prod(shape[1:])))
        return [slice(start, start + step) for start in range(0, shape[0], step)]
