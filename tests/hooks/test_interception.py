import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import pytest

from rollmesh import v1 as pb
from rollmesh.core.errors import InputError
from rollmesh.testing import Answer
from tests.support.guests import DIALECTS, joining
from tests.support.runs import (
    BASH,
    HARNESSES,
    assert_failed,
    assert_scored,
    bash,
    play,
    samples_of,
    task,
)

TASKS = str(Path(__file__).with_name("tasks.py"))
PLUGS = str(Path(__file__).with_name("plugs.py"))
# Each dialect over tokens, and relayed to its own provider.
ROUTES = [(dialect, engine) for dialect in DIALECTS for engine in ("vllm", dialect)]


@pytest.fixture
def guest_run(new_run):
    return lambda engine="vllm", **more: new_run(
        taskset=TASKS, engine=engine, harness="external", **more
    )


def texts(call):
    return [text for _, text in call.messages if text]


def assert_exact(run, model):
    """Each sampled token is trained once, after the prompt that the engine really had."""
    trained = []
    for sample in samples_of(run):
        ids = list(sample.token_ids)
        trained += [(ids[: s.start], ids[s.start : s.end]) for s in sample.sampled_spans]
    assert sorted(trained) == sorted((call.prompt_ids, call.sampled_ids) for call in model.calls)


@pytest.mark.parametrize(("dialect", "engine"), ROUTES)
def test_a_rewrite_holds_though_the_agent_sends_its_own_copy(guest_run, model, dialect, engine):
    with joining(guest_run(engine), task("Redact")) as guest:
        talker = guest.talk(dialect)
        talker.work("$ ls\nSECRET\nhello", run=lambda _: "it is SECRET")
        talker.say("SECRET")
        talker.say("SECRET")
    played = guest.played
    assert_scored(played, 1)
    assert "SECRET" in json.dumps(talker.history)
    assert not any("SECRET" in json.dumps([call.body, call.messages]) for call in model.calls)
    assert not any(node.fork for node in played.nodes)
    rewrites = played.trace.interventions
    assert len({each.after.content for each in rewrites}) == len(rewrites) == 4
    for each in rewrites:
        assert (each.hook, each.kind) == ("redact", pb.INTERVENTION_KIND_REWRITE)
        assert "SECRET" in each.before.content
        assert played.nodes[each.node - 1].message == each.after


def test_a_rewrite_holds_when_the_history_around_it_changes(guest_run, model):
    with joining(guest_run(), task("Redact")) as guest:
        talker = guest.talk("chat")
        talker.say("SECRET\nhello")
        talker.system = "Be long."
        talker.say("again")
    assert len(guest.played.trace.interventions) == 1
    assert model.calls[0].prompt == model.calls[1].prompt != "SECRET\nhello"


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(("dialect", "engine"), ROUTES)
def test_a_replaced_reply_stays_in_the_trace_and_away_from_the_agent(
    guest_run, model, dialect, engine, stream
):
    model.script = lambda call: [Answer("rude", reasoning="rude too"), "hello"][call.turn]
    run = guest_run(engine)
    with joining(run, task("Replace")) as guest:
        talker = guest.talk(dialect, stream=stream)
        heard = talker.say("hello")
        assert heard.text == "something kind" and "rude" not in heard.raw.model_dump_json()
        talker.say("more")
    assert texts(model.calls[1])[-4:] == ["Be brief.", "hello", "something kind", "more"]
    _, user, sampled, sibling, *_ = guest.played.nodes
    assert (sampled.message.content, sampled.sampled, sampled.parent) == ("rude", True, user.id)
    assert (sibling.sampled, sibling.parent, sibling.fork) == (False, user.id, pb.FORK_REPLACED)
    (replaced,) = guest.played.trace.interventions
    assert (replaced.node, replaced.before, replaced.after.content) == (
        sampled.id,
        sampled.message,
        "something kind",
    )
    if engine == "vllm":
        assert_exact(run, model)


def test_rewards_see_what_the_model_wrote_and_not_its_replacement(new_run, model):
    model.script = lambda call: "rude"
    played = play(new_run(taskset=TASKS, rewards={"rude": f"{PLUGS}:was_rude"}), task("Replace"))
    assert played.scores["rude"].value == 1


def test_reasoning_that_a_hook_removed_does_not_come_back(new_run, model):
    model.script = lambda call: Answer("hello", reasoning="private")
    run = new_run(taskset=TASKS)
    assert_scored(play(run, task("DropReasoning", follow_ups=["more"])), 1)
    assert texts(model.calls[1]) == ["hello", "hello", "more"]
    assert_exact(run, model)


