"""The table of all features."""

import contextlib
import io
import math
import re
import tempfile
from pathlib import Path

from benchmarks.features import commands, files, fits, results, spikes, tensors
from benchmarks.features.costs import cost, share_one_heap
from benchmarks.features.feature import SIZES
from benchmarks.measuring import Table

_GROWTH = 1.2  # times that of the input
# A peer this slow on one size is not run on the next.
_PATIENCE = 3
# Under this many bytes, memory is the allocator's noise.
_LEAST_MEMORY = 8e6


def features(options):
    table = Table(
        "Every feature: no slower than its peer; ten times the input for twelve times the cost",
        *(
            "Feature",
            "Milliseconds",
            "Peak MB",
            "Growth: time, memory",
            "Peer",
            "Its time over ours",
        ),
    )
    share_one_heap()
    listed = [
        each
        for group in (tensors, files, fits, results, spikes, commands)
        for each in group.FEATURES
    ]
    with tempfile.TemporaryDirectory() as folder:
        for feature in listed:
            if re.search(options.only, feature.name):
                with contextlib.redirect_stdout(io.StringIO()):  # pyttb prints at any setting.
                    own, ratios = _measure(feature, options.seed, Path(folder))
                _report(table, feature, own, ratios)
    return table


def _measure(feature, seed, folder):
    own, ratios, peer_seconds = [], [], 0
    for size in SIZES if feature.order else SIZES[:1]:
        race = feature.prepare(size, seed, folder)
        is_warm = size != SIZES[0]
        own.append(cost(race.ours, is_warm))
        if race.theirs and peer_seconds < _PATIENCE:
            peer_seconds = cost(race.theirs, is_warm).seconds
            ratios.append(peer_seconds / own[-1].seconds)
    return own, ratios


def _report(table, feature, own, ratios):
    growths = []
    if feature.order:
        _, usual, large = own
        memories = (max(each.memory, _LEAST_MEMORY) for each in (large, usual))
        growths = [large.seconds / usual.seconds, next(memories) / next(memories)]
    is_met = min(ratios, default=1) >= 1 and max(growths, default=0) <= _GROWTH * 10**feature.order
    is_met &= own[0].seconds < (feature.most_seconds or math.inf)
    table.row(
        f"`{feature.name}`",
        _numbers(1000 * each.seconds for each in own),
        _numbers(round(each.memory / 1e6) for each in own[-2:]),
        _numbers(growths) + f" (order {feature.order:.3g})" * (feature.order > 1),
        feature.peer or "",
        _numbers(ratios),
        met=is_met if growths or ratios or feature.most_seconds else None,
    )


def _numbers(values):
    return " / ".join(f"{value:,.0f}" if value >= 10 else f"{value:.2g}" for value in values)
