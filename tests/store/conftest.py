from contextlib import closing

import pytest

from rollmesh.coordinator.store import open_database
from tests.support.postgres import shared_server


@pytest.fixture(params=["sqlite", "postgres"])
def location(request, tmp_path):
    return tmp_path / "store" if request.param == "sqlite" else shared_server().new_database()


@pytest.fixture
def db(location):
    with closing(open_database(location, writing=True)) as db:
        yield db
