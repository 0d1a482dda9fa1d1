"""One GPU: whether it is there, and its memory."""

import math
import os
import warnings
from typing import Any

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
