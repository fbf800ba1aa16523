import json
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from rollmesh import v1 as pb
from rollmesh.core import packages
from rollmesh.core.errors import InputError
from rollmesh.taskset.pinning import pin
from rollmesh.workers import environments
from tests.packages.support import commit, publish, serving, write_project
from tests.support.cluster import Cluster, rollmesh
from tests.support.runs import TASKS, assert_failed, assert_scored, play
from tests.support.sandboxes import needs_agents

pytestmark = needs_agents

PASSWORD = "hunter2-0f9e"


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    uv = pytest.importorskip("uv").find_uv_bin()
    downloads = subprocess.check_output([uv, "cache", "dir", "--color=never"], text=True)
    monkeypatch.setenv("UV_CACHE_DIR", downloads.strip())
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return environments.cache()


def pinned(id, **package):
    return pin(pb.Plugin(id=id, settings_json=json.dumps({"package": package})))


def summary(*arguments):
    ran = rollmesh(*arguments, "--json")
    assert ran.returncode == 0, ran.stderr
    return json.loads(ran.stdout)


@pytest.mark.slow
def test_a_run_keeps_its_commit_when_the_branch_moves_and_the_cache_is_lost(tmp_path, cache, model):
    repository = tmp_path / "repository"
    write_project(repository / "tasks", "rollmesh-test-sayings", needs=["rollmesh"])
    first = commit(repository)
    url, out = f"git+{repository.as_uri()}@main#subdirectory=tasks", tmp_path / "run"
    flags = ["--base-url", model.url, "--set", "taskset.count=2"]
    assert summary("eval", url, *flags, "-o", out)["reward_mean"] == 1

    write_project(repository / "tasks", "rollmesh-test-sayings", reward="0.5")
    assert commit(repository) != first
    shutil.rmtree(cache)
    assert summary("rescore", out)["reward_mean"] == 1
    assert summary("eval", url, "--resume", "-o", out)["scored"] == 2
    assert summary("rescore", out, "--taskset", url)["reward_mean"] == 0.5
    file = repository / "tasks/rollmesh_test_sayings/__init__.py"
    assert summary("rescore", out, "--taskset", file)["reward_mean"] == 0.5


def test_what_init_wrote_is_validated_by_its_git_url(tmp_path):
    assert rollmesh("init", "rollmesh-test-starter", cwd=tmp_path).returncode == 0
    commit(repository := tmp_path / "rollmesh-test-starter")
    report = summary("validate", f"git+{repository.as_uri()}", "-n2", "-o", tmp_path / "run")
    assert (report["valid"], report["without_solution"]) == (2, 0)


def test_a_trainer_that_starts_again_keeps_its_version_of_a_package(tmp_path, model):
    index, name = tmp_path / "index", "rollmesh-test-sayings"
    settings = {
        "taskset": {"id": f"pip:{name}", "package": {"index": index.as_uri()}},
        "model": {"endpoints": [model.url]},
    }
    publish(write_project(tmp_path / "project", name), index)
    with Cluster() as cluster:
        cluster.client.create_run("old", **settings)
        publish(write_project(tmp_path / "project", name, "2", '__import__("yaml")'), index)
        old, new = (cluster.client.create_run(id, **settings) for id in ("old", "new"))
        assert_scored(play(old, next(old.tasks())), 1)
        # The services have it, and the package does not ask for it.
        missing = "'yaml' is missing. Add it to the dependencies"
        assert_failed(play(new, next(new.tasks())), pb.FAILURE_KIND_TASK, pb.PHASE_SCORING, missing)


