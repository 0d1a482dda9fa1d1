"""The engine for nonzeros that lie elsewhere: on a GPU, or on a cluster.

Whatever is the size of the factors is done here, once for both. They supply only `Nonzeros`.
"""

from polyad.engines.distant.engine import DistantEngine

__all__ = ["DistantEngine"]
