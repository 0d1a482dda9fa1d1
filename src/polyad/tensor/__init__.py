"""The nouns: modes with labels, tensors and their missing cells, and the CP model."""

from polyad.tensor.dense import DenseTensor
from polyad.tensor.mode import Mode
from polyad.tensor.model import Model
from polyad.tensor.observations import Observations
from polyad.tensor.sparse import SparseTensor

__all__ = ["DenseTensor", "Mode", "Model", "Observations", "SparseTensor"]
