"""RuntimeService."""

import errno
import re
from collections.abc import AsyncIterator, Iterator
from contextlib import aclosing, asynccontextmanager, contextmanager

from rollmesh import v1 as pb
from rollmesh.core import sources
from rollmesh.core.background import running
from rollmesh.core.errors import InputError, NotReady, Unavailable
from rollmesh.core.specs import is_too_long
from rollmesh.rpc.connect import Address
from rollmesh.rpc.serve import Listener, serving
from rollmesh.rpc.status import Context, refusing
from rollmesh.runtime import commands
from rollmesh.runtime.backend import HOST_FAULTS
from rollmesh.runtime.backends import Backends, name_the_default
from rollmesh.runtime.lease import Lease
from rollmesh.runtime.leases import Leases
from rollmesh.runtime.upload import Upload
from rollmesh.v1.runtime_pb2_grpc import add_RuntimeServiceServicer_to_server as register


@asynccontextmanager
async def serve(listener: Listener, capacity: int = 1024) -> AsyncIterator[str]:
    """Gives the address to connect to. Leaving the block destroys every sandbox."""
    if capacity < 1:
        raise InputError(f"The runtime's capacity must be at least 1, not {capacity}.")
    backends = Backends()
    leases = Leases(backends, capacity, listener.drain)
    service = RuntimeService(backends, leases)
    async with (
        aclosing(backends),
        aclosing(leases),
        running(leases.sweep_forever()),
        serving("RuntimeService", register, service, listener) as address,
    ):
        service.own_ports = Address(address).tcp_targets
        yield address


