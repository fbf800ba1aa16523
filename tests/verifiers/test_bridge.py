import json

import pytest

from rollmesh import v1 as pb
from rollmesh.core.errors import InputError
from tests.support.cluster import eventually, rollmesh
from tests.support.runs import assert_failed, assert_scored
from tests.support.sandboxes import needs_agents, needs_bwrap
from tests.verifiers.script import script, use
from tests.verifiers.support import PACKAGES, play_through

pytestmark = needs_agents

BASH = {"agent": {"harness": {"id": "bash"}}}
COPY = "$ cp copy.txt answer.txt"
DESTROY = '$ rm -rf "$PWD"\n$ true'


def odd(kind, *rows, **env):
    rows = [{"prompt": row} if isinstance(row, str) else row for row in rows]
    return {"taskset": {"kind": kind, "rows": rows}} | env


def test_setup_the_agent_and_rewards_share_a_sandbox(new_run):
    right = f"{COPY}\n$ echo 'test $GREETING' > check.sh\n$ echo $GREETING | wc -c\nDone."
    run = new_run("oddities", odd("Script", right, "Done.", **BASH), runtime="subprocess")
    solved, idle = play_through(run)
    assert_scored(solved, 2)
    assert solved.tool_results[-1].strip() == "20"
    assert not any(b"hello-from-the-task" in event.SerializeToString() for event in solved.events)
    assert_scored(idle, -1)


def test_an_env_lends_one_sandbox_to_two_agents(new_run):
    right = f"{COPY}\n$ echo $GREETING | wc -c\nDone."
    env = odd("Script", right, f"{DESTROY}\nDone.", shared=True, **BASH)
    played, wrecked = play_through(new_run("oddities", env, runtime="subprocess"))
    assert [trace.reward for trace in played.ended.traces] == [1, 1], played.ended.failure
    assert played.tool_results[-1].strip() == "20"
    assert_scored(wrecked, 0, "sandbox_died")


@needs_bwrap
def test_their_isolated_verifier_gets_only_the_artifacts(new_run):
    prompt = "$ touch answer.txt other.txt\nDone."
    row = {"prompt": prompt, "artifacts": [{"source": "answer.txt"}], "network_allow": []}
    env = odd("Delivered", row, id="isolated-verifier", verifier={"retries": 0}, **BASH)
    assert_scored(*play_through(new_run("oddities", env, runtime="bwrap")), 1)


@pytest.mark.parametrize(
    ("kind", "text"), [("Contained", "needs a container"), ("Restoring", "refusing to restore")]
)
def test_a_task_that_needs_a_container_is_not_given_the_host(new_run, model, kind, text):
    (played,) = play_through(new_run("oddities", odd(kind, "a"), runtime="subprocess"))
    assert_failed(played, pb.FAILURE_KIND_TASK, pb.PHASE_PLAY, text)
    assert not model.calls


@pytest.mark.parametrize(
    ("limit", "reason"),
    [
        ({"max_turns": 1}, "turn_limit"),
        ({"max_output_tokens": 1}, "max_output_tokens"),
        ({"timeout": {"rollout": 2}}, "time_limit"),
    ],
)
def test_an_agent_that_reaches_their_limits_is_scored(new_run, limit, reason):
    last = "\n$ sleep 600" * (reason == "time_limit")
    env = odd("Script", f"{COPY}{last}\nDone.", agent=BASH["agent"] | limit)
    (played,) = play_through(new_run("oddities", env, runtime="subprocess"))
    assert (played.ended.reward, played.trace.stop_reason) == (1, reason), played.ended
    assert played.trace.truncated


def test_a_check_that_the_agent_made_endless_is_scored(new_run):
    row = {"prompt": f"{COPY}\n$ echo 'sleep 600' > check.sh\nDone.", "timeout": {"scoring": 2}}
    (played,) = play_through(new_run("oddities", odd("Script", row, **BASH), runtime="subprocess"))
    assert_scored(played, 0)
    assert played.info["floored"] == "scoring_timeout"


def test_an_agent_that_destroys_its_sandbox_is_scored(new_run):
    env = odd("Script", f"{COPY}\n{DESTROY}\nDone.", **BASH)
    (played,) = play_through(new_run("oddities", env, runtime="subprocess"))
    assert_scored(played, 0, "sandbox_died")
    assert played.info["floored"] == "sandbox_died"


