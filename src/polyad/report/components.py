"""Components in plain words."""

from collections.abc import Collection

import numpy as np
from numpy.typing import NDArray

from polyad.report.style import Style
from polyad.report.text import printable
from polyad.tensor import Mode, Model

# A mode is summed up by the labels, or the stretch of time, that hold this much of a component.
_BULK = 0.8
# A spread is even if its bulk takes this much of the labels that a uniform one would take.
_EVEN = 0.9
_LONGEST_LABEL = 48


def component_lines(model: Model, style: Style, top: int, empty: Collection[int] = ()) -> list[str]:
    """A line for each component of a normalised model, numbered from 0 as they are."""
    lines = []
    for component, weight in enumerate(model.weights):
        parts = (
            f"{mode.name} {_summary(mode, factor[:, component], top, style)}"
            for mode, factor in zip(model.modes, model.factors, strict=True)
        )
        body = "no weight" if component in empty else f"{style.weight(weight)}: {'; '.join(parts)}"
        lines.append(printable(f"{component:>{len(str(model.rank - 1))}}. {body}"))
    return lines


def short_label(mode: Mode, index: int, length: int = _LONGEST_LABEL) -> str:
    label = str(mode.labels[index])
    return label if len(label) <= length else label[: length - 3] + "..."


def _summary(mode: Mode, column: NDArray[np.float64], top: int, style: Style) -> str:
    shares = style.shares(column)
    largest = np.argsort(-shares, kind="stable")
    needed = int(np.searchsorted(np.cumsum(shares[largest]), _BULK)) + 1
    if needed > max(top, _EVEN * _BULK * len(mode)):
        return "spread evenly"
    if needed > top and style.is_curve(mode):
        running = np.concatenate([[0], np.cumsum(shares)])
        ends = np.searchsorted(running, running[:-1] + _BULK)
        first = int(np.argmin(np.where(ends < len(running), ends - np.arange(len(ends)), np.inf)))
        held = running[ends[first]] - running[first]
        return f"{short_label(mode, first)} to {short_label(mode, ends[first] - 1)} {held:.0%}"
    shown = [
        f"{short_label(mode, index)} {style.entry(column[index])}"
        for index in largest[: min(top, needed)]
    ]
    return ", ".join(shown) + (", ..." if needed > top else "")
