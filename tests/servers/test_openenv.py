"""`openenv` and `openenv-wordle`, against OpenEnv's own server."""

import asyncio
import json

import pytest

from rollmesh import v1 as pb
from rollmesh.testing import Answer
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
from tests.support.cluster import eventually, rollmesh
from tests.support.runs import assert_scored, samples_of
from tests.support.sandboxes import needs_agents

pytestmark = needs_agents


@pytest.fixture(scope="module")
async def shared_host(tmp_path_factory):
    with await Host.of("openenv", tmp_path_factory.mktemp("openenv")) as host:
        yield host


@pytest.fixture
def host(shared_host):
    shared_host.revive()
    return shared_host


@pytest.fixture
def run_on(new_run, host):
    def run_on(name, *, id="openenv", limits=(), engine="vllm", **settings):
        taskset = {"id": f"{id}:{host.url}/{name}", **settings}
        return new_run(taskset=taskset, limits=dict(limits), engine=engine)

    return run_on


@pytest.fixture
def notes(host):
    """Those since the test began. By its end, every episode must have been closed."""
    start = len(host.notes())
    yield lambda: host.notes()[start:]
    eventually(lambda: 2 * host.notes().count("closed") == len(host.notes()))


def said_to(model):
    return [text for role, text in model.calls[-1].messages if role in ("user", "tool")]


@pytest.mark.parametrize(("rewards", "expected"), [("sum", 2.5), ("last", 0.5)])
def test_replies_are_steps_and_make_one_sample(run_on, model, notes, rewards, expected):
    model.script = in_turn("2", "hm", "end 0.5")
    run = run_on("obedient", rewards=rewards, instructions="Play.", reset={"seed": 3})
    played = play_first(run)
    assert_scored(played, expected)
    assert played.scores["finished"].value == 1
    assert said_to(model) == ["Play.\n\nGame 3.", "Go on.", "What?"]
    (sample,) = samples_of(run)
    assert list(sample.token_ids[sample.mask]) == [i for c in model.calls for i in c.sampled_ids]


@pytest.mark.parametrize(("reply", "expected"), [("1", 2), ("hm", -1)])
def test_a_limit_keeps_the_rewards_so_far_or_gives_the_floor(run_on, model, notes, reply, expected):
    model.script = in_turn(reply)
    played = play_first(run_on("obedient", limits={"turns": 2}, floor=-1))
    assert_scored(played, expected, "turn_limit")
    assert played.scores["finished"].value == 0


def test_a_full_server_makes_a_group_wait_and_gives_it_one_seed(run_on, model, notes):
    async def slowly(call):
        await asyncio.sleep(4 if len(model.calls) == 1 else 0)  # past the server's pings too
        return "end 1"

    model.script = slowly
    run = run_on("obedient", limits={"hook_seconds": 3})
    run.submit(tasks_of(run), 12)
    assert [ended.reward for ended in endings(run)] == [1] * 12
    assert len({note["reset"]["seed"] for note in notes() if note != "closed"}) == 1


def test_cancelling_frees_the_only_place(run_on, model, notes):
    model.script = held = Held(in_turn("end 1"))
    run = run_on("obedient")
    run.submit(tasks_of(run), 3)
    assert held.reached.wait(60)
    run.cancel_all()
    assert [ended.status for ended in endings(run)] == [pb.STATUS_CANCELLED] * 3
    eventually(lambda: notes()[-1] == "closed")
    held.go.set()
    assert_scored(play_first(run), 1)


@pytest.mark.parametrize(
    ("reply", "settings", "text"),
    [
        ("crash", {}, "the engine fell over"),
        ("garble", {}, "had an exception in a step"),
        ("end", {}, "without a reward"),
        ("end nan", {}, "without a reward"),
        ("hang", {"limits": {"hook_seconds": 1}}, "still running after 1 s"),
        ("", {"reset": {"crash": True}}, "could not begin an episode: no board"),
        ("", {"observation_field": "txt"}, "Did you mean 'text'?"),
        ("", {"action_field": "mesage"}, "Did you mean 'message'?"),
    ],
)
def test_what_the_policy_did_not_cause_fails(run_on, model, notes, reply, settings, text):
    model.script = in_turn("1", reply)
    assert_broken(play_first(run_on("obedient", **settings)).ended, text)


def test_exceptions_can_be_laid_on_the_policy(run_on, model, notes):
    model.script = in_turn("crash", "end 1")
    assert_scored(play_first(run_on("obedient", show_exceptions=True)), 1)
    assert said_to(model)[-1] == "the engine fell over"


