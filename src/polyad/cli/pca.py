"""`polyad pca`."""

from pathlib import Path
from typing import Annotated, Any, Literal

from cyclopts import Parameter

import polyad
from polyad import checks
from polyad.io.files import check_output, replacing
from polyad.io.reading import read_dense


def pca(
    file: Path,
    /,
    *,
    output: Annotated[Path | None, Parameter(alias="-o")] = None,
    method: str = "auto",
    spikes: int | Literal["all"] = 1,
    vectors: Literal["auto", "one", "per-mode"] = "auto",
    level: float = 0.01,
    seed: int | None = None,
    threads: int | None = None,
    device: str = "cpu",
    index_base: int | None = None,
    top: int = 5,
) -> None:
    """Find a rank-one spike in a dense tensor with Gaussian noise, and test it.

    Parameters
    ----------
    file
        A .npy file, which is mapped and not loaded, or a tensor text file.
    output
        Save the vectors as CSV.
    method
        auto, a name such as unfolding or amp, or a network such as 'ijl,kkl->i,j'. Join several
        by + to start each from the one before.
    spikes
        How many to find, or all that are detected.
    vectors
        Whether a spike has one vector for all modes.
    level
        The chance of a detection on pure noise.
    seed
        The same seed gives the same result.
    device
        cuda keeps the tensor on a GPU.
    threads
        By default, every core.
    index_base
        0 or 1, for a tensor file that does not show where its indices start.
    top
        The most entries to print of each vector.
    """
    from polyad.pca.several import MOST_SPIKES
    from polyad.report.spikes import spike_lines, spike_table

    checks.whole_number("top", top, 1)
    check_output(output, file)
    if output and output.suffix.lower() != ".csv":
        raise ValueError(f"--output is written as CSV, so {output} must end in .csv")
    tensor, labels = read_dense(file, index_base)
    seed = checks.seed(seed)
    symmetric = {"auto": None, "one": True, "per-mode": False}[vectors]
    options: dict[str, Any] = {"symmetric": symmetric, "level": level, "seed": seed}
    options |= {"threads": threads, "device": device}
    if spikes == 1:
        found = [polyad.pca.recover(tensor, method, **options)]
    else:
        count = None if spikes == "all" else checks.whole_number("spikes", spikes, 1, MOST_SPIKES)
        found = polyad.pca.recover_many(tensor, count, method, **options)
    if output:
        with replacing(output) as stream:
            stream.writelines(map(str.encode, spike_table(found, labels)))
    print(f"Tensor of shape {' x '.join(map(str, tensor.shape))}; seed {seed}")
    print("\n".join(spike_lines(found, labels, top)) or "No spike is detected.")
