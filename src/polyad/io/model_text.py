"""Models as text: the ``ktensor`` files of Tensor Toolbox, SparTen and GenTen."""

import warnings
from contextlib import suppress
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from polyad.io.numeric_text import Lines, open_lines
from polyad.tensor import Model


def read_model_text(file: Path) -> Model:
    with open_lines(file) as lines:
        if lines.words("the word ktensor")[0].lower() != "ktensor":
            raise lines.error("this is neither a polyad model file nor a ktensor")
        shape = lines.shape()
        head, *matrices = _sections(lines)

    if len(matrices) != len(shape):
        raise ValueError(f"{file} declares {len(shape)} modes, but has {len(matrices)} matrices")
    rank = int(matrices[0][2]) if len(matrices[0]) > 2 else 0
    # Some of SparTen's files leave out the line with the rank.
    weights = head[1:] if len(head) == rank + 1 and head[:1].tolist() == [rank] else head
    if len(weights) != rank or rank == 0:
        raise ValueError(f"{file} does not give one weight for each of its {rank} components")
    for mode, (size, numbers) in enumerate(zip(shape, matrices, strict=True)):
        if numbers[:3].tolist() != [2, size, rank] or len(numbers) != 3 + size * rank:
            raise ValueError(f"{file}: the factor of mode {mode} is not a {size} x {rank} matrix")
    return Model(weights, [numbers[3:].reshape(-1, rank) for numbers in matrices])


def _sections(lines: Lines) -> list[NDArray[np.float64]]:
    """The numbers before the first matrix, and those of each."""
    with suppress(ValueError, Warning), warnings.catch_warnings(action="error"):
        parts = lines.text.read().split("\nmatrix\n")
        plain = [np.fromstring(part.strip(), sep=" ") for part in parts]
        if all(np.isfinite(numbers).all() for numbers in plain):
            return plain
    # Another dialect, comments or a fault.
    sections: list[list[float]] = [[]]
    with lines.again(lines.number) as rest:
        for words in rest:
            if words[0].lower() in {"matrix", "facmatrix"}:
                sections.append([])
            else:
                sections[-1].extend(rest.numbers(words))
    return list(map(np.array, sections))
