"""What workers do with a shard: the CPU's own kernels, on one thread."""

from typing import Any, NamedTuple

import numpy as np

from polyad.engines.cluster.shuffling import Cells
from polyad.engines.cpu.formula import Formula
from polyad.engines.cpu.listed import Bench, Listed
from polyad.engines.cpu.objective import summed_logs
from polyad.engines.cpu.stream_passes import StreamPasses
from polyad.engines.cpu.sweeps import RowSolver
from polyad.engines.cpu.team import Team
from polyad.engines.protocol import Factors, Matrix
from polyad.kernels import lanes, likelihood, streams
from polyad.kernels.packed import Indices, Packed, Reals, first_rows, padded, stack
from polyad.kernels.rules import RowRule
from polyad.tensor import SparseTensor
from polyad.tensor.arrays import Doubles

Shape = tuple[int, ...]


def log_likelihood(cells: Cells, common: Packed) -> float:
    return summed_logs(Team(1), likelihood.flatten(*cells), common) if len(cells.values) else 0.0


def lay_out_rows(cells: Cells, first: int, last: int, common: tuple[Shape, int]) -> lanes.Lanes:
    """As a tensor that has only these rows of the mode."""
    (shape, axis), coords = common, cells.coords.copy()
    coords[:, axis] -= first
    own = SparseTensor(coords, cells.values, (*shape[:axis], last - first, *shape[axis + 1 :]))
    return lanes.lay_out(own, np.float32, only=axis)


class Turn(NamedTuple):
    weights: Doubles
    factors: list[Reals]  # their entries average 1
    axis: int
    rule: RowRule


def solve_rows(
    layout: lanes.Lanes, first: int, last: int, common: Turn
) -> tuple[Reals, float, bool]:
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


def lay_out_list(cells: Cells, common: Shape) -> Listed | None:
    return Listed(*cells, common) if len(cells.values) else None


def ratios(listed: Listed | None, common: tuple[Factors, int]) -> Any:
    if listed is None:
        return 0.0
    factors, axis = common
    bench = Bench(Team(1), tuple(factor.shape[1] for factor in factors))
    quotients = Formula(lambda x, m: (0.0, x / m))
    return listed.sweep(bench, factors, quotients, factors, range(axis, axis + 1))[1][0].T


def lay_out_streams(cells: Cells, common: Shape) -> tuple[streams.Streams, float] | None:
    """With the unit of its shares."""
    if not len(cells.values):
        return None
    return streams.lay_out(cells.tensor(common)), float(cells.values.mean())


def stream_pass(laid: tuple[streams.Streams, float] | None, common: tuple[str, Matrix]) -> Any:
    name, table = common
    return getattr(StreamPasses(laid[0], Team(1)), name)(table) * laid[1] if laid else 0.0


def events_at(cells: Cells, number: int, common: list[Doubles]) -> Indices:
    places = np.searchsorted(np.cumsum(cells.values), common[number])
    return cells.coords[np.minimum(places, len(cells.values) - 1)]