def test_a_malformed_action_is_the_policys(run_on, model):
    wrong = ["north", '{"x": 1}', '{"x": 1, "y": 2, "z": 3}', '{"x": NaN, "y": 2}']
    model.script = in_turn(*wrong, '{"x": 0, "y": 1}', 'Not {x}:\n```json\n{"x": 1, "y": 2}\n```')
    assert_scored(play_first(run_on("walk")), 1.25)
    opening, *errors, place = said_to(model)
    assert '"required": ["x", "y"]' in opening
    assert "goal" not in opening
    reasons = ["valid JSON", "y: Field required", "z: Extra inputs", "finite"]
    assert all(reason in error for reason, error in zip(reasons, errors, strict=True)), errors
    assert json.loads(place) == {"x": 0, "y": 1}


def test_an_action_whose_refusal_ends_the_session_is_scored(run_on, model):
    model.script = in_turn('{"x": 0, "y": 1}', '{"x": 0, "y": 10}')
    assert_scored(play_first(run_on("walk")), 0.25)
    assert len(model.calls) == 2


def test_listed_tasks_are_chosen_by_split_and_index(run_on, model, notes):
    model.script = in_turn("end 1")
    run = run_on("listed")
    assert len(tasks_of(run, 100, split="train")) == 5
    tasks = tasks_of(run, 100, split="eval")
    assert [task.key for task in tasks] == ["test-0", "test-1"]
    run.submit(tasks[1:])
    assert endings(run)[0].reward == 1
    assert notes()[0] == {"reset": {"seed": 1, "split": "test", "index": 1}}


def test_no_seed_is_in_both_splits(run_on):
    run = run_on("obedient", size=3)
    keys = [task.key for split in ("train", "eval") for task in tasks_of(run, 9, split=split)]
    assert len(set(keys)) == len(keys) == 6


@pytest.mark.parametrize(("amount", "expected"), [(5, 1), (4, 0)])
def test_tools_are_steps_until_the_environment_is_done(run_on, model, amount, expected):
    last = together(use("submit"), use("add", amount=1))
    model.script = in_turn(use("add", amount=amount), last)
    played = play_first(run_on("adder"))
    assert_scored(played, expected, "environment_done")
    assert said_to(model) == ["Make 5.", f"The total is {amount}."]
    unread = [message.content for message in played.trace.unanswered]
    assert unread == ["Submitted.", "Error: the episode is over."]


def test_bad_calls_are_the_policys(run_on, model):
    bad = [use("add", amount="many"), use("add"), use("plain"), use("plain", text="a", more=1)]
    bad += [use("reset"), Answer(tool_calls=[("add", '{"amo')])]
    model.script = in_turn(*bad, use("add", amount=5), use("submit"))
    played = play_first(run_on("adder"))
    assert_scored(played, 1, "environment_done")
    assert [result[:6] for result in played.tool_results] == ["Error:"] * len(bad) + ["The to"]


@pytest.mark.parametrize("text", ["disk full", "invalid literal", "file not found"])
def test_a_tools_crash_fails_whatever_the_server_calls_it(run_on, model, text):
    model.script = in_turn(use("crash", text=text), use("submit"))
    assert_broken(play_first(run_on("adder")).ended, text)


def test_a_tools_image_reaches_the_model(run_on, model):
    model.script = in_turn(use("look"), "A picture.")
    assert_scored(play_first(run_on("adder", engine="anthropic")), 0)
    assert model.calls[-1].images == [b"\xff\xfe\x00png"]


@pytest.mark.parametrize(
    ("guesses", "expected"), [(["Not [house] but [plant]", "[crane]"], 1), (["[plant]"] * 6, 0.4)]
)
def test_the_wordle_example(run_on, model, guesses, expected):
    model.script = in_turn(*guesses)
    run = run_on("wordle", id="openenv-wordle")
    run.submit(tasks_of(run, split="eval"))
    assert [ended.reward for ended in endings(run)] == [expected]
    assert len(model.calls) == len(guesses)
    assert said_to(model)[:2] == [
        "[GAME] You are playing Wordle. Put your guess in brackets.",
        "[Player] [plant]\n[GAME] Feedback: X X G G X",
    ]


def test_the_command_line(host, model):
    model.script = in_turn("[crane]", "[plant]")
    flags = ["--base-url", model.url, "-n", 2, "-r", 2, "--json"]
    result = rollmesh("eval", f"openenv-wordle:{host.url}/wordle/", *flags, cwd=host.folder)
    summary = json.loads(result.stdout)
    assert (summary["scored"], summary["reward_mean"]) == (4, 1)


def test_a_server_that_dies_fails_its_episode_and_then_is_an_outage(run_on, model, host):
    model.script = held = Held(in_turn("1", "end 1"), turn=1)
    run = run_on("obedient", connect_seconds=1)
    run.submit(tasks_of(run), 2)
    assert held.reached.wait(60)
    host.kill()
    held.go.set()
    playing, waiting = sorted(endings(run), key=lambda ended: not ended.traces)
    assert_broken(playing, "hung up in the middle")
    assert_broken(waiting, "cannot be reached")
    assert waiting.failure.kind == pb.FAILURE_KIND_OUTAGE
    assert "cannot be reached" in complaint_of(lambda: tasks_of(run))
