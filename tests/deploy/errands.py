"""The taskset that the deployment's tests add. An episode needs every service for full marks."""

import asyncio
import socket

import rollmesh as rm


class Errand(rm.Task):
    @rm.tool
    def deliver(self) -> str:
        """Deliver the parcel."""
        self.state["deliveries"] = self.state.get("deliveries", 0) + 1
        return "Delivered."

    @rm.reward
    async def delivered_once(self, trace: rm.Trace) -> bool:
        trace.info["scored_by"] = socket.gethostname()
        await asyncio.sleep(0.5)  # so that a replica is seldom without work
        return self.state == {"deliveries": 1}


class SandboxErrand(rm.Task):
    async def setup(self, sandbox: rm.Sandbox):
        await sandbox.write("parcel", "tea\n")

    @rm.tool
    async def deliver(self, sandbox: rm.Sandbox) -> str:
        """Deliver the parcel."""
        return (await sandbox.exec("tee -a doorstep <parcel")).stdout

    @rm.reward
    async def delivered_once(self, sandbox: rm.Sandbox) -> bool:
        return (await sandbox.exec("cat doorstep")).stdout == "tea\n"


@rm.taskset
def errands():
    return [Errand(prompt="Go."), SandboxErrand(prompt="Go.")]
