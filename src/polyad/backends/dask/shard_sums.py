"""`Nonzeros` on a cluster. Every message is at most the size of the factors.

For each long mode the cells are dealt by its rows, so that a worker runs all of a row's inner
iterations in one round trip. A short mode's rows span shards, and take a round trip for each.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from polyad.backends.cpu.contractions import CellList, Formula, SheetBuffers
from polyad.backends.cpu.cp_apr_sweeps import RowSolver, summed_logs
from polyad.backends.cpu.em_passes import StreamPasses
from polyad.backends.dask.shards import Shard, ShardedTensor, spread
from polyad.backends.offloaded import Models, Nonzeros, Solved
from polyad.backends.protocol import Factors, Matrix
from polyad.backends.team import Team
from polyad.executors import gathered
from polyad.kernels.cp_apr import likelihood
from polyad.kernels.cp_apr.layout import Lanes, lay_out
from polyad.kernels.cp_apr.rules import RowRule
from polyad.kernels.em import streams
from polyad.kernels.packed import Indices, Packed, Reals, first_rows, pack, padded, stack
from polyad.tensor import Model, SparseTensor
from polyad.tensor.arrays import Doubles


class ClusterNonzeros(Nonzeros):
    place, xp, has_newton = "a sharded tensor", np, True

    def __init__(self, tensor: ShardedTensor) -> None:
        super().__init__(tensor)
        self._shards = tensor

    def log_likelihood(self, models: Models) -> Doubles:
        weights, factors = _only(models)
        if not all(np.isfinite(each).all() for each in (weights, *factors)):
            return np.array([np.nan])
        shards, packed = self._shards, pack(Model(weights, factors), np.float64)
        return np.array(
            [
                sum(
                    gathered(
                        shards.client,
                        shards.mapped(log_likelihood, packed, shards.base.futures),
                    )
                )
            ]
        )

    def solved(self, models: Models, axis: int, rule: RowRule) -> Solved | None:
        shards, (weights, factors) = self._shards, _only(models)
        if not shards.is_long(axis):
            return None

        def lay_out() -> tuple[list[Any], ...]:
            (_, ends), futures = shards.by_rows(axis)
            spans = ends[:-1].tolist(), ends[1:].tolist()
            laid = shards.mapped(lay_out_rows, (shards.shape, axis), futures, *spans)
            return spread(shards.client, laid), *spans

        scaled = [(factor * len(factor)).astype(np.float32) for factor in factors]
        turn = Turn(weights, list(scaled), axis, rule)
        futures = shards.mapped(solve_rows, turn, *shards.once(axis, lay_out))
        rows, measures, lifts = zip(*gathered(shards.client, futures), strict=True)
        return Solved((np.concatenate(rows) * weights)[None], np.max(measures), any(lifts))

    def ratios(self, models: Models, axis: int, precise: bool) -> Callable[[Doubles], Doubles]:
        def at(rows: Doubles) -> Doubles:
            factors = [
                (rows if mode == axis else each)[0].T for mode, each in enumerate(models.factors)
            ]
            phi: Doubles = self._summed(lay_out_list, ratios, (factors, axis))
            return phi[None]

        return at

    def share_events(self, rates: Matrix) -> Matrix:
        return self._stream_pass("share_events", rates)

    def event_entropies(self, rates: Matrix) -> Doubles:
        return np.asarray(self._stream_pass("event_entropies", rates), np.float64)

    def sum_neighbours(self, vectors: Matrix) -> Matrix:
        return self._stream_pass("sum_neighbours", vectors)

    def events_at(self, places: Doubles) -> NDArray[Any]:
        shards = self._shards
        ends = np.cumsum(shards.totals)
        amounts = places * ends[-1]
        groups = np.split(amounts, np.searchsorted(amounts, ends[:-1]))
        own = [group - before for group, before in zip(groups, ends - shards.totals, strict=True)]
        futures = shards.mapped(events_at, own, shards.base.futures, range(len(own)))
        return np.concatenate(gathered(shards.client, futures))

    def _stream_pass(self, name: str, table: Matrix) -> Matrix:
        result: Matrix = self._summed(lay_out_streams, stream_pass, (name, table))
        return result

    def _summed(self, lay_out: Callable[..., Any], task: Callable[..., Any], common: Any) -> Any:
        shards = self._shards
        laid = shards.once(
            lay_out, lambda: shards.mapped(lay_out, shards.shape, shards.base.futures)
        )
        return shards.summed(shards.mapped(task, common, laid))


def _only(models: Models) -> tuple[Doubles, list[Doubles]]:
    """Without a batcher, there is one model at a time."""
    return models.weights[0], [factor[0] for factor in models.factors]


# What workers do with a shard: the CPU's own kernels, on one thread.


Shape = tuple[int, ...]


def log_likelihood(cells: Shard, common: Packed) -> float:
    return summed_logs(Team(1), likelihood.flatten(*cells), common) if len(cells.values) else 0.0


def lay_out_rows(cells: Shard, first: int, last: int, common: tuple[Shape, int]) -> Lanes:
    """As a tensor that has only these rows of the mode."""
    (shape, axis), coords = common, cells.coords.copy()
    coords[:, axis] -= first
    own = SparseTensor(coords, cells.values, (*shape[:axis], last - first, *shape[axis + 1 :]))
    return lay_out(own, np.float32, only=axis)


class Turn(NamedTuple):
    weights: Doubles
    factors: list[Reals]  # their entries average 1
    axis: int
    rule: RowRule


def solve_rows(layout: Lanes, first: int, last: int, common: Turn) -> tuple[Reals, float, bool]:
    """The rows' B over the weights, their KKT measure, and whether any took a kappa step."""
    weights, factors, axis, rule = common
    rank, width = len(weights), padded(len(weights))
    own = [factor[first:last] if at == axis else factor for at, factor in enumerate(factors)]
    starts = first_rows(tuple(map(len, own)))
    # The sums are those of the whole columns.
    sums = np.repeat([float(len(factor)) for factor in factors], width)
    model = Packed(stack(own, np.float32), sums, np.pad(weights, (0, width - rank)), starts, rank)
    solver = RowSolver(layout, Team(1), rule, rank, fixed_modes=~(1 << axis))
    nothing = likelihood.flatten(np.zeros((0, len(own)), np.int32), np.zeros(0))
    table = solver.advance(model, nothing, 0.0)[0].table.reshape(-1, width)
    rows = table[starts[axis] : starts[axis + 1], :rank] / np.float32(last - first)
    return rows, float(solver.ledger.violations.max()), bool(solver.ledger.lifts.any())


def lay_out_list(cells: Shard, common: Shape) -> CellList | None:
    return CellList(*cells, common) if len(cells.values) else None


def ratios(listed: CellList | None, common: tuple[Factors, int]) -> Any:
    if listed is None:
        return 0.0
    factors, axis = common
    buffers = SheetBuffers(Team(1), tuple(factor.shape[1] for factor in factors))
    quotients = Formula(lambda x, m: (0.0, x / m))
    return listed.sweep(buffers, factors, quotients, factors, range(axis, axis + 1))[1][0].T


def lay_out_streams(cells: Shard, common: Shape) -> tuple[streams.Streams, float] | None:
    """With the unit of its shares."""
    if not len(cells.values):
        return None
    return streams.lay_out(cells.tensor(common)), float(cells.values.mean())


def stream_pass(laid: tuple[streams.Streams, float] | None, common: tuple[str, Matrix]) -> Any:
    name, table = common
    return getattr(StreamPasses(laid[0], Team(1)), name)(table) * laid[1] if laid else 0.0


def events_at(cells: Shard, number: int, common: list[Doubles]) -> Indices:
    places = np.searchsorted(np.cumsum(cells.values), common[number])
    return cells.coords[np.minimum(places, len(cells.values) - 1)]
