"""A strategy that sets each cycle's heating and cooling by what the last one gained."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from polyad import checks
from polyad.cp.adam import POISSON_RATE, Adam
from polyad.cp.als import ALS
from polyad.cp.alternating import MU, PDNR, PQNR
from polyad.cp.cycle import PastCycle
from polyad.cp.lbfgsb import LBFGSB
from polyad.cp.stage import Stage

Cooling = MU | PDNR | PQNR | ALS | LBFGSB

_HOTTER, _RUNGS = 3.0, 5
_LONGER, _MOST_LENGTHENING = 1.25, 4


@dataclass(frozen=True)
class Adaptive:
    """A strategy for ``Cycle(Adaptive(), cycles, keep="best")``.

    Gentle heat refines an optimum and strong heat leaves it. So after a cycle that gains, Adam's
    rate returns to the first; after one that does not, it triples, and from 81 times the first it
    starts over. A cycle that ended worse may have cooled too briefly, so the next cools longer.

    Parameters
    ----------
    heating, cooling
        The first cycle's stages.
    tol
        Changes smaller than this, relative to the objective, count as none.
    work
        End once this many epochs and iterations have been given out.
    """

    heating: Adam = field(default_factory=lambda: Adam(epochs=1))
    cooling: Cooling = field(default_factory=lambda: MU(iterations=20))
    tol: float = 1e-4
    work: int | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.heating, Adam) or not isinstance(self.cooling, Cooling):
            raise TypeError(
                "heating must be an Adam stage, and cooling MU, PDNR, PQNR, ALS or LBFGSB"
            )
        checks.real_number("tol", self.tol)
        if self.work is not None:
            checks.whole_number("work", self.work, 1)

    def __call__(self, past: Sequence[PastCycle]) -> list[Stage]:
        rung, iterations, spent = 0, self.cooling.iterations, 0
        for cycle in past:
            spent += self.heating.epochs + iterations
            gain, noise = cycle.before - cycle.after, self.tol * abs(cycle.after)
            rung = 0 if gain > noise else (rung + 1) % _RUNGS
            longer = min(round(iterations * _LONGER), _MOST_LENGTHENING * self.cooling.iterations)
            iterations = longer if gain < -noise else self.cooling.iterations
        if self.work is not None:
            iterations = min(iterations, self.work - spent - self.heating.epochs)
            if iterations <= 0:
                return []
        rate = (self.heating.rate or POISSON_RATE) * _HOTTER**rung
        return [replace(self.heating, rate=rate), replace(self.cooling, iterations=iterations)]
