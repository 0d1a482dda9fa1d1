"""`write`: Tensor Toolbox text, and CSV that is safe to open in a spreadsheet."""

import codecs
import gzip
from contextlib import nullcontext
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from polyad.io.files import TABLE_ENDINGS, PathLike, ending, is_gzipped, replacing
from polyad.tensor import Model, SparseTensor

_BLOCK_NUMBERS = 1 << 15
# A spreadsheet runs a cell that starts like this as a formula.
_FORMULA = "=", "+", "-", "@", "\t", "\r"


def write(path: PathLike, value: Any) -> None:
    """Write a tensor as ``sptensor`` text, a model as ``ktensor`` text, or a data frame as CSV.

    The text formats count from 1 and hold no labels. In CSV, text that a spreadsheet would take
    for a formula gets an apostrophe in front. A name that ends in ``.gz`` is gzipped.
    """
    file = Path(path)
    if isinstance(value, SparseTensor | Model):
        # `read` would take the file for what its ending says.
        if ending(file) in TABLE_ENDINGS | {".npy", ".npz"}:
            raise ValueError(
                f"tensors and models are written as text, so {path} needs an ending such as .tns"
            )
    elif not hasattr(value, "select_dtypes"):
        raise TypeError(
            f"cannot write a {type(value).__name__}: give a sparse tensor, model or pandas frame"
        )
    with (
        replacing(path) as plain,
        _packing(plain) if is_gzipped(file) else nullcontext(plain) as to,
    ):
        if isinstance(value, SparseTensor):
            _write_tensor(to, value)
        elif isinstance(value, Model):
            _write_model(to, value)
        else:
            _write_frame(to, value)


def _packing(stream: IO[bytes]) -> Any:
    """Without the draft's name or the time, equal contents give equal files."""
    return gzip.GzipFile("", "wb", 6, stream, mtime=0)


def _write_tensor(stream: IO[bytes], tensor: SparseTensor) -> None:
    _write_lines(stream, ["sptensor"], [tensor.order], tensor.shape, [tensor.nnz])
    step = _BLOCK_NUMBERS // tensor.order
    for start in range(0, tensor.nnz, step):
        coords, values = tensor.coords[start : start + step], tensor.values[start : start + step]
        # Whole numbers are formatted much faster.
        if np.abs(values).max() < 2**53 and (values == np.rint(values)).all():
            _write_rows(stream, np.column_stack([coords + 1, values.astype(np.int64)]), b"%d")
        else:
            rows = np.column_stack([(coords + 1).astype(object), values])
            _write_rows(stream, rows, b"%d", b"%.17g")


def _write_model(stream: IO[bytes], model: Model) -> None:
    _write_lines(stream, ["ktensor"], [len(model.shape)], model.shape, [model.rank], model.weights)
    step = max(1, _BLOCK_NUMBERS // model.rank)
    for factor in model.factors:
        _write_lines(stream, ["matrix"], [2], factor.shape)
        for start in range(0, len(factor), step):
            _write_rows(stream, factor[start : start + step], b"%.17g")


def _write_lines(stream: IO[bytes], *lines: Any) -> None:
    stream.write("".join(" ".join(map(str, line)) + "\n" for line in lines).encode())


def _write_rows(stream: IO[bytes], rows: NDArray[Any], form: bytes, last: bytes = b"") -> None:
    """One format for all rows is several times as fast as np.savetxt."""
    line = (form + b" ") * (rows.shape[1] - 1) + (last or form) + b"\n"
    stream.write(line * len(rows) % tuple(rows.ravel().tolist()))


def _write_frame(stream: IO[bytes], frame: Any) -> None:
    """Arrow formats numbers several times as fast as pandas."""
    import pyarrow as pa
    from pyarrow import csv

    def column(series: Any) -> Any:
        if series.dtype.kind in "biuf":
            return pa.array(series, from_pandas=True)
        if series.dtype == object:  # Among objects, 1 and True would count as one label.
            series = series.map(_as_text, na_action="ignore")
        ids, labels = series.factorize()
        texts = pa.array(map(_as_text, labels), pa.large_string())
        return texts.take(pa.array(ids, mask=ids < 0))

    columns = [column(series) for _, series in frame.items()]
    stream.write(codecs.BOM_UTF8)  # It tells Excel that this is UTF-8.
    csv.write_csv(pa.table(columns, list(map(_as_text, frame.columns))), stream)


def _as_text(cell: object) -> str:
    is_formula = isinstance(cell, str) and cell.lstrip(" ").startswith(_FORMULA)
    text = str(cell).encode(errors="backslashreplace").decode()
    return f"'{text}" if is_formula else text
