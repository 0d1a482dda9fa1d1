"""What each slice of a timeline should hold, judged by the others.

A fitted time factor takes up each slice's volume, so it cannot show that a day was short.
"""

import numpy as np
from numpy.typing import NDArray

from polyad.analysis.folding import places_in
from polyad.tensor import Mode
from polyad.tensor.arrays import Doubles
from polyad.tensor.mode import STEPS

Times = NDArray[np.int64]

_NEIGHBOURS = 8
# Cycles to look for, the longest first, and how often one must have recurred.
_PERIODS = {"hour": (168, 24), "day": (7,)}
_RECURRENCES = 4


def times_of(old: Mode, new: Mode) -> tuple[Times, Times]:
    """The bins of both modes, numbered along one line."""
    if old.unit:
        first, second = (
            np.array(mode.labels, np.datetime64).astype(np.int64) // STEPS[old.unit]
            for mode in (old, new)
        )
        return first, second
    places = places_in(old, new)
    return np.arange(len(old)), np.where(places < 0, len(old) + np.arange(len(new)), places)


def baselines(unit: str, times: Times, totals: Doubles, wanted: Times) -> Doubles:
    """At each wanted time, the median of the nearest other totals in the same phase of a cycle."""
    period = next((p for p in _PERIODS.get(unit, ()) if len(times) >= _RECURRENCES * p), 1)
    medians = np.empty(len(wanted))
    for phase in np.unique(wanted % period):
        known, asked = times % period == phase, wanted % period == phase
        count = int(known.sum())
        width = max(1, min(_NEIGHBOURS, count - 1))
        places = np.searchsorted(times[known], wanted[asked])[:, None]
        is_own = np.isin(wanted[asked], times[known])[:, None] & (count > 1)
        others = np.clip(places - width // 2, 0, count - is_own - width) + np.arange(width)
        medians[asked] = np.median(totals[known][others + (is_own & (others >= places))], axis=1)
    return medians
