"""Shorthands for making runs and reading what they logged."""

import json
from dataclasses import dataclass
from pathlib import Path

from rollmesh import v1 as pb
from rollmesh.testing import Answer

HERE = Path(__file__).parent
TASKS = str(HERE / "tasks.py")
HARNESSES = str(HERE / "harnesses.py")
BASH = {"harness": "bash", "runtime": "subprocess"}


def obedient(call):
    """Runs each `$ COMMAND` line of the prompt in turn, and then says the last line."""
    commands = [line[2:] for line in call.prompt.splitlines() if line.startswith("$ ")]
    if call.turn < len(commands):
        return bash(commands[call.turn])
    return call.prompt.splitlines()[-1]


def bash(command):
    return Answer(tool_calls=[("bash", json.dumps({"command": command}))])


def task(class_name="Echo", prompt="hello", **fields):
    return pb.Task(class_name=class_name, data_json=json.dumps({"prompt": prompt, **fields}))


@dataclass
class Played:
    events: list

    def of(self, kind):
        return [getattr(event, kind) for event in self.events if event.HasField(kind)]

    @property
    def ended(self):
        (ended,) = self.of("episode_ended")
        return ended

    @property
    def trace(self):
        (trace,) = self.ended.traces
        return trace

    @property
    def scores(self):
        return {score.name: score for score in self.trace.scores}

    @property
    def info(self):
        return json.loads(self.trace.info_json)

    @property
    def nodes(self):
        return self.of("node")

    @property
    def tool_results(self):
        return [node.message.content for node in self.nodes if node.message.role == "tool"]


def play_all(run, tasks, size=1):
    after = run.state().last_seq
    ids = run.submit(tasks, size)
    events = list(run.events(after, until_idle=True))
    return [Played([event for event in events if event.group_id == id]) for id in ids]


def play(run, one_task=None, size=1):
    return play_all(run, [one_task or task()], size)[0]


def samples_of(run):
    return [sample for group in run.groups(until_idle=True) for sample in group.samples]


def assert_failed(played, kind, phase, text=""):
    ended = played.ended
    assert ended.status == pb.STATUS_FAILED
    assert (ended.failure.kind, ended.failure.phase) == (kind, phase), ended.failure
    assert text in ended.failure.message
    assert not ended.HasField("reward")
    assert not any(trace.HasField("reward") for trace in ended.traces)


def assert_scored(played, reward, stop_reason="completed"):
    assert played.ended.status == pb.STATUS_SCORED, played.ended.failure
    assert (played.ended.reward, played.trace.stop_reason) == (reward, stop_reason)
    assert played.trace.truncated == stop_reason.endswith("_limit")
