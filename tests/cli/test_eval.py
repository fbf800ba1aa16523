"""`rollmesh eval`, and reading what it stored."""

import asyncio
import json
import os
import pty
import signal
import subprocess

import psutil
import pytest

from rollmesh.coordinator.store import open_reader
from rollmesh.coordinator.store.books import is_idle
from rollmesh.testing import Answer
from tests.support.cluster import ROLLMESH, eventually, in_background, is_running, rollmesh
from tests.support.runs import TASKS, obedient


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def server(model, tokenizers):
    return ["--base-url", model.url, "--engine=vllm", "--tokenizer", str(tokenizers["stable"])]


def rows(*arguments):
    result = rollmesh("export", *arguments)
    assert result.returncode == 0, result.stderr
    return [json.loads(line) for line in result.stdout.splitlines()]


def test_a_spreadsheet_is_evaluated_shown_and_exported(model, server, tmp_path):
    saved = "My quiz;;\r\n\r\nID;Prompt ;ANSWER\r\nright;[bold]a\x1b[2J;007\r\n;;\r\nhalf;b;7\r\n"
    (tmp_path / "quiz.csv").write_text(saved, encoding="utf-8-sig")
    replies = iter(["007", "007", "7", "007"])
    model.script = lambda call: next(replies)
    result = rollmesh("eval", "quiz.csv", *server, "-r2", "-c1", "-o", "out", "--json")
    summary = json.loads(result.stdout)
    assert (result.returncode, result.stderr) == (0, "")
    assert [summary[name] for name in ("episodes", "scored", "failed", "cancelled")] == [4, 4, 0, 0]
    assert (summary["reward_mean"], summary["reward_stderr"]) == (0.75, 0.25)
    assert summary["pass_at"] == {"1": 0.75, "2": 1}
    assert summary["usage"]["completion_tokens"] == sum(
        len(call.sampled_ids) for call in model.calls
    )

    episodes = rows("out", "--format", "episodes")
    assert [(e["status"], e["reward"], e["stop_reason"], e["task"]["id"]) for e in episodes][
        1:
    ] == [
        ("scored", 1, "completed", "right"),
        ("scored", 1, "completed", "half"),
        ("scored", 0, "completed", "half"),
    ]
    assert episodes[3]["traces"][0]["messages"][-1] == {"role": "assistant", "content": "007"}
    samples = rows("out", "--format", "samples")
    assert [(s["episode"], s["advantage"]) for s in samples][2:] == [
        ("feed-1.0", 0.5),
        ("feed-1.1", -0.5),
    ]
    for sample, call in zip(samples, model.calls, strict=True):
        assert sample["token_ids"] == call.prompt_ids + call.sampled_ids
        assert sample["logprobs"] == [0] * len(call.prompt_ids) + call.logprobs
        assert len(sample["mask"]) == len(sample["is_content"]) == sample["spans"][-1]["end"]
        assert [span["role"] for span in sample["spans"]] == ["user", "assistant"]

    shown = rollmesh("show", "out", "feed-0.1", "--tokens").stdout
    assert "[bold]a\\x1b[2J" in shown and "trained" in shown and "\x1b" not in shown


def test_when_every_episode_fails_the_summary_gives_the_causes(model):
    model.script = lambda call: Answer("The GPU fell off the bus", status=500)
    arguments = ["--set=retries.call=0", "--set=retries.episode=0", "-n3", "-o", "out"]
    result = rollmesh("eval", "arithmetic", "--base-url", model.url, *arguments)
    assert result.returncode == 1
    assert "3 of kind model, in agent" in result.stdout and "fell off the bus" in result.stdout
    assert "reward" not in result.stdout
    assert {(row["status"], row["reward"]) for row in rows("out")} == {("failed", None)}
    assert "gives no tokens" in rollmesh("export", "out", "--format=samples").stderr


@pytest.mark.parametrize(
    ("source", "complaint"),
    [
        ("import no_such_package", "bad.py:1: The package 'no_such_package' is missing"),
        (
            "import rollmesh as rm\n@rm.taskset\ndef f(): yield rm.Task(promt='')",
            "bad.py:3: Unknown",
        ),
        ("import rollmesh as rm\n@rm.taskset\ndef f(): return []", "gave no tasks"),
        ("def f(:", "bad.py:1: SyntaxError"),
    ],
)
def test_a_bad_taskset_is_refused_before_any_model_call(model, tmp_path, source, complaint):
    (tmp_path / "bad.py").write_text(source)
    result = rollmesh("eval", "bad.py", "--base-url", model.url, "-o", "out")
    assert (result.returncode, result.stdout) == (2, "")
    assert complaint in result.stderr and "Traceback" not in result.stderr
    assert not model.calls and not (tmp_path / "out").exists()


