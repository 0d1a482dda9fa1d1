"""Making sure that a checkpoint belongs to the fit that is about to use it."""

import hashlib
import re
from collections.abc import Iterable, Iterator
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from polyad import checks
from polyad.cp.stage import Stage
from polyad.engines import Problem
from polyad.io.files import PathLike, resolved
from polyad.io.journal import Journal, saved_plan
from polyad.tensor import Model


def claim(
    path: PathLike,
    problem: Problem,
    method: Stage | None,
    init: Model | None,
    seed: int | None,
    terms: dict[str, Any],
) -> tuple[Path, int]:
    """The folder, and the seed: without one, a resumed fit keeps the one that it drew."""
    folder = resolved(path)
    seed = checks.seed(saved_plan(folder).get("seed") if seed is None else seed)
    data = problem.data
    plan = {
        "version": version("polyad"),
        "data": _digest([*data.tensor.identity(), data.gaps, np.array(data.only_entries)]),
        "loss": str(problem.loss),
        "constraints": [
            problem.nonnegative,
            problem.ridge,
            *problem.fixed,
            _digest(problem.fixed.values()),
        ],
        # A function's address differs from process to process.
        "method": re.sub(" at 0x[0-9a-f]+", "", repr(method)),
        "given models": _digest(_models_in([init, method])),
        "seed": seed,
        **terms,
    }
    Journal(folder, plan, (), "a fit")
    return folder, seed


def _models_in(value: object) -> Iterator[Any]:
    """The arrays of the models that a stage holds, which its text does not show."""
    if isinstance(value, Model):
        yield from (value.weights, *value.factors)
    elif isinstance(value, Stage | list | tuple):
        for part in vars(value).values() if isinstance(value, Stage) else value:
            yield from _models_in(part)


def _digest(arrays: Iterable[Any]) -> str:
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(np.ascontiguousarray(array).reshape(-1).data)
    return digest.hexdigest()[:16]
