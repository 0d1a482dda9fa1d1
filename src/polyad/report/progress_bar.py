"""A progress bar for a fit, on standard error."""

from collections.abc import Iterator
from contextlib import contextmanager

from polyad.solvers.driver import Control, Run, Step

_USUAL_RUNS = 4


@contextmanager
def progress_bar(control: Control, starts: int | None, most_moves: int | None) -> Iterator[None]:
    """Show what is reported to `control`. A start fills its share of the bar when it ends."""
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

    columns = BarColumn(24), TaskProgressColumn(), TimeElapsedColumn()
    status = TextColumn("{task.description}", markup=False)
    with Progress(*columns, status, console=Console(stderr=True), redirect_stdout=False) as bar:
        task = bar.add_task(
            "preparing (the first fit compiles its kernels)", total=starts or _USUAL_RUNS
        )
        moves: dict[int, int] = {}
        ended: list[float] = []
        pass_on = control.on_step

        def show(description: str) -> None:
            partial = sum(list(moves.values())) / most_moves if most_moves else 0
            total = starts or max(_USUAL_RUNS, len(ended) + len(moves))
            bar.update(task, completed=len(ended) + partial, total=total, description=description)

        def on_step(start: int, step: Step) -> None:
            moves[start] = moves.get(start, 0) + 1
            show(f"run {start + 1}, {step.stage}: objective {step.objective:,.8g}")
            pass_on(start, step)

        def on_run(run: Run) -> None:
            moves.pop(run.start, None)
            ended.append(run.objective)
            show(f"{len(ended)} done: best objective {min(ended):,.8g}")

        control.on_step, control.on_run = on_step, on_run
        yield
        if not control.stop_reason():
            bar.update(task, total=len(ended))
