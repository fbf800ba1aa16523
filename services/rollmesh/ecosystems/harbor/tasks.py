"""The two kinds of Harbor task: one that a single sandbox sees through, and one that needs more."""

import asyncio
from contextlib import AsyncExitStack, ExitStack
from typing import Any

import pydantic

from rollmesh.core.errors import InputError, SandboxDied, SandboxOverran, explain
from rollmesh.core.hooks import NO_SOLUTION, solution
from rollmesh.core.mcp_server import McpServer
from rollmesh.core.task import Task
from rollmesh.core.trace import Trace
from rollmesh.ecosystems.harbor import grading, moving, plan, rewards, starting
from rollmesh.ecosystems.harbor.config import MAIN
from rollmesh.ecosystems.harbor.files import Folder
from rollmesh.ecosystems.harbor.variables import Variables, fill_all
from rollmesh.rpc.sandbox import Sandbox
from rollmesh.taskset.agents import Agents

# For starting and for moving files, on top of the task's own time limits.
_SPARE_SECONDS = 600
_SOLUTION_SECONDS = 3600


class HarborTask(Task):
    plan: plan.Plan
    step: int = 0
    servers: list[McpServer] = pydantic.Field(default_factory=list)
    """Those that run in the sandbox, on their standard streams."""
    metadata: dict[str, Any] = pydantic.Field(default_factory=dict)

    @solution
    async def solve(self, sandbox: Sandbox) -> str:
        step, variables = self.plan.steps[self.step], Variables(self.plan.allowed)
        if not step.solution:
            raise InputError(f"With no solution/solve.sh, the task {self.id!r} {NO_SOLUTION}")
        env = fill_all(variables.table(self.plan.solution_env, "solution.env"))
        files = await asyncio.to_thread(
            Folder(self.plan.folder).select, [step.solution], ignoring=True
        )
        await moving.put(sandbox, files, "/solution")
        ran = await sandbox.exec(
            ["bash", "-c", "/solution/solve.sh"],
            env={"DEBIAN_FRONTEND": "noninteractive"} | env,
            timeout=step.seconds or _SOLUTION_SECONDS,
            merge_stderr=True,
        )
        return f"solve.sh exited with code {ran.exit_code}: {starting.tail(ran.stdout)}"


class Single(HarborTask):
    """One step, graded where the agent worked. It has no `play`, so any of the run's suits it."""

    async def setup(self, sandbox: Sandbox) -> None:
        await starting.start(sandbox, self.plan.box, self.plan)
        await grading.hide_tests(sandbox, self.plan)

    async def finalize(self, trace: Trace, sandbox: Sandbox) -> None:
        given = await grading.grade_in_place(sandbox, self.plan.steps[0], self.plan, trace)
        rewards.record(trace, given, self.plan.reward_keys)


class VerifierBox(Task):
    """It only says what sandbox a separate verifier gets."""


class Staged(HarborTask):
    """Each step is a new agent with a trace of its own, and all get the reward of the whole."""

    async def play(self, agents: Agents) -> None:
        traces: list[Trace] = []
        results: list[rewards.Rewards] = []
        async with AsyncExitStack() as held:
            sandbox = await held.enter_async_context(agents.sandbox())
            await sandbox.update(network=self.plan.box.network)
            await starting.start(sandbox, self.plan.box, self.plan)
            await grading.hide_tests(sandbox, self.plan)
            for index, step in enumerate(self.plan.steps):
                try:
                    traces.append(await self._act(agents, sandbox, index))
                    results.append(await self._grade(agents, sandbox, step, traces[-1], held))
                except (SandboxDied, SandboxOverran, starting.Spoiled) as error:
                    if not traces:
                        raise InputError(str(error)) from None
                    traces[-1].info["floored"] = explain(error)
                    results.append({})
                    break
                if step.name:
                    traces[-1].info |= {"step": step.name, "step_rewards": results[-1]}
                if not rewards.reaches(results[-1], step.min_reward):
                    break
        whole = rewards.combine(results, self.plan.strategy)
        for trace in traces:
            rewards.record(trace, whole, self.plan.reward_keys)
        if not whole:  # so that the summary counts it among the floors
            raise SandboxDied(traces[-1].info["floored"])

    async def _act(self, agents: Agents, sandbox: Sandbox, index: int) -> Trace:
        step = self.plan.steps[index]
        if index:
            await grading.clear(sandbox)
            await sandbox.update(network=self.plan.box.network)
        await starting.prepare(sandbox, step, self.plan)
        await sandbox.update(network=step.network)
        async with AsyncExitStack() as connections:
            tools = []
            if self.plan.servers:
                from rollmesh.ecosystems.harbor.servers import open_tools  # the SDK is slow to load

                tools = await open_tools(sandbox, self.plan, connections)
            task = self.with_fields(**_fields_of_step(self.plan, index))
            return await agents.agent.run(task, sandbox=sandbox, tools=tools)

    async def _grade(
        self, agents: Agents, sandbox: Sandbox, step: plan.Step, trace: Trace, held: AsyncExitStack
    ) -> rewards.Rewards:
        if not (box := step.grading.box):
            return await grading.grade_in_place(sandbox, step, self.plan, trace)
        is_last = step is self.plan.steps[-1]
        with ExitStack() as files:
            parcels = await grading.gather(sandbox, step.grading, trace, files, is_last=is_last)
            if is_last:
                await held.aclose()  # first, or a full runtime would wait for itself
            async with agents.sandbox(VerifierBox(**box.task_fields), unattended=True) as apart:
                await starting.start(apart, box, self.plan)
                return await grading.grade_apart(apart, step.grading, self.plan, trace, parcels)


def make(name: str, whole: plan.Plan, servers: list[McpServer], metadata: dict[str, Any]) -> Task:
    first = whole.steps[0]
    kind = Staged if first.name or first.grading.box or whole.servers else Single
    fields = whole.box.task_fields | _fields_of_step(whole, 0)
    fields["sandbox"] = fields["sandbox"] | {"network": first.network}
    fields["sandbox"] |= {"user": first.user} if first.user else {}
    return kind(id=name, plan=whole, servers=servers, metadata=metadata, needs_shell=True, **fields)


def _fields_of_step(whole: plan.Plan, index: int) -> dict[str, Any]:
    step = whole.steps[index]
    limits = {"hook_seconds": _SPARE_SECONDS + max(map(_seconds_of_hooks, whole.steps))}
    limits |= {"seconds": step.seconds} if step.seconds else {}
    whole_ones = (it for it in step.grading.artifacts if it.service == MAIN and not it.exclude)
    # A file could hold a host's variable, and nothing masks files.
    artifacts = [] if whole.secrets else list(dict.fromkeys(each.source for each in whole_ones))
    return {"step": index, "prompt": step.instruction, "limits": limits, "artifacts": artifacts}


def _seconds_of_hooks(step: plan.Step) -> float:
    graded = step.grading.seconds + sum(each.timeout_sec for each in step.grading.collect)
    return max(graded, step.seconds or _SOLUTION_SECONDS)
