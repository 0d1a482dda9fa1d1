"""`polyad score`."""

from pathlib import Path
from typing import Annotated, Any, cast

from cyclopts import Parameter

import polyad
from polyad import checks
from polyad.cli.cluster_options import HERE, Cluster
from polyad.cli.show import print_text
from polyad.io.files import check_output
from polyad.report.text import score_lines


def score(
    model: Path,
    files: list[Path],
    /,
    *,
    by: str | None = None,
    fdr: float = 0.05,
    output: Annotated[Path | None, Parameter(alias="-o")] = None,
    top: int = 10,
    cluster: Cluster = HERE,
) -> None:
    """Rank the cells of new data, or its slices, by how surprising a saved fit finds them.

    On a cluster, its workers read Parquet tables, and the 10,000 most surprising cells are kept.

    Parameters
    ----------
    model
        A file that `polyad fit --output` wrote.
    files
        Tables with the same columns as the fitted one, or a tensor file.
    by
        Score the totals of this mode's slices, such as days, instead of cells.
    fdr
        The share of false discoveries to allow among the flagged.
    output
        Save every row as CSV.
    top
        The most rows to print.
    """
    checks.whole_number("top", top, 1)
    check_output(output, model, *(file for file in files if not file.is_dir()))
    fit, new = polyad.load(model), cast(Any, files)
    with cluster.opened(needs_dask=cluster != HERE) as client:
        if client:
            names = [mode.name for mode in fit.model.modes]
            new = polyad.read_sharded(files, names, **fit.reading.options, client=client)
        scores = fit.score(new, by, fdr=fdr)
    if output:
        polyad.write(output, scores)
    print_text("\n".join(score_lines(scores, top, fdr)))
