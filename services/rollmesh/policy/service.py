"""The RPCs of policy.proto, for a model that is already loaded."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING

from rollmesh import v1 as pb
from rollmesh.core.background import running
from rollmesh.policy.reading import read
from rollmesh.rpc.serve import Listener, serving
from rollmesh.rpc.status import Context, refusing
from rollmesh.v1.policy_pb2_grpc import add_PolicyServiceServicer_to_server

if TYPE_CHECKING:
    from rollmesh.policy.batcher import Batcher


@asynccontextmanager
async def serve_model(listener: Listener, batcher: "Batcher") -> AsyncIterator[str]:
    service = PolicyService(batcher)
    async with (
        running(batcher.run()),
        serving("PolicyService", add_PolicyServiceServicer_to_server, service, listener) as address,
    ):
        yield address


class PolicyService:
    def __init__(self, batcher: "Batcher") -> None:
        self._batcher = batcher

    async def DescribePolicy(
        self, request: pb.DescribePolicyRequest, context: Context
    ) -> pb.DescribePolicyResponse:
        model = self._batcher.model
        return pb.DescribePolicyResponse(model=model.name, context_length=model.context_length)

    async def Generate(
        self, requests: AsyncIterator[pb.GenerateRequest], context: Context
    ) -> AsyncIterator[pb.GenerateResponse]:
        async with refusing(context):
            reply = await read(requests, self._batcher.model)
            await self._batcher.complete(reply)
            for response in reply.responses(server_label=self._batcher.model.name):
                yield response
