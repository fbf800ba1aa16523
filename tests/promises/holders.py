"""Tasks that hold on to things, and leave notes by which a test can find those."""

import ctypes
import os
from pathlib import Path

import rollmesh as rm


class Holder(rm.Task):
    notes: str
    commands: dict[str, str] = {}
    """By the phase in which each runs."""

    async def _run(self, phase, sandbox):
        return await sandbox.exec(self.commands.get(phase, "true"))

    async def setup(self, sandbox):
        await sandbox.exec(f'setsid sleep 600 & echo $! "$PWD" > {self.notes}/sandbox')
        await self._run("setup", sandbox)

    async def finalize(self, sandbox):
        await self._run("finalize", sandbox)

    @rm.reward
    async def tested(self, sandbox, judge):
        await judge.ask("Is it good?")
        return (await self._run("scoring", sandbox)).ok


class Spinner(rm.Task):
    notes: str

    @rm.reward
    def endless(self):
        Path(self.notes, "pid").write_text(str(os.getpid()))
        while True:
            pass


class Blocked(rm.Task):
    notes: str
    seconds: int

    def _block(self):
        with Path(self.notes, "blocks").open("a") as file:
            print(type(self).__name__, file=file)
        ctypes.PyDLL(None).sleep(self.seconds)  # it keeps the GIL, so no thread can beat


class BlockedSetup(Blocked):
    def setup(self):
        self._block()

    @rm.reward
    async def alive(self, sandbox):
        return (await sandbox.exec("true")).ok


class BlockedReward(Blocked):
    @rm.reward
    async def alive(self, sandbox):
        self._block()
        return (await sandbox.exec("true")).ok


@rm.taskset
def holders():
    yield Holder(prompt="hello", notes="")
