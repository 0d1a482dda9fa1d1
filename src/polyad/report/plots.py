"""Plots of a fit. Components are numbered from 0, as everywhere."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter
from numpy.typing import NDArray

from polyad import checks
from polyad.report.text import Style, amount, printable, short_label
from polyad.solvers.driver import Run
from polyad.tensor import Mode, Model
from polyad.tensor.matching import match_score

_MOST_ROWS = 50
_LABEL_LENGTH = 24


def _axes(ax: Axes | None) -> Axes:
    if ax is not None:
        return ax
    from matplotlib import pyplot

    return pyplot.figure(figsize=(5, 3.2), layout="constrained").subplots()


def plot_components(
    model: Model, components: Sequence[int] | None, top: int, style: Style
) -> Figure:
    from matplotlib import pyplot

    chosen = range(min(model.rank, _MOST_ROWS)) if components is None else components
    numbers = [checks.whole_number("a component", each, 0, model.rank - 1) for each in chosen]
    checks.whole_number("the number of components to plot", len(numbers), 1, _MOST_ROWS)
    top = min(top, max(model.shape), _MOST_ROWS)
    size = 3.2 * len(model.modes), 0.4 + max(1.3, 0.22 * top) * len(numbers)
    figure = pyplot.figure(figsize=size, layout="constrained")
    grid = figure.subplots(len(numbers), len(model.modes), squeeze=False)
    for row, number in zip(grid, numbers, strict=True):
        for axes, mode, factor in zip(row, model.modes, model.factors, strict=True):
            _column(axes, mode, factor[:, number], top, style)
        row[0].set_ylabel(f"{number}: {amount(model.weights[number])}")
    for axes, mode in zip(grid[0], model.modes, strict=True):
        axes.set_title(printable(mode.name), parse_math=False)
    return figure


def _column(axes: Axes, mode: Mode, entries: NDArray[np.float64], top: int, style: Style) -> None:
    def labels(indices: Any) -> list[str]:
        return [printable(short_label(mode, index, _LABEL_LENGTH)) for index in indices]

    if style.is_curve(mode):
        axes.plot(entries, linewidth=1)
        ticks = np.unique(np.linspace(0, len(mode) - 1, 3).round().astype(int))
        axes.set_xticks(ticks, labels(ticks), parse_math=False)
        axes.set_ylim(1.1 * min(0, entries.min()), 1.1 * max(0, entries.max()))
        measure: Any = axes.yaxis
    else:
        largest = np.argsort(-abs(entries), kind="stable")[:top]
        axes.barh(-np.arange(len(largest)), entries[largest])
        axes.set_yticks(-np.arange(len(largest)), labels(largest), parse_math=False)
        axes.xaxis.set_major_locator(MaxNLocator(4))
        measure = axes.xaxis
    if not style.signed:
        measure.set_major_formatter(PercentFormatter(1))
    axes.tick_params(labelsize="small")


def _measure(scale: float) -> str:
    """Only a Poisson objective needs no scale."""
    return "objective" if scale else "nats"


def plot_convergence(runs: Sequence[Run], scale: float, ax: Axes | None) -> Axes:
    """Each run's best objective so far. Steps at a grown rank may dip under the final one."""
    axes, best = _axes(ax), min(run.objective for run in runs)
    for place, run in reversed(list(enumerate(runs))):
        steps = [step for step in run.history if run.objective <= step.objective < np.inf]
        gaps = np.minimum.accumulate([step.objective - best for step in steps])
        colour = "C0" if place == 0 else "0.7"
        axes.plot([step.seconds for step in steps], gaps, color=colour, linewidth=1)
    axes.set_yscale("symlog", linthresh=1e-6 * scale or 1)
    axes.set(xlabel="seconds", ylabel=f"{_measure(scale)} above the best", ylim=(0, None))
    return axes


def plot_runs(runs: Sequence[Run], scale: float, ax: Axes | None) -> Axes:
    axes = _axes(ax)
    gaps = [run.objective - runs[0].objective for run in runs]
    axes.scatter(gaps, [match_score(runs[0].model, run.model) for run in runs], clip_on=False)
    small = 1e-6 * scale or 1
    axes.set_xscale("symlog", linthresh=small)
    # Runs that agree must not be spread over an axis of their rounding errors.
    axes.set_xlim(0, max(100 * small, 2 * max(gaps)))
    axes.set(
        xlabel=f"a run's {_measure(scale)} above the best",
        ylabel="match with the best",
        ylim=(0, 1.05),
    )
    return axes


def plot_ranks(trials: Sequence[Any], chosen: int, measure: str, ax: Axes | None) -> Axes:
    axes, ranks = _axes(ax), [trial.rank for trial in trials]
    axes.plot(ranks, [trial.loss for trial in trials], marker="o", markersize=4)
    axes.axvline(chosen, color="0.7", linestyle=":")
    axes.set_xlabel("rank")
    axes.set_ylabel(measure, color="C0")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    other = axes.twinx()
    other.plot(ranks, [trial.stability for trial in trials], color="C1", linestyle="--")
    other.set_ylim(0, 1.05)
    other.set_ylabel("stability", color="C1")
    return axes
