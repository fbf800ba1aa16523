import pytest

from tests.compatibility import names


@pytest.fixture(scope="module")
def present():
    pytest.importorskip("torch", reason="rollmesh_client.policy needs rollmesh[local]")
    return names.present()


def test_no_public_name_was_removed_or_changed(present):
    if lost := names.only_in(names.FILE.read_text(), present):
        problem = "Programs may depend on these, which are gone or have changed. Put them back:"
        pytest.fail("\n  ".join([problem, *lost]), pytrace=False)


def test_every_public_name_is_recorded(present):
    if new := names.only_in(present, names.FILE.read_text()):
        problem = "These are new. To promise them for good, run `make freeze`:"
        pytest.fail("\n  ".join([problem, *new]), pytrace=False)
