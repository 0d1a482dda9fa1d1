"""Cumulant tensors of a data table, whose spikes are its non-Gaussian directions."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from polyad import checks
from polyad.pca.arguments import checked_direction
from polyad.pca.linalg import Array, slab_rows, symmetrised

_CHUNK_ENTRIES = 2**21
# Sums of a column, and its whitening, stay within a float's range.
_LARGEST = 1e280


class Cumulant(NamedTuple):
    """The cumulant of the whitened rows ``(table - mean) @ whitening``.

    Attributes
    ----------
    tensor
        Symmetric, with an index for each column of the table.
    whitening
        The matrix that gives the centred rows the identity as their covariance.
    """

    tensor: Array
    whitening: Array

    def direction(self, vector: ArrayLike) -> Array:
        """The unit weights on the table's columns that a spike's vector stands for.

        Parameters
        ----------
        vector
            A spike's vector, found in `tensor`.

        Returns
        -------
        numpy.ndarray
            Weights w such that ``table @ w`` is the source, up to its mean and scale.
        """
        found = checked_direction("vector", vector)
        if len(found) != len(self.whitening):
            raise ValueError(f"vector must have {len(self.whitening)} entries, not {len(found)}")
        return checked_direction("the direction", self.whitening @ found)


def cumulant(table: ArrayLike, order: int = 3) -> Cumulant:
    """The third (skewness) or fourth (kurtosis) cumulant of a table with a row per sample.

    For Gaussian rows it tends to symmetric noise, as the rows grow well past n^(order / 2).

    Parameters
    ----------
    table
        Finite numbers, with more rows than columns.
    order
        3 or 4.

    Returns
    -------
    Cumulant
        Its ``tensor`` is for `recover`, and its ``direction`` takes a spike's vector back to the
        table's columns.

    Raises
    ------
    ValueError
        If a column is constant, or a combination of the others.

    Examples
    --------
    >>> table = np.random.default_rng(0).exponential(size=(1000, 5))
    >>> cumulant(table, order=4).tensor.shape
    (5, 5, 5, 5)
    """
    order = checks.whole_number("order", order, 3, 4)
    rows = checks.real_array("the table", table)
    if rows.ndim != 2 or not 0 < rows.shape[1] < len(rows):
        raise ValueError(f"the table needs more rows than columns, not the shape {rows.shape}")
    count, n = rows.shape
    memory = 32 * n**order + 24 * rows.size
    checks.fits_in_memory(f"a cumulant of order {order} of a {count:,} x {n:,} table", memory)
    rows = np.asarray(rows, np.float64)
    if not (finite := np.isfinite(rows)).all():
        row, column = np.argwhere(~finite)[0]
        raise ValueError(f"the table has {rows[row, column]} in row {row}, column {column}")

    lows, highs = rows.min(axis=0), rows.max(axis=0)
    sizes = np.maximum(-lows, highs)
    if len(extreme := np.flatnonzero((sizes > _LARGEST) | ((sizes > 0) & (sizes < 1 / _LARGEST)))):
        raise ValueError(
            f"column {extreme[0]} has the extreme size {sizes[extreme[0]]:.3g}; rescale it"
        )
    spreads = highs - lows
    if not spreads.all():
        raise ValueError(f"column {np.argmin(spreads)} of the table is constant")
    rows = (rows - rows.mean(axis=0)) / spreads
    variances, axes = np.linalg.eigh(rows.T @ rows / count)
    if variances[0] <= 1e-12 * variances[-1]:
        raise ValueError(
            f"column {np.argmax(np.abs(axes[:, 0]))} of the table is a combination of the others"
        )
    whitening = axes / np.sqrt(variances) @ axes.T

    moments = np.zeros((n * n, n ** (order - 2)))
    for part in slab_rows((count, n, n), _CHUNK_ENTRIES):
        white = rows[part] @ whitening
        pairs = (white[:, :, None] * white[:, None, :]).reshape(len(white), -1)
        moments += pairs.T @ (white if order == 3 else pairs)
    tensor = moments.reshape((n,) * order) / count
    if order == 4:
        # Whitened Gaussian rows have this fourth moment on average (Mardia, 1970).
        identity = np.eye(n) * np.sqrt((count - 1) / (count + 1))
        tensor -= 3 * symmetrised(np.multiply.outer(identity, identity))
    return Cumulant(tensor, whitening / spreads[:, None])
