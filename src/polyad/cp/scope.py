"""Which stages serve which problems."""

from enum import Enum

from polyad.engines import Problem
from polyad.engines.problem import MOST_EXACT_CELLS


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
