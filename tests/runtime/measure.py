"""Prints what a command and a sandbox cost: python -m tests.runtime.measure"""

import asyncio
import time

import uvloop

from rollmesh.rpc.sandbox import Sandbox
from tests.runtime.helpers import started

COMMAND = ["bash", "-c", "printf '%02048d' 0"]
CALLS = 2048


async def report(service, name, once, concurrency):
    async def repeat():
        for _ in range(CALLS // concurrency):
            await once()

    def clocks():
        cpu = service.process.cpu_times()
        children = cpu.children_user + cpu.children_system
        return cpu.user + cpu.system, time.process_time(), children, time.monotonic()

    before = clocks()
    await asyncio.gather(*(repeat() for _ in range(concurrency)))
    spent = zip(("service", "caller", "bash", "wall"), before, clocks(), strict=True)
    figures = ", ".join(f"{who} {(end - start) / CALLS * 1000:.2f}" for who, start, end in spent)
    print(f"{name}, {concurrency} at once, ms each: {figures}")


async def main():
    async with started(capacity=128) as service:
        sandbox = await service.sandbox()

        async def command():
            assert (await sandbox.exec(COMMAND, merge_stderr=True)).ok

        async def lifetime():
            handle = await service.create()
            assert (await Sandbox(handle).exec(COMMAND, merge_stderr=True)).ok
            await service.destroy(handle)

        await report(service, "command", command, 1)
        await report(service, "command", command, 64)
        await report(service, "create, command and destroy", lifetime, 64)


if __name__ == "__main__":
    uvloop.run(main())
