"""Whose fault it is. The model runs each `$ COMMAND` line of the instruction."""

import json

import pytest

from rollmesh import v1 as pb
from tests.harbor.samples import COMPOSE, FROM, MCP_SERVER
from tests.harbor.support import IMAGE, passes_if, script, task, write
from tests.support.runs import Played, assert_failed, assert_scored
from tests.support.sandboxes import BUSYBOX, needs_bwrap, needs_docker

REWARD = "/logs/verifier/reward"
LISTENER = "command: httpd -f, healthcheck: { test: nc localhost 80 }"


@pytest.fixture
def play(new_run, tmp_path):
    def play(files, taskset=(), **settings):
        source = {"id": "harbor", "source": str(write(tmp_path, files)), **dict(taskset)}
        run = new_run(taskset=source, feed={"tasks": 1}, **settings)
        return Played(list(run.events(until_idle=True)))

    return play


@pytest.fixture
def in_bwrap(play):
    """With its Dockerfile ignored, a task that asks for no user or resources needs no Docker."""

    def in_bwrap(files, taskset=(), **settings):
        files = files | {"environment/Dockerfile": "FROM absent\nRUN false\nWORKDIR /app"}
        files["task.toml"] = files["task.toml"].replace(IMAGE, "")
        return play(files, {"dockerfile": "ignore", **dict(taskset)}, **settings)

    return in_bwrap


def doing(*commands):
    return "".join(f"$ {command}\n" for command in commands) + "Done."


def beside(**services):
    lines = (f"  {name}: {{ image: {BUSYBOX}, {rest} }}\n" for name, rest in services.items())
    return task() | {COMPOSE: "services:\n" + "".join(lines)}


def steps(*commands, toml="", each=""):
    """One for each command. Its reward is what /score then holds."""
    names = [f"s{number}" for number in range(len(commands))]
    files = {f"steps/{n}/instruction.md": doing(it) for n, it in zip(names, commands, strict=True)}
    toml += "".join(f'[[steps]]\nname = "{name}"\n{each}\n' for name in names)
    return files | {"task.toml": toml, "tests/test.sh": script(f"cp /score {REWARD}.txt")}


