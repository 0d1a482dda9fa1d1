"""One search for the best optimum, as a schedule of the other stages (docs/search.md)."""

from collections.abc import Generator, Sequence
from dataclasses import dataclass, field

from polyad import checks
from polyad.cp.alternating import MU, PDNR
from polyad.cp.annealing import anneal
from polyad.cp.changes import Changes, plain_passes, pruning, spare_components
from polyad.cp.population import SETTLED, Population
from polyad.cp.spectral import Spectral
from polyad.cp.stage import Context, Move, Moves, Stage
from polyad.cp.tempering import EM, Temper, measure_powers
from polyad.engines import Iterate, Problem
from polyad.tensor import Model

_MEMBERS = 5
_GENERATIONS = 4
_ANNEALING_PASSES = 80


@dataclass(frozen=True)
class Search(Stage):
    """Breed a small population of models, anneal the best, and converge by `PDNR`.

    Under other losses, a ridge or fixed factors: heat or grow one model and cool it, in cycles.

    Parameters
    ----------
    effort
        Scales the generations; its root scales the population and the annealing.
    spectral
        Begin from a spectral start. Otherwise begin from the model that the stage is given.
    partners
        Models to make up the population, in place of random starts.
    """

    is_schedule = True
    effort: float = 1.0
    spectral: bool = True
    partners: Sequence[Model] = field(default=(), repr=False)

    def __post_init__(self) -> None:
        checks.real_number("effort", self.effort, "(0, 1e6]")
        object.__setattr__(self, "partners", tuple(self.partners))
        if not all(isinstance(partner, Model) for partner in self.partners):
            raise TypeError("partners must be models")

    def check(self, problem: Problem) -> None:
        for partner in self.partners:
            problem.check_given(partner, "a partner")

    def advance(self, start: Iterate, context: Context) -> Moves:
        if not context.engine.problem.is_counting:
            return (yield from anneal(start, context, self.effort, self.spectral, self.partners))
        members = round(_MEMBERS * self.effort**0.5 * _share_of_nonzeros(context))
        others = len(self.partners) or max(1, members - 1)
        population = Population(start, context, 1 + others)
        opening = (
            [Spectral(spare_components(context.rank)), plain_passes(20)] if self.spectral else []
        )
        yield from population.breed(start, *opening, *pruning())
        if context.rank > 1:
            changes = Changes(context, measure_powers(population.best, context))
            for partner in self.partners:
                population.admit(context.engine.evaluate(partner.normalised()))
            for kind in range(0 if self.partners else others):
                yield from population.breed(population.best, *changes.fresh_start(kind))
            yield from self._evolve(population, changes)
            yield from self._anneal(population, changes)
        outcome = yield from population.run(
            population.best, PDNR() if context.engine.has_newton else MU()
        )
        return outcome._replace(alternatives=tuple(population.members))

    def _evolve(self, population: Population, changes: Changes) -> Generator[Move]:
        rank = changes.context.rank
        # An MU iteration costs about rank + 5, and a generation costs its grown rank.
        pace = (rank + 5) / (rank + spare_components(rank)) * _share_of_nonzeros(changes.context)
        generations = max(1, round(self.effort * _GENERATIONS * pace))
        yield from population.breed(population.best, *changes.split())
        for generation in range(1, generations):
            # Early generations improve all members; late ones, mostly the best.
            parent, mate = population.parents(pressure=generation / generations)
            if mate is None:
                return
            yield from population.breed(parent, *changes.any_with(mate))

    def _anneal(self, population: Population, changes: Changes) -> Generator[Move]:
        """Cool the best model slowly. Where that pays, there is frozen detail worth more effort."""
        passes = max(1, round(_ANNEALING_PASSES * self.effort**0.5))
        cooling = Temper(changes.powers.warm, passes), EM(50, tol=1e-5)
        before = population.best.objective
        yield from population.run(population.best, *cooling)
        if before - population.best.objective > SETTLED * changes.context.engine.events:
            for _ in range(int((self.effort / 2) ** 0.5)):
                yield from population.run(population.best, *changes.refinement(), *cooling)


def _share_of_nonzeros(context: Context) -> float:
    """The part of a pass that is spent on nonzeros. Each row costs about as much as eight."""
    visits = context.engine.nnz * len(context.engine.modes)
    return visits / (visits + 8 * sum(map(len, context.engine.modes)))
