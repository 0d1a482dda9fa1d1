"""`recover` and `recover_many`: check the request, run its methods, and judge what they found."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from polyad import checks
from polyad.backends.cuda import opened
from polyad.pca.arguments import checked_direction, checked_tensor
from polyad.pca.linalg import Array, add_rank_one, on_threads
from polyad.pca.methods import Recipe, methods_of
from polyad.pca.methods.method import Method, Task
from polyad.pca.methods.summit import summit
from polyad.pca.observed import Observed
from polyad.pca.spike import Spike, assess
from polyad.tensor import SparseTensor

if TYPE_CHECKING:
    from polyad.backends.cuda.device import Device


Start = ArrayLike | Sequence[ArrayLike]

# A chi-squared variable exceeds its mean by this many standard deviations once in 10,000 or less.
_DEVIATIONS = 8
_PRECISION = 1e-7
_ANTISYMMETRIC = 1e-10


def recover(
    tensor: ArrayLike | SparseTensor,
    method: Recipe = "auto",
    *,
    init: Start | None = None,
    symmetric: bool | None = None,
    level: float = 0.01,
    seed: int | None = None,
    threads: int | None = None,
    device: str = "cpu",
) -> Spike:
    """Find a rank-one spike in a tensor with Gaussian noise of any scale.

    Parameters
    ----------
    tensor
        An array with two or more modes. It may be memory-mapped, and is not changed.
    method
        A name, a method such as ``Power(steps=20)``, or a `Network`. In a list, or in names
        joined by ``+``, each starts the next. Any but ``"auto"`` runs exactly as asked.
    init
        The vector to start from, or one for each mode.
    symmetric
        Whether the spike has one vector for all modes. By default it has if the tensor is
        symmetric; for another tensor with modes of one size, the data decide.
    level
        The chance of `Spike.detected` on pure noise.
    seed
        The same seed gives the same result.
    threads
        By default, as many as this process has free cores.
    device
        ``"cuda"`` keeps the tensor on a GPU, and contracts it there.

    Returns
    -------
    Spike
        The best that the method found. Its ``detected`` says whether that is more than noise.

    Raises
    ------
    ValueError
        If an entry is not finite, the method does not suit the tensor, or the work cannot fit in
        memory.

    Examples
    --------
    >>> from polyad.pca import overlap, spiked
    >>> T, v, lam = spiked(40, order=3, c=2, seed=0)
    >>> spike = recover(T, seed=0)
    >>> spike.detected, overlap(spike.vector, v) > 0.9
    (True, True)
    """
    request = Request.checked(method, symmetric, level, seed, threads)
    request.check_starts(init is not None)
    array = checked_tensor(tensor)
    request.check_shape(array.shape)
    with on_threads(request.threads):
        return request.find(Observed.of(array, gpu_of(device)), init)


def gpu_of(device: str) -> "Device | None":
    return None if checks.device(device) == "cpu" else opened(device)


@dataclass(frozen=True)
class Request:
    methods: list[Method]
    symmetric: bool | None
    level: float
    seed: int
    threads: int

    @classmethod
    def checked(
        cls, method: Recipe, symmetric: object, level: object, seed: object, threads: object
    ) -> "Request":
        methods = methods_of(method)
        one_vector = None if symmetric is None else checks.flag("symmetric", symmetric)
        if needy := [method for method in methods if not method.per_mode]:
            if one_vector is False:
                raise ValueError(f"{needy[0]} cannot look for a vector per mode")
            one_vector = True
        return cls(
            methods,
            one_vector,
            checks.real_number("level", level, "(0, 0.5]"),
            checks.seed(seed),
            checks.threads(threads),
        )

    def check_starts(self, has_init: bool) -> None:
        for method in self.methods[0 if has_init else 1 :]:
            if not method.takes_start:
                raise ValueError(f"{method} uses no start, so nothing may come before it")

    def check_shape(self, shape: tuple[int, ...]) -> None:
        for method in self.methods:
            method.check(shape)

    def find(self, observed: Observed, init: Start | None = None) -> Spike:
        symmetric = self.symmetric
        if symmetric is None and init is not None:
            symmetric = _is_one_vector(init)
        if symmetric is None and not observed.symmetric and len(set(observed.shape)) == 1:
            return self._find_either(observed)
        if symmetric is not None:
            observed = observed.symmetric_part() if symmetric else observed.per_mode()
        return self._run(observed, None if init is None else _checked(init, observed))

    def _run(self, observed: Observed, chain: Array | None) -> Spike:
        task = Task(observed, np.random.default_rng(self.seed), self.level, self.threads)
        for method in self.methods:
            chain = method.run(task, chain)
        assert chain is not None
        return assess(observed, chain, self.level, self.seed)

    def _find_either(self, observed: Observed) -> Spike:
        """Search for one shared vector, which is far easier, and freely. Both share the level."""
        part = observed.symmetric_part()
        if part.squared_norm <= _ANTISYMMETRIC * observed.squared_norm:
            return self._run(observed, None)
        halved = replace(self, level=self.level / 2)
        one, each = halved._run(part, None), halved._run(observed, None)
        if one.detected:
            freed = assess(
                observed, summit(observed, np.concatenate(one.vectors)), halved.level, self.seed
            )
            each = max(each, freed, key=lambda spike: spike.score)
            # Freeing the modes fits some more noise; only a greater gain speaks for it.
            extra = observed.size - part.size
            allowed = (extra + _DEVIATIONS * (2 * extra) ** 0.5) / min(one.overlaps) ** 4
            noise = max(each.noise / each.score * observed.copies**0.5, _PRECISION)
            is_better = 1 - (one.score / each.score) ** 2 > allowed * noise**2
        else:
            is_better = each.p_value < one.p_value
        spike = each if is_better else one
        return replace(spike, p_value=min(1.0, 2 * spike.p_value))


def _is_one_vector(init: Start) -> bool:
    if isinstance(init, np.ndarray):
        return init.ndim < 2
    return not (isinstance(init, list | tuple) and init and hasattr(init[0], "__len__"))


def _checked(init: Start, observed: Observed) -> Array:
    given = [init] * len(observed.blocks) if _is_one_vector(init) else list(init)  # type: ignore[arg-type]
    vectors = [checked_direction("init", vector) for vector in given]
    if (lengths := tuple(map(len, vectors))) != observed.lengths:
        raise ValueError(f"init must have the lengths {observed.lengths}, not {lengths}")
    return np.concatenate(vectors)


# Several spikes, taken out one by one and then fitted against each other.


MOST_SPIKES = 100
_SWEEPS = 100
_SETTLED = 1e-8
# What is left of a tensor without noise is rounding, whose structure is no spike.
_EXHAUSTED = 1e-6


def recover_many(
    tensor: ArrayLike | SparseTensor,
    count: int | None = None,
    method: Recipe = "auto",
    *,
    symmetric: bool | None = None,
    level: float = 0.01,
    seed: int | None = None,
    threads: int | None = None,
    device: str = "cpu",
) -> list[Spike]:
    """Find several spikes, which need not be orthogonal.

    Each is taken out of a copy of the tensor in turn, and all are then fitted against each other.
    It stops early if nothing is left of the tensor.

    Parameters
    ----------
    tensor
        An array with two or more modes. It is not changed.
    count
        How many to find, up to 100; by default, all that are detected.
    method, symmetric, level, seed, threads, device
        As for `recover`, for each spike.

    Returns
    -------
    list of Spike
        The strongest first. It is empty if `count` is not given and none is detected.

    Examples
    --------
    >>> from polyad.pca import spiked
    >>> T = spiked(20, c=9, seed=0).tensor + spiked(20, c=6, seed=1).tensor
    >>> len(recover_many(T, seed=0))
    2
    """
    request = Request.checked(method, symmetric, level, seed, threads)
    request.check_starts(has_init=False)
    most = MOST_SPIKES if count is None else checks.whole_number("count", count, 1, MOST_SPIKES)
    array = checked_tensor(tensor)
    request.check_shape(array.shape)
    checks.fits_in_memory("a copy of the tensor to take spikes from", 8 * array.size)
    with on_threads(request.threads):
        rest = Observed.of(np.array(array, np.float64), gpu_of(device))
        rounding = float(np.finfo(array.dtype).eps) if array.dtype.kind == "f" else 0.0
        return _deflate(rest, request, most, count is not None, rounding)


def _deflate(
    rest: Observed, request: Request, most: int, takes_undetected: bool, rounding: float
) -> list[Spike]:
    rest = rest.symmetric_part() if request.symmetric else rest
    exhausted = max(_EXHAUSTED, rounding) ** 2 * rest.squared_norm

    spike = request.find(rest)
    spikes: list[Spike] = []
    while spike.detected or takes_undetected:
        rest = _added(rest, spike, -1)
        spikes.append(spike)
        if spike.detected and len(spikes) > 1:
            rest = _refit(rest, spikes, request)
        if len(spikes) == most or rest.squared_norm <= exhausted:
            break
        spike = replace(request, seed=request.seed + len(spikes)).find(rest)
    return sorted(spikes, key=lambda spike: -abs(spike.score))


def _added(observed: Observed, spike: Spike, sign: int) -> Observed:
    add_rank_one(observed.array, sign * spike.score / observed.unit, spike.vectors)
    return observed.changed()


def _refit(rest: Observed, spikes: list[Spike], request: Request) -> Observed:
    """Fit each spike in turn to what the others leave, since they bias each other."""
    for _ in range(_SWEEPS):
        change = 0.0
        for place, old in enumerate(spikes):
            alone = _added(rest, old, 1)
            form = alone.symmetric_part() if old.symmetric else alone.per_mode()
            new = assess(form, summit(form, _chain(old)), request.level, request.seed)
            spikes[place] = new
            change = max(change, float(np.linalg.norm(_chain(new) - _chain(old))))
            rest = _added(alone, new, -1)
        if change < _SETTLED:
            break
    return rest


def _chain(spike: Spike) -> Array:
    return spike.vector if spike.symmetric else np.concatenate(spike.vectors)
