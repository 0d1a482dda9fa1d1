"""Moves that change a model's structure, most by adding components to be merged away later."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from polyad import checks
from polyad.cp.counts import Edit, counts_of, noise, shared_out, totals
from polyad.cp.cycle import observed
from polyad.cp.reshaping import grown, joined, shaken
from polyad.cp.scope import Scope
from polyad.cp.stage import Context, Move, Moves, Outcome, Stage, Stop
from polyad.cp.starts import random_start
from polyad.engines import Iterate, Matrix, Problem
from polyad.tensor import Model

# The share of the events that new components start with.
_NEW_SHARE = 0.2


@dataclass(frozen=True)
class _Adding(Edit):
    extra: int | None = None

    def __post_init__(self) -> None:
        if self.extra is not None:
            checks.whole_number("extra", self.extra, 1, checks.MAX_RANK)


@dataclass(frozen=True)
class Grow(_Adding):
    """Add `extra` random components, by default as many as the fit's rank."""

    scope = Scope.UNFIXED

    def _reshaped(self, model: Model, context: Context) -> Model:
        return grown(model, self.extra or context.rank, context)

    def _edited(self, counts: Matrix, context: Context) -> Matrix:
        proportions = noise((len(counts), self.extra or context.rank), context.random)
        new = shared_out(_NEW_SHARE * context.engine.counting.marginals, proportions)
        return np.hstack([(1 - _NEW_SHARE) * counts, new])


@dataclass(frozen=True)
class Split(_Adding):
    """Make `extra` more components by dividing some at random, heavy ones more often."""

    def _edited(self, counts: Matrix, context: Context) -> Matrix:
        sizes = totals(counts)
        chosen = context.random.choice(
            len(sizes), self.extra or context.rank, p=sizes / sizes.sum()
        )
        pieces = np.bincount(chosen, minlength=len(sizes)) + 1
        proportions = 1 + noise((len(counts), pieces.sum()), context.random)
        sums = np.add.reduceat(proportions, np.cumsum(pieces) - pieces, axis=1)
        divided: Matrix = np.repeat(counts / sums, pieces, axis=1) * proportions
        return divided


@dataclass(frozen=True)
class Shake(Edit):
    """Make this share of every row random. At 1, start afresh."""

    scope = Scope.ANY
    share: float = 1.0

    def __post_init__(self) -> None:
        checks.real_number("share", self.share, "[0, 1]")

    def _reshaped(self, model: Model, context: Context) -> Model:
        return shaken(model, float(self.share), context)

    def _edited(self, counts: Matrix, context: Context) -> Matrix:
        proportions = noise(counts.shape, context.random) ** 2
        scattered = shared_out(context.engine.counting.marginals, proportions)
        return (1 - float(self.share)) * counts + float(self.share) * scattered


@dataclass(frozen=True)
class Pool(Stage):
    """Add the components of another model, or of a stage's run from a fresh random start."""

    scope = Scope.UNFIXED
    other: Stage | Model

    def __post_init__(self) -> None:
        if not isinstance(self.other, Stage | Model):
            raise TypeError(f"other must be a stage or a model, not {self.other!r}")

    def check(self, problem: Problem) -> None:
        super().check(problem)
        if isinstance(self.other, Stage):
            self.other.check(problem)
        else:
            problem.check_given(self.other, "the model to pool with")

    def advance(self, start: Iterate, context: Context) -> Moves:
        engine = context.engine
        if isinstance(self.other, Model):
            other = engine.evaluate(engine.problem.normalised(engine.problem.checked(self.other)))
        else:
            fresh = random_start(engine.problem, context.rank, context.random)
            moves = self.other.advance(engine.evaluate(fresh), context)
            # A checkpoint must not take the other stage's state for this one's.
            other = (yield from observed(moves, partial(Move._replace, state=None))).iterate
        if engine.problem.is_counting:
            both = [counts_of(each, engine.counting) for each in (start, other)]
            pooled = engine.counting.evaluate(np.hstack(both) / 2)
        else:
            pooled = engine.evaluate(joined(start.model(), other.model(), (0.5, 0.5)))
        yield Move("Pool", 1, pooled)
        return Outcome(pooled, Stop.BUDGET)
