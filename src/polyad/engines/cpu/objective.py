"""The exact Poisson objective of a packed model."""

import math

import numpy as np

from polyad.engines.cpu.store import Store
from polyad.engines.cpu.team import Team
from polyad.engines.protocol import Iterate
from polyad.kernels.likelihood import PARTS, log_likelihood
from polyad.kernels.packed import Packed, Reals, first_rows, from_table, unpack


def evaluate(store: Store, team: Team, model: Packed) -> Iterate:
    parts = np.empty(PARTS)
    likelihood = team.run(
        lambda seat: log_likelihood(
            seat, store.nonzeros, model, np.empty_like(model.weights), parts
        )
    )
    return iterate(store, model, float(model.weights.sum()) - likelihood)


def evaluate_table(
    store: Store, team: Team, table: Reals, rank: int, width: int, shares: bool = False
) -> Iterate:
    """The products of a table's columns, at their best total weight.

    With `shares`, a component weighs what its first column does, not the product of all.
    """
    with np.errstate(all="ignore"):  # A diverged table shows in the objective.
        model = from_table(table, first_rows(store.tensor.shape), rank, width)
        weights = model.sums[:width] if shares else model.weights
        model.weights[:] = weights * (store.events / weights.sum())
    return evaluate(store, team, model)


def iterate(
    store: Store, model: Packed, objective: float, kkt: float = math.nan, event: str = ""
) -> Iterate:
    modes = store.tensor.modes
    return Iterate(
        objective if math.isfinite(objective) else math.inf,
        model.rank,
        lambda: unpack(model, modes),
        kkt,
        event,
    )
