"""The engine for a tensor in this process. Importing it imports Numba."""

from polyad.engines.cpu.engine import CpuEngine
from polyad.engines.cpu.store import Store

__all__ = ["CpuEngine", "Store"]
