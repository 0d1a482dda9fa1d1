"""A dense tensor as the estimators see it: checked, scaled, and read a slab at a time."""

import math
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from polyad import checks
from polyad.pca.model import MAX_ORDER, Array, symmetrised
from polyad.tensor import SparseTensor

if TYPE_CHECKING:
    from polyad.engines.gpu.dense import DenseArray
    from polyad.engines.gpu.device import Device

Chains = TypeVar("Chains", NDArray[np.float32], NDArray[np.float64])

Groups = tuple[tuple[int, ...], ...]

_SLAB_ENTRIES = 2**20
# Entries of this size stay in range in single precision, and in a product of many copies.
_SAFE_SIZES = 1e-10, 1e10
# Relative asymmetry that rounding explains, even in single precision.
_ROUNDING = 1e-5


class Observed:
    """A tensor, and whether its spike has one vector (`symmetric`) or one for each mode.

    Estimators move *chains*: the columns of an array with `size` rows, in which each of
    `blocks` holds a unit vector. The user's entries are `array` times `unit`. The tensor is
    symmetric within each of `groups` of modes, which changes what noise can do. With a `device`,
    contractions use the copy that is `held` there.
    """

    def __init__(
        self,
        array: NDArray[Any],
        symmetric: bool,
        unit: float = 1.0,
        groups: Groups = (),
        squared_norm: float | None = None,
        device: "Device | None" = None,
        held: "DenseArray | None" = None,
    ) -> None:
        self.device, self.held = device, held
        if device and not held:
            from polyad.engines.gpu.dense import DenseArray

            self.held = DenseArray(device, array)
        if self.held and squared_norm is None:
            squared_norm = self.held.squared_norm()
        self.array, self.symmetric, self.unit = array, symmetric, unit
        modes = tuple(range(array.ndim))
        self.groups = groups or ((modes,) if symmetric else tuple(zip(modes)))
        #: The orders of the axes that leave the user's tensor as it is.
        self.symmetries = self.copies
        self.shape, self.order = array.shape, array.ndim
        self.lengths = self.shape[:1] if symmetric else self.shape
        self.size = sum(self.lengths)
        ends = accumulate(self.lengths)
        self.blocks = [slice(end - n, end) for end, n in zip(ends, self.lengths, strict=True)]
        if squared_norm is None:
            with np.errstate(over="ignore", under="ignore", invalid="ignore"):
                squared_norm = sum(float(np.vdot(slab, slab)) for _, slab in self.slabs())
        self.squared_norm = squared_norm

    @classmethod
    def of(cls, tensor: object, device: "Device | None" = None) -> "Observed":
        """Check a user's tensor. It counts as symmetric if it is, up to rounding."""
        array = checked_tensor(tensor)
        observed = cls(array, symmetric=False, device=device)
        low, high = _SAFE_SIZES
        if not low**2 < observed.squared_norm / array.size < high**2:
            observed = observed._rescaled()
        groups = observed._symmetric_groups()
        return observed._seen_as(len(groups) == 1, groups)

    def per_mode(self) -> "Observed":
        return self._seen_as(False, self.groups)

    def _seen_as(self, symmetric: bool, groups: Groups) -> "Observed":
        known = self.squared_norm, self.device, self.held
        return Observed(self.array, symmetric, self.unit, groups, *known)

    def changed(self) -> "Observed":
        """After `array` has changed in place, and kept its symmetries."""
        changed = Observed(self.array, self.symmetric, self.unit, self.groups, device=self.device)
        changed.symmetries = self.symmetries
        return changed

    def symmetric_part(self) -> "Observed":
        if self.symmetric:
            return self
        if len(set(self.shape)) > 1:
            raise ValueError(
                f"one vector for all modes needs modes of one size, not the shape {self.shape}"
            )
        checks.fits_in_memory(
            "looking for one shared vector, unlike a vector per mode,", 16 * self.array.size
        )
        part = Observed(symmetrised(self.array), True, self.unit, device=self.device)
        part.symmetries = self.symmetries
        return part

    @property
    def factors(self) -> tuple[tuple[int, int], ...]:
        """For each group, the size of its modes and their number."""
        return tuple((self.shape[group[0]], len(group)) for group in self.groups)

    @property
    def copies(self) -> int:
        """How often `array` holds an entry with distinct indices."""
        return math.prod(math.factorial(len(group)) for group in self.groups)

    @property
    def dimension(self) -> int:
        """The number of entries that can be chosen freely."""
        return math.prod(math.comb(n + modes - 1, modes) for n, modes in self.factors)

    @property
    def noise(self) -> float:
        """The standard deviation of an entry with distinct indices, if all were noise."""
        return math.sqrt(self.squared_norm / self.dimension / self.copies) or 1.0

    def pull_scale(self, block: int = 0) -> float:
        """The factor that gives a contraction of noise with unit vectors a length of 1."""
        copies = math.factorial(self.order - 1) if self.symmetric else 1
        return 1 / (self.noise * math.sqrt(self.lengths[block] * copies))

    def dense(self) -> Array:
        if self.array.dtype != np.float64:
            checks.fits_in_memory("a double-precision copy of the tensor", 8 * self.array.size)
        return np.asarray(self.array, np.float64)

    def slabs(self, entries: int = _SLAB_ENTRIES) -> Iterator[tuple[slice, Array]]:
        step = max(1, entries * len(self.array) // self.array.size)
        for start in range(0, len(self.array), step):
            rows = slice(start, start + step)
            yield rows, np.ascontiguousarray(self.array[rows], np.float64)

    def vectors(self, chains: Chains) -> list[Chains]:
        """What meets each mode."""
        return [chains[block] for block in self.blocks] * (self.order if self.symmetric else 1)

    def contracted(self, vectors: Sequence[Array], kept: Sequence[int]) -> Array:
        """Contract each mode but the `kept` with its matrix, column by column; columns last."""
        if self.held:
            return self.held.contracted(vectors, kept)
        chain, last = self.order, self.order - 1
        columns = vectors[0].shape[1]
        result = np.zeros([*(self.shape[mode] for mode in kept), columns])
        first = max(set(range(self.order)) - set(kept), default=None)
        for rows, slab in self.slabs(
            _SLAB_ENTRIES * self.shape[-1] // max(self.shape[-1], columns)
        ):
            parts = [vectors[0][rows], *vectors[1:]]
            modes = [mode for mode in range(self.order) if mode != first]
            if first == last:
                partial = (slab.reshape(-1, slab.shape[-1]) @ parts[last]).reshape(
                    *slab.shape[:-1], columns
                )
            elif first is None:
                partial = slab[..., None]
            else:
                stack = slab.reshape(-1, slab.shape[first], math.prod(slab.shape[first + 1 :]))
                partial = stack.transpose(0, 2, 1) @ parts[first]
                partial = partial.reshape(*(slab.shape[mode] for mode in modes), columns)
            for mode in reversed([mode for mode in modes if mode not in kept]):
                left = [each for each in modes if each != mode]
                operands: list[Any] = [partial, [*modes, chain], parts[mode], [mode, chain]]
                partial, modes = np.einsum(*operands, [*left, chain]), left
            result[rows if 0 in kept else slice(None)] += partial
        return result

    def pull(self, chains: Array) -> Array:
        """The tensor contracted with each chain in all modes but one, at `pull_scale`."""
        vectors = self.vectors(chains)
        blocks = range(len(self.blocks))
        return np.vstack([self.contracted(vectors, [b]) * self.pull_scale(b) for b in blocks])

    def scores(self, chains: Array) -> Array:
        """The inner product of the tensor with each chain's rank-one tensor."""
        return self.contracted(self.vectors(chains), [])

    def normalised(self, chains: Chains) -> Chains:
        """Scale each block of each chain to length 1, in place. A block of zeros stays."""
        for block in self.blocks:
            part = chains[block]
            part /= np.sqrt(np.einsum("ij,ij->j", part, part) + np.finfo(part.dtype).tiny)
        return chains

    def gaussian(self, random: np.random.Generator, count: int) -> Array:
        """Chains of independent entries, whose blocks have a length near 1."""
        spreads: Array = np.repeat(self.lengths, self.lengths)[:, None] ** -0.5
        return spreads * random.standard_normal((self.size, count))

    def _rescaled(self) -> "Observed":
        largest = 0.0
        for rows, slab in self.slabs():
            if not (finite := np.isfinite(slab)).all():
                first, *others = np.argwhere(~finite)[0].tolist()
                kind = "NaN" if np.isnan(slab[(first, *others)]) else "infinite"
                raise ValueError(f"the tensor's entry {(rows.start + first, *others)} is {kind}")
            largest = max(largest, float(np.abs(slab).max()))
        if not largest:
            raise ValueError("the tensor is all zeros")
        checks.fits_in_memory("a rescaled copy of the tensor", 8 * self.array.size)
        return Observed(
            np.divide(self.array, largest, dtype=np.float64),
            self.symmetric,
            largest,
            device=self.device,
        )

    def _symmetric_groups(self) -> Groups:
        """Two modes can be swapped if random vectors in the others leave a symmetric matrix."""
        random = np.random.default_rng(0)
        probes = [random.standard_normal((n, 1)) for n in self.shape]

        def can_swap(one: int, other: int) -> bool:
            if self.shape[one] != self.shape[other] or self.shape[one] == 1:
                return self.array.size == 1
            matrix = self.contracted(probes, [one, other])[..., 0]
            return bool(np.sum((matrix - matrix.T) ** 2) <= _ROUNDING**2 * self.squared_norm)

        groups: list[list[int]] = []
        for mode in range(self.order):
            home = next((group for group in groups if can_swap(group[0], mode)), None)
            if home is None:
                groups.append(home := [])
            home.append(mode)
        return tuple(map(tuple, groups))


def checked_tensor(tensor: object) -> NDArray[Any]:
    array = checks.real_array(
        "the tensor", tensor.to_dense() if isinstance(tensor, SparseTensor) else tensor
    )
    if not 2 <= array.ndim <= MAX_ORDER or not array.size:
        raise ValueError(
            f"the tensor must have 2 to {MAX_ORDER} modes, none of them empty, "
            f"not the shape {array.shape}"
        )
    # A broadcast view may claim any size; a mapped file has at least its entries on disk.
    if 0 in array.strides:
        checks.fits_in_memory(f"a tensor of shape {array.shape}", array.nbytes)
    return array
