"""Models as text: the ``ktensor`` files of Tensor Toolbox, SparTen and GenTen."""

from pathlib import Path

import numpy as np

from polyad.io.numeric_text import open_lines
from polyad.tensor import Model


def read_model_text(file: Path) -> Model:
    with open_lines(file) as lines:
        if lines.words("the word ktensor")[0].lower() != "ktensor":
            raise lines.error("this is neither a polyad model file nor a ktensor")
        shape = lines.shape()
        sections: list[list[float]] = [[]]
        for words in lines:
            if words[0].lower() in {"matrix", "facmatrix"}:
                sections.append([])
            else:
                sections[-1].extend(lines.numbers(words))

    head, *matrices = sections
    if len(matrices) != len(shape):
        raise ValueError(f"{file} declares {len(shape)} modes, but has {len(matrices)} matrices")
    rank = int(matrices[0][2]) if len(matrices[0]) > 2 else 0
    # Some of SparTen's files leave out the line with the rank.
    weights = head[1:] if len(head) == rank + 1 and head[0] == rank else head
    if len(weights) != rank or rank == 0:
        raise ValueError(f"{file} does not give one weight for each of its {rank} components")
    for mode, (size, numbers) in enumerate(zip(shape, matrices, strict=True)):
        if numbers[:3] != [2, size, rank] or len(numbers) != 3 + size * rank:
            raise ValueError(f"{file}: the factor of mode {mode} is not a {size} x {rank} matrix")
    return Model(weights, [np.reshape(numbers[3:], (-1, rank)) for numbers in matrices])
