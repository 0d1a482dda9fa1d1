import os
from pathlib import Path

import pytest

import polyad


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
    """Lets a test ask for more threads than the machine has."""
    monkeypatch.setattr("polyad.api.fitting.available_cores", lambda: 8)
