"""The runtime service as a program: ADDRESS CAPACITY [degraded]. It ends when its input does."""

import asyncio
import os
import sys

import uvloop

from rollmesh.rpc.serve import Listener
from rollmesh.runtime import marks
from rollmesh.runtime.server import serve


async def main(address: str, capacity: str, mode: str = "") -> None:
    if mode == "degraded":  # as on macOS
        marks.supported = lambda: False
        vars(os).pop("pidfd_open", None)
    async with serve(Listener(address), int(capacity)) as bound:
        print(bound, flush=True)
        await asyncio.to_thread(sys.stdin.read)
    sys.stdout.close()
    os._exit(0)


if __name__ == "__main__":
    uvloop.run(main(*sys.argv[1:]))
