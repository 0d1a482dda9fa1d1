"""`polyad experiment`."""

import sys
from dataclasses import replace
from pathlib import Path
from typing import Literal

import cyclopts

from polyad import checks
from polyad.api.fitting import available_cores
from polyad.io.files import replacing

experiment = cyclopts.App(name="experiment", help="Repeat a published experiment.")


@experiment.command
def hybrid(
    folder: Path = Path("hybrid-experiment"),
    /,
    *,
    preset: Literal["quick", "full"] = "quick",
    starts: int | None = None,
    timed_starts: int | None = None,
    validation_starts: int | None = None,
    seed: int = 0,
    workers: int | None = None,
) -> None:
    """Myers and Dunlavy's test of the GCP-CPAPR hybrid, beside other searches.

    After an interruption, the same command goes on from where it stopped.

    Parameters
    ----------
    folder
        Where the runs, the tables and the plots go.
    preset
        quick takes about a minute on two cores; full has the published tensor size.
    starts
        Starts of each split of the budget. A finished experiment can be given more.
    timed_starts
        Starts of each method that is compared at equal time. Likewise.
    validation_starts
        Starts of Adam, and of MU, that set the reference objective.
    seed
        Draws the tensor and the starts.
    workers
        Processes to run. By default, one for each core.
    """
    from rich.console import Console
    from rich.progress import Progress

    from polyad.experiments.hybrid import plots, tables
    from polyad.experiments.hybrid.plan import PRESETS
    from polyad.experiments.hybrid.running import run_experiment

    counts = {
        "starts": starts,
        "timed_starts": timed_starts,
        "validation_starts": validation_starts,
    }
    given = {name: count for name, count in counts.items() if count is not None}
    plan = replace(PRESETS[preset], seed=seed, **given)
    workers = available_cores() if workers is None else checks.whole_number("workers", workers, 1)
    with Progress(console=Console(stderr=True), disable=not sys.stderr.isatty()) as bar:
        task = bar.add_task("trials", total=None)
        records = run_experiment(
            plan, folder, workers, lambda done, total: bar.update(task, completed=done, total=total)
        )
    report = tables.report(plan, records)
    with replacing(folder / "tables.md") as stream:
        stream.write(report.encode())
    with replacing(folder / "match.png") as stream:
        plots.match_figure(plan, records).savefig(stream, format="png", dpi=100)
    print(f"{report}\nTables, plots and every run are in {folder}")
