"""What a stage is, which problems it serves, and the words that all stages share."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator
from dataclasses import dataclass
from enum import Enum, StrEnum
from typing import ClassVar, NamedTuple, Protocol, TypeAlias

import numpy as np

from polyad.backends.protocol import Engine, Iterate, State
from polyad.objective.problem import MOST_EXACT_CELLS, Problem


class Scope(Enum):
    """What a stage needs of a problem, and the stages that need it."""

    ANY = "Search, Adam, Spectral, Shake"
    GRADIENT = "LBFGSB"
    LEAST_SQUARES = "ALS"
    POISSON = "MU, PDNR, PQNR"
    COUNTING = "EM, Temper, Split, Merge, Regroup"
    UNFIXED = "Grow, Pool, Prune"

    def obstacle(self, problem: Problem) -> str:
        """What keeps such a stage from the problem, if anything does."""
        loss = f"the {problem.loss.name} loss"
        if self is Scope.LEAST_SQUARES and not problem.is_least_squares:
            return f"{loss}, only the gaussian"
        if self is Scope.GRADIENT and problem.zeros_exceed(MOST_EXACT_CELLS):
            return f"{loss} on more than {MOST_EXACT_CELLS:,} zeros, which its gradient must visit"
        if self in {Scope.POISSON, Scope.COUNTING} and not problem.is_poisson:
            if problem.loss.name != "poisson":
                return f"{loss}, only the poisson"
            return "a ridge" if problem.ridge else 'missing="zeros"'
        return "fixed factors" if self in {Scope.COUNTING, Scope.UNFIXED} and problem.fixed else ""

    def check(self, stage: str, problem: Problem) -> None:
        if obstacle := self.obstacle(problem):
            able = ", ".join(scope.value for scope in Scope if not scope.obstacle(problem))
            raise ValueError(f"{stage} cannot serve {obstacle}. These stages can: {able}")


# What a stage is, and the words that all stages share.


class Stop(StrEnum):
    """Why a stage or a run ended."""

    CONVERGED = "converged"
    STALLED = "stalled"
    BUDGET = "iteration limit"
    TIME_LIMIT = "time limit"
    INTERRUPTED = "interrupted"


class Recorder(Protocol):
    """A checkpoint, as stages see it."""

    def run(self, stage: "Stage", start: Iterate, context: "Context") -> "Moves": ...


@dataclass(frozen=True)
class Context:
    """What a stage works with: the data, the rank asked for, and the start's random stream."""

    engine: Engine
    rank: int
    random: np.random.Generator
    recorder: Recorder | None = None
    #: The stage's own last move, with its `state`, if a checkpoint was made in its course.
    resumed: "Move | None" = None

    def run(self, stage: "Stage", start: Iterate) -> "Moves":
        """Advance a stage; or replay it, if a checkpoint has been through it."""
        if self.recorder and not stage.is_schedule:
            return self.recorder.run(stage, start, self)
        return stage.advance(start, self)


class Move(NamedTuple):
    """One iteration or epoch, as a stage reports it."""

    stage: str
    iteration: int
    iterate: Iterate
    converged: bool = False
    cycle: int = 0
    state: Callable[[], State] | None = None  # a stage without one is resumed from its start


class Outcome(NamedTuple):
    """Where a stage ended, and why."""

    iterate: Iterate
    stop: Stop
    alternatives: tuple[Iterate, ...] = ()  # other optima met on the way, for later searches


Moves: TypeAlias = Generator[Move, None, Outcome]


class Stage(ABC):
    """An immutable recipe that advances a model. The driver may drop it after any move."""

    scope: ClassVar[Scope] = Scope.ANY
    #: Whether its first move is no worse than the start, whose objective it does not read.
    descends: ClassVar[bool] = False
    #: Whether it only runs other stages, through `Context.run`.
    is_schedule: ClassVar[bool] = False

    def check(self, problem: Problem) -> None:
        """Refuse a problem that the stage cannot serve, and name those that can."""
        self.scope.check(type(self).__name__, problem)

    @abstractmethod
    def advance(self, start: Iterate, context: Context) -> Moves:
        """Yield a `Move` per iteration, and return where and why the stage ended."""

    @property
    def most_moves(self) -> int | None:
        """An upper bound for progress bars, if one is known."""
        return None


def observed(moves: Moves, see: Callable[[Move], Move]) -> Moves:
    """Pass each move through `see`, and the outcome on unchanged."""
    while True:
        try:
            move = next(moves)
        except StopIteration as end:
            outcome: Outcome = end.value
            return outcome
        yield see(move)
