"""Resuming a run by replaying it.

A run depends only on its seed. So it is resumed by running it again, while each stage that it has
been through gives back its recorded moves instead of computing them.
"""

import math
import time
from dataclasses import replace
from typing import NamedTuple, Protocol

from polyad.cp.stage import Context, Move, Moves, Outcome, Stage
from polyad.engines import Iterate
from polyad.tensor import Model

# Within a stage, saving takes at most this share of the time, and waits at least this many seconds.
_SAVING_SHARE, _LEAST_WAIT = 0.05, 1.0


class Entry(NamedTuple):
    """One stage's part in a run. Only a few of the moves keep their models."""

    stage: str
    moves: list[Move]
    outcome: Outcome | None  # None if it was cut short; its last move then holds its state
    random: object


class Shelf(Protocol):
    def read(self, number: int) -> Entry | None: ...

    def write(self, number: int, entry: Entry) -> None: ...


def forgotten() -> Model:
    raise LookupError("a checkpoint keeps only the models that a run can return to")


def _without_model(move: Move) -> Move:
    """With an infinite error, it cannot be taken for the best."""
    iterate = replace(move.iterate, model=forgotten, counts=None, error=math.inf)
    return move._replace(iterate=iterate, state=None)


class Diary:
    def __init__(self, shelf: Shelf) -> None:
        self._shelf, self._stages = shelf, 0

    def run(self, stage: Stage, start: Iterate, context: Context) -> Moves:
        number, name = self._stages, type(stage).__name__
        self._stages += 1
        moves, context = [], replace(context, diary=None)
        if entry := self._shelf.read(number):
            if entry.stage != name:
                raise ValueError(f"the checkpoint has {entry.stage} where this fit runs {name}")
            context.random.bit_generator.state = entry.random  # type: ignore[assignment]
            yield from entry.moves
            if entry.outcome:
                return entry.outcome
            moves, context = entry.moves, replace(context, resumed=entry.moves[-1])
        return (
            yield from self._record(number, name, stage.advance(start, context), moves, context)
        )

    def _record(
        self, number: int, name: str, live: Moves, moves: list[Move], context: Context
    ) -> Moves:
        def save(outcome: Outcome | None) -> float:
            began = time.perf_counter()
            self._shelf.write(
                number, Entry(name, moves, outcome, context.random.bit_generator.state)
            )
            ended = time.perf_counter()
            return ended + max(_LEAST_WAIT, (ended - began) / _SAVING_SHARE)

        due = time.perf_counter() + _LEAST_WAIT
        kept = {at for at, move in enumerate(moves) if move.iterate.model is not forgotten}
        while True:
            try:
                moves.append(next(live))
            except StopIteration as end:
                outcome: Outcome = end.value
                save(outcome)
                return outcome
            kept = _thin_out(moves, kept | {len(moves) - 1}, context.rank)
            if moves[-1].state and time.perf_counter() >= due:
                due = save(None)
            try:
                yield moves[-1]
            except GeneratorExit:  # A time limit, or Ctrl-C.
                if moves[-1].state:
                    save(None)
                raise


def _thin_out(moves: list[Move], kept: set[int], rank: int) -> set[int]:
    """Forget the models of all moves but the last and the best."""
    latest_first = sorted((at for at in kept if moves[at].iterate.rank == rank), reverse=True)
    last = len(moves) - 1
    wanted = {
        last,
        min(latest_first, key=lambda at: moves[at].iterate.objective, default=last),
        min(latest_first, key=lambda at: moves[at].iterate.at_worst, default=last),
        *(at for at in kept if moves[at].converged),
    }
    for at in kept - wanted:
        moves[at] = _without_model(moves[at])
    return wanted
