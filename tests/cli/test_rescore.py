import json

import pytest

from tests.support.cluster import rollmesh

TASKSET = """
import rollmesh as rm

class Write(rm.Task):
    def setup(self, sandbox):
        sandbox.write("given", "2")
        self.state["prepared"] = True
        if self.clean_grading:
            self.sandbox = {{"env": {{"FILE": "made"}}}}

    def finalize(self, trace):
        trace.record_reward("live", 100)

    @rm.reward
    def file(self, sandbox):
        command = "cat $FILE given" if self.clean_grading else "cat made given"
        return int(sandbox.exec(command).stdout) * {factor}

    @rm.reward
    def reply(self, trace):
        assert self.state["prepared"]
        return {reply}

@rm.taskset
def tasks():
    yield Write(prompt="$ printf 1 >made\\nhi", **{fields})
"""
CLEAN = {"artifacts": ["made"], "clean_grading": True}


class Project:
    def __init__(self, folder, model, tokenizer):
        self.file, self.run = folder / "tasks.py", folder / "run"
        self.flags = ["--base-url", model.url, "--engine=vllm", "--tokenizer", tokenizer, "-r2"]
        self.flags += ["--harness=bash", "--runtime=subprocess", "-o", self.run]

    def write(self, fields=CLEAN, factor=1, reply="0"):
        self.file.write_text(TASKSET.format(fields=fields, factor=factor, reply=reply))

    def evaluate(self, *flags):
        return rollmesh("eval", self.file, *self.flags, *flags).returncode

    def rescore(self, *flags):
        result = rollmesh("rescore", self.run, "--json", *flags)
        assert result.stdout, result.stderr
        return result.returncode, json.loads(result.stdout)

    def export(self, *flags):
        return list(map(json.loads, rollmesh("export", self.run, *flags).stdout.splitlines()))


@pytest.fixture
def project(tmp_path, model, tokenizers):
    return Project(tmp_path, model, tokenizers["stable"])


def test_new_rewards_replace_the_old_and_every_earlier_score_stays(project, model, tmp_path):
    project.write()
    assert project.evaluate() == 0
    first, calls = project.export("--format=samples"), len(model.calls)

    project.write(factor=5)
    assert project.rescore()[1]["reward_mean"] == 105
    # Only now do the two episodes differ, by which of them is scored first.
    once = f"(lambda p: p.exists() or p.touch() or 0)(__import__('pathlib').Path('{tmp_path}/m'))"
    project.write(factor=7, reply=once)
    code, figures = project.rescore("-c1")
    assert (code, figures["rescoring"], figures["earlier_reward_mean"]) == (0, 2, 105)

    for row in project.export():
        assert [earlier["reward"] for earlier in row["earlier"]] == [101, 105]
    samples = project.export("--format=samples")
    assert sorted((s["reward"], s["advantage"]) for s in samples) == [(107, -0.5), (108, 0.5)]
    assert [s["token_ids"] for s in samples] == [s["token_ids"] for s in first]
    assert project.export("--format=samples", "--rescoring=0") == first
    assert len(model.calls) == calls

    shown = rollmesh("show", project.run, "--artifacts", tmp_path / "saved").stdout
    assert "scored, reward 101" in shown
    assert [path.read_text() for path in tmp_path.glob("saved/*/made")] == ["1"]


def test_a_broken_reward_is_a_failure_either_way_and_never_a_zero(project):
    project.write(reply="1 / 0")
    assert project.evaluate() == 1
    project.write()
    code, figures = project.rescore()
    assert (code, figures["reward_mean"], figures["earlier_reward_mean"]) == (0, 101, None)
    assert project.export()[0]["policy_version"] == 0
    project.write(reply="1 / 0")
    assert project.rescore()[0] == 1
    row = project.export()[0]
    assert (row["reward"], [each["status"] for each in row["earlier"]]) == (
        None,
        ["failed", "scored"],
    )


@pytest.mark.parametrize(
    ("fields", "reward", "kept"), [({"artifacts": ["made"]}, 100 + 12 * 2 + 3, 2), ({}, 115, 4)]
)
def test_without_clean_grading_the_sandbox_is_rebuilt_or_its_scores_kept(
    project, fields, reward, kept
):
    project.write(fields)
    assert project.evaluate() == 0
    project.write(fields, factor=2, reply="3")
    figures = project.rescore()[1]
    assert (figures["reward_mean"], figures["kept_scores"]) == (reward, kept)


def test_a_servers_run_is_rescored_there_from_a_moved_taskset(project, cluster, tmp_path):
    project.write()
    assert project.evaluate("--server", cluster.address("coordinator")) == 0
    project.file.unlink()
    refused = rollmesh("rescore", project.run)
    assert (refused.returncode, "Cannot read" in refused.stderr) == (2, True)

    project.file = tmp_path / "moved.py"
    project.write(factor=3)
    figures = project.rescore("--taskset", project.file)[1]
    assert cluster.client.run(figures["run"]).state().rescorings == 1
    assert [row["reward"] for row in project.export()] == [103, 103]
    assert "Saved made" in rollmesh("show", project.run, "--artifacts", tmp_path / "saved").stdout


def test_a_rescoring_that_is_cut_off_changes_nothing(project, cluster):
    project.write()
    project.flags += ["-r8", "-c1"]
    project.flags.remove("-r2")
    assert project.evaluate("--server", cluster.address("coordinator")) == 0
    run = cluster.client.run(project.export()[0]["run"])
    project.write(factor=3)
    events = run.rescore()
    assert next(events).episode_rescored.reward == 103
    events.close()

    def rewards():
        rows = rollmesh("export", cluster.store, "--run", run.id).stdout.splitlines()
        return {json.loads(row)["reward"] for row in rows}

    assert rewards() == {101}
    project.write(factor=4)
    assert len(list(run.rescore())) == 9
    assert rewards() == {104}
    assert {sample.reward for group in run.groups(until_idle=True) for sample in group.samples} == {
        101
    }


def test_clean_grading_that_is_added_later_does_not_grade_an_empty_sandbox(project):
    project.write({})
    assert project.evaluate() == 0
    source = project.file.read_text()
    project.file.write_text(source.replace("Task):\n", "Task):\n    clean_grading: bool = True\n"))
    figures = project.rescore()[1]
    assert (figures["reward_mean"], figures["kept_scores"]) == (112, 4)
