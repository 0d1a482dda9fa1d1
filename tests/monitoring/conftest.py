import pytest

import polyad
from tests.monitoring.streams import events, fitted


@pytest.fixture(scope="package")
def fit():
    return fitted(events(0, 56))


@pytest.fixture
def monitor(fit):
    return polyad.Monitor(fit)
