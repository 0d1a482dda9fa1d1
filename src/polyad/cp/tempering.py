"""Tempered EM (Ueda and Nakano, 1998), and the temperatures that suit a model."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from polyad import checks
from polyad.cp.counts import after_passes, counts_of, information
from polyad.cp.scope import Scope
from polyad.cp.stage import Context, Move, Moves, Outcome, Stage, Stop
from polyad.engines import Iterate

# Temper reports about this often, in nonzeros times components, but after 8 passes at the least.
_WORK_PER_MOVE = 200_000_000
_EM_PASSES_PER_MOVE = 10
# EM gives up on its target once that lies further off than this many of its last gains.
_GAINS_TO_COME = 4

# Heating goes up a ladder, a few passes on each rung, and watches what the components keep.
_FIRST_GAP, _GAP_GROWTH, _WIDEST_RUNG, _PASSES_PER_RUNG = 0.02, 1.6, 0.06, 6
_KEPT_WHEN_WARM, _KEPT_WHEN_HOT = 0.6, 0.55


class Powers(NamedTuple):
    """At `warm` every component keeps most of its information; at `hot` half have lost half."""

    warm: float
    hot: float


def measure_powers(iterate: Iterate, context: Context) -> Powers:
    """Heat a model until it melts. Below a power of 1 / order, any model does."""
    counting, order = context.engine.counting, len(context.engine.modes)
    counts = counts_of(iterate, counting)
    cold = np.maximum(information(counts, counting), 1e-9)
    warm, gap = 1 - _FIRST_GAP, _FIRST_GAP
    while gap < 1 - 1 / order:
        counts = after_passes(counting, counts, [1 - gap] * _PASSES_PER_RUNG, momentum=0.7)
        kept = information(counts, counting) / cold
        if kept.min() > _KEPT_WHEN_WARM:
            warm = 1 - gap
        if np.median(kept) < _KEPT_WHEN_HOT:
            break
        gap = min(gap * _GAP_GROWTH, gap + _WIDEST_RUNG)
    return Powers(warm, max(1 - gap, 1 / order))


@dataclass(frozen=True)
class Temper(Stage):
    """EM with responsibilities raised to a power that rises evenly to 1.

    Heat frees single events that are stuck in the wrong component. It does not mend structure.

    Parameters
    ----------
    power
        The first pass's power. By default the lowest at which all components survive.
    passes
        Passes over the data, each of which updates all modes.
    momentum
        The share of each pass's change that is added again before the next.
    """

    scope = Scope.COUNTING
    power: float | None = None
    passes: int = 200
    momentum: float = 0.9

    def __post_init__(self) -> None:
        if self.power is not None:
            checks.real_number("power", self.power, "(0, 1]")
        checks.whole_number("passes", self.passes, 1, 10**7)
        checks.real_number("momentum", self.momentum, "[0, 1)")

    def advance(self, start: Iterate, context: Context) -> Moves:
        power = self.power or measure_powers(start, context).warm
        every = max(8, _WORK_PER_MOVE // (context.engine.nnz * start.rank))
        current = start
        for done, current in _passes(
            start, context, np.linspace(power, 1, self.passes), self.momentum, every
        ):
            yield Move("Temper", done, current)
        return Outcome(current, Stop.BUDGET)


@dataclass(frozen=True)
class EM(Stage):
    """Plain EM with momentum: the cheapest cooling, though it proves no convergence.

    Parameters
    ----------
    passes, momentum
        As for `Temper`.
    tol
        The stage stalls when ten passes gain less than this, in nats per event.
    target
        An objective to beat. The stage stalls once it is gaining too slowly to get there.
    """

    scope = Scope.COUNTING
    passes: int = 300
    momentum: float = 0.9
    tol: float = 1e-6
    target: float = np.inf

    def __post_init__(self) -> None:
        checks.whole_number("passes", self.passes, 1, 10**7)
        checks.real_number("momentum", self.momentum, "[0, 1)")
        checks.real_number("tol", self.tol)
        checks.real_number("target", self.target, "(-inf, inf]")

    def advance(self, start: Iterate, context: Context) -> Moves:
        best = start
        for done, current in _passes(
            start, context, np.ones(self.passes), self.momentum, _EM_PASSES_PER_MOVE
        ):
            yield Move("EM", done, current)
            gain = best.objective - current.objective
            best = current if gain > 0 else best
            hopeless = best.objective - self.target > _GAINS_TO_COME * gain
            if hopeless or gain < self.tol * context.engine.events:
                return Outcome(best, Stop.STALLED)
        return Outcome(best, Stop.BUDGET)


def _passes(
    start: Iterate, context: Context, powers: NDArray[np.float64], momentum: float, every: int
) -> Iterator[tuple[int, Iterate]]:
    counting = context.engine.counting
    momenta = np.full(len(powers), float(momentum))
    passes = counting.tempered_passes(counts_of(start, counting), powers, momenta, every)
    for moves, counts in enumerate(passes, start=1):
        yield min(moves * every, len(powers)), counting.evaluate(counts)
