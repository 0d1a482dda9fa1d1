"""What the kernels promise beyond their results."""

import numpy as np

import polyad
from polyad.kernels.compiling import kernel
from polyad.kernels.simd import load, logarithm, store
from tests.running import python


@kernel
def take_logarithms(numbers):
    for at in range(0, len(numbers), 8):
        store(numbers, at, logarithm(load(numbers, at, 8)))


def test_logarithm_is_exact_to_rounding():
    random = np.random.default_rng(0)
    numbers = np.concatenate([10 ** random.uniform(-300, 300, 4000), random.uniform(0.5, 2, 4000)])
    expected = np.log(numbers)
    take_logarithms(numbers)
    np.testing.assert_allclose(numbers, expected, rtol=1e-15)


def test_denormals_are_restored(small):
    products = []
    polyad.fit(
        small, 2, method=polyad.MU(1), callback=lambda *_: products.append(np.float32(1e-38) / 4)
    )
    assert products[0].view(np.int32) > 0


def test_a_second_process_compiles_nothing(small):
    polyad.fit(small, 2, method=polyad.MU(1))
    script = """
import numpy, polyad
from polyad.kernels.cp_apr.sweep import sweep
polyad.fit(numpy.ones((3, 3, 3)), 1, method=polyad.MU(1))
print(len(sweep.stats.cache_hits), len(sweep.stats.cache_misses))
"""
    assert python("-c", script).split() == ["1", "0"]
