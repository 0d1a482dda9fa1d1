"""Cycles of heating and cooling (Myers and Dunlavy, 2022)."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal, NamedTuple, TypeAlias

from polyad import checks
from polyad.cp.stage import Context, Move, Moves, Outcome, Stage, Stop
from polyad.engines import Iterate, Problem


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

    is_schedule = True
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


def observed(moves: Moves, see: Callable[[Move], Move]) -> Moves:
    """Pass each move through `see`, and the outcome on unchanged."""
    while True:
        try:
            move = next(moves)
        except StopIteration as end:
            outcome: Outcome = end.value
            return outcome
        yield see(move)