def test_a_task_that_is_more_than_its_data_is_one_object_for_its_episode(new_run, tokenizers):
    server = {"engine": "vllm", "tokenizer": str(tokenizers["stable"])}
    run = new_run("oddities", odd("Live", "one", "two"), model=server)
    for played in play_through(run):
        assert_scored(played, 1)
        assert played.info["tokens"] == [id for node in played.nodes for id in node.token_ids]
    assert [len(group.samples) for group in run.groups(until_idle=True)] == [1, 1]


def assert_all_fail(run, texts):
    """The task after those must still be scored."""
    *failed, fine = play_through(run)
    for played, text in zip(failed, texts, strict=True):
        assert_failed(played, pb.FAILURE_KIND_TASK, played.ended.failure.phase, text)
    assert_scored(fine, 1)


def test_a_crash_in_any_hook_fails_the_episode_even_if_the_env_hides_it(new_run):
    places = ("setup", "request", "response", "finalize", "metric", "reward")
    faults = {place: f"broken {place}" for place in (*places, "Env.run", "Env.finalize")} | {
        "stop": "@stop must return bool",
        "nan": "The reward 'score_it' is nan",
        "none": "NoneType",
        "cancel": "CancelledError",
    }
    assert_all_fail(new_run("oddities", odd("Broken", *faults, "fine")), faults.values())


def test_a_reward_that_overruns_by_itself_fails_the_episode(new_run):
    slow = {"prompt": "slow", "timeout": {"scoring": 0.1}}
    (late,) = play_through(new_run("oddities", odd("Broken", slow)))
    assert_failed(late, pb.FAILURE_KIND_TIMEOUT, pb.PHASE_PLAY, "The scoring of Broken ran out")


def test_a_hosted_default_fails_the_episode_even_if_the_package_catches_the_refusal(new_run):
    faults = {
        "hosted model": "hosted models, which its EvalClientConfig asks for",
        "hosted judge": "hosted models, which its DecisionJudgeConfig asks for",
        "hosted runtime": "a 'prime' runtime",
        "tunnel": "a tunnel",
        "own agent": "an agent that its code makes",
        "judge": "Set taskset.judged=true",
    }
    assert_all_fail(new_run("oddities", odd("Broken", *faults, "fine")), faults.values())


@pytest.mark.slow
def test_a_reward_that_ends_its_process_fails_only_its_own_episode(new_run):
    ended, fine = play_through(new_run("oddities", odd("Broken", "exit", "fine")))
    assert_failed(ended, pb.FAILURE_KIND_CRASH, pb.PHASE_PLAY)
    assert_scored(fine, 1)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "text"),
    [
        ("start", "OSError: no database"),
        ("exit", "The tool server Shaky ended with status 3"),
        ("hosted", "cannot give a tool server verifiers' hosted models"),
    ],
)
def test_a_tool_server_that_ends_fails_the_episode(new_run, model, fault, text):
    model.script = lambda call: "Done." if call.turn else use("shaky_poke", how=fault)
    (played,) = play_through(new_run("oddities", odd("Tooled", fault)))
    assert_failed(played, pb.FAILURE_KIND_TASK, played.ended.failure.phase, text)


def test_loading_takes_settings_as_text_and_keeps_their_keys(new_run):
    rows = json.dumps([{"prompt": "a"}, {"prompt": "b"}])
    tasks = list(new_run("oddities", {"taskset": {"rows": rows}}).tasks())
    assert [task.prompt[0].content for task in tasks] == ["a", "b"]
    again = next(new_run("oddities", odd("Broken", "a", "c")).tasks())
    assert again.key == tasks[0].key != tasks[1].key


def test_their_judges_ask_the_runs_judge(new_run, model):
    def judge_or_policy(call):
        if call.body["model"] == "fake":
            return script(call)
        return "yes" if r"\boxed{0.5}" in call.prompt else "no" if "{5}" in call.prompt else "Hm."

    model.script, model.adapters = judge_or_policy, ["wise"]
    env = {"taskset": {"num_tasks": 3, "task": {"judges": [{"id": "reference", "weight": 2}]}}}
    right, wrong, unread = play_through(new_run("boxed_sums", env, judge="wise"))
    assert_scored(right, 3)
    assert_scored(wrong, 0.2)
    assert [call.reply.content for call in right.trace.judge_calls] == ["yes"]
    assert_failed(unread, pb.FAILURE_KIND_TASK, pb.PHASE_PLAY, "no yes/no verdict")
    with pytest.raises(InputError, match=r"judge\.name"):
        play_through(new_run("boxed_sums", env))


