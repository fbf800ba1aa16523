"""Sending a Dockerfile's context to the runtime, which may be on another machine."""

import asyncio
import itertools
import tempfile
from pathlib import Path

import grpc

from rollmesh import v1 as pb
from rollmesh.core.builds import write_context
from rollmesh.core.errors import Failed
from rollmesh.rpc.connect import Address, make_stub, open_channel
from rollmesh.rpc.sizes import file_chunks
from rollmesh.rpc.status import sandbox_failure
from rollmesh.v1.runtime_pb2_grpc import RuntimeServiceStub

BUILD_SECONDS = 3600


async def send_build(request: pb.SendBuild) -> None:
    build, address = request.build, Address(request.replica, request.server_name)
    first = pb.BuildImageRequest(
        runtime=request.runtime, digest=build.digest, dockerfile=Path(build.dockerfile).name
    )
    seconds = build.seconds or BUILD_SECONDS
    with tempfile.TemporaryFile() as context:
        await asyncio.to_thread(write_context, build, context)
        rest = (pb.BuildImageRequest(data=data) for data in file_chunks(context))
        async with open_channel(address) as channel:
            runtime = make_stub(RuntimeServiceStub, channel, address)
            try:
                await runtime.BuildImage(itertools.chain([first], rest), timeout=seconds)
            except grpc.aio.AioRpcError as error:
                if error.code() == grpc.StatusCode.DEADLINE_EXCEEDED:
                    slow = f"was not built within {seconds:g} s (sandbox.build_seconds)."
                    raise Failed(pb.FAILURE_KIND_SANDBOX, f"{build.dockerfile} {slow}") from None
                failed = sandbox_failure(error)
                raise Failed(failed.kind, f"{build.dockerfile}: {failed}") from None
