"""A model's values at listed cells, and sums of its rows' products over them.

`rows` holds each cell's table rows, by mode and cell. A table has a row for each index of each mode
and RANK columns, and there is one for each model along the grid's second axis.
"""

import triton
import triton.language as tl


@triton.jit
def _product(
    rows: tl.tensor,
    table: tl.tensor,
    cells: tl.tensor,
    count: tl.tensor,
    columns: tl.tensor,
    mask: tl.tensor,
    skipped: tl.constexpr,
    ORDER: tl.constexpr,
    RANK: tl.constexpr,
) -> tl.tensor:
    """The product of each cell's rows in all modes but `skipped`."""
    product = tl.where(mask, 1.0, 0.0).to(table.dtype.element_ty)
    for mode in tl.static_range(ORDER):
        if mode != skipped:
            row = tl.load(rows + mode * count + cells, cells < count, other=0).to(tl.int64)
            product *= tl.load(table + row[:, None] * RANK + columns[None, :], mask, other=0.0)
    return product


@triton.jit(do_not_specialize=["count"])
def values_at(
    rows: tl.tensor,
    tables: tl.tensor,
    values: tl.tensor,
    count: tl.tensor,
    size: tl.tensor,
    ORDER: tl.constexpr,
    RANK: tl.constexpr,
    WIDTH: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    cells = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    model, columns, count = tl.program_id(1).to(tl.int64), tl.arange(0, WIDTH), count.to(tl.int64)
    mask = (cells < count)[:, None] & (columns < RANK)[None, :]
    product = _product(rows, tables + model * size, cells, count, columns, mask, -1, ORDER, RANK)
    tl.store(values + model * count + cells, tl.sum(product, axis=1), cells < count)


@triton.jit(do_not_specialize=["count"])
def add_products(
    rows: tl.tensor,
    weights: tl.tensor,
    tables: tl.tensor,
    sums: tl.tensor,
    count: tl.tensor,
    size: tl.tensor,
    FIRST: tl.constexpr,
    LAST: tl.constexpr,
    DIVIDE: tl.constexpr,
    ORDER: tl.constexpr,
    RANK: tl.constexpr,
    WIDTH: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """For modes FIRST up to LAST, add each cell's weight times its other rows to its row of `sums`.

    With DIVIDE, the weight is first divided by the model's value. `sums` is in double precision,
    whatever the tables are: a row may have millions of terms.
    """
    cells = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    origin, columns, count = (
        tl.program_id(1).to(tl.int64) * size,
        tl.arange(0, WIDTH),
        count.to(tl.int64),
    )
    is_real, table = cells < count, tables + origin
    mask = is_real[:, None] & (columns < RANK)[None, :]
    scale = tl.load(weights + cells, is_real, other=0.0).to(table.dtype.element_ty)
    for mode in tl.static_range(FIRST, LAST):
        # Padding repeats the last cell's row, so that a block within one row is seen to be so.
        row = tl.load(rows + mode * count + tl.minimum(cells, count - 1)).to(tl.int64)
        places = row[:, None] * RANK + columns[None, :]
        others = _product(rows, table, cells, count, columns, mask, mode, ORDER, RANK)
        if DIVIDE and mode == FIRST:
            value = tl.sum(others * tl.load(table + places, mask, other=0.0), axis=1)
            scale = scale / tl.where(is_real, value, 1.0)
        terms, lowest = (others * scale[:, None]).to(tl.float64), tl.min(row, axis=0)
        if lowest == tl.max(row, axis=0):
            # Cells are sorted by the mode, so most blocks need one atomic row and not BLOCK.
            tl.atomic_add(
                sums + origin + lowest * RANK + columns,
                tl.sum(terms, axis=0),
                columns < RANK,
                sem="relaxed",
            )
        else:
            tl.atomic_add(sums + origin + places, terms, mask, sem="relaxed")
