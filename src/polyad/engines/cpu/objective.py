"""The exact Poisson objective of a packed model."""

import math

import numpy as np

from polyad.engines.cpu.store import Store
from polyad.engines.cpu.team import Team
from polyad.engines.protocol import Iterate
from polyad.kernels.likelihood import PARTS, log_likelihood
from polyad.kernels.packed import Packed, unpack


def evaluate(store: Store, team: Team, model: Packed) -> Iterate:
    parts = np.empty(PARTS)
    likelihood = team.run(
        lambda seat: log_likelihood(
            seat, store.nonzeros, model, np.empty_like(model.weights), parts
        )
    )
    return iterate(store, model, float(model.weights.sum()) - likelihood)


def iterate(
    store: Store, model: Packed, objective: float, kkt: float = math.nan, event: str = ""
) -> Iterate:
    modes = store.tensor.modes
    return Iterate(
        objective if math.isfinite(objective) else math.inf,
        lambda: unpack(model, modes),
        kkt,
        event,
    )
