"""Where a fit runs: on which cores, device or cluster."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from polyad import checks
from polyad.cp.diary import Diary
from polyad.cp.driver import Control
from polyad.cp.multistart import Launcher
from polyad.engines import Engine, Problem
from polyad.executors import Pool
from polyad.tensor import SparseTensor
from polyad.tensor.elsewhere import ShardedTensor

# Starts that share a GPU's launches, and that keep a cluster busy while one of them thinks.
_GPU_STARTS, _SHARDED_STARTS = 128, 2


@dataclass(frozen=True)
class Placement:
    """`threads` is for the process that runs a start; None is its every core."""

    threads: int | None = None
    device: str = "cpu"
    pool: Pool | None = None
    checkpoint: Path | None = None

    @classmethod
    def of(cls, problem: Problem, threads: Any, device: Any, executor: Any) -> "Placement":
        device, pool = checks.device(device), Pool.of(executor)
        tensor = problem.data.tensor
        if isinstance(tensor, ShardedTensor):
            if device != "cpu" or (pool and pool.client is not tensor.client):
                raise ValueError("a sharded tensor is fitted by its own workers, on their CPUs")
            check_plain(problem, "a sharded tensor")
            pool = None
        if device != "cpu":
            check_plain(problem, "a GPU")
        if device != "cpu" and pool is None:
            from polyad.engines.gpu import opened_with_triton

            opened_with_triton(device)
        if threads is not None:
            checks.whole_number("threads", threads, 1)
        # An executor's workers fill their machines by their number.
        return cls(threads or (1 if pool else None), device, pool)

    def for_later(self) -> "Placement":
        """For a fit's refits. Its executor may have been shut down by then."""
        return replace(self, pool=self.pool if self.pool and self.pool.is_open() else None)

    def __reduce__(self) -> tuple[type["Placement"], tuple[int | None, str, None, Path | None]]:
        """An executor belongs to its process, and must not keep a fit from being pickled."""
        return Placement, (self.threads, self.device, None, self.checkpoint)

    def launcher(self, problem: Problem, rank: int, seed: int, control: Control) -> Launcher:
        """For starts in this process."""
        open_engine, side_by_side = self._engines(problem, rank)
        threads = checks.threads(self.threads)

        def diary(start: int) -> Diary | None:
            from polyad.io.checkpoints import RunShelf

            return (
                Diary(RunShelf(self.checkpoint, problem.modes, start)) if self.checkpoint else None
            )

        return Launcher(open_engine, rank, seed, threads, control, side_by_side or threads, diary)

    def _engines(
        self, problem: Problem, rank: int
    ) -> tuple[Callable[[int], AbstractContextManager[Engine]], int | None]:
        tensor = problem.data.tensor
        if isinstance(tensor, ShardedTensor):
            from polyad.engines.cluster.nonzeros import ClusterNonzeros
            from polyad.engines.distant import DistantEngine

            shards = ClusterNonzeros(tensor)
            return lambda _: DistantEngine(problem, shards), _SHARDED_STARTS
        if self.device != "cpu":
            from polyad.engines.distant import DistantEngine
            from polyad.engines.gpu import opened_with_triton

            device = opened_with_triton(self.device)
            from polyad.engines.gpu.nonzeros import GpuNonzeros

            assert isinstance(tensor, SparseTensor)
            held = GpuNonzeros(device, tensor, rank)
            return lambda _: DistantEngine(problem, held), min(_GPU_STARTS, held.room_for_starts)
        from polyad.engines.cpu import CpuEngine, Store

        store = Store(problem)
        return lambda members: CpuEngine(store, members), None


HERE = Placement()


def check_plain(problem: Problem, place: str) -> None:
    if not problem.is_counting or problem.data.missing:
        raise ValueError(
            f"{place} serves only the poisson loss, with no missing cells, ridge or fixed factors"
        )
