"""What the experiment runs."""

from dataclasses import dataclass
from functools import cache

from polyad import checks
from polyad.tensor.planted import Planted, planted

_MOST_STARTS = 10_000


@dataclass(frozen=True)
class Plan:
    """The defaults are the published sizes, but for the numbers of starts.

    Parameters
    ----------
    size, rank, events
        The planted tensor has three modes of this size.
    work, stride
        The budget W, split as j epochs and W - j iterations for j = 0, stride, ..., W.
    validation_starts
        Starts of Adam, and of MU, run to convergence. The best is the reference.
    starts, timed_starts
        Starts of each method with the budget W, and of each that is given `seconds` instead.
    """

    size: int = 1000
    rank: int = 20
    events: int = 100_000
    work: int = 100
    stride: int = 1
    validation_starts: int = 250
    starts: int = 100
    timed_starts: int = 40
    seconds: float = 5.0
    seed: int = 0

    def __post_init__(self) -> None:
        for name in "size", "rank", "events", "stride":
            checks.whole_number(name, getattr(self, name), 1)
        for name in "validation_starts", "starts", "timed_starts":
            checks.whole_number(name, getattr(self, name), 1, _MOST_STARTS)
        checks.whole_number("work", self.work, 10)
        checks.whole_number("seed", self.seed, 0)
        checks.real_number("seconds", self.seconds, "(0, inf)")

    @property
    def splits(self) -> list[int]:
        return sorted({*range(0, self.work, self.stride), self.work})

    @property
    def small_seconds(self) -> float:
        return self.seconds / 5


PRESETS = {
    "full": Plan(),
    "quick": Plan(
        200, 8, 10_000, stride=4, validation_starts=16, starts=10, timed_starts=8, seconds=0.5
    ),
}
SMALL_SHAPE, SMALL_RANK, SMALL_EVENTS = (12, 10, 8), 4, 300


@cache
def tensor_of(plan: Plan) -> Planted:
    return planted((plan.size,) * 3, plan.rank, plan.events, seed=plan.seed)


@cache
def small_tensor_of(plan: Plan) -> Planted:
    """A tensor with few enough parameters for dual annealing."""
    return planted(SMALL_SHAPE, SMALL_RANK, SMALL_EVENTS, boost=10, seed=plan.seed)
