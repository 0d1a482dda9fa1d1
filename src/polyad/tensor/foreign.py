"""Other libraries' tensors and models. None of those libraries is imported here."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from polyad.tensor.dense import DenseTensor
from polyad.tensor.mode import Mode
from polyad.tensor.model import Model
from polyad.tensor.sparse import SparseTensor, is_sharded


def _library(value: object) -> str:
    return type(value).__module__.partition(".")[0]


def foreign_array(source: Any) -> tuple[Any, Sequence[Mode] | None] | None:
    """The values and modes of a dense tensor, or None for anything else."""
    library = _library(source)
    if isinstance(source, DenseTensor):
        return source.values, source.modes
    if isinstance(source, np.ndarray | list):
        return source, None
    if library == "pyttb" and hasattr(source, "data"):
        return source.data, None
    if library == "xarray" and hasattr(source, "dtype") and _library(source.data) != "sparse":
        return source.values, _xarray_modes(source)
    return None


def foreign_tensor(source: Any) -> SparseTensor:
    library = _library(source)
    if isinstance(source, SparseTensor):
        return source
    if is_sharded(source):
        raise ValueError("this needs all cells in one process, but the tensor is sharded")
    if dense := foreign_array(source):
        return SparseTensor.from_dense(*dense)
    if library == "pyttb" and hasattr(source, "subs"):
        return SparseTensor(source.subs, np.ravel(source.vals), source.shape)
    if library == "scipy" and hasattr(source, "tocoo"):
        cells = source.tocoo()
        return SparseTensor(np.transpose(cells.coords), cells.data, cells.shape)
    if library == "sparse":
        if source.fill_value != 0:
            raise ValueError(f"a sparse array's fill value must be 0, not {source.fill_value}")
        cells = source.asformat("coo")
        return SparseTensor(cells.coords.T, cells.data, cells.shape)
    if library == "xarray" and hasattr(source, "dtype"):
        cells = foreign_tensor(source.data)
        return SparseTensor(cells.coords, cells.values, cells.shape, _xarray_modes(source))
    raise TypeError(
        f"cannot read a {type(source).__name__}: give a path, a data frame, or a tensor of NumPy, "
        "SciPy, pydata/sparse, xarray or pyttb"
    )


def foreign_model(source: Any) -> Model:
    """From pyttb's ``ktensor``, or weights and factors as TensorLy and TLViz hold them."""
    if hasattr(source, "factor_matrices"):
        return Model(source.weights, source.factor_matrices)
    try:
        weights, factors = source
        rank = factors[0].shape[1]
    except (TypeError, ValueError, AttributeError, IndexError):
        raise TypeError(f"cannot read a {type(source).__name__} as a model") from None
    modes = getattr(source, "modes", None)
    if all(_library(factor) == "pandas" for factor in factors):
        names = [str(f.index.name or f"mode{axis}") for axis, f in enumerate(factors)]
        modes = [_mode(name, factor.index) for name, factor in zip(names, factors, strict=True)]
    return Model(np.ones(rank) if weights is None else weights, factors, modes)


def _xarray_modes(source: Any) -> list[Mode]:
    return [_mode(str(name), source.get_index(name)) for name in source.dims]


def _mode(name: str, index: Any) -> Mode:
    """Whole numbers are as often ids as measurements, so only times and fractions are ordered."""
    is_time = index.dtype.kind == "M"
    if not (index.dtype.kind in "Mf" and index.is_monotonic_increasing):
        return Mode(name, index.astype(str) if is_time else index)
    if not is_time:
        return Mode(name, index, kind="numbers")
    return Mode(name, index.astype(str), kind="dates", zone=str(index.tz) if index.tz else None)
