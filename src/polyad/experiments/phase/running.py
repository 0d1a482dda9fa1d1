"""Running the trials. One noise and one spike serve all strengths and methods of a trial."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import asdict
from itertools import product
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from polyad import pca
from polyad.executors import Pool, in_order
from polyad.experiments.phase.plan import STRENGTHS, Plan
from polyad.io.journal import Journal
from polyad.pca.arrays import add_rank_one

#: By method, size and trial, the overlap at each strength.
Overlaps: TypeAlias = dict[tuple[str, int, int], list[float]]

_EXTENDABLE = {"sizes", "methods", "trials"}
_AHEAD = 1000


def run_experiment(
    plan: Plan,
    folder: Path,
    executor: Any = None,
    on_progress: Callable[[int, int], None] = lambda *_: None,
) -> Overlaps:
    """Run the trials that `folder` does not hold yet, and return the overlaps of all."""
    journal, pool = Journal(folder, asdict(plan), _EXTENDABLE), Pool.of(executor)
    done: Overlaps = {(method, n, trial): overlaps for method, n, trial, overlaps in journal}
    cases = [
        (n, trial, missing)
        for trial, n in product(range(plan.trials), plan.sizes)
        if (missing := [method for method in plan.methods if (method, n, trial) not in done])
    ]
    with closing(in_order(pool, _run_trial, (plan, 1 if pool else None), cases, _AHEAD)) as results:
        for number, ((n, trial, _), found) in enumerate(zip(cases, results, strict=True), start=1):
            for method, overlaps in found.items():
                done[method, n, trial] = overlaps
                journal.add([method, n, trial, overlaps])
            on_progress(number, len(cases))
    return done


def _run_trial(
    common: tuple[Plan, int | None], case: tuple[int, int, list[str]]
) -> dict[str, list[float]]:
    (plan, threads), (n, trial, methods) = common, case
    seeds = np.random.SeedSequence([plan.seed, n, trial]).generate_state(1 + len(STRENGTHS))
    tensor, vector, _ = pca.spiked(n, plan.order, c=0, seed=int(seeds[0]))
    overlaps: dict[str, list[float]] = {method: [] for method in methods}
    for increase, seed in zip(np.diff(STRENGTHS, prepend=0), seeds[1:], strict=True):
        weight = pca.convert_strength(increase, n, plan.order, "c", "weight")
        add_rank_one(tensor, weight, [vector] * plan.order)
        for method in methods:
            found = pca.recover(tensor, method, seed=int(seed), threads=threads)
            overlaps[method].append(round(pca.overlap(found.vector, vector), 4))
    return overlaps
