"""`nemo-gym`, against NeMo Gym's own resources servers, which take 1.1 GB."""

import json

import pytest

from rollmesh import v1 as pb
from rollmesh.ecosystems.nemo_gym.responses import read_row
from rollmesh.testing import Answer
from tests.servers.support import (
    Held,
    Host,
    assert_broken,
    endings,
    in_turn,
    play_first,
    tasks_of,
    together,
    use,
)
from tests.support.cluster import eventually, rollmesh
from tests.support.runs import assert_scored
from tests.support.sandboxes import needs_agents

pytestmark = [needs_agents, pytest.mark.slow, pytest.mark.timeout(1800)]

COUNT = in_turn(use("increment_counter", count=3), use("get_counter_value"), "It is 6.")


@pytest.fixture(scope="module")
async def host(tmp_path_factory):
    with await Host.of("nemo-gym", tmp_path_factory.mktemp("nemo")) as host:
        yield host


@pytest.fixture
def notes(host):
    start = len(host.notes())
    return lambda: host.notes()[start:]


@pytest.fixture
def examples(host):
    """The rows that the package ships, by their server's name."""
    files = host.python.parent.parent.glob(
        "lib/python3.12/*/resources_servers/*/data/example.jsonl"
    )
    return {path.parent.parent.name: path for path in files}


@pytest.fixture
def run_on(new_run, host, examples, tmp_path):
    def run_on(name, *tools, limits=(), **settings):
        stock = {"turns": "example_multi_turn_gymnasium", "counter": "example_session_state_mgmt"}
        rows = examples.get(stock.get(name.replace("forgetful", "counter")))
        if not rows:
            offered = [
                {"type": "function", "name": t, "parameters": {}, "strict": False} for t in tools
            ]
            rows = tmp_path / "rows.jsonl"
            rows.write_text(
                json.dumps({"responses_create_params": {"input": "Go.", "tools": offered}})
            )
        taskset = {"id": f"nemo-gym:{rows}", "url": f"{host.url}/{name}", **settings}
        return new_run(taskset=taskset, limits=dict(limits), engine="chat")

    return run_on


def test_every_row_that_the_package_ships_is_read(examples):
    lines = [line for path in examples.values() for line in path.read_bytes().splitlines()]
    rows = [read_row(json.loads(line)) for line in lines if line.strip()]
    assert len(examples) > 90 and len(rows) > 400


def test_each_episode_has_its_own_cookie(run_on, model):
    model.script = COUNT
    run = run_on("counter")
    run.submit(tasks_of(run), 8)
    assert [ended.reward for ended in endings(run)] == [1] * 8
    assert model.calls[-1].messages[-1] == ("tool", '{"count":6}')


def test_a_bad_call_is_the_policys_and_reaches_no_other_path(run_on, model):
    calls = use("increment_counter", count="three"), use("verify"), use("seed_session")
    model.script = in_turn(*calls, "Done.")
    played = play_first(run_on("counter"))
    assert_scored(played, 0)
    assert json.loads(played.tool_results[0])["detail"][0]["loc"] == ["body", "count"]
    assert all("Unknown tool" in result for result in played.tool_results[1:])


def test_a_lost_cookie_is_not_a_zero(run_on, model):
    model.script = COUNT
    assert_broken(play_first(run_on("forgetful")).ended, "lost the episode's session")


def test_verify_gets_every_turn_and_the_session_is_ended(run_on, model, notes):
    model.script = in_turn(Answer("Trying.", [("crash", "{}")], reasoning="Hm."), "0.5")
    played = play_first(run_on("grader", "crash", show_exceptions=True))
    assert_scored(played, 0.5)
    response, closed = notes()
    thought, said, call, result, last = response["output"]
    assert thought["summary"][0]["text"] == "Hm."
    assert [item["content"][0]["text"] for item in (said, last)] == ["Trying.", "0.5"]
    assert (call["name"], call["call_id"]) == ("crash", result["call_id"])
    assert "the tool fell over" in result["output"]
    assert (played.scores["items"].value, closed) == (5, "closed")


def test_an_agent_that_a_limit_stops_is_verified(run_on, model, notes):
    model.script = in_turn(use("crash"))
    run = run_on("grader", "crash", limits={"turns": 1}, show_exceptions=True)
    assert_scored(play_first(run), 0.25, "turn_limit")
    assert [item["type"] for item in notes()[0]["output"]] == [
        "function_call",
        "function_call_output",
    ]


@pytest.mark.parametrize(
    ("server", "reply", "text"),
    [
        ("grader", use("crash"), "the tool fell over"),
        ("grader", use("absent"), "/absent with HTTP 404"),
        ("grader", "null", "reward: Input should be a valid number"),
        ("grader", "prose", "/verify with HTTP 500"),
        ("adder", "crash", "the step fell over"),
    ],
)
def test_what_the_policy_did_not_cause_fails(run_on, model, server, reply, text):
    model.script = in_turn(reply, "1")
    assert_broken(play_first(run_on(server, "crash", "absent")).ended, text)


def test_cancelling_ends_the_session(run_on, model, notes):
    model.script = held = Held(in_turn("1"))
    run = run_on("grader")
    run.submit(tasks_of(run))
    assert held.reached.wait(60)
    run.cancel_all()
    assert endings(run)[0].status == pb.STATUS_CANCELLED
    eventually(lambda: notes() == ["closed"])


@pytest.mark.parametrize(("landmark", "expected"), [("The Eiffel Tower.", 1), ("Big Ben.", 0)])
def test_gymnasium_replies_are_steps(run_on, model, landmark, expected):
    model.script = in_turn("Paris.", "Two million.", landmark)
    assert_scored(play_first(run_on("turns")), expected)
    assert model.calls[-1].messages[-1] == ("user", "Name one famous landmark there.")


def test_gymnasium_takes_a_replys_calls_as_one_step(run_on, model, notes):
    twice = together(use("add", amount=2), use("add", amount=2))
    model.script = in_turn(twice, use("add", amount=1), "Done.")
    played = play_first(run_on("adder", "add"))
    assert_scored(played, 1.25)
    assert model.calls[0].messages == [("user", "Go."), ("user", "Make 5.")]
    assert played.tool_results == ["2\n\nGo on.", "4", "5\n\nGo on."]
    assert notes()[1:] == [{"calls": 2}, {"calls": 1}, {"calls": 0}]


def test_gymnasium_may_end_on_a_call_and_gives_a_group_one_seed(run_on, model, notes):
    model.script = in_turn(use("add", amount=3))
    run = run_on("adder", "add")
    run.submit(tasks_of(run), 3)
    outcomes = [(ended.reward, ended.traces[0].stop_reason) for ended in endings(run)]
    assert outcomes == [(0.25, "environment_done")] * 3
    assert len({note["seed"] for note in notes() if "seed" in note}) == 1


def test_the_command_line(host, model, examples, tmp_path):
    model.script = COUNT
    (tmp_path / "rows.jsonl").write_bytes(examples["example_session_state_mgmt"].read_bytes())
    flags = ["--set", f"taskset.url={host.url}/counter", "--base-url", model.url, "-n1", "--json"]
    result = rollmesh("eval", "nemo-gym:rows.jsonl", *flags, cwd=tmp_path)
    assert json.loads(result.stdout)["reward_mean"] == 1


def test_a_restart_that_loses_the_state_is_not_a_zero(run_on, model, host):
    model.script = held = Held(COUNT, turn=2)
    run = run_on("counter")
    run.submit(tasks_of(run))
    assert held.reached.wait(60)
    host.kill()
    host.start()
    held.go.set()
    assert_broken(endings(run)[0], "went away during the episode")