def tries_the_forbidden(call):
    both = [("bash", json.dumps({"command": each})) for each in ("ls", "forbidden")]
    return [Answer(tool_calls=both), bash("forbidden"), bash("ls"), "hello", "hello"][call.turn]


@pytest.mark.parametrize(("dialect", "engine"), ROUTES)
def test_a_denied_call_never_reaches_the_agent_and_the_model_hears_why(
    guest_run, model, dialect, engine
):
    model.script, run = tries_the_forbidden, guest_run(engine)
    with joining(run, task("Deny")) as guest:
        talker = guest.talk(dialect, stream=True)
        talker.work("hello")
        talker.say("more")
    played = guest.played
    assert_scored(played, 1)
    assert "forbidden" not in json.dumps(talker.history)
    assert [result[:7] for result in played.tool_results] == [
        "Not run",
        "Denied.",
        "Denied.",
        "ran ls",
    ]
    assert not any(node.fork for node in played.nodes)
    assert [(each.node, each.position) for each in played.trace.interventions] == [(3, 1), (6, 0)]
    if engine == "vllm":
        assert_exact(run, model)


@pytest.mark.parametrize("template", ["stable", "forgetful", "numbered"])
def test_all_three_together_stay_exact_under_any_template(new_run, model, template):
    replies = iter(
        [
            bash("forbidden"),
            bash("echo SE''CRET"),
            Answer("rude", reasoning="hm"),
            bash("ls"),
            "hello",
        ]
    )
    model.script = lambda call: next(replies)
    run = new_run(template, taskset=TASKS, **BASH)
    played = play(run, task("Everything", prompt="SECRET", follow_ups=["more"]))
    assert_scored(played, 1)
    assert [each.hook for each in played.trace.interventions] == [
        "redact",
        "guard",
        "redact",
        "soften",
    ]
    assert not any("SECRET" in node.message.content for node in played.nodes)
    assert_exact(run, model)


def test_a_previous_response_brings_back_the_agents_side_of_the_history(guest_run, model):
    with joining(guest_run(), task("Redact")) as guest:
        create = guest.openai().responses.create
        first = create(model="any", input="SECRET\nhello")
        create(model="any", input="more", previous_response_id=first.id)
    assert not any(node.fork for node in guest.played.nodes)
    assert len(guest.played.trace.interventions) == 1


def test_a_loop_goes_on_from_its_own_reply_and_not_from_one_that_says_the_same(new_run, model):
    replies = iter([bash("forbidden"), "same", Answer("same", reasoning="other"), "a", "hello"])
    model.script = lambda call: next(replies)
    run = new_run(taskset=TASKS, harness=f"{HARNESSES}:TwoWays")
    assert_scored(play(run, task("Deny")), 1)
    for earlier, later in ((1, 3), (3, 4)):
        so_far = model.calls[earlier].prompt_ids + model.calls[earlier].sampled_ids
        assert model.calls[later].prompt_ids[: len(so_far)] == so_far


def test_parallel_requests_share_one_rewrite(guest_run, model):
    with joining(guest_run(), task("Redact", seconds=0.5)) as guest, ThreadPoolExecutor() as pool:
        list(pool.map(lambda dialect: guest.talk(dialect).say("SECRET"), DIALECTS))
    assert len({call.prompt for call in model.calls}) == len(guest.played.trace.interventions) == 1


def test_a_changing_system_prompt_does_not_make_old_messages_new(guest_run):
    with joining(guest_run(), task("Counting")) as guest:
        talker = guest.talk("chat")
        for turn in range(5):
            talker.system = f"It is turn {turn}."
            talker.say("again")
    assert guest.played.info["new"] == 5


def test_what_hooks_cannot_see_into_never_reaches_the_provider(guest_run, model):
    source = {"type": "text", "media_type": "text/plain", "data": "SECRET"}
    document = [{"type": "document", "source": source}]
    with joining(guest_run("anthropic"), task("Redact")) as guest:
        with pytest.raises(Exception, match="hooks cannot see into the document"):
            guest.talk("anthropic").say(document)
        assert guest.talk("anthropic").work("$ cat\nhello", run=lambda _: document).text == "hello"
    assert_scored(guest.played, 1)
    assert len(model.calls) == 2 and "SECRET" not in json.dumps(model.calls[1].body)
    with joining(guest_run("responses"), task("Deny")) as guest:
        shell = guest.talk("responses", tools=False, extra_body={"tools": [{"type": "shell"}]})
        with pytest.raises(Exception, match="hooks cannot see into the tool shell"):
            shell.say("hello")


