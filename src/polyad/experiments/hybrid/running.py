"""Running the trials in parallel."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import asdict
from itertools import count
from pathlib import Path
from typing import Any

from polyad.executors import Pool, in_order
from polyad.experiments.hybrid import trials
from polyad.experiments.hybrid.plan import Plan, tensor_of
from polyad.experiments.hybrid.trials import Record, Trial
from polyad.io.journal import Journal
from polyad.tensor import Model

# A finished experiment may be given more of these.
_EXTENDABLE = {"starts", "timed_starts"}
_AHEAD = 1000


def run_experiment(
    plan: Plan,
    folder: Path,
    executor: Any,
    on_progress: Callable[[int, int], None] = lambda *_: None,
) -> list[Record]:
    """Run the trials that `folder` does not hold yet, and return the records of all."""
    journal = Journal(folder, asdict(plan), _EXTENDABLE)
    done = {Trial(*rows[0][:3]): [Record(*fields) for fields in rows] for rows in journal}
    first, later = trials.validation_trials(plan), trials.later_trials(plan)
    everything = first + later
    finished = count(sum(trial in done for trial in everything) + 1)

    def complete(batch: list[Trial], reference: Model | None) -> None:
        due = [trial for trial in batch if trial not in done]
        with closing(in_order(Pool.of(executor), _run, (plan, reference), due, _AHEAD)) as results:
            for trial, records in zip(due, results, strict=True):
                done[trial] = records
                journal.add(records)
                on_progress(next(finished), len(everything))

    if any(trial not in done for trial in everything):
        trials.warm_up()
        complete(first, None)
        # A seed repeats its run, so no validation model needs to be stored.
        best = min(first, key=lambda trial: done[trial][0].objective)
        method = trials.VALIDATION[best.method]
        complete(later, trials.fit_trial(plan, best, tensor_of(plan), method=method).model)
    return [record for trial in everything for record in done[trial]]


def _run(common: tuple[Plan, Model | None], trial: Trial) -> list[Record]:
    trials.warm_up()
    return trials.run_trial(common[0], trial, common[1])
