"""Several agents in one episode: who sits where, what each earns, and what is trained on."""

import itertools
import json

import pytest

from rollmesh import v1 as pb
from rollmesh.core.errors import InputError
from rollmesh.testing import Answer, FakeModel
from tests.play.support import TASKS, rewards, row
from tests.support.cluster import Cluster, eventually
from tests.support.runs import assert_failed, obedient, play, samples_of


@pytest.fixture
def other():
    with FakeModel(obedient) as other:
        yield other


def served_by(model):
    return {"name": "fake", "endpoints": [model.url]}


def test_each_seat_has_its_own_baseline(new_run, model):
    lengths = itertools.count(3, 2)
    model.script = lambda call: "x" * (next(lengths) if call.prompt == "left" else 1)
    run = new_run(taskset=TASKS)
    played = play(run, row("Duel"), size=2)
    assert [ended.reward for ended in played.of("episode_ended")] == [0, 0]
    assert sorted((s.seat, s.reward, s.advantage) for s in samples_of(run)) == [
        ("left", 2, -1),
        ("left", 4, 1),
        ("right", -4, -1),
        ("right", -2, 1),
    ]


def test_a_play_makes_tasks_whose_own_rewards_score_them(new_run):
    played = play(new_run(taskset=TASKS), row("Minting", prompt="hello"))
    assert rewards(played) == [("setter", 2), ("solver", 1), ("solver", 1)]
    solver = played.ended.traces[1]
    assert (solver.task_class, json.loads(solver.task_json)["wanted"]) == ("Says", "hello")


def test_a_seat_on_another_model_gives_no_samples_and_not_the_runs_sampling(new_run, model, other):
    seats = {"right": {"model": served_by(other)}}
    run = new_run(taskset=TASKS, seats=seats, sampling={"temperature": 0.3})
    played = play(run, row("Duel"))
    assert rewards(played) == [("left", -1), ("right", 1)]
    assert played.ended.reward == -1
    assert [sample.seat for sample in samples_of(run)] == ["left"]
    assert ([c.prompt for c in model.calls], [c.prompt for c in other.calls]) == (
        ["left"],
        ["right"],
    )
    assert "temperature" not in other.calls[0].body


def test_a_seat_on_the_policy_can_be_left_untrained_and_have_its_own_settings(new_run, model):
    seats = {"left": {"trainable": False}, "right": {"sampling": {"temperature": 0.5}}}
    run = new_run(taskset=TASKS, seats=seats)
    assert play(run, row("Duel")).ended.reward == 1
    assert [sample.seat for sample in samples_of(run)] == ["right"]
    sent = {call.prompt: call.body["sampling_params"]["temperature"] for call in model.calls}
    assert sent == {"left": 1, "right": 0.5}


def test_two_agents_on_one_prompt_get_different_seeds(new_run, model):
    play(new_run(taskset=TASKS), row("Minting", prompt="hello"))
    assert len({call.body["sampling_params"]["seed"] for call in model.calls}) == 3


@pytest.mark.parametrize(("fresh", "seen"), [(False, "given made"), (True, "made")])
def test_a_reviewer_shares_the_sandbox_or_gets_only_the_artifacts(new_run, other, fresh, seen):
    run = new_run(taskset=TASKS, runtime="subprocess", judge=served_by(other))
    task = row("Reviewed", prompt="$ echo made > made.txt\nok", artifacts=["made.txt"], fresh=fresh)
    played = play(run, task)
    assert rewards(played) == [("worker", 1), ("reviewer", None)]
    assert json.loads(played.ended.traces[0].info_json)["seen"].strip() == seen
    assert [sample.seat for sample in samples_of(run)] == ["worker"]


def test_a_plays_own_questions_to_the_judge_are_kept(new_run, other):
    played = play(new_run(taskset=TASKS, judge=served_by(other)), row("Judged", prompt="hi"))
    assert rewards(played) == [("agent", 0.5)]
    assert [(c.hook, c.reply.content) for c in played.trace.judge_calls] == [("play", "0.5")]


