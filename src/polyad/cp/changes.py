"""The random changes that a search tries, each a short list of stages.

Every kind of start, heat and merge has optima that it almost never finds, so all are mixed.
"""

from dataclasses import dataclass

from polyad.cp.cycle import Cycle
from polyad.cp.merging import Merge, Prune, Regroup
from polyad.cp.stage import Context, Stage
from polyad.cp.structure import Grow, Pool, Shake, Split
from polyad.cp.tempering import Powers, Temper
from polyad.engines import Iterate

# Short runs of passes overshoot with more.
_MOMENTUM = 0.8
_LEAST_GROWTH = 1.3
# Passes cost the same for any number of components up to a multiple of this.
_FREE_WIDTH = 16
# Chances: of a split, and of pooling with a fresh start, rather than with a mate; of heat rather
# than plain passes; and of regrouping, and of pruning, rather than merging alone.
_SPLIT, _FRESH = 0.35, 0.2
_HEAT = 0.7
_REGROUP, _PRUNE = 0.45, 0.3


def spare_components(rank: int) -> int:
    return (int(_LEAST_GROWTH * rank) // _FREE_WIDTH + 1) * _FREE_WIDTH - rank


def pruning() -> list[Stage]:
    return [Merge(exact=False, spare=1), Prune()]


def plain_passes(passes: int) -> Stage:
    return Temper(1, passes, _MOMENTUM)


@dataclass(frozen=True)
class Changes:
    context: Context
    powers: Powers

    def fresh_start(self, kind: int) -> list[Stage]:
        """Forget the model, and start grown and warm, or hot, or at any temperature."""
        if kind % 3 == 0:
            grown = Shake(), Grow(spare_components(self.context.rank)), self._heat()
            return [*grown, *(self._reduction() if kind else pruning())]
        if kind % 3 == 1:
            return [Shake(), Temper(self.powers.hot, 50, _MOMENTUM)]
        return [Shake(), Temper(self.context.random.uniform(self.powers.hot, 1), 30, _MOMENTUM)]

    def split(self, heated: bool = True) -> list[Stage]:
        settling = self._heat() if heated else plain_passes(25)
        return [Split(spare_components(self.context.rank)), settling, *self._back_to_rank()]

    def any_with(self, mate: Iterate) -> list[Stage]:
        random = self.context.random
        draw = random.random()
        if draw < _SPLIT:
            return self.split(heated=random.random() < _HEAT)
        is_fresh = draw < _SPLIT + _FRESH
        other = Cycle(self.fresh_start(int(random.integers(4)))) if is_fresh else mate.model()
        return [Pool(other), *self._back_to_rank()]

    def _heat(self) -> Stage:
        return Temper(
            self.context.random.uniform(min(self.powers), max(self.powers)), 25, _MOMENTUM
        )

    def refinement(self) -> list[Stage]:
        """A gentle change, which keeps the structure and redraws the weakest detail."""
        warming = Temper(self.powers.warm, 25, _MOMENTUM)
        return [Split(spare_components(self.context.rank)), warming, *pruning()]

    def _reduction(self) -> list[Stage]:
        draw = self.context.random.random()
        if draw < _PRUNE:
            return pruning()
        return [Regroup() if draw < _PRUNE + _REGROUP else Merge()]

    def _back_to_rank(self) -> list[Stage]:
        warming = [Temper(self.powers.warm, 20, _MOMENTUM)]
        return [*self._reduction(), *(warming if self.context.random.random() < _HEAT else [])]
