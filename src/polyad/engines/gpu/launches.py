"""Launching the Triton kernels on a GPU."""

import subprocess
import threading
from typing import Any

import torch
import triton

from polyad.engines.gpu.device import Device
from polyad.kernels.gpu import sparse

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
        self._launch(sparse.values_at, rows, tables, [rows, tables, values])
        return values

    def products(self, rows: Any, weights: Any, tables: Any, modes: range, divide: bool) -> Any:
        """See `kernels.gpu.sparse.add_products`."""
        sums = torch.zeros_like(tables, dtype=torch.float64)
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
