"""Tensors on a CUDA GPU, through PyTorch and Triton. Only this file imports without them."""

from importlib.util import find_spec
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from polyad.backends.cuda.device import Device
    from polyad.backends.cuda.device_sums import TritonDevice


def opened(name: str) -> "Device":
    """The device, or an error that says what is missing. Nothing falls back to the CPU."""
    _require(name, "torch")
    from polyad.backends.cuda.device import Device

    return Device(name)


def opened_with_triton(name: str) -> "TritonDevice":
    """The same, for Poisson fits, which launch kernels of our own."""
    _require(name, "torch", "triton", "array_api_compat")
    from polyad.backends.cuda.device_sums import TritonDevice

    return TritonDevice(name)


def _require(name: str, *packages: str) -> None:
    if missing := [package for package in packages if find_spec(package) is None]:
        raise ValueError(
            f"device={name!r} needs {', '.join(missing)}: install polyad with its gpu extra"
        )
