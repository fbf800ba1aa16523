"""What goes wrong while `play` itself is at work, and whose doing that is."""

import signal
import time

import pytest

from rollmesh import v1 as pb
from tests.play.support import TASKS, rewards, row
from tests.support.cluster import eventually
from tests.support.runs import Played, assert_failed, play


@pytest.fixture
def run(new_run):
    judged = {"engine": "chat", "judge": "judge"}
    return new_run(taskset=TASKS, runtime="subprocess", limits={"hook_seconds": 3}, **judged)


@pytest.mark.parametrize(("reply", "reward"), [("true", 1), ("sleep 60", -1)])
def test_a_command_that_the_policy_makes_hang_gives_the_floor(run, reply, reward):
    assert rewards(play(run, row("Trying", prompt=reply))) == [("agent", reward)]


def test_a_sandbox_that_the_judge_destroyed_costs_the_policy_nothing(run):
    played = play(run, row("Trying", prompt="true", judges_prompt='$ rm -r "$PWD"\nDone.'))
    assert_failed(played, pb.FAILURE_KIND_SANDBOX, pb.PHASE_SETUP, "'judge', which is not the")


def test_a_command_that_a_frozen_runtime_made_late_is_tried_again(cluster, run, tmp_path):
    command = f"test -e {tmp_path}/seen || {{ touch {tmp_path}/seen; sleep 60; }}"
    run.submit([row("Trying", prompt=command, timeout=1)])
    eventually((tmp_path / "seen").exists)
    cluster.processes["runtime"].send_signal(signal.SIGSTOP)
    try:
        time.sleep(2.5)
    finally:
        cluster.processes["runtime"].send_signal(signal.SIGCONT)
    played = Played(list(run.events(until_idle=True)))
    assert rewards(played) == [("agent", 1)] and played.of("attempt_abandoned")


def test_a_first_prompt_that_the_policy_overfilled_is_scored(new_run):
    played = play(new_run(taskset=TASKS, limits={"context": 500}), row("Relaying"))
    assert rewards(played) == [("agent", 1), ("agent", 0)]
    assert played.ended.traces[1].stop_reason == "context_limit"
