"""HTML. Labels go in as escaped text, which the browser wraps and finds fonts for."""

import base64
import io
import math
from collections.abc import Callable
from typing import Any

import jinja2
import numpy as np
from numpy.typing import NDArray

from polyad.report.text import Style, amount, printable, shortened
from polyad.tensor import Mode, Model

_TOP = 6
_LEAST_SHARE = 0.005
_POINTS = 400
_LONGEST_LABEL = 300

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("polyad.report"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters |= {
    "amount": amount,
    "percent": lambda share: "" if math.isnan(share) else f"{share:.0%}",
    "label": lambda text: printable(shortened(str(text), _LONGEST_LABEL)),
}


def render(template: str, **facts: Any) -> str:
    return _TEMPLATES.get_template(template).render(facts)


def components(model: Model, style: Style) -> list[dict[str, Any]]:
    columns = list(zip(model.modes, model.factors, strict=True))
    return [
        {
            "weight": style.weight(weight),
            "share": model.shares[number],
            "modes": [_column(mode, factor[:, number], style) for mode, factor in columns],
        }
        for number, weight in enumerate(model.weights)
    ]


def _column(mode: Mode, entries: NDArray[np.float64], style: Style) -> dict[str, Any]:
    shares = style.shares(entries)
    if style.is_curve(mode) and len(mode) > 1:
        # Each point is the furthest from zero of its stretch, so that no burst is lost.
        starts = np.unique(np.linspace(0, len(mode), _POINTS, endpoint=False).astype(int))
        highs, lows = np.maximum.reduceat(entries, starts), np.minimum.reduceat(entries, starts)
        heights = np.concatenate([[0], np.where(highs >= -lows, highs, lows), [0]])
        depths = 100 * (heights.max() - heights) / np.ptp(heights)
        places = [0, *np.linspace(0, 100, len(starts)), 100]
        points = " ".join(f"{x:.2f},{y:.0f}" for x, y in zip(places, depths, strict=True))
        ends, top = (mode.labels[0], mode.labels[-1]), int(np.argmax(shares))
        peak = mode.labels[top], style.entry(entries[top], decimals=1)
        return {"name": mode.name, "points": points, "ends": ends, "peak": peak}
    largest = np.argsort(-shares, kind="stable")[:_TOP]
    shown = [largest[0], *(index for index in largest[1:] if shares[index] >= _LEAST_SHARE)]
    bars = [(mode.labels[at], abs(entries[at]), style.entry(entries[at])) for at in shown]
    rest = 0.0 if style.signed else max(0.0, 1 - shares[shown].sum())
    return {"name": mode.name, "bars": bars, "rest": rest}


def picture(draw: Callable[[Any], object]) -> str:
    """What `draw` puts on new axes, as the address of an image."""
    from matplotlib.figure import Figure

    figure, stream = Figure(figsize=(4.4, 3), layout="constrained"), io.BytesIO()
    draw(figure.subplots())
    figure.savefig(stream, format="svg", metadata={"Date": None, "Creator": None})
    return "data:image/svg+xml;base64," + base64.b64encode(stream.getvalue()).decode()
