"""Finding out whether the cluster enforces NetworkPolicy. Any API server stores one, regardless."""

import asyncio
import copy
import time
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, closing

from rollmesh import v1 as pb
from rollmesh.core.background import Background
from rollmesh.core.errors import NotReady, RollmeshError
from rollmesh.runtime.backend import run_briefly
from rollmesh.runtime.kubernetes.manifests import PROBE, PROBE_PORT, SANDBOX, Blueprint, Box
from rollmesh.runtime.kubernetes.pod import Pod

RECHECK_SECONDS = 600
_RETRY_SECONDS = 5
# A network plugin takes a moment to apply a policy to a new Pod.
_TRIES, _PAUSE_SECONDS = 5, 1
_NO_CONNECTION = 3
_LISTEN = f"""
import socket
both = socket.has_dualstack_ipv6()
family = socket.AF_INET6 if both else socket.AF_INET
server = socket.create_server(("", {PROBE_PORT}), family=family, dualstack_ipv6=both)
print(flush=True)
while True:
    server.accept()
"""
_CONNECT = f"""
import socket, sys
try:
    socket.create_connection((sys.argv[1], {PROBE_PORT}), 3)
except OSError:
    sys.exit({_NO_CONNECTION})
"""


class Probe:
    """One Pod listens. Another must reach it, and a third, labelled as sandboxes are, must not."""

    def __init__(
        self, boot: Callable[[Blueprint, str], Awaitable[Pod]], image: str, background: Background
    ) -> None:
        self._boot, self._background = boot, background
        self._box = Box(image, pb.SandboxSpec(workdir="/"))
        self._verdict: bool | None = None
        self._probing: asyncio.Task[RollmeshError | None] | None = None
        self._due = 0.0

    async def is_enforced(self) -> bool:
        """Only the first answer is waited for, and the latest stands if a probe fails."""
        if not self._probing or (self._probing.done() and time.monotonic() > self._due):
            self._probing = self._background.spawn(self._update())
        if self._verdict is None and (error := await asyncio.shield(self._probing)):
            raise copy.copy(error)  # or its traceback would grow with each caller
        return bool(self._verdict)

    async def _update(self) -> RollmeshError | None:
        try:
            self._verdict = await self._probe()
        except RollmeshError as error:
            return error
        finally:
            pause = _RETRY_SECONDS if self._verdict is None else RECHECK_SECONDS
            self._due = time.monotonic() + pause
        return None

    async def _probe(self) -> bool:
        async with AsyncExitStack() as made:

            async def boot(role: str) -> Pod:
                pod = await self._boot(Blueprint(self._box, role=role), "probe")
                made.push_async_callback(pod.destroy)
                return pod

            booting = [asyncio.create_task(boot(role)) for role in (PROBE, PROBE, SANDBOX)]
            await asyncio.gather(*booting, return_exceptions=True)
            return await _is_cut_off(*(each.result() for each in booting))


async def _is_cut_off(target: Pod, control: Pod, sandbox: Pod) -> bool:
    listen = pb.Command(argv=["python3", "-I", "-c", _LISTEN], no_stdin=True)
    with closing(await target.containers[0].start(listen)) as listener:
        await listener.read()
        # The control comes last too, or a target that had gone would pass for a policy.
        if await _comes_to(True, control, target):
            is_cut_off = await _comes_to(False, sandbox, target)
            if await _comes_to(True, control, target):
                return is_cut_off
    raise NotReady(
        "Cannot tell whether the cluster enforces NetworkPolicy: two Pods that the policy "
        f"rollmesh-probe lets talk on port {PROBE_PORT} could not. Check the cluster's network."
    )


async def _comes_to(connects: bool, source: Pod, target: Pod) -> bool:
    for _ in range(_TRIES):
        argv = ["python3", "-I", "-c", _CONNECT, target.address]
        code, said = await run_briefly(source.containers[0], argv)
        if code not in (0, _NO_CONNECTION) or not target.address:
            raise NotReady(f"The probe of the cluster's network ended with code {code}. {said}")
        if (code == 0) == connects:
            return True
        await asyncio.sleep(_PAUSE_SECONDS)
    return False
