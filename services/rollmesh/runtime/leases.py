"""The sandboxes that a replica holds, how many, and until when."""

import asyncio
import logging
import secrets
import time

from rollmesh import v1 as pb
from rollmesh.core.errors import Full, InputError, NotFound, NotReady
from rollmesh.core.specs import check_spec
from rollmesh.rpc import metrics
from rollmesh.rpc.drain import Drain
from rollmesh.runtime import bundles
from rollmesh.runtime.backends import Backends
from rollmesh.runtime.lease import SEPARATOR, Lease, check_sidecars

logger = logging.getLogger(__name__)

MAX_LEASE_SECONDS = 3600
SWEEP_SECONDS = 0.25
STALL_SECONDS = 1.0


class Leases:
    def __init__(self, backends: Backends, capacity: int, drain: Drain) -> None:
        self._backends, self._capacity, self._drain = backends, capacity, drain
        drain.is_idle = lambda: not self._held
        self._leases: dict[str, Lease] = {}
        self._creating = 0
        self._destroying: dict[str, asyncio.Task[None]] = {}
        metrics.CAPACITY.labels("sandboxes").set(capacity)
        metrics.IN_USE.labels("sandboxes").set_function(lambda: self._held)

    @property
    def free_capacity(self) -> int:
        return 0 if self._drain.begun.is_set() else self._capacity - self._held

    @property
    def _held(self) -> int:
        return self._creating + len(self._leases) + len(self._destroying)

    async def create(self, request: pb.CreateSandboxRequest) -> pb.Sandbox:
        _check_lease(request.lease_seconds)
        request.spec.hostnames.extend(each.name for each in request.sidecars)
        check_spec(request.spec)
        check_spec(request.fixed)
        check_sidecars(request)
        if request.HasField("bundle"):
            bundles.check(request.bundle)
        if self.free_capacity <= 0:
            raise Full("This replica has no room for a sandbox. Wait, or ask another replica.")
        self._creating += 1
        try:
            lease = await self._make(request)
        except OSError as error:
            raise NotReady(f"Cannot make a sandbox: {error}") from error
        finally:
            self._creating -= 1
        lease.expires = time.monotonic() + request.lease_seconds
        self._leases[id := secrets.token_hex(12)] = lease
        return lease.handle(id)

    def find(self, id: str) -> Lease:
        own_id, _, sidecar = id.partition(SEPARATOR)
        lease = self._leases.get(own_id)
        if not (lease := lease.sidecars.get(sidecar) if lease and sidecar else lease):
            raise NotFound(
                f"There is no sandbox {id!r:.80} here: its lease ran out, it was destroyed, "
                "or the runtime restarted."
            )
        return lease

    def renew(self, ids: list[str], seconds: float) -> list[str]:
        """Returns the ids that are missing."""
        if ids:
            _check_lease(seconds)
        for id in self._leases.keys() & ids:
            self._leases[id].expires = time.monotonic() + seconds
        return [id for id in ids if id not in self._leases]

    async def destroy(self, id: str) -> None:
        self._end(id)
        if task := self._destroying.get(id):
            await asyncio.shield(task)

    async def aclose(self) -> None:
        for id in list(self._leases):
            self._end(id)
        if self._destroying:
            await asyncio.wait(self._destroying.values())

    async def sweep_forever(self) -> None:
        while True:
            before = time.monotonic()
            await asyncio.sleep(SWEEP_SECONDS)
            now = time.monotonic()
            # While this process stood still, nobody could renew.
            stalled = now - before if now - before > STALL_SECONDS else 0
            for id, lease in list(self._leases.items()):
                lease.expires += stalled
                if lease.expires <= now:
                    logger.info("A sandbox's lease ran out.", extra={"owner": lease.owner})
                    self._end(id)

    async def _make(self, request: pb.CreateSandboxRequest) -> Lease:
        lease = Lease(*await self._backends.create(request), request)
        try:
            await lease.add_sidecars(request)
            await lease.network.set_policy(request.spec.setup_network or request.spec.network)
        except BaseException:
            self._leases[id := secrets.token_hex(12)] = lease
            self._end(id)
            raise
        return lease

    def _end(self, id: str) -> None:
        if lease := self._leases.pop(id, None):
            self._destroying[id] = asyncio.create_task(self._tear_down(id, lease))

    async def _tear_down(self, id: str, lease: Lease) -> None:
        try:
            await lease.destroy()
        except Exception:
            about = {"owner": lease.owner}
            logger.exception("The sandbox of %r was not fully removed", lease.owner, extra=about)
        finally:
            del self._destroying[id]


def _check_lease(seconds: float) -> None:
    if not 0 < seconds <= MAX_LEASE_SECONDS:
        raise InputError(
            f"lease_seconds must be above 0 and at most {MAX_LEASE_SECONDS}, not {seconds:g}."
        )
