"""How each contender is asked to run a workload, and how its results are read."""

import json
import shlex
import sys
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Protocol

from benchmarks.measure import Command
from benchmarks.workloads import Workload
from benchmarks.workspace import ENVIRONMENT, PEER_SOURCE, PEER_VENV, TOKENIZER

OUTPUT = "output"
"""Where a contender stores its run, within the folder that it is started in."""
PROGRAM = Path(sys.executable).with_name("rollmesh")
_AGENT = shlex.join([sys.executable, "-I", "-S", str(Path(__file__).with_name("agent.py"))])


class Contender(Protocol):
    @property
    def name(self) -> str: ...

    def sized(self, workload: Workload) -> Workload | None:
        """The workload, with as many episodes as this contender is given, if it takes part."""

    def command(self, workload: Workload, base_url: str, folder: Path) -> Command: ...

    def solved(self, folder: Path) -> bool:
        """Whether every episode was scored with reward 1."""

    def role(self, argv: list[str]) -> str | None:
        """Names one of its own processes, as opposed to an agent or a command."""


@dataclass(frozen=True)
class Rollmesh:
    name: str
    has_outside_agent: bool = False

    def sized(self, workload: Workload) -> Workload | None:
        return None if self.has_outside_agent and not workload.commands else workload

    def command(self, workload: Workload, base_url: str, folder: Path) -> Command:
        argv: list[str | Path] = [
            *(PROGRAM, "eval", Path(__file__).with_name("taskset.py")),
            *("-m", "mock", "--base-url", base_url, "-c", str(workload.concurrency)),
            *("--set", f"taskset.script={workload.script}"),
            *("--set", f"taskset.episodes={workload.episodes}"),
            *("-o", folder / OUTPUT, "--json"),
        ]
        if self.has_outside_agent:
            argv += ["--harness", "command", "--set", f"harness.command={_AGENT}"]
        elif workload.commands:
            argv += ["--harness", "bash"]
        if workload.commands:
            argv += ["--runtime", "subprocess"]
        if workload.tokens:
            argv += ["--engine", "vllm", "--tokenizer", TOKENIZER]
            argv += ["--set", f"limits.turns={workload.turns}"]
        return Command(argv, ENVIRONMENT)

    def solved(self, folder: Path) -> bool:
        summary = json.loads((folder / "stdout").read_text())
        return bool(summary["scored"] == summary["episodes"] and summary["reward_mean"] == 1)

    def role(self, argv: list[str]) -> str | None:
        match argv:
            case [_, program, *_] if program == str(PROGRAM):
                return "CLI"
            case [*_, "-m", "rollmesh.cli.service", spec, _]:
                name: str = json.loads(spec)["service"]
                return name if name in ("coordinator", "runtime") else f"{name} supervisor"
            case [*_, "-m", "rollmesh.runtime.scratch", _]:
                return "runtime janitor"
            case [*_, "-m", module] if module.startswith("rollmesh."):
                return module.removeprefix("rollmesh.").replace(".", " ")
        return None


@dataclass(frozen=True)
class Peer:
    name: str
    chat_harness: str
    bash_harness: str
    max_episodes: int = sys.maxsize

    def sized(self, workload: Workload) -> Workload:
        return replace(workload, episodes=min(workload.episodes, self.max_episodes))

    def command(self, workload: Workload, base_url: str, folder: Path) -> Command:
        config = folder / "eval.json"
        config.write_text(json.dumps(self._config(workload, base_url, folder)))
        return Command(
            [PEER_VENV / "bin/vf-eval", "@", config, "--no-push"],
            ENVIRONMENT | {"PYTHONPATH": str(PEER_SOURCE)},
        )

    def solved(self, folder: Path) -> bool:
        lines = (folder / OUTPUT / "run/traces.jsonl").read_bytes().splitlines()
        return bool(lines) and all(_solved(json.loads(line)) for line in lines)

    def role(self, argv: list[str]) -> str | None:
        return "host" if "--no-push" in argv else None

    def _config(self, workload: Workload, base_url: str, folder: Path) -> dict[str, Any]:
        client: dict[str, Any] = {"base_url": base_url, "api_key_var": "OPENAI_API_KEY"}
        if workload.tokens:
            client |= {"type": "train", "renderer": {"name": "qwen3"}}
            client |= {"renderer_model_name": str(TOKENIZER)}
        taskset = {"id": "bench_taskset", "script": workload.script, "episodes": workload.episodes}
        agent = {
            "harness": {"id": self.bash_harness if workload.commands else self.chat_harness},
            "runtime": {"type": "subprocess"},  # the default is a remote sandbox
            "timeout": {"rollout": None},
        }
        return {
            "env": {"taskset": taskset, "agent": agent},
            "model": "mock",
            "client": client,
            "max_concurrent": workload.concurrency,
            "push": False,  # the default uploads the run
            "rich": None,
            "output_dir": str(folder / OUTPUT),
            "run": {"name": "run"},
        }


def _solved(episode: dict[str, Any]) -> bool:
    rewards = [reward for trace in episode["traces"] for reward in trace["rewards"].values()]
    return bool(episode["ok"]) and [reward and reward["score"] for reward in rewards] == [1]


ROLLMESH = Rollmesh("rollmesh")
GATEWAY = Rollmesh("gateway", has_outside_agent=True)
LEAN = Peer("lean", chat_harness="lean_harness", bash_harness="lean_harness")
# It starts a Python program for each episode, so thousands would take most of an hour.
STOCK = Peer("stock", chat_harness="null", bash_harness="bash", max_episodes=64)
CONTENDERS: dict[str, Contender] = {each.name: each for each in (ROLLMESH, GATEWAY, LEAN, STOCK)}
