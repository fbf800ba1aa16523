"""What the other three don't do. It depends on them, so that one environment serves all tests."""

import asyncio
import contextlib
import sys
import threading
from pathlib import Path

import verifiers.v1 as vf
from verifiers.v1.clients.base import build_async_openai
from verifiers.v1.interception.tunnel import PrimeTunnel
from verifiers.v1.judges.decision import DecisionJudgeConfig
from verifiers.v1.runtimes import make_runtime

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


class Contained(Script):
    NEEDS_CONTAINER = True


class Restoring(vf.Task):
    async def setup(self, runtime: vf.Runtime) -> None:
        await vf.restore(runtime, {f"{runtime.config.workdir}/answer.txt": None})


class Delivered(vf.Task):
    @vf.reward
    async def only_the_artifact(self, runtime: vf.Runtime) -> float:
        return float((await runtime.run(["ls"], {})).stdout.split() == ["answer.txt"])


class Tooled(vf.Task):
    @classmethod
    def toolsets(cls, config):
        from oddities.shaky import Shaky

        return [Shaky(vf.ToolsetConfig())]


def fail_at(task: vf.Task, place: str) -> None:
    if task.data.prompt == place:
        raise KeyError(f"broken {place}")


class Broken(vf.Task):
    async def setup(self) -> None:
        fail_at(self, "setup")

    @vf.intercept
    def before(self, request: vf.Request) -> None:
        fail_at(self, "request")

    @vf.intercept
    def after(self, response: vf.Response) -> None:
        fail_at(self, "response")

    @vf.stop
    def picky(self, trace: vf.Trace) -> bool:
        return {"stop": None}.get(self.data.prompt, False)

    async def finalize(self) -> None:
        fail_at(self, "finalize")

    @vf.metric
    async def measure(self) -> float:
        fail_at(self, "metric")
        return 1

    @vf.reward
    async def score_it(self) -> float:
        fail_at(self, "reward")
        with contextlib.suppress(Exception):
            await self._ask_for_too_much()
        match self.data.prompt:
            case "nan":
                return float("nan")
            case "none":
                return None
            case "slow":
                await asyncio.sleep(60)
            case "cancel":
                raise asyncio.CancelledError
            case "exit":
                sys.exit(0)
        return 1

    async def _ask_for_too_much(self) -> None:
        """Even with no guard, none of these would send anything to a hosted service."""
        match self.data.prompt:
            case "hosted model":
                vf.resolve_client(vf.EvalClientConfig())
            case "hosted judge":
                build_async_openai(DecisionJudgeConfig())
            case "hosted runtime":
                make_runtime(vf.PrimeConfig())
            case "tunnel":
                PrimeTunnel()
            case "own agent":
                nowhere = vf.EvalClientConfig(base_url="unused:")
                config = vf.AgentConfig(model="a", client=nowhere, runtime=vf.SubprocessConfig())
                await vf.make_agent(config).run(self)
            case "judge":
                await vf.Judge(vf.JudgeConfig(base_url="unused:")).complete("Well?")


class OddTasksetConfig(vf.TasksetConfig):
    kind: str = "Broken"
    rows: list[dict] = []


class OddTaskset(vf.Taskset[vf.Task, OddTasksetConfig]):
    def load(self):
        cls = globals()[self.config.kind]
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
        fail_at(task, "Env.run")

    async def finalize(self, task: vf.Task, episode: vf.Episode) -> None:
        fail_at(task, "Env.finalize")

    def _note(self, word: str) -> None:
        if self.config.log:
            with Path(self.config.log).open("a") as log:
                print(word, file=log)
