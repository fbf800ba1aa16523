import logging

import pytest


@pytest.fixture(autouse=True)
def log_batches(caplog):
    caplog.set_level(logging.DEBUG, "rollmesh.policy")
