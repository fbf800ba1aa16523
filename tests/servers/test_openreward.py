"""`openreward`, against OpenReward's own server."""

import json
import signal

import pytest

from rollmesh import v1 as pb
from tests.servers.support import (
    Held,
    Host,
    assert_broken,
    complaint_of,
    endings,
    in_turn,
    play_first,
    tasks_of,
    together,
    use,
)
from tests.support.cluster import eventually, in_background, rollmesh
from tests.support.runs import assert_scored
from tests.support.sandboxes import needs_agents

pytestmark = needs_agents

SOLVE = in_turn(use("add", amount=5), use("submit"))


@pytest.fixture(scope="module")
async def shared_host(tmp_path_factory):
    with await Host.of("openreward", tmp_path_factory.mktemp("openreward")) as host:
        yield host


@pytest.fixture
def host(shared_host):
    shared_host.revive()
    return shared_host


@pytest.fixture
def notes(host):
    """Those since the test began. By its end, every episode must have been deleted."""
    start = len(host.notes())

    def notes():
        return host.notes()[start:]

    yield notes
    eventually(lambda: notes().count("closed") == notes().count("creating"))


@pytest.fixture
def run_on(new_run, host):
    def run_on(environment="adder", server_split="test", limits=(), engine="vllm", **settings):
        settings |= {"environment": environment, "server_split": server_split}
        taskset = {"id": f"openreward:{host.url}", **settings}
        return new_run(taskset=taskset, limits=dict(limits), engine=engine)

    return run_on


@pytest.mark.parametrize(
    ("amount", "rewards", "expected"), [(5, "sum", 1.125), (4, "sum", 0.125), (5, "last", 1)]
)
def test_calls_are_steps_until_one_finishes(run_on, model, notes, amount, rewards, expected):
    model.script = in_turn(use("add", amount=amount), together(use("submit"), use("add", amount=1)))
    played = play_first(run_on(rewards=rewards))
    assert_scored(played, expected, "environment_done")
    told = [text for role, text in model.calls[-1].messages if role in ("user", "tool")]
    assert told == ["Make 5.", f"The total is {amount}."]
    assert notes() == ["creating", "added", "closed"]


def test_an_agent_that_gives_up_takes_the_floor(run_on, model, notes):
    model.script = in_turn("I cannot.")
    played = play_first(run_on(floor=-1))
    assert_scored(played, -1)
    assert played.scores["finished"].value == 0


def test_bad_arguments_are_the_policys(run_on, model, notes):
    model.script = in_turn(use("add", amount="many"), use("add", amount=5), use("submit"))
    played = play_first(run_on())
    assert_scored(played, 1.125, "environment_done")
    assert "validation error" in played.tool_results[0]


@pytest.mark.parametrize(
    ("script", "limits", "answer", "expected", "stop_reason"),
    [
        (in_turn("", use("answer", text="4"), "5"), {}, "5", 1, "completed"),
        (in_turn("4"), {}, "4", -1, "completed"),
        (in_turn(use("hint")), {"turns": 1}, "", -1, "turn_limit"),
    ],
)
def test_the_terminal_tool_is_hidden_and_gets_the_last_message(
    run_on, model, notes, script, limits, answer, expected, stop_reason
):
    model.script = script
    assert_scored(play_first(run_on("Quiz", limits=limits, engine="chat")), expected, stop_reason)
    assert notes() == ["creating", {"answer": answer}, "closed"]
    assert model.calls[0].tools == ["hint"]
    system, _, called, result, asked = model.calls[0].body["messages"]
    assert (system["content"], asked["content"]) == ("Be brief.", "Which is it?")
    assert called["tool_calls"][0]["id"] == result["tool_call_id"] == "c1"


@pytest.mark.parametrize(("text", "cuts"), [("é\u2028    ", 0), ("CUT  ", 1)])
def test_a_long_result_is_whole_and_a_dropped_stream_runs_no_tool_twice(
    run_on, model, notes, text, cuts
):
    model.script = in_turn(use("repeat", text=text), "Done.")
    assert play_first(run_on(engine="chat")).tool_results == [text * 2000]
    assert (notes().count("repeated"), notes().count("cut")) == (1, cuts)


def test_an_image_reaches_the_model(run_on, model, notes):
    model.script = in_turn(use("look"), "A picture.")
    assert_scored(play_first(run_on(engine="anthropic")), 0)
    assert model.calls[-1].images == [b"png"]


