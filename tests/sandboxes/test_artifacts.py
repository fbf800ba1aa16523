"""Artifacts and clean grading, in whole episodes."""

import io
import tarfile
import time

import pytest

from rollmesh import v1 as pb
from rollmesh.core.errors import InputError
from tests.support.cluster import Cluster
from tests.support.runs import BASH, TASKS, assert_scored, obedient, play, task
from tests.support.sandboxes import ISOLATING, needs_bwrap


def clean(commands, check, **fields):
    prompt = "".join(f"$ {command}\n" for command in commands) + "done"
    return task("Inspected", prompt, check=check, clean_grading=True, **fields)


def test_a_clean_sandbox_holds_the_artifacts_and_nothing_else(new_run, cluster):
    work = (
        "mkdir -p out/empty; echo 1 >out/a; ln -s a out/b; echo pwd >tool; chmod +x tool; touch c"
    )
    escapes = "cd out; ln -s /etc/passwd far; ln -s ../c up; mkfifo pipe; ln -s c ../link"
    paths = ["out/", "./tool", "missing", "link"]
    one = clean(
        [work, escapes], "./tool >/dev/null; find . | sort", artifacts=paths, before="touch d"
    )
    played = play(new_run(**BASH), one)

    assert_scored(played, 1)
    assert played.info["check"].split() == [
        *(".", "./out", "./out/a", "./out/b", "./out/empty", "./tool")
    ]
    out, _, missing, link = played.trace.artifacts
    assert (out.skipped, link.skipped) == (["out/far", "out/pipe", "out/up"], ["link"])
    assert missing == pb.Artifact(path="missing")
    with tarfile.open(fileobj=io.BytesIO(cluster.client.read_blob(out.archive))) as stored:
        assert stored.extractfile("out/a").read() == b"1\n"


@pytest.mark.parametrize(
    ("command", "error"),
    [
        ("head -c 600k /dev/zero | tee a >b", "b was not kept. It passes limits.artifact_mb"),
        ("truncate -s 1T a", "a was not kept. It passes limits.artifact_mb"),
        ('rm -r "$PWD"', "a was not kept. The sandbox is dead"),
    ],
)
def test_an_artifact_that_the_policy_spoiled_gives_the_floor(new_run, command, error):
    one = clean([command], "true", artifacts=["a", "b"], floor=-1, limits={"artifact_mb": 1})
    played = play(new_run(**BASH), one)
    assert_scored(played, -1)
    assert error in played.scores["passes"].error
    assert played.scores["replied"].value == 1


def test_without_clean_grading_a_spoiled_artifact_changes_no_reward(new_run):
    fields = {"artifacts": ["a"], "limits": {"artifact_mb": 1}, "check": "test -e a"}
    played = play(new_run(**BASH), task("Inspected", "$ truncate -s 2M a\ndone", **fields))
    assert_scored(played, 1)
    assert "limits.artifact_mb" in played.trace.artifacts[0].error


@pytest.mark.parametrize("runtime", ISOLATING)
def test_absolute_paths_come_back_and_the_agents_processes_do_not(new_run, runtime):
    work = "mkdir -p /app/src; echo 1 >/app/src/a; rm /etc/group; touch /tmp/b; sleep 99 &"
    check = "cat /app/src/a; ls /tmp /etc/group 2>/dev/null; cat /proc/*/comm | grep -c sleep"
    played = play(
        new_run(harness="bash", runtime=runtime),
        clean([work], check, artifacts=["/app/src", "/etc/group"]),
    )
    assert played.info["check"].split() == ["1", "/tmp:", "0"]


def test_clean_grading_needs_only_one_slot(model):
    with Cluster({"runtime": ["--capacity=1"]}) as cluster:
        run = cluster.client.create_run(taskset=TASKS, model={"endpoints": [model.url]}, **BASH)
        played = play(run, clean(["touch a"], "test -e a", artifacts=["."]), size=3)
    assert [ended.reward for ended in played.of("episode_ended")] == [1, 1, 1]


@pytest.mark.parametrize("path", ["", "/", "../up", "a/../../b", "a\0", "*.py"])
def test_a_path_that_could_escape_is_refused(new_run, path):
    with pytest.raises(InputError, match="artifact"):
        play(new_run(**BASH), task("Inspected", artifacts=[path]))


def test_a_task_with_no_repository_is_scored_with_a_patch_error(new_run):
    played = play(new_run(**BASH), task("Inspected", capture_patch=True))
    assert_scored(played, 1)
    assert "patch" not in played.info
    assert played.info["patch_error"]


@needs_bwrap
def test_a_policy_that_stalls_the_collection_gets_the_floor(new_run, model):
    # It stops every other process of its sandbox, again and again.
    stall = "head -c 30m /dev/zero >a; (sleep 0.05; while :; do kill -STOP -1; done) >&- 2>&- &"

    def slow(call):
        time.sleep(0.3 * call.turn)
        return obedient(call)

    model.script = slow
    one = clean([stall], "true", artifacts=["a"], floor=-1, limits={"hook_seconds": 3})
    played = play(new_run(harness="bash", runtime="bwrap"), one)
    assert_scored(played, -1)
    assert "still being moved" in played.scores["passes"].error
