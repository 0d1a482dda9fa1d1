"""The model file: an ``.npz`` of plain arrays and a versioned JSON header (docs/files.md)."""

import json
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from polyad import checks
from polyad.cp.driver import Run, Step
from polyad.cp.stage import Stop
from polyad.io.files import PathLike, existing, replacing
from polyad.tensor import Mode, Model

FORMAT, VERSION = "polyad-model", 1


def write_runs(path: PathLike, runs: Sequence[Run], about: Mapping[str, Any]) -> None:
    """Save the runs of a fit. `about` is any JSON that describes the fit as a whole."""
    header = {
        "format": FORMAT,
        "version": VERSION,
        "fit": about,
        "modes": [_mode_as_json(mode) for mode in runs[0].model.modes],
        "runs": [
            {
                "start": run.start,
                "converged": run.converged,
                "stop": run.stop,
                "seconds": run.seconds,
                "pooled": run.pooled,
                "error": run.error,
            }
            for run in runs
        ],
    }
    arrays: dict[str, Any] = {
        "header": np.frombuffer(json.dumps(header, allow_nan=False).encode(), np.uint8),
        "objectives": np.array([run.objective for run in runs]),
    }
    for number, run in enumerate(runs):
        arrays[f"run{number}/weights"] = run.model.weights
        for axis, factor in enumerate(run.model.factors):
            arrays[f"run{number}/factor{axis}"] = factor
        for place, column in enumerate(Step._fields):
            arrays[f"run{number}/history/{column}"] = np.array(
                [step[place] for step in run.history]
            )
    with replacing(path) as stream:
        np.savez(stream, allow_pickle=False, **arrays)


def read_runs(path: PathLike) -> tuple[list[Run], dict[str, Any]]:
    file = existing(path)
    if not zipfile.is_zipfile(file):
        raise ValueError(f"{file} is not a polyad model file, or is cut short")
    try:
        with np.load(file, allow_pickle=False) as arrays:
            checks.fits_in_memory("it", sum(entry.file_size for entry in arrays.zip.infolist()))
            header = json.loads(arrays["header"].tobytes()) if "header" in arrays else {}
            if header.get("format") != FORMAT:
                raise ValueError("it is not a polyad model file")
            if header["version"] != VERSION:
                raise ValueError(f"its format version is {header['version']}; upgrade polyad")
            modes = [_mode_from_json(**mode) for mode in header["modes"]]
            runs = [_run(arrays, number, modes, **run) for number, run in enumerate(header["runs"])]
            if not runs:
                raise ValueError("it holds no run")
            return runs, dict(header["fit"])
    except ValueError as error:
        raise ValueError(f"cannot load {file}: {error}") from None
    except (
        AttributeError,
        EOFError,
        LookupError,
        MemoryError,
        NotImplementedError,
        TypeError,
        zipfile.BadZipFile,
        zlib.error,
    ) as error:
        raise ValueError(f"cannot load {file}: it is damaged ({error})") from None


def _mode_as_json(mode: Mode) -> dict[str, Any]:
    labels = mode.labels
    as_json = (
        {"start": labels.start, "stop": labels.stop, "step": labels.step}
        if isinstance(labels, range)
        else labels
    )
    return {"name": mode.name, "labels": as_json, "ordered": mode.ordered}


def _mode_from_json(name: str, labels: Any, ordered: bool) -> Mode:
    if isinstance(labels, dict):
        labels = range(labels["start"], labels["stop"], labels["step"])
    return Mode(name, labels, ordered)


def _run(
    arrays: Mapping[str, Any],
    number: int,
    modes: list[Mode],
    start: int,
    converged: bool,
    stop: str,
    seconds: float,
    pooled: bool,
    error: float = 0.0,
) -> Run:
    factors = [arrays[f"run{number}/factor{axis}"] for axis in range(len(modes))]
    columns = [arrays[f"run{number}/history/{column}"].tolist() for column in Step._fields]
    return Run(
        start=start,
        model=Model(arrays[f"run{number}/weights"], factors, modes),
        objective=float(arrays["objectives"][number]),
        converged=converged,
        stop=Stop(stop),
        seconds=seconds,
        pooled=pooled,
        error=float(error),
        history=tuple(map(Step._make, zip(*columns, strict=True))),
    )
