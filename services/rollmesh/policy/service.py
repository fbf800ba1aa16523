"""The RPCs of policy.proto, for a model that is already loaded."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from rollmesh import v1 as pb
from rollmesh.core.background import running
from rollmesh.core.errors import InputError, OutOfRange
from rollmesh.core.settings import check_ranges
from rollmesh.policy.batcher import Batcher
from rollmesh.policy.model import Model
from rollmesh.policy.reply import Reply
from rollmesh.rpc.serve import Listener, serving
from rollmesh.rpc.status import Context, refusing
from rollmesh.v1.policy_pb2_grpc import add_PolicyServiceServicer_to_server

MAX_REQUEST_BYTES = 8 << 20


@asynccontextmanager
async def serve_model(listener: Listener, batcher: Batcher) -> AsyncIterator[str]:
    service = PolicyService(batcher)
    async with (
        running(batcher.run()),
        serving("PolicyService", add_PolicyServiceServicer_to_server, service, listener) as address,
    ):
        yield address


class PolicyService:
    def __init__(self, batcher: Batcher) -> None:
        self._batcher = batcher

    @property
    def _model(self) -> Model:
        return self._batcher.model

    async def DescribePolicy(
        self, request: pb.DescribePolicyRequest, context: Context
    ) -> pb.DescribePolicyResponse:
        return pb.DescribePolicyResponse(
            model=self._model.name, context_length=self._model.context_length
        )

    async def Generate(
        self, requests: AsyncIterator[pb.GenerateRequest], context: Context
    ) -> AsyncIterator[pb.GenerateResponse]:
        async with refusing(context):
            reply = Reply(await self._read(requests), self._model.context_length)
            await self._batcher.complete(reply)
            for response in reply.responses(server_label=self._model.name):
                yield response

    async def _read(self, parts: AsyncIterator[pb.GenerateRequest]) -> pb.GenerateRequest:
        request, size = pb.GenerateRequest(), 0
        # Read to the end even past the cap: a client that is still writing may miss the status.
        async for part in parts:
            size += part.ByteSize()
            if size <= MAX_REQUEST_BYTES:
                request.MergeFrom(part)
        check_ranges(request.sampling, "sampling.")
        if 0 < (context_length := self._model.context_length) <= len(request.prompt_ids):
            raise OutOfRange(f"The prompt leaves no room in a context of {context_length} tokens.")
        if size > MAX_REQUEST_BYTES:
            raise InputError(f"The request is larger than {MAX_REQUEST_BYTES >> 20} MiB.")
        if not request.prompt_ids:
            raise InputError("prompt_ids is empty.")
        for name, ids in (("prompt_ids", request.prompt_ids), ("stop_ids", request.stop_ids)):
            if (largest := max(ids, default=0)) >= self._model.vocabulary_size:
                raise InputError(
                    f"{name} holds {largest}, but the vocabulary of {self._model.name} has only "
                    f"{self._model.vocabulary_size} ids. Is the tokenizer another model's?"
                )
        return request
