"""Visits to an office, whose true rates are known."""

import numpy as np
import pandas as pd

DAYS = np.arange("2024-01-01", "2024-04-01", dtype="M8[D]")


def table_of(counts, days):
    who, what, day = np.nonzero(counts)
    columns = {"who": [f"u{at}" for at in who], "what": what, "day": days[day].astype(str)}
    return pd.DataFrame(columns | {"n": counts[who, what, day]})
