"""A seeded storm of faults, in two sizes. docs/reliability.md says what it does."""

import copy
import os
import subprocess
import sys
from dataclasses import replace

import pytest

from rollmesh import v1 as pb
from tests.chaos import checks
from tests.chaos.faults import FAULTS
from tests.chaos.stack import LEASE_SECONDS, left_in
from tests.chaos.storm import Size, weather
from tests.chaos.workload import BWRAP, BWRAP_GATEWAY, DOCKER, GATEWAY, LOOPS
from tests.support.sandboxes import needs_bwrap, needs_docker

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it needs prlimit and /proc")

SEED = int(os.environ.get("ROLLMESH_CHAOS_SEED", "1"))
SHORT = Size(
    episodes=400,
    faults=len(FAULTS),
    at_once=(6,),
    lanes=(LOOPS, GATEWAY),
    limit_seconds=300,  # which no machine is slow enough to reach
    longest_freeze=LEASE_SECONDS + 0.5,
    has_tmpfs=False,
)
LONG = Size(
    episodes=int(os.environ.get("ROLLMESH_CHAOS_EPISODES", "20000")),
    faults=int(os.environ.get("ROLLMESH_CHAOS_FAULTS", "200")),
    at_once=(1, 2, 3),
    lanes=(LOOPS, GATEWAY, BWRAP, BWRAP_GATEWAY, DOCKER),
    limit_seconds=6,
    longest_freeze=8.5,
    has_tmpfs=True,
)
CHECKS = [
    checks.each_episode_ends_once,
    checks.the_trainer_reads_all_once,
    checks.no_fault_becomes_a_reward,
    checks.samples_match_the_engines_log,
    checks.nearly_all_are_scored,
    checks.the_faults_bit,
    checks.nothing_is_left,
]


@pytest.fixture(scope="module")
def short(tokenizers, tmp_path_factory):
    return weather(SHORT, SEED, tokenizers["stable"], tmp_path_factory.mktemp("chaos"))


@pytest.fixture(scope="module")
def long(tokenizers, tmp_path_factory):
    return weather(LONG, SEED, tokenizers["stable"], tmp_path_factory.mktemp("chaos"))


@pytest.mark.timeout(900)
@pytest.mark.parametrize("check", CHECKS)
def test_short_storm(short, check):
    check(short)


@pytest.mark.slow
@pytest.mark.timeout(3600)
@needs_bwrap
@needs_docker
@pytest.mark.parametrize("check", [*CHECKS, checks.no_service_hit_a_bug])
def test_long_storm(long, check):
    check(long)


def first(run, kind):
    return next(event for event in run.events if event.HasField(kind))


def scored(run):
    return next(e.episode_ended for e in run.events if e.episode_ended.HasField("reward"))


def sample(run):
    return next(each for group in run.groups for each in group.samples)


def end_twice(run):
    run.events.append(again := copy.copy(first(run, "episode_ended")))
    again.seq = len(run.events)


def skip_an_event(run):
    run.events.remove(first(run, "node"))


def read_another_event(run):
    first(run, "node").node.token_ids[0] += 1


def read_a_group_twice(run):
    run.groups.append(run.groups[-1])


def take_a_floor(run):
    scored(run).traces[0].reward = -1000


def truncate(run):
    scored(run).traces[0].stop_reason = "time_limit"


def reward_a_failure(run):
    scored(run).status = pb.STATUS_FAILED


def change_a_prompts_id(run):
    sample(run).token_ids[0] += 1


def train_on_a_prompt(run):
    sample(run).mask[0] = True


def change_a_logprob(run):
    sample(run).logprobs[-1] -= 1e-3


def lose_a_sample(run):
    next(group for group in run.groups if group.samples).samples.pop()


def take_another_attempts_sample(run):
    next(each for group in run.groups for each in group.episodes if each.traces).attempt += 1


def hit_a_bug(run):
    scored(run).CopyFrom(pb.EpisodeEnded(failure={"kind": pb.FAILURE_KIND_INTERNAL}))


def fail_many(run):
    for _ in range(20):
        scored(run).CopyFrom(pb.EpisodeEnded(failure={"kind": pb.FAILURE_KIND_LOST}))


def lose_no_attempt(run):
    run.events[:] = [event for event in run.events if not event.HasField("attempt_abandoned")]


@pytest.mark.parametrize(
    ("spoil", "check"),
    [
        (end_twice, checks.each_episode_ends_once),
        (skip_an_event, checks.each_episode_ends_once),
        (read_another_event, checks.the_trainer_reads_all_once),
        (read_a_group_twice, checks.the_trainer_reads_all_once),
        (take_a_floor, checks.no_fault_becomes_a_reward),
        (truncate, checks.no_fault_becomes_a_reward),
        (reward_a_failure, checks.no_fault_becomes_a_reward),
        (change_a_prompts_id, checks.samples_match_the_engines_log),
        (train_on_a_prompt, checks.samples_match_the_engines_log),
        (change_a_logprob, checks.samples_match_the_engines_log),
        (lose_a_sample, checks.samples_match_the_engines_log),
        (take_another_attempts_sample, checks.samples_match_the_engines_log),
        (hit_a_bug, checks.nearly_all_are_scored),
        (fail_many, checks.nearly_all_are_scored),
        (lose_no_attempt, checks.the_faults_bit),
    ],
)
def test_each_check_can_fail(short, spoil, check):
    run = short.runs[LOOPS.name]
    run = replace(run, events=copy.deepcopy(run.events), groups=copy.deepcopy(run.groups))
    record = replace(
        short, runs={LOOPS.name: run}, episodes=sum(len(g.episodes) for g in run.groups)
    )
    check(record)
    spoil(run)
    with pytest.raises(AssertionError):
        check(record)


def test_a_traceback_is_taken_for_a_bug(short):
    checks.no_service_hit_a_bug(replace(short, said=["runtime: Draining."]))
    with pytest.raises(AssertionError):
        checks.no_service_hit_a_bug(replace(short, said=["runtime: Traceback (most recent call"]))


def test_a_file_or_a_process_that_is_left_is_found(tmp_path):
    assert left_in(tmp_path) == []
    (tmp_path / "file").touch()
    argv = [sys.executable, "-c", "print(flush=True); input()"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(argv, env=os.environ | {"HOME": str(tmp_path)}, **pipes) as process:
        process.stdout.readline()
        assert left_in(tmp_path) == [str(tmp_path / "file"), " ".join(argv)]
        process.kill()
