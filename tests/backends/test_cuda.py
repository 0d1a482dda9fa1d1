"""What is particular to a GPU. Without one, TRITON_INTERPRET=1 runs these in the interpreter."""

import os
import subprocess
import sys

import numpy as np
import pytest

import polyad
from polyad import MU, Adam, Model, SparseTensor, pca
from polyad.backends.protocol import AdamSettings
from polyad.objective.arguments import problem_of
from polyad.pca.observed import Observed
from polyad.runtime.placement import Placement
from polyad.solvers.driver import Control
from tests import oracles
from tests.backends.test_conformance import TENSORS, assert_same_fit
from tests.running import python
from tests.solvers.test_adam import exact_gradient


def outside_the_interpreter(script):
    variables = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    variables["CUDA_VISIBLE_DEVICES"] = ""
    return subprocess.run(
        [sys.executable, "-c", script], env=variables, capture_output=True, text=True
    )


def test_without_a_gpu_it_says_what_is_missing():
    script = """
import numpy as np, polyad
for call, given in (polyad.fit, [np.eye(3), 1]), (polyad.pca.recover, [np.eye(3)]):
    try:
        call(*given, device="cuda")
    except ValueError as error:
        print(error)
"""
    lines = outside_the_interpreter(script).stdout.splitlines()
    assert len(lines) == 2
    assert all(line.startswith("device='cuda' needs") for line in lines)
    with pytest.raises(ValueError, match="device must be"):
        polyad.fit(np.ones((2, 2)), 1, device="gpu")


def test_a_missing_c_compiler_is_named(gpu, monkeypatch, tmp_path):
    import triton
    from triton.runtime import build

    class Driver:
        """As Triton's own, it compiles a module when it is first used."""

        @property
        def active(self):
            return build.compile_module_from_src("int unused;", "bridge")

    monkeypatch.setattr(triton.runtime, "driver", Driver())
    monkeypatch.setattr("polyad.backends.cuda.device.Device.__init__", lambda *_: None)
    monkeypatch.setattr(type(gpu), "is_interpreted", False, raising=False)
    monkeypatch.setenv("CC", str(tmp_path / "none"))
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    with pytest.raises(ValueError, match="needs a C compiler"):
        polyad.fit(TENSORS["cube"], 3, device="cuda")


def test_tensor_pca_needs_no_triton(gpu):
    script = """
import sys
sys.modules["triton"] = sys.modules["array_api_compat"] = None
from polyad import pca
print(pca.recover(pca.spiked(12, 3, c=6, seed=0).tensor, seed=0, device="cuda").detected)
"""
    assert python("-c", script) == "True\n"


def test_the_kernels_compile_for_an_h100(gpu):
    script = """
import triton
from triton.backends.compiler import GPUTarget
from polyad.kernels.triton_mttkrp import add_products, values_at
for real, rank, width, block in ("fp32", 20, 32, 32), ("fp64", 1, 1, 128):
    sizes = {"ORDER": 3, "RANK": rank, "WIDTH": width, "BLOCK": block}
    kinds = {"rows": "*i32", "weights": "*fp64", "sums": "*fp64", "count": "i32", "size": "i32"}
    for kernel, choices in (
        (values_at, {}),
        (add_products, {"FIRST": 1, "LAST": 2, "DIVIDE": True}),
        (add_products, {"FIRST": 0, "LAST": 3, "DIVIDE": real == "fp32"}),
    ):
        fixed = sizes | choices
        signature = {name: kinds.get(name, "*" + real) for name in kernel.arg_names}
        signature |= dict.fromkeys(fixed, "constexpr")
        source = triton.compiler.ASTSource(kernel, signature, fixed)
        print(len(triton.compile(source, target=GPUTarget("cuda", 90, 32)).asm["cubin"]) > 0)
"""
    result = outside_the_interpreter(script)
    assert result.stdout.split() == ["True"] * 6, result.stderr


def test_many_blocks_and_whole_blocks_within_a_row_add_up(gpu, monkeypatch):
    monkeypatch.setattr("polyad.backends.cuda.device_sums._INTERPRETED_TILE", 128)
    tensor = SparseTensor.from_dense(np.random.default_rng(0).poisson(2, (3, 30, 4)))
    own, other = (polyad.fit(tensor, 5, method=MU(1, 1), seed=0, device=d) for d in ("cpu", "cuda"))
    assert_same_fit(own, other, 1e-6)


