"""Drawn streams with known rates."""

import numpy as np
import pandas as pd

import polyad

MODES = ["user", "item", "time:day"]
START = pd.Timestamp("2024-01-01")


def rates(day):
    random = np.random.default_rng(0)
    users, items = random.dirichlet(np.full(12, 3), 2), random.dirichlet(np.full(8, 1), 2)
    return np.einsum("ri,rj->ij", users, items) * (300 if day % 7 > 4 else 600)


def events(first, stop, seed=0):
    """One row for each event, in the order of their times."""
    days = []
    for day in range(first, stop):
        random = np.random.default_rng([seed, day])
        counts = random.poisson(rates(day))
        user, item = (each.repeat(counts[counts > 0]) for each in np.nonzero(counts))
        time = START + pd.to_timedelta(86400 * day + random.integers(86400, size=len(user)), "s")
        days.append(
            pd.DataFrame({"user": np.char.add("u", user.astype(str)), "item": item, "time": time})
        )
    return pd.concat(days).sort_values("time", ignore_index=True)


def fitted(table, modes=MODES, rank=2):
    return polyad.fit(polyad.read(table, modes), rank, method=polyad.MU(30), seed=0)


def flags(alerts):
    rows = alerts[alerts["flagged"]].astype(object)
    rows = rows.where(rows.notna(), None)
    return {(*row[:3], row[5]) for row in rows.to_numpy().tolist()}
