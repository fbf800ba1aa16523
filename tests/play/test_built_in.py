"""The plays that suit any task, and plays on the command line."""

import json

import pytest

from rollmesh import v1 as pb
from rollmesh.testing import Answer, FakeModel
from tests.play.support import TASKS, rewards, row
from tests.support.cluster import rollmesh
from tests.support.runs import assert_failed, play, samples_of


def test_best_of_n_keeps_each_reward_and_marks_the_best(new_run, model):
    replies = iter(["no", "yes", "no"])
    model.script = lambda call: next(replies)
    run = new_run(taskset=TASKS, play={"id": "best-of-n", "n": 3})
    traces = play(run, row("Says", prompt="hi")).ended.traces
    scores = sorted([score.value for score in trace.scores] for trace in traces)
    assert [score.name for score in traces[0].scores] == ["said_it", "is_best", "best_reward"]
    assert scores == [[0, 0, 1], [0, 0, 1], [1, 1, 1]]
    assert sorted(s.advantage for s in samples_of(run)) == pytest.approx([-1 / 3, -1 / 3, 2 / 3])


def with_user(new_run, script, **settings):
    with FakeModel(script) as user:
        judge = {"name": "fake", "endpoints": [user.url]}
        run = new_run(taskset=TASKS, judge=judge, play={"id": "simulated-user"} | settings)
        return run, user, play(run, row("Says", prompt="Get a yes."))


def test_only_the_simulated_user_reads_the_prompt_and_it_is_never_trained(new_run, model):
    model.script = lambda call: ["why?", "yes"][call.turn]
    run, user, played = with_user(new_run, lambda call: ["Agree.", "Because.", "[DONE]"][call.turn])
    assert rewards(played) == [("agent", 1), ("user", None)]
    assert [text for _, text in model.calls[-1].messages[-3:]] == ["Agree.", "why?", "Because."]
    assert "Get a yes." in user.calls[0].messages[0][1]
    assert "Get a yes." not in str(model.calls[-1].messages)
    assert [sample.seat for sample in samples_of(run)] == ["agent"]


def test_an_agent_that_wears_the_user_out_is_scored(new_run, model):
    too_long = Answer("This model's maximum context length is 9 tokens.", status=400)
    model.script = lambda call: "no<|im_end|>"
    _, user, played = with_user(new_run, lambda call: too_long if call.turn else "Agree.")
    assert rewards(played)[0] == ("agent", 0) and played.ended.traces[0].truncated
    assert "<|im_end|>" not in user.calls[-1].messages[-1][1]


def test_a_user_who_never_ends_is_held_to_its_turns(new_run, model):
    _, user, played = with_user(new_run, lambda call: "yes", turns=3)
    assert (rewards(played)[0], len(model.calls), len(user.calls)) == (("agent", 1), 3, 3)


@pytest.mark.parametrize(
    "lines", [["[DONE]"], ["Agree.", ""], ["Agree.", Answer("Well", finish_reason="length")]]
)
def test_a_user_who_breaks_off_fails_the_episode(new_run, lines):
    _, _, played = with_user(new_run, lambda call: lines[min(call.turn, len(lines) - 1)])
    assert_failed(played, pb.FAILURE_KIND_MODEL, pb.PHASE_PLAY, "broke off")


def test_the_cli_reports_shows_exports_and_rescores_each_seat(model, tokenizers, tmp_path):
    tokens = ["--engine=vllm", f"--tokenizer={tokenizers['stable']}", "--base-url", model.url]
    settings = ["--set=taskset.kind=minting", "--set=seats.setter.trainable=false"]
    done = rollmesh("eval", TASKS, *tokens, *settings, "-o", tmp_path)
    assert "seats     setter 2.000, solver 1.000" in done.stdout, done.stderr
    assert "setter.solved 2.000, solver.said_it 1.000" in done.stdout

    shown = rollmesh("show", tmp_path, "--tokens").stdout
    assert "1, in the seat setter (not trainable), reward 2" in shown
    assert shown.count("sample 1:") == 2

    def exported(format):
        lines = rollmesh("export", tmp_path, "--format", format).stdout.splitlines()
        return list(map(json.loads, lines))

    assert [each["seat"] for each in exported("sft") + exported("samples")] == ["solver"] * 4
    assert exported("episodes")[0]["traces"][1]["task"] == {"prompt": "hello", "wanted": "hello"}

    again = json.loads(rollmesh("rescore", tmp_path, "--json").stdout)
    assert again["rewards"] == {"setter.solved": 2, "solver.said_it": 1}
    assert again["kept_scores"] == 1


def test_a_play_and_a_seats_harness_can_be_named_on_the_command_line(model, tmp_path):
    flags = ["--play=best-of-n", "--set=play.n=2", "--set=seats.agent.harness=bash"]
    flags += ["--runtime=subprocess", "--set=taskset.kind=says", "--json", "-o", tmp_path]
    done = rollmesh("eval", TASKS, "--base-url", model.url, *flags)
    assert json.loads(done.stdout)["seats"] == {"agent": {"scored": 2, "reward_mean": 1}}
    assert [call.tools for call in model.calls] == [["bash"], ["bash"]]
