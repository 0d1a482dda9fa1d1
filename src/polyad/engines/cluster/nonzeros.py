"""`Nonzeros` on a cluster. Every message is at most the size of the factors.

For each long mode the cells are dealt by its rows, so that a worker runs all of a row's inner
iterations in one round trip. A short mode's rows span shards, and take a round trip for each.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from polyad.engines.cluster import tasks
from polyad.engines.cluster.shards import Shards, spread
from polyad.engines.distant.nonzeros import Models, Nonzeros, Solved
from polyad.engines.protocol import Matrix
from polyad.executors import gathered
from polyad.kernels.packed import pack
from polyad.kernels.rules import RowRule
from polyad.tensor import Model, SparseTensor
from polyad.tensor.arrays import Doubles


class ClusterNonzeros(Nonzeros):
    place, xp, has_newton = "a sharded tensor", np, True

    def __init__(self, tensor: SparseTensor) -> None:
        assert isinstance(tensor, Shards)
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
                        shards.mapped(tasks.log_likelihood, packed, shards.base.futures),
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
            laid = shards.mapped(tasks.lay_out_rows, (shards.shape, axis), futures, *spans)
            return spread(shards.client, laid), *spans

        scaled = [(factor * len(factor)).astype(np.float32) for factor in factors]
        turn = tasks.Turn(weights, list(scaled), axis, rule)
        futures = shards.mapped(tasks.solve_rows, turn, *shards.once(axis, lay_out))
        rows, measures, lifts = zip(*gathered(shards.client, futures), strict=True)
        return Solved((np.concatenate(rows) * weights)[None], np.max(measures), any(lifts))

    def ratios(self, models: Models, axis: int, precise: bool) -> Callable[[Doubles], Doubles]:
        def at(rows: Doubles) -> Doubles:
            factors = [
                (rows if mode == axis else each)[0].T for mode, each in enumerate(models.factors)
            ]
            phi: Doubles = self._summed(tasks.lay_out_list, tasks.ratios, (factors, axis))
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
        futures = shards.mapped(tasks.events_at, own, shards.base.futures, range(len(own)))
        return np.concatenate(gathered(shards.client, futures))

    def _stream_pass(self, name: str, table: Matrix) -> Matrix:
        result: Matrix = self._summed(tasks.lay_out_streams, tasks.stream_pass, (name, table))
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
