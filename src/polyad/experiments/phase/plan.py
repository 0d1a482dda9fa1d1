"""What the experiment runs."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from polyad import checks
from polyad.pca.arguments import checked_order
from polyad.pca.methods.named import methods_of

#: The overlap that counts as success.
SUCCESS = 0.7
#: The strengths, as c = lam n^(p/4).
STRENGTHS = 0.5 * 2 ** (np.arange(16) / 3)

# The entries of the largest tensor, the number of sizes, and the trials.
_PRESETS = {"quick": (7e5, 4, 8), "full": (1.6e7, 6, 24)}
# The smallest size is this share of the largest, but leaves chance no overlap to speak of.
_SPAN, _SMALLEST = 1 / 7.5, 12


@dataclass(frozen=True)
class Plan:
    order: int
    sizes: tuple[int, ...]
    methods: tuple[str, ...]
    trials: int
    seed: int

    def __post_init__(self) -> None:
        checks.whole_number("trials", self.trials, 1)
        checks.whole_number("seed", self.seed, 0)
        for size in self.sizes:
            checks.whole_number("a size", size, 2)
            checks.fits_in_memory(f"size {size} at order {self.order}", 32 * size**self.order)
        if len(self.sizes) < 2:
            raise ValueError("an exponent needs two or more different sizes")
        methods_of(self.methods)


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
