"""The options of the commands that read a tensor."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from cyclopts import Parameter

import polyad
from polyad.cli.loss_options import Objective
from polyad.io.files import ending
from polyad.io.reading import read_dense
from polyad.losses import Poisson, as_loss

Names = Annotated[list[str] | None, Parameter(consume_multiple=True)]


@Parameter(name="*", group="Reading")
@dataclass(frozen=True)
class Data:
    """How to read the files.

    Parameters
    ----------
    modes
        The table's columns that form the tensor. COLUMN:week bins times; so do hour, day, month,
        year, hour_of_day, day_of_week and month_of_year. COLUMN:10 bins numbers by that width,
        and COLUMN:0/18/65 at those edges.
    count
        The table's column of counts. Without it, each row is one event.
    value
        The table's column of measurements, for a loss such as gaussian. A cell is their mean, or
        is missing if it has none.
    shared
        Modes that share one set of labels, such as sender and recipient.
    require
        Keep only the rows that have a value in these columns.
    since
        Keep only the time bins from that of this date on.
    until
        Keep only the time bins up to that of this date.
    dates
        How to read dates such as 03/04/24.
    timezone
        Where to bin times that have an offset, such as America/New_York. By default UTC.
    index_base
        0 or 1, for a tensor file that does not show where its indices start.
    """

    modes: Names = None
    count: str | None = None
    value: str | None = None
    shared: Names = None
    require: Names = None
    since: str | None = None
    until: str | None = None
    dates: Literal["day-first", "month-first", "year-first"] | None = None
    timezone: str | None = None
    index_base: int | None = None

    def read(self, files: list[Path], objective: Objective, client: Any = None) -> Any:
        """With a Dask `client`, its workers read the files into shards."""
        options = {name: value for name, value in asdict(self).items() if value is not None}
        for name in "modes", "shared", "require":
            if len(options.get(name, [])) == 1:
                options[name] = [each.strip() for each in options[name][0].split(",")]
        if client:
            if not self.modes:
                raise ValueError("--sharded needs --modes")
            return polyad.read_sharded(files, **options, client=client)
        is_array = len(files) == 1 and ending(files[0]) == ".npy" and set(options) <= {"modes"}
        # Plain counts are better read as a list of nonzeros.
        if is_array and (objective.missing or type(as_loss(objective.loss)) is not Poisson):
            tensor = polyad.DenseTensor(read_dense(files[0])[0], options.get("modes"))
            if not objective.missing and np.isnan(tensor.values).any():
                raise ValueError(f"{files[0]} holds NaN; --missing nan leaves such cells out")
            return tensor
        return polyad.read(files, **options)


AS_GIVEN = Data()
