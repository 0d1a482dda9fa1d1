"""Tensors on a CUDA GPU, through PyTorch and Triton. Only this file imports without them."""

from importlib.util import find_spec
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from polyad.engines.gpu.device import Device

_PACKAGES = "torch", "triton", "array_api_compat"


def opened(name: str) -> "Device":
    """The device, or an error that says what is missing. Nothing falls back to the CPU."""
    if missing := [package for package in _PACKAGES if find_spec(package) is None]:
        raise ValueError(
            f"device={name!r} needs {', '.join(missing)}: install polyad with its gpu extra"
        )
    from polyad.engines.gpu.device import Device

    return Device(name)
