"""`read_sharded`: Parquet tables that workers read, and that no one process holds."""

import warnings
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from polyad import checks
from polyad.backends.dask.shards import ShardedTensor
from polyad.executors import broadcast, gathered, is_dask
from polyad.io.files import PARQUET_ENDINGS, ending, matching
from polyad.io.reading import read
from polyad.tensor import Mode
from polyad.tensor.mode import BINS, MAX_BINS
from polyad.tensor.sparse import Reading

_PIECE_ROWS = 500_000


class _Piece(NamedTuple):
    file: Path
    groups: list[int]
    rows: int


def read_sharded(
    source: Any,
    modes: Iterable[str],
    count: str | None = None,
    *,
    client: Any,
    shard_size: int = 4_000_000,
    **options: Any,
) -> ShardedTensor:
    """Have a Dask cluster read Parquet tables into a tensor that stays on its workers.

    The tensor is the one that `read` would give. The files must be where this process and every
    worker can open them, and must stay there: a lost worker's shards are read again.

    Parameters
    ----------
    source
        A path, a pattern, a folder, or a list of them.
    modes, count, **options
        As for `read`.
    client
        A ``dask.distributed.Client``.
    shard_size
        About the most rows in a shard. A worker needs some 150 bytes for each while it works.
    """
    if not is_dask(client):
        raise TypeError(f"client must be a dask.distributed.Client, not {client!r}")
    if "value" in options:
        raise ValueError("a sharded tensor holds counts, not values")

    size = checks.whole_number("shard_size", shard_size, 1)
    pieces = list(_pieces(source, min(size, _PIECE_ROWS)))
    names = modes if isinstance(modes, str) else list(modes)
    tensors, surveys = _read_pieces(client, pieces, (names, count, options))
    if not (found := [survey for survey in surveys if survey]):
        raise ValueError("the tables have no rows to count")
    for remark in list(dict.fromkeys(remark for survey in found for remark in survey.remarks))[:3]:
        warnings.warn(remark, stacklevel=2)

    merged = tuple(map(_merged, zip(*(survey.modes for survey in found), strict=True)))
    lengths, placed = [np.zeros(len(mode), np.int64) for mode in merged], []
    places = [{str(label): at for at, label in enumerate(mode.labels)} for mode in merged]
    for tensor, survey in zip(tensors, surveys, strict=True):
        if survey:
            own = zip(places, survey.modes, strict=True)
            rows = [
                np.array([at[str(label)] for label in mode.labels], np.int32) for at, mode in own
            ]
            for total, indices, part in zip(lengths, rows, survey.lengths, strict=True):
                total[indices] += part
            placed.append(client.submit(_placed, tensor, broadcast(client, rows), pure=False))
    if not (cells := int(lengths[0].sum())):
        raise ValueError("the tables' counts are all zero")
    # Every thread gets as many shards as the next.
    threads = max(1, sum(client.nthreads().values()))
    shards = -(-cells // (size * threads)) * threads
    notes = (f"Read {sum(piece.rows for piece in pieces):,} rows into {shards:,} shards",)
    reading = Reading(found[0].options, notes)
    return ShardedTensor.dealt(client, placed, merged, lengths, shards, reading)


def _pieces(source: Any, size: int) -> Iterator[_Piece]:
    """Runs of row groups, each of about `size` rows or of one group."""
    from pyarrow import ArrowInvalid, parquet

    files: list[Path] = []
    for path in source if isinstance(source, list | tuple) else [source]:
        files += matching(Path(path) / "**" / "*.parquet" if Path(path).is_dir() else path)
    for file in dict.fromkeys(file.resolve() for file in files):
        if ending(file) not in PARQUET_ENDINGS:
            raise ValueError(f"{file} is not Parquet, the only format that is read in shards")
        try:
            facts = parquet.read_metadata(file)
        except ArrowInvalid as error:
            raise ValueError(f"cannot read {file}: {error}") from None
        groups, rows = [], 0
        for group in range(facts.num_row_groups):
            groups.append(group)
            rows += facts.row_group(group).num_rows
            if rows >= size or (rows and group + 1 == facts.num_row_groups):
                yield _Piece(file, groups, rows)
                groups, rows = [], 0


def _read_pieces(
    client: Any, pieces: list[_Piece], request: tuple[Any, Any, dict[str, Any]]
) -> tuple[list[Any], list[Any]]:
    """Futures of the pieces, and their surveys. All dates are read in one order."""
    paths, groups = [str(piece.file) for piece in pieces], [tuple(piece.groups) for piece in pieces]
    tensors = client.map(_read_piece, paths, groups, request=broadcast(client, request), pure=False)
    surveys = gathered(client, client.map(_survey, tensors, pure=False))
    doubts = [each for each in surveys if isinstance(each, str)]
    shown = {each.options.get("dates") for each in surveys if isinstance(each, _Survey)} - {None}
    if len(shown) > 1:
        raise ValueError(f"some of the tables' dates are {' and some '.join(sorted(shown))}")
    if shown and not request[2].get("dates"):
        return _read_pieces(client, pieces, (*request[:2], request[2] | {"dates": shown.pop()}))
    if doubts:
        raise ValueError(doubts[0])
    return tensors, surveys


def _read_piece(file: str, groups: Sequence[int], request: Any) -> Any:
    from polyad.backends.dask.shards import release_arrow_memory
    from polyad.io.arrow import parquet_file
    from polyad.io.tables.dates import AmbiguousDates
    from polyad.io.tables.python_reader import NAME
    from polyad.io.tables.table import NoRows

    modes, count, options = request
    with parquet_file(file) as table, warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        try:
            tensor = read(
                table.read_row_groups(groups).to_pandas(
                    ignore_metadata=True, integer_object_nulls=True
                ),
                modes,
                count,
                **options,
            )
        except NoRows:
            return None
        except AmbiguousDates as doubt:  # Another piece may show the order.
            return str(doubt).replace(NAME, file)
        except ValueError as error:
            raise ValueError(str(error).replace(NAME, file)) from None
    release_arrow_memory()
    remarks = [
        str(each.message).replace(NAME, file) for each in caught if each.category is UserWarning
    ]
    return tensor.coords, tensor.values, tensor.modes, tensor.reading.options, remarks


class _Survey(NamedTuple):
    modes: tuple[Mode, ...]
    lengths: list[Any]
    options: Any
    remarks: list[str]


def _survey(piece: Any) -> _Survey | str | None:
    if isinstance(piece, str | None):
        return piece
    coords, _, modes, options, remarks = piece
    lengths = [
        np.bincount(column, minlength=len(mode))
        for column, mode in zip(coords.T, modes, strict=True)
    ]
    return _Survey(modes, lengths, options, remarks)


def _placed(piece: Any, rows: list[Any]) -> Any:
    from polyad.backends.dask.shards import Shard

    columns = [own[column] for own, column in zip(rows, piece[0].T, strict=True)]
    return Shard(np.column_stack(columns), piece[1])


def _merged(modes: Sequence[Mode]) -> Mode:
    """The mode that one table of all the pieces would have."""
    from polyad.io.tables.bins import Intervals
    from polyad.io.tables.columns import categories

    first = modes[0]
    if all(mode == first for mode in modes):
        return first
    if not first.ordered:
        return categories(
            first.name, list({str(label) for mode in modes for label in mode.labels})
        )[0]
    extremes = [str(mode.labels[at]) for mode in modes for at in (0, -1)]
    if first.kind == "numbers" and (intervals := Intervals.parse(first.unit)):
        return intervals.spanning(first.name, extremes)
    ends, step = np.array(extremes, "datetime64"), BINS[first.unit]
    bins = int((ends.max() - ends.min()) // step) + 1
    checks.whole_number(f"the number of bins of {first.name!r}", bins, 1, MAX_BINS)
    return first.relabelled((ends.min() + step * np.arange(bins)).astype(str))
