"""The engine for a PolicyService."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import ClassVar

import grpc

from rollmesh import v1 as pb
from rollmesh.coordinator.engines.base import (
    ContextOverflow,
    Expansion,
    Refused,
    Reply,
    Request,
    Transient,
    Unreachable,
)
from rollmesh.core.images import blob_of
from rollmesh.core.sampling import logprob_kind
from rollmesh.rpc.connect import Address, make_stub, open_channel
from rollmesh.rpc.sizes import MAX_PAYLOAD_BYTES, chunks
from rollmesh.v1.policy_pb2_grpc import PolicyServiceStub

_IDS_PER_MESSAGE = 1 << 17
_ERRORS = {
    grpc.StatusCode.UNAVAILABLE: Unreachable,
    grpc.StatusCode.OUT_OF_RANGE: ContextOverflow,
    grpc.StatusCode.INVALID_ARGUMENT: Refused,
    grpc.StatusCode.UNAUTHENTICATED: Refused,
    grpc.StatusCode.UNIMPLEMENTED: Refused,
}


class GrpcEngine:
    has_tokens: ClassVar[bool] = True
    takes_images: ClassVar[bool] = True
    dialect: ClassVar[str] = ""

    def __init__(self, model: pb.Model) -> None:
        self._model = model
        self._channels: list[grpc.aio.Channel] = []
        self._stubs: dict[str, PolicyServiceStub] = {}

    def check_endpoint(self, endpoint: str) -> None:
        Address(endpoint)

    async def models(self, endpoint: str) -> Mapping[str, int]:
        with _translating():
            policy = await self._stub(endpoint).DescribePolicy(pb.DescribePolicyRequest())
        return {policy.model: policy.context_length}

    async def generate(self, endpoint: str, request: Request) -> Reply:
        requests = list(_parts(request))
        whole, call = pb.GenerateResponse(), self._stub(endpoint).Generate(iter(requests))
        try:
            with _translating():
                async for response in call:
                    whole.MergeFrom(response)
        finally:
            call.cancel()
        return Reply(
            whole.finish_reason,
            ids=list(whole.token_ids),
            logprobs=list(whole.logprobs),
            logprob_kind=whole.logprob_kind
            or logprob_kind(self._model.logprob_kind, request.sampling),
            kept=whole.kept if whole.kept.sizes else None,
            versions=[pb.VersionSpan(end=len(whole.token_ids), server_label=whole.server_label)],
            policy_version=whole.policy_version if whole.HasField("policy_version") else None,
            expansion=Expansion(whole.prompt_ids, whole.placeholders) if whole.prompt_ids else None,
            experts=list(whole.routed_experts),
        )

    async def close(self) -> None:
        for channel in self._channels:
            await channel.close()

    def _stub(self, endpoint: str) -> PolicyServiceStub:
        if endpoint not in self._stubs:
            address = Address(endpoint)
            self._channels.append(open_channel(address))
            self._stubs[endpoint] = make_stub(PolicyServiceStub, self._channels[-1], address)
        return self._stubs[endpoint]


def _parts(request: Request) -> Iterator[pb.GenerateRequest]:
    yield pb.GenerateRequest(
        sampling=request.sampling,
        seed=request.seed,
        stop_ids=request.stop_ids,
        experts_from=request.experts_from,
    )
    for ids in chunks(request.sent_ids, _IDS_PER_MESSAGE):
        yield pb.GenerateRequest(prompt_ids=ids)
    for image in request.prompt.images:
        if len(image.url.encode()) > MAX_PAYLOAD_BYTES:
            raise Refused(f"An image's URL is longer than {MAX_PAYLOAD_BYTES >> 10} KiB.")
        blob = None if image.url else blob_of(image)
        yield pb.GenerateRequest(
            images=[pb.Image(media_type=image.media_type, url=image.url, blob=blob)]
        )
        for chunk in chunks(image.data):
            yield pb.GenerateRequest(image_chunks=[chunk])


@contextmanager
def _translating() -> Iterator[None]:
    try:
        yield
    except grpc.aio.AioRpcError as error:
        message = f"{error.code().name}: {error.details()}"
        raise _ERRORS.get(error.code(), Transient)(message) from None
