import logging
import os
from pathlib import Path

import numpy as np
import pytest

import polyad
from polyad.backends import team
from polyad.backends.cuda import opened_with_triton
from polyad.cli import main

TABLE = "who,what,n\nann,x,30\nann,y,10\nbob,z,1200\n"


def pytest_collection_modifyitems(items):
    """One process compiles for another processor while the next fills the cache for all."""
    first = {"test_processors.py": -2, "test_fit.py": -1}
    items.sort(key=lambda item: first.get(item.path.name, 0))


@pytest.fixture(scope="session")
def reference():
    if "POLYAD_REFERENCE" not in os.environ:
        pytest.skip("set POLYAD_REFERENCE to the folder of reference tensors and formats")
    return Path(os.environ["POLYAD_REFERENCE"])


@pytest.fixture(scope="session")
def small():
    return polyad.planted((30, 20, 25), 3, 4000, seed=1).tensor


@pytest.fixture
def many_cores(monkeypatch):
    """Gives a test all the threads that it asks for, however few cores are free."""
    monkeypatch.setattr("polyad.checks.available_cores", lambda: 8)
    monkeypatch.setattr(team, "has_own_core", lambda _: True)
    monkeypatch.setattr(team, "_QUIET_AT", np.zeros(1, np.int64))
    monkeypatch.setattr(team, "_TOLERATED_DEBT", 2**62)
    monkeypatch.setattr(team, "_PATIENCE", 60 * 10**9)
    monkeypatch.setattr(team.Team, "_pause", 0)
    monkeypatch.setattr(team.Team, "_paused_until", 0)


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs a command line in a new folder, and returns its status, output and errors."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "t.csv").write_text(TABLE)

    def run(line):
        with pytest.raises(SystemExit) as end:
            main(line.split())
        return end.value.code or 0, *capsys.readouterr()

    return run


@pytest.fixture(scope="session")
def client():
    """Two real worker processes on loopback."""
    distributed = pytest.importorskip("distributed")
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    quiet = {"scheduler_kwargs": {"dashboard": False}, "silence_logs": logging.CRITICAL}
    with distributed.Client(n_workers=2, threads_per_worker=1, **loopback, **quiet) as made:
        yield made


@pytest.fixture(scope="session")
def gpu():
    """A real GPU, or Triton's interpreter if TRITON_INTERPRET=1."""
    try:
        return opened_with_triton("cuda")
    except ValueError as missing:
        pytest.skip(str(missing))