class RuntimeService:
    def __init__(self, backends: Backends, leases: Leases) -> None:
        self.own_ports: list[str] = []
        self._backends, self._leases = backends, leases

    async def DescribeRuntime(
        self, request: pb.DescribeRuntimeRequest, context: Context
    ) -> pb.DescribeRuntimeResponse:
        name_the_default(request.runtime)
        async with refusing(context):
            try:
                backend = await self._backends.open(request.runtime)
            except Unavailable as error:  # the caller would take it that we are
                raise NotReady(str(error)) from None
        if not request.runtime.id:
            return pb.DescribeRuntimeResponse()
        runtime = pb.Plugin(
            id=request.runtime.id,
            settings_json=backend.model_dump_json(),
            source_hash=sources.source_hash(type(backend).__module__),
        )
        return pb.DescribeRuntimeResponse(runtime=runtime)

    async def CreateSandbox(
        self, request: pb.CreateSandboxRequest, context: Context
    ) -> pb.CreateSandboxResponse:
        name_the_default(request.runtime)
        async with refusing(context):
            targets = [target for each in request.services for target in Address(each).tcp_targets]
            request.services[:] = [*targets, *self.own_ports]
            return pb.CreateSandboxResponse(sandbox=await self._leases.create(request))

    async def BuildImage(self, _requests: object, context: Context) -> pb.BuildImageResponse:
        first = await context.read() or pb.BuildImageRequest()
        name_the_default(first.runtime)
        async with refusing(context), Upload(context, first, "data") as data:
            if not re.fullmatch("[0-9a-f]{64}", first.digest):
                raise InputError("A build's digest is a SHA-256 in lower-case hex.")
            backend = await self._backends.for_images(first.runtime)
            await backend.build(first.digest, first.dockerfile, data)
        return pb.BuildImageResponse()

    async def RenewLeases(
        self, request: pb.RenewLeasesRequest, context: Context
    ) -> pb.RenewLeasesResponse:
        async with refusing(context):
            missing = self._leases.renew(list(request.sandbox_ids), request.lease_seconds)
        return pb.RenewLeasesResponse(missing_ids=missing, free_capacity=self._leases.free_capacity)

    async def DestroySandbox(
        self, request: pb.DestroySandboxRequest, context: Context
    ) -> pb.DestroySandboxResponse:
        await self._leases.destroy(request.sandbox_id)
        return pb.DestroySandboxResponse()

    async def Exec(self, _requests: object, context: Context) -> None:
        first = await context.read() or pb.ExecRequest()
        command = first.command
        stdin = Upload(context, first, "stdin", is_whole=command.no_stdin)
        if first.stdin:
            command.no_stdin = False  # none follows, but this much is to be fed
        async with refusing(context), stdin:
            commands.complete(command)
            with self._using(command.sandbox_id, command.user) as lease:
                lease.add_env(command)
                if command.connect:
                    command.argv[:] = await lease.network.dial(command.connect)
                secrets = {} if command.connect else lease.secrets  # a protocol counts its bytes
                last = await commands.run(lease.sandbox, command, stdin, context.write, secrets)
            stdin.check()
            await context.write(last)

    async def Spawn(self, request: pb.SpawnRequest, context: Context) -> pb.SpawnResponse:
        command = request.command
        command.ClearField("connect")
        async with refusing(context):
            commands.complete(command)
            with self._using(command.sandbox_id, command.user) as lease:
                lease.add_env(command)
                number = await lease.spawned.start(lease.sandbox, command, lease.secrets)
        return pb.SpawnResponse(number=number)

    async def Poll(self, request: pb.PollRequest, context: Context) -> pb.PollResponse:
        async with refusing(context):
            with self._using(request.sandbox_id) as lease:
                return lease.spawned.poll(request.number)

    async def ReadFile(self, request: pb.ReadFileRequest, context: Context) -> None:
        async with refusing(context):
            with self._using(request.sandbox_id, request.user) as lease, _accessing(request.path):
                async with aclosing(lease.sandbox.read(request.path, request.user)) as chunks:
                    async for data in chunks:
                        await context.write(pb.ReadFileResponse(data=data))

    async def WriteFile(self, _requests: object, context: Context) -> pb.WriteFileResponse:
        first = await context.read() or pb.WriteFileRequest()
        async with refusing(context), Upload(context, first, "data") as data:
            with self._using(first.sandbox_id, first.user) as lease, _accessing(first.path):
                await lease.sandbox.write(first.path, data, first.user, executable=first.executable)
        return pb.WriteFileResponse()

    async def ReadArchive(self, request: pb.ReadArchiveRequest, context: Context) -> None:
        folder, name, user = request.folder or ".", request.name, request.user
        async with refusing(context):
            _check_name(name)
            with self._using(request.sandbox_id, user) as lease, _accessing(f"{folder}/{name}"):
                async with aclosing(lease.sandbox.read_archive(folder, name, user)) as chunks:
                    async for data in chunks:
                        await context.write(pb.ReadArchiveResponse(data=data))

    async def WriteArchive(self, _requests: object, context: Context) -> pb.WriteArchiveResponse:
        first = await context.read() or pb.WriteArchiveRequest()
        folder = first.folder or "."
        async with refusing(context), Upload(context, first, "data") as data:
            _check_name(first.remove or ".")
            with self._using(first.sandbox_id, first.user) as lease, _accessing(folder):
                await lease.sandbox.write_archive(folder, first.remove, data, first.user)
        return pb.WriteArchiveResponse()

    async def SetNetwork(
        self, request: pb.SetNetworkRequest, context: Context
    ) -> pb.SetNetworkResponse:
        async with refusing(context):
            with self._using(request.sandbox_id) as lease:
                await lease.network.set_policy(request.network)
        return pb.SetNetworkResponse()

    async def UpdateSandbox(
        self, request: pb.UpdateSandboxRequest, context: Context
    ) -> pb.UpdateSandboxResponse:
        async with refusing(context):
            with self._using(request.sandbox_id, request.user) as lease:
                await lease.update(request)
        return pb.UpdateSandboxResponse()

    async def OpenTunnel(
        self, request: pb.OpenTunnelRequest, context: Context
    ) -> pb.OpenTunnelResponse:
        async with refusing(context):
            with self._using(request.sandbox_id) as lease:
                address = await lease.network.open_tunnel(request.target)
        return pb.OpenTunnelResponse(address=address)

    @contextmanager
    def _using(self, sandbox_id: str, user: str = "") -> Iterator[Lease]:
        """If we destroy it meanwhile, the outcome is NOT_FOUND, and never the policy's doing."""
        lease = self._leases.find(sandbox_id)
        if user and not lease.backend.has_users:
            raise InputError("This runtime has only one user. Name none, or choose docker.")
        try:
            yield lease
        except Exception:
            self._leases.find(sandbox_id)
            raise
        self._leases.find(sandbox_id)


def _check_name(name: str) -> None:
    if name in ("", "..") or "/" in name or "\0" in name or is_too_long(name):
        raise InputError(f"{name!r:.80} is not a name in a folder. Give one with no `/`, or `.`.")


@contextmanager
def _accessing(path: str) -> Iterator[None]:
    if not path or "\0" in path:
        raise InputError(f"{path!r:.80} is not a path. Give one that is not empty and has no NUL.")
    try:
        if is_too_long(path):  # or a transfer, which takes it as an argument, might not start
            raise OSError(errno.ENAMETOOLONG, "File name too long")
        yield
    except OSError as error:
        name = errno.errorcode.get(error.errno or 0, "EIO")
        kind = Unavailable if error.errno in HOST_FAULTS else NotReady
        raise kind(f"{name}: {error.strerror}: {path!r}") from None
