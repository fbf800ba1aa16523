"""Rewards, hooks, and users' code that misbehaves."""

import json

import pytest

from rollmesh import v1 as pb
from tests.support.runs import BASH, assert_failed, assert_scored, play, play_all, task

SCORING = pb.PHASE_SCORING


def test_the_reward_is_the_weighted_sum_and_def_rewards_have_the_main_thread(new_run):
    played = play(new_run(), task("Moody"))
    assert_scored(played, 2.5)
    assert played.scores["on_main_thread"].value == 1


@pytest.mark.parametrize(
    ("how", "complaint"),
    [
        ("raise", "ValueError: out of cheese"),
        ("nan", "not nan"),
        ("none", "not None"),
        ("exit", "exit(3)"),
        ("import", "The package 'no_such_package' is missing"),
    ],
)
def test_a_broken_reward_fails_the_episode_by_name_and_the_others_are_kept(new_run, how, complaint):
    played = play(new_run(), task("Moody", how=how))
    assert_failed(played, pb.FAILURE_KIND_TASK, SCORING, "The reward 'moody' failed")
    assert complaint in played.ended.failure.message
    assert played.scores["steady"].value == played.scores["on_main_thread"].value == 1


def test_a_task_may_floor_its_own_errors(new_run):
    played = play(new_run(), task("Moody", how="raise", floor=-1, floor_errors=True))
    assert_scored(played, 0.5 - 2)
    assert played.scores["moody"].floored


@pytest.mark.parametrize(
    ("how", "error"), [("raise", "out of cheese"), ("spin", "still running"), ("crash", "status 7")]
)
def test_a_broken_metric_costs_only_itself(new_run, how, error):
    played = play(new_run(), task("BadMetric", how=how))
    assert_scored(played, 1)
    assert error in played.scores["broken"].error


def test_a_reward_that_is_cancelled_from_within_is_not_a_zero(new_run):
    played = play(new_run(), task("MoodyAsync", how="cancel"))
    assert_failed(played, pb.FAILURE_KIND_TASK, SCORING, "CancelledError")


def test_the_episode_whose_hook_overran_is_not_run_again(new_run):
    run = new_run(runtime="subprocess", limits={"hook_seconds": 0.2})
    for _ in range(3):
        played = play(run, task("MoodySetup", how="spin"))
        assert not played.of("attempt_abandoned")


@pytest.mark.parametrize("how", ["spin", "regex"])
@pytest.mark.parametrize("cls", ["Moody", "MoodyAsync"])
def test_a_reward_that_spins_is_killed_and_nobody_else_notices(new_run, cls, how):
    run = new_run(limits={"scoring_seconds": 1.5})
    others = [task("MoodyAsync", wait=0.5), task("Moody", how="0.2")]
    first, second, spinner, third = play_all(run, [*others, task(cls, how=how), others[0]])
    assert_failed(spinner, pb.FAILURE_KIND_TIMEOUT, SCORING, f"{cls}.moody")
    for played, reward in ((first, 1), (second, 2.5), (third, 1), (play(run, others[1]), 2.5)):
        assert_scored(played, reward)
        assert not played.of("attempt_abandoned")


def test_a_reward_that_blocks_past_many_heartbeats_is_not_taken_for_dead(new_run, model):
    assert_scored(play(new_run(), task("MoodyAsync", how="4")), 1)
    assert len(model.calls) == 1


@pytest.mark.parametrize("cls", ["Moody", "MoodyAsync"])
def test_a_reward_that_ends_its_process_fails_only_its_own_episode(new_run, cls):
    bystander, culprit = play_all(new_run(), [task("MoodyAsync", wait=1), task(cls, how="crash")])
    assert_failed(culprit, pb.FAILURE_KIND_CRASH, SCORING, "status 7")
    assert_scored(bystander, 1)