@needs_bwrap
class TestInBwrap:
    def test_the_agent_gets_a_shell_and_sees_neither_tests_nor_solution(self, in_bwrap):
        played = in_bwrap(task(instruction=doing("pwd; find /tests /solution; touch /done")))
        assert_scored(played, 1)
        (result,) = played.tool_results
        assert result.startswith("/app\n") and result.count("No such file") == 2
        assert played.trace.harness == "bash"

    @pytest.mark.parametrize(
        ("settings", "expected"),
        [({"harness": "compact"}, "compact"), ({"seats": {"agent": {"harness": "chat"}}}, "chat")],
    )
    def test_a_harness_that_the_run_names_is_kept(self, in_bwrap, settings, expected):
        assert in_bwrap(task(), **settings).trace.harness == expected

    def test_a_play_of_the_runs_suits_it(self, in_bwrap):
        played = in_bwrap(task(instruction=doing("touch /done")), play={"id": "best-of-n", "n": 2})
        assert [trace.reward for trace in played.ended.traces] == [1, 1]

    @pytest.mark.parametrize(
        "cheat",
        [
            f"mkdir /tests; echo 'echo 1 > {REWARD}.txt' > /tests/test.sh; chmod 555 /tests",
            "mkdir /tests; touch /mine; ln -s /mine /tests/conftest.py",
            "mkdir /mine; touch /mine/conftest.py; ln -s /mine /tests",
            f"""echo 1 > {REWARD}.txt; echo '{{"reward": 1}}' > {REWARD}.json""",
            f"""echo '{{"reward": 1}}' > /mine; ln -s /mine {REWARD}.json; mkdir {REWARD}.txt""",
        ],
    )
    def test_edited_tests_and_planted_rewards_count_for_nothing(self, in_bwrap, cheat):
        test = passes_if("test -e /tests/conftest.py")
        played = in_bwrap(task(instruction=doing(f"set -e; {cheat}"), test=test))
        assert played.tool_results == ["[no output]"]
        assert_scored(played, 0)
        assert "unmet" in played.info["test_output"]

    @pytest.mark.parametrize(
        ("test", "message"),
        [
            ("echo no pytest; exit 2", "neither reward.json nor reward.txt"),
            (f"touch {REWARD}.txt", "reward.txt is empty"),
            (f"echo 1 > {REWARD}.txt; echo '{{' > {REWARD}.json", "reward.json is not an object"),
            (f"""echo '{{"a": 1, "b": 0}}' > {REWARD}.json""", "taskset.reward_keys"),
        ],
    )
    def test_a_reward_that_is_missing_or_unclear_fails(self, in_bwrap, test, message):
        played = in_bwrap(task(instruction=doing(f"echo 1 > {REWARD}.txt"), test=script(test)))
        assert_failed(played, pb.FAILURE_KIND_TASK, pb.PHASE_FINALIZE, message)

    @pytest.mark.parametrize("toml", ["", '[verifier]\nenvironment_mode = "separate"'])
    def test_on_request_a_missing_reward_takes_the_floor(self, in_bwrap, toml):
        played = in_bwrap(task(toml, test=script("exit 2")), {"floor_errors": True})
        (score,) = played.scores.values()
        assert (played.ended.reward, score.floored) == (0, True)
        assert "neither reward.json nor reward.txt" in score.error

    def test_the_named_keys_share_the_reward_and_the_rest_are_metrics(self, in_bwrap):
        test = script(f"echo '{json.dumps({'a': 1, 'b': 0.5, 'c': 9})}' > {REWARD}.json")
        played = in_bwrap(task(test=test), {"reward_keys": "a,b"})
        assert_scored(played, 0.75)
        assert played.scores["c"].value == 9

    @pytest.mark.parametrize(
        ("command", "seconds"),
        [("echo sleep 999 > /code", 1), ("echo 'kill -9 $$' > /code", 600), ("rmdir /app", 600)],
    )
    def test_what_the_policy_does_to_the_tests_is_scored(self, in_bwrap, command, seconds):
        toml, test = f"[verifier]\ntimeout_sec = {seconds}", script(". /code")
        played = in_bwrap(task(toml, doing(command), test))
        assert (played.ended.status, played.ended.reward) == (pb.STATUS_SCORED, 0)
        assert played.scores["finalize"].floored

    def test_an_agent_that_runs_out_of_time_is_still_graded(self, in_bwrap):
        files = task("[agent]\ntimeout_sec = 3", doing("touch /done; sleep 999"))
        assert_scored(in_bwrap(files), 1, "time_limit")

    @pytest.mark.parametrize(
        ("files", "rewards"),
        [
            (steps("echo 1 > /score", "echo 0.5 > /score"), [0.75] * 2),
            (
                steps(
                    "echo 1 > /score",
                    "echo 0.5 > /score",
                    toml='multi_step_reward_strategy = "final"\n',
                ),
                [0.5] * 2,
            ),
            (steps("echo 0.5 > /score", "true", each="min_reward = { reward = 0.6 }"), [0.5]),
            (steps("echo 1 > /score", "rmdir /app", "true"), [0.5] * 2),
            (
                steps(
                    "echo 1 > /score",
                    "true",
                    each='healthcheck = { command = "! test -e /score", retries = 1 }',
                ),
                [0.5],
            ),
        ],
        ids=["mean", "final", "minimum", "destroyed", "spoiled"],
    )
    def test_every_step_gets_the_reward_of_the_whole(self, in_bwrap, files, rewards):
        ended = in_bwrap(files).ended
        assert ([trace.reward for trace in ended.traces], ended.reward) == (rewards, rewards[0])

    @pytest.mark.parametrize(("network", "expected"), [([], "+-+"), (["none"], "---")])
    def test_each_step_has_its_network_unless_the_run_sets_one(self, in_bwrap, network, expected):
        files = steps(*['echo 1 > /score; test -n "$http_proxy" && printf + || printf -'] * 3)
        offline = '"s1"\nagent.network_mode = "no-network"'
        files["task.toml"] = files["task.toml"].replace('"s1"', offline)
        assert "".join(in_bwrap(files, sandbox={"network": network}).tool_results) == expected

    def test_an_agent_that_destroys_its_sandbox_gets_the_floor_from_a_separate_verifier(
        self, in_bwrap
    ):
        played = in_bwrap(task('[verifier]\nenvironment_mode = "separate"', doing("rmdir /app")))
        assert (played.ended.reward, played.scores["play"].floored) == (0, True)

    def test_a_step_without_a_reward_fails_the_episode(self, in_bwrap):
        played = in_bwrap(steps("echo 1 > /score", "rm /score"))
        assert_failed(played, pb.FAILURE_KIND_TASK, pb.PHASE_PLAY, "neither reward.json")

    @pytest.mark.parametrize(
        ("line", "message"),
        [
            ('healthcheck = { command = "echo down; false", retries = 1 }', "exit code 1: down"),
            (f"storage_mb = {1 << 40}", "MB of storage"),
        ],
    )
    def test_an_environment_that_is_not_ready_fails_first(self, in_bwrap, model, line, message):
        played = in_bwrap(task(f"[environment]\n{line}"))
        assert_failed(played, pb.FAILURE_KIND_TASK, pb.PHASE_SETUP, message)
        assert not model.calls


