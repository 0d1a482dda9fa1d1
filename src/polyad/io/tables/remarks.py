"""What an analyst should know about a mode of dates."""

import warnings
from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Any

import numpy as np
from numpy.typing import NDArray

from polyad.tensor import Mode
from polyad.tensor.mode import step_of

# Dates are far off if a gap this long, in bins and as a share of the rest, parts this few of them.
_GAP_BINS, _GAP_SHARE, _FEW = 10, 0.5, 0.02
_DAY = np.timedelta64(1, "D")


def on_times(
    mode: Mode, unit: str, totals: NDArray[Any], span: Sequence[datetime]
) -> Iterator[str]:
    yield from _far_off(mode, totals)
    first, last = np.array([min(span), max(span)], "M8[s]")
    # Events keep hours, so longer bins count whole days, and shorter ones may be half empty.
    in_days = unit not in {"hour", "day"}
    if in_days:
        first, last = first.astype("M8[D]"), last.astype("M8[D]") + _DAY
    elif first == first.astype("M8[D]") and last == last.astype("M8[D]"):
        return
    for name, label in ("first", mode.labels[0]), ("last", mode.labels[-1]):
        start = np.datetime64(str(label))
        low, high = start.astype("M8[s]"), (start + step_of(unit, start)).astype("M8[s]")
        covered = (min(high, last) - max(low, first)) / (high - low)
        if 0 < covered < (0.9 if in_days else 0.5):
            yield f"{mode.name}: the data covers {covered:.0%} of the {name} bin, {label}"


def _far_off(mode: Mode, totals: NDArray[Any]) -> Iterator[str]:
    used, shares = np.flatnonzero(totals), np.cumsum(totals) / (totals.sum() or 1)
    if len(used) < 2:
        return
    bulk = np.searchsorted(shares, 1 - _FEW) - np.searchsorted(shares, _FEW)
    gaps = np.flatnonzero(np.diff(used) > max(_GAP_BINS, _GAP_SHARE * bulk))
    early = [used[gap + 1] for gap in gaps if shares[used[gap]] < _FEW][-1:]
    late = [used[gap] for gap in gaps if shares[used[gap]] > 1 - _FEW][:1]
    for edges, side, option in (early, "before", "since"), (late, "after", "until"):
        for edge in edges:
            count = totals[:edge].sum() if side == "before" else totals[edge + 1 :].sum()
            extreme = mode.labels[used[0 if side == "before" else -1]]
            remark = (
                f"{mode.name}: {count:,.0f} events lie far {side} {mode.labels[edge]}, as far as "
                f"{extreme}; setting {option} to {mode.labels[edge]} leaves them out"
            )
            warnings.warn(remark, stacklevel=6)
            yield remark