@pytest.mark.parametrize(
    ("fault", "kind", "phase", "text"),
    [
        ("raises", pb.FAILURE_KIND_TASK, pb.PHASE_PLAY, "no luck"),
        ("returns", pb.FAILURE_KIND_TASK, pb.PHASE_PLAY, "record_reward"),
        ("nobody", pb.FAILURE_KIND_TASK, pb.PHASE_PLAY, "seated no agent"),
        ("stranger", pb.FAILURE_KIND_TASK, pb.PHASE_PLAY, "Choose from: one, two"),
        ("unrewarded", pb.FAILURE_KIND_TASK, pb.PHASE_PLAY, "seat 'two' got no reward"),
        ("outside", pb.FAILURE_KIND_TASK, pb.PHASE_PLAY, "async with"),
        ("nan", pb.FAILURE_KIND_TASK, pb.PHASE_PLAY, "finite"),
        ("swallows", pb.FAILURE_KIND_TASK, pb.PHASE_SCORING, "no luck"),
        ("spins", pb.FAILURE_KIND_TIMEOUT, pb.PHASE_PLAY, "Faulty.play"),
    ],
)
def test_after_a_fault_no_agent_has_a_reward(new_run, fault, kind, phase, text):
    run = new_run(taskset=TASKS, limits={"hook_seconds": 1})
    assert_failed(play(run, row("Faulty", prompt="hello", fault=fault)), kind, phase, text)
    assert not samples_of(run)


def test_one_seats_model_failing_fails_them_all(new_run, model):
    model.script = lambda call: Answer("down", status=500) if call.prompt == "right" else "fine"
    run = new_run(taskset=TASKS, retries={"call": 0, "episode": 0})
    assert_failed(play(run, row("Duel")), pb.FAILURE_KIND_MODEL, pb.PHASE_AGENT, "down")


@pytest.mark.parametrize(
    ("settings", "task", "complaint"),
    [
        ({"seats": {"rihgt": {"trainable": False}}}, row("Duel"), "Did you mean 'right'"),
        ({"seats": {"left": {"harness": "bsh"}}}, row("Duel"), "Did you mean 'bash'"),
        ({"seats": {"left": {"limits": {"turns": 0}}}}, row("Duel"), "seats.left.limits.turns"),
        ({"play": "best-of-n"}, row("Duel"), "a `play` of its own"),
        ({"play": {"id": "best-of-n", "m": 2}}, row("Says", prompt="a"), "play.n"),
        ({}, row("Reviewed", prompt="a"), "Set judge.name"),
        ({}, row("Says"), "has no prompt"),
        ({}, row("Says", prompt="a", seats={"b": {}}), "no `play"),
    ],
)
def test_wrong_settings_are_refused_before_any_model_call(
    new_run, model, settings, task, complaint
):
    with pytest.raises(InputError, match=complaint):
        new_run(taskset=TASKS, **settings).submit([task])
    assert not model.calls


def test_a_play_whose_worker_is_killed_starts_again_and_ends_once(model):
    with Cluster() as cluster:

        def kill_once(call):
            if len(model.calls) == 2:
                for worker in cluster.workers("taskset"):
                    worker.kill()
                eventually(lambda: next(run.events(kinds=["attempt_abandoned"]), None))
            return "hello"

        model.script = kill_once
        run = cluster.client.create_run(taskset=TASKS, model=served_by(model))
        played = play(run, row("Minting", prompt="hello"))
    assert len(played.of("attempt_abandoned")) == 1
    assert rewards(played) == [("setter", 2), ("solver", 1), ("solver", 1)]


@pytest.mark.slow
def test_a_second_sandbox_that_never_comes_fails_instead_of_waiting_for_ever(model):
    with Cluster({"runtime": ["--capacity", "1"]}) as cluster:
        run = cluster.client.create_run(
            taskset=TASKS,
            model=served_by(model),
            runtime="subprocess",
            limits={"outage_seconds": 2},
        )
        assert_failed(play(run, row("Greedy")), pb.FAILURE_KIND_LOST, pb.PHASE_SETUP, "room")
