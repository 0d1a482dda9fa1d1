"""A model as a tidy table."""

import numpy as np
import pandas as pd

from polyad.report.style import Style
from polyad.tensor import Model


def factor_frame(model: Model, style: Style) -> pd.DataFrame:
    entry, weighted = ("loading", "weighted") if style.unit is None else ("share", "events")
    parts = [
        pd.DataFrame(
            {
                "component": np.repeat(np.arange(model.rank), len(mode)),
                "mode": mode.name,
                "label": np.tile(np.array(mode.labels, object), model.rank),
                entry: factor.T.ravel(),
                weighted: (factor * model.weights).T.ravel(),
            }
        )
        for mode, factor in zip(model.modes, model.factors, strict=True)
    ]
    return pd.concat(parts).sort_values("component", kind="stable", ignore_index=True)
