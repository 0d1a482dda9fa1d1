"""The nouns: modes with labels, the sparse tensor and the CP model."""

from polyad.tensor.mode import Mode
from polyad.tensor.model import Model
from polyad.tensor.sparse import SparseTensor

__all__ = ["Mode", "Model", "SparseTensor"]