def test_a_hook_on_tool_calls_is_refused_for_an_agent_that_makes_none(new_run):
    run = new_run(taskset=TASKS, harness="terminus-2", runtime="subprocess")
    with pytest.raises(InputError, match="reads its actions from text"):
        run.submit([task("Deny")])


def test_hooks_and_rewards_know_a_tool_by_its_own_name(guest_run, model):
    names = ["mcp__task__buy", "task_buy", "buy", "rebuy"]
    model.script = lambda call: Answer(tool_calls=[(names[call.turn], "{}")])
    with joining(guest_run(), task("Shop")) as guest:
        assert guest.talk("chat").say("hello").calls[0][1] == "rebuy"
        call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "buy"}}
        replace(guest, base_url=guest.base_url.removesuffix("/v1")).http("/mcp", call)
    assert_scored(guest.played, 3)
    assert guest.played.trace.tool_error == "buy: Error: sold out"


def test_endless_denials_end_at_the_turn_limit(new_run, model):
    model.script = lambda call: bash("forbidden")
    played = play(new_run(taskset=TASKS, limits={"turns": 3}, **BASH), task("Deny"))
    assert_scored(played, 0, "turn_limit")
    assert len(model.calls) == 3


@pytest.mark.parametrize(
    ("on", "name", "ran"),
    [
        ("request", "bad_request", True),
        ("response", "bad_response", False),
        ("call", "bad_call", False),
        ("trace", "long_trace", True),
    ],
)
def test_a_stop_ends_the_episode_under_its_name(new_run, model, tmp_path, on, name, ran):
    prompt = f"$ touch {tmp_path}/ran; echo ST''OP\nhello"
    played = play(new_run(taskset=TASKS, **BASH), task("Stops", prompt, on=on))
    assert_scored(played, 0, name)
    assert (len(model.calls), (tmp_path / "ran").exists()) == (1, ran)
    assert [message.content for message in played.trace.unanswered] == ["STOP\n"] * ran
    (stop,) = played.trace.interventions
    assert (stop.hook, stop.kind, stop.node) == (name, pb.INTERVENTION_KIND_STOP, 0 if ran else 2)


def test_a_first_request_that_is_stopped_is_recorded_and_scored(new_run, model):
    run = new_run(taskset=TASKS)
    played = play(run, task("Stops", "STOP", on="request"))
    assert_scored(played, 0, "bad_request")
    assert played.scores["unanswered"].value == 1
    assert not model.calls and not samples_of(run)


def test_hooks_run_by_priority_and_their_notes_reach_the_rewards(new_run, model):
    played = play(new_run(taskset=TASKS), task("Ordered", "go"))
    assert model.calls[0].prompt == "go first middle last"
    assert played.scores["noted"].value == 1


@pytest.mark.parametrize(
    ("fault", "kind", "text"),
    [
        ("edits the system prompt", pb.FAILURE_KIND_TASK, "only the content and images"),
        ("changes a role", pb.FAILURE_KIND_TASK, "only the content and images"),
        ("returns messages", pb.FAILURE_KIND_TASK, "Faulty.before must return nothing"),
        ("raises", pb.FAILURE_KIND_TASK, "ZeroDivisionError"),
        ("returns a number", pb.FAILURE_KIND_TASK, "Faulty.after must return text"),
        ("returns false", pb.FAILURE_KIND_TASK, "return a reason or None"),
        ("spins", pb.FAILURE_KIND_TIMEOUT, "Faulty.before was still running"),
        ("exits", pb.FAILURE_KIND_CRASH, ""),
    ],
)
def test_a_faulty_hook_fails_the_episode_and_lets_nothing_through(
    new_run, tmp_path, fault, kind, text
):
    faulty = task("Faulty", f"$ touch {tmp_path}/ran\nhello", fault=fault, system_prompt="Hi.")
    assert_failed(play(new_run(taskset=TASKS, **BASH), faulty), kind, pb.PHASE_AGENT, text)
    assert not (tmp_path / "ran").exists()


@pytest.mark.skipif(not shutil.which("git"), reason="git is not installed")
def test_scoring_waits_for_a_tool_that_the_time_limit_interrupted(new_run, model):
    model.script = lambda call: Answer(tool_calls=[("slowly", "{}")])
    run = new_run(taskset=TASKS, runtime="subprocess", limits={"seconds": 1.5})
    assert_scored(played := play(run, task("SlowTool")), 1, "time_limit")
    assert "b/done" in played.info["patch"]
