"""Timing, and tables of results."""

import time

import polyad


def seconds(action, repeats=1):
    """The shortest of several runs."""
    times = []
    for _ in range(repeats):
        began = time.perf_counter()
        action()
        times.append(time.perf_counter() - began)
    return min(times)


def fastest_fit(case, method, threads, repeats=5):
    start = case.start()
    fits = (
        polyad.fit(case.tensor, case.rank, method=method, init=start, threads=threads, seed=0)
        for _ in range(repeats)
    )
    return min(fits, key=lambda fit: fit.seconds)


def seconds_per_step(fit):
    """The mean over all steps but the first, which also lays out the tensor."""
    return (fit.history[-1].seconds - fit.history[0].seconds) / (len(fit.history) - 1)


class Table:
    """Prints Markdown row by row, and counts the missed targets."""

    def __init__(self, title, *columns):
        self.missed = 0
        print(f"\n### {title}\n")
        self._print(*columns, "Target")
        self._print(*["---"] * (len(columns) + 1))

    def row(self, *cells, met):
        self.missed += met is False
        self._print(*cells, {True: "met", False: "MISSED", None: ""}[met])

    def _print(self, *cells):
        print("| " + " | ".join(map(str, cells)) + " |", flush=True)