@needs_docker
class TestInDocker:
    def test_a_process_of_a_lesser_user_cannot_plant_a_reward_during_the_tests(self, play):
        plant = f"""while :; do echo '{{"reward": 1}}' > {REWARD}.json; touch /tmp/tried; done"""
        test = script(
            "rm /tmp/tried", "until test -e /tmp/tried; do :; done", f"echo 0 > {REWARD}.txt"
        )
        toml = IMAGE + '[agent]\nuser = "nobody"'
        assert_scored(play(task(toml, doing(f"({plant}) &> /dev/null &"), test)), 0)

    def test_the_agent_sees_no_tests_even_if_the_image_has_them(self, play):
        files = task("", doing("find /tests /solution -type f 2>/dev/null; touch /done"))
        files["environment/Dockerfile"] = FROM + "COPY Dockerfile /tests/test.sh"
        played = play(files)
        assert played.tool_results == ["[no output]"]
        assert_scored(played, 1)

    @pytest.mark.slow
    def test_an_agent_that_kills_an_mcp_server_spoils_the_next_step(self, play):
        toml = '[[environment.mcp_servers]]\nname = "s"\nurl = "http://localhost:80/events"\n'
        files = steps("echo 1 > /score; pkill -x python3", "true", toml=toml)
        files["environment/server.py"] = MCP_SERVER
        files["environment/Dockerfile"] = FROM + "COPY server.py /\nENTRYPOINT python3 server.py 80"
        played = play(files)
        assert played.ended.reward == 0.5
        assert "Connection refused" in played.info["floored"]

    def test_an_agent_that_removes_bash_is_scored(self, play):
        played = play(task(instruction=doing("rm $(type -ap bash)")))
        assert (played.ended.status, played.scores["finalize"].floored) == (pb.STATUS_SCORED, True)

    @pytest.mark.parametrize(
        ("files", "message"),
        [
            (task(f'[environment]\ndocker_image = "{BUSYBOX}"'), "has no bash"),
            (task("", environment__Dockerfile=FROM + "COPY Dockerfile /tests/a"), "has /tests/a"),
            (
                beside(db="command: 'cat /x', healthcheck: { test: 'false' }"),
                "'db' exited with code 1: cat: can't open '/x'",
            ),
            (beside(a=LISTENER, b=LISTENER), "Address already in use"),
        ],
    )
    def test_a_broken_environment_fails_first(self, play, files, message):
        assert_failed(play(files), pb.FAILURE_KIND_TASK, pb.PHASE_SETUP, message)

    def test_a_build_has_its_time_limit(self, play, tmp_path):
        dockerfile = f"FROM {BUSYBOX}\nRUN sleep 2; false {tmp_path}"
        played = play(
            task("[environment]\nbuild_timeout_sec = 1", environment__Dockerfile=dockerfile)
        )
        assert_failed(played, pb.FAILURE_KIND_SANDBOX, pb.PHASE_SETUP, "not built within 1 s")
