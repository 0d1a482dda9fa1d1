"""The volume of a bin, forecast by exponential smoothing with daily and weekly seasons.

Six experts follow the level at three speeds, with and without the season. Those that have erred
least get nearly all the say.
"""

import math
from typing import NamedTuple

import numpy as np

from polyad.kernels.compiling import inlined, kernel
from polyad.tensor.arrays import Doubles

_KEPT = tuple(0.5 ** (1 / half_life) for half_life in (1, 4, 16))
_EXPERTS = 2 * len(_KEPT)
_KEPT_PER_CYCLE, _KEPT_ERROR = 0.85, 0.98
_SHARPNESS = 6
_DAY, _WEEK = 24, 168
#: Bins in the longest season of each unit.
PERIODS = {"hour": _WEEK, "day": 7, "month": 12}


class Volumes(NamedTuple):
    """Several series, a row each."""

    levels: Doubles  # by expert: decayed sums of volumes and of seasonal indices, and its error
    phases: Doubles  # by phase: the decayed sum of volumes, and of ones
    indices: Doubles  # by phase; they average 1


def new_volumes(series: int, period: int) -> Volumes:
    shapes = (series, _EXPERTS, 3), (series, period, 2)
    return Volumes(np.zeros(shapes[0]), np.zeros(shapes[1]), np.ones((series, period)))


@inlined
def _guess(levels: Doubles, expert: int, index: float) -> float:
    level: float = levels[expert, 0] / max(levels[expert, 1], 1e-9)
    return level * (index if expert < len(_KEPT) else 1.0)


@kernel
def expected_volume(volumes: Volumes, series: int, time: int) -> tuple[float, float]:
    """The forecast, and the share of a bin's error that it will take in."""
    levels, index = volumes.levels[series], volumes.indices[series, time % volumes.phases.shape[1]]
    least = 1e300
    for expert in range(_EXPERTS):
        least = min(least, levels[expert, 2])
    total = mean = gain = 0.0
    for expert in range(_EXPERTS):
        say = ((least + 1e-9) / (levels[expert, 2] + 1e-9)) ** _SHARPNESS
        total, mean = total + say, mean + say * _guess(levels, expert, index)
        gain += say * (1 - _KEPT[expert % len(_KEPT)])
    return mean / total, gain / total


@inlined
def _mean_of(phases: Doubles, first: int, last: int, step: int, otherwise: float) -> float:
    total = seen = 0.0
    for phase in range(first, last, step):
        if phases[phase, 1] > 0:
            total, seen = total + phases[phase, 0] / phases[phase, 1], seen + 1
    return total / seen if seen else otherwise


@kernel
def learn_volume(volumes: Volumes, series: int, time: int, volume: float) -> None:
    levels, phases = volumes.levels[series], volumes.phases[series]
    indices, period = volumes.indices[series], len(phases)
    index = indices[time % period]
    for expert in range(_EXPERTS):
        error = abs(math.sqrt(volume) - math.sqrt(_guess(levels, expert, index)))
        levels[expert, 2] = _KEPT_ERROR * levels[expert, 2] + error * (levels[expert, 1] > 0)
        kept = _KEPT[expert % len(_KEPT)]
        levels[expert, 0] = kept * levels[expert, 0] + volume
        levels[expert, 1] = kept * levels[expert, 1] + (index if expert < len(_KEPT) else 1.0)
    phases[time % period, 0] = _KEPT_PER_CYCLE * phases[time % period, 0] + volume
    phases[time % period, 1] = _KEPT_PER_CYCLE * phases[time % period, 1] + 1
    overall = _mean_of(phases, 0, period, 1, 0.0)
    if not overall > 0:
        return
    # An hour of the week leans on its hour of the day, times its day's volume.
    leaning, step = (1.0, _DAY) if period == _WEEK else (0.05, 1)
    for hour in range(step):
        usual = _mean_of(phases, hour, period, step, overall)
        for phase in range(hour, period, step):
            indices[phase] = usual
    for first in range(0, period, step):
        own = usual = 0.0
        for phase in range(first, first + step):
            if period == _WEEK and phases[phase, 1] > 0:
                own, usual = own + phases[phase, 0] / phases[phase, 1], usual + indices[phase]
        for phase in range(first, first + step):
            prior = indices[phase] * (own + overall) / (usual + overall)
            mean = (phases[phase, 0] + leaning * prior) / (phases[phase, 1] + leaning)
            indices[phase] = mean / overall + 1e-3
