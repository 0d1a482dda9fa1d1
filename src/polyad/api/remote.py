"""Starts on an executor. Each is the run that it would be in this process."""

import time
from concurrent.futures import FIRST_COMPLETED, wait
from dataclasses import replace
from typing import NamedTuple

from polyad.api.placement import Placement
from polyad.cp.driver import Control, Run
from polyad.cp.stage import Stage
from polyad.engines import Problem
from polyad.engines.protocol import Known
from polyad.executors import Pool
from polyad.tensor import Model

# Each task lays the tensor out anew, so very many starts go in batches.
_MOST_TASKS = 512
_POLL_SECONDS = 0.1


class _Job(NamedTuple):
    problem: Problem
    placement: Placement
    rank: int
    seed: int
    deadline: float  # by the wall clock, which machines share


def _run_batch(job: _Job, recipe: tuple[Stage, Model | None], first: int, last: int) -> list[Run]:
    control = Control(time.perf_counter() + job.deadline - time.time())
    launcher = job.placement.launcher(job.problem, job.rank, job.seed, control)
    return [
        replace(
            run,
            alternatives=tuple(
                replace(a, model=Known(a.model()), counts=None) for a in run.alternatives
            ),
        )
        for run in launcher.run(recipe[0], range(first, last), recipe[1])
    ]


class RemoteLauncher:
    def __init__(
        self,
        pool: Pool,
        problem: Problem,
        placement: Placement,
        rank: int,
        seed: int,
        control: Control,
    ) -> None:
        self.control, self.side_by_side, self._pool = control, 1, pool
        deadline = time.time() + control.deadline - time.perf_counter()
        self._job = pool.shared(_Job(problem, replace(placement, pool=None), rank, seed, deadline))
        self._has_runs = False

    def run(self, stage: Stage, starts: range, init: Model | None) -> list[Run]:
        """Ctrl-C keeps the runs that have ended. A run's steps are reported when it ends."""
        if starts.start > 0 and self.control.stop_reason():
            return []
        size, recipe = -(-len(starts) // _MOST_TASKS), self._pool.shared((stage, init))
        submit, runs = self._pool.executor.submit, []
        pending = {
            submit(_run_batch, self._job, recipe, at, min(at + size, starts.stop))
            for at in starts[::size]
        }
        try:
            while pending:
                done, pending = wait(pending, _POLL_SECONDS, FIRST_COMPLETED)
                ended = [run for future in done for run in future.result()]
                runs += ended
                self._report(ended)
        except KeyboardInterrupt:
            self.control.interrupted.set()
            if not self._has_runs:
                raise
        finally:
            for future in pending:
                future.cancel()
        return sorted(runs, key=lambda run: run.start)

    def _report(self, runs: list[Run]) -> None:
        for run in runs:
            self._has_runs = True
            for step in run.history:
                self.control.on_step(run.start, step)
            self.control.on_run(run)
