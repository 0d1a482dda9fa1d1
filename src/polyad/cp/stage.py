"""What a stage is, and the words that all stages share."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator
from dataclasses import dataclass
from enum import StrEnum
from typing import TYPE_CHECKING, ClassVar, NamedTuple, TypeAlias

import numpy as np

from polyad.cp.scope import Scope
from polyad.engines import Engine, Iterate, Problem
from polyad.engines.protocol import State

if TYPE_CHECKING:
    from polyad.cp.diary import Diary


class Stop(StrEnum):
    """Why a stage or a run ended."""

    CONVERGED = "converged"
    STALLED = "stalled"
    BUDGET = "iteration limit"
    TIME_LIMIT = "time limit"
    INTERRUPTED = "interrupted"


@dataclass(frozen=True)
class Context:
    """What a stage works with: the data, the rank asked for, and the start's random stream."""

    engine: Engine
    rank: int
    random: np.random.Generator
    diary: "Diary | None" = None
    #: The stage's own last move, with its `state`, if a checkpoint was made in its course.
    resumed: "Move | None" = None

    def run(self, stage: "Stage", start: Iterate) -> "Moves":
        """Advance a stage; or replay it, if a checkpoint has been through it."""
        if self.diary and not stage.is_schedule:
            return self.diary.run(stage, start, self)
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
