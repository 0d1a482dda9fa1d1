"""`polyad rank`."""

from pathlib import Path

import polyad
from polyad import checks
from polyad.cli.cluster_options import HERE, Cluster
from polyad.cli.data_options import AS_GIVEN, Data
from polyad.cli.loss_options import POISSON, Objective
from polyad.cli.show import print_text
from polyad.report.text import printable


def rank(
    files: list[Path],
    /,
    *,
    data: Data = AS_GIVEN,
    objective: Objective = POISSON,
    highest: int | None = None,
    seed: int | None = None,
    threads: int | None = None,
    cluster: Cluster = HERE,
    device: str = "cpu",
) -> None:
    """Choose a rank by how well each predicts held-out data.

    Parameters
    ----------
    files
        Tables of events, or a tensor file.
    highest
        Try every rank up to this. By default up to 30, until three in a row bring nothing.
    seed
        The same seed gives the same result.
    threads
        By default, every core.
    device
        cuda runs the fits on a GPU.
    """
    ranks = None
    if highest is not None:
        ranks = range(1, 1 + checks.whole_number("highest", highest, 1, checks.MAX_RANK))
    tensor = data.read(files, objective)
    with cluster.opened() as executor:
        place = {"threads": threads, "executor": executor, "device": device}
        selection = polyad.select_rank(tensor, ranks, seed=seed, **objective.arguments() | place)
    print_text("\n".join([*map(printable, tensor.reading.notes), str(selection)]))