@pytest.mark.parametrize("how", ["spin", "regex"])
def test_a_setup_that_overruns_fails_and_its_workers_other_episodes_run_again(new_run, how):
    run = new_run(limits={"hook_seconds": 1}, retries={"episode": 0}, **BASH)
    slow = task("MoodySetup", "$ sleep 1\ndone")
    bystander, culprit = play_all(run, [slow, task("MoodySetup", how=how)])
    assert_failed(culprit, pb.FAILURE_KIND_TIMEOUT, pb.PHASE_SETUP, "MoodySetup.setup")
    assert_scored(bystander, 1)


def test_hooks_share_one_object_and_scoring_gets_its_fields_and_state(new_run):
    played = play(new_run(**BASH), task("Workshop", "$ cp given made\ndone"))
    assert_scored(played, 1)
    assert json.loads(played.trace.info_json) == {"turns": 2, "big": 2**70}
    assert played.scores["same_worker"].recorded and played.scores["same_worker"].value == 1
    assert len(json.loads(played.ended.task_json)["secret"]) == 8
    assert_scored(play(new_run(**BASH), task("Workshop", "$ echo guess > made\ndone")), 0)


def test_setting_an_attribute_that_scoring_would_not_see_raises(new_run):
    played = play(new_run(), task("Forgetful"))
    assert_failed(played, pb.FAILURE_KIND_TASK, pb.PHASE_SETUP, "use self.state['game']")


@pytest.mark.parametrize("cls", ["Tested", "Workshop"])
def test_a_policy_that_destroys_its_sandbox_gets_the_floor(new_run, cls):
    played = play(new_run(**BASH), task(cls, '$ rm -rf "$PWD"\n$ true\ndone', floor=-3))
    assert_scored(played, -3, "sandbox_died")
    assert all(score.floored for score in played.trace.scores)


def test_tests_that_overrun_get_the_floor(new_run):
    run = new_run(runtime="subprocess", limits={"scoring_seconds": 0.5})
    played = play(run, task("Tested", command="sleep 60", floor=-3))
    assert_scored(played, -3)
    assert "still running" in played.scores["passes"].error


def test_the_bash_tool_reports_exit_codes_timeouts_and_cut_output(new_run):
    harness = {"id": "bash", "command_seconds": 1, "max_output_bytes": 10}
    prompt = "$ echo no >&2; exit 3\n$ printf so; sleep 60\n$ seq 99\n$ true\ndone"
    played = play(new_run(harness=harness, runtime="subprocess"), task(prompt=prompt))
    assert played.tool_results == [
        "no\n\n[exit code 3]",
        "so\n[killed after 1 s]",
        "1\n2\n3\n4\n5\n\n[output cut after 10 bytes]",
        "[no output]",
    ]


def test_episodes_that_arrive_together_all_wait_for_a_slow_import(new_run, tmp_path):
    (tmp_path / "slow.py").write_text("""import time, rollmesh as rm
time.sleep(0.3)
class Slow(rm.Task):
    @rm.reward
    async def constant(self): return 1
@rm.taskset
def one(): yield Slow(prompt="hello")
""")
    run = new_run(taskset=str(tmp_path / "slow.py"))
    assert [ended.reward for ended in play(run, next(run.tasks()), 8).of("episode_ended")] == [
        1
    ] * 8


def test_a_missing_await_on_the_sandbox_fails_the_episode(new_run):
    played = play(new_run(runtime="subprocess"), task("Hasty"))
    assert_failed(played, pb.FAILURE_KIND_TASK, pb.PHASE_SETUP, "without `await`")


def test_reading_a_file_stops_at_its_cap(new_run):
    prompts = [f"$ printf {text} > made\ndone" for text in ("1234", "12345")]
    fits, too_large = play_all(new_run(**BASH), [task("Reader", prompt) for prompt in prompts])
    assert_scored(fits, 4)
    assert_failed(too_large, pb.FAILURE_KIND_TASK, SCORING, "larger than max_bytes")