def test_an_endless_taskset_builds_as_many_as_are_asked_for(model, tmp_path):
    tally = f"--set=taskset.tally={tmp_path}/tally"
    assert rollmesh("eval", TASKS, "--base-url", model.url, "-n5", tally).returncode == 0
    assert (tmp_path / "tally").read_text().split() == ["0", "1", "2", "3", "4"]
    assert sorted(call.prompt for call in model.calls) == [f"eval {n}" for n in range(5)]


def stall_after(model, count):
    async def script(call):
        if len(model.calls) > count:
            await asyncio.Event().wait()
        return obedient(call)

    model.script = script


@pytest.mark.parametrize(
    ("how", "change", "complaint"),
    [
        ("SIGINT", "--set=seed=2", "seed was unset, and is now 2"),
        ("SIGKILL", "--set=sampling.top_p=0.5", "sampling.top_p was unset, and is now 0.5"),
        ("SIGINT with a server", "--set=limits.turns=3", "limits.turns was unset, and is now 3"),
    ],
    ids=["SIGINT", "SIGKILL", "server"],
)
def test_a_stopped_evaluation_leaves_nothing_running_and_resumes(
    cluster, model, server, tmp_path, how, change, complaint
):
    stall_after(model, 5)
    remote = ["--server", cluster.address("coordinator")] * how.endswith("server")
    arguments = ["eval", TASKS, *server, *remote, "-n4", "-r2", "-c1", "-o", "out", "--json"]
    # A server keeps the stalled call open, and tries it again only once it has timed out.
    arguments += ["--runtime=subprocess", *["--set=limits.model_seconds=5"] * bool(remote)]
    with in_background(*arguments) as process:
        eventually(lambda: len(model.calls) == 6 and (remote or len(rows("out")) == 5))
        children = psutil.Process(process.pid).children(recursive=True)
        sockets = {child.cmdline()[-1] for child in psutil.Process(process.pid).children()}
        process.send_signal(getattr(signal, how.split()[0]))
        printed = process.stdout.read()
    eventually(lambda: not any(is_running(child.pid) for child in children))
    assert remote or (len(children) > 5 and not any(map(os.path.exists, sockets)))
    if how == "SIGINT":
        assert (process.returncode, json.loads(printed)["scored"]) == (1, 5)

    model.script = obedient
    assert "Add --resume" in rollmesh(*arguments).stderr
    refused = rollmesh(*arguments, "--resume", change)
    assert refused.returncode == 2 and complaint in refused.stderr
    assert len(model.calls) == 6

    resumed = rollmesh("eval", "--resume", "-o", "out", "-c4", "--json")
    assert (resumed.returncode, json.loads(resumed.stdout)["scored"]) == (0, 8)
    assert len(model.calls) == 9
    assert len({row["episode"] for row in rows("out", "--format=samples")}) == 8
    with open_reader(tmp_path / "out") as reader:
        (stored,) = reader.runs()
    assert is_idle(stored) and not stored.paused


def test_a_service_that_dies_is_restarted(model, server):
    stall_after(model, 2)
    with in_background("eval", TASKS, *server, "-n4", "-c1", "--json") as process:
        eventually(lambda: len(model.calls) == 3)
        model.script = obedient
        for child in psutil.Process(process.pid).children():
            child.kill()
        assert json.loads(process.stdout.read())["scored"] == 4
    assert process.returncode == 0


def test_a_terminal_gets_a_live_display(model):
    ours, theirs = pty.openpty()
    argv = [*ROLLMESH, "eval", TASKS, "--base-url", model.url, "-n3"]
    subprocess.run(
        argv, stderr=theirs, check=True, env=os.environ | {"TERM": "xterm", "COLUMNS": "100"}
    )
    shown = os.read(ours, 1 << 16).decode()
    os.close(ours), os.close(theirs)
    assert "3/3" in shown and "reward 1.000" in shown


def test_list_names_the_built_in_plugins():
    listed = rollmesh("list").stdout.split()
    assert {"arithmetic", "data", "chat", "bash", "subprocess", "vllm", "grpc"} <= set(listed)
