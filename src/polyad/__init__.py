"""Low-rank structure in noisy tensors."""

from importlib import import_module
from typing import TYPE_CHECKING

from polyad import losses, stages
from polyad.fitting import DivergenceWarning, EmptyComponentWarning, fit
from polyad.io.reading import read, read_model
from polyad.io.writing import write
from polyad.loading import load
from polyad.result import Fit
from polyad.search.ensemble import Search
from polyad.selection.rank import select_rank
from polyad.solvers.adam import Adam
from polyad.solvers.als import ALS
from polyad.solvers.cp_apr import MU, PDNR, PQNR
from polyad.solvers.cycle import Cycle
from polyad.solvers.lbfgsb import LBFGSB
from polyad.tensor import DenseTensor, Mode, Model, SparseTensor
from polyad.tensor.matching import match_score
from polyad.tensor.planted import planted

if TYPE_CHECKING:
    from polyad import pca
    from polyad.io.sharding import read_sharded
    from polyad.monitoring.monitor import Monitor
else:

    def __getattr__(name: str) -> object:
        """Loads these on first use, so that a plain fit does not wait for them."""
        if name == "read_sharded":
            return import_module("polyad.io.sharding").read_sharded
        if name == "Monitor":
            return import_module("polyad.monitoring.monitor").Monitor
        if name != "pca":
            raise AttributeError(f"module 'polyad' has no attribute {name!r}")
        return import_module("polyad.pca")


__all__ = [
    "ALS",
    "LBFGSB",
    "MU",
    "PDNR",
    "PQNR",
    "Adam",
    "Cycle",
    "DenseTensor",
    "DivergenceWarning",
    "EmptyComponentWarning",
    "Fit",
    "Mode",
    "Model",
    "Monitor",
    "Search",
    "SparseTensor",
    "fit",
    "load",
    "losses",
    "match_score",
    "pca",
    "planted",
    "read",
    "read_model",
    "read_sharded",
    "select_rank",
    "stages",
    "write",
]
