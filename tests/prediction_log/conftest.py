import uuid

import pytest

from barocard_service.pipeline import shadow
from support.prediction_log import LogFixture


@pytest.fixture
def log(tmp_path):
    return LogFixture(tmp_path)


@pytest.fixture
def name(registry, mpap):
    """A model with the mPAP card in production. Its name is new to this process's metrics."""
    name = f"m{uuid.uuid4().hex}"
    registry.promote(registry.publish(mpap, name))
    return name


@pytest.fixture(autouse=True)
def tolerate_loop_lag(monkeypatch):
    """A busy test machine must not make the shadow drop its copies."""
    monkeypatch.setattr(shadow, "MAX_LOOP_LAG_SECONDS", 60)
    monkeypatch.setattr(shadow, "MAX_WAIT_SECONDS", 60)
