"""Work on a user's `concurrent.futures.Executor` or Dask client."""

import contextlib
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Executor, Future
from itertools import islice
from typing import Any, NamedTuple, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

_POLL_SECONDS, _PATIENCE = 5, 12


class Boxed:
    """Keeps Dask from searching a value for tasks, or taking it apart."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def opened(self) -> Any:
        return self.value


def is_dask(executor: object) -> bool:
    return hasattr(executor, "get_executor") and hasattr(executor, "scheduler_info")


def broadcast(client: Any, value: Any) -> Any:
    """A Dask future for a value. Unlike a scattered one, it outlives the worker that holds it."""
    import dask

    with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1 TB"}):
        return client.submit(Boxed.opened, Boxed(value), pure=False)


def gathered(client: Any, futures: list[Any]) -> list[Any]:
    """Dask's results. Workers that pause for want of memory would otherwise be awaited forever."""
    from distributed import wait

    idle = 0
    while idle < _PATIENCE:
        with contextlib.suppress(TimeoutError):
            wait(futures, _POLL_SECONDS)
            return list(client.gather(futures))
        workers = client.scheduler_info(n_workers=-1)["workers"].values()
        idle = (
            idle + 1
            if any(worker["status"] == "paused" for worker in workers)
            and not any(worker["metrics"]["task_counts"].get("executing") for worker in workers)
            else 0
        )
    raise MemoryError(
        "the cluster has stood still for a minute, with workers paused for want of memory; "
        "give each more, at least 1.5 GB, or read with a smaller shard_size"
    )


class Pool(NamedTuple):
    executor: Executor
    client: Any = None

    @classmethod
    def of(cls, executor: Any) -> "Pool | None":
        if executor is None or isinstance(executor, Pool):
            return executor
        if is_dask(executor):
            return cls(executor.get_executor(pure=False), executor)
        if not isinstance(executor, Executor):
            raise TypeError(
                f"executor must be a concurrent.futures.Executor or a Dask client, not {executor!r}"
            )
        return cls(executor)

    def is_open(self) -> bool:
        """Whether it still takes work."""
        if self.client:
            return bool(self.client.status == "running")
        try:
            self.executor.submit(int).cancel()
        except RuntimeError:  # What an executor raises once it is shut down, or broken.
            return False
        return True

    def shared(self, value: Item) -> Item:
        """Stands for a value that many tasks take, so that a cluster is sent it only once."""
        stand_in: Item = broadcast(self.client, value) if self.client else value
        return stand_in


def in_order(
    pool: Pool | None,
    job: Callable[[Any, Item], Result],
    common: Any,
    items: Iterable[Item],
    ahead: int,
) -> Generator[Result, None, None]:
    """`job(common, item)` for each item. Closing the iterator cancels what was begun `ahead`."""
    if pool is None:
        yield from (job(common, item) for item in items)
        return
    shared, waiting = pool.shared(common), iter(items)
    futures: deque[Future[Result]] = deque()
    try:
        while True:
            more = islice(waiting, ahead - len(futures))
            futures.extend(pool.executor.submit(job, shared, item) for item in more)
            if not futures:
                return
            yield futures[0].result()
            futures.popleft()
    finally:
        for future in futures:
            future.cancel()
