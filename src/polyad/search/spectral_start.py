"""The spectral start for any loss: solve an easier problem, from its leading singular vectors."""

from dataclasses import replace

import numpy as np

from polyad.backends.protocol import Iterate
from polyad.search.structure import joined
from polyad.solvers.als import ALS
from polyad.solvers.factors import random_start, without_zeros
from polyad.solvers.stage import Context, Move, Moves, Outcome, Stage, Stop, observed
from polyad.tensor import Model

_LEAST_SQUARES = ALS(30, tol=1e-3)
# Least squares leaves zeros where other losses have their steepest slopes.
_LIFT = 0.01


def subspace_start(start: Iterate, rank: int, context: Context) -> Moves:
    """Least squares on the linked data, or the Poisson search if the data is sparse events."""
    from polyad.search.evolution import Search

    problem = context.engine.problem
    engine, constant = context.engine.surrogate
    has_constant = constant != 0 and not problem.fixed
    easier = replace(context, engine=engine, rank=max(1, rank - has_constant))
    model = random_start(engine.problem, easier.rank, context.random)
    stage: Stage | None = Search() if engine.problem.is_counting else None
    if engine.problem.is_least_squares:
        stage, model = _LEAST_SQUARES, _in_subspaces(model, easier)
    if stage:
        # Its moves belong to another objective. They only let the driver stop this one.
        moves = stage.advance(engine.evaluate(model), easier)
        outcome = yield from observed(moves, lambda move: Move("Spectral", move.iteration, start))
        model = outcome.iterate.model()
    if engine.problem.is_counting:
        scale = problem.typical / engine.problem.average
        model = Model(model.weights * scale, model.factors, model.modes)
    if has_constant:
        level = Model([constant], [np.ones((size, 1)) for size in model.shape], model.modes)
        model = joined(model, level, (1, 1)) if rank > 1 else level
    if problem.nonnegative and engine is not context.engine:
        model = without_zeros(model, problem, 1e-6 if engine.problem.is_counting else _LIFT)
        model = Model(abs(model.weights), model.factors, model.modes)
    reached = context.engine.evaluate(problem.normalised(model))
    yield Move("Spectral", 1, reached)
    return Outcome(reached, Stop.BUDGET)


def _in_subspaces(model: Model, context: Context) -> Model:
    """Columns become each mode's leading singular vectors, those of like weight mixed at random.

    Mixing a dominant one into the others would make them all its copies.
    """
    problem, factors = context.engine.problem, list(model.factors)
    for axis, vectors in enumerate(context.engine.gcp.singular_vectors(model.rank)):
        if axis not in problem.fixed:
            sizes = np.maximum(np.linalg.norm(vectors, axis=1), 1e-150)[:, None]
            wanted = np.resize(sizes, model.rank)
            likeness = np.minimum(sizes / wanted, wanted / sizes)
            mixed = (vectors / sizes).T @ (
                likeness * context.random.standard_normal(likeness.shape)
            )
            factors[axis] = abs(mixed) if problem.nonnegative else mixed
    return Model(model.weights, problem.normalised((model.weights, factors)).factors, model.modes)
