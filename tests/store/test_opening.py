import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from rollmesh.coordinator.store import open_database
from rollmesh.coordinator.store.sqlite import FILE_NAME
from rollmesh.core.errors import InputError, RollmeshError
from tests.support.cluster import rollmesh
from tests.support.postgres import shared_server


def test_a_folder_has_one_writer(tmp_path):
    with closing(open_database(tmp_path, writing=True)):
        with pytest.raises(InputError, match="Another rollmesh process"):
            open_database(tmp_path, writing=True)
        open_database(tmp_path).close()


@pytest.mark.parametrize("writing", [False, True])
@pytest.mark.parametrize(
    ("change", "complaint"),
    [("user_version = 2", "has format 2"), ("application_id = 1", "not a rollmesh store")],
)
def test_a_file_of_another_format_is_refused_and_left_alone(tmp_path, change, complaint, writing):
    open_database(tmp_path, writing=True).close()
    with closing(sqlite3.connect(tmp_path / FILE_NAME)) as db:
        db.execute(f"PRAGMA {change}")
    before = (tmp_path / FILE_NAME).read_bytes()
    with pytest.raises(InputError, match=complaint):
        open_database(tmp_path, writing=writing)
    assert (tmp_path / FILE_NAME).read_bytes() == before


def test_a_database_is_set_up_once_and_another_format_is_refused():
    url = shared_server().new_database()
    with pytest.raises(InputError, match="holds no rollmesh store"):
        open_database(url)
    with ThreadPoolExecutor() as threads:
        for db in threads.map(lambda _: open_database(url, writing=True), range(4)):
            db.close()
    with closing(open_database(url)) as db:
        assert db.column("UPDATE format SET version = version + 1 RETURNING version") == [2]
    with pytest.raises(InputError, match="has format 2"):
        open_database(url, writing=True)


@pytest.mark.parametrize(
    ("url", "complaint"),
    [
        ("mysql://me:hunter2@localhost/db", "postgresql://"),
        ("postgresql://me:hunter2%zz@localhost/db", "percent-encode"),
        ("postgresql://me:p@hunter2@localhost/db", "percent-encode"),
        ("postgresql://me:hunter2/x@localhost/db", "percent-encode"),
        ("postgresql://me:hunter2@/db?host={folder}", "No such file"),
    ],
)
def test_a_bad_url_is_explained_without_its_password(tmp_path, url, complaint):
    url = url.format(folder=tmp_path)
    with pytest.raises(RollmeshError, match=complaint):
        open_database(url, writing=True)
    shown = rollmesh("show", url)
    assert shown.returncode and complaint in shown.stderr and "hunter2" not in shown.stderr
