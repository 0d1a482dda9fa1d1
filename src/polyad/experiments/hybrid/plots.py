"""The experiment's match scores, drawn."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from polyad.experiments.hybrid.plan import Plan
from polyad.experiments.hybrid.tables import by_method, by_split, lowest
from polyad.experiments.hybrid.trials import DEFAULT, Record


def match_figure(plan: Plan, records: Sequence[Record]) -> Figure:
    figure = Figure(figsize=(13, 4.2), layout="constrained")
    left, middle, right = figure.subplots(1, 3)
    splits = by_split(records)
    _by_split(left, splits, plan.work)

    heated = min(splits, key=lambda epochs: abs(epochs - 4))
    methods = {
        **by_method(records, "validation"),
        f"hybrid ({heated}, {plan.work - heated})": splits[heated],
        DEFAULT: by_method(records, "timed")[DEFAULT],
    }
    best = lowest(records, "validation")
    for name, runs in methods.items():
        scores = [run.match_to_truth for run in runs]
        middle.ecdf(scores, complementary=True, label=name)
        right.scatter([(run.objective - best) / abs(best) for run in runs], scores, s=9, alpha=0.6)
    middle.set(xlabel="match score to the truth", ylabel="share of runs at or above it")
    middle.legend(loc="lower left")
    right.set_xscale("symlog", linthresh=1e-3)
    right.set(xlabel="relative gap to the reference objective", ylabel="match score to the truth")
    return figure


def _by_split(axes: Axes, splits: dict[int, list[Record]], work: int) -> None:
    for field, label in (
        ("match_to_reference", "to the reference"),
        ("match_to_truth", "to the truth"),
    ):
        scores = [[getattr(run, field) for run in runs] for runs in splits.values()]
        low, middle, high = np.percentile(scores, [10, 50, 90], axis=1)
        (line,) = axes.plot(list(splits), middle, label=label)
        axes.fill_between(list(splits), low, high, color=line.get_color(), alpha=0.2, linewidth=0)
    axes.set(
        xlabel=f"Adam epochs j, before {work} - j MU iterations",
        ylabel="match score (10%, median, 90%)",
    )
    axes.legend(loc="lower left")
