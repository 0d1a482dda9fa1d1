"""From what a user gives as the tensor and its missing cells, to `Observations`."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from polyad import checks
from polyad.io.foreign import foreign_array, foreign_tensor
from polyad.losses import Loss, Poisson
from polyad.tensor import DenseTensor, Mode, Observations, SparseTensor
from polyad.tensor.arrays import Cells
from polyad.tensor.dense import unmasked
from polyad.tensor.mode import checked_coords, checked_shape
from polyad.tensor.sparse import NAN_HINT, sort_keys

# Under the first share of nonzeros, an array is quicker as a list. Over the second, a list is
# larger than its array.
_SPARSE, _DENSE = 0.05, 0.4
_GLANCE = 1000


def observe(tensor: Any, missing: Any, loss: Loss) -> Observations:
    """Hold the data in the form that suits it. CP-APR needs a sparse one."""
    if isinstance(tensor, str | os.PathLike) or hasattr(tensor, "columns"):
        raise TypeError(
            f"tensor must be a SparseTensor or a NumPy array, not {type(tensor).__name__}; "
            "polyad.read makes one from a file or a data frame"
        )
    word = missing.lower() if isinstance(missing, str) else None
    if word is not None:
        checks.one_of("missing, if it is a word,", word, ("nan", "zeros"))
        missing = None
    if hasattr(missing, "dims") and hasattr(tensor, "dims"):  # xarray matches by name.
        missing = (
            missing.broadcast_like(tensor)
            .transpose(*tensor.dims)
            .reindex_like(tensor, fill_value=False)
            .values
        )
    only_nonzeros = word == "zeros" or loss.ignores_zeros
    needs_sparse = type(loss) is Poisson and not only_nonzeros
    if (dense := foreign_array(tensor)) is None:
        sparse = foreign_tensor(tensor)
        gaps = _cells(missing, sparse.shape)
        if needs_sparse or sparse.nnz + len(gaps) < _DENSE * sparse.cells:
            return _without(sparse, gaps, only_nonzeros)
        array = sparse.to_dense()
        return _masked(
            array, _mask(gaps, sparse.shape) | (array == 0) & only_nonzeros, sparse.modes
        )

    given, modes = dense
    array, mask = unmasked(given)
    mask = mask | _mask(missing, checked_shape(array.shape))
    if word == "nan" or isinstance(tensor, DenseTensor):
        mask = mask | np.isnan(array)
    has_gaps = bool(np.any(mask))
    step = array.size // _GLANCE | 1
    stored = (array.flat[::step] != 0) | (
        mask.flat[::step] if has_gaps and not only_nonzeros else False
    )
    if needs_sparse or stored.mean() < _SPARSE:
        sparse = SparseTensor.from_dense(np.where(mask, 0, array) if has_gaps else array, modes)
        gaps = _cells(mask if has_gaps else None, array.shape)
        return _without(sparse, gaps, only_nonzeros)
    return _masked(array, mask | (array == 0) if only_nonzeros else mask, modes)


def _masked(array: NDArray[Any], mask: Any, modes: Sequence[Mode] | None) -> Observations:
    has_gaps = bool(np.any(mask))
    data = Observations(DenseTensor(np.where(mask, np.nan, array) if has_gaps else array, modes))
    is_suspect = data.missing != np.count_nonzero(mask) or not np.isfinite(data.squares)
    if is_suspect and (wrong := ~(np.isfinite(array) | mask)).any():
        place = int(np.argmax(wrong))
        kind = "NaN" + NAN_HINT if np.isnan(array.flat[place]) else "infinite"
        raise ValueError(f"the value at ({data.cell(place)}) is {kind}")
    return data


def _is_mask(missing: Any) -> bool:
    return np.asarray(missing).dtype == np.bool_


def _mask(missing: Any, shape: tuple[int, ...]) -> Any:
    if missing is None:
        return np.False_
    if not isinstance(missing, SparseTensor) and _is_mask(missing):
        if np.shape(missing) != shape:
            raise ValueError(f"missing is a mask of shape {np.shape(missing)}, not {shape}")
        return np.asarray(missing)
    mask = np.zeros(shape, np.bool_)
    mask[tuple(_cells(missing, shape).T)] = True
    return mask


def _cells(missing: Any, shape: tuple[int, ...]) -> Cells:
    """The missing cells, each once and in order."""
    if missing is None:
        return np.zeros((0, len(shape)), np.int32)
    if isinstance(missing, SparseTensor):
        missing = missing.coords
    elif isinstance(missing, tuple) and all(isinstance(each, np.ndarray) for each in missing):
        missing = np.transpose(missing)  # As np.nonzero gives them.
    elif isinstance(missing, tuple) and list(np.shape(missing)) == [len(shape)] * 2:
        raise ValueError("missing may hold cells or each mode's indices: give a list of cells")
    elif _is_mask(checks.real_array("missing", missing)):
        missing = np.argwhere(_mask(missing, shape))
    # Only a matrix with two columns has the shape of a list of its cells, and only four are 0 or 1.
    is_binary = np.shape(missing) == shape and np.isin(missing, (0, 1)).all()
    if np.shape(missing) == shape and (shape[1:] != (2,) or (is_binary and shape[0] > 4)):
        raise TypeError("as a mask, missing must be boolean, and True at the missing cells")
    try:
        coords = checked_coords(missing, shape)
    except ValueError as error:
        raise ValueError(f"in missing, {error}") from None
    return SparseTensor(coords, np.ones(len(coords)), shape).coords


def _without(tensor: SparseTensor, gaps: Cells, only_entries: bool) -> Observations:
    if len(gaps):
        keys = sort_keys(np.vstack([tensor.coords, gaps]), tensor.shape)
        is_kept = ~np.isin(keys[: tensor.nnz], keys[tensor.nnz :], assume_unique=True)
        cells = tensor.coords[is_kept], tensor.values[is_kept]
        tensor = SparseTensor(*cells, tensor.shape, tensor.modes, tensor.reading)
    return Observations(tensor, gaps[:0] if only_entries else gaps, only_entries)
