"""Independent starts, side by side where there are threads for them."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from polyad.cp.diary import Diary
from polyad.cp.driver import Control, Run, drive
from polyad.cp.stage import Context, Stage
from polyad.cp.starts import random_start
from polyad.cp.workers import in_threads
from polyad.engines import Engine
from polyad.tensor import Model


class Starts(Protocol):
    """Runs numbered starts, here or elsewhere."""

    @property
    def control(self) -> Control: ...

    @property
    def side_by_side(self) -> int: ...

    def run(self, stage: Stage, starts: range, init: Model | None) -> list[Run]: ...


@dataclass(frozen=True)
class Launcher:
    """Runs the starts of one fit. `open_engine` is given the threads that one start may use."""

    open_engine: Callable[[int], AbstractContextManager[Engine]]
    rank: int
    seed: int
    threads: int
    control: Control
    side_by_side: int
    diary: Callable[[int], Diary | None]

    def run(self, stage: Stage, starts: range, init: Model | None) -> list[Run]:
        """Run the starts that time allows, and always start 0.

        Start i draws from the i-th stream of the seed, whichever thread runs it.
        """
        workers = min(len(starts), self.side_by_side)
        waiting = iter(starts)
        runs: list[Run] = []

        def work() -> None:
            with self.open_engine(max(1, self.threads // workers)) as engine:
                for start in waiting:
                    if start > 0 and self.control.stop_reason():
                        return
                    random = np.random.default_rng(
                        np.random.SeedSequence(self.seed, spawn_key=(start,))
                    )
                    model = init or random_start(engine.problem, self.rank, random)
                    context = Context(engine, self.rank, random, self.diary(start))
                    runs.append(drive(start, stage, model, context, self.control))

        in_threads(work, workers, self.control.interrupted)
        return sorted(runs, key=lambda run: run.start)
