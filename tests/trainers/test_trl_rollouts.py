"""What TRL is given, through real services. test_trl_trainer.py has the real trainer."""

import itertools
import json
import subprocess
import sys
from types import SimpleNamespace

import pytest

from rollmesh.testing import Answer, write_tokenizer
from rollmesh_client import InputError, RollmeshError
from rollmesh_client.trl import Rollouts, task_reward
from tests.replay.transcripts import HELLO, save
from tests.support.runs import HARNESSES, task
from tests.trainers.support import BOXES, peeking
from tests.training.test_images import RED, SEEING, showing

pytest.importorskip("datasets", reason="needs rollmesh[data]")


def trainer(step=0, tools=(), **args):
    defaults = {"temperature": 1.0, "use_vllm": False, "off_policy_mask_threshold": None}
    state = SimpleNamespace(global_step=step)
    return SimpleNamespace(args=SimpleNamespace(**defaults | args), state=state, tools=tools)


def roll_out(run, one_task=None, times=1, by=None, **options):
    rollouts = Rollouts(run, None, **options)
    (prompt,) = rollouts.dataset([one_task or task()])["prompt"]
    return rollouts([prompt] * times, by or trainer())


def assert_is_made_of(output, calls, row=0):
    """The row is the last of these calls, and trains on what each of them sampled."""
    prompt, completion = output["prompt_ids"][row], output["completion_ids"][row]
    assert prompt == calls[0].prompt_ids
    assert prompt + completion == calls[-1].prompt_ids + calls[-1].sampled_ids
    mask, logprobs = [0] * len(completion), [0] * len(completion)
    for call in calls:
        start = len(call.prompt_ids) - len(prompt)
        at = slice(start, start + len(call.sampled_ids))
        mask[at], logprobs[at] = [1] * len(call.sampled_ids), call.logprobs
    assert output["env_mask"][row] == mask
    assert output["logprobs"][row] == pytest.approx(logprobs)


def test_importing_loads_neither_trl_nor_torch():
    code = "import sys, rollmesh_client.trl; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"trl", "torch", "datasets", "numpy"} & set(loaded)


def test_a_tool_turn_is_in_the_completion_and_masked(new_run, model):
    model.script = peeking
    run = new_run(taskset=BOXES)
    output = roll_out(run, next(run.tasks()), by=trainer(step=7))
    assert_is_made_of(output, model.calls)
    assert len(model.calls) == 2 and task_reward(**output) == [1]
    assert run.state().policy_version == 7


def test_each_prompt_gets_an_episode_of_its_own_task_in_order(new_run, model):
    model.script = lambda call: "one"
    run = new_run(taskset=BOXES)
    rollouts = Rollouts(run, None)
    tasks = list(run.tasks(limit=2))
    tasks[1].key = tasks[0].key
    assert tasks[0].prompt == tasks[1].prompt
    dataset = rollouts.dataset(tasks)
    assert [json.loads(each)["inside"] for each in dataset["task"]] == ["one", "two"]
    run.submit(tasks)  # as another rank would
    for order in ([1, 1, 0, 1, 0], [0, 1]):
        output = rollouts([dataset["prompt"][n] for n in order], trainer())
        assert task_reward(**output) == [1 - n for n in order]
        assert {len(column) for column in output.values()} == {len(set(output["episode_id"]))}


def test_a_failed_episode_is_played_again_and_never_scores_zero(new_run, model):
    replies = iter(["1", "no number", "2", "nor this", "3"])
    model.script = lambda call: next(replies)
    output = roll_out(new_run(), task("Parrot"), times=3)
    assert sorted(task_reward(**output)) == [1, 2, 3]


def test_an_episode_that_keeps_failing_stops_training_with_the_cause(new_run, model):
    with pytest.raises(RollmeshError, match=r"(?s)2 of .* after 1 retries.*out of cheese"):
        roll_out(new_run(), task("Moody", how="raise"), times=2, retries=1)
    assert len(model.calls) == 4


def test_a_scored_episode_with_no_tokens_keeps_its_reward_and_trains_nothing(new_run):
    output = roll_out(new_run(taskset=BOXES), task("Sealed", inside=""))
    assert (task_reward(**output), output["env_mask"]) == ([1], [[0]])