def test_seats_are_trained_as_the_env_says(new_run, model):
    model.script = script
    *_, lost = play_through(new_run("twenty_questions", {"train_keeper": False}))
    assert [(t.seat, t.trainable, t.stop_reason, t.truncated) for t in lost.ended.traces] == [
        ("guesser", True, "turn_limit", True),
        ("keeper", False, "completed", False),
    ]
    assert lost.ended.reward == pytest.approx(-0.3)


def test_their_own_envs_run_and_a_rescoring_keeps_what_they_recorded(new_run, model):
    model.script = script
    run = new_run("boxed_sums", {"id": "best-of-n", "n": 3, "taskset": {"num_tasks": 1}})
    (played,) = play_through(run)
    assert [trace.reward for trace in played.ended.traces] == [1, 1, 1]
    (again,) = (e.episode_rescored for e in run.rescore() if e.HasField("episode_rescored"))
    assert [t.scores for t in again.traces] == [t.scores for t in played.ended.traces]


def test_their_simulated_user_sits_on_another_model_and_is_not_trained(new_run, model):
    def user_or_policy(call):
        if call.body["model"] == "fake":
            return script(call)
        return "###DONE###" if call.turn else "What is 1/4 + 1/4?"

    model.script, model.adapters = user_or_policy, ["wise"]
    env = {"id": "user-sim", "user": {"model": "hosted/any"}, "taskset": {"num_tasks": 1}}
    (played,) = play_through(new_run("boxed_sums", env, judge="wise"))
    seats = {trace.seat: trace.trainable for trace in played.ended.traces}
    assert (played.ended.reward, seats) == (1, {"assistant": True, "user": False}), played.ended


def test_a_cancelled_episode_lets_go_and_the_env_is_stopped(new_run, model, tmp_path):
    log = tmp_path / "log"
    env = odd("Script", "$ sleep 600\nDone.", log=str(log), **BASH)
    run = new_run("oddities", env, runtime="subprocess")
    run.submit(list(run.tasks()), 1)
    eventually(lambda: model.calls)
    run.cancel_all()
    eventually(lambda: log.read_text().split() == ["start", "stop"], 20)


@pytest.mark.parametrize(
    ("module", "env", "text"),
    [
        ("boxed_sums", {"taskset": {"num_taks": 1}}, "taskset.env.taskset.num_taks"),
        ("boxed_sums", {"agent": {"harness": {"id": "openclaw"}}}, "the harness 'openclaw'"),
        ("boxed_sums", {"agent": {"harness": {"search": True}}}, "env.agent.harness.search"),
        ("boxed_sums", {"agent": {"sampling": {"top_p": 0.5}}}, "set seats.agent.sampling"),
        ("boxed_sums", {"agent": {"runtime": {"block": ["a.test"]}}}, "hosts to block"),
        ("boxed_sums", {"retries": {"max_retries": 1}}, "taskset.env.retries"),
        ("corner_shop", {"taskset": {"task": {"tools": {"colocated": True}}}}, "server Till"),
        ("corner_shop", {"taskset": {"catalog": {"runtime": {"type": "modal"}}}}, "'modal'"),
        ("oddities", odd("Broken", {"prompt": "a", "agent_user": "b"}), "`agent_user`"),
        ("oddities", odd("Nonesuch", "a"), "KeyError: 'Nonesuch'"),
        ("nonesuch", {}, "no module 'nonesuch'"),
    ],
)
def test_what_cannot_be_honoured_is_refused_before_any_model_call(new_run, module, env, text):
    with pytest.raises(InputError) as refusal:
        list(new_run(module, env).tasks())
    assert text in str(refusal.value)


def test_hooks_that_a_run_plugs_in_are_refused(new_run):
    with pytest.raises(InputError, match="takes no play, reward"):
        new_run("boxed_sums", rewards={"correct": {"weight": 2}})


@pytest.mark.slow
def test_a_folder_is_evaluated_from_the_command_line(offline_cluster, model, tmp_path):
    model.script = script
    flags = ["--base-url", model.url, "--set", "taskset.env.taskset.num_tasks=2", "--json"]
    flags += ["--server", offline_cluster.address("coordinator")]
    ran = rollmesh("eval", "verifiers:boxed_sums", *flags, "-o", tmp_path / "run", cwd=PACKAGES)
    assert ran.returncode == 0, ran.stderr
    assert json.loads(ran.stdout)["reward_mean"] == pytest.approx(0.6)
    again = rollmesh("eval", "--resume", "-o", tmp_path / "run", "--json")
    assert (json.loads(again.stdout)["scored"], len(model.calls)) == (2, 2), again.stderr
