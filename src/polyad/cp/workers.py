"""Running work off the calling thread, so that Ctrl-C becomes a request to stop.

Python raises KeyboardInterrupt in the main thread, at any point. While that thread only waits,
the interruption cannot land inside the compiler, or between a run's end and its being kept.
"""

import threading
from collections.abc import Callable


def in_threads(work: Callable[[], None], workers: int, stop: threading.Event) -> None:
    """Call `work` in each of several threads. Ctrl-C or a failure in one of them sets `stop`."""
    failures: list[BaseException] = []
    gate = threading.Event()

    def guarded(done: threading.Event) -> None:
        try:
            gate.wait()
            work()
        except BaseException as failure:
            failures.append(failure)
            stop.set()
        finally:
            done.set()

    def release_and_wait() -> None:
        gate.set()
        for done in finished:
            # A wait without a timeout cannot be interrupted on every platform.
            while not done.wait(0.1):
                pass

    finished = [threading.Event() for _ in range(workers)]
    try:
        for done in finished:
            threading.Thread(target=guarded, args=(done,), name="polyad", daemon=True).start()
        try:
            release_and_wait()
        except KeyboardInterrupt:  # A second one is not caught, and gives the work up.
            stop.set()
            release_and_wait()
    except BaseException:
        stop.set()
        gate.set()
        raise
    if failures:
        raise failures[0]
