"""Doing the like requests of several threads in one go."""

import threading
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from typing import Any


class Batcher:
    """Whichever thread finds the device free takes all requests that have piled up meanwhile.

    Nobody waits for a request that has not been made, so starts may do unlike things.
    """

    def __init__(self) -> None:
        self._waiting: dict[Hashable, list[tuple[Any, Future[Any]]]] = {}
        self._changed, self._is_busy = threading.Condition(), False

    def call(self, key: Hashable, request: Any, serve: Callable[[list[Any]], list[Any]]) -> Any:
        """`serve` answers a list of requests with the same key."""
        answer: Future[Any] = Future()
        with self._changed:
            self._waiting.setdefault(key, []).append((request, answer))
            self._changed.wait_for(lambda: answer.done() or not self._is_busy)
            if answer.done():
                return answer.result()
            batch, self._is_busy = self._waiting.pop(key), True
        try:
            for (_, each), result in zip(batch, serve([asked for asked, _ in batch]), strict=True):
                each.set_result(result)
        except BaseException as failure:
            for _, each in batch:
                each.set_exception(failure)
        with self._changed:
            self._is_busy = False
            self._changed.notify_all()
        return answer.result()