@pytest.mark.slow
def test_packages_that_conflict_share_a_run_and_no_password_is_kept(tmp_path, cache, model):
    served = tmp_path / "served"
    for version in ("1", "2"):
        helper = write_project(tmp_path / "helper", "rollmesh-test-helper", version)
        publish(helper, served / "simple")
    reward = 'int(__import__("importlib.metadata").metadata.version("rollmesh-test-helper"))'
    publish(
        write_project(tmp_path / "a", "rollmesh-test-a", "1", reward, ["rollmesh-test-helper<2"]),
        served / "simple",
    )
    commit(write_project(served / "b", "rollmesh-test-b", "1", reward, ["rollmesh-test-helper"]))
    flags = {"scoring": ["--max-workers", "1"]}
    with (
        serving(served, f"me:{PASSWORD}") as address,
        Cluster(flags, env={"INDEX_PASSWORD": PASSWORD}) as cluster,
    ):
        index, literal = f"http://me:${{INDEX_PASSWORD}}@{address}/simple", f"me:{PASSWORD}"
        mix = {
            "a": {"id": "pip:rollmesh-test-a", "package": {"index": index}},
            "b": {
                "id": f"git+http://{literal}@{address}/b/.git",
                "package": {"index": f"http://{literal}@{address}/simple"},
            },
            "c": TASKS,
        }
        mix = {name: {"taskset": taskset} for name, taskset in mix.items()}
        run = cluster.client.create_run(mix=mix, model={"endpoints": [model.url]})
        for name, reward in (("a", 1), ("b", 2), ("a", 1)):
            played = play(run, next(run.tasks(mix_name=name)))
            assert_scored(played, reward)
            assert Path(played.info["prefix"]).parent == cache
        assert len(cluster.workers("scoring")) == 1

        # Another host would have neither the environment nor the password that was typed.
        task = next(run.tasks(mix_name="b"))
        shutil.rmtree(next(cache.glob("rollmesh-test-b-*")))
        played = play(run, task)
        assert_failed(played, pb.FAILURE_KIND_TASK, pb.PHASE_SCORING, "Cannot install git+http")

        with pytest.raises(InputError, match="Cannot install") as refusal:
            pinned(f"git+http://me:{PASSWORD}x@{address}/b/.git")
        assert PASSWORD not in str(refusal.value)
        gits = Path(os.environ["UV_CACHE_DIR"]).glob("git-*")
        found = subprocess.run(["grep", "-rl", PASSWORD, cluster.store, cache, *gits])
        assert found.returncode == 1
    assert subprocess.run([sys.executable, "-c", "import rollmesh_test_a"]).returncode


@pytest.mark.slow
def test_processes_that_ask_at_once_install_it_once(tmp_path, cache):
    plugin = pinned(f"pip:{write_project(tmp_path / 'project', 'rollmesh-test-sayings')}")
    environment = packages.package_of(plugin).environment("")
    folder = environments.installed(environment)
    (folder / "whole").unlink()  # as if its installer had been killed
    (folder / "debris").touch()
    program = (
        "import sys; from rollmesh import v1; from rollmesh.workers.environments import installed;"
        "folder = installed(v1.Environment.FromString(sys.stdin.buffer.read()));"
        "print((folder / 'pyvenv.cfg').stat().st_ctime_ns)"
    )

    def install(_):
        argv = [sys.executable, "-c", program]
        return subprocess.check_output(argv, input=environment.SerializeToString())

    with ThreadPoolExecutor(4) as pool:
        made_at = set(map(int, pool.map(install, range(4))))
    assert made_at == {(folder / "pyvenv.cfg").stat().st_ctime_ns}
    assert not (folder / "debris").exists()


@pytest.mark.slow
def test_a_folder_is_pinned_by_its_content(tmp_path):
    project = write_project(tmp_path / "my tasks", "rollmesh-test-sayings")
    first = pinned(f"pip:{project}")
    assert pinned(f"pip:{project}").id == first.id
    write_project(project, "rollmesh-test-sayings", reward="0")
    assert pinned(f"pip:{project}").id != first.id
    assert pin(first) == first


def test_a_package_comes_only_from_the_index_that_was_named(tmp_path):
    publish(write_project(tmp_path / "project", "rollmesh-test-sayings"), index := tmp_path / "i")
    with pytest.raises(InputError, match="Cannot install six"):
        pinned("pip:six", index=index.as_uri())


@pytest.mark.slow
def test_one_of_several_tasksets_must_be_chosen(tmp_path):
    project = write_project(tmp_path / "project", "rollmesh-test-two", tasksets=["easy", "hard"])
    with pytest.raises(InputError, match="easy or hard"):
        pinned(f"pip:{project}")
    assert pinned(f"pip:{project}", taskset="hard").id.startswith("hard@")
    with pytest.raises(InputError, match="put verifiers: before"):
        pinned(f"pip:{write_project(project, 'rollmesh-test-two', tasksets=[])}")


def test_a_need_that_a_worker_cannot_share_is_named(tmp_path):
    project = write_project(tmp_path / "project", "rollmesh-test-old", needs=["pydantic<2"])
    with pytest.raises(InputError, match="pydantic<2"):
        pinned(f"pip:{project}")
