"""What is played: the runs, their tasks, and the right ending of each.

Each line of a prompt tells the model what to do in one turn: see model.py.
"""

import shlex
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from rollmesh import v1 as pb
from tests.support.runs import task
from tests.support.sandboxes import PYTHON

HERE = Path(__file__).parent
TASKS = str(HERE / "tasks.py")
GROUP_SIZE = 2


@dataclass(frozen=True)
class Case:
    task: pb.Task
    endings: dict[str, tuple[int, str]]
    """The reward and the stop reason of each seat."""


def case(class_name, lines, reward, stop_reason="completed", **fields):
    return Case(task(class_name, "\n".join(lines), **fields), {"agent": (reward, stop_reason)})


def chat(n):
    return case("Said", [f"say: {n}"], n)


def chat_with_def_reward(n):
    return case("SaidPlainly", [f"say: {n}"], n)


def tools_and_hooks(n):
    lines = [f"double: {100 + n}", "keep: 13", f"keep: {100 + n}", "sum:"]
    return case("Tooled", lines, 3 * (100 + n) + 1)


def stopped_by_a_hook(n):
    return case("Tooled", [f"keep: {100 + n}", f"say: enough {n}"], 100 + 2 * n, "said_enough")


def out_of_turns(n):
    turns = 1 + n % 3
    return case(
        "Long",
        ["say: more"],
        turns,
        "turn_limit",
        follow_ups=["say: more"] * 3,
        limits={"turns": turns},
    )


def out_of_context(n):
    return case("Long", ["ramble:"], 1, "context_limit")


def bash(n):
    return case("Shelled", [f"bash: echo {n} > n; echo 1", "bash: sleep 0.1; cat n", "sum:"], n + 1)


def sandbox_hooks(n, pause=""):
    lines = ["bash: cp given made; echo 1", f"{pause}peek: made", "sum:"]
    return case("Filed", lines, 2 * n + 1, given=n)


def sandbox_def_reward(n):
    return case("FiledPlainly", [f"bash: echo {n} > made; echo 1", "sum:"], n + 1)


def destroyed_sandbox(n):
    lines = ['bash: rm -r "$PWD"', "bash: true"]
    return case("Filed", lines, -n, "sandbox_died", given=n, floor=-n)


def play(n):
    endings = {"first": (2 * n + 3, "completed"), "second": (2 * n + 2, "completed")}
    return Case(task("Relayed", f"say: {n}"), endings)


def outside_agent(n):
    return case("Said", [f"triple: {n}", "triple: 1", "sum:"], 3 * n + 3)


def hostage(n):
    """It has a sandbox, an agent and a live task while the model holds it for the next faults."""
    return sandbox_hooks(n, pause="wait ")


@dataclass(frozen=True)
class Lane:
    """One run."""

    name: str
    weights: dict[Callable[[int], Case], float]
    """How often each kind of task is drawn, among those of all lanes."""
    settings: dict = field(default_factory=dict)


def program(python):
    source = (HERE / "agent.py").read_text()
    return {"id": "command", "command": f"exec {python} -IS -c {shlex.quote(source)}"}


LOOPS = Lane(
    "loops",
    {
        chat: 28,
        chat_with_def_reward: 14,
        tools_and_hooks: 12,
        stopped_by_a_hook: 4,
        out_of_turns: 4,
        out_of_context: 1,
        bash: 8,
        sandbox_hooks: 6,
        sandbox_def_reward: 3,
        destroyed_sandbox: 1,
        play: 6,
    },
    {"runtime": "subprocess", "concurrency": 32},
)
GATEWAY = Lane(
    "gateway",
    {outside_agent: 2.5},
    {"runtime": "subprocess", "harness": program(sys.executable), "concurrency": 2},
)
BWRAP = Lane("bwrap", {bash: 0.6, sandbox_hooks: 1}, {"runtime": "bwrap", "concurrency": 2})
BWRAP_GATEWAY = Lane(
    "bwrap-gateway",
    {outside_agent: 0.4},
    {"runtime": "bwrap", "harness": program("python3"), "concurrency": 2},
)
DOCKER = Lane(
    "docker",
    {sandbox_hooks: 0.5},
    {"runtime": {"id": "docker", "image": PYTHON}, "concurrency": 2},
)
