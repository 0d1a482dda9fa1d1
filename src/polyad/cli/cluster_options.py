"""The options that say where a command's work runs."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

from cyclopts import Parameter

from polyad import checks


@Parameter(name="*", group="Cluster")
@dataclass(frozen=True)
class Cluster:
    """Where to run.

    Parameters
    ----------
    scheduler
        The address of a Dask scheduler, such as tcp://10.0.0.1:8786.
    workers
        Start this many worker processes on this machine.
    """

    scheduler: str | None = None
    workers: int | None = None

    @contextmanager
    def opened(self, needs_dask: bool = False) -> Iterator[Any]:
        """An executor or a Dask client; or None, for this process."""
        if self.scheduler and self.workers is not None:
            raise ValueError("give --scheduler or --workers, not both")
        if not self.scheduler and self.workers is None:
            if needs_dask:
                raise ValueError("--sharded needs --scheduler or --workers")
            yield None
            return
        count = checks.whole_number("workers", 1 if self.scheduler else self.workers, 1, 1024)
        if not self.scheduler and not needs_dask:
            from concurrent.futures import ProcessPoolExecutor
            from multiprocessing import get_context

            pool = ProcessPoolExecutor(count, get_context("spawn"), ignore_interrupts)
            try:
                yield pool
            finally:
                pool.shutdown(cancel_futures=True)
            return
        if find_spec("distributed") is None:
            raise ValueError("a cluster needs Dask: install polyad with its dask extra")
        from distributed import Client

        # Dask's defaults listen beyond this machine.
        local = {"n_workers": count, "threads_per_worker": 1, "host": "127.0.0.1"}
        local |= {"dashboard_address": "127.0.0.1:0", "scheduler_kwargs": {"dashboard": False}}
        with Client(self.scheduler) if self.scheduler else Client(**local) as client:
            yield client


def ignore_interrupts() -> None:
    """An interrupted fit must not pass for a result."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)


HERE = Cluster()
