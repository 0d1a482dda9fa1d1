"""Independent starts, side by side where there are threads for them."""

import itertools
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager

import numpy as np

from polyad.cp.driver import Control, Run, drive
from polyad.cp.stage import Context, Stage
from polyad.cp.starts import random_start
from polyad.engines import Engine
from polyad.tensor import Model


def run_starts(
    open_engine: Callable[[int], AbstractContextManager[Engine]],
    stage: Stage,
    rank: int,
    init: Model | None,
    seed: int,
    starts: int,
    threads: int,
    control: Control,
) -> list[Run]:
    """Run the starts that time allows, and always the first.

    Start i draws from the i-th stream of the seed, whichever thread runs it. `open_engine` is
    given the number of threads that one start may use.
    """
    workers = min(starts, threads)
    numbers = itertools.count()
    runs: list[Run] = []
    failures: list[BaseException] = []
    gate = threading.Event()

    def run_start(start: int, engine: Engine) -> Run:
        random = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(start,)))
        model = init or random_start(engine.modes, rank, engine.events, random)
        return drive(start, stage, model, Context(engine, random), control)

    def work(done: threading.Event) -> None:
        try:
            gate.wait()
            with open_engine(threads // workers) as engine:
                while (start := next(numbers)) < starts and not (start and control.stop_reason()):
                    runs.append(run_start(start, engine))
        except BaseException as failure:
            failures.append(failure)
            control.interrupted.set()
        finally:
            done.set()

    # Python delivers Ctrl-C to the main thread, so that thread only waits: the interruption then
    # cannot land inside the compiler or between a run's end and its being kept.
    finished = [threading.Event() for _ in range(workers)]
    try:
        for done in finished:
            threading.Thread(target=work, args=(done,), name="polyad", daemon=True).start()
        try:
            gate.set()
            _wait(finished)
        except KeyboardInterrupt:  # A second one is not caught, and gives up the runs.
            control.interrupted.set()
            gate.set()
            _wait(finished)
    except BaseException:
        control.interrupted.set()
        gate.set()
        raise
    if failures:
        raise failures[0]
    return sorted(runs, key=lambda run: run.start)


def _wait(finished: list[threading.Event]) -> None:
    for done in finished:
        # A wait without a timeout cannot be interrupted on every platform.
        while not done.wait(0.1):
            pass
