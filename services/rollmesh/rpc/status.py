"""Our errors as gRPC statuses, and back."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import grpc

from rollmesh import v1 as pb
from rollmesh.core.errors import Failed, InputError, NotReady, RollmeshError, SandboxDied, shortened

Context = grpc.aio.ServicerContext[Any, Any]

# A status travels in a header, percent-encoded, and clients refuse headers past 8 KiB.
_MAX_DETAILS_BYTES = 2000
_ERRORS = {cls.code: cls for cls in RollmeshError.__subclasses__()}


@asynccontextmanager
async def refusing(context: Context) -> AsyncIterator[None]:
    """Wraps a handler's body: a RollmeshError ends the call with its status."""
    try:
        yield
    except RollmeshError as error:
        details = shortened(str(error).encode(errors="replace"), _MAX_DETAILS_BYTES)
        await context.abort(grpc.StatusCode[error.code], details)


def from_status(error: grpc.RpcError) -> RollmeshError:
    return _ERRORS.get(error.code().name, RollmeshError)(error.details() or error.code().name)


def sandbox_failure(error: grpc.RpcError) -> Failed:
    """What it means for an episode that the runtime did not make or ready its sandbox."""
    if error.code() == grpc.StatusCode.DEADLINE_EXCEEDED:
        return Failed(pb.FAILURE_KIND_SANDBOX, "The runtime took too long to make the sandbox.")
    if isinstance(refusal := from_status(error), InputError | NotReady | SandboxDied):
        return Failed(pb.FAILURE_KIND_SANDBOX, str(refusal))
    return Failed(pb.FAILURE_KIND_LOST, f"The runtime service went away. {refusal}")
