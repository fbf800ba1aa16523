"""Tasks whose hooks are coroutines, so that they share their workers with the bad jobs."""

import asyncio
from pathlib import Path

import rollmesh as rm


class Plain(rm.Task):
    @rm.reward
    async def replied(self, trace):
        return bool(trace.last_reply)


class Busy(Plain):
    """Has every kind of live hook."""

    async def setup(self, sandbox):
        await sandbox.write("given", "kept")

    @rm.tool
    async def shout(self, text: str) -> str:
        """Says it louder."""
        return text.upper()

    @rm.stop
    async def asked_too_much(self, request: rm.Request):
        return False

    @rm.stop
    async def said_too_much(self, response: rm.Response):
        return False

    async def finalize(self, trace):
        trace.info["turns"] = len(trace.messages)


class Judged(Plain):
    async def setup(self, judge):
        await judge.ask("Well?")

    @rm.reward
    async def judged(self, judge, sandbox):
        return bool(await judge.ask(str(await sandbox.read("given"))))


class Directed(Plain):
    async def play(self, agents):
        await agents.agent.run()


class Bystander(rm.Task):
    """Waits in its reward until the gate is opened."""

    gate: str

    async def setup(self, sandbox):
        await sandbox.write("given", "kept")

    async def finalize(self):
        pass

    @rm.reward
    async def is_intact(self, sandbox):
        Path(self.gate, "reached").touch()
        while not Path(self.gate, "open").exists():
            await asyncio.sleep(0.05)
        return await sandbox.read("given") == b"kept"


async def extra(trace):
    return 0


@rm.taskset
def plain(size: int = 1):
    for _ in range(size):
        yield Plain(prompt="hello")
