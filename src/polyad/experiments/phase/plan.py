"""What the experiment runs."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from polyad import checks
from polyad.pca.arguments import checked_n, checked_order
from polyad.pca.recovery import Request

#: The overlap that counts as success.
SUCCESS = 0.7
#: The strengths, as c = lam n^(p/4).
STRENGTHS = 0.5 * 2 ** (np.arange(16) / 3)

# The entries of the largest tensor, the number of sizes, and the trials.
_PRESETS = {"quick": (7e5, 4, 8), "full": (1.6e7, 6, 24)}
# The smallest size is this share of the largest, but leaves chance no overlap to speak of.
_SPAN, _SMALLEST = 1 / 7.5, 12
_MOST_TRIALS, _MOST_SIZES, _MOST_METHODS = 10_000, 32, 32


@dataclass(frozen=True)
class Plan:
    order: int
    sizes: tuple[int, ...]
    methods: tuple[str, ...]
    trials: int
    seed: int

    def __post_init__(self) -> None:
        checks.whole_number("trials", self.trials, 1, _MOST_TRIALS)
        checks.whole_number("seed", self.seed, 0)
        if not 2 <= len(self.sizes) <= _MOST_SIZES:
            raise ValueError(f"an exponent needs two or more different sizes, up to {_MOST_SIZES}")
        checks.whole_number("the number of methods", len(self.methods), 1, _MOST_METHODS)
        for size in self.sizes:
            checked_n(size, "a size", least=2)
            checks.fits_in_memory(f"size {size} at order {self.order}", 32 * size**self.order)
        for recipe in self.methods:
            request = Request.checked(recipe, None, 0.01, self.seed, None)
            request.check_starts(has_init=False)
            for size in self.sizes:
                request.check_shape((size,) * self.order)


def plan_for(
    preset: str,
    order: int,
    sizes: Sequence[int] | None,
    methods: Sequence[str] | None,
    trials: int | None,
    seed: int,
) -> Plan:
    entries, count, usual_trials = _PRESETS[preset]
    largest = min(max(entries ** (1 / checked_order(order)), _SMALLEST + count), 1000)
    usual_sizes = np.geomspace(max(_SMALLEST, largest * _SPAN), largest, count).round()
    spectral = ["unfolding", "partial-trace", "homotopy+power" if order % 2 else "kikuchi"]
    return Plan(
        order=order,
        sizes=tuple(sorted(set(sizes or map(int, usual_sizes)))),
        methods=tuple(dict.fromkeys(methods or ["auto", *spectral, "power", "amp", "gradient"])),
        trials=usual_trials if trials is None else trials,
        seed=seed,
    )