def test_a_slow_setup_is_waited_for(run_on, model, notes):
    model.script = SOLVE
    assert_scored(play_first(run_on(server_split="slow")), 1.125, "environment_done")


def test_an_episode_is_pinged_while_the_model_thinks(run_on, model, notes):
    model.script = held = Held(SOLVE)
    run = run_on()
    fields = json.loads(tasks_of(run)[0].data_json) | {"ping_seconds": 0.05}
    run.submit([pb.Task(data_json=json.dumps(fields))])
    eventually(lambda: notes().count("pinged") > 2)
    held.go.set()
    assert endings(run)[0].reward == 1.125


@pytest.mark.parametrize(
    ("tool", "settings", "text"),
    [
        ("crash", {}, "the grader refused"),
        ("leave", {}, "without a reward"),
        ("hang", {"limits": {"hook_seconds": 2}}, "was silent on 'hang'"),
        ("submit", {"server_split": "broken"}, "HTTP 500"),
    ],
)
def test_what_the_policy_did_not_cause_fails(run_on, model, notes, tool, settings, text):
    model.script = in_turn(use("add", amount=5), use(tool), use("submit"))
    assert_broken(play_first(run_on(**settings)).ended, text)
    assert len(model.calls) <= 2


@pytest.mark.parametrize("split", ["test", "stalling"])
def test_cancelling_deletes_the_episode_even_while_it_is_made(run_on, model, notes, split):
    model.script = held = Held(SOLVE)
    run = run_on(server_split=split)
    run.submit(tasks_of(run))
    eventually(notes if split == "stalling" else held.reached.is_set)
    run.cancel_all()
    eventually(lambda: notes() == ["creating", "closed"])


def flags(host, model, **settings):
    settings = {"environment": "adder"} | settings
    given = [f"--set=taskset.{name}={value}" for name, value in settings.items()]
    return ["eval", f"openreward:{host.url}", "--base-url", model.url, *given]


def test_an_interrupted_command_deletes_its_episodes(host, model, notes, tmp_path):
    model.script = Held(SOLVE)
    with in_background(*flags(host, model), "-r", 3, cwd=tmp_path) as process:
        eventually(lambda: len(model.calls) == 3)
        process.send_signal(signal.SIGINT)
    eventually(lambda: notes().count("closed") == 3, 10)


def test_keys_reach_the_server_and_are_never_stored(host, model, notes, tmp_path, monkeypatch):
    monkeypatch.setenv("SERVER_KEY", "right-key")
    monkeypatch.setenv("GRADER_KEY", "dummy-secret")
    model.script = in_turn(use("crash"), use("add", amount=5), use("submit"))
    settings = {"api_key_env": "SERVER_KEY", "secrets": '{"token": "GRADER_KEY"}'}
    argv = flags(host, model, show_exceptions=True, **settings)
    result = rollmesh(*argv, "--json", "-o", "out", cwd=tmp_path)
    assert json.loads(result.stdout)["reward_mean"] == 1.125
    assert model.calls[1].messages[-1][1] == "the grader refused {'token': '${GRADER_KEY}'}"
    stored = b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    assert b"GRADER_KEY" in stored
    assert b"dummy-secret" not in stored and b"right-key" not in stored

    monkeypatch.setenv("SERVER_KEY", "stale-key")
    result = rollmesh(*argv, cwd=tmp_path)
    assert "${SERVER_KEY} is wrong" in " ".join(result.stderr.split())
    assert result.returncode == 2


def test_splits_and_environments_are_found_or_asked_for(run_on):
    run = run_on(server_split=None)
    assert [task.key for task in tasks_of(run, 9)] == ["train-0", "train-1", "train-2"]
    (task,) = tasks_of(run, 9, split="eval")
    assert task.key == "test-0" and "goal" not in task.data_json
    assert "adder, quiz" in complaint_of(lambda: tasks_of(run_on(None)))
    assert "Did you mean 'test'?" in complaint_of(lambda: tasks_of(run_on(server_split="tests")))


def test_a_server_that_restarts_fails_the_episode_and_the_next_waits(run_on, model, host):
    model.script = held = Held(SOLVE, turn=1)
    run, later = run_on(), run_on()
    run.submit(tasks := tasks_of(run))
    assert held.reached.wait(60)
    host.kill()
    later.submit(tasks)
    host.start()
    held.go.set()
    assert_broken(endings(run)[0], "HTTP 404")
    assert endings(later)[0].reward == 1.125
