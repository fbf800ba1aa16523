import json

import pytest

from rollmesh import v1 as pb
from rollmesh.coordinator.config import keep_pins
from rollmesh.core import packages
from rollmesh.core.errors import InputError
from rollmesh.core.logins import without_secrets


def plugin(id, **package):
    return pb.Plugin(id=id, settings_json=json.dumps({"package": package}))


@pytest.mark.parametrize(
    ("id", "source"),
    [
        ("git+https://a.test/b@v1#subdirectory=c", "git+https://a.test/b@v1#subdirectory=c"),
        ("https://a.test/b.git@v1", "git+https://a.test/b.git@v1"),
        ("git@a.test:b/c.git", "git+ssh://git@a.test/b/c.git"),
        ("pip:my-tasks[hard] >= 1", "my-tasks[hard] >= 1"),
        ("pip:/home/me/My - tasks", "/home/me/My - tasks"),
        ("verifiers:my-env==2", "my-env==2"),
        ("verifiers:pip:my-env", "my-env"),
        ("verifiers:git+ssh://git@a.test/b", "git+ssh://git@a.test/b"),
    ],
)
def test_a_package_is_named_as_people_write_it(id, source):
    assert packages.package_of(plugin(id)).source == source


@pytest.mark.parametrize("id", ["sums", "my-tasks==1", "tasks.py:a", "hf:a/b", "harbor:a@1.0"])
def test_nothing_else_is_taken_for_a_package(id):
    assert not packages.is_packaged(id)


@pytest.mark.parametrize(
    ("given", "text"),
    [
        (plugin("verifiers:my-env"), "Say where 'my-env' comes from"),
        (plugin("verifiers"), "Name the package"),
        (plugin("pip:./missing"), "a folder or wheel that exists"),
        (plugin("pip:--index-url=https://a.test"), "A package is named by"),
        (plugin("pip:a --index-url https://a.test"), "A package is named by"),
        (plugin("pip:a\nb"), "A package is named by"),
        (plugin("pip:a", source="a", lock=["-e ."]), "A package is named by"),
        (plugin("pip:a", index="a.test"), "must be a URL"),
        (plugin("pip:a", index="https://a.test/?token=hunter2"), "no query"),
        (plugin("git+https://me:hunter2/x@a.test/b"), "%2F"),
        (plugin("pip:a", indx="b"), "Did you mean 'taskset.package.index'"),
    ],
)
def test_a_wrong_name_is_refused_without_being_repeated(given, text):
    with pytest.raises(InputError) as refusal:
        packages.package_of(given)
    assert text in str(refusal.value) and "hunter2" not in str(refusal.value)


@pytest.mark.parametrize(
    ("login", "kept"),
    [("me:p@ss@", ""), ("token@", ""), ("${USER}:pass@", ""), ("me:${T}@", "me:${T}@")],
)
def test_only_a_login_that_tells_nothing_is_kept(login, kept):
    url = "git+https://{}a.test:8443/b@v1"
    assert without_secrets(url.format(login)) == url.format(kept)


def test_a_run_that_is_named_again_keeps_its_lock_for_the_same_source():
    stored = pb.RunConfig(taskset=plugin("a@0123456789ab", source="a>=1", lock=["a==1"]))
    same, other = (pb.RunConfig(taskset=plugin(id)) for id in ("pip:a>=1", "pip:a>=2"))
    for given in (same, other):
        keep_pins(given, stored)
    assert [packages.package_of(each.taskset).lock for each in (same, other)] == [["a==1"], []]


def test_an_unknown_id_is_never_installed(new_run):
    with pytest.raises(InputError, match="Did you mean 'arithmetic'"):
        new_run(taskset="arithmetik")
    with pytest.raises(InputError, match=r"put git\+ before its URL\.$"):
        new_run(taskset="https://me:hunter2@a.test/b")