def test_whichever_branch_is_kept_trains_on_the_reply_that_they_share(new_run, model):
    numbers = itertools.count()
    model.script = lambda call: str(next(numbers))
    run = new_run(harness={"id": f"{HARNESSES}:Talkative", "continuations": 3})
    with pytest.raises(InputError, match=r"has 3 branches\. Say which to keep"):
        roll_out(run)
    for index in range(3):
        output = roll_out(run, branch=lambda branches, index=index: branches[index])
        first, *continuations = model.calls[-4:]
        whole = output["prompt_ids"][0] + output["completion_ids"][0]
        (kept,) = (call for call in continuations if call.prompt_ids + call.sampled_ids == whole)
        assert_is_made_of(output, [first, kept])


@pytest.mark.parametrize(("branch", "call"), [("longest", 0), ("last", 1)])
def test_branches_by_name(new_run, model, branch, call):
    replies = iter(["a long reply", "short"])
    model.script = lambda call: next(replies)
    output = roll_out(new_run(harness=f"{HARNESSES}:Twice"), branch=branch)
    assert_is_made_of(output, [model.calls[call]])


def test_an_agents_own_temperature_is_refused_unless_the_trainer_shares_it(new_run):
    run = new_run(harness={"id": f"{HARNESSES}:Talkative", "temperature": 0.7})
    with pytest.raises(InputError, match=r"temperature 0\.7, and TRL trains at 1\.0"):
        roll_out(run)
    run = new_run(harness=f"{HARNESSES}:Talkative", sampling={"temperature": 0.7})
    assert len(roll_out(run, by=trainer(temperature=0.7))["logprobs"]) == 1


def test_other_logprobs_are_refused_where_trl_would_compare_them_with_tempered_ones(new_run):
    correcting = {"use_vllm": True, "vllm_importance_sampling_correction": True}
    assert len(roll_out(new_run(), by=trainer(**correcting))["logprobs"]) == 1
    for args in (correcting, {"off_policy_mask_threshold": 0.5}):
        with pytest.raises(InputError, match=r"has LOGPROB_KIND_.*own LOGPROB_KIND_TEMPERED"):
            roll_out(new_run(sampling={"temperature": 0.7}), by=trainer(temperature=0.7, **args))


def test_weights_of_another_step_are_refused(new_run, model):
    run = new_run(harness=f"{HARNESSES}:Talkative")
    model.script = lambda call: Answer(str(run.update(policy_version=3).policy_version))
    with pytest.raises(InputError, match="version 3 of the weights, and TRL is at step 0"):
        roll_out(run)


def test_images_are_refused(new_run, model, tmp_path):
    model.script = lambda call: "1"
    run = new_run(model={"tokenizer": str(write_tokenizer(tmp_path, SEEING))})
    with pytest.raises(InputError, match="has images"):
        roll_out(run, showing(RED))


def test_a_transcript_is_refused(cluster, tokenizers, tmp_path):
    run = cluster.client.create_run(
        taskset={"id": "replay", "source": save(tmp_path / "a.jsonl", {"messages": HELLO})},
        model={"tokenizer": str(tokenizers["stable"])},
    )
    with pytest.raises(InputError, match="recorded transcript"):
        roll_out(run, next(run.tasks()))


def test_a_bad_set_up_is_refused_before_any_episode(new_run):
    run = new_run()
    for attempt, text in [
        (lambda: Rollouts(new_run(engine="chat"), None), "gives no tokens"),
        (lambda: Rollouts(new_run(feed={"tasks": 1}), None), "without a `feed`"),
        (lambda: Rollouts(run, None, branch="longst"), "Did you mean 'longest'"),
        (lambda: Rollouts(run, None, retries=-1), "0 or more"),
        (lambda: Rollouts(run, None)(["hello"], trainer()), "'hello' names no task"),
        (lambda: Rollouts(run, None)([[{"role": "user"}]], trainer()), "names no task"),
        (lambda: roll_out(run, by=trainer(tools=[print])), "ignores our masks"),
    ]:
        with pytest.raises(InputError, match=text):
            attempt()
    assert run.state().counts.groups == 0
