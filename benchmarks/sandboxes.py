"""What a sandbox and a command cost on each backend, as a caller of the runtime service waits."""

import asyncio
import io
import json
import sys
import time
from collections import defaultdict
from collections.abc import Awaitable
from dataclasses import dataclass, field
from statistics import median
from typing import TypeVar

import grpc
import uvloop

from benchmarks.tables import rounded, table
from rollmesh import v1 as pb
from rollmesh.rpc.sandbox import Sandbox
from rollmesh.testing.conformance.support import Service, started

T = TypeVar("T")

MAX_BWRAP_START_MS = 50
MAX_BWRAP_EXTRA_COMMAND_MS = 5
SANDBOXES_PER_ROUND = 10
COMMANDS_PER_SANDBOX = 20
STREAMED_MB = 256
COMMAND = ["sh", "-c", "printf '%02048d' 0"]
_PAUSE_SECONDS = 0.05
_WARM_PAUSE_SECONDS = 1.5  # for the pool to be refilled
_COLUMNS = ("start, ms", "command, ms", "destroy, ms", "write, MB/s", "read, MB/s")


@dataclass
class Costs:
    plugin: pb.Plugin
    pause: float = _PAUSE_SECONDS
    samples: defaultdict[str, list[float]] = field(default_factory=lambda: defaultdict(list))

    async def timed(self, column: str, work: Awaitable[T]) -> T:
        began = time.perf_counter()
        result = await work
        seconds = time.perf_counter() - began
        self.samples[column].append(STREAMED_MB / seconds if "MB/s" in column else seconds * 1000)
        return result

    def median(self, column: str) -> float:
        return median(self.samples[column])


async def measure(rounds: int, image: str) -> tuple[str, list[str]]:
    """The table, and the targets that were missed."""
    backends = {
        "subprocess": Costs(pb.Plugin(id="subprocess")),
        "bwrap": Costs(pb.Plugin(id="bwrap")),
        "docker": Costs(_docker(image=image)),
        "docker, warm": Costs(_docker(image=image, warm=1), _WARM_PAUSE_SECONDS),
    }
    absent = []
    async with started(pb.Plugin()) as service:
        for name, costs in list(backends.items()):
            try:  # the first also pulls the image, and packs the guest
                await service.destroy(await service.create(runtime=costs.plugin))
            except grpc.aio.AioRpcError as error:
                absent.append(f"{name} was not measured: {error.details()}")
                del backends[name]
        for _ in range(rounds):
            for costs in backends.values():
                await _run_round(service, costs)
    rows = [[name, *(rounded(c.median(each)) for each in _COLUMNS)] for name, c in backends.items()]
    return "\n".join([table([["", *_COLUMNS], *rows]), *absent]), _misses(backends)


async def _run_round(service: Service, costs: Costs) -> None:
    for number in range(SANDBOXES_PER_ROUND):
        await asyncio.sleep(costs.pause)
        handle = await costs.timed("start, ms", service.create(runtime=costs.plugin))
        await asyncio.sleep(costs.pause)
        sandbox = Sandbox(handle)
        for _ in range(COMMANDS_PER_SANDBOX):
            result = await costs.timed("command, ms", sandbox.exec(COMMAND, merge_stderr=True))
            assert len(result.stdout_bytes) == 2048
        if number == 0:
            data = io.BytesIO(bytes(STREAMED_MB * 10**6))
            await costs.timed("write, MB/s", sandbox.write("large", data))
            assert await costs.timed("read, MB/s", sandbox.read("large")) == data.getvalue()
        await costs.timed("destroy, ms", service.destroy(handle))


def _docker(**settings: object) -> pb.Plugin:
    return pb.Plugin(id="docker", settings_json=json.dumps(settings))


def _misses(backends: dict[str, Costs]) -> list[str]:
    if "bwrap" not in backends:
        return []
    bwrap, misses = backends["bwrap"], []
    if bwrap.median("start, ms") > MAX_BWRAP_START_MS:
        misses.append(f"bwrap takes over {MAX_BWRAP_START_MS} ms to start.")
    extra = bwrap.median("command, ms") - backends["subprocess"].median("command, ms")
    if extra > MAX_BWRAP_EXTRA_COMMAND_MS:
        misses.append(f"A command costs over {MAX_BWRAP_EXTRA_COMMAND_MS} ms more under bwrap.")
    return misses


if __name__ == "__main__":
    figures, missed = uvloop.run(measure(int(sys.argv[1]), sys.argv[2]))
    print(figures, *missed, "", sep="\n")
    sys.exit(bool(missed))
