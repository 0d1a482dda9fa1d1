"""Cycles of heating and cooling (Myers and Dunlavy, 2022)."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Literal, NamedTuple, TypeAlias

from polyad import checks
from polyad.backends.protocol import Iterate
from polyad.objective.problem import Problem, Scope
from polyad.solvers.adam import POISSON_RATE, Adam
from polyad.solvers.als import ALS
from polyad.solvers.cp_apr import MU, PDNR, PQNR
from polyad.solvers.lbfgsb import LBFGSB
from polyad.solvers.stage import Context, Move, Moves, Outcome, Stage, Stop, observed


class PastCycle(NamedTuple):
    """What a finished cycle ran, and the objective that it began and ended with."""

    stages: tuple[Stage, ...]
    before: float
    after: float


Strategy: TypeAlias = Callable[[Sequence[PastCycle]], Iterable[Stage]]


@dataclass(frozen=True)
class Cycle(Stage):
    """Run stages in turn, each from where the last one ended, and repeat.

    Parameters
    ----------
    stages
        The stages of every cycle, or a *strategy*: a function that is given the past cycles and
        returns the stages of the next one. A strategy ends the run early by returning none.
    cycles
        The most cycles.
    keep
        With ``"best"``, a cycle that ends worse than the one before is dropped.

    Examples
    --------
    >>> from polyad import MU, Adam
    >>> hybrid = Cycle([Adam(epochs=4), MU(iterations=96)])
    >>> annealed = Cycle(lambda past: [Adam(epochs=2, rate=1e-2 / 2 ** len(past)), MU(50)], 5)
    """

    scope, is_schedule = Scope.ANY, True
    stages: Sequence[Stage] | Strategy
    cycles: int = 1
    keep: Literal["last", "best"] = "last"

    def __post_init__(self) -> None:
        checks.whole_number("cycles", self.cycles, 1)
        checks.one_of("keep", self.keep, ("last", "best"))
        if isinstance(self.stages, type) or not callable(self.stages):
            object.__setattr__(self, "stages", _checked(self.stages))
            if not self.stages:
                raise ValueError("stages is empty: a Cycle needs at least one stage")

    @property
    def most_moves(self) -> int | None:
        if callable(self.stages):
            return None
        bounds = [stage.most_moves for stage in self.stages]
        return None if None in bounds else self.cycles * sum(filter(None, bounds))

    def check(self, problem: Problem) -> None:
        for stage in () if callable(self.stages) else self.stages:
            stage.check(problem)

    def advance(self, start: Iterate, context: Context) -> Moves:
        outcome = Outcome(start, Stop.BUDGET)
        past: list[PastCycle] = []
        for cycle in range(1, self.cycles + 1):
            stages = _checked(self.stages(tuple(past)) if callable(self.stages) else self.stages)
            if not stages:
                break
            before = outcome
            for stage in stages:
                stage.check(context.engine.problem)
                # Where cycles nest, the outermost one's number stays on a move.
                stamp = partial(Move._replace, cycle=cycle, state=None)
                outcome = yield from observed(context.run(stage, outcome.iterate), stamp)
                if not type(stage).__module__.startswith(
                    "polyad."
                ):  # A user's may return anything.
                    context.engine.problem.checked(outcome.iterate.model(), "the stage's model")
            past.append(PastCycle(stages, before.iterate.objective, outcome.iterate.objective))
            if self.keep == "best" and cycle > 1 and past[-1].after > past[-1].before:
                outcome = before
        return outcome


def _checked(stages: object) -> tuple[Stage, ...]:
    listed = tuple(stages) if isinstance(stages, Iterable) else None
    if listed is None or not all(isinstance(stage, Stage) for stage in listed):
        raise TypeError(f"stages must be a list of stages, such as [Adam(), MU()], not {stages!r}")
    return listed


# A strategy that sets each cycle's heating and cooling by what the last one gained.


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