def test_starts_share_launches_and_keep_their_own_results(gpu, monkeypatch):
    models, products = [], type(gpu).products

    def counted(self, rows, weights, tables, *rest):
        models.append(len(tables))
        return products(self, rows, weights, tables, *rest)

    monkeypatch.setattr(type(gpu), "products", counted)
    options = {"method": MU(3, inner=2), "starts": 6, "seed": 0}
    own, other = (polyad.fit(TENSORS["cube"], 3, **options, device=d) for d in ("cpu", "cuda"))
    assert max(models) > 1
    for ours, theirs in zip(own.runs, other.runs, strict=True):
        assert ours.start == theirs.start
        assert_same_fit(ours, theirs, 1e-6)


def test_too_little_memory_gets_the_size_needed(gpu, monkeypatch):
    monkeypatch.setattr("polyad.backends.cuda.device.Device.free_bytes", lambda self: 1e4)
    with pytest.raises(ValueError, match=r"needs 0\.\d+ GB of GPU memory; 0.00 GB is free"):
        polyad.fit(TENSORS["cube"], 3, device="cuda")
    with pytest.raises(ValueError, match=r"needs 0\.\d+ GB of GPU memory"):
        pca.recover(np.ones((30, 30, 30)), device="cuda")


@pytest.mark.parametrize("stratified", [True, False])
def test_adams_gradient_is_unbiased(gpu, stratified):
    import torch

    tensor = SparseTensor.from_dense(np.random.default_rng(0).poisson(0.7, (5, 4, 6)))
    factors = [np.random.default_rng(size).uniform(0.3, 1, (size, 3)) for size in tensor.shape]
    problem = problem_of(tensor)
    engine = Placement(device="cuda").launcher(problem, 3, 0, Control()).open_engine(1)
    settings = AdamSettings(900, 700, stratified, 1, (0.9, 0.99), 1e-8, 0.0, 0.0)
    state = engine.start_adam(Model(np.ones(3), factors), settings)
    random = torch.Generator(gpu.torch).manual_seed(0)
    draws = np.array([state.gradient(state.arrays[0], random).cpu().numpy() for _ in range(40)])
    errors = (draws.mean(0) - exact_gradient(tensor, factors)) / draws.std(0) * np.sqrt(len(draws))
    assert abs(errors).max() < 4.5


def test_adam_takes_the_cpus_steps(gpu):
    # With one cell, every sample is that cell and the gradient is exact.
    tensor, start = SparseTensor([[0, 0]], [5], (1, 1)), Model([9, 0.25], [np.ones((1, 2))] * 2)
    stage = Adam(2, samples=(4, 4), steps=10, rate=0.01)
    own, other = (
        polyad.fit(tensor, 2, method=stage, init=start, device=d) for d in ("cpu", "cuda")
    )
    np.testing.assert_allclose(other.model.weights, own.model.weights, rtol=1e-4)
    assert not np.allclose(other.model.shares, start.shares, rtol=0.01)
    assert other.objective == pytest.approx(oracles.objective(tensor, other.model))


@pytest.mark.parametrize("kept", [[], [0], [2], [0, 1], [1, 3], [0, 1, 2, 3]])
def test_dense_contractions_agree(gpu, kept, monkeypatch):
    monkeypatch.setattr("polyad.backends.cuda.device._SLAB", 300)
    array = np.random.default_rng(0).normal(size=(5, 4, 6, 3))[::-1]
    vectors = [np.random.default_rng(size).normal(size=(size, 7)) for size in array.shape]
    own, other = (Observed.of(array, device) for device in (None, gpu))
    assert other.squared_norm == pytest.approx(own.squared_norm, rel=1e-14)
    np.testing.assert_allclose(
        other.contracted(vectors, kept), own.contracted(vectors, kept), atol=1e-12
    )


@pytest.mark.parametrize("shape", ["symmetric", "order 4", "per mode"])
def test_the_same_spike_is_recovered(gpu, shape):
    tensor, *_ = pca.spiked(
        12 if shape == "order 4" else 40,
        4 if shape == "order 4" else 3,
        c=3 if shape == "order 4" else 1.8,
        seed=0,
    )
    tensor = tensor[:, :35, :38] if shape == "per mode" else tensor
    own, other = (pca.recover(tensor, seed=0, device=device) for device in ("cpu", "cuda"))
    assert own.detected
    assert other.score == pytest.approx(own.score, rel=1e-9)
    np.testing.assert_allclose(other.vector, own.vector, atol=1e-6)
