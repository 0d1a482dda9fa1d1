import json

import numpy as np
import pytest

import polyad
from polyad import Mode
from tests import oracles


@pytest.fixture(scope="module")
def fit():
    modes = [Mode("who", ["007", "NA", "名前\n\0"]), Mode("hour", [5, 6], ordered=True), "id"]
    counts = np.random.default_rng(0).poisson(3, (3, 2, 4))
    method = polyad.Cycle([polyad.Adam(1, steps=5), polyad.MU(20)])
    tensor = polyad.SparseTensor.from_dense(counts, modes)
    return polyad.fit(tensor, 2, method=method, starts=3, seed=2**70, unit="visits")


def rewrite(path, header=None, **arrays):
    with np.load(path) as saved:
        content = dict(saved) | arrays
    text = json.dumps(json.loads(content["header"].tobytes()) | (header or {}))
    np.savez(path, **content | {"header": np.frombuffer(text.encode(), np.uint8)})


def test_everything_comes_back(fit, tmp_path):
    fit.save(tmp_path / "model")
    loaded = polyad.load(tmp_path / "model")
    assert [path.name for path in tmp_path.iterdir()] == ["model"]
    assert str(loaded) == str(fit)
    assert (loaded.method, loaded.seed, loaded.seconds) == (fit.method, fit.seed, fit.seconds)
    for run, original in zip(loaded.runs, fit.runs, strict=True):
        assert oracles.same_bits(run.model, original.model)
        assert run.model.modes == original.model.modes
        assert (repr(run), repr(run.history)) == (repr(original), repr(original.history))
    assert oracles.same_bits(polyad.read_model(tmp_path / "model"), fit.model)


@pytest.mark.parametrize("failure", [OSError(28, "No space left on device"), KeyboardInterrupt()])
def test_a_failed_save_leaves_the_old_file(fit, tmp_path, monkeypatch, failure):
    def write_half(stream, **_):
        stream.write(b"PK half")
        raise failure

    path = tmp_path / "model.npz"
    path.write_bytes(b"old")
    monkeypatch.setattr(np, "savez", write_half)
    with pytest.raises(type(failure)):
        fit.save(path)
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_bytes() == b"old"


def test_saving_keeps_permissions_and_links(fit, tmp_path):
    (tmp_path / "real").touch(0o600)
    (tmp_path / "link").symlink_to("real")
    fit.save(tmp_path / "link")
    assert polyad.load(tmp_path / "real").objective == fit.objective
    assert (tmp_path / "real").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:-100]), "cut short"),
        (lambda path: np.savez(path, x=1), "not a polyad model"),
        (lambda path: rewrite(path, {"version": 99}), "version is 99; upgrade"),
        (lambda path: rewrite(path, {"modes": [{}]}), "damaged"),
        (lambda path: rewrite(path, **{"run0/factor0": np.ones((9, 2))}), "3 labels"),
        (lambda path: rewrite(path, **{"run0/weights": np.array([print])}), "allow_pickle"),
    ],
)
def test_bad_files_are_refused(fit, tmp_path, damage, message):
    fit.save(tmp_path / "model.npz")
    damage(tmp_path / "model.npz")
    with pytest.raises(ValueError, match=message):
        polyad.load(tmp_path / "model.npz")
