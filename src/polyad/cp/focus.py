"""Cooling for sparse binary or over-dispersed events, without a pass over all the zeros."""

from dataclasses import dataclass, replace

from polyad.cp.cycle import observed
from polyad.cp.lbfgsb import LBFGSB
from polyad.cp.stage import Context, Move, Moves, Outcome, Stage, Stop
from polyad.engines import Iterate

_ROUND = 50
# Any error makes the driver evaluate such a model again, should it be the result.
_INEXACT = 1e-9


@dataclass(frozen=True)
class Focus(Stage):
    """L-BFGS-B on a tight upper bound, which is exact at the zeros where the model is highest.

    Those are listed anew for each round, until a round has little left to do.
    """

    iterations: int
    tol: float

    def advance(self, start: Iterate, context: Context) -> Moves:
        current, stop, done = start, Stop.BUDGET, 0

        def renamed(move: Move) -> Move:
            nonlocal done
            done += 1
            error = _INEXACT * abs(move.iterate.objective)
            return Move("Focus", done, replace(move.iterate, error=error))

        while done < self.iterations and stop == Stop.BUDGET:
            before, engine = done, context.engine.focused(current.model())
            steps = LBFGSB(min(_ROUND, self.iterations - done), self.tol)
            moves = steps.advance(current, replace(context, engine=engine))
            outcome = yield from observed(moves, renamed)
            current = outcome.iterate
            stop = outcome.stop if done - before < _ROUND // 2 else Stop.BUDGET
        reached = replace(context.engine.evaluate(current.model()), kkt=current.kkt)
        yield Move("Focus", done + 1, reached, stop == Stop.CONVERGED)
        return Outcome(reached, stop)
