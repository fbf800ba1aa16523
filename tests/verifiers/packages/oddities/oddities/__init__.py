"""What the other three don't do. It depends on them, so that one environment serves all tests."""

import asyncio
import contextlib
import threading
from pathlib import Path

import verifiers.v1 as vf

__all__ = ["OddEnv", "OddTaskset"]


class Script(vf.Task):
    def runtime_env(self) -> dict[str, str]:
        return {"GREETING": "hello-from-the-task"}

    async def setup(self, runtime: vf.Runtime) -> None:
        await runtime.write("question.txt", b"forty-two")
        await runtime.run_background(["cp", "question.txt", "copy.txt"], {}, "copy.log")

    @vf.reward
    async def copied(self, runtime: vf.Runtime) -> float:
        try:
            return float(await runtime.read("answer.txt") == b"forty-two")
        except vf.SandboxError as error:
            if not isinstance(error, FileNotFoundError):
                raise
            return -1

    @vf.reward
    async def checked(self, runtime: vf.Runtime) -> float:
        return float((await runtime.run(["sh", "check.sh"], {})).exit_code == 0)


class Live(vf.Task):
    def __init__(self, data, config):
        super().__init__(data, config)
        self.lock, self.steps = threading.Lock(), ()

    async def setup(self) -> None:
        self.steps += ("setup",)

    @vf.stop
    def note(self, trace: vf.Trace) -> bool:
        self.steps += ("stop",)
        return False

    @vf.reward
    async def same_object(self, trace: vf.Trace) -> float:
        trace.info["tokens"] = trace.branches[0].token_ids
        return float(self.steps == ("setup", "stop"))


class Broken(vf.Task):
    @vf.stop
    def picky(self, trace: vf.Trace) -> bool:
        return {"stop": None}.get(self.data.prompt, False)

    @vf.reward
    async def score_it(self) -> float:
        match self.data.prompt:
            case "nan":
                return float("nan")
            case "slow":
                await asyncio.sleep(60)
            case "hosted model":
                with contextlib.suppress(Exception):
                    vf.resolve_client(vf.EvalClientConfig())
            case "hosted runtime":
                from verifiers.v1.runtimes import make_runtime

                make_runtime(vf.PrimeConfig())
            case "own agent":
                await vf.make_agent(vf.AgentConfig(model="other")).run(self)
            case "judge":
                await vf.Judge().complete("Well?")
            case "raise":
                raise KeyError("no such answer")
        return 1


class OddTasksetConfig(vf.TasksetConfig):
    kind: str = "Broken"
    rows: list[dict] = []


class OddTaskset(vf.Taskset[vf.Task, OddTasksetConfig]):
    def load(self):
        cls = {"Script": Script, "Live": Live, "Broken": Broken}[self.config.kind]
        return [cls(vf.TaskData(**row), self.config.task) for row in self.config.rows]


class OddConfig(vf.EnvConfig):
    agent: vf.AgentConfig = vf.AgentConfig()
    shared: bool = False
    log: str = ""


class OddEnv(vf.Env[OddConfig]):
    async def start(self) -> None:
        self._note("start")

    async def stop(self) -> None:
        self._note("stop")

    async def run(self, task: vf.Task, agents: vf.Agents) -> None:
        if self.config.shared:
            async with agents.agent.provision(task) as box:
                await agents.agent.run(task, runtime=box)
                await agents.agent.run(task.with_data(prompt="nothing more"), runtime=box)
        elif not (trace := await agents.agent.run(task)).ok:
            trace.ok, trace.rewards = True, {}  # which must not pass for a reward of 0

    def _note(self, word: str) -> None:
        if self.config.log:
            with Path(self.config.log).open("a") as log:
                print(word, file=log)
