"""RuntimeService."""

import errno
import functools
import resource
from collections.abc import AsyncIterator, Iterator
from contextlib import aclosing, asynccontextmanager, contextmanager, suppress

from rollmesh import v1 as pb
from rollmesh.core import plugins, sources
from rollmesh.core.background import running
from rollmesh.core.errors import InputError, NotReady, Unavailable
from rollmesh.rpc.serve import Listener, serving
from rollmesh.rpc.status import Context, refusing
from rollmesh.runtime import commands
from rollmesh.runtime.backend import HOST_FAULTS, Backend, Sandbox
from rollmesh.runtime.leases import Leases
from rollmesh.runtime.upload import Upload
from rollmesh.v1.runtime_pb2_grpc import add_RuntimeServiceServicer_to_server as register

OPEN_FILES = 65_536


@asynccontextmanager
async def serve(listener: Listener, capacity: int = 1024) -> AsyncIterator[str]:
    """Gives the address to connect to. Leaving the block destroys every sandbox."""
    if capacity < 1:
        raise InputError(f"The runtime's capacity must be at least 1, not {capacity}.")
    _allow_many_open_files()
    leases = Leases(capacity)
    async with (
        aclosing(leases),
        running(leases.sweep_forever()),
        serving("RuntimeService", register, RuntimeService(leases), listener) as address,
    ):
        yield address


class RuntimeService:
    def __init__(self, leases: Leases) -> None:
        self._leases = leases

    async def DescribeRuntime(
        self, request: pb.DescribeRuntimeRequest, context: Context
    ) -> pb.DescribeRuntimeResponse:
        async with refusing(context):
            backend = _backend(request.runtime.id, request.runtime.settings_json)
        runtime = pb.Plugin(
            id=request.runtime.id,
            settings_json=backend.model_dump_json(),
            source_hash=sources.source_hash(type(backend).__module__),
        )
        return pb.DescribeRuntimeResponse(runtime=runtime)

    async def CreateSandbox(
        self, request: pb.CreateSandboxRequest, context: Context
    ) -> pb.CreateSandboxResponse:
        async with refusing(context):
            backend = _backend(request.runtime.id, request.runtime.settings_json)
            return pb.CreateSandboxResponse(sandbox=await self._leases.create(backend, request))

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
            with self._using(command.sandbox_id) as sandbox:
                last = await commands.run(sandbox, command, stdin, context.write)
            await context.write(last)

    async def ReadFile(self, request: pb.ReadFileRequest, context: Context) -> None:
        async with refusing(context):
            with self._using(request.sandbox_id) as sandbox, _accessing(request.path):
                async with aclosing(sandbox.read(request.path)) as chunks:
                    async for data in chunks:
                        await context.write(pb.ReadFileResponse(data=data))

    async def WriteFile(self, _requests: object, context: Context) -> pb.WriteFileResponse:
        first = await context.read() or pb.WriteFileRequest()
        async with refusing(context), Upload(context, first, "data") as data:
            with self._using(first.sandbox_id) as sandbox, _accessing(first.path):
                await sandbox.write(first.path, data, executable=first.executable)
        return pb.WriteFileResponse()

    @contextmanager
    def _using(self, sandbox_id: str) -> Iterator[Sandbox]:
        """If we destroy it meanwhile, the outcome is NOT_FOUND, and never the policy's doing."""
        try:
            yield self._leases.find(sandbox_id)
        except Exception:
            self._leases.find(sandbox_id)
            raise
        self._leases.find(sandbox_id)


@functools.lru_cache(maxsize=256)
def _backend(id: str, settings_json: str) -> Backend:
    cls = plugins.load_installed("runtime", id)
    if not (isinstance(cls, type) and issubclass(cls, Backend)):
        raise InputError(f"The installed runtime {id!r} is {cls!r}, not a subclass of Backend.")
    return plugins.parse_settings("runtime", cls, settings_json)


@contextmanager
def _accessing(path: str) -> Iterator[None]:
    if not path or "\0" in path:
        raise InputError(f"{path!r:.80} is not a path. Give one that is not empty and has no NUL.")
    try:
        yield
    except OSError as error:
        name = errno.errorcode.get(error.errno or 0, "EIO")
        kind = Unavailable if error.errno in HOST_FAULTS else NotReady
        raise kind(f"{name}: {error.strerror}: {path!r}") from None


def _allow_many_open_files() -> None:
    """A running command takes up to four, and the usual limit is 1,024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = OPEN_FILES if hard == resource.RLIM_INFINITY else min(OPEN_FILES, hard)
    if 0 <= soft < wanted:
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
