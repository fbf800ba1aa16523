"""Tasks that freeze their own worker, once, just before they run a command."""

import os
import signal
from pathlib import Path

import rollmesh as rm


class Freezing(rm.Task):
    pid_file: str

    def outlasts_a_freeze(self, sandbox):
        if (file := Path(self.pid_file)).exists():
            return True
        file.write_text(str(os.getpid()))
        signal.raise_signal(signal.SIGSTOP)
        return sandbox.exec("sleep 0.5").ok


class InReward(Freezing):
    @rm.reward(timeout=1)
    def outlasted(self, sandbox):
        return self.outlasts_a_freeze(sandbox)


class InTool(Freezing):
    @rm.tool(timeout=1)
    def bash(self, command: str, sandbox) -> str:
        """Runs nothing."""
        self.state["outlasted"] = self.outlasts_a_freeze(sandbox)
        return "ok"

    @rm.reward
    async def outlasted(self):
        return self.state.get("outlasted", False)


class Patched(rm.Task):
    capture_patch: bool = True

    async def setup(self, sandbox):
        await sandbox.exec(
            "git init && git -c user.name=a -c user.email=a commit --allow-empty -ma"
        )

    @rm.reward
    async def has_patch(self, trace):
        return "patch" in trace.info


@rm.taskset
def stalling():
    yield Patched(prompt="hello")
