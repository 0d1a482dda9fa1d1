"""Checking what a user asks to minimise, and where to start."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from polyad import checks
from polyad.api.observing import observe
from polyad.engines import Problem
from polyad.losses import Custom, Loss, Poisson, as_loss
from polyad.tensor import Mode, Model, Observations
from polyad.tensor.arrays import Doubles
from polyad.tensor.elsewhere import ShardedTensor
from polyad.tensor.mode import axis_of

# Outside these sizes, squares and higher powers leave the range of 64-bit numbers.
_SMALLEST, _LARGEST = 1e-60, 1e60
_LARGEST_COUNT = 1e290


def problem_of(
    tensor: Any,
    loss: object = "poisson",
    missing: Any = None,
    nonnegative: bool | None = None,
    ridge: float = 0.0,
) -> Problem:
    chosen, ridge = as_loss(loss), checks.real_number("ridge", ridge)
    bounded = chosen.nonnegative if nonnegative is None else checks.flag("nonnegative", nonnegative)
    if chosen.nonnegative and not bounded:
        raise ValueError(f"the {chosen.name} loss is defined only for a nonnegative model")
    if isinstance(tensor, ShardedTensor):  # Its counts were checked as they were read.
        if type(chosen) is not Poisson or missing is not None or ridge:
            raise ValueError(
                "a sharded tensor takes only the poisson loss, with no missing cells or ridge"
            )
        return Problem(Observations(tensor))
    data = observe(tensor, missing, chosen)
    if not data.squares and not data.values.any():
        where = " outside its missing cells" if data.missing else ""
        raise ValueError(f"the tensor has no nonzeros{where}, so there is nothing to fit")
    _check_domain(data, chosen)
    problem = Problem(data, chosen, bounded, ridge)
    if not problem.is_poisson and not _SMALLEST**2 < data.squares < _LARGEST**2:
        raise ValueError(f"the tensor's norm must lie from {_SMALLEST} to {_LARGEST}; rescale it")
    if problem.is_poisson and data.tensor.values.max() > _LARGEST_COUNT:
        raise ValueError(f"the tensor has a count over {_LARGEST_COUNT}; rescale it")
    if isinstance(chosen, Custom):
        chosen.check_derivative(data.sample[0][-30:], problem.typical)
    return problem


def _check_domain(data: Observations, loss: Loss) -> None:
    if (domain := loss.accepted) is None:
        return
    values = data.tensor.values.reshape(-1)
    refusal = f"the {loss.name} loss cannot take this tensor"
    if (wrong := ~(domain.accepts(values) | np.isnan(values))).any():
        place = int(np.argmax(wrong))
        hint = '; missing="zeros" leaves zeros out' * bool(values[place] == 0)
        raise ValueError(
            f"{refusal}: the value at ({data.cell(place)}) is {domain.fault}: "
            f"{values[place]:g}{hint}"
        )
    if data.zeros and not domain.accepts(np.zeros(1)).all():
        raise ValueError(
            f'{refusal}: {data.zeros:,} cells are 0, which is {domain.fault}; missing="zeros" '
            "leaves them out"
        )


def checked_init(init: object, problem: Problem, rank: int) -> Model:
    if not isinstance(init, Model):
        raise TypeError(f"init must be a polyad.Model(weights, factors), not {type(init).__name__}")
    problem.check_given(init, "init")
    if init.rank != rank:
        raise ValueError(f"init has rank {init.rank}, but rank is {rank}")
    return Model(init.weights, init.factors, problem.modes)


def fixed_factors(
    fixed: Any, init: Model | None, problem: Problem, rank: int
) -> dict[int, Doubles]:
    """From a mapping of modes to matrices, or from a list of modes of `init`."""
    if isinstance(fixed, Mapping):
        given = {axis_of(problem.modes, mode): matrix for mode, matrix in fixed.items()}
    else:
        listed = fixed if isinstance(fixed, Iterable) and not isinstance(fixed, str) else [fixed]
        axes = [axis_of(problem.modes, mode) for mode in listed]
        if axes and init is None:
            raise ValueError("fixed needs init to take the factors from, or {mode: matrix}")
        given = {axis: init.factors[axis] for axis in axes} if init else {}
    if len(given) == len(problem.modes):
        raise ValueError("fixed must leave a mode free")
    return {at: _unit(matrix, problem.modes[at], problem, rank) for at, matrix in given.items()}


def _unit(given: Any, mode: Mode, problem: Problem, rank: int) -> Doubles:
    name = f"the fixed factor of {mode.name!r}"
    matrix = checks.real_array(name, given).astype(np.float64)
    if matrix.shape != (len(mode), rank):
        raise ValueError(f"{name} must have shape {(len(mode), rank)}, not {matrix.shape}")
    lengths = np.linalg.norm(matrix, axis=0)
    if not (np.isfinite(lengths) & (lengths > 0)).all():
        raise ValueError(f"{name} has a column that is all zero, or not finite")
    if problem.nonnegative and (matrix < 0).any():
        raise ValueError(f"{name} has negative entries, which a nonnegative model cannot have")
    if problem.loss.nonnegative:
        axis, empty = problem.modes.index(mode), ~matrix.any(axis=1)
        if (stranded := empty & problem.data.occupied(axis)).any():
            label = mode.labels[int(np.argmax(stranded))]
            raise ValueError(f"{name} is all zero at {label!r}, where the data is not")
    return np.asarray(matrix / lengths)
