"""The exact Poisson objective of a packed model."""

import math

import numpy as np

from polyad.engines.cpu.store import Store
from polyad.engines.cpu.team import Team
from polyad.engines.protocol import Iterate
from polyad.kernels.likelihood import PARTS, Nonzeros, log_likelihood
from polyad.kernels.packed import Packed, Reals, first_rows, from_table, unpack

# With less of its weight than this on observed cells, rounding hides a model's objective.
_LEAST_OBSERVED = 1e-12


def evaluate(store: Store, team: Team, model: Packed) -> float:
    return _over_all_cells(store, team, model) - float(at_gaps(store, team, model).sum())


def at_gaps(store: Store, team: Team, model: Packed) -> Reals:
    """The model's values at the missing cells."""
    if not len(store.problem.data.gaps) or not np.isfinite(model.weights).all():
        return np.zeros(len(store.problem.data.gaps))
    from polyad.engines.cpu.listed import Bench

    weights, factors = unpack(model, store.problem.modes)
    factors[0] = factors[0] * weights
    return store.gaps().values(Bench(team, store.shape), [factor.T for factor in factors])


def rescale_for_gaps(store: Store, team: Team, model: Packed, objective: float) -> float:
    """Raise a model that weighs as much as the events, until its observed cells do."""
    if not len(store.problem.data.gaps) or not math.isfinite(objective):
        return objective
    observed = 1 - float(at_gaps(store, team, model).sum()) / store.events
    if observed < _LEAST_OBSERVED:
        return math.inf
    model.weights[:] /= observed
    return objective + store.events * math.log(observed)


def summed_logs(team: Team, data: Nonzeros, model: Packed) -> float:
    parts = np.empty(PARTS)
    return team.run(
        lambda seat: log_likelihood(seat, data, model, np.empty_like(model.weights), parts)
    )


def _over_all_cells(store: Store, team: Team, model: Packed) -> float:
    return float(model.weights.sum()) - summed_logs(team, store.nonzeros, model)


def from_columns(store: Store, table: Reals, rank: int, width: int, shares: bool) -> Packed:
    """The products of a table's columns, scaled to weigh as much as the events.

    With `shares`, a component weighs what its first column does, not the product of all.
    """
    with np.errstate(all="ignore"):  # A diverged table shows in the objective.
        model = from_table(table, first_rows(store.shape), rank, width)
        weights = model.sums[:width] if shares else model.weights
        model.weights[:] = weights * (store.events / weights.sum())
    return model


def evaluate_table(
    store: Store, team: Team, table: Reals, rank: int, width: int, shares: bool = False
) -> Iterate:
    """A table's model at its best total weight."""
    model = from_columns(store, table, rank, width, shares)
    objective = rescale_for_gaps(store, team, model, _over_all_cells(store, team, model))
    return iterate(store, model, objective)


def iterate(
    store: Store, model: Packed, objective: float, kkt: float = math.nan, event: str = ""
) -> Iterate:
    modes = store.problem.modes
    return Iterate(
        objective if math.isfinite(objective) else math.inf,
        model.rank,
        lambda: unpack(model, modes),
        kkt,
        event,
    )
